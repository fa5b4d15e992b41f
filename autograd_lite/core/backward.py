"""The backward pass."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from .cotangents import Totals
from .graph import Graph, Node

AsTensors = Callable[[Node], tuple[Any, list[Any]]]


def backpropagate(
    graph: Graph,
    seeds: Iterable[tuple[Node, Any]],
    targets: Collection[Node] | None = None,
    retain_graph: bool = False,
    as_tensors: AsTensors | None = None,
) -> dict[Node, Any]:
    """Apply the chain rule from the `seeds`, each a node and its cotangent, back to `targets`.

    Returns the cotangent of each target that was reached; by default, of each node that fills a
    `.grad`. Rules get the arrays that a node saved, or else `as_tensors(node)`, in which case the
    backward pass is itself a computation that can be differentiated or compiled.
    """
    order = graph.order_for(targets)
    on_the_way = set(order) if len(order) < len(graph.nodes) else None
    targets = {node for node in order if node.holder} if targets is None else targets
    totals, found = Totals(seeds, on_tensors=as_tensors is not None), {}
    for node in reversed(order):
        cotangent = totals.pop(node)  # every use of this value came later, so its total is complete
        if cotangent is not None:
            if node in targets:
                found[node] = cotangent
            # An input is wanted if its parent leads to a target, as all usually do.
            wanted = [x in on_the_way for x in node.parents] if on_the_way else node.parents
            if any(wanted):
                result, inputs = as_tensors(node) if as_tensors else (node.result, node.inputs)
                shares = node.primitive.pull_back(cotangent, result, inputs, wanted, node.params)
                totals.send(node, shares)
        cotangent = shares = None  # let go of them, so that the next sum can be made in place
        if node.primitive is not None and not retain_graph:
            node.free()
    return found
