"""What the passes make of a program: kernels, which read and write buffers through strides.

A kernel's `shape` has the length of each of its loops, and an access has a stride for each loop.
"""

import math
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

from ...program.nested import Nested
from ...program.operations import DType, Shape

TINY = 16  # elements, which are best kept in registers


@dataclass(eq=False)
class Buffer:
    size: int
    dtype: DType
    argument: int | None = None  # its place among the function's arguments; None in the arena

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class Access(NamedTuple):
    """At loop position i, the element `offset + dot(i, strides)`, plus the lookups if indirect."""

    buffer: Buffer
    offset: int
    strides: tuple[int, ...]
    indirect: bool = False


class Step(NamedTuple):
    """A ufunc or "where" of the earlier steps in `args`, "load" of read `args[0]`, or "number"."""

    name: str
    args: tuple[int, ...]
    dtype: DType
    number: float = 0


class Store(NamedTuple):
    step: int
    combine: str | None = None  # the ufunc that joins values which land on one element
    onto: bool = False  # whether they also join what is there already


class Lookup(NamedTuple):
    """An index array: each of its values picks one of `length` elements, `stride` apart."""

    read: int
    length: int
    stride: int
    moves: int  # the access that it picks for: a read, or -1 for the write


@dataclass(eq=False)
class Kernel:
    shape: Shape
    reads: list[Access]
    writes: list[Access]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def accesses(self) -> list[Access]:
        return self.reads + self.writes

    @property
    def work(self) -> object:
        """What it computes. Kernels that agree in this, their shape and strides have one code."""
        return [getattr(self, field.name) for field in fields(self)[len(fields(Kernel)) :]]

    def resized(self, axis: int, length: int) -> Self:
        return replace(self, shape=(*self.shape[:axis], length, *self.shape[axis + 1 :]))


@dataclass(eq=False)
class Product(Kernel):
    """Matrix products. The loops are (*stack, rows, columns, depth)."""

    zeros: tuple[float, float] = (0, 0)  # the fraction of each operand that is likely to be zero

    def __str__(self) -> str:
        *stack, rows, columns, depth = self.shape
        left, right = (" with zeros" * bool(fraction) for fraction in self.zeros)
        return f"matmul {[*stack, rows, depth]}{left} by {[depth, columns]}{right}"


@dataclass(eq=False)
class Fusion(Kernel):
    """Fused elementwise work and reductions, with one store for each write."""

    steps: list[Step]
    stores: list[Store]
    lookups: tuple[Lookup, ...] = ()

    def result_shape(self, write: int) -> Shape:
        """With 1 for the loops that the write reduces over."""
        strides = self.writes[write].strides
        return tuple([n if stride else 1 for n, stride in zip(self.shape, strides, strict=True)])

    @property
    def is_copy(self) -> bool:
        only_moves = all(step.name in ("load", "copy") for step in self.steps)
        return only_moves and not any(store.combine for store in self.stores)

    def __str__(self) -> str:
        names = [step.name for step in self.steps if step.name not in ("load", "number")]
        names += [f"{store.combine}.reduce" for store in self.stores if store.combine]
        names += ["index"] * bool(self.lookups)
        return f"fusion {list(self.shape)}: {', '.join(names) or 'copy'}"


@dataclass(eq=False)
class Routine(Kernel):
    """Neither a map nor a product. It makes dense matrices from others: (count, rows, columns)."""

    name: str

    def __str__(self) -> str:
        return f"{self.name} {list(self.shape)}"


@dataclass(eq=False)
class NestedKernel(Kernel):
    """It runs programs of its own: the steps of a loop, or a table of calls."""

    nested: Nested

    def __str__(self) -> str:
        return repr(self.nested)


@dataclass
class Dataflow:
    """Kernels, each after those whose writes it needs."""

    kernels: list[Kernel]
    inputs: list[Buffer]
    outputs: list[Buffer]
    checks: list[Buffer]  # one-byte flags, which must all come out true


def copying(shape: Shape, source: Access, target: Access) -> Fusion:
    return Fusion(shape, [source], [target], [Step("load", (0,), source.buffer.dtype)], [Store(0)])


def filling(shape: Shape, number: float, target: Access) -> Fusion:
    return Fusion(
        shape, [], [target], [Step("number", (), target.buffer.dtype, number)], [Store(0)]
    )
