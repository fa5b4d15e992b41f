"""Emits a fusion so that its long sums stay accurate.

Adding n terms one after another loses up to n roundings. So a long sum is cut into spans. Each is
summed from zero in scratch memory, and only these subtotals are added to the result.
"""

import math
from dataclasses import replace

import numpy as np

from ...program.regions import contiguous_strides
from ..arrays import ALIGNMENT
from ..machine import Target
from ..passes.kernels import Access, Fusion, Store, copying
from ..passes.stages import LONGEST_SUM
from .builder import BOOL, BYTE, Function, Pointer, Vector
from .fusions import emit_fusion

_SPAN = 128  # terms, and also the most spans; longer spans are cut up in turn


def emit_with_subtotals(
    code: Function,
    kernel: Fusion,
    target: Target,
    pointers: list[Pointer],
    scratch: Pointer,
    continuing: dict[int, Vector],
    slices: int = 1,
) -> int:
    """As `emit_fusion`, for a kernel whose `continuing` totals last for so many `slices`.

    Returns the bytes of `scratch` that it uses.
    """
    chains = [_chain(kernel, write, target) for write in range(len(kernel.writes))]
    long = [
        write
        for write, chain in enumerate(chains)
        if chain > 1 and chain * (slices if write in continuing else 1) > LONGEST_SUM
    ]
    if not long:
        emit_fusion(code, kernel, target, pointers, continuing)
        return 0

    axis, span = _cut(kernel, chains.index(max(chains)), max(chains))
    # `inner` is the kernel with its long sums aimed at dense subtotals.
    inner, used, subtotals = replace(kernel, writes=list(kernel.writes)), 0, {}
    for write in long:
        shape, access = kernel.result_shape(write), kernel.writes[write]
        dense = zip(contiguous_strides(shape), access.strides, strict=True)
        inner.writes[write] = Access(access.buffer, 0, tuple([n * bool(s) for n, s in dense]))
        subtotals[write] = (scratch.to(BYTE) + used).to(access.buffer.dtype)
        used += math.prod(shape) * access.buffer.dtype.itemsize
        used += -used % ALIGNMENT

    deeper, reads = 0, len(kernel.reads)
    for start, size in code.spans(kernel.shape[axis], span):
        moved = [
            p + start * x.strides[axis] for p, x in zip(pointers, kernel.accesses, strict=True)
        ]
        later = dict(continuing)  # whether each total goes on from an earlier slice or span
        for write, access in enumerate(kernel.writes):
            if not access.strides[axis]:
                earlier = continuing.get(write, code.constant(False, BOOL))
                later[write] = earlier | (code.index(start) > 0)
        part = inner.resized(axis, size)
        aimed = [subtotals.get(i - reads, pointer) for i, pointer in enumerate(moved)]
        direct = {write: flag for write, flag in later.items() if write not in subtotals}
        rest = scratch.to(BYTE) + used
        deeper = max(deeper, emit_with_subtotals(code, part, target, aimed, rest, direct))
        for write, total in subtotals.items():
            adding = copying(part.result_shape(write), part.writes[write], kernel.writes[write])
            adding.stores[0] = Store(0, "add")
            goes_on = {0: later[write]} if write in later else {}
            emit_fusion(code, adding, target, [total, moved[reads + write]], goes_on)
    return used + deeper


def _chain(kernel: Fusion, write: int, target: Target) -> float:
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


def _cut(kernel: Fusion, write: int, chain: float) -> tuple[int, int]:
    """The outermost loop that the write sums over, and the length of its spans."""
    strides = kernel.writes[write].strides
    axis = next(i for i, n in enumerate(kernel.shape) if n > 1 and not strides[i])
    length = kernel.shape[axis]
    if chain <= LONGEST_SUM:
        return axis, length
    span = math.ceil(length / min(math.ceil(chain / _SPAN), _SPAN))
    return axis, span + -span % 32 if span > 32 else span  # whole vectors
