"""The incomplete gamma and beta functions, their inverses, and distributions made of them.

Each is the integral of a density up to x. So a derivative in the shape parameters is the integral
of the density's derivative: the mass of a tail, which SciPy has, times a mean over that tail.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core import Primitive, Selected, implements
from ..matrices import possibly
from .defining import Formula, helper, special, ufunc, unless_infinite
from .densities import Density, beta_density, gamma_density, student_log_density
from .gamma import polygamma, rise

Orders = tuple[int, ...]  # how often each shape parameter is differentiated

_NODES, _WEIGHTS = special.roots_legendre(64)
_NEGLIGIBLE = 48.0  # a fall of the density's logarithm
_AT_ONCE = 1024  # elements, each with a value for every node


class _Family(NamedTuple):
    """A density that is proportional to exp(Σ shape * log), with a log of x for each shape.

    `walk(step, *shapes, x)` gives those logs, and how far the log of the density has fallen, after
    a step along an axis on which that log is concave and the support is the whole line.
    """

    lower: np.ufunc
    upper: np.ufunc
    density: Callable[..., Density]
    logs: Callable[[Any], list[Any]]
    cumulant: Formula  # a derivative of the log of the normalising constant
    mode: Formula
    walk: Formula


def _beta_cumulant(orders: Orders, a: Any, b: Any) -> Any:
    if all(orders):
        return -polygamma(a + b, sum(orders) - 1)
    return -rise(*((a, b) if orders[0] else (b, a)), order=sum(orders) - 1)


def _beta_walk(step: Any, a: Any, b: Any, x: Any) -> Any:
    odds = special.logit(x) + step
    common = np.log1p(np.exp(-np.abs(odds)))
    logs = [np.minimum(odds, 0) - common, np.minimum(-odds, 0) - common]
    return logs, a * (np.log(x) - logs[0]) + b * (np.log1p(-x) - logs[1])


_GAMMA = _Family(
    special.gammainc,
    special.gammaincc,
    gamma_density,
    lambda x: [np.log(x)],
    lambda orders, a: polygamma(a, orders[0] - 1),
    lambda a: a,
    lambda step, a, x: ([np.log(x) + step], x * np.expm1(step) - a * step),
)
_BETA = _Family(
    special.betainc,
    special.betaincc,
    beta_density,
    lambda x: [np.log(x), np.log1p(-x)],
    _beta_cumulant,
    lambda a, b: a / (a + b),
    _beta_walk,
)
_FAMILIES = {1: _GAMMA, 2: _BETA}  # by the number of shapes


def _plus(orders: Orders, position: int, change: int = 1) -> Orders:
    return tuple([n + change * (i == position) for i, n in enumerate(orders)])


def _over_density(orders: Orders, shapes: Sequence[Any], logs: Sequence[Any]) -> Any:
    """A derivative of the density over the density, by Leibniz's rule on f' = f (log f)'."""

    @functools.cache
    def of_log(orders: Orders) -> Any:
        own = logs[orders.index(1)] if sum(orders) == 1 else 0.0
        return own - _FAMILIES[len(shapes)].cumulant(orders, *shapes)

    @functools.cache
    def ratio(orders: Orders) -> Any:
        if not any(orders):
            return 1.0
        position = orders.index(max(orders))
        rest = _plus(orders, position, -1)
        return sum(
            math.prod(map(math.comb, rest, part))
            * of_log(_plus(part, position))
            * ratio(tuple([n - k for n, k in zip(rest, part, strict=True)]))
            for part in itertools.product(*[range(n + 1) for n in rest])
        )

    return ratio(orders)


def _integrate_tail(*columns: Any, orders: Orders) -> Any:
    """Away from the mode the density only falls, so nothing cancels however far out x is."""
    family, (*shapes, x) = _FAMILIES[len(orders)], columns
    upper = x > family.mode(*shapes)
    direction, log_length = np.where(upper, 1.0, -1.0), np.zeros(x.shape)
    for jump in 32.0 / 2 ** np.arange(12):  # bisect for the length that holds all of the mass
        fall = family.walk(direction * np.exp(log_length), *columns)[1]
        log_length += np.where(fall < _NEGLIGIBLE, jump, -jump)
    # Space the nodes in log(1 + step), since a small shape gives a bend and then a long slope.
    spaced = np.log1p(np.exp(log_length + jump)) * (_NODES + 1) / 2
    logs, fall = family.walk(direction * np.expm1(spaced), *columns)
    weights = _WEIGHTS * np.exp(spaced - fall)
    mean = np.vecdot(weights, _over_density(orders, shapes, logs))[:, None]
    mass = np.where(upper, family.upper(*columns), family.lower(*columns))
    return np.where(mass == 0, 0, -direction * mass * mean / weights.sum(1, keepdims=True))


def _derivative_values(*inputs: Any, orders: Orders) -> Any:
    arrays = np.broadcast_arrays(*inputs)
    columns, result = [x.reshape(-1, 1) for x in arrays], np.empty((arrays[0].size, 1))
    for start in range(0, len(result), _AT_ONCE):
        rows = slice(start, start + _AT_ONCE)
        result[rows] = _integrate_tail(*[x[rows] for x in columns], orders=orders)
    return result.reshape(arrays[0].shape)


@np.errstate(divide="ignore", invalid="ignore")
def _slope(position: int, orders: Orders, *inputs: Any) -> Any:
    """Differentiate the lower function `orders` times, and then by the input at `position`."""
    if position < len(orders):
        return _derivative(*inputs, orders=_plus(orders, position))
    family, (*shapes, x) = _FAMILIES[len(orders)], inputs
    density = family.density(*inputs).value()
    if any(orders):
        return np.where(density == 0, 0, density * _over_density(orders, shapes, family.logs(x)))
    return np.where(x == np.inf, 0, density) if family is _GAMMA else density


def _derivative_rule(position: int, g: Any, y: Any, *inputs: Any, orders: Orders) -> Any:
    return g * _slope(position, orders, *inputs)


_derivative: Primitive = helper(
    "incomplete_derivative",
    _derivative_values,
    *[functools.partial(_derivative_rule, position) for position in range(3)],
    composite=False,
)


def _register(
    function: np.ufunc, inverse: np.ufunc, sign: float, slope: Formula, **traits: Any
) -> None:
    """`sign * slope(position, *inputs)` is a derivative of `function`, whose last input is x."""
    last = function.nin - 1

    def rule(position: int, g: Any, y: Any, *inputs: Any) -> Any:
        share = g * sign * slope(position, *inputs)
        return unless_infinite(share, inputs[last]) if position == last else share

    def inverse_rule(position: int, g: Any, x: Any, *inputs: Any) -> Any:
        moved = sign if position == last else -slope(position, *inputs[:last], x)
        with np.errstate(divide="ignore", invalid="ignore"):
            share = g * (moved / slope(last, *inputs[:last], x))
        at_end = (inputs[last] == 0) | (inputs[last] == 1)  # of the support, whatever the shapes
        return (
            Selected(share, np.logical_not(at_end))
            if position < last and possibly(at_end)
            else share
        )

    for target, general in ((function, rule), (inverse, inverse_rule)):
        ufunc(target, *[functools.partial(general, i) for i in range(function.nin)], **traits)


def _first_slope(position: int, *inputs: Any) -> Any:
    return _slope(position, (0,) * (len(inputs) - 1), *inputs)


@np.errstate(invalid="ignore")
def _student_slope(position: int, df: Any, t: Any) -> Any:
    """The lower tail is betainc(df / 2, df / 2, z). Unlike the usual form, it is smooth at 0."""
    density = np.exp(student_log_density(df, t))
    if position == 1:
        return density
    side, root = np.where(t > 0, -1.0, 1.0), np.sqrt(t * t + df)
    z = df / (2 * root * (root - side * t))
    shapes = sum(_derivative(df / 2, df / 2, z, orders=orders) for orders in ((1, 0), (0, 1)))
    return np.where(np.isinf(t) | np.isinf(df), 0, side * shapes / 2 - density * t / (2 * df))


_register(special.gammainc, special.gammaincinv, 1.0, _first_slope, root=-1)
_register(special.gammaincc, special.gammainccinv, -1.0, _first_slope, root=-1)
_register(special.betainc, special.betaincinv, 1.0, _first_slope, root=-1)
_register(special.betaincc, special.betainccinv, -1.0, _first_slope, root=-1)
_register(special.stdtr, special.stdtrit, 1.0, _student_slope)
implements(special.chdtr)(lambda df, x: special.gammainc(np.divide(df, 2), np.divide(x, 2)))
implements(special.chdtrc)(lambda df, x: special.gammaincc(np.divide(df, 2), np.divide(x, 2)))
