"""Functions that turn a function into another: its derivative, or its batched form."""

from .custom import primitive
from .flattening import flatten
from .gradients import grad, hvp, jvp, value_and_grad, vjp
from .jacobians import hessian, jacobian
from .loops import scan, while_loop
from .mapping import vmap
from .recomputing import checkpoint

__all__ = [
    "checkpoint",
    "flatten",
    "grad",
    "hessian",
    "hvp",
    "jacobian",
    "jvp",
    "primitive",
    "scan",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]
