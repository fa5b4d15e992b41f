"""Linear algebra, signals and distances, where the table's rows do not go."""

import inspect
import itertools
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autograd_lite as ag
from autograd_lite.scipy import fft, integrate, linalg, signal, special
from autograd_lite.scipy.spatial import distance

rng = np.random.default_rng(0)


def same_as_scipy(function, *arrays, order=1):
    expected = np.asarray(function(*arrays))
    assert_allclose(function(*map(ag.tensor, arrays)).numpy(), expected, 1e-9, 1e-12, strict=True)
    assert ag.gradcheck(function, *arrays, order=order)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_convolutions_of_any_sizes_by_any_method(mode):
    for (m, n), method in itertools.product([(1, 3), (4, 2), (2, 5), (4, 4)], ["direct", "fft"]):
        for f in (signal.convolve, signal.correlate):
            a, b = rng.normal(size=(m, m)), rng.normal(size=(n, n))
            same_as_scipy(lambda a, b: f(a, b, mode, method), a, b)  # noqa: B023
    for shapes in [((3, 4), (1, 2)), ((1, 2), (3, 4)), ((3, 1), (1, 4))]:
        same_as_scipy(lambda a, b: signal.fftconvolve(a, b, mode), *map(rng.random, shapes))


def test_repeated_eigenvalues():
    weights = rng.normal(size=(3, 3))
    for function, slope in [(linalg.expm, np.exp(4)), (linalg.sqrtm, 1 / 4)]:
        gradient = ag.grad(lambda a: 1e30 * np.sum(weights * function(a)))(4 * np.eye(3))  # noqa: B023
        assert_allclose(gradient, 1e30 * slope * weights, 1e-12)


def test_a_long_banded_system_is_never_made_dense():
    n = 200_000
    band, b = np.tile([[1.0], [4], [2]], n), np.ones(n)
    gradient = ag.grad(lambda k: linalg.solve_banded((1, 1), k * band, b).sum())(2.0)
    assert_allclose(gradient, -linalg.solve_banded((1, 1), band, b).sum() / 4)


@pytest.mark.parametrize("lower", [True, False])
def test_cho_solve_with_a_large_factor(lower):
    c, b = rng.normal(size=(2, 40, 40))

    def solved(p):
        return linalg.cho_solve((p[0] * c + p[1] * c.T + 20 * np.eye(40), lower), b[:, :2] + p[2])

    same_as_scipy(solved, np.array([1.0, 0.5, 2.0]), order=2)


@pytest.mark.parametrize(("lower", "dtype"), [(True, "f8"), (False, "f4"), (True, "c16")])
def test_large_cholesky_factors_have_the_closed_forms_derivatives(lower, dtype):
    """L @ L.conj().T is the matrix again, so that its slope is known whatever L is."""
    a, weights, turn = rng.normal(size=(3, 2, 131, 131))
    a = (a + 1j * turn if dtype == "c16" else a).astype(dtype)
    weights, shift = weights.astype(a.real.dtype), np.eye(131, dtype=a.real.dtype) * 90

    def loss(a, rebuild):
        return np.sum(np.abs(rebuild(a + a.conj().mT + shift) - shift) ** 2 * weights)

    def from_factor(a):
        factor = linalg.cholesky(a, lower)
        return factor @ factor.conj().mT if lower else factor.conj().mT @ factor

    compiled = ag.jit(ag.grad(loss), backend="numpy", strict=True)
    for derive in (
        ag.grad(loss),
        compiled,
        compiled,
        lambda a, f: ag.hvp(partial(loss, rebuild=f), a, a),
    ):
        expected = derive(a, np.positive)
        assert_allclose(derive(a, from_factor), expected, 0, 1e4 * np.finfo(dtype).eps, strict=True)


def test_check_finite_is_honoured():
    a = ag.tensor([[1, np.nan], [0, 1]])
    with pytest.raises(ValueError, match="infs or NaNs"):
        linalg.cholesky(a, lower=True)
    assert linalg.cholesky(a, True, True, check_finite=False).tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("options", [{}, {"metric": "minkowski", "p": 1.5}, {"w": [1, 2.0]}])
def test_a_distance_of_zero_has_gradient_zero(options):
    x = np.array([[0.0, 1], [0, 1], [3, 5]])
    both = ag.grad(lambda x: distance.cdist(x, x, **options).sum())(x)
    apart = ag.grad(lambda x: 2 * distance.cdist(x[:2], x[2:], **options).sum())(x)
    assert_allclose(both, apart)
    assert np.isfinite(ag.hessian(lambda x: distance.pdist(x, **options).sum())(x)).all()


def test_near_points_far_from_the_origin():
    x = 1e8 + np.array([[0, 0], [3, 4]]) / 2**20
    assert_allclose(ag.grad(lambda x: distance.pdist(x)[0])(x), [[-0.6, -0.8], [0.6, 0.8]], 1e-14)


def test_many_features_come_a_few_at_a_time():
    a, b = rng.normal(size=(2, 150, 100))
    gradient = ag.grad(lambda a: distance.cdist(a, b, "sqeuclidean").sum())(a)
    assert_allclose(gradient, 2 * (150 * a - b.sum(0)), 1e-9)


def test_logsumexp_with_weights_of_zero_and_infinities():
    a = np.array([[1, 5000, -np.inf], [-np.inf] * 3, [0, np.nan, 2]])
    b = np.array([2.0, 0, 1])
    assert_allclose(special.logsumexp(ag.tensor(a), 1, b), special.logsumexp(a, 1, b))
    gradient = ag.grad(lambda a: special.logsumexp(a, 1, b).sum())(a)
    assert_allclose(gradient[:2], [[1, 0, 0], [0, 0, 0]])


def test_other_names_and_modules_are_scipys():
    import scipy.sparse.linalg

    import autograd_lite.scipy
    from autograd_lite.scipy.sparse.linalg import spsolve

    assert spsolve.__wrapped__ is scipy.sparse.linalg.spsolve and linalg.lu is scipy.linalg.lu
    assert autograd_lite.scipy.spatial.distance is distance
    assert autograd_lite.scipy.__version__ == scipy.__version__


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("kind", ["her", "pos", "sym"])
def test_a_hermitian_diagonal_is_read_as_real(kind, lower):
    a = np.array([[2 + 1j, 1 + 0.5j], [1 - 0.2j, 3 - 2j]])
    same_as_scipy(lambda a: linalg.solve(a, np.ones(2), lower, assume_a=kind), a)


@pytest.mark.parametrize("n", [1, 2, 3, 4, 7, 8])
def test_integrals_of_any_number_of_samples(n):
    y, x = rng.normal(size=(n, 2)), (0.2 + rng.random((n, 2))).cumsum(0)
    for rule in (integrate.simpson, partial(integrate.cumulative_trapezoid, initial=0)):
        same_as_scipy(lambda y, x, rule=rule: rule(y, x=x, axis=0), y, x)
        same_as_scipy(lambda y, x, rule=rule: rule(y, x=x), y.T, x[:, 0])
        same_as_scipy(partial(rule, dx=0.3), y.T)


def test_scipys_own_spellings_for_transforms():
    x = rng.normal(size=(3, 4))
    same_as_scipy(lambda x: fft.fftn(x, 3, workers=2), x)
    same_as_scipy(lambda x: fft.rfftn(x, axes=0, norm="ortho", overwrite_x=False), x)


def test_weights_choose_the_features_of_the_greatest_difference():
    a, b = rng.normal(size=(2, 3, 4))
    for options in ({"metric": "chebyshev"}, {"metric": "minkowski", "p": np.inf}):
        same_as_scipy(partial(distance.cdist, w=[0, 2, 0.5, 0], **options), a, b)


@pytest.mark.parametrize("function", [special.logsumexp, special.softmax, special.log_softmax])
def test_complex_numbers_with_no_rule_are_left_to_scipy(function):
    z = np.array([1j, 2])
    assert_allclose(function(ag.tensor(z)), function(z))
    with pytest.raises(ag.UnsupportedError, match="of complex numbers"):
        function(ag.tensor(z, requires_grad=True))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_what_depends_on_scipys_version_follows_it():
    a = rng.random((2, 2)) + 2 * np.eye(2)
    same_as_scipy(linalg.toeplitz, a, rng.random((2, 3)))
    same_as_scipy(lambda a: linalg.cho_factor(a)[0], a)
    if "disp" in inspect.signature(linalg.sqrtm).parameters:
        same_as_scipy(lambda a: sum(linalg.sqrtm(a, disp=False)), a)
