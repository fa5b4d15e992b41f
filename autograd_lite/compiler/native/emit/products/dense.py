"""Emits a dense product C = A @ B, one register tile of C at a time.

A tile is a few rows by a few vectors. Each step along the depth loads a row of B's panel and
multiplies it by one element from each row of A. Where it pays, the panel, and A too, are first
packed into contiguous memory.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ..builder import BOOL, Function, Pointer, Size, Variable, Vector
from .packing import Matrix, Rows, pack
from .shared import shared
from .tiling import Strides, Tiling

_WRITTEN_TOGETHER = 16  # long rows of C; the processor fetches ahead along only so many


@dataclass
class Slab:
    """Some steps along the depth, for all of C. If `adding`, their sums are added to C."""

    code: Function
    tiling: Tiling
    depth: Size
    adding: Vector | None

    def emit(self, a: Pointer, b: Pointer, c: Pointer, scratch: Pointer) -> None:
        code, tiling, lanes = self.code, self.tiling, self.tiling.lanes
        strip = scratch + tiling.slab * tiling.width
        bands = []  # of each height: the first row, their number, and where A has them
        for first, rows, height in tiling.bands():
            source = a + first * tiling.a.across
            left, row_size = Matrix(source, *tiling.a), tiling.a.across
            if tiling.packs_a:
                copy = strip + (tiling.swapped * tiling.rows * tiling.width + first * tiling.slab)
                left, row_size = Matrix(copy, 1, height), tiling.slab
                with code.loop(rows, step=height) as row:
                    tile = Rows(copy + row * row_size, height, 0)
                    pack(source + row * tiling.a.across, tiling.a, self.depth, height, tile, height)
            bands.append((first, rows, height, left, row_size))

        for column, width in code.spans(tiling.columns, tiling.width):
            columns, written = b + column * tiling.b.across, min(width, lanes)
            panel, read = Rows.of(columns, tiling.b.down, width, lanes), written
            if tiling.packs_b:
                panel, read = self.packed(columns, self.depth, width, scratch), lanes
            with self.results(c, column, width, strip) as to:
                for first, rows, height, left, row_size in bands:
                    _tiles(
                        code,
                        left,
                        row_size,
                        panel,
                        to._replace(start=to.start + first * to.apart),
                        rows,
                        self.depth,
                        self.adds,
                        height=height,
                        vectors=math.ceil(width / lanes),
                        lanes=lanes,
                        read=read,
                        written=written,
                    )

    @property
    def adds(self) -> Vector:
        return self.adding or self.code.constant(False, BOOL)

    def packed(self, columns: Pointer, steps: Size, width: int, memory: Pointer) -> Rows:
        """A panel of B, in which each vector has a place of its own."""
        lanes = self.tiling.lanes
        padded = width + -width % lanes
        panel = Rows.of(memory, padded, padded, lanes)
        pack(columns, self.tiling.b, steps, width, panel, lanes, pads=True)
        return panel

    @contextmanager
    def results(self, c: Pointer, column: Size, width: int, strip: Pointer) -> Iterator[Rows]:
        """Where a panel's columns of C go. If C lies transposed, it is by way of the `strip`."""
        tiling, lanes, (row_stride, column_stride) = self.tiling, self.tiling.lanes, self.tiling.c
        corner, padded = c + column * column_stride, width + -width % lanes
        if not tiling.swapped:
            yield Rows.of(corner, row_stride, width, lanes)
            return
        rows = Rows.of(strip, padded, width, lanes)
        if self.adding is not None:
            with self.code.when(self.adding):
                pack(corner, Strides(column_stride, 1), tiling.rows, width, rows, lanes)
        yield rows
        together = _WRITTEN_TOGETHER if tiling.rows > width else width
        for start, count in self.code.spans(width, together):
            columns = Rows.of(corner + start * column_stride, column_stride, tiling.rows, lanes)
            pack(strip + start, Strides(padded, 1), count, tiling.rows, columns, lanes)


@shared
def _tiles(
    code: Function,
    a: Matrix,
    row_size: Size,
    b: Rows,
    c: Rows,
    rows: Size,
    depth: Size,
    adding: Vector,
    *,
    height: int,
    vectors: int,
    lanes: int,
    read: int,
    written: int,
) -> None:
    """Of each vector's `lanes`, so many are `read` from B, and so many are `written` to C."""
    zero = code.constant(0, a.start.dtype, lanes)
    with code.loop(rows, step=height) as first:
        starts = [a.start + (first * row_size + row * a.across) for row in range(height)]
        sums = [[Variable(zero) for _ in range(vectors)] for _ in starts]
        with code.loop(depth) as step:
            terms = [place.load(read).padded(lanes) for place in b.places([step], vectors, lanes)]
            offset = step * a.down
            for start, totals in zip(starts, sums, strict=True):
                add_multiple((start + offset).load().repeated(lanes), terms, totals)
        corner = c._replace(start=c.start + first * c.apart)
        places = corner.places(range(height), vectors, lanes)
        store([total for totals in sums for total in totals], places, written, adding)


def add_multiple(factor: Vector, terms: list[Vector], sums: list[Variable]) -> None:
    for term, total in zip(terms, sums, strict=True):
        total.set(factor.times_plus(term, total.get()))


def store(sums: list[Variable], places: list[Pointer], size: int, adding: Vector) -> None:
    """All are loaded before any is stored, since the last two may overlap."""
    for total in sums:
        total.set(total.get() + 0)  # a sum that underflows is then 0, whatever zeros follow it
    with adding.code.when(adding):
        for total, place in zip(sums, places, strict=True):
            value = total.get()
            total.set(value + place.load(size).padded(value.lanes))
    for total, place in zip(sums, places, strict=True):
        place.store(total.get().shuffle(range(size)))
