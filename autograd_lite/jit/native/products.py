"""Emits matrix products: C = A @ B, one register tile of C at a time.

A tile is a few rows by a few vectors. Each step along the depth loads a row of B's panel and
multiplies it by one element from each row of A. Where it pays, the panel is first packed into
contiguous memory, in blocks of a depth that keeps it in cache.
"""

import math
from typing import Any, NamedTuple

from .builder import Function, Pointer, Variable, Vector
from .kernels import Product
from .machine import Target

_PANEL_BYTES = 64 * 1024
_FAR_BYTES = 512  # rows this far apart crowd into a few sets of the cache


class Strides(NamedTuple):
    """Of A along its rows or of B along its columns, and of either along the depth."""

    across: int
    down: int


class Tiling:
    """The plan for one product. If `swapped`, it is computed as C.T = B.T @ A.T."""

    def __init__(self, kernel: Product, target: Target, swapped: bool) -> None:
        dtype = kernel.writes[0].buffer.dtype
        (a, b), (c,) = (kernel.reads[::-1] if swapped else kernel.reads), kernel.writes
        row, column = (-2, -3) if swapped else (-3, -2)
        self.swapped, self.lanes, self.itemsize = swapped, target.lanes(dtype), dtype.itemsize
        self.rows, self.columns, self.depth = (kernel.shape[axis] for axis in (row, column, -1))
        self.a, self.b = (
            Strides(a.strides[row], a.strides[-1]),
            Strides(b.strides[column], b.strides[-1]),
        )
        self.c = c.strides[row], c.strides[column]

        vectors = math.ceil(self.columns / self.lanes)
        self.vectors = min(vectors, 4 if target.registers > 16 else 3 if vectors == 3 else 2)
        fitting = (target.registers - self.vectors - 1) // self.vectors
        self.height = min(self.rows, fitting, 8)  # each row of A needs an address
        self.width = self.vectors * self.lanes
        blocks = math.ceil(
            self.depth / max(128, _PANEL_BYTES // (self.width * dtype.itemsize)) / 1.25
        )
        self.block = min(self.depth, 4 * math.ceil(self.depth / blocks / 4))

        awkward = abs(self.b.down) * dtype.itemsize >= _FAR_BYTES or self.columns % self.lanes
        self.packs_b = self.b.across != 1 or bool(awkward and self.rows >= 4 * self.height)
        self.packs_a = (
            abs(self.a.down) * dtype.itemsize >= _FAR_BYTES and self.columns >= 4 * self.width
        )
        panel = self.block * self.width
        self.scratch_bytes = (
            panel + self.packs_a * self.block * (self.rows + self.height)
        ) * dtype.itemsize

        # Roughly, in cycles: multiply-adds or the loads that feed them, packing, and storing.
        self.cost = self.rows * self.depth * vectors * (0.5 if self.vectors > 1 else 0.6)
        packing = 0.1 if self.b.across == 1 else 0.2 if self.b.down == 1 else 1
        self.cost += self.packs_b * self.depth * self.columns * packing
        self.cost += (self.c[1] != 1) * self.rows * self.columns * blocks * 1.5


def best_tiling(kernel: Product, target: Target) -> Tiling:
    return min((Tiling(kernel, target, swapped) for swapped in (False, True)), key=lambda t: t.cost)


def emit_product(
    code: Function,
    kernel: Product,
    target: Target,
    pointers: list[Pointer],
    first: Vector | None,
    scratch: Pointer,
) -> None:
    """The product is added to what C holds if `first` is given and false."""
    tiling = best_tiling(kernel, target)
    stack = kernel.shape[:-3]
    with code.loop(math.prod(stack)) as matrix:
        for axis, length in reversed(list(enumerate(stack))):
            if length > 1:
                position, matrix = matrix % length, matrix / length
                pointers = [
                    p + position * x.strides[axis]
                    for p, x in zip(pointers, kernel.accesses, strict=True)
                ]
        a, b, c = pointers
        a, b = (b, a) if tiling.swapped else (a, b)
        with code.loop(tiling.depth, step=tiling.block) as start:
            count: Any = tiling.block
            if tiling.depth % tiling.block:
                count = (code.index(tiling.depth) - start).intrinsic("umin", tiling.block)
            adding = None if first is None else ~first
            if isinstance(start, Vector):
                adding = start > 0 if adding is None else adding | (start > 0)
            _block(
                code,
                tiling,
                a + start * tiling.a.down,
                b + start * tiling.b.down,
                c,
                count,
                adding,
                scratch.to(c.dtype),
            )


def _block(
    code: Function,
    tiling: Tiling,
    a: Pointer,
    b: Pointer,
    c: Pointer,
    count: Any,
    adding: Vector | None,
    scratch: Pointer,
) -> None:
    """`count` steps of the depth, for all of C."""
    a_strides, a_row = tiling.a, tiling.a.across
    if tiling.packs_a:
        packed = scratch + tiling.block * tiling.width
        a_strides, a_row = Strides(1, tiling.height), tiling.block
        for row, height in code.blocks(tiling.rows, tiling.height):
            _pack(
                code,
                tiling,
                a + row * tiling.a.across,
                tiling.a,
                height,
                packed + row * a_row,
                tiling.height,
                count,
            )
        a = packed

    for column, width in code.blocks(tiling.columns, tiling.width):
        panel, down, readable = b + column * tiling.b.across, tiling.b.down, width
        if tiling.packs_b:
            down = readable = width + -width % tiling.lanes
            _pack(code, tiling, panel, tiling.b, width, scratch, readable, count)
            panel = scratch
        for row, height in code.blocks(tiling.rows, tiling.height):
            sums = _tile(
                code, tiling.lanes, a + row * a_row, a_strides, height, panel, down, readable, count
            )
            _store(code, tiling, c + row * tiling.c[0] + column * tiling.c[1], sums, width, adding)


def _tile(
    code: Function,
    lanes: int,
    a: Pointer,
    strides: Strides,
    height: int,
    panel: Pointer,
    down: int,
    width: int,
    count: Any,
) -> list[list[Variable]]:
    starts = range(0, width, lanes)
    sums = [[Variable(code.constant(0, a.dtype, lanes)) for _ in starts] for _ in range(height)]
    with code.loop(count) as k:
        left, right = a + k * strides.down, panel + k * down
        vectors = [
            (right + start).load(min(lanes, width - start)).padded(lanes) for start in starts
        ]
        for row, totals in enumerate(sums):
            element = left.gather([row * strides.across] * lanes)
            for vector, total in zip(vectors, totals, strict=True):
                total.set(element.times_plus(vector, total.get()))
    return sums


def _store(
    code: Function,
    tiling: Tiling,
    c: Pointer,
    sums: list[list[Variable]],
    width: int,
    adding: Vector | None,
) -> None:
    pieces = []
    for row, totals in enumerate(sums):
        for start, total in zip(range(0, width, tiling.lanes), totals, strict=True):
            columns = range(start, min(start + tiling.lanes, width))
            pieces.append((total, [row * tiling.c[0] + column * tiling.c[1] for column in columns]))
    if adding is not None:
        with code.when(adding):
            for total, offsets in pieces:
                total.set(total.get() + c.gather(offsets).padded(tiling.lanes))
    for total, offsets in pieces:
        c.scatter(offsets, total.get().shuffle(range(len(offsets))))


def _pack(
    code: Function,
    tiling: Tiling,
    source: Pointer,
    strides: Strides,
    width: int,
    packed: Pointer,
    padded: int,
    count: Any,
) -> None:
    """Copy `count` rows of `width` elements, each filled up with zeros to `padded`."""
    side, done = 16 // tiling.itemsize, 0
    if strides.down == 1 and strides.across != 1 and tiling.depth >= side:
        done = count & -side
        with code.when(code.index(done) > 0), code.loop(done, step=side) as k:
            for start in range(0, width, tiling.lanes):
                columns = [
                    source + k + column * strides.across
                    for column in range(start, min(start + tiling.lanes, width))
                ]
                for row, vector in enumerate(_transposed(columns, side, tiling.lanes)):
                    (packed + k * padded + (row * padded + start)).store(vector)
        if tiling.depth % side == 0:
            return
    with code.when(code.index(done) < count), code.loop(count, done) as k:
        vector = (source + k * strides.down).gather(
            [column * strides.across for column in range(width)]
        )
        (packed + k * padded).store(vector.padded(padded))


def _transposed(columns: list[Pointer], side: int, lanes: int) -> list[Vector]:
    """`side` elements of each column, as rows. Shuffles are fast if they stay within 16 bytes."""
    pieces = [column.load(side) for column in columns]
    pieces += [pieces[0].like(0)] * (lanes - len(pieces))
    while len(pieces) > side:  # put squares side by side
        pairs = [i for i in range(len(pieces)) if i // side % 2 == 0]
        pieces = [pieces[i].shuffle(range(2 * pieces[i].lanes), pieces[i + side]) for i in pairs]
    half = side // 2
    for _ in range(half):  # interleaving log2(side) times transposes each square
        pieces = [
            pieces[i].shuffle(
                [
                    square + start + j + which
                    for square in range(0, lanes, side)
                    for j in range(half)
                    for which in (0, lanes)
                ],
                pieces[i + half],
            )
            for i in range(half)
            for start in (0, half)
        ]
    return pieces
