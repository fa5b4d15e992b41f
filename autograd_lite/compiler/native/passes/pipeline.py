"""The passes from a decomposed program to its plan, also for the programs inside it."""

from collections.abc import Collection

from ...program.operations import Program
from ..machine import Target
from .costs import kernel_cycles
from .fuse import fuse
from .fuse_scatters import fuse_scatters
from .kernels import NestedKernel
from .plan_memory import Plan, plan_memory
from .schedule import schedule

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
    flow = fuse_scatters(flow, old.values())
    stages = schedule(flow, old, target, threads)
    plan = plan_memory(flow, stages, old, {flow.outputs[output] for output in state}, is_inner)
    for kernel in flow.kernels:
        if isinstance(kernel, NestedKernel):
            plan.inner[kernel] = [
                planned(inner, reused, reused.keys(), target, threads, is_inner=True)
                for inner, reused in kernel.nested.blocks
            ]
    return plan


def cycles(plan: Plan, target: Target) -> float:
    """Roughly how long it takes on one thread, if no loop stops early."""
    total = 1.0
    for kernel in (kernel for stage in plan.stages for kernel in stage.axes):
        if isinstance(kernel, NestedKernel):
            inner = [cycles(block, target) for block in plan.inner[kernel]]
            total += kernel.nested.length * sum(inner) / len(inner)
        else:
            total += max(kernel_cycles(kernel, target), _LEAST_CYCLES)
    return total
