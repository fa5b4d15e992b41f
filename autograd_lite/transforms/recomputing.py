"""`checkpoint`: keep a graph's operations, drop its values, and compute them again in backward."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import Node, Observer, Tensor, no_grad, observing, topological_order, tree, wrap


def checkpoint(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, whose inner values backward computes again, so that they take no memory.

    Backward repeats the recorded operations, not the Python code: random draws are the same,
    state is updated once, and tensors that the function reaches by itself get their gradients.

    >>> ag.grad(ag.checkpoint(lambda x: np.exp(x) ** 2))(0.0)
    np.float64(2.0)
    """

    @functools.wraps(function, updated=())
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        start = Node().time
        with observing(Observer()):  # so that each node keeps a copy of its plain inputs
            result = function(*args, **kwargs)
        roots = [y._node for y in tree.flatten(result)[0] if isinstance(y, Tensor) and y._node]
        inside = {
            node
            for node in topological_order(roots, start)
            if node.time > start and node.primitive is not None and node.inputs is not None
        }
        for node in inside:
            pairs = zip(node.inputs, node.parents, strict=True)
            node.inputs = _Dropped([None if parent in inside else x for x, parent in pairs], start)
            node.result = None
        return result

    return checkpointed


class _Dropped(list[Any]):
    """A node's inputs, with None for each that its parent has to compute again."""

    def __init__(self, inputs: list[Any], start: int) -> None:
        super().__init__(inputs)
        self.start = start

    def recompute(self, last: Node) -> None:
        with no_grad(), np.errstate(all="ignore"):  # the forward pass has given any warnings
            for node in topological_order([last], self.start):
                if isinstance(node.inputs, _Dropped):
                    pairs: Any = zip(node.inputs, node.parents, strict=True)
                    node.inputs = [parent.result if x is None else x for x, parent in pairs]
                    operands = [wrap(x) if type(x) is np.ndarray else x for x in node.inputs]
                    node.result = node.primitive(*operands, **node.params)._data
