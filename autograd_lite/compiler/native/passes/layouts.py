"""Where the elements of a value lie in memory. Views cost nothing: they only change strides."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ....ops.indexing import subscript
from ....ops.indices import ARRAY, Template
from ....ops.shapes import reshape
from ...program.operations import Array, Shape, Value
from ...program.regions import Region, contiguous_strides, viewed
from ...program.vocabulary import VIEWS


class Layout(NamedTuple):
    base: Value
    shape: Shape
    offset: int
    strides: tuple[int, ...]
    indices: tuple["Index", ...] = ()  # which move each element from where the strides put it

    def viewed(self, view: Callable[[Array], Array]) -> "Layout":
        moved, region = viewed(Region(self.shape, self.strides), view)
        return Layout(self.base, region.shape, self.offset + moved, region.strides)

    def strides_over(self, shape: Shape) -> tuple[int, ...]:
        """The strides when broadcast to `shape`."""
        own = [0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True)]
        return tuple([0] * len(shape) + own)[len(own) :]

    def is_dense(self, skipped: int = 0) -> bool:
        """Whether its elements lie in order with no gaps, along all but some first axes."""
        dense = Layout(self.base, self.shape, 0, contiguous_strides(self.shape))
        return self.strides_over(self.shape)[skipped:] == dense.strides_over(self.shape)[skipped:]

    @property
    def is_whole(self) -> bool:
        """Whether this is all of its base, in order."""
        return self.is_dense() and math.prod(self.shape) == self.base.size


class Index(NamedTuple):
    """An index array, with the length and the stride of the axis that it indexes."""

    array: Layout
    length: int
    stride: int


class Layouts(dict[Value, Layout]):
    """Worked out on demand. A reshape that needs a copy raises ValueError."""

    def __missing__(self, value: Value) -> Layout:
        chain = [value]  # of views, which may be too long for recursion
        while chain[-1].primitive in VIEWS and chain[-1].args[0] not in self:
            chain.append(chain[-1].args[0])
        for link in reversed(chain):
            self[link] = self._of(link)
        return self[value]

    def _of(self, value: Value) -> Layout:
        if value.primitive not in VIEWS:
            return Layout(value, value.shape, 0, contiguous_strides(value.shape))
        source, forward = self[value.args[0]], value.primitive.forward
        if value.primitive is reshape:
            return source.viewed(lambda array: array.reshape(value.shape, copy=False))
        if value.primitive is subscript:
            return indexed(source, value.params["template"])
        return source.viewed(lambda array: forward(array, **value.params))


def indexed_axes(template: Template, ndim: int) -> list[int]:
    """The axis that each index array applies to."""
    named = sum(entry is not None and entry is not ... for entry in template)
    axes, axis = [], 0
    for entry in template:
        axes += [axis] * (entry is ARRAY)
        axis += ndim - named if entry is ... else entry is not None
    return axes


def indexed(source: Layout, template: Template, arrays: Sequence[Layout] = ()) -> Layout:
    """Of `source[template]`. The strides are as if every index array were zero."""
    basic = tuple([0 if entry is ARRAY else entry for entry in template])
    rest = source.viewed(lambda array: array[basic if ... in basic else (*basic, ...)])
    if not arrays:
        return rest

    # NumPy puts the arrays' axes where the arrays stand if they (and integers) are neighbours,
    # and first otherwise.
    advanced = [i for i, entry in enumerate(basic) if isinstance(entry, int)]
    at = 0
    if advanced[-1] - advanced[0] < len(advanced):
        spare = len(rest.shape) - sum(entry is None or isinstance(entry, slice) for entry in basic)
        at = sum(spare if entry is ... else 1 for entry in basic[: advanced[0]])
    picked = np.broadcast_shapes(*[array.shape for array in arrays])
    shape = (*rest.shape[:at], *picked, *rest.shape[at:])
    strides = (*rest.strides[:at], *[0] * len(picked), *rest.strides[at:])
    indices = []
    for array, axis in zip(arrays, indexed_axes(template, len(source.shape)), strict=True):
        spread = (*[0] * at, *array.strides_over(picked), *[0] * (len(rest.shape) - at))
        array = array._replace(shape=shape, strides=spread)
        indices.append(Index(array, source.shape[axis], source.strides[axis]))
    return rest._replace(shape=shape, strides=strides, indices=tuple(indices))
