"""Functions that NumPy lacks. Each takes arrays or Tensors."""

from typing import Any

import numpy as np

from ..core import Primitive, as_operand
from .elementwise import keep
from .reductions import as_axes


def as_float(x: Any) -> Any:
    x = as_operand(x)
    return x if x.dtype.kind == "f" else x.astype(np.float64)


def _sigmoid_forward(x: Any) -> Any:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-x))


def _log_softmax_forward(x: Any, axis: tuple[int, ...]) -> Any:
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _softmax_forward(x: Any, axis: tuple[int, ...]) -> Any:
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


_relu = Primitive(
    "relu",
    lambda x: np.maximum(x, 0),
    lambda g, y, x: keep(g, y > 0),
    elementwise=True,
    composite=True,
)
_sigmoid = Primitive(
    "sigmoid", _sigmoid_forward, lambda g, y, x: g * (y * (1 - y)), elementwise=True, composite=True
)
_log_softmax = Primitive(
    "log_softmax",
    _log_softmax_forward,
    lambda g, y, x, axis: g - np.exp(y) * g.sum(axis, keepdims=True),
    composite=True,
)
_softmax = Primitive(
    "softmax",
    _softmax_forward,
    lambda g, y, x, axis: y * (g - (g * y).sum(axis, keepdims=True)),
    composite=True,
)


def relu(x: Any) -> Any:
    """max(x, 0), with slope 0 at 0."""
    return _relu(x)


def sigmoid(x: Any) -> Any:
    """1 / (1 + exp(-x))."""
    return _sigmoid(as_float(x))


def log_softmax(x: Any, axis: Any = -1) -> Any:
    """The logarithm of `softmax`, which cannot overflow."""
    x = as_float(x)
    return _log_softmax(x, axis=as_axes(axis, x.ndim))


def softmax(x: Any, axis: Any = -1) -> Any:
    """exp(x), scaled to sum to 1 along `axis`."""
    x = as_float(x)
    return _softmax(x, axis=as_axes(axis, x.ndim))
