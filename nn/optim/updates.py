"""The arithmetic of the built-in optimizers, one operation for each array that changes.

Eager steps so make few Tensors and reuse their temporaries, and `jit` looks inside. Work on
scalars is done in float64.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

import autograd_lite as ag


def _operation(forward: Callable[..., Any]) -> Callable[..., Any]:
    """One operation with no derivative. `forward` writes only to arrays that it has made."""
    return ag.Primitive(forward.__name__, forward, composite=True).__call__


def _like(scalar: Any, array: Any) -> Any:
    """The scalar in the array's dtype, so that float32 arithmetic stays in float32."""
    return scalar if scalar.dtype == array.dtype else scalar.astype(array.dtype)


def _negligible(x: Any) -> float:
    """Far below any real gradient, and far above the subnormal numbers, which are slow."""
    return 1e-26 if x.dtype.char == "f" else 1e-280


def _flushed(x: Any) -> Any:
    """Round to a grid near zero, so that a decaying average stops before it turns subnormal."""
    negligible = _negligible(x)
    x += negligible
    x -= negligible
    return x


@_operation
def descend(value: Any, direction: Any, rate: Any) -> Any:
    """value - rate * direction"""
    result = direction * -_like(rate, value)
    result += value
    return result


@_operation
def decayed(gradient: Any, parameter: Any, weight_decay: Any) -> Any:
    """gradient + weight_decay * parameter"""
    result = parameter * _like(weight_decay, parameter)
    result += gradient
    return result


@_operation
def shrunk(value: Any, fraction: Any) -> Any:
    return value * _like(1 - fraction, value)


@_operation
def accelerated(velocity: Any, direction: Any, momentum: Any, rate: Any) -> Any:
    """momentum * velocity - rate * direction"""
    result = velocity * _like(momentum, velocity)
    result -= direction * _like(rate, velocity)
    return _flushed(result)


@_operation
def running_mean(mean: Any, gradient: Any, share: Any) -> Any:
    """Move `mean` by `share` of the way to the gradient."""
    result = gradient - mean
    result *= _like(share, mean)
    result += mean
    return _flushed(result)


@_operation
def running_square(square: Any, gradient: Any, share: Any) -> Any:
    """Move `square` by `share` of the way to the squared gradient."""
    result = gradient * gradient
    result += _negligible(square) * 1e-4
    result -= square
    result *= _like(share, square)
    result += square
    return result


@_operation
def normalised(gradient: Any, square: Any, eps: Any) -> Any:
    """gradient / (sqrt(square) + eps)"""
    scale = np.sqrt(square)
    scale += _like(eps, square)
    return gradient / scale


@_operation
def adam_scalars(counts: Any, betas: Any, rate: Any, eps: Any, dtype: Any) -> Any:
    """Shape (2, parameters): each one's -rate and eps, with the bias corrections folded in.

    That spares two divisions for every element.
    """
    counts = np.maximum(counts, 1)
    root = np.sqrt(1 - betas[1] ** counts)
    scalars = np.where([[True], [False]], -rate / (1 - betas[0] ** counts), eps) * root
    return scalars.astype(dtype)


@_operation
def adam_step(value: Any, mean: Any, square: Any, scalars: Any, position: int) -> Any:
    """value - rate * mean / (sqrt(square) + eps), with this parameter's own rate and eps."""
    scale = np.sqrt(square)
    scale += _like(scalars[1, position], value)
    result = mean / scale
    result *= _like(scalars[0, position], value)
    result += value
    return result
