"""A jitted step changes and returns what its eager twin does."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

import autograd_lite as ag
import nn
from tests.compiler.twins import CALLS, assert_same

BACKENDS = pytest.mark.parametrize("backend", ["native", "numpy"])


def batch(rows=5, seed=0):
    generator = np.random.default_rng(seed)
    return generator.normal(size=(rows, 4)), generator.integers(0, 3, rows)


class Learner:
    def __init__(self, backend=None):
        ag.random.seed(1)
        self.model = nn.MLP([4, 9, 3], "tanh", dropout=0.25, dtype=np.float64)
        self.optimizer = nn.optim.SGD(self.model.parameters(), lr=0.1, momentum=0.5)
        self.penalty = np.full(3, 0.01)
        self.generator = ag.random.get_state()
        names = ("step", "accumulate", "apply", "loss")
        self.functions = {name: getattr(self, name) for name in names}
        if backend:
            self.functions = {name: ag.jit(f, backend) for name, f in self.functions.items()}

    def loss(self, x, y):
        logits = self.model(x)
        return nn.losses.cross_entropy(logits, y, "sum") / 5 + np.sum(self.penalty * logits**2)

    def accumulate(self, x, y):
        loss = self.loss(x, y)
        loss.backward()
        return loss

    def apply(self):
        for parameter in self.model.parameters():
            if parameter.grad is not None:
                parameter.grad *= 0.5
        self.optimizer.step()
        self.optimizer.zero_grad()

    def step(self, x, y):
        self.optimizer.zero_grad()
        loss = self.accumulate(x, y)
        self.optimizer.step()
        return loss

    def do(self, action):
        ag.random.set_state(self.generator)
        try:
            return action(self)
        except ValueError as error:
            return str(error)
        finally:
            self.generator = ag.random.get_state()

    def state(self):
        parameters = self.model.parameters()
        return parameters, [p.grad for p in parameters], self.optimizer.state_dict(), self.generator


class Twins(RuleBasedStateMachine):
    """Jitted steps, eager steps and changes of state, in any order."""

    def __init__(self):
        super().__init__()
        self.learners = Learner("native"), Learner("numpy"), Learner()
        self.kept = []

    def everyone(self, action):
        *others, expected = results = [learner.do(action) for learner in self.learners]
        for actual in others:
            assert_same(actual, expected, 1e-9)
        self.kept.append(results)

    @rule(
        name=st.sampled_from(["step", "step", "accumulate", "loss"]),
        rows=st.sampled_from([5, 5, 5, 2, 0]),
        times=st.integers(1, 4),
        seed=st.integers(0, 9),
        transposed=st.booleans(),
    )
    def call(self, name, rows, times, seed, transposed):
        x, y = batch(rows, seed)
        x = np.asfortranarray(x) if transposed else x
        for _ in range(times):
            self.everyone(lambda learner: learner.functions[name](x, y))

    @rule()
    def apply(self):
        self.everyone(lambda learner: learner.functions["apply"]())

    @rule()
    def eager_step(self):
        self.everyone(lambda learner: learner.step(*batch()))

    @rule(times=st.integers(1, 3))
    def backward_outside_after_a_step(self, times):
        def action(learner):
            loss = learner.functions["loss"](*batch())
            learner.functions["step"](*batch())
            loss.backward()

        for _ in range(times):
            self.everyone(action)

    @rule(name=st.sampled_from(["step", "accumulate"]))
    def bad_label(self, name):
        x, y = batch()
        y[-1] = 3
        self.everyone(lambda learner: learner.functions[name](x, y))

    @rule()
    def without_grad(self):
        self.everyone(ag.no_grad()(lambda learner: learner.functions["loss"](*batch())))

    @rule(name=st.sampled_from(["lr", "momentum"]), value=st.sampled_from([0.0, 0.05, 0.1]))
    def hyperparameter(self, name, value):
        self.everyone(lambda learner: setattr(learner.optimizer, name, value))

    @rule(training=st.booleans())
    def mode(self, training):
        self.everyone(
            lambda learner: (learner.model.train() if training else learner.model.eval()) and None
        )

    @rule(wanted=st.booleans())
    def freeze(self, wanted):
        self.everyone(
            lambda learner: setattr(learner.model.parameters()[0], "requires_grad", wanted)
        )

    @rule(value=st.sampled_from([0.0, 0.01]))
    def overwrite_captured_array(self, value):
        self.everyone(lambda learner: learner.penalty.fill(value))

    @rule(kind=st.sampled_from([nn.Tanh, nn.Sigmoid]))
    def replace_layer(self, kind):
        self.everyone(lambda learner: learner.model.layers.__setitem__(1, kind()))

    @rule()
    def load(self):
        state = {name: value / 2 for name, value in self.learners[-1].model.state_dict().items()}
        self.everyone(lambda learner: learner.model.load_state_dict(state))

    @rule()
    def clear_grads(self):
        self.everyone(lambda learner: learner.model.zero_grad())

    @rule()
    def hold_views_and_grads(self):
        self.everyone(lambda learner: [(p.detach().T, p.grad) for p in learner.model.parameters()])

    @invariant()
    def agree(self):
        for *others, expected in [[learner.state() for learner in self.learners], *self.kept[-8:]]:
            for actual in others:
                assert_same(actual, expected, 1e-9)


Twins.TestCase.settings = settings(
    max_examples=settings().max_examples // 4, stateful_step_count=30
)
# Changing this often, the functions may run out of patience, which must not change a result.
TestTwins = pytest.mark.filterwarnings("ignore:.*keeps having to record")(Twins.TestCase)


def run_twins(backend, *actions):
    """Each action several times, on a jitted learner and an eager one."""
    jitted, eager = Learner(backend), Learner()
    results = [[x.do(a) for a in actions for _ in range(CALLS)] for x in (jitted, eager)]
    assert_same((results[0], jitted.state()), (results[1], eager.state()), 1e-11)
    return jitted


def step(learner, rows=5):
    return learner.functions["step"](*batch(rows))


@BACKENDS
def test_each_result_keeps_its_value(backend):
    run_twins(backend, step, lambda learner: [step(learner), learner.model.parameters()[0].grad])


@BACKENDS
def test_hyperparameters_need_no_new_recording(backend):
    def decay(learner):
        learner.optimizer.lr *= 0.9
        learner.optimizer.momentum *= 0.9
        return step(learner)

    assert "2 recordings" in run_twins(backend, decay).functions["step"].explain()


@BACKENDS
def test_other_batches(backend):
    def read_only(learner):
        x, y = batch()
        x = np.asfortranarray(x)
        x.flags.writeable = False
        return learner.functions["step"](x, y)

    run_twins(backend, step, lambda x: step(x, 3), lambda x: step(x, 0), read_only, step)


@BACKENDS
def test_accumulation(backend):
    def three_then_apply(learner):
        losses = [learner.functions["accumulate"](*batch(seed=seed)) for seed in range(3)]
        learner.functions["apply"]()
        return losses

    learner = run_twins(backend, three_then_apply)
    assert "2 compiled" in learner.functions["accumulate"].explain()
    assert "1 compiled" in learner.functions["apply"].explain()


@BACKENDS
def test_bad_label_on_a_late_call(backend):
    learner = run_twins(backend, step)
    before = learner.model.state_dict()
    with pytest.raises(ValueError, match="label 3 is out of range"):
        learner.functions["step"](batch()[0], np.array([0, 1, 2, 3, 0]))
    np.testing.assert_equal(learner.model.state_dict(), before)


@BACKENDS
def test_updates_before_a_failed_check_stand_and_later_ones_do_not(backend):
    early, late = ag.tensor(np.zeros(3000)), ag.tensor(np.zeros(3000))

    @ag.jit(backend=backend, strict=True)
    def function():
        early.assign(early + 1)
        ag.check(early < 5, "too far")
        late.assign(late + 1)

    for _ in range(4):
        function()
    with pytest.raises(ValueError, match="too far"):
        function()
    assert (set(early.tolist()), set(late.tolist())) == ({5}, {4})


@BACKENDS
def test_updates_that_read_each_other(backend):
    def run(decorate):
        a, b, c = (ag.tensor(np.arange(10000.0).reshape(100, 100) / k) for k in (1e4, 2e4, 1e6))

        @decorate
        def function():
            old = a.copy()
            a.assign(b)
            b.assign(old.T + b[::-1])
            c.assign(c @ c + c.sum(0) / 100)
            return old, a

        return [function() for _ in range(CALLS)], a, b, c

    assert_same(run(ag.jit(backend=backend, strict=True)), run(lambda f: f))


def test_dropout_is_fresh_on_each_call():
    dropout = ag.jit(nn.Dropout(0.5), strict=True)
    assert len({dropout(np.ones(99)).numpy().tobytes() for _ in range(CALLS)}) == CALLS


class Scaler:
    def __init__(self, k):
        self.k = ag.tensor(k)

    @ag.jit(strict=True)
    def times(self, x):
        return self.k * x


def test_method_of_several_instances():
    first = Scaler(2.0)
    scalers = [first, Scaler(3.0), copy.deepcopy(first), pickle.loads(pickle.dumps(first))]
    scalers[2].k.assign(5.0)
    for _ in range(CALLS):
        assert [scaler.times(np.ones(1)).item() for scaler in scalers] == [2, 3, 5, 2]
    assert scalers[1].times.scan(np.arange(9.0)).tolist() == list(range(0, 27, 3))


def test_a_new_jit_continues_with_the_same_bits():
    whole, resumed = Learner("native"), Learner("native")
    for number in range(8):
        if number == 4:
            resumed.functions["step"] = ag.jit(resumed.step)
        whole.do(step)
        resumed.do(step)
    np.testing.assert_equal(resumed.model.state_dict(), whole.model.state_dict())


@BACKENDS
def test_scan_is_the_loop_of_calls(backend):
    x, y = batch(50)
    rows, rates = np.arange(50).reshape(10, 5), np.linspace(0.1, 0.01, 10)

    def run(decorate, labels):
        learner = Learner()

        def one(rows, rate, x, y):
            learner.optimizer.lr = rate
            return {"loss": learner.step(x[rows], y[rows]).detach(), "rate": rate * 2, "none": None}

        return learner.do(lambda _: decorate(one)(rows, rates, shared=(x, labels))), learner.state()

    def looped(function):
        def scan(*sequences, shared):
            results = [function(*items, *shared) for items in zip(*sequences, strict=True)]
            return {key: np.stack([r[key] for r in results]) for key in ("loss", "rate")} | {
                "none": None
            }

        return scan

    for labels in (y, np.where(np.arange(50) == 42, 3, y)):
        assert_same(
            run(lambda f: ag.jit(f, backend, True).scan, labels), run(looped, labels), 1e-11
        )
    with pytest.raises(ValueError, match="same number of rows"):
        ag.jit(np.add).scan(rates, rates[1:])


@BACKENDS
@pytest.mark.parametrize("thaw_at_once", [True, False])
def test_steps_that_freeze_and_thaw(backend, thaw_at_once):
    def run(decorate):
        a, b = nn.Parameter([1.0, 2.0]), nn.Parameter([3.0, 4.0])

        def descend(moving, other):
            moving.grad, moving.requires_grad, other.requires_grad = None, True, False
            np.sum(np.sin(moving * other)).backward()
            moving.assign(moving - 0.1 * moving.grad)
            other.requires_grad = thaw_at_once

        steps = decorate(lambda: descend(a, b)), decorate(lambda: descend(b, a))
        for step in steps * CALLS:
            step()
        return a, b, a.grad, b.grad

    assert_same(run(ag.jit(backend=backend, strict=True)), run(lambda f: f))


@BACKENDS
def test_a_result_that_uses_the_updated_parameter(backend):
    def run(decorate):
        w, fixed, results = nn.Parameter([1.0, 2.0]), nn.Parameter([3.0, 4.0]), []

        @decorate
        def function():
            before = np.sum(np.sin(w) * fixed.detach())
            w.assign(w * 0.9)
            return before + np.sum(w**3)

        for _ in range(CALLS):
            function().backward()
            results.append((w.grad, fixed.grad))
        return results

    assert_same(run(ag.jit(backend=backend, strict=True)), run(lambda f: f))


@BACKENDS
@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("passed", [False, True])
def test_a_view_whose_base_is_updated(passed, inside, backend):
    def run(decorate):
        base, other, seen = ag.tensor(np.arange(6.0).reshape(2, 3)), ag.tensor(np.ones(6)), []
        captured = base.T[1:]

        @decorate
        def function(view):
            if inside:
                base.assign(base + 1)
            return (view if passed else captured) * 2

        for view in [other.reshape(3, 2)[1:]] * 3 + [base.T[1:]] * CALLS:
            seen.append(function(view))
            base[0, 1] += 10
        return seen, base, captured.copy()

    assert_same(run(ag.jit(backend=backend, warn=False)), run(lambda f: f))


@BACKENDS
def test_an_update_through_a_view(backend):
    def run(decorate):
        base = ag.tensor(np.zeros((2, 3)))
        row, add = base[0], decorate(lambda view, x: view.assign(view + x) is None)
        for view in [row] * CALLS + [base[1]] * CALLS + [ag.tensor(np.zeros(3))] * CALLS + [row]:
            add(view, np.arange(3.0))
        return base, row.copy()

    assert_same(run(ag.jit(backend=backend, warn=False)), run(lambda f: f))
