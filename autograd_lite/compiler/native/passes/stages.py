"""A stage is a run of kernels that takes its rows a slice at a time, and how it is divided.

A slice goes through all the kernels of its stage while it is in cache, and threads divide the
slices among them. One stage thus carries part of a batch through a whole network, forward and
back, and another follows each slice of a weight's gradient with its update.
"""

import math
from dataclasses import dataclass, field

from ..machine import Target
from .costs import kernel_cycles
from .kernels import Access, Buffer, Fusion, Kernel, Product, Routine, Step, Store

THREAD_GAP = 8192  # bytes between two threads' memory, so that neither prefetches the other's
FEWEST_ROWS = 8  # for a thread, in a product
LONGEST_SUM = 512  # additions in a row; a longer sum is made of subtotals, to stay accurate
_SLICE_BYTES = 256 * 1024  # leaves room in a second-level cache for what every slice reads
_CYCLES_PER_THREAD = 8000  # less work than this does not repay handing it over


@dataclass(eq=False)
class Stage:
    axes: dict[Kernel, int]  # its kernels in order, each with the loop that is sliced
    rows: int = 1
    slice: int = 1
    threads: int = 1
    partials: set[Buffer] = field(default_factory=set)  # buffers with a subtotal for each thread

    def __str__(self) -> str:
        if self.slice == self.rows:
            return "\n".join(map(str, self.axes))
        title = f"{self.rows} rows in slices of {self.slice}, on {self.threads} thread(s):"
        return "\n  ".join([title, *map(str, self.axes)])


def row_stride(kernel: Kernel, axis: int, access: Access) -> int | None:
    """The stride along `axis`, if step i of that loop keeps to row i of a buffer of such rows."""
    spans = [stride * (n - 1) for stride, n in zip(access.strides, kernel.shape, strict=True)]
    del spans[axis]
    low = access.offset + sum(span for span in spans if span < 0)
    high = access.offset + sum(span for span in spans if span > 0)
    stride = access.strides[axis]
    return stride if not access.indirect and 0 <= low <= high < stride else None


def can_slice(kernel: Kernel, axis: int) -> bool:
    """Not if slices could write to the same place, unless that is a small total."""
    if isinstance(kernel, Routine):
        return axis == 0
    matrix_axes = range(len(kernel.shape))[-3:]
    if isinstance(kernel, Product) and axis in matrix_axes:

        def extent(access: Access) -> int:
            return math.prod(kernel.shape[i] for i in matrix_axes if access.strides[i])

        # Where one operand is most of the data, each thread should keep to its own part of it.
        *smaller, largest = sorted(kernel.accesses, key=extent)
        if extent(largest) > 4096 + 1.2 * sum(map(extent, smaller)):
            return axis == max(matrix_axes, key=lambda i: abs(largest.strides[i]))
    elements = sum(access.buffer.size for access in kernel.reads if access.strides[axis])
    return not any(
        access.indirect or (access.strides[axis] == 0 and access.buffer.size * 2 > elements)
        for access in kernel.writes
    )


def divided(stage: Stage, target: Target, threads: int) -> tuple[list[Stage], list[Fusion]]:
    """Choose the threads, and slices that fit the cache.

    Returns the stages that then run, and the kernels that join the threads' totals.
    """
    if stage.rows == 1:
        return [stage], []
    reread = [  # the operands of products that each slice goes over again
        access.buffer
        for kernel, axis in stage.axes.items()
        for access in kernel.accesses
        if isinstance(kernel, Product) and not access.strides[axis]
    ]
    work = sum(kernel_cycles(kernel, target) for kernel in stage.axes)
    most = stage.rows // FEWEST_ROWS if reread else stage.rows
    threads = max(1, min(threads, int(work / _CYCLES_PER_THREAD), most))

    # A short last slice needs code of its own, so prefer a number of rounds that comes out even.
    rounds = max(1, round(stage.rows / threads / _ideal_slice(stage, target, reread)))
    near = range(math.ceil(rounds / 1.5), 2 * rounds + 1)
    even = [count for count in near if stage.rows % (count * threads) == 0]
    rounds = min(even, key=lambda count: abs(count - rounds), default=rounds)
    stage.slice = math.ceil(stage.rows / (rounds * threads))
    stage.threads = min(threads, math.ceil(stage.rows / stage.slice))

    if stage.slice == stage.rows:
        return [Stage({kernel: 0}) for kernel in stage.axes], []
    return [stage], [
        _total(stage, kernel, position)
        for kernel, axis in stage.axes.items()
        for position, write in enumerate(kernel.writes)
        if stage.threads > 1 and not write.strides[axis]
    ]


def _ideal_slice(stage: Stage, target: Target, reread: list[Buffer]) -> float:
    """The rows that fit the cache, or more if each slice has a price."""
    row_bytes = {
        buffer: min(buffer.size, kernel.size) * buffer.dtype.itemsize / stage.rows
        for kernel, axis in stage.axes.items()
        for buffer, _, strides, _ in kernel.accesses
        if strides[axis]
    }
    room = _SLICE_BYTES * (3 if target.vector_bytes == 64 else 1)  # with AVX-512 it has 1 MiB
    rows = [1, room / max(1, sum(row_bytes.values()))]
    rows += [max(32, min(buffer.size**0.5 / 3, 256)) for buffer in reread]
    reduces = any(not x.strides[axis] for k, axis in stage.axes.items() for x in k.writes)
    if reduces and stage.rows > LONGEST_SUM:
        rows.append(32)  # the slices' subtotals are added one after another, so have fewer
    return max(rows)


def _total(stage: Stage, kernel: Kernel, position: int) -> Fusion:
    """Give each thread its own copy of a write that is reduced over the rows, and combine them."""
    write = kernel.writes[position]
    size, dtype = write.buffer.size, write.buffer.dtype
    padded = size + -size % 64 + THREAD_GAP // dtype.itemsize
    partial = Buffer(padded * stage.threads, dtype)
    stage.partials.add(partial)
    kernel.writes[position] = write._replace(buffer=partial)

    combine = str(kernel.stores[position].combine) if isinstance(kernel, Fusion) else "add"
    steps = [Step("load", (0,), dtype)]
    for thread in range(1, stage.threads):
        steps.append(Step("load", (thread,), dtype))
        steps.append(Step(combine, (len(steps) - 2, len(steps) - 1), dtype))
    reads = [Access(partial, thread * padded, (1,)) for thread in range(stage.threads)]
    return Fusion((size,), reads, [Access(write.buffer, 0, (1,))], steps, [Store(len(steps) - 1)])
