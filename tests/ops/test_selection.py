"""What was not selected contributes exactly zero, also back through products and reductions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autograd_lite as ag
import nn

X, Y = np.array([[1, 2], [np.nan, 1], [3, 4]]), np.array([1.0, 2.0, 3.0])
KEPT = np.array([0, 2])
LAYER = nn.Linear(2, 3, dtype=np.float64).freeze()
MODES = pytest.mark.parametrize("mode", [lambda f: f, ag.jit(strict=True)], ids=["eager", "jit"])

# Each makes a row of results from each row of x, and is NaN where x is.
ROW_BY_ROW = {
    "matvec": lambda x, w: x @ w,
    "vecmat": lambda x, w: w @ x.T,
    "matmul": lambda x, w: x @ np.outer(w, w),
    "matmul, transposed": lambda x, w: (np.outer(w, w) @ x.T).T,
    "stacked": lambda x, w: x[:, None, :] @ np.outer(w, w),
    "stacked on the right": lambda x, w: np.outer(w, w) @ x[:, :, None],
    "two layers": lambda x, w: np.tanh(x @ np.outer(w, w)) @ w,
    "outer": lambda x, w: np.outer(x[:, 0], w),
    "einsum": lambda x, w: np.einsum("ni,i,nj,j->n", x, w, x, w),
    "layer": lambda x, w: nn.call(LAYER, {"weight": np.stack([w, w * w, -w])}, x),
    "sum": lambda x, w: np.sum(x * w, 1),
    "mean": lambda x, w: np.mean(np.exp(x * w), 1, keepdims=True),
    "prod": lambda x, w: np.prod(x * w, 1),
    "max": lambda x, w: np.max(x * w, 1),
    "std": lambda x, w: np.std(x * w, 1),
    "norm": lambda x, w: np.linalg.norm(x - w, axis=1),
    "softmax": lambda x, w: ag.log_softmax(x * w)[:, 0],
    "logsumexp": lambda x, w: ag.logsumexp(x * w, 1),
    "cumsum": lambda x, w: np.cumsum(x * w, 1),
    "diff": lambda x, w: np.diff(x * w, axis=1),
    "solve": lambda x, w: np.linalg.solve((x * w)[:, :, None] * np.eye(2), np.ones((2, 1))),
}


@MODES
def test_missing_rows(mode):
    gradient = mode(ag.grad(lambda w, x: np.nanmean((x @ w - Y) ** 2)))
    for _ in range(7):
        assert gradient(np.zeros(2), X).tolist() == [-10, -14]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ROW_BY_ROW)
def test_a_row_left_out_afterwards_is_as_if_left_out_before(name):
    rows, w = ROW_BY_ROW[name], np.array([0.3, -0.7])

    def before(w):
        return np.sum(rows(X[KEPT], w) ** 2)

    for select in (lambda y: y[KEPT], lambda y: np.where(np.isnan(y).T.any(range_of(y)), 0, y.T)):

        def after(w, x, select=select):
            return np.sum(select(rows(x, w)) ** 2)

        assert_allclose(ag.grad(after)(w, X), ag.grad(before)(w), equal_nan=False)
        assert_allclose(ag.hessian(after)(w, X), ag.hessian(before)(w), equal_nan=False)
    mapped = ag.vmap(ag.grad(after), (None, 0))(w, np.stack([X, X[::-1]]))
    assert_allclose(mapped, [ag.grad(before)(w)] * 2, equal_nan=False)
    compiled = ag.jit(ag.grad(after), backend="numpy", strict=True)
    for _ in range(3):
        assert_allclose(compiled(w, X), ag.grad(before)(w), equal_nan=False)


def range_of(y):
    """All the axes of `y.T` but its last."""
    return tuple(range(y.ndim - 1))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda w: np.cumsum(w * [1, 2, np.nan])[:2].sum(), 4),
        (lambda w: np.cumprod(w * [1, 2, np.nan])[1], 4),
        (lambda w: np.nansum(np.convolve([1, 2, np.nan, 3, 4], w * [1, 1], "valid")), 10),
        (lambda w: np.where(False, np.linalg.det(np.sqrt(w - 1) * np.eye(2)), w), 1),
    ],
)
def test_running_results_and_windows(function, expected):
    assert ag.grad(lambda w: function(w[None]).sum())(np.array(1.0)) == expected


@MODES
def test_a_selected_nan_stays_nan(mode):
    gradient = mode(ag.grad(lambda w, x: (x @ w)[1:].sum()))
    for _ in range(4):
        assert np.isnan(gradient(np.ones(2), X)[0])


@MODES
@pytest.mark.parametrize(
    ("derivative", "x", "expected"),
    [
        (ag.grad(ag.sigmoid), np.float64(40), np.exp(-40)),
        (ag.grad(ag.sigmoid), np.float64(-40), np.exp(-40)),
        (ag.grad(ag.sigmoid), np.float64(-800), 0),
        (ag.grad(ag.grad(ag.sigmoid)), np.float64(40), -np.exp(-40)),
        (ag.grad(np.tanh), np.float32(9.5), 4 * np.exp(-19)),
        (ag.grad(ag.grad(np.tanh)), np.float64(-30), 8 * np.exp(-60)),
        (ag.grad(ag.grad(lambda x: np.logaddexp(x, 0))), np.float64(45), np.exp(-45)),
        (ag.grad(ag.grad(ag.softplus)), np.float64(45), np.exp(-45)),
        (ag.grad(lambda x: ag.softmax(x * np.array([1, 0]))[0]), np.float64(40), np.exp(-40)),
        (ag.grad(lambda x: ag.log_softmax(x * np.array([1, 0]))[0]), np.float64(40), np.exp(-40)),
    ],
)
def test_slopes_in_the_tails(mode, derivative, x, expected):
    derivative = mode(derivative)
    for _ in range(7):
        assert_allclose(derivative(x), expected, rtol=1e-6)


@pytest.mark.parametrize("gap", 10.0 ** np.arange(-16, -2))
@pytest.mark.parametrize("factorise", [np.linalg.eigh, lambda a: np.linalg.svd(a)[1::-1]])
def test_nearly_tied_values_give_the_right_gradient_or_an_error(gap, factorise):
    weights = np.random.default_rng(0).normal(size=(3, 3))

    def loss(a):
        values, vectors = factorise((a + a.T) / 2)
        return np.sum(weights * ((vectors * np.log(values)) @ vectors.T))

    try:
        gradient = ag.grad(loss)(np.diag([2, 2 + gap, 2 + 2 * gap]))
    except ValueError as error:
        assert "repeated" in str(error) and gap < 1e-9
    else:
        assert_allclose(gradient, (weights + weights.T) / 4, atol=1e-5 + gap)


def test_masks_survive_vmap_and_reach_the_columns_of_a_solve():
    signal, kernels = np.array([1, 2, 3, np.nan]), np.array([[1.0, 2], [3, 4]])
    mapped = ag.vmap(lambda kernel: np.nansum(np.convolve(signal, kernel, "valid")))
    assert ag.grad(lambda k: mapped(k).sum())(kernels).tolist() == [[5, 3], [5, 3]]
    columns = np.array([[1, np.nan], [2, np.nan]])
    solved = ag.grad(lambda w: np.nansum(np.linalg.solve(np.diag(w), columns)))
    assert solved(np.array([1.0, 2.0])).tolist() == [-1, -0.5]
