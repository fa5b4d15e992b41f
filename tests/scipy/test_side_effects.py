"""A solver runs its function on plain values, so what that stores has no derivative."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autograd_lite as ag
from autograd_lite.scipy import integrate, optimize

SOLVERS = {
    "odeint": lambda f: integrate.odeint(lambda y, t: f(y), [1.0], [0, 1.0])[-1, 0],
    "solve_ivp": lambda f: integrate.solve_ivp(lambda t, y: f(y), (0, 1), [1.0]).y[0, -1],
    "fsolve": lambda f: optimize.fsolve(f, [1.0])[0],
    "brentq": lambda f: optimize.brentq(lambda x: f(x * np.ones(1))[0], -9, 9),
}
MODEL = SimpleNamespace()


def on_first_use(k):
    kept = None

    def function(y):
        nonlocal kept
        kept = 2 * k if kept is None else kept
        return kept - y

    return function


def in_an_item(k):
    kept = {"k": k}
    return lambda y: kept.update(flux=kept["k"] - y) or kept["flux"]


def in_an_attribute(k):
    def function(y):
        MODEL.kept = k - y[0]
        return k - y

    return function


def in_a_log(k):
    kept = []
    return lambda y: kept.append(y[0]) or k - y


def in_a_buffer(k, make=np.zeros):
    kept = make(1)

    def function(y):
        kept[:] = k - y
        return kept.copy()

    return function


def in_a_tensor(k):
    return in_a_buffer(k, lambda n: ag.tensor(np.zeros(n)))


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    "make", [on_first_use, in_an_item, in_an_attribute, in_a_log, in_a_buffer, in_a_tensor]
)
def test_storing_a_value_is_refused(make, solver):
    for _ in range(2):  # the second time, an attribute is given the value that it has
        with pytest.raises(ag.UnsupportedError, match=r"stores values in `(kept|flux)`"):
            ag.grad(lambda k: SOLVERS[solver](make(k)))(0.5)


def test_jit_runs_such_a_function_as_it_is():
    jitted = ag.jit(lambda k: SOLVERS["fsolve"](on_first_use(k)), warn=False)
    assert_allclose([jitted(k) for k in np.arange(5.0)], 2 * np.arange(5.0), atol=1e-9)


def test_and_so_one_whose_count_is_used():
    def calls(k):
        count = {"calls": 0}

        def rate(y, t):
            count["calls"] += 1
            return -k * y

        return integrate.odeint(rate, 1.0, [0, 1.0])[-1, 0] + count["calls"]

    jitted = ag.jit(calls, warn=False)
    for k in np.array([0.1, 1.0, 10.0, 100.0]):
        assert jitted(k) == calls(k)


@pytest.mark.parametrize("solver", SOLVERS)
def test_taking_the_state_out_of_the_graph_is_refused(solver):
    with pytest.raises(ag.UnsupportedError, match=r"calls \.tolist\(\)"):
        ag.grad(lambda k: SOLVERS[solver](lambda y: k - y - y.tolist()[0]))(0.5)


def test_a_solver_with_a_report_may_run_inside_another():
    def outer(k):
        return optimize.brentq(lambda x: optimize.root(lambda z: z - x * k, [1.0]).x[0] - 1, 0, 9)

    assert_allclose(ag.grad(outer)(0.5), -4)


def test_a_root_that_is_not_unique_names_the_cause():
    with pytest.raises(np.linalg.LinAlgError, match="do not fix the root"):
        ag.grad(lambda k: optimize.fsolve(lambda x: (x[0] - k * x[1]) * np.ones(2), [1, 2])[0])(0.5)


@pytest.mark.parametrize("solver", ["odeint", "solve_ivp", "fsolve"])
def test_writing_to_the_state_is_refused_unless_it_changes_nothing(solver):
    def solved(k, floor):
        def function(y):
            y[y < floor] = floor
            return k - y

        return SOLVERS[solver](function)

    with pytest.raises(ag.UnsupportedError, match=r"y = y\.copy\(\)"):
        ag.grad(solved)(0.5, 2.0)
    assert_allclose(ag.grad(solved)(0.5, 0.0), 1 if solver == "fsolve" else 1 - np.exp(-1), 1e-4)
