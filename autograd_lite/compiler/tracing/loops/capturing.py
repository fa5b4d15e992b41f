"""Records one step of a loop as a program, and runs the loop as one operation on that."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .... import random
from ....core import Node, Snapshot, Tensor, astensor, is_grad_enabled, observing, to_plain, wrap
from ....core.modes import Mode, switched
from ....core.views import base_of
from ....transforms.stepping import (
    Results,
    Stepper,
    UpdateWatcher,
    across_samples,
    batchers,
    copied,
    holds_anywhere,
)
from ....transforms.trace import array_of, is_plain
from ...program.nested import Loop
from ...program.operations import Program
from ..recorder import Recorder, Refusal, StateWatcher
from ..stand_in import make_plain
from .operation import loop_operation

Mark = Callable[[], Callable[[list[Tensor]], None]]
"""Gives a function that forgets the operations since then, but for those behind some tensors."""

_HISTORY_BYTES = 2**26  # set aside for a while loop's carries, before it is known to need more


def capture(
    stepper: Stepper, watch_state: StateWatcher, mark: Mark = lambda: lambda _: None
) -> Results:
    """Run the loop as one operation, or step by step if one step cannot stand for the others.

    A user's function first takes two real steps, which show whether it changes anything in Python.
    If not, those are undone.
    """
    starts, real, before = list(map(copied, stepper.carry)), stepper.for_each_sample(), Snapshot()
    forget = mark()
    changes = []
    if stepper.function is not None:
        with observing(UpdateWatcher(before)):
            while len(real.rows) < 2 and real.goes_on():
                changes.append(watch_state(stepper.function))
                real.advance()
        if not real.rows or stepper.length <= 2 or changes[-1]():
            return real.finish()
        starts = list(map(_typed, starts, real.carry))

    body = _traced(stepper, starts, watch_state)
    if body is None or any(changed() for changed in changes):
        return real.finish()
    before.restore()
    forget(body.whole)
    return _run(stepper, starts, body)


def _typed(start: Any, later: Any) -> Any:
    """A Python number takes the dtype that a step has given it."""
    return start if hasattr(start, "dtype") else np.asarray(start, later.dtype)[()]


@dataclass
class _Body:
    """Its carries are the loop's, with the count of steps second if it stops, and then `state`."""

    program: Program
    state: list[Tensor]  # from outside, and updated by the body
    whole: list[Tensor]  # from outside, and only read
    flows: list[bool]  # whether each output but the count has a gradient
    is_plain: bool  # whether no Tensor took part


def _traced(stepper: Stepper, starts: list[Any], watch_state: StateWatcher) -> _Body | None:
    """A carry or some state may get a gradient only in a later step. Then record it again."""
    given = [*starts, *[rows[-1 if stepper.reverse else 0] for rows in stepper.sequences]]
    flowing = {i for i, x in enumerate(given) if _requires_grad(x)}
    flowing_state: list[Tensor] = []
    while True:
        inputs = [_placeholder(x, i in flowing) for i, x in enumerate(given)]
        recorder = Recorder(watch_state)
        for tensor in flowing_state:
            recorder.before.add(tensor)
            tensor._hold(tensor._data, Node())
        try:
            with switched(Mode(is_grad_enabled(), (recorder,))), recorder.muting_warnings():
                body = _one_step(stepper, recorder, inputs)
        except (Refusal, Exception):  # the real steps will raise it, if it is no fault of ours
            return None
        finally:
            recorder.before.restore()
        more = set(itertools.compress(range(len(starts)), body.flows)) - flowing
        state = itertools.compress(body.state, body.flows[len(starts) :])
        more_state = [x for x in state if recorder.externals[id(x)].node is None]
        if not more and not more_state:
            return body
        flowing |= more
        flowing_state += more_state


def _requires_grad(value: Any) -> bool:
    return isinstance(value, Tensor) and value._node is not None and is_grad_enabled()


def _placeholder(value: Any, flows: bool) -> Tensor:
    is_scalar = value._is_scalar if isinstance(value, Tensor) else isinstance(value, np.generic)
    array = np.array(array_of(value), order="C")
    tensor = wrap(array, Node() if flows else None, is_scalar)
    return make_plain(tensor) if is_plain(value) and not flows else tensor


def _one_step(stepper: Stepper, recorder: Recorder, inputs: list[Tensor]) -> _Body:
    count, steps = len(stepper.carry), wrap(np.zeros((), np.int64))
    given = [recorder.external(tensor).value for tensor in inputs]
    recorder.arguments.update(given)
    own = list(map(copied, inputs))  # the body may write to these
    carry, row = stepper.step(own[:count], own[count:])
    carry_in, carry_out = given[:count], list(map(recorder.value_of, carry))
    if stepper.stops:
        carry_in.insert(1, recorder.external(steps).value)
        carry_out.insert(1, recorder.value_of(steps + 1))
    rows_out = list(map(recorder.value_of, row))

    ours = {id(tensor) for tensor in (*inputs, steps)}
    outside = [x for key, x in recorder.externals.items() if key not in ours]
    state = [x for x in outside if x.value_set]
    bases = {id(base_of(x.tensor)) for x in outside if x.tensor._view is not None}
    differentiated = any(map(_requires_grad, [*carry, *row]))
    if (
        recorder.refusal
        or recorder.reads
        or any(x.grad_read or x.grad_set for x in outside)
        or any(id(x.tensor) in bases for x in state)
        or any(x.tensor._is_parameter() and differentiated for x in state)
    ):
        raise Refusal("one step cannot stand for the others")
    whole = [x for x in outside if not x.value_set]
    program = Program(
        [*carry_in, *[x.value for x in state], *given[count:], *[x.value for x in whole]],
        recorder.operations,
        [*carry_out, *[recorder.value_of(x.tensor) for x in state], *rows_out],
    )
    updated = [x.tensor for x in state]
    flows = [
        *map(_requires_grad, carry),
        *[_requires_grad(x) and not x._is_parameter() for x in updated],
    ]
    flows += map(_requires_grad, row)
    plain = all(map(is_plain, [*carry, *row]))
    return _Body(program, updated, [x.tensor for x in whole], flows, plain)


def _run(stepper: Stepper, starts: list[Any], body: _Body) -> Results:
    program, whole, count = body.program, list(body.whole), len(starts)
    stacks = len(program.outputs) - count - stepper.stops - len(body.state)
    if batchers() and any(tensor is random._state for tensor in body.state):
        whole.append(_varying())  # so that vmap batches the loop, and each sample draws afresh
        program.inputs.append(Recorder().external(whole[-1]).value)
    carry = [*starts, *[tensor.copy() for tensor in body.state]]
    remaining = length = stepper.length
    if any(map(_requires_grad, [*carry, *stepper.sequences, *whole])):
        history = program.inputs[: len(carry) + stepper.stops]  # which backward goes through
        program.outputs += history
        if stepper.stops and not stacks:
            size = sum(x.size * x.dtype.itemsize for x in history)
            size *= math.prod(batcher.size for batcher in batchers())
            length = min(length, max(16, _HISTORY_BYTES // size))

    # Only a while loop with a gradient, and with a large max_steps, may take several rounds.
    while True:
        given = [carry[0], np.int64(0), *carry[1:]] if stepper.stops else carry
        loop = Loop(
            program, len(given), len(stepper.sequences), length, stepper.reverse, stepper.stops
        )
        common = stepper.common + len(body.state)
        results = list(
            loop_operation(*given, *stepper.sequences, *whole, nested=loop, common=common)
        )
        if stepper.stops:
            del results[1]
        carry, remaining = results[: len(carry)], remaining - length
        if not remaining or not holds_anywhere(carry[0]):
            break
        length = min(remaining, 2 * length)

    results = [
        result if flows or not _requires_grad(result) else result.detach()
        for result, flows in zip(results, body.flows, strict=False)
    ]
    for tensor, value in zip(body.state, results[count:], strict=False):
        if _requires_grad(value):
            tensor._replace(value)
        else:
            tensor.assign(across_samples(value, lambda same: same[0]))
    del results[count : len(carry)]
    results = [_delivered(result, body.is_plain) for result in results]
    return results[:count], results[count:]


def _varying() -> Tensor:
    before = Snapshot([random._state])
    try:
        return random.uniform()
    finally:
        before.restore()


def _delivered(result: Any, plain: bool) -> Any:
    if not plain:
        return astensor(result)
    return to_plain(result) if not is_plain(result) else result if result.ndim else result[()]
