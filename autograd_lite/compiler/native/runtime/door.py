"""The door from Python into compiled code: a built-in function that unpacks arrays natively.

`function(count, *arrays)` runs a program `count` times and returns None. If an array is not just
what the program needs, it returns that array's position, having done nothing. If a step fails
a check or meets an error, it returns a negative number, for `stop_of`. A call that overwrites
arrays keeps the interpreter lock, so to other threads it is atomic. A long one that only reads
gives the lock up. It holds references to what it reads, so no update can be made there in place.
"""

import ctypes
import functools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ....core import ownership
from ...program.operations import Array, DType
from .. import machine
from ..arrays import ALIGNMENT
from ..emit.builder import (
    ADDRESS,
    BOOL,
    BYTE,
    INDEX,
    INT,
    Function,
    Module,
    Pointer,
    Size,
    Variable,
    Vector,
)
from ..emit.plans import RUN_ON_THREADS
from .pool import SLOTS, SLOTS_BYTES, emit_pool

# Byte offsets in PyObject and PyArrayObject, and flag bits; all part of their stable interfaces.
_REFERENCES, _TYPE, _DATA, _NDIM, _SHAPE, _BASE, _DTYPE, _FLAGS = 0, 8, 16, 24, 32, 48, 56, 64
_KIND, _BYTE_ORDER, _ITEMSIZE = 24, 26, 40  # in PyArray_Descr
_SWAPPED = ord(">" if sys.byteorder == "little" else "<")
_CONTIGUOUS, _OWNS_DATA, _ALIGNED = 0x1, 0x4, 0x100
_FASTCALL = 0x80
_RUN, _ARENA, _ARENA_BYTES, _LONG, _COUNT, _NDARRAY, _NONE, _ARGUMENTS = range(8)  # of a table
_LONG_CYCLES = 1e6  # a shorter call would spend too much of its time getting the lock back
_NEVER = 2**62
_OUTCOMES = 32  # more than a program can return
_Thing = TypeVar("_Thing")

_new_built_in = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


class Argument(NamedTuple):
    """What the table says about each array."""

    kind: int  # the dtype's letter
    itemsize: int
    size: int
    step: int  # the bytes from one step's row to the next, or 0 if every step gets the whole array
    exclusive: int  # whether it will be overwritten, so that nobody else may be holding it
    misalignment: int  # address bits that must be zero


class _Table(np.ndarray[Any, Any]):
    keeps: object  # whatever the addresses in the table point to


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("code", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def bind(
    library: machine.Library,
    arena: Array,
    arguments: Sequence[Argument],
    cycles: float | None,
) -> Callable[..., int | None]:
    """`cycles` is about how long one step takes, or None if every call must keep the lock."""
    long = _NEVER if cycles is None else int(_LONG_CYCLES / cycles)
    header = [library.address("run"), arena.ctypes.data, arena.nbytes, long]
    header += [len(arguments), id(np.ndarray), id(None)]
    return _built_in("enter", [header, *arguments], (library, arena))


def stop_of(status: int) -> tuple[int, int, bool]:
    """The step that stopped a call, the errors that it met, and whether it ran to its end."""
    step, outcome = divmod(~status, _OUTCOMES)
    return step, outcome >> 1, bool(outcome & 1)


def bind_comparison(
    words: Sequence[Sequence[int]], entries: Sequence[Sequence[int]], keeps: object
) -> Callable[[], bool]:
    """Whether each (address, word) and each dict's (address, position, key, value) still hold.

    A key of 0 stands for the dict's end, and a value of 0 for any value.
    """
    return _built_in("compare", [[len(words), len(entries)], *words, *entries], keeps)


def _built_in(name: str, rows: Sequence[Sequence[int]], keeps: object) -> Callable[..., Any]:
    table = np.array([word for row in rows for word in row], np.int64).view(_Table)
    table.keeps = keeps
    with machine.lock:
        return _new_built_in(ctypes.addressof(_definition(name)), table, None)  # type: ignore[no-any-return]


def _forever(thing: _Thing) -> _Thing:
    """Never freed, since workers still run native code while Python exits."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


def _load(name: str) -> machine.Library:
    module, target = Module(), machine.host()
    PARTS[name](module, target)
    return _forever(machine.Library(machine.compile_object(str(module), target)))


@functools.cache
def _definition(name: str) -> _MethodDefinition:
    return _forever(_MethodDefinition(b"compiled", _load(name).address(name), _FASTCALL, None))


@functools.cache
def start_pool() -> None:
    """Call this, with the lock held, before loading a program that runs on several threads."""
    library = _load(RUN_ON_THREADS)
    library.publish(RUN_ON_THREADS)
    if hasattr(os, "register_at_fork"):  # a child has no workers, and starts its own
        forget = functools.partial(ctypes.memset, library.address(SLOTS), 0, SLOTS_BYTES)
        os.register_at_fork(after_in_child=forget)


def _emit_compare(module: Module, _: machine.Target) -> None:
    code = module.function(ADDRESS, ADDRESS, INDEX)
    table = Pointer(_field(code.parameters[0], _DATA, ADDRESS), INDEX)
    words, entries = table.load(), (table + 1).load()

    def answer(truth: bool) -> None:
        code.ret(code.call("PyBool_FromLong", [code.index(truth)], ADDRESS))

    with code.when(words > 0), code.loop(words) as number:
        row = table + 2 + number * 2
        with code.when(_field(row.to(ADDRESS).load(), 0, INDEX).not_equal((row + 1).load())):
            answer(False)
    cursor = Pointer(code.allocate("i64", 3), INDEX)  # the position, the key and the value
    with code.when(entries > 0), code.loop(entries) as number:
        row = table + 2 + words * 2 + number * 4
        cursor.store((row + 1).load())
        found = code.call(
            "PyDict_Next", [row.to(ADDRESS).load(), *[(cursor + i).address for i in range(3)]], INT
        )
        key = found.equal(0).select(code.index(0), (cursor + 1).load()).equal((row + 2).load())
        value = (row + 3).load()
        with code.when(~(key & (value.equal(0) | value.equal((cursor + 2).load())))):
            answer(False)
    answer(True)
    code.define("compare")


def _emit_enter(module: Module, _: machine.Target) -> None:
    code = module.function(ADDRESS, ADDRESS, INDEX)
    table = Pointer(_field(code.parameters[0], _DATA, ADDRESS), INDEX)
    objects, count = Pointer(code.parameters[1], ADDRESS), (table + _COUNT).load()
    steps = code.call("PyLong_AsSsize_t", [objects.load()], INDEX)
    frame = Pointer(code.value(f"alloca ptr, {count + 1}", ADDRESS), ADDRESS)

    def argument(position: Size) -> Any:
        row = table + _ARGUMENTS + position * len(Argument._fields)
        return Argument._make((row + word).load() for word in range(len(Argument._fields)))

    def give(status: Vector) -> None:
        code.ret(code.call("PyLong_FromSsize_t", [status], ADDRESS))

    accepts = _emit_accepts(module)
    with code.when(count > 0), code.loop(count) as position:
        array = (objects + 1 + position).load()
        with code.when(
            ~code.call(
                accepts, [array, (table + _NDARRAY).load(), steps, *argument(position)], BOOL
            )
        ):
            give(code.index(position))
        (frame + 1 + position).store(_field(array, _DATA, ADDRESS))
    failure = Variable(code.index(0))
    with (
        _arena(table, steps > (table + _LONG).load()) as arena,
        code.exit() as leave,
        code.when(steps > 0),
        code.loop(steps) as step,
    ):
        frame.store(arena)
        outcome = code.call((table + _RUN).to(ADDRESS).load(), [frame.address], INT).astype(INDEX)
        failed = outcome.not_equal(1)
        failure.set(failed.select(~(code.index(step) * _OUTCOMES + outcome), 0))
        leave(failed)
        with code.when((count > 0) & (step + 1 < steps)), code.loop(count) as position:
            slot = frame + 1 + position
            slot.store((Pointer(slot.load(), BYTE) + argument(position).step).address)
    with code.when(failure.get() < 0):
        give(failure.get())
    none = (table + _NONE).to(ADDRESS).load()
    code.call("Py_IncRef", [none])
    code.ret(none)
    code.define("enter")


@contextmanager
def _arena(table: Pointer, is_long: Vector) -> Iterator[Vector]:
    """Working memory for a call, which runs without the interpreter lock if it is long.

    Programs share their arenas. While a long call is using one, other calls get their own.
    """
    code = table.address.code
    code.module.symbols["in_use"] = "@in_use = internal global i8 0"  # the lock protects it
    in_use = Pointer(code.symbol("in_use"), BOOL)
    was_in_use, arena = in_use.load(), Variable((table + _ARENA).to(ADDRESS).load())
    own, thread = (Variable(code.constant(0, ADDRESS)) for _ in range(2))
    with code.when(was_in_use):
        size = (table + _ARENA_BYTES).load() + ALIGNMENT
        own.set(code.call("PyMem_RawMalloc", [size], ADDRESS))
        with code.when(own.get().equal(0)):
            code.ret(code.call("PyErr_NoMemory", [], ADDRESS))
        gap = -code.value(f"ptrtoint {own.get()} to i64", INDEX) & ALIGNMENT - 1
        arena.set((Pointer(own.get(), BYTE) + gap).address)
    with code.when(is_long):
        in_use.store(is_long)
        thread.set(code.call("PyEval_SaveThread", [], ADDRESS))
    yield arena.get()
    with code.when(is_long):
        code.call("PyEval_RestoreThread", [thread.get()])
        with code.when(~was_in_use):
            in_use.store(was_in_use)
    with code.when(was_in_use):
        code.call("PyMem_RawFree", [own.get()])


def _field(thing: Vector, offset: int, dtype: DType) -> Vector:
    return (Pointer(thing, BYTE) + offset).to(dtype).load()


def _emit_accepts(module: Module) -> str:
    code: Function = module.function(ADDRESS, *[INDEX] * (2 + len(Argument._fields)))
    array, ndarray, steps, kind, itemsize, size, step, exclusive, misalignment = code.parameters

    def require(condition: Vector) -> None:
        with code.when(~condition):
            code.ret(code.constant(False, BOOL))

    require(_field(array, _TYPE, INDEX).equal(ndarray))
    flags = _field(array, _FLAGS, INT)
    require((flags & (_CONTIGUOUS | _ALIGNED)).equal(_CONTIGUOUS | _ALIGNED))
    dtype = _field(array, _DTYPE, ADDRESS)
    require(_field(dtype, _KIND, BYTE).astype(INDEX).equal(kind))
    require(_field(dtype, _ITEMSIZE, INDEX).equal(itemsize))
    require(_field(dtype, _BYTE_ORDER, BYTE).not_equal(_SWAPPED))
    require((_field(array, _DATA, INDEX) & misalignment).equal(0))
    elements, ndim = Variable(code.index(1)), _field(array, _NDIM, INT).astype(INDEX)
    with code.when(ndim > 0), code.loop(ndim) as axis:
        elements.set(
            elements.get() * (Pointer(_field(array, _SHAPE, ADDRESS), INDEX) + axis).load()
        )
    require(elements.get().equal(step.equal(0).select(size, size * steps)))
    own_count, base_count = ownership.NATIVE_COUNTS or (0, 0)
    with code.when(exclusive.equal(1)):  # as `ownership.is_private`
        require(_field(array, _REFERENCES, INT).equal(own_count))
        with code.when((flags & _OWNS_DATA).equal(0)):
            base = _field(array, _BASE, ADDRESS)
            require(base.not_equal(0))
            require(_field(base, _TYPE, INDEX).equal(ndarray))
            require(
                _field(base, _REFERENCES, INT).equal(base_count)
                & (_field(base, _FLAGS, INT) & _OWNS_DATA).not_equal(0)
            )
    code.ret(code.constant(True, BOOL))
    return code.define(inline=True)


PARTS = {"enter": _emit_enter, "compare": _emit_compare, RUN_ON_THREADS: emit_pool}
"""Each is compiled when it is first needed."""
