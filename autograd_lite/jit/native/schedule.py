"""Pass: order kernels into stages, each of which takes its rows a slice at a time.

A slice goes through all the kernels of its stage while it is in cache, and threads share out the
slices. One stage thus carries part of a batch through a whole network, forward and back, and
another follows each block of a weight's gradient with its update.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from .arithmetic import cycles
from .kernels import Access, Buffer, Dataflow, Kernel, Loop, Product, Step, Store
from .machine import Target

THREAD_GAP = 8192  # bytes between two threads' memory, so that neither prefetches the other's
_SLICE_BYTES = 256 * 1024  # leaves room in a second-level cache for what all the slices share
_CYCLES_PER_THREAD = 8000  # less work than this does not repay handing it over
_TRIVIAL_CYCLES = 400
_FEWEST_ROWS = 8


@dataclass(eq=False)
class Stage:
    axes: dict[Kernel, int]  # its kernels in order, each with the loop that is sliced
    rows: int = 1
    slice: int = 1
    shares: int = 1  # one for each thread
    partials: set[Buffer] = field(default_factory=set)  # in which each share has its own total

    def __str__(self) -> str:
        if self.slice == self.rows:
            return "\n".join(map(str, self.axes))
        title = f"{self.rows} rows in slices of {self.slice}, on {self.shares} thread(s):"
        return "\n  ".join([title, *map(str, self.axes)])


def row_stride(kernel: Kernel, axis: int, access: Access) -> int | None:
    """The stride along `axis`, if step i of that loop keeps to row i of a buffer of such rows."""
    stride = access.strides[axis]
    spans = [
        s * (n - 1)
        for i, (s, n) in enumerate(zip(access.strides, kernel.shape, strict=True))
        if i != axis
    ]
    low = access.offset + sum(span for span in spans if span < 0)
    high = access.offset + sum(span for span in spans if span > 0)
    return stride if not access.indirect and 0 <= low <= high < stride else None


def _extent(kernel: Kernel, access: Access) -> int:
    """How many elements of one matrix a product's access touches."""
    return math.prod(
        n for n, stride in zip(kernel.shape[-3:], access.strides[-3:], strict=True) if stride
    )


def schedule(
    flow: Dataflow, donors: dict[Buffer, Buffer], target: Target, threads: int
) -> list[Stage]:
    """`donors` has the input that an output would like to overwrite."""
    return _Scheduler(flow, donors, target, threads).run()


class _Scheduler:
    def __init__(
        self, flow: Dataflow, donors: dict[Buffer, Buffer], target: Target, threads: int
    ) -> None:
        self.target, self.threads = target, threads
        self.position = {kernel: number for number, kernel in enumerate(flow.kernels)}
        self.needs: dict[Kernel, set[Kernel]] = {}
        self.enables: defaultdict[Kernel, list[Kernel]] = defaultdict(list)
        writer: dict[Buffer, Kernel] = {}
        readers: defaultdict[Buffer, set[Kernel]] = defaultdict(set)
        for kernel in flow.kernels:
            self.needs[kernel] = {writer[x.buffer] for x in kernel.accesses if x.buffer in writer}
            for needed in self.needs[kernel]:
                self.enables[needed].append(kernel)
            writer.update({access.buffer: kernel for access in kernel.writes})
            for access in kernel.reads:
                readers[access.buffer].add(kernel)

        # An update can be made in place only after the checks, and after all uses of the old value.
        checks = {writer[flag] for flag in flow.checks}
        self.waits_for = {
            kernel: {
                k
                for x in kernel.writes
                if x.buffer in donors
                for k in (*checks, *readers[donors[x.buffer]])
            }
            - {kernel}
            for kernel in flow.kernels
        }
        self.urgent = set(checks)
        for kernel in reversed(flow.kernels):
            if kernel in self.urgent:
                self.urgent |= self.needs[kernel]
        self.checks = checks
        self.cost = {kernel: self._cycles(kernel) for kernel in flow.kernels}
        self.ready = [kernel for kernel in flow.kernels if not self.needs[kernel]]
        self.done: set[Kernel] = set()

    def run(self) -> list[Stage]:
        stages: list[Stage] = []
        while self.ready:
            first = min(self.ready, key=self._priority)
            axis = None if self.cost[first] < _TRIVIAL_CYCLES else self._own_axis(first)
            self._finish(first)
            if axis is None:
                stages.append(Stage({first: 0}))
                continue
            stage = Stage({first: axis}, first.shape[axis])
            self._grow(stage)
            self._divide(stage)
            if stage.slice == stage.rows:
                stages += [Stage({kernel: 0}) for kernel in stage.axes]
            else:
                stages += [stage, *self._totals(stage)]
        return stages

    def _priority(self, kernel: Kernel) -> tuple[bool, bool, bool, int]:
        waiting = not self.waits_for[kernel] <= self.done
        return (
            waiting,
            self.cost[kernel] >= _TRIVIAL_CYCLES,
            kernel not in self.urgent,
            self.position[kernel],
        )

    def _finish(self, kernel: Kernel) -> None:
        self.ready.remove(kernel)
        self.done.add(kernel)
        for later in self.enables[kernel]:
            self.needs[later].remove(kernel)
            if not self.needs[later]:
                self.ready.append(later)

    def _cycles(self, kernel: Kernel) -> float:
        vectors = kernel.size / self.target.lanes(kernel.writes[0].buffer.dtype)
        if isinstance(kernel, Loop):
            return vectors * (len(kernel.accesses) + sum(map(cycles, kernel.steps)))
        return vectors / 2

    def _own_axis(self, kernel: Kernel) -> int | None:
        """The loop to slice if nothing else decides: the outermost that is long enough."""
        axes = [axis for axis in range(len(kernel.shape)) if self._can_slice(kernel, axis)]
        longest = max((kernel.shape[axis] for axis in axes), default=0)
        if longest < 2:
            return None
        enough = min(longest, 2 * _FEWEST_ROWS * self.threads)
        return next(axis for axis in axes if kernel.shape[axis] >= enough)

    def _can_slice(self, kernel: Kernel, axis: int) -> bool:
        """Not if slices could write to the same place, unless that is a small total."""
        if isinstance(kernel, Product) and axis >= len(kernel.shape) - 3:
            # Where one operand is most of the data, each thread should have its own part of it.
            *smaller, largest = sorted(kernel.accesses, key=lambda x: _extent(kernel, x))
            if _extent(kernel, largest) > 4096 + 1.2 * sum(_extent(kernel, x) for x in smaller):
                outermost = max(range(-3, 0), key=lambda i: abs(largest.strides[i]))
                return axis == len(kernel.shape) + outermost
        elements = sum(access.buffer.size for access in kernel.reads if access.strides[axis])
        return not any(
            access.indirect or (access.strides[axis] == 0 and access.buffer.size * 8 > elements)
            for access in kernel.writes
        )

    def _grow(self, stage: Stage) -> None:
        """Take in each kernel that needs no more from this stage than the rows of one slice."""
        written: dict[Buffer, int | None] = {}
        refused: set[Kernel] = set()
        newest = next(iter(stage.axes))
        while True:
            for access in newest.writes:
                written[access.buffer] = row_stride(newest, stage.axes[newest], access)
            candidates = [
                k for k in self.ready if k not in refused and self.waits_for[k] <= self.done
            ]
            for newest in sorted(candidates, key=self.position.__getitem__):
                axis = self._fitting_axis(newest, stage, written)
                if axis is not None:
                    stage.axes[newest] = axis
                    self._finish(newest)
                    break
                refused.add(newest)
            else:
                return

    def _fitting_axis(
        self, kernel: Kernel, stage: Stage, written: dict[Buffer, int | None]
    ) -> int | None:
        shared = [access for access in kernel.accesses if access.buffer in written]
        for other in self.waits_for[kernel] & stage.axes.keys():
            if other in self.checks or isinstance(other, Product):  # it needs all the rows first
                return None
        for axis in range(len(kernel.shape)) if shared else [self._own_axis(kernel)]:
            if (
                axis is None
                or kernel.shape[axis] != stage.rows
                or not self._can_slice(kernel, axis)
            ):
                continue
            if all((row_stride(kernel, axis, x) or 0) == written[x.buffer] for x in shared):
                return axis
        return None

    def _divide(self, stage: Stage) -> None:
        """Choose the number of threads, and slices that fit the cache and come out even."""
        work = sum(self.cost[kernel] for kernel in stage.axes)
        stage.shares = max(1, min(self.threads, int(work / _CYCLES_PER_THREAD), stage.rows))
        row_bytes: dict[Buffer, float] = {}
        fewest = 1.0
        for kernel, axis in stage.axes.items():
            for access in kernel.accesses:
                if access.strides[axis]:
                    row_bytes[access.buffer] = (
                        min(access.buffer.size, kernel.size)
                        * access.buffer.dtype.itemsize
                        / stage.rows
                    )
                elif isinstance(kernel, Product):  # each slice goes over all of this operand again
                    fewest = max(fewest, 32, min(access.buffer.size**0.5 / 3, 256))
        ideal = max(fewest, _SLICE_BYTES / max(1, sum(row_bytes.values())))
        rounds = max(1, round(stage.rows / stage.shares / ideal))
        even = [
            n
            for n in range(math.ceil(rounds / 1.5), 2 * rounds + 1)
            if stage.rows % (n * stage.shares) == 0
        ]
        rounds = min(even, key=lambda n: abs(n - rounds), default=rounds)
        stage.slice = math.ceil(stage.rows / (rounds * stage.shares))
        stage.shares = min(stage.shares, math.ceil(stage.rows / stage.slice))

    def _totals(self, stage: Stage) -> list[Stage]:
        """Give each share its own copy of what is reduced over the rows, and combine them after."""
        stages = []
        for kernel, axis in stage.axes.items() if stage.shares > 1 else ():
            for position, write in enumerate(kernel.writes):
                if write.strides[axis]:
                    continue
                size, dtype = write.buffer.size, write.buffer.dtype
                padded = size + -size % 64 + THREAD_GAP // dtype.itemsize
                partial = Buffer(padded * stage.shares, dtype)
                stage.partials.add(partial)
                kernel.writes[position] = write._replace(buffer=partial)
                combine = kernel.stores[position].combine if isinstance(kernel, Loop) else "add"
                steps = [Step("load", (0,), dtype)]
                for share in range(1, stage.shares):
                    steps += [
                        Step("load", (share,), dtype),
                        Step(str(combine), (len(steps) - 1, len(steps)), dtype),
                    ]
                reads = [Access(partial, share * padded, (1,)) for share in range(stage.shares)]
                total = Loop(
                    (size,), reads, [Access(write.buffer, 0, (1,))], steps, [Store(len(steps) - 1)]
                )
                stages.append(Stage({total: 0}))
        return stages
