"""Pass: read from a table as early as can be, so that the next write may be made in place.

In `row = table[0]; table[1] = x; use(row)`, the view would keep the old table alive. So a small
part of a table is also copied at once.
"""

from dataclasses import replace

from ...ops.indexing import gather, subscript
from .operations import Program, Value
from .vocabulary import VIEWS, WRITES, copy
from .writes import SMALLEST_TABLE, Bases


def read_first(program: Program) -> Program:
    bases = Bases(program)
    tables = {
        bases[value.args[0]]
        for value in program.operations
        if value.primitive in WRITES and value.size >= SMALLEST_TABLE
    }
    if not tables:
        return program
    copied = {value.args[0] for value in program.operations if value.primitive is copy}
    new: dict[Value, Value] = {}
    times: dict[
        Value, int
    ] = {}  # a read gets that of its last argument, and so comes just after it
    for time, old in enumerate(program.operations):
        value = new[old] = replace(old, args=tuple([new.get(arg, arg) for arg in old.args]))
        table = bases[old.args[0]]
        reads = table in tables and (old.primitive in VIEWS or old.primitive in (gather, copy))
        times[value] = max([times.get(arg, -1) for arg in value.args]) if reads else time
        small_part_of_most = 2 * old.size <= table.size < 2 * old.args[0].size
        if reads and old.primitive is subscript and small_part_of_most and old not in copied:
            new[old] = Value(old.shape, old.dtype, copy, (value,))
            times[new[old]] = times[value]
    operations = sorted(times, key=times.__getitem__)
    return Program(program.inputs, operations, [new.get(v, v) for v in program.outputs])
