"""Pass: prepare a long program for `outline`, in a few microseconds an operation.

It opens composites, does repeated work once and drops what nobody needs, as `simplify` does more
slowly. An operation with an argument for every step of a loop, such as the `np.stack` of their
results, becomes a chain of one write for each step, so that all the steps look alike.
"""

from collections.abc import Hashable, Sequence

import numpy as np

from ...core import Primitive
from ...ops.elementwise import cast, detach
from ...ops.indexing import scatter_add, scatter_set
from ...ops.indices import Template
from ...ops.shapes import broadcast, concatenate
from .operations import Program, Value, constant, forward, frozen
from .vocabulary import additions, is_understood, may_raise, scatter_onto, ufunc_of
from .writes import SMALLEST_TABLE, is_addition, is_worth_adding_onto

_MOST_JOINED = 8  # arguments of a concatenation that stays one


def presimplify(program: Program) -> Program:
    return _Presimplifier().run(program)


class _Presimplifier:
    def __init__(self) -> None:
        self._operations: list[Value] = []
        self._made: dict[Hashable, Value] = {}
        self._safe_ufuncs: set[Primitive | None] = set()  # they never raise; a set is quick to ask
        self._roots: set[Value] = set()  # operations that may raise, and so have to stay
        self._scatters: dict[Value, Value] = {}  # for a write into zeros, the scatter_add it was

    def run(self, program: Program) -> Program:
        same: dict[Value, Value] = {}
        find = same.get
        for value in program.operations:
            if value.expansion is not None:
                same[value] = find(value.expansion, value.expansion)
                continue
            kind, args = value.primitive, tuple([find(arg, arg) for arg in value.args])
            if kind is detach or (kind is cast and args[0].dtype == value.dtype):
                new = args[0]
            elif kind is scatter_add:
                new = self._scattered(value, args)
            elif self._scatters and args[-1] in self._scatters and self._adds_onto(value, *args):
                self._roots.discard(args[1])
                new = self._chain(args[0], self._scatters[args[1]])
            elif kind is concatenate and len(args) > _MOST_JOINED:
                new = self._joined(value, args)
            else:
                new = self._add(value, args)
            if new is not value:
                same[value] = new
        outputs = [find(output, output) for output in program.outputs]
        return Program(program.inputs, self._operations, outputs).needed_for(
            [*outputs, *self._roots]
        )

    def _add(self, value: Value, args: tuple[Value, ...]) -> Value:
        """`value` on these arguments, or else an earlier equal of it, or its constant result."""
        kind, params = value.primitive, value.params
        if args != value.args:
            value = Value(value.shape, value.dtype, kind, args, params, parts=value.parts)
        is_safe = not params and kind in self._safe_ufuncs
        if is_safe or is_understood(value):
            key = (kind, args, repr(params)) if params else (kind, args)
            if (earlier := self._made.setdefault(key, value)) is not value:
                return earlier
            known = args[0].data is not None and all(arg.data is not None for arg in args)
            if known and value.size < SMALLEST_TABLE and not value.parts:
                with np.errstate(all="ignore"):
                    data = forward(value, [arg.data for arg in args])
                self._made[key] = self._made.setdefault(frozen(data), constant(data))
                return self._made[key]
        if not is_safe and ufunc_of(value) not in (None, np.power):
            self._safe_ufuncs.add(kind)
        elif not is_safe and may_raise(value):
            self._roots.add(value)
        self._operations.append(value)
        return value

    def _zeros(self, like: Value) -> Value:
        zero = constant(np.zeros((), like.dtype))
        zeros = Value(like.shape, like.dtype, broadcast, (zero,), {"shape": like.shape})
        self._operations.append(zeros)
        return zeros

    def _written(self, kind: Primitive, table: Value, args: Sequence[Value], at: Template) -> Value:
        table = Value(table.shape, table.dtype, kind, (table, *args), {"template": at})
        self._operations.append(table)
        if len(args) > 1:  # an index array may be out of range
            self._roots.add(table)
        return table

    def _scattered(self, value: Value, args: tuple[Value, ...]) -> Value:
        if value.size < SMALLEST_TABLE and all(arg.data is not None for arg in args):
            return self._add(value, args)
        scatter = Value(value.shape, value.dtype, scatter_add, args, value.params)
        table = self._chain(self._zeros(value), scatter)
        if len(value.params["templates"]) == 1:
            self._scatters[table] = scatter
        return table

    def _adds_onto(self, value: Value, table: Value, *others: Value) -> bool:
        return is_addition(value) and is_worth_adding_onto(table, self._scatters[others[0]])

    def _chain(self, table: Value, scatter: Value) -> Value:
        for added, template, arrays in additions(scatter):
            table = self._written(scatter_onto, table, [added, *arrays], template)
        return table

    def _joined(self, value: Value, pieces: tuple[Value, ...]) -> Value:
        table, axis, stop = self._zeros(value), value.params["axis"], 0
        for piece in pieces:
            start, stop = stop, stop + piece.shape[axis]
            place = (*[slice(None)] * axis, slice(start, stop))
            table = self._written(scatter_set, table, [piece], place) if piece.size else table
        return table
