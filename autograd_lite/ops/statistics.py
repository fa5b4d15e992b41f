"""Variances, weighted averages, covariances, and the reductions that skip NaN."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..core import Primitive, as_operand, implements
from ..core.cotangents import conjugated
from .arguments import as_axes, as_double, as_dtype, as_float, as_mask, covers, mutable, owned
from .complex_numbers import adjoint, is_complex, squared_size
from .elementwise import where as select
from .families import ALONG_AXES
from .lengths import Length, along_axes
from .reductions import (
    Axes,
    count,
    kept_shape,
    largest,
    masked,
    mean,
    mean_of,
    product,
    reduced_size,
    reduces,
    smallest,
    sum_of,
    total,
    unreduce,
)
from .values import check


def _centred(x: Any, axis: Axes) -> Any:
    return x - mean_of(x, axis, True)


def _variance_forward(x: Any, axis: Axes, keepdims: bool, divisor: float) -> Any:
    return sum_of(squared_size(_centred(x, axis)), axis, keepdims) / divisor


def _variance_rule(g: Any, y: Any, x: Any, axis: Axes, keepdims: bool, divisor: float) -> Any:
    return conjugated(_centred(x, axis)) * unreduce(g * 2 / divisor, x, axis)


def _deviation_rule(g: Any, y: Any, x: Any, axis: Axes, keepdims: bool, divisor: float) -> Any:
    # Centre twice: for equal values, the rounding of the mean would be all there is to divide.
    scale = g / (divisor * np.where(y == 0, np.inf, y))
    return conjugated(_centred(_centred(x, axis), axis)) * unreduce(scale, x, axis)


_variance = Primitive("var", _variance_forward, _variance_rule, family=ALONG_AXES, composite=True)
_deviation = Length(
    "std",
    lambda x, **params: np.sqrt(_variance_forward(x, **params)),
    _deviation_rule,
    square=lambda squared, x, **params: _variance(x, **params),
    alarms=along_axes,
    family=ALONG_AXES,
    composite=True,
)


def _dispersion(primitive: Primitive) -> Callable[..., Any]:
    def dispersion(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
        where: Any = True,
        mean: Any = None,
        correction: float | None = None,
    ) -> Any:
        if correction is not None and ddof != 0:
            raise ValueError(f"ddof={ddof} and correction={correction} mean the same: give one.")
        a, ddof = as_float(as_dtype(a, dtype)), float(ddof if correction is None else correction)
        axes = as_axes(axis, a.ndim)
        if where is True and mean is None:
            divisor = max(reduced_size(a.shape, axes) - ddof, 0.0)
            return primitive(a, axis=axes, keepdims=bool(keepdims), divisor=divisor)
        a = masked(a, where, 0)
        centre = np.mean(a, axes, keepdims=True, where=where) if mean is None else mean
        deviations = masked(a - centre, where, 0)
        freedom = np.maximum(count(where, a, axes, keepdims).real - ddof, 0)
        if primitive is _variance:
            return total(squared_size(deviations), axes, keepdims=keepdims) / freedom
        return np.linalg.vector_norm(deviations, axis=axes, keepdims=keepdims) / np.sqrt(freedom)

    return dispersion


def _skipping_nan(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` over the elements that are not NaN, with the same signature."""

    @functools.wraps(function)
    def reduce(a: Any, *args: Any, where: Any = True, **keywords: Any) -> Any:
        return function(a, *args, where=(a == a) & as_mask(where), **keywords)

    return reduce


_var, _std = covers(np.var)(_dispersion(_variance)), covers(np.std)(_dispersion(_deviation))
covers(np.nansum)(_skipping_nan(total))
covers(np.nanprod)(_skipping_nan(product))
covers(np.nanmean)(_skipping_nan(mean))
covers(np.nanvar)(_skipping_nan(_var))
covers(np.nanstd)(_skipping_nan(_std))


def _register_nan_extreme(
    extreme: Callable[..., Any], loser: float, value: Any, position: Any, combine: np.ufunc
) -> None:
    def without_nan(a: Any) -> Any:
        return select(np.isnan(a), loser, a) if a.dtype.kind in "fc" else a

    @covers(value)
    def reduce(
        a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Any:
        result = extreme(without_nan(a), axis, keepdims=keepdims, initial=initial, where=where)
        if initial is not None or a.dtype.kind not in "fc":
            return result
        return select(np.isnan(a).all(axis, keepdims=keepdims), np.nan, result)

    @covers(position)
    def locate(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
        check((a == a).any(axis), f"np.{position.__name__} met a slice that is all NaN.")
        return (a == reduce(a, axis, keepdims=True)).argmax(axis, keepdims=keepdims)

    reduces(combine, reduce)


_register_nan_extreme(largest, -np.inf, np.nanmax, np.nanargmax, np.fmax)
_register_nan_extreme(smallest, np.inf, np.nanmin, np.nanargmin, np.fmin)


@covers(np.average)
def _average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = as_operand(a)
    if weights is None:
        result = mean(a, axis, keepdims=keepdims)
        weight: Any = result.dtype.type(reduced_size(a.shape, as_axes(axis, a.ndim)))
    else:
        a = as_float(a)
        weights = _aligned(as_operand(weights), a, axis)
        weights = as_dtype(weights, np.result_type(a, weights))
        weight = total(weights, axis, keepdims=keepdims)
        check(weight != 0, "The weights of np.average sum to zero.")
        result = total(a * weights, axis, keepdims=keepdims) / weight
    return (result, np.broadcast_to(weight, result.shape).copy()) if returned else result


def _aligned(weights: Any, a: Any, axis: Any) -> Any:
    """Weights that have the shape of the averaged axes, made to broadcast against `a`."""
    if weights.shape == a.shape:
        return weights
    axes = tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)
    if weights.shape != tuple(a.shape[i] for i in axes):
        raise ValueError(
            f"Weights of shape {weights.shape} do not fit shape {a.shape} along axis={axis}. "
            "Give them the shape of the array, or of the axes to average over."
        )
    others = tuple(i for i in range(a.ndim) if i not in axes)
    return weights.transpose(np.argsort(axes).tolist()).reshape(kept_shape(a.shape, others))


@implements(np.cov)
def _cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    parts = [
        as_dtype(part, dtype) if dtype else as_double(part) for part in (m, y) if part is not None
    ]
    if any(part.ndim > 2 for part in parts):
        raise ValueError(f"np.cov takes vectors or matrices, not {[p.shape for p in parts]}.")
    parts = [part if rowvar or part.ndim < 2 else part.T for part in parts]
    x = np.vstack(parts) if len(parts) > 1 else np.atleast_2d(parts[0])
    ddof, length = int(not bias) if ddof is None else ddof, x.shape[1]
    factors = [as_dtype(w, np.finfo(x.dtype).dtype) for w in (fweights, aweights) if w is not None]
    for factor in factors:
        if factor.shape != (length,):
            raise ValueError(f"np.cov has {length} samples, but weights of shape {factor.shape}.")
        check(~(factor < 0), "The weights of np.cov must not be negative, but one is {}.", factor)
    if factors:
        weights = factors[0] * factors[1] if len(factors) == 2 else factors[0]
        x = x - _average(x, 1, weights, keepdims=True)
        lost = ddof if aweights is None else ddof * total(weights * factors[-1]) / total(weights)
        result = (x * weights) @ adjoint(x) / np.maximum(total(weights) - lost, 0)
    else:
        x = _centred(x, (1,))
        result = x @ adjoint(x) / max(length - int(ddof), 0)
    return mutable(owned(result.squeeze()))


@covers(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    covariance = _cov(x, y, rowvar, dtype=dtype)
    if covariance.ndim == 0:
        return covariance / covariance
    deviation = np.sqrt(covariance.diagonal().real)
    ratios = covariance / deviation[:, None] / deviation
    return ratios if is_complex(ratios) else np.clip(ratios, -1, 1)
