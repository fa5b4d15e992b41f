"""The gamma and beta functions. Here ψ of order -1 is gammaln, and that of order 0 is digamma."""

import functools
import math
from typing import Any

import numpy as np

from ...core import Tensor
from ..activations import horner
from ..matrices import possibly
from .defining import Formula, helper, no_rule, special, ufunc

_FAR = 10.0  # from here on, seven terms of Stirling's series are exact to rounding
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_ROOT, _ROOT_ERROR = 1.4616321449683622, 9.549995429965697e-17  # of digamma

# Taylor series, highest power first: gammaln(2 + t) / t, digamma(root + t) / t, sin(πt) / t.
_AT_TWO = [(-1) ** k * float(special.zetac(k)) / k for k in range(26, 1, -1)] + [1 - np.euler_gamma]
_AT_ROOT = [(-1) ** k * float(special.zeta(k, _ROOT)) for k in range(15, 1, -1)]
_SINE = [(-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(10, -1, -1)]


def _sin_pi(t: Any) -> Any:
    """For t within ±1/2."""
    return t * horner(_SINE, t * t)


def _stirling(x: Any, order: int) -> Any:
    """What ψ has beyond its leading term, for large x."""
    sign, inverse = (-1.0) ** (order + 1), 1 / x
    terms = [
        sign * number * math.factorial(2 * k + order - 1) / math.factorial(2 * k)
        for k, number in enumerate(_BERNOULLI, 1)
    ]
    series = horner(terms[::-1], inverse * inverse) * inverse
    if order < 0:
        return series
    return math.prod([inverse] * (order + 1)) * (series + sign * math.factorial(order) / 2)


def _gammaln(x: Any) -> Any:
    """Step to within 1/2 of 2, which keeps the zeros at 1 and 2 exact."""
    reflected = x < -0.5
    z = np.where(reflected, -x, x)
    far, whole = z >= _FAR, np.rint(z)
    t = z - whole
    steps = np.where(whole >= 2, 1.0, np.where(whole == 1, z, np.abs(z) * (1 + z)))
    for k in range(2, int(_FAR)):
        steps = np.where(whole > k, steps * (t + k), steps)
    log = np.log(np.where(far, z, steps))
    value = np.where(
        far,
        (z - 0.5) * (log - 1) + (math.log(2 * math.pi) - 1) / 2 + _stirling(z, -1),
        t * horner(_AT_TWO, t) + np.where(whole >= 2, log, -log),
    )
    mirror = math.log(math.pi) - np.log(np.abs(z * _sin_pi(t))) - value
    return np.where(np.isinf(x), x, np.where(reflected, mirror, value))


def _shifted(x: Any) -> tuple[Any, Any, list[Any]]:
    """z ≥ 0; z, or z + 10 unless it is far; and 1 / ((z + k) (z + 9 - k)) for five pairs."""
    z = np.where(x < 0, 1 - x, x)
    first = z * (z + 9)
    pairs = [1 / first] + [1 / (first + k * (9 - k)) for k in range(1, 5)]
    return z, np.where(z < _FAR, z + 10, z), pairs


def _digamma(x: Any) -> Any:
    z, far, pairs = _shifted(x)
    steps = (2 * z + 9) * sum(pairs[1:], pairs[0])
    value = np.log(far) + _stirling(far, 0) - np.where(z < _FAR, steps, 0.0)
    offset = (z - _ROOT) - _ROOT_ERROR
    value = np.where(np.abs(offset) < 0.1, offset * horner(_AT_ROOT, offset), value)
    t = x - np.rint(x)
    cotangent = np.where(t == 0, np.nan, _sin_pi(0.5 - np.abs(t)) / _sin_pi(t))
    return np.where(x < 0, value - math.pi * cotangent, value)


def _trigamma(x: Any) -> Any:
    z, far, pairs = _shifted(x)
    square = np.square(2 * z + 9)
    steps = sum(pair * (square * pair - 2) for pair in pairs)
    value = 1 / far + _stirling(far, 1) + np.where(z < _FAR, steps, 0.0)
    return np.where(x < 0, np.square(math.pi / _sin_pi(x - np.rint(x))) - value, value)


def _polygamma_values(x: Any, order: int) -> Any:
    if order == 1 and (isinstance(x, Tensor) or x.size > 64):  # where it beats SciPy's zeta
        return _trigamma(x)
    if isinstance(x, Tensor):
        raise TypeError("Higher orders need plain arrays.")
    return special.polygamma(order, x)


def polygamma(x: Any, order: int) -> Any:
    if order < 1:
        return special.psi(x) if order == 0 else special.gammaln(x)
    return _polygamma(x, order=order)


def _rise_values(a: Any, b: Any, order: int) -> Any:
    mirrored = (np.maximum(a, a + b) <= 0) & (b == np.rint(b))  # then their poles cancel
    if not possibly(mirrored):
        return _rise_by_series(a, b, order)
    value = _rise_by_series(np.where(mirrored, 1 - a, a), np.where(mirrored, -b, b), order)
    return np.where(mirrored, -value, value) if order % 2 else value


def _rise_by_series(a: Any, b: Any, order: int) -> Any:
    """For large a the two values agree in their first digits, so subtract their series."""
    end = a + b
    direct = polygamma(end, order) - polygamma(a, order)
    far = (np.minimum(a, end) >= _FAR + 3 * max(order - 1, 0)) & (end < np.inf)
    if not possibly(far):
        return direct
    growth = np.log1p(b / a)
    if order < 1:
        leading = growth if order == 0 else (a - 0.5) * growth + b * (np.log(end) - 1)
    else:
        leading = np.expm1(-order * growth) * math.factorial(order - 1) * -((-1 / a) ** order)
    return np.where(far, leading + (_stirling(end, order) - _stirling(a, order)), direct)


def _betaln(a: Any, b: Any) -> Any:
    """Rise from the larger, or from the smaller if its pole may cancel that of the sum."""
    from_a = (a > b) == (a + b > 0)
    start, step = np.where(from_a, a, b), np.where(from_a, b, a)
    return special.gammaln(step) - rise(start, step, order=-1)


def _from_pole(arguments: Any) -> Any:
    """How far the nearest of them is from a pole of gamma, or 1."""
    distances: list[Any] = [np.where(z < 0.5, np.abs(z - np.rint(z)), 1) for z in arguments]
    return functools.reduce(np.minimum, [1, *distances])


def _ratio(function: np.ufunc, above: Formula, below: Formula, *log_slopes: Formula) -> None:
    """The gammas of `above(*inputs)` over those of `below(*inputs)`, which are linear."""

    @np.errstate(all="ignore")
    def rule(position: int, g: Any, y: Any, *inputs: Any) -> Any:
        usual, tops, bottoms = y * log_slopes[position](*inputs), above(*inputs), below(*inputs)
        near_zero = 2 * _from_pole(bottoms) < np.minimum(_from_pole(tops), 0.25)
        if not possibly(near_zero):
            return g * usual
        origin, unit = np.zeros(function.nin), np.eye(function.nin)[position]
        rates = [np.subtract(side(*unit), side(*origin)).tolist() for side in (above, below)]
        return g * np.where(near_zero, _reflected_slope(tops, bottoms, *rates), usual)

    ufunc(function, *[functools.partial(rule, position) for position in range(function.nin)])


def _reflected_slope(tops: Any, bottoms: Any, top_rates: Any, bottom_rates: Any) -> Any:
    """At a zero the usual slope is 0 * inf. For z < 1/2, 1 / Γ(z) is Γ(1 - z) sin(πz) / π."""
    waves: Any = 1.0
    waves_slope: Any = 0.0
    log = log_slope = 0.0
    for z, rate in zip(tops, top_rates, strict=True):
        log, log_slope = log + special.gammaln(z), log_slope + rate * special.psi(z)
        waves = waves * special.gammasgn(z)
    for z, rate in zip(bottoms, bottom_rates, strict=True):
        left, whole = z < 0.5, np.rint(z)
        right, angle, sign = np.where(left, 1 - z, z), math.pi * (z - whole), 1 - 2 * (whole % 2)
        log = log + np.where(left, 1, -1) * special.gammaln(right)
        log_slope = log_slope - rate * special.psi(right)
        wave = np.where(left, sign * np.sin(angle) / math.pi, 1)
        waves_slope = waves_slope * wave + waves * np.where(left, rate * sign * np.cos(angle), 0)
        waves = waves * wave
    return np.exp(log) * (waves * log_slope + waves_slope)


_polygamma = helper(
    "polygamma", _polygamma_values, lambda g, y, x, order: g * polygamma(x, order + 1)
)
rise: Any = helper(  # ψ(a + b) - ψ(a)
    "polygamma_rise",
    _rise_values,
    lambda g, y, a, b, order: g * rise(a, b, order=order + 1),
    lambda g, y, a, b, order: g * polygamma(a + b, order + 1),
)
_digamma_rise = functools.partial(rise, order=0)

ufunc(special.gammaln, lambda g, y, x: g * special.psi(x), native=_gammaln)
ufunc(special.loggamma, lambda g, y, x: g * special.psi(x), analytic=True)
ufunc(special.psi, lambda g, y, x: g * polygamma(x, 1), native=_digamma)
ufunc(special.gamma, lambda g, y, x: g * y * special.psi(x), analytic=True)
ufunc(special.gammasgn, lambda g, y, x: np.zeros(x.shape, y.dtype))
ufunc(
    special.betaln,
    lambda g, y, a, b: -g * _digamma_rise(a, b),
    lambda g, y, a, b: -g * _digamma_rise(b, a),
    native=_betaln,
)
_ratio(special.rgamma, lambda x: [], lambda x: [x], lambda x: -special.psi(x))
_ratio(
    special.beta,
    lambda a, b: [a, b],
    lambda a, b: [a + b],
    lambda a, b: -_digamma_rise(a, b),
    lambda a, b: -_digamma_rise(b, a),
)
_ratio(
    special.poch,
    lambda a, m: [a + m],
    lambda a, m: [a],
    _digamma_rise,
    lambda a, m: special.psi(a + m),
)
_ratio(
    special.binom,
    lambda n, k: [n + 1.0],
    lambda n, k: [k + 1.0, n - k + 1],
    lambda n, k: _digamma_rise(n - k + 1, k),
    lambda n, k: special.psi(n - k + 1) - special.psi(k + 1),
)
hurwitz: Any = ufunc(
    special._ufuncs._zeta,  # which `zeta(s, q)` calls
    no_rule("zeta", "x"),
    lambda g, y, s, q: -g * s * hurwitz(s + 1, q),
)
