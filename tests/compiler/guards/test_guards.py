"""Every Python value that a function can reach is honoured when it changes."""

import collections
import contextvars
import dataclasses
import enum
import functools
import itertools
import operator
import random
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import autograd_lite as ag
import nn
from tests.compiler.twins import CALLS, assert_same, follows

X = np.array([1.0, 2.0, 3.0])
SCALE = 2.0


def scaled(x):
    return x * SCALE


def test_global_of_a_helper(monkeypatch):
    jitted = follows(lambda x: scaled(x) + 1, lambda: monkeypatch.setitem(globals(), "SCALE", 3), X)
    assert "because SCALE changed" in jitted.explain()


def test_replaced_helper(monkeypatch):
    follows(lambda x: scaled(x), lambda: monkeypatch.setitem(globals(), "scaled", np.exp), X)


def test_reloaded_code(monkeypatch):
    follows(scaled, lambda: monkeypatch.setattr(scaled, "__code__", (lambda x: -x).__code__), X)


def test_closure():
    k = 2

    def change():
        nonlocal k
        k = 5

    follows(lambda x: x * k, change, X)


def test_default_argument():
    settings = {"k": 2}
    follows(lambda x, options=settings: x * options["k"], lambda: settings.update(k=3), X)


def test_module_imported_inside(monkeypatch):
    module = types.ModuleType("settings_of_a_test")
    module.k = 2
    monkeypatch.setitem(sys.modules, module.__name__, module)

    def function(x):
        from settings_of_a_test import k

        return x * k

    follows(function, lambda: setattr(module, "k", 3), X)


class Ordinary:
    k = 2.0

    @property
    def twice(self):
        return 2 * self.k

    @classmethod
    def of_class(cls):
        return cls.k


@dataclasses.dataclass(slots=True)
class Slotted:
    k: float = 2.0


@dataclasses.dataclass
class Data:
    k: float = 2.0


def _with_k(owner):
    owner.k = 2.0
    return owner


OWNERS = {
    "new instance attribute": Ordinary,
    "instance": lambda: _with_k(Ordinary()),
    "subclass": lambda: type("Derived", (Ordinary,), {}),
    "class": lambda: type("Config", (), {"k": 2.0}),
    "made dataclass": lambda: dataclasses.make_dataclass("Made", [], namespace={"k": 2.0}),
    "of no module": lambda: _with_k(type("Loose", (), {"__module__": "builtins"})()),
    "slots": Slotted,
    "dataclass": Data,
    "namespace": lambda: types.SimpleNamespace(k=2.0),
    "module": lambda: _with_k(types.ModuleType("config")),
    "function": lambda: _with_k(lambda: None),
    "thread-local": lambda: _with_k(threading.local()),
}
READERS = {
    "dot": lambda owner: owner.k,
    "computed name": lambda owner: getattr(owner, "K".lower()),
    "attrgetter": lambda owner: operator.attrgetter("K".lower())(owner),
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
@pytest.mark.parametrize("make", OWNERS.values(), ids=OWNERS)
def test_attribute(make, read):
    owner = make()
    follows(lambda x: x * read(owner), lambda: setattr(owner, "k", 7.0), X)


@pytest.mark.parametrize("read", [lambda c: c.k, lambda c: c.twice, lambda c: c.of_class()])
def test_class_attribute_through_an_instance(read, monkeypatch):
    config = type("Derived", (Ordinary,), {})()
    follows(lambda x: x * read(config), lambda: monkeypatch.setattr(Ordinary, "k", 3.0), X)


def test_attribute_read_by_the_standard_library():
    config = Data()
    follows(lambda x: x * sum(dataclasses.astuple(config)), lambda: setattr(config, "k", 3.0), X)


def test_attribute_of_an_argument():
    config = Data()
    follows(lambda x, c: x * c.k, lambda: setattr(config, "k", 3.0), X, config)


@pytest.mark.parametrize(
    "make",
    [
        lambda: [2.0],
        lambda: [2.0] * 100,
        lambda: {0: 2.0},
        lambda: dict.fromkeys(range(100), 2.0),
        lambda: collections.OrderedDict({0: 2.0}),
        lambda: collections.defaultdict(float, {0: 2.0}),
        lambda: collections.UserDict({0: 2.0}),
        lambda: collections.ChainMap({0: 2.0}),
        lambda: collections.deque([2.0]),
        lambda: bytearray([2]),
        lambda: np.full(3, 2.0),
        lambda: np.full(5000, 2.0),
        lambda: np.full(5000, 2.0)[::2],
        lambda: pd.Series([2.0]),
    ],
)
def test_item(make):
    owner = {"nested": (make(),)}
    follows(
        lambda x: x * owner["nested"][0][0], lambda: operator.setitem(owner["nested"][0], 0, 9), X
    )


def test_length_order_and_membership():
    terms, steps, flags = [1.0], {"a": np.exp, "b": np.square}, {"on"}
    follows(lambda x: x * sum(terms), lambda: terms.append(1.0), X)
    follows(
        lambda x: functools.reduce(lambda y, f: f(y), steps.values(), x),
        lambda: steps.update(a=steps.pop("a")),
        X,
    )
    follows(lambda x: x * 2 if "on" in flags else -x, flags.clear, X)


def test_value_derived_from_a_captured_array():
    table = np.array([1.0, 5.0, 3.0])
    follows(lambda x: x / float(np.sort(table)[-1]), lambda: table.fill(2), X)


def test_context_variable_partial_and_decorator():
    variable, config = contextvars.ContextVar("k", default=2), Data()
    follows(lambda x: x * variable.get(), lambda: variable.set(3), X)
    follows(functools.partial(lambda c, x: x * c.k, config), lambda: setattr(config, "k", 4), X)
    follows(ag.no_grad()(lambda x: x * config.k), lambda: setattr(config, "k", 5), X)
    follows(ag.grad(lambda x: np.sum(x * config.k)), lambda: setattr(config, "k", 6), X)
    inner = ag.jit(lambda x: x * config.k)
    follows(lambda x: inner(x) + 1, lambda: setattr(config, "k", 7), X)


def test_closure_of_a_primitive():
    config = Data()
    times = ag.primitive(lambda x: x * config.k, lambda g, y, x: g * config.k)
    follows(times, lambda: setattr(config, "k", 4.0), X)


def test_replaced_and_assigned_tensor():
    state = {"w": ag.tensor(X)}
    follows(lambda x: x * state["w"], lambda: state.update(w=ag.tensor(-X)), X)
    jitted = follows(lambda x: x * state["w"], lambda: state["w"].assign(X * 4), X)
    assert "2 recordings" in jitted.explain()


def test_python_arguments_of_equal_value_but_another_kind():
    jitted = ag.jit(lambda x, k: 1 / (x * k) if k == 0 else x * k, strict=True)
    whole = np.arange(1, 4)
    with np.errstate(divide="ignore"):
        for k in [*[1] * 3, 1.0, True, *[0.0] * 3, -0.0, np.int8(1)]:
            assert_same(jitted(whole, k), jitted.__wrapped__(whole, k))


def test_unrelated_changes_cost_no_recording():
    class Trainer:
        def __init__(self):
            self.model, self.history, self.data = nn.MLP([3, 2]), [], np.zeros(10)

        @ag.jit(strict=True)
        def step(self, x):
            self.model.zero_grad()
            return self.model(x).sum() + nn.losses.l2_penalty(self.model, 0.1)

    trainer = Trainer()
    for _ in range(CALLS):
        trainer.history.append(trainer.step(X).item())
        trainer.data += 1
    assert "2 recordings, 1 compiled" in trainer.step.explain()


def test_users_text_stays_text():
    key = "k] or __import__('os').abort() or ['"
    owner, table = types.SimpleNamespace(**{key: 2.0}), {key: 3.0}
    jitted = follows(
        lambda x: x * getattr(owner, key) * table[key], lambda: table.update({key: 1}), X
    )
    assert_same(ag.jit(lambda **named: {key: jitted(named[key])})(**{key: X}), {key: X * 2})


SERIES = pd.Series([1.0, np.nan, 3.0])


def _in_a_thread(x):
    with ThreadPoolExecutor(1) as pool:
        return x * pool.submit(float, 2).result()


def _with_errstate(x):
    try:
        with np.errstate(invalid="raise"):
            return np.log(x)
    except FloatingPointError:
        return x


def _with_a_fallback(x):
    try:
        return np.linalg.cholesky(np.diag(-x))
    except np.linalg.LinAlgError:
        return np.diag(x)


def _counting():
    count = 0

    def function(x):
        nonlocal count
        count += 1
        return x * (count > 4)

    return function


def _appending():
    seen = []
    return lambda x: (seen.append(1), x * (len(seen) > 4))[1]


def _drawing(seed, draw):
    def make():
        generator = seed(0)
        return lambda x: x * (draw(generator) < 0.6)

    return make


def _iterating(make_iterator):
    def make():
        iterator = make_iterator()
        return lambda x: x * (next(iterator) > 3)

    return make


def _accumulating():
    total = np.zeros(3)
    return lambda x: x * (np.add(total, 1, out=total)[0] > 4)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (_counting, "changes Python state .`count`"),
        (_appending, "changes Python state .`seen`"),
        (_accumulating, "changes Python state .`total`"),
        (_drawing(np.random.seed, lambda _: np.random.rand()), "NumPy's global generator"),
        (_drawing(np.random.default_rng, lambda generator: generator.random()), "`generator`"),
        (_drawing(random.seed, lambda _: random.random()), "generator .*test_guards.py, line"),
        (_iterating(itertools.count), "`iterator`"),
        (_iterating(lambda: iter(range(99))), "changes Python state .`iterator`"),
        (lambda: lambda x, s=SERIES: np.mean(x - s), "operand of type Series"),
        (lambda: lambda x: len(set(x)), "Use as a key"),
        (lambda: lambda x: f"{x.sum():.1f}", "Text made from"),
        (lambda: _in_a_thread, "another thread"),
        (lambda: _with_errstate, "np.errstate"),
        (lambda: _with_a_fallback, "goes on after an error in cholesky"),
        (_iterating(lambda: (i for i in range(99))), "`iterator`, a generator"),
        (lambda: lambda x: x * ag.tensor(x).sum().item(), r"\.item\(\)"),
        (lambda: lambda x: X[(x > 0).astype(int)], "make the table a Tensor"),
        (lambda: lambda x, get=operator.attrgetter("k"): x * get(Ordinary), "which attributes"),
        (lambda: lambda x: np.unique(x), "np.unique"),
        (lambda: lambda x: Data(x.sum()).k + len(x.tobytes()), "ndarray.tobytes"),
    ],
)
def test_what_cannot_be_replayed_is_right_and_says_why_once(make, reason):
    inputs = [X] * 4 + [-X] * 4
    function = make()
    expected = [function(x) for x in inputs]
    jitted = ag.jit(make())
    with pytest.warns(ag.JitWarning, match=reason) as caught:
        assert_same([jitted(x) for x in inputs], expected)
    assert [warning.filename for warning in caught] == [__file__]
    assert "Ran uncompiled because" in jitted.explain()

    strict = ag.jit(make(), strict=True)
    with pytest.raises(ag.JitError, match=reason):
        [strict(x) for x in inputs]


def test_fresh_unseeded_generator_is_noticed():
    with pytest.warns(ag.JitWarning, match="generator"):
        ag.jit(lambda x: x * (np.random.default_rng().random() < 2))(X)


def test_the_warning_points_to_the_line_of_the_call():
    jitted = ag.jit(lambda x: x.item(0))
    with pytest.warns(ag.JitWarning) as caught:
        _, line = jitted(X), sys._getframe().f_lineno
    assert [(warning.filename, warning.lineno) for warning in caught] == [(__file__, line)]


def test_strict_refusal_changes_no_tensor():
    total = ag.tensor(1.0)
    with pytest.raises(ag.JitError):
        ag.jit(lambda: total.assign(total + 1).item(), strict=True)()
    assert total.item() == 1


def test_compiles_again_once_the_obstacle_is_switched_off():
    options = {"debug": True}
    jitted = ag.jit(lambda x: x * (float(x[0]) if options["debug"] else 2))
    with pytest.warns(ag.JitWarning):
        jitted(X)
    options["debug"] = False
    assert_same([jitted(X) for _ in range(CALLS)], [X * 2] * CALLS)
    assert "1 compiled" in jitted.explain()


def test_writes_into_plain_arguments_reach_the_caller():
    def function(x, log):
        x *= 2
        x[0] = 1
        log.append(x)
        return x

    jitted, x, log = ag.jit(function), X.copy(), [X]
    with pytest.warns(ag.JitWarning):
        assert all(jitted(x, log) is x for _ in range(3))
    assert x.tolist() == [1, 16, 24]
    assert [item is x for item in log] == [False, True, True, True]
    assert log[0] is X


def test_tensors_alias_only_as_they_do_in_eager_mode():
    def run(decorate):
        shared, a, b = (ag.tensor(X * k) for k in (1, 2, 3))

        @decorate
        def function(p, q):
            p.assign(p + 1)
            return q + shared

        calls = [(a, b)] * 4 + [(a, a)] * 4 + [(shared, b)] * 4 + [(b, a), (a, b), (b, shared)]
        return [function(*pair) for pair in calls], shared, a, b

    assert_same(run(ag.jit(strict=True)), run(lambda f: f))


def test_memoised_settings():
    settings = functools.lru_cache(Data)
    follows(lambda x: x * settings().k, lambda: setattr(settings(), "k", 3.0), X)
    follows(lambda x: x * settings().k, settings.cache_clear, X)


def test_rarer_places_for_state(monkeypatch):
    key, mode = Ordinary(), enum.Enum("Mode", {"ON": [2.0]})
    table, Row = {key: 1}, collections.namedtuple("Row", "items values")
    row = Row([2.0], [3.0])
    follows(lambda x: x * next(iter(table)).k, lambda: setattr(key, "k", 3.0), X)
    follows(lambda x: x * sum(mode.ON.value), lambda: mode.ON.value.append(1.0), X)
    follows(lambda x: x * row.items[0] * row.values[0], lambda: row.items.insert(0, 5.0), X)
    follows(lambda x: abs(x), lambda: monkeypatch.setitem(globals(), "abs", np.exp), X)

    @ag.jit(strict=True)
    def function(x):
        return x * function.k

    for function.k in (2, 2, 2, 2, 3):
        assert_same(function(X), X * function.k)


def test_a_counter_may_share_its_name_with_a_method():
    state, optimizer = types.SimpleNamespace(step=0, loss=[]), nn.optim.SGD([nn.Parameter(1.0)])
    jitted = ag.jit(lambda x, state: {"loss": optimizer.step() or x * 2}, strict=True)
    for state.step in range(CALLS):
        state.loss.append(jitted(X, state))
    assert "2 recordings, 1 compiled" in jitted.explain()


def test_a_mode_that_the_function_sets_for_itself():
    layer = nn.Dropout(0.5)
    jitted = ag.jit(lambda x: layer.train()(x), strict=True)
    for _ in range(20):
        assert all(0 in jitted(np.ones(99)) for _ in range(3))
        layer.eval()
    assert "3 recordings, 1 compiled" in jitted.explain()


def test_no_stand_in_stays_behind():
    state, history, last = Slotted(X), [], X

    def function(x):
        nonlocal last
        state.k, last = state.k + x, x * 2
        history.append((len(history), np.mean(x)))
        return Data(x.sum())

    jitted = ag.jit(function)
    with pytest.warns(ag.JitWarning):
        totals = [jitted(X).k for _ in range(3)]
    assert_same((state.k, last, totals), (X * 4, X * 2, [np.float64(6)] * 3))
    assert_same(history, [(n, np.float64(2)) for n in range(3)])


def test_set_up_in_the_first_call_compiles():
    state = Data(None)

    def function(x):
        if state.k is None:
            state.k = x.mean()
        return x - state.k

    jitted = ag.jit(function, strict=True)
    assert_same([jitted(X + n) for n in range(CALLS)], [X + n - 2 for n in range(CALLS)])
    assert type(state.k) is np.float64
    assert "1 compiled" in jitted.explain()


def test_a_scalar_argument_is_taken_for_what_it_is():
    jitted = ag.jit(lambda k: (isinstance(k, float), np.isscalar(k), isinstance(k, np.ndarray)))
    assert [jitted(np.float64(n)) for n in range(CALLS)] == [(True, True, False)] * CALLS
