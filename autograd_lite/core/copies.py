"""Copies and pickles. A copy of a parameter is a new parameter; any other stays in its graph."""

import copy
from collections.abc import Callable
from typing import Any, Self

from .updates import Updatable


class Copyable(Updatable):
    """The part of `Tensor` that `copy` and `pickle` use."""

    __slots__ = ()
    _set_up: Callable[..., None]  # `Tensor.__init__`, since a subclass may take other arguments

    def __copy__(self) -> Self:
        return self._copied(lambda state: state)  # type: ignore[no-any-return]

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self._copied(lambda state: copy.deepcopy(state, memo))  # type: ignore[no-any-return]

    def _copied(self: Any, copy_state: Callable[[Any], Any]) -> Any:
        is_parameter = self._is_parameter()
        result = _restore(type(self), self.detach() if is_parameter else self, is_parameter)
        result._is_scalar, result._grad = self._is_scalar, copy_state(self.grad)
        if hasattr(self, "__dict__"):
            vars(result).update(copy_state(vars(self)))
        return result

    def __reduce__(self: Any) -> tuple[Any, ...]:
        is_parameter = self._is_parameter()
        values = self.numpy() if is_parameter else self._export("Pickling", "Use copy.deepcopy.")
        slots = {"_grad": self._grad, "_is_scalar": self._is_scalar}
        return (
            _restore,
            (type(self), values, is_parameter),
            (getattr(self, "__dict__", None), slots),
        )


def _restore(kind: type[Copyable], values: Any, requires_grad: bool) -> Any:
    restored = object.__new__(kind)
    restored._set_up(values, requires_grad)
    return restored
