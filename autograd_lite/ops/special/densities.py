"""The densities that the incomplete gamma and beta functions and the distributions share."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..matrices import possibly
from .defining import special
from .gamma import rise


class Density(NamedTuple):
    """exp(rest) * x**p * (1 - x)**q, or without the last factor if q is None."""

    rest: Any
    x: Any
    p: Any
    q: Any = None

    def log(self) -> Any:
        log = self.rest + special.xlogy(self.p, self.x)
        return log if self.q is None else log + special.xlog1py(self.q, -self.x)

    def value(self) -> Any:
        """Where a base is 0 the logarithm has no slope, but the product may well have one."""
        x, usual = self.x, np.exp(self.log())
        at_end = x == 0 if self.q is None else (x == 0) | (x == 1)
        if not possibly(at_end):
            return usual
        x = np.where(at_end, x, 0.5)  # or its powers might overflow
        product = np.exp(np.minimum(self.rest, math.log(np.finfo(usual.dtype).max) / 2))
        product = product * np.power(x, self.p)
        product = product if self.q is None else product * np.power(1 - x, self.q)
        return np.where(at_end, product, usual)


def gamma_density(a: Any, x: Any) -> Density:
    return Density(-x - special.gammaln(a), x, a - 1.0)


def beta_density(a: Any, b: Any, x: Any) -> Density:
    return Density(-special.betaln(a, b), x, a - 1.0, b - 1.0)


def student_log_density(df: Any, t: Any) -> Any:
    df = np.minimum(df, 1e30)  # which is as good as the normal limit, and gives no inf - inf
    constant = rise(df / 2, 0.5, order=-1) - np.log(df * math.pi) / 2
    return constant - (df + 1) / 2 * np.log1p(t * t / df)
