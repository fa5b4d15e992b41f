"""Functions with no network in them. Each is written once, for any library's `np`."""

import numpy


def elementwise(np, x):
    y = np.tanh(x) * np.exp(-(x**2)) + np.log1p(np.abs(x)) / np.sqrt(1 + x * x)
    return np.sum(np.where(x > 0, np.sin(y), np.maximum(y, 0.1)) + np.clip(x, -1, 1))


def reductions(np, x):
    columns = np.mean(x, axis=0) + np.var(x, axis=0) + np.max(x, axis=0)
    rows = np.std(x, axis=1) + np.prod(1 + x / 100, axis=1) + np.min(x, axis=1)
    return np.sum(columns * rows) + np.mean(np.cumsum(x, axis=1)) + np.sum(np.sort(x[0]) * x[1])


def shapes(np, x):
    joined = np.concatenate([x, np.transpose(x)], axis=0)
    top, bottom = np.split(np.roll(joined, 1, axis=0), 2)
    stacked = np.swapaxes(np.stack([np.triu(top), np.flipud(bottom)]), 0, 1)
    return np.sum(np.reshape(stacked, (-1,)) * np.ravel(np.tile(x, (2, 1))))


def indexing(np, x):
    rows = numpy.arange(len(x)) * 3 % (len(x) - 1)
    sliced = np.sum(x[1:, ::2] * x[:-1, 1::2]) + x[0, 0] * x[-1, 2]
    return sliced + np.sum(x[rows] * x) + np.sum(x[rows, rows[::-1]]) + np.sum(x[rows > 2])


def products(np, x):
    y = np.dot(x @ x, x) + np.outer(x[0], x[1])
    return np.sum(np.einsum("ij,ij->i", y, x)) + np.sum(np.tensordot(x, y, axes=1))


def differences(np, x):
    return np.sum(np.diff(x, axis=0) ** 2) + np.sum(np.diff(x, n=2, axis=1) ** 2)


def linalg(np, x):
    a = x @ np.transpose(x) / len(x) + numpy.eye(len(x))
    solved = np.sum(np.linalg.solve(a, x)) + np.sum(np.linalg.inv(a)) + np.linalg.slogdet(a)[1]
    factored = np.sum(np.linalg.cholesky(a)) + np.sum(np.linalg.eigh(a)[0] ** 2)
    return solved + factored + np.linalg.norm(x)


FAMILIES = [elementwise, reductions, shapes, indexing, products, differences, linalg]
SIDES = {"small": 8, "large": 400}


def square_matrix(side):
    return numpy.random.default_rng(0).normal(size=(side, side))


def _log_sum_exp(np, x):
    """Along the last axis."""
    peak = np.max(x, axis=-1, keepdims=True)
    return np.log(np.sum(np.exp(x - peak), axis=-1)) + peak[..., 0]


def log_sum_exp(np, x):
    return _log_sum_exp(np, x)


def curve_fit(np, p, t, observed):
    curve = p[0] * np.exp(-np.square(p[1] * t)) * np.sin(p[2] * t + p[3]) + p[4]
    return np.mean(np.square(curve - observed))


def logistic_regression(np, w, x, score):
    margin = np.sign(score) * (x @ w)
    return np.mean(np.logaddexp(0, -margin)) + 1e-3 * np.sum(w * w)


def gaussian_mixture(np, p, x):
    """Each row of `p` holds a component's logit, means and logarithms of deviations."""
    logits, means, log_deviations = p[:, 0], p[:, 1 : 1 + x.shape[1]], p[:, 1 + x.shape[1] :]
    z = (x[:, None, :] - means) * np.exp(-log_deviations)
    joint = logits - 0.5 * np.sum(z * z, axis=-1) - np.sum(log_deviations, axis=-1)
    return _log_sum_exp(np, logits) - np.mean(_log_sum_exp(np, joint))


def phase_retrieval(np, parts, angles, measured):
    waves = np.fft.fft2(np.exp(1j * angles) * (parts[0] + 1j * parts[1]), norm="ortho")
    return np.mean(np.square(np.abs(waves) - np.abs(measured)))


# The shapes of each loss's arguments. The first is differentiated.
LOSSES = {
    log_sum_exp: [(10_000,)],
    curve_fit: [(5,), (1000,), (1000,)],
    logistic_regression: [(50,), (2000, 50), (2000,)],
    gaussian_mixture: [(5, 9), (1000, 4)],
    phase_retrieval: [(2, 64, 64), (4, 64, 64), (4, 64, 64)],
}


def arguments(loss):
    random = numpy.random.default_rng(0)
    return [random.standard_normal(shape, numpy.float32) for shape in LOSSES[loss]]
