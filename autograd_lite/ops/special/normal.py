"""The error function, the normal distribution, and their inverses."""

import math
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from ...core import as_operand
from ..activations import erf, horner
from ..elementwise import clamp
from ..matrices import possibly
from .defining import helper, special, ufunc, unless_infinite

_ROOT_TWO, _ROOT_TWO_PI = math.sqrt(2), math.sqrt(2 * math.pi)
_ERF_SLOPE = 2 / math.sqrt(math.pi)
_PIVOT = 3.75


def _fit_scaled_tail(count: int = 24) -> list[float]:
    """(1 + 2z) erfcx(z) is nearly flat in t = (z - pivot) / (z + pivot), for all z ≥ 0."""
    t = chebyshev.chebpts1(8 * count)
    z = _PIVOT * (1 + t) / (1 - t)
    flat, basis = (1 + 2 * z) * special.erfcx(z), chebyshev.chebvander(t, count - 1)
    series = np.zeros(count)
    for _ in range(2):  # the second round removes the rounding errors of the first
        series += np.linalg.lstsq(basis, flat - basis @ series)[0]
    return list(map(float, chebyshev.cheb2poly(series)[::-1]))


_SCALED_TAIL = _fit_scaled_tail()


def _scaled_tail(x: Any) -> Any:
    """erfcx(|x|)."""
    z = np.abs(x)
    return horner(_SCALED_TAIL, 1 - 2 * _PIVOT / (z + _PIVOT)) / (1 + 2 * z)


def _erfcx(x: Any) -> Any:
    tail = _scaled_tail(x)
    return np.where(x < 0, 2 * np.exp(x * x) - tail, tail)


def _erfc(x: Any) -> Any:
    tail = np.exp(-(x * x)) * _scaled_tail(x)
    return np.where(x < 0, 2 - tail, np.where(x == 0, 1.0, tail))


def _log_ndtr(x: Any) -> Any:
    half, exponent = _scaled_tail(x / _ROOT_TWO) / 2, -0.5 * x * x
    return np.where(x < 0, np.log(half) + exponent, np.log1p(-half * np.exp(exponent)))


def _hazard_values(z: Any, order: int) -> Any:
    """The density over the upper tail is z + r(1), where r(k) = k / (z + r(k + 1)).

    Order 0 is that ratio, and order k is r(k). They give every derivative with no cancellation.
    """
    value = _ROOT_TWO * _ERF_SLOPE / 2 / special.erfcx(z / _ROOT_TWO)
    for k in range(order):
        value = (k / value if k else value) - z
    if order == 0 or not possibly(far := z > 5):
        return value
    fraction = 0.0
    for k in range(order + 27, order - 1, -1):
        fraction = k / (z + fraction)
    return np.where(far, fraction, value)


def _hazard_rule(g: Any, y: Any, z: Any, order: int) -> Any:
    following = _hazard(z, order=order + 1)
    return g * y * (y - following if order else following)


_hazard = helper("normal_hazard", _hazard_values, _hazard_rule)


def _bell(x: Any, rate: float) -> Any:
    x = as_operand(x)
    if x.dtype.kind != "c":
        x = clamp(x, -40.0, 40.0)  # it is 0 from here on, and the square cannot overflow
    return np.exp(x * x * -rate)


ufunc(
    special.erf,
    lambda g, y, x: unless_infinite(g * _ERF_SLOPE * _bell(x, 1), x),
    native=erf,
    single=True,
    analytic=True,
)
ufunc(
    special.erfc,
    lambda g, y, x: unless_infinite(g * -_ERF_SLOPE * _bell(x, 1), x),
    native=_erfc,
    analytic=True,
)
ufunc(
    special.erfcx,
    lambda g, y, x: g * y * -_ROOT_TWO * _hazard(x * _ROOT_TWO, order=1),
    native=_erfcx,
)
ufunc(
    special.ndtr,
    lambda g, y, x: unless_infinite(g * _bell(x, 0.5) / _ROOT_TWO_PI, x),
    native=lambda x: _erfc(x / -_ROOT_TWO) / 2,
    analytic=True,
)
ufunc(
    special.log_ndtr,
    lambda g, y, x: unless_infinite(g * _hazard(-x, order=0), x),
    native=_log_ndtr,
)
ufunc(special.erfi, lambda g, y, x: g * _ERF_SLOPE * np.exp(x * x), analytic=True)
ufunc(special.wofz, lambda g, y, z: g * (1j * _ERF_SLOPE - 2 * z * y), analytic=True)
ufunc(special.dawsn, lambda g, y, x: g * special.hyp1f1(1.0, 0.5, -(x * x)))
ufunc(special.erfinv, lambda g, y, p: g / _ERF_SLOPE * np.exp(y * y))
ufunc(special.erfcinv, lambda g, y, p: g / -_ERF_SLOPE * np.exp(y * y))
ufunc(special.ndtri, lambda g, y, p: g * _ROOT_TWO_PI * np.exp(y * y / 2))
ufunc(special.ndtri_exp, lambda g, y, p: g / _hazard(-y, order=0))
ufunc(
    special.owens_t,
    lambda g, y, h, a: g * _bell(h, 0.5) * special.erf(a * h / _ROOT_TWO) / (-2 * _ROOT_TWO_PI),
    lambda g, y, h, a: g * np.exp(-0.5 * h * h * (1 + a * a)) / (2 * math.pi * (1 + a * a)),
)
