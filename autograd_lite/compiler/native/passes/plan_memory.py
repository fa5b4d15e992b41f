"""Pass: give every buffer a place, reusing memory and updating state in place where it is safe."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..arrays import ALIGNMENT
from .allocator import Allocator
from .kernels import Access, Buffer, Dataflow, Fusion, Kernel, copying
from .stages import Stage, row_stride


@dataclass
class Plan:
    """The arena is a program's working memory. Each thread also has scratch memory of its own."""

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


class _Use(NamedTuple):
    stage: int
    kernel: Kernel
    access: Access


class _Life(NamedTuple):
    buffer: Buffer
    nbytes: int
    times: list[int]  # at which it is used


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
    reads: defaultdict[Buffer, list[_Use]] = defaultdict(list)
    writes: defaultdict[Buffer, list[_Use]] = defaultdict(list)
    for number, stage in enumerate(stages):
        for kernel in stage.axes:
            for found, accesses in ((reads, kernel.reads), (writes, kernel.writes)):
                for access in accesses:
                    found[access.buffer].append(_Use(number, kernel, access))
    gate = max((writes[flag][-1].stage + 1 for flag in flow.checks if not is_inner), default=0)

    fresh = [output for output in flow.outputs if output not in overwrites]
    for number, buffer in enumerate([*flow.inputs, *fresh]):
        buffer.argument = number
    # State that is made before the checks, or while its old value is needed, waits in the arena.
    commits = []
    for output in flow.outputs:
        output.argument, first = overwrites.get(output, output).argument, writes[output][0]
        old = reads[overwrites[output]] if output in overwrites else []
        if output in state and (
            first.stage < gate or not all(_precedes(x, first, stages) for x in old)
        ):
            target, output.argument = Access(replace(output), 0, (1,)), None
            commits.append(Stage({copying((output.size,), Access(output, 0, (1,)), target): 0}))

    kept, local = {*flow.outputs, *flow.checks}, set()
    in_arena, in_scratch = [], defaultdict(list)
    for buffer, written in writes.items():
        uses = written + reads[buffer]
        if buffer not in kept and _stays_in_slice(uses, stages):
            local.add(buffer)
            in_scratch[uses[0].stage].append(_life_in_slice(buffer, uses, stages[uses[0].stage]))
        elif buffer.argument is None:
            times = [use.stage for use in uses] + [len(stages)] * (buffer in kept)
            in_arena.append(_Life(buffer, buffer.nbytes, times))
    offsets: dict[Buffer, int] = {}
    arena_bytes = _allocate(in_arena, offsets)
    scratch_bytes = max([_allocate(lives, offsets) for lives in in_scratch.values()], default=0)

    for stage in stages:
        stage.axes = {k: axis for k, axis in stage.axes.items() if not _copies_onto_itself(k)}
    gate = len(stages) + len(commits) if is_inner else gate
    return Plan(stages + commits, flow.checks, gate, offsets, local, arena_bytes, scratch_bytes)


def _copies_onto_itself(kernel: Kernel) -> bool:
    """As the copy before a write into a table does, once the result is to overwrite that table."""
    if not isinstance(kernel, Fusion) or len(kernel.accesses) != 2 or not kernel.reads:
        return False
    source, target = kernel.accesses
    same = source.buffer.argument == target.buffer.argument and _go_alike(source, target)
    return same and source.buffer.argument is not None and kernel.is_copy


def _go_alike(read: Access, write: Access) -> bool:
    """Whether each step of their kernel has the same position in both buffers."""
    return read._replace(buffer=write.buffer) == write and not read.indirect


def _precedes(read: _Use, write: _Use, stages: list[Stage]) -> bool:
    """Whether each element would be read before it is overwritten, were the buffers one."""
    if read.stage != write.stage:
        return read.stage < write.stage
    writer = write.kernel
    if read.kernel is writer:  # each step of a fusion loads all that it needs before it stores
        position = writer.writes.index(write.access)
        overwrites = isinstance(writer, Fusion) and not writer.stores[position].combine
        return overwrites and _go_alike(read.access, write.access)
    order = list(stages[write.stage].axes)
    return order.index(read.kernel) < order.index(writer) and _stays_in_slice([read, write], stages)


def _stays_in_slice(uses: list[_Use], stages: list[Stage]) -> bool:
    """Whether all are in one stage, whose every slice keeps to its own rows of the buffer."""
    stage = stages[uses[0].stage]
    if stage.slice == stage.rows or any(use.stage != uses[0].stage for use in uses):
        return False
    strides = {row_stride(kernel, stage.axes[kernel], access) for _, kernel, access in uses}
    return len(strides) == 1 and None not in strides


def _life_in_slice(buffer: Buffer, uses: list[_Use], stage: Stage) -> _Life:
    order, (_, kernel, access) = list(stage.axes), uses[0]
    nbytes = stage.slice * access.strides[stage.axes[kernel]] * buffer.dtype.itemsize
    return _Life(buffer, nbytes, [order.index(use.kernel) for use in uses])


def _allocate(lives: Iterable[_Life], offsets: dict[Buffer, int]) -> int:
    """Enter the buffers in `offsets`. Returns the bytes that they need."""
    events, memory = [], Allocator()
    for buffer, size, times in lives:
        size += -size % ALIGNMENT
        events += [(min(times), False, size, buffer), (max(times), True, size, buffer)]
    for _, ends, size, buffer in sorted(events, key=lambda event: event[:2]):
        if ends:
            memory.give_back(offsets[buffer], size)
        else:
            offsets[buffer] = memory.take(size)
    return memory.end
