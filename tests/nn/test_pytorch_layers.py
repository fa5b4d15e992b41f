"""Each layer that we share with PyTorch takes its weights, and gives its values and gradients."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal

import autograd_lite as ag
import nn

PATH = Path(__file__).parent / "fixtures" / "layers.safetensors"
STORED = safetensors.numpy.load_file(PATH)
with safetensors.safe_open(PATH, "numpy") as file:
    CASES = json.loads(file.metadata()["cases"])
each_case = pytest.mark.parametrize(
    "number", range(len(CASES)), ids=[f"{i}-{case[0]}" for i, case in enumerate(CASES)]
)


def stored(number, kind):
    prefix = f"{number}/{kind}."
    return {k.removeprefix(prefix): v for k, v in sorted(STORED.items()) if k.startswith(prefix)}


def build(number):
    name, arguments, keywords, _, _ = CASES[number]
    if name == "BatchNorm2d":
        name, keywords = "BatchNorm", {"axis": 1}
    state = stored(number, "state")
    layer = getattr(nn, name)(*arguments, **keywords, **({"dtype": float} if state else {}))
    layer.load_state_dict(state)
    return layer


def outputs(number, layer, *inputs):
    if isinstance(layer, nn.LSTM) and inputs[1:]:
        inputs = inputs[0], inputs[1:]
    result = layer(*inputs, **CASES[number][4])
    if not isinstance(result, tuple):
        return [result]
    return [result[0], *result[1]] if isinstance(result[1], tuple) else list(result)


@each_case
def test_values_and_gradients(number, mode):
    layer = build(number)
    inputs = [ag.tensor(x, x.dtype.kind == "f") for x in stored(number, "input").values()]
    leaves = dict(layer.named_parameters()) | {str(i): x for i, x in enumerate(inputs)}

    @mode
    def run():
        for leaf in leaves.values():
            leaf.grad = None
        found = outputs(number, layer, *inputs)
        sum(np.sin(output).sum() for output in found).backward()
        return [output.detach() for output in found]

    for _ in range(4):
        found = run()
    for output, expected in zip(found, stored(number, "output").values(), strict=True):
        assert_allclose(output.numpy(), expected, atol=1e-12, strict=True)
    for name, expected in stored(number, "slope").items():
        assert_allclose(leaves[name].grad.numpy(), expected, atol=1e-11, err_msg=name)


@each_case
def test_gradients_match_finite_differences(number):
    layer, inputs = build(number), list(stored(number, "input").values())
    if isinstance(layer, nn.Embedding):
        inputs = [inputs[0] % 3]  # the padding's gradient is zero by decree

    def total(scale):
        rng = np.random.default_rng(0)  # moves the values off the pools' ties
        moved = [x + scale * rng.normal(size=x.shape) if x.dtype == float else x for x in inputs]
        return sum(np.sin(output).sum() for output in outputs(number, layer, *moved)) * scale

    ag.gradcheck(total, 0.3, order=2, parameters=layer.parameters()[-1:])


@each_case
def test_the_file_alone_gives_the_layer_with_pytorchs_keys(number, tmp_path):
    layer, inputs = build(number), stored(number, "input").values()
    nn.save(tmp_path / "file", layer)
    keys = safetensors.numpy.load_file(tmp_path / "file").keys()
    assert keys == stored(number, "state").keys() - {"num_batches_tracked"}
    loaded = nn.load(tmp_path / "file")
    assert repr(loaded) == repr(layer)
    for found, expected in zip(
        *[outputs(number, x, *inputs) for x in (loaded, layer)], strict=True
    ):
        assert_array_equal(found.numpy(), expected.numpy())


@pytest.mark.parametrize(
    ("layer", "shape", "result"),
    [
        (nn.Conv2d(2, 4, 3, groups=2), (2, 5, 5), (4, 3, 3)),
        (nn.Sequential(nn.Conv1d(2, 4, 3), nn.MaxPool1d(2), nn.Flatten()), (2, 6), (8,)),
        (nn.Sequential(nn.GRU(2, 3), lambda pair: pair[0]), (4, 2), (4, 3)),
    ],
)
def test_no_rows_integers_and_vmap(layer, shape, result):
    assert nn.predict(layer, np.ones((0, *shape))).shape == (0, *result)
    x = np.random.default_rng(0).integers(256, size=(3, *shape), dtype=np.uint8)
    expected = nn.predict(layer, x.astype(np.float32))
    assert_array_equal(nn.predict(layer, x), expected, strict=True)
    assert_allclose(ag.vmap(lambda row: layer(row[None])[0])(x).numpy(), expected, atol=1e-3)


def test_max_pooling_passes_nan_on():
    for size in (2, 20):
        x = np.zeros((1, 2, size))
        x[0, 0, 0] = x[0, 1, -1] = np.nan
        assert np.isnan(nn.MaxPool1d(size)(x)).all()


def test_a_query_with_no_key_gets_no_weight_and_no_nan():
    layer, x = nn.MultiheadAttention(4, 2), ag.tensor(np.ones((1, 3, 4)), requires_grad=True)
    output, weights = layer(x, x, x, [[True, False, False]], is_causal=True)
    output.sum().backward()
    assert weights.tolist() == [[[0, 0, 0], [0, 1, 0], [0, 0.5, 0.5]]]
    assert np.isfinite(x.grad).all()


def test_dropout_inside_a_layer_is_for_training_only():
    x = np.ones((2, 5, 4))
    for layer, inputs in [
        (nn.GRU(4, 4, 2, dropout=0.5), [x]),
        (nn.MultiheadAttention(4, 2, 0.5), [x] * 3),
    ]:
        for training in (True, False):
            first, second = (layer.train(training)(*inputs)[0] for _ in range(2))
            assert bool((first != second).any()) == training


def test_the_padding_vector_starts_at_zero():
    assert nn.Embedding(3, 2, padding_idx=1).weight.numpy().all(1).tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: nn.Conv2d(1, 2, 3)(np.ones((5, 9, 9))), r"\(rows, 1, height, width\).*x\[:, None"),
        (lambda: nn.Conv1d(1, 2, 5)(np.ones((1, 1, 4))), r"window of \[5\].*only \[4\]"),
        (lambda: nn.Conv2d(3, 4, 3, groups=2), "groups=2 must divide"),
        (lambda: nn.Conv2d(1, 1, 3, 2, "same"), "stride of 1"),
        (lambda: nn.Conv2d(1, 1, (3, 3, 3)), "kernel_size is one number, or 2"),
        (lambda: nn.MaxPool1d(2, padding=2), "at most half"),
        (lambda: nn.Flatten()(np.ones(3)), r"no such axes in shape \(3,\)"),
        (lambda: nn.GRU(1, 2)(np.ones((5, 7))), r"\(rows, steps, 1\)"),
        (lambda: nn.LSTM(1, 2)(np.ones((5, 7, 1)), np.ones((1, 5, 2))), r"a pair \(h, c\)"),
        (lambda: nn.MultiheadAttention(6, 4), "must divide"),
        (lambda: nn.MultiheadAttention(2, 1)(*np.ones((3, 1, 2, 2)), [[0, 1]]), "booleans or"),
        (lambda: nn.MultiheadAttention(2, 1)(*np.ones((3, 1, 2, 3))), r"widths \[2, 2, 2\]"),
        (lambda: nn.Embedding(3, 2, 3), "padding_idx must be below 3"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


@pytest.mark.parametrize(
    ("habit", "message"),
    [
        (lambda: nn.ModuleList, "Python list"),
        (lambda: nn.CrossEntropyLoss, r"nn\.losses\.cross_entropy"),
        (lambda: nn.ReLU().register_buffer, r"ag\.tensor"),
        (lambda: nn.optim.SGD([nn.Parameter(1.0)]).param_groups, r"optimizer\.lr"),
        (lambda: nn.ReLU().other, "^'ReLU' object has no attribute 'other'$"),
    ],
)
def test_a_pytorch_habit_gets_our_spelling(habit, message):
    with pytest.raises(AttributeError, match=message):
        habit()
