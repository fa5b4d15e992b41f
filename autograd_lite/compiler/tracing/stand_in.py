"""What a function gets in place of an ndarray while its call is rehearsed."""

import sys
from collections.abc import Callable
from types import EllipsisType, NoneType
from typing import Any, NoReturn

import numpy as np

from ...core import Tensor, current_mode, to_plain, tree, wrap
from ...core.dispatch import Hooks
from ...core.views import base_of, derive_again
from ...ops.arguments import mutable
from .origins import Origin, calling_line, origin_of_frame, package_of

_set_class = vars(object)["__class__"].__set__
_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_CREATORS = "zeros ones empty full eye identity tri arange array"
_ENGINE = package_of(__name__)
# The operands that NumPy and the engine read alike, unlike a Series or a masked array.
_ORDINARY = (int, float, complex, str, slice, range, type, np.generic, np.dtype)
_COMMON = {float, int, np.ndarray, NoneType, EllipsisType}  # those that are quick to recognise
_TAKING_LIKE = {getattr(np, x) for x in _CREATORS.split()}  # which make an array `like=` another


def refuse(why: str) -> NoReturn:
    transcriber: Any = current_mode().observers[0]
    transcriber.refuse(f"{why} takes values out of the recording ({calling_line()})")
    raise AssertionError


def _as_numpy_would(name: str) -> Callable[..., Any]:
    """Tensor's method `name`. It ends the rehearsal where an ndarray's would do otherwise."""
    inherited, is_product = getattr(Tensor, name), name.endswith("matmul__")

    def method(self: "StandIn", *args: Any, **kwargs: Any) -> Any:
        common = len(args) == 1 and not kwargs and type(args[0]) in _COMMON
        if not common and not (is_product and type(args[0]).__module__.startswith("scipy.sparse")):
            _require_ordinary(tree.flatten((args, kwargs))[0])
            if name.endswith("mul__") and type(args[0]) in (list, tuple) and self._is_scalar:
                refuse("A list times a scalar")
        try:
            result = inherited(self, *args, **kwargs)
        except TypeError as error:
            refuse(f"An operation that Tensors lack ({error})")
        is_made_like = name == "__array_function__" and args[0] in _TAKING_LIKE
        return mutable(to_plain(result)) if is_made_like and isinstance(result, Tensor) else result

    return method


def _require_ordinary(operands: list[Any]) -> None:
    odd = [
        x for x in operands if not (type(x) in _COMMON or isinstance(x, _ORDINARY) or callable(x))
    ]
    if odd and not any(isinstance(x, Tensor) for x in odd):
        refuse(f"An operand of type {type(odd[0]).__name__}")


def hidden_from_users(name: str) -> property:
    """An attribute that Tensors have, and that what a stand-in stands for lacks."""
    inherited = getattr(Tensor, name)

    def get(self: "StandIn") -> Any:
        if origin_of_frame(sys._getframe(1)) not in (Origin.ENGINE, Origin.COMPANION):
            raise AttributeError(name)
        return inherited.__get__(self)

    return property(get)


class StandIn(Tensor):
    """Recorded like a Tensor, but taken for an ndarray, or for a NumPy scalar.

    Whatever it cannot do as they would ends the rehearsal. It never changes an argument's array.
    """

    __slots__ = ()
    _is_plain = True

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For isinstance. To the engine every stand-in is an ndarray, and to others what it is."""
        if package_of(sys._getframe(1).f_globals.get("__name__")) == _ENGINE:
            return np.ndarray
        return type(self) if Hooks.should_defer() else type(real(self))

    def _stands_for(self) -> Any:
        return self._array[()] if self._is_scalar else self._array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if Hooks.should_defer():
            return np.array(None)
        how = "Conversion to an ndarray (for `table[index]`, make the table a Tensor)"
        return np.array(self._export(how, ""), dtype, copy=copy)

    def __getattr__(self, name: str) -> Any:
        if name in ("_array", "_node"):
            derive_again(self)
            return object.__getattribute__(self, name)
        if name.startswith("_") or not hasattr(type(real(self)), name):
            raise AttributeError(f"{type(real(self)).__name__!r} object has no attribute {name!r}")
        refuse(f"ndarray.{name}")

    def __hash__(self) -> int:
        return hash(self._read("Use as a key")[()])

    def _begin_update(self) -> None:
        transcriber: Any = current_mode().observers[0]
        if transcriber.is_external(base_of(self)):
            refuse("Writing into an array argument")
        super()._begin_update()

    def _update(self, ufunc: np.ufunc, other: Any) -> Any:
        _require_ordinary([other])
        if not self._is_scalar and isinstance(other, Tensor) and not other._is_plain:
            if other.requires_grad:
                refuse("Writing a Tensor that needs a gradient into a plain array")
            other = to_plain(other)
        return super()._update(ufunc, other)

    def _copied(self, copy_state: Any) -> Tensor:
        return self if self._is_scalar else self.copy()

    def __repr__(self) -> str:
        refuse("Text made from an array")

    def __format__(self, spec: str) -> str:
        refuse("Text made from an array")

    def __reduce_ex__(self, protocol: Any) -> Any:
        refuse("Pickling")


_COMMON.add(StandIn)
for _name in (*_OPERATORS.split(), "lt", "le", "gt", "ge", "eq", "ne", "getitem"):
    for _method in {f"__{_name}__", f"__r{_name}__"}.intersection(dir(Tensor)):
        setattr(StandIn, _method, _as_numpy_would(_method))
for _name in ("__array_ufunc__", "__array_function__"):
    setattr(StandIn, _name, _as_numpy_would(_name))
for _name in set(dir(Tensor)) - set(dir(np.ndarray)):
    if not _name.startswith("_"):
        setattr(StandIn, _name, hidden_from_users(_name))


def make_plain(tensor: Tensor, kind: type[StandIn] = StandIn) -> Tensor:
    """Turn the very object into a stand-in."""
    _set_class(tensor, kind)
    return tensor


def stand_in(array: Any) -> Tensor:
    """The transcriber must not learn `array` itself, which the function may also reach by name."""
    is_array = isinstance(array, np.ndarray)
    own = np.asarray(array).view() if is_array else np.array(array)
    return make_plain(wrap(own, None, is_scalar=not is_array))


def real(value: Any) -> Any:
    """What a stand-in of any kind stands for, and anything else as it is."""
    return value._stands_for() if hasattr(type(value), "_stands_for") else value
