"""Makes a program stop where NumPy may warn. Then the function itself runs, and gives the warning.

The processor's flags show an overflow at no cost. Checks in the program find the other errors, and
few are needed, since most operations pass an infinity or a NaN on to the results.

Checks come before writes, so one on a large update would cost a copy of the state. There the flags
are read afterwards. They also go up for an error that the function ignores, and such a function
gets a `careful` program, which has checks for everything.
"""

import operator
from collections.abc import Collection, Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...ops.products import matmul
from ...ops.reductions import reduce_sum
from ...ops.shapes import broadcast, concatenate, reshape, transpose
from ...ops.values import verify
from ...transforms.trace import array_of
from ..program.errors import DIVIDE, INVALID, OVERFLOW
from ..program.operations import Program, Value, constant
from ..program.vocabulary import primitive_for
from . import floating
from .floating import ARITHMETIC, EXPONENTIAL, Apply, Condition, forward_of

_PASSING_ON = frozenset(
    [np.add, np.subtract, np.multiply, np.negative, np.absolute, np.square, np.sqrt, np.log]
    + [x.forward for x in (reduce_sum, matmul, reshape, transpose, broadcast, concatenate)]
)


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

    def note(self, value: Value, args: Sequence[Any], result: Any, heeded: int) -> None:
        if condition := floating.condition_of(value, args, heeded):
            if floating.holds(condition(operator.call, result._array, *map(array_of, args))):
                self._conditions[value] = condition
            elif value.dtype.kind in "iu":  # a stand-in for a scalar wraps round in silence
                self.met.append("an error of integers")
        is_risk = heeded & OVERFLOW and floating.may_overflow(value)
        if is_risk and (not self.careful or floating.is_finite(result._array)):
            self._may_overflow.add(value)

    def checked(
        self, program: Program, finite: Collection[Value] = (), updates: Updates | None = None
    ) -> tuple[list[Value], int]:
        """The operations with checks among them, and the errors that are left to the flags.

        The values in `finite` are checked in any case.
        """
        # What is sure to be computed before anything is written, and what the updates need.
        early = set() if updates else set(program.outputs)
        late = set(updates.values if updates else ())
        # Where an infinity or a NaN would fail a later check, and where it would be in the updates.
        shown, shown_late = set[Value](), set(late)
        backwards, errors = list[Value](), OVERFLOW
        for value in reversed(program.operations):
            forward, conditions = forward_of(value), [self._conditions.get(value)]
            in_update = updates and value in updates.steps and value in shown_late
            if conditions[0] and in_update and _raises_flags(value):
                conditions, errors = [], OVERFLOW | DIVIDE | INVALID
            flagged = value in early or value in (shown_late if forward in EXPONENTIAL else late)
            if value in finite or (self.careful and value in self._may_overflow):
                conditions = [_is_finite]
            elif value in self._may_overflow and not flagged:
                conditions.append(_is_computed)
            for condition in filter(None, conditions) if value not in shown else ():
                check = _check(condition, value)
                backwards += reversed(check)
                early.update([arg for part in check for arg in part.args])
                shown.update([value] if condition is _is_finite else ())
            backwards.append(value)

            if value in early or value.primitive is verify:
                early.update(value.args)
            if value in late:
                late.update(value.args)
            if value in shown and (forward is np.divide or forward in _PASSING_ON):
                shown.update(_floats(value.args[:1] if forward is np.divide else value.args))
            if value in shown_late and (forward in _PASSING_ON or forward in ARITHMETIC):
                shown_late.update(_floats(value.args))
        return backwards[::-1], errors


def _is_finite(apply: Apply, result: Any, *_: Any) -> Any:
    return apply(np.isfinite, result)


def _is_computed(apply: Apply, result: Any, *_: Any) -> Any:
    """All but never false. It makes sure that the operation runs in time to raise its flag."""
    unlikely = np.finfo(result.dtype).max / np.float16(np.pi)
    return apply(np.not_equal, apply(np.absolute, result), unlikely)


def _floats(values: Sequence[Value]) -> list[Value]:
    return [value for value in values if value.dtype.kind in "fc"]


def _raises_flags(value: Value) -> bool:
    """The processor or the C library computes it, and no polynomial with its own special cases."""
    if forward_of(value) is np.power:
        return value.size == 1 or np.array_equal(value.args[1].data, 0.5)
    return forward_of(value) in (np.divide, np.reciprocal, np.sqrt)


def _check(condition: Condition, value: Value) -> list[Value]:
    """The operations that require `condition` of `value`."""
    made: list[Value] = []

    def apply(ufunc: np.ufunc, *operands: Any) -> Value:
        arrays = [np.asarray(x) if isinstance(x, np.generic) else x for x in operands]
        args = tuple([x if isinstance(x, Value) else constant(x) for x in arrays])
        kinds = [type(x.data) if type(x.data) in (int, float) else x.dtype for x in args]
        shape = np.broadcast_shapes(*[x.shape for x in args]) if args[1:] else args[0].shape
        dtype = ufunc.resolve_dtypes((*kinds, None))[-1]
        made.append(Value(shape, dtype, primitive_for(ufunc), args))
        return made[-1]

    last = required(condition(apply, value, *value.args))
    return [*made, last]


def required(condition: Value) -> Value:
    """A check that only sends the call to the function, so nobody sees its message."""
    return Value(condition.shape, condition.dtype, verify, (condition,), {"message": "as recorded"})
