"""Backpropagation. Read `primitive`, then `graph`, then `tensor`; the rest supports them."""

from . import allocator  # noqa: F401 (for its effect)
from .cotangents import Part, Selected
from .graph import Node, backpropagate, topological_order
from .interface import UnsupportedError, implements
from .modes import Observer, current_mode, enable_grad, is_grad_enabled, no_grad, observing
from .primitive import Primitive
from .snapshot import Snapshot
from .tensor import Tensor, as_operand, astensor, tensor, to_plain, wrap

__all__ = [
    "Node",
    "Observer",
    "Part",
    "Primitive",
    "Selected",
    "Snapshot",
    "Tensor",
    "UnsupportedError",
    "as_operand",
    "astensor",
    "backpropagate",
    "current_mode",
    "enable_grad",
    "implements",
    "is_grad_enabled",
    "no_grad",
    "observing",
    "tensor",
    "to_plain",
    "topological_order",
    "wrap",
]
