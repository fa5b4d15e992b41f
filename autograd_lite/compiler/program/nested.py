"""Operations that run programs of their own: a loop, and a list of calls to a few blocks."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, NoReturn, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ...core import Primitive
from .operations import Array, Program, Value, several
from .vocabulary import WRITES
from .writes import Bases

_Item = TypeVar("_Item")
Run = Callable[[Sequence[Array]], Sequence[Array]]
"""From the arrays for a program's inputs to those of its outputs."""


class Block(NamedTuple):
    program: Program
    overwrites: dict[int, int]  # for some outputs, the input whose memory they may take over


class Nested(ABC):
    """What such an operation has as its parameter `nested`. Equal if they compute the same."""

    results: list[Value]  # their shapes and dtypes
    blocks: list[Block]
    length: int  # how many steps or calls it makes

    @property
    def programs(self) -> list[Program]:
        return [block.program for block in self.blocks]

    @abstractmethod
    def run(self, args: Sequence[Array], runs: Sequence[Run]) -> tuple[Array, ...]:
        """The operation's results, given a way to run each of its programs."""

    def spare(self, program: Program) -> set[Value]:
        """The inputs of one of its programs that nothing reads after it, and that it may reuse."""
        return set()

    @property
    @abstractmethod
    def settings(self) -> Hashable:
        """All that matters besides its programs."""

    @cached_property
    def _key(self) -> Hashable:
        return type(self), self.settings, *[program.fingerprint() for program in self.programs]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Nested) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


def nested_in(value: Value) -> Nested | None:
    found = value.params.get("nested")
    return found if isinstance(found, Nested) else None


def programs_in(value: Value) -> Sequence[Program]:
    return nested.programs if (nested := nested_in(value)) else ()


def _never(*args: Array, nested: Nested) -> NoReturn:
    raise NotImplementedError("Replay runs this, since it knows how to run the inner programs.")


run_nested = Primitive("loop", _never)


def with_results(nested: Nested, args: Sequence[Value], likes: Sequence[Value]) -> list[Value]:
    """The operation, followed by a value for each of its results."""
    return several(run_nested, args, {"nested": nested}, likes)


@dataclass(eq=False, repr=False)
class Loop(Nested):
    """Its arguments are the first carries, the sequences, and values that every step gets whole.

    The body takes a row of each sequence, and gives the next carries and then further outputs.
    The results are the last carries and those outputs, stacked. If it `stops`, the loop ends early
    once its first carry is all false, and the remaining rows of the results mean nothing.
    """

    body: Program
    carries: int
    sequences: int
    length: int
    reverse: bool = False
    stops: bool = False

    def __post_init__(self) -> None:
        self.blocks = [Block(self.body, {i: i for i in range(self.carries)})]
        self.results = [
            Value(y.shape if position < self.carries else (self.length, *y.shape), y.dtype)
            for position, y in enumerate(self.body.outputs)
        ]

    @property
    def settings(self) -> Hashable:
        return self.carries, self.sequences, self.length, self.reverse, self.stops

    def split(self, args: Sequence[_Item]) -> tuple[list[_Item], list[_Item], list[_Item]]:
        """Its arguments, or those of the body, as carries, sequences and whole values."""
        start, stop = self.carries, self.carries + self.sequences
        return list(args[:start]), list(args[start:stop]), list(args[stop:])

    def dependents(
        self, marked: Sequence[bool], carries: int, depends: Callable[[Value, set[Value]], bool]
    ) -> set[Value]:
        """The body's `marked` inputs, and each operation that `depends` on those found so far.

        Dependence also goes from one step to the next, through the first so many `carries`.
        """
        body = self.body
        found = set(itertools.compress(body.inputs, marked))
        while True:
            for value in body.operations:
                if depends(value, found):
                    found.add(value)
            more = {body.inputs[i] for i in range(carries) if body.outputs[i] in found}
            if more <= found:
                return found
            found |= more

    def spare(self, program: Program) -> set[Value]:
        """A table that each step writes into and hands on, to no other carry than itself."""
        bases = Bases(program)
        carried = [bases[output] for output in program.outputs[: self.carries]]
        return {
            given
            for given, base in zip(program.inputs, carried, strict=False)
            if base.primitive in WRITES and carried.count(base) == 1
        }

    def run(self, args: Sequence[Array], runs: Sequence[Run]) -> tuple[Array, ...]:
        carries, sequences, whole = self.split(args)
        carries = [np.array(carry) for carry in carries]
        stacks = [np.zeros(y.shape, y.dtype) for y in self.results[self.carries :]]
        for step in range(self.length)[:: -1 if self.reverse else 1]:
            if self.stops and not carries[0].any():
                break
            outputs = runs[0]([*carries, *[rows[step, ...] for rows in sequences], *whole])
            carries = list(outputs[: self.carries])
            for stack, row in zip(stacks, outputs[self.carries :], strict=True):
                stack[step] = row
        return (*carries, *stacks)

    def __repr__(self) -> str:
        count = f"{'up to ' * self.stops}{self.length} steps{' in reverse' * self.reverse}"
        return f"loop of {count} with {self.carries} carries and {self.sequences} sequences"


class Call(NamedTuple):
    """Calls hand values on in numbered variables, of which the operation's arguments are first."""

    block: int
    variables: list[int]  # for the block's first inputs
    constants: list[ArrayLike]  # for its other inputs
    results: list[int]  # the variables that its outputs become
    finished: list[int]  # the variables that no later call reads


@dataclass(eq=False, repr=False)
class Calls(Nested):
    """A long straight program, as many calls to few blocks."""

    blocks: list[Block]
    calls: list[Call]
    returned: list[int]  # the variables that are its results
    results: list[Value]

    def __post_init__(self) -> None:
        self.length = len(self.calls)

    @property
    def settings(self) -> Hashable:
        return id(self)  # `outline` makes one for a whole program, so no two are compared

    def spare(self, program: Program) -> set[Value]:
        block = next(block for block in self.blocks if block.program is program)
        return {program.inputs[position] for position in block.overwrites.values()}

    def run(self, args: Sequence[Array], runs: Sequence[Run]) -> tuple[Array, ...]:
        variables = dict(enumerate(args))
        for block, given, constants, results, finished in self.calls:
            inputs = self.blocks[block].program.inputs[len(given) :]
            arrays = [np.asarray(x, v.dtype) for x, v in zip(constants, inputs, strict=True)]
            outputs = runs[block]([*[variables[number] for number in given], *arrays])
            in_place = self.blocks[block].overwrites
            for position, (number, output) in enumerate(zip(results, outputs, strict=True)):
                # A copy is no view of a table that a later call overwrites.
                variables[number] = output if position in in_place else np.array(output)
            for number in finished:
                del variables[number]
        return tuple([variables[number] for number in self.returned])

    def __repr__(self) -> str:
        return f"{self.length} calls to {len(self.blocks)} blocks"
