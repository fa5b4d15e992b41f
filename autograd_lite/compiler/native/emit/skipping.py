"""Emits a product C = A @ B that leaves out the terms in which A is zero.

The depth is cut into chunks. For each row of A and each chunk, a word has a bit for every element
that is not zero. A chunk of B's panel stays in the nearest cache while every row goes through its
bits, and adds those rows of the panel to a row of C that is held in registers.
"""

import functools
import operator
from collections.abc import Iterator

from ..passes.tiling import CHUNK, Skipping
from .builder import BOOL, INDEX, Pointer, Variable, Vector
from .packing import pack, prefetch
from .tiles import Block


def likely_cost(a: Pointer, tiling: Skipping) -> Vector:
    """In cycles, from a sample. A wrong answer costs only time, since the result is the same."""
    code = a.address.code
    count, samples = Variable(code.index(0)), int(min(max(tiling.all_terms / 500, 32), 512))
    with code.loop(samples) as sample:
        row = sample * tiling.rows / samples
        step = (sample * 40503 & 0xFFFF) * tiling.depth >> 16  # by the golden ratio, so evenly
        element = (a + row * tiling.a.across + step * tiling.a.down).load()
        count.set(count.get() + element.not_equal(0).astype(INDEX))
    return count.get() * int(tiling.all_terms / samples) + int(tiling.fixed)


class SkippingBlock(Block):
    tiling: Skipping

    def emit(self, a: Pointer, b: Pointer, c: Pointer, scratch: Pointer) -> None:
        code, tiling = self.code, self.tiling
        self._panel, self._unfinished = scratch, scratch + CHUNK * tiling.width
        copy = self._unfinished + tiling.rows * tiling.width
        self._words = (copy + tiling.packs_a * tiling.chunks * tiling.rows * CHUNK).to(INDEX)
        self._a = copy if tiling.packs_a else a
        for start, steps in self._chunks():
            self._note_zeros(a, start, steps)

        for column, width in code.blocks(tiling.columns, tiling.width):
            padded, columns = width + -width % tiling.lanes, b + column * tiling.b.across
            for start, steps in self._chunks():
                source, is_last = columns + start * tiling.b.down, start + steps >= self.depth
                pack(source, tiling.b, steps, width, self._panel, padded, tiling.lanes)
                kept = self._bits_to_keep(steps, padded)
                below = (start + CHUNK) * tiling.b.down
                following = columns + is_last.select(tiling.width * tiling.b.across, below)
                with code.loop(tiling.rows) as row:
                    prefetch(following, tiling.b, CHUNK, width, row, tiling.rows)
                    finishes = is_last & (not tiling.swapped)
                    sums = self._row(row, start, finishes, kept, padded)
                    with code.when(finishes):
                        self.store(c + row * tiling.c[0] + column, 0, [sums], width)
            if tiling.swapped:
                corner = c + column * tiling.c[1]
                self.store_transposed(corner, self._unfinished, padded, tiling.rows, width)

    def _chunks(self) -> Iterator[tuple[Vector, Vector]]:
        """A loop that gives the start and the length of each."""
        code = self.code
        with code.loop(self.depth, step=CHUNK) as start:
            yield code.index(start), (code.index(self.depth) - start).intrinsic("umin", CHUNK)

    def _places(self, row: Vector | int, start: Vector) -> tuple[Pointer, Pointer]:
        """Where a row of A has the elements of a chunk, and its word."""
        tiling = self.tiling
        number = start / CHUNK * tiling.rows + row
        offset = number * CHUNK if tiling.packs_a else start + row * tiling.a.across
        return self._a + offset, self._words + number

    def _note_zeros(self, a: Pointer, start: Vector, steps: Vector) -> None:
        code, tiling = self.code, self.tiling
        for length in sorted({min(tiling.depth, CHUNK), tiling.depth % CHUNK} - {0}):
            with code.when(steps.equal(length)):
                if tiling.packs_a:
                    source, (copy, _) = a + start * tiling.a.down, self._places(0, start)
                    pack(source, tiling.a.turned, tiling.rows, length, copy, CHUNK, tiling.lanes)
                with code.loop(tiling.rows) as row:
                    elements, word = self._places(row, start)
                    flags = elements.load(length).not_equal(0).padded(CHUNK)
                    word.store(code.value(f"bitcast {flags} to i64", INDEX))

    def _bits_to_keep(self, steps: Vector, width: int) -> Vector:
        """All of them if the panel holds an infinity or a NaN, whose product with zero is NaN."""
        code, lanes = self.code, self.tiling.lanes
        zero = code.constant(0, self._panel.dtype, lanes)
        sums = [Variable(zero) for _ in range(0, width, lanes)]
        with code.loop(steps) as step:
            _add_multiple(zero, self._panel + step * width, sums)
        total = functools.reduce(operator.add, [total.get() for total in sums])
        spoilt = code.call(f"llvm.vector.reduce.or.v{lanes}i1", [total.not_equal(0)], BOOL)
        return spoilt.select((code.index(2) << steps - 1) - 1, 0)

    def _row(
        self, row: Vector | int, start: Vector, finishes: Vector, kept: Vector, width: int
    ) -> list[Variable]:
        """A row's sums, up to the end of this chunk. Between chunks they wait in memory."""
        code, lanes = self.code, self.tiling.lanes
        places = [self._unfinished + row * width + i for i in range(0, width, lanes)]
        sums = [Variable(code.constant(0, place.dtype, lanes)) for place in places]
        with code.when(start > 0):
            for total, place in zip(sums, places, strict=True):
                total.set(place.load(lanes))

        elements, word = self._places(row, start)
        bits = Variable(word.load() | kept)
        count = bits.get().intrinsic("ctpop")
        with code.when(count > 0), code.loop(count):
            step = bits.get().intrinsic("cttz", code.constant(True, BOOL))
            bits.set(bits.get() & (bits.get() - 1))
            _add_multiple(
                (elements + step).load().repeated(lanes), self._panel + step * width, sums
            )

        with code.when(~finishes):
            for total, place in zip(sums, places, strict=True):
                place.store(total.get())
        return sums


def _add_multiple(factor: Vector, row: Pointer, sums: list[Variable]) -> None:
    for number, total in enumerate(sums):
        vector = (row + number * factor.lanes).load(factor.lanes)
        total.set(factor.times_plus(vector, total.get()))
