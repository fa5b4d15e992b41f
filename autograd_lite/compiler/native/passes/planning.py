"""The passes after `decompose`, in order, for a program and for those inside it."""

from collections.abc import Collection

from ...program.nested import Block, Loop
from ...program.operations import Program
from ..machine import Target
from .fuse import fuse
from .kernels import Nesting
from .memory import Plan, plan_memory
from .nesting import Table
from .schedule import schedule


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
    stages = schedule(flow, old, target, threads)
    plan = plan_memory(flow, stages, old, {flow.outputs[output] for output in state}, is_inner)
    for kernel in flow.kernels:
        if isinstance(kernel, Nesting):
            plan.inner[kernel] = [
                planned(inner, reused, reused.keys(), target, threads, is_inner=True)
                for inner, reused in _blocks(kernel)
            ]
    return plan


def _blocks(kernel: Nesting) -> list[Block]:
    if isinstance(kernel.nested, Loop):
        return [Block(kernel.nested.body, {i: i for i in range(kernel.nested.carries)})]
    assert isinstance(kernel.nested, Table)
    return kernel.nested.blocks
