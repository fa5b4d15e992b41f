"""The quicker routes that large arrays take, against NumPy and closed forms."""

import itertools

import numpy as np
import pytest

import autograd_lite as ag

AXES = [axes for count in (1, 2, 3) for axes in itertools.combinations(range(3), count)]


def sample(*shape):
    return np.random.default_rng(0).normal(size=shape)


@pytest.mark.parametrize("shape", [(700, 2, 3), (3, 2, 700), (4, 300, 5), (1, 5000, 1)])
@pytest.mark.parametrize("function", [np.sum, np.mean, np.max, np.min, np.var])
def test_reductions_over_short_and_long_axes(function, shape):
    x = sample(*shape)
    x[0, 1, 0] = np.nan
    for axis, keepdims in itertools.product(AXES, (False, True)):
        for tensor, array in ((ag.tensor(x), x), (ag.tensor(x).T, x.T)):
            expected = function(array, axis, keepdims=keepdims)
            result = function(tensor, axis, keepdims=keepdims).numpy()
            np.testing.assert_allclose(result, expected, atol=1e-11, strict=True)


def test_a_long_float32_sum_keeps_its_accuracy():
    x = ag.tensor(np.full((2, 1_000_000), 0.1, np.float32))
    np.testing.assert_allclose(x.sum(1), 100_000, rtol=1e-6)


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"), [(9001, 4, 30), (1024, 32, 32), (600, 3, 1)]
)
def test_tall_narrow_products(rows, inputs, outputs):
    x, weight, bias, g = (
        sample(rows, inputs),
        sample(outputs, inputs),
        sample(outputs),
        sample(rows, outputs),
    )
    expected = [x @ weight.T + bias, g @ weight, g.T @ x, g.sum(0)]
    for function in (ag.affine, lambda x, weight, bias: x @ weight.T + bias):
        for order in "CF":
            leaves = [ag.tensor(np.asarray(a, order=order), True) for a in (x, weight, bias)]
            (z := function(*leaves)).backward(g)
            for found, wanted in zip([z, *[a.grad for a in leaves]], expected, strict=True):
                np.testing.assert_allclose(found.numpy(), wanted, atol=1e-9, strict=True)


@pytest.mark.parametrize("has_cosh", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_slope_of_tanh_keeps_its_digits(dtype, has_cosh, monkeypatch):
    monkeypatch.setattr(ag.ops.elementwise, "_COSH_IS_FAST", has_cosh)
    x = np.r_[np.linspace(-40, 40, 999), 1e3, -np.inf].astype(dtype)
    small = np.exp(-2 * np.abs(x.astype(float)))
    found = ag.grad(lambda x: np.tanh(x).sum())(x)
    np.testing.assert_allclose(found, 4 * small / (1 + small) ** 2, 10 * np.finfo(dtype).eps)


def test_ties_in_many_rows():
    x = np.round(sample(2000, 4))
    winners = x == x.max(1, keepdims=True)
    expected = winners / winners.sum(1, keepdims=True)
    np.testing.assert_allclose(ag.grad(lambda x: x.max(1).sum())(x), expected)


def test_relu_keeps_nan_and_dtype():
    x = np.tile(np.float32([np.nan, -np.inf, -1, 0, 2, np.inf]), 1000)
    expected = np.tile(np.float32([np.nan, 0, 0, 0, 2, np.inf]), 1000)
    np.testing.assert_array_equal(ag.relu(ag.tensor(x)).numpy(), expected, strict=True)


@pytest.mark.parametrize("where", ["rows", "columns", "both", "mask"])
@pytest.mark.parametrize("width", [40, 300])
def test_many_repeated_indices(where, width):
    places = np.random.default_rng(1).integers(-30, 30, 900)
    x = sample(30, width)
    indices = {"columns": np.s_[::2, places], "both": (places, places[::-1]), "mask": x > 0}
    index = indices.get(where, places)
    weights = sample(*x[index].shape)
    expected = np.zeros_like(x)
    np.add.at(expected, index, weights)
    gradient = ag.grad(lambda x: (np.exp(x)[index] * weights).sum())(x)
    np.testing.assert_allclose(gradient, expected * np.exp(x), atol=1e-12)


def test_indexing_many_times_scatters_once(monkeypatch):
    scatter, calls = ag.ops.indexing.scatter_add, []
    forward = scatter.forward
    monkeypatch.setattr(scatter, "forward", lambda *a, **k: calls.append(1) or forward(*a, **k))
    gradient = ag.grad(lambda x: sum(x[i] * x[[i + 1]].sum() for i in range(200)))(np.ones(10_000))
    assert gradient[:202].tolist() == [1] + [2] * 199 + [1, 0]
    assert len(calls) == 1


def test_running_product_with_a_zero_in_a_long_array():
    x = np.ones(1001)
    x[600] = 0
    expected = np.maximum(600 - np.arange(1001), 0)
    expected[600] = 401
    np.testing.assert_array_equal(ag.grad(lambda x: np.cumprod(x).sum())(x), expected)
