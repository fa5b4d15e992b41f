"""The graph that the forward pass leaves behind."""

import itertools
from collections.abc import Collection, Iterable, Sequence
from operator import attrgetter
from typing import Any

_clock = itertools.count(step=2)  # odd times are for the nodes that pick a result (`several.py`)
_time = attrgetter("time")


class FreedGraphError(RuntimeError):
    """Backward has reached a part of the graph that an earlier backward has freed.

    >>> y = ag.tensor(2.0, requires_grad=True) ** 2
    >>> y.backward()
    >>> y.backward()  # doctest: +IGNORE_EXCEPTION_DETAIL
    Traceback (most recent call last):
    FreedGraphError: backward has already run through this power and freed its graph. ...
    """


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
        self.inputs = inputs
        self.params = params
        self.parents = parents
        self.result = result
        self.holder: Any = None  # a weak reference to the Tensor whose .grad this node fills
        self.time = next(_clock)
        # A mask keeps 0 * inf out of a cotangent (`cotangents.py`). A rule that only rearranges
        # elements multiplies nothing, so its node wants one only to pass it on to a parent.
        self.wants_mask: bool = primitive is not None and not primitive.rearranges
        if not self.wants_mask:
            for parent in parents:
                if parent is not None and parent.wants_mask:
                    self.wants_mask = True

    def free(self) -> None:
        """Backward must not reach a freed operation. A freed leaf is a constant from now on."""
        self.inputs = self.params = self.result = None
        self.parents = ()


class Graph:
    """All the `nodes` that `roots` depend on, back to the time `since`.

    `ends` are where the search stopped: leaves, freed nodes, and nodes made before `since`. The
    graph is `live` if a gradient has somewhere to go, that is, if some end has not been freed.
    """

    __slots__ = ("ends", "live", "nodes")

    def __init__(self, roots: Iterable[Node], since: int = 0) -> None:
        nodes: list[Any] = list(set(roots))
        seen, ends, live = {None, *nodes}, [], False  # None is the parent of a constant
        for node in nodes:  # the loop also takes those that it appends
            if not node.parents or node.time < since:
                ends.append(node)
                live = live or node.inputs is not None
                continue
            for parent in node.parents:
                if parent not in seen:
                    seen.add(parent)
                    nodes.append(parent)
        self.nodes: list[Node] = nodes
        self.ends: list[Node] = ends
        self.live = live

    def order_for(self, targets: Collection[Node] | None) -> list[Node]:
        """The nodes that depend on one of `targets`, or on any leaf. Each follows its parents."""
        all_lead_there = True
        for end in self.ends:
            # A freed node does no harm if it is older than every target, and so leads to none.
            is_freed = end.inputs is None and end.primitive is not None
            if is_freed and not (targets and end.time < min(map(_time, targets))):
                raise FreedGraphError(
                    f"backward has already run through this {end.primitive.name} and freed its "
                    "graph. Compute the value again, pass retain_graph=True to the first backward, "
                    "or .detach() a value that is carried over from an earlier step."
                )
            all_lead_there = all_lead_there and (targets is None or end in targets)
        order = sorted(self.nodes, key=_time)
        if all_lead_there:
            return order
        on_the_way = set(targets or ())
        for node in order:
            if not on_the_way.isdisjoint(node.parents):
                on_the_way.add(node)
        return list(filter(on_the_way.__contains__, order))


def leads_to_leaf(roots: Iterable[Node], since: int = 0) -> bool:
    """Whether a gradient from `roots` could still reach a leaf, or a node older than `since`."""
    return Graph(roots, since).live


def topological_order(roots: Iterable[Node], since: int = 0) -> list[Node]:
    """All that `roots` depend on, with inputs first."""
    roots = set(roots)
    nodes = Graph(roots, since).nodes
    return sorted([node for node in nodes if node.time >= since or node in roots], key=_time)
