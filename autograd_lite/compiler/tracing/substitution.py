"""Hands a function its arguments with some leaves replaced, and passes on what it does to them."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

from ...core import tree


class Substitution:
    """`value` is `arguments` with new `leaves`. A container is copied only if it has to be."""

    def __init__(self, arguments: Any, leaves: list[Any]) -> None:
        self._copies: list[tuple[Any, Any]] = []
        self.value = self._substituted(arguments, iter(leaves))
        self._leaves, self._structure = tree.flatten(self.value)

    def _substituted(self, value: Any, leaves: Iterator[Any]) -> Any:
        structure = tree.flatten(value)[1]
        if structure is None:
            return next(leaves)
        kind, keys, _ = structure
        items = tree.fields_of(value) if tree.is_record(kind) else value
        old = list(items.values() if keys is not None else items)
        new = [self._substituted(item, leaves) for item in old]
        if all(map(operator.is_, old, new)):
            return value
        copy = tree.unflatten((kind, keys, (None,) * len(new)), new)
        self._copies.append((value, copy))
        return copy

    def changed(self) -> bool:
        leaves, structure = tree.flatten(self.value)
        return structure != self._structure or not all(map(operator.is_, leaves, self._leaves))

    def write_back(self, restored: Callable[[Any], Any]) -> None:
        """Make each original container hold what its copy does, with each leaf `restored`."""
        originals = {id(copy): original for original, copy in self._copies}

        def original(item: Any) -> Any:
            return originals[id(item)] if id(item) in originals else tree.map_leaves(restored, item)

        for target, copy in self._copies:
            if isinstance(target, list):
                target[:] = map(original, copy)
            elif isinstance(target, dict):
                target.clear()
                target.update({key: original(item) for key, item in copy.items()})
