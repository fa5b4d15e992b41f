"""The graph that the forward pass leaves behind, and the backward pass over it."""

import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from contextvars import Context, copy_context
from operator import attrgetter
from typing import Any

import numpy as np

from .cotangents import Part, Selected, accumulate, cleared, finished, fitted, unbroadcast
from .modes import current_mode, notify

_clock = itertools.count()
_age = attrgetter("time")


class Node:
    """How one value was made: `result = primitive(*inputs, **params)`. A leaf has no primitive.

    Inputs and result are plain arrays that nobody changes. `parents` has the node of each input,
    or None where no gradient is wanted.
    """

    __slots__ = (
        "holder",
        "inputs",
        "params",
        "parents",
        "primitive",
        "result",
        "time",
        "wants_mask",
    )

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
            primitive.wants_mask or (primitive.moves and _any_wants_mask(parents))
        )

    def free(self) -> None:
        self.inputs = self.result = None
        self.parents = ()


def _any_wants_mask(nodes: Iterable[Node | None]) -> bool:
    for node in nodes:  # noqa: SIM110 (a generator takes twice as long)
        if node is not None and node.wants_mask:
            return True
    return False


class Graph:
    """All that `roots` depend on, back to the time `since`.

    `ends` are where the search stopped: leaves, freed nodes, and the first nodes that are older.
    The graph is `live` unless all of those have been freed.
    """

    __slots__ = ("ends", "live", "nodes")

    def __init__(self, roots: Iterable[Node], since: int = 0) -> None:
        nodes: list[Any] = list(set(roots))
        found, ends, live = {None, *nodes}, [], False
        for node in nodes:  # which grows meanwhile
            if not node.parents or node.time < since:
                ends.append(node)
                live = live or node.inputs is not None
                continue
            for parent in node.parents:
                if parent not in found:
                    found.add(parent)
                    nodes.append(parent)
        self.nodes: list[Node] = nodes
        self.ends: list[Node] = ends
        self.live = live


def leads_to_leaf(roots: Iterable[Node], since: int = 0) -> bool:
    """Whether a gradient from `roots` could still reach a leaf, or a node older than `since`."""
    return Graph(roots, since).live


def topological_order(roots: Iterable[Node], since: int = 0) -> list[Node]:
    """All that `roots` depend on, inputs first: a node is always younger than its parents."""
    roots = set(roots)
    nodes = Graph(roots, since).nodes
    return sorted([node for node in nodes if node.time >= since or node in roots], key=_age)


def backpropagate(
    seeds: Sequence[tuple[Node, Any]],
    targets: Collection[Node] | None = None,
    *,
    retain_graph: bool = False,
    wrap: Callable[[Any, Node | None], Any] | None = None,
    graph: Graph | None = None,
) -> dict[Node, Any]:
    """Apply the chain rule from the `seeds`, each a node and its cotangent, back to `targets`.

    Returns the cotangent of each target that was reached. The default targets are the nodes that
    fill a `.grad`. Rules run on plain arrays, or on Tensors made by `wrap`, in which case the
    backward pass is itself a computation that can be differentiated or compiled. A caller that
    has just searched the `graph` of the seeds may hand it over.
    """
    if graph is None:
        graph = Graph([node for node, _ in seeds], min(map(_age, targets)) if targets else 0)
    order, relevant = _between(graph, targets)
    totals: dict[Node, Any] = {}
    waiting: dict[Node, list[Any]] = {}
    for node, seed in seeds:
        if type(seed) is Selected:
            seed = Selected(seed.cotangent, seed.mask, zeroed=True)
        if node in totals:
            accumulate(totals, waiting, node, seed)
        else:
            totals[node] = seed

    found, quiet = {}, None
    while order:
        node = order.pop()  # every use of this value came later, so its total is complete
        total = totals.pop(node, None)
        if node in waiting:
            total = finished(total, waiting.pop(node), node.wants_mask)
        if (node.holder is not None if targets is None else node in targets) and total is not None:
            found[node] = cleared(total)
            if relevant.isdisjoint(node.parents):
                total = None
        if node.primitive is None:
            continue
        if type(total) is Selected and node.wants_mask:
            quiet = _quiet_context() if quiet is None else quiet
            quiet.run(_send_to_parents, node, total, relevant, totals, waiting, wrap)
        elif total is not None:
            total = cleared(total) if type(total) is Selected else total
            _send_to_parents(node, total, relevant, totals, waiting, wrap)
        if not retain_graph:
            node.free()
    return found


@np.errstate(all="ignore")
def _quiet_context() -> Context:
    """Where masked rules run, since unselected elements may well overflow. It is cheap to enter."""
    return copy_context()


def _between(graph: Graph, targets: Collection[Node] | None) -> tuple[list[Node], set[Node]]:
    """The nodes on a path from a target to a root: in topological order, and as a set."""
    order, strays = graph.nodes, False
    order.sort(key=_age)
    for end in graph.ends:
        freed = end.inputs is None and end.primitive is not None
        if freed and not (targets and end.time < min(map(_age, targets))):
            raise RuntimeError(
                f"backward has already run through this {end.primitive.name} and freed its "
                "graph. Compute the value again, pass retain_graph=True to the first backward, "
                "or .detach() a value that is carried over from an earlier step."
            )
        strays = strays or (targets is not None and end not in targets)
    if not strays:
        return order, set(order)
    reached = set(targets or ())
    for node in order:
        if not reached.isdisjoint(node.parents):
            reached.add(node)
    return list(filter(reached.__contains__, order)), reached


def _send_to_parents(
    node: Node,
    cotangent: Any,
    relevant: set[Node],
    totals: dict[Node, Any],
    waiting: dict[Node, list[Any]],
    wrap: Callable[[Any, Node | None], Any] | None,
) -> None:
    """One step of the chain rule: add to the total of each relevant parent."""
    if node.result is None:  # dropped by `checkpoint`
        node.inputs.recompute(node)
    primitive, inputs, params = node.primitive, node.inputs, node.params
    mask = shares = None
    if type(cotangent) is Selected:
        mask = cotangent.mask
        mixes = primitive.moves or primitive.composite  # its rule may combine elements
        cotangent = cleared(cotangent) if mixes else cotangent.cotangent
    if wrap is not None or primitive.joint is not None or (mask is not None and primitive.moves):
        shares, mask = _all_shares(node, cotangent, mask, relevant, wrap)
    operands = (cotangent, node.result, *inputs)

    for position, parent in enumerate(node.parents):
        if parent not in relevant:
            continue
        if shares is not None:
            share = shares[position]
        else:
            rule = primitive.rules[position] if position < len(primitive.rules) else None
            share = rule and (rule(*operands, **params) if params else rule(*operands))
        if share is None:
            continue
        array, value, kind = share, inputs[position], type(share)
        if kind is Part:
            waiting.setdefault(parent, []).append(share)
            continue
        if kind is Selected:
            array = share.cotangent
            share = share if mask is None else Selected(array, share.mask & mask)
        elif mask is not None:
            share = Selected(array, mask)
        # Observers see every share, so on Tensors each is cleared at once.
        if wrap is not None or array.shape != value.shape or array.dtype is not value.dtype:
            share = fitted(share, value, parent.wants_mask)
        if parent in totals:
            accumulate(totals, waiting, parent, share)
        else:
            totals[parent] = share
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
    if mask is not None and primitive.takes_mask:
        cotangent, mask = Selected(cotangent, mask), None
    shares = list(primitive.pull_back(cotangent, result, inputs, wanted, node.params))
    if mask is None or not primitive.moves:
        return shares, mask
    mask = unbroadcast(mask, result.shape, np.any)  # and now it moves just as the cotangent does
    for position, moved in enumerate(
        primitive.pull_back(mask, result, inputs, wanted, node.params)
    ):
        if type(moved) is Part:
            shares[position].mask = moved.cotangent
        elif moved is not None:
            shares[position] = Selected(shares[position], moved, True)
    return shares, None
