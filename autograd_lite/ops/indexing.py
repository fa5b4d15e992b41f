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


def fill(template: Template, arrays: Iterable[Any]) -> tuple[Any, ...]:
    remaining = iter(arrays)
    return tuple([next(remaining) if entry is ARRAY else entry for entry in template])


def split_index(index: Any, shape: tuple[int, ...]) -> tuple[Template, list[Any]]:
    """The template of an index into `shape`, and its integer arrays. Masks become positions."""
    entries = [_entry(entry) for entry in (index if isinstance(index, tuple) else (index,))]
    arrays = [entry for entry in entries if hasattr(entry, "shape")]
    if not arrays:
        return tuple(entries), arrays
    if any(array.dtype == bool for array in arrays):
        entries = [
            entry._read("A boolean index, whose result has no fixed shape (np.where has one)")
            if isinstance(entry, Tensor) and entry.dtype == bool
            else entry
            for entry in entries
        ]
        entries = list(_without_masks(entries, shape))
        arrays = [entry for entry in entries if hasattr(entry, "shape")]
    return tuple([ARRAY if hasattr(entry, "shape") else entry for entry in entries]), arrays


def _entry(entry: Any) -> Any:
    if entry is None or entry is ... or type(entry) in (int, bool):
        return entry
    if isinstance(entry, slice):
        bounds = (entry.start, entry.stop, entry.step)
        return slice(*[None if bound is None else operator.index(bound) for bound in bounds])
    if isinstance(entry, np.integer):
        return int(entry)
    array = as_operand(entry)
    if array.dtype.kind == "f":
        if array.size or hasattr(entry, "dtype"):
            raise IndexError(f"An index must hold integers or booleans, not {array.dtype}.")
        return array.astype(np.intp)
    return array


def _without_masks(entries: list[Any], shape: tuple[int, ...]) -> Iterator[Any]:
    def is_mask(entry: Any) -> bool:
        return hasattr(entry, "shape") and entry.dtype == bool

    widths = [
        entry.ndim
        if is_mask(entry)
        else int(not (entry is None or entry is ... or type(entry) is bool))
        for entry in entries
    ]
    axis = 0
    for entry, width in zip(entries, widths, strict=True):
        if not is_mask(entry):
            yield entry
        elif entry.shape != shape[axis : axis + width]:
            raise IndexError(
                f"A mask of shape {entry.shape} does not match shape {shape} from axis {axis}."
            )
        else:
            yield from entry.nonzero() if width else [bool(entry)]
        axis += len(shape) - sum(widths) if entry is ... else width


def _scatter(values: Sequence[Any], places: Sequence[Any], shape: tuple[int, ...]) -> Any:
    templates = tuple([template for template, _ in places])
    arrays = itertools.chain.from_iterable(arrays for _, arrays in places)
    return scatter_add(*values, *arrays, templates=templates, shape=shape)


def _scatter_add(*inputs: Any, templates: tuple[Template, ...], shape: tuple[int, ...]) -> Any:
    """Zeros, plus `inputs[i]` at `templates[i]`. The index arrays follow the values."""
    total = np.zeros(shape, np.result_type(inputs[0]))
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
    elif total.ndim > 1 and np.size(values) > max(512, total.size // 8):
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
