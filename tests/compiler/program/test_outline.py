"""Long Python loops become a few blocks, and give what the loop gives on plain arrays."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autograd_lite as ag
from autograd_lite.compiler.program import outline
from autograd_lite.compiler.program.nested import nested_in
from autograd_lite.compiler.program.replay import Replay
from tests.compiler.native.targets import natively
from tests.compiler.program.programs import recorded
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


def test_the_pass_alone_leaves_a_short_program_and_cuts_a_long_one():
    short, long = (recorded(_windows, *_arguments(steps)) for steps in (5, 100))
    assert outline.outline(short) is short
    outlined = outline.outline(long)
    calls = nested_in(outlined.operations[0])
    assert len(calls.calls) > 5 * len(calls.blocks)
    np.testing.assert_allclose(Replay(outlined)(_arguments())[0], _windows(*_arguments()), 1e-14)


def test_loops_whose_opaque_operations_differ_only_inside_are_different_blocks():
    halve, double = (ag.Primitive("scale", lambda x, k=k: x * k) for k in (0.5, 2))

    def function(x):
        for scale in [halve, halve, double] * 20:
            x = np.sin(ag.scan(lambda y, _, scale=scale: (scale(y), None), x, length=3)[0]) + 1
        return x

    x = np.arange(3.0)
    outlined = outline.outline(recorded(function, x))
    assert "calls to" in str(outlined)
    np.testing.assert_allclose(Replay(outlined)([x])[0], function(x), 1e-12)


def _statement(kind, table, other, seen, step, w):
    rows = len(table)
    here, there = step % rows, (3 * step + 1) % rows
    if kind == 0:
        table[here] = np.sin(table[there] * w + other[here])
    elif kind == 1:
        table[here, ::-2] += np.cos(other[there, ::2] + step)
    elif kind == 2:
        table[:, step % 9] = np.tanh(other[::-1, (step + 1) % 9])
    elif kind == 3:
        table[[here, there], [step % 9, 0]] = seen[-1][:2]
    elif kind == 4:
        seen.append(table[there].copy())
    elif kind == 5:
        seen.append(np.sin(table.mean(0) + seen[len(seen) // 2]))
    elif kind == 6:
        table.T[step % 8 : step % 8 + 2, here] = seen[0][:2] * w[:2]
    else:
        seen.append(np.where(table[here] > 0, np.sqrt(abs(table[here])), other[there]))


@given(
    body=st.lists(st.tuples(st.integers(0, 7), st.booleans()), min_size=2, max_size=4),
    rows=st.sampled_from([4, 40]),
    backend=st.sampled_from(["native", "numpy"]),
)
def test_random_loops_over_tables(body, rows, backend):
    def loop(w, xs):
        tables, seen = [xs * w, np.cos(xs * w)], [w]
        for step in range(30):
            for kind, flip in body:
                _statement(kind, tables[flip], tables[not flip], seen, step, w)
        return np.concatenate([*tables, np.stack(seen)])

    generator = np.random.default_rng(0)
    w, xs, direction = (generator.uniform(0.1, 1, shape) for shape in (9, (rows, 9), 9))
    function = _with_gradient(loop)
    result = replayed(function, w, xs, backend=backend)[0]
    assert_same(result, function(w, xs), 1e-10)
    plain = [np.sum(np.sin(loop(w + h * direction, xs))) for h in (0, 1e-7, -1e-7)]
    assert result[0] == pytest.approx(plain[0], rel=1e-10)
    assert result[1][0] @ direction == pytest.approx((plain[1] - plain[2]) / 2e-7, 1e-4, 1e-4)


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
