"""Pass: open composites, fold constants, do repeated work once and drop what nobody needs.

Afterwards each elementwise operation has arguments of the dtypes that it computes in, and a loop
holds only the work that has to be done at every step. What simplifies single operations is in
`rewrites/`. The only rewrites that change a result do so by rounding.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from numpy.typing import ArrayLike

from ...ops.elementwise import cast
from ...ops.products import matmul
from ...ops.shapes import broadcast, transpose
from .deferring import with_products_deferred
from .nested import Loop, nested_in
from .operations import Program, Value
from .rewrites.basic import BASIC_REWRITES
from .rewrites.complex_parts import in_parts, loop_in_parts
from .rewrites.conditions import simpler_condition
from .rewrites.sorting import as_sort
from .rewriting import Rewriter
from .vocabulary import is_understood, may_raise, uniform_value

_REWRITES = (*BASIC_REWRITES, in_parts, simpler_condition, as_sort)
_FITS_TWICE = 4096  # elements, in the nearest cache


def simplify(program: Program) -> Program:
    return _Simplifier().run(program)


class _Simplifier(Rewriter):
    """A loop's body gets one of its own, whose `varying` inputs change from step to step.

    Work that depends on none of them goes to the `outer` one, and so is done once, before the loop.
    """

    def __init__(self, outer: "_Simplifier | None" = None, varying: Iterable[Value] = ()) -> None:
        super().__init__(_REWRITES)
        self._outer, self._varying = outer, set(varying)

    def add(self, value: Value) -> Value:
        if self._outer is None:
            return super().add(value)
        if self._varying.isdisjoint(value.args) and is_understood(value) and not may_raise(value):
            return self._outer.add(value)
        self._varying.add(value)
        return super().add(value)

    def constant(self, data: ArrayLike) -> Value:
        return self._outer.constant(data) if self._outer else super().constant(data)

    def rewrite(self, value: Value) -> Value | list[Value]:
        loop = nested_in(value)
        return self._loop(loop, value.args) if isinstance(loop, Loop) else self.add(value)

    def _loop(self, loop: Loop, args: Sequence[Value]) -> list[Value]:
        """Its results, from a loop that carries, takes and stacks only what varies."""
        if any(x.dtype.kind == "c" for x in (*args, *loop.results)):
            return loop_in_parts(self, loop, args, self._loop)
        starts, sequences, whole = loop.split(args)
        repeated = list(map(self._constant_row, sequences))
        rows = [
            row or Value(x.shape[1:], x.dtype) for row, x in zip(repeated, sequences, strict=True)
        ]
        moving = {row: x for row, x in zip(rows, sequences, strict=True) if row not in repeated}

        # A `steady` carry keeps its first value. Suppose that a uniform mask does, and see if so.
        steady = {
            i
            for i, start in enumerate(starts)
            if uncopied(loop.body.outputs[i]) is loop.body.inputs[i] or _is_uniform_mask(start)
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
        body, outside = _closed(inner.finished(inputs, [*[outputs[i] for i in carries], *stacked]))
        made = with_products_deferred(
            self,
            replace(loop, body=body, carries=len(carries), sequences=len(moving)),
            [*[starts[i] for i in carries], *moving.values(), *outside],
        )
        last = dict(zip(carries, made, strict=False))
        stacks = dict(zip(stacked, made[len(carries) :], strict=True))
        results = []
        for i, (output, like) in enumerate(zip(outputs, loop.results, strict=True)):
            if i in carries and (loop.stops or output in inner._varying):
                results.append(last[i])
            else:  # an output that does not vary is known without the loop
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
    """What it is a copy of. A copy is recorded as a cast to the same dtype."""
    while value.primitive is cast and value.args[0].dtype == value.dtype:
        value = value.args[0]
    return value


def _is_uniform_mask(value: Value) -> bool:
    return value.dtype == bool and uniform_value(value) is not None


def _are_equal(one: Value, other: Value) -> bool:
    return one is other or (_is_uniform_mask(one) and uniform_value(one) == uniform_value(other))


def _closed(body: Program) -> tuple[Program, list[Value]]:
    """`body` with a further input for each value that it takes from outside, and those values."""
    # A transpose from outside is copied once into the order in which the steps read it. But a
    # product with a vector reads a matrix as well either way round, so `w` and `w.T` of a large
    # matrix are better left as one in the cache.
    worth_copying = {
        arg
        for value in body.operations
        for arg in value.args
        if value.primitive is not matmul or 1 not in value.shape[-2:] or arg.size <= _FITS_TWICE
    }
    own, new = {*body.inputs, *body.operations}, dict[Value, Value]()

    def inside(value: Value) -> Value:
        if value in own or value in new or value.data is not None:
            return new.get(value, value)
        kind = value.primitive
        if kind is broadcast or (kind is transpose and value not in worth_copying):
            new[value] = replace(value, args=(inside(value.args[0]),))  # a view takes no memory
        else:
            new[value] = Value(value.shape, value.dtype)
        return new[value]

    for value in body.uses():
        inside(value)
    body = body.substituted(new)
    outside = [value for value in new if new[value].primitive is None]
    views = [view for view in new.values() if view.primitive is not None]
    inputs = [*body.inputs, *[new[value] for value in outside]]
    return Program(inputs, [*views, *body.operations], body.outputs), outside
