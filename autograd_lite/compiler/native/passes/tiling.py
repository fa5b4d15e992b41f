"""Chooses how a matrix product C = A @ B is cut up for the processor's registers and caches."""

import math
from typing import NamedTuple

from ..machine import Target
from .kernels import Product
from .stages import LONGEST_SUM

_PANEL_BYTES = 64 * 1024
_FAR_BYTES = 512  # rows this far apart crowd into a few sets of the cache


class Strides(NamedTuple):
    """Of A along its rows or of B along its columns, and of either along the depth."""

    across: int
    down: int


class Tiling:
    """C is made in tiles of `height` by `width`, from panels of B that are `block` deep.

    If `swapped`, the product is computed as C.T = B.T @ A.T, and these names refer to that.
    """

    def __init__(self, kernel: Product, target: Target, swapped: bool) -> None:
        (a, b), (c,) = kernel.reads[:: -1 if swapped else 1], kernel.writes
        row, column = (-2, -3) if swapped else (-3, -2)
        itemsize = c.buffer.dtype.itemsize
        self.swapped, self.lanes = swapped, target.lanes(c.buffer.dtype)
        self.rows, self.columns, self.depth = (kernel.shape[axis] for axis in (row, column, -1))
        self.a = Strides(a.strides[row], a.strides[-1])
        self.b = Strides(b.strides[column], b.strides[-1])
        self.c = c.strides[row], c.strides[column]

        needed = math.ceil(self.columns / self.lanes)
        vectors = min(needed, 4 if target.registers > 16 else 3 if needed == 3 else 2)
        fitting = (target.registers - vectors - 1) // vectors
        self.height = min(self.rows, fitting, 8)  # each row of A needs an address
        self.width = vectors * self.lanes
        blocks = math.ceil(self.depth / min(_PANEL_BYTES / self.width / itemsize, LONGEST_SUM))
        self.block = min(self.depth, 4 * math.ceil(self.depth / blocks / 4))

        far_a, far_b = (abs(x.down) * itemsize >= _FAR_BYTES for x in (self.a, self.b))
        awkward = far_b or self.columns % self.lanes != 0
        self.packs_b = self.b.across != 1 or (awkward and self.rows >= 4 * self.height)
        self.packs_a = far_a and self.columns >= 4 * self.width
        packed = self.width + self.packs_a * (self.rows + self.height)
        self.scratch_bytes = packed * self.block * itemsize

        # Roughly, in cycles: multiply-adds or the loads that feed them, packing, and storing.
        self.cost = self.rows * self.depth * needed * (0.5 if vectors > 1 else 0.6)
        packing = 0.1 if self.b.across == 1 else 0.2 if self.b.down == 1 else 1
        self.cost += self.packs_b * self.depth * self.columns * packing
        self.cost += (self.c[1] != 1) * self.rows * self.columns * blocks * 1.5


def best_tiling(kernel: Product, target: Target) -> Tiling:
    return min((Tiling(kernel, target, swapped) for swapped in (False, True)), key=lambda t: t.cost)
