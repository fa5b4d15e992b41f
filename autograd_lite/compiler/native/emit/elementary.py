"""exp, log, tanh, sin and cos on vectors, within a few ulp. LLVM has only scalar ones.

Each brings its argument near zero, where a short Taylor series is exact to rounding.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from .builder import BOOL, Variable, Vector

_LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680009")
_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472296")
_DOUBLE = np.dtype(np.float64)


def _is_single(x: Vector) -> bool:
    return x.dtype.itemsize == 4


def _bits(x: Vector) -> Vector:
    return x.view(f"i{x.dtype.itemsize}")


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """Horner's rule on pairs of terms, which halves the chain of steps that wait for each other."""
    pairs = [
        x.times_plus(coefficients[n + 1], coefficients[n])
        if n + 1 < len(coefficients)
        else x.like(coefficients[n])
        for n in range(0, len(coefficients), 2)
    ]
    square, total = x * x, pairs.pop()
    for pair in reversed(pairs):
        total = total.times_plus(square, pair)
    return total


def _reduced(
    x: Vector, period: Fraction, parts: int, bits: int, bias: int = 0
) -> tuple[Vector, Vector]:
    """For x = k * period + r, an integer whose low bits are k + bias, and the rest r.

    The period is taken off in parts of so few `bits` that their products with k are exact.
    """
    shifter = 1.5 * 2.0 ** np.finfo(x.dtype).nmant + bias  # adding it rounds to a whole number
    shifted = x.times_plus(float(1 / period), shifter)
    k = shifted - shifter
    for left in reversed(range(parts)):
        fraction, exponent = math.frexp(period)
        part = math.ldexp(round(fraction * 2**bits), exponent - bits) if left else float(period)
        x, period = k.times_plus(-part, x), period - Fraction(part)
    return _bits(shifted), x


def _power_of_two(biased_exponent: Vector, like: Vector) -> Vector:
    return (biased_exponent << np.finfo(like.dtype).nmant).view(like.dtype)


def _split_exp(x: Vector, parts: int = 2, factors: int = 1) -> tuple[Vector, Vector]:
    """For exp(x) = 2**k * (1 + e): k with the exponent's bias for each of `factors`, and e."""
    bias = factors * (np.finfo(x.dtype).maxexp - 1)
    k, r = _reduced(x, _LN2, parts, 15 if _is_single(x) else 40, bias)
    series = [1 / math.factorial(n) for n in range(2, 8 if _is_single(x) else 14)]
    return k, _polynomial(r, series).times_plus(r * r, r)


def _at_most(x: Vector, limit: float) -> Vector:
    return (x > limit).select(limit, x)  # NaN stays


def _at_least(x: Vector, limit: float) -> Vector:
    return (x < limit).select(limit, x)


def exp(x: Vector) -> Vector:
    limit = 105.0 if _is_single(x) else 746.0
    vanishes = x < -limit  # multiplying down to zero would be slow on some processors
    k, e = _split_exp(vanishes.select(0, _at_most(x, limit)), factors=2)
    half = k >> 1  # in two factors, 2**k reaches from the subnormals to overflow
    scale = _power_of_two(half, x)
    return vanishes.select(0, e.times_plus(scale, scale) * _power_of_two(k - half, x))


def expm1(x: Vector) -> Vector:
    k, e = _split_exp(_at_least(_at_most(x, 40), -40))
    scale = _power_of_two(k, x)
    return (x > 40).select(exp(x), e.times_plus(scale, scale - 1)).intrinsic("copysign", x)


def tanh(x: Vector) -> Vector:
    # Where one part of log(2) is too few for exp, tanh is already too flat to show it.
    k, e = _split_exp(_at_most((x + x).intrinsic("fabs"), 40), parts=1)
    scale = _power_of_two(k, x)
    grown = e.times_plus(scale, scale - 1)
    return (grown / (grown + 2)).intrinsic("copysign", x)


def log(x: Vector) -> Vector:
    info = np.finfo(x.dtype)
    subnormal = x < info.smallest_normal
    bits = _bits(subnormal.select(x * 2.0**info.nmant, x))
    # x = 2**k * (1 + f) with 1 + f from sqrt(1/2) to sqrt(2), and log(1 + f) = 2 atanh(s).
    k = (bits - _bits(x.like(0.5**0.5))) >> info.nmant
    f = (bits - (k << info.nmant)).view(x.dtype) - 1
    s = f / (f + 2)
    series = [2 / n for n in range(3, 11 if _is_single(x) else 23, 2)]
    near_one = s.times_plus(_polynomial(s * s, series).times_plus(s * s, -f), f)
    power = k.astype(np.dtype(np.int32)).astype(x.dtype) - subnormal.select(x.like(info.nmant), 0)
    result = power.times_plus(float(_LN2), near_one)
    special = x.equal(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, special)


def log1p(x: Vector) -> Vector:
    rounded = x + 1
    exact = rounded.equal(1) | x.equal(math.inf)
    return exact.select(x, log(rounded) * (x / (rounded - 1)))  # the ratio undoes the rounding


def _circular(x: Vector, quarter_turns: int, name: str) -> Vector:
    single = _is_single(x)
    k, r = _reduced(x, _HALF_PI, 4, 11 if single else 32)
    k, square, terms = k + quarter_turns, r * r, range(1, 6 if single else 9)
    sine = _polynomial(square, [(-1) ** n / math.factorial(2 * n + 1) for n in terms])
    cosine = _polynomial(square, [(-1) ** n / math.factorial(2 * n) for n in terms])
    value = (k & 1).equal(0).select(sine.times_plus(square * r, r), cosine.times_plus(square, 1))
    value = (k & 2).equal(0).select(value, -value)
    result = Variable(x.equal(0).select(x, value) if name == "sin" else value)

    far = x.intrinsic("fabs") > (2.0**13 if single else 2.0**21)
    with x.code.when(x.code.call(f"llvm.vector.reduce.or.v{x.lanes}i1", [far], BOOL)):
        result.set(far.select(libm(name, x), result.get()))
    return result.get()


def libm(name: str, *args: Vector) -> Vector:
    """The C library's function, one lane at a time."""
    code, wide = args[0].code, [arg.astype(_DOUBLE) for arg in args]
    result = Variable(wide[0])
    with code.loop(args[0].lanes) as lane:
        element = code.call(name, [arg[lane] for arg in wide], _DOUBLE)
        result.set(result.get().inserted(lane, element))
    return result.get().astype(args[0].dtype)


VECTORISED: dict[str, Callable[[Vector], Vector]] = {
    "exp": exp,
    "expm1": expm1,
    "tanh": tanh,
    "log": log,
    "log1p": log1p,
    "sin": lambda x: _circular(x, 0, "sin"),
    "cos": lambda x: _circular(x, 1, "cos"),
}
