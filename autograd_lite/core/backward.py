"""The backward pass."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from .cotangents import Totals
from .graph import Graph, Node

Wrap = Callable[[Node], tuple[Any, list[Any]]]


def backpropagate(
    graph: Graph,
    seeds: Iterable[tuple[Node, Any]],
    targets: Collection[Node] | None = None,
    retain_graph: bool = False,
    as_tensors: Wrap | None = None,
) -> dict[Node, Any]:
    """Apply the chain rule from the `seeds`, each a node and its cotangent, back to `targets`.

    Returns the cotangent of each target that was reached; by default, of each node that fills a
    `.grad`. Rules get the arrays that a node saved, or else `as_tensors(node)`, in which case the
    backward pass is itself a computation that can be differentiated or compiled.
    """
    order = graph.leading_from(targets)
    relevant = set(order) if len(order) < len(graph.nodes) else None
    totals, found = Totals(seeds, on_tensors=as_tensors is not None), {}
    while order:
        node = order.pop()  # every use of this value came later, so its total is complete
        cotangent = totals.pop(node)
        if cotangent is not None:
            is_target = (node.holder is not None) if targets is None else (node in targets)
            if is_target:
                found[node] = cotangent
            # The parents themselves say which inputs want a gradient, unless some lead nowhere.
            wanted = [x in relevant for x in node.parents] if relevant else node.parents
            if any(wanted):
                result, inputs = as_tensors(node) if as_tensors else (node.result, node.inputs)
                shares = node.primitive.pull_back(cotangent, result, inputs, wanted, node.params)
                totals.send(node, shares)
        cotangent = shares = None  # so that the next total may reuse their memory
        if node.primitive is not None and not retain_graph:
            node.free()
    return found
