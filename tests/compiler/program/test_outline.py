"""Long Python loops become a few blocks, and give what the loop gives on plain arrays."""

import numpy as np
import pytest

import autograd_lite as ag
from autograd_lite.compiler.program import outline
from tests.compiler.native.targets import natively
from tests.compiler.twins import assert_same, replayed

_opaque = ag.primitive(lambda x: np.asarray(x.tolist()) ** 2, lambda g, y, x: 2 * g * x)
GAINS = np.linspace(0.5, 1, 300).reshape(100, 3)


def _oscillator(w, xs):
    position, speed, path = w[0], w[1], []
    for step, x in enumerate(xs):
        speed = speed - 0.1 * np.sin(position * w[2] + 0.01 * step) * x[0]
        position = position + 0.1 * speed
        path.append(position)
    return np.stack(path)


def _windows(w, xs):
    state, columns = np.zeros(3), xs.T * w[0]
    for step in range(len(xs) - 2):
        state = np.tanh(state * w + columns[:, step] * columns[1, step : step + 3] * GAINS[step])
    return state


def _table(w, xs):
    table = np.zeros_like(xs * w)
    for step in range(1, len(xs)):
        table[step] = np.cos(table[step - 1] * w + xs[step])
        table[step // 2, 1] += table[step, 0]
    return table


def _counts(w, xs):
    counts = ag.astensor(np.zeros(400, w.dtype))
    for x in xs:
        counts = counts.at[(x * 399).astype(int)].add(w * x)
    return counts


def _filter(w, xs):
    covariance, total = np.eye(3) * w, 0
    for x in xs:
        ag.check(x >= 0, "negative")
        covariance = np.linalg.inv(covariance @ covariance.T + np.outer(x, x) + np.eye(3))
        total = total + np.linalg.slogdet(covariance)[1] + np.sort(np.cumsum(x * w))[1]
    return total


def _mixed(w, xs):
    state = w
    for x in xs:
        state = np.sin(_opaque(np.tanh(state * x + 1)) * w + x)
    return state


def _with_gradient(loop):
    return ag.value_and_grad(lambda w, xs: np.sum(np.sin(loop(w, xs))), (0, 1))


def _arguments(steps=100, dtype=np.float64):
    return np.array([0.7, 0.9, 0.4], dtype), np.random.default_rng(0).random((steps, 3), dtype)


@pytest.fixture(autouse=True)
def _short_counts_as_long(monkeypatch):
    monkeypatch.setattr(outline, "_SHORT", 100)
    monkeypatch.setattr(outline, "_PIECE_LENGTHS", ((8, 40), (1, 1)))
    monkeypatch.setattr(outline, "MOST_DISTINCT", 700)


@pytest.mark.parametrize("loop", [_oscillator, _windows, _table, _counts, _filter, _mixed])
@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_values_and_gradients(loop, backend):
    function, (w, xs) = _with_gradient(loop), _arguments()
    jitted = replayed(function, w, xs, backend=backend)[1]
    assert "calls to" in jitted.explain()
    assert ("Runs in NumPy: nothing" in jitted.explain()) == (
        backend == "native" and loop is not _mixed
    )
    w, xs = w * 0.9, xs[::-1].copy()
    assert_same(jitted(w, xs), function(w, xs), 1e-10)
    assert jitted(w, xs)[0] == pytest.approx(float(np.sum(np.sin(loop(w, xs)))), rel=1e-10)


def test_python_numbers_that_vary_keep_float32():
    arguments = _arguments(dtype=np.float32)
    assert_same(natively(_oscillator, *arguments), _oscillator(*arguments))


def test_the_code_does_not_grow_with_the_loop():
    texts = [replayed(_with_gradient(_oscillator), *_arguments(n))[1].explain() for n in (100, 500)]
    assert len(texts[1]) < 1.5 * len(texts[0])


def test_a_failed_check_in_a_late_step_raises():
    w, xs = _arguments()
    jitted = replayed(_filter, w, xs)[1]
    xs[90, 1] = -1
    with pytest.raises(ValueError, match="negative"):
        jitted(w, xs)


def test_a_program_that_never_repeats_runs_one_operation_at_a_time():
    moves = np.random.default_rng(0).integers(4, size=1500).tolist()

    def wander(x):
        for move in moves:
            x = (np.sin, np.cos, np.negative, np.tanh)[move](x)
        return x

    assert_same(natively(wander, np.arange(3.0)), wander(np.arange(3.0)))
