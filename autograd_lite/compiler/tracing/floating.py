"""NumPy's floating-point warnings, which native code cannot give.

Each comes with an infinity or a NaN. So the program checks for those, and where it finds one, the
function itself runs, and warns. Most operations pass them on, and few checks are needed.
"""

import warnings
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

import numpy as np
from numpy._core import _ufunc_config

from ...core import Primitive
from ...ops.elementwise import cast
from ...ops.products import matmul
from ...ops.reductions import reduce_sum
from ...ops.shapes import broadcast, concatenate, reshape, transpose
from ...ops.values import verify
from ...transforms.trace import array_of
from ..program.operations import Value, constant

# A new object whenever the settings are changed, and far quicker to get than np.geterr().
current_settings: Callable[[], object] = vars(_ufunc_config)["_extobj_contextvar"].get

_FALLIBLE = """divide reciprocal floor_divide remainder fmod power float_power sqrt exp exp2 expm1
    sinh cosh log log2 log10 log1p arcsin arccos arccosh arctanh"""
_MAY_WARN = frozenset([getattr(np, name) for name in _FALLIBLE.split()])
_PASSING_ON = frozenset(
    [np.add, np.subtract, np.multiply, np.negative, np.absolute, np.square, np.sqrt, np.log]
    + [x.forward for x in (reduce_sum, matmul, reshape, transpose, broadcast, concatenate)]
)
_IS_FINITE, _BOOL = Primitive("isfinite", np.isfinite), np.dtype(bool)
_DIFFERS = Primitive("not_equal", np.not_equal)
_DIVIDING = (np.floor_divide, np.remainder, np.fmod)


def _condition_for_quiet(value: Value) -> Value:
    """A condition that fails where NumPy warns. An integer result does not show it itself."""
    if value.dtype.kind not in "iu":
        return Value(value.shape, _BOOL, _IS_FINITE, (value,))
    if value.primitive is cast:
        return Value(value.shape, _BOOL, _IS_FINITE, value.args)
    return Value(value.args[1].shape, _BOOL, _DIFFERS, (value.args[1], constant(0)))


def may_warn_later(value: Value, args: Sequence[Any], result: Any) -> bool:
    """Whether NumPy has not warned of this operation, but might for other values."""
    assert value.primitive is not None
    if value.dtype.kind not in "iu":
        return value.primitive.forward in _MAY_WARN and is_finite(result._array)
    if value.primitive is cast:
        return value.args[0].dtype.kind == "f" and is_finite(array_of(args[0]))
    divides = value.primitive.forward in _DIVIDING and value.args[1].data is None
    return divides and bool(np.all(array_of(args[1])))


def with_checks(
    operations: list[Value], results: Iterable[Value], checked: Container[Value]
) -> list[Value]:
    """Check each value among `checked` that the `results` depend on."""
    needed = set(results)
    shown: set[Value] = set()  # where one that is not finite would fail a later check
    backwards = []
    for value in reversed(operations):
        if value in needed:
            needed.update(value.args)
            if value in checked and value not in shown:
                quiet = _condition_for_quiet(value)
                backwards += [required(quiet), quiet]
                shown.add(value)
        if value in shown and value.primitive is not None:
            forward = value.primitive.forward
            shown.update(value.args if forward in _PASSING_ON else ())
            shown.update(value.args[:1] if forward is np.divide else ())
        backwards.append(value)
    return backwards[::-1]


def required(condition: Value) -> Value:
    """A check that only sends the call to the function, so nobody sees its message."""
    return Value(condition.shape, _BOOL, verify, (condition,), {"message": "as recorded"})


def has_poles(value: Value) -> bool:
    """Whether it can be infinite where the function is not, as the slope of a root is at 0."""
    return value.primitive is not None and value.primitive.forward in (np.divide, np.power)


def is_finite(array: np.ndarray[Any, Any]) -> bool:
    return bool(np.isfinite(array).all())


def warnings_repeat() -> bool:
    """Whether Python would show a RuntimeWarning again, which by default it does not."""
    for action, message, category, module, _ in warnings.filters:
        if issubclass(RuntimeWarning, category):
            if action in ("always", "all"):
                return True
            if message is None and module is None:
                break
    return False
