import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autograd_lite as ag
import nn


class Nested(nn.Module):
    def __init__(self):
        self.layers = [nn.Linear(2, 3), nn.Linear(3, 1)]
        self.extras = {"scales": (nn.Parameter(2.0),), "again": self.layers[0]}
        self.offset = ag.tensor(1.0)

    def forward(self, x):
        return self.layers[1](self.extras["again"](x)) * self.extras["scales"][0] + self.offset


def test_parameters_are_found_in_containers_and_count_once():
    model = Nested()
    model.layers[0].owner = model
    names = [f"layers.{index}.{kind}" for index in (0, 1) for kind in ("weight", "bias")]
    assert [name for name, _ in model.named_parameters()] == [*names, "extras.scales.0"]
    assert list(model.state_dict()) == [*names, "extras.scales.0", "offset"]
    assert repr(model).endswith("# 14 parameters")


def test_modes_reach_every_module():
    model = Nested().eval()
    assert [module.training for module in model.modules()] == [False] * 3
    assert all(module.training for module in model.train().modules())


def test_a_frozen_layer_stays_put(mode, assert_same_state):
    model = nn.MLP([2, 3, 1], "tanh")
    optimizer = nn.optim.AdamW(model.parameters(), lr=0.1)

    @mode
    def step(x):
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()

    for frozen in (False, True, False):
        model[0].freeze(frozen)
        before = model.state_dict()
        for _ in range(4):
            step(np.ones((2, 2)))
        moved = [(before[name] != value).any() for name, value in model.state_dict().items()]
        assert moved == [not frozen, not frozen, True, True]
        assert ("9 frozen" in repr(model)) == frozen


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_trains_alike_and_apart(clone, assert_same_state):
    model = Nested()
    model.layers[1].freeze()
    pair = model, nn.optim.Adam(model.parameters(), lr=0.1)
    twin, start = clone(pair), model.state_dict()
    assert twin[0].extras["again"] is twin[0].layers[0]
    assert type(twin[0].layers[1].weight) is nn.Parameter
    for network, optimizer in (twin, pair):
        assert_same_state(network, start)
        optimizer.lr = 0.5
        network([[1.0, 2.0]]).sum().backward()
        optimizer.step()
    assert_same_state(twin[0], model)
    assert model.layers[0].weight[0, 0] != start["layers.0.weight"][0, 0]


def test_state_dict_is_a_snapshot_both_ways():
    model = nn.Linear(1, 1, init="zeros")
    state = model.state_dict()
    model.weight.assign(5)
    assert state["weight"] == 0
    model.load_state_dict(state)
    state["weight"] += 1
    assert model.weight.item() == 0


def test_loading_lists_every_mismatch_and_changes_nothing(assert_same_state):
    model = nn.MLP([2, 3, 1])
    before = model.state_dict()
    state = {"0.weight": np.ones((3, 2)), "0.bias": np.ones(4), "2.bias": [1e300], "other": 1}
    with pytest.raises(ValueError) as caught:
        model.load_state_dict(state)
    for part in ["2.weight is missing", "other is extra", "0.bias has shape (4,)", "too large"]:
        assert part in str(caught.value)
    assert_same_state(model, before)


def test_call_substitutes_shared_parameters_and_puts_them_back():
    model = Nested()
    parameters, x = model.parameters(), np.array([[1.0, 2.0]])
    model(x).sum().backward()
    values = {name: parameter.numpy() for name, parameter in model.named_parameters()}
    gradients = ag.grad(lambda values: nn.call(model, values, x).sum())(values)
    for name, parameter in model.named_parameters():
        assert_allclose(gradients[name], parameter.grad.numpy(), rtol=1e-6)
    assert nn.call(model, {"extras.scales.0": 0.0}, x).item() == 1
    for substitutes, inputs, message in [
        ({"weight": 0}, x, "no 'weight'"),
        ({"offset": [1, 2]}, x, r"shape \(2,\)"),
        (values, np.ones((1, 5)), r"\(1, 5\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            nn.call(model, substitutes, inputs)
    assert list(map(id, model.parameters())) == list(map(id, parameters))


def test_per_sample_gradients(mode):
    model = nn.MLP([3, 4, 2], "tanh", dtype=float)
    x, y = np.random.default_rng(0).normal(size=(5, 3)), np.array([0, 1, 1, 0, 1])

    def loss(parameters, row, label):
        return nn.losses.cross_entropy(nn.call(model, parameters, row), label)

    per_sample = mode(ag.vmap(ag.grad(loss), in_axes=(None, 0, 0)))
    for _ in range(4):
        found = per_sample(model.state_dict(), x, y)
    for row in range(5):
        model.zero_grad()
        nn.losses.cross_entropy(model(x[[row]]), y[[row]]).backward()
        for name, parameter in model.named_parameters():
            assert_allclose(found[name][row], parameter.grad.numpy(), atol=1e-14)


def test_a_parameter_is_a_copy():
    values = np.ones(2)
    parameter = nn.Parameter(values)
    values[:] = 0
    assert_array_equal(nn.Parameter(parameter * 2).numpy(), [2, 2])


def test_importing_leaves_the_extras_alone():
    heavy = {"sklearn", "mpi4py", "matplotlib", "tqdm", "llvmlite", "pandas"}
    code = f"import sys, nn; print(sorted({heavy} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_tied_weights_load_under_any_of_their_names():
    model = nn.Sequential(nn.Linear(1, 1, False), nn.Linear(1, 1, False))
    model[1].weight = model[0].weight
    for state in ({"0.weight": [[2.0]], "1.weight": [[2.0]]}, {"1.weight": [[3.0]]}):
        model.load_state_dict(state)
        assert model[0].weight.item() == state["1.weight"][0][0]
    with pytest.raises(ValueError, match=r"1\.weight is extra"):
        model.load_state_dict({"0.weight": [[1.0]], "1.weight": [[2.0]]})
