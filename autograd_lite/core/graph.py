"""The graph that the forward pass leaves behind, and the backward pass over it."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from .cotangents import Part, Selected, Total, accumulate, keep, total_of, unbroadcast
from .modes import current_mode, notify

_clock = itertools.count()
_age = attrgetter("time")


class Node:
    """How one value was made: `result = primitive(*inputs, **params)`. A leaf has no primitive.

    Inputs and result are plain arrays that nobody changes. `parents` has the node of each input,
    or None where no gradient is wanted.
    """

    __slots__ = ("holder", "inputs", "params", "parents", "primitive", "result", "time")

    def __init__(
        self,
        primitive: Any = None,
        inputs: Any = (),
        params: Any = None,
        parents: Sequence["Node | None"] = (),
        result: Any = None,
    ) -> None:
        self.primitive = primitive
        self.inputs = inputs  # None once freed: no gradient will pass this way again
        self.params = params
        self.parents = parents
        self.result = result
        self.holder: Any = None  # a weak reference to the Tensor whose .grad this node fills
        self.time = next(_clock)

    def free(self) -> None:
        self.inputs = self.result = None
        self.parents = ()


def topological_order(roots: Iterable[Node], since: int = 0) -> list[Node]:
    """All that `roots` depend on, inputs first: a node is always younger than its parents."""
    found = set(roots)
    stack = list(found)
    while stack:
        for parent in stack.pop().parents:
            if parent is not None and parent not in found and parent.time >= since:
                found.add(parent)
                stack.append(parent)
    return sorted(found, key=_age)


def leads_to_leaf(roots: Iterable[Node], since: int = 0) -> bool:
    """Whether a gradient from `roots` could still reach a leaf, or a node older than `since`."""
    found = set(roots)
    stack = list(found)
    while stack:
        node = stack.pop()
        if node.inputs is not None and (node.primitive is None or node.time < since):
            return True
        for parent in node.parents:
            if parent is not None and parent not in found:
                found.add(parent)
                stack.append(parent)
    return False


def backpropagate(
    seeds: Sequence[tuple[Node, Any]],
    targets: Collection[Node] | None = None,
    *,
    retain_graph: bool = False,
    wrap: Callable[[Any, Node | None], Any] | None = None,
) -> dict[Node, Any]:
    """Apply the chain rule from the `seeds`, each a node and its cotangent, back to `targets`.

    Returns the cotangent of each target that was reached. The default targets are the nodes that
    fill a `.grad`. Rules run on plain arrays, or on Tensors made by `wrap`, in which case the
    backward pass is itself a computation that can be differentiated or compiled.
    """
    order, relevant = _between([node for node, _ in seeds], targets)
    totals: dict[Node, Any] = {}
    for node, seed in seeds:
        if type(seed) is Selected:
            accumulate(totals, node, seed.cotangent, seed.mask if _passes_masks(node) else None)
        else:
            accumulate(totals, node, seed, None)

    found = {}
    while order:
        node = order.pop()  # every use of this value came later, so its total is complete
        cotangent, mask = totals.pop(node, None), None
        if cotangent is not None:
            if type(cotangent) is Total:
                cotangent, mask = cotangent.finish(_passes_masks(node))
            if node.holder is not None if targets is None else node in targets:
                found[node] = cotangent
            if node.primitive is not None:
                wanted = list(map(relevant.__contains__, node.parents))
                if True in wanted:
                    _send_to_parents(node, cotangent, mask, wanted, totals, wrap)
        if not retain_graph and node.primitive is not None:
            node.free()
    return found


def _between(roots: list[Node], targets: Collection[Node] | None) -> tuple[list[Node], set[Node]]:
    """The nodes on a path from a target to a root: in topological order, and as a set."""
    order = []
    reached = set(targets or ())
    for node in topological_order(roots, since=min(map(_age, targets)) if targets else 0):
        if node.inputs is None and node.primitive is not None:
            if targets and node.time < min(map(_age, targets)):
                continue
            raise RuntimeError(
                f"backward has already run through this {node.primitive.name} and freed its "
                "graph. Compute the value again, pass retain_graph=True to the first backward, "
                "or .detach() a value that is carried over from an earlier step."
            )
        if targets is None or not reached.isdisjoint(node.parents) or node in reached:
            reached.add(node)
            order.append(node)
    return order, reached


def _send_to_parents(
    node: Node,
    cotangent: Any,
    mask: Any,
    wanted: list[bool],
    totals: dict[Node, Any],
    wrap: Callable[[Any, Node | None], Any] | None,
) -> None:
    """One step of the chain rule: add to the total of each wanted parent."""
    if node.result is None:  # dropped by `checkpoint`
        node.inputs.recompute(node)
    inputs, result = node.inputs, node.result
    if wrap is not None:
        result = wrap(result, node)
        inputs = [
            wrap(value, parent) if type(value) is np.ndarray else value
            for value, parent in zip(inputs, node.parents, strict=True)
        ]
    if mask is None:
        shares = node.primitive.pull_back(cotangent, result, inputs, wanted, node.params)
    else:
        with np.errstate(all="ignore"):  # unselected elements may well overflow
            shares = list(_masked_shares(node, cotangent, mask, result, inputs, wanted))

    sent: list[Any] = [None] * len(wanted)
    for position, parent in enumerate(node.parents):
        share = shares[position]
        if share is None or parent is None:
            continue
        if type(share) is Part:
            total_of(totals, parent).parts.append(share)
            sent[position] = share.cotangent
            continue
        value, selected = node.inputs[position], None
        if type(share) is Selected:
            if _passes_masks(parent):
                selected = unbroadcast(share.mask, value.shape, np.any)
            share = keep(share.cotangent, share.mask)
        if share.shape != value.shape:
            share = unbroadcast(share, value.shape)
        if share.dtype is not value.dtype and share.dtype != value.dtype:
            share = share.astype(value.dtype)
        accumulate(totals, parent, share, selected)
        sent[position] = share
    if wrap is not None and current_mode().observers:
        notify("pulled_back", node, cotangent, sent)


def _passes_masks(node: Node) -> bool:
    return node.primitive is not None and (node.primitive.elementwise or node.primitive.moves)


def _masked_shares(
    node: Node, cotangent: Any, mask: Any, result: Any, inputs: Any, wanted: list[bool]
) -> Iterator[Any]:
    """Each input's share of `cotangent`, marked with the elements that are still selected."""
    pull_back = node.primitive.pull_back
    shares = pull_back(cotangent, result, inputs, wanted, node.params)
    masks = [mask] * len(shares)
    if node.primitive.moves:  # the mask moves just as the cotangent does
        masks = pull_back(mask, result, inputs, wanted, node.params)
    for share, moved in zip(shares, masks, strict=True):
        if type(share) is Part:
            yield share._replace(mask=moved.cotangent)
        elif type(share) is Selected:
            yield Selected(share.cotangent, share.mask & moved)
        else:
            yield None if share is None else Selected(share, moved)
