"""What a model's code reads beyond the model's members: configs, class attributes, globals.

This is the one list of it. The best epoch is brought back from it, and a checkpoint compares it.
It goes by names, so it also has what the code only might read.
"""

import enum
import functools
from collections import deque
from collections.abc import Container, Iterator
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from .members import Composite, is_record, walk
from .named import MOST_ITEMS, Named, cached_by, classes_of, implied_by, is_library, wrapped_by
from .places import Place, attributes, variable
from .usage import usage_of

_CONTAINERS = (dict, list, tuple, deque)
_NO_CONFIGS = (type, Composite, FunctionType, ModuleType)
_MERE_BASES = ("builtins", "abc", "typing", "nn")  # whose code reads no attribute of the user's


class Read(NamedTuple):
    """A layer, or a value with no names in it to follow: a number, an array, a fitted scaler."""

    name: str  # as in "config.scale"
    value: Any
    is_changed: bool = False  # by the model's own code, as a count or a cache is
    is_shared: bool = False  # reached through a class, a cache or an import, which others may fill
    is_global: bool = False  # reached through a variable of a method, and so not the model's own

    def at(self, key: Any, value: Any, is_changed: bool = False) -> "Read":
        name, is_changed = f"{self.name}.{key}".removeprefix("."), self.is_changed or is_changed
        return Read(name, value, is_changed, self.is_shared, self.is_global)

    @property
    def is_tally(self) -> bool:
        """Whether it may be a count or a log that the code keeps."""
        return self.is_changed and isinstance(self.value, int | str | list | dict | set | deque)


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
            inside = self._read_in(read)
            if inside is None or isinstance(value, Composite):
                yield read
            if inside is not None:
                self._seen[key] = value
                waiting += reversed(inside)

    def _noted(self, read: Read, place: Place) -> list[Read]:
        """A Read for each value of a place."""
        self.places.append((read, place))
        usage, values = self.named.usage, place.values()
        own = usage.assigned_attributes & self.named.usage_of(type(read.value)).assigned_attributes
        changed = usage.changed | own
        if place.variable:
            return [Read(place.variable, x, place.variable in changed) for x in values.values()]
        return [read.at(key, item, key in changed) for key, item in values.items()]

    def _read_in(self, read: Read) -> list[Read] | None:
        value = read.value
        if isinstance(value, _CONTAINERS) and _count(value) > MOST_ITEMS:
            self.places += [(read, Place(value))] if len(value) <= 10 * MOST_ITEMS else []
            return None
        if isinstance(value, functools.partial):
            self.places.append((read, Place(value.keywords)))
        found = [read._replace(value=item) for item in wrapped_by(value)]
        found += [read._replace(value=item, is_shared=True) for item in cached_by(value)]
        if isinstance(value, _CONTAINERS):
            found += self._items(read)
        elif isinstance(value, Composite):  # whose layers and functions our code may call
            parts = [(name, part) for name, part in walk(value)[1:] if callable(part)]
            self.named.add([value, *(part for _, part in parts)])
            found += [read.at(name, part) for name, part in parts]
        if isinstance(value, enum.Enum) or not self.named.is_open(value):
            return found if found or isinstance(value, (Composite, *_CONTAINERS)) else None
        read = read._replace(is_changed=False, is_shared=read.is_shared or isinstance(value, type))
        found += self._noted(read, attributes(value, self._names_in(value)))
        if isinstance(value, FunctionType):
            return found + self._variables(read)
        return found + [read._replace(value=x) for x in classes_of(value) if self.named.is_open(x)]

    def _names_in(self, owner: Any) -> set[str]:
        """All of its attributes count if a library reads them, as `vars` or a base class does."""
        names, own = self.named.read_attributes, getattr(owner, "__dict__", ())
        if "__dict__" in names or "vars" in self.named.usage.read_variables:
            return names if isinstance(owner, _NO_CONFIGS) else names | set(own)
        if is_record(owner):
            return set(own) if names.isdisjoint([*own, *vars(type(owner))]) else names
        bases = [str(base.__module__).partition(".")[0] for base in type(owner).__mro__]
        return (
            names | set(own)
            if any(is_library(x) and x not in _MERE_BASES for x in bases)
            else names
        )

    def _items(self, read: Read) -> list[Read]:
        """Of a config, the entries that the code names. Of any other container, all."""
        container, usage = read.value, self.named.usage
        dotted = set() if type(container) is dict else usage.read_attributes  # as in `config.rate`
        is_config = isinstance(container, dict) and _is_config(container, usage.texts | dotted)
        if usage.fills_argument and not (is_config or isinstance(container, tuple)):
            read = read._replace(is_changed=True)
        found = self._noted(read, Place(container))
        if not isinstance(container, dict):
            return [read.at("length", len(container)), *found]
        if is_config:
            keys = self.named.read_keys | dotted
            return sorted(x for key, x in zip(container.keys(), found, strict=True) if key in keys)
        return [read.at(f"{key}.key", key) for key in container.keys()] + found  # noqa: SIM118

    def _variables(self, read: Read) -> list[Read]:
        function, code = read.value, read.value.__code__
        last = code.co_varnames[: code.co_argcount][::-1]
        defaults = dict(zip(last, reversed(function.__defaults__ or ()), strict=False))
        defaults |= function.__kwdefaults__ or {}
        found = [Read(name, x, name in self.named.usage.changed) for name, x in defaults.items()]
        for name in sorted(usage_of(code).read_variables - {"__name__", "__file__"}):
            found += self._noted(read, variable(function, name))
        found += [Read(name, x, is_shared=True) for name, x in implied_by(function).items()]
        is_global = read.is_global or "." in code.co_qualname.rpartition("<locals>.")[2]
        return [
            x._replace(is_shared=x.is_shared or read.is_shared, is_global=is_global) for x in found
        ]


def _count(container: Any) -> int:
    """Its items, or for a table of many rows about as many as those have."""
    first = None if isinstance(container, dict) or len(container) < 32 else container[0]
    return len(container) * (max(len(first), 1) if isinstance(first, _CONTAINERS) else 1)


def _is_config(table: dict[Any, Any], keys: set[str]) -> bool:
    """The code names an entry of a vocabulary too, such as "<unk>", but may look up any."""
    named = keys & table.keys()
    numbers = sorted(x for x in table.values() if type(x) is int)
    is_numbered = numbers in (list(range(len(table))), list(range(1, len(table) + 1)))
    return (
        bool(named) and all(map(str.isidentifier, named)) and not (is_numbered and len(table) > 3)
    )
