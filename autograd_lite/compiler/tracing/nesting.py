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
    leaves: list[Any] = []
    return leaves, _pruned(value, tree.flatten(value)[1], is_whole, leaves)


def _pruned(
    value: Any, structure: tree.Structure, is_whole: Callable[[Any], bool], leaves: list[Any]
) -> tree.Structure:
    """As a closure this would be a cycle, and keep alive all that `is_whole` knows."""
    if structure is None or is_whole(value):
        leaves.append(value)
        return None
    inside = [_pruned(x, inner, is_whole, leaves) for _, x, inner in branches(value, structure)]
    return structure[0], structure[1], tuple(inside)
