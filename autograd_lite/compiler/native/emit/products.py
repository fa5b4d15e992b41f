"""Emits matrix products: C = A @ B, one register tile of C at a time.

A tile is a few rows by a few vectors. Each step along the depth loads a row of B's panel and
multiplies it by one element from each row of A. Where it pays, the panel, and A too, are first
packed into contiguous memory.
"""

import math
from dataclasses import dataclass
from typing import Any

from ..passes.kernels import Product
from ..passes.tiling import Strides, Tiling
from .builder import Function, Pointer, Variable, Vector


def emit_product(
    code: Function, kernel: Product, tiling: Tiling, pointers: list[Pointer], adding: Vector | None
) -> None:
    """`pointers` are A, B, C and room for packing. If `adding`, the product is added to C."""
    *operands, scratch = pointers
    stack = kernel.shape[:-3]
    with code.loop(math.prod(stack)) as matrix:
        for axis, length in reversed(list(enumerate(stack))):
            if length > 1:
                position, matrix = matrix % length, matrix / length
                strides = [access.strides[axis] for access in kernel.accesses]
                operands = [p + position * s for p, s in zip(operands, strides, strict=True)]
        a, b, c = operands
        a, b = (b, a) if tiling.swapped else (a, b)
        with code.loop(tiling.depth, step=tiling.block) as start:
            depth: Any = tiling.block
            if tiling.depth % tiling.block:
                depth = (code.index(tiling.depth) - start).intrinsic("umin", tiling.block)
            if isinstance(start, Vector):
                adding = start > 0 if adding is None else adding | (start > 0)
            block = _Block(code, tiling, depth, adding)
            block.emit(a + start * tiling.a.down, b + start * tiling.b.down, c, scratch)


@dataclass
class _Block:
    """Some steps along the depth, for all of C."""

    code: Function
    tiling: Tiling
    depth: Any
    adding: Vector | None

    def emit(self, a: Pointer, b: Pointer, c: Pointer, scratch: Pointer) -> None:
        code, tiling = self.code, self.tiling
        strides, row_size = tiling.a, tiling.a.across
        if tiling.packs_a:
            source, a = a, scratch + tiling.block * tiling.width
            strides, row_size = Strides(1, tiling.height), tiling.block
            for row, height in code.blocks(tiling.rows, tiling.height):
                rows = source + row * tiling.a.across
                self._pack(rows, tiling.a, height, a + row * row_size, tiling.height)

        for column, width in code.blocks(tiling.columns, tiling.width):
            panel, down, readable = b + column * tiling.b.across, tiling.b.down, width
            if tiling.packs_b:
                down = readable = width + -width % tiling.lanes
                self._pack(panel, tiling.b, width, scratch, readable)
                panel = scratch
            for row, height in code.blocks(tiling.rows, tiling.height):
                sums = self._tile(a + row * row_size, strides, height, panel, down, readable)
                self._store(c + row * tiling.c[0] + column * tiling.c[1], sums, width)

    def _tile(
        self, a: Pointer, strides: Strides, height: int, panel: Pointer, down: int, width: int
    ) -> list[list[Variable]]:
        lanes = self.tiling.lanes
        zero, starts = self.code.constant(0, a.dtype, lanes), range(0, width, lanes)
        sums = [[Variable(zero) for _ in starts] for _ in range(height)]
        with self.code.loop(self.depth) as k:
            left, right = a + k * strides.down, panel + k * down
            vectors = [(right + i).load(min(lanes, width - i)).padded(lanes) for i in starts]
            for row, totals in enumerate(sums):
                element = left.gather([row * strides.across] * lanes)
                for vector, total in zip(vectors, totals, strict=True):
                    total.set(element.times_plus(vector, total.get()))
        return sums

    def _store(self, c: Pointer, sums: list[list[Variable]], width: int) -> None:
        lanes, (down, across) = self.tiling.lanes, self.tiling.c
        pieces = []
        for row, totals in enumerate(sums):
            for start, total in zip(range(0, width, lanes), totals, strict=True):
                columns = range(start, min(start + lanes, width))
                pieces.append((total, [row * down + column * across for column in columns]))
        if self.adding is not None:
            with self.code.when(self.adding):
                for total, offsets in pieces:
                    total.set(total.get() + c.gather(offsets).padded(lanes))
        for total, offsets in pieces:
            c.scatter(offsets, total.get().shuffle(range(len(offsets))))

    def _pack(
        self, source: Pointer, strides: Strides, width: int, packed: Pointer, padded: int
    ) -> None:
        """For each step of the depth, copy `width` elements, filled up with zeros to `padded`."""
        code, lanes, side, done = self.code, self.tiling.lanes, 16 // source.dtype.itemsize, 0
        offsets = [column * strides.across for column in range(width)]
        if strides.down == 1 and strides.across != 1 and self.tiling.depth >= side:
            done = self.depth & -side
            with code.when(code.index(done) > 0), code.loop(done, step=side) as k:
                left, right = source + k, packed + k * padded
                for start in range(0, width, lanes):
                    columns = [left + offset for offset in offsets[start : start + lanes]]
                    for row, vector in enumerate(_transposed(columns, side, lanes)):
                        (right + (row * padded + start)).store(vector)
            if self.tiling.depth % side == 0:
                return
        with code.when(code.index(done) < self.depth), code.loop(self.depth, done) as k:
            (packed + k * padded).store((source + k * strides.down).gather(offsets).padded(padded))


def _transposed(columns: list[Pointer], side: int, lanes: int) -> list[Vector]:
    """`side` elements of each column, as rows. Shuffles are fast if they stay within 16 bytes."""
    pieces = [column.load(side) for column in columns]
    pieces += [pieces[0].like(0)] * (lanes - len(pieces))
    while len(pieces) > side:  # put squares side by side
        pairs = [i for i in range(len(pieces)) if i // side % 2 == 0]
        pieces = [pieces[i].shuffle(range(2 * pieces[i].lanes), pieces[i + side]) for i in pairs]
    half = side // 2
    low = [lane + other for lane in range(lanes) if lane % side < half for other in (0, lanes)]
    orders = low, [lane + half for lane in low]
    for _ in range(half):  # interleaving log2(side) times transposes each square
        pieces = [pieces[i].shuffle(x, pieces[i + half]) for i in range(half) for x in orders]
    return pieces
