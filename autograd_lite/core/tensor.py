"""A Tensor is an array, the node that made it, and a place for its gradient.

An array is overwritten only if nothing else refers to it; otherwise an update gives the Tensor a
new one. So graphs and tensors share arrays freely, and none changes behind another.

The base classes, one to a file, make it behave as an ndarray does: NumPy's calls (`dispatch`),
operators (`interface`), `conversions`, `updates` and `copies`. They declare most of the fields:

    _array            the values
    _node             how they were made, or None if no gradient flows here
    _grad             what backward has added up
    _is_scalar        whether it stands for a NumPy scalar, which `+=` does not change
    _view, _aliases   what it is a view of, and the views of it (`views`)
"""

import weakref
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .backward import backpropagate
from .copies import Copyable
from .cotangents import cleared, conjugated
from .graph import Graph, Node, topological_order
from .modes import current_mode, enable_grad, no_grad, notify
from .operands import Array, as_data, require_numbers
from .several import picked

_new = object.__new__


class Tensor(Copyable):
    """An array that remembers how it was computed. Make one with `ag.tensor`.

    >>> x = ag.tensor([1.0, 2.0], requires_grad=True)
    >>> 3 * x[0]
    tensor(3., requires_grad=True)
    """

    __slots__ = ("__weakref__", "_grad")
    _grad: "Tensor | None"

    def __init__(
        self, data: ArrayLike, requires_grad: bool = False, dtype: DTypeLike | None = None
    ) -> None:
        source = as_data(data)
        if dtype is None:
            needs_floats = requires_grad and source.dtype.kind not in "fc"
            dtype = np.float64 if needs_floats else source.dtype.newbyteorder("native")
        self._is_scalar, self._grad = False, None
        self._view = self._aliases = None
        if isinstance(source, Tensor):
            source = source.astype(dtype)
            if requires_grad and source._is_being_differentiated():
                raise ValueError(
                    "This data already requires grad, and a new leaf would cut its graph. Use it "
                    "as it is, with .retain_grad() to see its gradient, or pass data.detach()."
                )
            self._array, self._node = source._array, (None if requires_grad else source._node)
        else:
            self._array, self._node = require_numbers(np.array(source, dtype)), None
        if current_mode().observers:
            notify("copied" if isinstance(source, Tensor) else "created", self)
        if requires_grad:
            self.requires_grad = True

    _set_up = __init__  # for `copies`

    def backward(
        self,
        gradient: ArrayLike | None = None,
        retain_graph: bool = False,
        create_graph: bool = False,
    ) -> None:
        """Add the derivative of this tensor to `.grad` of every leaf that it depends on.

        A tensor of several elements needs a `gradient` of its shape, which weights them. The
        graph is freed unless `retain_graph`; `create_graph` makes the gradients differentiable.

        >>> x = ag.tensor([1.0, 2.0], requires_grad=True)
        >>> np.sum(x * x).backward()
        >>> x.grad
        tensor([2., 4.])
        """
        if self._node is None:
            raise RuntimeError(
                "backward() needs a tensor that depends on one with requires_grad=True, and "
                "that was computed outside no_grad()."
            )
        if gradient is None and (self.size != 1 or self.dtype.kind == "c"):
            raise ValueError(
                f"backward() needs a real scalar, but this is {self.dtype} of shape {self.shape}. "
                "Reduce it first, as in loss.sum() or loss.real, or pass a gradient of that shape."
            )
        # Rules run on Tensors if backward is itself to be differentiated, or is being watched.
        on_tensors = create_graph or current_mode().follows_backward()
        with enable_grad(create_graph):
            found = backpropagate(
                Graph([self._node]),
                [(self._node, self._seed(gradient, on_tensors))],
                retain_graph=retain_graph or create_graph,
                as_tensors=saved_tensors if on_tensors else None,
            )
            for node, cotangent in found.items():
                if (holder := node.holder()) is not None:
                    holder._add_to_grad(conjugated(cleared(cotangent)), on_tensors)

    def _seed(self, gradient: ArrayLike | None, on_tensors: bool) -> "Tensor | Array":
        if gradient is None:
            return np.array(1, self.dtype, ndmin=self.ndim)  # the loss's derivative by itself
        seed: Tensor = conjugated(self._like_self(gradient, "backward's gradient"))
        return seed if on_tensors else seed._array

    def _add_to_grad(self, total: Any, on_tensors: bool) -> None:
        if (earlier := self.grad) is not None:
            total = (earlier if on_tensors else earlier._array) + total
        self._set_grad(Tensor(total) if on_tensors else wrap(np.asarray(total)))

    @property
    def grad(self) -> "Tensor | None":
        """The sum of the gradients that `backward` has found since this was last set to None."""
        if current_mode().observers:
            notify("accessed", self, "get grad")
        return self._grad

    @grad.setter
    def grad(self, value: ArrayLike | None) -> None:
        if value is not None and value is not self._grad:
            value = self._like_self(value, ".grad")
        self._set_grad(value)

    def _set_grad(self, value: "Tensor | None") -> None:
        if current_mode().observers:
            notify("accessed", self, "set grad")
        self._grad = value

    @property
    def requires_grad(self) -> bool:
        """Whether gradients flow to or through this tensor. Set it on a leaf to (un)freeze it."""
        return self._node is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if bool(wanted) == self.requires_grad:
            return
        if not self.is_leaf:
            raise RuntimeError("Only a leaf can be frozen. Use .detach() on a computed tensor.")
        if self.dtype.kind not in "fc":
            raise TypeError(f"A tensor of {self.dtype} has no gradient. Use .astype(float) first.")
        notify("accessed", self, "set value")
        self._view, self._is_scalar = None, False  # a leaf is an array of its own
        self._move_to(self._array, Node() if wanted else None)
        if wanted:
            self.retain_grad()

    @property
    def is_leaf(self) -> bool:
        """Whether no operation of a graph made this tensor."""
        return self._node is None or self._node.primitive is None

    def retain_grad(self) -> None:
        """Have `backward` fill `.grad` of this tensor too, as it does that of a leaf."""
        if self._node is None:
            raise RuntimeError("retain_grad() needs a tensor that requires grad.")
        self._node.holder = weakref.ref(self)

    def leaves(self) -> list["Tensor"]:
        """The tensors whose `.grad` a `backward` from here would fill.

        >>> w = ag.tensor(2.0, requires_grad=True)
        >>> (3 * w).leaves()
        [tensor(2., requires_grad=True)]
        """
        nodes = topological_order([self._node] if self._node else [])
        return [leaf for node in nodes if node.holder and (leaf := node.holder()) is not None]

    def detach(self) -> "Tensor":
        """The same values, as a constant. Later updates of either do not reach the other."""
        if not current_mode().observers:
            return wrap(self._array, None, self._is_scalar)
        with no_grad():  # observers know a value by its array, so they must see a new one made
            return self.astype(self.dtype)

    def _converted(self, value: Any) -> "Tensor":
        return Tensor(value, dtype=self.dtype)


def wrap(data: Array, node: Node | None = None, is_scalar: bool = False) -> Tensor:
    """A Tensor around an array that nobody will change, with no copy and no checks."""
    result = _new(Tensor)
    result._array = data
    result._node = node
    result._is_scalar = is_scalar
    result._grad = result._view = result._aliases = None
    return result


def wrap_several(arrays: tuple[Array, ...], node: Node | None) -> tuple[Tensor, ...]:
    return tuple([wrap(x, picked(node, i), not x.ndim) for i, x in enumerate(arrays)])


def saved_tensors(node: Node, in_graph: bool = True) -> tuple[Any, list[Any]]:
    """The result and the inputs of `node` as Tensors: in its graph, or else as constants."""
    inputs = [
        wrap(value, parent if in_graph else None) if type(value) is np.ndarray else value
        for value, parent in zip(node.inputs, node.parents, strict=True)
    ]
    wrapping = wrap_several if type(node.result) is tuple else wrap
    return wrapping(node.result, node if in_graph else None), inputs


def saved_constants(node: Node) -> tuple[Any, list[Any]]:
    return saved_tensors(node, in_graph=False)


def array_of(value: Any) -> Any:
    return value._array if isinstance(value, Tensor) else value


def tensor(data: ArrayLike, requires_grad: bool = False, dtype: DTypeLike | None = None) -> Tensor:
    """A Tensor with a copy of `data`. Tensors in `data` keep their gradients.

    >>> ag.tensor([1, 2], requires_grad=True)
    tensor([1., 2.], requires_grad=True)
    """
    return Tensor(data, requires_grad, dtype)


def astensor(data: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
    """`data` itself if it is a Tensor of this dtype, and else `ag.tensor(data, dtype=dtype)`.

    >>> t = ag.tensor([1.0])
    >>> ag.astensor(t) is t
    True
    """
    if isinstance(data, Tensor) and (dtype is None or data._array.dtype == dtype):
        return Tensor(data) if data._is_plain else data  # a stand-in counts as an ndarray
    return Tensor(data, dtype=dtype)
