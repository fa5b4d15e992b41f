"""Pass: put kernels in order, and gather into a stage those that can go slice by slice together."""

from collections import defaultdict

from ..machine import Target
from .costs import kernel_cycles
from .kernels import Buffer, Dataflow, Kernel, Product
from .stages import FEWEST_ROWS, Stage, can_slice, divided, row_stride

_TRIVIAL_CYCLES = 400


def schedule(
    flow: Dataflow, overwrites: dict[Buffer, Buffer], target: Target, threads: int
) -> list[Stage]:
    """`overwrites` has the input that an output would like to overwrite."""
    stages: list[Stage] = []
    # The threads' subtotals are joined as late as can be, but those of a check at once. A gradient
    # is then finished after the checks, and so can be written straight to the caller's array.
    waiting: dict[Buffer, Stage] = {}
    for whole in _Scheduler(flow, overwrites, target, threads).run():
        needed = [x.buffer for kernel in whole.axes for x in kernel.accesses]
        pieces, totals = divided(whole, target, threads)
        stages += [waiting.pop(buffer) for buffer in needed if buffer in waiting] + pieces
        waiting |= {total.writes[0].buffer: Stage({total: 0}) for total in totals}
        if totals:
            stages += [waiting.pop(flag) for flag in flow.checks if flag in waiting]
    return [*stages, *waiting.values()]


class _Scheduler:
    """A kernel must follow those that it `needs`, and had better follow those it `waits_for`."""

    def __init__(
        self, flow: Dataflow, overwrites: dict[Buffer, Buffer], target: Target, threads: int
    ) -> None:
        self.target, self.threads = target, threads
        self.needs: dict[Kernel, set[Kernel]] = {}
        self.enables: defaultdict[Kernel, list[Kernel]] = defaultdict(list)
        writer: dict[Buffer, Kernel] = {}
        readers: defaultdict[Buffer, set[Kernel]] = defaultdict(set)
        first_writer: dict[Buffer, Kernel] = {}
        for kernel in flow.kernels:
            self.needs[kernel] = {writer[x.buffer] for x in kernel.accesses if x.buffer in writer}
            for access in kernel.writes:  # a write in place comes after the reads of what was there
                self.needs[kernel] |= readers.pop(access.buffer, set())
                first_writer.setdefault(access.buffer, kernel)
            for needed in self.needs[kernel]:
                self.enables[needed].append(kernel)
            writer.update({access.buffer: kernel for access in kernel.writes})
            for access in kernel.reads:
                readers[access.buffer].add(kernel)

        # An update can be made in place only after the checks, and after all uses of the old value.
        self.checks = {writer[flag] for flag in flow.checks}
        self.waits_for: defaultdict[Kernel, set[Kernel]] = defaultdict(set)
        for output, old in overwrites.items():
            update = first_writer[output]
            self.waits_for[update] |= (self.checks | readers[old]) - {update}
        self.urgent = urgent = set(self.checks)  # the checks, and all that they need
        for kernel in reversed(flow.kernels):
            if kernel in urgent:
                urgent |= self.needs[kernel]

        self.position = {kernel: number for number, kernel in enumerate(flow.kernels)}
        self.trivial = {k for k in flow.kernels if kernel_cycles(k, target) < _TRIVIAL_CYCLES}
        self.rank = {  # trivial kernels go first, since each may let others join a stage
            k: (k not in self.trivial, k not in urgent, n) for k, n in self.position.items()
        }
        self.ready = [kernel for kernel in flow.kernels if not self.needs[kernel]]
        self.done: set[Kernel] = set()

    def run(self) -> list[Stage]:
        stages: list[Stage] = []
        while self.ready:
            self.ready.sort(key=self.rank.__getitem__)
            first = next(filter(self._has_waited, self.ready), self.ready[0])
            axis = None if first in self.trivial else self._own_axis(first)
            self._finish(first)
            if axis is None:
                stages.append(Stage({first: 0}))
            else:
                stage = Stage({first: axis}, first.shape[axis])
                self._grow(stage)
                stages.append(stage)
        return stages

    def _has_waited(self, kernel: Kernel) -> bool:
        return self.waits_for[kernel] <= self.done

    def _finish(self, kernel: Kernel) -> None:
        self.ready.remove(kernel)
        self.done.add(kernel)
        for later in self.enables[kernel]:
            self.needs[later].remove(kernel)
            if not self.needs[later]:
                self.ready.append(later)

    def _own_axis(self, kernel: Kernel) -> int | None:
        """The loop to slice if nothing else decides: the outermost that is long enough."""
        axes = [axis for axis in range(len(kernel.shape)) if can_slice(kernel, axis)]
        longest = max((kernel.shape[axis] for axis in axes), default=0)
        if longest < 2:
            return None
        enough = min(longest, 2 * FEWEST_ROWS * self.threads)
        return next(axis for axis in axes if kernel.shape[axis] >= enough)

    def _grow(self, stage: Stage) -> None:
        """Take in each kernel that needs no more from this stage than the rows of one slice."""
        written: dict[Buffer, int | None] = {}  # each one's `row_stride`, if its writers agree
        read: set[Buffer] = set()
        refused: set[Kernel] = set()
        newest = next(iter(stage.axes))
        while True:
            for access in newest.writes:
                stride = row_stride(newest, stage.axes[newest], access)
                written[access.buffer] = (
                    stride if written.get(access.buffer, stride) == stride else None
                )
            read.update(access.buffer for access in newest.reads)
            candidates = [k for k in self.ready if k not in refused and self._has_waited(k)]
            for newest in sorted(candidates, key=self.position.__getitem__):
                axis = self._fitting_axis(newest, stage, written)
                if axis is not None and read.isdisjoint(x.buffer for x in newest.writes):
                    stage.axes[newest] = axis
                    self._finish(newest)
                    break
                refused.add(newest)
            else:
                return

    def _fitting_axis(
        self, kernel: Kernel, stage: Stage, written: dict[Buffer, int | None]
    ) -> int | None:
        """The kernel's loop that goes along the stage's rows, if it can join the stage."""
        for other in self.waits_for[kernel] & stage.axes.keys():
            if other in self.checks or isinstance(other, Product):  # it needs all the rows first
                return None
        from_stage = [access for access in kernel.accesses if access.buffer in written]
        if not from_stage and kernel not in self.urgent and not self.checks <= self.done:
            # It may be a gradient. Before the checks, its update could not join it in the stage.
            return None
        for axis in range(len(kernel.shape)) if from_stage else [self._own_axis(kernel)]:
            if axis is None or kernel.shape[axis] != stage.rows or not can_slice(kernel, axis):
                continue
            if all((row_stride(kernel, axis, x) or 0) == written[x.buffer] for x in from_stage):
                return axis
        return None
