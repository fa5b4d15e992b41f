"""Updates in place. Each gives the tensor another array and node, and tells its views."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .conversions import Convertible
from .graph import Node
from .modes import current_mode, no_grad, notify
from .operands import Array, as_data, as_operand
from .views import Aliases, View, expire_views

if TYPE_CHECKING:
    from .tensor import Tensor


class Updatable(Convertible):
    """The part of `Tensor` that changes its values."""

    __slots__ = ("_aliases", "_view")
    _view: View | None  # if it is a view
    _aliases: Aliases | None  # if it has had views or item assignments

    def _converted(self, value: Any) -> "Tensor":
        """A copy of `value` in this dtype."""
        raise NotImplementedError

    def _like_self(self, value: Any, what: str) -> "Tensor":
        """A copy of `value` that fits here, or an error about `what`."""
        value = as_operand(value)
        if value.shape != self.shape:
            raise ValueError(f"{what} has shape {value.shape}, but must have shape {self.shape}.")
        if not np.can_cast(value.dtype, self.dtype, "same_kind"):
            raise TypeError(
                f"{what} is {value.dtype}, which does not fit a tensor of {self.dtype}. "
                "Convert one of them with .astype()."
            )
        return self._converted(value)

    def assign(self, value: ArrayLike) -> Self:
        """Replace the values, keeping shape and dtype. Not differentiated; a scalar fills."""
        if current_mode().observers:
            notify("assigning", self)
        elif isinstance(value, Updatable) and not value._is_plain and self._view is None:
            new, old = value._array, self._array
            if new.shape == old.shape and new.dtype is old.dtype:
                return self._take(new, None)
        with no_grad():
            source = as_data(value)
            if source.ndim == 0 and self.ndim != 0:
                source = np.broadcast_to(source, self.shape)
            return self._replace(self._like_self(source, "The assigned value"))

    def _update(self, ufunc: np.ufunc, other: Any) -> Any:
        """`self += other` and its kin."""
        result = ufunc(self, other)
        if self._is_scalar:
            return result
        if result._labels and not (self._labels or self._is_parameter()):
            # `array += series` changes the array, and then binds the variable to a new Series.
            self._update(ufunc, as_data(other))
            return result
        if (result.shape, result.dtype) != (self.shape, self.dtype):
            result = self._like_self(result, f"The result of the in-place {ufunc.__name__}")
        if result._array.strides != self._array.strides and result.ndim > 1:
            self[...] = result  # the layout stays, since it decides which reshapes are views
            return self
        return self._replace(result)

    def _replace(self, new: "Tensor") -> Self:
        """Take over the values and the graph of `new`. A view writes them to its base."""
        if self._view is not None:
            self[...] = new
            return self
        self._begin_update()
        return self._take(new._array, new._node)

    def _begin_update(self) -> None:
        mode = current_mode()
        if mode.grad_enabled and self._is_parameter():
            raise RuntimeError(
                "A leaf that is being differentiated cannot be updated in place. Update a copy, "
                "`t.copy()`, or update a parameter inside `with ag.no_grad():`."
            )
        if mode.observers:
            notify("accessed", self, "set value")

    def _is_parameter(self) -> bool:
        """A leaf that gets a `.grad`. The argument inside `ag.grad` is a leaf that gets none."""
        node = self._node
        return node is not None and node.primitive is None and node.holder is not None

    def _take(self, data: Array, node: Node | None) -> Self:
        if self._is_parameter():  # it keeps its node, and so stays a parameter
            self._hold(data, self._node)
        else:
            self._move_to(data, node)
        return self

    def _move_to(self, data: Array, node: Node | None) -> None:
        """Take another array and node. The holder of the old node becomes that of the new one."""
        old = self._node
        if old is not None and old is not node and old.holder is not None:
            if node is not None:
                node.holder = old.holder
            old.holder = None
        self._hold(data, node)

    def _hold(self, data: Array, node: Node | None) -> None:
        """Every change of a tensor's array or node ends here."""
        self._array, self._node = data, node
        if self._aliases is not None:
            expire_views(self._aliases)
