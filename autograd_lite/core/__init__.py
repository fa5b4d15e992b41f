"""Backpropagation. Read `tensor`, `primitive`, `graph` and `backward`; the rest supports them."""

from . import allocator, masks, tree  # noqa: F401 (the first, for its effect)
from .backward import backpropagate
from .conversions import to_plain
from .cotangents import Part, Selected
from .dispatch import UnsupportedError, implements
from .graph import FreedGraphError, Node, topological_order
from .masks import Family
from .modes import (
    Observer,
    current_mode,
    enable_grad,
    is_grad_enabled,
    is_observed,
    no_grad,
    observing,
)
from .operands import as_operand
from .primitive import Primitive
from .snapshot import Snapshot
from .tensor import Tensor, astensor, tensor, wrap

__all__ = [
    "Family",
    "FreedGraphError",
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
    "is_observed",
    "masks",
    "no_grad",
    "observing",
    "tensor",
    "to_plain",
    "topological_order",
    "tree",
    "wrap",
]
