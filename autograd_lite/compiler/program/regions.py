"""An index of integers and slices as a region: a start, a shape and strides in a dense array.

With its start as an argument, one operation stands for `x[0]`, `x[1]` and so on.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...core import Primitive
from ...ops.indices import Template
from .operations import Array, Shape

_ORIGIN = np.zeros(1, np.uint8)


class Region(NamedTuple):
    shape: Shape
    strides: tuple[int, ...]  # in elements

    def of(self, array: Array, start: Array) -> Array:
        """A view of `array`, which must be dense."""
        strides = [stride * array.itemsize for stride in self.strides]
        return np.ndarray(self.shape, array.dtype, array, int(start) * array.itemsize, strides)


@functools.lru_cache(maxsize=256)
def contiguous_strides(shape: Shape) -> tuple[int, ...]:
    return tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def viewed(region: Region, view: Callable[[Array], Array]) -> tuple[int, Region]:
    """How far `view(array)` moves the start, and its region. No element is ever touched."""
    result = view(as_strided(_ORIGIN, *region, writeable=False))
    moved = result.__array_interface__["data"][0] - _ORIGIN.__array_interface__["data"][0]
    return moved, Region(result.shape, result.strides)


def region_at(shape: Shape, template: Template) -> tuple[int, Region]:
    """The start and the region of `x[template]`, for a dense `x` of this shape."""
    strides, first = contiguous_strides(shape), template[0] if len(template) == 1 else None
    if type(first) is int:  # by far the commonest, and this is ten times as fast
        return first % shape[0] * strides[0], Region(shape[1:], strides[1:])
    index = template if ... in template else (*template, ...)
    return viewed(Region(shape, strides), lambda array: array[index])


def write_in_place(table: Array, values: Array, start: Array, region: Region, adds: bool) -> Array:
    table = np.asarray(table, order="C")
    place = region.of(table, start)
    place[...] = place + values if adds else values
    return table


read_region = Primitive(
    "read_region", lambda x, start, region: region.of(np.asarray(x, order="C"), start).copy()
)
write_region = Primitive(
    "write_region", lambda table, *rest, **params: write_in_place(np.array(table), *rest, **params)
)
