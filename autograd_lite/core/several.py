"""A primitive with several results has one node, and each result has a node that picks it out."""

from typing import Any

from .cotangents import OneOfSeveral
from .graph import Node


class _Pick:
    """What backward needs of a primitive."""

    name, family, rearranges = "pick", None, False

    def pull_back(self, g: Any, result: Any, inputs: Any, wanted: Any, params: Any) -> list[Any]:
        return [OneOfSeveral(g, params["position"])]


PICK = _Pick()


def picked(node: Node | None, position: int) -> Node | None:
    if node is None or node.result[position].dtype.kind not in "fc":
        return None
    pick = Node(PICK, [None], {"position": position}, [node], node.result[position])
    pick.time = node.time + 1  # before every use, even if it is made again during backward
    return pick
