"""Pass: drop what nobody needs, also among the carries, sequences and results of a loop.

It changes the operations that it is given, so it is for a pass to use on what it has just made.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from .nested import Loop, nested_in
from .operations import Program, Value, pick
from .writes import read_before_writing


def pruned(program: Program, must_run: Callable[[Value], bool]) -> Program:
    live, operations = set(program.outputs), []
    picks: defaultdict[Value, list[Value]] = defaultdict(list)
    for value in reversed(program.operations):
        if value in live or must_run(value):
            if value.primitive is pick:
                picks[value.args[0]].append(value)
            elif value.params and isinstance(loop := nested_in(value), Loop):
                _prune_loop(value, loop, picks[value], must_run)
            live.update(value.args)
            operations.append(value)
    return read_before_writing(Program(program.inputs, operations[::-1], program.outputs))


def _prune_loop(
    value: Value, loop: Loop, picks: list[Value], must_run: Callable[[Value], bool]
) -> None:
    body, roots = loop.body, list(filter(must_run, loop.body.operations))
    wanted = {part.params["position"] for part in picks} | ({0} if loop.stops else set())
    while True:  # a carry is needed if a needed output depends on it
        outputs = [body.outputs[i] for i in sorted(wanted)]
        needed = body.needed_for([*outputs, *roots])
        used = _used(Program([], needed.operations, outputs))
        more = {i for i in range(loop.carries) if body.inputs[i] in used} - wanted
        if not more:
            break
        wanted |= more

    body = pruned(Program(body.inputs, needed.operations, outputs), must_run)
    used, carries = _used(body), sorted(wanted.intersection(range(loop.carries)))
    others = [i for i in range(loop.carries, len(body.inputs)) if body.inputs[i] in used]
    body.inputs = [body.inputs[i] for i in (*carries, *others)]
    sequences = sum(i < loop.carries + loop.sequences for i in others)
    value.params = {"nested": replace(loop, body=body, carries=len(carries), sequences=sequences)}
    value.parts = tuple([value.parts[i] for i in sorted(wanted)])
    value.args = tuple([value.args[i] for i in (*carries, *others)])
    for part in picks:
        part.params = {"position": sorted(wanted).index(part.params["position"])}


def _used(program: Program) -> set[Value]:
    return {*program.outputs, *[arg for value in program.operations for arg in value.args]}
