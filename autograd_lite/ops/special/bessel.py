"""Bessel functions. The slope of each is a sum of those of the neighbouring orders."""

import functools
import math
from typing import Any

import numpy as np

from ...core import Tensor
from ..activations import horner
from ..elementwise import clamp
from ..matrices import possibly
from .defining import Formula, helper, no_rule, special, ufunc

_NEAR = 30.0  # beyond it, Hankel's series is exact to rounding


def _neighbours(function: np.ufunc, below: float, above: float) -> Formula:
    """Unlike the recurrences that divide by x, these hold at 0."""
    return lambda g, y, v, x: g * (below * function(v - 1.0, x) + above * function(v + 1.0, x))


def _scaled_derivative(v: Any, x: Any, order: int, second_kind: bool, function: Any = None) -> Any:
    """Of ive or kve. Each order is a second difference, which cancels ever more as x grows."""
    function = function or (special.kve if second_kind else special.ive)
    sign = -1.0 if second_kind else 1.0
    values = [function(v + shift, x) for shift in range(-order, order + 1)]
    for _ in range(order):
        triples = zip(values, values[1:], values[2:], strict=False)
        values = [sign * ((a + c) / 2 - np.sign(x) * b) for a, b, c in triples]
    far = np.abs(x) > _NEAR + 4 * order + v * v / 4
    if not possibly(far):
        return values[0]
    inverse, terms = 1 / np.maximum(np.abs(x), _NEAR), []  # Hankel's series, differentiated
    term = math.sqrt(math.pi / 2) if second_kind else 1 / math.sqrt(2 * math.pi)
    for k in range(30):  # scaled, so that no coefficient overflows for a large v
        terms.append(term * float(special.poch(k + 0.5, order)))
        term = term * -sign * (4 * v * v - (2 * k + 1) ** 2) / (8 * (k + 1) * (_NEAR + v * v))
    total = horner(terms[::-1], inverse * (_NEAR + v * v))
    parity = np.where(x > 0, 1.0, np.nan if second_kind else (-1.0) ** (v + order))
    return np.where(far, parity * total * (-inverse) ** order * np.sqrt(inverse), values[0])


def _whole_order(x: Any, v: int, order: int) -> Any:
    """The same for i0e and i1e, which `jit` compiles."""

    def near(v: int, x: Any) -> Any:
        v = abs(v)
        if not isinstance(x, Tensor):
            return (special.i0e, special.i1e)[v](x) if v < 2 else special.ive(v, x)
        x = clamp(x, -99.0, 99.0)
        terms = [1 / (math.factorial(k) * math.factorial(k + v)) for k in range(48 + 4 * order)]
        return horner(terms[::-1], x * x / 4) * (x / 2) ** v * np.exp(-np.abs(x))

    return _scaled_derivative(v, x, order, False, near)


_whole: Any = helper(
    "scaled_bessel_of_whole_order",
    _whole_order,
    lambda g, y, x, v, order: g * _whole(x, v=v, order=order + 1),
)


def _scaled_rule(second_kind: bool) -> Formula:
    return lambda g, y, v, x: g * _scaled(v, x, order=1, second_kind=second_kind)


_scaled: Any = helper(
    "scaled_bessel_derivative",
    _scaled_derivative,
    no_rule("ive or kve", "v"),
    lambda g, y, v, x, order, **kind: g * _scaled(v, x, order=order + 1, **kind),
    composite=False,
)


def _register(
    rule: Formula,
    of_any_order: list[np.ufunc],
    zeroth: Any,
    first: Any,
    sign: int = 0,
    **traits: Any,
) -> None:
    """If there is a `sign`, the slope of `zeroth` is that times `first`."""
    for function in of_any_order:
        ufunc(function, no_rule(function.__name__, "v"), rule, root=1, **traits)
    ufunc(zeroth, lambda g, y, x: g * sign * first(x) if sign else rule(g, y, 0.0, x))
    ufunc(first, lambda g, y, x: rule(g, y, 1.0, x))


_register(
    _neighbours(special.jv, 0.5, -0.5), [special.jv], special.j0, special.j1, -1, analytic=True
)
_register(
    _neighbours(special.yv, 0.5, -0.5),
    [special.yv, special.yn],
    special.y0,
    special.y1,
    -1,
    analytic=True,
)
_register(
    _neighbours(special.kv, -0.5, -0.5),
    [special.kv, special.kn],
    special.k0,
    special.k1,
    -1,
    analytic=True,
)
_register(_scaled_rule(True), [special.kve], special.k0e, special.k1e)

ufunc(special.iv, no_rule("iv", "v"), _neighbours(special.iv, 0.5, 0.5), root=1, analytic=True)
ufunc(special.ive, no_rule("ive", "v"), _scaled_rule(False), root=1)
ufunc(
    special.i0,
    lambda g, y, x: g * special.i1(x),
    native=lambda x: _whole_order(x, 0, 0) * np.exp(np.abs(x)),
)
ufunc(
    special.i1,
    lambda g, y, x: g * (special.i0(x) + special.iv(2.0, x)) / 2,
    native=lambda x: _whole_order(x, 1, 0) * np.exp(np.abs(x)),
)
for _v, _function in enumerate((special.i0e, special.i1e)):
    ufunc(
        _function,
        lambda g, y, x, v=_v: g * _whole(x, v=v, order=1),
        native=functools.partial(_whole_order, v=_v, order=0),
    )
