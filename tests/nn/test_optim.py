import gc
import itertools
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autograd_lite as ag
import nn
from nn import optim


class Lion(optim.Optimizer):
    """A user's own optimizer."""

    def __init__(self, params, lr):
        super().__init__(params, lr, beta=0.9)

    def initial_state(self, parameter):
        return {"mean": np.zeros_like(parameter)}

    def update(self, parameter, gradient, state):
        state["mean"] = self.beta * state["mean"] + (1 - self.beta) * gradient
        return parameter - self.lr * np.tanh(10 * state["mean"])


FIRST_ORDER = {
    "SGD": optim.SGD,
    "Nesterov": lambda params, lr: optim.SGD(params, lr, 0.5, True, 1e-3, 1e-4),
    "Adam": optim.Adam,
    "AdamW": optim.AdamW,
    "RMSprop": lambda params, lr: optim.RMSprop(params, lr, momentum=0.5),
    "own": Lion,
}
EVERY = {**FIRST_ORDER, "LBFGS": lambda params, lr: optim.LBFGS(params, max_iter=2)}


def bowl(build, wrap=lambda f: f, dtype=float):
    """Parameters, their optimizer, and a step down a bowl whose bottom is at 1."""
    parameters = [nn.Parameter([[3, -2], [0, 2]], dtype=dtype), nn.Parameter(-1, dtype=dtype)]
    optimizer = build(parameters, 0.05)

    def closure():
        optimizer.zero_grad()
        loss = sum(np.sum((p - 1) ** 2 + 0.05 * (p - 1) ** 4) for p in parameters)
        loss.backward()
        return loss

    def step():
        if isinstance(optimizer, optim.LBFGS):
            return optimizer.step(closure)
        loss = closure()
        optimizer.step()
        return loss

    return parameters, optimizer, wrap(step)


@pytest.mark.parametrize("build", EVERY.values(), ids=EVERY)
class TestEveryOptimizer:
    def test_descends_in_float32(self, build):
        parameters, optimizer, step = bowl(build, dtype=np.float32)
        losses = [step().item() for _ in range(150)]
        assert losses[-1] < 0.01 * losses[0] and optimizer.steps == 150
        assert parameters[0].dtype == np.float32

    def test_resumes_bit_for_bit(self, build, assert_same_state):
        parameters, optimizer, step = bowl(build)
        optimizer.lr = 0.04
        step(), step()
        state, values = optimizer.state_dict(), [p.numpy() for p in parameters]
        step(), step()
        twins, twin, twin_step = bowl(build)
        twin.load_state_dict(state)
        for parameter, value in zip(twins, values, strict=True):
            parameter.assign(value)
        twin_step(), twin_step()
        assert_array_equal(twins[0].numpy(), parameters[0].numpy())
        assert_same_state(twin, optimizer)

    def test_a_state_that_does_not_fit_changes_nothing(self, build, assert_same_state):
        optimizer = bowl(build)[1]
        before = optimizer.state_dict()
        with pytest.raises(ValueError, match=r"lr has shape \(2,\)"):
            optimizer.load_state_dict({**before, "steps": 5, "lr": np.ones(2)})
        assert_same_state(optimizer, before)

    def test_leaves_frozen_parameters_alone(self, build):
        parameters, _, step = bowl(build)
        step()
        parameters[1].requires_grad, before = False, parameters[1].item()
        step()
        assert parameters[1].item() == before


@pytest.mark.parametrize("build", FIRST_ORDER.values(), ids=FIRST_ORDER)
def test_compiles_once_whatever_the_hyperparameters(build):
    eager, compiled = bowl(build), bowl(build, lambda f: ag.jit(f, strict=True))
    changes = {"momentum": 0.8, "betas": (0.5, 0.6), "eps": 0.1, "beta": 0.7, "weight_decay": 0.1}
    for index in range(9):
        if index == 4:
            recordings = compiled[2].explain().splitlines()[0]
        for _, optimizer, step in (eager, compiled):
            optimizer.lr = 0.01 * (index % 3)
            for name, value in changes.items():
                if index == 6 and getattr(optimizer, name, 0):
                    setattr(optimizer, name, value)
            step()
        assert_allclose(compiled[0][0].numpy(), eager[0][0].numpy(), rtol=1e-12)
    assert compiled[2].explain().splitlines()[0] == recordings


@pytest.mark.parametrize("build", FIRST_ORDER.values(), ids=FIRST_ORDER)
def test_an_eager_step_compiles_its_update_once_it_has_earned_it(build, monkeypatch):
    runs = []
    for compiles in (True, False):
        (weight, bias), optimizer, step = bowl(build, dtype=np.float32)
        for index in range(60):
            optimizer.lr, bias.requires_grad = 0.05 / (1 + index), index not in (50, 51)
            step()
            if index == 30:
                assert "0 recordings" in optimizer._step_cache["update"].explain()
        assert ("0 compiled" not in optimizer._step_cache["update"].explain()) == compiles
        runs.append(weight.numpy())
        monkeypatch.setattr(ag, "worth_compiling", lambda *_: False)
    assert_allclose(*runs, rtol=1e-5)


def test_an_optimizer_that_compiled_its_update_is_freed_at_once():
    parameters, optimizer, step = bowl(optim.Adam)
    for _ in range(50):
        step()
    gone = weakref.ref(optimizer)
    gc.collect()  # what the recording left behind
    gc.disable()
    try:
        del parameters, optimizer, step
        assert gone() is None
    finally:
        gc.enable()


def test_an_update_that_cannot_compile_goes_on_in_silence():
    class Counting(optim.SGD):
        def update(self, parameter, gradient, state):
            seen.append(gradient.sum().item())
            return super().update(parameter, gradient, state)

    seen, (_, _, step) = [], bowl(Counting)
    for _ in range(60):
        step()
    assert len(seen) == 120


def test_numbers_are_pytorchs(pytorch):
    for case in pytorch["optimizers"]:
        weight, bias = nn.Parameter([[1, -2], [0.5, 3]]), nn.Parameter([0.3, -0.7])
        optimizer = getattr(optim, case["name"])([weight, bias], **case["options"])
        for index in range(8):
            optimizer.zero_grad()
            bias.requires_grad = index >= 3  # so that it has had fewer steps than the weight
            np.sum(np.sin(weight @ weight + bias) ** 2).backward()
            optimizer.step()
        assert_allclose(weight.numpy(), case["weight"], rtol=1e-11, err_msg=str(case))
        assert_allclose(bias.numpy(), case["bias"], rtol=1e-11, err_msg=str(case))


def test_a_tied_parameter_moves_once(mode):
    w = nn.Parameter(2.0)
    optimizer = optim.SGD([w, w], lr=0.25)

    @mode
    def step(rate):
        optimizer.lr = rate
        optimizer.zero_grad()
        (4 * w).backward()
        optimizer.step()

    for rate, expected in zip([0.25, 0.25, 0.5, 0, 1, 0.25], [1, 0, -2, -2, -6, -7], strict=True):
        step(ag.tensor(float(rate)))
        assert (w.item(), optimizer.lr) == (expected, rate)


def test_momentum_switches_on_and_off(mode):
    w = nn.Parameter(0.0)
    optimizer = optim.SGD([w], lr=1)
    step = mode(lambda: (optimizer.zero_grad(), (-w).backward(), optimizer.step())[0])
    for momentum, distance in [(0, 3), (0.5, 4.25), (0, 3), (0.5, 4.25)]:
        optimizer.momentum, start = momentum, w.item()
        step(), step(), step()
        assert w.item() - start == distance


@pytest.mark.parametrize("build", [optim.SGD, Lion])
def test_groups_keep_their_rates_in_proportion(build):
    a, b = nn.Parameter(0.0), nn.Parameter(0.0)
    optimizer = build([{"params": [a]}, {"params": b, "lr": 0.125}], lr=0.5)
    optimizer.lr = 0
    optimizer.lr = 2
    a.grad = b.grad = -1000.0
    optimizer.step()
    assert [group.lr for group in optimizer.groups] == [2, 0.5]
    assert a.item() == 4 * b.item() > 0


def test_a_group_keeps_what_it_was_given():
    groups = [{"params": [nn.Parameter(1.0)], **own} for own in ({}, {"weight_decay": 0})]
    optimizer = optim.AdamW(groups)
    optimizer.weight_decay = 0.5
    assert [group.weight_decay for group in optimizer.groups] == [0.5, 0]
    assert optimizer.betas == (0.9, 0.999)


@pytest.mark.parametrize("name", ["Nesterov", "Adam", "RMSprop"])
def test_state_never_turns_subnormal(name):
    w = nn.Parameter([0, 0], dtype=np.float32)
    optimizer = FIRST_ORDER[name]([w], 0.1)
    for setting, value in {"weight_decay": 0, "betas": (0.5, 0.5), "alpha": 0.5}.items():
        setattr(optimizer, setting, value)
    for index in range(200):
        w.grad = [float(index == 0), 0.0]
        optimizer.step()
        for value in optimizer.groups[0].states[0].values():
            assert ((value == 0) | (abs(value) >= np.finfo(np.float32).tiny)).all()
    assert w[1] == 0


def test_clipping(mode):
    a, b = nn.Parameter([0, 0], dtype=np.float32), nn.Parameter(0.0)

    @mode
    def clipped(scale):
        a.grad, b.grad = scale * np.array([3.0, 0.0]), scale * -4
        norm = optim.clip_grad_norm([a, b, a], 10)
        optim.clip_grad_value([a, b], 7)
        return np.stack([norm, a.grad[0], b.grad])

    for scale, expected in [(1, [5, 3, -4]), (0, [0, 0, 0]), (1e30, [5e30, 6, -7])] * 2:
        assert_allclose(clipped(ag.tensor(float(scale))).numpy(), expected, rtol=1e-6)


def lbfgs_closure(function, w, seen):
    def closure():
        loss = function(w)
        loss.backward()
        seen.append(loss.item())
        return loss

    return closure


def test_lbfgs_solves_rosenbrock_in_few_evaluations():
    w, seen = nn.Parameter([-1.2, 1.0]), []
    closure = lbfgs_closure(lambda w: 100 * (w[1] - w[0] ** 2) ** 2 + (1 - w[0]) ** 2, w, seen)
    first = optim.LBFGS([w], max_iter=100, tolerance_change=1e-15).step(closure)
    assert first.item() == pytest.approx(24.2)
    assert_allclose(w.numpy(), 1, atol=1e-6)
    assert len(seen) < 70


def test_lbfgs_backs_away_from_nan():
    w, seen = nn.Parameter([0.5]), []
    optim.LBFGS([w], lr=50).step(lbfgs_closure(lambda w: np.sum(10 * w - np.log(w)), w, seen))
    assert np.isnan(seen).any()
    assert_allclose(w.numpy(), 0.1, atol=1e-5)


@pytest.mark.parametrize("distance", [1e-4, 0.1, 1, 30])
def test_the_line_search_meets_the_strong_wolfe_conditions(distance):
    def trial(t):
        return optim.line_search.Candidate(
            t, -t / (t * t + 2), (t * t - 2) / (t * t + 2) ** 2, None
        )

    found = optim.line_search.strong_wolfe(trial, trial(0), distance)
    assert found.loss <= 1e-4 * found.distance * -0.5 and abs(found.slope) <= 0.9 * 0.5


def test_schedules():
    schedule = nn.schedules.warmup(nn.schedules.cosine(2.0, steps=4, final=1.0), steps=2)
    expected = [1, 2, 2, 1.5 + 0.5**1.5, 1.5, 1.5 - 0.5**1.5, 1, 1]
    assert_allclose(list(itertools.islice(map(schedule, itertools.count()), 8)), expected)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda w: optim.SGD([], 0.1), "no parameters"),
        (lambda w: optim.SGD([w], -0.1), "lr .* not -0.1"),
        (lambda w: optim.SGD([w], np.array([1.0, 10, 100])), r"lr must be one number"),
        (lambda w: optim.Adam([w], eps=[1.0]), r"eps must be one number"),
        (lambda w: optim.SGD([{"params": [w], "lr": [1.0]}]), r"lr must be one number"),
        (lambda w: optim.SGD([w * 2], 0.1), "computed"),
        (lambda w: optim.SGD([np.ones(2)], 0.1), "ndarray"),
        (lambda w: optim.SGD([w], 0.1, momentum=9), "momentum .* not 9"),
        (lambda w: optim.Adam([w], betas=(0.9, 1)), "betas .* not 1"),
        (lambda w: optim.Adam([{"params": [w], "rate": 1}]), "not 'rate'"),
        (lambda w: optim.Adam([{"params": [w]}, {"params": [w]}]), "earlier group"),
        (lambda w: setattr(optim.Adam([w]), "lr", np.nan), "not nan"),
        (lambda w: optim.LBFGS([w]).step(), "closure"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build(nn.Parameter([1.0]))


@pytest.mark.parametrize("kind", [optim.SGD, optim.RMSprop, optim.Adam, optim.AdamW])
def test_a_step_that_fails_half_way_changes_nothing(kind):
    class Failing(kind):
        def update(self, parameter, gradient, state):
            for value in state.values():
                value += 1
            if gradient.size == 2:
                raise MemoryError
            return super().update(parameter, gradient, state)

    parameters = [nn.Parameter([1.0]), nn.Parameter([2.0, 3.0])]
    optimizer = Failing(parameters, weight_decay=0.1)
    before = optimizer.state_dict()
    for parameter in parameters:
        parameter.grad = np.ones(parameter.shape)
    with pytest.raises(MemoryError):
        optimizer.step()
    np.testing.assert_equal(optimizer.state_dict(), before)
    assert [parameter.tolist() for parameter in parameters] == [[1], [2, 3]]


@pytest.mark.parametrize("kind", [optim.SGD, optim.RMSprop, optim.Adam, optim.AdamW])
def test_a_subclass_builds_on_the_built_in_update(kind, mode):
    class Clamped(kind):
        def initial_state(self, parameter):
            return {**super().initial_state(parameter), "last": np.zeros(parameter.shape)}

        def update(self, parameter, gradient, state):
            state["last"] = parameter
            return np.minimum(super().update(parameter, gradient, state), 2.9)

    (ours, _), optimizer, step = bowl(Clamped, mode)
    (plain, _), _, plain_step = bowl(kind)
    for _ in range(6):
        before = ours.numpy()
        step(), plain_step()
        plain.assign(np.minimum(plain.detach(), 2.9))
        assert_allclose(ours.numpy(), plain.numpy(), rtol=1e-12)
        assert_array_equal(optimizer.groups[0].states[0]["last"].numpy(), before)


def test_groups_over_a_rate_of_zero_refuse_to_follow_it():
    groups = [{"params": [nn.Parameter(0.0)], "lr": rate} for rate in (0.1, 0.001)]
    optimizer = optim.SGD(groups, lr=0.0)
    with pytest.raises(ValueError, match=r"rate 0\.1 while the optimizer's was 0"):
        optimizer.lr = 0.05
    assert [optimizer.lr, *[group.lr for group in optimizer.groups]] == [0, 0.1, 0.001]


def test_what_a_group_set_for_itself_is_part_of_the_state():
    first, second = (optim.SGD([nn.Parameter(0.0)], momentum=0.9) for _ in range(2))
    first.groups[0].momentum = 0.5
    second.load_state_dict(first.state_dict())
    second.momentum = 0.1
    assert second.groups[0].momentum == 0.5


def test_adam_in_float32_keeps_a_beta_near_one():
    w = nn.Parameter(0, dtype=np.float32)
    w.grad = 3.0
    optim.Adam([w], lr=0.5, betas=(0.9, 1 - 1e-9)).step()
    assert w.item() == pytest.approx(-0.5, rel=1e-6)


def test_a_complex_parameter_is_refused():
    with pytest.raises(TypeError, match="takes real parameters"):
        nn.optim.Adam([nn.Parameter([1j])])


def test_any_optimizer_takes_a_closure():
    w = nn.Parameter([1.0, 2.0])

    def closure():
        (loss := np.sum(w * w)).backward()
        return loss

    with ag.no_grad():
        assert nn.optim.SGD([w], lr=0.25).step(closure).item() == 5
    assert w.tolist() == [0.5, 1]


def test_lbfgs_refuses_an_update_that_it_would_pass_over():
    class Clipped(nn.optim.LBFGS):
        def update(self, parameter, gradient, state):
            return np.clip(parameter, 0, 1)

    with pytest.raises(TypeError, match="Override step"):
        Clipped([nn.Parameter([1.0])])


def test_state_that_starts_as_an_integer_is_named():
    class Summing(nn.optim.Optimizer):
        def initial_state(self, parameter):
            return {"total": 0}

        def update(self, parameter, gradient, state):
            state["total"] = state["total"] + gradient
            return parameter - self.lr * gradient

    (w := nn.Parameter(1.0)).grad = 1.0
    with pytest.raises(TypeError, match=r"state\['total'\].*0\.0"):
        Summing([w], lr=0.5).step()
    assert w == 1
