"""NumPy's floating-point warnings, which native code cannot give.

Each comes with an infinity or a NaN. So the program checks for those, and where it finds one, the
function itself runs, and warns. Most operations pass them on, and few checks are needed.
"""

import warnings
from collections.abc import Callable, Container, Iterable
from typing import Any

import numpy as np
from numpy._core import _ufunc_config

from ...core import Primitive
from ...ops.products import matmul
from ...ops.reductions import reduce_sum
from ...ops.shapes import broadcast, concatenate, reshape, transpose
from ...ops.values import verify
from ..program.operations import Value

# A new object whenever the settings are changed, and far quicker to get than np.geterr().
current_settings: Callable[[], object] = vars(_ufunc_config)["_extobj_contextvar"].get

_FALLIBLE = """divide reciprocal floor_divide remainder fmod power float_power sqrt exp exp2 expm1
    sinh cosh log log2 log10 log1p arcsin arccos arccosh arctanh"""
FALLIBLE = frozenset([getattr(np, name) for name in _FALLIBLE.split()])
_PASSING_ON = frozenset(
    [np.add, np.subtract, np.multiply, np.negative, np.absolute, np.square, np.sqrt, np.log]
    + [x.forward for x in (reduce_sum, matmul, reshape, transpose, broadcast, concatenate)]
)
_IS_FINITE, _BOOL = Primitive("isfinite", np.isfinite), np.dtype(bool)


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
                finite = Value(value.shape, _BOOL, _IS_FINITE, (value,))
                backwards += [required(finite), finite]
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
