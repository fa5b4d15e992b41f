"""`autograd_lite.scipy`. On plain arrays each of its functions is SciPy's own."""

from functools import partial

import numpy as np

from autograd_lite.scipy import fft, integrate, linalg, signal, special, stats
from autograd_lite.scipy.spatial import distance

from .row import Row, integers, joined, positive, real
from .special import real_row

unit = partial(real, low=0.1, high=0.9)


def dominant(*shape):
    """Matrices that are well conditioned, and positive definite from either triangle."""
    return lambda generator: real(*shape, low=-1, high=1)(generator) + 4 * np.eye(shape[-1])


def band(rows, n, diagonal):
    return lambda generator: real(rows, n)(generator) + 8 * np.eye(rows)[diagonal, :, None]


def distribution(name, x, *parameters):
    """The other methods share these formulas, and tests/scipy has them all."""
    law = getattr(stats, name)
    density = law.logpmf if hasattr(law, "pmf") else law.logpdf

    def methods(x, *parameters):
        return density(x, *parameters) + law(*parameters).sf(x)

    return real_row(f"stats.{name}", methods, x, *parameters)


def simplex(x):
    x = x.astype(float)
    return x / x.sum(0)


LOC, SCALE, SHAPE = real(low=-0.5, high=0.1), real(low=1.2, high=2), real(low=1, high=4)
METRICS = "euclidean sqeuclidean cityblock chebyshev cosine correlation seuclidean"

ROWS = [
    real_row("special.logsumexp", partial(special.logsumexp, axis=1), real(2, 3)),
    real_row(
        "special.logsumexp b", lambda a, b: special.logsumexp(a, 0, b), real(2, 2), positive(2, 1)
    ),
    real_row(
        "special.logsumexp sign",
        lambda a, b: joined(special.logsumexp(a, b=-b, keepdims=True, return_sign=True)),
        real(3),
        positive(3),
    ),
    real_row("special.softmax", special.softmax, real(2, 2)),
    real_row("special.log_softmax", partial(special.log_softmax, axis=0), real(2, 2)),
    *[
        real_row(f"special.polygamma {n}", partial(special.polygamma, n), positive(2))
        for n in (1, 3)
    ],
    real_row("special.polygamma orders", special.polygamma, integers(3, high=3), positive(3)),
    real_row("special.multigammaln", partial(special.multigammaln, d=3), real(2, low=1.5, high=4)),
    *[distribution(x, real(2), LOC, SCALE) for x in ("norm", "laplace", "logistic", "cauchy")],
    *[distribution(x, positive(2), SHAPE, LOC) for x in ("lognorm", "chi2", "weibull_min")],
    distribution("gamma", positive(2), SHAPE, LOC, SCALE),
    distribution("t", real(2), SHAPE),
    distribution("beta", unit(2), SHAPE, SHAPE),
    distribution("expon", positive(2), LOC, SCALE),
    distribution("uniform", real(2, low=0.2, high=0.6), LOC, SCALE),
    distribution("poisson", integers(2, high=6), positive(2)),
    distribution("bernoulli", integers(2, high=1), unit(2)),
    distribution("binom", integers(2, high=5), integers(low=5, high=9), unit()),
    distribution("nbinom", integers(2, high=6), SHAPE, unit()),
    real_row("stats.norm.ppf", stats.norm.ppf, unit(2), LOC, SCALE),
    real_row(
        "stats.multivariate_normal",
        stats.multivariate_normal.logpdf,
        real(3, 2),
        real(2),
        dominant(2, 2),
    ),
    real_row(
        "stats.multivariate_normal diagonal",
        lambda x, v: stats.multivariate_normal([0, 1], v).pdf(x),
        real(2),
        positive(2),
    ),
    real_row(
        "stats.dirichlet",
        lambda x, a: stats.dirichlet.logpdf(simplex(x), a),
        unit(3, 2),
        positive(3),
    ),
    real_row(
        "stats.dirichlet less one",
        lambda x, a: stats.dirichlet(a.astype(float)).pdf(x / 2),
        unit(2),
        positive(3),
    ),
    Row("scipy cholesky", linalg.cholesky, dominant(3, 3)),
    Row("cho_factor", lambda a: linalg.cho_factor(a, lower=True)[0], dominant(2, 2)),
    Row(
        "cho_solve", lambda a, b: linalg.cho_solve(linalg.cho_factor(a), b), dominant(3, 3), real(3)
    ),
    *[
        Row(f"scipy solve {kind}", partial(linalg.solve, assume_a=kind), dominant(2, 2), real(2, 2))
        for kind in ("gen", "sym", "pos")
    ],
    real_row(
        "scipy solve transposed",
        lambda a, b: linalg.solve(a.real, b.real, transposed=True),
        dominant(2, 2),
        real(2),
    ),
    Row("scipy solve_triangular", linalg.solve_triangular, dominant(3, 3), real(3)),
    Row(
        "scipy solve_triangular options",
        partial(linalg.solve_triangular, trans="T", lower=True, unit_diagonal=True),
        dominant(3, 3),
        real(3, 2),
    ),
    Row("solve_banded", partial(linalg.solve_banded, (1, 1)), band(3, 3, 1), real(3)),
    Row("solve_banded wide", partial(linalg.solve_banded, (2, 0)), band(3, 4, 0), real(4, 2)),
    Row("solve_sylvester", linalg.solve_sylvester, dominant(2, 2), dominant(3, 3), real(2, 3)),
    Row("solve_continuous_lyapunov", linalg.solve_continuous_lyapunov, dominant(2, 2), real(2, 2)),
    Row("expm", linalg.expm, real(2, 2, 2)),
    Row("sqrtm", linalg.sqrtm, dominant(3, 3)),
    Row("scipy inv", linalg.inv, dominant(2, 2)),
    Row("scipy det", linalg.det, dominant(2, 2)),
    Row("scipy norm", partial(linalg.norm, axis=0), real(3, 2)),
    Row("scipy eigh", partial(linalg.eigh, lower=False, eigvals_only=True), real(3, 3)),
    Row("scipy eigh b", lambda a, b: abs(linalg.eigh(a, b)[1]) ** 2, real(2, 2), dominant(2, 2)),
    *[
        real_row(f"scipy.fft.{name}", getattr(fft, name), real(2, 3))
        for name in ("fft", "ifft2", "rfft", "irfft", "fftshift")
    ],
    real_row("simpson", integrate.simpson, real(5)),
    real_row("cumulative_trapezoid", integrate.cumulative_trapezoid, real(3), real(3)),
    real_row("special.factorial", special.factorial, integers(3, low=-1, high=6)),
    real_row(
        "special.factorial of floats", lambda n: special.factorial(n.astype(float)), positive(2)
    ),
    real_row("special.comb", special.comb, real(3, low=1, high=6), real(3, low=-1, high=4)),
    real_row("stats.gamma.isf", stats.gamma.isf, unit(2), SHAPE, LOC),
    Row("block_diag", linalg.block_diag, real(2, 1), real(2), real()),
    Row("toeplitz", linalg.toeplitz, real(3), real(2)),
    Row("toeplitz symmetric", linalg.toeplitz, real(3)),
    *[
        Row(f"signal.{f.__name__} {mode}", partial(f, mode=mode), real(*first), real(*second))
        for f, first, second in [
            (signal.convolve, (3, 2), (2, 2)),
            (signal.correlate, (2,), (4,)),
            (signal.fftconvolve, (4,), (3,)),
        ]
        for mode in ("full", "same", "valid")
    ],
    Row("signal.convolve2d", partial(signal.convolve2d, mode="same"), real(3, 2), real(2, 4)),
    Row("integrate.trapezoid", integrate.trapezoid, real(3), real(3)),
    Row("signal.fftconvolve axes", partial(signal.fftconvolve, axes=1), real(2, 3), real(1, 2)),
    *[
        real_row(f"cdist {metric}", partial(distance.cdist, metric=metric), real(2, 3), real(2, 3))
        for metric in METRICS.split()
    ],
    real_row(
        "cdist weighted",
        lambda a, w: distance.cdist(a, a[:1] + 1, "minkowski", p=3, w=w),
        real(2, 2),
        positive(2),
    ),
    real_row("pdist", distance.pdist, real(3, 2)),
    real_row(
        "pdist mahalanobis",
        lambda x, m: distance.pdist(x, "mahalanobis", VI=m),
        real(3, 2),
        dominant(2, 2),
    ),
    real_row("squareform", distance.squareform, real(3)),
    real_row("squareform back", lambda x: distance.squareform(distance.cdist(x, x)), real(3, 2)),
]
