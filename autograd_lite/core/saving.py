"""What a node keeps of its inputs and its result until backward."""

from collections.abc import Sequence
from typing import Any

from numpy import ndarray

from .graph import Node
from .operands import blank

SMALL = 256  # elements: too few to be worth letting go of


def keep_only_what_is_needed(node: Node, args: Sequence[Any], reads_values: bool) -> None:
    """Copy the caller's ndarrays, which may be overwritten, and let go of what no rule reads."""
    inputs = node.inputs
    for position, value in enumerate(inputs):
        if type(value) is ndarray:
            if reads_values or value.dtype.kind not in "fc":
                if value is args[position]:  # it did not come in a Tensor
                    inputs[position] = value.copy("K")
            elif value.size > SMALL:
                inputs[position] = blank(value)
    if not reads_values and node.result.size > SMALL:
        node.result = blank(node.result)
