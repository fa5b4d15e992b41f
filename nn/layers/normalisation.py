"""Layers that standardise their input."""

import math
import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

import autograd_lite as ag

from .. import init as initialisers
from ..arguments import count, within
from ..module import Module
from .inputs import with_features


class _Normalisation(Module):
    def __init__(self, features: int, eps: float = 1e-5, *, dtype: DTypeLike = np.float32) -> None:
        shape = (count(features, "features"),)
        self.weight = initialisers.parameter(np.ones, shape, dtype)
        self.bias = initialisers.parameter(np.zeros, shape, dtype)
        self.eps = within(eps, "eps")

    def _layer_arguments(self) -> dict[str, Any]:
        return {"features": self.weight.size} | super()._layer_arguments()


def _centred(x: Any, axes: tuple[int, ...]) -> tuple[Any, Any, Any]:
    """x - mean, the mean, and the variance, along `axes`.

    They are measured from the first element. The mean of a large constant is off by its rounding,
    which the division by a deviation near zero would blow up.
    """
    first = x.detach()[tuple(slice(1 if axis in axes else None) for axis in range(x.ndim))]
    shifted = x - first
    offset = shifted.mean(axes, keepdims=True)
    centred = shifted - offset
    return centred, first + offset, np.square(centred).mean(axes, keepdims=True)


class LayerNorm(_Normalisation):
    """Give each row of (..., features) mean 0 and variance 1, then a learned scale and shift.

    >>> nn.LayerNorm(2, eps=0)([[1.0, 5.0]]).numpy()
    array([[-1.,  1.]], dtype=float32)
    """

    def forward(self, x: ArrayLike) -> ag.Tensor:
        x = with_features(x, self.weight.size, self.weight.dtype, self)
        centred, _, variance = _centred(x, (x.ndim - 1,))
        standardised: ag.Tensor = centred * (1 / np.sqrt(variance + self.eps))
        return standardised * self.weight + self.bias


class BatchNorm(_Normalisation):
    """Give each feature of (..., features) mean 0 and variance 1 over the batch, then a learned
    scale and shift. Eval mode uses running statistics, which each batch moves by `momentum`.

    The features lie along `axis`: pass 1 for the channels of (rows, channels, height, width).

    >>> nn.BatchNorm(1, eps=0)([[1.0], [5.0]]).numpy().ravel()
    array([-1.,  1.], dtype=float32)
    """

    axis = -1

    def __init__(
        self,
        features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        *,
        axis: int = -1,
        dtype: DTypeLike = np.float32,
    ) -> None:
        if type(eps) is int and eps:
            raise TypeError(f"BatchNorm's second argument is eps. For an axis, write axis={eps}.")
        super().__init__(features, eps, dtype=dtype)
        self.axis = operator.index(axis)
        self.momentum = within(momentum, "momentum", 0, 1)
        self.running_mean = initialisers.buffer(np.zeros, self.bias.shape, dtype)
        self.running_var = initialisers.buffer(np.ones, self.bias.shape, dtype)

    def forward(self, x: Any) -> ag.Tensor:
        if self.axis == -1:
            return self._normalised(x)
        moved: Any = self._normalised(np.moveaxis(x, self.axis, -1))
        return ag.astensor(np.moveaxis(moved, -1, self.axis))

    def _normalised(self, x: Any) -> ag.Tensor:
        x = with_features(x, self.weight.size, self.weight.dtype, self)
        if self.training:
            rows, axes = math.prod(x.shape[:-1]), tuple(range(x.ndim - 1))
            if rows < 2:
                raise ValueError(
                    f"BatchNorm needs two rows or more in training, but got shape {x.shape}. "
                    "Use a larger batch, or call model.eval() to predict."
                )
            centred, mean, variance = _centred(x, axes)
            with ag.no_grad():
                self._track(mean.reshape(-1), variance.reshape(-1) * (rows / (rows - 1)))
        else:
            centred, variance = x - self.running_mean, self.running_var
        scaled: ag.Tensor = centred * (self.weight / np.sqrt(variance + self.eps))
        return scaled + self.bias

    def _track(self, mean: Any, variance: Any) -> None:
        moved = self.running_mean + self.momentum * (mean - self.running_mean)
        # Rounding stops the average a few digits short of a constant feature's value.
        stuck = (moved == self.running_mean) & (variance == 0) & (self.momentum > 0)
        self.running_mean.assign(np.where(stuck, mean, moved))
        self.running_var.assign(self.running_var + self.momentum * (variance - self.running_var))
