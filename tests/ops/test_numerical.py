import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autograd_lite as ag


@pytest.mark.parametrize("function", [np.convolve, np.correlate])
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_sliding_products_of_all_small_lengths(function, mode):
    generator = np.random.default_rng(0)
    for m, n in itertools.product(range(1, 7), repeat=2):
        a, v = generator.normal(size=m), generator.normal(size=n)
        tensors = [ag.tensor(x, requires_grad=True) for x in (a, v)]
        result = function(*tensors, mode)
        assert_allclose(result.numpy(), function(a, v, mode), atol=1e-13, strict=True)
        weights = generator.normal(size=result.shape)
        result.backward(weights)
        assert_allclose(tensors[0].grad, [weights @ function(e, v, mode) for e in np.eye(m)])
        assert_allclose(tensors[1].grad, [weights @ function(a, e, mode) for e in np.eye(n)])


@pytest.mark.parametrize("knots", [[0, 1, 2, 4], [0, 1, 1, 4], [0, 0, 4, 4]])
def test_interp_at_knots_steps_and_infinities(knots):
    x, heights = np.array([-np.inf, -1, 0, 0.5, 1, 2, 4, 5, np.inf, np.nan]), [1.0, 3.0, 2.0, 6.0]
    assert_allclose(np.interp(ag.tensor(x), knots, heights), np.interp(x, knots, heights))
    tensors = [ag.tensor(values, requires_grad=True) for values in (x[:-1], knots, heights)]
    np.interp(*tensors).sum().backward()
    assert all(np.isfinite(tensor.grad.numpy()).all() for tensor in tensors)
    assert_allclose(tensors[2].grad, [np.interp(x[:-1], knots, e).sum() for e in np.eye(4)])


def test_interp_in_a_table_with_infinite_ends():
    x, table = np.arange(-0.5, 4, 0.5), ([0, 1, 2, 3], [-np.inf, 1, 4, np.inf])
    assert_allclose(np.interp(ag.tensor(x), *table), np.interp(x, *table))


def test_interp_slopes():
    x = ag.tensor([-1, 0, 1, 3, 4], requires_grad=True)
    np.interp(x, [0, 1, 3], [0, 5, 1]).sum().backward()
    assert x.grad.tolist() == [0, 5, -2, -2, 0]


def test_integers_and_lists():
    steps = ag.tensor(np.array([1, 4, 2], np.uint8))
    assert np.gradient(steps).tolist() == [3, 0.5, -2]
    assert np.trapezoid([1, 2, 3], dx=ag.tensor(2)).item() == 8
    assert np.polyval([2, 0, ag.tensor(1.0)], 3).item() == 19
    assert np.polyval(np.poly1d([2, 1]), steps).tolist() == [3, 9, 5]
    assert np.convolve(steps, 2).tolist() == [2, 8, 4]


def test_polyval_of_no_coefficients_is_a_zero_tensor():
    assert np.polyval([], ag.tensor([1.0, 2.0])).numpy().tolist() == [0, 0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: np.diff(x, -1), "not -1"),
        (lambda x: np.gradient(x[:2], edge_order=2), "3 or more points"),
        (lambda x: np.gradient(x, x[:2]), "3 coordinates"),
        (lambda x: np.gradient(x, edge_order=3), "not 3"),
        (lambda x: np.interp(x, x, x[:2]), r"\(3,\) and \(2,\)"),
        (lambda x: np.interp(x, x, x, period=0), "period"),
        (lambda x: np.convolve(x, x[:0]), "non-empty"),
        (lambda x: np.correlate(x, x, "wrap"), "wrap"),
    ],
)
def test_bad_calls_say_why(call, message):
    with pytest.raises(ValueError, match=message):
        call(ag.tensor([1.0, 2.0, 4.0], requires_grad=True))
