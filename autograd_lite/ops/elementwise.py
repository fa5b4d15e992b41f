"""Ufuncs, `where` and casts. In a rule, g is the cotangent and y the result."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.introspect import opt_func_info

from ..core import Primitive, Selected, Tensor, as_operand, implements, masks
from ..core.cotangents import conjugated
from ..core.labels import labelled
from .arguments import as_double, as_dtype, as_mask, covers, mutable
from .families import ELEMENTWISE
from .shapes import layout_of

UFUNCS: dict[np.ufunc, Primitive] = {}


def ufunc(
    function: np.ufunc,
    *rules: Callable[..., Any] | None,
    kind: type[Primitive] = Primitive,
    **traits: Any,
) -> Primitive:
    primitive = kind(function.__name__, function, *rules, family=ELEMENTWISE, **traits)
    UFUNCS[function] = primitive
    implements(function)(primitive.__call__)
    if function.nin == 2:
        implements(function.outer)(lambda a, b: primitive(*_crossed(as_operand(a), as_operand(b))))
    return primitive


def _crossed(a: Any, b: Any) -> tuple[Any, Any]:
    return a.reshape(a.shape + (1,) * b.ndim), b


def fused(name: str, forward: Callable[..., Any], *rules: Callable[..., Any]) -> Primitive:
    """An elementwise operation made of others, for the sake of a shorter or safer rule."""
    return Primitive(name, forward, *rules, family=ELEMENTWISE, composite=True)


def _flat(g: Any, *_: Any) -> Selected:
    """The rule of a piecewise-constant function: zero, whatever slope came before it."""
    return Selected(g, np.False_)


def _share(g: Any, mine: Any, other: Any, chosen: Any) -> Selected:
    """The share of one side of a maximum or minimum. A tie gives each side half."""
    ties = mine == other
    if type(g) is type(ties) is np.ndarray and not np.count_nonzero(ties):
        return Selected(g, chosen)
    return Selected(np.where(ties, g * 0.5, g), chosen)


def _power_base(g: Any, y: Any, x: Any, p: Any) -> Any:
    if isinstance(p, (int, float)):
        p = float(p)
        return _flat(g) if p == 0 else g * p * (x if p == 2 else x ** (p - 1))
    # x**0 is flat, even where x**-1 is infinite. But its slope does change with p.
    flat = (p == 0) & (x == 0) if getattr(p, "requires_grad", False) else p == 0
    p = as_dtype(p, y.dtype)
    return g * p * np.where(flat, 0, x) ** np.where(flat, 1, p - 1)


def _power_exponent(g: Any, y: Any, x: Any, p: Any) -> Any:
    return g * y * np.log(np.where((x == 0) | (y == 0), 1, as_dtype(x, y.dtype)))


def clamp(x: Any, low: Any, high: Any) -> Any:
    if type(x) is np.ndarray and not isinstance(low, Tensor) and not isinstance(high, Tensor):
        return x.clip(low, high)  # several times faster
    return np.minimum(np.maximum(x, low), high)


def over_length(x: Any, length: Any) -> Any:
    """x / length, but 0 for a length of 0, and ±1 if both are infinite."""
    if type(length) is np.ndarray and 0 < length.min(initial=1) <= length.max(initial=1) < np.inf:
        return x / length
    largest = np.finfo(length.dtype).max
    return clamp(x, -largest, largest) / np.where(length == 0, np.inf, length.clip(0, largest))


def _angle_rule(g: Any, leg: Any, other: Any) -> Any:
    length = np.hypot(leg, other)
    return g * over_length(leg, length) / (length + (length == 0))


def _sign_rule(g: Any, y: Any, x: Any) -> Any:
    if x.dtype.kind != "c":
        return _flat(g)
    return (g * y).imag * 1j * np.conjugate(y) / np.where(x == 0, np.inf, abs(x))  # it only turns


def _tanh_rule(g: Any, y: Any, x: Any) -> Any:
    return g * (1 - y * y if x.dtype.kind == "c" else _tanh_slope(x, y))


def _other_leg(x: Any, angle: Any, of_angle: np.ufunc) -> Any:
    """sqrt(1 - x * x). On a branch cut, only the angle says which of the two roots that is."""
    return of_angle(angle) if x.dtype.kind == "c" else np.sqrt((1 - x) * (1 + x))


def _arccosh_rule(g: Any, y: Any, x: Any) -> Any:
    return g / (np.sinh(y) if x.dtype.kind == "c" else np.sqrt(x - 1) * np.sqrt(x + 1))


def _arctan_rule(g: Any, y: Any, x: Any) -> Any:
    with np.errstate(over="ignore"):
        return g / (1 + x * x)


@np.errstate(over="ignore")
def _sigmoid_forward(x: Any) -> Any:
    return 1.0 / (1.0 + np.exp(-x))


def _weight(y: Any, mine: Any, other: Any, scale: float) -> Any:
    """The part of a logaddexp that is due to `mine`. exp(mine - y) would fail for huge values."""
    with np.errstate(over="ignore", invalid="ignore"):
        lead = mine - other if scale == 1 else (mine - other) * scale
    if type(y) is not np.ndarray or np.isinf(y).any():  # two of -inf get 0, and two of inf share
        lead = np.where((mine == other) & np.isinf(y), np.minimum(y, 0), lead)
    return logistic(lead)


@np.errstate(over="ignore", invalid="ignore")
def _sigmoid_slope_forward(x: Any, y: Any) -> Any:
    """y * (1 - y), where 1 - y comes from the exponential, so that it does not round to 0."""
    return np.fmin(np.exp(-x) * y, 1.0) * y


# Without AVX-512, NumPy's cosh is many times slower than its exp.
_COSH_LOOP = opt_func_info("^cosh$").get("cosh", {}).get("ff", {}).get("current", "")
_COSH_IS_FAST = _COSH_LOOP.startswith(("AVX512", "X86_V4"))


@np.errstate(over="ignore")
def _tanh_slope_forward(x: Any, y: Any) -> Any:
    """1 - y * y, likewise."""
    if type(x) is np.ndarray and x.ndim and (_COSH_IS_FAST or x.size < 256):
        cosh = np.cosh(x)
        return np.square(np.divide(1.0, cosh, cosh), cosh)
    root = np.exp(-abs(x))
    root *= 1.0 + abs(y)
    return root * root


# A slope is a function of x alone. It is given y, the value at x, only to save work.
logistic: Primitive = fused("sigmoid", _sigmoid_forward, lambda g, y, x: g * _sigmoid_slope(x, y))
_sigmoid_slope: Primitive = fused(
    "sigmoid_slope", _sigmoid_slope_forward, lambda g, slope, x, y: g * slope * (1.0 - 2.0 * y)
)
_tanh_slope = fused("tanh_slope", _tanh_slope_forward, lambda g, slope, x, y: g * slope * y * -2.0)
_function: np.ufunc
_LN2, _LN10, _DEGREE = math.log(2), math.log(10), math.pi / 180

ufunc(np.add, lambda g, y, a, b: g, lambda g, y, a, b: g, reads_values=False)
ufunc(np.subtract, lambda g, y, a, b: g, lambda g, y, a, b: -g, reads_values=False)
ufunc(np.multiply, lambda g, y, a, b: g * b, lambda g, y, a, b: g * a)
ufunc(np.divide, lambda g, y, a, b: g / b, lambda g, y, a, b: -(g / b) * y)
ufunc(np.remainder, lambda g, y, a, b: g, lambda g, y, a, b: -g * (a // b))
ufunc(np.fmod, lambda g, y, a, b: g, lambda g, y, a, b: g * np.rint((y - a) / b))
ufunc(np.power, _power_base, _power_exponent)
ufunc(np.negative, lambda g, y, x: -g)
ufunc(np.positive, lambda g, y, x: g)
ufunc(np.conjugate, lambda g, y, x: conjugated(g), reads_values=False)
ufunc(np.copysign, lambda g, y, a, b: g * np.sign(a) * np.sign(y), _flat)
ufunc(np.nextafter, lambda g, y, a, b: g, _flat)
ufunc(np.heaviside, _flat, lambda g, y, a, b: Selected(g, as_operand(a) == 0))
ufunc(np.ldexp, lambda g, y, x, n: np.ldexp(g, n), None)
ufunc(np.reciprocal, lambda g, y, x: -g * y * y)
ufunc(np.square, lambda g, y, x: g * 2.0 * x)
ufunc(np.sqrt, lambda g, y, x: g / (2.0 * y))
ufunc(np.cbrt, lambda g, y, x: g / (3 * y * y))
ufunc(np.exp, lambda g, y, x: g * y)
ufunc(np.exp2, lambda g, y, x: g * _LN2 * y)
ufunc(np.expm1, lambda g, y, x: g * np.exp(x))
ufunc(np.log, lambda g, y, x: g / x)
ufunc(np.log2, lambda g, y, x: g / _LN2 / x)
ufunc(np.log10, lambda g, y, x: g / _LN10 / x)
ufunc(np.log1p, lambda g, y, x: g / (1.0 + x))
ufunc(np.sin, lambda g, y, x: g * np.cos(x))
ufunc(np.cos, lambda g, y, x: -np.sin(x) * g)
ufunc(np.tan, lambda g, y, x: g * (1 + y * y))
ufunc(np.arcsin, lambda g, y, x: g / _other_leg(x, y, np.cos))
ufunc(np.arccos, lambda g, y, x: -g / _other_leg(x, y, np.sin))
ufunc(np.arctan, _arctan_rule)
ufunc(np.arctan2, lambda g, y, a, b: _angle_rule(g, b, a), lambda g, y, a, b: _angle_rule(-g, a, b))
ufunc(np.sinh, lambda g, y, x: g * np.cosh(x))
ufunc(np.cosh, lambda g, y, x: g * np.sinh(x))
ufunc(np.tanh, _tanh_rule)
ufunc(np.sign, _sign_rule)
ufunc(np.arcsinh, lambda g, y, x: g / np.cosh(y))
ufunc(np.arccosh, _arccosh_rule)
ufunc(np.arctanh, lambda g, y, x: g / ((1 - x) * (1 + x)))
for _function in (np.deg2rad, np.radians):
    ufunc(_function, lambda g, y, x: g * _DEGREE)
for _function in (np.rad2deg, np.degrees):
    ufunc(_function, lambda g, y, x: g / _DEGREE)
for _function, _scale in ((np.logaddexp, 1.0), (np.logaddexp2, _LN2)):
    ufunc(
        _function,
        lambda g, y, a, b, scale=_scale: g * _weight(y, a, b, scale),
        lambda g, y, a, b, scale=_scale: g * _weight(y, b, a, scale),
    )
for _function in (np.maximum, np.minimum):  # a NaN wins
    ufunc(
        _function,
        lambda g, y, a, b: _share(g, a, b, (a == y) | (a != a)),
        lambda g, y, a, b: _share(g, b, a, (b == y) | (b != b)),
    )
for _function in (np.fmax, np.fmin):  # a NaN loses
    ufunc(
        _function,
        lambda g, y, a, b: _share(g, a, b, a == y),
        lambda g, y, a, b: _share(g, b, a, b == y),
    )
for _steps in (np.floor, np.ceil, np.rint, np.trunc, np.spacing, np.floor_divide):
    ufunc(_steps, *[_flat] * _steps.nin)
for _discrete in (
    *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
    *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert, np.left_shift, np.right_shift),
    *(np.isnan, np.isinf, np.isfinite, np.signbit, np.gcd, np.lcm, np.bitwise_count),
):
    ufunc(_discrete)

where = Primitive(
    "where",
    np.where,
    None,
    lambda g, y, condition, a, b: Selected(g, condition, reach=condition),
    lambda g, y, condition, a, b: Selected(g, (otherwise := ~condition), reach=otherwise),
    family=ELEMENTWISE,
)
cast = Primitive(
    "cast",
    lambda x, dtype, order="K": np.array(x, dtype, order=order),
    lambda g, y, x, **_: g,
    family=ELEMENTWISE._replace(masks=masks.by_the_rules),
    reads_values=False,
)
detach: Primitive = Primitive("detach", lambda x: x, family=ELEMENTWISE)


@implements(np.where)
def _where(condition: Any, *branches: Any) -> Any:
    if len(branches) == 1:
        raise ValueError("np.where takes a condition with two branches or with none, not one.")
    return mutable(where(as_mask(condition), *branches)) if branches else np.nonzero(condition)


@implements(np.astype)
def astype(
    x: Any,
    dtype: Any,
    order: str = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
    *,
    device: Any = None,
) -> Any:
    if order not in ("K", "C", "F", "A", None) or device not in (None, "cpu"):
        raise ValueError(f"NumPy has no order={order!r} on device={device!r}.")
    if casting != "unsafe" and not np.can_cast(x.dtype, dtype, casting):
        raise TypeError(f"Cannot cast {x.dtype} to {np.dtype(dtype)} with casting={casting!r}.")
    if not isinstance(x, Tensor):
        return np.array(x, dtype)
    if not copy and x.dtype == dtype and (order not in ("C", "F") or layout_of(x).flags[order]):
        return x
    kept = order in ("K", None) or x.ndim < 2 or (order == "C" and x._array.flags.c_contiguous)
    result = cast(x, dtype=np.dtype(dtype), **({} if kept else {"order": order}))
    result._is_scalar = x._is_scalar
    return result


@covers(np.copy)
def _copy(a: Any, order: str = "K") -> Any:
    return mutable(astype(a, a.dtype, order))


@implements(np.float_power)
def _float_power(a: Any, b: Any) -> Any:
    return labelled(np.power(as_double(a), b), (a, b))
