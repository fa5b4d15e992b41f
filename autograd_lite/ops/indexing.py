"""Reading and writing by index.

Index arrays are inputs like any other. What is constant about an index is its template: the
index as a tuple, with `ARRAY` where each array goes.
"""

import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ..core import Part, Primitive, Selected, Tensor, as_operand, implements
from .arguments import along, as_dtype, as_mask, covers, one_axis, owned, require_option
from .values import check

ARRAY = "array"
Template = tuple[Any, ...]
_BOUNDS = frozenset({int, type(None)})
_BASIC = _BOUNDS | {bool, slice, type(...)}


def fill(template: Template, arrays: Iterable[Any]) -> tuple[Any, ...]:
    remaining, index = iter(arrays), list(template)
    for position, entry in enumerate(template):
        if entry is ARRAY:
            index[position] = next(remaining)
    return tuple(index)


def split_index(index: Any, shape: tuple[int, ...]) -> tuple[Template, list[Any]]:
    """The template of an index into `shape`, and its integer arrays. Masks become positions."""
    entries = list(map(_entry, index)) if isinstance(index, tuple) else [_entry(index)]
    if _BASIC.issuperset(map(type, entries)):
        return tuple(entries), []
    for entry in entries:
        if type(entry) not in _BASIC and entry.dtype.kind == "b":
            entries = list(_without_masks(list(map(_with_values, entries)), shape))
            break
    template, arrays = list(entries), []
    for position, entry in enumerate(entries):
        if type(entry) not in _BASIC:
            template[position] = ARRAY
            arrays.append(entry)
    return tuple(template), arrays


def _with_values(entry: Any) -> Any:
    if isinstance(entry, Tensor) and entry.dtype == bool:
        return entry._read("A boolean index, whose result has no fixed shape (np.where has one)")
    return entry


def _entry(entry: Any) -> Any:
    if type(entry) is slice:
        bounds = (entry.start, entry.stop, entry.step)
        if _BOUNDS.issuperset(map(type, bounds)):
            return entry
        return slice(*[None if bound is None else operator.index(bound) for bound in bounds])
    if type(entry) in _BASIC:
        return entry
    if isinstance(entry, np.integer):
        return int(entry)
    array = as_operand(entry)
    if array.dtype.kind == "f":
        if array.size or hasattr(entry, "dtype"):
            raise IndexError(f"An index must hold integers or booleans, not {array.dtype}.")
        return array.astype(np.intp)
    return array


def _without_masks(entries: list[Any], shape: tuple[int, ...]) -> Iterator[Any]:
    widths = []  # how many axes each entry uses up
    for entry in entries:
        is_mask = type(entry) not in _BASIC and entry.dtype.kind == "b"
        uses_none = entry is None or entry is ... or type(entry) is bool
        widths.append(entry.ndim if is_mask else int(not uses_none))
    axis = 0
    for entry, width in zip(entries, widths, strict=True):
        if type(entry) in _BASIC or entry.dtype.kind != "b":
            yield entry
        elif entry.shape != shape[axis : axis + width]:
            raise IndexError(
                f"A mask of shape {entry.shape} does not match shape {shape} from axis {axis}."
            )
        else:
            yield from entry.nonzero() if width else [bool(entry)]
        axis += len(shape) - sum(widths) if entry is ... else width


def _scatter(values: Sequence[Any], places: Sequence[Any], shape: tuple[int, ...]) -> Any:
    templates, arrays = zip(*places, strict=True)
    return scatter_add(*values, *itertools.chain(*arrays), templates=templates, shape=shape)


def _scatter_add(*inputs: Any, templates: tuple[Template, ...], shape: tuple[int, ...]) -> Any:
    """Zeros, plus `inputs[i]` at `templates[i]`. The index arrays follow the values."""
    total = np.zeros(shape, np.asarray(inputs[0]).dtype)
    arrays = iter(inputs[len(templates) :])
    for values, template in zip(inputs, templates, strict=False):
        if ARRAY in template:
            _add_at(total, fill(template, arrays), values)
        elif len(templates) == 1:
            total[template] = values
        else:
            total[template] += values
    return total


def _add_at(total: Any, index: tuple[Any, ...], values: Any) -> None:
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
    result = np.array(x)
    result[fill(template, arrays)] = values
    return result


def _set_base_rule(g: Any, y: Any, x: Any, values: Any, *arrays: Any, template: Template) -> Any:
    return Selected(g, scatter_set(np.ones(x.shape, bool), False, *arrays, template=template))


def _set_values_rule(g: Any, y: Any, x: Any, values: Any, *arrays: Any, template: Template) -> Any:
    share = g[fill(template, arrays)]
    if not arrays:
        return share
    # Of several values written to one slot, only the last is left.
    writer = np.arange(share.size).reshape(share.shape)
    last = scatter_set(np.zeros(x.shape, np.intp), writer, *arrays, template=template)
    return Selected(share, gather(last, *arrays, template=template) == writer)


def _gather_rule(g: Any, y: Any, x: Any, *arrays: Any, template: Template) -> Part:
    return Part(g, (template, arrays), _scatter, x.shape)


subscript = Primitive(
    "subscript", lambda x, template: x[template], _gather_rule, moves=True, view=True
)
gather = Primitive(
    "gather", lambda x, *arrays, template: x[fill(template, arrays)], _gather_rule, moves=True
)
scatter_add = Primitive("scatter_add", _scatter_add, joint=_scatter_add_rule)
scatter_set = Primitive("scatter_set", _scatter_set, _set_base_rule, _set_values_rule)


@implements(operator.getitem)
def getitem(x: Any, index: Any) -> Any:
    if (
        x.size > 512
        and x.ndim > 1
        and getattr(index, "shape", None) == x.shape
        and as_operand(index).dtype == bool
    ):
        x, index = x.ravel(), as_operand(index).ravel()  # flat positions are quicker to use
    template, arrays = ((index,), []) if type(index) is int else split_index(index, x.shape)
    if arrays:
        return gather(x, *arrays, template=template)
    result = subscript(x, template=template)
    # NumPy gives a scalar for one element, so `total = x[0]; total += ...` is fine.
    is_view = (result.ndim or ... in template) and bool not in map(type, template)
    return result if is_view else owned(result)


def placed(values: Any, index: Any, shape: tuple[int, ...]) -> Any:
    """Zeros of this shape, plus `values` at `index`."""
    return _scatter([values], [split_index(index, shape)], shape)


@implements("at")
class At:
    """`t.at[index].set(values)` and `.add(values)` return a changed copy of t, differentiably.

    >>> ag.tensor([1.0, 2.0]).at[[0, 0]].add(5.0)
    tensor([11.,  2.])
    """

    def __init__(self, x: Any, index: Any = ...) -> None:
        self._x, self._index = x, index

    def __getitem__(self, index: Any) -> "At":
        return At(self._x, index)

    def set(self, values: Any) -> Any:
        """Where an index repeats, the last value stays."""
        template, arrays = split_index(self._index, self._x.shape)
        return scatter_set(self._x, self._fitted(values), *arrays, template=template)

    def add(self, values: Any) -> Any:
        """Where an index repeats, every value is added."""
        return self._x + placed(self._fitted(values), self._index, self._x.shape)

    def _fitted(self, values: Any) -> Any:
        values, dtype = as_operand(values), self._x.dtype
        if values.dtype.kind == "f" and dtype.kind != "f":
            raise TypeError(
                f"Values of {values.dtype} do not fit a tensor of {dtype}. "
                "Make the tensor with dtype=float."
            )
        return as_dtype(values, dtype)


def wrapped(indices: Any, length: int, mode: str) -> Any:
    require_option("take", "mode", mode, "raise", "wrap", "clip")
    if mode == "raise":
        return indices
    return indices % length if mode == "wrap" else np.clip(indices, 0, length - 1)


@covers(np.take)
def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Any:
    a, axis = one_axis(a, axis)
    indices = as_operand(_entry(indices))
    indices = indices.astype(np.intp) if indices.dtype == bool else indices  # 0 and 1, no mask
    return getitem(a, along(axis, wrapped(indices, a.shape[axis], mode)))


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
    weights = np.ones(x.shape, np.intp) if weights is None else as_dtype(weights, np.float64)
    if x.ndim != 1 or x.shape != weights.shape or x.dtype == bool:
        raise ValueError(
            "np.bincount needs a vector of integers and weights of the same shape, "
            f"not {x.dtype} of shape {x.shape} and shape {weights.shape}."
        )
    check(x >= 0, "np.bincount takes no negative numbers, but one is {}.", x)
    return placed(weights, x, (max(minlength, int(x.max()) + 1 if x.size else 0),))


@covers(np.lib.stride_tricks.sliding_window_view)
def _sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Any:
    positions = np.arange(math.prod(x.shape)).reshape(x.shape)
    return take(x, np.lib.stride_tricks.sliding_window_view(positions, window_shape, axis))[...]
