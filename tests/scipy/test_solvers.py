"""Differential equations and roots, against closed forms."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.integrate
import scipy.interpolate
import scipy.optimize
from numpy.testing import assert_allclose

import autograd_lite as ag
from autograd_lite.scipy import _paths, integrate, linalg, optimize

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

    found, expected = solve(ag.tensor(2.0, True)), solve(2.0, scipy.integrate.solve_ivp)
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


def test_ordinary_functions_keep_their_identity_and_attributes():
    def residual(x, c, law, other):
        return x - c * other.factor if law is circle_and_line else x

    def unused():
        pass

    unused.factor = 3
    slope = ag.grad(lambda c: optimize.brentq(residual, 0, 9, (c, circle_and_line, unused)))
    assert slope(1.0) == 3


def test_a_function_that_has_changed_by_backward_is_refused():
    settings, k = {"dose": 1.0}, ag.tensor(0.5, requires_grad=True)
    end = integrate.odeint(lambda y, t: settings["dose"] - k * y, 0, [0, 1])[1, 0]
    root = optimize.brentq(lambda x: settings["dose"] - k * x, 0, 9)
    settings["dose"] = 2.0
    for result in (end, root):
        with pytest.raises(RuntimeError, match="Pass what changes in args="):
            result.backward()


SOLVES = {  # each is in proportion to a, where f(y, t) is a - k * y
    "odeint": lambda f: integrate.odeint(f, [0.0], [0, 1])[1, 0],
    "solve_ivp": lambda f: integrate.solve_ivp(
        lambda t, y: f(y, t), (0, 1), [0.0], t_eval=[1], **TIGHT
    ).y[0, 0],
    "brentq": lambda f: np.float64(1) * optimize.brentq(lambda x: f(x, 0)[0], 0, 9),
    "newton": lambda f: optimize.newton(lambda x: f(x, 0)[0], 0.0),
    "fsolve": lambda f: optimize.fsolve(f, [0.0], (0,))[0],
}


@pytest.mark.parametrize("solve", SOLVES.values(), ids=SOLVES)
def test_an_ndarray_in_a_closure_may_change_in_place(solve):
    outer = np.ones(1)

    def total(a):
        k, result = np.ones(1), 0
        for _ in range(2):
            result += solve(lambda y, t: a - k * outer * y)  # noqa: B023
            result += solve(lambda y, t, k=k: a - k * y)
            k += 1
        return result

    assert_allclose(ag.grad(total)(0.0), total(1.0), 1e-6)
    compiled = ag.jit(total, strict=True)
    for a in np.arange(6.0):
        outer += a > 3
        assert_allclose(compiled(a), total(a), 1e-6)


@pytest.mark.parametrize("solve", SOLVES.values(), ids=SOLVES)
@pytest.mark.parametrize("through", ["global", "attribute", "library object"])
def test_a_change_that_the_solution_0_hides_is_refused(solve, through):
    model, scope = SimpleNamespace(), {}
    source = {"global": "k", "attribute": "model.k", "library object": "curve(0.5)"}[through]
    rate_for = eval(f"lambda a: lambda y, t: a - {source} * y", scope)

    def total(a):
        result = 0
        for k in (1.0, 2.0):
            model.k = np.array([k])
            curve = scipy.interpolate.make_interp_spline([0, 1], [[k], [k]], 1)
            scope.update(k=model.k, model=model, curve=curve)
            result += solve(rate_for(a))
        return result

    with pytest.raises(RuntimeError, match="Pass what changes in args="):
        ag.grad(total)(0.0)
    compiled = ag.jit(total, warn=False)
    for a in np.arange(4.0):
        assert_allclose(compiled(a), total(a), 1e-6)


def test_a_change_that_shows_only_between_the_times_is_refused():
    model, a = SimpleNamespace(dose=1.0), ag.tensor(0.0, requires_grad=True)
    end = integrate.odeint(lambda y, t: a * model.dose * (1 < t < 2), 0, [0, 3], hmax=0.5)[1, 0]
    model.dose = 2.0
    with pytest.raises(RuntimeError, match="Pass what changes in args="):
        end.backward()


@pytest.mark.parametrize("kind", [dict, pd.Series])
def test_so_is_one_in_options_that_are_unpacked(kind):
    options, a = kind({"dose": 1.0}), ag.tensor(0.0, requires_grad=True)

    def infusion(t, **given):
        return max(given.values()) * (1 < t < 2)

    end = integrate.odeint(lambda y, t: a * infusion(t, **options), 0, [0, 3], hmax=0.5)[1, 0]
    options["dose"] = 2.0
    with pytest.raises(RuntimeError, match="Pass what changes in args="):
        end.backward()


def test_what_the_function_counts_or_does_not_read_may_change():
    model = SimpleNamespace(k=1.0, losses=[], calls=0)

    def total(a):
        def rate(y, t):
            model.calls += 1
            return a * model.k * t

        result = sum(integrate.odeint(rate, 0, [0, end])[1, 0] for end in (1, 1, 2))
        model.losses.append(result.item())
        model.k = np.float64(1)
        return result

    assert_allclose(ag.grad(total)(1.0), 3, 1e-6)
    assert model.calls > 0


CUBE_ROOTS = {
    "secant": lambda f: optimize.newton(f, 2.0),
    "newton": lambda f: optimize.newton(f, 2.0, lambda x: 3 * x * x),
    "report": lambda f: optimize.newton(f, 1.0, x1=3.0, full_output=True)[0],
    "from x0": lambda f: optimize.root_scalar(f, x0=2.0, fprime=lambda x: 3 * x * x).root,
    "bracket": lambda f: optimize.root_scalar(f, bracket=[0, 5], method="toms748").root,
    "both": lambda f: optimize.root_scalar(f, (), "secant", [9, 5], x0=1.0).root,
}


@pytest.mark.parametrize("solve", CUBE_ROOTS.values(), ids=CUBE_ROOTS)
def test_a_scalar_root_has_its_derivatives_also_from_a_warm_start(solve):
    def root(p):
        return solve(lambda x: x**3 - p[0])

    p = np.array([8.0])
    found = *ag.value_and_grad(root)(p), ag.hessian(root)(p)
    assert_allclose(ag.flatten(found)[0], [2, 1 / 12, -1 / 144], 1e-8)


def test_newton_compiles_and_maps_over_what_it_refuses_as_an_array():
    def root(c, start=2.0):
        return optimize.newton(lambda x, c: x**3 - c, start, args=[c])

    c, slopes = np.array([1.0, 8.0]), ag.jit(ag.vmap(ag.grad(root)), strict=True)
    for scale in (1, 2, 3):
        assert_allclose(slopes(scale * c), (scale * c) ** (-2 / 3) / 3)
    with pytest.raises(ag.UnsupportedError, match=r"newton of an array.*ag\.vmap"):
        ag.jacobian(root)(c, c)


SEARCHES = {
    "newton": lambda f: scipy.optimize.newton(f, 2.0, lambda x: 1.0),
    "root_scalar": lambda f: scipy.optimize.root_scalar(f, bracket=[0, 5]).root,
    "bisect": lambda f: optimize.bisect(f, 0, 5),
    "golden": lambda f: optimize.golden(lambda x: f(x) ** 2),
    "brent": lambda f: optimize.brent(lambda x: f(x) ** 2),
    "fminbound": lambda f: optimize.fminbound(lambda x: f(x) ** 2, 0, 5),
    "fixed_point": lambda f: optimize.fixed_point(lambda x: x - f(x) / 2, 1.0),
    "minimize": lambda f: optimize.minimize(lambda x: f(x[0]) ** 2, [1.0]).x[0],
}


@pytest.mark.parametrize("name", SEARCHES)
def test_the_steps_of_a_search_are_not_differentiated(name):
    with pytest.raises(ag.UnsupportedError, match=rf"optimize\.{name}: .* Write .*optimize"):
        ag.grad(lambda p: SEARCHES[name](lambda x: x - p[0]))(np.array([2.0]))
    p = ag.tensor([2.0], requires_grad=True)
    assert_allclose(float(SEARCHES[name](lambda x: (x - p[0]).detach())), 2, 1e-5)


def test_a_minimum_is_differentiated_as_a_root_of_the_gradient():
    def minima(a):
        slope = ag.grad(lambda x: np.sum(x**4 / 4 - a * x))
        return optimize.brentq(slope, 0, 5) + optimize.fsolve(slope, [1.0])[0]

    assert_allclose(ag.grad(minima)(8.0), 2 / 12)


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
        assert_allclose(
            solution(ag.tensor(0.3, requires_grad=True))(t).numpy(), expected(t), 1e-13, strict=True
        )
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


def test_a_parameter_that_is_also_the_end_compiles():
    def total(p):
        return integrate.odeint(lambda y, t: -p[0] * y, p[1], [0, p[0]]).sum()

    gradient, decay = ag.jit(ag.grad(total), strict=True), np.exp(-0.25)
    for _ in range(4):
        assert_allclose(gradient(np.array([0.5, 1.0])), [-decay, 1 + decay], 1e-6)


def test_the_hessian_of_a_pulse_whose_tail_underflows():
    def end(p):
        def rate(y, t):
            return -p[0] * y + p[1] * np.exp(-(((t - 5) / 0.05) ** 2))

        return integrate.odeint(rate, 0.0, [0, 10], hmax=0.02, mxstep=5000)[-1, 0]

    def closed_form(p):
        return p[1] * 0.05 * np.sqrt(np.pi) * np.exp(-5 * p[0] + (0.025 * p[0]) ** 2)

    p = np.array([0.5, 1.0])
    assert_allclose(ag.hessian(end)(p), ag.hessian(closed_form)(p), 1e-5, 1e-9)


def test_a_derivative_that_ends_as_nan_is_refused():
    with np.errstate(all="ignore"), pytest.raises(RuntimeError, match="inf or NaN"):
        ag.grad(end_of(lambda y, t, p: -y * np.sqrt(p * p)))(0.0)


def circle_and_line(a):
    return lambda x: [x[0] ** 2 + x[1] ** 2 - a, x[0] + x[1] - 3]


FAILURES = {
    "no root": lambda a: optimize.fsolve(circle_and_line(a), [1.0, 0.5])[0],
    "no root of one": lambda a: optimize.fsolve(lambda x: x * x + a, 0.7)[0],
    "no root for root": lambda a: optimize.root(circle_and_line(a), [1.0, 0.5]).x[0],
    "pole": lambda a: optimize.brentq(lambda x: np.tan(x * a), 1, 2),
    "jump": lambda a: optimize.brentq(lambda x: x - 1 + np.where(x > a, 1, -1), 0, 2.5),
    "odeint": lambda a: integrate.odeint(lambda y, t: -a * y, 1.0, [0, 9], mxstep=3)[1, 0],
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("solve", FAILURES.values(), ids=FAILURES)
def test_a_failed_solve_has_a_value_but_no_derivative(solve):
    result = solve(ag.tensor(1.0, requires_grad=True))
    for derive in (result.backward, partial(ag.hessian(solve), 1.0)):
        with pytest.raises(ValueError, match="has no derivative"):
            derive()


@pytest.mark.filterwarnings("ignore")
def test_a_failure_is_found_in_compiled_and_mapped_calls_too():
    compiled = ag.jit(ag.grad(FAILURES["no root"]), strict=True)
    for _ in range(4):
        assert_allclose(compiled(np.array(5.0)), 0.5)
    for derive, a in [(compiled, np.array(1.0)), (ag.vmap(compiled), np.array([5.0, 1.0]))]:
        with pytest.raises(ValueError, match="has no derivative"):
            derive(a)


@pytest.mark.filterwarnings("ignore")
def test_true_roots_pass_at_any_scale_and_tolerance():
    for solve, slope in [
        (lambda a: optimize.brentq(lambda x: (x + 1 - a) * np.exp(-x * x), -9, 8), 1),
        (lambda a: optimize.brentq(lambda x: 1e30 * (a - 1e-9 * x), 2e9, 0), 1e9),
        (lambda a: optimize.brentq(lambda x: x**3 - a, 0, 3, xtol=0.01), 1 / 3),
        (lambda a: optimize.fsolve(lambda x: np.sin(x) + 1 - a, [0.3, -0.2])[0], 1),
        (lambda a: optimize.root(lambda x: x**3 - a, [0.8, 2], method="lm").x[1], 1 / 3),
    ]:
        assert_allclose(ag.grad(solve)(1.0), slope, 0.01)


def test_with_nothing_to_follow_the_solvers_are_scipys():
    one = ag.tensor([1.0])
    for method in ("RK45", "BDF", "Radau", "LSODA"):
        expected = scipy.integrate.solve_ivp(lambda t, y: -y, (0, 1), [1.0], method)
        found = integrate.solve_ivp(lambda t, y: -one * y, (0, 1), one, method)
        assert found.nfev == expected.nfev and found.y.tolist() == expected.y.tolist()
    assert not integrate.solve_ivp(lambda t, y: y * y, (0, 2), one).success
    assert_allclose(integrate.odeint(lambda y, t: one, one, np.r_[0, 2] * one)[1], 3)
    assert_allclose(optimize.fsolve(lambda x, c: x - 2 * c, one, (one,)), 2)
    assert_allclose(optimize.root(lambda x: x - 2 * one, one).x, 2)
    assert_allclose(optimize.brentq(lambda x: x - one[0], 0, 3 * one[0]), 1)


def test_a_refusal_names_the_option_also_for_a_closure():
    w = ag.tensor(1.0, requires_grad=True)
    with pytest.raises(ag.UnsupportedError, match="solve_ivp with events="):
        integrate.solve_ivp(lambda t, y: -w * y, (0, 1), [1.0], events=lambda t, y: y[0] - 0.5)


@pytest.mark.parametrize("vectorized", [False, True])
def test_complex_states_and_parameters(vectorized):
    def state(p, solver=integrate.solve_ivp):
        h = p[0] * np.array([[0, 1j], [-1j, 0]]) + p[1] * np.diag([1, -1])
        start = np.array([1, 1j]) * p[1]
        return solver(lambda t, y: -1j * h @ y, (0, 1), start, t_eval=[1], vectorized=vectorized).y

    def exactly(p):
        h = p[0] * np.array([[0, 1j], [-1j, 0]]) + p[1] * np.diag([1, -1])
        return linalg.expm(-1j * h) @ np.array([[1], [1j]]) * p[1]

    p = np.array([0.7, 1.2])
    found = state(ag.tensor(p, requires_grad=True)).numpy()
    assert_allclose(found, state(p, scipy.integrate.solve_ivp), 1e-13, strict=True)
    for derive in (
        ag.jacobian,
        lambda f: ag.jit(ag.hessian(lambda p: f(p).imag[0, 0]), strict=True),
    ):
        assert_allclose(derive(state)(p), derive(exactly)(p), 1e-4)


def test_a_jacobian_may_close_over_tensors_too():
    def total(k):
        end = integrate.odeint(
            lambda y, t: -1e4 * k * (y - k), 0.0, [0, 2], Dfun=lambda y, t: [[-1e4 * k]]
        )
        root = optimize.fsolve(lambda x: k * x - 1, 1.0, fprime=lambda x: [[k]])
        return end[1, 0] + root[0]

    gradient = ag.jit(ag.grad(total), strict=True)
    for k in np.linspace(0.5, 3, 4):
        assert_allclose(gradient(k), 1 - 1 / k**2, 1e-5)


def test_the_same_source_may_be_run_twice_as_in_a_notebook():
    for _ in range(2):
        solve = eval("lambda k: optimize.brentq(lambda x: x - 2 * k, 0, 9)")
        assert ag.jit(ag.grad(solve), strict=True)(1.0) == 2


def test_derivatives_stop_at_critical_times():
    def end(k):
        def rate(y, t):
            return -k * y + (5 <= t <= 5.1)

        return integrate.odeint(rate, [0.0], [0, 5, 5.1, 8], tcrit=[5, 5.1])[-1, 0]

    def exactly(k):
        return (np.exp(-2.9 * k) - np.exp(-3 * k)) / k

    for derive in (ag.grad, ag.hessian):
        assert_allclose(derive(end)(0.6), derive(exactly)(0.6), rtol=1e-4)


@pytest.mark.parametrize(
    ("method", "derive"),
    [(None, ag.grad), ("BDF", ag.grad), ("RK45", ag.grad), ("RK45", ag.hessian)],
)
def test_derivatives_see_each_pulse_that_the_solution_would(method, derive):
    """A wave holds the user's solve to short steps. Nothing warns the adjoint of the pulse."""

    def rate(t, y, p):
        return np.stack([-p[0] * y[0] + p[1] * np.exp(-(((t - 0.4) / 0.01) ** 2)), np.cos(40 * t)])

    def end(p):
        if method is None:
            return integrate.odeint(rate, [1, 0], [0, 2], (p,), tfirst=True, mxstep=9999)[-1, 0]
        return integrate.solve_ivp(rate, (0, 2), [1, 0], method, [2], args=(p,), rtol=1e-5).y[0, -1]

    def closed_form(p):
        pulse = 0.01 * np.sqrt(np.pi) * np.exp(-1.6 * p[0] + (0.005 * p[0]) ** 2)
        return np.exp(-2 * p[0]) + p[1] * pulse

    p = np.array([0.3, 0.0])
    assert_allclose(derive(end)(p), derive(closed_form)(p), 1e-3, 1e-9)


def test_the_hessian_is_refused_at_a_kink_whose_time_moves():
    end = end_of(lambda y, t, p: -np.maximum(y, p))
    assert_allclose(ag.grad(end)(0.5), -2 - np.log(0.5), 1e-6)
    with pytest.raises(RuntimeError, match=r"jumps at t = 0\.693"):
        ag.hessian(end)(0.5)


def test_the_derivatives_own_solves_compile_once_also_inside_jit(monkeypatch):
    made = []

    def noted(function, **options):
        made.append(ag.jit(function, **options))
        return made[-1]

    def loss(k):
        return np.sum(integrate.odeint(lambda y, t, k: -k * y, [1.0], [0.0, 1.0], (k,)) ** 2)

    monkeypatch.setattr(_paths, "jit", noted)
    slope = ag.jit(ag.grad(loss), strict=True)
    for derive in (slope, slope, ag.grad(loss)):
        assert_allclose(derive(np.array([0.5])), -2 * np.exp(-1), 1e-6)
    assert [": 2 recordings, 1 compiled" in rate.explain() for rate in made] == [True, True]


def test_a_derivative_that_creeps_up_on_a_pole_stops():
    def level(p, start):
        return integrate.odeint(lambda h, t: p[0] - p[1] * np.sqrt(h), [start], [0, 4.0])[-1, 0]

    p = np.array([0.7, 0.5])
    with pytest.raises(RuntimeError, match="just above 0"):
        ag.grad(level)(p, 0.0)
    assert_allclose(ag.grad(level)(p, 1e-9), [2.45476, -2.17281], rtol=1e-4)
