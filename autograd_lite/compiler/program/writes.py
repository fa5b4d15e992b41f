"""Pass: let n writes into a table cost O(n), by making each in the memory of the table before it.

That is safe when nothing will read the earlier table again.
"""

from collections.abc import Container
from dataclasses import replace

import numpy as np

from ...ops.indexing import gather, scatter_add, scatter_set, subscript
from ...ops.shapes import reshape
from ...ops.values import verify
from .operations import Program, Value
from .vocabulary import VIEWS, WRITES, copy, is_understood, ufunc_of

SMALLEST_TABLE = 256  # elements; a smaller one is as quickly copied
_MOST_ADDED_ONTO = 256  # indices; many small terms are better summed before they meet a large one


def is_addition(value: Value) -> bool:
    either = value.dtype == bool and ufunc_of(value) in (np.logical_or, np.bitwise_or)
    return either or ufunc_of(value) is np.add


def is_worth_adding_onto(table: Value, scatter: Value) -> bool:
    """Whether `table + scatter`, where that is a `scatter_add`, changes few places of many."""
    count = len(scatter.params["templates"])
    return (
        (table.shape, table.dtype) == (scatter.shape, scatter.dtype)
        and table.size >= max(SMALLEST_TABLE, 2 * sum(x.size for x in scatter.args[:count]))
        and sum(x.size for x in scatter.args[count:]) <= max(_MOST_ADDED_ONTO, table.size // 64)
    )


def read_before_writing(program: Program) -> Program:
    """Take each small part of a table as early as can be, as a copy, so that the table can die."""
    bases = bases_of(program)
    tables = {
        bases.get(value.args[0], value.args[0])
        for value in program.operations
        if value.primitive in WRITES and value.size >= SMALLEST_TABLE
    }
    if not tables:
        return program
    copied = {value.args[0] for value in program.operations if value.primitive is copy}
    new: dict[Value, Value] = {}
    times: dict[Value, int] = {}
    for time, old in enumerate(program.operations):
        value = new[old] = replace(old, args=tuple([new.get(arg, arg) for arg in old.args]))
        table = bases.get(old.args[0], old.args[0])
        reads = table in tables and (old.primitive in VIEWS or old.primitive in (gather, copy))
        times[value] = max([times.get(arg, -1) for arg in value.args]) if reads else time
        shrinks = 2 * old.size <= table.size < 2 * old.args[0].size
        if reads and old.primitive is subscript and shrinks and old not in copied:
            new[old] = Value(old.shape, old.dtype, copy, (value,))
            times[new[old]] = times[value]
    operations = sorted(times, key=times.__getitem__)
    return Program(program.inputs, operations, [new.get(v, v) for v in program.outputs])


def in_place_writes(program: Program, spare: Container[Value] = ()) -> dict[Value, Value]:
    """The writes that may be made in place, each with the value whose memory it takes over.

    That is the result of another write, or one of the `spare` inputs.
    """
    writes = [value for value in program.operations if value.primitive in WRITES]
    if not writes:
        return {}
    bases = bases_of(program)
    kept = {bases.get(output, output) for output in program.outputs}
    last_reader: dict[Value, Value] = {}
    for value in program.operations:
        if value.primitive not in VIEWS:
            read = [bases.get(arg, arg) for arg in value.args]
            last_reader.update(dict.fromkeys(read, value))
            if value.primitive is verify or not is_understood(value):
                kept.update(read)  # its result may be a view of them
    taken = {}
    for write in writes:
        table, *others = write.args
        while table.primitive is reshape:
            table = table.args[0]
        ours = table.primitive in WRITES or table.primitive is scatter_add or table in spare
        dies = ours and table not in kept and last_reader[table] is write
        if dies and not any(bases.get(arg, arg) is table for arg in others):
            taken[write] = table
    return taken


def only_read_back(program: Program) -> set[Value]:
    """The writes of which only the written part is ever read, so the rest need not be copied.

    That is how backward finds the last of several writers to one place.
    """
    writes = {value for value in program.operations if value.primitive is scatter_set}
    for value in program.operations if writes else ():
        first = value.args[0]
        back = value.primitive is gather and value.params == first.params
        writes.difference_update(value.args[back and value.args[1:] == first.args[2:] :])
    return writes.difference(program.outputs)


def bases_of(program: Program) -> dict[Value, Value]:
    """For each view, the value whose memory it shows."""
    bases: dict[Value, Value] = {}
    for value in program.operations:
        if value.primitive in VIEWS:
            bases[value] = bases.get(value.args[0], value.args[0])
    return bases
