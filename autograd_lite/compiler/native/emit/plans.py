"""Emits a plan as one LLVM function, `i32 run(ptr frame)`.

Its result is 1 if it ran to its end, plus twice the bits of the watched errors that it met. So a
failed check gives 0. A program with state also stops for an error met before it writes any.

The frame holds the address of the arena, and then that of each argument. The arena holds the
planned buffers and then each thread's scratch memory: its slices, and room for a kernel's own use.
"""

import functools
import math
import operator
from collections.abc import Hashable

from ...program.operations import frozen
from ..arrays import ALIGNMENT
from ..machine import Target
from ..passes.kernels import TINY, Buffer, Fusion, Kernel, NestedKernel, Product, Routine
from ..passes.pipeline import cycles
from ..passes.plan_memory import Plan
from ..passes.stages import THREAD_GAP, Stage
from .builder import ADDRESS, BOOL, BYTE, INDEX, INT, Function, Module, Pointer, Vector
from .flags import take_flags
from .nested import emit_nested
from .pacing import emit_paced, is_alone, is_worth_pacing
from .products import emit_product
from .routines import emit_routine
from .sums import emit_with_subtotals

RUN_ON_THREADS = "autograd_lite_run_on_threads"
_THREAD_BYTES = "thread_bytes"  # a symbol, because the size is known only when all is emitted
_LONGEST_FUNCTION = 64  # stages; the time that LLVM takes grows faster than a function does
_REPEATED_LONGER = 5  # times as long for a loop's body, where one function's registers repay it


def emit(plan: Plan, target: Target, watched: int, has_state: bool) -> tuple[Module, int]:
    """The module, and the bytes of arena that it needs."""
    unit = _Unit(target, plan.total_bytes)
    duration = cycles(plan, target)
    paced = plan.threads > 1 and is_worth_pacing(duration, target)
    program = _Emitter(plan, unit).function("program" if paced else "run", watched, has_state)
    if paced:
        emit_paced(unit, "run", program, duration)
    thread_bytes = unit.scratch_bytes + -unit.scratch_bytes % ALIGNMENT + THREAD_GAP
    unit.symbols[_THREAD_BYTES] = f"@{_THREAD_BYTES} = internal constant i64 {thread_bytes}"
    return unit, plan.total_bytes + plan.threads * thread_bytes


class _Unit(Module):
    """A module, with the kernels that it has so far and the most scratch that a thread needs."""

    def __init__(self, target: Target, scratch_start: int) -> None:
        super().__init__(target)
        self.target, self.scratch_start, self.scratch_bytes = target, scratch_start, 0
        self.kernels: dict[Hashable, tuple[str, int]] = {}  # each one's name and scratch bytes


class _Emitter:
    def __init__(self, plan: Plan, unit: _Unit, start: int = 0, repeats: bool = False) -> None:
        self.plan, self.unit, self.start = plan, unit, start  # of its buffers in the arena
        self.variables: dict[Buffer, Vector] = {}
        self.longest = _LONGEST_FUNCTION * (_REPEATED_LONGER if repeats else 1)
        self.is_short = len(plan.stages) <= self.longest

    def function(self, name: str | None = None, watched: int = 0, has_state: bool = False) -> str:
        """One with no name is for a loop or a table to call."""
        plan, code = self.plan, self.unit.function(ADDRESS)
        if self.is_short:  # LLVM keeps the small variables of a function in registers
            sliced = [k for stage in plan.stages if stage.slice < stage.rows for k in stage.axes]
            elsewhere = {access.buffer for kernel in sliced for access in kernel.accesses}
            for buffer in plan.offsets:
                if buffer.size <= TINY and buffer not in elsewhere:
                    self.variables[buffer] = code.tiny_array(buffer.nbytes)
        if watched:
            take_flags(code, self.unit.target)  # those of earlier code
        self._run(code, plan.stages[: plan.gate])
        if plan.checks:
            flags = [self._address(code, flag).load() for flag in plan.checks]
            with code.when(~functools.reduce(operator.and_, flags)):
                code.ret(code.constant(0, INT))
        if watched and has_state:
            errors = take_flags(code, self.unit.target) & watched
            with code.when(errors.not_equal(0)):
                code.ret(errors * 2)
        self._run(code, plan.stages[plan.gate :])
        if watched:
            code.ret((take_flags(code, self.unit.target) & watched) * 2 + 1)
        else:
            code.ret(code.constant(1, INT))
        return code.define(name, inline=name is None)

    def _arena(self, code: Function) -> Pointer:
        return Pointer(Pointer(code.parameters[0], ADDRESS).load(), BYTE)

    def _scratch(self, code: Function, thread: Vector | None) -> Pointer:
        start = self._arena(code) + self.unit.scratch_start
        if thread is None:
            return start
        return start + thread * Pointer(code.symbol(_THREAD_BYTES), INDEX).load()

    def _address(self, code: Function, buffer: Buffer, thread: Vector | None = None) -> Pointer:
        if buffer in self.variables:
            return Pointer(self.variables[buffer], buffer.dtype)
        if buffer.argument is not None:
            frame = Pointer(code.parameters[0], ADDRESS)
            return Pointer((frame + (1 + buffer.argument)).load(), buffer.dtype)
        base = (
            self._scratch(code, thread)
            if buffer in self.plan.local
            else self._arena(code) + self.start
        )
        return (base + self.plan.offsets[buffer]).to(buffer.dtype)

    def _run(self, code: Function, stages: list[Stage]) -> None:
        (frame,), never = code.parameters, code.constant(False, BOOL)
        if len(stages) > self.longest:
            for start in range(0, len(stages), _LONGEST_FUNCTION):
                part = self.unit.function(ADDRESS)
                self._run(part, stages[start : start + _LONGEST_FUNCTION])
                code.call(part.define(), [frame])
            return
        for stage in stages:
            if stage.slice == stage.rows:
                for kernel in stage.axes:
                    pointers = [self._address(code, x.buffer) + x.offset for x in kernel.accesses]
                    if isinstance(kernel, NestedKernel):
                        self._call_nested(code, kernel, pointers)
                    else:
                        self._call(code, kernel, pointers, None, never, set(), 1)
            elif stage.threads == 1:
                code.call(self._job(stage), [frame, code.index(0)])
            else:
                job = code.symbol(self._job(stage))
                code.call(RUN_ON_THREADS, [job, frame, code.index(stage.threads), is_alone(code)])

    def _call_nested(
        self, caller: Function, kernel: NestedKernel, addresses: list[Pointer]
    ) -> None:
        start = self.start + self.plan.arena_bytes
        inner = [
            _Emitter(plan, self.unit, start, repeats=True).function()
            for plan in self.plan.inner[kernel]
        ]
        code = self.unit.function(*[ADDRESS] * (len(addresses) + 1))
        arena, *given = code.parameters
        pointers = [Pointer(x, old.dtype) for x, old in zip(given, addresses, strict=True)]
        step = cycles(self.plan.inner[kernel][0], self.unit.target)
        emit_nested(code, kernel, arena, pointers, inner, step)
        caller.call(code.define(), [x.address for x in (self._arena(caller), *addresses)])

    def _job(self, stage: Stage) -> str:
        """A function of the frame and a thread's number, which runs that thread's slices."""
        code = self.unit.function(ADDRESS, INDEX)
        thread, count = code.parameters[1], math.ceil(stage.rows / stage.slice)
        start, stop = thread * count / stage.threads, (thread + 1) * count / stage.threads
        with code.loop(stop, start) as counter:
            number = code.index(counter)
            for rows in filter(None, (stage.slice, stage.rows % stage.slice)):
                full = number < stage.rows // stage.slice
                with code.when(full if rows == stage.slice else ~full):
                    self._slice(code, stage, thread, number * stage.slice, rows, number > start)
        return code.define()

    def _slice(
        self, code: Function, stage: Stage, thread: Vector, row: Vector, rows: int, later: Vector
    ) -> None:
        slices = math.ceil(stage.rows / stage.slice / stage.threads)
        for kernel, axis in stage.axes.items():
            pointers = []
            for buffer, offset, strides, _ in kernel.accesses:
                pointer = self._address(code, buffer, thread) + offset
                if buffer in stage.partials:
                    pointer += thread * (buffer.size // stage.threads)
                pointers.append(
                    pointer if buffer in self.plan.local else pointer + row * strides[axis]
                )
            totals = {i for i, x in enumerate(kernel.writes) if slices > 1 and not x.strides[axis]}
            self._call(code, kernel.resized(axis, rows), pointers, thread, later, totals, slices)

    def _call(
        self,
        caller: Function,
        kernel: Kernel,
        addresses: list[Pointer],
        thread: Vector | None,
        later: Vector,
        totals: set[int],
        slices: int,
    ) -> None:
        """The writes in `totals` add up over a thread's `slices`; in a `later` one, they go on."""
        unit, slices = self.unit, slices if totals else 1
        layout = tuple([(x.buffer.dtype, x.strides, x.indirect) for x in kernel.accesses])
        key = kernel.shape, layout, frozen(kernel.work), frozenset(totals), slices
        if key not in unit.kernels:
            unit.kernels[key] = self._kernel(kernel, totals, slices)
        name, scratch_bytes = unit.kernels[key]
        unit.scratch_bytes = max(unit.scratch_bytes, self.plan.scratch_bytes + scratch_bytes)
        scratch = self._scratch(caller, thread) + self.plan.scratch_bytes
        caller.call(name, [*[pointer.address for pointer in (*addresses, scratch)], later])

    def _kernel(self, kernel: Kernel, totals: set[int], slices: int) -> tuple[str, int]:
        """A function of each access's address, scratch memory, and whether the slice is later."""
        code = self.unit.function(*[ADDRESS] * (len(kernel.accesses) + 1), BOOL)
        *addresses, memory, later = code.parameters
        pointers = [
            Pointer(p, x.buffer.dtype) for p, x in zip(addresses, kernel.accesses, strict=True)
        ]
        target, scratch = self.unit.target, Pointer(memory, pointers[0].dtype)
        if isinstance(kernel, Fusion):
            continuing = dict.fromkeys(totals, later)
            used = emit_with_subtotals(code, kernel, target, pointers, scratch, continuing, slices)
        elif isinstance(kernel, Routine):
            emit_routine(code, kernel, target, pointers)
            used = 0
        else:
            assert isinstance(kernel, Product)
            used = emit_product(code, kernel, target, pointers, scratch, later if totals else None)
        return code.define(inline=self.is_short and kernel.size <= TINY), used
