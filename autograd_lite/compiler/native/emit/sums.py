"""Emits a nest so that its long sums stay accurate.

Adding n terms one after another loses up to n roundings. So a long sum is cut into blocks, each
block is summed from zero in scratch memory, and only the blocks' totals are added to the result.
"""

import math
from dataclasses import replace

import numpy as np

from ...program.regions import contiguous_strides
from ..arrays import ALIGNMENT
from ..machine import Target
from ..passes.kernels import Access, Nest, Store, copy_nest
from ..passes.stages import LONGEST_SUM
from .builder import BOOL, BYTE, Function, Pointer, Vector
from .nests import emit_nest

_BLOCK = 128  # terms, and also the most blocks; longer blocks are cut up in turn


def emit_in_blocks(
    code: Function,
    kernel: Nest,
    target: Target,
    pointers: list[Pointer],
    scratch: Pointer,
    continuing: dict[int, Vector],
    slices: int = 1,
) -> int:
    """As `emit_nest`, for a kernel whose `continuing` totals last for so many `slices`.

    Returns the bytes of `scratch` that it uses.
    """
    chains = [_chain(kernel, write, target) for write in range(len(kernel.writes))]
    long = [
        write
        for write, chain in enumerate(chains)
        if chain > 1 and chain * (slices if write in continuing else 1) > LONGEST_SUM
    ]
    if not long:
        emit_nest(code, kernel, target, pointers, continuing)
        return 0

    axis, block = _cut(kernel, chains.index(max(chains)), max(chains))
    inner, used, totals = replace(kernel, writes=list(kernel.writes)), 0, {}
    for write in long:
        shape, access = kernel.result_shape(write), kernel.writes[write]
        dense = zip(contiguous_strides(shape), access.strides, strict=True)
        inner.writes[write] = Access(access.buffer, 0, tuple([n * bool(s) for n, s in dense]))
        totals[write] = (scratch.to(BYTE) + used).to(access.buffer.dtype)
        used += math.prod(shape) * access.buffer.dtype.itemsize
        used += -used % ALIGNMENT

    below, reads = 0, len(kernel.reads)
    for start, size in code.blocks(kernel.shape[axis], block):
        moved = [
            p + start * x.strides[axis] for p, x in zip(pointers, kernel.accesses, strict=True)
        ]
        later = dict(continuing)
        for write, access in enumerate(kernel.writes):
            if not access.strides[axis]:
                earlier = continuing.get(write, code.constant(False, BOOL))
                later[write] = earlier | (code.index(start) > 0)
        part = inner.resized(axis, size)
        aimed = [totals.get(i - reads, pointer) for i, pointer in enumerate(moved)]
        direct = {write: flag for write, flag in later.items() if write not in totals}
        rest = scratch.to(BYTE) + used
        below = max(below, emit_in_blocks(code, part, target, aimed, rest, direct))
        for write, total in totals.items():
            adding = copy_nest(part.result_shape(write), part.writes[write], kernel.writes[write])
            adding.stores[0] = Store(0, "add")
            goes_on = {0: later[write]} if write in later else {}
            emit_nest(code, adding, target, [total, moved[reads + write]], goes_on)
    return used + below


def _chain(kernel: Nest, write: int, target: Target) -> float:
    """How many additions into one element of the write wait for each other."""
    access, store = kernel.writes[write], kernel.stores[write]
    if store.combine != "add" or store.onto or access.buffer.dtype.kind != "f":
        return 0
    terms = kernel.size / math.prod(kernel.result_shape(write))
    last = max([axis for axis, stride in enumerate(access.strides) if stride], default=-1)
    in_registers = math.prod(kernel.shape[last + 1 :])
    if access.buffer.dtype == np.float32:  # whose long runs in registers are made in float64
        return terms / in_registers
    return terms / min(in_registers, 2 * target.lanes(access.buffer.dtype))


def _cut(kernel: Nest, write: int, chain: float) -> tuple[int, int]:
    """The outermost loop that the write sums over, and the length of its blocks."""
    strides = kernel.writes[write].strides
    axis = next(i for i, n in enumerate(kernel.shape) if n > 1 and not strides[i])
    length = kernel.shape[axis]
    if chain <= LONGEST_SUM:
        return axis, length
    block = math.ceil(length / min(math.ceil(chain / _BLOCK), _BLOCK))
    return axis, block + -block % 32 if block > 32 else block  # whole vectors
