"""Builds a program one operation at a time, each in its simplest form. Passes are made of this."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ...core import Primitive
from ...ops.elementwise import cast, where
from ...ops.indexing import subscript
from ...ops.indices import Template
from ...ops.shapes import broadcast, reshape, transpose
from .nested import Nested, programs_in, run_nested
from .operations import Program, Value, constant, frozen, pick, several
from .prune import prune
from .read_first import read_first
from .vocabulary import is_understood, may_raise, primitive_for, tanh_slope, ufunc_of

Rewrite = Callable[["Rewriter", Value], Value | None]


class Rewriter:
    """Each new operation goes through the `rewrites`, and is made once however often it comes.

    A subclass overrides `rewrite` to replace operations before those see them.
    """

    def __init__(self, rewrites: Sequence[Rewrite]) -> None:
        self.uses: Counter[Value] = Counter()  # as in the program that is being rewritten
        self.absorbed: set[Value] = set()  # operations whose errors another one now raises
        self._rewrites = rewrites
        self._operations: list[Value] = []
        self._made: dict[Hashable, Value] = {}

    def run(self, program: Program) -> Program:
        inputs = [Value(value.shape, value.dtype) for value in program.inputs]
        return self.finished(inputs, self.inlined(program, inputs))

    def inlined(self, program: Program, args: Sequence[Value]) -> list[Value]:
        """Add the operations of `program`, on these arguments. Returns its outputs."""
        new = dict(zip(program.inputs, args, strict=True))
        results: dict[Value, list[Value]] = {}  # where `rewrite` gave several

        def translated(value: Value) -> Value:
            if value not in new:
                new[value] = self.constant(value.data)
            return new[value]

        uses = Counter(a for v in program.operations if not v.expansion for a in v.args)
        for old in program.operations:
            # tanh's slope stays closed, since native code makes it from a part of tanh itself.
            if old.expansion is not None and old.primitive is not tanh_slope:
                new[old] = translated(old.expansion)
            elif old.primitive is pick and old.args[0] in results:
                new[old] = results[old.args[0]][old.params["position"]]
            else:
                operands = tuple(map(translated, old.args))
                made = self.rewrite(
                    Value(
                        old.shape, old.dtype, old.primitive, operands, old.params, parts=old.parts
                    )
                )
                if isinstance(made, list):
                    results[old] = made
                    continue
                new[old] = made
            self.uses[new[old]] += uses[old]
        return list(map(translated, program.outputs))

    def finished(self, inputs: list[Value], outputs: list[Value]) -> Program:
        """The program of what has been added, as far as it is needed."""
        return read_first(prune(Program(inputs, self._operations, outputs), self._must_run))

    def _must_run(self, value: Value) -> bool:
        if value.params and (programs := programs_in(value)):
            return any(self._must_run(v) for inner in programs for v in inner.operations)
        return may_raise(value) and value not in self.absorbed

    def rewrite(self, value: Value) -> Value | list[Value]:
        """What takes the place of an operation, or of each of its several results."""
        return self.add(value)

    def add(self, value: Value) -> Value:
        if is_understood(value):
            for rewrite in self._rewrites:
                if simpler := rewrite(self, value):
                    return simpler
            key = (ufunc_of(value) or value.primitive, value.args, frozen(value.params))
            if self._made.setdefault(key, value) is not value:
                return self._made[key]
        self._operations.append(value)
        return value

    # Ways to make a value

    def constant(self, data: ArrayLike) -> Value:
        """An array of one repeated number becomes a broadcast, which a rewrite can see through."""
        if isinstance(data, np.ndarray) and data.size > 1:
            first = data.reshape(-1)[:1]
            if data.tobytes() == first.tobytes() * data.size:
                return self.broadcast(self.constant(first.reshape(())), data.shape)
        return self._made.setdefault(frozen(data), constant(data))

    def number(self, number: complex, dtype: DTypeLike) -> Value:
        return self.constant(np.array(number, dtype))

    def full(self, shape: Sequence[int], number: complex, dtype: DTypeLike) -> Value:
        return self.broadcast(self.number(number, dtype), shape)

    def make(
        self,
        primitive: Primitive,
        args: Sequence[Value],
        shape: Sequence[int],
        dtype: DTypeLike,
        /,
        **params: object,
    ) -> Value:
        return self.add(Value(tuple(shape), np.dtype(dtype), primitive, tuple(args), params))

    def several(
        self, primitive: Primitive, args: Sequence[Value], like: Sequence[Value], **params: object
    ) -> list[Value]:
        """The results of an operation that has several, with the shapes and dtypes of `like`."""
        call, *picks = several(primitive, args, params, like)
        call = self.add(call)
        return [self.add(replace(result, args=(call,))) for result in picks]

    def nested(self, nested: Nested, args: Sequence[Value]) -> list[Value]:
        return self.several(run_nested, args, nested.results, nested=nested)

    def apply(self, ufunc: np.ufunc, *args: Value) -> Value:
        dtype = ufunc.resolve_dtypes((*[arg.dtype for arg in args], None))[-1]
        shape = np.broadcast_shapes(*[arg.shape for arg in args])
        return self.make(primitive_for(ufunc), args, shape, dtype)

    def where(self, condition: Value, yes: Value, no: Value | float) -> Value:
        args = condition, yes, no if isinstance(no, Value) else self.number(no, yes.dtype)
        return self.make(where, args, np.broadcast_shapes(*[x.shape for x in args]), yes.dtype)

    def cast(self, value: Value, dtype: DTypeLike) -> Value:
        if value.is_python_number:
            with np.errstate(over="ignore"):
                return self.number(value.data, dtype)
        return self.make(cast, [value], value.shape, dtype, dtype=np.dtype(dtype))

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        return self.make(reshape, [value], shape, value.dtype, shape=tuple(shape))

    def broadcast(self, value: Value, shape: Sequence[int]) -> Value:
        return self.make(broadcast, [value], shape, value.dtype, shape=tuple(shape))

    def transpose(self, value: Value, axes: Sequence[int]) -> Value:
        shape = [value.shape[axis] for axis in axes]
        return self.make(transpose, [value], shape, value.dtype, axes=tuple(axes))

    def swap_axes(self, value: Value, one: int = -1, other: int = -2) -> Value:
        axes = list(range(len(value.shape)))
        axes[one], axes[other] = axes[other], axes[one]
        return self.transpose(value, axes)

    def subscript(self, value: Value, template: Template) -> Value:
        shape = np.broadcast_to(False, value.shape)[template].shape
        return self.make(subscript, [value], shape, value.dtype, template=template)

    def reduce(self, primitive: Primitive, value: Value, axis: Sequence[int]) -> Value:
        shape = [1 if i in axis else length for i, length in enumerate(value.shape)]
        return self.make(primitive, [value], shape, value.dtype, axis=tuple(axis), keepdims=True)
