"""The arithmetic of the built-in optimizers, one operation for each array that changes.

Eager steps so make few Tensors and reuse their temporaries, and `jit` looks inside. Rates come
in as float64, and are cast to the parameter's dtype after the scalar work is done.
"""

from typing import Any

import numpy as np

import autograd_lite as ag


def _negligible(x: Any) -> float:
    """Far below any real gradient, and far above the subnormal numbers, which are slow."""
    return 1e-26 if x.dtype == np.float32 else 1e-280


def _flushed(x: Any) -> Any:
    """Round to a grid near zero, so that a decaying average stops before it turns subnormal."""
    x += _negligible(x)
    x -= _negligible(x)
    return x


@ag.primitive
def descend(value: Any, direction: Any, rate: Any) -> Any:
    """value - rate * direction"""
    result = direction * -rate.astype(value.dtype)
    result += value
    return result


@ag.primitive
def decayed(gradient: Any, parameter: Any, weight_decay: Any) -> Any:
    """gradient + weight_decay * parameter"""
    result = parameter * weight_decay.astype(parameter.dtype)
    result += gradient
    return result


@ag.primitive
def shrunk(value: Any, fraction: Any) -> Any:
    return value * (1 - fraction).astype(value.dtype)


@ag.primitive
def accelerated(velocity: Any, direction: Any, momentum: Any, rate: Any) -> Any:
    """momentum * velocity - rate * direction"""
    result = velocity * momentum.astype(velocity.dtype)
    result -= direction * rate.astype(velocity.dtype)
    return _flushed(result)


@ag.primitive
def running_mean(mean: Any, gradient: Any, share: Any) -> Any:
    """Move `mean` by `share` of the way to the gradient."""
    result = gradient - mean
    result *= share.astype(mean.dtype)
    result += mean
    return _flushed(result)


@ag.primitive
def running_square(square: Any, gradient: Any, share: Any) -> Any:
    """Move `square` by `share` of the way to the squared gradient."""
    result = gradient * gradient
    result += _negligible(square) * 1e-4
    result -= square
    result *= share.astype(square.dtype)
    result += square
    return result


@ag.primitive
def normalised(gradient: Any, square: Any, eps: Any) -> Any:
    """gradient / (sqrt(square) + eps)"""
    scale = np.sqrt(square)
    scale += eps.astype(square.dtype)
    return gradient / scale


@ag.primitive
def complement(betas: Any, position: int) -> Any:
    return 1 - betas[position]


def _gathered(counts: Any, beta: Any) -> Any:
    """The weight that a running average has gathered after `counts` steps from zero."""
    return 1 - beta ** np.maximum(counts, 1)


@ag.primitive
def adam_rates(counts: Any, betas: Any, rate: Any) -> Any:
    """Adam's bias corrections go into the rate and eps, which spares two divisions an element."""
    return rate * np.sqrt(_gathered(counts, betas[1])) / _gathered(counts, betas[0])


@ag.primitive
def adam_epsilons(counts: Any, betas: Any, eps: Any) -> Any:
    return eps * np.sqrt(_gathered(counts, betas[1]))


@ag.primitive
def adam_step(value: Any, mean: Any, square: Any, rates: Any, epsilons: Any, position: int) -> Any:
    """value - rate * mean / (sqrt(square) + eps), with this parameter's own rate and eps."""
    scale = np.sqrt(square)
    scale += epsilons[position].astype(value.dtype)
    result = mean / scale
    result *= -rates[position].astype(value.dtype)
    result += value
    return result
