"""A jitted call gives the floating-point warnings and errors that the plain one would."""

import warnings

import numpy as np
import pytest

import autograd_lite as ag
import nn
from tests.compiler.twins import CALLS, assert_same, replayed

X = np.array([1.0, 2.0, 3.0])
TROUBLES = pytest.mark.parametrize(
    ("function", "bad", "message"),
    [
        (lambda x: np.log(x).sum(), 0.0, "divide by zero encountered in log"),
        (lambda x: x * x, 1e200, "overflow encountered in multiply"),
        (lambda x: 1 / (1 + np.exp(x)), 1e4, "overflow encountered in exp"),
        (lambda x: np.where(x > 0, np.sqrt(x), 0), -1.0, "invalid value encountered in sqrt"),
        (lambda x: np.tanh(1 / x) > 0, 0.0, "divide by zero encountered in divide"),
        (ag.grad(lambda x: np.sqrt(x).sum()), 0.0, "divide by zero"),
    ],
)


@TROUBLES
def test_every_warning_is_given(function, bad, message):
    _, jitted = replayed(function, X)
    with np.errstate(all="ignore"):
        expected = function(X * bad)
    with pytest.warns(RuntimeWarning, match=message) as caught:
        assert_same([jitted(X * bad) for _ in range(CALLS)], [expected] * CALLS)
    assert len(caught) == CALLS
    with pytest.raises(RuntimeWarning, match=message):  # where warnings are errors
        jitted(X * bad)


def test_a_function_that_always_warns_compiles_since_python_shows_a_warning_once():
    jitted = ag.jit(lambda x: np.where(x > 1, np.log(x - 1), 0), strict=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        assert_same([jitted(X) for _ in range(CALLS)], [np.log([1, 1, 2])] * CALLS)
    assert [x.filename for x in caught] == [__file__]
    assert "2 recordings, 1 compiled" in jitted.explain()
    with pytest.raises(RuntimeWarning):
        jitted(X)


def test_missing_values_compile():
    result, jitted = replayed(lambda x: np.log(x) * 2, np.array([1.0, np.nan]))
    assert_same(result, np.array([0, np.nan]))
    assert "2 recordings" in jitted.explain()


@TROUBLES
def test_errstate_around_a_call(function, bad, message):
    jitted = ag.jit(function, warn=False)
    for _ in range(CALLS):
        jitted(X)
    with np.errstate(all="raise"):
        assert_same([jitted(X) for _ in range(CALLS)], [function(X)] * CALLS)
        with pytest.raises(FloatingPointError, match=message):
            jitted(X * bad)
    with np.errstate(all="ignore"):
        assert_same([jitted(X * bad) for _ in range(CALLS)], [function(X * bad)] * CALLS)


@pytest.mark.parametrize("settings", [{"under": "warn"}, {"all": "call"}])
def test_other_settings_run_uncompiled(settings):
    seen, jitted = [], ag.jit(np.exp)
    with (
        np.errstate(call=lambda *_: seen.append(1), **settings),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always")
        for x in [X] * CALLS + [X - 1e4] * CALLS:
            jitted(x)
    assert len(seen) + len(caught) == CALLS + 1
    assert "np.errstate" in str(caught[0].message)


def test_seterr_inside_a_call_lasts():
    jitted = ag.jit(lambda x: np.seterr(divide="ignore") and x * 2)
    with np.errstate(), pytest.warns(ag.JitWarning, match="changes Python state"):
        for _ in range(CALLS):
            np.seterr(divide="warn")
            jitted(X)
            assert np.geterr()["divide"] == "ignore"


def test_a_step_warns_before_it_updates():
    w = ag.tensor([1.0], requires_grad=True)

    def step(x):
        w.grad, loss = None, np.sum(w * np.log(x))
        loss.backward()
        w.assign(w - w.grad)

    _, jitted = replayed(step, np.array([2.0]))
    with pytest.raises(RuntimeWarning, match="divide by zero"):
        jitted(np.array([0.0]))
    assert w.item() == pytest.approx(1 - 3 * np.log(2))


def test_a_gradient_or_a_state_that_nobody_returns():
    w, state = nn.Parameter([1.0]), ag.tensor([1.0])
    optimizer = nn.optim.SGD([w], lr=0.01)

    def step(x):
        optimizer.zero_grad()
        np.sqrt(w * x).sum().backward()
        optimizer.step()

    for function, bad in [(step, 0.0), (lambda x: state.assign(state * x * x) is None, 1e200)]:
        _, jitted = replayed(function, np.array([1.0]))
        with pytest.raises(RuntimeWarning):
            jitted(np.array([bad]))


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_errors_that_the_function_ignores_stay_quiet(backend):
    def function(x):
        with np.errstate(all="ignore"):
            return np.where(x > 1, np.log(x - 1), 0)

    jitted = ag.jit(function, backend, strict=True)
    for _ in range(CALLS):
        assert_same(ag.grad(lambda x: jitted(x).sum())(X), np.array([0, 1, 0.5]))
    assert "2 recordings" in jitted.explain()


def test_no_check_keeps_the_one_sample_of_vmap_in_the_program():
    _, jitted = replayed(ag.vmap(ag.grad(lambda x: np.log(1 + np.exp(x)).sum())), np.ones((5, 3)))
    assert jitted.explain().count("= exp(") == 1
