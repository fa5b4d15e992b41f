"""Norms, condition numbers and ranks. A norm never overflows early, and has gradient 0 at 0."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..core import implements
from .arguments import as_axes, as_float, owned
from .complex_numbers import is_complex
from .families import ALONG_AXES
from .lengths import Length, along_axes
from .matrices import as_matrices, possibly
from .reductions import kept_shape, unreduce


def _quick_length(x: Any, axis: tuple[int, ...]) -> Any:
    """The Euclidean norm of a plain array, or None if its squares left the range of its dtype."""
    limits = np.finfo(x.dtype)
    if len(axis) == x.ndim:
        flat = x.ravel("K")
        low = high = squares = np.vdot(flat, flat)  # unlike dot, it does not warn of overflow
    else:
        with np.errstate(over="ignore", under="ignore"):
            squares = np.vecdot(x, x) if axis == (x.ndim - 1,) else (x * x).sum(axis)
        low, high = squares.min(initial=1), squares.max(initial=1)
    return np.sqrt(squares) if limits.tiny / limits.eps < low and high < np.inf else None


def _norm_forward(x: Any, axis: tuple[int, ...], power: float) -> Any:
    if power == 2 and type(x) is np.ndarray and (length := _quick_length(x, axis)) is not None:
        return length
    sizes = abs(x)
    scale = (sizes.max if power > 0 else sizes.min)(axis, keepdims=True)
    scale = np.where((scale > 0) & (scale < np.inf), scale, 1)
    with np.errstate(all="ignore"):
        total = ((sizes / scale) ** power).sum(axis)
        return scale.reshape(total.shape) * (np.sqrt(total) if power == 2 else total ** (1 / power))


def _norm_rule(g: Any, y: Any, x: Any, axis: tuple[int, ...], power: float) -> Any:
    g, y = unreduce(g, x, axis), unreduce(y, x, axis)
    if power == 2 and type(x) is np.ndarray and x.size > 4096:
        with np.errstate(all="ignore"):
            factor = g / y
        if np.all((abs(factor) >= np.finfo(x.dtype).tiny) & np.isfinite(factor)):
            return x * factor  # one pass over x, when the factor is in range
    ratio = x / (np.where(zero, np.inf, y) if possibly(zero := y == 0) else y)
    if power == 2:
        return ratio * g
    return g * np.sign(ratio) * np.where(ratio == 0, 1, abs(ratio)) ** (power - 1)


_norm = Length(
    "norm",
    _norm_forward,
    _norm_rule,
    square=lambda squared, x, axis, power: squared(x).sum(axis) if power == 2 else None,
    alarms=along_axes,
    family=ALONG_AXES,
    composite=True,
)


def _greatest(sizes: Any, axis: tuple[int, ...]) -> Any:
    """The maximum of magnitudes, which is 0 if there are none."""
    return sizes.max(axis) if all(sizes.shape[i] for i in axis) else sizes.sum(axis)


def _of_vectors(x: Any, order: Any, axis: tuple[int, ...]) -> Any:
    if isinstance(order, str):
        raise ValueError(f"ord={order!r} is not a norm of vectors. Give a number, or two axes.")
    if order == np.inf:
        return _greatest(abs(x), axis)
    if order == -np.inf:
        return abs(x).min(axis)
    if order == 0:
        return (x != 0).astype(np.finfo(x.dtype).dtype).sum(axis)
    if order == 1 or (order > 0 and x.size == 0):
        return abs(x).sum(axis)
    if is_complex(x):  # the Euclidean norm is smooth where one element is 0, but abs is not
        parts = [abs(x)] if order != 2 else [x.real, x.imag]
        x, axis = np.stack(parts, -1), (*[i % x.ndim for i in axis], x.ndim)
    return _norm(x, axis=tuple(sorted(axis)), power=float(order))


def _of_matrices(x: Any, order: Any, axis: tuple[int, ...]) -> Any:
    if order in ("fro", "f"):
        return _of_vectors(x, 2, axis)
    if order not in (1, -1, 2, -2, np.inf, -np.inf, "nuc"):
        raise ValueError(
            f"ord={order!r} is not a norm of matrices. Use 'fro', 'nuc', ±1, ±2 or ±np.inf, or "
            "np.linalg.vector_norm for a norm of the elements."
        )
    x = x if axis == (x.ndim - 2, x.ndim - 1) else np.moveaxis(x, axis, (-2, -1))
    if order in (2, -2, "nuc"):
        sizes = np.linalg.svdvals(x)
    else:
        sizes = abs(x).sum(-1 if math.isinf(order) else -2)
    if order == "nuc":
        return sizes.sum(-1)
    return _greatest(sizes, (-1,)) if order > 0 else sizes.min(-1)


def _axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """Unsorted, because the first of two is the axis of the rows."""
    return normalize_axis_tuple(axis, ndim) if isinstance(axis, tuple) else as_axes(axis, ndim)


def _measure(norm: Any, x: Any, order: Any, axis: tuple[int, ...], keepdims: bool) -> Any:
    result = norm(x, order, axis)
    return owned(result.reshape(kept_shape(x.shape, axis))) if keepdims else result


@implements(np.linalg.vector_norm)
def _vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    x = as_float(x)
    return _measure(_of_vectors, x, 2 if ord is None else ord, _axes(axis, x.ndim), keepdims)


@implements(np.linalg.matrix_norm)
def _matrix_norm(x: Any, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return _numpy_norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.norm)
def _numpy_norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = as_float(x)
    axes = _axes(axis, x.ndim)
    if len(axes) not in (1, 2) and (ord is not None or axis is not None):
        raise ValueError(
            f"norm works over one or two axes, but got shape {x.shape} and axis={axis}. "
            "np.linalg.vector_norm takes any number."
        )
    if ord is None:
        return _measure(_of_vectors, x, 2, axes, keepdims)
    return _measure(_of_vectors if len(axes) == 1 else _of_matrices, x, ord, axes, keepdims)


@implements(np.linalg.cond)
def _cond(x: Any, p: Any = None) -> Any:
    x = as_matrices("cond", x)
    if p not in (None, 2, -2):
        return _matrix_norm(x, ord=p) * _matrix_norm(np.linalg.inv(x), ord=p)
    values = np.linalg.svdvals(x)
    return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]


@implements(np.linalg.matrix_rank)
def _matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    if tol is not None and rtol is not None:
        raise ValueError("matrix_rank takes tol or rtol, but not both.")
    values = np.linalg.svd(np.atleast_2d(A), compute_uv=False, hermitian=hermitian)
    if tol is None:
        rtol = (
            max(np.shape(A)[-2:], default=1) * np.finfo(values.dtype).eps if rtol is None else rtol
        )
        tol = _greatest(values, (-1,)) * rtol
    return (values > as_float(tol)[..., None]).sum(-1)
