"""What a model's code reads beyond the model's members: configs, class attributes, globals.

This is the one list of it. The best epoch is brought back from it, and a checkpoint compares it.
"""

import enum
from collections import deque
from collections.abc import Container, Iterator
from types import FunctionType
from typing import Any, NamedTuple

from .members import Composite, is_record, walk
from .named import MOST_ITEMS, Named, classes_of, wrapped_by
from .places import Place, attributes, variable
from .usage import usage_of

_CONTAINERS = (dict, list, tuple, deque)


class Read(NamedTuple):
    """A layer, or a value with no names in it to follow: a number, an array, a fitted scaler."""

    name: str  # as in "config.scale"
    value: Any
    is_changed: bool = False  # by the model's own code, as a count or a cache is
    is_global: bool = False  # reached through a variable of a method, and so not the model's own

    def at(self, key: Any, value: Any, is_changed: bool = False) -> "Read":
        name = f"{self.name}.{key}".removeprefix(".")
        return Read(name, value, self.is_changed or is_changed, self.is_global)


class Reads:
    """`places` has where the values lie that `follow` has met, each with what led there."""

    def __init__(self, model: Composite, saved: Container[int] = ()) -> None:
        """What is `saved` with the model, by its id, is passed over unless a method names it."""
        self.named = Named(part for _, part in walk(model) if callable(part))
        self.places: list[tuple[Read, Place]] = []
        self._saved = saved
        self._seen: dict[tuple[int, bool], Any] = {}  # holding each keeps its id from being reused

    def follow(self, root: Any) -> Iterator[Read]:
        """What the code reads through `root`, in a fixed order, unless that was met before."""
        self.named.add([root])
        waiting = [Read("", root)]
        while waiting:
            read = waiting.pop()
            value, key = read.value, (id(read.value), read.is_global)
            if key in self._seen or (id(value) in self._saved and not read.is_global):
                continue
            inside = self._inside(read)
            if inside is None or isinstance(value, Composite):
                yield read
            if inside is not None:
                self._seen[key] = value
                waiting += reversed(inside)

    def _inside(self, read: Read) -> list[Read] | None:
        value = read.value
        if isinstance(value, _CONTAINERS) and len(value) > MOST_ITEMS:
            self.places.append((read, Place(value)))
            return None
        found = [read._replace(value=item) for item in wrapped_by(value)]
        if isinstance(value, _CONTAINERS):
            found += self._items(read)
        elif isinstance(value, Composite):  # whose layers and functions our code may call
            parts = [(name, part) for name, part in walk(value)[1:] if callable(part)]
            self.named.add([value, *(part for _, part in parts)])
            found += [read.at(name, part) for name, part in parts]
        if isinstance(value, enum.Enum) or not self.named.is_open(value):
            return found if found or isinstance(value, (Composite, *_CONTAINERS)) else None
        keys = self.named.read_attributes
        if is_record(value) and keys.isdisjoint([*vars(value), *vars(type(value))]):
            keys = set(vars(value))  # so it is read as a whole, as by `asdict`
        read = read._replace(is_changed=False)
        found += self._entries(read, attributes(value, keys))
        if isinstance(value, FunctionType):
            return found + self._variables(read)
        return found + [read._replace(value=x) for x in classes_of(value) if self.named.is_open(x)]

    def _items(self, read: Read) -> list[Read]:
        """Of a config, the entries that the code names. Of any other container, all."""
        container, usage = read.value, self.named.usage
        if usage.fills_argument and not isinstance(container, tuple):
            read = read._replace(is_changed=True)
        if not isinstance(container, dict):
            return self._entries(read, Place(container))
        dotted = set() if type(container) is dict else usage.read_attributes  # as in `config.rate`
        named = Place(container, self.named.read_keys | dotted)
        if not (usage.texts | dotted).isdisjoint(container) and not _is_vocabulary(container):
            return self._entries(read, named)
        self.places.append((read, named))  # which it may get later
        names = [read.at(f"{key}.key", key) for key in container]
        return names + self._entries(read, Place(container))

    def _entries(self, read: Read, place: Place) -> list[Read]:
        self.places.append((read, place))
        changed = self.named.usage.changed
        return [read.at(key, item, key in changed) for key, item in place.values().items()]

    def _variables(self, read: Read) -> list[Read]:
        function, code = read.value, read.value.__code__
        last = code.co_varnames[: code.co_argcount][::-1]
        found = dict(zip(last, reversed(function.__defaults__ or ()), strict=False))
        found |= function.__kwdefaults__ or {}
        for name in sorted(usage_of(code).read_variables):
            self.places.append((read, place := variable(function, name)))
            found.update(zip([name], place.values().values(), strict=False))  # unless it is unset
        is_global = read.is_global or "." in code.co_qualname.rpartition("<locals>.")[2]
        changed = self.named.usage.changed
        return [Read(name, value, name in changed, is_global) for name, value in found.items()]


def _is_vocabulary(table: dict[Any, Any]) -> bool:
    """It numbers its keys, or has some that are no names. The code may name one, as "<unk>"."""
    numbers = sorted(x for x in table.values() if type(x) is int)
    if len(table) > 2 and numbers in (list(range(len(table))), list(range(1, len(table) + 1))):
        return True
    return not all(type(key) is str and key.isidentifier() for key in table)
