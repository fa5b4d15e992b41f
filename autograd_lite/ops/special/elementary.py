"""The logistic family, `xlogy` and its kin, Box-Cox transforms and exponential integrals."""

import math
from typing import Any

import numpy as np

from ..activations import softplus
from ..elementwise import clamp, logistic
from .defining import no_rule, special, ufunc, unless_infinite


def _over(x: Any, y: Any) -> Any:
    """x / y, with 0 / 0 = 0."""
    return x / (y + ((x == 0) & (y == 0)))


@np.errstate(divide="ignore")
def _log(x: Any) -> Any:
    return np.log(x)


def _logit(p: Any) -> Any:
    middle = np.abs(p - 0.5) < 0.2
    return np.where(middle, np.log1p((2 * p - 1) / (1 - p)), np.log(p / (1 - p)))


def _entropy_or_limit(x: Any, y: Any, inside: Any, at_zero: Any) -> Any:
    edge = np.where((x == 0) & (y >= 0), at_zero, np.inf)
    return np.where(((x > 0) & (y > 0)) | (x != x) | (y != y), inside, edge)


def _relative_entropy(x: Any, y: Any) -> Any:
    low, high = np.minimum(x, y), np.maximum(x, y)
    excess = (high - low) / low  # which keeps its digits where x is near y, but may overflow
    log = np.where(excess < np.inf, np.log1p(excess), np.log(high) - np.log(low))
    return _entropy_or_limit(x, y, x * np.where(x < y, -log, log), np.zeros((), x.dtype))


def _huber(delta: Any, r: Any) -> Any:
    loss = np.where(np.abs(r) <= delta, 0.5 * r * r, delta * (np.abs(r) - 0.5 * delta))
    return np.where(delta < 0, np.inf, loss)


def _exprel_slope(x: Any) -> Any:
    return special.hyp1f1(2.0, 3.0, x) / 2


def _boxcox_slope(log: Any, power: Any) -> Any:
    """In the power, also where that is 0: the transform is log * exprel(power * log)."""
    at_zero = log == -np.inf
    log = np.where(at_zero, 0, log)
    return np.where(at_zero, 1 / np.where(at_zero, power, 1) ** 2, 0) + (
        log * log * _exprel_slope(power * log)
    )


def _pseudo_huber_width(g: Any, y: Any, delta: Any, r: Any) -> Any:
    length = np.hypot(delta, r)
    excess = r * _over(r, length + delta)  # length - delta, which would cancel
    return g * excess * _over(excess, length)


@np.errstate(invalid="ignore")
def _hypergeometric_slope(function: Any, tops: list[Any], bottom: Any, x: Any) -> Any:
    """A series with a 0 among its `tops` is constant, but the next one may diverge at x."""
    product, ends = math.prod(tops), math.prod([top + 1 for top in tops]) == 0
    following = function(*[top + 1 for top in tops], np.where(ends, 1, bottom + 1), x)
    return np.where(product == 0, 0, product / bottom * following)


ufunc(
    special.expit,
    lambda g, y, x: unless_infinite(g * y * special.expit(-x), x),
    native=logistic,
    single=True,
)
ufunc(
    special.log_expit,
    lambda g, y, x: unless_infinite(g * special.expit(-x), x),
    native=lambda x: -softplus(-x),
    single=True,
)
ufunc(special.logit, lambda g, y, p: g / (p * (1 - p)), native=_logit, single=True)
ufunc(
    special.xlogy,
    lambda g, z, x, y: g * _log(y),
    lambda g, z, x, y: g * _over(x, y),
    native=lambda x, y: np.where((x == 0) & (y == y), 0.0, x * np.log(y)),
    single=True,
    analytic=True,
    root=0,
)
ufunc(
    special.xlog1py,
    lambda g, z, x, y: g * np.log1p(y),
    lambda g, z, x, y: g * _over(x, 1 + y),
    native=lambda x, y: np.where((x == 0) & (y == y), 0.0, x * np.log1p(y)),
    single=True,
    analytic=True,
)
ufunc(
    special.entr,
    lambda g, y, x: -g * (_log(x) + 1),
    native=lambda x: np.where(x < 0, -np.inf, -special.xlogy(x, x)),
    single=True,
    root=0,
)
ufunc(
    special.rel_entr,
    lambda g, z, x, y: g * (_log(_over(x, y)) + 1),
    lambda g, z, x, y: -g * _over(x, y),
    native=_relative_entropy,
    single=True,
    root=0,
)
ufunc(
    special.kl_div,
    lambda g, z, x, y: g * _log(_over(x, y)),
    lambda g, z, x, y: g * (1 - _over(x, y)),
    native=lambda x, y: _entropy_or_limit(x, y, x * np.log(x / y) - x + y, y),
)
ufunc(
    special.huber,
    lambda g, y, delta, r: g * np.maximum(np.abs(r) - delta, 0),
    lambda g, y, delta, r: g * clamp(r, -delta, delta),
    native=_huber,
    single=True,
)
ufunc(
    special.pseudo_huber,
    _pseudo_huber_width,
    lambda g, y, delta, r: g * delta * _over(r, np.hypot(delta, r)),
)
ufunc(special.log1p, lambda g, y, x: g / (1 + x), native=np.log1p, analytic=True)
ufunc(special.expm1, lambda g, y, x: g * np.exp(x), native=np.expm1, analytic=True)
ufunc(special.exp2, lambda g, y, x: g * y * math.log(2), native=np.exp2)
ufunc(special.exp10, lambda g, y, x: g * y * math.log(10))
ufunc(special.cbrt, lambda g, y, x: g / (3 * y * y), native=np.cbrt, root=0)
ufunc(special.cosm1, lambda g, y, x: -g * np.sin(x))
ufunc(special.exprel, lambda g, y, x: g * _exprel_slope(x))
ufunc(
    special.boxcox,
    lambda g, y, x, power: g * x ** (power - 1.0),
    lambda g, y, x, power: g * _boxcox_slope(_log(x), power),
)
ufunc(
    special.boxcox1p,
    lambda g, y, x, power: g * (1 + x) ** (power - 1.0),
    lambda g, y, x, power: g * _boxcox_slope(np.log1p(x), power),
)
ufunc(
    special.inv_boxcox,
    lambda g, x, y, power: g * x ** (1.0 - power),
    lambda g, x, y, power: -g * x ** (1.0 - power) * _boxcox_slope(_log(x), power),
)
ufunc(special.exp1, lambda g, y, x: -g * np.exp(-x) / x, analytic=True)
ufunc(special.expi, lambda g, y, x: g * np.exp(x) / x, analytic=True)
ufunc(
    special.hyp1f1,
    *[no_rule("hyp1f1", name) for name in "ab"],
    lambda g, y, a, b, x: g * _hypergeometric_slope(special.hyp1f1, [a], b, x),
)
ufunc(
    special.hyp2f1,
    *[no_rule("hyp2f1", name) for name in "abc"],
    lambda g, y, a, b, c, x: g * _hypergeometric_slope(special.hyp2f1, [a, b], c, x),
)
