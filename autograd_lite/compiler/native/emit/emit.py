"""Emits a planned program as one LLVM function, `i32 run(ptr frame)`, which is 0 if a check fails.

The frame holds the address of the arena, and then that of each argument.
"""

import functools
import math
import operator
from collections.abc import Hashable
from typing import Any

from ...program.program import frozen
from ..arrays import ALIGNMENT
from ..machine import Target
from ..passes.kernels import Buffer, Kernel, Loop, Product
from ..passes.memory import Plan
from ..passes.stages import THREAD_GAP, Stage
from ..passes.tiling import best_tiling
from .builder import ADDRESS, BOOL, BYTE, INDEX, INT, Function, Module, Pointer, Vector
from .loops import emit_loop
from .products import emit_product

SHARE_OUT = "autograd_lite_share_out"
_TINY = 16  # elements
_LONGEST_FUNCTION = 64  # stages; the time that LLVM takes grows faster than a function does


def emit(plan: Plan, target: Target) -> tuple[str, int]:
    """The module's text, and the bytes of arena that it needs."""
    emitter = _Emitter(plan, target)
    code = emitter.module.function(ADDRESS)
    if emitter.is_short:  # LLVM keeps the small variables of a function in registers
        sliced = [k for stage in plan.stages if stage.slice < stage.rows for k in stage.axes]
        shared = {access.buffer for kernel in sliced for access in kernel.accesses}
        for buffer in plan.offsets:
            if buffer.size <= _TINY and buffer not in shared:
                emitter.variables[buffer] = code.allocate(f"[{buffer.nbytes} x i8]")
    emitter.run(code, plan.stages[: plan.gate])
    if plan.checks:
        flags = [emitter.address(code, flag).load() for flag in plan.checks]
        with code.when(~functools.reduce(operator.and_, flags)):
            code.ret(code.constant(0, INT))
    emitter.run(code, plan.stages[plan.gate :])
    code.ret(code.constant(1, INT))
    code.define("run")
    shares = max((stage.shares for stage in plan.stages), default=1)
    return str(emitter.module), plan.arena_bytes + shares * emitter.share_bytes


def _slices(stage: Stage) -> list[int]:
    """The number of rows in a full slice, and in the last if that is short."""
    return [rows for rows in (stage.slice, stage.rows % stage.slice) if rows]


class _Emitter:
    """Past the planned buffers, the arena has for each share its slices and room for packing."""

    def __init__(self, plan: Plan, target: Target) -> None:
        self.plan, self.target, self.module = plan, target, Module()
        self.variables: dict[Buffer, Vector] = {}
        self.is_short = len(plan.stages) <= _LONGEST_FUNCTION
        self._kernels: dict[Hashable, str] = {}
        packing = [
            best_tiling(
                kernel if stage.slice == stage.rows else kernel.resized(axis, rows), target
            ).scratch_bytes
            for stage in plan.stages
            for kernel, axis in stage.axes.items()
            for rows in _slices(stage)
            if isinstance(kernel, Product)
        ]
        used = plan.scratch_bytes + max(packing, default=0)
        self.share_bytes = used + -used % ALIGNMENT + THREAD_GAP

    def _arena(self, code: Function) -> Pointer:
        return Pointer(Pointer(code.parameters[0], ADDRESS).load(), BYTE)

    def _scratch(self, code: Function, share: Any) -> Pointer:
        return self._arena(code) + self.plan.arena_bytes + code.index(share) * self.share_bytes

    def address(self, code: Function, buffer: Buffer, share: Any = 0) -> Pointer:
        if buffer in self.variables:
            return Pointer(self.variables[buffer], buffer.dtype)
        if buffer.argument is not None:
            return Pointer(
                (Pointer(code.parameters[0], ADDRESS) + (1 + buffer.argument)).load(), buffer.dtype
            )
        base = self._scratch(code, share) if buffer in self.plan.local else self._arena(code)
        return (base + self.plan.offsets[buffer]).to(buffer.dtype)

    def run(self, code: Function, stages: list[Stage]) -> None:
        (frame,) = code.parameters
        if len(stages) > _LONGEST_FUNCTION:
            for start in range(0, len(stages), _LONGEST_FUNCTION):
                part = self.module.function(ADDRESS)
                self.run(part, stages[start : start + _LONGEST_FUNCTION])
                code.call(part.define(), [frame])
            return
        for stage in stages:
            if stage.slice == stage.rows:
                (kernel,) = stage.axes
                pointers = [self.address(code, x.buffer) + x.offset for x in kernel.accesses]
                self._call(code, kernel, pointers, 0, code.constant(True, BOOL), set())
            elif stage.shares == 1:
                code.call(self._share(stage), [frame, code.index(0)])
            else:
                job = code.symbol(self._share(stage))
                code.call(SHARE_OUT, [job, frame, code.index(stage.shares)])

    def _share(self, stage: Stage) -> str:
        """A function of the frame and a share's number, which runs that share's slices."""
        code = self.module.function(ADDRESS, INDEX)
        share, count = code.parameters[1], math.ceil(stage.rows / stage.slice)
        start, stop = share * count / stage.shares, (share + 1) * count / stage.shares
        with code.loop(stop, start) as number:
            for rows in _slices(stage):
                full = number < stage.rows // stage.slice
                with code.when(full if rows == stage.slice else ~full):
                    self._slice(code, stage, share, number * stage.slice, rows, number.equal(start))
        return code.define()

    def _slice(
        self, code: Function, stage: Stage, share: Vector, row: Vector, rows: int, first: Vector
    ) -> None:
        for kernel, axis in stage.axes.items():
            pointers = []
            for buffer, offset, strides, _ in kernel.accesses:
                pointer = self.address(code, buffer, share) + offset
                if buffer in stage.partials:
                    pointer += share * (buffer.size // stage.shares)
                pointers.append(
                    pointer if buffer in self.plan.local else pointer + row * strides[axis]
                )
            several = stage.rows > stage.slice * stage.shares
            running = {
                i for i, write in enumerate(kernel.writes) if several and not write.strides[axis]
            }
            self._call(code, kernel.resized(axis, rows), pointers, share, first, running)

    def _call(
        self,
        caller: Function,
        kernel: Kernel,
        addresses: list[Pointer],
        share: Any,
        first: Vector,
        running: set[int],
    ) -> None:
        args = [pointer.address for pointer in addresses]
        args += [(self._scratch(caller, share) + self.plan.scratch_bytes).address, first]
        layout = tuple([(x.buffer.dtype, x.strides, x.indirect) for x in kernel.accesses])
        work = (
            frozen((kernel.steps, kernel.stores, kernel.lookups))
            if isinstance(kernel, Loop)
            else None
        )
        key = kernel.shape, layout, work, frozenset(running)
        if key not in self._kernels:
            self._kernels[key] = self._kernel(kernel, running)
        caller.call(self._kernels[key], args)

    def _kernel(self, kernel: Kernel, running: set[int]) -> str:
        """A function of each access's address, room for packing, and if the slice is first."""
        code = self.module.function(*[ADDRESS] * (len(kernel.accesses) + 1), BOOL)
        *addresses, scratch, first = code.parameters
        pointers = [
            Pointer(p, x.buffer.dtype) for p, x in zip(addresses, kernel.accesses, strict=True)
        ]
        if isinstance(kernel, Loop):
            emit_loop(code, kernel, self.target, pointers, first, running)
        elif isinstance(kernel, Product):
            pointers.append(Pointer(scratch, pointers[0].dtype))
            adding = ~first if running else None
            emit_product(code, kernel, best_tiling(kernel, self.target), pointers, adding)
        return code.define(inline=self.is_short and kernel.size <= _TINY)
