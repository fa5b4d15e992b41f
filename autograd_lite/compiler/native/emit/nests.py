"""Emits a nest. It moves through its shape in tiles, with a vector lane for each position."""

import itertools
import math
from typing import Any

import numpy as np

from ..arrays import ALIGNMENT
from ..machine import Target
from ..passes.kernels import Nest, Step, Store
from ..passes.stages import LONGEST_SUM
from .builder import BOOL, INT, Function, Pointer, Variable, Vector
from .ufuncs import apply, cycles, identity, is_called

_LONG_ROW, _LARGE_TABLE = 256, 2**18  # elements
_MOST_WORK_TWICE = 120  # cycles; a second copy of more would be slow to compile


def emit_nest(
    code: Function,
    kernel: Nest,
    target: Target,
    pointers: list[Pointer],
    continuing: dict[int, Vector],
) -> None:
    """The writes in `continuing` are totals. Each goes on from what is there if its flag is on."""
    _NestEmitter(code, kernel, target).emit(pointers, continuing)


def _merged(
    shape: tuple[int, ...], strides: list[tuple[int, ...]]
) -> tuple[list[int], list[list[int]]]:
    """Join neighbouring axes that every access runs through as if they were one."""
    lengths: list[int] = []
    columns: list[list[int]] = []
    for axis, length in enumerate(shape):
        column = [row[axis] for row in strides]
        if columns and columns[-1] == [stride * length for stride in column]:
            lengths[-1], columns[-1] = lengths[-1] * length, column
        elif length > 1:
            lengths.append(length)
            columns.append(column)
    return lengths or [1], [list(row) for row in zip(*columns or [[1] * len(strides)], strict=True)]


class _NestEmitter:
    def __init__(self, code: Function, kernel: Nest, target: Target) -> None:
        self.code, self.kernel, self.target = code, kernel, target
        self.shape, self.strides = _merged(kernel.shape, [x.strides for x in kernel.accesses])
        self.written = self.strides[len(kernel.reads) :]
        self.last, self.step = self._choose_tile()

        # A reduction stays in registers through the inner loops that do not move its target.
        self.depths: dict[int, int] = {}
        for write, (store, strides) in enumerate(zip(kernel.stores, self.written, strict=True)):
            depth = self.last + 1
            while store.combine and not kernel.lookups and depth and strides[depth - 1] == 0:
                depth -= 1
            self.depths[write] = depth
        self.totals: dict[int, Variable] = {}
        self.joining: set[int] = set()  # the writes that combine with what is in memory

    def _choose_tile(self) -> tuple[int, int]:
        """The innermost axis that gets a loop, and its step. Any axis after it is taken whole."""
        kernel, inner, last = self.kernel, self.shape[-1], len(self.shape) - 1
        floats = [step.dtype for step in kernel.steps if step.dtype.kind == "f"]
        lanes = max(map(self.target.lanes, floats or [step.dtype for step in kernel.steps]))
        if kernel.lookups:
            moving = [self.strides[lookup.read][-1] for lookup in kernel.lookups]
            stuck = [
                s[-1] == 0 for s, x in zip(self.strides, kernel.accesses, strict=True) if x.indirect
            ]
            is_contiguous = all(strides[-1] in (0, 1) for strides in self.strides)
            return last, 1 if any(moving + stuck) else lanes * (4 if is_contiguous else 1)
        # Several vectors side by side hide the wait for a running total, a polynomial or a call.
        work = sum(map(cycles, kernel.steps))
        abreast = 4 if 12 <= work <= 24 or any(map(is_called, kernel.steps)) else 1
        if 24 < work <= _MOST_WORK_TWICE and kernel.size >= _LONG_ROW * 4:
            abreast = 2
        if last and (inner < 2 * lanes or inner in (2 * lanes, 3 * lanes, 4 * lanes)):
            rows = abreast * lanes // inner
            if inner <= lanes and work < 6 and any(s[-2] and not s[-1] for s in self.written):
                rows = max(rows, min(lanes, 8))  # short rows share the shuffles that sum them
            rows = max(1, min(rows, self.shape[-2]))
            # Rows that are left over need code of their own, which doubles the time to compile.
            even = [
                n for n in range(rows, math.ceil(rows * 0.6) - 1, -1) if self.shape[-2] % n == 0
            ]
            return last - 1, even[0] if even else rows
        if any(strides[-1] == 0 for strides in self.written) and inner >= 8 * lanes and work < 6:
            lanes *= 4 if work < 3 else 2
        else:
            lanes *= min(abreast, inner // lanes) or 1
        return last, min(lanes, inner)

    def _offsets(self, strides: list[int], step: int) -> list[int]:
        tile = itertools.product(range(step), *map(range, self.shape[self.last + 1 :]))
        return [sum(map(math.prod, zip(lane, strides[self.last :], strict=True))) for lane in tile]

    def emit(self, pointers: list[Pointer], continuing: dict[int, Vector]) -> None:
        for write, store in enumerate(self.kernel.stores):
            revisits = store.combine and 0 in self.written[write][: self.depths[write]]
            if store.onto or revisits or write in continuing:
                self.joining.add(write)
            if write in self.joining and not store.onto:
                with self.code.when(~continuing.get(write, self.code.constant(False, BOOL))):
                    self._reset(write, pointers[len(self.kernel.reads) + write])
        self._visit(0, pointers, self.step)

    def _reset(self, write: int, pointer: Pointer) -> None:
        access, shape = self.kernel.writes[write], self.kernel.result_shape(write)
        number = Step("number", (self._identity(write),), pointer.dtype)
        fill = Nest(shape, [], [access], [number], [Store(0)])
        emit_nest(self.code, fill, self.target, [pointer], {})

    def _identity(self, write: int) -> Any:
        return identity(
            str(self.kernel.stores[write].combine), self.kernel.writes[write].buffer.dtype
        )

    def _visit(self, axis: int, pointers: list[Pointer], step: int) -> None:
        if axis > self.last:
            return self._tile(pointers, step)
        opened = [write for write, depth in self.depths.items() if depth == axis]
        for write in opened:
            dtype = self.kernel.writes[write].buffer.dtype
            run = math.prod(self.shape[axis : self.last + 1]) / self.step
            if (
                dtype == np.float32
                and self.kernel.stores[write].combine == "add"
                and run > LONGEST_SUM
            ):
                dtype = np.dtype(np.float64)
            dtype = INT if dtype == BOOL else dtype  # booleans are slow to shuffle
            lanes = self.step * math.prod(self.shape[self.last + 1 :])
            self.totals[write] = Variable(self.code.constant(self._identity(write), dtype, lanes))
        for start, size in self.code.blocks(
            self.shape[axis], self.step if axis == self.last else 1
        ):
            moved = [
                pointer + start * strides[axis] if strides[axis] else pointer
                for pointer, strides in zip(pointers, self.strides, strict=True)
            ]
            if axis == self.last - 1 and self._reads_far_rows():
                self._prefetch(pointers, axis, self.code.index(start))
            self._visit(axis + 1, moved, size)
        for write in opened:
            self._store(write, self.totals[write].get(), pointers, self.step)

    def _looked_up(self, pointers: list[Pointer]) -> list[Pointer]:
        pointers = list(pointers)
        for read, length, stride, moves in self.kernel.lookups:
            # A bad index has failed a check. Until that is seen, it must stay inside the array.
            index = pointers[read].load()
            index = (index < 0).select(index + length, index).intrinsic("umin", length - 1)
            pointers[moves] += index * stride
        return pointers

    def _reads_far_rows(self) -> bool:
        reach = sum(lookup.length * abs(lookup.stride) for lookup in self.kernel.lookups)
        return self.shape[-1] >= _LONG_ROW and reach >= _LARGE_TABLE and self.step > 1

    def _prefetch(self, pointers: list[Pointer], axis: int, row: Vector) -> None:
        """The processor cannot guess which row of a table is wanted after the next one."""
        later = (row + 2).intrinsic("umin", self.shape[axis] - 1)
        places = self._looked_up(
            [p + later * s[axis] for p, s in zip(pointers, self.strides, strict=True)]
        )
        for place, access, strides in zip(places, self.kernel.reads, self.strides, strict=False):
            if access.indirect and strides[-1] == 1:
                line = ALIGNMENT // place.dtype.itemsize
                with self.code.loop(self.shape[-1], step=line) as column:
                    (place + column).prefetch()

    def _tile(self, pointers: list[Pointer], step: int) -> None:
        kernel, lanes = self.kernel, step * math.prod(self.shape[self.last + 1 :])
        pointers = self._looked_up(pointers)
        values: list[Vector] = []
        for name, args, dtype in kernel.steps:
            if name == "load":
                values.append(pointers[args[0]].gather(self._offsets(self.strides[args[0]], step)))
            elif name == "number":
                values.append(self.code.constant(args[0], dtype, lanes))
            else:
                values.append(apply(name, [values[arg] for arg in args], dtype))

        for write, store in enumerate(kernel.stores):
            if write not in self.totals:
                self._store(write, values[store.step], pointers, step)
                continue
            total = self.totals[write].get()
            value = values[store.step].astype(total.dtype)
            value = value.padded(total.lanes, self._identity(write))
            self.totals[write].set(apply(str(store.combine), [total, value], total.dtype))

    def _store(self, write: int, value: Vector, pointers: list[Pointer], step: int) -> None:
        pointer, combine = (
            pointers[len(self.kernel.reads) + write],
            self.kernel.stores[write].combine,
        )
        offsets = self._offsets(self.written[write], step)
        if combine:
            value = value.astype(INT) if value.dtype == BOOL else value
            value, offsets = _fold(value, offsets, combine, self._identity(write))
            value = value.astype(pointer.dtype)
            if write in self.joining:
                value = apply(combine, [pointer.gather(offsets), value], value.dtype)
        pointer.scatter(offsets, value)


def _fold(
    value: Vector, offsets: list[int], combine: str, neutral: Any
) -> tuple[Vector, list[int]]:
    """Combine the lanes that have the same offset, half of them at a time."""
    groups: dict[int, list[int]] = {}
    for lane, offset in enumerate(offsets):
        groups.setdefault(offset, []).append(lane)
    rounds = (len(offsets) // len(groups) - 1).bit_length()
    members = [[*lanes, *[value.lanes] * 2**rounds] for lanes in groups.values()]
    if len(groups) > 1 and offsets == sorted(offsets):  # neighbours, which need no transposing
        value = value.shuffle([lane for lanes in members for lane in lanes[: 2**rounds]], neutral)
        for _ in range(rounds):
            halves = [value.shuffle(range(first, value.lanes, 2)) for first in (0, 1)]
            value = apply(combine, halves, value.dtype)
        return value, list(groups)
    value = value.shuffle([lanes[i] for i in range(2**rounds) for lanes in members], neutral)
    for _ in range(rounds):
        half = value.lanes // 2
        halves = [value.shuffle(range(half)), value.shuffle(range(half, 2 * half))]
        value = apply(combine, halves, value.dtype)
    return value, list(groups)
