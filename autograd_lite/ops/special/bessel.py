"""Bessel functions. The slope of each is a sum of those of the neighbouring orders."""

import math
from typing import Any

import numpy as np

from .defining import Formula, helper, no_rule, special, ufunc


def _neighbours(function: np.ufunc, below: float, above: float) -> Formula:
    """Unlike the recurrences that divide by x, these hold at 0."""

    def rule(g: Any, y: Any, v: Any, x: Any) -> Any:
        v = v + 0.0  # an unsigned 0 would wrap around
        return g * (below * function(v - 1, x) + above * function(v + 1, x))

    return rule


def _scaled_derivative(v: Any, x: Any, order: int, second_kind: bool) -> Any:
    """Of ive or kve. Each order is a second difference, which cancels ever more as x grows."""
    function, sign = (special.kve, -1.0) if second_kind else (special.ive, 1.0)
    values = [function(v + shift, x) for shift in range(-order, order + 1)]
    for _ in range(order):
        triples = zip(values, values[1:], values[2:], strict=False)
        values = [sign * ((a + c) / 2 - np.sign(x) * b) for a, b, c in triples]
    far = np.abs(x) > 30 + 4 * order + v * v / 4
    if not far.any():
        return values[0]
    z, total = np.abs(x), 0.0  # differentiate Hankel's series, term by term
    term = math.sqrt(math.pi / 2) if second_kind else 1 / math.sqrt(2 * math.pi)
    for k in range(30):
        total = total + term * special.poch(k + 0.5, order)
        term = term * -sign * (4 * v * v - (2 * k + 1) ** 2) / (8 * (k + 1) * z)
    parity = np.where(x > 0, 1, np.nan if second_kind else (-1.0) ** (v + order))
    return np.where(far, parity * total * (-1 / z) ** order / np.sqrt(z), values[0])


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
    rule: Formula, of_any_order: list[np.ufunc], zeroth: Any, first: Any, **traits: Any
) -> None:
    for function in of_any_order:
        ufunc(function, no_rule(function.__name__, "v"), rule, root=1, **traits)
    for order, function in enumerate((zeroth, first)):
        ufunc(function, lambda g, y, x, v=float(order): rule(g, y, v, x))


_register(_neighbours(special.jv, 0.5, -0.5), [special.jv], special.j0, special.j1, analytic=True)
_register(
    _neighbours(special.yv, 0.5, -0.5),
    [special.yv, special.yn],
    special.y0,
    special.y1,
    analytic=True,
)
_register(_neighbours(special.iv, 0.5, 0.5), [special.iv], special.i0, special.i1, analytic=True)
_register(
    _neighbours(special.kv, -0.5, -0.5),
    [special.kv, special.kn],
    special.k0,
    special.k1,
    analytic=True,
)
_register(_scaled_rule(False), [special.ive], special.i0e, special.i1e)
_register(_scaled_rule(True), [special.kve], special.k0e, special.k1e)
