"""Pass: drop what nobody needs, also among the carries, sequences and results of a loop."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from .nested import Loop, nested_in
from .operations import Program, Value, pick


def prune(program: Program, must_run: Callable[[Value], bool]) -> Program:
    """An operation that `must_run`, such as a check, stays although its result is unused."""
    live, operations = set(program.outputs), []
    picks: defaultdict[Value, list[Value]] = defaultdict(list)
    new: dict[Value, Value] = {}
    for value in reversed(program.operations):
        if value in live or must_run(value):
            if value.primitive is pick:
                picks[value.args[0]].append(value)
            elif value.params and isinstance(loop := nested_in(value), Loop):
                new |= _pruned_loop(value, loop, picks[value], must_run)
            live.update(new.get(value, value).args)
            operations.append(value)
    return Program(program.inputs, operations[::-1], program.outputs).substituted(new)


def _pruned_loop(
    value: Value, loop: Loop, picks: list[Value], must_run: Callable[[Value], bool]
) -> dict[Value, Value]:
    """What takes the place of the operation, and of each of its `picks`."""
    body, roots = loop.body, list(filter(must_run, loop.body.operations))
    wanted = {result.params["position"] for result in picks} | ({0} if loop.stops else set())
    while True:  # a carry is needed if a needed output depends on it
        kept = sorted(wanted)
        needed = replace(body, outputs=[body.outputs[i] for i in kept])
        needed = needed.needed_for([*needed.outputs, *roots])
        uses = needed.uses()
        wanted |= {i for i in range(loop.carries) if body.inputs[i] in uses}
        if len(wanted) == len(kept):
            break

    body = prune(needed, must_run)
    uses, carries = body.uses(), [i for i in kept if i < loop.carries]
    others = [i for i in range(loop.carries, len(body.inputs)) if body.inputs[i] in uses]
    body = replace(body, inputs=[body.inputs[i] for i in (*carries, *others)])
    sequences = sum(i < loop.carries + loop.sequences for i in others)
    smaller = replace(
        value,
        args=tuple([value.args[i] for i in (*carries, *others)]),
        params={"nested": replace(loop, body=body, carries=len(carries), sequences=sequences)},
        parts=tuple([value.parts[i] for i in kept]),
    )
    renumbered = {
        x: replace(x, params={"position": kept.index(x.params["position"])}) for x in picks
    }
    return {value: smaller, **renumbered}
