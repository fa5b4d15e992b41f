"""Reverse-mode automatic differentiation for NumPy."""

from . import ops, random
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
from .ops.activations import log_softmax, relu, sigmoid, softmax
from .ops.values import check

__all__ = [
    "Tensor",
    "UnsupportedError",
    "astensor",
    "check",
    "enable_grad",
    "is_grad_enabled",
    "jit",
    "log_softmax",
    "no_grad",
    "ops",
    "random",
    "relu",
    "sigmoid",
    "softmax",
    "tensor",
]
