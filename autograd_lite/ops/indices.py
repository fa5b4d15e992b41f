"""Indices, in the form that primitives take.

Index arrays are inputs like any other. What is constant about an index is its template: the
index as a tuple, with `ARRAY` where each array goes.
"""

import operator
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..core import Tensor, as_operand, is_observed
from .families import Batch, aligned, rank_of, whole
from .values import check

ARRAY = "array"
Template = tuple[Any, ...]
_BOUNDS = frozenset({int, type(None)})
_BASIC = _BOUNDS | {bool, slice, type(...)}


def fill(template: Template, arrays: Iterable[Any]) -> tuple[Any, ...]:
    remaining = iter(arrays)
    return tuple([next(remaining) if entry is ARRAY else entry for entry in template])


def split_index(index: Any, shape: tuple[int, ...]) -> tuple[Template, list[Any]]:
    """The template of an index into `shape`, and its integer arrays. Masks become positions."""
    if is_observed():
        index = _with_computed_start(index, shape)
    entries = list(map(as_entry, index)) if isinstance(index, tuple) else [as_entry(index)]
    template: list[Any] = []
    arrays: list[Any] = []
    for position, entry in enumerate(entries):
        if type(entry) in _BASIC:
            template.append(entry)
        elif entry.dtype.kind == "b":
            _check_mask(entries, position, shape)
            template += [ARRAY] * entry.ndim or [bool(entry)]
            arrays += _positions(entry) if entry.ndim else ()
        else:
            template.append(ARRAY)
            arrays.append(entry)
    return tuple(template), arrays


def _positions(mask: Any) -> Any:
    """`mask.nonzero()`. Only the count is read, so `jit` need check no more than that."""
    if not isinstance(mask, Tensor) or not is_observed():
        return (mask._array if isinstance(mask, Tensor) else mask).nonzero()
    flat = mask.ravel()
    count = int(flat.sum()._read("A boolean index, whose result has no fixed shape (np.where has)"))
    found = np.zeros_like(flat, np.intp, shape=count + 1)  # the last slot takes all the rest
    found[np.where(flat, np.cumsum(flat) - 1, count)] = np.arange(flat.size)
    return unravelled(found[:count], mask.shape)


def unravelled(positions: Any, shape: tuple[int, ...]) -> tuple[Any, ...]:
    """`np.unravel_index`, for Tensors too. A position out of range stays so, along axis 0."""
    coordinates = []
    for length in shape[:0:-1]:
        positions, coordinate = np.divmod(positions, length or 1)
        coordinates.append(coordinate)
    return positions, *coordinates[::-1]


def as_entry(entry: Any) -> Any:
    if type(entry) is slice:
        start, stop, step = bounds = entry.start, entry.stop, entry.step
        if type(start) in _BOUNDS and type(stop) in _BOUNDS and type(step) in _BOUNDS:
            return entry
        return slice(*[None if bound is None else operator.index(bound) for bound in bounds])
    if type(entry) in _BASIC or (type(entry) is np.ndarray and entry.dtype.kind in "ib"):
        return entry
    if isinstance(entry, np.integer):
        return int(entry)
    array = as_operand(entry)
    if array.dtype.kind in "fc":
        if array.size or hasattr(entry, "dtype"):
            raise IndexError(f"An index must hold integers or booleans, not {array.dtype}.")
        return array.astype(np.intp)
    return array


def _check_mask(entries: list[Any], position: int, shape: tuple[int, ...]) -> None:
    mask, axis = entries[position], 0
    for entry in entries[:position]:
        if entry is ...:
            axis = len(shape) - sum(map(_width, entries[position:]))
            break
        axis += _width(entry)
    if mask.shape != shape[axis : axis + mask.ndim]:
        raise IndexError(
            f"A mask of shape {mask.shape} does not match shape {shape} from axis {axis}."
        )


def _width(entry: Any) -> int:
    """How many axes an entry uses up, not counting those of `...`."""
    if entry is ARRAY or type(entry) in _BASIC:
        return int(entry is ARRAY or type(entry) in (int, slice))
    return int(entry.ndim if entry.dtype.kind == "b" else 1)


def _with_computed_start(index: Any, shape: tuple[int, ...]) -> Any:
    """`v[i:i + 3]` as an array of positions, so that `jit` and `vmap` need not read `i`."""
    entries = index if isinstance(index, tuple) else (index,)
    moving = [i for i, entry in enumerate(entries) if is_moving(entry)]
    if len(moving) != 1:
        return index
    # Beside integers, the positions keep the place of the slice only if all are adjacent.
    others = [i for i, x in enumerate(entries) if type(x) is not slice and x is not ...]
    span = max(moving + others) - min(moving + others)
    if span != len(others) or not all(_is_integer(entries[i]) for i in others):
        return index
    (position,), entry = moving, entries[moving[0]]
    from_end = any(x is ... for x in entries[:position])
    length = shape[position - len(entries) if from_end else position]
    start, stop = (np.clip(x + length * (x < 0), 0, length) for x in (entry.start, entry.stop))
    count = max(int(stop._array - start._array), 0)
    message = f"A slice at a computed start must keep one length, but has {count} and then {{}}."
    check(np.maximum(stop - start, 0) == count, message, stop - start)
    return (*entries[:position], start + np.arange(count), *entries[position + 1 :])


def _is_integer(entry: Any) -> bool:
    is_computed = isinstance(entry, Tensor) and entry._is_scalar and entry.dtype.kind == "i"
    return is_computed or type(entry) is int or isinstance(entry, np.integer)


def is_moving(entry: Any) -> bool:
    """Whether this is a slice between two computed integers."""
    if type(entry) is not slice or entry.step is not None:
        return False
    bounds = entry.start, entry.stop
    return all(isinstance(x, Tensor) and x.dtype.kind == "i" and not x.ndim for x in bounds)


def _widths(template: Template, ndim: int) -> list[int]:
    """How many axes each entry uses up."""
    widths = list(map(_width, template))
    return [ndim - sum(widths) if x is ... else n for x, n in zip(template, widths, strict=True)]


def array_axes(template: Template, ndim: int) -> list[int]:
    """The axis into which each array of an index points."""
    widths = _widths(template, ndim)
    return [sum(widths[:i]) for i, entry in enumerate(template) if entry is ARRAY]


def axes_before_block(template: Template, ndim: int) -> int:
    """The arrays of an index make one block of axes, which comes first unless they are adjacent."""
    advanced = [i for i, entry in enumerate(template) if entry is ARRAY or isinstance(entry, int)]
    if advanced[-1] - advanced[0] >= len(advanced):
        return 0
    return sum(
        [
            width if x is ... else 1
            for x, width in zip(template[: advanced[0]], _widths(template, ndim), strict=False)
        ]
    )


class BatchedIndex:
    """An index into one sample of `ndim` axes, as an index into the batch."""

    def __init__(self, template: Template, arrays: Iterator[Any], ndim: int, rows: Any) -> None:
        own = [next(arrays) for entry in template if entry is ARRAY]
        flags = [type(entry) is bool for entry in template]
        self.size = len(rows)
        self.block = max([*map(rank_of, own), int(any(flags))])  # the axes that the arrays make
        used = sum(e is ARRAY or type(e) is int for e in template)
        self.rank = self.block + ndim - used + sum(entry is None for entry in template)
        self.before = axes_before_block(template, ndim) if own or any(flags) else 0
        self.template: Template = (slice(None), *template)
        self.arrays = []
        if own or any(flags):
            self.template = (ARRAY, *template)
            self.arrays = [aligned(array, self.block) for array in (Batch(rows), *own)]

    def read(self, result: Any) -> Any:
        """Indexing the batch too has brought the block to the front: put it back."""
        block = range(1, 1 + self.block)
        return np.moveaxis(result, block, [i + self.before for i in block])

    def written(self, values: Any) -> Any:
        values = aligned(Batch(whole(values, self.size)), self.rank)
        block = range(1, 1 + self.block)
        return np.moveaxis(values, [i + self.before for i in block], block)
