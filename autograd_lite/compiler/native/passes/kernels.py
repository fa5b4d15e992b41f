"""A kernel is a nest of loops over `shape` that reads and writes buffers through strides."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ...program.nested import Nested

TINY = 16  # elements, which are best kept in registers


@dataclass(eq=False)
class Buffer:
    size: int
    dtype: np.dtype[Any]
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
    """One elementwise operation on earlier steps; or "load" of read `args[0]`; or "number"."""

    name: str
    args: tuple[Any, ...]
    dtype: np.dtype[Any]


class Store(NamedTuple):
    step: int
    combine: str | None = None  # the ufunc that joins values which land on one element
    onto: bool = False  # whether they also join what is there already


class Lookup(NamedTuple):
    """An index array: each of its values picks one of `length` elements, `stride` apart."""

    read: int
    length: int
    stride: int
    moves: int = -1  # which of the accesses it picks for


@dataclass(eq=False)
class Kernel:
    shape: tuple[int, ...]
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
        return None

    def resized(self, axis: int, length: int) -> Self:
        return replace(self, shape=(*self.shape[:axis], length, *self.shape[axis + 1 :]))


@dataclass(eq=False)
class Product(Kernel):
    """Matrix products. The loops are (*stack, rows, columns, depth)."""

    zeros: tuple[float, float] = (0, 0)  # the fraction of each operand that is likely to be zero

    @property
    def work(self) -> object:
        return self.zeros

    def __str__(self) -> str:
        *stack, rows, columns, depth = self.shape
        left, right = (" with zeros" * bool(fraction) for fraction in self.zeros)
        return f"matmul {[*stack, rows, depth]}{left} by {[depth, columns]}{right}"


@dataclass(eq=False)
class Nest(Kernel):
    """Fused elementwise work and reductions, with one store for each write."""

    steps: list[Step]
    stores: list[Store]
    lookups: tuple[Lookup, ...] = ()

    @property
    def work(self) -> object:
        return self.steps, self.stores, self.lookups

    def result_shape(self, write: int) -> tuple[int, ...]:
        """With 1 for the loops that the write reduces over."""
        strides = self.writes[write].strides
        return tuple([n if stride else 1 for n, stride in zip(self.shape, strides, strict=True)])

    @property
    def is_copy(self) -> bool:
        plain = all(step.name in ("load", "copy") for step in self.steps)
        return plain and not any(store.combine for store in self.stores)

    def __str__(self) -> str:
        names = [step.name for step in self.steps if step.name not in ("load", "number")]
        names += [f"{store.combine}.reduce" for store in self.stores if store.combine]
        names += ["index"] * bool(self.lookups)
        return f"loop {list(self.shape)}: {', '.join(names) or 'copy'}"


@dataclass(eq=False)
class Routine(Kernel):
    """Neither a map nor a product. It makes dense matrices from others: (count, rows, columns)."""

    name: str

    @property
    def work(self) -> object:
        return self.name

    def __str__(self) -> str:
        return f"{self.name} {list(self.shape)}"


@dataclass(eq=False)
class Nesting(Kernel):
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


def copy_nest(shape: tuple[int, ...], source: Access, target: Access) -> Nest:
    return Nest(shape, [source], [target], [Step("load", (0,), source.buffer.dtype)], [Store(0)])
