"""Joining, splitting and repeating arrays."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..core import Primitive, as_operand, implements
from ..core.dispatch import UnsupportedOptionError
from .arguments import (
    along,
    as_shape,
    covers,
    in_order_of,
    mutable,
    one_axis,
    owned,
    storable,
)
from .families import batch_along_axes, rearranging
from .indexing import take
from .reductions import filled, reduce_any, reduce_sum
from .shapes import concatenate, reshape


@covers(np.concatenate)
def join(
    arrays: Sequence[Any],
    axis: int | None = 0,
    out: None = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    arrays = [as_operand(array) for array in arrays]
    if out is not None:
        raise UnsupportedOptionError("concatenate", "with out=")
    if dtype is not None or casting != "same_kind":
        dtype = np.result_type(*arrays) if dtype is None else dtype
        arrays = [array.astype(dtype, casting=casting, copy=False) for array in arrays]
    if axis is None:
        arrays, axis = [array.ravel() for array in arrays], 0
    return concatenate(*arrays, axis=normalize_axis_index(axis, arrays[0].ndim))


@covers(np.stack)
def stack(
    arrays: Sequence[Any], axis: int = 0, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    arrays = [as_operand(array) for array in arrays]
    shapes = list(dict.fromkeys([array.shape for array in arrays]))
    if len(shapes) != 1:
        raise ValueError(f"To be stacked, arrays must have one shape, but these have {shapes}.")
    (shape,), axis = shapes, normalize_axis_index(axis, len(shapes[0]) + 1)
    if axis < len(shape):  # one reshape in all, instead of one for each array
        joined = join(arrays, axis, dtype=dtype, casting=casting)
        return owned(reshape(joined, shape=(*shape[:axis], len(arrays), *shape[axis:])))
    columns = [reshape(array, shape=(*shape, 1)) for array in arrays]
    return join(columns, axis, dtype=dtype, casting=casting)


@covers(np.vstack)
def _vstack(tup: Sequence[Any], *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    return join([np.atleast_2d(as_operand(a)) for a in tup], 0, dtype=dtype, casting=casting)


@covers(np.hstack)
def _hstack(tup: Sequence[Any], *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    arrays = [np.atleast_1d(as_operand(a)) for a in tup]
    return join(arrays, int(arrays[0].ndim > 1), dtype=dtype, casting=casting)


@covers(np.dstack)
def _dstack(tup: Sequence[Any]) -> Any:
    return join([np.atleast_3d(as_operand(a)) for a in tup], 2)


@covers(np.column_stack)
def _column_stack(tup: Sequence[Any]) -> Any:
    return join([a if a.ndim > 1 else a.reshape(a.size, 1) for a in map(as_operand, tup)], 1)


@covers(np.block)
def _block(arrays: Any) -> Any:
    def assemble(item: Any) -> tuple[Any, int]:
        """The joined array, and how deep its lists were."""
        if not isinstance(item, list):
            return as_operand(item), 0
        parts, depths = zip(*map(assemble, item), strict=True)
        if len(set(depths)) != 1:
            raise ValueError(f"np.block needs lists of one depth, not of depths {depths}.")
        ndim = max(depths[0] + 1, *[part.ndim for part in parts])
        parts = tuple([part.reshape((1,) * (ndim - part.ndim) + part.shape) for part in parts])
        return join(parts, -depths[0] - 1), depths[0] + 1

    return assemble(arrays if isinstance(arrays, list) else np.copy(arrays))[0]


@covers(np.append)
def _append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return join([arr, values], axis)


def _splitter(function: Any) -> Callable[..., list[Any]]:
    def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
        ary = as_operand(ary)
        axis = normalize_axis_index(axis, ary.ndim)
        if type(indices_or_sections) is not int and np.ndim(indices_or_sections):
            edges = [0, *indices_or_sections, None]
        else:
            count, length = int(indices_or_sections), ary.shape[axis]
            if count <= 0 or length % count:  # NumPy raises, unless it allows this
                function(np.empty((length, 0)), count)
            edges = [i * (length // count) + min(i, length % count) for i in range(count + 1)]
        return [ary[along(axis, slice(*bounds))] for bounds in itertools.pairwise(edges)]

    return covers(function)(split)


_split, _ = _splitter(np.split), _splitter(np.array_split)
covers(np.vsplit)(lambda ary, indices_or_sections: _split(ary, indices_or_sections, 0))
covers(np.dsplit)(lambda ary, indices_or_sections: _split(ary, indices_or_sections, 2))


@covers(np.hsplit)
def _hsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    return _split(ary, indices_or_sections, int(ary.ndim > 1))


@covers(np.unstack)
def _unstack(x: Any, *, axis: int = 0) -> tuple[Any, ...]:
    axis = normalize_axis_index(axis, x.ndim)
    return tuple([x[along(axis, i)] for i in range(x.shape[axis])])


def _rotate_forward(x: Any, step: int, axis: int) -> Any:
    cut = -step % max(x.shape[axis], 1)
    return np.concatenate([x[along(axis, slice(cut, None))], x[along(axis, slice(cut))]], axis)


_rotate: Primitive = Primitive(
    "roll",
    _rotate_forward,
    lambda g, y, x, step, axis: _rotate(g, step=-step, axis=axis),
    family=rearranging(batch_along_axes),
    composite=True,
)


@covers(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    if axis is None:
        return mutable(owned(_roll(a.ravel(), shift, 0).reshape(a.shape)))
    source, single = a, type(shift) is type(axis) is int
    for step, i in [(shift, axis)] if single else np.broadcast(np.asarray(shift), axis):
        a = _rotate(a, step=int(step), axis=normalize_axis_index(i, a.ndim))
    return in_order_of(source, a)


def _copies_forward(x: Any, counts: tuple[int, ...], inner: int) -> Any:
    """`counts` copies along each axis: of each element if `inner` is 1, and else of the whole."""
    spaced = x.reshape(_paired(x.shape, (1,) * x.ndim, inner))
    copies = filled(spaced, _paired(x.shape, counts, inner))
    return copies.reshape(tuple(map(operator.mul, x.shape, counts)))


def _copies_rule(g: Any, y: Any, x: Any, counts: tuple[int, ...], inner: int) -> Any:
    combine = reduce_any if g.dtype == bool else reduce_sum  # a mask comes this way too
    axes = tuple(range(inner, 2 * x.ndim, 2))
    return combine(g.reshape(_paired(x.shape, counts, inner)), axis=axes, keepdims=False)


@functools.lru_cache(maxsize=256)
def _paired(shape: tuple[int, ...], counts: tuple[int, ...], inner: int) -> tuple[int, ...]:
    return sum(zip(shape, counts, strict=True) if inner else zip(counts, shape, strict=True), ())


_copies = Primitive(
    "copies", _copies_forward, _copies_rule, family=rearranging(None), composite=True
)


@covers(np.tile)
def _tile(A: Any, reps: Any) -> Any:
    a, reps = as_operand(A), as_shape(reps)
    a = a.reshape((1,) * (len(reps) - a.ndim) + a.shape) if len(reps) > a.ndim else a
    return mutable(_copies(a, counts=(1,) * (a.ndim - len(reps)) + reps, inner=0))


@covers(np.repeat)
def _repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    a, axis = one_axis(a, axis)
    if np.ndim(repeats):
        return take(a, np.repeat(np.arange(a.shape[axis]), np.asarray(repeats)), axis)
    counts = tuple([operator.index(repeats) if i == axis else 1 for i in range(a.ndim)])
    return _copies(a, counts=counts, inner=1)


@covers(np.resize)
def _resize(a: Any, new_shape: Any) -> Any:
    source = a if a.size else _append(a, np.zeros(1, a.dtype))
    return mutable(take(source, np.resize(np.arange(a.size), new_shape)))


def _positions(obj: Any) -> Any:
    return obj if isinstance(obj, slice | int | list) else np.asarray(obj)


@covers(np.delete)
def _delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    arr, axis = one_axis(arr, axis)
    return in_order_of(arr, take(arr, np.delete(np.arange(arr.shape[axis]), _positions(obj)), axis))


@covers(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    arr, axis = one_axis(arr, axis)
    values, length, obj = storable(values, arr.dtype), arr.shape[axis], _positions(obj)
    places = np.arange(length)[obj] if isinstance(obj, slice) else np.asarray(obj)
    places = np.flatnonzero(places) if places.dtype == bool else places.astype(np.intp)
    count = places.size
    if count == 1:  # any number of values can go in one place
        values = values.reshape((1,) * (arr.ndim - values.ndim) + values.shape)
        values = np.moveaxis(values, 0, axis) if places.ndim == 0 else values
        count = values.shape[axis]
    values = np.broadcast_to(values, (*arr.shape[:axis], count, *arr.shape[axis + 1 :]))
    order = np.insert(np.arange(length), places, np.arange(length, length + count))
    return in_order_of(arr, take(join([arr, values], axis), order, axis))


@implements(np.apply_along_axis)
def _apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    axis = normalize_axis_index(axis, arr.ndim)
    rows = np.moveaxis(arr, axis, -1)
    results = stack([func1d(rows[i], *args, **kwargs) for i in np.ndindex(rows.shape[:-1])])
    results = results.reshape(rows.shape[:-1] + results.shape[1:])
    new = range(arr.ndim - 1, results.ndim)
    return mutable(owned(np.moveaxis(results, new, range(axis, axis + len(new)))))
