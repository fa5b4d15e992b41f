"""Lets gradients flow through a compiled call that is part of an eager graph.

The call keeps only its inputs. Backward computes the rest again, and is itself compiled.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...core import Family, Primitive, Selected, Tensor, masks, to_plain
from ...core.cotangents import conjugated
from ...transforms import vjp
from ...transforms.trace import is_plain
from ..program.operations import Program, Value
from ..program.replay import Replay, differentiably

_TAKES_MASKS = Family(masks=masks.by_the_rules)


def as_primitive(
    program: Program, given: Sequence[Value], output: Value, jit: Callable[..., Any]
) -> tuple[Primitive, list[Value], set[Value]]:
    """A primitive for `output`, its inputs among the `given`, and the values with a gradient."""
    known = set(given)
    operations = [value for value in program.operations if value not in known]
    operations = Program([], operations, []).needed_for([output]).operations
    used = {output, *(arg for value in operations for arg in value.args)}
    inputs = [value for value in dict.fromkeys(given) if value in used]
    flowing = {output}
    for value in reversed(operations):
        if value in flowing:
            flowing.update(itertools.compress(value.args, value.flows))
    replay = Replay(Program(inputs, operations, [output]))

    @jit
    def pull_back(g: Any, mask: Any, wanted: tuple[int, ...], *arrays: Any) -> Any:
        return _pull_back(replay, g, mask, wanted, arrays)

    def joint(g: Any, result: Any, arrays: Any, wanted: list[bool]) -> list[Any]:
        positions = tuple([position for position, needed in enumerate(wanted) if needed])
        g, mask = (g.cotangent, g.mask) if type(g) is Selected else (g, None)
        shares: list[Any] = [None] * len(arrays)
        found, selections = pull_back(g, mask, positions, *arrays)
        for position, share, kept in zip(positions, found, selections, strict=True):
            shares[position] = share if kept is None else Selected(share, kept, True, kept)
        return shares

    primitive = Primitive(
        "jit", lambda *arrays: replay(arrays)[0], joint=joint, family=_TAKES_MASKS
    )
    return primitive, inputs, flowing


def _pull_back(replay: Replay, g: Any, mask: Any, wanted: tuple[int, ...], arrays: Any) -> Any:
    """The shares of the wanted arrays, and which of their elements were selected, if not all.

    Masks go in and out, so that a `where` on either side of the call shields the other side.
    """
    noted: dict[int, Any] | None = {}

    def note_mask(g: Any, result: Any, inputs: Any, _: Any, position: int) -> list[Any]:
        if noted is not None and type(g) is Selected:
            noted[position] = np.broadcast_to(g.mask, result.shape)
        return [g]

    tap = Primitive(  # it changes nothing, and its rule sees the mask that reaches an input
        "tap", lambda x, position: x, joint=note_mask, family=_TAKES_MASKS, composite=True
    )

    def compute(*chosen: Any) -> Any:
        inputs = list(arrays)
        for position, variable in zip(wanted, chosen, strict=True):
            inputs[position] = tap(variable, position=position)
        with np.errstate(all="ignore"):  # the call itself has given any warnings
            (result,) = replay(inputs, differentiably)
        return result if mask is None else np.where(mask, result, 0)

    pull = vjp(compute, *[arrays[position] for position in wanted])[1]
    shares = list(map(conjugated, pull(conjugated(g))))
    assert noted is not None
    found = [noted.get(position) for position in wanted]
    noted = None  # a higher derivative comes through the tap again, and must leave nothing here
    if is_plain(shares[0]):
        found = [to_plain(x) if isinstance(x, Tensor) else x for x in found]
    return shares, found
