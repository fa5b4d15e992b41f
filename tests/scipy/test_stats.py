"""The distributions against SciPy's, on the support, at its ends and beyond."""

import copy
import pickle

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import autograd_lite as ag
from autograd_lite.scipy import stats

SHAPES = {
    **{name: [()] for name in ("norm", "expon", "laplace", "logistic", "cauchy", "uniform")},
    **{name: [(0.6,), (1.0,), (7.5,), (-1.0,)] for name in ("lognorm", "gamma", "weibull_min")},
    "t": [(0.6,), (1e9,), (np.inf,), (0.0,)],
    "chi2": [(1,), (2,), (9.5,)],
    "beta": [(0.5, 2.0), (1.0, 1.0), (30.0, 0.7), (1.0, -1.0)],
    "poisson": [(3.5,), (0.0,), (-1.0,)],
    "bernoulli": [(0.3,), (0.0,), (1.0,), (1.5,)],
    "binom": [(7, 0.3), (3, 1.0), (0, 0.5), (2.5, 0.5), (4000, 0.001)],
    "nbinom": [(2.5, 0.3), (4, 1.0), (0, 0.5)],
}
POINTS = np.array([-30, -1, 0, 1e-9, 0.3, 1, 2, 3, 7, 25, np.nan])
QUANTILES = np.array([-1, 0, 1e-4, 0.3, 0.9, 1, 2])


def methods_of(name):
    densities = ["pmf", "logpmf"] if hasattr(getattr(stats, name), "pmf") else ["pdf", "logpdf"]
    return [*densities, "cdf", "logcdf", "sf", "logsf"]


@pytest.mark.parametrize("name", SHAPES)
def test_values_are_scipys(name):
    ours, theirs = getattr(stats, name), getattr(scipy.stats, name)
    continuous = hasattr(theirs, "pdf")
    for shapes in SHAPES[name]:
        for moved in [{}, {"loc": -1} | ({"scale": [[4.0], [-1.0]]} if continuous else {})]:
            for method in methods_of(name) + ["ppf", "isf"] * continuous:
                x = POINTS if method not in ("ppf", "isf") else QUANTILES
                with np.errstate(all="ignore"):
                    expected = getattr(theirs, method)(x, *shapes, **moved)
                    # SciPy's discrete logcdf forgets to check the parameters past the support.
                    expected += 0 * theirs.cdf(0, *shapes, **moved)
                found = getattr(ours(*map(ag.tensor, shapes), **moved), method)(ag.tensor(x))
                message = f"{method} {shapes} {moved}"
                assert_allclose(found.numpy(), expected, 1e-9, 1e-15, err_msg=message, strict=True)


@pytest.mark.parametrize("name", SHAPES)
def test_derivatives_of_every_method(name):
    law, shapes = getattr(stats, name), SHAPES[name][0]
    discrete = hasattr(law, "pmf")

    def everything(*parameters):
        frozen = law(*shapes[: name == "binom"], *parameters)
        x = np.array([0, 0 if name == "bernoulli" else 4]) if discrete else np.array([0.2, 1.1])
        values = [getattr(frozen, method)(x) for method in methods_of(name)]
        return np.stack(
            values if discrete else [*values, frozen.ppf([0.2, 0.7]), frozen.isf([0.1, 0.6])]
        )

    assert ag.gradcheck(everything, *shapes[name == "binom" :], *(() if discrete else (-0.1, 1.5)))


def test_points_outside_the_support_do_no_harm():
    grid = np.array([-1.0, 0, 2, np.inf])

    def loss(p, grid):
        law = stats.gamma(p[0], scale=p[1])
        mixture = np.logaddexp(law.logpdf(grid[:-1]), stats.norm.logpdf(grid[:-1]))
        mixture = mixture + stats.norm.pdf(grid, *p)[1:]
        return law.pdf(grid[:-1]).sum() + law.cdf(grid).sum() + mixture.sum()

    p = np.array([2.5, 1.5])
    assert ag.gradcheck(lambda p: loss(p, grid), p, order=2)
    compiled = ag.jit(ag.hessian(loss), strict=True)
    for _ in range(6):
        assert_allclose(compiled(p, grid), ag.hessian(loss)(p, grid))
    assert "uncompiled" not in compiled.explain()


@pytest.mark.parametrize(
    ("function", "closed_form", "ends"),
    [
        (lambda p: stats.bernoulli.pmf([0, 1], p), lambda p: np.stack([1 - p, p]), [0, 1]),
        (lambda p: stats.binom.pmf(1, 2, p), lambda p: 2 * p * (1 - p), [0, 1]),
        (lambda p: stats.binom.sf(1, 2, p), lambda p: p * p, [0, 1]),
        (lambda p: stats.nbinom.pmf(1, 2, p), lambda p: 2 * p * p * (1 - p), [1]),
        (lambda mu: stats.poisson.pmf(1, mu), lambda mu: mu * np.exp(-mu), [0]),
        (lambda mu: stats.poisson.cdf(1, mu), lambda mu: (1 + mu) * np.exp(-mu), [0]),
        (lambda a: stats.beta.ppf([0, 1], a, 2), lambda a: np.zeros(2) * a, [2]),
        (lambda s: stats.lognorm.ppf(0, s), lambda s: 0 * s, [1]),
    ],
)
def test_slopes_at_the_ends_of_a_range(function, closed_form, ends):
    for derive in (ag.jacobian, ag.hessian):
        for end in map(float, ends):
            assert_allclose(derive(function)(end), derive(closed_form)(end), 1e-12, 1e-14)


def test_far_tails_keep_their_slopes():
    assert_allclose(ag.grad(stats.norm.logsf)(1e4), -1e4 - 1e-4, 1e-14)
    assert_allclose(ag.grad(stats.gamma.logsf)(600.0, 2), -600 / 601, 1e-12)
    assert_allclose(ag.hessian(stats.gamma.logsf)(600.0, 2), -1 / 601**2, 1e-6)
    assert_allclose(ag.hessian(stats.gamma.logcdf)(100.0, 2), -99 * np.exp(-100), 1e-12)
    assert np.isnan(ag.grad(stats.norm.logpdf, 2)(0.0, 0.0, -1.0))


def test_all_else_is_scipys():
    frozen = pickle.loads(pickle.dumps(stats.gamma(2, scale=3)))
    assert (frozen.mean(), frozen.cdf(x=1)) == (6, scipy.stats.gamma.cdf(1, 2, scale=3))
    assert frozen.rvs(random_state=0) == scipy.stats.gamma.rvs(2, scale=3, random_state=0)
    assert stats.norm.fit([1, 3]) == (2, 1) and stats.kstest is scipy.stats.kstest
    assert stats.kstest([0.1, 0.5], stats.norm.cdf) == scipy.stats.kstest([0.1, 0.5], "norm")
    with pytest.raises(TypeError, match="scale"):
        stats.poisson.pmf(1, ag.tensor(1.0), scale=2)


def test_draws_between_calls_do_not_disturb_jit():
    def loss(mean):
        return stats.norm.logpdf(1.0, mean) + stats.multivariate_normal([0]).logpdf(mean)

    slope = ag.jit(ag.grad(loss), strict=True)
    for _ in range(6):
        mean = stats.norm.rvs()
        assert_allclose(slope(mean), 1 - 2 * mean)
    assert ": 2 recordings" in slope.explain()


def test_a_bad_call_is_a_type_error():
    x = ag.tensor(1.0, requires_grad=True)
    for args, kwargs in [((x,), {}), ((x, 1, 0, 1, 1), {}), ((x, 1), {"a": 2})]:
        with pytest.raises(TypeError, match=r"gamma\.pdf takes"):
            stats.gamma.pdf(*args, **kwargs)


def test_jit_follows_what_a_frozen_distribution_holds():
    mean, scale = np.zeros(2), ag.tensor(1.0)
    prior = stats.norm(mean, scale=scale)
    slope = ag.jit(ag.grad(lambda x: prior.logpdf(x).sum()), strict=True)
    for step in range(8):
        mean[:] = step // 4
        scale.assign(step + 1)
        assert_allclose(slope(np.ones(2)), (mean - 1) / (step + 1) ** 2)


@pytest.mark.parametrize(
    ("x", "mean", "cov"),
    [
        (0.5, None, 1),
        ([0.5, 1, 2], 1.0, 2.0),
        ([[0.5], [1]], [1.0], [[2.0]]),
        ([0.5, 1], None, [[2, 9], [0.5, 1]]),
        (np.arange(12.0).reshape(3, 2, 2), [1, 2], 3.0),
        ([[0.5, 1]], [1, 2], [3.0, 4.0]),
    ],
)
def test_the_shapes_of_a_multivariate_normal(x, mean, cov):
    found = stats.multivariate_normal(mean, ag.tensor(cov)).logpdf(x).numpy()
    assert_allclose(found, scipy.stats.multivariate_normal.logpdf(x, mean, cov), strict=True)


def test_bad_input_raises_as_in_scipy():
    x = ag.tensor([0.5, 0.6], requires_grad=True)
    with pytest.raises(ValueError, match="sums to 1"):
        stats.dirichlet.logpdf(x, [1, 2])
    with pytest.raises(np.linalg.LinAlgError):
        stats.multivariate_normal.logpdf(x, cov=[[1, 2], [2, 1]])


def test_allow_singular_and_covariance_objects():
    x, singular = np.array([0.5, 0.5]), np.ones((2, 2))
    for options in ({"allow_singular": True}, {"cov": stats.Covariance.from_diagonal([1, 1])}):
        assert_allclose(ag.grad(stats.multivariate_normal.freeze([0, 0], **options).logpdf)(x), -x)
    law = stats.multivariate_normal([0, 0], singular, allow_singular=True)
    assert law.logpdf(ag.tensor(x)) == law.logpdf(x)
    with pytest.raises(np.linalg.LinAlgError, match="Add a little"):
        ag.grad(law.logpdf)(x)


def test_a_covariance_that_scipy_finds_singular_is_refused():
    def density(r):
        return stats.multivariate_normal.logpdf([0, 1.0], cov=[[1, r], [r, 1]])

    for r in (1 - 1e-13, 1 - 3e-10):
        for given in (r, ag.tensor(r, requires_grad=True)):
            with pytest.raises(np.linalg.LinAlgError, match="positive definite"):
                density(given)
    assert_allclose(density(ag.tensor(1 - 6e-10)).item(), density(1 - 6e-10), 1e-5)


def test_a_compiled_multivariate_normal_is_native_and_refuses_the_same():
    def density(v):
        return stats.multivariate_normal.logpdf(np.ones(3) * v, cov=np.diag(np.stack([1, v, v])))

    compiled = ag.jit(ag.value_and_grad(density), warn=False)
    for v in map(np.array, (0.5, 0.6, 0.7)):
        assert_allclose(compiled(v)[0], density(v))
    assert "Runs in NumPy: nothing" in compiled.explain()
    for v in map(np.array, (3e-10, 3e-10, 3.1e-10, 0.5)):
        assert_allclose(compiled(v)[0], density(v))
    with pytest.raises(np.linalg.LinAlgError, match="positive definite"):
        compiled(np.array(1e-10))


@pytest.mark.parametrize("convert", [np.array, ag.tensor])
def test_a_frozen_multivariate_normal_keeps_its_covariance(convert):
    cov = convert([[2.0, 0.5], [0.5, 1.0]])
    expected = scipy.stats.multivariate_normal([0, 1], np.array(cov)).logpdf([1, 3])
    frozen = stats.multivariate_normal([0, 1], cov), stats.multivariate_normal([0, 1], cov=cov)
    cov *= 4
    assert_allclose([float(x.logpdf([1, 3])) for x in frozen], expected)


X = np.array([0.2, 0.5, 0.3])
EDITS = {
    "mean": ("multivariate_normal", [np.zeros(3)], lambda d: setattr(d, "mean", np.ones(3))),
    "an element": ("multivariate_normal", [[0, 0, 0]], lambda d: d.mean.__setitem__(0, 1)),
    "alpha": ("dirichlet", [[1, 1, 1]], lambda d: setattr(d, "alpha", np.arange(1.0, 4))),
    "args": ("norm", [0, 1], lambda d: setattr(d, "args", (1, 2))),
    "kwds": ("norm", [], lambda d: setattr(d, "kwds", {"loc": 3})),
    "a keyword": ("norm", [], lambda d: d.kwds.update(scale=2)),
}


@pytest.mark.parametrize("case", EDITS)
def test_a_frozen_distribution_follows_an_edit_as_scipys_does(case):
    name, args, edit = EDITS[case]
    ours, theirs = (getattr(x, name)(*copy.deepcopy(args)) for x in (stats, scipy.stats))
    jitted = ag.jit(lambda x: ours.logpdf(x), warn=False)
    ours.random_state = theirs.random_state = 0
    for _ in range(2):
        for function in (ours.logpdf, jitted, jitted, jitted):
            assert_allclose(function(X), theirs.logpdf(X))
            assert_allclose(function(ag.tensor(X)), theirs.logpdf(X))
        assert_allclose(ours.rvs(), theirs.rvs())
        edit(ours), edit(theirs)


def test_a_mean_that_is_set_has_its_gradient():
    proposal = stats.multivariate_normal(mean=np.zeros(3))

    def density(mean):
        (moved := copy.copy(proposal)).mean = mean
        return moved.logpdf(X)

    assert_allclose(ag.grad(density)(np.ones(3)), X - 1)
    assert not proposal.mean.any()
    with pytest.raises(AttributeError, match="Freeze another"):
        proposal.cov = 2 * np.eye(3)
