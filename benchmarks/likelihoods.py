"""Likelihoods that need SciPy. Each is written once, for any library's `np` and `scipy`."""

import numpy

from .runner import Case


def negative_binomial(np, scipy, parameters, x, counts):
    mean, size = np.exp(x @ parameters[:-1]), np.exp(parameters[-1])
    gammaln = scipy.special.gammaln
    ways = gammaln(counts + size) - gammaln(size) - gammaln(counts + 1)
    odds = size * np.log(size / (size + mean)) + counts * np.log(mean / (size + mean))
    return -np.sum(ways + odds)


def gaussian_process(np, scipy, logs, x, y):
    """`logs` has those of a length scale for each input, of the signal and of the noise."""
    scaled = x / np.exp(logs[:-2])
    squares = np.sum((scaled[:, None] - scaled) ** 2, axis=-1)
    kernel = np.exp(2 * logs[-2] - squares / 2) + np.exp(2 * logs[-1]) * numpy.eye(len(x))
    factor = scipy.linalg.cho_factor(kernel, lower=True)
    return y @ scipy.linalg.cho_solve(factor, y) / 2 + np.sum(np.log(np.diag(factor[0])))


def arguments(job):
    """In float64. The first is differentiated."""
    random = numpy.random.default_rng(0)
    if job is gaussian_process:
        x = random.uniform(-3, 3, (200, 3))
        return numpy.array([0, 0, 0, 0, -1.0]), x, numpy.sin(x[:, 0]) + random.normal(0, 0.1, 200)
    x, parameters = random.normal(size=(2000, 8)), random.normal(0, 0.3, 9)
    counts = random.negative_binomial(2, 2 / (2 + numpy.exp(x @ parameters[:-1])))
    return parameters, x, counts.astype(float)


def likelihoods(options):
    """Compiled derivatives of likelihoods that need SciPy, against jax.jit."""
    for job, transform, target in [
        (negative_binomial, "value_and_grad", 3),
        (negative_binomial, "hessian", 2),
        (gaussian_process, "value_and_grad", 1.5),
    ]:
        contenders = {x: (f"{x}_likelihoods.derivative", job, transform) for x in ("ours", "jax")}
        yield Case(f"{job.__name__} {transform}", target, contenders, tolerance=1e-8)
