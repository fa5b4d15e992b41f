"""An index of integers and slices as a window: a start, a shape and strides in a dense array.

With its start as an argument, one operation stands for `x[0]`, `x[1]` and so on.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...core import Primitive
from ...ops.indices import Template

_ORIGIN = np.zeros(1, np.uint8)


class Window(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements

    def of(self, array: Any, start: Any) -> Any:
        """A view of `array`, which must be dense."""
        strides = [stride * array.itemsize for stride in self.strides]
        return np.ndarray(self.shape, array.dtype, array, int(start) * array.itemsize, strides)


@functools.lru_cache(maxsize=256)
def contiguous_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def viewed(window: Window, view: Any) -> tuple[int, Window]:
    """How far `view(array)` moves the start, and its window. No element is ever touched."""
    result = view(as_strided(_ORIGIN, *window, writeable=False))
    moved = result.__array_interface__["data"][0] - _ORIGIN.__array_interface__["data"][0]
    return moved, Window(result.shape, result.strides)


def window_at(shape: tuple[int, ...], template: Template) -> tuple[int, Window]:
    """The start and the window of `x[template]`, for a dense `x` of this shape."""
    strides, first = contiguous_strides(shape), template[0] if len(template) == 1 else None
    if type(first) is int:  # by far the commonest, and this is ten times as fast
        return first % shape[0] * strides[0], Window(shape[1:], strides[1:])
    index = template if ... in template else (*template, ...)
    return viewed(Window(shape, strides), lambda array: array[index])


def write_in_place(table: Any, values: Any, start: Any, window: Window, adds: bool) -> Any:
    table = np.asarray(table, order="C")
    place = window.of(table, start)
    place[...] = place + values if adds else values
    return table


read_window = Primitive(
    "read_window", lambda x, start, window: window.of(np.asarray(x, order="C"), start).copy()
)
write_window = Primitive(
    "write_window", lambda table, *rest, **params: write_in_place(np.array(table), *rest, **params)
)
