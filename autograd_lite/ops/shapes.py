"""Operations that rearrange elements: the primitives, and the functions that give views."""

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..core import Primitive, as_operand, implements
from .arguments import along, as_axes, as_shape, covers, require_option
from .values import blank


def _split_cotangent(g: Any, y: Any, inputs: Any, wanted: list[bool], axis: int) -> list[Any]:
    shares, stop = [], 0
    for position, x in enumerate(inputs):
        start, stop = stop, stop + x.shape[axis]
        shares.append(g[along(axis, slice(start, stop))] if wanted[position] else None)
    return shares


@functools.lru_cache(maxsize=256)
def _inverse(axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


reshape = Primitive(
    "reshape",
    lambda x, shape: np.asarray(x).reshape(shape),
    lambda g, y, x, shape: g.reshape(x.shape),
    moves=True,
    view=True,
)
transpose = Primitive(
    "transpose",
    lambda x, axes: np.asarray(x).transpose(axes),
    lambda g, y, x, axes: g.transpose(_inverse(axes)),
    moves=True,
    view=True,
)
broadcast = Primitive(
    "broadcast", np.broadcast_to, lambda g, y, x, shape: g, elementwise=True, view=True
)
concatenate = Primitive(
    "concatenate",
    lambda *arrays, axis: np.concatenate(arrays, axis),
    joint=_split_cotangent,
    moves=True,
    reads_inputs=False,
)


@covers(np.reshape)
def _reshape(a: Any, shape: Any, order: str = "C", *, copy: bool | None = None) -> Any:
    if order != "C":
        require_option("reshape", "order", order, "C", "F")  # a Tensor has no memory layout
        result = reshape(a.T, shape=as_shape(shape)[::-1]).T
    else:
        result = reshape(a, shape=as_shape(shape))
    return result.copy() if copy else result


@covers(np.ravel)
def _ravel(a: Any, order: str = "C") -> Any:
    return _reshape(a, a.size, order)


@covers(np.expand_dims)
def _expand_dims(a: Any, axis: Any) -> Any:
    return reshape(a, shape=np.expand_dims(blank(a), axis).shape)


@covers(np.squeeze)
def _squeeze(a: Any, axis: Any = None) -> Any:
    return reshape(a, shape=blank(a).squeeze(axis).shape)


def _register_padding_of_axes(function: Any) -> None:
    def padded(a: Any) -> Any:
        shape = function(blank(a)).shape
        return a if shape == a.shape else reshape(a, shape=shape)

    @implements(function)
    def call(*arrays: Any) -> Any:
        results = tuple([padded(as_operand(array)) for array in arrays])
        return results[0] if len(results) == 1 else results


for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    _register_padding_of_axes(_function)


@covers(np.transpose)
def _transpose(a: Any, axes: Any = None) -> Any:
    order = range(a.ndim)[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    return transpose(a, axes=tuple(order))


@covers(np.matrix_transpose)
def _matrix_transpose(x: Any) -> Any:
    return _swapaxes(x, -1, -2)


@covers(np.swapaxes)
def _swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    axes = list(range(a.ndim))
    first, second = normalize_axis_index(axis1, a.ndim), normalize_axis_index(axis2, a.ndim)
    axes[first], axes[second] = second, first
    return transpose(a, axes=tuple(axes))


def _register_move_of_axes(function: Any) -> None:
    @implements(function)
    def call(a: Any, *args: Any, **kwargs: Any) -> Any:
        # Where NumPy moves the axes of an empty array whose lengths are their numbers.
        return transpose(a, axes=function(np.empty(range(a.ndim)), *args, **kwargs).shape)


_register_move_of_axes(np.moveaxis)
_register_move_of_axes(np.rollaxis)


@covers(np.broadcast_to)
def _broadcast_to(array: Any, shape: Any) -> Any:
    return broadcast(array, shape=as_shape(shape))


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Any, ...]:
    arrays = [as_operand(arg) for arg in args]
    shape = np.broadcast_shapes(*[array.shape for array in arrays])
    return tuple([a if a.shape == shape else broadcast(a, shape=shape) for a in arrays])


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
