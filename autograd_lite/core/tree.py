"""Nested lists, tuples, dicts and dataclasses, as a list of leaves and a hashable structure."""

import dataclasses
import functools
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from numpy import ndarray

Structure = tuple[type, tuple[Any, ...] | None, tuple[Any, ...]] | None
"""None for a leaf; else the container's type, its keys or field names if any, and its children."""

_CONTAINERS = (dict, list, tuple)
_DICTS = (dict, OrderedDict)


def flatten(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], Structure]:
    """The leaves in order, and the structure that `unflatten` puts them back into.

    A container for which `is_leaf` is true stays whole.

    >>> leaves, structure = ag.tree.flatten({"w": 1.0, "b": [2.0, 3.0]})
    >>> ag.tree.unflatten(structure, [-x for x in leaves])
    {'w': -1.0, 'b': [-2.0, -3.0]}
    >>> ag.tree.flatten([1, (2, 3)], is_leaf=lambda x: type(x) is tuple)[0]
    [1, (2, 3)]
    """
    if not isinstance(tree, _CONTAINERS) and not hasattr(tree, "__dataclass_fields__"):
        return [tree], None
    leaves: list[Any] = []
    return leaves, _collect(tree, leaves, is_leaf)


def is_record(kind: Any) -> bool:
    """Whether this is a dataclass that only holds things. One that can be called is a model."""
    return hasattr(kind, "__dataclass_fields__") and not any(
        "__call__" in vars(x) for x in kind.__mro__
    )


def fields_of(record: Any) -> dict[str, Any]:
    """Also what `__post_init__` has added, so that a copy lacks nothing."""
    names = [field.name for field in dataclasses.fields(record) if hasattr(record, field.name)]
    return {name: getattr(record, name) for name in names} | getattr(record, "__dict__", {})


def flatten_inputs(tree: Any) -> tuple[list[Any], Structure]:
    """As `flatten`, for leaves that are to vary, each by itself."""
    if type(tree) is ndarray:
        return [tree], None
    leaves: list[Any] = []
    return leaves, _collect(tree, leaves, None, _independent_fields)


def _independent_fields(record: Any) -> dict[str, Any]:
    """A value that was computed from the fields would not follow them."""
    kind, items = type(record), fields_of(record)
    fields = dataclasses.fields(record)
    given = {x.name for x in fields if x.init or not hasattr(kind, "__post_init__")}
    for name in [name for name in items if name not in given]:
        if isinstance(getattr(kind, name, None), functools.cached_property):
            del items[name]  # it is computed again
        elif items[name] is not None:
            raise TypeError(
                f"{kind.__name__}.{name} is not an argument of the dataclass, and would not follow "
                "the fields when they vary. Make it a @property, or build the dataclass inside "
                "the function."
            )
    return items


def _collect(
    tree: Any,
    leaves: list[Any],
    is_leaf: Callable[[Any], bool] | None,
    fields: Callable[[Any], dict[str, Any]] = fields_of,
) -> Structure:
    kind = type(tree)
    if kind is list or kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        if not (is_leaf and is_leaf(tree)):
            return kind, None, tuple([_collect(child, leaves, is_leaf, fields) for child in tree])
    elif (kind in _DICTS or is_record(kind)) and not (is_leaf and is_leaf(tree)):
        items = tree if isinstance(tree, dict) else fields(tree)
        children = [_collect(child, leaves, is_leaf, fields) for child in items.values()]
        return kind, tuple(items), tuple(children)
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
        return from_items(kind, dict(zip(keys, items, strict=True)))
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def from_items(kind: type, items: dict[Any, Any]) -> Any:
    """A dict or a dataclass. No `__init__` runs: its checks may not suit a gradient."""
    if issubclass(kind, dict):
        return kind(items)
    record: Any = object.__new__(kind)
    for name, value in items.items():
        object.__setattr__(record, name, value)
    return record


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
    tree = fields_of(tree) if is_record(type(tree)) else tree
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
