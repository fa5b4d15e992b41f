"""Lets gradients flow through a compiled call that is part of an eager graph.

The call keeps only its inputs. Backward computes the rest again, and is itself compiled.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from ..core import Primitive, Tensor
from ..transforms import vjp
from .program import Program, Replay, Value


def _differentiably(value: Value, args: list[Any]) -> Any:
    assert value.primitive is not None
    flows = value.flows or [False] * len(args)
    args = [
        arg.detach() if isinstance(arg, Tensor) and arg.requires_grad and not flow else arg
        for arg, flow in zip(args, flows, strict=True)
    ]
    return value.primitive(*args, **value.params)


def as_primitive(
    program: Program, given: Sequence[Value], output: Value, jit: Callable[..., Any]
) -> tuple[Primitive, list[Value], set[Value]]:
    """A primitive for `output`, its inputs among the `given` values, and what gets a gradient."""
    known = set(given)
    operations = [value for value in program.operations if value not in known]
    operations = Program([], operations, []).needed_for([output]).operations
    used = {output, *(arg for value in operations for arg in value.args)}
    inputs = [value for value in dict.fromkeys(given) if value in used]
    flowing = {output}
    for value in reversed(operations):
        flowing.update(itertools.compress(value.args, value.flows if value in flowing else ()))
    replay = Replay(Program(inputs, operations, [output]))

    @jit
    def pull_back(g: Any, wanted: tuple[int, ...], *arrays: Any) -> Any:
        def compute(*chosen: Any) -> Any:
            merged = {**dict(enumerate(arrays)), **dict(zip(wanted, chosen, strict=True))}
            return replay(list(merged.values()), _differentiably)[0]

        return vjp(compute, *[arrays[position] for position in wanted])[1](g)

    def joint(g: Any, result: Any, arrays: Any, wanted: list[bool]) -> list[Any]:
        positions = tuple([position for position, needed in enumerate(wanted) if needed])
        shares = dict(zip(positions, pull_back(g, positions, *arrays), strict=True))
        return [shares.get(position) for position in range(len(arrays))]

    return Primitive("jit", lambda *arrays: replay(arrays)[0], joint=joint), inputs, flowing
