"""Makes a program stop where NumPy may warn. Then the function itself runs, and gives the warning.

The processor's flags show an overflow, or `inf - inf`, at no cost. Checks in the program find the
other errors, and few are needed, since most operations pass an infinity or a NaN on to the results.

Checks come before writes, so one on a large update would cost a copy of the state. An operation
may therefore run after the writes have begun, if its errors are sure to show in the new state.

A flag also goes up for an error that the function ignores, and for a comparison with NaN. The next
program then distrusts that flag and has checks in its place. Such a program is called careful.
"""

import functools
from collections.abc import Collection, Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.tensor import array_of
from ...ops.elementwise import cast
from ...ops.indexing import scatter_add
from ...ops.products import matmul
from ...ops.reductions import reduce_any, reduce_sum
from ...ops.shapes import broadcast, concatenate, reshape, transpose
from ...ops.values import verify
from ..program.errors import DIVIDE, INVALID, OVERFLOW
from ..program.nested import Loop, nested_in
from ..program.operations import Program, Value, constant, pick
from ..program.vocabulary import is_understood, primitive_for
from . import conditions
from .conditions import Apply, Condition, finite_result, forward_of, is_true

FLAGGED = OVERFLOW | INVALID
"""The errors that are left to the processor's flags."""
# An infinity or a NaN in any operand of these leaves one in the result.
_PASSING_ON = frozenset(
    [np.add, np.subtract, np.multiply, np.negative, np.absolute, np.square, np.sqrt, np.log]
    + [x.forward for x in (cast, reduce_sum, matmul, reshape, transpose, broadcast, concatenate)]
)


class Errors:
    """Those that NumPy has met, and would have warned of. It is the `call` of an `np.errstate`."""

    bits = 0
    in_integers = False

    def __call__(self, error: str, flags: int) -> None:
        self.bits |= flags


class Updates(NamedTuple):
    """New state that is examined only once it is written."""

    values: Collection[Value]
    steps: Container[Value]  # the operations since backward, which make it from the gradients


class Risks:
    """The operations of a recording that NumPy has not warned of, but might for other values."""

    def __init__(self, distrusted: int) -> None:
        self.distrusted = distrusted  # the errors whose flags have gone up for no reason
        self.is_one_step = False  # of a loop, whose later rows may hold NaN or infinities
        self.met = Errors()
        self._conditions: dict[Value, list[Condition]] = {}
        self._left_to_flags: set[Value] = set()
        self._never_infinite: set[Value] = set()

    def note(self, value: Value, args: Sequence[Any], result: Any, heeded: int) -> None:
        """Choose its conditions. One that fails now is dropped, since NumPy warns only once."""
        arrays = [result._array, *map(array_of, args)]
        wanted: list[Condition] = []
        if value.dtype.kind in "iu" and (fits := conditions.for_integers(value, args, heeded)):
            wanted = [fits]
            # NumPy has not seen this error, since a stand-in for a scalar wraps round in silence.
            self.met.in_integers |= not is_true(fits, arrays)
        elif value.dtype.kind in "fc":
            wanted = conditions.within_domain(value, heeded, arrays)
            if heeded & self.distrusted:
                wanted = self._in_place_of_flags(value, heeded, arrays, wanted)
            if heeded & FLAGGED & ~self.distrusted and conditions.is_arithmetic(value):
                self._left_to_flags.add(value)
        if wanted:
            self._conditions[value] = [x for x in wanted if is_true(x, arrays)]

    def _in_place_of_flags(
        self, value: Value, heeded: int, arrays: Sequence[Any], for_domain: list[Condition]
    ) -> list[Condition]:
        """The cheapest conditions that do the work of the distrusted flags."""
        errors = heeded & self.distrusted if conditions.is_arithmetic(value) else 0
        # A loop must not read a whole table at each step, so only the terms added are checked.
        if forward_of(value) is np.add and scatter_add in [x.primitive for x in value.args]:
            return []
        is_table = value.primitive is scatter_add
        is_typical = is_table or not (self.is_one_step and self.distrusted & INVALID)
        stays_finite = errors & OVERFLOW and heeded & INVALID and is_typical and not is_table
        if stays_finite and is_true(finite_result, arrays):
            self._never_infinite.add(value)
            return [finite_result]

        # If no infinity comes in, none can become a NaN. Most operands are known to hold none.
        on_operands: list[Condition] = [
            functools.partial(conditions.finite_or_nan, position)
            for position in conditions.float_operands(value)
            if not self._is_never_infinite(value.args[position])
        ]
        against_nan: list[Condition] = []
        if errors & INVALID:
            will_do = is_typical and all(is_true(x, arrays) for x in on_operands)
            against_nan = on_operands if will_do else [conditions.no_new_nan(value)]
        none_comes_in = against_nan == on_operands
        none_is_made = heeded == FLAGGED | DIVIDE and is_understood(value)
        if none_comes_in and none_is_made and not np.isinf(arrays[0]).any():
            self._never_infinite.add(value)
        against_infinity = conditions.no_new_infinity(value, arrays) if errors & OVERFLOW else []
        return for_domain + against_nan + against_infinity

    def _is_never_infinite(self, value: Value) -> bool:
        if value.data is None:
            return value in self._never_infinite
        return not np.isinf(value.data).any()

    def note_several(self, results: Sequence[Value], heeded: int) -> None:
        """A loop must run before the writes, and with all its carries, even if none is used."""
        loop = nested_in(results[0].args[0])
        if isinstance(loop, Loop) and heeded & FLAGGED & ~self.distrusted:
            self._left_to_flags.update(x for x in results[: loop.carries] if x.dtype.kind in "fc")

    def checked(
        self, program: Program, finite: Collection[Value] = (), updates: Updates | None = None
    ) -> tuple[list[Value], int]:
        """The operations with checks among them, and the errors that are left to the flags.

        The values in `finite` are checked in any case.
        """
        # The pass goes backwards, so all the uses of a value have been seen when it gets there.
        early = set() if updates else set(program.outputs)  # sure to run before any write
        # The values in which an infinity or a NaN would fail a check, or end up in the new state.
        fails_check, spoils_state = set[Value](), set(updates.values if updates else ())
        divisors = set[Value]()  # through which only a NaN would end up there
        backwards, errors = list[Value](), FLAGGED
        for value in reversed(program.operations):
            forward, wanted = forward_of(value), self._conditions.get(value, [])
            # A root's only error is a NaN, and Adam has one in its divisor.
            shows_later = value in spoils_state or (forward is np.sqrt and value in divisors)
            shows_later = shows_later and value.primitive is not pick
            is_update = updates and value in updates.steps
            if wanted and is_update and shows_later and _has_own_flags(value):
                wanted, errors = [], FLAGGED | DIVIDE
            if value in finite:
                wanted = [finite_result]
            elif value in self._left_to_flags and not (value in early or shows_later):
                wanted = [*wanted, _is_computed]
            for condition in wanted if value not in fails_check else ():
                check = _check(condition, value)
                backwards += reversed(check)
                early.update([arg for part in check for arg in part.args])
                fails_check.update([value] if condition is finite_result else ())
            backwards.append(value)

            if value in early or value.primitive is verify:
                early.update(value.args)
            for values in (fails_check, spoils_state, divisors):
                if value in values:
                    values.update(_passed_on(value))
            if forward is np.divide and value in spoils_state:
                divisors.add(value.args[1])
        return backwards[::-1], errors & ~self.distrusted


def _is_computed(apply: Apply, result: Any, *_: Any) -> Any:
    """A check that data does not fail. It makes the operation run in time to raise its flag."""
    unlikely = np.finfo(result.dtype).max / np.float16(np.pi)
    return apply(np.not_equal, apply(np.absolute, result), unlikely)


def _passed_on(value: Value) -> list[Value]:
    """The operands whose infinity or NaN shows in the result. Not a divisor: 1 / inf is 0."""
    forward = forward_of(value)
    if forward is not np.divide and forward not in _PASSING_ON:
        return []
    operands = value.args[:1] if forward is np.divide else value.args
    return [x for x in operands if x.dtype.kind in "fc"]


def _has_own_flags(value: Value) -> bool:
    """The processor or the C library computes it, and no polynomial with its own special cases."""
    if forward_of(value) is np.power:
        return value.size == 1 or np.array_equal(value.args[1].data, 0.5)
    return forward_of(value) in (np.divide, np.reciprocal, np.sqrt)


def _check(condition: Condition, value: Value) -> list[Value]:
    """The operations that require `condition` of `value`."""
    made: list[Value] = []

    def apply(ufunc: Any, *operands: Any) -> Value:
        arrays = [np.asarray(x) if isinstance(x, np.generic) else x for x in operands]
        args = tuple([x if isinstance(x, Value) else constant(x) for x in arrays])
        if ufunc is np.any:
            params = {"axis": tuple(range(len(args[0].shape))), "keepdims": False}
            made.append(Value((), np.dtype(bool), reduce_any, args, params))
            return made[-1]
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
