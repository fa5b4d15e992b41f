"""Emits a fusion. It moves through its shape in tiles, with a vector lane for each position."""

import itertools
import math

import numpy as np

from ..arrays import ALIGNMENT
from ..machine import Target
from ..passes.costs import BORROWED, step_cycles
from ..passes.kernels import Fusion, filling
from ..passes.stages import LONGEST_SUM
from .builder import BOOL, INT, Function, Pointer, Variable, Vector
from .ufuncs import apply, identity

_LONG_ROW, _LARGE_TABLE = 256, 2**18  # elements
_MOST_WORK_TWICE = 120  # cycles; a second copy of more would be slow to compile


def emit_fusion(
    code: Function,
    kernel: Fusion,
    target: Target,
    pointers: list[Pointer],
    continuing: dict[int, Vector],
) -> None:
    """The writes in `continuing` are totals. Each goes on from what is there if its flag is on."""
    _FusionEmitter(code, kernel, target).emit(pointers, continuing)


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


class _FusionEmitter:
    """A tile is `step` positions along the `last` axis that has a loop, by all later axes."""

    def __init__(self, code: Function, kernel: Fusion, target: Target) -> None:
        self.code, self.kernel, self.target = code, kernel, target
        self.shape, self.strides = _merged(kernel.shape, [x.strides for x in kernel.accesses])
        self.written = self.strides[len(kernel.reads) :]
        self.last, self.step = self._choose_tile()

        # A total stays in registers through the inner loops that do not move its target. Its
        # `depth` is the first of those loops.
        self.depths: dict[int, int] = {}
        for write, (store, strides) in enumerate(zip(kernel.stores, self.written, strict=True)):
            depth = self.last + 1
            while store.combine and not kernel.lookups and depth and strides[depth - 1] == 0:
                depth -= 1
            self.depths[write] = depth
        self.totals: dict[int, Variable] = {}
        self.joining: set[int] = set()  # the writes that combine with what is in memory

    def _choose_tile(self) -> tuple[int, int]:
        """`last` and `step`."""
        kernel, inner, last = self.kernel, self.shape[-1], len(self.shape) - 1
        floats = [step.dtype for step in kernel.steps if step.dtype.kind == "f"]
        lanes = max(map(self.target.lanes, floats or [step.dtype for step in kernel.steps]))
        if kernel.lookups:
            return last, self._step_with_lookups(lanes)
        # Several vectors side by side hide the wait for a running total, a polynomial or a call.
        work = sum(map(step_cycles, kernel.steps))
        abreast = 4 if 12 <= work <= 24 or any(x.name in BORROWED for x in kernel.steps) else 1
        if 24 < work <= _MOST_WORK_TWICE and kernel.size >= _LONG_ROW * 4:
            abreast = 2
        if last and (inner < 2 * lanes or inner in (2 * lanes, 3 * lanes, 4 * lanes)):
            return last - 1, self._short_rows(lanes, abreast, work)
        sums_rows = any(strides[-1] == 0 for strides in self.written)
        if sums_rows and inner >= 8 * lanes and work < 6:
            return last, lanes * (4 if work < 3 else 2)
        return last, min(lanes * max(1, min(abreast, inner // lanes)), inner)

    def _step_with_lookups(self, lanes: int) -> int:
        """A tile has one index of each array, and no two of its lanes may go to one place."""
        pairs = zip(self.strides, self.kernel.accesses, strict=True)
        if any(self.strides[lookup.read][-1] for lookup in self.kernel.lookups):
            return 1
        if any(access.indirect and strides[-1] == 0 for strides, access in pairs):
            return 1
        return lanes * (4 if all(strides[-1] in (0, 1) for strides in self.strides) else 1)

    def _short_rows(self, lanes: int, abreast: int, work: float) -> int:
        """How many whole rows make a tile."""
        count, length = self.shape[-2:]
        rows = abreast * lanes // length
        if length <= lanes and work < 6 and any(s[-2] and not s[-1] for s in self.written):
            rows = max(rows, min(lanes, 8))  # the same shuffles then sum several rows
        rows = max(1, min(rows, count))
        # Rows that are left over need code of their own, which doubles the time to compile.
        nearly = range(rows, math.ceil(rows * 0.6) - 1, -1)
        return next((fewer for fewer in nearly if count % fewer == 0), rows)

    def _offsets(self, strides: list[int], step: int) -> list[int]:
        """Of each lane of a tile, from its first."""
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
        shape, access = self.kernel.result_shape(write), self.kernel.writes[write]
        fill = filling(shape, self._identity(write), access)
        emit_fusion(self.code, fill, self.target, [pointer], {})

    def _identity(self, write: int) -> float:
        return identity(
            str(self.kernel.stores[write].combine), self.kernel.writes[write].buffer.dtype
        )

    def _visit(self, axis: int, pointers: list[Pointer], step: int) -> None:
        if axis > self.last:
            return self._tile(pointers, step)
        opened = [write for write, depth in self.depths.items() if depth == axis]
        for write in opened:
            self.totals[write] = Variable(self._empty_total(write))
        for start, size in self.code.spans(self.shape[axis], self.step if axis == self.last else 1):
            moved = [
                pointer + start * strides[axis] if strides[axis] else pointer
                for pointer, strides in zip(pointers, self.strides, strict=True)
            ]
            if axis == self.last - 1 and self._reads_far_rows():
                self._prefetch(pointers, axis, self.code.index(start))
            self._visit(axis + 1, moved, size)
        for write in opened:
            self._store(write, self.totals[write].get(), pointers, self.step)

    def _empty_total(self, write: int) -> Vector:
        dtype, adds = (
            self.kernel.writes[write].buffer.dtype,
            self.kernel.stores[write].combine == "add",
        )
        additions = math.prod(self.shape[self.depths[write] : self.last + 1]) / self.step
        if dtype == np.float32 and adds and additions > LONGEST_SUM:
            dtype = np.dtype(np.float64)
        dtype = INT if dtype == BOOL else dtype  # booleans are slow to shuffle
        lanes = self.step * math.prod(self.shape[self.last + 1 :])
        return self.code.constant(self._identity(write), dtype, lanes)

    def _looked_up(self, pointers: list[Pointer]) -> list[Pointer]:
        pointers = list(pointers)
        for read, length, stride, moves in self.kernel.lookups:
            # A bad index has failed a check. Until that is seen, it must stay inside the array.
            index = pointers[read].load()
            index = (index < 0).select(index + length, index).intrinsic("umin", length - 1)
            pointers[moves] += index * stride
        return pointers

    def _reads_far_rows(self) -> bool:
        extent = sum(lookup.length * abs(lookup.stride) for lookup in self.kernel.lookups)
        return self.shape[-1] >= _LONG_ROW and extent >= _LARGE_TABLE and self.step > 1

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
        for name, args, dtype, number in kernel.steps:
            if name == "load":
                values.append(pointers[args[0]].gather(self._offsets(self.strides[args[0]], step)))
            elif name == "number":
                values.append(self.code.constant(number, dtype, lanes))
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
        pointer = pointers[len(self.kernel.reads) + write]
        combine = self.kernel.stores[write].combine
        offsets = self._offsets(self.written[write], step)
        if combine:
            value = value.astype(INT) if value.dtype == BOOL else value
            value, offsets = _fold(value, offsets, combine, self._identity(write))
            value = value.astype(pointer.dtype)
            if write in self.joining:
                value = apply(combine, [pointer.gather(offsets), value], value.dtype)
        pointer.scatter(offsets, value)


def _fold(
    value: Vector, offsets: list[int], combine: str, neutral: float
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
