"""A file alone gives the model back, with its metadata, and may hold several."""

import json
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import autograd_lite as ag
import nn
from nn.checkpoints import files

X = np.random.default_rng(0).integers(4, size=(6, 5))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def test_a_model_of_our_layers_comes_back_from_the_file_alone(path, assert_same_state):
    shared = nn.Linear(3, 3, "scalar", dtype=float)
    model = nn.Sequential(
        *[nn.Embedding(4, 3).freeze(), nn.BatchNorm(3, 0.1, 0.5), nn.LeakyReLU(0.3), shared],
        *[np.sin, shared, ag.relu, nn.LayerNorm(3, 0.2), nn.MLP([3, 3], "elu", nn.ELU(2))],
        *[nn.Dropout(0.1).eval(), nn.Linear(3, 4, False)],
    )
    model[-1].weight, model.temperature, model.prior = model[0].weight, 1.5, np.ones(2)
    model(X)
    nn.save(path, model)
    generator = ag.random.get_state()
    loaded = nn.load(path)
    assert ag.random.get_state() == generator
    assert_same_state(loaded, model)
    assert repr(loaded) == repr(model) and loaded.temperature == 1.5
    assert loaded[3] is loaded[5] and loaded[-1].weight is loaded[0].weight
    assert_array_equal(loaded(X).numpy(), model(X).numpy(), strict=True)


class Linear(nn.Linear):
    """A user's class, with the name of one of ours."""


def altered():
    layer = nn.Linear(2, 2)
    layer.gain = nn.Parameter(1.0)
    return layer


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Linear(2, 2), "the class Linear"),
        (lambda: nn.MLP([2, 2, 2], lambda x: x), "the function .*lambda"),
        (lambda: nn.Sequential(ag.vmap(nn.Linear(2, 2))), "the function"),
        (altered, "a layer that was altered"),
    ],
)
def test_a_model_with_code_of_the_users_needs_an_instance(build, message, path, assert_same_state):
    nn.save(path, model := build())
    with pytest.raises(ValueError, match=f"{message}.*needs an instance"):
        nn.load(path)
    nn.load(path, other := build())
    assert_same_state(other, model)


def test_weights_alone_need_an_instance(fixtures):
    for name in ("pytorch", "version1"):
        with pytest.raises(ValueError, match=r"only weights.*needs an instance"):
            nn.load(fixtures / f"{name}.safetensors")


@pytest.mark.parametrize(
    "change",
    [
        {"settings": {"in_features": 10**6, "out_features": 10**6}},
        {"settings": {"in_features": 20_000, "out_features": 20_000}, "tensors": []},
        {"class": "BatchNorm", "settings": {"features": 10**9}},
        {"class": "Module"},
        {"function": "print"},
        {"function": "np.tanh"},
        {"settings": [1]},
    ],
    ids=str,
)
def test_an_absurd_description_is_refused_with_nothing_allocated(change, path):
    nn.save(path, nn.Linear(2, 2))
    arrays, text = files.read(path)
    contents = json.loads(text["autograd_lite_contents"])
    contents["models"][""]["architecture"] |= change
    files.write(path, arrays, {"autograd_lite_contents": json.dumps(contents)})
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="does not describe a model"):
            nn.load(path)
        assert tracemalloc.get_traced_memory()[1] < 10**6
    finally:
        tracemalloc.stop()


def test_metadata_comes_back_with_its_types(path):
    metadata = {"classes": np.array(["ü", "b'\n"]), 3: (1.5, None), "best": np.float32("inf")}
    metadata["none"] = np.zeros((0, 3))
    nn.save(path, nn.ReLU(), metadata=metadata)
    assert repr(nn.load_metadata(path)) == repr(metadata)
    with pytest.raises(TypeError, match="metadata must be simple data, but a function"):
        nn.save(path, nn.ReLU(), metadata=[lambda: 0])


def test_one_file_holds_a_gan(path, assert_same_state):
    def build():
        models = {"generator": nn.MLP([2, 3, 5]), "critic": nn.MLP([5, 3, 1])}
        return models, {name: nn.optim.Adam(model) for name, model in models.items()}

    def train(models, optimizers):
        for optimizer, sign in zip(optimizers.values(), (1, -1), strict=True):
            optimizer.zero_grad()
            fake = models["generator"](ag.random.normal(size=(6, 2)))
            (sign * (models["critic"](fake) - models["critic"](X)).sum()).backward()
            optimizer.step()

    train(*(first := build()))
    nn.save(path, *first)
    saved = first[0]["generator"].state_dict()
    train(*first)
    nn.load(path, *(second := build()))
    train(*second)
    for name in ("generator", "critic"):
        assert_same_state(second[0][name], first[0][name])
    assert_same_state(nn.load(path)["generator"], saved)
    nn.load(path, {"generator": second[0]["generator"]})
    assert_same_state(second[0]["generator"], saved)
    with pytest.raises(ValueError, match=r"a dict of \['generator', 'critic'\]"):
        nn.load(path, second[0]["generator"])


def test_without_strict_what_fits_is_loaded_and_the_rest_is_named(path):
    nn.save(path, source := nn.MLP([2, 3, 4, 1]))
    for load in (
        lambda model: nn.load(path, model, strict=False),
        lambda model: model.load_state_dict(source.state_dict(), strict=False),
    ):
        model = nn.MLP([2, 3, 5]).append(nn.LayerNorm(5))
        head = model[2].weight.numpy()
        missing, unexpected, mismatched = map(sorted, load(model))
        assert (missing, unexpected) == (["3.bias", "3.weight"], ["4.bias", "4.weight"])
        assert mismatched == ["2.bias", "2.weight"]
        assert_array_equal(model[0].weight.numpy(), source[0].weight.numpy())
        assert_array_equal(model[2].weight.numpy(), head)
