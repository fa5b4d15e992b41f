"""Stand-ins for Python numbers that vary: a float argument, and what a loop carries.

They compute in NumPy's types. Where Python would give something else, a check fails.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...core import Primitive, Tensor, wrap
from ...ops.elementwise import where
from ...ops.values import check
from .stand_in import StandIn, hidden_from_users, make_plain, real, refuse

_LARGEST = 2**62  # which leaves room for a counter, so that it needs no check
_LARGEST_EXACT = 2**53  # in a float
_SMALL_STEP = 2**16  # by which a counter may go
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_BITWISE = ("and", "or", "xor")
_DIVISIONS = ("truediv", "floordiv", "mod")
_DIFFERS = "Python's arithmetic differs here"


class Number(StandIn):
    """A Python float, int or bool. Like one, it takes the dtype that it meets."""

    __slots__ = ()
    _is_weak = True

    def _stands_for(self) -> Any:
        return self._array.item()

    def _update(self, ufunc: np.ufunc, other: Any) -> Any:
        return NotImplemented  # so Python computes `w = w + other`

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.result_type:
            return function(*map(real, args))
        return super().__array_function__(function, types, args, kwargs)

    def __bool__(self) -> bool:
        return bool(self != 0) if _is_float(self) else super().__bool__()

    def __round__(self, digits: int | None = None) -> Any:
        refuse("Python's own rounding")

    def __pos__(self) -> Any:
        return self * 1

    def __neg__(self) -> Any:
        return make_plain(np.negative(_bool_as_int(self)), Number)

    def __abs__(self) -> Any:
        return make_plain(np.absolute(_bool_as_int(self)), Number)

    def __invert__(self) -> Any:
        return make_plain(np.invert(_bool_as_int(self)), Number)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self


def _is_float(number: object) -> bool:
    return type(number) is float or (type(number) is Number and number.dtype.kind == "f")


def _is_bool(number: object) -> bool:
    return type(number) is bool or (type(number) is Number and number.dtype.kind == "b")


def _bool_as_int(number: Any) -> Any:
    """In Python's arithmetic a bool is an int."""
    if not _is_bool(number):
        return number
    return int(number) if type(number) is bool else make_plain(number.astype(np.int64), Number)


def _check_integers(name: str, left: Any, right: Any) -> None:
    """That an int64 holds the result, and that Python neither raises nor gives a float."""
    if name in ("floordiv", "mod", "pow", "lshift", "rshift"):
        allowed = np.not_equal(right, 0) if name in _DIVISIONS else np.greater_equal(right, 0)
        if type(right) is Number or not allowed:
            check(allowed, _DIFFERS)
    counts = name in ("add", "sub") and any(
        type(x) is int and abs(x) <= _SMALL_STEP for x in (left, right)
    )
    if name in ("add", "sub", "mul", "pow", "lshift") and not counts:
        with np.errstate(all="ignore"):
            left, right = np.multiply(left, 1.0), np.multiply(right, 1.0)
            rough = left * 2**right if name == "lshift" else getattr(operator, name)(left, right)
            check(abs(rough) < float(_LARGEST), _DIFFERS)


def _check_exact(*numbers: Any) -> None:
    """Python divides ints, and compares one with a float, without rounding them first."""
    for number in numbers:
        if type(number) is Number and not _is_float(number):
            check(abs(number) <= _LARGEST_EXACT, _DIFFERS)
        elif type(number) is int and float(number) != number:
            check(False, _DIFFERS)


def _define_operator(name: str, reflected: bool) -> None:
    """Among Python's numbers it follows Python's rules, and with anything else NumPy's."""
    special = f"__{'r' * reflected}{name}__"
    inherited: Callable[[Any, Any], Tensor] = getattr(StandIn, special)

    def method(self: Number, other: Any) -> Any:
        if type(other) is complex:
            refuse("Python's complex arithmetic")
        if type(other) not in (float, int, bool, Number):
            return inherited(self, other)
        if not (name in _BITWISE and _is_bool(self) and _is_bool(other)):
            self, other = _bool_as_int(self), _bool_as_int(other)
        whole = not (_is_float(self) or _is_float(other) or name == "truediv")
        if whole:
            _check_integers(name, *((other, self) if reflected else (self, other)))
        elif name in _COMPARISONS or not (_is_float(self) or _is_float(other)):
            _check_exact(self, other)
        is_carried_int = type(other) is Number and not _is_float(other)
        with np.errstate(all="ignore"):  # Python's arithmetic never warns
            result = inherited(self, other)
        if name in _COMPARISONS and _is_float(self) and not is_carried_int:
            return bool(result)  # Python's own bool, whose value becomes a check
        if not whole and name in (*_DIVISIONS, "pow"):
            check(np.isfinite(result), _DIFFERS)
        return make_plain(result, Number)

    setattr(Number, special, method)


for _name in ("add", "sub", "mul", "pow", "lshift", "rshift", *_DIVISIONS, *_BITWISE):
    _define_operator(_name, reflected=False)
    _define_operator(_name, reflected=True)
for _name in _COMPARISONS:
    _define_operator(_name, reflected=False)
for _name in set(dir(Tensor)) - {*dir(int), *dir(float)}:
    if not _name.startswith("_"):
        setattr(Number, _name, hidden_from_users(_name))


def number_stand_in(number: float) -> Tensor:
    if isinstance(number, int) and abs(number) >= _LARGEST:
        raise OverflowError(_DIFFERS)
    return make_plain(wrap(np.array(number), None, True), Number)


def narrowed(primitive: Primitive, args: Sequence[Any], result: Tensor) -> list[Any] | None:
    """`args` with each Number in the dtype that NumPy would give it, if that is a narrower one."""
    others = [x for x in args if type(x) is not Number and hasattr(x, "dtype")]
    elementwise = isinstance(primitive.forward, np.ufunc) or primitive is where
    if not elementwise:  # it may take indices or a condition too
        others = [x for x in others if x.dtype.kind in "fc"]
    weak = [type(x) is Number and (_is_float(x) or (elementwise and not _is_bool(x))) for x in args]
    if not any(weak):
        return None
    floats = any(
        type(x) is float or (flag and _is_float(x)) for x, flag in zip(args, weak, strict=True)
    )
    dtype = np.result_type(*[x.dtype for x in others], 1.0 if floats else 1)
    dtype = np.finfo(dtype).dtype if dtype.kind in "fc" else dtype
    if dtype in (np.float64, np.int64) or (dtype.kind != "f" and result.dtype == bool):
        return None
    narrow = [x.astype(dtype) if flag else x for x, flag in zip(args, weak, strict=True)]
    for old, new in zip(args, narrow, strict=True):
        if new is not old and dtype.kind != "f":
            same_sign = np.equal(new < 0, np.less(old, 0))
            check(np.equal(new.astype(np.int64), old) & same_sign, _DIFFERS)  # or NumPy raises
    return narrow
