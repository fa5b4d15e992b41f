"""Emits a dense product C = A @ B, one register tile of C at a time.

A tile is a few rows by a few vectors. Each step along the depth loads a row of B's panel and
multiplies it by one element from each row of A. Where it pays, the panel, and A too, are first
packed into contiguous memory.
"""

from dataclasses import dataclass

from ..passes.tiling import Strides, Tiling
from .builder import Function, Pointer, Variable, Vector, type_name
from .packing import pack, transposed


@dataclass
class Block:
    """Some steps along the depth, for all of C. If `adding`, their sums are added to C."""

    code: Function
    tiling: Tiling
    depth: Vector | int
    adding: Vector | None

    def emit(self, a: Pointer, b: Pointer, c: Pointer, scratch: Pointer) -> None:
        code, tiling, lanes = self.code, self.tiling, self.tiling.lanes
        strides, row_size = tiling.a, tiling.a.across
        if tiling.packs_a:
            source, a = a, scratch + tiling.block * tiling.width
            strides, row_size = Strides(1, tiling.height), tiling.block
            for row, height in code.blocks(tiling.rows, tiling.height):
                rows = source + row * tiling.a.across
                pack(rows, tiling.a, self.depth, height, a + row * row_size, tiling.height, lanes)

        for column, width in code.blocks(tiling.columns, tiling.width):
            panel, down, readable = b + column * tiling.b.across, tiling.b.down, width
            if tiling.packs_b:
                down = readable = width + -width % lanes
                pack(panel, tiling.b, self.depth, width, scratch, readable, lanes)
                panel = scratch
            for row, height in code.blocks(tiling.rows, tiling.height):
                sums = self._tile(a + row * row_size, strides, height, panel, down, readable)
                corner = c + row * tiling.c[0] + column * tiling.c[1]
                if tiling.swapped:
                    self.store_transposed(
                        corner, self._in_memory(sums), tiling.width, height, width
                    )
                else:
                    self.store(corner, tiling.c[0], sums, width)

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

    def store(self, c: Pointer, down: int, sums: list[list[Variable]], width: int) -> None:
        """Rows of `width` elements, `down` apart. Each is in vectors of one length."""
        pieces = []
        for row, totals in enumerate(sums):
            for number, total in enumerate(totals):
                value = total.get()
                total.set(value + 0)  # a sum that underflows is then 0, whatever zeros follow it
                start = number * value.lanes
                pieces.append((total, c + (row * down + start), min(value.lanes, width - start)))
        if self.adding is not None:
            with self.code.when(self.adding):
                for total, place, count in pieces:
                    value = total.get()
                    total.set(value + place.load(count).padded(value.lanes))
        for total, place, count in pieces:
            place.store(total.get().shuffle(range(count)))

    def store_transposed(
        self, c: Pointer, source: Pointer, apart: int, rows: int, width: int
    ) -> None:
        """Rows that lie `apart` in memory, in whole vectors, become columns of C."""
        code, down, side = self.code, self.tiling.c[1], 16 // c.dtype.itemsize
        for row, height in code.blocks(rows, self.tiling.lanes):
            lanes = max(side, 1 << (height - 1).bit_length())
            for column, count in code.blocks(width, side):
                pieces = [source + (row + i) * apart + column for i in range(height)]
                sums = [[Variable(x)] for x in transposed(pieces, side, lanes)[:count]]
                self.store(c + row + column * down, down, sums, height)

    def _in_memory(self, sums: list[list[Variable]]) -> Pointer:
        tiling, dtype = self.tiling, sums[0][0].get().dtype
        tile = Pointer(self.code.allocate(type_name(dtype), len(sums) * tiling.width), dtype)
        for row, totals in enumerate(sums):
            for number, total in enumerate(totals):
                (tile + (row * tiling.width + number * tiling.lanes)).store(total.get())
        return tile
