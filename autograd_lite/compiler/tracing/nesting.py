"""`tree.flatten`, for when some containers must stay whole."""

from collections.abc import Callable
from typing import Any

from ...core import tree


def branches(value: Any, structure: tree.Structure) -> list[tuple[Any, Any, tree.Structure]]:
    """The key, the item and the structure of each thing directly in a container."""
    assert structure is not None
    kind, keys, children = structure
    items: Any = tree.fields_of(value) if tree.is_record(kind) else value
    return [
        (key, items[key], x) for key, x in zip(keys or range(len(children)), children, strict=True)
    ]


def flatten(value: Any, is_whole: Callable[[Any], bool]) -> tuple[list[Any], tree.Structure]:
    """A container that `is_whole` is a leaf."""

    def pruned(value: Any, structure: tree.Structure) -> tree.Structure:
        if structure is None or is_whole(value):
            leaves.append(value)
            return None
        inside = [pruned(item, inner) for _, item, inner in branches(value, structure)]
        return structure[0], structure[1], tuple(inside)

    leaves: list[Any] = []
    return leaves, pruned(value, tree.flatten(value)[1])
