"""The calls that `fit` makes for its own ends leave no trace, wherever the state lies."""

import collections
import dataclasses
import functools
import queue
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import autograd_lite as ag
import nn

pytestmark = pytest.mark.filterwarnings("ignore::autograd_lite.JitWarning")

X = np.linspace(0, 1, 40)[:, None]
CALLS = 0


def in_a_global():
    global CALLS
    CALLS = 0

    def count():
        global CALLS
        CALLS += 1
        return CALLS

    return count


def in_a_closure():
    calls = 0

    def count():
        nonlocal calls
        calls += 1
        return calls

    return count


def in_a_list():
    log = [0] * 5000
    return lambda: log.append(0) or len(log) - 5000


def in_a_default():
    def count(state={"inner": {}}):  # noqa: B006
        state["inner"]["calls"] = state["inner"].get("calls", 0) + 1
        return state["inner"]["calls"]

    return count


def in_place(calls):
    def count():
        calls[...] += 1
        return calls.item()

    return count


def on(owner):
    def count():
        owner.calls = getattr(owner, "calls", 0) + 1
        return owner.calls

    return count


@dataclasses.dataclass(slots=True)
class Slotted:
    calls: int = 0


class Base:
    def advance(self):
        self.log.append(0)


class Counter(Base):
    def __init__(self):
        self.log = []

    @property
    def next(self):
        self.advance()
        return len(self.log)


COUNTERS = {
    "a global": in_a_global,
    "a closure": in_a_closure,
    "a long list": in_a_list,
    "a default": in_a_default,
    "an array": lambda: in_place(np.zeros(1)),
    "a tensor": lambda: in_place(ag.tensor([0.0])),
    "a new attribute": lambda: on(Base()),
    "a class": lambda: on(type("Settings", (), {"calls": 0})),
    "a module": lambda: on(types.ModuleType("settings")),
    "a function": lambda: on(lambda: None),
    "a namespace": lambda: on(types.SimpleNamespace(calls=0)),
    "a slot": lambda: on(Slotted()),
    "a property": lambda: functools.partial(lambda counter: counter.next, Counter()),
}


@pytest.mark.parametrize("name", COUNTERS)
@pytest.mark.parametrize("reduce", [np.mean, np.sum])  # a sum is measured in a further pass
def test_a_loss_counts_only_the_steps(name, reduce):
    count = COUNTERS[name]()

    def loss(prediction, target):
        return reduce((prediction - target) ** 2) * min(count(), 1)

    metrics = {"mean": lambda p, y: p.mean()}
    nn.fit(nn.Linear(1, 1), X, X, loss=loss, batch_size=10, epochs=3, metrics=metrics)
    assert count() == 12 + 1


@pytest.mark.parametrize("name", COUNTERS)
def test_a_model_counts_only_the_steps(name):
    count = COUNTERS[name]()

    class Counting(nn.Linear):
        def forward(self, x):
            return super().forward(x) / count()

    nn.fit(Counting(1, 1), X, X, loss=nn.losses.mse, batch_size=10, epochs=3)
    assert count() == 12 + 1


@pytest.mark.parametrize("as_method", [False, True])
def test_an_object_as_the_loss_counts_the_steps_and_each_validation(as_method):
    class Ramp:
        calls = 0

        def __call__(self, prediction, target):
            self.calls += 1
            return np.mean((prediction - target) ** 2)

    ramp, held_out = Ramp(), np.ones((3000, 1))
    loss = ramp.__call__ if as_method else ramp
    nn.fit(nn.Linear(1, 1), X, X, loss=loss, batch_size=10, epochs=3, validation=(held_out,) * 2)
    assert ramp.calls == 12 + 3


def test_what_the_code_does_not_name_is_left_alone():
    class Trainer:
        def loss(self, prediction, target):
            self.calls += 1
            self.elsewhere.send(None)
            return np.mean((prediction - target) ** 2)

    def another_thread():
        while True:
            trainer.position += 1
            trainer.fetched.append(0)
            yield

    trainer = Trainer()
    vars(trainer).update(calls=0, position=0, fetched=[], elsewhere=another_thread())
    nn.fit(nn.Linear(1, 1), X, X, loss=lambda p, y: trainer.loss(p, y), batch_size=10)
    assert trainer.calls == 4 < trainer.position == len(trainer.fetched)


def test_fits_in_threads_lose_no_entry_of_a_shared_log():
    log, meeting = [], threading.Barrier(2, timeout=20)

    def loss(prediction, target):
        log.append(threading.get_ident())
        calls.put(meeting.wait())
        return np.mean((prediction - target) ** 2)

    calls = queue.SimpleQueue()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: nn.fit(nn.Linear(1, 1), X, X, loss=loss), range(2)))
    assert len(log) == calls.qsize()


def test_a_file_is_opened_once_and_a_subclass_is_not_built_again(tmp_path):
    class Log(collections.defaultdict):
        def __init__(self):
            super().__init__(list)

    log, file = Log(), None

    def loss(prediction, target):
        nonlocal file
        file = file or open(tmp_path / "log", "x")  # noqa: SIM115
        log["rows"].append(len(target))
        return np.mean((prediction - target) ** 2)

    nn.fit(nn.Linear(1, 1), X, X, loss=loss)
    file.close()
    assert log == {"rows": [32, 8]}


def test_a_model_draws_from_numpys_generator_only_in_its_steps():
    model = nn.Sequential(nn.Linear(1, 1), lambda x: x * np.random.rand())
    np.random.seed(0)
    nn.fit(model, X, X, loss=nn.losses.mse, batch_size=10)
    assert np.random.rand() == np.random.RandomState(0).rand(5)[-1]
