"""Nested lists, tuples and dicts, as a flat list of leaves and a hashable structure."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

Structure = tuple[type, tuple[Any, ...] | None, tuple[Any, ...]] | None
"""None for a leaf; else the container's type, its keys if it is a dict, and its children."""


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, _collect(tree, leaves)


def _collect(tree: Any, leaves: list[Any]) -> Structure:
    kind = type(tree)
    if kind is dict or kind is OrderedDict:
        return kind, tuple(tree), tuple([_collect(child, leaves) for child in tree.values()])
    if kind is list or kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return kind, None, tuple([_collect(child, leaves) for child in tree])
    leaves.append(tree)
    return None


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _build(structure, iter(leaves))


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    items = [_build(child, leaves) for child in children]
    if keys is not None:
        return kind(zip(keys, items, strict=True))
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves, structure = flatten(tree)
    return unflatten(structure, [function(leaf) for leaf in leaves])
