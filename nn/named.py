"""What the user's code can reach, found by following the names in that code."""

import functools
import gc
import sys
from collections import ChainMap, UserDict, deque
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np

from .members import indirect_items, is_our_module, is_ours, is_record, items, variables
from .places import ABSENT, attributes, variable
from .usage import Usage, usage_of

MOST_ITEMS = 1000  # a longer container is data, and its items are not followed
_LIBRARIES = sys.stdlib_module_names | {"numpy", "scipy", "pandas", "sklearn", "torch"}
_DATA = ("builtins", "collections", "functools", "numpy", "scipy", "pandas", "sklearn")
_REFLECTING = frozenset({"getattr", "hasattr", "vars", "__dict__", "attrgetter"})
_OPERATORS = ("add", "sub", "mul", "truediv", "matmul", "pow")
_PROTOCOLS = ("call", "getitem", "getattr", "iter", "len", "contains", "array", "float")
_IMPLIED = [  # the methods that run without being named
    "forward",
    *(f"__{name}__" for name in _PROTOCOLS),
    *(f"__{side}{name}__" for name in _OPERATORS for side in ("", "r")),
]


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
        self._usages: dict[type, Usage] = {}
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

    def usage_of(self, kind: type) -> Usage:
        """Of all the user's methods of a class but `__init__`, whether or not they are named."""
        if kind not in self._usages:
            self._usages[kind] = usage = Usage()
            for base in filter(self.is_open, kind.__mro__):
                methods = [x for name, x in vars(base).items() if name != "__init__"]
                for method in [x for each in methods for x in (each, *wrapped_by(each))]:
                    if isinstance(method, FunctionType):
                        usage.include(usage_of(method.__code__))
        return self._usages[kind]

    def marked(self) -> Callable[[], None]:
        """A function that gives each name that the code assigns its present value again."""
        places = [attributes(owner, self.usage.assigned_attributes) for owner in self._owners]
        for function in (x for x in self._owners if isinstance(x, FunctionType)):
            places += [
                variable(function, x) for x in usage_of(function.__code__).assigned_variables
            ]
        before = [place.values() for place in places]

        def go_back() -> None:
            for place, old in zip(places, before, strict=True):
                for key in place.changes(old):
                    if old.get(key) is not None or not self.is_resource(place.values().get(key)):
                        place.put(key, old.get(key, ABSENT))

        return go_back

    def is_resource(self, value: Any) -> bool:
        """A library's object, such as a file. One that the code makes on first use is kept."""
        is_data = _module_of(value).partition(".")[0] in _DATA
        return not (is_data or is_ours(value) or self.is_open(value))

    def _inside(self, value: Any) -> Iterator[Any]:
        if type(value) is str:
            self._words.add(value)
        if isinstance(value, dict | list | tuple | deque) and len(value) <= MOST_ITEMS:
            yield from (item for _, item in items(value) if not isinstance(item, float | int))
        yield from wrapped_by(value) + cached_by(value)
        if self.is_open(value):
            self._owners.append(value)
            if isinstance(value, FunctionType):
                self.usage.include(usage_of(value.__code__))
                yield from (item for pairs in variables(value) for _, item in pairs)
                yield from implied_by(value).values()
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
    """What a method, a property or another wrapper calls, or the dicts behind a mapping."""
    found = [] if is_record(value) else [item for _, item in indirect_items(value)]
    found += tables_behind(value)
    if isinstance(value, MethodType | classmethod | staticmethod):
        found.append(value.__func__)
    return [value.fget, value.fset] if isinstance(value, property) else found


def tables_behind(value: Any) -> list[Any]:
    """Where a mapping of the standard library's that is no dict keeps its entries."""
    if isinstance(value, UserDict | ChainMap):
        return [value.data] if isinstance(value, UserDict) else value.maps
    if isinstance(value, MappingProxyType):
        return gc.get_referents(value)
    if (ini := sys.modules.get("configparser")) and isinstance(value, ini.SectionProxy):
        return [value.parser.defaults(), value.parser._sections.get(value.name)]
    is_parser = ini and isinstance(value, ini.RawConfigParser)
    return [value.defaults(), value._sections] if is_parser else []


def cached_by(value: Any) -> list[Any]:
    """The configs that a function under `functools.cache` has returned, which it does not list."""
    if not isinstance(value, functools._lru_cache_wrapper):
        return []
    held = [x for x in gc.get_referents(value) if x is not vars(value)]
    results = [x for part in held for x in (part.values() if type(part) is dict else [part])]
    others = [x for x in results[:MOST_ITEMS] if not callable(x)]
    return [x for x in others if type(x) is dict or is_record(x) or not is_library(_module_of(x))]


def implied_by(function: FunctionType) -> dict[str, Any]:
    """The modules that it imports, and the global generators from which it draws."""
    usage, scope = usage_of(function.__code__), function.__globals__
    names = [
        x for name in sorted(usage.imports) for x in (name, f"{scope.get('__package__')}.{name}")
    ]
    found: dict[str, Any] = {name: sys.modules[name] for name in names if name in sys.modules}
    modules = [*found.values(), *map(scope.get, sorted(usage.read_variables))]
    drawing = [
        x for x in modules if type(x) is ModuleType and x.__name__ in ("random", "numpy.random")
    ]
    for module in drawing + ([np.random] if usage.draws_globally else []):
        found[f"{module.__name__}'s generator"] = module.random.__self__
    return found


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
