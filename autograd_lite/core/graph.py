"""The graph that the forward pass leaves behind, and the backward pass over it."""

import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from contextvars import copy_context
from operator import attrgetter
from typing import Any

import numpy as np

from .cotangents import Part, Selected, add, add_parts, cleared, fitted
from .modes import current_mode, notify

_clock = itertools.count()
_age, _wants_mask = attrgetter("time"), attrgetter("wants_mask")


class Node:
    """How one value was made: `result = primitive(*inputs, **params)`. A leaf has no primitive.

    Inputs and result are plain arrays that nobody changes. `parents` has the node of each input,
    or None where no gradient is wanted.
    """

    __slots__ = ("holder", "inputs", "params", "parents", "primitive", "result", "time", "wants_mask")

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
        # A mask matters to an elementwise rule, which may compute 0 * inf, and on the way to one.
        self.wants_mask: bool = primitive is not None and (
            primitive.elementwise or (primitive.moves and any(map(_wants_mask, filter(None, parents))))
        )

    def free(self) -> None:
        self.inputs = self.result = None
        self.parents = ()


def topological_order(roots: Iterable[Node], since: int = 0) -> list[Node]:
    """All that `roots` depend on, inputs first: a node is always younger than its parents."""
    order = list(set(roots))
    found = {None, *order}
    for node in order:  # which grows meanwhile
        for parent in node.parents:
            if parent not in found and parent.time >= since:  # type: ignore[union-attr]
                found.add(parent)
                order.append(parent)  # type: ignore[arg-type]
    order.sort(key=_age)
    return order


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
    parts: dict[Node, list[Part]] = {}
    for node, seed in seeds:
        if type(seed) is Selected:
            seed = Selected(seed.cotangent, seed.mask, True) if node.wants_mask else seed.cotangent
        totals[node] = add(totals[node], seed) if node in totals else seed

    found, quiet = {}, None
    while order:
        node = order.pop()  # every use of this value came later, so its total is complete
        total = totals.pop(node, None)
        if node in parts:
            total = add_parts(total, parts.pop(node), node.wants_mask)
        if total is not None and (node.holder is not None if targets is None else node in targets):
            found[node] = cleared(total)
            if relevant.isdisjoint(node.parents):
                total = None
        if node.primitive is None:
            continue
        if type(total) is Selected:
            if quiet is None:  # unselected elements may well overflow
                with np.errstate(all="ignore"):
                    quiet = copy_context()
            quiet.run(_send_to_parents, node, total, relevant, totals, parts, wrap)
        elif total is not None:
            _send_to_parents(node, total, relevant, totals, parts, wrap)
        if not retain_graph:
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
    relevant: set[Node],
    totals: dict[Node, Any],
    parts: dict[Node, list[Part]],
    wrap: Callable[[Any, Node | None], Any] | None,
) -> None:
    """One step of the chain rule: add to the total of each relevant parent."""
    if node.result is None:  # dropped by `checkpoint`
        node.inputs.recompute(node)
    primitive, inputs, mask, shares = node.primitive, node.inputs, None, None
    if type(cotangent) is Selected:
        mask = cotangent.mask
        mixes = primitive.moves or primitive.composite  # its rule may combine elements
        cotangent = cleared(cotangent) if mixes else cotangent.cotangent
    if wrap is not None or primitive.joint is not None or (mask is not None and primitive.moves):
        shares, mask = _all_shares(node, cotangent, mask, relevant, wrap)

    for position, parent in enumerate(node.parents):
        if parent not in relevant:
            continue
        if shares is not None:
            share = shares[position]
        else:
            rule = primitive.rules[position] if position < len(primitive.rules) else None
            share = rule and rule(cotangent, node.result, *inputs, **node.params)
        if share is None:
            continue
        if type(share) is Part:
            parts.setdefault(parent, []).append(share)
            continue
        if mask is not None:
            own = type(share) is Selected
            share = Selected(share.cotangent, share.mask & mask) if own else Selected(share, mask)
        value = inputs[position]
        if type(share) is Selected or share.shape != value.shape or share.dtype is not value.dtype:
            share = fitted(share, value, parent.wants_mask, clear=wrap is not None)
        totals[parent] = add(totals[parent], share) if parent in totals else share
        if shares is not None:
            shares[position] = share
    if wrap is not None and current_mode().observers:
        sent = [s.cotangent if type(s) in (Selected, Part) else s for s in shares or ()]
        notify("pulled_back", node, cotangent, sent)


def _all_shares(
    node: Node, cotangent: Any, mask: Any, relevant: set[Node], wrap: Any
) -> tuple[list[Any], Any]:
    """Each input's share of `cotangent`, and the mask if it has still to be applied to them."""
    inputs, result, primitive = node.inputs, node.result, node.primitive
    if wrap is not None:
        result = wrap(result, node)
        inputs = [
            wrap(value, parent) if type(value) is np.ndarray else value
            for value, parent in zip(inputs, node.parents, strict=True)
        ]
    wanted = list(map(relevant.__contains__, node.parents))
    shares = list(primitive.pull_back(cotangent, result, inputs, wanted, node.params))
    if mask is None or not primitive.moves:
        return shares, mask
    # The mask moves just as the cotangent does.
    for position, moved in enumerate(primitive.pull_back(mask, result, inputs, wanted, node.params)):
        if type(moved) is Part:
            shares[position] = shares[position]._replace(mask=moved.cotangent)
        elif moved is not None:
            shares[position] = Selected(shares[position], moved, True)
    return shares, None
