"""Differential equations and roots, against closed forms."""

from functools import partial

import numpy as np
import pytest
import scipy.integrate
from numpy.testing import assert_allclose

import autograd_lite as ag
from autograd_lite.scipy import integrate, linalg, optimize

MATRIX = np.array([[-0.5, 2.0], [-1.0, -0.2]])
TIMES = np.array([0.2, 0.5, 0.5, 1.4])
TIGHT = {"rtol": 1e-10, "atol": 1e-10}


def exact(y0, a, times):
    return linalg.expm((times - times[0])[:, None, None] * a) @ y0


def by_odeint(y0, a, times):
    return integrate.odeint(
        lambda t, y, p: p["a"] @ y, y0, times, ({"a": a},), tfirst=True, **TIGHT
    )


def by_solve_ivp(y0, a, times):
    span, once = (times[0], times[-1]), times[[0, 1, 3]]
    solution = integrate.solve_ivp(
        lambda t, y, a: a @ y, span, y0, "DOP853", once, args=[a], **TIGHT
    )
    return solution.y.T[[0, 1, 1, 2]]


@pytest.mark.parametrize("solve", [by_odeint, by_solve_ivp])
@pytest.mark.parametrize("direction", [1, -1])
def test_gradients_in_the_start_the_arguments_and_the_times(solve, direction):
    def gradients(solve):
        def loss(y0, a, times):
            return 1e-12 * np.sum(np.sin(solve(y0, a, times[[0, 1, 1, 3]])))

        return ag.flatten(ag.grad(loss, (0, 1, 2))(np.array([1, 0.5]), MATRIX, direction * TIMES))[
            0
        ]

    assert_allclose(gradients(solve), gradients(exact), 1e-6)


def test_hessians_and_tall_jacobians():
    def derivatives(solve):
        def path(p):
            return np.tile(solve(p[:2], MATRIX * p[2], np.linspace(0, 1, 4) * p[3]), 2)

        p = np.array([1.0, 0.5, 0.8, 1.2])
        return ag.flatten([ag.jacobian(path)(p), ag.hessian(lambda p: path(p).sum())(p)])[0]

    assert_allclose(derivatives(by_odeint), derivatives(exact), 1e-6, 1e-8)


@pytest.mark.parametrize("method", ["LSODA", "BDF", "Radau"])
def test_a_stiff_system_with_the_solvers_own_times(method):
    """Solving for y backwards from the end would blow up here."""

    def end(k):
        def rates(t, y, k):
            return [-k[0] * y[0], k[0] * y[0] - k[1] * y[1]]

        return integrate.solve_ivp(rates, (0, 2), [1, 0], method, args=(k,)).y[1, -1]

    def closed_form(k):
        return k[0] / (k[0] - k[1]) * (np.exp(-2 * k[1]) - np.exp(-2 * k[0]))

    k = np.array([1e4, 0.7])
    assert_allclose(ag.grad(end)(k), ag.grad(closed_form)(k), 1e-4, 1e-10)


def test_the_values_are_scipys_and_the_function_may_branch():
    def dosed(t, y, dose):
        return -y + (dose if t < 1 else 0)

    def solve(dose, solver=integrate.solve_ivp):
        return solver(dosed, (0, 3), [0.0], t_eval=[0.5, 2], args=(dose,), max_step=0.1)

    found, expected = solve(ag.tensor(2.0)), solve(2.0, scipy.integrate.solve_ivp)
    assert found.success and found.y.tolist() == expected.y.tolist()
    assert_allclose(ag.grad(lambda d: solve(d).y[0, 1])(2.0), np.exp(-1) - np.exp(-2), 1e-3)


def test_jit_never_keeps_what_the_function_closes_over():
    @ag.jit(strict=True)
    @ag.grad
    def slope(y0, k):
        return integrate.odeint(lambda y, t: -k * y, y0, [0, 1])[1, 0]

    for k in np.linspace(0.1, 1, 5):
        assert_allclose(slope(1.0, np.array([k])), np.exp(-k), 1e-6)


@pytest.mark.parametrize("transform", [lambda f: f, ag.jit(strict=True), ag.vmap])
def test_closures_are_differentiated_as_they_were_at_the_call(transform):
    def loss(k):
        total, parameters = 0, {"k": k}

        def rate(y, t, dose):
            return dose - parameters["k"] * y

        for dose in (1.0, 3.0):
            total += integrate.odeint(lambda y, t: rate(y, t, dose), 0, [0, 1])[1, 0]  # noqa: B023
            total += optimize.brentq(partial(rate, t=0, dose=dose), 0, 99)
        return total

    gradient = transform(ag.grad(loss))
    for k in np.array([[0.5], [0.7], [2.0]]):
        k = k if transform is ag.vmap else k[0]
        expected = ag.grad(lambda k: np.sum(4 * (2 - np.exp(-k)) / k))(k)
        assert_allclose(gradient(k), expected, 1e-6)


def test_a_function_may_keep_count_and_call_itself():
    calls, log = 0, []

    def residual(x, c, depth=1):
        nonlocal calls
        calls += 1
        log.append(depth)
        return residual(x, c, 0) if depth else x - 2 * c

    assert ag.grad(lambda c: optimize.brentq(residual, 0, 9, c))(1.0) == 2
    assert calls == len(log) > 4


def test_a_function_that_has_changed_by_backward_is_refused():
    settings, k = {"dose": 1.0}, ag.tensor(0.5, requires_grad=True)
    end = integrate.odeint(lambda y, t: settings["dose"] - k * y, 0, [0, 1])[1, 0]
    root = optimize.brentq(lambda x: settings["dose"] - k * x, 0, 9)
    settings["dose"] = 2.0
    for result in (end, root):
        with pytest.raises(RuntimeError, match="Pass what changes in args="):
            result.backward()


def test_failures_and_options_with_no_rule():
    y0 = ag.tensor([1.0], requires_grad=True)
    with pytest.raises(RuntimeError, match="could not be solved"):
        integrate.solve_ivp(lambda t, y: y * y, (0, 2), y0, t_eval=[2])
    with pytest.raises(ag.UnsupportedError, match="solve_ivp with events="):
        integrate.solve_ivp(lambda t, y: -y, (0, 2), y0, events=lambda t, y: y[0] - 0.5)
    assert integrate.solve_ivp(lambda t, y: -y, (0, 2), y0.detach(), vectorized=True).nfev


def test_dense_output():
    times = np.array([0.5, 1.9, 0.1, 0.5])

    def solution(k, solver=integrate.solve_ivp):
        return solver(lambda t, y: -k * y, (2, 0), [1, 2], dense_output=True, **TIGHT).sol

    expected = solution(0.3, scipy.integrate.solve_ivp)
    for t in (times, 1.0):
        assert_allclose(solution(ag.tensor(0.3))(t).numpy(), expected(t), 1e-13, strict=True)
    slopes = ag.grad(lambda k, t: solution(k)(t)[0], (0, 1))(0.3, 0.5)
    assert_allclose(slopes, np.exp(0.45) * np.array([1.5, -0.3]), 1e-7)


def test_full_output_reports_beside_a_differentiable_result():
    def total(c):
        x, _, status, _ = optimize.fsolve(lambda x: x - c, 0.0, full_output=True)
        root, report = optimize.brentq(lambda x: x - 2 * c, 0, 9, full_output=True)
        ys, info = integrate.odeint(lambda y, t: c, 0, [0, 4], full_output=True)
        assert status == 1 and report.converged and "successful" in info["message"]
        return x[0] + root + ys[1, 0]

    assert_allclose(ag.grad(total)(1.0), 7, 1e-7)


def test_roots_to_the_third_order():
    def root(c):
        return optimize.brentq(lambda x, power, c: x**power - c, 0, c + 1, (2, c))

    assert_allclose(ag.grad(ag.grad(ag.grad(root)))(4.0), 3 / 8 * 4**-2.5, 1e-9)
    solved = ag.jacobian(lambda b: optimize.fsolve(lambda x, b: MATRIX @ x - b, b, b))
    assert_allclose(solved(np.ones(2)), np.linalg.inv(MATRIX))


SWITCHES = {
    "at a time": lambda y, t, p: -y if t < p else -3 * y,
    "at a level": lambda y, t, p: np.where(y > p / 2, -y, -3 * y),
    "step": lambda y, t, p: -y * (1 + np.heaviside(t - p, 0)),
    "sawtooth": lambda y, t, p: -y * (t % p),
    "table": lambda y, t, p: -y * [1, 3, 2][int(t / p)],
}


def end_of(rate):
    return lambda p: integrate.odeint(rate, [1.0], [0.0, 2.0], (p,), **TIGHT)[-1, 0]


@pytest.mark.parametrize("rate", SWITCHES.values(), ids=SWITCHES)
@pytest.mark.parametrize("derive", [ag.grad, ag.hessian, lambda f: ag.jit(ag.grad(f), warn=False)])
def test_a_jump_whose_time_moves_is_refused(rate, derive):
    with pytest.raises(RuntimeError, match=r"jumps at t = 0\.9"):
        derive(end_of(rate))(0.8 if rate is SWITCHES["at a level"] else 0.9)


def test_fixed_jumps_kinks_and_solving_each_piece_are_right():
    fixed = end_of(lambda y, t, p: -p * y if t < 0.5 else -y)
    assert_allclose(ag.grad(fixed)(0.9), -0.5 * np.exp(-0.45 - 1.5), rtol=1e-6)
    kink = end_of(lambda y, t, p: -y * (t - p if t > p else 0 * p))
    assert_allclose(ag.grad(kink)(0.9), 1.1 * np.exp(-(1.1**2) / 2), rtol=1e-6)

    def in_pieces(p):
        middle = integrate.odeint(lambda y, t: -y, [1.0], np.stack([0 * p, p]), **TIGHT)[-1]
        return integrate.odeint(lambda y, t: -3 * y, middle, np.stack([p, 2 + 0 * p]))[-1, 0]

    assert_allclose(ag.grad(in_pieces)(0.9), 2 * np.exp(-0.9 - 3.3), rtol=1e-4)
