"""The stand-in for a Python value that differs from call to call, and is never used."""

from typing import NoReturn

import numpy as np

from .stand_in import real, refuse


class Unused:
    """Text or a number that the function only carries along. Any use ends the rehearsal."""

    __slots__ = ("_value", "was_used")

    def __init__(self, value: object) -> None:
        self._value, self.was_used = value, False

    def _stands_for(self) -> object:
        return self._value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(real(self))

    def _use(self, *_: object, **__: object) -> NoReturn:
        self.was_used = True
        refuse("A use of an argument that keeps changing")

    __getattr__ = _use


_KEPT = "class new init getattribute setattr delattr doc module init_subclass subclasshook"
# Python looks up special methods on the class. NumPy's own come to `__getattr__`.
for _name in {*dir(int), *dir(str), *dir(np.ndarray), "__bytes__", "__fspath__"}:
    if _name[:2] == "__" and _name.strip("_") not in _KEPT.split() and "array" not in _name:
        setattr(Unused, _name, Unused._use)
