"""What must be true of an operation's result and operands for NumPy not to warn of it.

A condition is written once, against `apply`, and then tested on the arrays of the recording and
also put into the program as a check.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...core.operands import holds
from ...ops.elementwise import cast, detach, where
from ...ops.families import ELEMENTWISE
from ...ops.indexing import scatter_add, scatter_set
from ...ops.reductions import reduce_max, reduce_min
from ..program.errors import DIVIDE, INVALID
from ..program.operations import Value
from ..program.vocabulary import is_elementwise
from .numbers import Number
from .stand_in import StandIn

Apply = Callable[..., Any]
"""`apply(function, *operands)` calls a ufunc or `np.any`, on arrays or on a program's values."""
Condition = Callable[..., Any]
"""`condition(apply, result, *operands)` is true wherever NumPy does not warn."""


def is_true(condition: Condition, arrays: Sequence[Any]) -> bool:
    """For the result and the operands in `arrays`."""
    return holds(condition(operator.call, *arrays))


def finite_result(apply: Apply, result: Any, *_: Any) -> Any:
    return apply(np.isfinite, result)


def finite_or_nan(position: int, apply: Apply, _: Any, *operands: Any) -> Any:
    return apply(np.logical_not, apply(np.isinf, operands[position]))


def _no_infinite_result(apply: Apply, result: Any, *_: Any) -> Any:
    return apply(np.logical_not, apply(np.isinf, result))


def _no_nan_result(apply: Apply, result: Any, *_: Any) -> Any:
    return apply(np.logical_not, apply(np.isnan, result))


def _moderate(position: int, apply: Apply, result: Any, *operands: Any) -> Any:
    """An operand's finite elements are so small that a sum of their squares is finite too."""
    x = operands[position]
    bound = np.sqrt(np.finfo(result.dtype).max / np.float64(getattr(x, "size", 1) + 1))
    is_large = apply(np.greater, apply(np.absolute, x), bound)
    return apply(np.logical_or, apply(np.logical_not, is_large), apply(np.isinf, x))


def _only_from_operands(test: np.ufunc, apply: Apply, result: Any, *operands: Any) -> Any:
    """An element of the result is infinite, or NaN, only where that of an operand was."""
    is_absent = apply(np.logical_not, apply(test, result))
    found = [apply(test, x) for x in operands]
    return functools.reduce(functools.partial(apply, np.logical_or), found, is_absent)


def _no_nan_beside_infinity(apply: Apply, result: Any, *operands: Any) -> Any:
    infinite = [apply(np.any, apply(np.isinf, x)) for x in operands]
    has_infinity = functools.reduce(functools.partial(apply, np.logical_or), infinite)
    return apply(np.logical_not, apply(np.logical_and, apply(np.isnan, result), has_infinity))


def _nonzero_divisor(apply: Apply, _: Any, *operands: Any) -> Any:
    return apply(np.not_equal, operands[-1], 0)


def _never(comparison: np.ufunc, bound: float) -> Condition:
    """Put this way round, it lets a missing value pass."""
    return lambda apply, _, x: apply(np.logical_not, apply(comparison, x, bound))


def _fits(apply: Apply, result: Any, number: Any) -> Any:
    """NumPy casts to a short integer by way of an int32."""
    limits = np.iinfo(result.dtype if result.dtype.itemsize >= 4 else np.int32)
    above = apply(np.greater, number, np.float64(limits.min - 1))
    return apply(np.logical_and, above, apply(np.less, number, np.float64(limits.max + 1)))


def _does_not_wrap(ufunc: np.ufunc, apply: Apply, result: Any, *operands: Any) -> Any:
    """An integer that wraps round lands far from the same result in floats."""
    unwrapped = apply(ufunc, *[apply(np.multiply, x, np.float64(1)) for x in operands])
    distance = apply(np.absolute, apply(np.subtract, unwrapped, result))
    return apply(np.less, distance, 2.0 ** (8 * result.dtype.itemsize - 1))


_DIVIDING = (np.divide, np.reciprocal, np.floor_divide, np.remainder, np.fmod)
_WRAPPING = (np.add, np.subtract, np.multiply, np.negative, np.absolute)
_DOMAINS: dict[object, Condition | None] = {  # each with a quick test, if there is one
    **dict.fromkeys(_DIVIDING, _nonzero_divisor),
    **dict.fromkeys((np.log, np.log2, np.log10), _never(np.less_equal, 0)),
    **dict.fromkeys((np.power, np.float_power, np.arcsin, np.arccos, np.arccosh, np.arctanh)),
    **dict.fromkeys((np.logaddexp, np.logaddexp2), _no_nan_result),  # which warn of any NaN
    np.log1p: _never(np.less_equal, -1),
    np.sqrt: _never(np.less, 0),
}
_NEVER_OVERFLOWING = frozenset(
    [np.negative, np.positive, np.absolute, np.fabs, np.sign, np.copysign, np.conjugate, np.tanh]
    + [np.maximum, np.minimum, np.fmax, np.fmin, np.floor, np.ceil, np.rint, np.trunc]
    + [np.sqrt, np.log, np.log2, np.log10, np.log1p, np.arcsin, np.arccos]
    + [x.forward for x in (where, detach, scatter_set, reduce_max, reduce_min)]
)


def forward_of(value: Value) -> Any:
    return value.primitive and value.primitive.forward


def float_operands(value: Value) -> list[int]:
    return [position for position, x in enumerate(value.args) if x.dtype.kind in "fc"]


def is_arithmetic(value: Value) -> bool:
    """Whether it may overflow, or make a NaN of an infinity as `inf - inf` does."""
    forward = forward_of(value)
    if value.dtype.kind not in "fc" or value.primitive is None:
        return False
    if value.primitive is cast:
        return not np.can_cast(value.args[0].dtype, value.dtype)
    if forward is np.add and np.sqrt in map(forward_of, value.args):
        return False  # a root is too small to make any sum overflow, as in Adam's divisor
    moves = value.primitive.rearranges and value.primitive is not scatter_add
    return not moves and forward not in _NEVER_OVERFLOWING


def for_integers(value: Value, args: Sequence[Any], heeded: int) -> Condition | None:
    forward = forward_of(value)
    if forward in _WRAPPING:
        return functools.partial(_does_not_wrap, forward) if _are_numpy_scalars(args) else None
    if value.primitive is cast:
        return _fits if value.args[0].dtype.kind == "f" and heeded & INVALID else None
    divides = forward in _DIVIDING and not _is_safe_by_its_constant(value)
    return _nonzero_divisor if divides and heeded & DIVIDE else None


def within_domain(value: Value, heeded: int, arrays: Sequence[Any]) -> list[Condition]:
    """Against such errors as `log(0)` and `sqrt(-1)`."""
    forward = forward_of(value)
    if forward not in _DOMAINS or _is_safe_by_its_constant(value):
        return []
    quick = _DOMAINS[forward] if value.dtype.kind == "f" else None
    if quick and heeded & DIVIDE and heeded & INVALID and is_true(quick, arrays):
        return [quick]
    tests = [test for error, test in [(DIVIDE, np.isinf), (INVALID, np.isnan)] if heeded & error]
    return [functools.partial(_only_from_operands, test) for test in tests]


def no_new_infinity(value: Value, arrays: Sequence[Any]) -> list[Condition]:
    """Against an overflow. NaN and infinities in the data pass."""
    if _is_elementwise(value):
        return [functools.partial(_only_from_operands, np.isinf)]
    moderate: list[Condition] = [functools.partial(_moderate, i) for i in float_operands(value)]
    return moderate if all(is_true(x, arrays) for x in moderate) else [_no_infinite_result]


def no_new_nan(value: Value) -> Condition:
    """Against `inf - inf` and its kin. NaN and infinities in the data pass."""
    if _is_elementwise(value):
        return functools.partial(_only_from_operands, np.isnan)
    return _no_nan_beside_infinity


def _is_elementwise(value: Value) -> bool:
    is_declared = value.primitive is not None and value.primitive.family is ELEMENTWISE
    return is_declared or is_elementwise(value)


def _are_numpy_scalars(args: Sequence[Any]) -> bool:
    """Arrays and Tensors wrap round in silence, and Python's own integers never do."""
    are_scalars = all(
        isinstance(x, int | np.integer) or (type(x) in (StandIn, Number) and x._is_scalar)
        for x in args
    )
    return are_scalars and not all(type(x) in (Number, int) for x in args)


def _is_safe_by_its_constant(value: Value) -> bool:
    """As `x / 3` and `x**2` are, which can only overflow."""
    last = value.args[-1].data
    if last is None or forward_of(value) is not np.power:
        return last is not None and forward_of(value) in _DIVIDING
    return np.size(last) == 1 and last in range(64)
