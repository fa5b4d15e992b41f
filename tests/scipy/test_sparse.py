"""Constant sparse matrices, against the same products with dense ones."""

import numpy as np
import pytest
from scipy import sparse

import autograd_lite as ag

rng = np.random.default_rng(0)
DENSE = rng.normal(size=(3, 4)) * (rng.random((3, 4)) < 0.5)


def test_stacks_and_matmul():
    a, x, y = sparse.csr_array(DENSE), rng.normal(size=(2, 4, 5)), rng.normal(size=(2, 5, 3))
    np.testing.assert_allclose(np.matmul(a, ag.tensor(x)).numpy(), DENSE @ x)
    np.testing.assert_allclose((ag.tensor(y) @ a).numpy(), y @ DENSE)


def test_a_huge_matrix_is_never_made_dense():
    n = 300_000
    a = sparse.diags_array([np.full(n, 2.0), np.ones(n - 1)], offsets=[0, 1])
    x = rng.normal(size=n)
    np.testing.assert_allclose(ag.grad(lambda x: x @ (a @ x))(x), a @ x + a.T @ x, atol=1e-12)


def test_the_graph_keeps_the_matrix_that_it_saw():
    a, x = sparse.csr_array(DENSE), ag.tensor(np.ones(4), requires_grad=True)
    y = (a @ x).sum()
    a.data[:] = 0
    y.backward()
    np.testing.assert_allclose(x.grad.numpy(), DENSE.sum(0))


def test_a_row_that_is_masked_afterwards_contributes_nothing():
    a, y = sparse.csr_array([[1, 2], [np.nan, 1], [3, 4]]), np.array([1.0, 2, 3])
    assert ag.grad(lambda w: np.nanmean((a @ w - y) ** 2))(np.zeros(2)).tolist() == [-10, -14]
    assert np.isnan(ag.grad(lambda w: (a @ w)[1])(np.zeros(2))).tolist() == [True, False]


def test_jit_sees_a_change_of_the_matrix():
    a = sparse.csr_array(DENSE)
    gradient = ag.jit(ag.grad(lambda x: np.sum((a @ x) ** 2)))
    for step in range(8):
        if step == 5:
            a.data *= 2
        x = rng.normal(size=4)
        np.testing.assert_allclose(gradient(x), 2 * a.T @ (a @ x))


def test_misuse_is_named():
    a, x = sparse.csr_array(DENSE), ag.tensor(np.ones(3), requires_grad=True)
    with pytest.raises(ValueError, match=r"\(3, 4\) and \(3,\)"):
        a @ x
    with pytest.raises(TypeError, match="toarray"):
        x * a.T


def test_matrices_and_solvers_take_the_values_of_a_tensor():
    from autograd_lite.scipy import linalg
    from autograd_lite.scipy import sparse as ours

    d = ag.tensor([1.0, 2.0, 4.0])
    for build in (ours.diags, ours.diags_array):
        assert build(d).toarray().tolist() == np.diag(d).tolist()
        with pytest.raises(ag.UnsupportedError, match=r"sparse\.diags.*np\.diag"):
            build(ag.tensor(d, requires_grad=True))
    np.testing.assert_allclose(ours.linalg.cg(np.diag(d), d)[0], 1)
    assert linalg.circulant(d)[1].tolist() == [2, 1, 4]
