"""Stand-ins for Python values that differ from call to call: floats, and what is never used."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from ...core import Primitive, Tensor, wrap
from ...ops.values import check
from .stand_in import StandIn, make_plain, real, refuse

_NUMBERS = (float, int, bool)
_MAY_RAISE = ("truediv", "floordiv", "mod", "pow")  # where NumPy would give an infinity or a NaN


class Float(StandIn):
    """A Python float as an input of the program. Like one, it takes the dtype that it meets."""

    __slots__ = ()
    _is_weak = True

    def _stands_for(self) -> float:
        return float(self._array)

    def _update(self, ufunc: np.ufunc, other: Any) -> Any:
        return NotImplemented  # so Python computes `w = w + other`

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __round__(self, digits: int | None = None) -> Any:
        refuse("Python's own rounding")

    def __neg__(self) -> Any:
        return make_plain(super().__neg__(), Float)

    def __abs__(self) -> Any:
        return make_plain(super().__abs__(), Float)


def _among_python_numbers(name: str, finish: Callable[[Tensor], Any]) -> None:
    inherited = getattr(StandIn, name)

    def method(self: Float, other: Any) -> Any:
        result = inherited(self, other)
        return finish(result) if type(other) in (*_NUMBERS, Float) else result

    setattr(Float, name, method)


def _as_float(result: Tensor) -> Tensor:
    return make_plain(result, Float)


def _as_finite_float(result: Tensor) -> Tensor:
    check(np.isfinite(result), "Python's arithmetic raises here")
    return _as_float(result)


for _name in ("add", "sub", "mul", *_MAY_RAISE):
    for _side in ("", "r"):
        _among_python_numbers(
            f"__{_side}{_name}__", _as_finite_float if _name in _MAY_RAISE else _as_float
        )
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    _among_python_numbers(f"__{_name}__", operator.truth)


def float_stand_in(number: float) -> Tensor:
    return make_plain(wrap(np.array(number), None, True), Float)


def narrowed(primitive: Primitive, args: Sequence[Any]) -> list[Any] | None:
    """`args` with each Float in the dtype that NumPy would give it, if that is not float64."""
    others = [x for x in args if type(x) is not Float and hasattr(x, "dtype")]
    if not isinstance(primitive.forward, np.ufunc):  # it may take indices or a condition too
        others = [x for x in others if x.dtype.kind in "fc"]
    dtype = np.finfo(np.result_type(*[x.dtype for x in others], 1.0)).dtype
    if dtype == np.float64:
        return None
    return [x.astype(dtype) if type(x) is Float else x for x in args]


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

    def _use(self, *_: Any, **__: Any) -> NoReturn:
        self.was_used = True
        refuse("A use of an argument that keeps changing")

    __getattr__ = _use


for _name in {*dir(int), *dir(str), *dir(np.ndarray), "__bytes__", "__fspath__"}:
    _kept = "class new init getattribute setattr delattr doc module init_subclass subclasshook"
    if _name[:2] == "__" and _name.strip("_") not in _kept.split() and "array" not in _name:
        setattr(Unused, _name, Unused._use)
