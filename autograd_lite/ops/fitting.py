"""Fitting a polynomial, and sums over segments."""

import warnings
from typing import Any

import numpy as np

from ..core import Tensor, implements
from ..core.modes import is_observed
from .arguments import along, as_dtype, as_float, one_axis, owned
from .indexing import placed, take


@implements(np.polyfit)
def _polyfit(
    x: Any, y: Any, deg: int, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False
) -> Any:
    x, y, count = as_float(x), as_float(y), int(deg) + 1
    if deg < 0:
        raise ValueError(f"polyfit needs a degree of 0 or more, not {deg}.")
    if x.ndim != 1 or not x.size or y.ndim not in (1, 2) or len(y) != len(x):
        raise TypeError(f"polyfit needs shapes (n,) and (n,) or (n, k), not {x.shape}, {y.shape}.")
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    powers, columns = np.vander(x, count), (slice(None), *[None] * (y.ndim - 1))
    if w is not None:
        w = as_float(w)
        if w.shape != x.shape:
            raise TypeError(f"polyfit needs weights of shape {x.shape}, not {w.shape}.")
        powers, y = powers * w[:, None], y * w[columns]
    scale = np.sqrt((powers * powers).sum(0))
    powers = powers / scale
    solution, residuals, rank, values = np.linalg.lstsq(powers, y, rcond)
    coefficients = solution / scale[columns]
    if full:
        return coefficients, residuals, rank, values, rcond
    if not is_observed() and rank != count:
        warnings.warn("Polyfit may be poorly conditioned", np.exceptions.RankWarning, stacklevel=3)
    if not cov:
        return coefficients
    if cov != "unscaled" and len(x) <= count:
        raise ValueError("To scale the covariance, polyfit needs more points than coefficients.")
    variance = 1 if cov == "unscaled" else residuals / (len(x) - count)
    unscaled = np.linalg.inv(powers.T @ powers) / np.outer(scale, scale)
    return coefficients, (unscaled if y.ndim == 1 else unscaled[:, :, None]) * variance


@implements(np.add.reduceat)
def _add_reduceat(array: Any, indices: Any, axis: int = 0, dtype: Any = None) -> Any:
    """A segment that does not end after it starts is its first element."""
    array, axis = one_axis(array, axis)
    indices = np.asarray(indices) if isinstance(indices, Tensor) else indices
    length, starts = array.shape[axis], np.asarray(indices)
    # NumPy's own checks of the indices, and its choice of dtype.
    dtype = np.add.reduceat(np.zeros(length, array.dtype), indices, dtype=dtype).dtype
    starts = starts.astype(np.intp)
    sizes = np.maximum(np.diff(starts, append=length), 1)
    segments = np.repeat(np.arange(len(starts)), sizes)
    positions = np.arange(len(segments)) + (starts - (np.cumsum(sizes) - sizes))[segments]
    terms = as_dtype(array, dtype)
    if not np.array_equal(positions, np.arange(length)):
        terms = take(terms, positions, axis)
    shape = (*array.shape[:axis], len(starts), *array.shape[axis + 1 :])
    return owned(placed(terms, along(axis, segments), shape))
