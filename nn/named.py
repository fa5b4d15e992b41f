"""What the user's code can reach, found by following the names in that code."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

from .members import indirect_items, is_our_module, is_record, items, variables
from .places import Place, attributes, variable
from .usage import Usage, usage_of

MOST_ITEMS = 1000  # a longer container is data, and its items are not followed
_LIBRARIES = sys.stdlib_module_names | {"numpy", "scipy", "pandas", "sklearn", "torch"}
_REFLECTING = frozenset({"getattr", "hasattr", "vars", "__dict__", "attrgetter"})
_IMPLIED = ("forward", "__call__", "__getitem__", "__getattr__", "__iter__", "__len__")


class Named:
    """`parts` has each object that the names lead to, by its id, and `usage` sums up their code.

    Going by names spares what the code cannot touch, such as a trainer's loader and its thread.
    Libraries are not entered.
    """

    def __init__(self, callables: Iterable[Any]) -> None:
        callables = list(callables)
        self.parts: dict[int, Any] = {}
        self.usage = Usage(attributes=set(_IMPLIED), read_attributes=set(_IMPLIED))
        self._words: set[str] = set()  # the texts in the variables and attributes that it reads
        self._packages = {_module_of(x).partition(".")[0] for x in callables}  # even if installed
        self._owners: list[Any] = []  # the objects whose attributes are followed
        self.add(callables)

    def add(self, roots: Iterable[Any]) -> None:
        waiting = [x for x in roots if id(x) not in self.parts]
        while waiting:
            for value in waiting:  # which grows
                if id(value) not in self.parts:
                    self.parts[id(value)] = value
                    waiting += self._inside(value)
            names = self.usage.attributes | self.read_attributes
            places = [attributes(owner, names) for owner in self._owners]
            found = (x for place in places for x in place.values().values())
            waiting = [x for x in found if id(x) not in self.parts]

    @property
    def read_keys(self) -> set[str]:
        """What the code may look up in a dict, as in `config["rate"]` or `config[self.name]`."""
        return self.usage.texts | self._words

    @property
    def read_attributes(self) -> set[str]:
        used = self.usage.read_attributes
        by_text = not _REFLECTING.isdisjoint(used | self.usage.read_variables)
        return used | self.read_keys if by_text else used

    def assigned(self) -> Iterator[Place]:
        """The variables and attributes to which the code may give another value."""
        for owner in self._owners:
            yield attributes(owner, self.usage.assigned_attributes)
            if isinstance(owner, FunctionType):
                yield from (variable(owner, x) for x in usage_of(owner.__code__).assigned_variables)

    def _inside(self, value: Any) -> Iterator[Any]:
        if type(value) is str:
            self._words.add(value)
        if isinstance(value, dict | list | tuple | deque) and len(value) <= MOST_ITEMS:
            yield from (item for _, item in items(value) if not isinstance(item, float | int))
        yield from wrapped_by(value)
        if self.is_open(value):
            self._owners.append(value)
            if isinstance(value, FunctionType):
                self.usage.include(usage_of(value.__code__))
                yield from (item for pairs in variables(value) for _, item in pairs)
            else:
                yield from classes_of(value)

    def is_open(self, value: Any) -> bool:
        """Whether it is a record or the user's, and so has attributes to follow."""
        name = _module_of(value)
        if is_library(name):
            return is_record(value)
        path = getattr(sys.modules.get(name), "__file__", None) or ""
        is_users = name.partition(".")[0] in self._packages or "-packages" not in path
        return is_users or is_record(value)


def wrapped_by(value: Any) -> list[Any]:
    """What a method, a property or another wrapper calls."""
    found = [] if is_record(value) else [item for _, item in indirect_items(value)]
    if isinstance(value, MethodType | classmethod | staticmethod):
        found.append(value.__func__)
    return [value.fget, value.fset] if isinstance(value, property) else found


def classes_of(value: Any) -> Iterable[type]:
    """Where an attribute is looked up next."""
    return value.__bases__ if isinstance(value, type) else [type(value)]


def is_library(module: object) -> bool:
    return is_our_module(module) or str(module).partition(".")[0] in _LIBRARIES


def _module_of(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, FunctionType):
        return str(value.__globals__.get("__name__"))
    return str((value if isinstance(value, type) else type(value)).__module__)
