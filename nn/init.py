"""Initialisers. Each takes a shape, (out, in) for a weight, and draws from `ag.random`."""

import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

import autograd_lite as ag

from .module import Parameter

Shape = tuple[int, ...]
_Kind = TypeVar("_Kind", bound=ag.Tensor)
Initialiser = str | Callable[[Shape], ArrayLike]

# While a checkpoint builds a layer: gives its next tensor, of this shape and class, from the file.
supplier: ContextVar[Callable[[Shape, Any], Any] | None] = ContextVar("nn.supplier", default=None)


def zeros(shape: Shape) -> ag.Tensor:
    """All zero: the default for biases.

    >>> nn.init.zeros((2,))
    tensor([0., 0.])
    """
    return ag.tensor(np.zeros(shape))


def small_uniform(shape: Shape) -> ag.Tensor:
    """U[0, 0.01). Too small for a deep network, but easy to follow by hand.

    >>> bool(nn.init.small_uniform((3, 2)).max() < 0.01)
    True
    """
    return ag.random.uniform(0.0, 0.01, size=shape)


def glorot(shape: Shape) -> ag.Tensor:
    """Uniform with variance 2 / (in + out): for tanh, sigmoid and output layers.

    >>> round(nn.init.glorot((300, 100)).var().item(), 3)
    0.005
    """
    return _uniform(shape, 2 / (shape[0] + shape[-1]))


def he(shape: Shape) -> ag.Tensor:
    """Uniform with variance 2 / in: for ReLU and its kin, which pass half of their input.

    >>> round(nn.init.he((300, 100)).var().item(), 2)
    0.02
    """
    return _uniform(shape, 2 / shape[-1])


def normal(shape: Shape) -> ag.Tensor:
    """Standard normal: the default for embeddings.

    >>> round(nn.init.normal((300, 100)).var().item(), 1)
    1.0
    """
    return ag.random.normal(size=shape)


def _uniform(shape: Shape, variance: float) -> ag.Tensor:
    bound = math.sqrt(3 * variance)
    return ag.random.uniform(-bound, bound, size=shape)


_BY_NAME = {function.__name__: function for function in (zeros, small_uniform, glorot, he, normal)}


def parameter(init: Initialiser, shape: Shape, dtype: DTypeLike) -> Parameter:
    """A Parameter filled by an initialiser's name, or by any function from a shape to values.

    >>> nn.init.parameter("he", (3, 2), np.float32).shape
    (3, 2)
    """
    return _filled(Parameter, init, shape, dtype)


def buffer(init: Initialiser, shape: Shape, dtype: DTypeLike) -> ag.Tensor:
    """The same for a Tensor that is saved with a model but not trained, such as a running mean.

    >>> nn.init.buffer(np.ones, (2,), np.float64)
    tensor([1., 1.])
    """
    return _filled(ag.Tensor, init, shape, dtype)


def _filled(kind: type[_Kind], init: Initialiser, shape: Shape, dtype: DTypeLike) -> _Kind:
    if (supply := supplier.get()) is not None:
        return supply(shape, kind)  # type: ignore[no-any-return]
    if not callable(init) and init not in _BY_NAME:
        raise ValueError(f"init is one of {', '.join(_BY_NAME)} or a function, not {init!r}.")
    result = kind((init if callable(init) else _BY_NAME[init])(shape), dtype=dtype)
    if result.shape != shape:
        raise ValueError(f"The initialiser was asked for shape {shape}, but gave {result.shape}.")
    return result
