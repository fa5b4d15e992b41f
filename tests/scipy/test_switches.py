"""Rates that switch abruptly: the derivative of the solution is right, or refused."""

import numpy as np
import pytest
import scipy.integrate
from numpy.testing import assert_allclose
from scipy.special import expit

import autograd_lite as ag
from autograd_lite.scipy import integrate

START = [2.0, 1.0]


def with_friction(force):
    return lambda t, y, p: np.stack([y[1], -2.8 * p * y[0] - 0.3 * force(y[1])])


def driven(force):
    return lambda t, y, p: np.stack([y[1], force(t, p) - y[0]])


def end_of(rate, method="RK45"):
    return lambda p: integrate.solve_ivp(rate, (0, 4), START, method, [4.0], args=(p,)).y.sum()


def differences(rate, tolerance=1e-12, h=2e-3):
    """The slope and the curvature at 1, from SciPy alone."""
    limits = {"rtol": tolerance, "atol": tolerance, "mxstep": 10**6, "hmax": 0.02}
    low, middle, high = [
        scipy.integrate.odeint(rate, START, [0, 4], (p,), tfirst=True, **limits)[-1].sum()
        for p in (1 - h, 1.0, 1 + h)
    ]
    return (high - low) / (2 * h), (high - 2 * middle + low) / h**2


JUMPS = {
    "v / abs(v)": with_friction(lambda v: v / abs(v)),
    "v / sqrt(v * v)": with_friction(lambda v: v / np.sqrt(v * v)),
    "a slight one": with_friction(lambda v: 0.01 * v / np.hypot(v, 0)),
    "arctan2": driven(lambda t, p: np.arctan2(np.sin(p * t), np.cos(p * t))),
    "angle": driven(lambda t, p: np.angle(np.exp(1j * p * t))),
    "on top of a fixed one": driven(lambda t, p: (t > 2 * p) + 5.0 * (t > 2)),
}


@pytest.mark.parametrize("method", ["RK45", "LSODA"])
@pytest.mark.parametrize("rate", JUMPS.values(), ids=JUMPS)
def test_a_jump_that_moves_is_refused_however_it_is_written(rate, method):
    with pytest.raises(RuntimeError, match="rate jumps"):
        ag.grad(end_of(rate, method))(1.0)


def test_so_is_one_that_a_parameter_of_zero_moves():
    with pytest.raises(RuntimeError, match="rate jumps"):
        ag.grad(end_of(driven(lambda t, phase: np.sign(np.sin(t + phase + 0.5)))))(0.0)


@pytest.mark.parametrize("rate", [with_friction(abs), driven(lambda t, p: np.fabs(t - 2 * p))])
def test_a_kink_has_a_slope_and_no_curvature(rate):
    assert_allclose(ag.grad(end_of(rate))(1.0), differences(rate)[0], 1e-3)
    with pytest.raises(RuntimeError, match="has a kink"):
        ag.hessian(end_of(rate))(1.0)


STEEP = {
    "tanh": lambda width: with_friction(lambda v: np.tanh(v / width)),
    "with long tails": lambda width: with_friction(lambda v: v / np.hypot(v, width)),
    "clip": lambda width: with_friction(lambda v: np.clip(v / width, -1, 1)),
    "in time": lambda width: driven(lambda t, p: 0.3 * expit((t - 2 * p) / width)),
}


@pytest.mark.parametrize("method", ["RK45", "LSODA", "BDF"])
@pytest.mark.parametrize("width", [1e-2, 1e-4, 1e-6])
@pytest.mark.parametrize("kind", STEEP)
def test_the_slope_has_the_share_of_a_steep_switch(kind, width, method):
    rate = STEEP[kind](width)
    assert_allclose(ag.grad(end_of(rate, method))(1.0), differences(rate)[0], 1e-3)


@pytest.mark.parametrize("kind", ["tanh", "in time"])
def test_so_has_the_curvature(kind):
    rate = STEEP[kind](1e-4)
    assert_allclose(ag.hessian(end_of(rate))(1.0), differences(rate)[1], 1e-3)


@pytest.mark.parametrize(
    "rate",
    [
        lambda t, y, p: np.stack([y[1], np.sign(np.sin(5 * t)) * y[1] - p * y[0]]),
        lambda t, y, p: np.stack([p * (1 < t < 2) - p * y[0], y[0] - y[1]]),
        lambda t, y, p: np.stack([p * y[1] * expit((t - 2) / 1e-7), -y[0]]),
    ],
)
def test_a_switch_at_a_fixed_time_may_scale_the_state_and_the_parameters(rate):
    found = [derive(end_of(rate))(1.0) for derive in (ag.grad, ag.hessian)]
    assert_allclose(found, differences(rate), 1e-3)


def test_rounding_to_float32_is_no_jump():
    def rate(t, y, p, dtype=np.float32):
        return 20 * (np.tanh((p * y[::-1]).astype(dtype)) / 2 + np.ones(2, dtype) - y.astype(dtype))

    expected = differences(lambda t, y, p: rate(t, y, p, np.float64))[0]
    assert_allclose(ag.grad(end_of(rate))(1.0), expected, 1e-3)


def decay(k, remember):
    kept = set()
    return integrate.odeint(lambda y, t: remember(kept, t) - k * y, 1.0, [0, 4.0])[-1, 0]


@pytest.mark.parametrize("derive", [ag.grad, ag.hessian])
def test_a_function_with_a_latch_is_refused(derive):
    def latch(kept, t):
        kept.update(["on"] * bool(t > 2))
        return len(kept)

    with pytest.raises(RuntimeError, match="remembers its earlier calls"):
        derive(decay)(0.7, latch)


def test_one_with_a_log_is_not():
    slope = ag.grad(decay)(0.7, lambda kept, t: kept.add(float(t)) or 0)
    assert_allclose(slope, -4 * np.exp(-2.8), 1e-5)
