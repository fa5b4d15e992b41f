"""Finds the writes that may be made in place, so that n writes into a table cost O(n).

A write gives a new table. It may take the old one's memory if nothing will read that again.
"""

from collections.abc import Container

import numpy as np

from ...ops.indexing import gather, scatter_add, scatter_set
from ...ops.shapes import reshape
from ...ops.values import verify
from .operations import Program, Value
from .vocabulary import VIEWS, WRITES, is_understood, ufunc_of

SMALLEST_TABLE = 256  # elements; a smaller one is as quickly copied
_MOST_ADDED_ONTO = 256  # indices; many small terms are better summed before they meet a large one


class Bases(dict[Value, Value]):
    """The value whose memory each one shows: its own, unless it is a view."""

    def __init__(self, program: Program) -> None:
        for value in program.operations:
            if value.primitive in VIEWS:
                self[value] = self[value.args[0]]

    def __missing__(self, value: Value) -> Value:
        return value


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


def in_place_writes(program: Program, spare: Container[Value] = ()) -> dict[Value, Value]:
    """The writes that may be made in place, each with the value whose memory it takes over.

    That is the result of another write, or one of the `spare` inputs.
    """
    writes = [value for value in program.operations if value.primitive in WRITES]
    if not writes:
        return {}
    bases = Bases(program)
    kept = {bases[output] for output in program.outputs}
    last_reader: dict[Value, Value] = {}
    for value in program.operations:
        if value.primitive not in VIEWS:
            read = [bases[arg] for arg in value.args]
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
        if dies and not any(bases[arg] is table for arg in others):
            taken[write] = table
    return taken


def only_read_back(program: Program) -> set[Value]:
    """The writes of which only the written part is ever read, so the rest need not be copied.

    Backward does `zeros.at[index].set(numbers)[index]` to find the last writer to each place.
    """
    writes = {value for value in program.operations if value.primitive is scatter_set}
    for value in program.operations if writes else ():
        table, *index = value.args
        back = value.primitive is gather and value.params == table.params
        writes.difference_update(index if back and tuple(index) == table.args[2:] else value.args)
    return writes.difference(program.outputs)
