from functools import partial

import numpy as np
from numpy import linalg

from .row import Row, joined, real


def conditioned(*shape):
    """Matrices whose singular values are near 1, 1.7, 2.4 and so on."""

    def draw(generator):
        u, s, vt = linalg.svd(generator.normal(size=shape), full_matrices=False)
        values = 1 + 0.7 * np.arange(s.shape[-1]) + generator.uniform(0, 0.2, s.shape)
        return (u * values[..., None, :]) @ vt

    return draw


def definite(*shape):
    """Either triangle makes a positive definite matrix with distinct eigenvalues."""
    diagonal = np.diag(1.5 + np.arange(shape[-1]))
    return lambda generator: diagonal + generator.uniform(-0.3, 0.3, shape)


def _eigh(a, triangle="L"):
    """Products of components, because the sign of each vector is arbitrary."""
    values, vectors = linalg.eigh(a, triangle)
    return joined([values, vectors * vectors[..., :1, :]])


def _svd(a, **options):
    u, s, vt = linalg.svd(a, **options)
    k = s.shape[-1]
    extra_u, extra_vt, u, vt = u[..., k:], vt[..., k:, :], u[..., :k], vt[..., :k, :]
    projections = [extra_u @ extra_u.mT, extra_vt.mT @ extra_vt]
    return joined([s, u * vt.mT[..., :1, :], vt * vt[..., :1], *projections])


def _complete_qr(a):
    q, r = linalg.qr(a, "complete")
    return joined([q[:, :2], q[:, 2:] @ q[:, 2:].T, r])


def _lstsq(a, b, **options):
    solution, residuals, rank, values = linalg.lstsq(a, b, **options)
    return joined([solution, residuals, values + rank.astype(values.dtype)])


SHAPES = [(3, 3), (4, 2), (2, 4), (2, 3, 2)]
ROWS = [
    Row("norm", linalg.norm, real(2, 3, 2)),
    Row("norm 0-d", linalg.norm, real()),
    Row("norm empty", linalg.norm, real(0)),
    *[
        Row(f"norm {order}", partial(linalg.norm, ord=order, axis=-1), real(2, 3))
        for order in (None, 0, 1, 2, 3, 0.5, -1, -2.5, np.inf, -np.inf)
    ],
    *[
        Row(f"matrix_norm {order}", partial(linalg.matrix_norm, ord=order), conditioned(2, 3, 2))
        for order in ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)
    ],
    Row("norm axes", lambda x: linalg.norm(x, 1, (2, 0), True), real(2, 2, 3)),
    Row("vector_norm", partial(linalg.vector_norm, ord=3), real(2, 3)),
    Row("vector_norm axes", partial(linalg.vector_norm, axis=(2, 0), keepdims=True), real(2, 2, 3)),
    *[Row(f"cond {p}", partial(linalg.cond, p=p), conditioned(2, 3, 3)) for p in (None, -2, 1)],
    Row("matrix_rank", linalg.matrix_rank, conditioned(2, 3, 2)),
    Row("matrix_rank tol", partial(linalg.matrix_rank, tol=1.5), conditioned(3, 3)),
    Row("solve vector", linalg.solve, conditioned(3, 3), real(3)),
    Row("solve one vector", linalg.solve, conditioned(2, 3, 3), real(3)),
    Row("solve one matrix", linalg.solve, conditioned(3, 3), real(2, 3, 2)),
    Row("solve stacks", linalg.solve, conditioned(2, 1, 2, 2), real(3, 2, 1)),
    Row("inv", linalg.inv, conditioned(2, 3, 3)),
    Row("det", linalg.det, real(2, 3, 3)),
    Row("det 1 by 1", linalg.det, real(1, 1)),
    Row("slogdet", lambda a: joined(linalg.slogdet(a)), conditioned(2, 3, 3)),
    Row("cholesky", linalg.cholesky, definite(2, 3, 3)),
    Row("cholesky upper", partial(linalg.cholesky, upper=True), definite(3, 3)),
    Row("eigh", _eigh, definite(2, 3, 3)),
    Row("eigh upper", partial(_eigh, triangle="U"), definite(3, 3)),
    Row("eigvalsh", linalg.eigvalsh, definite(2, 3, 3)),
    Row("eigvalsh upper", partial(linalg.eigvalsh, UPLO="U"), definite(3, 3)),
    *[Row(f"svd {s}", partial(_svd, full_matrices=False), conditioned(*s)) for s in SHAPES],
    *[Row(f"svd full {s}", _svd, conditioned(*s)) for s in SHAPES[1:]],
    Row("svd hermitian", partial(_svd, hermitian=True), definite(3, 3)),
    Row("svd values", partial(linalg.svd, compute_uv=False), conditioned(2, 3)),
    Row("svdvals", linalg.svdvals, conditioned(2, 3, 2)),
    *[Row(f"qr {s}", lambda a: joined(linalg.qr(a)), conditioned(*s)) for s in SHAPES],
    Row("qr complete", _complete_qr, conditioned(4, 2)),
    Row("qr r", partial(linalg.qr, mode="r"), conditioned(3, 2)),
    *[Row(f"pinv {s}", linalg.pinv, conditioned(*s)) for s in SHAPES],
    Row("pinv truncated", partial(linalg.pinv, rtol=0.58), conditioned(4, 3)),
    Row("pinv hermitian", partial(linalg.pinv, hermitian=True), definite(3, 3)),
    Row("lstsq tall", _lstsq, conditioned(4, 2), real(4)),
    Row("lstsq columns", partial(_lstsq, rcond=-1), conditioned(4, 2), real(4, 2)),
    Row("lstsq wide", _lstsq, conditioned(2, 3), real(2)),
    Row("lstsq truncated", partial(_lstsq, rcond=0.58), conditioned(3, 3), real(3)),
    *[
        Row(f"matrix_power {n}", partial(linalg.matrix_power, n=n), conditioned(2, 2, 2))
        for n in (0, 1, 5, -2)
    ],
    Row("tensorinv", lambda a: linalg.tensorinv(a.reshape(4, 2, 2), 1), conditioned(4, 4)),
    Row(
        "tensorsolve",
        lambda a, b: linalg.tensorsolve(a.reshape(2, 2, 4), b, axes=(0, 1)),
        conditioned(4, 4),
        real(4),
    ),
    Row("linalg.matrix_transpose", linalg.matrix_transpose, real(2, 2, 3)),
    Row("linalg.diagonal", partial(linalg.diagonal, offset=1), real(2, 2, 3)),
    Row("linalg.trace", partial(linalg.trace, offset=-1), real(2, 3, 3)),
]
