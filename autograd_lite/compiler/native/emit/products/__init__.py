"""Emits matrix products: the loops over a stack and over the depth, and the choice of kernel.

`tiling` says how to cut a product up, `dense` and `skipping` are the two kernels, `packing` copies
their operands into order, and `shared` compiles their inner loops once in a process.
"""

import functools
import math
import operator

from ...machine import Target
from ...passes.kernels import Product
from ..builder import Function, Pointer, Size, Vector, least
from .dense import Slab
from .skipping import SkippingSlab, likely_cost
from .tiling import Tiling, best_tiling, skippings

_LARGEST_INLINE = 2048  # multiply-adds; calls would be much of the time of such a product
_LARGEST_OPTIMISED = 2**18  # in a larger one, the loops round those calls take no time


def emit_product(
    code: Function,
    kernel: Product,
    target: Target,
    operands: list[Pointer],
    scratch: Pointer,
    adding: Vector | None,
) -> int:
    """C = A @ B, or C += A @ B if `adding`. Returns the bytes of `scratch` that it uses."""
    dense = best_tiling(kernel, target)
    ways = skippings(kernel, target, dense)
    stack, size = kernel.shape[:-3], math.prod(kernel.shape[-3:])
    code.calls_shared, code.is_cold = size > _LARGEST_INLINE, size > _LARGEST_OPTIMISED
    with code.loop(math.prod(stack)) as matrix:
        for axis, length in reversed(list(enumerate(stack))):
            if length > 1:
                position, matrix = code.index(matrix) % length, code.index(matrix) / length
                strides = [access.strides[axis] for access in kernel.accesses]
                operands = [p + position * s for p, s in zip(operands, strides, strict=True)]
        costs = [likely_cost(operands[way.swapped], way) for way in ways]
        with code.exit() as leave:
            for number, (way, cost) in enumerate(zip(ways, costs, strict=True)):
                beats = [cost < other for other in costs[number + 1 :]]
                wins = functools.reduce(operator.and_, beats, cost < int(dense.cost))
                with code.when(wins):
                    _emit_slabs(SkippingSlab, way, operands, scratch, adding)
                leave(wins)
            _emit_slabs(Slab, dense, operands, scratch, adding)
    return max(tiling.scratch_bytes for tiling in (dense, *ways))


def _emit_slabs(
    kind: type[Slab],
    tiling: Tiling,
    operands: list[Pointer],
    scratch: Pointer,
    adding: Vector | None,
) -> None:
    code, (a, b, c) = scratch.address.code, operands
    a, b = (b, a) if tiling.swapped else (a, b)
    with code.loop(tiling.depth, step=tiling.slab) as start:
        depth: Size = tiling.slab
        if tiling.depth % tiling.slab:
            depth = least(tiling.depth - start, tiling.slab)
        if isinstance(start, Vector):
            adding = start > 0 if adding is None else adding | (start > 0)
        slab = kind(code, tiling, depth, adding)
        slab.emit(a + start * tiling.a.down, b + start * tiling.b.down, c, scratch)
