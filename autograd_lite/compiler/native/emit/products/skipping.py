"""Emits a product C = A @ B that leaves out the terms in which A is zero.

The depth is cut into segments. For each row of A and each segment, a word has a bit for every
element that is not zero. A segment of B's panel stays in the nearest cache while every row goes
through its bits, and adds those rows of the panel to its row of C, which is held in registers.
"""

import functools
import math
import operator
from collections.abc import Iterator
from typing import NamedTuple

from ...arrays import ALIGNMENT
from ..builder import BOOL, INDEX, Function, Pointer, Size, Variable, Vector, least
from .dense import Slab, add_multiple, store
from .packing import Matrix, Rows, pack
from .shared import shared
from .tiling import SEGMENT, Skipping


def likely_cost(a: Pointer, tiling: Skipping) -> Vector:
    """In cycles, from a sample. A wrong answer costs only time, since the result is the same."""
    code, samples = a.address.code, int(min(max(tiling.all_terms / 500, 32), 512))
    count = Pointer(code.allocate("i64"), INDEX)
    _count_terms(code, Matrix(a, *tiling.a), tiling.rows, tiling.depth, samples, count)
    return count.load() * int(tiling.all_terms / samples) + int(tiling.fixed)


@shared
def _count_terms(
    code: Function, a: Matrix, rows: Size, depth: Size, samples: Size, result: Pointer
) -> None:
    """Of so many `samples` of A, those that are not zero. Fractions have 16 bits."""
    count, spacing = Variable(code.index(0)), (code.index(rows) << 16) / samples
    with code.loop(samples) as sample:
        step = (sample * 40503 & 0xFFFF) * depth >> 16  # by the golden ratio, so evenly
        element = (a.start + ((sample * spacing >> 16) * a.across + step * a.down)).load()
        count.set(count.get() + element.not_equal(0).astype(INDEX))
    result.store(count.get())


class _Segment(NamedTuple):
    """Of A: the first row's elements, how far on the next row's are, and each row's word."""

    start: Pointer
    apart: Size
    words: Pointer


class _Runs(NamedTuple):
    """Contiguous stretches of memory."""

    start: Pointer
    runs: Size
    length: Size
    apart: Size

    def prefetch(self, number: Size) -> None:
        code, run = self.start.address.code, self.start + number * self.apart
        line = ALIGNMENT // run.dtype.itemsize
        with code.when(code.index(number) < self.runs), code.loop(self.length, step=line) as at:
            (run + at).prefetch()


class SkippingSlab(Slab):
    tiling: Skipping

    def emit(self, a: Pointer, b: Pointer, c: Pointer, scratch: Pointer) -> None:
        code, tiling, lanes = self.code, self.tiling, self.tiling.lanes
        # The scratch holds a panel, unfinished sums, a strip of C, a copy of A, and the words.
        unfinished = scratch + SEGMENT * tiling.width
        spare = unfinished + tiling.rows * tiling.width
        copy = spare + tiling.swapped * tiling.rows * tiling.width
        self._words = (copy + tiling.packs_a * tiling.segments * tiling.rows * SEGMENT).to(INDEX)
        self._a = copy if tiling.packs_a else a
        for start, steps in self._segments():
            self._note_zeros(a, start, steps)

        for column, width in code.spans(tiling.columns, tiling.width):
            with self.results(c, column, width, spare if self.adding else unfinished) as results:
                for start, steps in self._segments():
                    source = b + (column * tiling.b.across + start * tiling.b.down)
                    self.packed(source, steps, width, scratch)
                    is_last = start + steps >= self.depth
                    _walk(
                        code,
                        self._segment(start),
                        scratch,
                        unfinished,
                        results,
                        self._following(b, column, start, is_last),
                        tiling.rows,
                        steps,
                        start > 0,
                        is_last,
                        self.adds,
                        height=tiling.height,
                        vectors=math.ceil(width / lanes),
                        lanes=lanes,
                        written=min(width, lanes),
                    )

    def _segments(self) -> Iterator[tuple[Vector, Vector]]:
        """A loop that gives the start and the length of each."""
        code = self.code
        with code.loop(self.depth, step=SEGMENT) as start:
            yield code.index(start), code.index(least(self.depth - start, SEGMENT))

    def _segment(self, start: Vector) -> _Segment:
        tiling, earlier = self.tiling, start / SEGMENT * self.tiling.rows
        if tiling.packs_a:
            return _Segment(self._a + earlier * SEGMENT, SEGMENT, self._words + earlier)
        return _Segment(self._a + start, tiling.a.across, self._words + earlier)

    def _note_zeros(self, a: Pointer, start: Vector, steps: Vector) -> None:
        code, tiling, segment = self.code, self.tiling, self._segment(start)
        for length in sorted({min(tiling.depth, SEGMENT), tiling.depth % SEGMENT} - {0}):
            with code.when(steps.equal(length)):
                if tiling.packs_a:
                    source, lanes = a + start * tiling.a.down, tiling.lanes
                    copy = Rows.of(segment.start, SEGMENT, length, lanes)
                    pack(source, tiling.a.turned, tiling.rows, length, copy, lanes)
                _make_words(code, segment, tiling.rows, length=length)

    def _following(self, b: Pointer, column: Size, start: Vector, is_last: Vector) -> _Runs:
        """The part of B that is packed next. What lies past B's end may be another thread's."""
        tiling, (across, down) = self.tiling, self.tiling.b
        column = is_last.astype(INDEX) * tiling.width + column
        following = b + (column * across + is_last.select(0, start + SEGMENT) * down)
        width = least(tiling.columns - column, tiling.width)
        if across == 1:
            return _Runs(following, self.code.index(width > 0).astype(INDEX) * SEGMENT, width, down)
        return _Runs(following, width * int(down == 1), SEGMENT, across)


@shared
def _make_words(code: Function, a: _Segment, rows: Size, *, length: int) -> None:
    with code.loop(rows) as row:
        flags = (a.start + row * a.apart).load(length).not_equal(0).padded(SEGMENT)
        (a.words + row).store(code.value(f"bitcast {flags} to i64", INDEX))


@shared
def _walk(
    code: Function,
    a: _Segment,
    panel: Pointer,
    unfinished: Pointer,
    to: Rows,
    following: _Runs,
    rows: Size,
    steps: Vector,
    goes_on: Vector,
    is_last: Vector,
    adding: Vector,
    *,
    height: int,
    vectors: int,
    lanes: int,
    written: int,
) -> None:
    """Take every row through one segment, from zero or from its `unfinished` sums."""
    b, earlier = (Rows.of(x, vectors * lanes, vectors * lanes, lanes) for x in (panel, unfinished))
    kept = _bits_to_keep(b, steps, vectors, lanes)
    zero = code.constant(0, panel.dtype, lanes)
    with code.loop(rows, step=height) as first:
        group = [least(first + i, rows - 1) for i in range(height)]  # an odd one is done twice
        for row in group:
            following.prefetch(row)
        sums = [Variable(zero) for _ in range(height * vectors)]
        waiting = list(zip(sums, earlier.places(group, vectors, lanes), strict=True))
        with code.when(goes_on):
            for total, place in waiting:
                total.set(place.load(lanes))
        _add_terms(a, group, kept, b, sums)
        with code.when(~is_last):
            for total, place in waiting:
                place.store(total.get())
        with code.when(is_last):
            store(sums, to.places(group, vectors, lanes), written, adding)


def _add_terms(a: _Segment, rows: list[Size], kept: Vector, b: Rows, sums: list[Variable]) -> None:
    """The rows go side by side while all have terms, so that none waits for its own last sum."""
    code, vectors, lanes = a.start.address.code, len(sums) // len(rows), sums[0].get().lanes
    starts = [a.start + row * a.apart for row in rows]
    bits = [Variable((a.words + row).load() | kept) for row in rows]
    counts = [word.get().intrinsic("ctpop") for word in bits]

    def add_next(i: int) -> None:
        step = bits[i].get().intrinsic("cttz", code.constant(True, BOOL))
        bits[i].set(bits[i].get() & (bits[i].get() - 1))
        terms = [place.load(lanes) for place in b.places([step], vectors, lanes)]
        factor = (starts[i] + step).load().repeated(lanes)
        add_multiple(factor, terms, sums[i * vectors : (i + 1) * vectors])

    fewest = functools.reduce(lambda x, y: x.intrinsic("umin", y), counts)
    with code.when(fewest > 0), code.loop(fewest):
        for i in range(len(rows)):
            add_next(i)
    for i, count in enumerate(counts if len(rows) > 1 else []):
        with code.when(count > fewest), code.loop(count, fewest):
            add_next(i)


def _bits_to_keep(panel: Rows, steps: Vector, vectors: int, lanes: int) -> Vector:
    """All of them if the panel holds an infinity or a NaN, whose product with zero is NaN."""
    code = steps.code
    zero = code.constant(0, panel.start.dtype, lanes)
    sums = [Variable(zero) for _ in range(vectors)]
    with code.loop(steps) as step:
        add_multiple(
            zero, [place.load(lanes) for place in panel.places([step], vectors, lanes)], sums
        )
    total = functools.reduce(operator.add, [total.get() for total in sums])
    spoilt = code.call(f"llvm.vector.reduce.or.v{lanes}i1", [total.not_equal(0)], BOOL)
    return spoilt.select((code.index(2) << steps - 1) - 1, 0)
