"""Emits the copies that bring an operand of a product into contiguous memory."""

import math

import numpy as np

from ..passes.tiling import Strides
from .builder import Pointer, Vector

_LINE_BYTES = 64
_MOST_PREFETCHES = 8  # at a time; more would wait for each other


def pack(
    source: Pointer,
    strides: Strides,
    steps: Vector | int,
    width: int,
    packed: Pointer,
    padded: int,
    lanes: int,
) -> None:
    """For each of `steps` down, copy `width` elements across, filled up with zeros to `padded`."""
    code, side = source.address.code, 16 // source.dtype.itemsize
    done: Vector | int = 0
    if strides.down == 1 and strides.across != 1 and padded % lanes == 0:
        done = steps & -side
        with code.when(code.index(done) > 0):
            for start, count in code.blocks(width, lanes):
                with code.loop(done, step=side) as k:
                    left, right = source + start * strides.across + k, packed + start + k * padded
                    columns = [left + column * strides.across for column in range(count)]
                    for row, vector in enumerate(transposed(columns, side, lanes)):
                        (right + row * padded).store(vector)
        if isinstance(steps, int) and steps == done:
            return
    with code.when(code.index(done) < steps), code.loop(steps, done) as k:
        left, right = source + k * strides.down, packed + k * padded
        if strides.across == 1 or width <= lanes:
            right.store(left.gather([i * strides.across for i in range(width)]).padded(padded))
            return
        (right + (padded - lanes)).store(code.constant(0, source.dtype, lanes))
        with code.loop(width) as column:
            (right + column).store((left + column * strides.across).load())


def prefetch(
    source: Pointer, strides: Strides, steps: int, width: int, turn: Vector | int, turns: int
) -> None:
    """Ask for one of `turns` parts of what will be packed next."""
    code, line = source.address.code, _LINE_BYTES // source.dtype.itemsize
    if 1 not in strides:
        return
    runs, length, apart = (steps, width, strides.down)
    if strides.across != 1:
        runs, length, apart = (width, steps, strides.across)
    lines = math.ceil(length / line)
    each = min(math.ceil(runs * lines / turns), _MOST_PREFETCHES)
    for number in range(each):
        place = (code.index(turn) * each + number).view(np.uint64)
        (source + place / lines * apart + place % lines * line).prefetch()


def transposed(columns: list[Pointer], side: int, lanes: int) -> list[Vector]:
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
