"""What the linear algebra shares. Its primitives take and return stacks of matrices."""

import functools
from typing import Any

import numpy as np

from ..core import Tensor
from ..core.cotangents import cleared
from .arguments import as_float
from .complex_numbers import adjoint, is_complex


def as_matrices(name: str, a: Any, square: bool = False) -> Any:
    """`a` as floats of shape (..., m, n)."""
    a = as_float(a)
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        wanted = "(..., n, n)" if square else "(..., m, n)"
        raise np.linalg.LinAlgError(f"{name} needs matrices of shape {wanted}, not {a.shape}.")
    return a


@functools.lru_cache(maxsize=64)
def triangle(rows: int, columns: int, k: int = 0, dtype: Any = bool, edge: float = 1) -> Any:
    """As `np.tri`, with `edge` on diagonal k. A read-only view of rows + columns elements."""
    diagonals = np.arange(-rows, columns)
    values = np.where(diagonals == k, edge, diagonals < k).astype(dtype)
    return np.lib.stride_tricks.sliding_window_view(values, columns)[:0:-1]


def lower_half(like: Any) -> Any:
    """Ones below the diagonal and halves on it."""
    return triangle(like.shape[-1], like.shape[-1], 0, like.dtype, 0.5)


def mirrored(a: Any) -> Any:
    """The symmetric or Hermitian matrix with the lower triangle of `a`."""
    both = np.where(triangle(*a.shape[-2:]), a, adjoint(a))
    return (both + adjoint(both)) * 0.5 if is_complex(a) else both  # its diagonal is real


def onto_triangle(share: Any, upper: bool) -> Any:
    """The cotangent of the one triangle that was read, from that of the symmetric matrix."""
    half = lower_half(share)
    return (share + adjoint(share)) * (half.T if upper else half)


def largest(x: Any) -> Any:
    """The largest magnitude in each matrix, with shape (..., 1, 1)."""
    return abs(x).max((-2, -1), keepdims=True)


def possibly(mask: Any) -> bool:
    """False if `mask` is plain and all zero, so that a rule may skip work with no effect."""
    return isinstance(mask, Tensor) or bool(np.count_nonzero(mask))


def or_zeros(g: Any, like: Any) -> Any:
    """The cotangent of one of several results, which is None if nothing used it."""
    return np.zeros(like.shape, like.dtype) if g is None else cleared(g)
