import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autograd_lite as ag

X = np.array([-1.0, 0.5, 2.0])


@pytest.mark.parametrize("mode", [lambda f: f, ag.jit], ids=["eager", "jit"])
def test_closures_draws_and_state_are_as_without_it(mode):
    def run(wrapper):
        ag.random.seed(1)
        w, calls = ag.tensor(X, requires_grad=True), ag.tensor(0)

        def block(x):
            calls.assign(calls + 1)
            hidden = np.tanh(x * w + x) * ag.random.uniform(size=3)
            return hidden, wrapper(np.exp)(hidden)

        @mode
        def step(x):
            first, second = wrapper(block)(wrapper(block)(x)[1])
            (first @ second).backward()

        for k in range(6):
            step(X + k / 9)
        return [*w.grad.numpy(), calls.item()]

    assert_allclose(run(ag.checkpoint), run(lambda f: f))


def test_it_nests_with_the_other_transforms():
    def function(x):
        return np.sin(x * x).sum() ** 2

    for transform in (ag.hessian, lambda f: ag.vmap(ag.grad(f))):
        assert_allclose(transform(ag.checkpoint(function))(X), transform(function)(X))
    assert ag.gradcheck(ag.checkpoint(function), X, order=2)


def test_later_changes_do_not_reach_the_recomputation():
    x, offset = ag.tensor(X, requires_grad=True), np.ones(3)
    y = ag.checkpoint(lambda: np.exp(x + offset).sum())()
    offset[:] = 0
    x.assign(0)
    y.backward()
    assert_allclose(x.grad.numpy(), np.exp(X + 1))


def test_it_saves_memory():
    def block(x):
        for _ in range(10):
            x = np.sin(x)
        return x

    def peak(block):
        tracemalloc.start()
        ag.grad(lambda x: block(block(block(block(block(block(x)))))).sum())(np.ones(20_000))
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(ag.checkpoint(block)) < 0.4 * peak(block)


def test_checkpoints_that_each_read_a_row_need_one_table_of_memory():
    def loss(x):
        table, state = np.outer(x, np.ones(500)), x[0]
        for i in range(len(x)):
            state = ag.checkpoint(lambda s, i=i: np.tanh(s + table[i].mean()))(state)
        return state

    x = np.linspace(0, 1, 100)
    tracemalloc.start()
    ag.hvp(loss, x, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * len(x) * 500 * 8


def test_a_body_that_fills_a_table_keeps_no_copy_of_it_for_each_step():
    def step(carry, u):
        table, i = carry
        table[i] = np.sin(table[i - 1]) * u + u
        return (table, i + 1), None

    def loss(x, body):
        return ag.scan(body, (np.zeros_like(x, shape=(len(x), 500)), 0), x)[0][0].sum()

    x = np.linspace(0, 1, 100)
    tracemalloc.start()
    slope = ag.grad(loss)(x, ag.checkpoint(step))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * len(x) * 500 * 8
    assert_allclose(slope, ag.grad(loss)(x, step))
    assert_allclose(ag.hvp(loss, x, x, ag.checkpoint(step)), ag.hvp(loss, x, x, step))
