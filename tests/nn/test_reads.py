"""Wherever a model's code finds a setting, the best epoch and a checkpoint take account of it."""

import argparse
import collections
import configparser
import dataclasses
import functools
import random
import sys
import types
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
from numpy.testing import assert_allclose
from sklearn.preprocessing import StandardScaler

import autograd_lite as ag
import nn

pytestmark = pytest.mark.filterwarnings("ignore::autograd_lite.JitWarning")

X = np.linspace(-1, 1, 24)[:, None]
GAIN, CALLS = 1.0, 0


class Plain:
    def __init__(self, **values):
        vars(self).update(values)

    def read(self):
        return self.gain

    def update(self, x):
        return self.gain * x

    def __matmul__(self, x):
        return self.gain * x

    @property
    def shown(self):
        return self.gain


class Wrapping:
    def __init__(self, entries):
        self._entries = entries

    def __getitem__(self, key):
        return self._entries[key]


class Options(dict):
    __getattr__, __setattr__ = dict.get, dict.__setitem__


class Aliased(dict):
    def __init__(self, **entries):
        super().__init__(entries)
        self.__dict__ = self


class Mirrored(dict):
    def __init__(self, **entries):
        super().__init__(entries)
        vars(self).update(entries)

    def __setitem__(self, key, value):
        super().__setitem__(key, value)
        vars(self)[key] = value

    __setattr__ = __setitem__


class Inheriting(collections.UserDict):
    pass


class Listed(list):
    pass


@dataclasses.dataclass
class Record:
    gain: float = 1.0


@dataclasses.dataclass(slots=True)
class Slotted:
    gain: float = 1.0


def by_attribute(make, read=lambda c: c.gain):
    return make, read, lambda c, value: setattr(c, "gain", value)


def by_key(make, key="gain"):
    def write(c, value):
        c[key] = value

    return make, (lambda c: c["gain"]) if key == "gain" else (lambda c: c[key]), write


def with_gain(owner):
    owner.gain = 1.0
    return owner


def in_a_closure():
    gain = 1.0

    def read():
        return gain

    def write(value):
        nonlocal gain
        gain = value

    return Plain(get=read, put=write)


def in_a_global():
    sys.modules[__name__].GAIN = 1.0
    return lambda: GAIN


def imported_gain(_):
    from imported import gain

    return gain


def a_parser():
    (parser := configparser.ConfigParser()).read_string("[model]\ngain = 1")
    return parser


def collected_gain(config):
    (lambda found, x: found.append(x))(found := [], config["gain"])
    return found[0]


def a_class():
    return type("Config", (), {"gain": 1.0})


# How to make a config, read its gain, and set that.
CONFIGS = {
    "an object": by_attribute(lambda: Plain(gain=1.0)),
    "a method": by_attribute(lambda: Plain(gain=1.0), lambda c: c.read()),
    "a property": by_attribute(lambda: Plain(gain=1.0), lambda c: c.shown),
    "getattr": by_attribute(Plain, lambda c: getattr(c, "gain", 1.0)),
    "a class": by_attribute(a_class),
    "a base class": (
        lambda: type("Derived", (a_class(),), {})(),
        lambda c: c.gain,
        lambda c, value: setattr(type(c).__base__, "gain", value),
    ),
    "a class's default": by_attribute(lambda: a_class()()),
    "a dataclass": by_attribute(Record),
    "astuple": by_attribute(Record, lambda c: dataclasses.astuple(c)[0]),
    "slots": by_attribute(Slotted),
    "a namespace": by_attribute(lambda: argparse.Namespace(gain=1.0)),
    "a module": by_attribute(lambda: with_gain(types.ModuleType("settings"))),
    "a function": by_attribute(lambda: with_gain(lambda: None)),
    "a subclass of list": by_attribute(lambda: with_gain(Listed())),
    "a dict with attributes": by_attribute(lambda: Options(gain=1.0)),
    "a dict that is its attributes": by_attribute(lambda: Aliased(gain=1.0)),
    "a dict that mirrors them": by_attribute(lambda: Mirrored(gain=1.0)),
    "a subclass of dict": by_attribute(lambda: with_gain(type("Own", (dict,), {})())),
    "a method called update": by_attribute(lambda: Plain(gain=1.0), lambda c: c.update(1)),
    "an integer beside a collector": (
        lambda: {"gain": 1},
        collected_gain,
        lambda c, value: c.update(gain=int(value)),
    ),
    "a UserDict": by_key(lambda: collections.UserDict(gain=1.0)),
    "a ChainMap": by_key(lambda: collections.ChainMap({}, {"gain": 1.0})),
    "a parser": (
        a_parser,
        lambda c: c.getfloat("model", "gain"),
        lambda c, value: c.set("model", "gain", str(value)),
    ),
    "a parser's section": (
        lambda: a_parser()["model"],
        lambda c: float(c["gain"]),
        lambda c, value: c.update(gain=str(value)),
    ),
    "a partial's keyword": (
        lambda: functools.partial(lambda gain: gain, gain=1.0),
        lambda c: c(),
        lambda c, value: c.keywords.update(gain=value),
    ),
    "a layer": by_attribute(lambda: with_gain(type("Own", (nn.Module,), {})())),
    "a dict": by_key(lambda: {"gain": 1.0}),
    "a dict by number": by_key(lambda: {3: 1.0}, 3),
    "a key in a variable": (
        lambda: Plain(table={"floor": 0.0, "gain": 1.0}, name="gain"),
        lambda c: c.table["floor"] + c.table[c.name],
        lambda c, value: c.table.update(gain=value),
    ),
    "dict.get": (lambda: {"other": 0}, lambda c: c.get("gain", 1.0), by_key(None)[2]),
    "a list": by_key(lambda: [1.0], 0),
    "a long list": by_key(lambda: [1.0] * 2000, 1500),
    "a deque": by_key(lambda: collections.deque([1.0]), 0),
    "an array": by_key(lambda: np.ones(2), 0),
    "a tensor": by_key(lambda: ag.tensor(np.ones(2)), 0),
    "a sparse matrix": by_key(lambda: scipy.sparse.csr_array(np.eye(2)), (0, 0)),
    "a series": by_key(lambda: pd.Series({"gain": 1.0})),
    "__getitem__": (
        lambda: Wrapping({"gain": 1.0}),
        lambda c: c["gain"],
        lambda c, value: c._entries.update(gain=value),
    ),
    "nested": (
        lambda: Plain(parts=({"inner": [Plain(gain=1.0)]},)),
        lambda c: c.parts[0]["inner"][0].gain,
        lambda c, value: setattr(c.parts[0]["inner"][0], "gain", value),
    ),
    "a text": (
        lambda: Plain(gain="1"),
        lambda c: float(c.gain),
        lambda c, value: setattr(c, "gain", str(value)),
    ),
    "a new array": (
        lambda: Plain(gain=np.ones(1)),
        lambda c: c.gain,
        lambda c, value: setattr(c, "gain", np.full(1, value)),
    ),
    "a set": (lambda: {1.0}, lambda c: max(c), lambda c, value: c.clear() or c.add(value)),
    "a scaler": (
        lambda: StandardScaler().fit([[1.0]]),
        lambda c: c.inverse_transform([[0.0]]),
        lambda c, value: c.fit([[value]]),
    ),
    "a cached getter": (
        lambda: functools.cache(lambda: Plain(gain=1.0)),
        lambda c: c().gain,
        lambda c, value: setattr(c(), "gain", value),
    ),
    "an import": (
        lambda: with_gain(sys.modules.setdefault("imported", types.ModuleType("imported"))),
        imported_gain,
        lambda c, value: setattr(c, "gain", value),
    ),
    "an operator": by_attribute(lambda: Plain(gain=1.0), lambda c: c @ 1.0),
    "a library's base class": by_key(lambda: Inheriting(gain=1.0)),
    "a dictionary of keys": by_key(lambda: scipy.sparse.dok_array(np.eye(2)), (0, 0)),
    "a closure": (in_a_closure, lambda c: c.get(), lambda c, value: c.put(value)),
    "a global": (
        in_a_global,
        lambda c: c(),
        lambda c, value: setattr(sys.modules[__name__], "GAIN", value),
    ),
}


def in_an_attribute(config, read):
    class Net(nn.Linear):
        def forward(self, x):
            return super().forward(x) * read(self.config)

    (model := Net(1, 1)).config = config
    return model


def in_the_class(config, read):
    class Net(nn.Linear):
        configs = (config,)

        def forward(self, x):
            return super().forward(x) * read(self.configs[0])

    return Net(1, 1)


def in_a_variable_of_a_method(config, read):
    class Net(nn.Linear):
        def forward(self, x):
            return self.scaled(super().forward(x))

        def scaled(self, x):
            return x * read(config)

    return Net(1, 1)


def in_a_lambda(config, read):
    return nn.Sequential(nn.Linear(1, 1), lambda x: x * read(config))


def in_a_partial(config, read):
    return nn.Sequential(nn.Linear(1, 1), functools.partial(lambda c, x: x * read(c), config))


def in_a_hidden_layer(config, read):
    hidden = in_an_attribute(config, read).freeze()
    return nn.Sequential(nn.Linear(1, 1), lambda x: hidden(x))


WAYS = [
    in_an_attribute,
    in_the_class,
    in_a_variable_of_a_method,
    in_a_lambda,
    in_a_partial,
    in_a_hidden_layer,
]


def fit_until_spoilt(model, spoil, **options):
    """The first epoch is the best. Returns what the model predicted then."""
    seen = []

    def callback(history):
        seen.append(nn.predict(model, X))
        spoil(1.0 + len(seen))

    options |= {"metrics": {"late": lambda p, y: len(seen)}, "monitor": "late", "mode": "min"}
    nn.fit(model, X, X, loss=nn.losses.mse, epochs=9, patience=2, callback=callback, **options)
    assert len(seen) == 3
    return seen[0]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", CONFIGS)
def test_the_model_ends_as_it_was_in_the_best_epoch(name, way):
    make, read, write = CONFIGS[name]
    model = way(config := make(), read)
    best = fit_until_spoilt(model, functools.partial(write, config))
    assert_allclose(nn.predict(model, X), best, 1e-6)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", CONFIGS)
def test_a_load_brings_a_setting_back_or_says_that_it_differs(name, way, tmp_path):
    make, read, write = CONFIGS[name]

    def built(gain):
        write(config := make(), gain)
        return way(config, read)

    nn.save(path := tmp_path / "model", saved := built(2.0))
    expected = nn.predict(saved, X)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        nn.load(path, model := built(2.0))
        assert_allclose(nn.predict(model, X), expected, 1e-6)
        try:
            nn.load(path, model := built(3.0))
        except (ValueError, UserWarning) as complaint:
            assert "had other values" in str(complaint)
        else:
            assert_allclose(nn.predict(model, X), expected, 1e-6)


@pytest.mark.parametrize("way", [x for x in WAYS if x not in (in_an_attribute, in_a_partial)])
def test_counts_logs_and_unread_settings_are_the_users(way, tmp_path):
    def read(config):
        global CALLS
        CALLS += 1
        config.log.append(0)
        config.counts["calls"] += 1
        return config.table["gain"]

    config = Plain(log=[], counts={"calls": 0}, table={"gain": 1.0, "epoch": 0}, epoch=0)
    model, before = way(config, read), CALLS

    def note(epoch):
        config.epoch = config.table["epoch"] = epoch
        config.calls = len(config.log)

    nn.save(path := tmp_path / "model", model)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        warnings.simplefilter("ignore", ag.JitWarning)
        fit_until_spoilt(model, note)
        nn.load(path, model)
    assert config.epoch == config.table["epoch"] == 4
    assert config.calls == len(config.log) == config.counts["calls"] == CALLS - before


def test_a_list_that_has_grown_is_kept_and_named():
    losses = [0.0]
    model = nn.Sequential(nn.Linear(1, 1), lambda x: x * len(losses))
    with pytest.warns(UserWarning, match="leaves losses as it is now") as caught:
        fit_until_spoilt(model, losses.append)
    assert len(losses) == 4 and caught[-1].filename == __file__


def test_a_complaint_names_the_variable(tmp_path):
    def read(config):
        return config.gain

    nn.save(path := tmp_path / "model", in_a_lambda(Plain(gain=1.0), read))
    with pytest.raises(ValueError, match=r"1 had other values .* \(it reads config.gain\)"):
        nn.load(path, in_a_lambda(Plain(gain=2.0), read))
    nn.save(path, saved := in_a_variable_of_a_method(Plain(gain=1.0), read))
    with pytest.warns(UserWarning, match="read config.gain, which"):
        nn.load(path, model := in_a_variable_of_a_method(Plain(gain=2.0), read))
    assert model.weight == saved.weight


def test_what_no_prediction_depends_on_is_left(tmp_path):
    np.save(tmp_path / "file.npy", np.zeros(3))
    on_disk, critic = np.asarray(np.load(tmp_path / "file.npy", mmap_mode="r+")), nn.Linear(1, 1)
    table, run = pd.DataFrame({"gain": [1.0], "epoch": [0.0]}), {"val/loss": 0}
    notes = Plain(mean=np.zeros(1), note=0)

    def layer(x):
        assert run.get("train", 1) and len(on_disk) and critic and notes.note >= 0
        return x * table["gain"].iloc[0] + 0 * notes.mean

    def note(epoch):
        table.loc[0] = on_disk[0] = notes.mean[0] = notes.note = epoch
        run["val/loss"] = run["train"] = epoch
        critic.bias.assign([epoch])

    best = fit_until_spoilt(model := nn.Sequential(nn.Linear(1, 1), layer), note)
    assert_allclose(nn.predict(model, X), best)
    assert table.gain[0] == 1 and run == {"val/loss": 4, "train": 4}
    assert table.epoch[0] == on_disk[0] == notes.mean[0] == notes.note == critic.bias.item() == 4


@pytest.mark.parametrize("change", [lambda m: m.append(np.tanh), lambda m: m.__setitem__(1, abs)])
@pytest.mark.parametrize("wrap", [lambda m: m, nn.Sequential])
def test_the_best_epoch_brings_back_the_layers_of_a_chain(change, wrap):
    model = wrap(inner := nn.MLP([1, 4, 1]))
    best = fit_until_spoilt(model, lambda _: change(inner))
    assert_allclose(nn.predict(model, X), best)


def test_a_cache_and_an_archive_are_no_obstacle(tmp_path):
    np.savez(tmp_path / "statistics.npz", mean=np.ones(1))

    def built(archive):
        class Net(nn.Linear):
            masks, table = {}, None

            def forward(self, x):
                if Net.table is None:
                    Net.table = np.ones(1)
                masks = self.masks
                masks.setdefault(len(x), np.ones((len(x), 1)))
                return super().forward(x - archive["mean"]) * masks[len(x)] * Net.table

        return Net(1, 1)

    with np.load(tmp_path / "statistics.npz") as archive:
        (saved := built(archive))(X)
        nn.save(path := tmp_path / "model", saved)
        nn.load(path, model := built(archive))
    assert model.weight == saved.weight


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.random(),
        lambda _: np.random.rand(),
        lambda _: random.random(),
        lambda _: scipy.stats.norm.rvs(),
    ],
)
def test_a_run_that_draws_from_a_global_generator_resumes(tmp_path, draw):
    def start():
        model = in_a_variable_of_a_method(np.random.default_rng(), draw)
        return model, nn.optim.SGD(model.parameters(), 0.1)

    def losses(model, optimizer):
        return nn.fit(model, X, X, loss=nn.losses.mse, optimizer=optimizer, epochs=3).loss

    nn.save(path := tmp_path / "run", *(first := start()))
    expected = losses(*first)
    nn.load(path, *(second := start()))
    assert losses(*second) == expected


def test_of_a_plain_config_only_what_a_method_reads_is_compared(tmp_path):
    class Config:
        def __init__(self, gain, heat, epochs):
            self.gain, self.heat, self.epochs = gain, heat, epochs

    class Net(nn.Linear):
        def __init__(self, *settings):
            super().__init__(1, 1)
            self.config = Config(*settings)

        def forward(self, x):
            return super().forward(x) * self.config.gain

        def sample(self, x):
            return self(x) / self.config.heat

    nn.save(path := tmp_path / "model", Net(1, 1, 5))
    nn.load(path, Net(1, 1, 50))
    with pytest.raises(ValueError, match="config had other values"):
        nn.load(path, Net(2, 1, 5))
    with pytest.warns(UserWarning, match="read config, which had other values"):
        nn.load(path, Net(1, 2, 5))
    Net.train_for = lambda self: self.config.epochs  # a later version of the program
    del Net.sample
    nn.load(path, Net(1, 1, 5))


def test_a_rate_that_only_another_method_reads_may_differ(tmp_path):
    class Net(nn.Linear):
        lr = 0.1

        def make_optimizer(self):
            return nn.optim.SGD(self.parameters(), self.lr)

    nn.save(path := tmp_path / "model", saved := Net(1, 1))
    Net.lr = 0.01
    with pytest.warns(UserWarning, match="read lr, which"):
        nn.load(path, model := Net(1, 1))
    assert model.weight == saved.weight


def test_a_count_on_which_predictions_depend_goes_back():
    class Warmup:
        steps = 0

        def step(self):
            self.steps += 1

    class Net(nn.Linear):
        def forward(self, x):
            if self.training:
                self.warmup.step()
            return super().forward(x) * self.warmup.steps

    (model := Net(1, 1)).warmup = Warmup()
    best = fit_until_spoilt(model, lambda _: None)
    assert_allclose(nn.predict(model, X), best)


def test_no_container_or_network_ends_as_a_mixture_of_epochs():
    order, gains, now, pair = [1, 2, 3], np.ones(6), Plain(epoch=0), nn.MLP([1, 1, 1]).freeze()
    before = pair.state_dict()

    def layer(x):
        return pair[0](x) * order[0] * gains[now.epoch]

    def change(epoch):
        order[:] = order[1:] + order[:1] if epoch < 4 else order
        gains[int(epoch)], now.epoch = epoch, int(epoch)
        for parameter in pair.parameters():
            parameter.assign(parameter + 1)

    best = fit_until_spoilt(model := nn.Sequential(nn.Linear(1, 1), layer), change)
    assert_allclose(nn.predict(model, X), best)
    assert order == [1, 2, 3] and list(gains) == [1, 1, 2, 3, 4, 1]
    assert all(np.array_equal(x, before[name]) for name, x in pair.state_dict().items())


def test_a_vocabulary_that_has_grown_keeps_every_word():
    vocabulary, text, new = {"the": 1}, ["the", "cat"], iter(["cat", "sat", "down"])
    model = nn.Sequential(nn.Linear(1, 1), lambda x: x * sum(vocabulary.get(w, 0) for w in text))
    with pytest.warns(UserWarning, match="leaves vocabulary as it is now"):
        fit_until_spoilt(model, lambda number: vocabulary.setdefault(next(new), number))
    assert list(vocabulary) == ["the", "cat", "sat", "down"]


def test_a_setting_goes_back_if_any_validation_batch_depends_on_it():
    config, passes = Plain(gain=1.0), []
    model = nn.Sequential(lambda x: x * np.where(x < 0, config.gain, 1), nn.Linear(1, 1))

    def batches():
        passes.append(0)
        return ((x, x) for x in np.split(X, 4))

    fit_until_spoilt(model, functools.partial(setattr, config, "gain"), validation=batches)
    assert config.gain == 1 and len(passes) == 3


@pytest.mark.parametrize("kind", [Aliased, Mirrored])
def test_a_dict_that_shows_items_as_attributes_still_does_so(kind, tmp_path):
    def built(gain):
        return in_an_attribute(kind(gain=gain, layer=nn.Linear(1, 1)), lambda c: c.layer(X[:1]))

    nn.save(path := tmp_path / "model", built(2.0))
    nn.load(path, model := built(3.0))
    assert model.config.gain == model.config["gain"] == 2
    model.config["gain"] = 4
    assert model.config.gain == 4
    zeros = {name: np.zeros_like(x) for name, x in model.state_dict().items() if "layer" in name}
    assert not np.any(nn.call(model, zeros, X))
