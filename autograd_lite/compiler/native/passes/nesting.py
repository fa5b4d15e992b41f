"""Part of `decompose`: gives loops and lists of calls decomposed programs, and dense arguments."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...program.nested import Block, Calls, Loop, Nested, Run
from ...program.operations import Program, Value
from ..arrays import ALIGNMENT
from .lowering import Lowering

Decompose = Callable[[Program], tuple[Program, list[Any]]]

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
class Table(Nested):
    """Calls whose variables have their places. The last two arguments are constants and the table.

    For each call, the table has the number of a block and then the address of each of its arrays.
    The results are those of the calls, and then the memory for the other variables.
    """

    blocks: list[Block]
    count: int
    results: list[Value]

    def __post_init__(self) -> None:
        self.programs = [block.program for block in self.blocks]

    @property
    def settings(self) -> Hashable:
        overwrites = [tuple(block.overwrites.items()) for block in self.blocks]
        return self.count, *overwrites, *[(x.shape, x.dtype) for x in self.results]

    def run(self, args: Sequence[Any], runs: Sequence[Run]) -> tuple[Any, ...]:
        raise NotImplementedError("Only native code can follow the addresses.")

    def __repr__(self) -> str:
        return f"{self.count} calls to {len(self.blocks)} blocks"


class _Pool:
    """Constants, one after another in an array of bytes."""

    def __init__(self, access: int) -> None:
        self.memory, self._start = bytearray(1), access << OFFSET_BITS

    def add(self, array: np.ndarray[Any, Any]) -> int:
        self.memory += bytes(-len(self.memory) % (ALIGNMENT if array.size > 1 else 8))
        address = self._start + len(self.memory)
        self.memory += array.tobytes()
        return address


def lower_calls(
    build: Lowering, calls: Calls, args: Sequence[Value], decompose: Decompose
) -> list[Value]:
    pool, first_result = _Pool(len(args)), len(args) + 2
    addresses = {number: number << OFFSET_BITS for number in range(len(args))}
    addresses |= {x: (first_result + i) << OFFSET_BITS for i, x in enumerate(calls.returned)}
    start = end = (first_result + len(calls.returned)) << OFFSET_BITS

    blocks, fixed, columns = [], [], []
    for number, (program, overwrites) in enumerate(calls.blocks):
        decomposed, constants = decompose(program)
        blocks.append(Block(decomposed, overwrites))
        fixed.append(list(map(pool.add, constants)))
        rows = [call.constants for call in calls.calls if call.block == number]
        inputs = program.inputs[len(program.inputs) - len(rows[0]) :]
        pooled = []
        for column, value in zip(zip(*rows, strict=True), inputs, strict=True):
            first, step = pool.add(np.array(column, value.dtype)), value.size * value.dtype.itemsize
            pooled.append(range(first, first + step * len(rows), step))
        columns.append(zip(*pooled, strict=True) if pooled else iter([()] * len(rows)))

    sizes: dict[int, int] = {}  # of the variables in the working memory
    output_sizes = [list(map(_padded_size, block.program.outputs)) for block in blocks]
    free: defaultdict[int, list[int]] = defaultdict(list)
    table: list[int] = []
    for block, variables, _, results, finished in calls.calls:
        table += [block, *[addresses[x] for x in variables], *next(columns[block]), *fixed[block]]
        overwrites = blocks[block].overwrites
        for position, (result, size) in enumerate(zip(results, output_sizes[block], strict=True)):
            if position in overwrites:
                old = variables[overwrites[position]]
                addresses[result], sizes[result] = addresses[old], sizes.pop(old)
                continue
            if result not in addresses:
                if not free[size]:
                    end += -end % min(size & -size, ALIGNMENT)
                    free[size].append(end)
                    end += size
                addresses[result], sizes[result] = free[size].pop(), size
            table.append(addresses[result])
        for variable in finished:
            if variable in sizes:
                free[sizes.pop(variable)].append(addresses[variable])

    likes = [*calls.results, Value((end - start + 1,), np.dtype(np.uint8))]
    data: list[Any] = [np.frombuffer(pool.memory, np.uint8), np.array(table, np.int64)]
    dense = [build.dense(value) for value in (*args, *map(build.constant, data))]
    return build.checked(Table(blocks, len(calls.calls), likes), dense)[:-1]


def _padded_size(value: Value) -> int:
    size = value.size * value.dtype.itemsize
    return size + -size % (ALIGNMENT if size > ALIGNMENT else 8)
