"""Pass: turn a long program, as a Python loop leaves behind, into many calls to a few blocks.

The program is cut at places that the nearby operations alone decide, so like stretches are cut
alike. Pieces that differ only in their constants and in where they index become one block. Only
the blocks go through the other passes, so those take no longer for a longer loop.
"""

import itertools
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ...core import Primitive
from ...ops.indexing import scatter_set, subscript
from ...ops.shapes import reshape
from ..policy import MOST_DISTINCT
from .nested import Block, Call, Calls, programs_in, with_results
from .operations import Program, Shape, Value, frozen, pick
from .presimplify import presimplify
from .regions import Region, read_region, region_at, write_region
from .simplify import simplify
from .vocabulary import WRITES, is_elementwise, is_understood, operand_dtypes, scatter_onto

_SHORT = 2000  # operations, which compile as they are in about a second
# Ten eager passes over so many elements take as long as compiling one more operation.
_ELEMENTS_PER_OPERATION = 40_000
_PIECE_LENGTHS = ((32, 160), (4, 16), (1, 1))  # the least and the most, in order of preference
_NEIGHBOURS = 8  # the operations that decide on a cut
_SLICING = (subscript, scatter_set, scatter_onto)


def outline(program: Program) -> Program:
    """A program of one `Calls`, or else a straight one, if it is short or repeats too little."""
    if len(program.operations) <= _SHORT:
        return program
    program = presimplify(program)
    count, elements = len(program.operations), sum([v.size for v in program.operations])
    if count <= min(_SHORT + elements / _ELEMENTS_PER_OPERATION, MOST_DISTINCT):
        return program
    cutter = _Cutter(program)
    for lengths in _PIECE_LENGTHS:
        groups, pieces = cutter.pieces(*lengths)
        distinct = sum([group[0].stop - group[0].start for group in groups])
        if distinct <= (MOST_DISTINCT if lengths == (1, 1) else min(count, MOST_DISTINCT) / 3):
            return cutter.as_calls(groups, pieces)
        if count <= MOST_DISTINCT:
            break
    return program


@dataclass(slots=True)
class _Piece:
    """The operations from `start` to `stop`, with what they take from and give to the others."""

    start: int
    stop: int
    imports: list[Value]
    constants: list[ArrayLike]  # one for each use of a constant, and for each region's start
    exports: list[Value]
    overwrites: dict[int, int]
    block: int = 0


class _Cutter:
    def __init__(self, program: Program) -> None:
        self._program, self._operations = program, program.operations
        self._regions: dict[Value, tuple[int, Region]] = {}
        self._understood: set[Primitive | None] = set()
        self._last_use = {arg: i for i, v in enumerate(program.operations) for arg in v.args}
        self._last_use.update(dict.fromkeys(program.outputs, len(program.operations)))
        numbers: dict[Hashable, int] = {}
        kinds = map(self._kind, program.operations)
        self._kinds = [numbers.setdefault(kind, len(numbers)) for kind in kinds]

    def _kind(self, value: Value) -> Hashable:
        """Equal for operations that may stand at the same place in a block."""
        kind, params = value.primitive, value.params
        if not params and kind in self._understood:
            return kind, value.shape, value.dtype, None
        if not is_understood(value):  # it may treat a Python number unlike an array, so none varies
            numbers = [frozen(arg.data) for arg in value.args if arg.is_python_number]
            return kind, value.shape, value.dtype, frozen(params), *numbers, *_opaque_inside(value)
        self._understood.add(kind)
        if kind in _SLICING and len(value.args) == 1 + (kind is not subscript) and value.size:
            template = params["template"]
            if bool not in map(type, template):
                self._regions[value] = region_at(value.args[0].shape, template)
                return kind, value.shape, value.dtype, self._regions[value][1]
        return kind, value.shape, value.dtype, repr(params) if params else None

    def _cuts(self, least: int, most: int) -> Iterator[int]:
        """Of the places from `least` to `most` ahead, cut where the next operations hash lowest."""
        kinds = np.array(self._kinds, np.uint64) + np.uint64(1)
        hashes = np.zeros_like(kinds)
        for shift in range(_NEIGHBOURS):
            hashes = (hashes + np.roll(kinds, -shift)) * np.uint64(0x9E3779B97F4A7C15)
            hashes ^= hashes >> np.uint64(29)
        cut, count = 0, len(kinds)
        while cut < count:
            yield cut
            ahead = hashes[cut + least : cut + most + 1]
            cut += least + (int(ahead.argmin()) if len(ahead) > 1 else 0)
            while cut < count and self._operations[cut].primitive is pick:  # keep results together
                cut += 1
        yield count

    def pieces(self, least: int, most: int) -> tuple[list[list[_Piece]], list[_Piece]]:
        """The pieces that are alike, in groups; and all of them in order."""
        groups: dict[Hashable, list[_Piece]] = {}
        pieces = []
        for start, stop in itertools.pairwise(self._cuts(least, most)):
            key, piece = self._piece(start, stop)
            groups.setdefault(key, []).append(piece)
            pieces.append(piece)
        return list(groups.values()), pieces

    def _piece(self, start: int, stop: int) -> tuple[Hashable, _Piece]:
        """A key that is equal for pieces which one block can stand for, and the piece."""
        operations, last_use, regions = self._operations[start:stop], self._last_use, self._regions
        places = dict(zip(operations, itertools.count(), strict=False))
        imports: list[Value] = []
        constants: list[ArrayLike] = []
        wiring: list[object] = []  # where each argument comes from
        for value in operations:
            for arg in value.args:
                if arg in places:
                    wiring.append(places[arg])
                elif arg.data is None:
                    places[arg] = len(places)
                    imports.append(arg)
                    wiring.append((arg.shape, arg.dtype))
                else:
                    constants.append(arg.data)
                    wiring.append((arg.shape, arg.dtype, type(arg.data)))
            if value in regions:
                constants.append(regions[value][0])
        exports = [value for value in operations if last_use.get(value, 0) >= stop]
        overwrites = self._overwrites(imports, exports, stop)
        ends = tuple(map(places.get, exports)), tuple(overwrites.items())
        key = tuple(self._kinds[start:stop]), tuple(wiring), ends
        return key, _Piece(start, stop, imports, constants, exports, overwrites)

    def _overwrites(self, imports: list[Value], exports: list[Value], stop: int) -> dict[int, int]:
        """Where a table comes in, is written to and goes out, and its old values are not needed."""
        overwrites: dict[int, int] = {}
        for position, table in enumerate(exports):
            if table.primitive in WRITES and self._last_use[table] < len(self._operations):
                while table not in imports and (
                    table.primitive in WRITES or table.primitive is reshape
                ):
                    table = table.args[0]
                dies = table in imports and table.primitive and self._last_use[table] < stop
                if dies and imports.index(table) not in overwrites.values():
                    overwrites[position] = imports.index(table)
        return overwrites

    def as_calls(self, groups: list[list[_Piece]], pieces: list[_Piece]) -> Program:
        program, blocks = self._program, []
        for number, group in enumerate(groups):
            columns = zip(*[piece.constants for piece in group], strict=True)
            varies = [_varies(column) for column in columns]
            blocks.append(Block(simplify(self._block(group[0], varies)), group[0].overwrites))
            for piece in group:
                piece.block = number
                piece.constants = list(itertools.compress(piece.constants, varies))

        numbers = {value: number for number, value in enumerate(program.inputs)}
        calls = []
        for piece in pieces:
            given = [numbers[value] for value in piece.imports]
            results = [numbers.setdefault(value, len(numbers)) for value in piece.exports]
            dying = [self._last_use[value] < piece.stop for value in piece.imports]
            finished = list(itertools.compress(given, dying))
            calls.append(Call(piece.block, given, piece.constants, results, finished))
        made = list(dict.fromkeys(v for v in program.outputs if v.primitive is not None))
        likes = [Value(value.shape, value.dtype) for value in made]
        nested = Calls(blocks, calls, [numbers[value] for value in made], likes)
        operations = with_results(nested, program.inputs, likes)
        new = dict(zip(made, operations[1:], strict=True))
        return Program(program.inputs, operations, [new.get(v, v) for v in program.outputs])

    def _block(self, piece: _Piece, varies: list[bool]) -> Program:
        """The piece as a program, in which each constant that `varies` is an input."""
        new = {value: Value(value.shape, value.dtype) for value in piece.imports}
        inputs, operations, flags = list(new.values()), [], iter(varies)

        def further_input(shape: Shape, dtype: DTypeLike) -> Value:
            inputs.append(Value(shape, np.dtype(dtype)))
            return inputs[-1]

        for value in self._operations[piece.start : piece.stop]:
            args = [new.get(arg, arg) for arg in value.args]
            for position, arg in enumerate(value.args):
                if arg.data is not None and next(flags):
                    weak = arg.is_python_number and is_elementwise(value)
                    dtype = operand_dtypes(value)[position] if weak else arg.dtype
                    args[position] = further_input(arg.shape, dtype)
            new[value] = replace(value, args=tuple(args))
            if value in self._regions and next(flags):
                reads, params = value.primitive is subscript, {"region": self._regions[value][1]}
                new[value] = Value(
                    value.shape,
                    value.dtype,
                    read_region if reads else write_region,
                    (*args, further_input((), np.int64)),
                    params if reads else {**params, "adds": value.primitive is scatter_onto},
                )
            operations.append(new[value])
        return Program(inputs, operations, [new[value] for value in piece.exports])


def _opaque_inside(value: Value) -> Iterator[Hashable]:
    """The opaque primitives in a loop. Loops compare them by name, which two may have in common."""
    for program in programs_in(value):
        for inner in program.operations:
            if inner.expansion is None and not is_understood(inner):
                yield inner.primitive, *_opaque_inside(inner)


def _varies(column: tuple[ArrayLike, ...]) -> bool:
    first = frozen(column[0])
    return any(item is not column[0] and frozen(item) != first for item in column)
