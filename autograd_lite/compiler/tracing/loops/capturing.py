"""Runs a loop as one operation, whose program is one recorded step."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from .... import random
from ....core import Snapshot, Tensor, astensor, observing, to_plain
from ....transforms.recomputing import untaped
from ....transforms.stepping import (
    LoopObserver,
    Results,
    Stepper,
    UpdateWatcher,
    across_samples,
    batchers,
    copied,
    holds_anywhere,
    typed,
)
from ....transforms.trace import is_plain
from ...program.nested import Loop
from ...program.operations import Program, Value
from ..origins import unwatched
from ..recorder import Recorder, Refusal
from .body import Body, needs_gradient, record_body
from .history import history_of
from .operation import loop_operation

StateWatcher = Callable[[Callable[..., Any]], Callable[[], str | None]]
"""For a function, gives another that names what has changed in its reach since then."""

_HISTORY_BYTES = 2**26  # set aside for a while loop's carries, before it is known to need more


class LoopRecorder(Recorder, LoopObserver):
    def __init__(self, watch_state: StateWatcher, careful: bool = False) -> None:
        super().__init__(careful)
        self._watch_state = watch_state

    def loop(self, stepper: Stepper) -> Results:
        start, reads = len(self.operations), len(self.reads)

        def forget(kept: list[Tensor]) -> None:
            for batcher in reversed(batchers()):
                kept = [*kept, *map(batcher.twin, filter(batcher.varies, kept))]
            trial = Program([], self.operations[start:], [])
            self.operations[start:] = trial.needed_for(map(self.value_of, kept)).operations
            del self.reads[reads:]

        return capture(stepper, self._watch_state, forget, self.risks.careful)


def capture(
    stepper: Stepper,
    watch_state: StateWatcher,
    forget: Callable[[list[Tensor]], None] = lambda kept: None,
    careful: bool = False,
) -> Results:
    """Run the loop as one operation, or step by step if one step cannot stand for the others.

    A user's function first takes two real steps, which show whether it changes anything in Python.
    If not, those are undone, and `forget` drops their operations but for those behind some tensors.
    """
    starts, real, before = list(map(copied, stepper.carry)), stepper.for_each_sample(), Snapshot()
    changes = []
    if stepper.function is not None:
        with untaped(), observing(UpdateWatcher(before)):
            while len(real.rows) < 2 and real.goes_on():
                changes.append(_watching(stepper.function, watch_state))
                real.advance()
        if not real.rows or stepper.length <= 2 or changes[-1]():
            return real.finish()

    with unwatched() if changes else nullcontext():
        later = real.carry[len(real.carry) - len(starts) :]
        body = record_body(stepper, starts, later, lambda: LoopRecorder(watch_state, careful))
    if body is None or any(changed() for changed in changes):
        return real.finish()
    if batchers() and any(tensor is not random.current_state() for tensor in body.state):
        return real.finish()  # each sample may have a state of its own
    before.restore()
    forget([x for x in (*starts, *body.whole) if isinstance(x, Tensor)])
    likes = [np.zeros((), value.dtype) for value in body.carries]
    try:
        return _run(stepper, body, list(map(typed, starts, likes)))
    except (ValueError, FloatingPointError):  # Python may go on, or has to warn
        return replace(stepper, carry=starts, rows=[]).for_each_sample().finish()


def _watching(function: Any, watch_state: StateWatcher) -> Callable[[], str | None]:
    """What cannot be examined, such as a generator, counts as changed."""
    try:
        return watch_state(function)
    except (Refusal, Exception):
        return lambda: "something that cannot be examined"


def _run(stepper: Stepper, body: Body, starts: list[Any]) -> Results:
    program, count = body.program, len(starts)
    whole = [*body.whole, *[starts[i] for i in body.unchanged]]
    if batchers() and any(tensor is random.current_state() for tensor in body.state):
        whole.append(_varying())  # so that vmap batches the loop, and each sample draws afresh
        program.inputs.append(Value(whole[-1].shape, whole[-1].dtype))
    carry = [x for i, x in enumerate(starts) if i not in body.unchanged]
    carry += [tensor.copy() for tensor in body.state]
    carries, common = len(carry) + stepper.stops, stepper.common + len(body.state)
    remaining = length = stepper.length
    if any(map(needs_gradient, [*carry, *stepper.sequences, *whole])):
        history = history_of(program, carries, len(stepper.sequences))
        if stepper.stops and history and len(program.outputs) == carries:
            size = 1 + sum(x.size * x.dtype.itemsize for x in history)
            size *= math.prod(batcher.size for batcher in batchers())
            length = min(length, max(16, _HISTORY_BYTES // size))
        program.outputs += history

    # Only a while loop with a gradient, and with a large max_steps, may take several rounds.
    while True:
        given = [*carry, *stepper.sequences, *whole]
        given[1:1] = [np.int64(0)] * stepper.stops  # the count of steps
        loop = Loop(
            program, carries, len(stepper.sequences), length, stepper.reverse, stepper.stops
        )
        results = list(loop_operation(*given, nested=loop, common=common))
        del results[1 : 1 + stepper.stops]
        carry, remaining = results[: len(carry)], remaining - length
        if not remaining or not holds_anywhere(carry[0]):
            break
        length = min(remaining, 2 * length)

    for i in body.unchanged:
        results.insert(i, starts[i])
    results = [
        result if flows or not needs_gradient(result) else result.detach()
        for result, flows in zip(results, body.flows, strict=False)
    ]
    for tensor, value in zip(body.state, results[count:], strict=False):
        if needs_gradient(value):
            tensor._replace(value)
        else:
            tensor.assign(across_samples(value, lambda same: same[0]))
    del results[count : count + len(body.state)]
    results = [_delivered(result, body.is_plain) for result in results]
    return results[:count], results[count:]


def _varying() -> Tensor:
    before = Snapshot([random.current_state()])
    try:
        return random.uniform()
    finally:
        before.restore()


def _delivered(result: Any, plain: bool) -> Any:
    if not plain:
        return astensor(result)
    if not is_plain(result):
        return to_plain(result)
    return result if result.ndim else result[()]
