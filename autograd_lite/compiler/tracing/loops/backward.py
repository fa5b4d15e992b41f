"""The derivative of a loop: a loop in the other direction, which computes each step again.

It starts each step from the carries that the forward loop has stacked. Cotangents go through it
with their masks, so that what was not selected contributes exactly zero, as in eager code.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ....core import (
    Node,
    Selected,
    Tensor,
    astensor,
    backpropagate,
    enable_grad,
    is_grad_enabled,
    wrap,
)
from ....core.cotangents import cleared
from ....core.graph import Graph
from ....core.masks import spread
from ....core.modes import Mode, switched
from ....core.tensor import saved_constants, saved_tensors
from ....transforms.stepping import Results, Step, Stepper
from ....transforms.trace import array_of
from ...program.nested import Loop
from ...program.operations import Value
from ...program.replay import Replay, differentiably

Shape = tuple[int, ...]


class _Form(NamedTuple):
    """How a cotangent travels through the loop: as its values, and then its mask if it has one."""

    like: Any
    mask: Shape | None

    def flat(self, g: Any) -> list[Any]:
        zeros = np.broadcast_to(np.zeros((), self.like.dtype), self.like.shape)
        values = zeros if g is None else spread(cleared(g), self.like.shape)
        if self.mask is None:
            return [values]
        mask = g.mask if type(g) is Selected else np.bool_(g is not None)
        return [values, spread(mask, self.mask) if self.mask else mask.any()]

    def take(self, flat: Iterator[Any]) -> Any:
        values = next(flat)
        return values if self.mask is None else Selected(values, mask := next(flat), True, mask)


def _flat(forms: dict[int, _Form], cotangents: Any) -> list[Any]:
    return [array for i, form in forms.items() for array in form.flat(cotangents[i])]


def _taken(forms: dict[int, _Form], flat: Iterator[Any]) -> dict[int, Any]:
    return {i: form.take(flat) for i, form in forms.items()}


def _is_whole(g: Any) -> bool:
    return g is not None and type(g) is not Selected


def pull_back(
    g: Sequence[Any], results: Any, inputs: Any, wanted: list[bool], nested: Loop, common: int
) -> list[Any]:
    loop, body, count = nested, nested.body, nested.carries
    _, sequences, constants = loop.split(inputs)
    history = list(results[len(results) - count :])
    step_back = _StepBack(loop, wanted, on_tensors=isinstance(results[0], Tensor))

    # A trial on the last step shows which cotangents need masks.
    last = max(int(array_of(results[1])) - 1, 0) if loop.stops else 0 if loop.reverse else -1
    trial = step_back.trial([*history, *sequences], last, constants, g)
    forms = {
        i: _Form(body.inputs[i], None if _is_whole(x) else body.inputs[i].shape)
        for i, x in trial.items()
    }
    carried = {i: form for i, form in forms.items() if i < count}
    for i, form in carried.items():
        if form.mask is None and not _is_whole(g[i]):
            carried[i] = form._replace(mask=() if g[i] is None else form.like.shape)
    summed = {i: form for i, form in forms.items() if i >= count + loop.sequences}
    stacked = {i: form for i, form in forms.items() if i not in carried and i not in summed}
    seeded = {
        i: _Form(y, None if _is_whole(g[i]) else y.shape)
        for i, y in enumerate(loop.results)
        if i >= count and g[i] is not None
    }

    def step(carry: list[Any], rows: list[Any]) -> Results:
        flat, saved = iter(carry), count + loop.sequences
        seeds = _taken(carried, flat) | _taken(seeded, iter(rows[saved:]))
        shares = step_back([*rows[:saved], *constants], seeds)
        totals = [total + share for total, share in zip(flat, _flat(summed, shares), strict=True)]
        return [*_flat(carried, shares), *totals], _flat(stacked, shares)

    start = [*_flat(carried, g), *_flat(summed, dict.fromkeys(summed))]
    rows = [*history, *sequences, *_flat(seeded, g)]
    if step_back.on_tensors:
        start = list(map(astensor, start))
    if loop.stops:
        carry, stacks = _count_down(step, start, rows, results[1], loop.length)
    else:
        carry, stacks = Stepper(step, start, rows, loop.length, not loop.reverse).run()
    flat = iter(carry)
    shares = _taken(carried, flat) | _taken(summed, flat) | _taken(stacked, iter(stacks))
    return [shares.get(i) if needed else None for i, needed in enumerate(wanted)]


def _count_down(step: Step, start: list[Any], rows: list[Any], steps: Any, most: int) -> Results:
    """A loop over the first few `rows`, last to first, where their number is a value."""
    tables = [astensor(table) if isinstance(steps, Tensor) else table for table in rows]

    def counting(carry: list[Any], _: list[Any]) -> Results:
        left = carry[1] - 1
        return [left > 0, left, *step(carry[2:], [table[left] for table in tables])[0]], []

    return Stepper(counting, [steps > 0, steps, *start], [], most, stops=True).run()[0][2:], []


class _StepBack:
    """Computes one step, and pulls the cotangents of its outputs back to its inputs."""

    def __init__(self, loop: Loop, wanted: list[bool], on_tensors: bool) -> None:
        self.on_tensors, self._loop, body = on_tensors, loop, loop.body
        self._replay = Replay(body.needed_for(body.outputs))
        flowing = {value for value, needed in zip(body.inputs, wanted, strict=True) if needed}
        while True:
            for value in body.operations:
                if any(
                    flows and arg in flowing
                    for arg, flows in zip(value.args, value.flows, strict=False)
                ):
                    flowing.add(value)
            more = {body.inputs[i] for i in range(loop.carries) if body.outputs[i] in flowing}
            if more <= flowing:
                break
            flowing |= more
        self._positions = [i for i, value in enumerate(body.inputs) if value in flowing]

    def __call__(self, given: Sequence[Any], seeds: dict[int, Any]) -> dict[int, Any]:
        in_graph = is_grad_enabled() and any(isinstance(x, Tensor) and x._node for x in given)
        operands = [astensor(x) if self.on_tensors else wrap(np.asarray(x)) for x in given]
        targets: dict[int, Node] = {}
        with enable_grad():
            operands = [x.copy() if in_graph else x.detach() for x in operands]
            for i in self._positions:
                targets[i] = operands[i]._node = operands[i]._node or Node()
                targets[i].wants_mask = True
            outputs = self._replay(operands, differentiably)
        roots = [
            (outputs[i]._node, g) for i, g in seeds.items() if getattr(outputs[i], "_node", None)
        ]
        graph = Graph([node for node, _ in roots], min(node.time for node in targets.values()))
        as_tensors = saved_tensors if in_graph else saved_constants if self.on_tensors else None
        found = backpropagate(graph, roots, set(targets.values()), True, as_tensors)
        return {i: found.get(node) for i, node in targets.items()}

    def trial(
        self, stacks: list[Any], row: int, constants: list[Any], g: Sequence[Any]
    ) -> dict[int, Any]:
        """The shares from one step, which nobody observes."""

        def seed(cotangent: Any, like: Value) -> Any:
            ones, mask = (
                self._private(np.zeros(like.shape, like.dtype)),
                self._private(np.ones(like.shape, bool)),
            )
            return ones if _is_whole(cotangent) else Selected(ones, mask, True, mask)

        with switched(Mode(False, ())), np.errstate(all="ignore"):
            given = [*[array_of(stack)[row] for stack in stacks], *map(array_of, constants)]
            outputs = self._loop.body.outputs
            seeds = {i: seed(x, outputs[i]) for i, x in enumerate(g) if x is not None}
            return self(list(map(self._private, given)), seeds)

    def _private(self, array: Any) -> Any:
        return wrap(np.asarray(array)) if self.on_tensors else array
