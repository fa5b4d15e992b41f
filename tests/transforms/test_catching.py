"""A function with `try` gives what it gives on plain arrays, sample by sample, or raises."""

import contextlib
import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import autograd_lite as ag


def log_determinant(r):
    matrix = np.eye(2) + r * (1 - np.eye(2))
    try:
        factor = np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        factor = np.linalg.cholesky(matrix + np.eye(2))
    return np.log(np.diag(factor)).sum()


def inverse(r):
    try:
        return np.linalg.inv(np.ones((2, 2)) * r + (1.5 - r) * np.eye(2))[0, 0]
    except np.linalg.LinAlgError:
        return 1e10


def root(r):
    try:
        with np.errstate(invalid="raise"):
            return np.sqrt(1 - r)
    except FloatingPointError:
        return -r


def checked(r):
    with contextlib.suppress(ValueError):
        ag.check(r < 1, "too large")
        return r**2
    return 3 * r


def looked_up(r):
    try:
        return r * ag.tensor([1.0, 2.0, 3.0])[(3 * r).astype(int)]
    except IndexError:
        return r


def in_a_loop(r):
    return ag.scan(lambda total, k: (total + log_determinant(k * r), None), r, np.ones(3))[0]


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [3, 0, 1, 2], [0, 3, 3, 1], [3, 3], [0, 1], [3]])
@pytest.mark.parametrize("f", [log_determinant, inverse, root, checked, looked_up, in_a_loop])
def test_only_the_samples_that_fail_take_the_except_branch(f, order):
    batch = np.array([0.2, 0.5, 0.7, 1.5])[order]
    values = np.array([float(f(r)) for r in batch])
    slopes = np.array([float(ag.grad(f)(r)) for r in batch])
    assert_allclose(ag.vmap(f)(batch), values)
    assert_allclose(ag.vmap(ag.grad(f))(batch), slopes)
    assert_allclose(ag.grad(lambda x: ag.vmap(f)(x).sum())(batch), slopes)
    assert_allclose(ag.vmap(ag.vmap(f))(np.stack([batch, batch[::-1]])), [values, values[::-1]])


@pytest.mark.parametrize("f", [log_determinant, checked, looked_up, in_a_loop])
def test_a_compiled_batch_parts_too(f):
    mapped = ag.jit(ag.vmap(f), warn=False)
    for last in (0.1, 0.2, 0.3, 1.5, 0.4, 1.5, 1.5):
        batch = np.array([0.5, 0.7, last])
        assert_allclose(mapped(batch), [float(f(r)) for r in batch])


def stored(x):
    table = np.zeros(2)
    table[0] = x[0]
    return table.sum()


REFUSED = {
    "math": lambda x: math.exp(x[0]),
    "stored": stored,
    "no rule": lambda x: np.i0(x).sum(),
    "masked": lambda x: (x * np.ma.array([1.0, 2.0], mask=[0, 1])).sum(),
    "labels": lambda x: (x * pd.Series([1.0, 2.0]) + pd.Series([1.0, 2.0], [1, 0])).sum(),
}


def broad(f, x):
    try:
        return f(x)
    except Exception:
        return 1e10


def bare(f, x):
    try:
        return f(x)
    except:  # noqa: E722
        return 1e10


def listed(f, x):
    try:
        return f(x)
    except (ValueError, TypeError):
        return 1e10


def suppressed(f, x):
    with contextlib.suppress(Exception):
        return f(x)
    return 0


@pytest.mark.parametrize("guard", [broad, bare, listed, suppressed])
@pytest.mark.parametrize("name", REFUSED)
def test_a_guard_does_not_hide_a_refusal(name, guard):
    def f(x):
        return x @ x + guard(REFUSED[name], x)

    assert f(np.ones(2)) == 2 + REFUSED[name](np.ones(2))
    for transform in (ag.grad, ag.hessian, lambda f: ag.jit(ag.value_and_grad(f))):
        with pytest.raises(ag.UnsupportedError, match=f"{guard.__name__} caught this error"):
            transform(f)(np.ones(2))
    with pytest.raises(ag.UnsupportedError, match="caught this error"):
        ag.vmap(f)(np.ones((3, 2)))


def test_a_guard_hides_nothing_that_an_inner_transform_refuses():
    with pytest.raises(ag.UnsupportedError, match="broad caught"):
        ag.grad(lambda x: np.sum(x + broad(ag.grad(stored), x)))(np.ones(2))


def test_a_guard_hides_no_branch_or_update_under_vmap():
    total = ag.tensor(0.0)
    for f in (lambda x: x if x > 0 else -x, lambda x: total.assign(total + x) or x):
        with pytest.raises(ag.UnsupportedError, match="broad caught"):
            ag.vmap(broad, (None, 0))(f, np.ones(2))


def test_a_refusal_may_be_caught_on_purpose():
    def exp(x):
        try:
            return math.exp(x)
        except ag.UnsupportedError:
            return np.exp(x)

    def log(x):
        try:
            return math.log(x)
        except TypeError:
            return np.log(x)

    assert broad(ag.grad(lambda x: exp(x) + log(x)), 2.0) == pytest.approx(math.exp(2) + 0.5)


def test_a_guard_may_surround_what_the_library_recovers_from():
    bessel = ag.primitive(special.j0, lambda g, y, x: -g * np.array(special.j1(np.array(x))))

    def f(x):
        slopes = ag.jacobian(lambda z: bessel(z * np.arange(1.0, 6)))(1.0)  # tries forward mode
        return x * slopes[0] + ag.value_and_grad(bessel)(x)[0]

    assert_allclose(ag.grad(broad, 1)(f, 2.0), -special.j1(1.0) - special.j1(2.0))
