"""Run a function in float64, and undo whatever it changes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core import Observer, Tensor


class Sandbox(Observer):
    """Keeps float64 values from being rounded, and notes tensors that change or leave the graph."""

    def __init__(self) -> None:
        self.exit: str | None = None  # how a value last left the graph
        self._saved: dict[int, tuple[Any, ...]] = {}

    def operation(
        self, primitive: Any, args: Sequence[Any], params: dict[str, Any], result: Any
    ) -> None:
        if primitive.name == "detach":
            self.read(args[0], ".detach()")
        if _is_short(result) and any(getattr(arg, "dtype", None) == np.float64 for arg in args):
            args = [arg.astype(np.float64) if _is_short(arg) else arg for arg in args]
            params = {k: np.dtype(float) if k == "dtype" else v for k, v in params.items()}
            again = primitive(*args, **params)
            result._data, result._node = again._data, again._node

    def read(self, tensor: Any, how: str) -> None:
        if getattr(tensor, "requires_grad", False):
            self.exit = how

    def accessed(self, tensor: Any, what: str) -> None:
        if what != "get grad" and id(tensor) not in self._saved:
            holder = tensor._node and tensor._node.holder
            self._saved[id(tensor)] = tensor, tensor._data, tensor._node, tensor._grad, holder

    def substitute(self, tensor: Tensor, replacement: Tensor) -> None:
        self.accessed(tensor, "set value")
        tensor._data, tensor._node = replacement._data, replacement._node

    def restore(self) -> None:
        for tensor, data, node, grad, holder in self._saved.values():
            tensor._data, tensor._node, tensor._grad = data, node, grad
            if node is not None:
                node.holder = holder
        self._saved.clear()


def _is_short(value: Any) -> bool:
    return hasattr(value, "dtype") and value.dtype.kind == "f" and value.dtype.itemsize < 8
