"""The ways out of the graph: to ndarrays, Python numbers and text."""

import operator
import sys
import threading
from typing import Any

import numpy as np

from .dispatch import CONVERSION, NO_RULE, Hooks, UnsupportedError
from .graph import Node, leads_to_leaf
from .interface import ArrayInterface
from .modes import current_mode, notify
from .operands import Array

TEXT = "Text made from a tensor"  # the `how` of a read by `repr` or `format`


class _Cut(threading.local):
    """The time of the node whose values were last taken out on purpose, and the method used."""

    time, how = -1, ""


latest_cut = _Cut()


class Convertible(ArrayInterface):
    """The part of `Tensor` that hands out its values."""

    __slots__ = ("_is_scalar", "_node")
    _node: Node | None
    _is_scalar: bool  # it stands for a NumPy scalar, which is immutable
    _is_plain = False  # true of what stands in for an ndarray while `jit` records
    device = "cpu"  # as an ndarray's

    def numpy(self) -> Array:
        """A copy of the values."""
        return self._cut(".numpy()").copy()

    def item(self, *index: Any) -> Any:
        """One element, as a Python number."""
        return self._cut(".item()").item(*index)

    def tolist(self) -> Any:
        """The values, as nested lists of Python numbers."""
        return self._cut(".tolist()").tolist()

    def _cut(self, how: str) -> Array:
        """Read the values, for a method whose purpose is to leave the graph."""
        if self._node is not None:
            latest_cut.time, latest_cut.how = self._node.time, how
        return self._read(how)

    def _read(self, how: str) -> Array:
        """The array, once observers have been told that Python is looking at it."""
        if current_mode().observers:
            notify("read", self, how)
        return self._array

    def _is_being_differentiated(self) -> bool:
        node = self._node
        return node is not None and current_mode().grad_enabled and leads_to_leaf([node])

    def _export(self, how: str, instead: str = "") -> Array:
        if self._is_being_differentiated():
            raise UnsupportedError(Hooks.explain(how, instead, self.shape))
        values = self._read(how.removesuffix(f" {NO_RULE}")).view()
        values.flags.writeable = False
        return values

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """Unless it is a copy it is read-only, since a write would not reach the tensor."""
        if Hooks.should_defer():  # in `sparse @ t`, where SciPy then gives way to our operator
            return np.array(None)
        return np.array(self._export(f"{CONVERSION} to an ndarray"), dtype, copy=copy)

    def __float__(self) -> float:
        return float(self._export(f"{CONVERSION} to a float").item())

    def __complex__(self) -> complex:
        return complex(self._export(f"{CONVERSION} to a complex").item())

    def __int__(self) -> int:
        return int(self._read("int()").item())

    def __index__(self) -> int:
        operator.index(self._array)  # NumPy tries this on any index: refuse before reading
        return operator.index(self._read("Use as an index"))

    def __bool__(self) -> bool:
        Hooks.before_branch(sys._getframe().f_back)
        return bool(self._read("A branch on a tensor's value"))

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._read("round()").item()) if digits is None else self.round(digits)

    def __hash__(self) -> int:
        """By value for a constant scalar. Otherwise by identity, or a cache would mix up graphs."""
        if self._is_scalar and self._node is None:
            return hash(self._read("Use as a key").item())
        return object.__hash__(self)

    def __format__(self, spec: str) -> str:
        if not spec:
            return str(self)
        values = self._read(TEXT)
        if self.size == 1:
            return format(values.item(), spec)
        return np.array2string(values, formatter={"all": lambda x: format(x, spec)})

    def __repr__(self) -> str:
        text = np.array2string(self._read(TEXT), separator=", ", prefix="tensor(")
        if self.dtype not in (np.float64, np.complex128, np.int64, np.bool_):
            text += f", dtype={self.dtype}"
        return f"tensor({text}{', requires_grad=True' if self._node else ''})"


def to_plain(value: Convertible) -> Any:
    """What a function returns for plain arguments: a NumPy value, or an observer's stand-in."""
    for observer in reversed(current_mode().observers):
        stand_in = observer.plain(value)
        if stand_in is not None:
            return stand_in
    return value._array.copy() if value.ndim else value._array[()]
