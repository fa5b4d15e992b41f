"""A loop under `vmap` is a loop whose body is the batched body.

Its last few carries are `common` to all the samples. If it stops at a different step for each, the
other carries come twice (see `keeping_finished`), but for large tables, which would be copied at
each step. A finished sample leaves those as they are by writing back what is there.
"""

import functools
import itertools
from collections import Counter
from typing import Any

import numpy as np

from .... import random
from ....core import Primitive
from ....ops.elementwise import cast
from ....ops.families import Batch, whole
from ....ops.indexing import Place, scatter_add, scatter_set
from ....ops.values import verify
from ....transforms.batching import run_batched
from ....transforms.stepping import Arrays, Step, Stepped, Stepper, keeping_finished
from ...program.nested import Loop, nested_in
from ...program.operations import Program, Value
from ...program.replay import Replay, differentiably
from ...program.vocabulary import may_raise
from ...program.writes import SMALLEST_TABLE, is_addition
from .body import needs_gradient


def batch(_: Primitive, args: list[Any], size: int, nested: Loop, common: int) -> list[Any]:
    # Backward computes a loop again from a stacked state, which comes as one for each sample.
    state = slice(nested.carries - common, nested.carries)
    if Batch in map(type, args[state]):
        if _draws_unevenly(nested):  # then they are all alike: see draws_out_of_step
            args[state] = [x.values[0] if type(x) is Batch else x for x in args[state]]
        else:
            common = 0
    varies = _varying_carries(nested, [type(arg) is Batch for arg in args], common)
    starts, sequences, constants = nested.split(args)
    body, own, uneven = nested.body, nested.carries - common, nested.stops and varies[0]
    replay = Replay(body.needed_for([*body.outputs, *filter(may_raise, body.operations)]))

    tables = {i: some for i in range(own) if uneven and (some := _writes_to(body, i))}
    writes = {write for some in tables.values() for write in some}
    twice = own - len(tables) if uneven else 0
    # The new loop has first the carries that come twice, then the tables, then the common ones.
    order = sorted(range(nested.carries), key=lambda i: (i >= own, i in tables))
    places = np.argsort(order)

    def step_one(carry: Arrays, others: Arrays) -> Stepped:
        apply = functools.partial(_only_if, np.any(carry[0]), writes) if uneven else differentiably
        with np.errstate(all="ignore"):  # the body has its checks
            outputs = replay([*[carry[i] for i in places], *others], apply)
        return [outputs[i] for i in order], outputs[nested.carries :]

    step: Step = keeping_finished(step_one, twice) if uneven else step_one
    starts, varies = ([x[i] for i in (*order[:twice], *order)] for x in (starts, varies))

    def step_all(carry: Arrays, rows: Arrays) -> Stepped:
        given = [Batch(x) if flag else x for x, flag in zip(carry, varies, strict=True)]
        given += [Batch(x) if type(s) is Batch else x for x, s in zip(rows, sequences, strict=True)]
        count = len(carry)
        carry, row = run_batched(
            lambda *x: step([*x[:count]], [*x[count:]]), [*given, *constants], size
        )
        return [x if flag else x[0] for x, flag in zip(carry, varies, strict=True)], row

    carry, stacks = Stepper(
        step_all,
        [whole(x, size) if flag else x for x, flag in zip(starts, varies, strict=True)],
        [x.values.swapaxes(0, 1) if type(x) is Batch else x for x in sequences],
        nested.length,
        nested.reverse,
        nested.stops,
        common,
    ).run()
    carry = [x if flag else whole(x, size) for x, flag in zip(carry, varies, strict=True)]
    stacks = [
        _padded(stack, like, size).swapaxes(0, 1)
        for stack, like in itertools.zip_longest(stacks, nested.results[nested.carries :])
    ]
    del carry[twice : 2 * twice]
    return [*[carry[i] for i in places], *stacks]


def _writes_to(body: Program, carry: int) -> list[Value]:
    """The scatters by which a step changes this carry, if it changes it in no other way."""
    uses = Counter([*body.outputs, *[arg for value in body.operations for arg in value.args]])
    table, writes, flows = body.outputs[carry], [], set()
    while table.primitive is not None and table.size >= SMALLEST_TABLE:
        older = 0  # which operand is the table as it was
        if table.primitive is scatter_set:
            writes.append(table)
        elif is_addition(table):
            older = table.args[0].primitive is scatter_add
            writes.append(table.args[1 - older])
            if writes[-1].primitive is not scatter_add or uses[writes[-1]] > 1:
                return []
        elif table.primitive is not cast:
            return []
        if (table.args[older].shape, table.args[older].dtype) != (table.shape, table.dtype):
            return []
        flows.add(any(table.flows[older : older + 1]))
        table = table.args[older]
    return writes if table is body.inputs[carry] and len(flows) == 1 else []


def _only_if(going: Any, writes: set[Value], value: Value, args: list[Any]) -> Any:
    """An `apply` under which, for a finished sample, checks pass and `writes` change nothing."""
    if value.primitive is verify:
        args[0] = args[0] | ~going
    elif value in writes and value.primitive is scatter_set:
        old = Place(value.params["template"], args[2:], value.shape).read(args[0])
        new = cast(args[1], dtype=value.dtype)
        new = new.detach() if needs_gradient(new) and not any(value.flows[1:]) else new
        return scatter_set(args[0], np.where(going, new, old), *args[2:], **value.params)
    elif value in writes:
        count = len(value.params["templates"])
        args[:count] = [np.where(going, x, np.zeros((), value.dtype)) for x in args[:count]]
    return differentiably(value, args)


def _padded(stack: Any, like: Value, size: int) -> Any:
    """A loop that stops, and that Python has run, has rows only for the steps that it took."""
    missing = like.shape[0] - (0 if stack is None else len(stack))
    zeros = np.zeros((missing, size, *like.shape[1:]), like.dtype)
    return zeros if stack is None else np.concatenate([stack, zeros]) if missing else stack


def _varying_carries(loop: Loop, given: list[bool], common: int) -> list[bool]:
    """Which carries may differ between samples, after any number of steps."""
    inputs, own = loop.body.inputs, loop.carries - common
    varying = loop.dependents(given, own, lambda x, found: not found.isdisjoint(x.args))
    uneven = loop.stops and inputs[0] in varying
    return [i < own and (uneven or inputs[i] in varying) for i in range(loop.carries)]


def draws_out_of_step(body: Program, stops: bool) -> bool:
    """Whether backward, under vmap, could not repeat the draws of a loop with this body.

    What a loop that stops leaves of the generator depends on its slowest sample. In the backward
    pass of another such loop around it, the samples are no longer at the same step.
    """
    return any(
        _draws_unevenly(x) if stops else draws_out_of_step(x.body, x.stops) for x in _loops_in(body)
    )


def _draws_unevenly(loop: Loop) -> bool:
    if loop.stops:
        return any(map(_draws, loop.body.operations))
    return any(map(_draws_unevenly, _loops_in(loop.body)))


def _loops_in(body: Program) -> list[Loop]:
    return [x for x in map(nested_in, body.operations) if isinstance(x, Loop)]


def _draws(value: Value) -> bool:
    if isinstance(loop := nested_in(value), Loop):
        return any(map(_draws, loop.body.operations))
    return value.primitive is random.hashed
