"""Item assignment, and the NumPy functions that write into an array.

A write gives the base a new node. It overwrites the base's memory if nobody else holds that, so
that n writes into a table of n rows cost O(n).
"""

import opcode
import operator
import sys
from types import FrameType
from typing import Any

import numpy as np

from ..core import Tensor, as_operand, enable_grad, implements, is_grad_enabled, to_plain
from ..core.dispatch import UnsupportedError
from ..core.ownership import surrendering
from ..core.views import aliases_of, base_of, expire_views
from .arguments import covers, storable
from .complex_numbers import from_parts
from .indexing import Place, placed, scatter_set
from .indices import split_index, unravelled
from .through_views import as_slices, place_in_base, with_other_part


@implements(operator.setitem)
def _set_item(x: Tensor, index: Any, values: Any) -> None:
    if x._is_scalar:
        raise TypeError("A scalar has no items to assign. Make an array of it with np.copy.")
    if x._view is not None and not x._view.writable:
        raise ValueError("This view is read-only, as NumPy's would be. Write to a .copy() of it.")
    values, base = storable(values, x.dtype), base_of(x)
    if isinstance(values, Tensor) and values._view and values._view.base is base:
        _refuse_shuffle(sys._getframe(2))
    if x.dtype != base.dtype:
        return _set_one_part(x, index, values)
    if base._is_plain and isinstance(values, Tensor) and not values._is_plain:
        # An ndarray has no place for a gradient, and the conversion says so.
        values = values.__array__() if values.requires_grad else to_plain(values)
    if x._view and not x._view.grad_enabled and base._is_being_differentiated():
        raise RuntimeError(
            "This view was made under no_grad, so an update through it would drop a gradient. "
            "Take the view outside no_grad, or update it inside."
        )
    if not values.ndim and (mask := _mask_alone(index, x.shape)) is not None:
        index, values = ..., np.where(mask, values, x)  # with no count of the mask, so it compiles
    place, values = _in_base(x, index, values)
    base._begin_update()
    if not is_grad_enabled() and not base.is_leaf:  # the other elements keep their gradients
        values = values.detach() if isinstance(values, Tensor) else values
        with enable_grad():
            return _write(base, place, values)
    _write(base, place, values)


def _refuse_shuffle(caller: FrameType) -> None:
    """NumPy's shuffle swaps the rows of anything but an ndarray as views, which loses half."""
    code = caller.f_code
    if "shuffle" in code.co_names and "STORE" not in opcode.opname[code.co_code[caller.f_lasti]]:
        raise UnsupportedError(
            "NumPy cannot shuffle a Tensor's rows. Write t[rng.permutation(len(t))]."
        )


def _set_one_part(x: Any, index: Any, values: Any) -> None:
    """For a view of the real or the imaginary part: write whole numbers, with the other part."""
    whole, is_real = with_other_part(x._view)
    old = whole[index]
    whole[index] = from_parts(values, old.imag) if is_real else from_parts(old.real, values)


def _mask_alone(index: Any, shape: tuple[int, ...]) -> Any:
    """If the index is a boolean Tensor and full slices, a mask that broadcasts to `shape`."""
    entries = list(index) if type(index) is tuple else [index]
    masks = [i for i, x in enumerate(entries) if isinstance(x, Tensor) and x.dtype == bool]
    others = [x for i, x in enumerate(entries) if i not in masks]
    if len(masks) != 1 or not all(
        x is ... or (type(x) is slice and x == slice(None)) for x in others
    ):
        return None
    mask, first = entries[masks[0]], masks[0]
    if any(x is ... for x in entries[:first]):
        first = len(shape) - mask.ndim - len(entries[first + 1 :])
    if mask.shape != shape[first : first + mask.ndim]:
        raise IndexError(f"A mask of shape {mask.shape} does not match shape {shape}.")
    return mask.reshape(mask.shape + (1,) * (len(shape) - first - mask.ndim))


def _in_base(x: Tensor, index: Any, values: Any) -> tuple[Place, Any]:
    """The place of `x[index]` in the base of `x`, and the values as they go there."""
    template, arrays = split_index(index, x.shape)
    if x._view is None:
        return Place(template, arrays, x.shape), values
    slices = as_slices(x._view, template)
    if slices is None:
        return place_in_base(x._view, index), values
    template, order = slices
    if list(order) != sorted(order):
        values = values.reshape((1,) * (len(order) - values.ndim) + values.shape)
        extra = values.ndim - len(order)  # axes of length 1, which NumPy drops
        values = values.transpose(*range(extra), *[extra + order.index(i) for i in sorted(order)])
    return Place(template, (), x._view.base.shape), values


def _write(base: Tensor, place: Place, values: Any) -> None:
    def apart(x: Any) -> Any:
        return x.copy() if isinstance(x, Tensor) and base_of(x) is base else x

    values, arrays, aliases = apart(values), list(map(apart, place.arrays)), aliases_of(base)
    if not base.ndim and np.size(values) == 1:
        values = values.reshape(())
    expire_views(aliases)
    with surrendering(base._array if place.may_overwrite(base) else None):
        result = scatter_set(base, values, *arrays, template=place.template)
    base._take(result._array, result._node)
    aliases.written = True


def _register_at(combine: np.ufunc) -> None:
    @implements(combine.at)
    def at(a: Tensor, indices: Any, b: Any) -> None:
        b = storable(b, a.dtype)
        place = Place(*split_index(indices, a.shape), a.shape)
        if not place.may_repeat:
            a[indices] = combine(a[indices], b)
        elif any(isinstance(array, Tensor) for array in place.arrays):
            a._update(combine, placed(b, indices, a.shape))
        else:  # add up the values of each distinct element first
            grids = np.indices(a.shape, sparse=True)
            coordinates = [place.read(np.broadcast_to(grid, a.shape)) for grid in grids]
            flat, slots = np.unique(np.ravel_multi_index(coordinates, a.shape), return_inverse=True)
            distinct = np.unravel_index(flat, a.shape)
            a[distinct] = combine(a[distinct], placed(b, slots, flat.shape))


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
    if axis is None:
        return _put(arr, indices, values)
    index: list[Any] = list(np.indices(arr.shape, sparse=True))
    index[axis] = indices
    arr[tuple(index)] = values


@covers(np.put)
def _put(a: Any, ind: Any, v: Any) -> None:
    positions, values = as_operand(ind).ravel(), as_operand(v).ravel()
    a[unravelled(positions, a.shape)] = values[np.arange(positions.size) % values.size]


@covers(np.putmask)
def _putmask(a: Any, mask: Any, values: Any) -> None:
    a[...] = np.where(
        as_operand(mask).reshape(a.shape), np.resize(storable(values, a.dtype), a.shape), a
    )
