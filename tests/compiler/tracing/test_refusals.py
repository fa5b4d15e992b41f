"""Rare things that a step does to tensors: each compiles, or is refused, and matches eager code."""

import contextlib
import pickle
import types

import numpy as np
import pytest

import autograd_lite as ag
from tests.compiler.twins import CALLS, assert_same

X = np.array([1.0, 2.0, 3.0])


def _run(step, decorate):
    """The results of some calls of `step(state, x)`, and the tensors afterwards."""
    w = ag.tensor(X, requires_grad=True)
    w.grad = ag.tensor(X)
    state = types.SimpleNamespace(w=w, total=ag.tensor(X), older=w * 2, alias=w.grad)
    function = decorate(lambda x: step(state, x))
    return [function(X + n) for n in range(CALLS)], w, w.grad, state.total


def _accumulates_a_graph(state, x):
    state.total += state.w * x


def _updates_and_replaces_a_grad(state, x):
    grad = state.w.grad
    grad += x
    state.w.grad = grad * 2


def _leaves_a_graph_on_a_grad(state, x):
    state.w.grad = state.w * x


def _returns_its_own_leaf(state, x):
    leaf = ag.tensor(x, requires_grad=True)
    np.sum(leaf * leaf).backward()
    return leaf


def _returns_a_graph_to_its_own_leaf(state, x):
    leaf = ag.tensor(x, requires_grad=True)
    return leaf, leaf * 2


def _updates_twice(state, x):
    state.w.assign(state.w + x)
    loss = np.sum(state.w**2)
    state.w.assign(state.w + x)
    return loss


def _catches_the_refusal(state, x):
    with contextlib.suppress(BaseException):
        x.tobytes()
    return x * 2


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (_accumulates_a_graph, "outlives the call and has a graph"),
        (_updates_and_replaces_a_grad, "in place and then replaces it"),
        (_leaves_a_graph_on_a_grad, "leaves a graph on a .grad"),
        (_returns_its_own_leaf, "a .grad of its own"),
        (_returns_a_graph_to_its_own_leaf, "a tensor made inside"),
        (_updates_twice, "updates one twice"),
        (_catches_the_refusal, "ndarray.tobytes"),
        (lambda state, x: np.sum(state.older * x).backward(retain_graph=True), "made before"),
        (lambda state, x: state.alias * x + state.w.grad, "one .grad in two ways"),
        (lambda state, x: state.w.grad * x + state.alias, "as a .grad too"),
        (lambda state, x: len(pickle.loads(pickle.dumps(x))) * x, "dumps"),
        (lambda state, x: len([0] * x.argmax()) * x, "list times a scalar"),
    ],
)
def test_a_refused_step_does_what_it_would(step, reason):
    with pytest.warns(ag.JitWarning, match=reason):
        got = _run(step, ag.jit)
    assert_same(got, _run(step, lambda function: function))


def _returns_the_new_grad(state, x):
    state.w.grad = None
    np.sum(state.w**2 * x).backward()
    return state.w.grad


def _returns_a_transposed_graph(state, x):
    return np.outer(state.w, x).T * 2


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize("step", [_returns_the_new_grad, _returns_a_transposed_graph])
def test_rare_results_compile(step, backend):
    got = _run(step, ag.jit(backend=backend, strict=True))
    assert_same(got, _run(step, lambda function: function))


def _reads_a_grad(state, x):
    return ag.scan(lambda c, y: (c + y * state.w.grad, None), x, np.arange(5.0))[0]


def _updates_a_parameter(state, x):
    def step(c, y):
        state.w.assign(state.w * 0.9)
        return c + y * state.w, None

    return ag.scan(step, x, np.arange(5.0))[0].detach()


@pytest.mark.parametrize(
    ("step", "reason"),
    [(_reads_a_grad, "its body uses .grad"), (_updates_a_parameter, "updates a parameter")],
)
def test_a_loop_that_one_step_cannot_stand_for(step, reason):
    made = []
    got = _run(step, lambda function: made.append(ag.jit(function, strict=True)) or made[0])
    assert_same(got, _run(step, lambda function: function))
    assert reason in made[0].explain()


def test_too_many_values_among_the_arguments():
    with pytest.warns(ag.JitWarning, match="over 10,000 values"):
        assert ag.jit(sum)([1] * 10_001) == 10_001
