"""Item assignment, and the NumPy functions that write into an array.

A write gives the base a new node. It overwrites the base's memory if nobody else holds that, so
that n writes into a table of n rows cost O(n).
"""

import operator
from typing import Any

import numpy as np

from ..core import Tensor, as_operand, enable_grad, implements, is_grad_enabled
from ..core.ownership import surrendering
from ..core.views import aliases_of, base_of, expire_views, follow, in_order, viewing
from .arguments import covers, storable
from .complex_numbers import from_parts, imaginary_part, real_part
from .indexing import Place, getitem, part_of, placed, scatter_set
from .indices import split_index


@implements(operator.setitem)
def _set_item(x: Tensor, index: Any, values: Any) -> None:
    if x._is_scalar:
        raise TypeError("A scalar has no items to assign. Make an array of it with np.copy.")
    if x._view is not None and not x._view.writable:
        raise ValueError("This view is read-only, as NumPy's would be. Write to a .copy() of it.")
    values, base = storable(values, x.dtype), base_of(x)
    if x.dtype != base.dtype:
        return _set_one_part(x, index, values)
    if base._is_plain and isinstance(values, Tensor) and not values._is_plain:
        values = values.__array__()  # an ndarray has no place for a gradient
    if isinstance(index, Tensor) and index.dtype == bool and not values.ndim:
        index, values = ..., _where_masked(x, index, values)
    place = _in_base(x, index)
    base._begin_update()
    if not is_grad_enabled() and not base.is_leaf:  # the other elements keep their gradients
        values = values.detach() if isinstance(values, Tensor) else values
        with enable_grad():
            return _write(base, place, values)
    _write(base, place, values)


def _set_one_part(x: Any, index: Any, values: Any) -> None:
    """For a view of the real or the imaginary part: write whole numbers, with the other part."""
    steps, whole, is_real = x._view.steps, x._view.base, True
    for step, params in in_order(steps):
        if step in (real_part, imaginary_part):
            is_real = step is real_part
        else:
            whole = viewing(whole, step, **params)
    old = whole[index]
    whole[index] = from_parts(values, old.imag) if is_real else from_parts(old.real, values)


def _where_masked(x: Tensor, mask: Tensor, value: Any) -> Any:
    """`x[mask] = value` with no count of the mask, so that it compiles."""
    if mask.shape != x.shape[: mask.ndim]:
        raise IndexError(f"A mask of shape {mask.shape} does not match shape {x.shape}.")
    return np.where(mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim)), value, x)


def _in_base(x: Tensor, index: Any) -> Place:
    """The place of `x[index]` in the base of `x`."""
    if x._view is None:
        return Place(*split_index(index, x.shape), x.shape)
    base, (earlier, step, params) = x._view.base, x._view.steps
    if earlier is None and step is part_of and index is ...:
        return Place(params["template"], params.get("arrays", ()), base.shape)
    aliases = aliases_of(base)
    if aliases.positions is None:
        # In the base's layout, so that each reshape among the steps is a view of these too.
        aliases.positions = np.empty_like(base._data, np.intp)
        aliases.positions[...] = np.arange(base.size).reshape(base.shape)
    positions, coordinates = getitem(follow(x._view.steps, aliases.positions), index), []
    for length in reversed(base.shape):
        positions, coordinate = np.divmod(positions, length or 1)
        coordinates.append(coordinate)
    everywhere = np.ones(np.shape(positions), bool).any()  # the only index into no axes
    return Place(*split_index(tuple(coordinates[::-1]) or bool(everywhere), base.shape), base.shape)


def _write(base: Tensor, place: Place, values: Any) -> None:
    def apart(x: Any) -> Any:
        return x.copy() if isinstance(x, Tensor) and base_of(x) is base else x

    values, arrays, aliases = apart(values), list(map(apart, place.arrays)), aliases_of(base)
    if not base.ndim and np.size(values) == 1:
        values = values.reshape(())
    expire_views(aliases)
    with surrendering(base._data if place.may_overwrite(base) else None):
        result = scatter_set(base, values, *arrays, template=place.template)
    base._take(result._data, result._node)
    aliases.written = True


def _register_at(combine: np.ufunc) -> None:
    @implements(combine.at)
    def at(a: Tensor, indices: Any, b: Any) -> None:
        b = storable(b, a.dtype)
        if Place(*split_index(indices, a.shape), a.shape).may_repeat:
            a._update(combine, placed(b, indices, a.shape))
        else:
            a[indices] = combine(a[indices], b)


_register_at(np.add)
_register_at(np.subtract)


@covers(np.copyto)
def _copyto(dst: Any, src: Any, *, where: Any = True) -> None:
    dst[...] = src if where is True else np.where(where, src, dst)


@covers(np.fill_diagonal)
def _fill_diagonal(a: Any, val: Any) -> None:
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError(f"np.fill_diagonal needs a matrix or equal axes, not shape {a.shape}.")
    steps, values = np.arange(min(a.shape)), as_operand(val).ravel()
    a[(steps,) * a.ndim] = values[steps % values.size]


@implements(np.put_along_axis)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    shape = arr.shape
    positions = np.take_along_axis(np.arange(arr.size).reshape(shape), indices, axis)
    arr[np.unravel_index(positions, shape)] = values
