"""exp, log, power, sin and their kin on vectors, within a few ulp. LLVM has only scalar ones.

Most bring their argument near zero, where a short Taylor series is exact to rounding. A `rough`
float64 has eleven digits.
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


def _bias(x: Vector) -> int:
    """What the exponent's bits hold for 2**0."""
    return np.finfo(x.dtype).maxexp - 1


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


def _split_exp(x: Vector, bias: int, rough: bool = False) -> tuple[Vector, Vector]:
    """For exp(x) = 2**k * (1 + e): k + bias, and e."""
    k, r = _reduced(x, _LN2, 2, 15 if _is_single(x) else 40, bias)
    series = [1 / math.factorial(n) for n in range(2, 8 if _is_single(x) else 10 if rough else 14)]
    return k, _polynomial(r, series).times_plus(r * r, r)


def _at_most(x: Vector, limit: float) -> Vector:
    return (x > limit).select(limit, x)  # NaN stays


def _at_least(x: Vector, limit: float) -> Vector:
    return (x < limit).select(limit, x)


def exp(x: Vector, rough: bool = False) -> Vector:
    limit = 105.0 if _is_single(x) else 746.0
    vanishes = x < -limit  # multiplying down to zero would be slow on some processors
    k, e = _split_exp(vanishes.select(0, _at_most(x, limit)), 2 * _bias(x), rough)
    half = k >> 1  # in two factors, 2**k reaches from the subnormals to overflow
    scale = _power_of_two(half, x)
    return vanishes.select(0, e.times_plus(scale, scale) * _power_of_two(k - half, x))


def expm1(x: Vector) -> Vector:
    k, e = _split_exp(
        _at_least(_at_most(x, math.log(np.finfo(x.dtype).max) + 0.2), -40), _bias(x) - 1
    )
    half = _power_of_two(k, x)  # which, unlike 2**k, is finite whenever the result is
    return (e.times_plus(half, half - 0.5) * 2).intrinsic("copysign", x)


def _decay(x: Vector) -> tuple[Vector, Vector]:
    """For 4 exp(-2|x|) = scale * (1 + e): the scale, which is 0 below the normal range, and e."""
    bias = _bias(x) + 2
    k, e = _split_exp(_at_least(x.intrinsic("fabs") * -2, -bias * float(_LN2)), bias)
    return _power_of_two(k, x), e


def tanh(x: Vector) -> Vector:
    scale, e = _decay(x)
    drop = e.times_plus(scale, scale - 4)
    return (drop / (drop + 8)).intrinsic("copysign", x)


def tanh_slope(x: Vector, y: Vector) -> Vector:
    """1 - y * y would lose the tails. Beside y = tanh(x), LLVM computes their common part once."""
    scale, e = _decay(x)
    mean = y.intrinsic("fabs").times_plus(0.5, 0.5)
    return e.times_plus(scale, scale) * (mean * mean)


def _split_log(x: Vector) -> tuple[Vector, Vector]:
    """k and f, where x = 2**k * (1 + f) and 1 + f is from sqrt(1/2) to sqrt(2)."""
    info = np.finfo(x.dtype)
    subnormal = x < info.smallest_normal
    bits = _bits(subnormal.select(x * 2.0**info.nmant, x))
    k = (bits - _bits(x.like(0.5**0.5))) >> info.nmant
    f = (bits - (k << info.nmant)).view(x.dtype) - 1
    whole = k.astype(np.dtype(np.int32)).astype(x.dtype)
    return whole - subnormal.select(x.like(info.nmant), 0), f


def _log_or_special(x: Vector, logarithm: Vector) -> Vector:
    special = x.equal(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(logarithm, special)


def log(x: Vector, rough: bool = False) -> Vector:
    k, f = _split_log(x)
    s = f / (f + 2)  # log(1 + f) = 2 atanh(s)
    series = [2 / n for n in range(3, 11 if _is_single(x) else 15 if rough else 23, 2)]
    near_one = s.times_plus(_polynomial(s * s, series).times_plus(s * s, -f), f)
    return _log_or_special(x, k.times_plus(float(_LN2), near_one))


Pair = tuple[Vector, Vector]
"""A number with twice the precision: its rounded value, and what that leaves out."""


def _times(a: Pair, b: Pair) -> Pair:
    high = a[0] * b[0]
    return high, a[0].times_plus(b[1], a[1].times_plus(b[0], a[0].intrinsic("fma", b[0], -high)))


def _plus(larger: Pair, smaller: Pair) -> Pair:
    high = larger[0] + smaller[0]
    return high, ((larger[0] - high) + smaller[0]) + (larger[1] + smaller[1])


def _pair(like: Vector, number: Fraction) -> Pair:
    return like.like(float(number)), like.like(float(number - Fraction(float(number))))


def _precise_log(x: Vector) -> Pair:
    k, f = _split_log(x)
    zero = x.like(0)
    divisor, rest = _plus((x.like(2), zero), (f, zero))
    inverse = x.like(1) / divisor
    high = f * inverse
    s = high, ((-high).intrinsic("fma", divisor, f) - high * rest) * inverse
    square = _times(s, s)
    tail = _polynomial(square[0], [2 / n for n in range(5, 27, 2)]) * square[0]
    series = _times(_plus(_pair(x, Fraction(2, 3)), (tail, zero)), square)
    near_one = _times(_plus((x.like(2), zero), series), s)
    return _plus(_times((k, zero), _pair(x, _LN2)), near_one)


def power(x: Vector, y: Vector) -> Vector:
    return libm("pow", x, y) if x.lanes <= 2 else in_whole_registers(_power)(x, y)


def _power(x: Vector, y: Vector) -> Vector:
    """exp(y log|x|). That multiplies log's error by hundreds, so log has twice the precision."""
    size = _harmless(y.equal(0), x.intrinsic("fabs"))
    if _is_single(x):
        exponent = y.astype(_DOUBLE) * log(size.astype(_DOUBLE), rough=True)
        result = exp(exponent, rough=True).astype(x.dtype)
    else:
        logarithm = _precise_log(size)  # finite, even for a size of 0
        _, low = _times((y, y.like(0)), logarithm)
        rounded = exp(y * _log_or_special(size, logarithm[0]))
        result = ((rounded > 0) & (rounded < math.inf)).select(
            rounded.times_plus(low, rounded), rounded
        )
    result = (y.equal(0) | size.equal(1) & (y.equal(y) | (x > 0))).select(1, result)
    whole = y.intrinsic("trunc").equal(y)
    odd = whole & (y * 0.5).intrinsic("trunc").not_equal(y * 0.5)
    has_no_root = (x < 0) & (x > -math.inf) & ~whole
    return has_no_root.select(math.nan, odd.select(result.intrinsic("copysign", x), result))


def log1p(x: Vector) -> Vector:
    rounded = x + 1
    exact = rounded.equal(1) | x.equal(math.inf)
    ratio = x / _harmless(exact, rounded - 1)  # it undoes the rounding
    return exact.select(x, log(rounded) * ratio)


def _circular(x: Vector, quarter_turns: int, name: str) -> Vector:
    single = _is_single(x)
    k, r = _reduced(x, _HALF_PI, 4, 11 if single else 32)
    k, square, terms = k + quarter_turns, r * r, range(1, 6 if single else 9)
    sine = _polynomial(square, [(-1) ** n / math.factorial(2 * n + 1) for n in terms])
    cosine = _polynomial(square, [(-1) ** n / math.factorial(2 * n) for n in terms])
    value = (k & 1).equal(0).select(sine.times_plus(square * r, r), cosine.times_plus(square, 1))
    value = (k & 2).equal(0).select(value, -value)
    value = x.equal(0).select(x, value) if name == "sin" else value
    far = x.intrinsic("fabs") > (2.0**13 if single else 2.0**21)
    if single and x.lanes > 2:
        return _unless(far, value, lambda: _circular(x.astype(_DOUBLE), quarter_turns, name))
    return _unless(far, value, lambda: libm(name, x))


def _unless(rare: Vector, usual: Vector, otherwise: Callable[[], Vector]) -> Vector:
    """`otherwise()` in the `rare` lanes. It is computed only if there are some."""
    code, result = usual.code, Variable(usual)
    with code.when(code.call(f"llvm.vector.reduce.or.v{rare.lanes}i1", [rare], BOOL)):
        result.set(rare.select(otherwise().astype(usual.dtype), usual))
    return result.get()


def _harmless(unused: Vector, x: Vector) -> Vector:
    """`x` with 1 in the lanes whose result is `unused`, so that those raise no flag."""
    return unused.select(1, x).intrinsic("arithmetic.fence")  # or LLVM would drop the select


def hypot(x: Vector, y: Vector) -> Vector:
    limit = 2.0 ** (_bias(x) // 2 - 12)  # within it, squares neither overflow nor lose digits
    a, b = x.intrinsic("fabs"), y.intrinsic("fabs")
    size = a * 0.5 + b * 0.5
    rare = ~((size < limit) & (size > 1 / limit) | x.equal(0) & y.equal(0))
    a, b = _harmless(rare, a), _harmless(rare, b)
    return _unless(rare, a.times_plus(a, b * b).intrinsic("sqrt"), lambda: libm("hypot", x, y))


def fmod(x: Vector, y: Vector) -> Vector:
    """Exact. A quotient that fits in the digits is right, or has been rounded up to the next."""
    least, divisor = x.intrinsic("fabs") * 2.0 ** (1 - np.finfo(x.dtype).nmant), y.intrinsic("fabs")
    rare = ~((least < divisor) & (divisor < math.inf))
    a, b = _harmless(rare, x.intrinsic("fabs")), _harmless(rare, divisor)
    rest = (-(a / b).intrinsic("trunc")).intrinsic("fma", b, a)
    rest = rest + (rest < 0).select(b, 0)
    return _unless(rare, rest.intrinsic("copysign", x), lambda: libm("fmod", x, y))


def libm(name: str, *args: Vector) -> Vector:
    """The C library's function, one lane at a time."""
    code, wide = args[0].code, [arg.astype(_DOUBLE) for arg in args]
    result = Variable(wide[0])
    with code.loop(args[0].lanes) as lane:
        element = code.call(name, [arg[lane] for arg in wide], _DOUBLE)
        result.set(result.get().inserted(lane, element))
    return result.get().astype(args[0].dtype)


def in_whole_registers(function: Callable[..., Vector]) -> Callable[..., Vector]:
    """For one that can raise a flag, which it must not do in a lane that holds nothing."""

    def emit(*args: Vector) -> Vector:
        lanes = args[0].lanes
        return function(*[x.filled() if lanes > 1 else x for x in args]).shuffle(range(lanes))

    return emit


VECTORISED: dict[str, Callable[..., Vector]] = {
    "exp": in_whole_registers(exp),
    "expm1": in_whole_registers(expm1),
    "tanh": tanh,
    "log": in_whole_registers(log),
    "log1p": in_whole_registers(log1p),
    "power": power,
    "float_power": power,
    "hypot": in_whole_registers(hypot),
    "fmod": in_whole_registers(fmod),
    "sin": lambda x: _circular(x, 0, "sin"),
    "cos": lambda x: _circular(x, 1, "cos"),
}
