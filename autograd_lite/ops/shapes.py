"""Operations that rearrange elements: the primitives, and the functions that give views."""

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..core import Primitive, as_operand, implements
from ..core.operands import blank
from ..core.views import in_order, viewing
from .arguments import (
    along,
    as_array,
    as_axes,
    as_shape,
    covers,
    in_c_order,
    mutable,
    require_option,
)
from .families import ELEMENTWISE, aligned, batch_along_axes, rearranging
from .indices import fill


def _split_cotangent(g: Any, y: Any, inputs: Any, wanted: list[bool], axis: int) -> list[Any]:
    shares, stop = [], 0
    for position, x in enumerate(inputs):
        start, stop = stop, stop + x.shape[axis]
        shares.append(g[along(axis, slice(start, stop))] if wanted[position] else None)
    return shares


@functools.lru_cache(maxsize=256)
def _inverse(axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def _reshape_batch(primitive: Primitive, args: Any, size: int, shape: tuple[int, ...]) -> Any:
    values = args[0].values
    sample = np.broadcast_to(0, values.shape[1:]).reshape(shape)  # which settles a -1
    return primitive(values, shape=(size, *sample.shape))


reshape = Primitive(
    "reshape",
    lambda x, shape: np.asarray(x).reshape(shape),
    lambda g, y, x, shape: g.reshape(x.shape),
    family=rearranging(_reshape_batch),
    reads_values=False,
)
transpose = Primitive(
    "transpose",
    lambda x, axes: np.asarray(x).transpose(axes),
    lambda g, y, x, axes: g.transpose(_inverse(axes)),
    family=rearranging(
        lambda p, args, size, axes: p(args[0].values, axes=(0, *[i + 1 for i in axes]))
    ),
    reads_values=False,
)
broadcast = Primitive(
    "broadcast",
    np.broadcast_to,
    lambda g, y, x, shape: g,
    family=ELEMENTWISE._replace(
        batch=lambda p, args, size, shape: p(aligned(args[0], len(shape)), shape=(size, *shape))
    ),
    reads_values=False,
)
concatenate = Primitive(
    "concatenate",
    lambda *arrays, axis: np.concatenate(arrays, axis),
    joint=_split_cotangent,
    family=rearranging(batch_along_axes),
    reads_values=False,
)


def layout_of(a: Any) -> Any:
    """An ndarray with the strides that NumPy's own `a` would have, since ours may hold a copy."""
    view = a._view
    if view is None or np.may_share_memory(a._array, view.base._array):
        return a._array
    layout = view.base._array
    for step, params in in_order(view.steps):
        if computed := params.get("arrays"):  # integers and starts of slices: any value will do
            entries = [slice(len(x)) if x.ndim else 0 for x in computed]
            params = {"template": fill(params["template"], entries)}
        layout = step(layout, **params)
    return layout


@covers(np.reshape)
def _reshape(a: Any, shape: Any, order: str = "C", *, copy: bool | None = None) -> Any:
    if order != "C":
        require_option("reshape", "order", order, "C", "F")
        return _reshape(a.T, as_shape(shape)[::-1], copy=copy).T
    shape, layout = as_shape(shape), layout_of(a)
    if not copy and (
        layout.flags.c_contiguous or np.may_share_memory(layout, layout.reshape(shape, copy=copy))
    ):
        return viewing(a, reshape, shape=shape)
    return in_c_order(reshape(a.copy() if copy else a, shape=shape))


@covers(np.ravel)
def _ravel(a: Any, order: str = "C") -> Any:
    require_option("ravel", "order", order, "C", "F")
    return _reshape(a, a.size, order, copy=None if layout_of(a).flags[order] else True)


@covers(np.expand_dims)
def _expand_dims(a: Any, axis: Any) -> Any:
    return mutable(viewing(a, reshape, shape=np.expand_dims(blank(a), axis).shape))


@covers(np.squeeze)
def _squeeze(a: Any, axis: Any = None) -> Any:
    return viewing(a, reshape, shape=blank(a).squeeze(axis).shape)


def _register_padding_of_axes(function: Any) -> None:
    def padded(a: Any) -> Any:
        shape = function(blank(a)).shape
        return a if shape == a.shape else viewing(a, reshape, shape=shape)

    @implements(function)
    def call(*arrays: Any) -> Any:
        results = tuple([padded(as_operand(array)) for array in arrays])
        return results[0] if len(results) == 1 else results


for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    _register_padding_of_axes(_function)


@covers(np.transpose)
def _transpose(a: Any, axes: Any = None) -> Any:
    order = as_axes(None, a.ndim)[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    if len(order) != a.ndim:
        raise ValueError(
            f"transpose needs all {a.ndim} axes in their new order, not {axes}. To exchange two, "
            "use swapaxes."
        )
    return viewing(a, transpose, axes=order)


@covers(np.matrix_transpose)
def _matrix_transpose(x: Any) -> Any:
    return _swapaxes(x, -1, -2)


@covers(np.swapaxes)
def _swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    axes = list(range(a.ndim))
    first, second = normalize_axis_index(axis1, a.ndim), normalize_axis_index(axis2, a.ndim)
    axes[first], axes[second] = second, first
    return viewing(a, transpose, axes=tuple(axes))


def _register_move_of_axes(function: Any) -> None:
    @implements(function)
    def call(a: Any, *args: Any, **kwargs: Any) -> Any:
        # Where NumPy moves the axes of an empty array whose lengths are their numbers.
        return viewing(a, transpose, axes=function(np.empty(range(a.ndim)), *args, **kwargs).shape)


_register_move_of_axes(np.moveaxis)
_register_move_of_axes(np.rollaxis)


@covers(np.broadcast_to)
def _broadcast_to(array: Any, shape: Any) -> Any:
    return viewing(array, broadcast, False, shape=as_shape(shape))


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Any, ...]:
    arrays = list(map(as_array, args))
    shape = np.broadcast_shapes(*[array.shape for array in arrays])
    return tuple([a if a.shape == shape else _broadcast_to(a, shape) for a in arrays])


@covers(np.flip)
def _flip(m: Any, axis: Any = None) -> Any:
    axes = as_axes(axis, m.ndim)
    return m[tuple([slice(None, None, -1 if i in axes else None) for i in range(m.ndim)])]


covers(np.flipud)(lambda m: _flip(m, 0))
covers(np.fliplr)(lambda m: _flip(m, 1))


@covers(np.rot90)
def _rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    first, second = normalize_axis_tuple(axes, m.ndim)
    flipped = _flip(m, [(), (second,), (first, second), (first,)][k % 4])
    return _swapaxes(flipped, first, second) if k % 2 else flipped
