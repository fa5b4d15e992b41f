"""Optimizers, and gradient clipping."""

from .base import Optimizer
from .clipping import clip_grad_norm, clip_grad_value
from .first_order import SGD, Adam, AdamW, RMSprop
from .lbfgs import LBFGS

__all__ = [
    "LBFGS",
    "SGD",
    "Adam",
    "AdamW",
    "Optimizer",
    "RMSprop",
    "clip_grad_norm",
    "clip_grad_value",
]
