"""Zeros, ties, tails, infinities and NaN: the right values, eagerly and compiled."""

import math

import numpy as np
import pytest

import autograd_lite as ag

inf, nan = np.inf, np.nan
LOG2, PI = math.log(2), math.pi
COEFFICIENTS = np.array([5.0, -3.0, 2.0])


def polynomial(x):
    return np.sum(COEFFICIENTS * x ** np.arange(3))


def binary_cross_entropy(x):
    return ag.softplus(x) - 0.2 * x


def cases(name, function, x, *expected):
    """The value of `function` at x, then each derivative of its sum. None skips one."""
    return [
        pytest.param(function, x, order, want, id=f"{name}-{order}")
        for order, want in enumerate(expected)
        if want is not None
    ]


# A second derivative here is the gradient of the sum of the gradient.
# fmt: off
CASES = [
    *cases("max-ties", np.max, [4, -1, 4, 4], 4, [1 / 3, 0, 1 / 3, 1 / 3], [0] * 4),
    *cases("min-rows", lambda x: x.min(1), [[1, 1], [3, 2]], [1, 2], [[0.5, 0.5], [0, 1]]),
    *cases("max-nan", np.max, [1, nan, 2], nan, [0, 1, 0]),
    *cases("max-infinite", np.max, [-inf, -inf], -inf, [0.5, 0.5]),
    *cases("max-of-root", lambda x: np.sqrt(x).max(), [0, 4], 2, [0, 0.25], [0, -1 / 32]),
    *cases("maximum-kink", lambda x: np.maximum(x, 0) + np.minimum(x, 0), 0, 0, 1),
    *cases("maximum-nan", lambda x: np.maximum(x[0], x[1]), [nan, 1], nan, [1, 0]),
    *cases("fmax-nan", lambda x: np.fmax(x[0], x[1]), [nan, 1], 1, [0, 1]),
    *cases("clip", lambda x: np.clip(x, -2, 3), [-5, -2, 0, 3, 7], None, [0, 1, 1, 1, 0]),
    *cases("clip-one-side", lambda x: x.clip(1), [0, 1, inf], [1, 1, inf], [0, 1, 1]),
    *cases("clip-crossed", lambda x: np.clip(x[0], x[1], x[2]), [0, 2, 1], 1, [0, 0, 1]),
    *cases("abs", np.abs, [-inf, 0, 2], [inf, 0, 2], [-1, 0, 1], [0, 0, 0]),
    *cases("relu", ag.relu, [-inf, 0, 2], [0, 0, 2], [0, 0, 1], [0, 0, 0]),
    *cases("relu-nan", ag.relu, [nan, -1, 2], [nan, 0, 2]),
    *cases("std-equal", np.std, [2.5] * 3, 0, [0] * 3, [0] * 3),
    *cases("std-equal-rounded", np.std, [0.1] * 3, None, [0] * 3),
    *cases("nanstd-equal", np.nanstd, [2, nan, 2], 0, [0] * 3, [0] * 3),
    *cases("var-offset", np.var, [1e6 - 1, 1e6 + 1], 1, [-1, 1]),
    *cases("hypot-origin", lambda x: np.hypot(x[0], x[1]), [0, 0], 0, [0, 0], [0, 0]),
    *cases("hypot-huge", lambda x: np.hypot(x[0], x[1]), [3e30, 4e30], 5e30, [0.6, 0.8]),
    *cases("hypot-infinite", lambda x: np.hypot(x, 1), [-inf], [inf], [-1]),
    *cases("arctan2-origin", lambda x: np.arctan2(x[0], x[1]), [0, 0], 0, [0, 0]),
    *cases("arctan2-tiny", lambda x: np.arctan2(x[0], x[1]), [3e-30, 4e-30], None, [16e28, -12e28]),
    *cases("polynomial", polynomial, 0, 5, -3, 4, 0, 0),
    *cases("polynomial-tiny", polynomial, 1e-30, 5, -3, 4, 0),
    *cases("power-scalar", lambda x: x**0 + x**1 + x**2 + x**3, 0, 1, 1, 2, 6, 0),
    *cases("power-of-zero", lambda p: 0.0**p, [0.5, 2], [0, 0], [0, 0], [0, 0]),
    *cases("power-both", lambda x: x[0] ** x[1], [0, 3], 0, [0, 0], [0, 0]),
    *cases("power-mixed", lambda x: x[0] ** x[1], [2, 0], 1, [0, LOG2], [0.5, 0.5 + LOG2**2]),
    *cases("prod-zero", np.prod, [3, 0, 5], 0, [0, 15, 0], [5, 8, 3], [2, 2, 2]),
    *cases("prod-zeros", np.prod, [0, 0, 5], 0, [0, 0, 0], [5, 5, 0]),
    *cases("prod-columns", lambda x: x.prod(0), [[0, 2], [3, 4]], [0, 8], [[3, 4], [0, 2]]),
    *cases("prod-infinite", np.prod, [inf, 2], inf, [2, inf]),
    *cases("cumprod-zero", np.cumprod, [3, 0, 5], [3, 0, 0], [1, 18, 0], [6, 9, 3]),
    *cases("divide-huge", lambda x: x[0] / x[1], [1e30, 1e30], 1, [1e-30, -1e-30]),
    *cases("sigmoid-tails", ag.sigmoid, [-800, 0, 800], [0, 0.5, 1], [0, 0.25, 0], [0, 0, 0]),
    *cases("sigmoid-infinite", ag.sigmoid, [-inf, inf], [0, 1], [0, 0], [0, 0]),
    *cases("sigmoid-small", ag.sigmoid, -50, *[math.exp(-50)] * 3),
    *cases("tanh-tails", np.tanh, [-inf, 0, 800], [-1, 0, 1], [0, 1, 0], [0, 0, 0]),
    *cases("softplus", ag.softplus, 0, LOG2, 0.5, 0.25),
    *cases("softplus-tails", ag.softplus, [-inf, -800, inf], [0, 0, inf], [0, 0, 1], [0, 0, 0]),
    *cases("softplus-small", ag.softplus, -50, *[math.exp(-50)] * 3),
    *cases("binary-cross-entropy", binary_cross_entropy, 0, LOG2, 0.3, 0.25),
    *cases("erf-tails", ag.erf, [-inf, 1e30, nan], [-1, 1, nan], [0, 0, nan]),
    *cases("erf-second", ag.erf, [-inf, 0, 1e30], None, None, [0, 0, 0]),
    *cases("expm1-tail", np.expm1, -50, -1, math.exp(-50)),
    *cases("arctan-tail", np.arctan, [-1e30, 1], None, [1e-60, 0.5], [2e-90, -0.5]),
    *cases("arcsinh-tail", np.arcsinh, 1e30, None, 1e-30),
    *cases("arccosh-tail", np.arccosh, 1e30, None, 1e-30),
    *cases("sinc", np.sinc, 0, 1, 0, -(PI**2) / 3, 0, PI**4 / 5),
    *cases("sinc-tiny", np.sinc, 1e-12, 1, -(PI**2) / 3e12, -(PI**2) / 3),
    *cases("logaddexp", lambda x: np.logaddexp(x, 0), [-800, 0, inf], None, [0, 0.5, 1],
           [0, 0.25, 0]),
    *cases("logaddexp-huge", lambda x: np.logaddexp(x[0], x[1]), [3e30] * 2, 3e30, [0.5, 0.5]),
    *cases("logaddexp-none", lambda x: np.logaddexp(x[0], x[1]), [-inf] * 2, -inf, [0, 0], [0, 0]),
    *cases("logsumexp-none", lambda x: ag.logsumexp(x, 1), [[-inf, -inf], [0, -inf]],
           [-inf, 0], [[0, 0], [1, 0]], [[0, 0], [0, 0]]),
    *cases("logsumexp-huge", ag.logsumexp, [3e30] * 4, 3e30, [0.25] * 4),
    *cases("logsumexp-infinite", ag.logsumexp, [inf, 1, -inf], inf, [1, 0, 0]),
    *cases("logsumexp-nan", ag.logsumexp, [nan, 1], nan),
    *cases("logsumexp-empty", ag.logsumexp, [], -inf, []),
    *cases("masked-class", lambda x: -ag.log_softmax(x)[0], [2, -inf, 2], LOG2,
           [-0.5, 0, 0.5], [0] * 3),
    *cases("huge-logits", lambda x: -ag.log_softmax(x)[2], [3e9] * 4, 2 * LOG2,
           [0.25, 0.25, -0.75, 0.25]),
    *cases("softmax-masked", lambda x: ag.softmax(x)[0], [2, -inf, 2], 0.5, [0.25, 0, -0.25]),
    *cases("softmax-empty", ag.softmax, [], [], []),
    *cases("mean-no-rows", lambda x: x.reshape(0, 3).mean(1), [], [], []),
    *cases("floor", np.floor, [0.5, 2], [0, 2], [0, 0], [0, 0]),
    *cases("floor-of-root", lambda x: np.floor(np.sqrt(x)), [0, 5], [0, 2], [0, 0]),
    *cases("where-exp", lambda x: np.where(x < 1, np.exp(x), 2 * x), 900, 1800, 2, 0),
    *cases("where-root", lambda x: np.where(x > 0, np.sqrt(x), 3 * x), [-9, 0, 16],
           [-27, 0, 4], [3, 3, 0.125], [0, 0, -1 / 256]),
    *cases("where-tiled", lambda x: np.where([0, 0, 0, 1], np.tile(np.sqrt(x), 2), 0), [0, 4],
           [0, 0, 0, 2], [0, 0.25], [0, -1 / 32]),
    *cases("select-root", lambda x: np.select([x > 0], [np.sqrt(x)], 1), [-1, 4], [1, 2],
           [0, 0.25]),
    *cases("nan_to_num-root", lambda x: np.nan_to_num(np.sqrt(x)), [-1, 4], [0, 2], [0, 0.25]),
    *cases("nansum-root", lambda x: np.nansum(np.sqrt(x)), [-1, 4], 2, [0, 0.25]),
    *cases("nanmean", np.nanmean, [1, nan, 3], 2, [0.5, 0, 0.5]),
    *cases("nanmax-none", lambda x: np.nanmax(x, 1), [[nan, nan], [nan, 1]], [nan, 1],
           [[0, 0], [0, 1]]),
    *cases("median-infinite", np.median, [inf, 2, 1], 2, [0, 1, 0]),
    *cases("median-even", np.median, [4, 1, 9, 2], 3, [0.5, 0, 0, 0.5]),
    *cases("median-nan", np.median, [1, nan, 2], nan),
    *cases("nanmedian-none", lambda x: np.nanmedian(x, 1), [[nan, nan], [nan, 1]], [nan, 1]),
    *cases("quantile-infinite", lambda x: np.quantile(x, 0.5), [inf, 2, 1], 2, [0, 1, 0]),
    *cases("quantile-opposite", lambda x: np.quantile(x, [0, 0.5, 1]), [inf, -inf],
           [-inf, nan, inf]),
    *cases("quantile-nan", lambda x: np.quantile(x, 0), [1, nan, 2], nan),
    *cases("nanquantile-none", lambda x: np.nanquantile(x, 0.3), [nan, nan], nan),
    *cases("repeated-indices", lambda x: x[[2, 0, 2, -1]] * [1, 10, 100, 1000], [1, 2, 3],
           None, [10, 0, 1101]),
    *cases("overwritten", lambda x: ag.tensor(np.zeros(3)).at[[1, 1]].set(x), [1, 2],
           [0, 2, 0], [0, 1]),
    *cases("overwritten-root", lambda x: np.sqrt(x).at[0].set(1), [0, 4], [1, 2], [0, 0.25]),
    *cases("odd-slices", lambda x: 5 * x[1::3].sum() + 7 * x[::-4].sum(), [1, 2, 3], 31, [0, 5, 7]),
    *cases("take-broadcast", lambda x: np.take_along_axis(x, np.array([[0], [2], [2]]), 1),
           [[1, 2, 3]],
           [[1], [3], [3]], [[1, 0, 2]]),
]
# fmt: on
# NumPy warns, rightly, of the branch that is not used.
FORWARD_WARNS = ("where-", "select-", "nan_to_num-", "nansum-")


def derivative(function, order):
    if order == 0:
        return function
    return ag.grad(lambda x: derivative(function, order - 1)(x).sum())


@pytest.mark.parametrize("mode", ["float64", "float32", "jit"])
@pytest.mark.parametrize(("function", "x", "order", "expected"), CASES)
def test_value_or_derivative(function, x, order, expected, mode, request):
    x = ag.tensor(x, dtype=np.float32 if mode == "float32" else np.float64)
    call = derivative(function, order)
    call, calls = (ag.jit(call, strict=True), 6) if mode == "jit" else (call, 1)
    quiet = any(name in request.node.name for name in FORWARD_WARNS)
    for _ in range(calls):
        with np.errstate(all="ignore" if quiet else None):
            result = call(x)
        assert result.shape == np.shape(expected)
        tolerance = 1e-5 if mode == "float32" else 1e-12
        np.testing.assert_allclose(result, np.array(expected, x.dtype), rtol=tolerance)
    assert order == 0 or result.dtype == x.dtype


@pytest.mark.parametrize("wrap", [lambda f: f, ag.jit], ids=["eager", "jit"])
def test_integers_and_numpy_on_the_left(wrap):
    gradient = wrap(ag.grad(lambda x: (x / 4).sum()))
    scaled = wrap(lambda x: (np.float64(3) * x, np.array([2.0, 5.0]) * x))
    for _ in range(6):
        assert gradient(np.array([6, 7])).tolist() == [0.25, 0.25]
        results = scaled(ag.tensor([1.0, 2.0]))
        assert [type(result) for result in results] == [ag.Tensor, ag.Tensor]
        assert [result.tolist() for result in results] == [[3, 6], [2, 10]]


def test_a_boolean_index_hides_nan_to_second_order():
    def function(x):
        with np.errstate(invalid="ignore"):
            return np.sqrt(x)[x > 0]

    x = np.array([-9.0, 0.0, 16.0])
    assert derivative(function, 1)(x).tolist() == [0, 0, 0.125]
    assert derivative(function, 2)(x).tolist() == [0, 0, -1 / 256]


def test_an_infinite_slope_is_not_hidden():
    with pytest.warns(RuntimeWarning):
        assert np.isnan(ag.grad(lambda x: np.sqrt(x) ** 2)(0.0))


def test_a_product_that_underflows_has_its_gradient():
    x = np.array([1e-200, 1e-200, 3.0])
    np.testing.assert_allclose(ag.grad(np.prod)(x), [3e-200, 3e-200, 0])
    np.testing.assert_allclose(ag.grad(lambda x: np.cumprod(x)[-1])(x), [3e-200, 3e-200, 0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_erf_is_right_to_a_few_ulp(dtype):
    x = np.concatenate([np.linspace(-7, 7, 20_000), np.geomspace(1e-30, 1, 2_000)]).astype(dtype)
    exact = np.array([math.erf(value) for value in x.tolist()])
    result = ag.erf(x)
    assert result.dtype == dtype
    assert np.max(np.abs(result - exact) / np.spacing(np.abs(exact).astype(dtype))) <= 6


def test_adding_one_row_at_several_places():
    table, row, expected = ag.tensor(np.ones((5, 8))), np.arange(8.0), np.ones((5, 8))
    expected[[0, 3]] += row
    np.testing.assert_array_equal(table.at[[0, 3]].add(row), expected)


def test_reduceat_takes_computed_indices():
    def sums(x):
        return np.add.reduceat(x, np.searchsorted(x, [0.0, 2.5])) @ [1.0, 10.0]

    assert ag.grad(sums)(np.array([1.0, 2.0, 3.0])).tolist() == [1, 1, 10]
