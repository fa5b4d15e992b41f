"""The primitives that read and write by index, and the NumPy functions that read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from ..core import Family, Part, Primitive, Selected, Tensor, as_operand, implements, masks
from ..core.cotangents import Remainder, cleared
from ..core.modes import current_mode
from ..core.operands import blank
from ..core.ownership import is_held_only_by, is_private, surrendering, writable
from ..core.views import is_written, viewing
from .arguments import (
    along,
    as_double,
    as_mask,
    as_real,
    covers,
    in_c_order,
    mutable,
    one_axis,
    require_option,
)
from .families import Batch, batch_along_axes, rank_of, rearranging, whole
from .indices import (
    ARRAY,
    BatchedIndex,
    Template,
    array_axes,
    as_entry,
    axes_before_block,
    fill,
    is_moving,
    split_index,
)
from .values import check


@dataclass(slots=True)
class Place:
    """Where an index points in an array of this shape. Backward adds up shares through it."""

    template: Template
    arrays: Sequence[Any]
    shape: tuple[int, ...]

    @property
    def may_repeat(self) -> bool:
        return any(array.size > 1 for array in self.arrays)

    def read(self, x: Any) -> Any:
        """The elements, in a way that does not hold on to the memory of a much larger `x`."""
        if self.arrays:
            return gather(x, *self.arrays, template=self.template)
        return subscript(x, template=self.template, apart=True)

    def scattered(self, values: Sequence[Any], places: Sequence["Place"]) -> Any:
        templates = []
        arrays: list[Any] = []
        for place in places:
            templates.append(place.template)
            arrays += place.arrays
        return scatter_add(*values, *arrays, templates=tuple(templates), shape=self.shape)

    def added(self, box: list[Any], values: Any) -> Any:
        box.append(masks.spread(box.pop(), self.shape))
        if not self.may_repeat:
            return self._set(box, self.read(box[-1]) + values)
        if is_private(box) and not self._has_tensors(values):
            add_at(box[-1], fill(self.template, self.arrays), values)
            return box.pop()
        return box.pop() + self.scattered([values], [self])

    def emptied(self, box: list[Any]) -> Any:
        box.append(masks.spread(box.pop(), self.shape))
        return self._set(box, np.zeros((), box[-1].dtype))

    def _has_tensors(self, values: Any) -> bool:
        return any(isinstance(x, Tensor) for x in (values, *self.arrays))

    def _set(self, box: list[Any], values: Any) -> Any:
        if isinstance(box[-1], Tensor):
            unseen = is_held_only_by(box) and box[-1]._aliases is None
            spare = unseen and self.may_overwrite(box[-1]) and box[-1]._array
        else:
            spare = is_private(box) and not self._has_tensors(values) and box[-1]
        with surrendering(spare):
            return scatter_set(box.pop(), values, *self.arrays, template=self.template)

    def may_overwrite(self, x: Tensor) -> bool:
        """Under `vmap`, other samples may have other indices, and need the old values."""
        batched = any(observer.has_samples for observer in current_mode().observers)
        computed = batched and self._has_tensors(None)
        return not computed and is_private([x._array], others=1)


def _scatter_add(*inputs: Any, templates: tuple[Template, ...], shape: tuple[int, ...]) -> Any:
    """Zeros, plus `inputs[i]` at `templates[i]`. The index arrays follow the values."""
    total = np.zeros(shape, np.asarray(inputs[0]).dtype)
    arrays = iter(inputs[len(templates) :])
    for position, template in enumerate(templates):
        if ARRAY in template:
            add_at(total, fill(template, arrays), inputs[position])
        elif len(templates) == 1:
            total[template] = inputs[position]
        else:
            total[template] += inputs[position]
    return total


def add_at(total: Any, index: tuple[Any, ...], values: Any) -> None:
    row_shape = total.shape[1:]
    if values is np.True_:  # a mask of the places
        total[index] = True
    elif (
        math.prod(row_shape) >= 256
        and len(index) == 1
        and np.shape(values) == (index[0].size, *row_shape)
        and index[0].ndim == 1
    ):
        for row, addend in zip(index[0].tolist(), values, strict=True):  # wide rows
            total[row] += addend
    elif total.ndim > 1 and np.asarray(values).size > max(512, total.size // 8):
        # np.add.at is several times faster on flat positions, which pays for finding them.
        positions = np.arange(total.size).reshape(total.shape)[index]
        copies = np.empty(positions.shape, total.dtype)
        copies[...] = values
        np.add.at(total.reshape(-1), positions.reshape(-1), copies.reshape(-1))
    elif total.ndim == 1 == np.ndim(values) and any(getattr(x, "ndim", 0) > 1 for x in index):
        # np.add.at would not broadcast these values, but read past their end.
        np.add.at(total, index, np.broadcast_to(values, total[index].shape))
    else:
        np.add.at(total, index, values)


def _scatter_add_rule(
    g: Any, y: Any, inputs: Any, wanted: list[bool], templates: tuple[Template, ...], shape: Any
) -> list[Any]:
    arrays = iter(inputs[len(templates) :])
    indices = [fill(template, arrays) for template in templates]
    shares = [g[index] if needed else None for index, needed in zip(indices, wanted, strict=False)]
    return shares + [None] * (len(inputs) - len(shares))


def _scatter_set(x: Any, values: Any, *arrays: Any, template: Template) -> Any:
    result = writable(x)
    result[fill(template, arrays)] = values
    return result


def _scatter_set_rule(g: Any, y: Any, inputs: Any, wanted: list[bool], template: Template) -> Any:
    place, shares = Place(template, inputs[2:], y.shape), [None] * len(inputs)
    bare, mask = cleared(g), g.mask if type(g) is Selected else np.True_
    values = None
    if wanted[1]:
        values = place.read(bare)
        if mask is not np.True_:
            values = masks.restricted(values, place.read(masks.spread(mask, y.shape)), zeroed=True)
        if place.may_repeat and cleared(values).size:
            values = masks.restricted(values, _last_writers(place, cleared(values).ndim))
    return [Remainder(bare, place, mask) if wanted[0] else None, values, *shares[2:]]


def _last_writers(place: Place, rank: int) -> Any:
    """Of several values written to one slot, only the last is left. The mask broadcasts to them."""
    ndim, count = len(place.shape), 1
    slots: Any = 0
    for array, axis in zip(place.arrays, array_axes(place.template, ndim), strict=True):
        length = place.shape[axis]
        slots, count = slots * length + array.astype(np.intp) % length, count * length
    flat, turns = slots.ravel(), np.arange(slots.size)
    if slots.size**2 <= count:  # a few writes into a long table must not cost its length
        last = ~((flat[:, None] == flat) & (turns[:, None] < turns)).any(1)
    else:
        last = replaced(np.broadcast_to(turns[0], count), flat, turns)[flat] == turns
    after = rank - axes_before_block(place.template, ndim) - slots.ndim
    return last.reshape(slots.shape + (1,) * after)


def _subscript(x: Any, template: Template, apart: bool = False) -> Any:
    """With `apart`, a small part is copied, so that the rest of `x` can still be overwritten."""
    part = x[template]
    return part.copy("K") if apart and 4 * part.size <= x.size else part


def _gather_rule(g: Any, y: Any, x: Any, *arrays: Any, template: Template, **_: Any) -> Part:
    return Part(g, Place(template, arrays, x.shape))


def _gather_batch(primitive: Primitive, args: Any, size: int, template: Any, **_: Any) -> Any:
    x, *arrays = args
    varies = type(x) is Batch
    index = BatchedIndex(template, iter(arrays), rank_of(x), np.arange(size) * varies)
    source = x.values if varies else x[None]
    if index.arrays:
        return index.read(gather(source, *index.arrays, template=index.template))
    return primitive(source, template=index.template, apart=True)


def _scatter_set_batch(primitive: Primitive, args: Any, size: int, template: Template) -> Any:
    x, values, *arrays = args
    index = BatchedIndex(template, iter(arrays), rank_of(x), np.arange(size))
    return primitive(whole(x, size), index.written(values), *index.arrays, template=index.template)


def _scatter_add_batch(primitive: Any, args: Any, size: int, templates: Any, shape: Any) -> Any:
    arrays, rows = iter(args[len(templates) :]), np.arange(size)
    indices = [BatchedIndex(template, arrays, len(shape), rows) for template in templates]
    return primitive(
        *[index.written(values) for index, values in zip(indices, args, strict=False)],
        *[array for index in indices for array in index.arrays],
        templates=tuple([index.template for index in indices]),
        shape=(size, *shape),
    )


_READING = rearranging(_gather_batch)
subscript = Primitive("subscript", _subscript, _gather_rule, family=_READING, reads_values=False)
gather = Primitive(
    "gather",
    lambda x, *arrays, template: x[fill(template, arrays)],
    _gather_rule,
    family=_READING,
    reads_values=False,
)
scatter_add = Primitive(
    "scatter_add",
    _scatter_add,
    joint=_scatter_add_rule,
    family=rearranging(_scatter_add_batch),
    reads_values=False,
)
scatter_set = Primitive(
    "scatter_set",
    _scatter_set,
    joint=_scatter_set_rule,
    family=Family(_scatter_set_batch, masks.by_the_rules),
    reads_values=False,
)


def getitem(x: Any, index: Any) -> Any:
    if type(index) is int and x.ndim == 1:
        return subscript(x, template=(index,))
    if x.size > 512 and x.ndim > 1 and _is_whole_mask(index, x.shape):
        x, index = x.ravel(), as_operand(index).ravel()  # flat positions are quicker to use
    template, arrays = ((index,), []) if type(index) is int else split_index(index, x.shape)
    if arrays and (type(arrays[0]) is np.ndarray or not _is_basic(index, template, x.ndim)):
        result = gather(x, *arrays, template=template)
        return mutable(result) if ... in template else result
    if arrays:  # the view must not follow an index that is later updated in place
        return viewing(x, part_of, template=template, arrays=[array.copy() for array in arrays])
    kinds = list(map(type, template))
    if bool in kinds or kinds == [int] * x.ndim:  # a copy, or a scalar
        return subscript(x, template=template)
    return viewing(x, part_of, template=template)


def _is_whole_mask(index: Any, shape: tuple[int, ...]) -> bool:
    return getattr(index, "shape", None) == shape and bool(as_operand(index).dtype == bool)


def _is_basic(index: Any, template: Template, ndim: int) -> bool:
    """Whether NumPy would give a view, since the only arrays stand for integer scalars."""
    entries = index if isinstance(index, tuple) else (index,)
    if len(entries) != len(template):
        return False
    computed = [x for x, entry in zip(entries, template, strict=True) if entry is ARRAY]
    scalars = [x for x in computed if isinstance(x, Tensor) and x._is_scalar]
    picked = len(scalars) + sum(type(entry) is int for entry in template)
    is_view = picked < ndim or len(template) > picked
    return is_view and len(scalars) + sum(map(is_moving, computed)) == len(computed)


def part_of(x: Any, template: Template, arrays: Sequence[Any] = ()) -> Any:
    """The step of a view that was made by an index."""
    if arrays:
        return gather(x, *arrays, template=template)
    if isinstance(x, Tensor) and is_written(x):
        return subscript(x, template=template, apart=True)
    return subscript(x, template=template)


def placed(values: Any, index: Any, shape: tuple[int, ...]) -> Any:
    """Zeros of this shape, plus `values` at `index`."""
    place = Place(*split_index(index, shape), shape)
    return place.scattered([values], [place])


def replaced(x: Any, index: Any, values: Any) -> Any:
    """A copy of `x`, with `values` at `index`."""
    template, arrays = split_index(index, x.shape)
    return scatter_set(x, values, *arrays, template=template)


def wrapped(indices: Any, length: int, mode: str) -> Any:
    require_option("take", "mode", mode, "raise", "wrap", "clip")
    if mode == "raise":
        return indices
    return indices % length if mode == "wrap" else np.clip(indices, 0, length - 1)


@covers(np.take)
def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Any:
    a, axis = one_axis(a, axis)
    indices = as_operand(as_entry(indices))
    indices = indices.astype(np.intp) if indices.dtype == bool else indices  # 0 and 1, no mask
    return in_c_order(getitem(a, along(axis, wrapped(indices, a.shape[axis], mode))))


@covers(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    (arr, axis), indices = one_axis(arr, axis), as_operand(indices)
    if indices.ndim != arr.ndim or indices.dtype.kind not in "iu":
        raise ValueError(
            f"take_along_axis needs integer indices with as many axes as shape {arr.shape}, "
            f"not {indices.dtype} of shape {indices.shape}."
        )
    index = [
        indices if i == axis else np.arange(length).reshape(length, *[1] * (arr.ndim - 1 - i))
        for i, length in enumerate(arr.shape)
    ]
    return gather(arr, *index, template=(ARRAY,) * arr.ndim)


@covers(np.compress)
def _compress(condition: Any, a: Any, axis: int | None = None) -> Any:
    (positions,) = np.nonzero(as_mask(condition))
    return take(a, positions, axis)


@covers(np.extract)
def _extract(condition: Any, arr: Any) -> Any:
    return _compress(as_operand(condition).ravel(), arr)


@implements(np.bincount)
def _bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Any:
    x = as_operand(x)
    weights = (
        np.ones(x.shape, np.intp) if weights is None else as_double(as_real("np.bincount", weights))
    )
    if x.ndim != 1 or x.shape != weights.shape or x.dtype == bool:
        raise ValueError(
            "np.bincount needs a vector of integers and weights of the same shape, "
            f"not {x.dtype} of shape {x.shape} and shape {weights.shape}."
        )
    check(x >= 0, "np.bincount takes no negative numbers, but one is {}.", x)
    return placed(weights, x, (max(minlength, int(x.max()) + 1 if x.size else 0),))


@covers(np.lib.stride_tricks.sliding_window_view)
def _sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Any:
    return viewing(x, _windows, False, window_shape=window_shape, axis=axis)


def _windows(x: Any, window_shape: Any, axis: Any) -> Any:
    if not isinstance(x, Tensor):
        return sliding_window_view(x, window_shape, axis)
    lengths = sliding_window_view(blank(x), window_shape, axis).shape[x.ndim :]  # NumPy's checks
    axes = (
        range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    )
    for i, length in zip(axes, lengths, strict=True):
        if 0 < length <= 16 and not current_mode().observers:  # NumPy is slow on short rows
            count = x.shape[i] - length + 1
            x = np.stack([x[along(i, slice(k, k + count))] for k in range(length)], -1)
        else:
            x = windows(x, axis=i, length=length)
    return x


def _overlap_and_add(g: Any, y: Any, x: Any, axis: int, length: int) -> Any:
    """Rows that are laid one element too far apart come out each shifted by one more."""
    size, rows = x.shape[axis], np.moveaxis(g, axis, -1)
    rows = rows if length <= rows.shape[-1] else rows.mT
    *stack, count, width = rows.shape
    gaps = np.zeros((*stack, count, size + 1 - width), g.dtype)
    flat = np.concatenate([rows, gaps], -1).reshape((*stack, count * (size + 1)))
    shifted = flat[..., : count * size].reshape((*stack, count, size))
    total: Any = shifted.any(-2) if g.dtype == bool else shifted.sum(-2)
    return np.moveaxis(total, -1, axis)


windows = Primitive(
    "windows",
    lambda x, axis, length: sliding_window_view(x, length, axis),
    _overlap_and_add,
    family=rearranging(batch_along_axes),
    reads_values=False,
)
