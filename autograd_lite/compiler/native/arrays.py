"""Arrays that start on a cache line, so that no vector load straddles two."""

import ctypes
import math
from typing import Any

import numpy as np

ALIGNMENT = 64


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    memory = np.empty(math.prod(shape) * dtype.itemsize + ALIGNMENT, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory.data))  # `.ctypes` is slow
    return np.ndarray(shape, dtype, memory, -address % ALIGNMENT)


def aligned_copy(array: Any, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    copy = aligned_empty(array.shape, dtype)
    copy[...] = array
    return copy
