"""NumPy's elementwise functions on vectors, by name and by the kind of their arguments."""

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from ...program.operations import DType
from .. import borrowed
from ..passes.costs import BORROWED
from .builder import ADDRESS, INDEX, Function, Pointer, Vector, type_name
from .elementary import VECTORISED, exp, in_whole_registers, libm, log1p, tanh_slope

Emitter = Callable[..., Vector]
_MOST_INLINED = 48  # copies of long functions in one module; more would make compiling slow


def _extreme(beats: Callable[[Vector, Vector], Vector], keeps_nan: bool) -> Emitter:
    def emit(a: Vector, b: Vector) -> Vector:
        return (b.not_equal(b) if keeps_nan else a.not_equal(a)).select(b, beats(b, a).select(b, a))

    return emit


def _sign(x: Vector) -> Vector:
    return (x > 0).select(1, (x < 0).select(-1, x.equal(0).select(0, x)))


def _divmod(a: Vector, b: Vector) -> tuple[Vector, Vector]:
    """As in Python, the remainder takes the divisor's sign."""
    floating, by_zero = a.dtype.kind == "f", b.equal(0)
    if floating:
        rest = apply("fmod", [a, b], a.dtype)
        whole = ((a - rest) / b).intrinsic("rint")
    else:  # the processor traps on x / 0 and on the least integer / -1
        negates = b.equal(-1) & (a.dtype.kind == "i")
        safe = (by_zero | negates).select(1, b)
        whole, rest = negates.select(-a, a / safe), a % safe
    wrong_side = rest.not_equal(0) & (rest < 0).not_equal(b < 0)
    whole, rest = wrong_side.select(whole - 1, whole), wrong_side.select(rest + b, rest)
    if floating:
        whole = by_zero.select(a / b, whole.intrinsic("copysign", a / b))
        return whole, rest.intrinsic("copysign", b)
    return by_zero.select(0, whole), rest


def _shift(move: Callable[[Vector, Vector | int], Vector]) -> Emitter:
    def emit(a: Vector, b: Vector) -> Vector:
        width = 8 * a.dtype.itemsize
        return ((b >= 0) & (b < width)).select(move(a, b), move(move(a, width - 1), 1))

    return emit


def _logaddexp(a: Vector, b: Vector, binary: bool = False) -> Vector:
    gap = a.equal(b).select(0, (a - b).intrinsic("fabs"))  # equal infinities have no difference
    rise = log1p(_borrowed("exp2", -gap)) / math.log(2) if binary else log1p(exp(-gap))
    return (a > b).select(a, b) + rise


def _borrowed(name: str, *args: Vector) -> Vector:
    """By NumPy's loop, which on some processors is ten times as quick as the C library."""
    code, dtype, lanes = args[0].code, args[0].dtype, args[0].lanes
    loop = borrowed.ufunc_loop(name, dtype) if lanes > 2 else None
    if loop is None:
        return libm(name.replace("arc", "a"), *args)
    # With a gap after each, since NumPy may take arrays that touch to overlap, and go slowly.
    places = [Pointer(code.allocate(type_name(dtype), lanes + 2), dtype) for _ in (*args, None)]
    for place, arg in zip(places, args, strict=False):
        place.store(arg)

    def table(*words: Vector) -> Vector:
        start = Pointer(code.allocate("i64", len(words)), INDEX)
        for number, word in enumerate(words):
            (start + number).store(word)
        return start.address

    strides = table(*[code.index(dtype.itemsize)] * len(places))
    arrays, nothing = table(*[place.address for place in places]), code.constant(0, ADDRESS)
    code.call(loop, [arrays, table(code.index(lanes)), strides, nothing])
    return places[-1].load(lanes)


def _intrinsic(name: str) -> Emitter:
    return lambda x, *others: x.intrinsic(name, *others)


_ANY_KIND: dict[str, Emitter] = {
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": Vector.equal,
    "not_equal": Vector.not_equal,
    "maximum": _extreme(operator.gt, keeps_nan=True),
    "minimum": _extreme(operator.lt, keeps_nan=True),
    "fmax": _extreme(operator.gt, keeps_nan=False),
    "fmin": _extreme(operator.lt, keeps_nan=False),
    "isnan": lambda x: x.not_equal(x),
}
_NUMBER: dict[str, Emitter] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "sign": _sign,
    "floor_divide": lambda a, b: _divmod(a, b)[0],
    "remainder": lambda a, b: _divmod(a, b)[1],
    "conjugate": lambda x: x,
}
_BITS: dict[str, Emitter] = {
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "absolute": lambda x: (x < 0).select(-x, x),
    "isinf": lambda x: x.not_equal(x),
    "isfinite": lambda x: x.equal(x),
    **dict.fromkeys(("floor", "ceil", "trunc"), lambda x: x),
}
_LOGIC: dict[str, Emitter] = {
    **dict.fromkeys(("logical_and", "multiply"), operator.and_),
    **dict.fromkeys(("logical_or", "add"), operator.or_),
    "logical_xor": operator.xor,
    "logical_not": operator.invert,
}
_SHIFTS = {"left_shift": _shift(operator.lshift), "right_shift": _shift(operator.rshift)}
_FLOAT: dict[str, Emitter] = {
    **{name: _intrinsic(name) for name in ("fabs", "floor", "ceil", "trunc", "rint", "copysign")},
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
    "absolute": _intrinsic("fabs"),
    "sqrt": in_whole_registers(_intrinsic("sqrt")),
    "divide": operator.truediv,
    "reciprocal": lambda x: x.like(1) / x,
    "isinf": lambda x: x.intrinsic("fabs").equal(math.inf),
    "isfinite": lambda x: x.intrinsic("fabs") < math.inf,
    "signbit": lambda x: x.view(f"i{x.dtype.itemsize}") < 0,
    "heaviside": lambda x, at_zero: x.equal(0).select(at_zero, (x < 0).select(0, _sign(x))),
}
_LONG: dict[str, Emitter] = {  # each becomes a function in the module
    **VECTORISED,
    **{name: functools.partial(_borrowed, name) for name in BORROWED},
    "logaddexp": _logaddexp,
    "logaddexp2": functools.partial(_logaddexp, binary=True),
}
_CALLED = {**_LONG, "tanh_slope": tanh_slope}
# These also take integers, in which a fusion keeps its totals of booleans.
_TRUTHS: dict[str, Emitter] = {"logical_and": operator.and_, "logical_or": operator.or_}
_INTEGER = _ANY_KIND | _NUMBER | _BITS | _SHIFTS
EMITTERS = {
    "f": _ANY_KIND | _NUMBER | _FLOAT | _LONG,
    "i": _INTEGER,
    "u": _INTEGER,
    "b": _ANY_KIND | _BITS | _LOGIC,
}


def apply(name: str, args: list[Vector], dtype: DType) -> Vector:
    if name in ("cast", "copy"):
        return args[0].astype(dtype)
    if name == "where":
        return args[0].select(args[1], args[2])
    if name in _TRUTHS:
        return _TRUTHS[name](*args)
    if name not in _CALLED:
        return EMITTERS[args[0].dtype.kind][name](*args)

    code, lanes = args[0].code, args[0].lanes
    code.module.inlined_calls += 1
    inline = code.module.inlined_calls <= _MOST_INLINED
    key = name, dtype, lanes, inline
    if key not in code.module.defined:
        function = Function(code.module, [(dtype, lanes)] * len(args))
        function.ret(_CALLED[name](*function.parameters))
        code.module.defined[key] = function.define(inline=inline)
    return code.call(code.module.defined[key], args, dtype, lanes)


def identity(combine: str, dtype: DType) -> float:
    """The value that `combine` ignores."""
    if combine not in ("maximum", "minimum"):
        return int(getattr(np, combine).identity)
    if dtype.kind == "b":
        return combine == "minimum"
    least, most = (
        (-math.inf, math.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )
    return least if combine == "maximum" else most
