"""Recover a complex image from the sizes of its Fourier transforms, whose phases are lost.

The image is seen through a few random masks, as in coded diffraction. The loss is plain NumPy.
"""

import numpy as np
from scipy.optimize import minimize

import autograd_lite as ag


def amplitudes(image, masks):
    return np.abs(np.fft.fft2(masks * image, norm="ortho"))


def as_image(vector, shape):
    real, imaginary = vector.reshape(2, *shape)
    return real + 1j * imaginary


def misfit(vector, masks, measured):
    return np.sum((amplitudes(as_image(vector, masks.shape[1:]), masks) - measured) ** 2)


def main(side=32, patterns=8):
    random = np.random.default_rng(0)
    x, y = np.meshgrid(*[np.linspace(-1, 1, side)] * 2)
    truth = (1 + (x**2 + y**2 < 0.4)) * np.exp(3j * x * y)
    masks = np.exp(2j * np.pi * random.uniform(size=(patterns, side, side)))
    measured = amplitudes(truth, masks)

    objective = ag.jit(ag.value_and_grad(misfit), strict=True)
    start = random.normal(size=2 * side * side)
    fit = minimize(objective, start, args=(masks, measured), jac=True, method="L-BFGS-B")

    found = as_image(fit.x, truth.shape)
    found *= np.sign(np.vdot(found, truth))  # no measurement shows a phase common to all pixels
    error = np.linalg.norm(found - truth) / np.linalg.norm(truth)
    print(f"relative error {error:.1e} after {fit.nit} iterations")
    return error


if __name__ == "__main__":
    main()
