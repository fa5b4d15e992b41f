"""Sorting, medians and quantiles: find an order, which has no derivative, and gather by it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import Family, Primitive, Tensor, as_operand
from .arguments import (
    as_axes,
    as_dtype,
    as_float,
    as_real,
    as_shape,
    covers,
    in_c_order,
    in_order_of,
    one_axis,
    owned,
    require_option,
)
from .elementwise import detach, where
from .families import ALONG_AXES, Batch
from .indexing import take_along_axis
from .reductions import as_rows, mean, reduced_shape
from .values import check


def _insertion_batch(primitive: Primitive, args: Any, size: int, side: str) -> Any:
    return None if type(args[0]) is Batch else primitive(args[0], args[1].values, side=side)


order = Primitive(
    "argsort", lambda x, axis, stable: x.argsort(axis, stable=stable), family=ALONG_AXES
)
_partial_order = Primitive(
    "argpartition", lambda x, axis, kth: np.argpartition(x, kth, axis), family=ALONG_AXES
)
insertion = Primitive(
    "searchsorted", lambda a, v, side: np.searchsorted(a, v, side), family=Family(_insertion_batch)
)


@covers(np.argsort)
def argsort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
    require_option("sort", "kind", kind, None, "quicksort", "heapsort", "mergesort", "stable")
    a, axis = one_axis(a, axis)
    return order(a, axis=axis, stable=bool(stable) or kind in ("mergesort", "stable"))


@covers(np.sort)
def _sort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return in_order_of(a, take_along_axis(a, argsort(a, axis, kind, stable=stable), axis))


@covers(np.argpartition)
def _argpartition(a: Any, kth: Any, axis: int | None = -1) -> Any:
    a, axis = one_axis(a, axis)
    return _partial_order(a, axis=axis, kth=as_shape(kth))


@covers(np.partition)
def _partition(a: Any, kth: Any, axis: int | None = -1) -> Any:
    return in_order_of(a, take_along_axis(a, _argpartition(a, kth, axis), axis))


@covers(np.searchsorted)
def _searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    return insertion(a if sorter is None else take_along_axis(a, sorter, 0), v, side=side)


def _linear(alpha: float, beta: float) -> Callable[[Any, Any], Any]:
    return lambda q, n: q * (n + 1 - alpha - beta) + (alpha - 1)


# Where quantile q lies among n sorted values, counting from 0.
_POSITIONS: dict[str, Callable[[Any, Any], Any]] = {
    "linear": lambda q, n: q * (n - 1),
    "lower": lambda q, n: np.floor(q * (n - 1)),
    "higher": lambda q, n: np.ceil(q * (n - 1)),
    "nearest": lambda q, n: np.rint(q * (n - 1)),
    "midpoint": lambda q, n: (np.floor(q * (n - 1)) + np.ceil(q * (n - 1))) / 2,
    "inverted_cdf": lambda q, n: np.ceil(q * n - 1),
    "averaged_inverted_cdf": lambda q, n: (np.ceil(q * n - 1) + np.floor(q * n)) / 2,
    "interpolated_inverted_cdf": _linear(0, 1),
    "hazen": _linear(1 / 2, 1 / 2),
    "weibull": _linear(0, 0),
    "median_unbiased": _linear(1 / 3, 1 / 3),
    "normal_unbiased": _linear(3 / 8, 3 / 8),
}
_NO_INTERPOLATION = ("lower", "higher", "nearest", "inverted_cdf")


class _Ranked:
    """The values of each slice of `a` along `axis`, by rank. Ranks go in the last axis."""

    def __init__(self, a: Any, axis: Any, keepdims: bool, skip_nan: bool) -> None:
        axes = as_axes(axis, a.ndim)
        self.shape = reduced_shape(a.shape, axes, keepdims)
        self._rows = as_rows(a, axes)
        if self._rows.shape[-1] == 0:
            self._rows = mean(self._rows, -1, keepdims=True)  # NaN, with NumPy's warning
        self._order = argsort(self._rows)
        valid = self._rows == self._rows
        self.count = valid.sum(-1, keepdims=True) if skip_nan else self._rows.shape[-1]
        self._spoilt = self.count == 0 if skip_nan else ~valid.all(-1, keepdims=True)

    def __getitem__(self, rank: Any) -> Any:
        rank = where(self._spoilt, -1, as_dtype(rank, np.intp))  # NaN sorts last
        return take_along_axis(self._rows, take_along_axis(self._order, rank, -1), -1)


def _register(median: Any, quantile: Any, percentile: Any, skip_nan: bool) -> None:
    # Overwriting the input is a permission, which need not be used.
    @covers(median)
    def middle(
        a: Any, axis: Any = None, *, overwrite_input: bool = False, keepdims: bool = False
    ) -> Any:
        ranked = _Ranked(as_float(a), axis, keepdims, skip_nan)
        halves = ranked[(ranked.count - np.array([1, 0])) // 2] * 0.5
        return owned(halves.sum(-1).reshape(ranked.shape))

    def register_quantile(function: Any, scale: int) -> None:
        @covers(function)
        def call(
            a: Any,
            q: Any,
            axis: Any = None,
            *,
            overwrite_input: bool = False,
            method: str = "linear",
            keepdims: bool = False,
        ) -> Any:
            require_option("quantile", "method", method, *_POSITIONS)
            exact, weak, q = method in _NO_INTERPOLATION, type(q) in (int, float), as_operand(q)
            check((q >= 0) & (q <= scale), f"q must be from 0 to {scale}, not {{}}.", q)
            a = as_operand(a) if exact else as_real("np.quantile", a)
            ranked = _Ranked(a if isinstance(a, Tensor) else Tensor(a), axis, keepdims, skip_nan)
            last = np.maximum(ranked.count - 1, 0)
            position = _POSITIONS[method](as_dtype(q, np.float64).ravel() / scale, ranked.count)
            position = np.clip(position, 0, last)
            below = np.floor(detach(position))
            result = ranked[below]
            if not exact:
                step = as_dtype(position - below, a.dtype if weak else np.result_type(a, q))
                result = _between(result, ranked[np.minimum(below + 1, last)], step)
            result = np.moveaxis(result, -1, 0).reshape(q.shape + ranked.shape)
            return owned(result) if skip_nan else in_c_order(result)

    register_quantile(quantile, 1)
    register_quantile(percentile, 100)


def _between(low: Any, high: Any, step: Any) -> Any:
    with np.errstate(invalid="ignore"):
        near = low + (high - low) * step  # exact for equal values, but NaN for infinite ones
        far = where(step == 0, low, low * (1 - step) + high * step)
    return where(np.isinf(low) | np.isinf(high), far, near)


_register(np.median, np.quantile, np.percentile, skip_nan=False)
_register(np.nanmedian, np.nanquantile, np.nanpercentile, skip_nan=True)
