"""Chooses how a matrix product C = A @ B is cut up for the processor's registers and caches."""

import math
from typing import NamedTuple

from ...machine import Target
from ...passes.kernels import Product
from ...passes.stages import LONGEST_SUM

SEGMENT = 64  # steps of the depth whose zeros are noted in one word
_PANEL_BYTES = 64 * 1024
_NEAR_BYTES = 32 * 1024  # what stays in a first-level cache
_LEAST_SAVING = 2000  # cycles, to repay looking for zeros and compiling a second kernel
_SPREAD_BYTES = 256 * 1024  # what stays in a second-level cache, however it is laid out


class Strides(NamedTuple):
    """Of A along its rows or of B along its columns, and of either along the depth."""

    across: int
    down: int

    @property
    def turned(self) -> "Strides":
        return Strides(self.down, self.across)


class Tiling:
    """C is made in tiles of `height` by `width`, and the depth is taken a `slab` at a time.

    A panel is the part of B that one column of tiles needs for one slab.
    If `swapped`, the product is computed as C.T = B.T @ A.T, and these names refer to that.
    """

    def __init__(self, kernel: Product, target: Target, swapped: bool) -> None:
        (a, b), (c,) = kernel.reads[:: -1 if swapped else 1], kernel.writes
        row, column = (-2, -3) if swapped else (-3, -2)
        itemsize = c.buffer.dtype.itemsize
        self.rows, self.columns, self.depth = (kernel.shape[axis] for axis in (row, column, -1))
        widest = max(1 << (self.columns - 1).bit_length(), 16 // itemsize)
        self.swapped, self.lanes = swapped, min(target.lanes(c.buffer.dtype), widest)
        self.a = Strides(a.strides[row], a.strides[-1])
        self.b = Strides(b.strides[column], b.strides[-1])
        self.c = c.strides[row], c.strides[column]

        # The registers hold a tile, a row of the panel, and one element of A.
        needed = math.ceil(self.columns / self.lanes)
        vectors = min(needed, 4 if target.registers > 16 else 3 if needed == 3 else 2)
        fitting = (target.registers - vectors - 1) // vectors
        self.height = min(self.rows, fitting, 8)  # each row of A needs an address
        self.width = vectors * self.lanes
        slabs = math.ceil(self.depth / min(_PANEL_BYTES / self.width / itemsize, LONGEST_SUM))
        self.slab = min(self.depth, SEGMENT * math.ceil(self.depth / slabs / SEGMENT))

        # Packing repays itself if many tiles read what lies far apart, or is less than a vector.
        spread_a, spread_b = (abs(x.down) * self.slab * itemsize for x in (self.a, self.b))
        enough = 4 if self.columns < self.lanes else 16 if spread_b > _SPREAD_BYTES else math.inf
        self.packs_b = self.b.across != 1 or self.rows >= enough * self.height
        self.packs_a = spread_a > 2 * _SPREAD_BYTES and self.columns >= 4 * self.width
        packed = self.width + self.packs_a * self.rows
        self.scratch_bytes = (packed * self.slab + swapped * self.rows * self.width) * itemsize

        # Roughly, in cycles: multiply-adds or the loads that feed them, packing, and storing.
        self.cost = self.rows * self.depth * needed * (0.5 if vectors > 1 else 0.6)
        self.cost += self.packs_b * self.depth * self.columns * _packing(self.b)
        self.cost += self._transposing(itemsize)

    def bands(self) -> list[tuple[int, int, int]]:
        """Tiles of nearly one height: the first row of each height, their rows, and the height."""
        tiles = math.ceil(self.rows / self.height)
        height, taller = divmod(self.rows, tiles)
        split = taller * (height + 1)
        return [x for x in [(0, split, height + 1), (split, self.rows - split, height)] if x[1]]

    def _transposing(self, itemsize: int) -> float:
        """The cycles for turning C round, and back again for each further slab."""
        size, times = self.rows * self.columns, 2 * math.ceil(self.depth / self.slab) - 1
        return self.swapped * size * times * (1.5 if size * itemsize > 2 * _SPREAD_BYTES else 0.4)


def best_tiling(kernel: Product, target: Target) -> Tiling:
    return min((Tiling(kernel, target, swapped) for swapped in (False, True)), key=lambda t: t.cost)


class Skipping(Tiling):
    """Leaves out the zeros of A. A tile is one or two wide rows, and a panel is one segment deep.

    It adds the same terms in the same order as the `dense` tiling, so both give the same bits.
    """

    def __init__(self, kernel: Product, target: Target, swapped: bool, dense: Tiling) -> None:
        super().__init__(kernel, target, swapped)
        itemsize = kernel.writes[0].buffer.dtype.itemsize
        needed = math.ceil(self.columns / self.lanes)
        most = min(target.registers - 4, _NEAR_BYTES // SEGMENT // target.vector_bytes)
        panels = math.ceil(needed / most)
        vectors = math.ceil(needed / panels)
        self.height = 2 if 2 * vectors + 2 <= target.registers else 1
        self.width, self.slab = vectors * self.lanes, dense.slab
        self.segments = math.ceil(self.slab / SEGMENT)  # in a slab
        self.packs_a, self.packs_b = self.a.down != 1, True
        words = self.segments * self.rows
        elements = (
            SEGMENT + (1 + swapped) * self.rows
        ) * self.width + self.packs_a * words * SEGMENT
        self.scratch_bytes = elements * itemsize + words * 8

        # In cycles. Each term needs a load, and waits for the one before it in its sum.
        each = max(4.4 / self.height, 0.55 * (vectors + 1))
        self.all_terms = self.rows * self.depth * panels * each
        # Whatever is skipped, it packs both operands, and takes each row through each segment.
        self.fixed = self.depth * self.rows * _packing(self.a.turned)
        self.fixed += self.depth * self.columns * _packing(self.b)
        self.fixed += self.rows * math.ceil(self.depth / SEGMENT) * panels * (16 + vectors)
        self.fixed += self._transposing(itemsize)
        self.cost = self.fixed + self.all_terms * (1 - kernel.zeros[swapped])


def skippings(kernel: Product, target: Target, dense: Tiling) -> list[Skipping]:
    """One for each operand whose expected zeros would make the product clearly quicker."""
    ways = [Skipping(kernel, target, bool(side), dense) for side in (0, 1) if kernel.zeros[side]]
    return [way for way in ways if way.cost + _LEAST_SAVING < 0.9 * dense.cost]


def _packing(strides: Strides) -> float:
    """The cycles for each element."""
    return 0.1 if strides.across == 1 else 0.2 if strides.down == 1 else 1
