"""When a function is compiled: by counts of calls, so that changing shapes never cost much."""

import pickle

import numpy as np
import pytest

import autograd_lite as ag
from tests.compiler.twins import CALLS, assert_same, compiled


def recordings(jitted):
    return int(jitted.explain().split(" recordings")[0].split()[-1])


def total(x):
    return np.tanh(x).sum()


def test_a_few_shapes_compile_promptly():
    jitted = ag.jit(total, "numpy")
    for size in range(1, 5):
        jitted(np.ones(size))
        assert compiled(jitted) == size
    for size in [5, 6, 7, 8] * 3:
        jitted(np.ones(size))
    assert compiled(jitted) == 8


def test_many_shapes_wait_until_each_has_earned_it():
    jitted = ag.jit(total, "numpy")
    for size in np.random.default_rng(0).integers(100, 132, 600):
        assert_same(jitted(np.ones(size)), total(np.ones(size)))
    assert compiled(jitted) == 4
    assert "not having earned a compile" in jitted.explain()
    for _ in range(10_000):
        jitted(np.ones(7))
    assert compiled(jitted) == 5


def test_a_large_call_earns_it_sooner():
    w = ag.tensor(np.ones((500, 500), np.float32))
    jitted = ag.jit(lambda x: x @ w, "numpy")
    for rows in [*range(500, 510), *[400] * 400]:
        jitted(np.ones((rows, 500), np.float32))
    assert compiled(jitted) == 5


def test_a_value_that_keeps_changing_and_then_settles():
    settings = {"k": 0}
    jitted = ag.jit(lambda x: x * settings["k"], "numpy")
    with pytest.warns(ag.JitWarning, match="keeps having to record again: settings changed"):
        for settings["k"] in range(300):
            assert jitted(np.ones(1)) == settings["k"]
    assert compiled(jitted) == 2 and recordings(jitted) < 10
    for _ in range(600):
        jitted(np.ones(1))
    assert compiled(jitted) == 3


def test_a_function_that_cannot_compile_is_left_alone():
    calls = []
    for function in (lambda x: float(x[0]), lambda x: calls.append(1)):
        jitted = ag.jit(function, warn=False)
        for _ in range(3000):
            jitted(np.ones(1))
        assert recordings(jitted) < 10
    assert len(calls) == 3000


def test_too_many_operations_are_refused_with_a_pointer_to_scan(monkeypatch):
    def chain(x):
        for _ in range(300):
            x = x * 1.001
        return x

    monkeypatch.setattr("autograd_lite.compiler.tracing.recorder.MOST_OPERATIONS", 200)
    for x in (np.ones(2), ag.tensor([1.0])):
        with pytest.raises(ag.JitError, match=r"over 200 operations.*ag\.scan"):
            ag.jit(chain, strict=True)(x)


def test_a_pickle_from_the_first_release():
    """`pickle.dumps(ag.jit(np.tanh, "numpy", True), 0)` in 0.1.0."""
    jitted = pickle.loads(
        b"cautograd_lite.jit.jitted\nJitted\np0\n(cnumpy\ntanh\np1\nVnumpy\np2\nI01\ntp3\nRp4\n."
    )
    assert_same([jitted(np.ones(2)) for _ in range(CALLS)], [np.tanh(np.ones(2))] * CALLS)
    assert compiled(jitted) == 1 and "Native code" not in jitted.explain()
