"""Finite differences need far tighter tolerances than the solvers' defaults."""

import numpy as np

from autograd_lite.scipy import integrate, optimize

from .row import positive, real
from .special import real_row

TIGHT = {"rtol": 1e-12, "atol": 1e-12}


def double(*arrays):
    return [x.astype(float) for x in arrays]


def logistic_growth(y, t, rate):
    return rate * y * (1 - y)


def odeint(y0, rate):
    return integrate.odeint(logistic_growth, y0, [0, 0.1], tuple(double(rate)), **TIGHT)


def solve_ivp(rate):
    args = double(rate)
    return integrate.solve_ivp(
        lambda t, y, k: k * t - y, (0, 0.3), [1], "DOP853", [0.2], args=args, **TIGHT
    ).y


def brentq(c):
    return optimize.brentq(lambda x, c: x**3 + x - c, -3, 3, tuple(double(c)), xtol=1e-15)


def fsolve(c):
    def residual(x, c):
        return [3 * x[0] + np.sin(x[1]) - c[0], 3 * x[1] + np.tanh(x[0] * c[1]) - 1]

    return optimize.fsolve(residual, [0, 0], tuple(double(c)), xtol=1e-12)


ROWS = [
    real_row("odeint", odeint, positive(1), positive()),
    real_row("solve_ivp", solve_ivp, real()),
    real_row("brentq", lambda c: brentq(c) + np.float64(0), real()),
    real_row("fsolve", fsolve, real(2, low=-1, high=1)),
]
