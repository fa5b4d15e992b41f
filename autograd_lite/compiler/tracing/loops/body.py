"""Records one step of a loop, out of sight of every other observer, and undoes it."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ....core import Node, Tensor, is_grad_enabled, wrap
from ....core.modes import Mode, in_mode
from ....core.tensor import array_of
from ....core.views import base_of
from ....transforms.stepping import PYTHON_NUMBERS, Stepper, batchers, copied, is_weak, typed
from ....transforms.trace import is_mutable, is_plain
from ...program.operations import Program, Value
from ...program.simplify import uncopied
from ..floating import nearly_equal
from ..numbers import number_stand_in
from ..stand_in import make_plain, real
from ..transcriber import Refusal, Transcriber


@dataclass
class Body:
    """Its program carries the loop's own `carries`, and then `state`.

    If the loop stops, there is one more in the second place, which counts the steps. Carries that
    are `unchanged` are its last inputs instead.
    """

    program: Program
    carries: list[Value]
    unchanged: list[int]
    state: list[Tensor]  # from outside, and updated by the body
    whole: list[Tensor]  # from outside, and only read
    flows: list[bool]  # whether each output but the count has a gradient
    is_plain: bool  # whether no Tensor took part


def needs_gradient(value: Any) -> bool:
    return isinstance(value, Tensor) and value._node is not None and is_grad_enabled()


class Example(NamedTuple):
    """The values of a real step."""

    given: list[Any]  # the carry and the rows
    results: list[Any]


def values_of(things: list[Any]) -> list[Any]:
    """Copies, of which no observer learns."""
    return [np.array(array_of(thing), order="C") for thing in things]


def record_body(
    stepper: Stepper,
    starts: list[Any],
    later: list[Any],
    example: Example | None,
    new_transcriber: Callable[[], Transcriber],
) -> Body:
    """Raises if one step cannot stand for the others. `later` is the carry after any real steps.

    A carry may get its dtype or a gradient only in a later step. Then it records again, with those.
    """
    given = list(map(_retyped, starts, later))
    given += [rows[-1 if stepper.reverse else 0] for rows in stepper.sequences]
    values = example.given if example else values_of(given)
    flowing = {i for i, x in enumerate(given) if needs_gradient(x)}
    flowing_state: list[Tensor] = []
    while True:
        inputs = [_placeholder(x, values[i], i in flowing) for i, x in enumerate(given)]
        transcriber = new_transcriber()
        for tensor in flowing_state:
            transcriber.before.add(tensor)
            tensor._hold(tensor._array, Node())
        try:
            with in_mode(Mode(is_grad_enabled(), (transcriber,))), transcriber.muting_warnings():
                body, carry, row = _one_step(stepper, transcriber, inputs, given)
        finally:
            transcriber.before.restore()

        # What this step has given a gradient or another type to, the next one starts with.
        more = set(itertools.compress(range(len(starts)), body.flows)) - flowing
        state = itertools.compress(body.state, body.flows[len(starts) :])
        more_state = [x for x in state if transcriber.externals[id(x)].node is None]
        retyped = {
            i: new
            for i, new in enumerate(map(_retyped, given, carry))
            if type(new) is not type(given[i])
        }
        if not (more or more_state or retyped):
            break
        given = [retyped.get(i, x) for i, x in enumerate(given)]
        flowing |= more
        flowing_state += more_state

    kinds = [[type(real(x)) for x in some[stepper.stops :]] for some in (starts, carry)]
    if transcriber.asks_types and kinds[0] != kinds[1]:
        raise Refusal("its body asks for a type, and that of the carry changes")
    # Under vmap, what a sample draws may depend on the steps that the others take.
    if example and not (batchers() and body.state):
        got = values_of([*carry, *row])
        wanted = [x.astype(y.dtype) for x, y in zip(example.results, got, strict=True)]
        if not all(map(nearly_equal, wanted, got)):
            raise Refusal("its body gives other results on jit's stand-ins")
    return body


def _retyped(start: Any, later: Any) -> Any:
    """A Python number in the type that a step gives it. This records nothing."""
    if not is_weak(start):
        return start
    if not is_weak(later):
        return later.dtype.type(real(start))
    start, later = real(start), real(later)
    if PYTHON_NUMBERS.index(type(later)) < PYTHON_NUMBERS.index(type(start)):
        raise Refusal("a carried number becomes a narrower one")
    return type(later)(start)


def _placeholder(value: Any, example: Any, flows: bool) -> Tensor:
    """Of the same kind as `value`, with the numbers of `example`."""
    if is_weak(value) and type(value) is not complex:
        return number_stand_in(type(real(value))(example.item()))
    array = example.astype(np.asarray(array_of(value)).dtype)
    tensor = wrap(array, Node() if flows else None, is_scalar=not is_mutable(value))
    return make_plain(tensor) if is_plain(value) and not flows else tensor


def _as_array(value: Any, like: Any = 0) -> Any:
    """A result of the step, in which a Python number is a NumPy one."""
    value = typed(value, like)
    return value if hasattr(value, "dtype") else np.asarray(value)[()]


def _one_step(
    stepper: Stepper, transcriber: Transcriber, inputs: list[Tensor], like: list[Any]
) -> tuple[Body, list[Any], list[Any]]:
    count, steps = len(stepper.carry), wrap(np.zeros((), np.int64))
    given = [transcriber.external(tensor).value for tensor in inputs]
    transcriber.arguments.update(given)
    own = list(map(copied, inputs))  # the body may write to these
    returned, row = stepper.step(own[:count], own[count:])
    carry, row = list(map(_as_array, returned, like)), list(map(_as_array, row))
    news = list(map(transcriber.value_of, carry))
    unchanged = [
        i
        for i in range(stepper.stops, count - stepper.common)
        if uncopied(news[i]) is given[i] and needs_gradient(carry[i]) == needs_gradient(inputs[i])
    ]
    moving = [i for i in range(count) if i not in unchanged]
    carry_in, carry_out = [given[i] for i in moving], [news[i] for i in moving]
    if stepper.stops:
        carry_in.insert(1, transcriber.external(steps).value)
        carry_out.insert(1, transcriber.value_of(steps + 1))
    rows_out = list(map(transcriber.value_of, row))

    ours = {id(tensor) for tensor in (*inputs, steps)}
    outside = [x for key, x in transcriber.externals.items() if key not in ours]
    state, whole = [x for x in outside if x.value_set], [x for x in outside if not x.value_set]
    updated = [x.tensor for x in state]
    viewed = {id(base_of(x.tensor)) for x in outside if x.tensor._view is not None}
    differentiated = any(map(needs_gradient, [*carry, *row]))
    if transcriber.refusal or transcriber.reads:
        raise Refusal(transcriber.refusal or f"its body needs a value: {transcriber.reads[0]}")
    if any(x.grad_read or x.grad_set for x in outside):
        raise Refusal("its body uses .grad")
    if any(id(x) in viewed or (x._is_parameter() and differentiated) for x in updated):
        raise Refusal("its body updates a parameter, or a tensor that has a view")

    program = transcriber.program(
        [*carry_in, *[x.value for x in state], *given[count:], *[x.value for x in whole]],
        [*carry_out, *map(transcriber.value_of, updated), *rows_out],
    )
    program.inputs += [given[i] for i in unchanged]
    carried = program.outputs[: len(carry_out) + len(state)]  # a row may turn out to be unused
    program.operations, _ = transcriber.risks.checked(replace(program, outputs=carried))
    flows = list(map(needs_gradient, carry))
    flows += [needs_gradient(tensor) and not tensor._is_parameter() for tensor in updated]
    flows += map(needs_gradient, row)
    plain = all(map(is_plain, [*carry, *row]))
    read = [x.tensor for x in whole]
    return Body(program, given[:count], unchanged, updated, read, flows, plain), returned, row
