"""When a function is compiled: by counts of calls, so that changing shapes never cost much."""

import functools
import pickle
import tracemalloc

import numpy as np
import pytest

import autograd_lite as ag
import nn
from tests.compiler.twins import CALLS, assert_same, compiled


def recordings(jitted):
    return int(jitted.explain().split(" recordings")[0].split()[-1])


def total(x):
    return np.tanh(x).sum()


def test_a_few_shapes_compile_promptly():
    jitted = ag.jit(total, "numpy")
    for size in range(1, 4):
        jitted(np.ones(size))
        assert compiled(jitted) == size
    for size in [4, 5, 6, 7, 8] * 3:
        jitted(np.ones(size))
    assert compiled(jitted) == 8


def test_many_shapes_wait_until_each_has_earned_it():
    jitted = ag.jit(total, "numpy")
    for size in np.random.default_rng(0).integers(100, 132, 600):
        assert_same(jitted(np.ones(size)), total(np.ones(size)))
    assert compiled(jitted) == 3
    assert "not having earned a compile" in jitted.explain()
    for _ in range(10_000):
        jitted(np.ones(7))
    assert compiled(jitted) == 4


def test_a_large_call_earns_it_sooner():
    w = ag.tensor(np.ones((500, 500), np.float32))
    jitted = ag.jit(lambda x: x @ w, "numpy")
    for rows in [*range(500, 510), *[400] * 400]:
        jitted(np.ones((rows, 500), np.float32))
    assert compiled(jitted) == 4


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
        assert recordings(jitted) <= 12
    assert len(calls) == 3000


def test_too_many_operations_are_refused_with_a_pointer_to_scan(monkeypatch):
    def chain(x):
        for _ in range(300):
            x = x * 1.001
        return x

    monkeypatch.setattr("autograd_lite.compiler.policy.MOST_OPERATIONS", 200)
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


def test_each_model_of_an_ensemble_is_compiled():
    models = [nn.Linear(2, 1) for _ in range(20)]
    jitted = ag.jit(lambda model, x: model(x), "numpy")
    for model in models * 3:
        assert_same(jitted(model, np.ones(2)), model(np.ones(2)))
    assert compiled(jitted) == 20


def test_set_up_that_fills_a_cache_or_an_array():
    table, cached = np.zeros(3), functools.cache(lambda n: np.arange(n))
    for function in (lambda x: x * cached(3), lambda x: table.fill(2) or x * table):
        jitted = ag.jit(function, "numpy", strict=True)
        results = [jitted(np.ones(3)) for _ in range(CALLS)]
        assert_same(results, [function(np.ones(3))] * CALLS)
        assert compiled(jitted) == 1


def test_a_step_of_few_shapes_and_an_annealed_float_resumes_bit_for_bit():
    def run(restart):
        ag.random.seed(0)
        model = nn.MLP([4, 3])
        optimizer = nn.optim.Adam(model.parameters())
        x = np.random.default_rng(0).normal(size=(9, 4))

        def step(x, weight):
            model.train().zero_grad()
            (weight * np.tanh(model(x)).mean()).backward()
            optimizer.step()

        for number in range(16):
            if number in (0, restart):
                jitted = ag.jit(step)
            jitted(x[number % 3 :], 0.3 + number / 17)
        return model.state_dict()

    np.testing.assert_equal(run(7), run(0))


def _peak_memory(calls):
    ag.jit(np.exp)(np.ones(2))  # so that LLVM is imported
    tracemalloc.start()
    try:
        calls()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("finish", [np.mean, lambda rows: np.fft.fft(rows * 2 + 1).real.sum()])
def test_a_large_strided_argument_is_not_copied_for_a_few_rows(finish):
    data, rows = np.random.default_rng(0).normal(size=(20_000, 50))[:, :-1], np.arange(32)
    jitted = ag.jit(lambda data, rows: finish(data[rows] ** 2))
    jitted(data, rows)
    assert _peak_memory(lambda: jitted(data, rows + 1)) < data.nbytes / 10
    assert jitted(data, rows + 1) == pytest.approx(finish(data[1:33] ** 2))


def test_versions_share_their_copy_of_an_array():
    table, x = np.arange(1e6).reshape(-1, 50), np.ones(50)
    jitted = ag.jit(lambda x, row: table[row] @ x, strict=True)
    assert _peak_memory(lambda: [jitted(x, row) for row in range(6)]) < 2 * table.nbytes
    table[2] = 1
    assert [jitted(x, 2), jitted(x, 0), jitted(x, 2)] == [50, table[0].sum(), 50]


def test_an_array_is_compared_only_if_that_takes_no_longer_than_the_function():
    table, x = np.ones((20_000, 50)), np.ones(50)
    with pytest.warns(ag.JitWarning, match="compare the 7 MiB"):
        assert ag.jit(lambda x: table[3] @ x)(x) == 50
    whole = ag.jit(lambda x: table @ x)
    whole(x)
    assert "1 compiled" in whole.explain()


def test_a_shape_that_comes_to_dominate_is_compiled_although_most_calls_go_unseen():
    def double(x):
        return x * 2

    compiled = ag.jit(double)
    for size in [*range(1, 41)] * 4 + [50] * 12_000:
        assert compiled(np.ones(size)).sum() == 2 * size
    assert "float64[50] = input" in compiled.explain()
