"""Recording leaves no trace: not in the first calls' results, nor in what the function stores."""

import collections.abc
import copy
import functools
import json
import numbers
import pickle
import tracemalloc
import types

import numpy as np
import pytest

import autograd_lite as ag
from autograd_lite.compiler.tracing.disguise import disguised
from tests.compiler.twins import CALLS, assert_same

X = np.array([1.0, 2.0, 3.0])
ARGUMENTS = pytest.mark.parametrize(
    "make",
    [lambda k: X * k, np.float64, np.array, ag.tensor],
    ids=["array", "scalar", "0-d", "Tensor"],
)


def _has_a_gradient(x):
    try:
        return x.requires_grad is not None
    except AttributeError:
        return False


def test_a_tensor_that_is_added_onto_an_array_leaves_it_an_array():
    def function(x):
        table = np.outer(x, x)
        table += ag.tensor(np.eye(3)) * x
        return table

    jitted = ag.jit(function, strict=True)
    assert_same([jitted(X * k) for k in range(CALLS)], [function(X * k) for k in range(CALLS)])


def _by_pattern(x):
    match x:
        case np.ndarray():
            return True
    return False


@functools.singledispatch
def _by_dispatch(x):
    return False


_by_dispatch.register(np.ndarray, lambda x: True)


@ARGUMENTS
@pytest.mark.parametrize(
    "test",
    [
        lambda x: type(x) is np.ndarray,
        lambda x: type(x * 2) in (np.ndarray, float),
        lambda x: type({"x": [x]}["x"][0]).__name__ == "ndarray",
        lambda x: x.__class__ is np.ndarray,
        lambda x: isinstance(x, ag.Tensor),
        lambda x: isinstance(x.sum(), (float, ag.Tensor)),
        lambda x: isinstance(type(x), type) and isinstance(x, numbers.Real),
        lambda x: isinstance(x, collections.abc.Sized),
        lambda x: hasattr(x, "requires_grad"),
        lambda x: hasattr(x, "__len__"),
        lambda x: hasattr(x, "flags"),
        lambda x: getattr(x, "detach", None) is None,
        lambda x: np.isscalar(x),
        _has_a_gradient,
        _by_pattern,
        _by_dispatch,
    ],
)
def test_type_tests_compile_and_take_the_plain_branch(test, make):
    def function(x):
        return x + 1 if test(x) else x * 2

    jitted = ag.jit(function, backend="numpy", strict=True)
    for k in range(1, CALLS + 1):  # at 1, both branches give the same
        assert_same(jitted(make(float(k))), function(make(float(k))))
    assert "1 compiled" in jitted.explain()
    assert globals().keys().isdisjoint({"type", "isinstance", "hasattr"})


def _a_tensor_by_pattern(x):
    match x:
        case ag.Tensor():
            return x + 1
    return x * 2


def _dumps_if_it_can(x):
    try:
        return json.dumps(x.sum())
    except TypeError:
        return "no"


@pytest.mark.parametrize(
    "function",
    [
        lambda x: json.dumps({"loss": x.sum()}),
        lambda x: bytes(memoryview(x)),
        lambda x: pickle.dumps(x),
        lambda x: x.view(np.int64) + 1,
        lambda x: x.flags.c_contiguous,
        _a_tensor_by_pattern,
        _dumps_if_it_can,
    ],
)
def test_what_needs_a_real_array_gets_one(function):
    jitted = ag.jit(function)
    with pytest.warns(ag.JitWarning):
        for k in range(CALLS):
            assert_same(jitted(X * k), function(X * k))


def test_copies_of_an_argument():
    jitted = ag.jit(lambda x: copy.copy(x) + copy.deepcopy([x])[0], strict=True)
    assert_same([jitted(X * k) for k in range(CALLS)], [2 * X * k for k in range(CALLS)])


def test_identity_among_arrays():
    def function(a, b):
        return a + 1 if a is b else -a if b is X else a * b

    jitted, p, q = ag.jit(function, strict=True), X + 1, X + 2
    for pair in [(p, q)] * 3 + [(p, p)] * 3 + [(p, q), (q, q)]:
        assert_same(jitted(*pair), function(*pair))
    jitted = ag.jit(function, warn=False)
    for pair in [(p, q)] * 3 + [(p, X)] * 3 + [(p, q)]:
        assert_same(jitted(*pair), function(*pair))


@pytest.mark.parametrize(
    "store",
    [
        lambda state, x: setattr(state, "last", x),
        lambda state, x: setattr(state, "last", x.mean()),
        lambda state, x: setattr(state, "last", (1, (x > 0).all())),
        lambda state, x: state.last.__setitem__(0, x),
    ],
)
def test_storing_what_was_there_already(store):
    state, twin = types.SimpleNamespace(last=[0]), types.SimpleNamespace(last=[0])
    jitted = ag.jit(lambda x: store(state, x))
    with pytest.warns(ag.JitWarning, match="changes Python state"):
        for x in [X] * CALLS + [-X]:
            jitted(x)
            store(twin, x)
            assert_same(state.last, twin.last)


def test_results_that_were_there_before_are_themselves():
    history, weights = [1.0], {"w": ag.tensor(X)}
    jitted = ag.jit(lambda batch, k: (history, [weights], batch, batch["x"], k), strict=True)
    for k in map(np.float64, range(CALLS)):
        batch = {"x": [X]}
        same_history, [same_weights], same_batch, rows, same_k = jitted(batch, k)
        assert same_history is history and same_weights is weights
        assert same_batch is batch and rows is batch["x"] and same_k is k
    assert "2 recordings, 1 compiled" in jitted.explain()


@pytest.mark.parametrize("convert", [np.array, ag.tensor])
@pytest.mark.parametrize("order", "CF")
def test_views_that_are_returned_stay_views(convert, order):
    def run(decorate):
        state, table, seen = ag.tensor(X), X.copy(), []

        @decorate
        def function(x):
            y = x * 2
            return x[1:].T, x.reshape(-1), state[::2], table[:2], y[0], y[:, 0], (x + 1)[0]

        for k in range(CALLS):
            x = convert(np.ones((2, 3)))
            x = x if k < 3 or order == "C" else convert(np.ones((3, 2))).T
            views = function(x)
            for step, view in enumerate(views, start=1):
                view += step
            seen.append([part.copy() for part in (*views, x, state, table)])
        return seen

    assert_same(run(ag.jit(strict=True)), run(lambda f: f))


def _zero_first(x):
    y = 2 * x.T
    y.ravel()[0] = 0
    return y.sum()


@pytest.mark.parametrize(
    "convert", [lambda x: x, lambda x: ag.tensor(x.T).T if x.flags.fnc else ag.tensor(x)]
)
def test_the_layout_decides_whether_ravel_is_a_view(convert):
    inside, outside = ag.jit(_zero_first, strict=True), ag.jit(lambda x: 2 * x.T, strict=True)
    for order in "CCCFFFC":
        x = convert(np.arange(1.0, 7).reshape(2, 3).copy(order))
        assert_same(inside(x), _zero_first(x))
        y = outside(x)
        y.ravel()[0] = 0
        assert_same(y.sum(), _zero_first(x))
    rows = np.arange(60.0).reshape(10, 2, 3)
    assert_same(outside.scan(rows), 2 * rows.mT)


def test_recording_keeps_no_copy_of_a_temporary():
    def fill(row):
        table = ag.tensor(np.zeros((200, 64)))
        for position in range(200):
            table = table.at[position].set(row)
        return table

    tracemalloc.start()
    ag.jit(fill, "numpy", strict=True)(np.ones(64))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 40 * 200 * 64 * 8


def test_another_threads_rehearsal_breaks_no_guard():
    jitted = ag.jit(lambda x: x * isinstance(x, np.ndarray), strict=True)
    with disguised([(globals(), "isinstance")]):
        jitted(X)
    assert_same([jitted(X) for _ in range(CALLS)], [X] * CALLS)
    with disguised([(globals(), "isinstance")]):
        jitted(X)
    assert "2 recordings, 1 compiled" in jitted.explain()
