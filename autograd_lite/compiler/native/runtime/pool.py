"""Emits the pool of native threads, which spin briefly between jobs and then sleep.

A job has a fixed number of parts, so results do not depend on timing. Each worker is offered
one, and the caller takes back any that is still unclaimed when it has done its own. So a worker
that is asleep, waiting for a core or lost in a fork delays nothing. A caller that finds the pool
taken by another, or is quicker `alone`, does all the parts itself.
"""

import os

from ..emit.builder import (
    ADDRESS,
    BOOL,
    BYTE,
    INDEX,
    INT,
    Function,
    Module,
    Pointer,
    Variable,
    Vector,
)
from ..emit.flags import raise_flags, take_flags
from ..emit.plans import RUN_ON_THREADS
from ..machine import Target
from ..threads import MOST_THREADS

SLOTS = "autograd_lite_slots"
SLOTS_BYTES = MOST_THREADS * 128
_WORDS = 16  # in each worker's slot, which has two cache lines to itself
_STATE, _JOB, _FRAME, _PART, _ASLEEP, _BELL, _FLAGS = range(7)
_IDLE, _OFFERED, _CLAIMED = range(3)
_SPINS_PER_YIELD = 64
_SPINS_BEFORE_SLEEP = 256 * _SPINS_PER_YIELD  # about half a millisecond
_FOREVER = 2**62


def emit_pool(module: Module, target: Target) -> None:
    module.symbols[SLOTS] = f"@{SLOTS} = global [{SLOTS_BYTES} x i8] zeroinitializer, align 128"
    worker = _emit_worker(module, target)
    code = module.function(ADDRESS, ADDRESS, INDEX, BOOL)
    job, frame, parts, alone = code.parameters
    owner = Pointer(code.symbol(SLOTS), ADDRESS) + _STATE  # the first slot has no worker
    with code.exit() as leave:
        with code.when(~alone):
            leave(_exchange(owner, _CLAIMED).equal(_IDLE))
        with code.loop(parts) as part:
            code.call(job, [frame, code.index(part)])
        code.ret()
    with code.loop(parts, 1) as part:
        slot = Pointer(code.symbol(SLOTS), ADDRESS) + part * _WORDS
        with code.when((slot + _BELL).load().equal(0)):
            _start_worker(code, slot, code.index(part), worker)
        (slot + _JOB).store(job)
        (slot + _FRAME).store(frame)
        _exchange(slot + _STATE, _OFFERED)
        with (
            code.when(_read(slot + _ASLEEP).equal(1)),
            code.when(_exchange(slot + _ASLEEP, 0).equal(1)),
        ):
            code.call("PyThread_release_lock", [(slot + _BELL).load()])
    code.call(job, [frame, code.index(0)])
    wait = _emit_wait(module, target)
    with code.loop(parts, 1) as part:
        slot = Pointer(code.symbol(SLOTS), ADDRESS) + part * _WORDS
        with code.when(_claim(slot + _STATE, _IDLE)):
            code.call(job, [frame, code.index(part)])
        code.call(wait, [slot.address])
        flags = (slot + _FLAGS).to(INT)
        with code.when(flags.load().not_equal(0)):  # the worker's errors count as the caller's
            raise_flags(code, flags.load())
            flags.store(code.constant(0, INT))
    _exchange(owner, _IDLE)
    code.define(RUN_ON_THREADS)


def _start_worker(code: Function, slot: Pointer, part: Vector, worker: str) -> None:
    """Python's own locks and threads are portable, and need no interpreter lock."""
    bell = code.call("PyThread_allocate_lock", [], ADDRESS)
    with code.when(bell.not_equal(0)):
        code.call("PyThread_acquire_lock", [bell, code.constant(1, INT)], INT)
        (slot + _BELL).store(bell)
        (slot + _PART).store(part)
        code.call("PyThread_start_new_thread", [code.symbol(worker), slot.address], INDEX)


def _emit_worker(module: Module, target: Target) -> str:
    code = module.function(ADDRESS)
    slot, spins = Pointer(code.parameters[0], ADDRESS), Variable(code.index(0))
    take_flags(code, target)  # a new thread inherits them
    with code.loop(_FOREVER):
        with (
            code.when(_read(slot + _STATE).equal(_OFFERED)),
            code.when(_claim(slot + _STATE, _CLAIMED)),
        ):
            code.call(
                (slot + _JOB).load(), [(slot + _FRAME).load(), (slot + _PART).to(INDEX).load()]
            )
            (slot + _FLAGS).to(INT).store(take_flags(code, target))
            _exchange(slot + _STATE, _IDLE)
            spins.set(code.index(0))
        spins.set(spins.get() + 1)
        _relax(code, spins.get(), target)
        with code.when(spins.get() > _SPINS_BEFORE_SLEEP):
            _exchange(slot + _ASLEEP, 1)
            code.call("PyThread_acquire_lock", [(slot + _BELL).load(), code.constant(1, INT)], INT)
            spins.set(code.index(0))
    return code.define()


def _emit_wait(module: Module, target: Target) -> str:
    code = module.function(ADDRESS)
    with code.loop(_FOREVER, 1) as spins:
        with code.when(_read(Pointer(code.parameters[0], ADDRESS) + _STATE).equal(_IDLE)):
            code.ret()
        _relax(code, code.index(spins), target)
    return code.define()


def _relax(code: Function, spins: Vector, target: Target) -> None:
    """Spin politely: any other thread that wants this core gets it within microseconds."""
    if target.triple.startswith("x86"):
        code.call("llvm.x86.sse2.pause", [])
    with code.when((spins % _SPINS_PER_YIELD).equal(0)):
        code.call("SwitchToThread" if os.name == "nt" else "sched_yield", [], INT)


def _read(word: Pointer) -> Vector:
    return word.address.code.value(f"load atomic i64, {word.address} acquire, align 8", INDEX)


def _exchange(word: Pointer, value: int) -> Vector:
    return word.address.code.value(f"atomicrmw xchg {word.address}, i64 {value} seq_cst", INDEX)


def _claim(state: Pointer, new: int) -> Vector:
    """Whether the part was on offer, in which case it no longer is."""
    code = state.address.code
    pair = code.value(f"cmpxchg {state.address}, i64 {_OFFERED}, i64 {new} seq_cst seq_cst", BYTE)
    return code.value(f"extractvalue {{i64, i1}} {pair.name}, 1", BOOL)
