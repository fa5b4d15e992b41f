"""Steps as people write them compile, and give what they give with no decorator."""

import collections
import dataclasses
import inspect
import math
import pathlib

import numpy as np
import pytest

import autograd_lite as ag
import nn
from tests.compiler.twins import CALLS, assert_same, compiled

X = np.array([1.0, -2.0, 3.0])


def _annealed(x, beta):
    beta *= 0.5
    return x * min(1.0, beta) + (1 - beta) ** 2 - abs(-beta) / 3


@pytest.mark.parametrize("convert", [np.asarray, ag.tensor])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
@pytest.mark.parametrize(
    "function",
    [
        _annealed,
        lambda x, k: (x * k, k, k + 1, np.exp(k), x * np.exp(k), np.ones(2, np.float32) * k),
        lambda x, k: (np.where(x > k, x, k), np.maximum(k, x), np.clip(x, -k, k), abs(x) ** k),
        lambda x, k: x * k if type(k) is float and isinstance(k, float) and k else x,
        lambda x, k: ag.value_and_grad(lambda x: np.sum(np.abs(x) ** k / k + k * x))(x),
        lambda x, k: ag.scan(lambda total, row: (total * k + row, total), x[0] * k, x),
        lambda x, k: ag.vmap(lambda row: row * k)(x),
    ],
)
def test_a_float_that_is_annealed(function, dtype, convert):
    jitted, x = ag.jit(function, strict=True), convert(X.astype(dtype))
    for k in np.linspace(0.1, 1.9, 12).tolist():
        assert_same(jitted(x, k), function(x, k))
    assert compiled(jitted) == 2


def test_a_float_is_compared_in_the_arrays_dtype():
    jitted, x = ag.jit(lambda x, k: x >= k, strict=True), np.float32([0.7, 0.9])
    assert [jitted(x, k).tolist() for k in (0.1, 0.2, 0.7, 0.9)] == [[1, 1]] * 3 + [[0, 1]]


def test_a_rate_that_is_passed_in():
    def run(decorate):
        ag.random.seed(0)
        model = nn.MLP([3, 2])
        optimizer = nn.optim.SGD(model.parameters(), lr=0.1)

        @decorate
        def step(rate, weight):
            optimizer.lr = rate
            optimizer.zero_grad()
            (weight * model(X.astype(np.float32)).sum() ** 2).backward()
            optimizer.step()

        for k in range(1, 20):
            step(0.01 / k, k / 20)
        return step, model.state_dict()

    step, state = run(ag.jit(strict=True))
    assert_same(state, run(lambda f: f)[1])
    assert compiled(step) == 2


def test_pythons_own_arithmetic_raises_as_it_does():
    jitted = ag.jit(lambda x, k: np.tanh(x * (1 / k)), strict=True)
    assert_same([jitted(X, k) for k in (1.0, 2.0, 4.0)], [np.tanh(X / k) for k in (1, 2, 4)])
    with pytest.raises(ZeroDivisionError):
        jitted(X, 0.0)


@pytest.mark.parametrize(
    ("function", "values"),
    [
        (lambda x, k: x * math.exp(k), [0.5, 1.5, 2.5]),
        (lambda x, k: x * round(k, 2), [0.5, 1.5, 2.675]),
        (lambda x, k: x[:k] * k, [1, 2, 3]),
        (lambda x, k: x.sum() if k == "sum" else x * len(k), ["sum", "a", "bc"]),
        (lambda x, k: x * {"a": 1, "b": 2}[k], ["a", "b"]),
        (lambda x, k: x * len(f"{k}"), [1, 10, 100]),
        (lambda x, k: x * len(k[0]), [np.array(["a"]), np.array(["bc"])]),
    ],
)
def test_a_value_that_is_used_as_it_is_has_a_version_of_its_own(function, values):
    jitted = ag.jit(function, strict=True)
    for k in values * CALLS:
        assert_same(jitted(X, k), function(X, k))
    assert compiled(jitted) == len(values)


@dataclasses.dataclass
class Batch:
    x: np.ndarray
    note: object = None


@pytest.mark.parametrize("make", [Batch, collections.namedtuple("Row", "x note")])
@pytest.mark.parametrize(
    "note",
    [
        "image{}".format,
        int,
        lambda n: [f"{n}-{row}" for row in range(3)],
        lambda n: np.array([f"{n}"] * 3),
        lambda n: pathlib.Path(str(n)),
    ],
)
def test_a_field_that_the_step_never_uses(make, note):
    jitted = ag.jit(lambda batch, mode: make(batch.x * len(mode), batch.note), strict=True)
    for n in range(20):
        batch, mode = make(X + n, note(n)), "ab"[: n % 2 + 1]
        result = jitted(batch, mode)
        assert_same(result.x, batch.x * len(mode))
        assert result.note is batch.note
    assert compiled(jitted) <= 4


def test_a_dataclass_as_the_parameters():
    @dataclasses.dataclass(frozen=True, slots=True)
    class Line:
        slope: np.ndarray
        offset: float

    gradient = ag.grad(lambda line: np.sum((line.slope * X + line.offset) ** 2))
    jitted = ag.jit(gradient, strict=True)
    for k in range(CALLS):
        assert_same(jitted(Line(X * k, k / 2)), gradient(Line(X * k, k / 2)))
    assert compiled(jitted) == 2


class Net(nn.Module):
    def __init__(self):
        self.layer, self.dropout = nn.Linear(3, 2), nn.Dropout(0.5)
        self.steps, self.losses, self.kept, self.history = 0, [], [], {"loss": []}

    def forward(self, x):
        return self.dropout(self.layer(x))


@dataclasses.dataclass
class Trainer:
    model: Net
    optimizer: nn.optim.Optimizer
    steps: int = 0
    losses: list = dataclasses.field(default_factory=list)

    @ag.jit(strict=True)
    def step(self, x, y):
        self.model.zero_grad()
        loss = nn.losses.squared_error(self.model(x), y) + nn.losses.l2_penalty(self.model, 0.1)
        loss.backward()
        self.optimizer.step()
        return loss


def test_counters_and_losses_on_the_trainer_and_the_module():
    model = Net()
    trainer = Trainer(model, nn.optim.Adam(model.parameters()))
    x, y = np.ones((4, 3)), np.ones((4, 2))
    for _ in range(50):
        loss = trainer.step(x, y)
        for owner in (trainer, model):
            owner.steps += 1
            owner.losses.append(loss.item())
        model.kept.append(loss)
        model.history["loss"].append((model.steps, loss.item()))
    assert "2 recordings, 1 compiled" in trainer.step.explain()

    model.losses.append(nn.Parameter([[2.0]]))
    trainer.step(x, y)
    assert model.losses[-1].grad is not None
    model.steps = nn.Parameter([[2.0]])
    trainer.step(x, y)
    assert model.steps.grad is not None


def test_a_counter_that_the_module_uses_is_followed():
    class Scaled(Net):
        def forward(self, x):
            return x * len(self.parameters()) * self.steps * sum(self.losses)

    model = Scaled()
    jitted = ag.jit(model, strict=True)
    for k in range(CALLS):
        model.steps, model.losses = k // 2, model.losses + [1.0] * (k % 2)
        assert_same([jitted(X), jitted(X)], [model(X)] * 2)


def test_a_compiled_module_has_its_modules_methods():
    model = Net()
    fast = ag.jit(model, strict=True)
    assert fast.eval() is fast and not model.training and fast.layer is model.layer
    assert_same([fast(X) for _ in range(CALLS)], [model(X)] * CALLS)
    assert fast.state_dict().keys() == model.state_dict().keys()
    fast.steps = 7
    assert model.steps == 7
    outer = ag.jit(lambda net: net.layer(X) * net.steps, strict=True)
    for model.steps in (1, 1, 2, 2):
        assert_same(outer(fast), model.layer(X) * model.steps)


def test_a_jitted_function_keeps_its_signature():
    assert inspect.signature(ag.jit(_annealed)) == inspect.signature(_annealed)


def test_a_refusal_for_another_cause_leaves_a_float_free_to_vary():
    jitted = ag.jit(lambda x, k: x * k if x[0] > 0 else x * float(x[0]), warn=False)
    for call, k in enumerate(np.linspace(0.1, 2, 30).tolist()):
        x = -X if call == 1 else X
        assert_same(jitted(x, k), jitted.__wrapped__(x, k))
    assert compiled(jitted) == 2
