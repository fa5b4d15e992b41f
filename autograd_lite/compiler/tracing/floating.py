"""NumPy's floating-point warnings. Where one may be due, the function itself runs, and gives it.

The processor's flags show an overflow for nothing. Checks in the program find the other errors,
and few are needed, since most operations pass an infinity or a NaN on to the results.

A check on a large update would cost a copy of the state, so there the flags are read afterwards.
They can also go up for an error that the function ignores. Then it gets a `careful` program, which
has checks for everything.
"""

import cmath
import functools
import operator
import warnings
from collections.abc import Callable, Collection, Container, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy._core import _ufunc_config

from ...core import Primitive
from ...ops.elementwise import cast
from ...ops.families import ELEMENTWISE
from ...ops.products import matmul
from ...ops.reductions import reduce_prod, reduce_sum
from ...ops.scans import running_product, running_sum
from ...ops.shapes import broadcast, concatenate, reshape, transpose
from ...ops.values import verify
from ...transforms.trace import array_of
from ..program.errors import DIVIDE, INVALID, OVERFLOW
from ..program.operations import Program, Value, constant
from .numbers import Number
from .stand_in import StandIn

# A new object whenever the settings are changed, and far quicker to get than np.geterr().
current_settings: Callable[[], object] = vars(_ufunc_config)["_extobj_contextvar"].get

Apply = Callable[..., Any]
"""`apply(ufunc, *operands)`, on arrays now or on the values of a program."""
Condition = Callable[..., Any]
"""`condition(apply, result, *operands)` is true wherever NumPy does not warn."""


def _finite(apply: Apply, result: Any, *_: Any) -> Any:
    return apply(np.isfinite, result)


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
_OF_FLOATS: dict[object, Condition] = {
    **dict.fromkeys(_DIVIDING, _nonzero_divisor),
    **dict.fromkeys((np.log, np.log2, np.log10), _never(np.less_equal, 0)),
    **dict.fromkeys((np.power, np.float_power), _finite),
    **dict.fromkeys((np.arcsin, np.arccos, np.arccosh, np.arctanh), _finite),
    np.log1p: _never(np.less_equal, -1),
    np.sqrt: _never(np.less, 0),
}
_OF_INTEGER_SCALARS: dict[object, Condition] = {
    ufunc: functools.partial(_does_not_wrap, ufunc)
    for ufunc in (np.add, np.subtract, np.multiply, np.negative, np.absolute)
}
_EXPONENTIAL = frozenset({np.exp, np.exp2, np.expm1, np.sinh, np.cosh})
_ARITHMETIC = frozenset(
    [np.add, np.subtract, np.multiply, np.square, np.divide, np.reciprocal, np.power]
    + [x.forward for x in (cast, matmul, reduce_sum, reduce_prod, running_sum, running_product)]
)
_GROWING = _ARITHMETIC | _EXPONENTIAL
_PASSING_ON = frozenset(
    [np.add, np.subtract, np.multiply, np.negative, np.absolute, np.square, np.sqrt, np.log]
    + [x.forward for x in (reduce_sum, matmul, reshape, transpose, broadcast, concatenate)]
)


def _forward(value: Value) -> object:
    return value.primitive and value.primitive.forward


def _is_whole_power(value: Value) -> bool:
    """As in `x**2`, which can only overflow."""
    exponent = value.args[-1].data if _forward(value) is np.power else None
    return exponent is not None and np.size(exponent) == 1 and exponent in range(64)


def _may_overflow(value: Value) -> bool:
    if value.dtype.kind not in "fc" or value.primitive is None:
        return False
    if value.primitive is cast:
        return not np.can_cast(value.args[0].dtype, value.dtype)
    return value.primitive.composite or value.primitive.forward in _GROWING


def _condition_of(value: Value, args: Sequence[Any]) -> Condition | None:
    """For an operation with errors besides the overflow of a float."""
    forward, kind = _forward(value), value.dtype.kind
    if forward in _DIVIDING and value.args[-1].data is not None:
        return None
    if kind in "fc":
        condition = None if _is_whole_power(value) else _OF_FLOATS.get(forward)
        return condition and (condition if kind == "f" else _finite)
    if value.primitive is cast:
        return _fits if kind in "iu" and value.args[0].dtype.kind == "f" else None
    if forward in _DIVIDING:
        return _nonzero_divisor
    tensors = [x for x in args if not isinstance(x, int | np.integer)]
    are_scalars = all(type(x) in (StandIn, Number) and x._is_scalar for x in tensors)
    is_numpys = are_scalars and not all(type(x) in (Number, int) for x in args)
    return _OF_INTEGER_SCALARS.get(forward) if kind in "iu" and is_numpys else None


class Errors(list[str]):
    """Those that NumPy has met, and would have warned of. It is the `call` of an `np.errstate`."""

    def __call__(self, error: str, flags: int) -> None:
        self.append(error)


class Updates(NamedTuple):
    """New state that is examined only once it is written."""

    values: Collection[Value]
    steps: Container[Value]  # the operations since backward, which make it from the gradients


class Risks:
    """The operations of a recording that NumPy has not warned of, but might for other values."""

    def __init__(self, careful: bool) -> None:
        self.careful = careful
        self.met = Errors()
        self._conditions: dict[Value, Condition] = {}
        self._may_overflow: set[Value] = set()

    def note(self, value: Value, args: Sequence[Any], result: Any) -> None:
        condition = _condition_of(value, args)
        if condition and _holds(condition(operator.call, result._array, *map(array_of, args))):
            self._conditions[value] = condition
        elif condition and value.dtype.kind in "iu":  # a stand-in for a scalar wraps in silence
            self.met.append("an error of integers")
        if _may_overflow(value) and is_finite(result._array):
            self._may_overflow.add(value)

    def checked(
        self,
        program: Program,
        finite: Collection[Value] = (),
        updates: Updates | None = None,
    ) -> tuple[list[Value], int]:
        """The operations with checks among them, and the errors that are left to the flags.

        The values in `finite` are checked in any case.
        """
        early = set() if updates else set(program.outputs)  # computed before anything is written
        late = set(updates.values if updates else ())
        shown, shown_late = set[Value](), set(late)  # where an infinity or a NaN would be seen
        backwards, errors = list[Value](), OVERFLOW
        for value in reversed(program.operations):
            forward, condition = _forward(value), self._conditions.get(value)
            in_update = updates and value in updates.steps and value in shown_late
            if condition and in_update and _raises_flags(value):
                condition, errors = None, OVERFLOW | DIVIDE | INVALID
            flagged = value in early or value in (shown_late if forward in _EXPONENTIAL else late)
            if value in finite or (value in self._may_overflow and (self.careful or not flagged)):
                condition = _finite
            if condition and value not in shown:
                check = _check(condition, value)
                backwards += reversed(check)
                early.update([arg for part in check for arg in part.args])
                shown.update([value] if condition is _finite else ())
            if value in early or value.primitive is verify:
                early.update(value.args)
            if value in late:
                late.update(value.args)
            if value in shown and (forward is np.divide or forward in _PASSING_ON):
                shown.update(_floats(value.args[:1] if forward is np.divide else value.args))
            if value in shown_late and (forward in _PASSING_ON or forward in _ARITHMETIC):
                shown_late.update(_floats(value.args))
            backwards.append(value)
        return backwards[::-1], errors


def _floats(values: Sequence[Value]) -> list[Value]:
    return [value for value in values if value.dtype.kind in "fc"]


def _raises_flags(value: Value) -> bool:
    """The processor or the C library computes it, and no polynomial with its own special cases."""
    if _forward(value) is np.power:
        return value.size == 1 or np.array_equal(value.args[1].data, 0.5)
    return _forward(value) in (np.divide, np.reciprocal, np.sqrt)


def _check(condition: Condition, value: Value) -> list[Value]:
    """The operations that require `condition` of `value`."""
    made: list[Value] = []

    def apply(ufunc: np.ufunc, *operands: Any) -> Value:
        args = tuple([x if isinstance(x, Value) else constant(_as_data(x)) for x in operands])
        kinds = [type(x.data) if type(x.data) in (int, float) else x.dtype for x in args]
        shape = np.broadcast_shapes(*[x.shape for x in args]) if args[1:] else args[0].shape
        made.append(Value(shape, ufunc.resolve_dtypes((*kinds, None))[-1], _primitive(ufunc), args))
        return made[-1]

    last = required(condition(apply, value, *value.args))
    return [*made, last]


def _as_data(number: Any) -> Any:
    return np.asarray(number) if isinstance(number, np.generic) else number


@functools.cache
def _primitive(ufunc: np.ufunc) -> Primitive:
    return Primitive(ufunc.__name__, ufunc, family=ELEMENTWISE)


def required(condition: Value) -> Value:
    """A check that only sends the call to the function, so nobody sees its message."""
    return Value(condition.shape, condition.dtype, verify, (condition,), {"message": "as recorded"})


def is_finite(array: np.ndarray[Any, Any]) -> bool:
    return _holds(np.isfinite(array)) if array.ndim else cmath.isfinite(array.item())


def _holds(condition: Any) -> bool:
    """`condition.all()`, which takes three times as long on a small array."""
    return bool(np.count_nonzero(condition) == condition.size)


def warnings_repeat() -> bool:
    """Whether Python would show a RuntimeWarning again, which by default it does not."""
    for action, message, category, module, _ in warnings.filters:
        if issubclass(RuntimeWarning, category):
            if action in ("always", "all"):
                return True
            if message is None and module is None:
                break
    return False
