"""Arrays that start on a cache line, so that no vector load straddles two."""

import ctypes
import math

import numpy as np

from ..program.operations import Array, DType, Shape

ALIGNMENT = 64


def aligned_empty(shape: Shape, dtype: DType) -> Array:
    memory = np.empty(math.prod(shape) * dtype.itemsize + ALIGNMENT, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory.data))  # `.ctypes` is slow
    return np.ndarray(shape, dtype, memory, -address % ALIGNMENT)


def aligned_copy(array: Array, dtype: DType) -> Array:
    copy = aligned_empty(array.shape, dtype)
    copy[...] = array
    return copy
