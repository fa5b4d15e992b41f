"""NumPy's ufuncs of complex numbers, as real arithmetic on their two parts."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..operations import Value
from ..rewriting import Rewriter


@dataclass(frozen=True)
class Real:
    """A real value with operators, so that formulas read as formulas."""

    build: Rewriter
    value: Value

    def apply(self, ufunc: np.ufunc, *others: "Real | float") -> "Real":
        return Real(self.build, self.build.apply(ufunc, self.value, *map(self._like, others)))

    def _like(self, other: "Real | float") -> Value:
        if isinstance(other, Real):
            return other.value
        return self.build.number(other, self.value.dtype)

    def chooses(self, yes: "Real", no: "Real | float") -> "Real":
        return Real(self.build, self.build.where(self.value, yes.value, yes._like(no)))

    def __add__(self, other: "Real | float") -> "Real":
        return self.apply(np.add, other)

    def __sub__(self, other: "Real | float") -> "Real":
        return self.apply(np.subtract, other)

    def __mul__(self, other: "Real | float") -> "Real":
        return self.apply(np.multiply, other)

    def __truediv__(self, other: "Real | float") -> "Real":
        return self.apply(np.divide, other)

    def __neg__(self) -> "Real":
        return self.apply(np.negative)

    def __abs__(self) -> "Real":
        return self.apply(np.absolute)


Pair = tuple[Real, Real]


def plus(z: Pair, w: Pair) -> Pair:
    return z[0] + w[0], z[1] + w[1]


def minus(z: Pair, w: Pair) -> Pair:
    return z[0] - w[0], z[1] - w[1]


def times(z: Pair, w: Pair) -> Pair:
    return z[0] * w[0] - z[1] * w[1], z[0] * w[1] + z[1] * w[0]


def _over(z: Pair, w: Pair) -> Pair:
    """Smith's method, as in NumPy: it squares nothing that could overflow."""
    flat = abs(w[0]).apply(np.greater_equal, abs(w[1]))
    long, short = flat.chooses(*w), flat.chooses(*w[::-1])
    ratio = long.apply(np.not_equal, 0).chooses(short / long, 0)
    scale, a, b = long + short * ratio, flat.chooses(*z), flat.chooses(*z[::-1])
    imaginary = (b - a * ratio) / scale
    return (a + b * ratio) / scale, flat.chooses(imaginary, -imaginary)


def _size(z: Pair) -> Real:
    """With no square that could overflow. An infinite part beats a NaN in the other."""
    long, short = abs(z[0]).apply(np.maximum, abs(z[1])), abs(z[0]).apply(np.minimum, abs(z[1]))
    ratio = short.apply(np.less, long).chooses(short / long, 1)
    size = long * (ratio * ratio + 1).apply(np.sqrt)
    finite = z[0].apply(np.isinf).apply(np.logical_or, z[1].apply(np.isinf)).apply(np.logical_not)
    return finite.chooses(size, np.inf)


def _polar(across: Real, up: Real, angle: Real) -> Pair:
    """(across cos(angle), up sin(angle)). At an angle of 0 that is real, even if `up` is inf."""
    height = angle.apply(np.equal, 0).chooses(angle, up * angle.apply(np.sin))
    return across * angle.apply(np.cos), height


def _exp(z: Pair) -> Pair:
    return _polar(z[0].apply(np.exp), z[0].apply(np.exp), z[1])


def _log(z: Pair) -> Pair:
    return _size(z).apply(np.log), z[1].apply(np.arctan2, z[0])


def _sinh(z: Pair) -> Pair:
    return _polar(z[0].apply(np.sinh), z[0].apply(np.cosh), z[1])


def _cosh(z: Pair) -> Pair:
    return _polar(z[0].apply(np.cosh), z[0].apply(np.sinh), z[1])


def _tanh(z: Pair) -> Pair:
    """The rule for a sum, with 1 - tanh² in a form that keeps its tails."""
    level, slope, decay = z[0].apply(np.tanh), z[1].apply(np.tan), (abs(z[0]) * -2).apply(np.exp)
    scale, rest = (level * slope) * (level * slope) + 1, decay * 4 / ((decay + 1) * (decay + 1))
    return level * (slope * slope + 1) / scale, slope * rest / scale


def _sqrt(z: Pair) -> Pair:
    """The larger part has no cancellation, and the other follows from it."""
    half = abs(z[0]) * 0.5
    large = (half + half.apply(np.hypot, z[1] * 0.5)).apply(np.sqrt)
    small = abs(z[1]) * 0.5 / large.apply(np.not_equal, 0).chooses(large, 1)
    small, left = z[1].apply(np.isinf).chooses(large, small), z[0].apply(np.less, 0)
    return left.chooses(small, large), left.chooses(large, small).apply(np.copysign, z[1])


def _power(z: Pair, w: Pair) -> Pair:
    has_base, has_power = (_both(np.not_equal, np.logical_or)(x, (0, 0)) for x in (z, w))
    real, imaginary = _exp(times(w, _log((has_base.chooses(z[0], 1), z[1]))))
    of_zero = w[0].apply(np.greater, 0).chooses(abs(z[0]), np.nan)
    real, imaginary = (has_base.chooses(part, of_zero) for part in (real, imaginary))
    return has_power.chooses(real, 1), has_power.chooses(imaginary, 0)


def _both(test: np.ufunc, join: np.ufunc) -> Callable[..., Real]:
    """The formula that makes a `test` of each part, and joins the two answers."""

    def apply(z: Pair, *others: Pair) -> Real:
        real, imaginary = (z[i].apply(test, *[w[i] for w in others]) for i in (0, 1))
        return real.apply(join, imaginary)

    return apply


FORMULAS: dict[np.ufunc | None, Callable[..., Pair | Real]] = {
    np.add: plus,
    np.subtract: minus,
    np.negative: lambda z: (-z[0], -z[1]),
    np.conjugate: lambda z: (z[0], -z[1]),
    np.multiply: times,
    np.divide: _over,
    np.absolute: _size,
    np.exp: _exp,
    np.log: _log,
    np.sqrt: _sqrt,
    np.power: _power,
    np.sinh: _sinh,
    np.cosh: _cosh,
    np.tanh: _tanh,
    np.sin: lambda z: _sinh(z[::-1])[::-1],
    np.cos: lambda z: _cosh((-z[1], z[0])),
    np.tan: lambda z: _tanh(z[::-1])[::-1],
    np.equal: _both(np.equal, np.logical_and),
    np.not_equal: _both(np.not_equal, np.logical_or),
    np.isfinite: _both(np.isfinite, np.logical_and),
    np.isnan: _both(np.isnan, np.logical_or),
    np.isinf: _both(np.isinf, np.logical_or),
}
