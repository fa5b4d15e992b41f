"""Functions that turn a function into another: its derivative, or its batched form."""

from .custom import primitive
from .gradients import grad, hvp, jvp, value_and_grad, vjp

__all__ = ["grad", "hvp", "jvp", "primitive", "value_and_grad", "vjp"]
