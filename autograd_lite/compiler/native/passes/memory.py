"""Pass: give every buffer a place, reusing memory and updating state in place where it is safe."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from ..arrays import ALIGNMENT
from .kernels import Access, Buffer, Dataflow, Kernel, Nest, copy_nest
from .stages import Stage, row_stride


@dataclass
class Plan:
    stages: list[Stage]
    checks: list[Buffer]
    gate: int  # how many stages run before the checks are looked at; none of them changes state
    offsets: dict[Buffer, int]  # in the arena, or in each thread's scratch for the `local` ones
    local: set[Buffer]  # these hold only the slice in hand
    arena_bytes: int
    scratch_bytes: int
    inner: dict[Kernel, list["Plan"]] = field(default_factory=dict)  # they use the arena's end

    @property
    def threads(self) -> int:
        inner = [plan.threads for plans in self.inner.values() for plan in plans]
        return max([1, *inner, *[stage.threads for stage in self.stages]])

    @property
    def total_bytes(self) -> int:
        inner = [plan.total_bytes for plans in self.inner.values() for plan in plans]
        return self.arena_bytes + max(inner, default=0)

    def __str__(self) -> str:
        lines = []
        for stage in filter(lambda stage: stage.axes, self.stages):
            inner = [plan for kernel in stage.axes for plan in self.inner.get(kernel, ())]
            lines += [str(stage), *[textwrap.indent(str(plan), "  ") for plan in inner]]
        return "\n".join(lines)


Use = tuple[int, Kernel, Access]  # with the number of the stage


def plan_memory(
    flow: Dataflow,
    stages: list[Stage],
    overwrites: dict[Buffer, Buffer],
    state: set[Buffer],
    is_inner: bool = False,
) -> Plan:
    """Arguments are numbered: the inputs, then the outputs that overwrite no input.

    Nobody sees the state of an inner program that fails, so its checks may as well come last.
    """
    reads: defaultdict[Buffer, list[Use]] = defaultdict(list)
    writes: defaultdict[Buffer, list[Use]] = defaultdict(list)
    for number, stage in enumerate(stages):
        for kernel in stage.axes:
            for uses, accesses in ((reads, kernel.reads), (writes, kernel.writes)):
                for access in accesses:
                    uses[access.buffer].append((number, kernel, access))
    gate = max((writes[flag][-1][0] + 1 for flag in flow.checks if not is_inner), default=0)

    for number, buffer in enumerate(
        [*flow.inputs, *[x for x in flow.outputs if x not in overwrites]]
    ):
        buffer.argument = number
    commits = []
    for output in flow.outputs:
        argument, first = overwrites.get(output, output).argument, writes[output][0]
        old = reads[overwrites[output]] if output in overwrites else []
        if output in state and (
            first[0] < gate or not all(_precedes(r, first, stages) for r in old)
        ):
            output.argument = None
            target = Access(Buffer(output.size, output.dtype, argument), 0, (1,))
            commits.append(Stage({copy_nest((output.size,), Access(output, 0, (1,)), target): 0}))
        else:
            output.argument = argument

    kept = {*flow.outputs, *flow.checks}
    local = {
        buffer
        for buffer in writes
        if buffer not in kept and _stays_in_slice(writes[buffer] + reads[buffer], stages)
    }
    offsets: dict[Buffer, int] = {}
    lives = [
        (
            buffer,
            buffer.nbytes,
            uses[0][0],
            len(stages) if buffer in kept else max(n for n, _, _ in uses + reads[buffer]),
        )
        for buffer, uses in writes.items()
        if buffer.argument is None and buffer not in local
    ]
    arena_bytes, scratch_bytes = _allocate(lives, offsets), 0
    for stage in stages:
        order = {kernel: number for number, kernel in enumerate(stage.axes)}
        lives = []
        for buffer in dict.fromkeys(
            x.buffer for k in stage.axes for x in k.writes if x.buffer in local
        ):
            times = [order[kernel] for _, kernel, _ in writes[buffer] + reads[buffer]]
            _, kernel, access = writes[buffer][0]
            size = stage.slice * access.strides[stage.axes[kernel]] * buffer.dtype.itemsize
            lives.append((buffer, size, min(times), max(times)))
        scratch_bytes = max(scratch_bytes, _allocate(lives, offsets))
    for stage in stages:
        stage.axes = {k: axis for k, axis in stage.axes.items() if not _copies_onto_itself(k)}
    gate = len(stages) + len(commits) if is_inner else gate
    return Plan(stages + commits, flow.checks, gate, offsets, local, arena_bytes, scratch_bytes)


def _copies_onto_itself(kernel: Kernel) -> bool:
    """As the copy before a write into a table does, once the result is to overwrite that table."""
    if not isinstance(kernel, Nest) or len(kernel.accesses) != 2 or not kernel.reads:
        return False
    source, target = kernel.accesses
    same = source.buffer.argument == target.buffer.argument and source[1:] == target[1:]
    return same and source.buffer.argument is not None and kernel.is_copy


def _precedes(read: Use, write: Use, stages: list[Stage]) -> bool:
    """Whether each element would be read before it is overwritten, were the buffers one."""
    if read[0] != write[0]:
        return read[0] < write[0]
    (_, reader, source), (number, writer, target) = read, write
    if reader is writer:  # a loop loads all that it needs before it stores
        plain = isinstance(writer, Nest) and not writer.stores[writer.writes.index(target)].combine
        return plain and source[1:] == target[1:] and not source.indirect
    order = list(stages[number].axes)
    return order.index(reader) < order.index(writer) and _stays_in_slice([read, write], stages)


def _stays_in_slice(uses: list[Use], stages: list[Stage]) -> bool:
    stage = stages[uses[0][0]]
    if stage.slice == stage.rows or any(number != uses[0][0] for number, _, _ in uses):
        return False
    strides = {row_stride(kernel, stage.axes[kernel], access) for _, kernel, access in uses}
    return len(strides) == 1 and None not in strides


def _allocate(lives: Iterable[tuple[Buffer, int, int, int]], offsets: dict[Buffer, int]) -> int:
    """Place buffers, given as (buffer, bytes, first use, last use). Returns the bytes needed."""
    events = []
    for buffer, size, first, last in lives:
        size += -size % ALIGNMENT
        events += [(first, False, size, buffer), (last, True, size, buffer)]
    free: defaultdict[int, list[int]] = defaultdict(list)
    end = 0
    for _, released, size, buffer in sorted(events, key=lambda event: event[:2]):
        if released:
            free[size].append(offsets[buffer])
        elif free[size]:
            offsets[buffer] = free[size].pop()  # the most recent is the likeliest to be in cache
        else:
            offsets[buffer], end = end, end + size
    return end
