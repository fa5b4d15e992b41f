"""Ufuncs, `where` and casts. In a rule, g is the cotangent and y the result."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import Primitive, Selected, as_operand, implements
from ..core.cotangents import keep


def ufunc(function: np.ufunc, *rules: Callable[..., Any] | None, **traits: bool) -> Primitive:
    primitive = Primitive(function.__name__, function, *rules, elementwise=True, **traits)
    implements(function)(primitive.__call__)
    return primitive


def _share(g: Any, y: Any, mine: Any, other: Any) -> Any:
    """The cotangent for one side of a maximum or minimum. Ties share evenly."""
    return Selected(np.where(mine == other, g * 0.5, g), (mine == y) | (mine != mine))


def _power_base(g: Any, y: Any, x: Any, p: Any) -> Any:
    if isinstance(p, int | float):
        return np.zeros_like(g) if p == 0 else g * p * (x if p == 2 else x ** (p - 1))
    p = p.astype(y.dtype)
    return g * p * x ** np.where((p == 0) & (x == 0), 1, p - 1)  # x**0 is flat, even at 0


def _power_exponent(g: Any, y: Any, x: Any, p: Any) -> Any:
    return g * y * np.log(np.where(x == 0, 1, x).astype(y.dtype))


ufunc(np.add, lambda g, y, a, b: g, lambda g, y, a, b: g, reads_inputs=False)
ufunc(np.subtract, lambda g, y, a, b: g, lambda g, y, a, b: -g, reads_inputs=False)
ufunc(np.multiply, lambda g, y, a, b: g * b, lambda g, y, a, b: g * a)
ufunc(np.divide, lambda g, y, a, b: g / b, lambda g, y, a, b: -(g / b) * y)
ufunc(np.power, _power_base, _power_exponent)
ufunc(np.negative, lambda g, y, x: -g)
ufunc(np.positive, lambda g, y, x: g)
ufunc(np.absolute, lambda g, y, x: g * np.sign(x))
ufunc(np.square, lambda g, y, x: g * 2 * x)
ufunc(np.sqrt, lambda g, y, x: g / (2 * y))
ufunc(np.exp, lambda g, y, x: g * y)
ufunc(np.log, lambda g, y, x: g / x)
ufunc(np.log1p, lambda g, y, x: g / (1 + x))
ufunc(np.sin, lambda g, y, x: g * np.cos(x))
ufunc(np.cos, lambda g, y, x: -g * np.sin(x))
ufunc(np.tanh, lambda g, y, x: g * (1 - y * y))
for _extreme in (np.maximum, np.minimum):
    ufunc(_extreme, lambda g, y, a, b: _share(g, y, a, b), lambda g, y, a, b: _share(g, y, b, a))

for _flat in (
    *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
    *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert, np.left_shift, np.right_shift),
    *(np.isnan, np.isinf, np.isfinite, np.sign),
):
    ufunc(_flat)

where = Primitive(
    "where",
    np.where,
    None,
    lambda g, y, condition, a, b: Selected(g, condition),
    lambda g, y, condition, a, b: Selected(g, ~condition),
    elementwise=True,
)
cast = Primitive(
    "cast", lambda x, dtype: np.array(x, dtype), lambda g, y, x, dtype: g, elementwise=True
)
detach = Primitive("detach", lambda x: x, elementwise=True)
implements("detach")(detach)


@implements(np.where)
def _where(condition: Any, x: Any, y: Any) -> Any:
    condition = as_operand(condition)
    return where(condition if condition.dtype == bool else condition != 0, x, y)


@implements(np.astype)
def astype(x: Any, dtype: Any, *, copy: bool = True) -> Any:
    return cast(x, dtype=np.dtype(dtype))


@implements(np.copy)
def _copy(a: Any, order: str = "K") -> Any:
    return cast(a, dtype=a.dtype)


__all__ = ["astype", "cast", "detach", "keep", "ufunc", "where"]
