import itertools

import numpy as np
import pytest
from numpy import linalg
from numpy.testing import assert_allclose

import autograd_lite as ag

ROTATION = linalg.qr(np.random.default_rng(0).normal(size=(3, 3))).Q
WEIGHTS = np.random.default_rng(1).normal(size=(3, 3))
TIED = ROTATION @ np.diag([1.0, 1.0, 3.0]) @ ROTATION.T
RANK_ONE = np.outer([1.0, 2.0, -1.0, 3.0], [2.0, 1.0, 4.0])


def gradient(function, x, create_graph=False):
    x = ag.tensor(x, requires_grad=True)
    function(x).backward(create_graph=create_graph)
    return x.grad.numpy()


def differences(function, x, step=1e-6):
    steps = step * np.eye(x.size).reshape(x.size, *x.shape)
    return np.reshape([function(x + h) - function(x - h) for h in steps], x.shape) / (2 * step)


def matrix_function(f, a):
    values, vectors = linalg.eigh(a)
    return (vectors * f(values)) @ vectors.T


@pytest.mark.parametrize("order", [None, 1, 2, 3, 0.5, -1, np.inf, -np.inf])
def test_vector_norms_are_flat_at_zero(order):
    assert gradient(lambda x: linalg.norm(x, order), np.zeros(3)).tolist() == [0, 0, 0]


@pytest.mark.parametrize("order", ["fro", "nuc", 1, -1, 2, -2, np.inf])
def test_matrix_norms_are_flat_at_zero(order):
    assert not gradient(lambda x: linalg.norm(x, order), np.zeros((3, 2))).any()


@pytest.mark.parametrize("scale", [1e300, 1e-300, 1e-160, np.float32(1e30), np.float32(1e-30)])
@pytest.mark.parametrize("order", [2, 3, -2])
def test_norm_at_extreme_magnitudes(scale, order):
    unit = np.array([3, -4], type(scale))
    length = linalg.norm(unit, order)
    assert_allclose(linalg.norm(ag.tensor(unit * scale), order).item(), length * scale, rtol=1e-6)
    slope = np.sign(unit) * (abs(unit) / length) ** (order - 1)
    rows = gradient(lambda x: linalg.norm(x, order, 1).sum(), [unit * scale, unit, unit * 0])
    assert_allclose(rows, [slope, slope, [0, 0]], rtol=1e-6)


def test_norm_keeps_infinity_and_nan():
    rows = ag.tensor([[np.inf, 1], [np.nan, 1], [0, 0]])
    np.testing.assert_array_equal(linalg.norm(rows, axis=1).numpy(), [np.inf, np.nan, 0])


def leibniz(a):
    rows = np.arange(len(a))
    orders = map(list, itertools.permutations(rows))
    total = 0
    for order in orders:
        term = round(linalg.det(np.eye(len(a))[order]))
        for row in rows:
            term = term * a[row, order[row]]
        total = total + term
    return total


@pytest.mark.parametrize("rank", range(5))
def test_det_has_every_derivative_at_every_rank(rank):
    generator = np.random.default_rng(rank)
    a = generator.integers(-3, 4, (4, rank)) @ generator.integers(-3, 4, (rank, 4))
    directions = generator.normal(size=(4, 4, 4))

    def derivatives(det):
        x = ag.tensor(a, requires_grad=True)
        value = det(x)
        for direction in directions:
            value.backward(create_graph=True)
            yield x.grad.numpy()
            value, x.grad = (x.grad * direction).sum(), None

    assert_allclose(list(derivatives(linalg.det)), list(derivatives(leibniz)), atol=1e-9)


def test_det_gradient_survives_underflow_and_a_singular_neighbour():
    stack = [1e-200 * np.eye(2), [[1, 2], [2, 4]], [[1, 2], [3, 4]]]
    expected = [1e-200 * np.eye(2), [[4, -2], [-2, 1]], [[4, -3], [-2, 1]]]
    assert_allclose(gradient(lambda a: linalg.det(a).sum(), stack), expected)


def _projection(a):
    plane = linalg.eigh(a).eigenvectors[:, :2]
    return np.sum(WEIGHTS * (plane @ plane.T))


def _polar(a):
    u, _, vt = linalg.svd(a)
    return np.sum(WEIGHTS * (u @ vt))


def _rank_one(a):
    u, s, vt = linalg.svd(a)
    return np.sum((u[:, :1] * s[:1]) @ vt[:1] * np.arange(a.shape[1]))


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize(
    ("loss", "a"),
    [
        (lambda a: np.sum(np.log(linalg.eigvalsh(a))), np.eye(3)),
        (lambda a: np.sum(linalg.eigh(a).eigenvalues ** 3), TIED),
        (lambda a: linalg.eigvalsh(a)[0], TIED),
        (lambda a: linalg.eigh(a).eigenvalues[0], TIED),
        (lambda a: np.sum(WEIGHTS[0] * linalg.eigh(a).eigenvectors[:, -1] ** 2), TIED),
        (_projection, TIED),
        (lambda a: np.sum(matrix_function(np.exp, a) * np.eye(3)), TIED),
        (lambda a: np.sum(matrix_function(lambda w: np.maximum(w - 2, 0), a) * WEIGHTS), TIED),
        (lambda a: linalg.norm(a, "nuc"), ROTATION),
        (lambda a: np.sum(linalg.svd(a).S ** 2), RANK_ONE),
        (_polar, ROTATION),
        (_polar, TIED),
        (_rank_one, RANK_ONE),
        (_rank_one, RANK_ONE.T),
        (lambda a: np.sum(linalg.pinv(a, 0.1) * WEIGHTS), np.diag([1, 1, 0.01])),
    ],
)
def test_well_defined_losses_at_repeated_values(loss, a, create_graph):
    assert_allclose(gradient(loss, a, create_graph), differences(loss, a), atol=1e-5)


@pytest.mark.parametrize(
    ("function", "a"),
    [
        (lambda a: np.sum(np.log(linalg.eigh(a).eigenvalues)), np.eye(3)),
        (lambda a: np.sum(linalg.svd(a).S), ROTATION),
        (lambda a: linalg.eigh(a).eigenvectors[:, -1] ** 2, TIED),
        (_rank_one, RANK_ONE[:3]),
    ],
)
def test_forward_mode_beside_repeated_values(function, a):
    expected = (function(a + 1e-6 * WEIGHTS) - function(a - 1e-6 * WEIGHTS)) / 2e-6
    assert_allclose(ag.jvp(function, (a,), (WEIGHTS,))[1], expected, atol=1e-6)


def test_forward_mode_through_repeated_vectors_is_refused():
    with pytest.raises(ValueError, match="repeated"):
        ag.jvp(lambda a: matrix_function(np.exp, a), (TIED,), (WEIGHTS,))


def test_small_eigenvalues_are_not_taken_for_ties():
    values = np.array([1.0, 2.0, 1e20])
    for spectrum in (linalg.eigvalsh, linalg.svdvals, lambda a: linalg.eigh(a)[0]):
        slopes = gradient(lambda a, spectrum=spectrum: np.log(spectrum(a)).sum(), np.diag(values))
        assert_allclose(slopes, np.diag(1 / values))


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize(
    ("loss", "a", "message"),
    [
        (lambda a: np.sum(linalg.eigh(a)[1] * WEIGHTS), TIED, "repeated"),
        (lambda a: np.sum(linalg.svd(a).U * WEIGHTS), TIED, "repeated"),
        (lambda a: np.sum(matrix_function(np.sqrt, a) * WEIGHTS), TIED, "repeated"),
        (lambda a: np.sum(matrix_function(np.log, a)), np.eye(3), "repeated"),
        (lambda a: np.sum(matrix_function(np.log, a)), np.diag([1, 1, 2]), "repeated"),
        (lambda a: matrix_function(np.exp, a)[0, 1], np.diag([1, 1, 2]), "repeated"),
        (lambda a: linalg.svd(a).U[0, 1], RANK_ONE[:, :2], "vanishing"),
        (lambda a: linalg.svd(a).U[0, 2], WEIGHTS[:, :1], "full_matrices=False"),
        (lambda a: linalg.qr(a, "complete").Q[0, 2], WEIGHTS[:, :1], "mode='reduced'"),
        (lambda a: linalg.qr(a).Q.sum(), RANK_ONE, "column 1"),
        (lambda a: linalg.slogdet(a).logabsdet, np.ones((2, 2)), "singular"),
    ],
)
def test_no_number_where_none_can_be_found(loss, a, message, create_graph):
    with pytest.raises(ValueError, match=message):
        gradient(loss, a, create_graph)


@pytest.mark.parametrize("spectrum", [linalg.eigvalsh, linalg.svdvals, lambda a: linalg.eigh(a)[0]])
@pytest.mark.parametrize("direction", [[[0, 0], [1, 0]], [[1, 0], [0, 2]]])
def test_second_derivative_at_a_tie_is_refused(spectrum, direction):
    a = ag.tensor(np.eye(2), requires_grad=True)
    np.sum(spectrum(a) ** 2).backward(create_graph=True)
    with pytest.raises(ValueError, match="repeated"):
        a.grad.backward(direction)


def test_second_derivative_at_a_vanishing_singular_value_is_refused():
    a = ag.tensor(np.diag([1, 0]), requires_grad=True)
    np.sum(linalg.svdvals(a) ** 2).backward(create_graph=True)
    with pytest.raises(ValueError, match="vanishing"):
        a.grad.sum().backward()


@pytest.mark.parametrize("shape", [(5, 4), (4, 4), (3, 5)])
@pytest.mark.parametrize(
    "solve", [lambda a, b: linalg.pinv(a, rtol=None) @ b, lambda a, b: linalg.lstsq(a, b)[0]]
)
def test_rank_deficient_systems_along_their_rank(shape, solve):
    generator = np.random.default_rng(0)
    factors, b = generator.normal(size=(sum(shape), 2)), generator.normal(size=shape[0])

    def loss(factors):
        return np.sum(np.sin(solve(factors[: shape[0]] @ factors[shape[0] :].T, b)))

    assert_allclose(gradient(loss, factors), differences(loss, factors), atol=1e-7)


@pytest.mark.parametrize("shape", [(0, 0), (0, 2, 2), (2, 0, 0)])
@pytest.mark.parametrize(
    "function",
    [
        *(linalg.inv, linalg.pinv, linalg.det, linalg.slogdet, linalg.cholesky, linalg.eigh),
        *(linalg.eigvalsh, linalg.svd, linalg.svdvals, linalg.qr, linalg.matrix_norm),
        lambda a: linalg.solve(a, a),
    ],
)
def test_empty_matrices_and_result_types(function, shape):
    a = ag.tensor(np.zeros(shape), requires_grad=True)
    results, expected = function(a), function(np.zeros(shape))
    if isinstance(expected, tuple):
        assert type(results) is type(expected)
    else:
        results, expected = [results], [expected]
    assert [x.shape for x in results] == [x.shape for x in expected]
    sum(x.sum() for x in results).backward()
    assert a.grad.shape == shape


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (linalg.inv, r"inv needs.*\(2, 3\)"),
        (lambda a: linalg.solve(a[:, :2], a[0]), r"\(2, 2\).*not \(3,\)"),
        (lambda a: linalg.lstsq(a, a[0]), r"\(2, 3\) and \(3,\)"),
        (lambda a: linalg.qr(a, "raw"), "raw"),
        (lambda a: linalg.eigh(a[:, :2], "X"), "UPLO"),
        (lambda a: linalg.norm(a, 3), "ord=3"),
        (lambda a: linalg.norm(a[0], "fro"), "ord='fro'"),
        (lambda a: linalg.norm(a[None], 2), "one or two axes"),
    ],
)
def test_bad_calls_say_why(call, message):
    with pytest.raises((ValueError, ag.UnsupportedError), match=message):
        call(ag.tensor(np.ones((2, 3)), requires_grad=True))


@pytest.mark.parametrize("scale", [1.0, 0.0, 1e-315, 1e300])
def test_norm_of_a_long_vector(scale):
    assert_allclose(gradient(linalg.norm, np.full(10_000, scale)), 0.01 if scale else 0)
