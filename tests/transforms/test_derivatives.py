import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import autograd_lite as ag

X = np.array([0.5, -1.0, 2.0])


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_against_scipys_closed_forms():
    assert_allclose(ag.grad(rosenbrock)(X), optimize.rosen_der(X))
    assert_allclose(ag.hessian(rosenbrock)(X), optimize.rosen_hess(X))
    assert_allclose(ag.hvp(rosenbrock, X, X[::-1]), optimize.rosen_hess_prod(X, X[::-1]))
    assert_allclose(ag.jvp(rosenbrock, (X,), (X,))[1], optimize.rosen_der(X) @ X)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "BFGS"},
        {"method": "trust-exact", "hess": ag.hessian(rosenbrock)},
        {"method": "trust-ncg", "hessp": lambda x, v: ag.hvp(rosenbrock, x, v)},
    ],
)
def test_minimize(options):
    result = optimize.minimize(ag.value_and_grad(rosenbrock), X, jac=True, **options)
    assert_allclose(result.x, 1, atol=1e-3)


def test_least_squares():
    def residuals(p, t):
        return p[0] * np.exp(-p[1] * t) - 2 * np.exp(-0.5 * t)

    t = np.linspace(0, 3, 20)
    fit = optimize.least_squares(residuals, [1, 1], ag.jacobian(residuals), args=(t,))
    assert_allclose(fit.x, [2, 0.5])


@pytest.mark.parametrize("rows", [0, 1, 2, 30])
def test_jacobians_in_both_directions(rows):
    a = np.random.default_rng(0).normal(size=(rows, 3))
    result = ag.jacobian(lambda p: {"y": np.sin(a @ p["x"]) * p["k"]})({"x": X, "k": 2.0})
    assert_allclose(result["y"]["x"], 2 * np.cos(a @ X)[:, None] * a, strict=True)
    assert_allclose(result["y"]["k"], np.sin(a @ X), strict=True)
    ag.gradcheck(ag.jacobian(lambda x: np.sin(a @ x)), X)


def test_an_infinite_slope_stays_in_its_own_entry():
    assert_array_equal(ag.jacobian(np.sqrt)(np.array([0.0, 1.0])), [[np.inf, 0], [0, 0.5]])


def test_nested_derivatives_are_not_confused():
    assert ag.grad(lambda x: x * ag.grad(lambda y: x + y)(1.0))(1.0) == 1
    assert ag.grad(lambda x: x * ag.grad(lambda y: x * y)(x))(3.0) == 6
    assert ag.jvp(lambda x: x * ag.jvp(lambda y: x * y, (x,), (x,))[1], (2.0,), (1.0,))[1] == 12
    assert ag.grad(ag.grad(ag.grad(ag.grad(lambda x: x**5))))(2.0) == 240


def test_a_pull_back_can_be_reused_and_differentiated():
    x = X.copy()
    _, pull_back = ag.vjp(np.square, x)
    x[:] = 0
    assert_allclose(ag.jacobian(lambda g: pull_back(g)[0])(X), np.diag(2 * X))
    assert_allclose(pull_back([1, 1, 1])[0], 2 * X)
    with pytest.raises(ValueError, match=r"shape \(2,\), but must have \(3,\)"):
        pull_back(np.ones(2))


def test_containers_unused_arguments_and_aux():
    def function(p, unused, scale):
        return scale * p["a"][0] * p["a"][1], {"note": "text", "twice": 2 * p["a"][0]}

    transformed = ag.value_and_grad(function, (0, 1), has_aux=True)
    (value, aux), (p, unused) = transformed({"a": (2, 3.0)}, np.ones(2, np.float32), scale=2)
    assert (value, aux, p) == (12, {"note": "text", "twice": 4}, {"a": (6, 4)})
    assert_array_equal(unused, np.zeros(2, np.float32), strict=True)


def test_plain_results_are_the_callers_own():
    seed = np.ones(3)
    value, pull_back = ag.vjp(lambda a, b: np.exp(a) * 1 + a + b, X, X)
    results = [value, *pull_back(seed), *ag.grad(lambda a, b: (a + b) @ X, (0, 1))(X, X)]
    results += [ag.grad(np.sum)(X), *ag.jvp(lambda x: x, (X,), (seed,)), ag.vmap(lambda x: x)(X)]
    for i, result in enumerate(results):
        assert type(result) is np.ndarray and result.flags.writeable
        assert not any(np.shares_memory(result, other) for other in (X, seed, *results[:i]))


def test_a_graph_outside_is_joined_and_left_intact():
    w = ag.tensor(3.0, requires_grad=True)
    square = w * w
    slope = ag.grad(lambda x: square * x**2)
    with ag.no_grad():
        assert type(slope(1.0)) is np.float64
        assert ag.grad(np.square)(square).item() == 18
    assert w.grad is None
    slope(1.0).backward()
    assert w.grad.item() == 12
    assert type(ag.grad(lambda x: x * x + w)(1.0)) is np.float64


def test_bad_calls():
    with pytest.raises(ValueError, match=r"shape \(3,\).*jacobian"):
        ag.grad(np.sin)(X)
    with pytest.raises(TypeError, match="argnums=1"):
        ag.grad(np.sin, 1)(1.0)
    with pytest.raises(TypeError, match="NoneType"):
        ag.grad(lambda x: None)(1.0)
    with pytest.raises(TypeError, match="tuple of arguments"):
        ag.jvp(np.sin, X, X)
