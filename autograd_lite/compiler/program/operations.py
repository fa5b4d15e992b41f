"""A program is a straight line of primitives with fixed shapes. Every pass reads and writes one."""

import hashlib
import math
import textwrap
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from ...core import Primitive

Array = np.ndarray[Any, Any]
DType = np.dtype[Any]
Shape = tuple[int, ...]


class Shaped(Protocol):
    """A Value, a Tensor or an array."""

    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> DType: ...


@dataclass(eq=False, slots=True, repr=False)
class Value:
    """The result of an operation, a constant (it has `data`), or else an input.

    An operation with several results is one Value of dtype object, which has a shape and a dtype
    for each among its `parts`. A `pick` of it is one result. Only `several` makes these.
    """

    shape: Shape
    dtype: DType
    primitive: Primitive | None = None
    args: tuple["Value", ...] = ()
    params: dict[str, Any] = field(default_factory=dict)
    data: Any = None  # an ndarray, or a Python number, which takes its partner's dtype
    flows: tuple[bool, ...] = ()  # which arguments eager mode would send a gradient to
    expansion: "Value | None" = None  # the same result, from the operations inside a composite
    parts: tuple[tuple[Shape, DType], ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def name(self) -> str:
        assert self.primitive is not None
        return self.primitive.name

    @property
    def is_python_number(self) -> bool:
        return self.data is not None and not isinstance(self.data, np.ndarray)


pick = Primitive("pick", lambda results, position: results[position])


def several(
    primitive: Primitive, args: Sequence[Value], params: dict[str, Any], like: Sequence[Shaped]
) -> list[Value]:
    """An operation whose results have the shapes and dtypes of `like`, and then each result."""
    parts = tuple([(result.shape, result.dtype) for result in like])
    call = Value((), np.dtype(object), primitive, tuple(args), params, parts=parts)
    return [call, *[Value(*part, pick, (call,), {"position": i}) for i, part in enumerate(parts)]]


def constant(data: ArrayLike) -> Value:
    return Value(np.shape(data), np.asarray(data).dtype, data=data)


@dataclass(eq=False)
class Program:
    inputs: list[Value]
    operations: list[Value]  # each after its arguments
    outputs: list[Value]

    def needed_for(self, roots: Iterable[Value]) -> "Program":
        """Without the operations that `roots` do not depend on."""
        live = set(roots)
        for value in reversed(self.operations):
            if value in live:
                live.update(value.args)
        return Program(self.inputs, [v for v in self.operations if v in live], self.outputs)

    def substituted(self, replacements: Mapping[Value, Value]) -> "Program":
        """With other values for some inputs, operations or constants. This one does not change."""
        if not replacements:
            return self
        new = dict(replacements)
        for old in self.operations:
            value = new.get(old, old)
            args = tuple([new.get(arg, arg) for arg in value.args])
            expansion = value.expansion and new.get(value.expansion, value.expansion)
            new[old] = replace(value, args=args, expansion=expansion)
        lists = self.inputs, self.operations, self.outputs
        return Program(*[[new.get(value, value) for value in values] for values in lists])

    def uses(self) -> Counter[Value]:
        """How often each value is an argument or an output, in the order of first use."""
        return Counter([*[arg for value in self.operations for arg in value.args], *self.outputs])

    def fingerprint(self) -> tuple[Hashable, ...]:
        """One item for the inputs, each operation and the outputs. Equal for equal programs."""
        labels: dict[Value, Hashable] = {
            value: number for number, value in enumerate([*self.inputs, *self.operations])
        }

        def label(value: Value) -> Hashable:
            if value not in labels:
                labels[value] = frozen(value.data)
            return labels[value]

        return (
            tuple([(value.shape, value.dtype) for value in self.inputs]),
            *[
                (v.name, tuple(map(label, v.args)), frozen(v.params), v.shape, v.dtype, v.flows)
                for v in self.operations
            ],
            tuple(map(label, self.outputs)),
        )

    def __str__(self) -> str:
        names = {value: f"%{n}" for n, value in enumerate([*self.inputs, *self.operations])}

        def show(value: Value) -> str:
            return names.get(value) or (
                f"constant {signature(value)}" if value.shape else str(value.data)
            )

        lines = [f"{names[value]}: {signature(value)} = input" for value in self.inputs]
        for value in self.operations:
            params = [f"{key}={setting!r}" for key, setting in value.params.items()]
            call = f"{value.name}({', '.join([*map(show, value.args), *params])})"
            lines.append(f"{names[value]}: {signature(value)} = {call}")
            for inner in getattr(value.params.get("nested"), "programs", ()):
                lines.append(textwrap.indent(str(inner), "    "))
        return "\n".join([*lines, f"return {', '.join(map(show, self.outputs))}"])


def signature(array: Shaped) -> str:
    if isinstance(array, Value) and array.parts:
        return f"({', '.join([signature(Value(*part)) for part in array.parts])})"
    return f"{array.dtype}[{', '.join(map(str, array.shape))}]"


def squeezed(shape: Sequence[int]) -> Shape:
    return tuple([length for length in shape if length != 1])


def frozen(thing: object) -> object:
    """A key that is equal only for things that behave alike: not for 1 and 1.0, or 0.0 and -0.0."""
    if isinstance(thing, np.ndarray | np.generic):
        digest = hashlib.blake2b(np.ascontiguousarray(thing).data, digest_size=16).digest()
        return type(thing), thing.dtype, thing.shape, digest
    if isinstance(thing, tuple | list):
        return type(thing), *map(frozen, thing)
    if isinstance(thing, dict):
        return dict, *map(frozen, thing.items())
    if isinstance(thing, slice):
        return slice, *map(frozen, (thing.start, thing.stop, thing.step))
    if isinstance(thing, float | complex):
        return type(thing), repr(thing)
    return (type(thing), thing) if isinstance(thing, Hashable) else id(thing)


def forward(value: Value, args: list[Any]) -> Any:
    """Run one operation in NumPy."""
    assert value.primitive is not None
    result = value.primitive.forward(*args, **value.params)
    if value.dtype == object:
        return result  # each is checked when it is picked
    result = np.asarray(result)
    if result.shape != value.shape or result.dtype != value.dtype:
        raise ValueError(
            f"{value.name} was recorded as {signature(value)}, not {signature(result)}"
        )
    return result
