"""Finds the Python values that a function can reach, and makes a guard for each."""

import contextlib
import contextvars
import functools
import gc
import io
import operator
import pickle
import sys
import threading
import types
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ...core import Primitive, Tensor, tree
from ..program.replay import Replay
from . import guards
from .guards import BY_VALUE, MISSING, Guard, same
from .watch import ENGINE, Watch, is_foreign, is_library, package_of

MOST_VALUES = 100_000
MOST_BYTES = 256 * 2**20
_MEMOISED = type(functools.cache(len))
_DEFINED_IN_PYTHON = 1 << 9  # the flag of a heap type

_UNCHANGING = (
    *(*BY_VALUE, type(None), type(...), np.ufunc, type(np.sum)),
    *(types.GetSetDescriptorType, types.MemberDescriptorType, types.WrapperDescriptorType),
    *(types.MethodDescriptorType, types.GenericAlias, types.UnionType, types.CodeType),
    *(
        contextlib._GeneratorContextManager,
        io.IOBase,
        type(threading.Lock()),
        type(threading.RLock()),
    ),
)
_CONTAINERS = (list, deque, set, dict, types.MappingProxyType, tuple, frozenset)
_WRAPPERS: dict[Any, tuple[str, ...]] = {  # immutable, with the attributes that they hold
    types.MethodType: ("__func__", "__self__"),
    types.BuiltinMethodType: ("__self__",),
    types.MethodWrapperType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}


class Unreplayable(Exception):
    """A recording cannot stand for later calls. The message says why."""


class Reach:
    """Walks from `roots` and from the globals of the code that ran, along the names that it uses.

    Below an object that reflective code has held, the walk goes `wholly`, along every attribute.
    """

    def __init__(self, watch: Watch, roots: Iterable[tuple[str, Any]]) -> None:
        self.tensors: dict[int, tuple[Tensor, str]] = {}
        self.visited: dict[int, tuple[Any, bool]] = {}
        self._watch, self._names = watch, watch.attributes | watch.methods
        self._guards: dict[Any, Guard] = {}
        self._queue = deque((thing, path, False) for path, thing in roots)
        self._values = self._bytes = 0
        for scope, names in watch.scopes.values():
            for name in sorted(names.globals & scope.keys()):
                self._item(scope, name, name, names.reflective)
            built_in = names.globals.difference(scope)
            self._guards[id(scope), built_in] = guards.absent("a built-in name", scope, built_in)
            for name in names.modules:
                self._follow(sys.modules.get(name), name, names.reflective)
                self._follow(sys.modules.get(scope.get("__package__") or ""), name)
        while self._queue:
            thing, path, wholly = self._queue.popleft()
            wholly = wholly or id(thing) in watch.reflected
            if id(thing) not in self.visited or wholly > self.visited[id(thing)][1]:
                self.visited[id(thing)] = thing, wholly
                self._visit(thing, path, wholly)
        self.guards = list(self._guards.values())

    def _follow(self, thing: Any, path: str, wholly: bool = False) -> None:
        self._values += 1
        if self._values > 2 * MOST_VALUES:  # each item comes with its key
            raise Unreplayable(
                f"it reaches over {MOST_VALUES:,} Python values, as in `{path}`; "
                "keep data in arrays or Tensors"
            )
        if not isinstance(thing, _UNCHANGING):
            self._queue.append((thing, path, wholly))

    def _item(self, table: dict[str, Any], key: str, path: str, wholly: bool) -> None:
        self._guards[id(table), key] = guards.item(path, table, key)
        self._follow(table[key], path, wholly)

    def _field(self, owner: Any, name: str, path: str, wholly: bool = False) -> None:
        self._guards[id(owner), name] = guards.field(path, owner, name)
        self._follow(getattr(owner, name, None), path, wholly)

    def _computed(self, owner: Any, read: Callable[[], Any], path: str, wholly: bool) -> None:
        value = read()
        self._guards[id(owner), path] = Guard(path, lambda: same(read(), value))
        self._follow(value, path, wholly)

    def _visit(self, thing: Any, path: str, wholly: bool) -> None:
        kind = type(thing)
        if isinstance(thing, Tensor):
            self.tensors[id(thing)] = thing, path
            if getattr(thing, "__dict__", None):
                self._attributes(thing, path, wholly)
        elif kind in _WRAPPERS:
            self._follow(tuple([getattr(thing, part) for part in _WRAPPERS[kind]]), path, wholly)
        elif kind is types.FunctionType:
            self._function(thing, path, wholly)
        elif isinstance(thing, types.ModuleType):
            if not is_foreign(thing.__name__):
                self._namespace(vars(thing), path, wholly, False)
        elif isinstance(thing, type):
            self._class(thing, wholly)
        elif kind in (np.ndarray, np.memmap) and not thing.dtype.hasobject:
            self._count_bytes(thing.nbytes, path)
            self._guards[id(thing)] = guards.elements(path, thing)
        elif kind is contextvars.ContextVar:
            self._computed(thing, functools.partial(thing.get, MISSING), path, wholly)
        elif kind is weakref.ref:
            self._computed(thing, thing, path, wholly)
        elif kind in (operator.attrgetter, operator.methodcaller):
            raise Unreplayable(f"there is no telling which attributes `{path}` reads; use a lambda")
        elif kind is _MEMOISED:
            self._memoised(thing, path)
        elif kind is Primitive:
            self._follow((thing.forward, thing.joint, *thing.rules), path)
        elif kind is Replay:
            self._follow(tuple({value.primitive for value in thing.program.operations}), path)
        elif package_of(kind.__module__) == ENGINE:
            if hasattr(thing, "__wrapped__"):
                self._follow(thing.__wrapped__, path, wholly)
                self._attributes(thing, path, False)
        elif kind.__module__ != "logging":  # which is contact with the outside
            self._instance(thing, path, wholly)

    def _memoised(self, function: Any, path: str) -> None:
        """On a hit its code does not run, so guard that what it has cached stays there."""

        def held() -> dict[int, Any]:
            parts = [x for x in gc.get_referents(function) if x is not vars(function)]
            return {
                id(x): x
                for part in parts
                for x in (part.values() if type(part) is dict else [part])
            }

        then = held()
        self._guards[id(function)] = Guard(path, lambda: held().keys() >= then.keys())
        own = ("object", "_lru_list_elem")  # the cache's own markers and links
        self._follow(tuple([x for x in then.values() if type(x).__name__ not in own]), f"{path}()")

    def _ran(self, function: Any) -> bool:
        """Whether it ran, or may be a library's wrapper around something that did."""
        scope = function.__code__, id(function.__globals__)
        return scope in self._watch.scopes or is_foreign(function.__globals__.get("__name__"))

    def _function(self, function: Any, path: str, wholly: bool) -> None:
        module = str(function.__globals__.get("__name__"))
        cells = {}
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with contextlib.suppress(ValueError):  # not assigned yet
                cells[name] = cell, cell.cell_contents
        if package_of(module) in (ENGINE, "functools", "contextlib"):  # a fixed wrapper
            self._follow(tuple(tree.flatten([held for _, held in cells.values()])[0]), path)
        elif not is_foreign(module):
            if function.__dict__ or wholly:
                self._attributes(function, path, wholly)
            if self._ran(function):
                self._field(function, "__code__", path)
                for part in ("__defaults__", "__kwdefaults__"):
                    if getattr(function, part):
                        self._field(function, part, f"{path}.{part}")
                for name, (cell, _) in cells.items():
                    self._field(cell, "cell_contents", name)

    def _class(self, kind: type, wholly: bool) -> None:
        for base in kind.__mro__:
            if _is_fixed(base):
                continue
            (table,) = gc.get_referents(vars(base))  # the dict behind the read-only proxy
            self._guards[id(table)] = guards.absent(
                base.__name__, table, None if wholly else self._names
            )
            for key, value in table.items():
                is_data = wholly and not key.startswith("_") and not hasattr(type(value), "__get__")
                idle = type(value) is types.FunctionType and not self._ran(value)
                if (is_data or self._watch.uses(key, value)) and not idle:
                    self._item(table, key, f"{base.__name__}.{key}", is_data)
        self._follow(type(kind), kind.__name__)

    def _instance(self, thing: Any, path: str, wholly: bool) -> None:
        kind = type(thing)
        if isinstance(thing, _CONTAINERS):
            for key, item in thing.items() if isinstance(thing, Mapping) else enumerate(thing):
                self._follow(key, f"a key of {path}", wholly)
                self._follow(item, f"{path}[{key!r}]" if kind is not tuple else path, wholly)
            if not isinstance(thing, tuple | frozenset):
                self._guards[id(thing), None] = guards.contents(path, thing)
        elif is_library(kind.__module__) or _has_hidden_state(kind):
            return self._pickled(thing, path)
        if not _is_fixed(kind) or hasattr(thing, "__dict__") or hasattr(kind, "__slots__"):
            self._field(thing, "__class__", f"type({path})", wholly)
            self._attributes(thing, path, wholly)

    def _attributes(self, thing: Any, path: str, wholly: bool) -> None:
        for base in type(thing).__mro__:
            if "__slots__" in vars(base) and not is_library(base.__module__):
                for key, slot in vars(base).items():
                    wanted = wholly or key in self._names
                    if wanted and isinstance(slot, types.MemberDescriptorType):
                        self._field(thing, key, f"{path}.{key}", wholly)
        if hasattr(thing, "__dict__"):
            table = vars(thing)
            place = None if isinstance(thing, threading.local) else ("dict_of", thing)
            self._guards[id(thing), "__dict__"] = Guard(path, lambda: vars(thing) is table, place)
            self._namespace(table, path, wholly, wholly)

    def _namespace(self, table: dict[str, Any], path: str, all_names: bool, wholly: bool) -> None:
        subject = f"the attributes of {path}"  # a new one may hide one of the class
        self._guards[id(table)] = guards.absent(subject, table, None if all_names else self._names)
        for key, value in list(table.items()):
            if (all_names or self._watch.uses(key, value)) and not str(key).startswith("__"):
                self._item(table, key, f"{path}.{key}", wholly)

    def _pickled(self, thing: Any, path: str) -> None:
        """For state that Python cannot walk: generators of numbers, iterators, DataFrames."""
        try:
            if type(thing).__module__ == "itertools":
                raise TypeError("Python is giving up pickling these.")
            state = pickle.dumps(thing)
        except Exception as error:
            raise Unreplayable(
                f"there is no telling whether `{path}`, a {type(thing).__name__}, has changed"
            ) from error
        self._count_bytes(len(state), path)
        self._guards[id(thing)] = Guard(path, lambda: pickle.dumps(thing) == state)

    def _count_bytes(self, count: int, path: str) -> None:
        self._bytes += count
        if self._bytes > MOST_BYTES:
            raise Unreplayable(
                f"it reaches over {MOST_BYTES >> 20} MiB of plain data, as in `{path}`, which each "
                "call would have to compare; pass it as an argument or wrap it in ag.tensor"
            )


def _is_fixed(kind: type) -> bool:
    """Whether a class belongs to a library. One made at run time may only seem to."""
    if not kind.__flags__ & _DEFINED_IN_PYTHON:
        return True
    home = sys.modules.get(kind.__module__)
    return is_foreign(kind.__module__) and getattr(home, kind.__name__, None) is kind


def _has_hidden_state(kind: type) -> bool:
    """Whether instances have fields of their own in C, beside any dict and slots."""
    return kind is not threading.local and any(
        base.__base__
        and base.__basicsize__ > base.__base__.__basicsize__
        and {"__slots__", "__dict__", "__weakref__"}.isdisjoint(vars(base))
        for base in kind.__mro__
    )
