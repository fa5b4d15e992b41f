"""The formulas of the distributions, at loc 0 and scale 1. Each takes x and then the shapes."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..ops.special.defining import special
from ..ops.special.densities import Density, beta_density, gamma_density, student_log_density
from ..ops.special.gamma import rise

Formula = Callable[..., Any]
_LOG_TWO, _LOG_ROOT_TWO_PI = math.log(2), math.log(2 * math.pi) / 2


def _all_positive(*shapes: Any) -> list[Any]:
    return [shape > 0 for shape in shapes]


class Formulas(NamedTuple):
    """They may give anything outside the support. A missing logarithm comes from the two tails."""

    log_density: Formula
    cdf: Formula
    sf: Formula
    logcdf: Formula | None = None
    logsf: Formula | None = None
    ppf: Formula | None = None
    isf: Formula | None = None
    support: Formula = lambda *shapes: (0.0, math.inf)
    conditions: Formula = _all_positive
    mass: Formula | None = None  # if it is discrete


def _symmetric(density: Formula, cdf: Formula, logcdf: Formula | None, ppf: Formula) -> Formulas:
    def mirrored(formula: Formula) -> Formula:
        return lambda x, *shapes: formula(-x, *shapes)

    logsf = None if logcdf is None else mirrored(logcdf)
    line = -math.inf, math.inf
    quantiles = ppf, lambda q, *shapes: -ppf(q, *shapes)
    return Formulas(density, cdf, mirrored(cdf), logcdf, logsf, *quantiles, lambda *shapes: line)


def _discrete(mass: Callable[..., Density], cdf: Formula, sf: Formula, **rest: Any) -> Formulas:
    return Formulas(lambda *x: mass(*x).log(), cdf, sf, mass=lambda *x: mass(*x).value(), **rest)


def _lognormal_log_density(x: Any, s: Any) -> Any:
    log = np.log(x)
    return np.where(x == 0, -np.inf, -0.5 * np.square(log / s) - log - np.log(s) - _LOG_ROOT_TWO_PI)


def _log_choices(n: Any, k: Any) -> Any:
    return rise(n - k + 1, k, order=-1) - special.gammaln(k + 1)


FORMULAS = {
    "norm": _symmetric(
        lambda x: -0.5 * np.square(x) - _LOG_ROOT_TWO_PI,
        special.ndtr,
        special.log_ndtr,
        special.ndtri,
    ),
    "t": _symmetric(
        lambda x, df: student_log_density(df, x),
        lambda x, df: special.stdtr(df, x),
        None,
        lambda q, df: special.stdtrit(df, q),
    ),
    "laplace": _symmetric(
        lambda x: -np.abs(x) - _LOG_TWO,
        lambda x: np.where(x > 0, 1 - np.exp(-x) / 2, np.exp(x) / 2),
        lambda x: np.where(x > 0, np.log1p(-np.exp(-x) / 2), x - _LOG_TWO),
        lambda q: np.where(q > 0.5, -np.log(2 * (1 - q)), np.log(2 * q)),
    ),
    "logistic": _symmetric(
        lambda x: special.log_expit(x) + special.log_expit(-x),
        special.expit,
        special.log_expit,
        special.logit,
    ),
    "cauchy": _symmetric(
        lambda x: -np.log1p(x * x) - math.log(math.pi),
        lambda x: np.arctan2(1.0, -x) / math.pi,
        None,
        lambda q: np.where(q > 0.5, 1 / np.tan(math.pi * (1 - q)), -1 / np.tan(math.pi * q)),
    ),
    "lognorm": Formulas(
        _lognormal_log_density,
        lambda x, s: special.ndtr(np.log(x) / s),
        lambda x, s: special.ndtr(-np.log(x) / s),
        lambda x, s: special.log_ndtr(np.log(x) / s),
        lambda x, s: special.log_ndtr(-np.log(x) / s),
        lambda q, s: np.exp(s * special.ndtri(q)),
        lambda q, s: np.exp(-s * special.ndtri(q)),
    ),
    "gamma": Formulas(
        lambda x, a: gamma_density(a, x).log(),
        lambda x, a: special.gammainc(a, x),
        lambda x, a: special.gammaincc(a, x),
        ppf=lambda q, a: special.gammaincinv(a, q),
        isf=lambda q, a: special.gammainccinv(a, q),
    ),
    "chi2": Formulas(
        lambda x, df: gamma_density(df / 2, x / 2).log() - _LOG_TWO,
        lambda x, df: special.chdtr(df, x),
        lambda x, df: special.chdtrc(df, x),
        ppf=lambda q, df: 2 * special.gammaincinv(df / 2, q),
        isf=lambda q, df: 2 * special.gammainccinv(df / 2, q),
    ),
    "expon": Formulas(
        lambda x: -x,
        lambda x: -np.expm1(-x),
        lambda x: np.exp(-x),
        logsf=lambda x: -x,
        ppf=lambda q: -np.log1p(-q),
        isf=lambda q: -np.log(q),
    ),
    "weibull_min": Formulas(
        lambda x, c: np.log(c) + special.xlogy(c - 1, x) - x**c,
        lambda x, c: -np.expm1(-(x**c)),
        lambda x, c: np.exp(-(x**c)),
        logsf=lambda x, c: -(x**c),
        ppf=lambda q, c: (-np.log1p(-q)) ** (1 / c),
        isf=lambda q, c: (-np.log(q)) ** (1 / c),
    ),
    "beta": Formulas(
        lambda x, a, b: beta_density(a, b, x).log(),
        lambda x, a, b: special.betainc(a, b, x),
        lambda x, a, b: special.betaincc(a, b, x),
        ppf=lambda q, a, b: special.betaincinv(a, b, q),
        isf=lambda q, a, b: special.betainccinv(a, b, q),
        support=lambda a, b: (0.0, 1.0),
    ),
    "uniform": Formulas(
        lambda x: 0 * x,
        lambda x: x,
        lambda x: 1 - x,
        ppf=lambda q: q,
        isf=lambda q: 1 - q,
        support=lambda: (0.0, 1.0),
    ),
    "poisson": _discrete(
        lambda k, mu: Density(-mu - special.gammaln(k + 1), mu, k),
        lambda k, mu: special.gammaincc(k + 1, mu) + 0 * k,  # older SciPy drops a NaN at mu = 0
        lambda k, mu: special.gammainc(k + 1, mu) + 0 * k,
        conditions=lambda mu: [mu >= 0],
    ),
    "bernoulli": _discrete(
        lambda k, p: Density(0.0, p, k, 1 - k),
        lambda k, p: 1 - p + 0 * k,
        lambda k, p: p + 0 * k,
        support=lambda p: (0.0, 1.0),
        conditions=lambda p: [p >= 0, p <= 1],
    ),
    "binom": _discrete(
        lambda k, n, p: Density(_log_choices(n, k), p, k, n - k),
        lambda k, n, p: special.betaincc(k + 1, n - k, p),
        lambda k, n, p: special.betainc(k + 1, n - k, p),
        support=lambda n, p: (0.0, n),
        conditions=lambda n, p: [n >= 0, n == np.floor(n), p >= 0, p <= 1],
    ),
    "nbinom": _discrete(
        lambda k, n, p: Density(rise(n, k, order=-1) - special.gammaln(k + 1), p, n, k),
        lambda k, n, p: special.betainc(n, k + 1, p),
        lambda k, n, p: special.betaincc(n, k + 1, p),
        conditions=lambda n, p: [n > 0, p > 0, p <= 1],
    ),
}
