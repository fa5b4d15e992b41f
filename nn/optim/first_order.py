"""Optimizers that take one gradient a step. Defaults and numbers are PyTorch's."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

import autograd_lite as ag

from ..state import Change
from . import updates
from .base import Optimizer
from .settings import Group


def _zeros(parameter: ag.Tensor, *names: str) -> dict[str, Any]:
    return dict.fromkeys(names, np.zeros(parameter.shape, parameter.dtype))


def _descent(group: Group, parameter: Any, direction: Any, state: dict[str, Any]) -> list[Change]:
    """A step against `direction`, the parameter first. Momentum carries the whole last step."""
    rate = group.tensors["lr"]
    if not group.nonzero["momentum"]:
        return [(parameter, updates.descend(parameter, direction, rate))]
    momentum = group.tensors["momentum"]
    step = velocity = updates.accelerated(state["velocity"], direction, momentum, rate)
    if group.nonzero.get("nesterov"):
        step = updates.accelerated(velocity, direction, momentum, rate)
    return [(parameter, parameter + step), (state["velocity"], velocity)]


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
        params: Any,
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

    def initial_state(self, parameter: ag.Tensor) -> Mapping[str, Any]:
        return _zeros(parameter, "velocity")

    def _changes(self, group: Group, gradients: list[Any]) -> Iterator[Change]:
        for parameter, gradient, state in zip(
            group.parameters, gradients, group.states, strict=True
        ):
            if gradient is None:
                continue
            if group.nonzero["weight_decay"]:
                gradient = updates.decayed(gradient, parameter, group.tensors["weight_decay"])
            (_, value), *velocity = _descent(group, parameter, gradient, state)
            if group.nonzero["shrink"] and parameter.ndim >= 2:
                value = updates.shrunk(value, group.tensors["shrink"])
            yield from [(parameter, value), *velocity]


class RMSprop(Optimizer):
    """Divide each gradient by the root of its running mean square, which decays by `alpha`."""

    def __init__(
        self,
        params: Any,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
    ) -> None:
        super().__init__(
            params, lr, alpha=alpha, eps=eps, weight_decay=weight_decay, momentum=momentum
        )

    def initial_state(self, parameter: ag.Tensor) -> Mapping[str, Any]:
        return _zeros(parameter, "square", "velocity")

    def _changes(self, group: Group, gradients: list[Any]) -> Iterator[Change]:
        share = 1 - group.tensors["alpha"]
        for parameter, gradient, state in zip(
            group.parameters, gradients, group.states, strict=True
        ):
            if gradient is None:
                continue
            if group.nonzero["weight_decay"]:
                gradient = updates.decayed(gradient, parameter, group.tensors["weight_decay"])
            square = updates.running_square(state["square"], gradient, share)
            yield state["square"], square
            direction = updates.normalised(gradient, square, group.tensors["eps"])
            yield from _descent(group, parameter, direction, state)


class Adam(Optimizer):
    """Step along the running mean of the gradient, over the root of its running mean square.

    `betas` are the decays of those two averages. `weight_decay` adds weight_decay * W to the
    gradient; `AdamW` applies it to W instead.

    >>> w = nn.Parameter(2.0)
    >>> optimizer = nn.optim.Adam([w], lr=0.25)
    >>> (1000 * w).backward(); optimizer.step(); round(w.item(), 6)
    1.75
    """

    _decoupled = False

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        if np.shape(betas) != (2,):
            raise ValueError(f"betas is a pair, such as (0.9, 0.999), not {betas!r}.")
        super().__init__(params, lr, betas=betas, eps=eps, weight_decay=weight_decay)

    def initial_state(self, parameter: ag.Tensor) -> Mapping[str, Any]:
        return _zeros(parameter, "mean", "square")

    def _shared_state(self, group: Group) -> Mapping[str, Any]:
        # One count for each parameter: one that was frozen for a while has had fewer steps.
        return {"counts": np.zeros(len(group.parameters))}

    def _changes(self, group: Group, gradients: list[Any]) -> Iterator[Change]:
        settings = group.tensors
        rate, betas = settings["lr"], settings["betas"]
        counts = group.shared["counts"] + np.array([g is not None for g in gradients], float)
        yield group.shared["counts"], counts
        dtype = np.result_type(*{parameter.dtype for parameter in group.parameters})
        shares = (1 - betas).astype(dtype)
        mean_share, square_share = shares[0], shares[1]
        scalars = updates.adam_scalars(counts, betas, rate, settings["eps"], dtype=dtype)
        for position, gradient in enumerate(gradients):
            if gradient is None:
                continue
            parameter, state = group.parameters[position], group.states[position]
            value, mean, square = parameter, state["mean"], state["square"]
            if group.nonzero["weight_decay"] and self._decoupled:
                value = updates.shrunk(parameter, rate * settings["weight_decay"])
            elif group.nonzero["weight_decay"]:
                gradient = updates.decayed(gradient, parameter, settings["weight_decay"])
            mean = updates.running_mean(mean, gradient, mean_share)
            square = updates.running_square(square, gradient, square_share)
            yield state["mean"], mean
            yield state["square"], square
            yield parameter, updates.adam_step(value, mean, square, scalars, position=position)


class AdamW(Adam):
    """Adam, where each step first multiplies W by 1 - lr * weight_decay."""

    _decoupled = True

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)
