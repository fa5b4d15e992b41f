"""The primitive for a loop."""

import contextlib
from typing import Any

import numpy as np

from ....core import Family, Primitive, masks
from ...native.support import why_not_native
from ...policy import LONGEST_REPLAYED
from ...program.nested import Loop, nested_in, with_results
from ...program.operations import Program, Value
from ...program.replay import Replay
from ...program.simplify import simplify
from ..origins import unwatched
from ..risks import FLAGGED
from .backward import pull_back
from .batched import batch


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
        if _steps(nested) > LONGEST_REPLAYED and not why_not_native(program):
            from ...native import function  # late, because LLVM is slow to import

            if function.is_all_native(program):
                watched = FLAGGED * bool(warned)
                with contextlib.suppress(ValueError, FloatingPointError):  # the replay explains it
                    return tuple(
                        function.NativeFunction(program, {}, set(), arrays, watched)(*arrays)
                    )
        with np.errstate(all="ignore", **warned):
            return tuple(Replay(program)(arrays))


def _steps(loop: Loop) -> int:
    inner = [x for x in map(nested_in, loop.body.operations) if isinstance(x, Loop)]
    return loop.length * max(map(_steps, inner), default=1)


loop_operation = Primitive(
    "loop", _forward, joint=pull_back, family=Family(batch, masks.by_the_rules)
)
