"""Emits the kernels that run programs of their own: a loop, and a table of calls.

Each gets the arena, the address of each of its accesses, and the functions for its programs.
Its last write is a flag, which it leaves false if one of those has failed a check, or at Ctrl-C.
"""

from collections.abc import Sequence

from ...program.nested import Loop
from ..passes.decompose.nested import LONGEST_UNINTERRUPTED, OFFSET_BITS, CallTable
from ..passes.kernels import TINY, NestedKernel
from .builder import ADDRESS, BOOL, BYTE, INDEX, INT, Function, Pointer, Variable, Vector

_CYCLES_BETWEEN_LOOKS = 2**25


def emit_nested(
    code: Function,
    kernel: NestedKernel,
    arena: Vector,
    pointers: list[Pointer],
    functions: list[str],
    cycles: float,
) -> None:
    """`cycles` is about how long a step of a loop takes."""
    *arrays, passed = pointers
    passed.store(code.constant(False, BOOL))
    if isinstance(kernel.nested, Loop):
        _emit_loop(code, kernel, kernel.nested, arena, arrays, functions[0], cycles)
    else:
        assert isinstance(kernel.nested, CallTable)
        _emit_table(code, kernel, kernel.nested, arena, arrays, functions)
    passed.store(code.constant(True, BOOL))


def _array_of(code: Function, addresses: Sequence[Vector]) -> Pointer:
    array = Pointer(code.allocate("ptr", len(addresses)), ADDRESS)
    for position, address in enumerate(addresses):
        (array + position).store(address)
    return array


def _emit_loop(
    code: Function,
    kernel: NestedKernel,
    loop: Loop,
    arena: Vector,
    arrays: list[Pointer],
    body: str,
    cycles: float,
) -> None:
    """The carries are updated where the results are to be, or in registers if they are tiny."""
    first, last = len(kernel.reads), len(kernel.reads) + loop.carries
    results, sizes = arrays[first:last], [x.buffer.size for x in kernel.writes[: loop.carries]]
    carries = list(results)
    for position, (result, size) in enumerate(zip(results, sizes, strict=True)):
        if size <= TINY:
            memory = code.tiny_array(size * result.dtype.itemsize)
            carries[position] = Pointer(memory, result.dtype)
            carries[position].store(result.load(size))

    with code.exit() as leave, code.loop(loop.length) as done:
        if loop.stops:
            going = Variable(code.constant(False, BOOL))
            with code.loop(sizes[0]) as sample:
                going.set(going.get() | (carries[0] + sample).load())
            leave(~going.get())
        if loop.length > LONGEST_UNINTERRUPTED:
            _return_if_interrupted(code, code.index(done), cycles)
        step = code.index(loop.length - 1) - code.index(done) if loop.reverse else done
        rows = [p + step * x.strides[0] for p, x in zip(arrays, kernel.accesses, strict=False)]
        arguments = [pointer.address for pointer in (*carries, *rows[:first], *rows[last:])]
        with code.when(
            code.call(body, [_array_of(code, [arena, *arguments]).address], INT).equal(0)
        ):
            code.ret()

    for carry, result, size in zip(carries, results, sizes, strict=True):
        if carry is not result:
            result.store(carry.load(size))


def _return_if_interrupted(code: Function, step: Vector, cycles: float) -> None:
    """Asking needs the interpreter lock, which may take milliseconds to get, so it is done seldom.

    To ask clears the signal and runs no handler, so it is set again for Python to handle.
    """
    code.module.symbols["work"] = "@work = internal global i64 0"  # the cycles of all loops so far
    with code.when((step & 63).equal(63)):
        more = min(int(64 * cycles), _CYCLES_BETWEEN_LOOKS)
        before = code.value(f"atomicrmw add ptr @work, i64 {more} monotonic", INDEX)
        with code.when((before & _CYCLES_BETWEEN_LOOKS - 1) + more >= _CYCLES_BETWEEN_LOOKS):
            state = code.call("PyGILState_Ensure", [], INT)
            interrupted = code.call("PyOS_InterruptOccurred", [], INT).not_equal(0)
            code.call("PyGILState_Release", [state])
            with code.when(interrupted):
                code.call("PyErr_SetInterrupt", [])
                code.ret()


def _emit_table(
    code: Function,
    kernel: NestedKernel,
    table: CallTable,
    arena: Vector,
    arrays: list[Pointer],
    functions: list[str],
) -> None:
    """Each row of the table says which block to call. Its length depends on that block."""
    bases = _array_of(code, [pointer.address for pointer in arrays])
    counts = [len(p.inputs) + len(p.outputs) - len(overwrites) for p, overwrites in table.blocks]
    callers = [_caller(code, name, count) for name, count in zip(functions, counts, strict=True)]
    choices = _array_of(code, list(map(code.symbol, callers)))
    row = Variable(arrays[len(kernel.reads) - 1].address)
    with code.loop(table.length):
        caller = (choices + Pointer(row.get(), INDEX).load()).load()
        row.set(code.call(caller, [arena, bases.address, row.get()], ADDRESS))
        with code.when(row.get().equal(0)):
            code.ret()


def _caller(outer: Function, block: str, count: int) -> str:
    """A function that runs a block on a row of the table. It returns the next row, or null."""
    code = outer.module.function(ADDRESS, ADDRESS, ADDRESS)
    arena, bases, row = code.parameters
    addresses = []
    for position in range(count):
        entry = (Pointer(row, INDEX) + (1 + position)).load()
        base = (Pointer(bases, ADDRESS) + (entry >> OFFSET_BITS)).load()
        addresses.append((Pointer(base, BYTE) + (entry & (2**OFFSET_BITS - 1))).address)
    passed = code.call(block, [_array_of(code, [arena, *addresses]).address], INT).not_equal(0)
    code.ret(passed.select((Pointer(row, INDEX) + (1 + count)).address, 0))
    return code.define()
