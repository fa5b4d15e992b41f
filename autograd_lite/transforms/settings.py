"""The values that a user's function reads by name: globals, closures, attributes and their items.

A solver's function, and the parts of a custom operation, run again long after the call. If such a
value has moved on by then, as a loop's variable does, the derivative is that of another function.
The rest of an object or of a table of results is left out, since it may well change meanwhile.
"""

import builtins
import dis
import functools
import itertools
import sys
from collections.abc import Iterable, Iterator
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..core import Tensor
from ..core.operands import is_sparse
from ..core.tensor import array_of
from .effects import checksum, is_library

Path = tuple[Any, ...]  # the names that lead to a value

_SIMPLE = frozenset({float, int, bool, complex, str, bytes, type(None)})
_NUMBERS = (np.generic, np.ndarray, Tensor)
_MEASURED = (float, complex, np.inexact, np.ndarray, Tensor)  # unlike a count or a flag
_FIRST_ITEMS = 256  # of a container, unless the whole is wanted


class _Setting(NamedTuple):
    home: Any  # the cell, container or object that has it
    name: Any
    value: Any
    summary: Any  # stays equal as long as the value does, apart from settings inside it


class Settings:
    """What `roots` lead to now. Unless the `whole` is wanted, large data is only sampled."""

    def __init__(self, roots: Any, whole: bool = False) -> None:
        self._roots, self._whole = roots, whole
        self._names = {"__call__", "__getitem__", "__wrapped__"}
        self._package: str | None = None  # of the first function: the user's, even if installed
        self.has_objects = False  # which are searched by the names, and may get more attributes
        while True:  # a function that is found late may name an attribute of what was found early
            known, self.found = len(self._names), self._search()
            if len(self._names) == known or not self.has_objects:
                break

    def again(self, with_new: bool = False) -> "Settings":
        """As they are now. That is this very object if none has changed, which is quick."""
        if with_new and self.has_objects:
            return Settings(self._roots, self._whole)
        for home, name, value, summary in self.found.values():
            if _value_in(home, name) is not value or self._summary(value) != summary:
                return Settings(self._roots, self._whole)
        return self

    def changes_since(self, earlier: "Settings") -> set[Path]:
        paths = () if self is earlier else self.found.keys() & earlier.found.keys()
        return {x for x in paths if self.found[x].summary != earlier.found[x].summary}

    def stored_since(self, earlier: "Settings") -> str | None:
        """The name of a float or an array that has been written, but for a library's cache."""
        for path, (home, _, value, summary) in self.found.items():
            old = earlier.found.get(path)
            if old is None or old.value is not value or old.summary != summary:
                items = value if isinstance(value, list | tuple) else [value]
                if any(isinstance(x, _MEASURED) for x in items) and not _is_scientific(home):
                    return name_in(path)
        return None

    def shares(self, path: Path, other: "Settings") -> bool:
        """Whether `other` has this setting too, by whatever names."""
        home, name, *_ = self.found[path]
        return any(x.home is home and x.name == name for x in other.found.values())

    def _search(self) -> dict[Path, _Setting]:
        found, entered = {}, set()
        queue: list[tuple[Path, Any]] = [((), self._roots)]
        for path, thing in queue:  # which grows meanwhile
            if not (id(thing) in entered or type(thing) in _SIMPLE or isinstance(thing, _NUMBERS)):
                entered.add(id(thing))
                for home, name in self._inside(thing):
                    value = _value_in(home, name)
                    if type(value) is not ModuleType or self._is_users(value.__name__):
                        found[*path, name] = _Setting(home, name, value, self._summary(value))
                        queue.append(((*path, name), value))
        return found

    def _inside(self, thing: Any) -> Iterable[tuple[Any, Any]]:
        """The home and the name of each value in it."""
        most = None if self._whole else _FIRST_ITEMS
        if isinstance(thing, MethodType):
            thing = thing.__func__, thing.__self__
        elif isinstance(thing, functools.partial):
            thing = thing.func, thing.args, thing.keywords
        if isinstance(thing, list | tuple):
            return [(thing, i) for i, x in enumerate(thing[:most]) if type(x) not in (float, int)]
        if isinstance(thing, FunctionType):
            return self._variables(thing)
        if isinstance(thing, np.ufunc):
            return ()
        self.has_objects = True
        if isinstance(thing, dict):
            # With `**thing`, or with keys that it computes, the code may read any item.
            reads_any = "**" in self._names or self._names.isdisjoint(thing)
            named = [] if reads_any else sorted(self._names & thing.keys())
            keys = [x for x in itertools.islice(thing, most) if reads_any or type(x) is not str]
            return [(thing, key) for key in named + keys]
        if _is_table(thing) or is_sparse(thing):
            return ()
        own = [*getattr(thing, "__dict__", ()), *_slots_of(thing)]
        if _is_scientific(thing):
            return [(thing, x) for x in own if x in self._names or _is_floats(_value_in(thing, x))]
        kinds = (thing if isinstance(thing, type) else type(thing)).__mro__[::-1]
        names = [(x, self._names & vars(x).keys()) for x in kinds if self._is_users(x.__module__)]
        names.append((thing, set(own) if "__dict__" in self._names else self._names & set(own)))
        return {name: (x, name) for x, found in names for name in sorted(found)}.values()

    def _variables(self, function: FunctionType) -> Iterator[tuple[Any, Any]]:
        scope, code = function.__globals__, function.__code__
        yield from zip(function.__closure__ or (), code.co_freevars, strict=True)
        if function.__defaults__ or function.__kwdefaults__:
            defaults = {"defaults": (function.__defaults__, function.__kwdefaults__)}
            yield defaults, "defaults"
        if self._package is None and not is_library(scope.get("__name__")):
            self._package = str(scope.get("__name__")).partition(".")[0]
        if self._is_users(scope.get("__name__")):
            names, global_names = _mentioned(code)
            self._names |= names
            yield from ((scope, x) for x in global_names if x in scope or not hasattr(builtins, x))

    def _is_users(self, module: Any) -> bool:
        if is_library(module):
            return False
        path = getattr(sys.modules.get(module), "__file__", None) or ""
        return "-packages" not in path or module.partition(".")[0] == self._package

    def _summary(self, value: Any) -> Any:
        if type(value) in _SIMPLE:
            return value if value == value else "NaN"
        if type(value) is FunctionType:
            return value.__code__
        if isinstance(value, _NUMBERS):
            array = np.asarray(array_of(value))
            if array.dtype.hasobject:  # whose bytes are addresses
                return [x for x in array.flat[:_FIRST_ITEMS] if type(x) in (str, int)]
            is_number = not array.ndim and array.dtype.char in "?bhilBHILefdFD"
            return self._summary(array.item()) if is_number else checksum(array, self._whole)
        if isinstance(value, list | tuple):
            items = value[: None if self._whole else _FIRST_ITEMS]
            return len(value), hash(repr([x for x in items if type(x) in (float, int)]))
        if _is_table(value):
            names = list(getattr(value, "columns", ()))
            named = [i for i, x in enumerate(names) if x in self._names] or range(len(names))
            return [
                self._summary(x.to_numpy()) for x in [value.iloc[:, i] for i in named] or [value]
            ]
        if is_sparse(value) and (data := value.tocoo(copy=False).data).itemsize <= 8:
            return int(data.view(f"u{data.itemsize}").sum())  # which a solve may put in order
        is_open = hasattr(value, "__dict__") or isinstance(value, dict) or _slots_of(value)
        return type(value) if is_open else id(value)


def _value_in(home: Any, name: Any) -> Any:
    if type(home) is CellType:
        return None if home == CellType() else home.cell_contents
    if isinstance(home, list | tuple):
        return home[name] if name < len(home) else None
    if isinstance(home, dict):
        return dict.get(home, name)
    return getattr(home, name, None) if name in _slots_of(home) else vars(home).get(name)


def _slots_of(thing: Any) -> list[str]:
    kind: Any = type(thing)
    return _slots(kind)


@functools.lru_cache(maxsize=256)
def _slots(kind: type) -> list[str]:
    members = [vars(base) for base in kind.__mro__ if "__slots__" in vars(base)]
    return [x for table in members for x in table if type(table[x]) is MemberDescriptorType]


def _is_table(thing: Any) -> bool:
    return hasattr(type(thing), "to_numpy") and hasattr(type(thing), "iloc")


def name_in(path: Path) -> str:
    return next((name for name in reversed(path) if type(name) is str), "an item")


def _is_scientific(thing: Any) -> bool:
    """As a spline is."""
    return type(thing).__module__.startswith(("scipy.", "numpy", "sklearn."))


def _is_floats(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "fc"


@functools.lru_cache(maxsize=256)
def _mentioned(code: CodeType) -> tuple[set[str], list[str]]:
    """Its names and texts, and those of the names that are global."""
    steps = list(instructions(code))

    def of(*kinds: str) -> set[str]:
        return {x.argval for x in steps if x.opname in kinds and type(x.argval) is str}

    names = of("LOAD_ATTR", "LOAD_METHOD", "LOAD_CONST", "STORE_ATTR")
    names |= {"**" for x in steps if x.opname == "DICT_MERGE"}
    global_names = of("LOAD_GLOBAL")
    if not (names | global_names).isdisjoint(("vars", "asdict", "astuple")):
        names.add("__dict__")  # it may read any attribute
    return names, sorted(global_names)


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Also those of the functions that are defined in it."""
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from instructions(inner)
