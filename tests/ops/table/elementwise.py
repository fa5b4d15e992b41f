import numpy as np

from .row import Row, booleans, integers, joined, nonzero, positive, real

UNIT = real(2, 3, low=-0.9, high=0.9)
UNARY = {
    real(2, 3): "negative positive conjugate square exp exp2 expm1 sin cos arctan sinh cosh tanh "
    "arcsinh deg2rad radians rad2deg degrees floor ceil rint trunc isnan isinf isfinite signbit "
    "logical_not",
    nonzero(2, 3): "absolute fabs reciprocal cbrt sign spacing",
    positive(2, 3): "sqrt log log2 log10 log1p",
    UNIT: "tan arcsin arccos arctanh",
    real(2, 3, low=1.2, high=4): "arccosh",
    integers(2, 3, low=-9, high=9): "invert bitwise_count",
}
BINARY = {
    (real(2, 1, 3), real(2, 1)): "add subtract multiply maximum minimum fmax fmin logaddexp "
    "logaddexp2 less less_equal greater greater_equal equal not_equal",
    (nonzero(2, 1), nonzero(3)): "divide remainder fmod floor_divide hypot arctan2 copysign "
    "nextafter heaviside",
    (positive(2, 1), real(3)): "power float_power",
    (booleans(2, 3), booleans(3)): "logical_and logical_or logical_xor",
    (integers(2, 3, high=40), integers(3, high=7)): "bitwise_and bitwise_or bitwise_xor "
    "left_shift right_shift gcd lcm",
}

ROWS = [
    *[Row(name, getattr(np, name), x) for x, names in UNARY.items() for name in names.split()],
    *[Row(name, getattr(np, name), *xs) for xs, names in BINARY.items() for name in names.split()],
    Row("ldexp", np.ldexp, real(2, 3), integers(3, low=-3, high=4)),
    Row("operators", lambda a, b: -a * (2 - b) / 3 + abs(+b) ** 2 - 1 / b, real(2, 3), nonzero(3)),
    Row("operators-steps", lambda a: a % 0.7 + a // 0.7 + 5 % a, positive(4)),
    Row("operators-0d", lambda a, b: np.maximum(a * b, a) + np.hypot(a, 2), real(), real()),
    Row("operators-empty", lambda a, b: np.exp(a) * b, real(0, 3), real(3)),
    Row("operators-integers", lambda x, n: x * n + n / 4, real(3), integers(3, high=5)),
    Row("power-scalar", lambda x: x**3 + x**2 + x**1 + x**0 + x**-2, nonzero(4)),
    Row("power-root", lambda x: x**0.5 + x**1.5, positive(4)),
    Row("power-scalar-base", lambda p: 2.0**p, real(4)),
    Row("power-integers", lambda x, n: x**n, nonzero(4), integers(4, low=-2, high=4)),
    Row("scalar-on-left", lambda x: np.maximum(0.1, x) + np.logaddexp(0, x), real(4)),
    Row("arctan2-scalar", lambda x: np.arctan2(1.5, x) + np.arctan2(x, 2), real(4)),
    Row("heaviside-step", lambda x: np.heaviside(np.array([-1, 0, 1], np.int8), x), real(3)),
    Row("ufunc-dtype", lambda x: np.exp(x, dtype=np.float64), real(3)),
    Row("subtract.outer", np.subtract.outer, real(2, 2), real(3)),
    Row("where", np.where, booleans(2, 3), real(3), real(2, 1)),
    Row("where-scalar", lambda x: np.where(x > 0, x * x, 0.5), nonzero(2, 3)),
    Row("where-numbers", np.where, integers(4, high=3), real(4), real()),
    Row("astype", lambda x: x.astype(np.float64), real(3)),
    Row("astype-integer", lambda x: np.astype(x * 3, np.int32), real(3)),
    Row("copy", lambda x: np.copy(x, order="C").copy(), real(2, 3)),
    Row(
        "detach",
        lambda x, n: x * (n.detach() if hasattr(n, "detach") else n),
        real(3),
        integers(3, high=3),
    ),
    Row("clip", lambda x: np.clip(x, -1, 0.5), real(2, 3)),
    Row("clip-arrays", np.clip, real(2, 3), real(3), real(2, 1)),
    Row("clip-one-side", lambda x: x.clip(min=-0.5) + np.clip(x, None, 0.5, out=None), real(5)),
    Row("clip-keywords", lambda x: np.clip(x, max=0.5), real(5)),
    Row("clip-integers", lambda n: np.clip(n, 2, None), integers(5, high=6)),
    Row("select", lambda x, y: np.select([x > 1, x > 0], [x * y, y], 2.0), real(2, 3), real(3)),
    Row("choose", lambda n, x: np.choose(n, [x, x * x, 1.0]), integers(4, high=3), real(4)),
    Row("choose-wrap", lambda n, x: np.choose(n, x, mode="wrap"), integers(3, high=7), real(2, 3)),
    Row(
        "piecewise",
        lambda x: np.piecewise(x, [x < -1, x > 0], [np.exp, np.sqrt, 3]),
        real(6),
        static=False,
    ),
    Row(
        "nan_to_num",
        lambda x: np.nan_to_num(x + np.float32([0, np.nan, np.inf, -np.inf]), posinf=3, neginf=-4),
        real(2, 4),
    ),
    Row("sinc", np.sinc, real(2, 3)),
    Row("sinc-small", np.sinc, real(6, low=-0.15, high=0.15)),
    Row("round", lambda x: np.round(x, 1) + np.around(x * 20, -1) + x.round(), real(4)),
    Row("round-integers", lambda n: np.round(n, -1), integers(4, high=99)),
    Row("fix", lambda x: np.fix(x), real(4)),
    Row("modf", lambda x: joined(np.modf(x)), real(4)),
    Row("frexp", lambda x: joined(np.frexp(x)), nonzero(4)),
    Row("divmod", lambda a, b: joined(np.divmod(a, b)), real(4), nonzero(4)),
    Row("isposinf", lambda x: np.isposinf(x) | np.isneginf(x * np.inf), nonzero(4)),
    Row("isclose", lambda a, b: np.isclose(a, b, atol=1.0), real(2, 3), real(3)),
    Row("real", lambda x: np.real_if_close(x.real) + x.imag, real(3)),
    Row("angle", lambda x: np.angle(x, deg=True), nonzero(4)),
    Row("unwrap", lambda x: np.unwrap(x, axis=0), real(5, 2, low=-9, high=9)),
]
