"""Runs a loop as one operation, whose program is one recorded step."""

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from .... import random
from ....core import Tensor, astensor, current_mode, observing, to_plain
from ....core.tensor import array_of
from ....ops.values import across_samples, check, holds_anywhere
from ....transforms.recomputing import untaped
from ....transforms.stepping import (
    Arrays,
    LoopObserver,
    Stepped,
    Stepper,
    UndoLog,
    batchers,
    copied,
    is_weak,
    typed,
)
from ....transforms.trace import is_plain
from ...program.nested import Loop
from ...program.operations import Program
from ..disguise import NamedInScope, disguised
from ..origins import calling_line, unwatched
from ..stand_in import real
from ..transcriber import Refusal, Transcriber
from .batched import draws_out_of_step
from .body import Body, Example, needs_gradient, record_body, values_of
from .history import history_of
from .operation import loop_operation

ChangeFinder = Callable[[], str | None]
"""Names a Python value that has changed since the finder was made, if any has."""
StateWatcher = Callable[[object], ChangeFinder]
"""Makes the finder for all that a function can reach."""

_HISTORY_BYTES = 2**26  # set aside for a while loop's carries, before it is known to need more


class LoopTranscriber(Transcriber, LoopObserver):
    """Records a loop as one operation. With `is_one_step` it records the body of another."""

    def __init__(
        self, watch_state: StateWatcher, distrusted: int = 0, is_one_step: bool = False
    ) -> None:
        super().__init__(distrusted)
        self._watch_state, self.risks.is_one_step = watch_state, is_one_step
        self.unrolled: list[tuple[str, str]] = []  # where a loop was recorded step by step, and why

    def loop(self, stepper: Stepper) -> Stepped:
        return capture(stepper, self._watch_state, transcriber=self)

    def bookmark(self) -> Callable[[list[Tensor]], None]:
        """A function that drops what is recorded from now on, but for what some tensors need."""
        start, reads, unrolled = len(self.operations), len(self.reads), len(self.unrolled)

        def drop_since(kept: list[Tensor]) -> None:
            for batcher in reversed(batchers()):
                kept = [*kept, *map(batcher.twin, filter(batcher.varies, kept))]
            since = Program([], self.operations[start:], [])
            self.operations[start:] = since.needed_for(map(self.value_of, kept)).operations
            del self.reads[reads:], self.unrolled[unrolled:]

        return drop_since


def capture(
    stepper: Stepper,
    watch_state: StateWatcher,
    type_tests: Callable[[], list[NamedInScope]] = list,
    transcriber: LoopTranscriber | None = None,
) -> Stepped:
    """Run the loop as one operation, or else step by step.

    The watched run of a call has no `transcriber`. A rehearsal has no `type_tests`, since it has
    disguised them already.
    """

    def step_by_step(rest: Stepper, why: str) -> Stepped:
        if transcriber:
            transcriber.unrolled.append((calling_line(), why))
        return rest.finish()

    drop_trial = transcriber.bookmark() if transcriber else lambda kept: None
    trial = _Trial(stepper, watch_state)
    if stepper.function is not None:  # a loop for backward or vmap has no user's code to try
        trial.take_steps()
        if not trial.real.rows or stepper.length <= 2:
            return trial.real.finish()
    try:
        body = trial.record(type_tests, transcriber.risks.distrusted if transcriber else 0)
    except (Refusal, Exception) as error:  # the real steps will raise it, if it is no fault of ours
        body, why = None, str(error) if isinstance(error, Refusal) else f"its body raised {error!r}"
    if body is None:  # out here, so that an error in the real steps is not chained to that one
        return step_by_step(trial.real, why)

    starts = trial.starts
    trial.before.restore()
    drop_trial([x for x in (*starts, *body.whole) if isinstance(x, Tensor)])
    likes = [np.zeros((), value.dtype) for value in body.carries]
    try:
        if transcriber and stepper.stops and _step_changes_types(starts, body, transcriber):
            check(across_samples(starts[0], np.any), "a while_loop takes no step")
        return _run(stepper, body, list(map(typed, starts, likes)))
    except (ValueError, FloatingPointError) as error:  # Python may go on, or has to warn
        again = replace(stepper, carry=starts, rows=[]).for_each_sample()
        return step_by_step(again, f"a step met {error!r}")


def _step_changes_types(starts: Arrays, body: Body, transcriber: Transcriber) -> bool:
    """If so, a call in which the loop takes no step needs a version of its own.

    From the Python float 1.0, a body in float32 gives a float32, but no step gives a float64. And
    only a step makes a NumPy scalar a Tensor, which does not matter inside another loop's body.
    """
    pairs = zip(starts, body.carries, strict=True)
    if any(is_weak(start) and np.asarray(real(start)).dtype != x.dtype for start, x in pairs):
        return True
    return not (transcriber.risks.is_one_step or body.is_plain) and all(map(is_plain, starts))


class _Trial(UndoLog):
    """The first two real steps of a loop, which are undone if one recorded step can stand for all.

    They show whether the body changes anything in Python, and what the recorded step has to give.
    A step does not count if it is `idle`: a loop inside it took no step, so its body went unseen.
    """

    def __init__(self, stepper: Stepper, watch_state: StateWatcher) -> None:
        super().__init__()
        self.starts = list(map(copied, stepper.carry))
        self.real = replace(stepper, step=self._step).for_each_sample()
        self.idle = False
        self._stepper, self._watch_state = stepper, watch_state
        self._is_running = False
        self._examples: list[tuple[Example, UndoLog]] = []  # each step that counts, and its updates
        self._finders: list[ChangeFinder] = []  # made before each of those

    def take_steps(self) -> None:
        outer = [x for x in current_mode().observers if isinstance(x, _Trial)]
        begins = not self._stepper.stops or array_of(self._stepper.carry[0]).any()
        self._is_running = True
        with untaped(), observing(self):
            while len(self._examples) < 2 and self.real.goes_on():
                if len(self._finders) == len(self._examples):
                    self._finders.append(self._new_finder())
                self.real.advance()
        self._is_running = False
        if outer and not (begins and self._examples):
            outer[-1].idle = True

    def record(self, type_tests: Callable[[], list[NamedInScope]], distrusted: int) -> Body:
        """Raises if one step cannot stand for the others."""
        if self._finders and not self._examples:
            raise Refusal("a while_loop inside it never took a step")
        _refuse_changes(self._finders[-1:])
        later = self.real.carry[len(self.real.carry) - len(self.starts) :]
        new_transcriber = functools.partial(
            LoopTranscriber, self._watch_state, distrusted, is_one_step=True
        )
        hidden = unwatched() if self._finders else nullcontext()  # the real steps were watched
        with hidden, self._last_example() as example, disguised(type_tests()):
            body = record_body(self._stepper, self.starts, later, example, new_transcriber)
        _refuse_changes(self._finders)
        for batcher in batchers():
            if any(x is not random.current_state() or batcher.varies(x) for x in body.state):
                raise Refusal("each sample of vmap may have a state of its own")
            if any(body.flows) and draws_out_of_step(body.program, self._stepper.stops):
                raise Refusal("under vmap, it draws in a while_loop within a while_loop")
        return body

    def _step(self, carry: Arrays, rows: Arrays) -> Stepped:
        if not self._is_running:
            return self._stepper.step(carry, rows)
        self.idle, given, log = False, values_of([*carry, *rows]), UndoLog()
        with observing(log):
            carry, row = self._stepper.step(carry, rows)
        if not self.idle:
            self._examples.append((Example(given, values_of([*carry, *row])), log))
        return carry, row

    def _new_finder(self) -> ChangeFinder:
        """What cannot be examined, such as a generator, counts as changed."""
        try:
            return self._watch_state(self._stepper.function)
        except (Refusal, Exception) as error:
            why = str(error)
            return lambda: f"it cannot be examined: {why}"

    @contextmanager
    def _last_example(self) -> Iterator[Example | None]:
        """In here, tensors are as they were when that step began."""
        example, log = self._examples[-1] if self._examples else (None, UndoLog())
        now = self.after()
        log.before.restore()
        try:
            yield example
        finally:
            now.restore()


def _refuse_changes(finders: list[ChangeFinder]) -> None:
    for find in finders:
        if subject := find():
            raise Refusal(f"its body may change Python state ({subject})")


def _run(stepper: Stepper, body: Body, starts: Arrays) -> Stepped:
    """Apply the loop's operation, and store what it has made of the body's `state`."""
    carry = [x for i, x in enumerate(starts) if i not in body.unchanged]
    carry += [tensor.copy() for tensor in body.state]
    whole = [*body.whole, *[starts[i] for i in body.unchanged]]
    results = _in_rounds(stepper, body.program, carry, whole, stepper.common + len(body.state))
    for i in body.unchanged:
        results.insert(i, starts[i])
    results = [
        result if flows or not needs_gradient(result) else result.detach()
        for result, flows in zip(results, body.flows, strict=False)  # which leaves out the history
    ]
    count = len(starts)
    for tensor, value in zip(body.state, results[count:], strict=False):
        if needs_gradient(value):
            tensor._replace(value)
        else:
            tensor.assign(across_samples(value, lambda same: same[0]))
    del results[count : count + len(body.state)]
    results = [_delivered(result, body.is_plain) for result in results]
    return results[:count], results[count:]


def _in_rounds(
    stepper: Stepper, program: Program, carry: Arrays, whole: Arrays, common: int
) -> Arrays:
    """The last carry and the stacks. Most loops take one round.

    A while loop with a gradient may have a `max_steps` too large to set its history aside for. It
    takes a short round first, and then each one twice as long.
    """
    stops, sequences = stepper.stops, stepper.sequences
    carries = len(carry) + stops
    remaining = length = stepper.length
    if any(map(needs_gradient, [*carry, *sequences, *whole])):
        history = history_of(program, carries, len(sequences))
        if stops and history and len(program.outputs) == carries:
            size = 1 + sum(x.size * x.dtype.itemsize for x in history)
            size *= math.prod(batcher.size for batcher in batchers())
            length = min(length, max(16, _HISTORY_BYTES // size))
        program.outputs += history

    while True:
        given = [*carry, *sequences, *whole]
        if stops:
            given.insert(1, np.int64(0))  # the count of steps
        loop = Loop(program, carries, len(sequences), length, stepper.reverse, stops)
        results = list(loop_operation(*given, nested=loop, common=common))
        if stops:
            del results[1]
        carry, remaining = results[: len(carry)], remaining - length
        if not remaining or not holds_anywhere(carry[0]):
            return results
        length = min(remaining, 2 * length)


def _delivered(result: Any, plain: bool) -> Any:
    if not plain:
        return astensor(result)
    if not is_plain(result):
        return to_plain(result)
    return result if result.ndim else result[()]
