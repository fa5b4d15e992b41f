"""What a function gets in place of an ndarray argument while it is being recorded."""

import operator
import sys
from collections.abc import Callable
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from ...core import Tensor, current_mode, tree, wrap
from ...core.views import base_of
from ..guards.watch import ENGINE, package_of

_set_class = vars(object)["__class__"].__set__
_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
# The operands that NumPy and the engine read alike, unlike a Series or a masked array.
_ORDINARY = (int, float, str, slice, range, type, np.generic, np.dtype, NoneType, EllipsisType)


def _or_in_numpy(name: str, in_numpy: Callable[..., Any]) -> Callable[..., Any]:
    """Tensor's method `name`; but among plain values, NumPy does whatever the engine cannot."""

    def method(self: "StandIn", *args: Any, **kwargs: Any) -> Any:
        operands = tree.flatten((args, kwargs))[0]
        if any(isinstance(x, Tensor) and type(x) is not StandIn for x in operands):
            return getattr(Tensor, name)(self, *args, **kwargs)
        odd = [x for x in operands if not _is_ordinary(x)]
        why = f"An operand of type {type(odd[0]).__name__}" if odd else "A list times a scalar"
        if not odd and not (name.endswith("mul__") and type(args[0]) is list and not self.ndim):
            try:
                return getattr(Tensor, name)(self, *args, **kwargs)
            except TypeError:
                why = "An operation that Tensors lack"
        self, args, kwargs = tree.map_leaves(lambda x: _taken_out(x, why), (self, args, kwargs))
        return in_numpy(self, *args, **kwargs)

    return method


def _is_ordinary(operand: Any) -> bool:
    return (
        type(operand) in (np.ndarray, StandIn)
        or isinstance(operand, _ORDINARY)
        or callable(operand)
    )


def _taken_out(operand: Any, why: str) -> Any:
    if type(operand) is StandIn:
        operand._read(why)
    return real(operand)


class StandIn(Tensor):
    """Recorded like a Tensor, but does all that an ndarray does, through the real array.

    One with no axes stands for a NumPy scalar, unless it is a view, as an argument's is.
    """

    __slots__ = ()
    _is_plain = True

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For isinstance. To the engine every stand-in is an ndarray, and to others what it is."""
        caller = package_of(sys._getframe(1).f_globals.get("__name__"))
        return np.ndarray if caller == ENGINE else type(real(self))

    __array_ufunc__ = _or_in_numpy(
        "__array_ufunc__", lambda _, f, way, *a, **k: getattr(f, way)(*a, **k)
    )
    __array_function__ = _or_in_numpy("__array_function__", lambda _, f, __, a, k: f(*a, **k))
    __getitem__ = _or_in_numpy("__getitem__", operator.getitem)

    def _export(self, how: str, instead: str) -> np.ndarray[Any, Any]:
        return self._read(how)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        how = "Conversion to an ndarray (for `table[index]`, make the table a Tensor)"
        return np.array(self._read(how), dtype, copy=copy)

    def __getattr__(self, name: str) -> Any:
        if name in ("_data", "_node"):
            return super().__getattr__(name)  # type: ignore[misc]
        if name.startswith("_") or not hasattr(type(real(self)), name):
            raise AttributeError(f"{type(real(self)).__name__!r} object has no attribute {name!r}")
        return getattr(_taken_out(self, f"ndarray.{name}"), name)

    def __hash__(self) -> int:
        return hash(_taken_out(self, "Use as a key"))

    def _is_argument(self) -> bool:
        recorder: Any = current_mode().observers[:1]
        return not recorder or recorder[0].refusal or recorder[0].is_external(base_of(self))

    def __setitem__(self, index: Any, value: Any) -> None:
        if self._is_argument():
            self._read("Writing into a plain array")[index] = value
        else:
            super().__setitem__(index, value)

    def _update(self, ufunc: np.ufunc, other: Any) -> Any:
        if self._is_scalar or (_is_ordinary(other) and not self._is_argument()):
            return super()._update(ufunc, other)
        target = self._read("Writing into a plain array")
        ufunc(target, other, out=target)
        return self

    def __repr__(self) -> str:
        return repr(real(self))

    def __str__(self) -> str:
        return str(real(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _taken_out(self, "Copying or pickling").__reduce_ex__(protocol)


for _name in (*_OPERATORS.split(), "lt", "le", "gt", "ge", "eq", "ne"):
    _function = getattr(operator, f"__{_name}__")
    setattr(StandIn, f"__{_name}__", _or_in_numpy(f"__{_name}__", _function))
    if hasattr(Tensor, f"__r{_name}__"):
        _reflected = _or_in_numpy(f"__r{_name}__", lambda a, b, f=_function: f(b, a))
        setattr(StandIn, f"__r{_name}__", _reflected)


def make_plain(tensor: Tensor) -> Tensor:
    _set_class(tensor, StandIn)
    return tensor


def stand_in(array: Any) -> Tensor:
    """The recorder must not learn `array` itself, which the function may also reach by name."""
    is_array = isinstance(array, np.ndarray)
    return make_plain(
        wrap(np.asarray(array).view() if is_array else np.array(array), None, not is_array)
    )


def real(value: Any) -> Any:
    """The NumPy value behind a stand-in, and anything else as it is."""
    if type(value) is not StandIn:
        return value
    return value._data[()] if value._is_scalar else value._data
