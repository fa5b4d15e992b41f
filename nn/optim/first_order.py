"""Optimizers that take one gradient a step. Defaults and numbers are PyTorch's."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

import autograd_lite as ag

from .base import Optimizer, Params


def _zeros(parameter: ag.Tensor, *names: str) -> dict[str, ArrayLike]:
    return dict.fromkeys(names, np.zeros(parameter.shape, parameter.dtype))


def _negligible(x: ag.Tensor) -> float:
    """Far below any real gradient, and far above the subnormal numbers, which are slow."""
    return 1e-26 if x.dtype == np.float32 else 1e-280


def _flushed(x: ag.Tensor) -> ag.Tensor:
    """Round to a grid near zero, so that a decaying average stops before it turns subnormal."""
    return x + _negligible(x) - _negligible(x)


def _average(old: ag.Tensor, new: ag.Tensor, decay: ag.Tensor) -> ag.Tensor:
    return old + (new - old) * (1 - decay).astype(old.dtype)


def _average_square(old: ag.Tensor, gradient: ag.Tensor, decay: ag.Tensor) -> ag.Tensor:
    return _average(old, gradient * gradient + _negligible(old) * 1e-4, decay)


def _decayed(optimizer: Optimizer, parameter: ag.Tensor, gradient: ag.Tensor) -> ag.Tensor:
    if optimizer.uses("weight_decay"):
        gradient = gradient + optimizer.weight_decay * parameter
    return gradient


def _with_momentum(
    optimizer: Optimizer, direction: ag.Tensor, state: dict[str, ag.Tensor]
) -> ag.Tensor:
    """The step against `direction`. Momentum carries the whole last step, rate included."""
    step: ag.Tensor = direction * -optimizer.lr
    if optimizer.uses("momentum"):
        step = state["velocity"] = _flushed(step + optimizer.momentum * state["velocity"])
    return step


class SGD(Optimizer):
    """step = -lr * gradient + momentum * last step, and W = (W + step) * (1 - shrink).

    `weight_decay` adds weight_decay * W to every gradient. `shrink` spares parameters with fewer
    than two axes, such as biases. `nesterov` looks ahead along the momentum.

    >>> w = nn.Parameter(2.0)
    >>> optimizer = nn.optim.SGD([w], lr=0.25)
    >>> (4 * w).backward(); optimizer.step(); w.item()
    1.0
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0.0,
        nesterov: bool = False,
        weight_decay: float = 0.0,
        shrink: float = 0.0,
    ) -> None:
        super().__init__(
            params,
            lr,
            momentum=momentum,
            nesterov=nesterov,
            weight_decay=weight_decay,
            shrink=shrink,
        )

    def initial_state(self, parameter: ag.Tensor) -> Mapping[str, ArrayLike]:
        return _zeros(parameter, "velocity")

    def update(
        self, parameter: ag.Tensor, gradient: ag.Tensor, state: dict[str, ag.Tensor]
    ) -> ag.Tensor:
        gradient = _decayed(self, parameter, gradient)
        step = _with_momentum(self, gradient, state)
        if self.uses("nesterov"):
            step = self.momentum * step - self.lr * gradient
        if self.uses("shrink") and parameter.ndim >= 2:
            kept: ag.Tensor = 1 - self.shrink
            return (parameter + step) * kept
        return parameter + step


class RMSprop(Optimizer):
    """Divide each gradient by the root of its running mean square, which decays by `alpha`.

    >>> w = nn.Parameter(2.0)
    >>> optimizer = nn.optim.RMSprop([w], lr=0.025)
    >>> (4 * w).backward(); optimizer.step()
    >>> round(w.item(), 6)
    1.75
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
    ) -> None:
        super().__init__(
            params, lr, alpha=alpha, eps=eps, weight_decay=weight_decay, momentum=momentum
        )

    def initial_state(self, parameter: ag.Tensor) -> Mapping[str, ArrayLike]:
        return _zeros(parameter, "square", "velocity")

    def update(
        self, parameter: ag.Tensor, gradient: ag.Tensor, state: dict[str, ag.Tensor]
    ) -> ag.Tensor:
        gradient = _decayed(self, parameter, gradient)
        state["square"] = _average_square(state["square"], gradient, self.exact("alpha"))
        direction = gradient / (np.sqrt(state["square"]) + self.eps)
        return parameter + _with_momentum(self, direction, state)


class Adam(Optimizer):
    """Step along the running mean of the gradient, over the root of its running mean square.

    `betas` are the decays of those two averages. `weight_decay` adds weight_decay * W to the
    gradient; `AdamW` applies it to W instead.

    >>> w = nn.Parameter(2.0)
    >>> optimizer = nn.optim.Adam([w], lr=0.25)
    >>> (1000 * w).backward(); optimizer.step(); round(w.item(), 6)
    1.75
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        if np.shape(betas) != (2,):
            raise ValueError(f"betas is a pair, such as (0.9, 0.999), not {betas!r}.")
        super().__init__(params, lr, betas=betas, eps=eps, weight_decay=weight_decay)

    def initial_state(self, parameter: ag.Tensor) -> Mapping[str, ArrayLike]:
        # A count of its own, since a parameter that was frozen for a while has had fewer steps.
        return {**_zeros(parameter, "mean", "square"), "count": 0.0}

    def update(
        self, parameter: ag.Tensor, gradient: ag.Tensor, state: dict[str, ag.Tensor]
    ) -> ag.Tensor:
        return parameter + self._adam_step(_decayed(self, parameter, gradient), state)

    def _adam_step(self, gradient: ag.Tensor, state: dict[str, ag.Tensor]) -> ag.Tensor:
        first, second = self.exact("betas")
        count = state["count"] = state["count"] + 1
        mean = state["mean"] = _flushed(_average(state["mean"], gradient, first))
        square = state["square"] = _average_square(state["square"], gradient, second)
        # Correcting the rate and eps for the averages' bias spares each element two divisions.
        with np.errstate(all="ignore"):  # betas are below 1, so `jit` need check nothing here
            root = np.sqrt(1 - second**count)
            rate = (self.exact("lr") * root / (first**count - 1)).astype(mean.dtype)
            eps = (self.exact("eps") * root).astype(mean.dtype)
        return mean / (np.sqrt(square) + eps) * rate


class AdamW(Adam):
    """Adam, where each step first multiplies W by 1 - lr * weight_decay.

    >>> w = nn.Parameter(2.0)
    >>> optimizer = nn.optim.AdamW([w], lr=0.25, weight_decay=1)
    >>> (4 * w).backward(); optimizer.step()
    >>> round(w.item(), 6)
    1.25
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)

    def update(
        self, parameter: ag.Tensor, gradient: ag.Tensor, state: dict[str, ag.Tensor]
    ) -> ag.Tensor:
        if self.uses("weight_decay"):
            parameter = parameter * (1 - self.lr * self.weight_decay)
        return parameter + self._adam_step(gradient, state)
