"""Runs a loop as one operation, whose program is one recorded step."""

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from .... import random
from ....core import Snapshot, Tensor, astensor, current_mode, observing, to_plain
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
from ....transforms.trace import array_of, is_plain
from ...program.nested import Loop
from ...program.operations import Program
from ..disguise import disguised
from ..origins import calling_line, unwatched
from ..recorder import Recorder, Refusal
from .batched import draws_out_of_step
from .body import Body, Example, needs_gradient, record_body, values_of
from .history import history_of
from .operation import loop_operation

StateWatcher = Callable[[Callable[..., Any]], Callable[[], str | None]]
"""For a function, gives another that names what has changed in its reach since then."""

_HISTORY_BYTES = 2**26  # set aside for a while loop's carries, before it is known to need more


class LoopRecorder(Recorder, LoopObserver):
    def __init__(self, watch_state: StateWatcher, careful: bool = False) -> None:
        super().__init__(careful)
        self._watch_state = watch_state
        self.unrolled: list[tuple[str, str]] = []  # where a loop was recorded step by step, and why

    def loop(self, stepper: Stepper) -> Results:
        start, reads, unrolled = len(self.operations), len(self.reads), len(self.unrolled)

        def forget(kept: list[Tensor]) -> None:
            for batcher in reversed(batchers()):
                kept = [*kept, *map(batcher.twin, filter(batcher.varies, kept))]
            trial = Program([], self.operations[start:], [])
            self.operations[start:] = trial.needed_for(map(self.value_of, kept)).operations
            del self.reads[reads:], self.unrolled[unrolled:]

        return capture(stepper, self._watch_state, forget, self.risks.careful, self.unrolled)


class _Trial(UpdateWatcher):
    """The first real steps of a loop. A step is `idle` if a loop inside it has taken none.

    Such a step shows nothing of the inner body, so it cannot be the `example` for the recording.
    """

    def __init__(self, stepper: Stepper) -> None:
        self.before, self._before_example = Snapshot(), Snapshot()
        super().__init__(self.before)
        self.real = replace(stepper, step=self._step).for_each_sample()
        self.example: Example | None = None
        self.changes: list[Callable[[], str | None]] = []
        self.idle, self._examples = False, 0
        self._stepper, self._is_running = stepper, False
        self._updated: dict[int, Tensor] = {}

    def accessed(self, tensor: Tensor, what: str) -> None:
        super().accessed(tensor, what)
        self._updated[id(tensor)] = tensor

    @contextmanager
    def at_example(self) -> Iterator[None]:
        """In here, tensors are as they were when that step began."""
        now = Snapshot()
        for tensor in self._updated.values():
            with suppress(RuntimeError):  # it was made inside vmap, and ended with that
                now.add(tensor)
        self._before_example.restore()
        try:
            yield
        finally:
            now.restore()

    def run(self, watch_state: StateWatcher) -> None:
        outer = [x for x in current_mode().observers if isinstance(x, _Trial)]
        starts = not self._stepper.stops or array_of(self._stepper.carry[0]).any()
        self._is_running = True
        with untaped(), observing(self):
            while self._examples < 2 and self.real.goes_on():
                if len(self.changes) == self._examples:
                    self.changes.append(_watching(self._stepper.function, watch_state))
                self.real.advance()
        self._is_running = False
        if outer and not (starts and self.example):
            outer[-1].idle = True

    def _step(self, carry: list[Any], rows: list[Any]) -> Results:
        if not self._is_running:
            return self._stepper.step(carry, rows)
        self.idle, given, before = False, values_of([*carry, *rows]), Snapshot()
        with observing(UpdateWatcher(before)):
            carry, row = self._stepper.step(carry, rows)
        if not self.idle:
            self.example, self._before_example = Example(given, values_of([*carry, *row])), before
            self._examples += 1
        return carry, row


def capture(
    stepper: Stepper,
    watch_state: StateWatcher,
    forget: Callable[[list[Tensor]], None] = lambda kept: None,
    careful: bool = False,
    unrolled: list[tuple[str, str]] | None = None,
    type_tests: Callable[[], list[tuple[dict[str, Any], str]]] = list,
) -> Results:
    """Run the loop as one operation, or else step by step, with the reason in `unrolled`.

    A user's function first takes two real steps, which show whether it changes anything in Python,
    and what the recorded step has to give. Then those are undone, and `forget` drops their
    operations but for those behind some tensors.
    """
    starts, trial = list(map(copied, stepper.carry)), _Trial(stepper)

    def step_by_step(rest: Stepper, why: str) -> Results:
        if unrolled is not None:
            unrolled.append((calling_line(), why))
        return rest.finish()

    if stepper.function is not None:
        trial.run(watch_state)
        if not trial.real.rows or stepper.length <= 2:
            return trial.real.finish()
    try:
        body = _recorded(stepper, starts, trial, type_tests, watch_state, careful)
    except (Refusal, Exception) as error:  # the real steps will raise it, if it is no fault of ours
        body, why = None, str(error) if isinstance(error, Refusal) else f"its body raised {error!r}"
    if body is None:
        return step_by_step(trial.real, why)
    trial.before.restore()
    forget([x for x in (*starts, *body.whole) if isinstance(x, Tensor)])
    likes = [np.zeros((), value.dtype) for value in body.carries]
    try:
        return _run(stepper, body, list(map(typed, starts, likes)))
    except (ValueError, FloatingPointError) as error:  # Python may go on, or has to warn
        again = replace(stepper, carry=starts, rows=[]).for_each_sample()
        return step_by_step(again, f"a step met {error!r}")


def _recorded(
    stepper: Stepper,
    starts: list[Any],
    trial: _Trial,
    type_tests: Callable[[], list[tuple[dict[str, Any], str]]],
    watch_state: StateWatcher,
    careful: bool,
) -> Body:
    if trial.changes and not trial.example:
        raise Refusal("a while_loop inside it never took a step")
    _refuse_changes(trial.changes[-1:])
    later = trial.real.carry[len(trial.real.carry) - len(starts) :]
    new_recorder = functools.partial(LoopRecorder, watch_state, careful)
    hidden = unwatched() if trial.changes else nullcontext()
    with hidden, trial.at_example(), disguised(type_tests()):
        body = record_body(stepper, starts, later, trial.example, new_recorder)
    _refuse_changes(trial.changes)
    for batcher in batchers():
        if any(x is not random.current_state() or batcher.varies(x) for x in body.state):
            raise Refusal("each sample of vmap may have a state of its own")
        if any(body.flows) and draws_out_of_step(body.program, stepper.stops):
            raise Refusal("under vmap, it draws in a while_loop within a while_loop")
    return body


def _refuse_changes(changes: list[Callable[[], str | None]]) -> None:
    for changed in changes:
        if subject := changed():
            raise Refusal(f"its body may change Python state ({subject})")


def _watching(function: Any, watch_state: StateWatcher) -> Callable[[], str | None]:
    """What cannot be examined, such as a generator, counts as changed."""
    try:
        return watch_state(function)
    except (Refusal, Exception) as error:
        why = str(error)
        return lambda: f"it cannot be examined: {why}"


def _run(stepper: Stepper, body: Body, starts: list[Any]) -> Results:
    program, count = body.program, len(starts)
    whole = [*body.whole, *[starts[i] for i in body.unchanged]]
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


def _delivered(result: Any, plain: bool) -> Any:
    if not plain:
        return astensor(result)
    if not is_plain(result):
        return to_plain(result)
    return result if result.ndim else result[()]
