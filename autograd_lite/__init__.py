"""Reverse-mode automatic differentiation for NumPy."""

from . import ops, random
from .checks import GradientError, detect_anomaly, gradcheck
from .core import (
    Tensor,
    UnsupportedError,
    astensor,
    enable_grad,
    is_grad_enabled,
    no_grad,
    tensor,
)
from .jit import jit
from .ops.activations import erf, log_softmax, logsumexp, relu, sigmoid, softmax, softplus
from .ops.values import check
from .transforms import grad, hvp, jvp, primitive, value_and_grad, vjp

__all__ = [
    "GradientError",
    "Tensor",
    "UnsupportedError",
    "astensor",
    "check",
    "detect_anomaly",
    "enable_grad",
    "erf",
    "grad",
    "gradcheck",
    "hvp",
    "is_grad_enabled",
    "jit",
    "jvp",
    "log_softmax",
    "logsumexp",
    "no_grad",
    "ops",
    "primitive",
    "random",
    "relu",
    "sigmoid",
    "softmax",
    "softplus",
    "tensor",
    "value_and_grad",
    "vjp",
]
