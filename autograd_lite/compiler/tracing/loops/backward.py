"""The derivative of a loop: a loop in the other direction, which computes each step again.

It starts each step from what the forward loop has stacked. Cotangents go through it with their
masks, so that what was not selected contributes exactly zero, as in eager code.
"""

import itertools
import operator
from collections.abc import Container, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ....core import Node, Selected, Tensor, astensor, backpropagate, wrap
from ....core.cotangents import cleared
from ....core.graph import Graph
from ....core.masks import spread
from ....core.modes import Mode, in_mode
from ....core.operands import blank
from ....core.several import picked
from ....core.tensor import array_of
from ....transforms.stepping import Arrays, LoopObserver, Step, Stepped, Stepper
from ...program.deferring import ROUND
from ...program.nested import Loop
from ...program.operations import Value, pick
from ...program.replay import differentiably
from .history import needed_by_rules, results_of, without_unused

Shape = tuple[int, ...]


class _Packing(NamedTuple):
    """How a cotangent travels through the loop: as its values, and then its mask if it has one."""

    like: Value
    mask: Shape | None  # () if it is selected as a whole or not at all

    def pack(self, g: Any) -> Arrays:
        zeros = np.broadcast_to(np.zeros((), self.like.dtype), self.like.shape)
        values = zeros if g is None else spread(cleared(g), self.like.shape)
        if self.mask is None:
            return [values]
        mask = g.mask if type(g) is Selected else np.bool_(g is not None)
        return [values, spread(mask, self.mask) if self.mask else mask.any()]

    def unpack(self, arrays: Iterator[Any]) -> Any:
        values = next(arrays)
        return values if self.mask is None else Selected(values, mask := next(arrays), True, mask)


Packings = dict[int, _Packing]  # by position among the body's inputs or outputs


def _packed(packings: Packings, cotangents: Any) -> Arrays:
    return [array for i, packing in packings.items() for array in packing.pack(cotangents[i])]


def _unpacked(packings: Packings, arrays: Iterator[Any]) -> dict[int, Any]:
    return {i: packing.unpack(arrays) for i, packing in packings.items()}


def _is_unmasked(g: object) -> bool:
    return g is not None and type(g) is not Selected


def _packings(loop: Loop, g: Sequence[Any], shares: dict[int, Any]) -> list[Packings]:
    """For the carries, the sequences, the whole inputs and the stacks, from one step's `shares`."""
    carried, stacked, summed, seeded = groups = [Packings() for _ in range(4)]
    for i, share in shares.items():
        like = loop.body.inputs[i]
        mask = None if _is_unmasked(share) else like.shape
        if i < loop.carries and mask is None and not _is_unmasked(g[i]):
            mask = () if g[i] is None else like.shape  # which only the start needs
        others = stacked if i < loop.carries + loop.sequences else summed
        (carried if i < loop.carries else others)[i] = _Packing(like, mask)
    for i, stack in enumerate(loop.results):
        if i >= loop.carries and g[i] is not None:
            seeded[i] = _Packing(stack, None if _is_unmasked(g[i]) else stack.shape)
    return groups


def pull_back(
    g: Sequence[Any], results: Any, inputs: Any, wanted: list[bool], nested: Loop, common: int
) -> list[Any]:
    loop, body, count = nested, nested.body, nested.carries
    _, sequences, constants = loop.split(inputs)
    _, row_inputs, whole_inputs = loop.split(body.inputs)
    known = dict(zip(body.outputs[count:], results[count:], strict=True))
    known = {x: stack for x, stack in known.items() if x.data is None and x not in whole_inputs}
    known |= zip(row_inputs, sequences, strict=True)
    step_back = _StepBack(loop, wanted, known, on_tensors=isinstance(results[0], Tensor))
    history = {x: stack for x, stack in known.items() if x in step_back.needed}
    whole = {x: y for x, y in zip(whole_inputs, constants, strict=True) if x in step_back.needed}

    # A trial on the last step shows which cotangents need masks.
    last = array_of(results[1]) - 1 if loop.stops else 0 if loop.reverse else loop.length - 1
    trial = step_back.trial({x: _row(array_of(y), last) for x, y in history.items()} | whole, g)
    carried, stacked, summed, seeded = _packings(loop, g, trial)

    def step(carry: Arrays, rows: Arrays) -> Stepped:
        """It carries the cotangents of the carries, and the running totals for the whole inputs."""
        flat = iter(carry)
        seeds = _unpacked(carried, flat) | _unpacked(seeded, iter(rows[len(history) :]))
        shares = step_back(dict(zip(history, rows, strict=False)) | whole, seeds)
        totals = [total + x for total, x in zip(flat, _packed(summed, shares), strict=True)]
        return [*_packed(carried, shares), *totals], _packed(stacked, shares)

    start = [*_packed(carried, g), *_packed(summed, dict.fromkeys(summed))]
    rows = [*history.values(), *_packed(seeded, g)]
    if step_back.on_tensors:
        start = list(map(astensor, start))
    if loop.stops:
        carry, stacks = _count_down(step, start, rows, results[1], loop.length)
    else:
        carry, stacks = Stepper(step, start, rows, loop.length, not loop.reverse).run()
    flat = iter(carry)
    shares = _unpacked(carried, flat) | _unpacked(summed, flat) | _unpacked(stacked, iter(stacks))
    return [shares.get(i) if needed else None for i, needed in enumerate(wanted)]


def _row(stack: Any, step: Any) -> Any:
    """A row that no step wrote holds anything, which could overflow or be a bad index.

    So a sample that took no step reads the first row, which is written if any sample took one.
    """
    row = stack[step * (step >= 0)]
    return row * (step >= 0) if stack.dtype.kind in "iu" else row


def _count_down(step: Step, start: Arrays, rows: Arrays, steps: Any, most: int) -> Stepped:
    """A loop over the first few `rows`, last to first, where their number is a value."""
    tables = [astensor(table) if isinstance(steps, Tensor) else table for table in rows]

    def counting(carry: Arrays, _: Arrays) -> Stepped:
        left = carry[1] - 1
        return [left > 0, left, *step(carry[2:], [_row(table, left) for table in tables])[0]], []

    most += -most % ROUND  # so that it can go in rounds
    return Stepper(counting, [steps > 0, steps, *start], [], most, stops=True).run()[0][2:], []


class _OneStepOnly(LoopObserver):
    """Takes one step of a backward loop, which is enough for the shapes of its results."""

    def loop(self, stepper: Stepper) -> Stepped:
        if stepper.function is not None:
            return super().loop(stepper)
        carry, row = stepper.step(stepper.carry, [rows[0] for rows in stepper.sequences])
        return carry, [np.broadcast_to(x, (stepper.length, *x.shape)) for x in row]


def _gets_gradient(value: Value, flowing: set[Value]) -> bool:
    return not flowing.isdisjoint(itertools.compress(value.args, value.flows))


class _StepBack:
    """Pulls the cotangents of one step's outputs back to its inputs.

    It makes that step's graph by hand, and computes only the values that are `needed` by the rules.
    """

    def __init__(
        self, loop: Loop, wanted: list[bool], known: Container[Value], on_tensors: bool
    ) -> None:
        body = self._body = without_unused(loop.body)
        self.on_tensors = on_tensors
        flowing = loop.dependents(wanted, loop.carries, _gets_gradient)
        self._positions = [i for i, value in enumerate(body.inputs) if value in flowing]
        self._differentiated = [value for value in body.operations if value in flowing]
        self.needed = needed_by_rules(body, self._differentiated, known.__contains__)

    def _recomputed(self, given: dict[Value, Any]) -> dict[Value, Any]:
        values = {x: astensor(y).copy() if self.on_tensors else y for x, y in given.items()}
        for value in self._body.operations:
            for arg in value.args:
                if self.on_tensors and isinstance(arg.data, np.ndarray) and arg not in values:
                    values[arg] = astensor(arg.data)
            if value in self.needed and value not in values:
                with np.errstate(all="ignore"):  # the forward loop has given its warnings
                    operands = [values.get(x, x.data) for x in value.args]
                    values[value] = differentiably(value, operands)
        return values

    def __call__(self, given: dict[Value, Any], seeds: dict[int, Any]) -> dict[int, Any]:
        body, several, values = self._body, results_of(self._body), self._recomputed(given)

        def saved(value: Value, flows: bool = True) -> Any:
            if value.parts:
                return tuple(map(saved, several[value]))
            if value not in values:
                return self._saved(blank(value) if value.data is None else value.data)
            return self._saved(values[value], flows)

        targets = {i: Node() for i in self._positions}
        nodes: dict[Value, Node | None] = {body.inputs[i]: node for i, node in targets.items()}
        for target in targets.values():
            target.wants_mask = True
        for value in self._differentiated:
            pairs = list(zip(value.args, value.flows, strict=True))
            parents = [nodes.get(arg) if flows else None for arg, flows in pairs]
            if value.primitive is pick:
                nodes[value] = picked(parents[0], value.params["position"])
            else:
                inputs = list(itertools.starmap(saved, pairs))
                nodes[value] = Node(value.primitive, inputs, value.params, parents, saved(value))
        roots = [(node, g) for i, g in seeds.items() if (node := nodes.get(body.outputs[i]))]
        as_tensors = operator.attrgetter("result", "inputs") if self.on_tensors else None
        graph = Graph([node for node, _ in roots])
        found = backpropagate(graph, roots, set(targets.values()), True, as_tensors)
        return {i: found.get(node) for i, node in targets.items()}

    def _saved(self, value: Any, flows: bool = True) -> Any:
        """As a rule gets it: a Tensor of its own, an ndarray, or a Python number."""
        if isinstance(value, Tensor):
            return wrap(value._array, value._node if flows else None)
        return self._private(value) if hasattr(value, "dtype") else value

    def trial(self, given: dict[Value, Any], g: Sequence[Any]) -> dict[int, Any]:
        """The shares from one step, which nobody observes. Their values mean nothing."""

        def seed(cotangent: Any, like: Value) -> Any:
            zeros, mask = np.zeros(like.shape, like.dtype), np.ones(like.shape, bool)
            zeros, mask = self._private(zeros), self._private(mask)
            return zeros if _is_unmasked(cotangent) else Selected(zeros, mask, True, mask)

        with in_mode(Mode(False, (_OneStepOnly(),))), np.errstate(all="ignore"):
            given = {x: self._private(array_of(y)) for x, y in given.items()}
            outputs = self._body.outputs
            return self(given, {i: seed(x, outputs[i]) for i, x in enumerate(g) if x is not None})

    def _private(self, array: Any) -> Any:
        return wrap(np.asarray(array)) if self.on_tensors else np.asarray(array)
