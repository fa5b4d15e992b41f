"""Emits matrix products: the loops over a stack and over the depth, and the choice of kernel."""

import functools
import math
import operator

from ..machine import Target
from ..passes.kernels import Product
from ..passes.tiling import Tiling, best_tiling, skippings
from .builder import Function, Pointer, Size, Vector, least
from .skipping import SkippingBlock, likely_cost
from .tiles import Block

_LARGEST_IN_PLACE = 2048  # multiply-adds; calls would be much of the time of such a product
_LARGEST_HOT = 2**18  # and the loops round those calls would be of one up to this size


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
    code.shares, code.is_cold = size > _LARGEST_IN_PLACE, size > _LARGEST_HOT
    with code.loop(math.prod(stack)) as matrix:
        for axis, length in reversed(list(enumerate(stack))):
            if length > 1:
                position, matrix = matrix % length, matrix / length
                strides = [access.strides[axis] for access in kernel.accesses]
                operands = [p + position * s for p, s in zip(operands, strides, strict=True)]
        costs = [likely_cost(operands[way.swapped], way) for way in ways]
        with code.exit() as leave:
            for number, (way, cost) in enumerate(zip(ways, costs, strict=True)):
                wins = functools.reduce(
                    operator.and_,
                    [cost < other for other in (int(dense.cost), *costs[number + 1 :])],
                )
                with code.when(wins):
                    _emit_blocks(SkippingBlock, way, operands, scratch, adding)
                leave(wins)
            _emit_blocks(Block, dense, operands, scratch, adding)
    return max(tiling.scratch_bytes for tiling in (dense, *ways))


def _emit_blocks(
    kind: type[Block],
    tiling: Tiling,
    operands: list[Pointer],
    scratch: Pointer,
    adding: Vector | None,
) -> None:
    code, (a, b, c) = scratch.address.code, operands
    a, b = (b, a) if tiling.swapped else (a, b)
    with code.loop(tiling.depth, step=tiling.block) as start:
        depth: Size = tiling.block
        if tiling.depth % tiling.block:
            depth = least(tiling.depth - start, tiling.block)
        if isinstance(start, Vector):
            adding = start > 0 if adding is None else adding | (start > 0)
        block = kind(code, tiling, depth, adding)
        block.emit(a + start * tiling.a.down, b + start * tiling.b.down, c, scratch)
