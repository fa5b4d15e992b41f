"""What a loop stacks at each step for backward, which computes all else again.

That is the carries whose values a rule needs, and a few small results of much work. One of those is
a row that is read from a carried table, so a table that is only indexed is never stacked.
"""

from collections.abc import Callable, Container, Iterable

from ....ops.elementwise import where
from ....ops.products import matmul
from ....ops.reductions import reduce_sum
from ...program.nested import Loop, nested_in
from ...program.operations import Program, Value, pick
from ...program.vocabulary import VIEWS

_LEAST_WORK = 256  # elements or multiply-adds, for a result to be worth keeping
_LEAST_WORK_PER_ELEMENT = 8
_MOST_KEPT = 4  # times the size of the carries


def history_of(body: Program, carries: int, sequences: int) -> list[Value]:
    body, varying = without_unused(body), set(body.inputs[: carries + sequences])
    for value in body.operations:
        if not varying.isdisjoint(value.args):
            varying.add(value)
    kept, room = [], _MOST_KEPT * sum(x.size for x in body.inputs[:carries])
    stacked = set(body.outputs[carries:])

    def keep_if_worth_it(value: Value) -> bool:
        nonlocal room
        if value in stacked or value.parts or value not in varying:
            return value in stacked
        least = max(_LEAST_WORK, _LEAST_WORK_PER_ELEMENT * value.size)
        if value.size > room or _work(value, varying) < least:
            return False
        kept.append(value)
        room -= value.size
        return True

    differentiated = [x for x in body.operations if any(x.flows)]
    needed = needed_by_rules(body, differentiated, keep_if_worth_it)
    return [x for x in body.inputs[:carries] if x in needed] + kept


def results_of(body: Program) -> dict[Value, list[Value]]:
    """The results of each operation that has several."""
    several: dict[Value, list[Value]] = {value: [] for value in body.operations if value.parts}
    for value in body.operations:
        if value.primitive is pick:
            several[value.args[0]].append(value)
    return several


def without_unused(body: Program) -> Program:
    """An operation that stays keeps all of its results, since its rule gets them all."""
    live = results_of(body.needed_for(body.outputs))
    return body.needed_for([*body.outputs, *[x for x in body.operations if x.args[0] in live]])


def needed_by_rules(
    body: Program, differentiated: Iterable[Value], is_kept: Callable[[Value], bool]
) -> set[Value]:
    """The values that the rules of some operations read, and those that they are computed from."""
    needed: set[Value] = set()
    several = results_of(body)
    for value in differentiated:
        assert value.primitive is not None
        args, results = value.args, several.get(value, [value])
        if isinstance(loop := nested_in(value), Loop):  # of its carries, only the count of steps
            count = results[1:2] if loop.stops else []
            needed.update([*args[loop.carries :], *count, *results[loop.carries :]])
            continue
        if value.primitive.reads_values and value.primitive not in (where, reduce_sum, pick):
            needed.update([*results, *args])
        needed.update(x for x in args if x.dtype.kind in "biu")
    for value in reversed(body.operations):
        if value in needed and not is_kept(value):
            needed.update(value.args)
    return needed


def _work(value: Value, varying: Container[Value]) -> int:
    """To compute it again. For an index, that is the work of keeping or making the whole table."""
    inner = value.expansion or value
    while inner.primitive in VIEWS and value.expansion:
        inner = inner.args[0]
    if inner.primitive is matmul:
        return inner.size * inner.args[0].shape[-1]
    operands = value.args[0].args if value.primitive is pick else value.args
    return max(x.size for x in operands if x in varying)
