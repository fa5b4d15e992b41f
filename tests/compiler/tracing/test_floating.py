"""A jitted call gives the floating-point warnings and errors that the eager one would."""

import contextlib
import warnings

import numpy as np
import pytest

import autograd_lite as ag
import nn
from autograd_lite.scipy import stats
from tests.compiler.native.targets import HOST, compiling_for
from tests.compiler.twins import CALLS, assert_same, replayed

X = np.array([1.0, 2.0, 3.0])


def _at_the_end(function, x, steps):
    """A loop in which only the last step gets `x`, and whose results stay finite."""
    rows = np.concatenate([np.ones((steps - 1, 3)), x[None]])
    return ag.scan(lambda total, row: (total + np.tanh(function(row)), None), np.zeros(3), rows)[0]


def _unused_rows(x):
    rows = np.concatenate([np.ones((4, 3)), x[None]])
    return ag.scan(lambda total, row: (total + 1, row * row), x, rows)[0]


TROUBLES = pytest.mark.parametrize(
    ("function", "bad", "message"),
    [
        (lambda x: np.log(x).sum(), 0.0, "divide by zero encountered in log"),
        (lambda x: x * x, 1e200, "overflow encountered in multiply"),
        (lambda x: 1 / (1 + np.exp(x)), 1e4, "overflow encountered in exp"),
        (lambda x: np.where(x > 0, np.sqrt(x), 0), -1.0, "invalid value encountered in sqrt"),
        (lambda x: np.tanh(1 / x) > 0, 0.0, "divide by zero encountered in divide"),
        (ag.grad(lambda x: np.sqrt(x).sum()), 0.0, "divide by zero"),
        (lambda x: 1j * x, np.inf, "invalid value encountered in multiply"),
        (lambda x: np.tanh(x * x), 1e200, "overflow encountered in multiply"),
        (lambda x: x.astype(np.float32) > 0, 1e200, "overflow encountered in cast"),
        (lambda x: x.astype(np.int32) > 0, 1e10, "invalid value encountered in cast"),
        (lambda x: x.astype(np.int32)[0] * 2**20, 1e4, "overflow encountered in scalar multiply"),
        (lambda x: (np.log(x), x + 1)[1], -1.0, "invalid value encountered in log"),
        (lambda x: (x * x, x + 1)[1], 1e200, "overflow encountered in multiply"),
        (ag.grad(lambda x: np.log(x).sum()), -1.0, "invalid value encountered in log"),
        (lambda x: np.log(x * [1, np.nan, 1]), 0.0, "divide by zero encountered in log"),
        (lambda x: np.nansum(x - x), np.inf, "invalid value encountered in subtract"),
        (lambda x: np.sin(x) > 0, np.inf, "invalid value encountered in sin"),
        (lambda x: (np.sum(x * [1, -1, 1]), x)[1], np.inf, "invalid value encountered in reduce"),
        (lambda x: _at_the_end(lambda y: (y - y > 0) * 1.0, x, 250), np.inf, "invalid value"),
        (_unused_rows, 1e200, "overflow encountered in multiply"),
        (lambda x: _at_the_end(np.log, x, 5), 0.0, "divide by zero encountered in log"),
        (lambda x: _at_the_end(np.square, x, 5), 1e200, "overflow encountered in square"),
        (lambda x: _at_the_end(np.square, x, 250), 1e200, "overflow encountered in square"),
    ],
)


@TROUBLES
def test_every_warning_is_given(function, bad, message):
    _, jitted = replayed(function, X, versions=(1, 2))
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
    result, jitted = replayed(lambda x: np.log(x) * 2, np.array([1.0, np.nan]), versions=(1, 2))
    assert_same(result, np.array([0, np.nan]))
    before = jitted.explain()
    assert_same(jitted(np.array([np.nan, 1.0])), np.array([np.nan, 0]))
    assert jitted.explain() == before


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
        np.sqrt(w - w.detach() + x).sum().backward()
        optimizer.step()

    for function, bad in [(step, 0.0), (lambda x: state.assign(state * x * x) is None, 1e200)]:
        _, jitted = replayed(function, np.array([1.0]))
        with pytest.raises(RuntimeWarning):
            jitted(np.array([bad]))


def test_a_loop_with_missing_values_and_ignored_errors_stays_a_loop():
    def step(total, row):
        with np.errstate(divide="ignore"):
            logs = np.log(row)
        _ = row * row  # which nothing uses
        return total + np.nansum(np.exp(logs) + row**1.5), None

    def function(rows):
        return ag.scan(step, 0.0, rows)[0]

    rows = np.ones((9, 2))
    rows[5] = 0, np.nan
    result, jitted = replayed(function, rows, versions=(1, 2))
    assert result == 32 and "loop of 9 steps" in jitted.explain()
    rows[5] = -1
    assert set(_messages(jitted, rows)) == {"invalid value"}


def _messages(function, *args):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        function(*args)
    return [str(x.message).partition(" encountered")[0] for x in caught]


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("update", "bad", "message"),
    [
        (lambda old, x: old + x * x, 1e200, "overflow"),
        (lambda old, x: old + 1 / x, 0.0, "divide by zero"),
        (lambda old, x: old + np.sqrt(x), -1.0, "invalid value"),
        (lambda old, x: old + np.log(x), -1.0, "invalid value"),
        (lambda old, x: old + np.tanh(np.exp(x)), 1e4, "overflow"),
    ],
)
def test_the_update_of_a_large_tensor_warns(update, bad, message, threads):
    state, x = ag.tensor(np.zeros(2**19)), np.ones(2**19)
    with compiling_for(HOST, threads):
        _, jitted = replayed(lambda x: state.assign(update(state, x)) is None, x)
        assert not _messages(jitted, x)
        x[-1] = bad  # in the last thread's part
        with np.errstate(all="ignore"):
            expected = update(state, x)
        assert _messages(jitted, x) == [message]
        assert_same(state, expected)
        assert not _messages(jitted, np.ones(2**19))


@pytest.mark.parametrize("in_one_call", [False, True])
def test_an_optimizers_update_warns(in_one_call):
    def run(decorate):
        w = nn.Parameter(np.ones(3, np.float32))
        optimizer = nn.optim.Adam([w])

        @decorate
        def step(x):
            optimizer.zero_grad()
            np.sum(w * x).backward()
            optimizer.step()

        rows = np.ones((6, 3), np.float32)
        rows[-1, 0] = 1e25
        scans = in_one_call and hasattr(step, "scan")
        said = _messages(step.scan, rows) if scans else _messages(list, map(step, rows))
        return said, w.numpy(), optimizer.steps

    assert_same(run(ag.jit), expected := run(lambda step: step))
    assert expected[0] == ["overflow"]


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_a_harmless_overflow_is_quiet_and_hides_no_other(backend):
    def function(x, y):
        return ag.sigmoid(x) + np.tanh(y * y)

    _, jitted = replayed(function, X, X, backend=backend)
    assert_same([jitted(X * -1e4, X) for _ in range(CALLS)], [np.tanh(X * X)] * CALLS)
    assert "4 recordings, 2 compiled" in jitted.explain()
    assert _messages(jitted, X * -1e4, X * 1e200) == ["overflow"]


@pytest.mark.parametrize("size", [2, 3, 10, 37])
def test_lanes_that_only_fill_a_register_raise_no_flag(size):
    w = nn.Parameter(np.ones(size, np.float32))
    optimizer = nn.optim.RMSprop([w], eps=0)

    def step(x):
        optimizer.zero_grad()
        np.sum(w / x).backward()
        optimizer.step()

    _, jitted = replayed(step, np.ones(size, np.float32))
    assert "2 recordings, 1 compiled" in jitted.explain()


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


def test_a_step_that_has_met_an_overflow_keeps_its_bits():
    """Or a run would not resume exactly, since a new process has not met it."""
    x = np.random.default_rng(0).normal(size=(40, 20)).astype(np.float32)

    def train(after_overflow):
        ag.random.seed(0)
        model = nn.MLP([20, 30, 3], "sigmoid")
        optimizer = nn.optim.Adam(model.parameters())

        @ag.jit(strict=True)
        def step(x):
            optimizer.zero_grad()
            nn.losses.cross_entropy(model(x), np.arange(40) % 3).backward()
            optimizer.step()

        start = model.state_dict(), optimizer.state_dict()
        for scale in [1, 1e4, 1e4] if after_overflow else []:
            step(x * np.float32(scale))
        model.load_state_dict(start[0])
        optimizer.load_state_dict(start[1])
        for _ in range(5):
            step(x)
        return [p.tolist() for p in model.parameters()], step.explain().partition("Program")[2]

    (trusting, first), (careful, second) = train(False), train(True)
    assert trusting == careful and first != second


@pytest.mark.parametrize("gap", [np.nan, -np.inf])
@pytest.mark.parametrize(
    ("function", "bad", "message"),
    [
        (lambda x: x * abs(x), [1e200, 1], "overflow"),
        (lambda x: x[:2] - x[1::-1], [np.inf, np.inf], "invalid value"),
        (lambda x: x.reshape(2, 2).sum(axis=1), [1e308, 1e308], "overflow"),
        (lambda x: x.reshape(2, 2).sum(axis=1), [np.inf, -np.inf], "invalid value"),
        (lambda x: x.reshape(2, 2) @ np.array([2.0, 2.0]), [1e308, 1], "overflow"),
    ],
)
def test_a_gap_in_the_data_hides_no_error_elsewhere(function, bad, message, gap):
    def discarding(x):
        return ag.sigmoid(x - 1e4), function(x) > 0  # the harmless overflow makes it careful

    _, jitted = replayed(discarding, np.array([1, 2, 3, gap]), versions=(1, 2))
    before = jitted.explain()
    assert not _messages(jitted, np.array([4, 5, 6, gap])) and jitted.explain() == before
    assert _messages(jitted, np.array([*bad, 3, gap])) == [message]


@pytest.mark.parametrize(
    "function",
    [np.log1p, lambda x: x ** np.arange(5.0), lambda x: np.log(x + 1) * x, lambda x: x**2.3],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_zeros_and_spare_lanes_raise_no_flag(function, dtype):
    x = np.array([0, 0, 1e-30, 1, 2], dtype)
    assert_same(replayed(function, x)[0], function(x))


def _hidden_by_a_dead_unit(decorate):
    """The overflow is in a cotangent that the ReLU then drops, so every tensor stays finite."""
    model = nn.MLP([2, 2, 1], bias=False)
    model.load_state_dict({"0.weight": [[1, 1], [-1, -1]], "2.weight": [[1, 1e30]]})
    optimizer = nn.optim.SGD(model.parameters(), lr=1e-30)

    @decorate
    def step(scale):
        optimizer.zero_grad()
        np.sum(model(np.ones((4, 2), np.float32)) * scale).backward()
        optimizer.step()

    return step, np.ones(1, np.float32), np.full(1, 1e10, np.float32)


def _hidden_in_a_divisor(decorate):
    state = ag.tensor(np.zeros(2**15))
    step = decorate(lambda x: state.assign(state + 1 / (1 + x * x)) is None)
    return step, np.ones(2**15), np.full(2**15, 1e200)


@pytest.mark.parametrize("build", [_hidden_by_a_dead_unit, _hidden_in_a_divisor])
def test_the_first_overflow_that_leaves_all_tensors_finite_warns(build):
    for decorate in (lambda step: step, ag.jit):
        step, good, bad = build(decorate)
        assert not _messages(list, map(step, [good] * CALLS))
        assert _messages(step, bad) == ["overflow"]


@pytest.mark.warnings_as_they_are
@pytest.mark.parametrize("at_first", ["error", "default"])
@pytest.mark.parametrize("in_one_call", [False, True])
def test_where_warnings_are_errors_no_update_is_written(at_first, in_one_call):
    w = nn.Parameter(np.ones(3, np.float32))
    optimizer = nn.optim.Adam([w])

    @ag.jit(strict=True)
    def step(x):
        optimizer.zero_grad()
        np.sum(w * x).backward()
        optimizer.step()

    rows = np.ones((CALLS, 3), np.float32)
    with warnings.catch_warnings(action=at_first):
        step.scan(rows)
    before = w.numpy(), optimizer.state_dict()
    with pytest.raises(RuntimeWarning, match="overflow encountered in multiply"):
        step.scan(rows * 1e25) if in_one_call else step(rows[0] * 1e25)
    assert_same((w.numpy(), optimizer.state_dict()), before)


def test_a_step_on_missing_targets_takes_its_first_numbers_from_compiled_code():
    """As the later steps of an earlier run did. So a run resumes bit for bit."""
    x = np.random.default_rng(0).normal(size=(40, 20)).astype(np.float32)
    y = np.where(x[:, :3] > 1, np.nan, x[:, :3])

    def train(lengths):
        ag.random.seed(0)
        model = nn.MLP([20, 30, 3], "tanh")
        optimizer = nn.optim.SGD(model.parameters(), lr=0.1)

        def step(x, y):
            optimizer.zero_grad()
            np.nanmean(np.maximum(abs(model(x) - y), 0.1)).backward()
            optimizer.step()

        for length in lengths:
            jitted = ag.jit(step, strict=True)
            for _ in range(length):
                jitted(x, y)
        return [p.tolist() for p in model.parameters()]

    assert train([6]) == train([2, 1, 3])


@pytest.mark.warnings_as_they_are
@pytest.mark.parametrize("action", ["error", "always"])
@pytest.mark.parametrize("loss", [np.mean, np.nanmean, lambda x: x[x >= 0].mean()])
def test_an_infinite_target_does_to_a_step_what_it_does_to_the_eager_one(loss, action):
    x, y = np.random.default_rng(1).normal(size=(16, 3)).astype(np.float32), np.ones(16, np.float32)

    def run(decorate):
        ag.random.seed(0)
        model = nn.MLP([3, 8, 1])
        optimizer = nn.optim.SGD(model.parameters(), lr=0.01)

        @decorate
        def step(x, y):
            optimizer.zero_grad()
            value = loss((model(x)[:, 0] - y) ** 2)
            value.backward()
            optimizer.step()
            return value

        with warnings.catch_warnings(record=True, action=action) as caught:
            for _ in range(CALLS):
                step(x, y)
            with contextlib.suppress(RuntimeWarning):
                step(x, np.where(np.arange(16) == 3, np.inf, y))
        kinds = {warning.category for warning in caught}
        return str(kinds), optimizer.steps, [np.isfinite(p.numpy()) for p in model.parameters()]

    assert_same(run(ag.jit), expected := run(lambda step: step))
    assert expected[1] == CALLS if action == "error" else "RuntimeWarning" in expected[0]


def test_scipys_own_warning_comes_although_our_formula_is_quiet():
    _, jitted = replayed(lambda scale: stats.norm.logpdf(X, 0.3, scale), np.float64(1))
    for _ in range(CALLS):
        assert "divide by zero" in _messages(jitted, np.float64(0))


def test_logaddexp_warns_of_a_nan_whatever_came_before():
    jitted = ag.jit(lambda y: np.nansum(np.logaddexp(-y * y, -y)))
    for value in [1, np.nan, np.inf, np.nan]:
        assert bool(_messages(jitted, np.array([1, 2, value]))) == np.isnan(value)
