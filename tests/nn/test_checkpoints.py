import argparse
import collections
import dataclasses
import enum
import errno
import functools
import logging
import os
import pickle
import random
import stat
import threading
import types

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import StandardScaler

import autograd_lite as ag
import nn

X = np.random.default_rng(0).normal(size=(60, 3))
Y = X.argmax(1)


def setup(seed=0):
    ag.random.seed(seed)
    model = nn.Sequential(nn.Linear(3, 5), nn.BatchNorm(5), nn.Dropout(0.3), nn.Linear(5, 3))
    return model, nn.optim.Adam(model.parameters(), lr=0.01 * (1 + seed))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def test_steps_resume_bit_for_bit(mode, path, assert_same_state):
    def train(model, optimizer, steps):
        @mode
        def step(x, y):
            optimizer.zero_grad()
            nn.losses.cross_entropy(model(x), y).backward()
            optimizer.step()

        for _ in range(steps):
            step(X, Y)

    train(*(straight := setup()), 8)
    train(*(first := setup()), 4)
    nn.save(path, *first)
    nn.load(path, *(second := setup(1)))
    train(*second, 4)
    assert_same_state(second[0], straight[0])
    assert_same_state(second[1], straight[1])


@pytest.mark.parametrize("pause", [2, 6])  # before and after the steps start to be compiled
def test_fit_resumes_bit_for_bit(path, pause, assert_same_state):
    def train(model, optimizer, epochs):
        options = {"epochs": epochs, "batch_size": 7, "schedule": nn.schedules.cosine(0.01, 72)}
        return nn.fit(
            model, X, Y, loss=nn.losses.cross_entropy, optimizer=optimizer, **options
        ).loss

    expected = train(*(straight := setup()), 8)
    losses = train(*(first := setup()), pause)
    nn.save(path, *first)
    nn.load(path, *(second := setup(1)))
    assert losses + train(*second, 8 - pause) == expected
    assert_same_state(second[0], straight[0])


def test_transposed_and_scalar_parameters_keep_their_values(path):
    model, values = nn.Linear(2, 3, "scalar"), np.arange(6, dtype=np.float32).reshape(2, 3)
    model.weight.assign(ag.tensor(values).T)
    nn.save(path, model)
    saved = safetensors.numpy.load_file(path)
    assert_array_equal(saved["weight"], values.T)
    assert saved.keys() == {"weight", "bias"} and saved["bias"].shape == ()


def test_files_go_to_and_from_pytorch(fixtures, pytorch, path, assert_same_state):
    model = nn.MLP([3, 4, 2])
    nn.load(fixtures / "pytorch.safetensors", model)
    assert_allclose(
        nn.predict(model, pytorch["network"]["input"]), pytorch["network"]["output"], 1e-5
    )
    nn.save(path, model)
    assert_same_state(*map(safetensors.numpy.load_file, [path, fixtures / "pytorch.safetensors"]))


def test_a_version_1_file_still_loads(fixtures):
    model = nn.Linear(2, 1)
    optimizer = nn.optim.Adam(model.parameters())
    nn.load(fixtures / "version1.safetensors", model, optimizer)
    assert (optimizer.lr, optimizer.steps, ag.random.get_state()[0]) == (0.5, 1, 7)
    model([[1.0, -1.0]]).sum().backward()
    optimizer.step()  # the same gradient again, so each parameter moves by the rate again
    assert_allclose([*model.weight.numpy()[0], model.bias.item()], [0, 3, 2], atol=1e-5)


def test_the_model_alone_leaves_the_generator(path):
    nn.save(path, *setup())
    model, _ = setup(1)
    generator = ag.random.get_state()
    nn.load(path, model)
    assert ag.random.get_state() == generator


def test_a_full_disk_leaves_the_old_file(path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    nn.save(path, nn.Linear(2, 2))
    old = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        nn.save(path, nn.Linear(2, 2))
    assert path.read_bytes() == old and list(path.parent.iterdir()) == [path]


def test_saving_keeps_links_and_permissions(path):
    path.touch(0o600)
    link = path.with_name("latest")
    link.symlink_to(path)
    nn.save(link, nn.Linear(2, 2))
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600 and path.stat().st_size


def test_loading_is_all_or_nothing(path, assert_same_state):
    model, optimizer = setup()
    for saved, message in [
        ((setup(1)[0],), "no optimizer"),
        ((other := setup(1)[0], nn.optim.AdamW(other.parameters())), "AdamW, not Adam"),
        ((other, nn.optim.Adam(other[0].parameters())), "optimizer/groups.0.2.mean is missing"),
        ((nn.MLP([3, 4, 3]),), r"(?s)3.bias is missing.*0.bias has shape \(4,\).*2.bias is extra"),
    ]:
        nn.save(path, *saved)
        with pytest.raises(ValueError, match=message):
            nn.load(path, model, optimizer)
        assert_same_state(model, setup()[0])
        assert_same_state(optimizer, setup()[1])


def test_damaged_foreign_and_newer_files_are_named(path):
    model = nn.Linear(2, 2)
    nn.save(path, model)
    whole = path.read_bytes()
    for contents in [b"", whole[:20], whole[:-1], pickle.dumps(model)]:
        path.write_bytes(contents)
        with pytest.raises(ValueError, match="truncated, or is not a safetensors"):
            nn.load(path, model)
    safetensors.numpy.save_file(model.state_dict(), path, {"autograd_lite_version": "3"})
    with pytest.raises(ValueError, match="version 3"):
        nn.load(path, model)
    with pytest.raises(FileNotFoundError):
        nn.load(path.with_name("absent"), model)
    with pytest.raises(TypeError, match=r"\(path, model\)"):
        nn.save(model, path)


class Fourier(nn.Module):
    """Holds one of each thing that is no Tensor, and that its output depends on."""

    def __init__(self, seed):
        self.rng, self.coin = np.random.default_rng(seed), random.Random(seed)
        self.legacy = np.random.RandomState(seed)
        self.B, self.order = self.rng.normal(size=(3, 4)), self.rng.permutation(4).tolist()
        self.scale, self.phase = np.float32(self.rng.normal()), self.rng.normal(size=1) * 1j
        self.options, self.mean = {"shift": (self.rng.normal(),)}, None
        self.layer = nn.Linear(4, 3)

    def forward(self, x):
        x = (x - self.mean) * self.scale + self.options["shift"][0] + self.phase.imag
        if self.training:
            x = x + 0.1 * (self.rng.normal() + self.coin.random() + self.legacy.normal())
        return self.layer(np.sin(x @ self.B)[:, self.order])


def test_plain_values_and_generators_are_saved(path, assert_same_state):
    def build(seed):
        model = Fourier(seed)
        return model, nn.optim.SGD(model.parameters(), 0.1)

    model, optimizer = build(0)
    model.mean = X.mean(0)
    nn.fit(model, X, Y, loss=nn.losses.cross_entropy, optimizer=optimizer)
    alone = Fourier(1)
    nn.save(path, model, optimizer)
    nn.load(path, alone)
    assert_array_equal(nn.predict(alone, X), nn.predict(model, X))
    assert type(alone.scale) is np.float32
    nn.fit(model, X, Y, loss=nn.losses.cross_entropy, optimizer=optimizer)
    nn.load(path, *(resumed := build(2)))
    nn.fit(resumed[0], X, Y, loss=nn.losses.cross_entropy, optimizer=resumed[1])
    assert_same_state(resumed[0].layer, model.layer)


@dataclasses.dataclass(frozen=True)
class Settings:
    scale: float
    inner: dict


def test_numbers_beside_layers_and_in_records_are_saved(path):
    def build(number):
        model = nn.Identity()
        model.settings = Settings(number, {"shift": -number, "layer": nn.Linear(1, 1)})
        return model

    nn.save(path, build(2.0))
    model = build(3.0)
    given, layer = model.settings, model.settings.inner["layer"]
    nn.load(path, model)
    assert model.settings == Settings(2.0, {"shift": -2.0, "layer": layer})
    assert given == Settings(3.0, {"shift": -3.0, "layer": layer})


class Box:
    def __init__(self, held):
        self.held = held

    def __call__(self, x):
        return self.held(x)


def holding(value):
    model = nn.Identity()
    model.held = value
    return model


Point = collections.namedtuple("Point", "x y")
Size = enum.Enum("Size", "SMALL LARGE")


@pytest.mark.parametrize(
    "make",
    [
        lambda n: collections.OrderedDict(a=n),
        lambda n: collections.Counter("a" * n),
        lambda n: collections.defaultdict(lambda: 7, {n: collections.defaultdict(list, a=[n])}),
        lambda n: [Point(n, Size(n))] * n,
        lambda n: {n, "a"},
        lambda n: collections.deque([n], n),
        lambda n: (range(n), slice(n), b"\xff" * n),
        lambda n: 1.0 if n == 1 else np.ones(2),
        lambda n: np.ones(2) if n == 1 else 1.0,
    ],
)
def test_containers_and_named_values_come_back(make, path):
    nn.save(path, holding(saved := make(2)))
    nn.load(path, model := holding(make(1)))
    assert type(model.held) is type(saved) and np.all(model.held == saved)
    if isinstance(saved, collections.defaultdict):
        assert model.held["new"] == 7 and model.held[2]["new"] == []


def test_a_class_is_never_taken_from_the_file(path):
    nn.save(path, holding(Point(1, 2)))
    with pytest.raises(ValueError, match="held was saved as data of another kind"):
        nn.load(path, holding(None))


@pytest.mark.parametrize(
    "make",
    [
        scipy.sparse.csr_array,
        pd.DataFrame,
        np.ma.array,
        Box,
        lambda x: StandardScaler().fit(x),
        lambda x: lambda rows: rows - x,
        lambda x: (lambda scaler: lambda rows: scaler.transform(rows))(StandardScaler().fit(x)),
        lambda x: [np.tanh, x.item(0)],
    ],
)
def test_a_difference_in_what_is_not_saved_is_refused(make, path):
    nn.save(path, holding(make(X)))
    nn.load(path, holding(make(X.copy())))
    with pytest.raises(ValueError, match="held had other values"):
        nn.load(path, holding(make(2 * X)))
    assert nn.load(path, holding(make(2 * X)), strict=False).mismatched_keys == ["held"]


def test_a_log_a_logger_and_a_lock_may_differ(path):
    def build(name):
        log = [name]
        return holding([Box(threading.Lock()), logging.getLogger(name), lambda: log.append(0)])

    nn.save(path, build("first"))
    assert nn.load(path, build("second"), strict=False) == ([], [], [])


@pytest.mark.parametrize("hide", [Box, lambda layer: lambda x: layer(x)])
def test_a_hidden_layer_is_saved(hide, path):
    def build():
        trunk = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm(3)).freeze()
        return nn.Sequential(hide(trunk), nn.Linear(3, 3))

    nn.fit(model := build(), X, X, loss=nn.losses.mse)
    nn.save(path, model)
    nn.load(path, other := build())
    assert_array_equal(nn.predict(other, X), nn.predict(model, X))


@pytest.mark.parametrize(
    ("saved", "other"),
    [
        (lambda: nn.MLP([2, 2, 2], "tanh"), lambda: nn.MLP([2, 2, 2], "relu")),
        (lambda: nn.MLP([2, 2], output_activation="sigmoid"), lambda: nn.MLP([2, 2])),
        (lambda: nn.MultiheadAttention(4, 2), lambda: nn.MultiheadAttention(4, 1)),
        (lambda: holding(nn.Conv1d(1, 1, 3, dilation=2)), lambda: holding(nn.Conv1d(1, 1, 3))),
    ],
)
def test_another_architecture_is_refused(saved, other, path):
    nn.save(path, saved())
    with pytest.raises(ValueError, match="but was saved as"):
        nn.load(path, other())


def test_another_dropout_rate_or_spelling_is_the_same_architecture(path, assert_same_state):
    nn.save(path, model := nn.MLP([2, 2, 2], "tanh", dropout=0.1))
    nn.load(path, other := nn.MLP([2, 2, 2], np.tanh, dropout=0.5))
    assert_same_state(other, model)


def test_an_optimizers_own_attributes_resume(path, assert_same_state):
    class Noisy(nn.optim.SGD):
        def __init__(self, params):
            super().__init__(params, 0.1)
            self.rng, self.gain, self.scale = np.random.default_rng(), ag.tensor(1.0), np.ones(1)

        def update(self, parameter, gradient, state):
            noisy = gradient * self.gain * self.scale[0] + self.rng.normal()
            return super().update(parameter, noisy, state)

    optimizer = Noisy(model := setup()[0])
    optimizer.gain, optimizer.scale = ag.tensor(0.5), np.full(1, 0.25)
    nn.save(path, model, optimizer)
    nn.fit(model, X, X, loss=nn.losses.mse, optimizer=optimizer)
    optimizer = Noisy(other := setup(1)[0])
    nn.load(path, other, optimizer)
    nn.fit(other, X, X, loss=nn.losses.mse, optimizer=optimizer)
    assert_same_state(other, model)


def test_a_resumed_run_has_its_frozen_layers_modes_and_the_loss_its_parameter(
    path, assert_same_state
):
    def build():
        model, gain = setup()[0], nn.Parameter(1.0)
        optimizer = nn.optim.Adam([*model.parameters(), gain], 0.1)
        options = {"loss": lambda p, t: nn.losses.cross_entropy(p * gain, t), "epochs": 2}
        return model, optimizer, lambda: nn.fit(model, X, Y, optimizer=optimizer, **options)

    model, optimizer, train = build()
    model[0].freeze(), model[1].eval()
    train()
    nn.save(path, model, optimizer)
    train()
    *resumed, train = build()
    nn.load(path, *resumed)
    train()
    assert_same_state(resumed[0], model)
    nn.load(path, tuned := setup()[0])  # the weights alone are a start for another run
    assert tuned[0].weight.requires_grad and tuned[1].training


def test_an_optimizer_with_its_parameters_in_another_order_is_refused(path):
    model = nn.MLP([2, 2, 2], bias=False)
    nn.save(path, model, nn.optim.Adam(model.parameters()))
    with pytest.raises(ValueError, match=r"has 2\.weight where the saved one has 0\.weight"):
        nn.load(path, model, nn.optim.Adam(model.parameters()[::-1]))


def test_no_flipped_bit_loads_as_something_else(path, assert_same_state):
    nn.save(path, nn.Linear(2, 1), metadata="note")
    whole, model = path.read_bytes(), nn.Linear(2, 1)
    before = model.state_dict()
    for place in range(len(whole)):
        damaged = bytearray(whole)
        damaged[place] ^= 1 << place % 8
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged" if place >= len(whole) - 12 else None):
            nn.load(path, model)
    assert_same_state(model, before)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_only_a_writable_file_is_replaced(path):
    os.mkfifo(pipe := path.with_name("pipe"))
    path.write_text("precious")
    path.chmod(0o444)
    for target, message in [(pipe, "regular"), (path.parent, "regular"), (path, "read-only")]:
        with pytest.raises(OSError, match=message):
            nn.save(target, nn.Linear(2, 2))
    assert stat.S_ISFIFO(pipe.stat().st_mode) and path.read_text() == "precious"
    with pytest.raises(OSError, match="regular"):
        nn.load(pipe)


def test_a_tensor_that_could_not_be_loaded_is_not_saved(path):
    model = nn.Identity()
    model.phase = ag.tensor(np.complex64(1j))
    with pytest.raises(TypeError, match="phase is complex64"):
        nn.save(path, model)
    assert not path.exists()


class Remembering(nn.Linear):
    def __init__(self, outputs=1):
        super().__init__(3, outputs)
        self.penalty, self.threshold = None, 0.5

    def forward(self, x):
        self.penalty = np.square(super().forward(x)).mean()
        return super().forward(x)


USES = [id, lambda model: model(np.ones((2, 3))), lambda model: nn.predict(model, np.ones((2, 3)))]


@pytest.mark.parametrize("before_saving", USES)
@pytest.mark.parametrize("before_loading", USES)
def test_what_forward_leaves_behind_is_no_obstacle(before_saving, before_loading, tmp_path):
    saved, model = Remembering(), Remembering()
    before_saving(saved), before_loading(model)
    saved.threshold = 0.8
    nn.save(tmp_path / "model", saved)
    nn.load(tmp_path / "model", model)
    assert model.threshold == 0.8 and (model.weight == saved.weight).all()
    assert "threshold" in nn.load(tmp_path / "model", Remembering(2), strict=False).mismatched_keys


def _swish(x):
    return x * ag.sigmoid(x)


def _layers(*names):
    return {name: nn.Linear(1, 1) for name in names}


@pytest.mark.parametrize(
    ("saved", "present", "message"),
    [
        (_layers("a", "b"), _layers("b", "a"), r"another order than the saved one: \['a', 'b'\]"),
        (ag.relu, ag.sigmoid, "is sigmoid, but was saved as relu"),
        (nn.Tanh, nn.Sigmoid, "other values"),
        (np.float64, np.float32, "other values"),
        (ag.relu, np.tanh, "is tanh, but was saved as relu"),
        (_swish, ag.relu, "saved as the function _swish"),
        (argparse.Namespace(scale=2.0), None, "Start it from a value"),
        (types.SimpleNamespace(scale=2.0), None, "Start it from a value"),
        (np.dtype("float32"), np.dtype("float64"), "other values"),
        (types.MappingProxyType({"a": 1}), types.MappingProxyType({"a": 2}), "other values"),
    ],
)
def test_what_would_change_a_prediction_is_refused(tmp_path, saved, present, message):
    nn.save(path := tmp_path / "model", holding(saved))
    nn.load(path, holding(saved))
    with pytest.raises(ValueError, match=message):
        nn.load(path, holding(present))


def test_options_and_wider_arrays_come_back(tmp_path):
    time, options = np.array([1700000001.5]), argparse.Namespace(scale=1.0)
    nn.save(path := tmp_path / "model", holding([argparse.Namespace(scale=2.0), time]))
    nn.load(path, model := holding([options, np.zeros(1, np.float32)]))
    assert (model.held[0].scale, model.held[1].item(), options.scale) == (2, time.item(), 1)


def test_the_path_to_resume_from_stays(tmp_path):
    nn.save(path := tmp_path / "model", holding(argparse.Namespace(resume=None)))
    nn.load(path, model := holding(argparse.Namespace(resume=path)))
    assert model.held.resume == path


class _Jitter:
    def __init__(self):
        self.rng = np.random.default_rng(0)


class _Annealed(nn.Module):
    scale = 1.0

    def __init__(self, config):
        self.layer, self.jitter = nn.Linear(1, 1, init=np.ones), _Jitter()
        self.config, self.inner = config, holding(config)

    def forward(self, x):
        config = self.inner.held
        noise = (config if isinstance(config, dict) else vars(config))["noise"]
        return self.scale * self.layer(x + noise * self.jitter.rng.normal(size=x.shape))


@pytest.mark.filterwarnings("ignore::autograd_lite.JitWarning")
@pytest.mark.parametrize("kind", [dict, types.SimpleNamespace])
def test_a_run_with_a_shared_config_and_a_helpers_generator_resumes(tmp_path, kind):
    def start():
        model = _Annealed(config := kind(noise=1.0))
        entries = config if kind is dict else vars(config)
        options = {"loss": nn.losses.mse, "optimizer": nn.optim.SGD(model.parameters(), 0.1)}
        options["callback"] = lambda _: entries.update(noise=entries["noise"] / 2)
        return model, options

    x, (model, options) = np.ones((8, 1)), start()
    nn.fit(model, x, x, epochs=2, **options)
    nn.save(path := tmp_path / "run", model, options["optimizer"])
    expected = nn.fit(model, x, x, epochs=3, **options).loss

    model, options = start()
    model.scale = 4.0
    nn.load(path, model, options["optimizer"])
    assert nn.fit(model, x, x, epochs=3, **options).loss == expected


def test_two_attributes_that_start_as_one_list_come_back_apart(tmp_path):
    saved, model = nn.Linear(1, 1), nn.Linear(1, 1)
    saved.low, saved.high, saved.rng = [0], [1], np.random.default_rng(0)
    model.low = model.high = []
    nn.save(path := tmp_path / "run", saved, nn.optim.SGD(saved.parameters()))
    with pytest.raises(ValueError, match="rng was a random generator"):
        nn.load(path, model, nn.optim.SGD(model.parameters()))
    model.rng = np.random.default_rng(1)
    nn.load(path, model, nn.optim.SGD(model.parameters()))
    assert (model.low, model.high) == ([0], [1])


@pytest.mark.parametrize(
    "make",
    [
        lambda s: lambda x: x / s,
        lambda s: (lambda v: lambda x: v.get(x, v["?"]))({"?": 0, s: 1}),
        lambda s: {s: 0}.get,
        lambda s: [s].index,
        lambda s: lambda x, s=float(s): x / s,
        lambda s: (lambda d: lambda x: x / np.array(d))([1.0, float(s)]),
        lambda s: (lambda c: lambda x: x / c["s"])({"s": s, "epochs": np.random.random()}),
        lambda s: (lambda c: lambda x: x / c.s)(argparse.Namespace(s=s, seed=np.random.random())),
    ],
)
def test_what_a_lambda_has_captured_is_compared(tmp_path, make):
    nn.save(path := tmp_path / "model", holding(make(2)))
    nn.load(path, holding(make(2)))
    with pytest.raises(ValueError, match="other values"):
        nn.load(path, holding(make(255)))


def test_resuming_keeps_views_and_takes_a_dict_with_attributes(tmp_path):
    class Options(dict):
        __getattr__ = dict.__getitem__

    def built(value):
        model = nn.Linear(1, 1)
        model.statistics, model.options = np.full((2, 1), value), Options(rate=value)
        model.mean, model.deviation = model.statistics
        return model, nn.optim.SGD(model.parameters())

    nn.save(path := tmp_path / "run", *built(2.0))
    model, optimizer = built(1.0)
    nn.load(path, model, optimizer)
    model.statistics[1] *= 2
    assert (model.mean, model.deviation, model.options.rate) == (2, 4, 2)


@pytest.mark.parametrize("held", [lambda c: c, lambda c: c(), lambda c: lambda x: x * c.gain])
def test_a_config_in_a_class_is_compared(tmp_path, held):
    class Config:
        gain, epochs = 1.0, 5

    class Reading(nn.Module):
        def forward(self, x):
            return x * self.config.gain

    (model := Reading()).config = held(Config)
    nn.save(path := tmp_path / "model", model)
    Config.epochs = 50
    nn.load(path, model)
    Config.gain = 2.0
    with pytest.raises(ValueError, match="other values"):
        nn.load(path, model)


def test_resuming_brings_back_rates_and_the_options_that_the_model_reads(tmp_path):
    def built(rate, epochs):
        options = argparse.Namespace(gain=rate, epochs=epochs)
        model = nn.Sequential(nn.Linear(1, 1), nn.Dropout(rate), lambda x: x * options.gain)
        model.options = options
        return options, model, nn.optim.SGD(model.parameters())

    _, saved, optimizer = built(0.25, epochs=5)
    nn.save(path := tmp_path / "run", saved, optimizer)
    options, model, optimizer = built(0.5, epochs=50)
    nn.load(path, model, optimizer)
    assert (model[1].p, options.gain, options.epochs) == (0.25, 0.25, 50)
    _, served, _ = built(0.5, epochs=50)
    nn.load(path, served)
    assert nn.predict(served, [[1.0]]) == nn.predict(saved, [[1.0]]) and served[1].p == 0.5


def test_a_number_in_the_models_class_is_compared(tmp_path, monkeypatch):
    nn.save(path := tmp_path / "model", _Annealed({}))
    monkeypatch.setattr(_Annealed, "scale", 2.5)
    with pytest.raises(ValueError, match="scale had other values"):
        nn.load(path, _Annealed({}))


def test_an_optimizers_dict_by_parameter_resumes(tmp_path):
    class Averaging(nn.optim.SGD):
        def __init__(self, model):
            super().__init__(model)
            self.slow = {parameter: parameter.numpy() for parameter in self.parameters}

    saved, model = nn.MLP([2, 2, 2]), nn.MLP([2, 2, 2])
    nn.save(path := tmp_path / "run", saved, Averaging(saved))
    nn.load(path, model, optimizer := Averaging(model))
    for parameter, old in zip(model.parameters(), saved.parameters(), strict=True):
        assert_array_equal(optimizer.slow[parameter], old.numpy())


@pytest.mark.filterwarnings("ignore::autograd_lite.JitWarning")
def test_an_optimizer_resumes_while_it_accumulates(tmp_path, assert_same_state):
    class Accumulating(nn.optim.SGD):
        calls = 0

        def zero_grad(self):
            if self.calls % 3 == 0:
                super().zero_grad()

        def step(self):
            self.calls += 1
            if self.calls % 3 == 0:
                super().step()

    def train(model, optimizer):
        nn.fit(model, X, X, loss=nn.losses.mse, optimizer=optimizer, batch_size=None, epochs=4)

    train(model := nn.Linear(3, 3), optimizer := Accumulating(model))
    nn.save(path := tmp_path / "run", model, optimizer)
    train(model, optimizer)
    nn.load(path, other := nn.Linear(3, 3), optimizer := Accumulating(other))
    train(other, optimizer)
    assert_same_state(other, model)


def test_a_resumed_run_keeps_its_own_paths_and_takes_a_cached_property(tmp_path):
    class Net(nn.Linear):
        @functools.cached_property
        def mask(self):
            return np.random.random(3)

    saved, model = Net(1, 1), Net(1, 1)
    saved.config, model.config = {"out": "a.st", "phase": "late"}, {"out": "b.st", "phase": "early"}
    mask = saved.mask
    nn.save(path := tmp_path / "run", saved, nn.optim.SGD(saved))
    nn.load(path, model, nn.optim.SGD(model))
    assert model.config == {"out": "b.st", "phase": "late"} and (model.mask == mask).all()
