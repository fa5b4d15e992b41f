"""Nested lists, tuples and dicts, as a flat list of leaves and a hashable structure."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

Structure = tuple[type, tuple[Any, ...] | None, tuple[Any, ...]] | None
"""None for a leaf; else the container's type, its keys if it is a dict, and its children."""

_CONTAINERS = (dict, list, tuple)


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    if not isinstance(tree, _CONTAINERS):
        return [tree], None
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
    return next(iter(leaves)) if structure is None else _build(structure, iter(leaves))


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


def flatten_like(tree: Any, structure: Structure, what: str, spread: bool = False) -> list[Any]:
    """The parts of `tree` that lie where `structure` has leaves. Dicts match by key.

    With `spread`, a leaf of `tree` may stand for all the leaves of a container.
    """
    if structure is None:
        return [tree]
    kind, keys, children = structure
    if keys is not None and isinstance(tree, dict) and tree.keys() == set(keys):
        parts = [tree[key] for key in keys]
    elif keys is None and isinstance(tree, list | tuple) and len(tree) == len(children):
        parts = list(tree)
    elif spread and not isinstance(tree, list | tuple | dict):
        parts = [tree] * len(children)
    else:
        wanted = f"{len(children)} items" if keys is None else f"the keys {list(keys)}"
        got = type(tree).__name__
        if isinstance(tree, list | tuple | dict):
            got += f" with the keys {list(tree)}" if isinstance(tree, dict) else f" of {len(tree)}"
        raise ValueError(f"{what} must be a {kind.__name__} with {wanted}, not a {got}.")
    pairs = zip(parts, children, strict=True)
    return [leaf for part, child in pairs for leaf in flatten_like(part, child, what, spread)]


def paths(structure: Structure) -> list[str]:
    """How to reach each leaf, as in `[0]['bias']`."""
    if structure is None:
        return [""]
    _, keys, children = structure
    pairs = zip(keys or range(len(children)), children, strict=True)
    return [f"[{key!r}]{rest}" for key, child in pairs for rest in paths(child)]
