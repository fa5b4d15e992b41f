"""Gaussian process regression, with a length scale for each input from the marginal likelihood.

The simulated target ignores its second input, and the fit finds that out.
"""

import numpy as np

import autograd_lite as ag
from autograd_lite.scipy.linalg import cho_factor, cho_solve
from autograd_lite.scipy.optimize import minimize
from autograd_lite.scipy.spatial.distance import cdist


def matern(logs, a, b):
    lengths = np.exp(logs["lengths"])
    r = np.sqrt(5) * cdist(a / lengths, b / lengths)
    return np.exp(2 * logs["signal"]) * (1 + r + r**2 / 3) * np.exp(-r)


def factorise(logs, x):
    return cho_factor(matern(logs, x, x) + np.exp(2 * logs["noise"]) * np.eye(len(x)), lower=True)


def negative_log_likelihood(logs, x, y):
    factor = factorise(logs, x)
    half_log_determinant = np.sum(np.log(np.diag(factor[0])))
    return y @ cho_solve(factor, y) / 2 + half_log_determinant + len(y) / 2 * np.log(2 * np.pi)


def main(points=200):
    random = np.random.default_rng(0)
    x, new = random.uniform(-3, 3, (2, points, 2))
    y = np.sin(2 * x[:, 0]) + 0.1 * random.normal(size=points)

    start, unflatten = ag.flatten({"lengths": np.zeros(2), "signal": 0.0, "noise": -1.0})
    loss = ag.jit(ag.value_and_grad(lambda v: negative_log_likelihood(unflatten(v), x, y)))
    bounds = [(-5, 5)] * len(start)
    logs = unflatten(minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds).x)

    predicted = matern(logs, new, x) @ cho_solve(factorise(logs, x), y)
    error = np.sqrt(np.mean((predicted - np.sin(2 * new[:, 0])) ** 2))
    lengths, noise = np.exp(logs["lengths"]), np.exp(logs["noise"])
    print(f"length scales {lengths.round(2)}, noise {noise:.3f}, error at new points {error:.3f}")
    return lengths, noise, error


if __name__ == "__main__":
    main()
