"""Graphs that share, repeat, run deep or outlive their backward pass."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autograd_lite as ag
from autograd_lite.core import Node, Observer, observing


def reused(x):
    y = x
    for _ in range(50):
        y = y + y
    y.backward()


def retained(x):
    y = 5 * (2 * x)
    y.backward(retain_graph=True)
    y.backward()


def aliased(x):
    other = ag.tensor(1.0, requires_grad=True)
    (x + other).backward(3.0)
    other.grad *= 0.5


def changed(x):
    a = np.array([2.0, 7.0])
    y = (x * a).sum()
    a[:] = 0
    y.backward()


def under_no_grad(x):
    with ag.no_grad():
        x.grad = ag.grad(lambda x: x**3)(x)


@pytest.mark.parametrize("mode", [lambda f: f, ag.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    ("step", "expected"),
    [(reused, 2**50), (retained, 20), (aliased, 3), (changed, 9), (under_no_grad, 12)],
)
def test_gradients(mode, step, expected):
    x, step = ag.tensor(2.0, requires_grad=True), mode(step)
    for _ in range(6):
        x.grad = None
        step(x)
        assert x.grad.item() == expected


def test_a_second_backward_is_refused_and_adds_nothing():
    x = ag.tensor(1.0, requires_grad=True)
    y = 5 * (2 * x)
    y.backward()
    with pytest.raises(RuntimeError, match="retain_graph"):
        y.backward()
    assert x.grad.item() == 10


def test_deep_graphs_need_no_recursion():
    x = y = ag.tensor(1.0, requires_grad=True)
    for _ in range(100_000):
        y = y * 1.00001
    y.backward(retain_graph=True)
    del y
    assert_allclose(x.grad.item(), 2.718268, rtol=1e-6)


def test_create_graph_leaks_nothing_even_without_the_collector():
    def nodes():
        return sum(type(item) is Node for item in gc.get_objects())

    gc.disable()
    try:
        before = nodes()
        for _ in range(1000):
            x = ag.tensor(2.0, requires_grad=True)
            np.exp(x * x).backward(create_graph=True)
        assert nodes() - before < 50
    finally:
        gc.enable()


def test_retain_grad():
    x = ag.tensor([1.0, 2.0], requires_grad=True)
    kept, dropped = x * 2, x * 3
    kept.retain_grad()
    (kept * dropped).sum().backward()
    assert_array_equal(kept.grad, [3, 6])
    assert dropped.grad is None


def test_indexing_n_times_costs_n_in_backward():
    class Counter(Observer):
        elements = 0

        def operation(self, primitive, args, params, result):
            self.elements += result.size

    x = ag.tensor(np.ones(10_000), requires_grad=True)
    total = sum(x[i] * x[i + 1] for i in range(500))
    with observing(counter := Counter()):
        total.backward()
    assert_array_equal(x.grad[:502], [1, *[2] * 499, 1, 0])
    assert x.size <= counter.elements < 4 * x.size
