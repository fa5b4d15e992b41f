"""The primitive for a loop. Its last few carries are `common` to all the samples of a `vmap`."""

import contextlib
import itertools
from typing import Any

import numpy as np

from .... import random
from ....core import Family, Primitive, masks
from ....ops.families import Batch, whole
from ....transforms.batching import run_batched
from ....transforms.stepping import Results, Step, Stepper, keeping_finished
from ...native.support import why_not_native
from ...program.errors import OVERFLOW, Watched
from ...program.nested import Loop, nested_in, with_results
from ...program.operations import Program, Value
from ...program.replay import Replay, differentiably
from ...program.simplify import simplify
from ...program.vocabulary import may_raise
from ..origins import unwatched
from .backward import pull_back

_LONGEST_REPLAYED = 200  # steps; compiling an operation takes as long as running it so many times


def _forward(*arrays: Any, nested: Loop, common: int) -> tuple[Any, ...]:
    """While a call is being recorded, a long loop is compiled by itself.

    If NumPy may have to warn, this raises like a failed check, and then Python takes the steps.
    """
    warned: Any = {error: "raise" for error, action in np.geterr().items() if action == "warn"}
    arrays = tuple(map(np.asarray, arrays))
    inputs = [Value(array.shape, array.dtype) for array in arrays]
    operations = with_results(nested, inputs, nested.results)
    with unwatched():
        program = simplify(Program(inputs, operations, operations[1:]))
        if _steps(nested) > _LONGEST_REPLAYED and not why_not_native(program):
            from ...native import function  # late, because LLVM is slow to import

            if function.is_all_native(program):
                watched = Watched(late=OVERFLOW * ("over" in warned))
                with contextlib.suppress(ValueError, FloatingPointError):  # the replay explains it
                    return tuple(
                        function.NativeFunction(program, {}, set(), arrays, watched)(*arrays)
                    )
        with np.errstate(all="ignore", **warned):
            return tuple(Replay(program)(arrays))


def _steps(loop: Loop) -> int:
    inner = [x for x in map(nested_in, loop.body.operations) if isinstance(x, Loop)]
    return loop.length * max(map(_steps, inner), default=1)


def _batch(_: Primitive, args: list[Any], size: int, nested: Loop, common: int) -> list[Any]:
    """The loop whose body is the batched body."""
    varies = _varying_carries(nested, [type(arg) is Batch for arg in args], common)
    starts, sequences, constants = nested.split(args)
    body = nested.body
    replay = Replay(body.needed_for([*body.outputs, *filter(may_raise, body.operations)]))

    def step_one(carry: list[Any], others: list[Any]) -> Results:
        with np.errstate(all="ignore"):  # the body has its checks
            outputs = replay([*carry, *others], differentiably)
        return outputs[: nested.carries], outputs[nested.carries :]

    step: Step = step_one
    own = nested.carries - common
    if nested.stops and varies[0]:
        step = keeping_finished(step_one, own)
        starts, varies = [*starts[:own], *starts], [*varies[:own], *varies]

    def step_all(carry: list[Any], rows: list[Any]) -> Results:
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
    return [*carry[:own], *carry[len(carry) - common :], *stacks]


def _padded(stack: Any, like: Value, size: int) -> Any:
    """A loop that stops, and that Python has run, has rows only for the steps that it took."""
    missing = like.shape[0] - (0 if stack is None else len(stack))
    zeros = np.zeros((missing, size, *like.shape[1:]), like.dtype)
    return zeros if stack is None else np.concatenate([stack, zeros]) if missing else stack


def _varying_carries(loop: Loop, given: list[bool], common: int) -> list[bool]:
    """Which carries may differ between samples, after any number of steps."""
    inputs, own = loop.body.inputs, loop.carries - common
    varying = loop.dependents(
        given, own, lambda x, found: _draws(x) or not found.isdisjoint(x.args)
    )
    uneven = loop.stops and inputs[0] in varying
    return [i < own and (uneven or inputs[i] in varying) for i in range(loop.carries)]


def _draws(value: Value) -> bool:
    if isinstance(loop := nested_in(value), Loop):
        return any(map(_draws, loop.body.operations))
    return value.primitive is not None and value.primitive.family is random.DRAWING


loop_operation = Primitive(
    "loop", _forward, joint=pull_back, family=Family(_batch, masks.by_the_rules)
)
