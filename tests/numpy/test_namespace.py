"""`autograd_lite.numpy`, against the same code on NumPy."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy
import pytest
from numpy.testing import assert_allclose

import autograd_lite as ag
import autograd_lite.numpy as np

X = numpy.array([0.5, 1.5, -0.7])


def filled(np, x):
    table, total = np.empty((2, 3)), np.eye(3)
    table[0], table[1, :] = x, np.ones(3) * x[0]
    total += table.T @ table
    other = np.zeros_like(X)
    other[1:] += x[:2]
    return total + other + np.full((3, 1), x[2]) + np.full_like(X, x[1]) + np.identity(3)


def copied_or_not(np, x):
    x = x * 1
    copy, same = np.array(x), np.asarray(x)
    copy *= 2
    same += 1
    return np.array([x, copy])


PROGRAMS = [
    filled,
    copied_or_not,
    lambda np, x: np.array([[x[0], 1], (2, x[1] * x[2])]),
    lambda np, x: np.array([x, X], dtype=float, ndmin=3, order="F"),
    lambda np, x: np.asarray(a=[x[0], 2]) + np.ascontiguousarray(x[0]) + np.asanyarray(x[1]),
    lambda np, x: np.fromiter((v * v for v in x), float),
    lambda np, x: np.r_[0, x, x[0], 1:3, [x[1], 2], 0 : x[1] : 3j],
    lambda np, x: np.r_["0,2", x, X],
    lambda np, x: np.c_[x, np.ones(3), x[:, None] * X],
    lambda np, x: np.mean([x, x**2], axis=0) + np.sum(a=[x[0], x[1]]) + np.max((x[0], 0.1)),
    lambda np, x: np.sqrt([x[0], x[1]]) @ np.maximum([x[2], x[1]], 0),
    lambda np, x: np.add.reduce([x, x * x]) + np.multiply.outer([x[0]], X),
    lambda np, x: np.diag([x[0], x[1]]) @ np.linalg.solve([[x[0], 0], [1, x[1]]], [1, x[2]]),
    lambda np, x: np.concatenate(([x[0]], X, [1, x[1]])) + np.hstack([[x[0], 1], x, x[0]]),
    lambda np, x: np.block([[np.eye(2), np.array([[x[0]], [1]])]]),
    lambda np, x: np.append(X, [x[0]]) * np.polyval([x[0], 2, x[1]], 0.3),
    lambda np, x: np.einsum("i,i", [x[0], x[1]], [2, 3]) + np.cross([x[0], 0, 1], X),
    lambda np, x: np.where(X > 0, [x[0], x[1], 1], 0) + np.select([X > 0], [[x[0], 1, 2]]),
    lambda np, x: np.pad(X, 1, constant_values=x[0]) + np.interp(-1, [0, 1], [2, 3], left=x[1]),
    lambda np, x: np.abs(np.fft.fft([x[0], x[1], 3])),
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_values_and_derivatives_are_numpys(program):
    def ours(x):
        return program(np, x)

    expected = program(numpy, X)
    assert_allclose(ours(ag.tensor(X)).numpy(), expected, strict=True)
    assert_allclose(ours(X), expected)
    assert ag.gradcheck(ours, X, order=2)
    assert_allclose(ag.vmap(ours)(numpy.stack([2 * X, X]))[1], expected)
    compiled = ag.jit(ours, strict=True)
    for scale in (1, 2, 3):
        assert_allclose(compiled(scale * X), program(numpy, scale * X))


def test_everything_else_is_numpys():
    from autograd_lite.numpy.random import default_rng

    from autograd_lite.numpy.linalg import LinAlgError

    assert (default_rng, LinAlgError) == (numpy.random.default_rng, numpy.linalg.LinAlgError)
    assert all(hasattr(np, name) for name in numpy.__all__) and dir(np) == dir(numpy)
    assert (np.ndarray, np.pi, np.random) == (numpy.ndarray, numpy.pi, numpy.random)
    assert isinstance(np.add, np.ufunc) and np.add == numpy.add and np.add.nin == 2
    assert [pickle.loads(pickle.dumps(f)) for f in (np.exp, np.mean, np.zeros)] == [
        np.exp,
        np.mean,
        np.zeros,
    ]
    for plain in (
        np.array([1, 2]),
        np.arange(3),
        np.r_[1, 2],
        np.full(2, "a"),
        np.empty(2, object),
    ):
        assert type(plain) is numpy.ndarray
    assert np.zeros(2, [("a", float)]).dtype.names == ("a",)


def test_dtypes_follow_numpy():
    x = ag.tensor(X, dtype=np.float32)
    for program in (lambda np, x: np.r_[x, 1.5], lambda np, x: np.array([x[0], 1.5])):
        assert program(np, x).dtype == program(numpy, x.numpy()).dtype
    assert np.zeros_like([1, 2]).dtype == np.full(2, 7).dtype == int


def test_a_whole_script(tmp_path):
    from matplotlib.figure import Figure
    from scipy import optimize

    t, y = np.linspace(0, 1, 20), np.zeros(20)
    for i in range(20):
        y[i] = 2 * np.exp(-3 * t[i])

    def residuals(p):
        out = np.empty(20)
        out[:] = p[0] * np.exp(-p[1] * t) - y
        return out

    def loss(p):
        return np.sum(residuals(p) ** 2)

    def slopes(p):
        out = np.zeros((20, 2))
        out[:, 0], out[:, 1] = np.exp(-p[1] * t), -p[0] * t * np.exp(-p[1] * t)
        return out

    start = np.ones(2)
    fits = [
        optimize.least_squares(residuals, start, slopes, loss="huber").x,
        optimize.minimize(
            loss, start, jac=lambda p: 2 * residuals(p) @ slopes(p), method="L-BFGS-B"
        ).x,
        optimize.minimize(ag.value_and_grad(loss), start, jac=True, method="L-BFGS-B").x,
        optimize.minimize(
            loss, start, jac=ag.grad(loss), hess=ag.hessian(loss), method="trust-exact"
        ).x,
        optimize.minimize(loss, start, jac=ag.grad(loss), method="SLSQP", tol=1e-12).x,
        optimize.minimize(loss, start, method="Nelder-Mead").x,
        optimize.minimize(loss, start).x,
        optimize.least_squares(residuals, start, ag.jacobian(residuals)).x,
        optimize.least_squares(residuals, start, bounds=(np.zeros(2), np.full(2, 9.0))).x,
        optimize.curve_fit(lambda t, a, k: a * np.exp(-k * t), t, y, start)[0],
        optimize.root(ag.grad(loss), np.full(2, 2.5)).x,
    ]
    assert_allclose(fits, [[2, 3]] * len(fits), 1e-3)
    assert {type(x) for x in fits} == {numpy.ndarray}
    axes = Figure().subplots()
    (line,) = axes.plot(t, y)
    axes.scatter(y, y, c=y), axes.hist(y), axes.imshow(np.eye(3)), axes.contour(np.eye(3))
    axes.fill_between(t, y - 1, y + 1), axes.errorbar(t, y, np.ones(20)), axes.bar(t, y)
    axes.figure.savefig(tmp_path / "plot.png", dpi=20)
    assert_allclose(line.get_ydata(), y)


def test_it_needs_no_scipy():
    code = """import sys; sys.modules["scipy"] = None
import autograd_lite as ag, autograd_lite.numpy as np
assert ag.grad(lambda x: np.mean([x, x * x]))(1.0) == 1.5"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])


def test_a_scalar_is_one_under_a_transform_too():
    def kinds(x):
        return x.sum() * [np.isscalar(y) for y in (x, x[0], x.sum(), np.array(x[0]), 1, [1])].count(
            True
        )

    for transform in (lambda f: f, ag.jit(strict=True)):
        assert transform(ag.grad(kinds))(numpy.ones(2)).tolist() == [3, 3]
