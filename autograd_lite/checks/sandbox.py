"""Run a function in float64, and undo whatever it changes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core import Node, Observer, Primitive, Snapshot, Tensor, tree
from ..core.conversions import TEXT
from ..core.tensor import array_of
from ..core.views import base_of


class Operation(NamedTuple):
    primitive: Primitive
    inputs: list[Any]
    params: dict[str, Any]
    positions: list[int]  # of the inputs that get a gradient
    nodes: list[Node]


class Sandbox(Observer):
    """Keeps float64 values from being rounded, and notes tensors that change or leave the graph."""

    def __init__(self) -> None:
        self.exit: str | None = None  # how a value last left the graph
        self.widened = False  # whether some result would have had fewer bits
        self.operations: list[Operation] | None = None  # noted only if this is a list
        self._before = Snapshot()

    def operation(
        self, primitive: Primitive, args: Sequence[Any], params: dict[str, Any], result: Any
    ) -> None:
        results = tree.flatten(result)[0]
        short = any(map(_is_short, results))
        if short and any(hasattr(arg, "dtype") and arg.dtype.char in "dD" for arg in args):
            self.widened = True
            args = [arg.astype(wide(arg.dtype)) if _is_short(arg) else arg for arg in args]
            params = {k: wide(v) if k == "dtype" else v for k, v in params.items()}
            for mine, again in zip(
                results, tree.flatten(primitive(*args, **params))[0], strict=True
            ):
                mine._hold(again._array, again._node)
        nodes = [y._node for y in results if y._node is not None]
        positions = [i for i, arg in enumerate(args) if getattr(arg, "requires_grad", False)]
        if positions and not nodes and any(y.dtype.kind in "fc" for y in results):
            self.exit = ".detach() or no_grad()"
        if nodes and self.operations is not None:
            inputs = [np.array(x) if hasattr(x, "shape") else x for x in map(array_of, args)]
            self.operations.append(Operation(primitive, inputs, params, positions, nodes))

    def read(self, tensor: Tensor, how: str) -> None:
        if tensor.requires_grad and how is not TEXT:
            self.exit = how

    def accessed(self, tensor: Tensor, what: str) -> None:
        if what != "get grad":
            self._before.add(tensor)

    def substitute(self, tensor: Tensor, replacement: Tensor) -> None:
        if base_of(tensor) is not tensor:
            raise TypeError("parameters= takes whole Tensors. Pass the base of a view instead.")
        self._before.add(tensor)
        tensor._hold(replacement._array, replacement._node)

    def restore(self) -> None:
        self._before.restore()
        self._before = Snapshot()


def _is_short(value: Any) -> bool:
    return hasattr(value, "dtype") and value.dtype.char in "efF"


def wide(dtype: Any) -> np.dtype[Any]:
    return np.promote_types(dtype, np.float64)
