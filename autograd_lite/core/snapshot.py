"""Saving tensors as they are, and putting them back."""

from collections.abc import Iterable
from typing import Any

from .tensor import Tensor
from .views import base_of


class Snapshot:
    """The values, graphs and gradients that `tensors` have now. Nothing is copied.

    >>> w = ag.tensor([1.0, 2.0])
    >>> before = ag.Snapshot([w])
    >>> w += 1
    >>> before.restore(); w
    tensor([1., 2.])
    """

    def __init__(self, tensors: Iterable[Tensor] = ()) -> None:
        self._saved: dict[int, tuple[Any, ...]] = {}
        for tensor in tensors:
            self.add(tensor)

    def add(self, tensor: Tensor) -> None:
        """Save one more tensor, unless it has been saved already. For a view, save its base."""
        tensor = base_of(tensor)
        if id(tensor) not in self._saved:
            node = tensor._node
            holder = node and node.holder
            self._saved[id(tensor)] = tensor, tensor._array, node, holder, tensor._grad

    def restore(self) -> None:
        """Put every tensor back. This allocates no array, so it works when memory has run out."""
        for tensor, data, node, holder, grad in self._saved.values():
            tensor._hold(data, node)
            tensor._grad = grad
            if node is not None:
                node.holder = holder
