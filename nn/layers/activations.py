"""Activations as modules. Any function of a tensor serves as well, such as `np.sin`."""

import copy
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

import autograd_lite as ag

from ..module import Module
from ..selecting import select

Activation = str | Callable[..., Any] | None

if TYPE_CHECKING:  # `Module.__call__` cannot take over the types of a generic `forward`
    _Values = TypeVar("_Values", ag.Tensor, NDArray[Any])

    class LikeItsInput(Module):
        """A layer that gives a Tensor for a Tensor, and an ndarray for an ndarray."""

        def __call__(self, x: _Values) -> _Values: ...
else:
    LikeItsInput = Module


class Identity(LikeItsInput):
    """x itself.

    >>> nn.Identity()(ag.tensor([-1.0, 2.0])).numpy().round(2)
    array([-1.,  2.])
    """

    def forward(self, x: Any) -> Any:
        return x


class Sigmoid(LikeItsInput):
    """1 / (1 + exp(-x)). To train a classifier, leave it off and use a loss on logits.

    >>> nn.Sigmoid()(ag.tensor([-1.0, 2.0])).numpy().round(2)
    array([0.27, 0.88])
    """

    def forward(self, x: Any) -> Any:
        return ag.sigmoid(x)


class Tanh(LikeItsInput):
    """tanh(x).

    >>> nn.Tanh()(ag.tensor([-1.0, 2.0])).numpy().round(2)
    array([-0.76,  0.96])
    """

    def forward(self, x: Any) -> Any:
        return np.tanh(x)


class Softmax(LikeItsInput):
    """Probabilities along the last axis. `cross_entropy` takes logits, so leave it off there.

    >>> nn.Softmax()(ag.tensor([-1.0, 2.0])).numpy().round(2)
    array([0.05, 0.95])
    """

    def forward(self, x: Any) -> Any:
        return ag.softmax(x)


class ReLU(LikeItsInput):
    """max(x, 0), with slope 0 at 0.

    >>> nn.ReLU()(ag.tensor([-1.0, 2.0])).numpy().round(2)
    array([0., 2.])
    """

    def forward(self, x: Any) -> Any:
        return ag.relu(x)


class LeakyReLU(LikeItsInput):
    """x above zero, and `negative_slope` * x elsewhere.

    >>> nn.LeakyReLU()(ag.tensor([-1.0, 2.0])).numpy().round(2)
    array([-0.01,  2.  ])
    """

    def __init__(self, negative_slope: float = 0.01) -> None:
        self.negative_slope = float(negative_slope)

    def forward(self, x: Any) -> Any:
        return select(x > 0, x, self.negative_slope * x)


class ELU(LikeItsInput):
    """x above zero, and `alpha` * (exp(x) - 1) elsewhere.

    >>> nn.ELU()(ag.tensor([-1.0, 2.0])).numpy().round(2)
    array([-0.63,  2.  ])
    """

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = float(alpha)

    def forward(self, x: Any) -> Any:
        positive = x > 0
        return select(positive, x, self.alpha * np.expm1(select(positive, 0, x)))


class GELU(LikeItsInput):
    """x * Φ(x), with the exact normal distribution function.

    >>> nn.GELU()(ag.tensor([-1.0, 2.0])).numpy().round(2)
    array([-0.16,  1.95])
    """

    def forward(self, x: Any) -> Any:
        return x * (0.5 + 0.5 * ag.erf(x * math.sqrt(0.5)))


class SiLU(LikeItsInput):
    """x * sigmoid(x).

    >>> nn.SiLU()(ag.tensor([-1.0, 2.0])).numpy().round(2)
    array([-0.27,  1.76])
    """

    def forward(self, x: Any) -> Any:
        return x * ag.sigmoid(x)


class Softplus(LikeItsInput):
    """log(1 + exp(x)).

    >>> nn.Softplus()(ag.tensor([-1.0, 2.0])).numpy().round(2)
    array([0.31, 2.13])
    """

    def forward(self, x: Any) -> Any:
        return ag.softplus(x)


BY_NAME: dict[str, type[Module]] = {
    "identity": Identity,
    "sigmoid": Sigmoid,
    "tanh": Tanh,
    "softmax": Softmax,
    "relu": ReLU,
    "leaky_relu": LeakyReLU,
    "elu": ELU,
    "gelu": GELU,
    "silu": SiLU,
    "softplus": Softplus,
}


def build(activation: Activation) -> Callable[..., Any] | None:
    """A layer's own activation, from a name, a class, a module or a function."""
    if isinstance(activation, Module):
        return copy.deepcopy(activation)
    if isinstance(activation, type):
        return activation()  # type: ignore[no-any-return]
    if activation is None or callable(activation):
        return activation
    if not isinstance(activation, str) or activation.lower() not in BY_NAME:
        raise ValueError(
            f"An activation is one of {', '.join(BY_NAME)}, or a function, not {activation!r}."
        )
    return BY_NAME[activation.lower()]()


def rectifies(activation: Any) -> bool:
    """Whether it passes about half of its input, which He's initialiser makes up for."""
    kinds = (ReLU, LeakyReLU, ELU, GELU, SiLU, Softplus)
    return isinstance(activation, kinds) or activation is ag.relu
