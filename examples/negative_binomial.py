"""Negative binomial regression by maximum likelihood, with standard errors from the Hessian.

The counts are simulated, so the estimates can be set beside the truth.
"""

import numpy as np
from scipy import optimize
from scipy.special import gammaln

import autograd_lite as ag

TRUTH = {"weights": np.array([1.0, 0.5, -0.3, 0.0]), "log_size": np.log(2.5)}


def negative_log_likelihood(parameters, x, counts):
    mean, size = np.exp(x @ parameters["weights"]), np.exp(parameters["log_size"])
    ways = gammaln(counts + size) - gammaln(size) - gammaln(counts + 1)
    return -np.sum(
        ways + size * np.log(size / (size + mean)) + counts * np.log(mean / (size + mean))
    )


def main(rows=2000):
    random = np.random.default_rng(0)
    x = np.c_[np.ones(rows), random.normal(size=(rows, 3))]
    mean, size = np.exp(x @ TRUTH["weights"]), np.exp(TRUTH["log_size"])
    counts = random.negative_binomial(size, size / (size + mean))

    start, unflatten = ag.flatten({"weights": np.zeros(4), "log_size": 0.0})

    def loss(vector):
        return negative_log_likelihood(unflatten(vector), x, counts)

    slope, curvature = ag.jit(ag.value_and_grad(loss)), ag.jit(ag.hessian(loss))
    fit = optimize.minimize(slope, start, jac=True, hess=curvature, method="trust-exact")
    errors, truth = np.sqrt(np.diag(np.linalg.inv(curvature(fit.x)))), ag.flatten(TRUTH)[0]

    print("           estimate   error   truth")
    for row in zip(["intercept", "x1", "x2", "x3", "log size"], fit.x, errors, truth, strict=True):
        print("{:10} {:8.3f} {:7.3f} {:7.3f}".format(*row))
    return fit.x, errors, truth


if __name__ == "__main__":
    main()
