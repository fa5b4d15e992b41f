"""Builds a program one operation at a time, each in its simplest form. Passes are made of this."""

import itertools
import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...core import Primitive
from ...ops.elementwise import cast, detach, where
from ...ops.indexing import scatter_add, subscript, windows
from ...ops.indices import ARRAY
from ...ops.products import matmul
from ...ops.reductions import reduce_all, reduce_any
from ...ops.shapes import broadcast, concatenate, reshape, transpose
from .nested import Nested, nested_in, with_results
from .operations import Program, Value, constant, forward, frozen, pick
from .pruning import pruned
from .vocabulary import (
    REDUCTIONS,
    VIEWS,
    WRITES,
    is_elementwise,
    is_understood,
    may_raise,
    primitive_for,
    scatter_onto,
    tanh_slope,
    ufunc_of,
)
from .writes import is_addition, is_worth_adding_onto

_LARGEST_NEW_CONSTANT = 4096
_LARGEST_NEW_MASK = 2**22  # most turn out all true, and then a great deal of work goes with them
_DECIDING = {  # on booleans, the one value of either argument that settles the result
    **dict.fromkeys([np.logical_and, np.bitwise_and, np.multiply], False),
    **dict.fromkeys([np.logical_or, np.bitwise_or, np.add], True),
}
_LARGEST_MULTIPLIED_POWER = 16  # each factor may add half a rounding
_HALF_POWERS = (0.5, 1.5, 2.5, 3.5)


_RESULTS = Primitive("results", tuple)  # holds results for `pick`; it is in no program


def squeezed(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple([length for length in shape if length != 1])


def uniform_value(value: Value) -> Any:
    """The number that a constant holds everywhere, or None."""
    value = value.args[0] if value.primitive is broadcast else value
    return value.data.flat[0] if isinstance(value.data, np.ndarray) and value.size == 1 else None


class Rewriter:
    def __init__(self) -> None:
        self._operations: list[Value] = []
        self._made: dict[Hashable, Value] = {}
        self._uses: Counter[Value] = Counter()
        self._absorbed: set[Value] = set()  # whose errors another operation now raises

    def run(self, program: Program) -> Program:
        inputs = [Value(value.shape, value.dtype) for value in program.inputs]
        return self.needed(inputs, self.inlined(program, inputs))

    def inlined(self, program: Program, args: Sequence[Value]) -> list[Value]:
        """Add the operations of `program`, on these arguments. Returns its outputs."""
        new = dict(zip(program.inputs, args, strict=True))

        def translated(value: Value) -> Value:
            if value not in new:
                new[value] = self.constant(value.data)
            return new[value]

        uses = Counter(a for v in program.operations if not v.expansion for a in v.args)
        for value in program.operations:
            if value.expansion is not None and value.primitive is not tanh_slope:  # see `decompose`
                new[value] = translated(value.expansion)
            elif value.primitive is pick and new[value.args[0]].primitive is _RESULTS:
                new[value] = new[value.args[0]].args[value.params["position"]]
            else:
                operands = tuple(map(translated, value.args))
                new[value] = self.rewrite(
                    Value(
                        value.shape,
                        value.dtype,
                        value.primitive,
                        operands,
                        value.params,
                        parts=value.parts,
                    )
                )
            self._uses[new[value]] += uses[value]
        return list(map(translated, program.outputs))

    def needed(self, inputs: list[Value], outputs: list[Value]) -> Program:
        return pruned(Program(inputs, self._operations, outputs), self.must_run)

    def rewrite(self, value: Value) -> Value:
        return self.add(value)

    def lowered(self, value: Value) -> Value | None:
        """Other operations for one that is already in its simplest form."""
        return None

    def must_run(self, value: Value) -> bool:
        if value.params and (nested := nested_in(value)):
            return any(self.must_run(v) for inner in nested.programs for v in inner.operations)
        return may_raise(value) and value not in self._absorbed

    def add(self, value: Value) -> Value:
        if is_understood(value):
            if (
                simpler := self._folded(value) or self._simpler(value) or self.lowered(value)
            ) is not None:
                return simpler
            key = (ufunc_of(value) or value.primitive, value.args, frozen(value.params))
            if self._made.setdefault(key, value) is not value:
                return self._made[key]
        self._operations.append(value)
        return value

    # Ways to make a value

    def constant(self, data: Any) -> Value:
        if isinstance(data, np.ndarray) and data.size > 1:
            first = data.reshape(-1)[:1]
            if data.tobytes() == first.tobytes() * data.size:
                return self.broadcast(self.constant(first.reshape(())), data.shape)
        return self._made.setdefault(frozen(data), constant(data))

    def number(self, number: Any, dtype: Any) -> Value:
        return self.constant(np.array(number, dtype))

    def make(
        self,
        primitive: Primitive,
        args: Sequence[Value],
        like: Sequence[int],
        of: Any,
        /,
        **params: Any,
    ) -> Value:
        return self.add(Value(tuple(like), np.dtype(of), primitive, tuple(args), params))

    def apply(self, ufunc: np.ufunc, *args: Value) -> Value:
        dtype = ufunc.resolve_dtypes((*[arg.dtype for arg in args], None))[-1]
        shape = np.broadcast_shapes(*[arg.shape for arg in args])
        return self.make(primitive_for(ufunc), args, shape, dtype)

    def cast(self, value: Value, dtype: Any) -> Value:
        if value.data is not None and not isinstance(value.data, np.ndarray):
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

    def reduce(self, primitive: Primitive, value: Value, axis: Sequence[int]) -> Value:
        shape = [1 if i in axis else length for i, length in enumerate(value.shape)]
        return self.make(primitive, [value], shape, value.dtype, axis=tuple(axis), keepdims=True)

    def results(self, results: Sequence[Value]) -> Value:
        """What `rewrite` returns for an operation that has several results."""
        return Value((), np.dtype(object), _RESULTS, tuple(results))

    def nested(self, nested: Nested, args: Sequence[Value], *more: Value) -> list[Value]:
        """The results of a loop or of a list of calls, and `more` like these."""
        return list(map(self.add, with_results(nested, args, [*nested.results, *more])))[1:]

    # Rewrites

    def _folded(self, value: Value) -> Value | None:
        if value.parts:
            return None
        if value.size == 0 and not may_raise(value):
            return self.constant(np.empty(value.shape, value.dtype))
        # A mask of a few indexed places, one for each step of a loop, would fill the memory.
        indexed = value.primitive is scatter_add and len(value.args) > len(
            value.params["templates"]
        )
        is_mask = value.dtype == bool and value.primitive not in WRITES and not indexed
        sources = [x.args[0] if is_mask and x.primitive is broadcast else x for x in value.args]
        if value.primitive is broadcast or any(source.data is None for source in sources):
            return None
        replaced = 0 if value.primitive in WRITES else sum(source.size for source in sources)
        largest = _LARGEST_NEW_MASK if is_mask else _LARGEST_NEW_CONSTANT
        if max([value.size, *[arg.size for arg in value.args]]) > max(largest, replaced):
            return None
        arrays = [
            source.data if source is arg else np.broadcast_to(source.data, arg.shape)
            for arg, source in zip(value.args, sources, strict=True)
        ]
        with np.errstate(all="ignore"):
            return self.constant(forward(value, arrays).copy())

    def _simpler(self, value: Value) -> Value | None:
        first = value.args[0]
        if value.primitive is detach or (value.primitive is cast and first.dtype == value.dtype):
            return first
        if not all(arg.size for arg in value.args) and (simpler := self._without_empty(value)):
            return simpler
        if value.primitive in VIEWS:
            return self._simpler_view(value, first)
        if is_elementwise(value):
            simpler = (
                self._added_onto(value)
                or self._simpler_elementwise(value)
                or self._before_transpose(value)
                or self._before_reshape(value)
            )
            if simpler is None or simpler.shape == value.shape:
                return simpler
            return self.broadcast(simpler, value.shape)  # an operand that has gone gave it axes
        if (
            value.primitive in (reduce_any, reduce_all)
            and first.size
            and first.primitive is broadcast
            and not first.args[0].shape
        ):
            return self.broadcast(self.cast(first.args[0], bool), value.shape)
        if value.primitive in REDUCTIONS:
            if first.size == value.size:
                return self.reshape(self.cast(first, value.dtype), value.shape)
            source, axis = first, value.params["axis"]
            if value.size == 1 and first.primitive is reshape and is_elementwise(first.args[0]):
                source, axis = first.args[0], range(len(first.args[0].shape))  # with which it fuses
            # With keepdims for all, twins meet.
            if first.dtype == value.dtype and (source is not first or not value.params["keepdims"]):
                assert value.primitive is not None
                return self.reshape(self.reduce(value.primitive, source, axis), value.shape)
        return None

    def _without_empty(self, value: Value) -> Value | None:
        """Native code has no empty arrays, and these operations do nothing with one."""
        kind, full = value.primitive, [arg for arg in value.args if arg.size]
        if kind is concatenate:
            return self.add(replace(value, args=tuple([self.cast(x, value.dtype) for x in full])))
        if kind in WRITES and len(value.args) == 2:
            return value.args[0]
        if kind is not scatter_add or len(value.args) > len(value.params["templates"]):
            return None
        if not full:
            return self.broadcast(self.number(0, value.dtype), value.shape)
        templates = itertools.compress(value.params["templates"], [x.size for x in value.args])
        params = {**value.params, "templates": tuple(templates)}
        return self.add(replace(value, args=tuple(full), params=params))

    def _simpler_view(self, value: Value, source: Value) -> Value | None:
        kind, inner = value.primitive, source.args[0] if source.args else source
        if source.primitive is broadcast and (kind is broadcast or not inner.shape):
            return self.broadcast(inner, value.shape)
        if kind is reshape:
            if source.primitive is reshape:
                return self.reshape(inner, value.shape)
            return source if source.shape == value.shape else None
        if kind is transpose:
            axes = value.params["axes"]
            moved = [axis for axis in axes if source.shape[axis] != 1]
            if moved == sorted(moved):
                return self.reshape(source, value.shape)
            if source.primitive is transpose:
                return self.transpose(inner, [source.params["axes"][axis] for axis in axes])
            if source.primitive is matmul and len(axes) == 2 and self._uses[source] <= 1:
                # A weight's gradient is then made in the weight's own layout.
                swapped = [self.transpose(arg, axes) for arg in reversed(source.args)]
                return self.make(matmul, swapped, value.shape, value.dtype)
            return None
        if kind is windows:
            return None
        slices = value.params["template"] if kind is subscript else ()
        backwards = any(isinstance(s, slice) and (s.step or 1) < 0 for s in slices)
        return (
            self.reshape(source, value.shape)
            if source.size == value.size and not backwards
            else None
        )

    def _simpler_elementwise(self, value: Value) -> Value | None:
        # Compute first and broadcast afterwards, so that each result is computed once.
        args = [arg.args[0] if arg.primitive is broadcast else arg for arg in value.args]
        if value.primitive is not cast:
            try:
                args = list(map(self.cast, args, operand_dtypes(value)))
            except OverflowError:  # as in `uint8_array < -1`
                return None
        if args != list(value.args):
            shape = np.broadcast_shapes(*[arg.shape for arg in args])
            return self.add(replace(value, args=tuple(args), shape=shape))

        ufunc, numbers = ufunc_of(value), list(map(uniform_value, args))
        if value.primitive is where and numbers[0] is not None:
            return args[1 if numbers[0] else 2]
        if value.dtype == bool and args[0].dtype == bool and ufunc in _DECIDING:
            for number, fixed, other in zip(numbers, args, args[::-1], strict=True):
                if number is not None or fixed is other:
                    return fixed if number == _DECIDING[ufunc] else other
        if ufunc is np.positive or (ufunc in (np.multiply, np.divide) and numbers[1] == 1):
            return args[0]
        if ufunc is np.multiply and numbers[0] == 1:
            return args[1]
        if ufunc is np.square:
            return self.apply(np.multiply, args[0], args[0])
        if ufunc is np.power and numbers[1] is not None and not numbers[1].imag:
            return self._power(args[0], float(numbers[1].real))
        return None

    def _before_transpose(self, value: Value) -> Value | None:
        """Compute first and transpose afterwards, so that the result lies as its operands do."""
        rank, full = len(value.shape), [arg for arg in value.args if arg.size == value.size]
        forms = {(arg.primitive, arg.params.get("axes"), arg.shape) for arg in full}
        if rank < 3 or not full or forms != {(transpose, full[0].params.get("axes"), value.shape)}:
            return None
        axes, args = full[0].params["axes"], []
        for arg in value.args:
            padded = self.reshape(arg, (1,) * (rank - len(arg.shape)) + arg.shape)
            args.append(self.transpose(padded, np.argsort(axes).tolist()) if arg.shape else arg)
        inner = replace(value, args=tuple(args), shape=full[0].args[0].shape)
        return self.transpose(self.add(inner), axes)

    def _before_reshape(self, value: Value) -> Value | None:
        """Compute first and reshape afterwards, so as to fuse with the work before the reshape."""
        full = [arg for arg in value.args if arg.size > 1]
        if not full or any(
            arg.primitive is not reshape or arg.shape != value.shape for arg in full
        ):
            return None
        sources = [arg.args[0] for arg in full]
        shape = sources[0].shape
        if squeezed(shape) == squeezed(value.shape) or any(x.shape != shape for x in sources):
            return None
        if not any(map(is_elementwise, sources)):
            return None
        args = [self.reshape(x, shape if x in full else ()) if x.shape else x for x in value.args]
        return self.reshape(self.add(replace(value, args=tuple(args), shape=shape)), value.shape)

    def _added_onto(self, value: Value) -> Value | None:
        """`table + scatter_add(...)` need only touch the few places that are added to."""
        if not is_addition(value):
            return None
        table, scatter = value.args[:: 1 if value.args[1].primitive is scatter_add else -1]
        if scatter.primitive is not scatter_add or self._uses[scatter] > 1:
            return None
        templates = scatter.params["templates"]
        parts, arrays = scatter.args[: len(templates)], scatter.args[len(templates) :]
        if not is_worth_adding_onto(table, scatter):
            return None
        self._absorbed.add(scatter)
        remaining = iter(arrays)
        for part, template in zip(parts, templates, strict=True):
            args = table, part, *itertools.islice(remaining, template.count(ARRAY))
            table = self.make(scatter_onto, args, value.shape, value.dtype, template=template)
        return table

    def _power(self, base: Value, exponent: float) -> Value | None:
        one = self.number(1, base.dtype)
        if exponent == 0:
            return self.broadcast(one, base.shape)
        if exponent == 0.5:
            return self.apply(np.sqrt, base)
        if abs(exponent) in _HALF_POWERS and base.dtype.kind == "f":
            # Unlike a square root, these powers take -inf and -0 as if they had no sign.
            endless = self.apply(np.equal, base, self.number(-np.inf, base.dtype))
            choices = [endless, self.number(np.inf, base.dtype), base]
            root = self.apply(np.sqrt, self.make(where, choices, base.shape, base.dtype))
            return self._power(self.apply(np.absolute, root), 2 * exponent)
        if not exponent.is_integer() or abs(exponent) > _LARGEST_MULTIPLIED_POWER:
            return None
        if exponent < 0:
            return (
                self._power(self.apply(np.divide, one, base), -exponent)
                if base.dtype.kind in "fc"
                else None
            )
        result = base
        for bit in f"{math.trunc(exponent):b}"[1:]:
            result = self.apply(np.multiply, result, result)
            result = self.apply(np.multiply, result, base) if bit == "1" else result
        return result


def operand_dtypes(value: Value) -> Sequence[Any]:
    ufunc = ufunc_of(value)
    if ufunc is None:
        return np.bool_, value.dtype, value.dtype
    if ufunc.__name__.startswith("logical_"):
        return [np.bool_] * ufunc.nin
    kinds = [type(a.data) if type(a.data) in (int, float, complex) else a.dtype for a in value.args]
    return ufunc.resolve_dtypes((*kinds, None))[:-1]
