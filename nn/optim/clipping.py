"""Gradient clipping, for use between `backward` and `step`."""

import numpy as np

import autograd_lite as ag

from ..arguments import within
from .base import Params, as_parameters


def clip_grad_norm(params: Params, max_norm: float) -> ag.Tensor:
    """Scale all gradients alike, so that their joint norm is at most `max_norm`.

    Returns the norm that they had.

    >>> w = nn.Parameter([0.0, 0.0]); w.grad = [3.0, 4.0]
    >>> nn.optim.clip_grad_norm([w], 2.5), w.grad
    (tensor(5.), tensor([1.5, 2. ]))
    """
    max_norm = within(max_norm, "max_norm")
    pairs = [(p, gradient) for p in as_parameters(params) if (gradient := p.grad) is not None]
    with ag.no_grad():
        # In float64, because the square of an exploding gradient overflows float32.
        squares = [np.square(gradient.astype(np.float64)).sum() for _, gradient in pairs]
        norm = ag.astensor(np.sqrt(sum(squares)))
        over = norm > max_norm
        scale = np.where(over, max_norm / np.where(over, norm, 1), 1)
        for parameter, gradient in pairs:
            parameter.grad = gradient * scale.astype(gradient.dtype)
    return norm


def clip_grad_value(params: Params, limit: float) -> None:
    """Clip each element of each gradient to the range from -limit to limit.

    >>> w = nn.Parameter([0.0, 0.0]); w.grad = [0.5, -4.0]
    >>> nn.optim.clip_grad_value([w], 1.0)
    >>> w.grad
    tensor([ 0.5, -1. ])
    """
    limit = within(limit, "limit")
    with ag.no_grad():
        for parameter in as_parameters(params):
            if parameter.grad is not None:
                parameter.grad = parameter.grad.clip(-limit, limit)
