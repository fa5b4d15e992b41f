"""Layers. Rows are samples, features lie along the last axis, and input is cast to `dtype`."""

import functools
import math
from typing import Any, Literal

import numpy as np

import autograd_lite as ag

from . import init as initialisers
from .arguments import count, within
from .init import Initialiser
from .module import Module

Bias = bool | Literal["scalar"]


def linear(x: Any, weight: Any, bias: Any = None) -> Any:
    z = x @ weight.T
    if bias is not None:
        z += bias
    return z


def _input_rule(g: Any, z: Any, x: Any, weight: Any, bias: Any = None) -> Any:
    return np.dot(g, weight) if len(weight) == 1 else g @ weight  # `@` is slow on outer products


def _weight_rule(g: Any, z: Any, x: Any, weight: Any, bias: Any = None) -> Any:
    return g.T @ x


def _bias_rule(g: Any, z: Any, x: Any, weight: Any, bias: Any) -> Any:
    return g.sum(0) if isinstance(g, ag.Tensor) else _column_sums(g)


def _column_sums(g: Any) -> Any:
    return _ones(len(g), g.dtype) @ g  # NumPy adds up many short rows far slower than BLAS


_ones = functools.lru_cache(maxsize=4)(np.ones)
_linear = ag.Primitive("linear", linear, _input_rule, _weight_rule, _bias_rule, expands=True)


def _with_features(x: Any, features: int, dtype: Any, layer: Module) -> Any:
    x = ag.astensor(x, dtype)
    if x.shape[-1:] != (features,):
        column = " For one feature, pass the column x[:, None]." if features == 1 else ""
        raise ValueError(
            f"{type(layer).__name__}({layer._describe()}) takes shape (rows, {features}), but "
            f"got shape {x.shape}. Make the layer's width match the last axis.{column}"
        )
    return x


class Linear(Module):
    """x @ weight.T + bias, from shape (..., in) to (..., out). The weight has shape (out, in).

    `bias` is True for one value per unit, "scalar" for one shared by the layer, or False.

    >>> nn.Linear(3, 2)(np.ones((5, 3))).shape
    (5, 2)
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: Bias = True,
        *,
        init: Initialiser = "glorot",
        bias_init: Initialiser = "zeros",
        dtype: Any = np.float32,
    ) -> None:
        shape = (count(out_features, "out_features"), count(in_features, "in_features"))
        if bias not in (True, False, None, "scalar"):
            raise ValueError(f"bias is True, False or 'scalar', not {bias!r}.")
        self.weight = initialisers.parameter(init, shape, dtype)
        bias_shape = () if bias == "scalar" else shape[:1]
        self.bias = initialisers.parameter(bias_init, bias_shape, dtype) if bias else None

    @property
    def in_features(self) -> int:
        return self.weight.shape[1]

    @property
    def out_features(self) -> int:
        return self.weight.shape[0]

    def forward(self, x: Any) -> Any:
        weight, bias = self.weight, self.bias
        outputs, features = weight.shape
        x = _with_features(x, features, weight.dtype, self)
        flat = x.ndim == 2
        rows = x if flat else x.reshape(math.prod(x.shape[:-1]), features)
        z = _linear(rows, weight) if bias is None else _linear(rows, weight, bias)
        return z if flat else z.reshape(*x.shape[:-1], outputs).copy()  # a view refuses `+=`

    def _settings(self) -> dict[str, Any]:
        bias = self.bias is not None and (True if self.bias.ndim else "scalar")
        return {"in_features": self.in_features, "out_features": self.out_features, "bias": bias}

    def _describe(self) -> str:
        bias = ", bias=False" if self.bias is None else "" if self.bias.ndim else ", bias='scalar'"
        return f"{self.in_features}, {self.out_features}{bias}"


class Dropout(Module):
    """In training, zero each element with probability `p`, and scale the rest by 1 / (1 - p).

    >>> nn.Dropout(0.5).eval()(ag.tensor([1.0, 2.0]))
    tensor([1., 2.])
    """

    def __init__(self, p: float = 0.5) -> None:
        self.p = within(p, "The dropout probability", 0, 1)

    def forward(self, x: Any) -> Any:
        if not self.training or self.p == 0:
            return x
        x = ag.astensor(x)
        kept = ag.random.uniform(size=x.shape, dtype=np.float32) >= self.p
        dtype = x.dtype if x.dtype.kind == "f" else np.float64
        return x * (kept.astype(dtype) * (1 / (1 - self.p) if self.p < 1 else 0.0))

    def _settings(self) -> dict[str, Any]:
        return {"p": self.p}

    def _describe(self) -> str:
        return f"{self.p:g}"


class _Normalisation(Module):
    def __init__(self, features: int, eps: float = 1e-5, *, dtype: Any = np.float32) -> None:
        shape = (count(features, "features"),)
        self.weight = initialisers.parameter(np.ones, shape, dtype)
        self.bias = initialisers.parameter(np.zeros, shape, dtype)
        self.eps = within(eps, "eps")

    def _settings(self) -> dict[str, Any]:
        return {"features": self.weight.size, "eps": self.eps}

    def _describe(self) -> str:
        return str(self.weight.size)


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

    def forward(self, x: Any) -> Any:
        x = _with_features(x, self.weight.size, self.weight.dtype, self)
        centred, _, variance = _centred(x, (x.ndim - 1,))
        return centred * (1 / np.sqrt(variance + self.eps)) * self.weight + self.bias


class BatchNorm(_Normalisation):
    """Give each feature of (..., features) mean 0 and variance 1 over the batch, then a learned
    scale and shift. Eval mode uses running statistics, which each batch moves by `momentum`.

    >>> nn.BatchNorm(1, eps=0)([[1.0], [5.0]]).numpy().ravel()
    array([-1.,  1.], dtype=float32)
    """

    def __init__(
        self, features: int, eps: float = 1e-5, momentum: float = 0.1, *, dtype: Any = np.float32
    ) -> None:
        super().__init__(features, eps, dtype=dtype)
        self.momentum = within(momentum, "momentum", 0, 1)
        self.running_mean = initialisers.buffer(np.zeros, self.bias.shape, dtype)
        self.running_var = initialisers.buffer(np.ones, self.bias.shape, dtype)

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"momentum": self.momentum}

    def forward(self, x: Any) -> Any:
        x = _with_features(x, self.weight.size, self.weight.dtype, self)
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
        return centred * (self.weight / np.sqrt(variance + self.eps)) + self.bias

    def _track(self, mean: Any, variance: Any) -> None:
        moved = self.running_mean + self.momentum * (mean - self.running_mean)
        # Rounding stops the average a few digits short of a constant feature's value.
        stuck = (moved == self.running_mean) & (variance == 0) & (self.momentum > 0)
        self.running_mean.assign(np.where(stuck, mean, moved))
        self.running_var.assign(self.running_var + self.momentum * (variance - self.running_var))


class Embedding(Module):
    """A learned vector for each index below `entries`: from shape (...) to (..., features).

    >>> nn.Embedding(10, 4)([[1, 2, 1]]).shape
    (1, 3, 4)
    """

    def __init__(
        self, entries: int, features: int, *, init: Initialiser = "normal", dtype: Any = np.float32
    ) -> None:
        shape = (count(entries, "entries"), count(features, "features"))
        self.weight = initialisers.parameter(init, shape, dtype)

    def forward(self, indices: Any) -> Any:
        indices = ag.astensor(indices)
        check_indices(indices, len(self.weight), "Embedding index")
        return self.weight[indices.astype(np.intp)]

    def _settings(self) -> dict[str, Any]:
        return dict(zip(("entries", "features"), self.weight.shape, strict=True))

    def _describe(self) -> str:
        return "{}, {}".format(*self.weight.shape)


def check_indices(indices: Any, limit: int, what: str, advice: str = "") -> None:
    """Refuse all but 0 to limit - 1: NumPy would count a negative index from the end."""
    valid = (indices >= 0) & (indices < limit)
    if indices.dtype.kind == "f":
        valid = valid & (np.floor(indices) == indices)
    message = f"{what} {{}} is out of range: it must be a whole number from 0 to {limit - 1}."
    ag.check(valid, message + advice, indices)
