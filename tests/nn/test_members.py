"""Whatever `forward` computes with is trained, saved, copied and substituted, or `fit` objects."""

import argparse
import copy
import dataclasses
import enum
import functools
import sys
import types
from collections import deque

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autograd_lite as ag
import nn
from nn.losses import mse

X = np.random.default_rng(0).normal(size=(20, 2))
WRAPPERS = {
    "checkpoint": ag.checkpoint,
    "jit": ag.jit,
    "vmap": ag.vmap,
    "method": lambda block: block.forward,
    "partial": functools.partial,
    "nested": lambda block: ag.jit(ag.checkpoint(block.__call__)),
}


def network(wrap, seed=0):
    ag.random.seed(seed)
    block = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Dropout(0.0 if wrap is ag.vmap else 0.3))
    return nn.Sequential(wrap(block), nn.Linear(3, 2))


def gradients(model):
    return ag.grad(lambda values: np.square(nn.call(model, values, X)).sum())(model.state_dict())


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
class TestAWrappedBlock:
    def test_is_trained_and_saved_under_the_same_names(self, wrap, tmp_path):
        models = []
        for each in (wrap, lambda block: block):
            models.append(network(each))
            models[-1].modules()[4].p = 0.0 if wrap is ag.vmap else 0.3
            nn.fit(models[-1], X, X, loss=mse, epochs=2)
        nn.save(tmp_path / "file", models[0])
        for other in (network(wrap, 1), network(lambda block: block, 1)):
            nn.load(tmp_path / "file", other)
            assert_allclose(nn.predict(other, X), nn.predict(models[1], X), atol=1e-6)

    def test_is_copied(self, wrap):
        model = network(wrap)
        twin, before = copy.deepcopy(model), nn.predict(model, X)
        nn.fit(model, X, X, loss=mse)
        assert_allclose(nn.predict(twin, X), before, atol=1e-6)
        assert set(map(id, twin.parameters())).isdisjoint(map(id, model.parameters()))
        assert len(twin.parameters()) == 4

    def test_takes_substitutes(self, wrap):
        model, expected = network(wrap).eval(), gradients(network(lambda block: block).eval())
        for _ in range(3):
            model(X)
        for name, gradient in gradients(model).items():
            assert_allclose(gradient, expected[name], atol=1e-5)


@dataclasses.dataclass
class Pair:
    first: nn.Module
    second: object


def test_records_are_searched_and_a_direct_name_comes_first():
    model, layer = nn.Identity(), nn.Linear(1, 1, False)
    model.fast, model.layer = ag.jit(layer), layer
    model.pair = Pair(nn.Linear(1, 1, False), types.SimpleNamespace(gain=nn.Parameter(1.0)))
    model.queue = deque([nn.Parameter(1.0)])
    names = ["layer.weight", "pair.first.weight", "pair.second.gain", "queue.0"]
    assert list(model.state_dict()) == names


@pytest.mark.parametrize("steps_taken", [0, 1000])
def test_fit_refuses_a_parameter_that_it_cannot_find(steps_taken, assert_same_state):
    hidden = nn.Linear(2, 2)
    model = nn.Sequential(lambda x: hidden(x), nn.Linear(2, 2))
    optimizer, before = nn.optim.SGD(model.parameters()), model.state_dict()
    optimizer.load_state_dict(optimizer.state_dict() | {"steps": steps_taken})
    with pytest.raises(ValueError, match=r"parameter of shape \(2,.*neither trained nor saved"):
        nn.fit(model, X, X, loss=mse, optimizer=optimizer)
    assert_same_state(model, before)
    model.hidden, before = hidden, hidden.weight.numpy()
    nn.fit(model, X, X, loss=mse)
    assert (hidden.weight != before).all()


def test_a_hidden_tensor_that_wants_a_gradient_is_refused_but_a_temporary_is_not():
    gain = ag.tensor(1.0, requires_grad=True)
    with pytest.raises(ValueError, match=r"parameter of shape \(\)"):
        nn.fit(nn.Sequential(nn.Linear(2, 2), lambda x: x * gain), X, X, loss=mse, epochs=2)

    class Tracking(nn.Linear):
        def forward(self, x):
            x = ag.tensor(x, requires_grad=True)
            return super().forward(x), x

    history = nn.fit(Tracking(2, 2), X, X, loss=lambda p, t: mse(p[0], t), epochs=50)
    assert history.loss[-1] < history.loss[0]


def test_fit_names_what_the_optimizer_lacks():
    model = nn.MLP([2, 3, 2])
    optimizer = nn.optim.SGD(model.parameters())
    model[2] = nn.Linear(3, 2)
    with pytest.warns(UserWarning, match=r"does not hold 2\.weight, 2\.bias"):
        nn.fit(model, X, X, loss=mse, optimizer=optimizer)


def test_a_layer_made_by_the_first_call_is_trained():
    class Lazy(nn.Module):
        layer = None

        def forward(self, x):
            self.layer = self.layer or nn.Linear(x.shape[1], 2, init="zeros")
            return self.layer(x)

    nn.fit(model := Lazy(), X, X, loss=mse)
    assert model.layer.weight.all()


SHARED = nn.Linear(2, 2, dtype=float)


def twice(x):
    return SHARED(SHARED(x))


class Roundabout(nn.Module):
    """Reaches its one layer in every way but the usual."""

    def __init__(self):
        self.layer, self.table = SHARED, np.array([1, 0])
        self.steps = [lambda x: x @ self.layer.weight, lambda x, layer=SHARED: layer(x)]

    def forward(self, x):
        x = self.steps[1](self.steps[0](twice(x)))
        self.penalty = np.square(x).sum()
        return self.ending(x)[:, self.table]

    @ag.jit
    def ending(self, x):
        return self.layer(x)


def test_call_substitutes_behind_lambdas_and_globals():
    model = Roundabout()

    def loss(values):
        return nn.call(model, values, X)[:, 0].sum() + model.penalty

    found = ag.grad(loss)(model.state_dict())
    model.zero_grad()
    (model(X)[:, 0].sum() + model.penalty).backward()
    assert_allclose(found["layer.weight"], SHARED.weight.grad.numpy(), rtol=1e-12)


def test_call_updates_a_substitute_that_is_a_tensor(mode):
    model = nn.BatchNorm(2, momentum=1.0, dtype=float)
    state = {name: ag.tensor(value) for name, value in model.state_dict().items()}
    run = mode(lambda x: nn.call(model, state, x))
    for shift in range(6):
        run(X + shift)
        assert_allclose(state["running_mean"].numpy(), X.mean(0) + shift)
    assert not model.running_mean.any()


def test_loading_an_array_leaves_whoever_shares_it():
    table = np.broadcast_to(1.0, 3)
    model, other = nn.Identity(), nn.Identity()
    model.tables = other.tables = {"first": (table,)}
    model.load_state_dict({"tables.first.0": [1, 2, 3.5]})
    assert_array_equal(model.tables["first"][0], [1, 2, 3.5])
    assert other.tables["first"][0] is table


def test_vmap_over_stacked_models_does_not_drop_their_running_means():
    model = nn.BatchNorm(2, dtype=float)
    stacked = {name: ag.tensor([value] * 3) for name, value in model.state_dict().items()}
    ensemble = ag.vmap(lambda state: nn.call(model, state, X))
    with pytest.raises(RuntimeError, match="vmap"):
        ensemble(stacked)
    model.eval()
    assert_allclose(ensemble(stacked).numpy(), [model(X).numpy()] * 3)


def test_a_step_that_lists_the_parameters_guards_no_module_of_the_process():
    model = nn.Linear(2, 1)
    model.link, model.options = enum.Enum("Link", "LOG").LOG, argparse.Namespace(rate=0.1)

    @ag.jit(strict=True)
    def step(x):
        model.zero_grad()
        model(x).sum().backward()

    for number in range(4):
        sys.modules[f"_imported_later_{number}"] = sys
        step(np.ones((1, 2)))
        del sys.modules[f"_imported_later_{number}"]
    assert "1 compiled" in step.explain() and model.weight.grad.tolist() == [[1, 1]]
