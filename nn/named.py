"""What a call of the user's code may change, found by following the names in that code."""

import contextlib
import numbers
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from .members import (
    indirect_items,
    instructions,
    is_our_module,
    is_ours,
    is_record,
    items,
    variables,
)

MOST_ITEMS = 1000  # a longer container is data, and its items are not followed
_LIBRARIES = sys.stdlib_module_names | {"numpy", "scipy", "pandas", "sklearn", "torch"}
_STORES = ("STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR")
_WRITING = frozenset(
    {"append", "appendleft", "extend", "insert", "add", "update", "setdefault", "fill", "assign"}
    | {"pop", "popleft", "remove", "clear"}
)


class _Globals:
    """Shows a function's globals as attributes."""

    def __init__(self, function: FunctionType) -> None:
        self.__dict__ = function.__globals__


class Named:
    """`parts` has each object that the names lead to, by its id. Libraries are not entered.

    Going by names spares what the code cannot touch, such as a trainer's loader and its thread.
    """

    def __init__(self, callables: Iterable[Any], names: Iterable[str] = ()) -> None:
        """`names` are followed too, as if the code had them."""
        waiting = list(callables)
        self.parts: dict[int, Any] = {}
        self._packages = {_module_of(x).partition(".")[0] for x in waiting}  # even if installed
        self._owners: list[Any] = []  # the objects whose attributes are followed
        self._named = {"__call__", "forward", *names}  # the attributes that the code reads
        self._assigned: set[str] = set()  # and those that it assigns
        self._variables: list[tuple[Any, set[str]]] = []  # the globals and cells that are assigned
        self.may_fill = False  # whether the code may write into a container, an array or a tensor
        self._texts: set[Any] = set()  # its constants, which may be the keys of a dict
        while waiting:
            for value in waiting:  # which grows
                if id(value) not in self.parts:
                    self.parts[id(value)] = value
                    waiting += self._inside(value)
            found = (x for owner in self._owners for x in _attributes(owner, self._named).values())
            waiting = [x for x in found if id(x) not in self.parts]

    @property
    def keys(self) -> set[Any]:
        """What the code may look up in an object or a dict."""
        return self._named | self._texts

    @property
    def may_write(self) -> bool:
        return self.may_fill or bool(self._variables or self._assigned)

    def marked(self) -> Callable[[], None]:
        """A function that gives each name that the code assigns its present value again."""
        places = self._variables + [(owner, self._assigned) for owner in self._owners]
        before = [_attributes(*place) for place in places]

        def go_back() -> None:
            for (owner, names), old in zip(places, before, strict=True):
                now = _attributes(owner, names)
                for name in [x for x in now if old.get(x) is None and self._is_resource(now[x])]:
                    old[name] = now[name]
                for name in now.keys() - old.keys():
                    _base_of(owner).__delattr__(owner, name)
                for name, value in old.items():
                    if name not in now or now[name] is not value:
                        _base_of(owner).__setattr__(owner, name, value)

        return go_back

    def marked_numbers(self) -> Callable[[], None]:
        """A function that gives each number that the code reads from a config its present value."""
        tables = [x for x in self.parts.values() if type(x) is dict]
        items = [(x, key, x[key]) for x in tables for key in self.keys & x.keys()]
        fields = [(x, name, _shown(x, name)) for x in self._owners for name in self._named]
        fields = [field for field in fields if isinstance(field[2], numbers.Number)]

        def go_back() -> None:
            for table, key, value in items:
                if isinstance(value, numbers.Number):
                    table[key] = value
            for owner, name, value in fields:
                if _shown(owner, name) is not value:
                    _base_of(owner).__setattr__(owner, name, value)

        return go_back

    def _is_resource(self, value: Any) -> bool:
        """A library's object, such as a file. One that the code makes on first use is kept."""
        is_state = _module_of(value).partition(".")[0] in ("builtins", "collections", "numpy")
        return not (is_state or is_ours(value) or is_record(value) or self._is_users(value))

    def _inside(self, value: Any) -> Iterator[Any]:
        if isinstance(value, dict | list | tuple | deque) and len(value) <= MOST_ITEMS:
            yield from (item for _, item in items(value) if not isinstance(item, float | int))
        elif isinstance(value, MethodType | classmethod | staticmethod):
            yield value.__func__
        elif isinstance(value, property):
            yield from (value.fget, value.fset)
        if not is_record(value):
            yield from (item for _, item in indirect_items(value))
        if is_record(value) or self._is_users(value):
            self._owners.append(value)
            if isinstance(value, FunctionType):
                yield from self._read(value)
            else:
                yield from value.__bases__ if isinstance(value, type) else [type(value)]

    def _read(self, function: FunctionType) -> list[Any]:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        for step in instructions(function.__code__):
            is_update = step.opname == "BINARY_OP" and step.argrepr.endswith("=")
            self.may_fill |= is_update or step.opname in _STORES or step.argrepr in _WRITING
            if step.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
                self._named.add(step.argval)
            elif step.opname == "LOAD_CONST" and type(step.argval) is str:
                self._texts.add(step.argval)
            elif step.opname == "STORE_ATTR":
                self._assigned.add(step.argval)
            elif step.opname == "STORE_GLOBAL":
                self._variables.append((_Globals(function), {step.argval}))
            elif step.opname == "STORE_DEREF" and step.argval in cells:
                self._variables.append((cells[step.argval], {"cell_contents"}))
        return [item for pairs in variables(function) for _, item in pairs]

    def _is_users(self, value: Any) -> bool:
        name = _module_of(value)
        package = name.partition(".")[0]
        if is_library(name):
            return False
        path = getattr(sys.modules.get(name), "__file__", None) or ""
        return package in self._packages or "-packages" not in path


def is_library(module: object) -> bool:
    return is_our_module(module) or str(module).partition(".")[0] in _LIBRARIES


def _base_of(owner: Any) -> Any:
    """The class whose methods set an attribute of `owner`, and run no code of the user's."""
    return type if isinstance(owner, type) else object


def _module_of(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, FunctionType):
        return str(value.__globals__.get("__name__"))
    return str((value if isinstance(value, type) else type(value)).__module__)


def _attributes(owner: Any, names: set[str]) -> dict[str, Any]:
    """Those of `names` that it has itself, and not through its class. No user's code runs."""
    own = vars(owner) if type(owner).__dictoffset__ else {}
    found = {name: own[name] for name in names & own.keys()}
    for name in names if not own else ():  # which may be slots
        slot: Any = getattr(type(owner), name, None)
        if isinstance(slot, MemberDescriptorType) or type(owner) is CellType:
            with contextlib.suppress(AttributeError, ValueError):  # it is empty
                found[name] = slot.__get__(owner)
    return found


def _shown(owner: Any, name: str) -> Any:
    """Its own attribute, or else its class's default."""
    return _attributes(owner, {name}).get(name, vars(type(owner)).get(name))
