import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import autograd_lite as ag
import nn

ACTIVATIONS = ["Sigmoid", "Tanh", "ReLU", "LeakyReLU", "ELU", "GELU", "SiLU", "Softplus", "Softmax"]
LAYERS = {
    **{name: lambda width, name=name: getattr(nn, name)() for name in ACTIVATIONS},
    "Linear": lambda width: nn.Linear(width, 3, dtype=float),
    "scalar bias": lambda width: nn.Linear(width, 3, "scalar", dtype=float),
    "no bias": lambda width: nn.Linear(width, 3, False, dtype=float),
    "LayerNorm": lambda width: nn.LayerNorm(width, 0.1, dtype=float),
    "BatchNorm": lambda width: nn.BatchNorm(width, 0.1, dtype=float),
    "BatchNorm in eval": lambda width: nn.BatchNorm(width, dtype=float).eval(),
    "Dropout": lambda width: nn.Dropout(0.3),
}


def test_values_are_pytorchs(pytorch):
    for case in pytorch["layers"]:
        options = {"dtype": float} if case["arguments"] else {}
        layer, x = getattr(nn, case["name"])(*case["arguments"], **options), np.array(case["input"])
        for name in ("train", "eval"):
            output = getattr(layer, name)()(ag.tensor(x))
            assert_allclose(output.numpy(), case[name], rtol=1e-12, err_msg=case["name"])


@pytest.mark.parametrize("name", LAYERS)
@settings(max_examples=settings().max_examples // 4)
@given(shape=st.lists(st.integers(2, 3), min_size=2, max_size=3), seed=st.integers(0, 1000))
def test_gradients_match_finite_differences(name, shape, seed):
    rng, layer = np.random.default_rng(seed), LAYERS[name](shape[-1])
    for parameter in layer.parameters():
        parameter.assign(rng.normal(size=parameter.shape))
    x = rng.uniform(0.1, 2, shape) * rng.choice([-1, 1], shape)  # away from the kinks

    def run(x):
        ag.random.seed(seed)
        return layer(x)

    ag.gradcheck(run, x, order=2, parameters=layer.parameters())


@given(indices=st.lists(st.integers(0, 4), min_size=1, max_size=8))
def test_embedding_adds_the_gradients_of_repeated_indices(indices):
    layer = nn.Embedding(5, 2)
    assert_array_equal(layer(indices).numpy(), layer.weight.numpy()[indices])
    layer(indices).sum().backward()
    assert_array_equal(layer.weight.grad.numpy()[:, 0], np.bincount(indices, minlength=5))
    ag.gradcheck(lambda: np.sin(layer(indices)), parameters=layer.parameters())


@pytest.mark.parametrize("index", [-1, 5, 0.5])
def test_embedding_refuses_a_bad_index(index):
    with pytest.raises(ValueError, match=f"index {index} .* from 0 to 4"):
        nn.Embedding(5, 2)([0, index])


def test_dropout_keeps_the_mean_and_draws_afresh(mode):
    layer = nn.Dropout(0.25)
    run, x = mode(layer), np.ones(4000, np.float32)
    draws = np.array([run(x).numpy() for _ in range(6)])
    assert set(np.unique(draws)) == {0, np.float32(4 / 3)}
    assert_allclose(draws.mean(1), 1, atol=0.04)
    assert len(np.unique(draws, axis=0)) == 6
    layer.eval()
    assert_array_equal(run(x), x)
    assert not nn.Dropout(1.0)(x).any()


def test_every_layer_compiles_to_what_it_computes_eagerly():
    def train(wrap):
        ag.random.seed(1)
        layers = [build(3) for build in LAYERS.values()]
        model = nn.Sequential(nn.Embedding(6, 3, dtype=float), *layers[::-1])
        optimizer = nn.optim.SGD(model.parameters(), lr=0.5)

        @wrap
        def step(indices):
            optimizer.zero_grad()
            np.square(model(indices) - 0.1).sum().backward()
            optimizer.step()

        for shift in range(6):
            step((np.arange(10).reshape(5, 2) + shift) % 6)
        return model.state_dict()

    eager, compiled = train(lambda f: f), train(lambda f: ag.jit(f, strict=True))
    for name in eager:
        assert_allclose(compiled[name], eager[name], rtol=1e-10, atol=1e-13, err_msg=name)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_stay_finite_and_float32_in_the_tails(name):
    x = ag.tensor([-900, -1, 0, 900], requires_grad=True, dtype=np.float32)
    y = getattr(nn, name)()(x)
    y.sum().backward()
    assert y.dtype == np.float32 and np.isfinite(y).all() and np.isfinite(x.grad).all()


@pytest.mark.parametrize("shape", [(3,), (0, 3), (2, 4, 3)])
def test_linear_takes_any_leading_axes(shape):
    layer, x = nn.Linear(3, 2, bias_init="normal"), np.ones(shape)
    output = layer(x)
    output += 1
    assert_allclose(output.numpy(), x @ layer.weight.numpy().T + layer.bias.numpy() + 1, 1e-5)


def test_a_large_constant_is_normalised_to_zero(mode):
    x, batch_norm = np.full((100, 100), 2023.7, np.float32), nn.BatchNorm(100, momentum=0.3)
    for layer in (nn.LayerNorm(100), batch_norm):
        run = mode(layer)
        assert not any(run(x).any() for _ in range(60))
    assert not nn.predict(batch_norm, x).any()


def test_batch_norm_refuses_to_train_on_one_row():
    with pytest.raises(ValueError, match="two rows"):
        nn.BatchNorm(2)(np.ones((1, 2)))


def test_a_frame_with_a_boolean_column_is_an_input():
    layer, frame = nn.Linear(2, 1), pd.DataFrame({"a": [0.5, 2.0], "b": [True, False]})
    assert layer(frame).tolist() == layer([[0.5, 1], [2, 0]]).tolist()


@pytest.mark.parametrize(
    "use",
    [
        nn.Linear(2, 1),
        nn.LayerNorm(2),
        nn.Conv1d(2, 1, 1),
        nn.GRU(2, 1),
        lambda z: nn.losses.mse(z, z.real),
        lambda z: nn.losses.mse(z.real, z),
        lambda z: nn.optim.Adam([nn.Parameter(z)]),
    ],
)
def test_complex_numbers_are_refused_and_not_cut_short(use):
    with pytest.raises(TypeError, match="real"):
        use(np.full((2, 2), 1j))
