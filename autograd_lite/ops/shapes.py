"""Operations that rearrange elements."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..core import Primitive, as_operand, implements


def _split_cotangent(g: Any, y: Any, inputs: Any, wanted: list[bool], axis: int) -> list[Any]:
    edges = itertools.accumulate((x.shape[axis] for x in inputs), initial=0)
    before = (slice(None),) * axis
    return [
        g[(*before, slice(start, stop))] if needed else None
        for (start, stop), needed in zip(itertools.pairwise(edges), wanted, strict=True)
    ]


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
    lambda g, y, x, axes: g.transpose(sorted(range(len(axes)), key=axes.__getitem__)),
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


def as_shape(shape: Any) -> tuple[int, ...]:
    return tuple(map(operator.index, shape)) if np.iterable(shape) else (operator.index(shape),)


@implements(np.reshape)
def _reshape(a: Any, shape: Any) -> Any:
    return reshape(a, shape=as_shape(shape))


@implements(np.transpose)
def _transpose(a: Any, axes: Any = None) -> Any:
    order = range(a.ndim)[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    return transpose(a, axes=tuple(order))


@implements(np.matrix_transpose)
def _matrix_transpose(x: Any) -> Any:
    return _swapaxes(x, -1, -2)


@implements(np.swapaxes)
def _swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    axes = list(range(a.ndim))
    first, second = normalize_axis_index(axis1, a.ndim), normalize_axis_index(axis2, a.ndim)
    axes[first], axes[second] = second, first
    return transpose(a, axes=tuple(axes))


@implements(np.broadcast_to)
def _broadcast_to(array: Any, shape: Any) -> Any:
    return broadcast(array, shape=as_shape(shape))


@implements(np.expand_dims)
def _expand_dims(a: Any, axis: Any) -> Any:
    return reshape(a, shape=np.expand_dims(np.broadcast_to(False, a.shape), axis).shape)


@implements(np.ravel)
def _ravel(a: Any, order: str = "C") -> Any:
    if order not in ("C", "F"):
        raise ValueError(f"A Tensor has no memory layout: order must be 'C' or 'F', not {order!r}.")
    return reshape(a if order == "C" else a.T, shape=(a.size,))


@implements(np.concatenate)
def _concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Any:
    arrays = [as_operand(array) for array in arrays]
    if axis is None:
        arrays, axis = [array.ravel() for array in arrays], 0
    return concatenate(*arrays, axis=normalize_axis_index(axis, arrays[0].ndim))


@implements(np.stack)
def _stack(arrays: Sequence[Any], axis: int = 0) -> Any:
    return _concatenate([np.expand_dims(as_operand(array), axis) for array in arrays], axis)
