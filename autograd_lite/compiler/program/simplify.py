"""Pass: open composites, fold constants, do repeated work once and drop what nobody needs.

Afterwards each elementwise operation has arguments of the dtypes that it computes in, and a loop
holds only the work that has to be done at every step. The rules for single operations are in
`rewriting.py`. The only rewrites that change a result do so by rounding.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...ops.elementwise import cast
from ...ops.indexing import gather
from ...ops.indices import ARRAY
from ...ops.products import matmul
from ...ops.shapes import broadcast, transpose
from ...ops.sorting import order
from .complex_parts import in_parts, loop_in_parts
from .conditions import simpler_condition
from .deferring import with_products_deferred
from .nested import Loop, nested_in
from .operations import Program, Value
from .rewriting import Rewriter, uniform_value
from .vocabulary import is_understood, may_raise, sort

_FITS_TWICE = 4096  # elements, in the nearest cache


def simplify(program: Program) -> Program:
    return _Simplifier().run(program)


class _Simplifier(Rewriter):
    """That of a loop's body hands to the `outer` one whatever does not depend on the `varying`."""

    def __init__(self, outer: "_Simplifier | None" = None, varying: Iterable[Value] = ()) -> None:
        super().__init__()
        self._outer, self._varying = outer, set(varying)

    def add(self, value: Value) -> Value:
        if self._outer is None:
            return super().add(value)
        if self._varying.isdisjoint(value.args) and is_understood(value) and not may_raise(value):
            return self._outer.add(value)
        self._varying.add(value)
        return super().add(value)

    def lowered(self, value: Value) -> Value | None:
        return in_parts(self, value) or simpler_condition(self, value) or self._sorted(value)

    def _sorted(self, value: Value) -> Value | None:
        """Sorting is several times as quick as finding the order, if nothing else needs that."""
        if value.primitive is not gather or any(x is not ARRAY for x in value.params["template"]):
            return None
        x, *index = value.args
        axis = next((i for i, array in enumerate(index) if array.primitive is order), None)
        if axis is None or index[axis].args != (x,) or self._uses[index[axis]] > 1:
            return None
        if index[axis].params != {"axis": axis, "stable": False} or len(index) != len(x.shape):
            return None
        for i, (array, grid) in enumerate(
            zip(index, np.indices(x.shape, sparse=True), strict=True)
        ):
            if i != axis and not np.array_equal(array.data, grid[(0,) * i]):
                return None
        return self.make(sort, [x], x.shape, x.dtype, axis=axis)

    def constant(self, data: Any) -> Value:
        return self._outer.constant(data) if self._outer else super().constant(data)

    def rewrite(self, value: Value) -> Value:
        loop = nested_in(value)
        if isinstance(loop, Loop):
            return self.results(self._loop(loop, value.args))
        return self.add(value)

    def _loop(self, loop: Loop, args: Sequence[Value]) -> list[Value]:
        if any(x.dtype.kind == "c" for x in (*args, *loop.results)):
            return loop_in_parts(self, loop, args, self._loop)
        starts, sequences, whole = loop.split(args)
        rows = [self._constant_row(x) or Value(x.shape[1:], x.dtype) for x in sequences]
        moving = {
            row: x for row, x in zip(rows, sequences, strict=True) if not self._constant_row(x)
        }

        # Suppose that masks which start out constant stay so, and then see which of them do.
        steady = {
            i
            for i, start in enumerate(starts)
            if uncopied(loop.body.outputs[i]) is loop.body.inputs[i]
            or (start.dtype == bool and uniform_value(start) is not None)
        } - ({0} if loop.stops else set())
        while True:
            carries = {i: Value(x.shape, x.dtype) for i, x in enumerate(starts) if i not in steady}
            inputs = [*carries.values(), *moving]
            inner = _Simplifier(self, inputs)
            given = [carries.get(i, start) for i, start in enumerate(starts)]
            outputs = inner.inlined(loop.body, [*given, *rows, *whole])
            changing = {i for i in steady if not _are_equal(outputs[i], starts[i])}
            if not changing:
                break
            steady -= changing

        stacked = list(dict.fromkeys(x for x in outputs[loop.carries :] if x in inner._varying))
        body, outside = _closed(inner.needed(inputs, [*[outputs[i] for i in carries], *stacked]))
        made = with_products_deferred(
            self,
            replace(loop, body=body, carries=len(carries), sequences=len(moving)),
            [*[starts[i] for i in carries], *moving.values(), *outside],
        )
        last, stacks = (
            dict(zip(carries, made, strict=False)),
            dict(zip(stacked, made[len(carries) :], strict=True)),
        )
        results = []
        for i, (output, like) in enumerate(zip(outputs, loop.results, strict=True)):
            if i in carries and (loop.stops or output in inner._varying):
                results.append(last[i])
            else:
                results.append(stacks.get(output) or self.broadcast(output, like.shape))
        return results

    def _constant_row(self, sequence: Value) -> Value | None:
        """The row, if the sequence only repeats one."""
        if sequence.primitive is not broadcast:
            return None
        (source,), shape = sequence.args, sequence.shape[1:]
        if len(source.shape) <= len(shape):
            return self.broadcast(source, shape)
        if source.shape[0] == 1:
            return self.broadcast(self.reshape(source, source.shape[1:]), shape)
        return None


def uncopied(value: Value) -> Value:
    while value.primitive is cast and value.args[0].dtype == value.dtype:
        value = value.args[0]
    return value


def _are_equal(one: Value, other: Value) -> bool:
    known = one.dtype == bool and uniform_value(one) is not None
    return one is other or (known and uniform_value(one) == uniform_value(other))


def _closed(body: Program) -> tuple[Program, list[Value]]:
    """`body` with a further input for each value that it takes from outside, and those values."""
    inside = {value: value for value in (*body.inputs, *body.operations)}
    outside: list[Value] = []
    views: list[Value] = []  # made again inside, where they take no memory
    # A product with a vector reads a matrix as well either way round, and one copy fits a cache.
    laid_out = {
        arg
        for value in body.operations
        for arg in value.args
        if value.primitive is not matmul or 1 not in value.shape[-2:] or arg.size <= _FITS_TWICE
    }

    def local(value: Value) -> Value:
        is_view = value.primitive is broadcast or (
            value.primitive is transpose and value not in laid_out
        )
        if value not in inside and is_view:
            inside[value] = replace(value, args=(local(value.args[0]),))
            views.append(inside[value])
        elif value not in inside and value.data is None:
            inside[value] = Value(value.shape, value.dtype)
            outside.append(value)
        return inside.get(value, value)

    for value in body.operations:
        value.args = tuple(map(local, value.args))
    outputs = list(map(local, body.outputs))
    inputs = [*body.inputs, *[inside[value] for value in outside]]
    return Program(inputs, [*views, *body.operations], outputs), outside
