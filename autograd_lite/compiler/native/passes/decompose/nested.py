"""Part of `decompose`: gives loops and lists of calls decomposed programs, and dense arguments."""

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ....program.nested import Block, Calls, Loop, Nested, Run
from ....program.operations import Array, Program, Value
from ...arrays import ALIGNMENT
from ..allocator import Allocator
from .lowering import Lowering

Decompose = Callable[[Program], tuple[Program, list[Array]]]

LONGEST_UNINTERRUPTED = 1024  # steps; a longer loop looks out for Ctrl-C
OFFSET_BITS = 44
"""A table holds an address as the number of one of the kernel's accesses, and a byte offset."""


def lower_loop(
    build: Lowering, loop: Loop, args: Sequence[Value], decompose: Decompose
) -> list[Value]:
    starts, sequences, whole = loop.split(args)
    body, constants = decompose(loop.body)
    whole += map(build.constant, constants)
    dense = [*[build.dense(rows, skipped=1) for rows in sequences], *map(build.dense, whole)]
    return build.checked(
        replace(loop, body=body), [*starts, *dense], loop.length > LONGEST_UNINTERRUPTED
    )


@dataclass(eq=False, repr=False)
class CallTable(Nested):
    """Calls whose variables have their places. The last two arguments are constants and the table.

    For each call, the table has the number of a block and then the address of each of its arrays.
    The results are those of the calls, and then the working memory for the other variables.
    """

    blocks: list[Block]
    length: int
    results: list[Value]

    @property
    def settings(self) -> Hashable:
        overwrites = [tuple(block.overwrites.items()) for block in self.blocks]
        return self.length, *overwrites, *[(x.shape, x.dtype) for x in self.results]

    def run(self, args: Sequence[Array], runs: Sequence[Run]) -> tuple[Array, ...]:
        raise NotImplementedError("Only native code can follow the addresses.")

    def __repr__(self) -> str:
        return f"{self.length} calls to {len(self.blocks)} blocks"


class _Constants:
    """Constants, one after another in an array of bytes."""

    def __init__(self, access: int) -> None:
        self.memory, self._start = bytearray(1), access << OFFSET_BITS  # no array may be empty

    def add(self, array: Array) -> int:
        self.memory += bytes(-len(self.memory) % (ALIGNMENT if array.size > 1 else 8))
        address = self._start + len(self.memory)
        self.memory += array.tobytes()
        return address

    def add_rows(self, rows: Array) -> range:
        """The address of each."""
        first = self.add(rows)
        return range(first, first + rows.nbytes, rows.nbytes // len(rows))


def lower_calls(
    build: Lowering, calls: Calls, args: Sequence[Value], decompose: Decompose
) -> list[Value]:
    """The kernel's accesses are `args`, the constants, the table, the results and the memory."""
    constants, first_result = _Constants(len(args)), len(args) + 2
    blocks: list[Block] = []
    constants_for: list[Iterator[tuple[int, ...]]] = []
    for number, (program, overwrites) in enumerate(calls.blocks):
        decomposed, fixed = decompose(program)
        blocks.append(Block(decomposed, overwrites))
        rows = [call.constants for call in calls.calls if call.block == number]
        inputs = program.inputs[len(program.inputs) - len(rows[0]) :]
        same = [itertools.repeat(constants.add(array)) for array in fixed]
        varying = [
            constants.add_rows(np.array(column, value.dtype))
            for column, value in zip(zip(*rows, strict=True), inputs, strict=True)
        ]
        columns = [*varying, *same]  # of which each call to this block takes the next row
        constants_for.append(zip(*columns, strict=False) if columns else itertools.repeat(()))

    addresses = {number: number << OFFSET_BITS for number in range(len(args))}
    addresses |= {x: (first_result + i) << OFFSET_BITS for i, x in enumerate(calls.returned)}
    memory, start = Allocator(), (first_result + len(calls.returned)) << OFFSET_BITS
    sizes: dict[int, int] = {}  # of the variables in the working memory
    output_sizes = [list(map(_padded_size, block.program.outputs)) for block in blocks]
    table: list[int] = []
    for block, variables, _, results, finished in calls.calls:
        table += [block, *[addresses[x] for x in variables], *next(constants_for[block])]
        overwrites = blocks[block].overwrites
        for position, (result, size) in enumerate(zip(results, output_sizes[block], strict=True)):
            if position in overwrites:
                old = variables[overwrites[position]]
                addresses[result], sizes[result] = addresses[old], sizes.pop(old)
                continue
            if result not in addresses:
                addresses[result], sizes[result] = start + memory.take(size), size
            table.append(addresses[result])
        for variable in finished:
            if variable in sizes:
                memory.give_back(addresses[variable] - start, sizes.pop(variable))

    likes = [*calls.results, Value((memory.end + 1,), np.dtype(np.uint8))]
    data: list[Array] = [np.frombuffer(constants.memory, np.uint8), np.array(table, np.int64)]
    dense = [build.dense(value) for value in (*args, *map(build.constant, data))]
    return build.checked(CallTable(blocks, calls.length, likes), dense)[:-1]


def _padded_size(value: Value) -> int:
    size = value.size * value.dtype.itemsize
    return size + -size % (ALIGNMENT if size > ALIGNMENT else 8)
