"""The passes after `decompose`, in order, for a program and for those inside it."""

from collections.abc import Collection

from ...program.nested import Block, Loop
from ...program.operations import Program
from ..machine import Target
from .fuse import fuse
from .kernels import Nesting
from .memory import Plan, plan_memory
from .nesting import Table
from .scatters import fuse_into_scatters
from .schedule import schedule
from .stages import cost

_LEAST_CYCLES = 4  # of a kernel


def planned(
    program: Program,
    overwrites: dict[int, int],
    state: Collection[int],
    target: Target,
    threads: int,
    is_inner: bool = False,
) -> Plan:
    flow = fuse(program)
    old = {flow.outputs[output]: flow.inputs[given] for output, given in overwrites.items()}
    flow = fuse_into_scatters(flow, old.values())
    stages = schedule(flow, old, target, threads)
    plan = plan_memory(flow, stages, old, {flow.outputs[output] for output in state}, is_inner)
    for kernel in flow.kernels:
        if isinstance(kernel, Nesting):
            plan.inner[kernel] = [
                planned(inner, reused, reused.keys(), target, threads, is_inner=True)
                for inner, reused in _blocks(kernel)
            ]
    return plan


def cycles(plan: Plan, target: Target) -> float:
    """Roughly how long it takes on one thread, if no loop stops early."""
    total = 1.0
    for kernel in (kernel for stage in plan.stages for kernel in stage.axes):
        if isinstance(kernel, Nesting):
            nested, inner = kernel.nested, plan.inner[kernel]
            assert isinstance(nested, Loop | Table)
            count = nested.length if isinstance(nested, Loop) else nested.count
            total += count * sum(cycles(block, target) for block in inner) / len(inner)
        else:
            total += max(cost(kernel, target), _LEAST_CYCLES)
    return total


def _blocks(kernel: Nesting) -> list[Block]:
    if isinstance(kernel.nested, Loop):
        return [Block(kernel.nested.body, {i: i for i in range(kernel.nested.carries)})]
    assert isinstance(kernel.nested, Table)
    return kernel.nested.blocks
