"""Emits the copies that bring an operand of a product into rows of whole vectors."""

from collections.abc import Iterable
from typing import NamedTuple

from ..builder import Function, Pointer, Size, Vector, least
from .shared import shared
from .tiling import Strides


class Matrix(NamedTuple):
    """An operand, with its `Strides`."""

    start: Pointer
    across: Size
    down: Size


class Rows(NamedTuple):
    """Rows of vectors. The last vector of a row starts at `last`, and may overlap the one before.

    So a row of 20 elements is the vectors from 0 and from 4, and nothing outside it is touched.
    """

    start: Pointer
    apart: Size
    last: Size

    @staticmethod
    def of(start: Pointer, apart: int, width: int, lanes: int) -> "Rows":
        return Rows(start, apart, max(width - lanes, 0))

    def places(self, rows: Iterable[Size], vectors: int, lanes: int) -> list[Pointer]:
        """Of each vector in these rows."""
        offsets = [*range(0, (vectors - 1) * lanes, lanes), self.last if vectors > 1 else 0]
        starts = [self.start + row * self.apart for row in rows]
        return [start + offset for start in starts for offset in offsets]


def pack(
    source: Pointer,
    strides: Strides,
    steps: Size,
    width: int,
    to: Rows,
    lanes: int,
    pads: bool = False,
) -> None:
    """For each of `steps` down, copy `width` elements across.

    If they are fewer than `lanes` and it `pads`, zeros fill the vector up.
    """
    size = min(width, lanes)
    way = _copy if strides.across == 1 else _transpose if strides.down == 1 else _gather
    matrix = Matrix(source, *strides)
    way(source.address.code, matrix, steps, width, to, size=size, stored=lanes if pads else size)


@shared
def _copy(
    code: Function, source: Matrix, steps: Size, width: Size, to: Rows, *, size: int, stored: int
) -> None:
    with code.loop(steps) as step:
        old, new = source.start + step * source.down, to.start + step * to.apart
        with code.loop(width, step=size) as column:
            vector = (old + least(column, width - size)).load(size)
            (new + least(column, to.last)).store(vector.padded(stored))


@shared
def _gather(
    code: Function, source: Matrix, steps: Size, width: Size, to: Rows, *, size: int, stored: int
) -> None:
    with code.loop(steps) as step, code.loop(width, step=size) as column:
        old = source.start + (step * source.down + least(column, width - size) * source.across)
        new = to.start + (step * to.apart + least(column, to.last))
        if isinstance(source.across, int):  # so that a small matrix can stay in registers
            new.store(old.gather([i * source.across for i in range(size)]).padded(stored))
        else:
            new.store(code.constant(0, new.dtype, stored))
            with code.loop(size) as lane:
                (new + lane).store((old + lane * source.across).load())


@shared
def _transpose(
    code: Function, source: Matrix, steps: Size, width: Size, to: Rows, *, size: int, stored: int
) -> None:
    side = 16 // source.start.dtype.itemsize
    lanes = max(side, 1 << (stored - 1).bit_length())
    if isinstance(steps, Vector):
        with code.when(steps < side):
            _gather(code, source, steps, width, to, size=size, stored=stored)
    elif steps < side:
        return _gather(code, source, steps, width, to, size=size, stored=stored)
    with code.when(steps >= side), code.loop(width, step=size) as column:
        old = source.start + least(column, width - size) * source.across
        new = to.start + least(column, to.last)
        with code.loop(steps, step=side) as step:
            step = least(step, steps - side)
            corners, row = [old + step], new + step * to.apart
            for _ in range(4, size, 4):  # in fours, the addresses need few registers
                corners.append(corners[-1] + 4 * source.across)
            pieces = [(corners[i // 4] + i % 4 * source.across).load(side) for i in range(size)]
            for i, vector in enumerate(_transposed(pieces, side, lanes)):
                (row + i * to.apart).store(vector.shuffle(range(stored)))


def _transposed(pieces: list[Vector], side: int, lanes: int) -> list[Vector]:
    """`side` elements of each column, as rows. Shuffles are fast if they stay within 16 bytes."""
    pieces = pieces + [pieces[0].like(0)] * (lanes - len(pieces))
    while len(pieces) > side:  # put squares side by side
        pairs = [i for i in range(len(pieces)) if i // side % 2 == 0]
        pieces = [pieces[i].shuffle(range(2 * pieces[i].lanes), pieces[i + side]) for i in pairs]
    half = side // 2
    low = [lane + other for lane in range(lanes) if lane % side < half for other in (0, lanes)]
    orders = low, [lane + half for lane in low]
    for _ in range(half):  # interleaving log2(side) times transposes each square
        pieces = [pieces[i].shuffle(x, pieces[i + half]) for i in range(half) for x in orders]
    return pieces
