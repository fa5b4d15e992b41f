"""Finds the Python values that a function can reach, and writes a test that each is unchanged."""

import contextlib
import contextvars
import enum
import functools
import io
import keyword
import operator
import pickle
import sys
import threading
import types
import weakref
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ..core import Primitive, Tensor, tree
from .program import Program, Replay, frozen
from .source import Source
from .watch import ENGINE, Watch, is_library, is_standard

MOST_VALUES = 100_000
MOST_BYTES = 256 * 2**20
_SPELLED_OUT = 24  # a longer container is compared in a loop

BY_VALUE = (int, float, complex, str, bytes, range, slice, np.number, np.bool_, np.dtype)
_UNCHANGING = (
    *(*BY_VALUE, type(None), type(...), enum.Enum, np.ufunc, type(np.sum), Program, Replay),
    *(types.GetSetDescriptorType, types.MemberDescriptorType, types.WrapperDescriptorType),
    *(types.MethodDescriptorType, types.GenericAlias, types.UnionType, types.CodeType),
    *(contextlib.ContextDecorator, io.IOBase, type(threading.Lock()), type(threading.RLock())),
)
_PARTS: dict[Any, tuple[str, ...]] = {  # immutable wrappers, and what they hold
    types.MethodType: ("__func__", "__self__"),
    types.BuiltinMethodType: ("__self__",),
    types.MethodWrapperType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    type(functools.cache(len)): ("__wrapped__",),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
_MISSING = object()


class Guard(NamedTuple):
    test: str  # a Python expression
    subject: str  # what it is about, in the user's words


class Unguardable(Exception):
    """The function reaches something whose changes cannot be noticed."""


def same(now: Any, then: Any) -> bool:
    return now is then or (
        type(now) is type(then) and isinstance(now, BY_VALUE) and frozen(now) == frozen(then)
    )


def unchanged(source: Source, expression: str, value: Any) -> str:
    """A test that `expression` still gives `value`."""
    test = f"{expression} is {source.name(value)}"
    if isinstance(value, BY_VALUE) and not isinstance(value, bool):
        return f"({test} or {source.name(same)}({expression}, {source.name(value)}))"
    return test


def _same_items(now: Any, then: list[Any]) -> bool:
    return all(map(operator.is_, now, then)) or all(map(same, now, then))


def _same_bytes(array: Any, then: bytes) -> bool:
    return then.startswith(array if array.flags.c_contiguous else array.tobytes())  # no copy


class Reach:
    """Walks from `roots` and from the globals of the code that ran, along the names that it uses."""

    def __init__(self, source: Source, watch: Watch, roots: Iterable[tuple[str, Any]]) -> None:
        self.tensors: dict[int, tuple[Tensor, str]] = {}
        self.visited: dict[int, tuple[Any, bool]] = {}
        self._source, self._watch = source, watch
        self._guards: dict[str, str] = {}
        self._queue = deque((thing, path, False) for path, thing in roots)
        self._bytes = 0
        for scope, names in watch.scopes.values():
            for name in sorted(names.globals & scope.keys()):
                expression = f"{source.name(scope)}[{source.name(name)}]"
                self._follow(expression, scope[name], name, names.reflective)
            for name in names.modules:
                self._queue.append((sys.modules.get(name), name, names.reflective))
                self._queue.append((sys.modules.get(scope.get("__package__") or ""), name, False))
        while self._queue:
            thing, path, wholly = self._queue.popleft()
            if not isinstance(thing, _UNCHANGING):
                wholly = wholly or id(thing) in watch.reflected
                if id(thing) not in self.visited or wholly > self.visited[id(thing)][1]:
                    self.visited[id(thing)] = thing, wholly
                    self._visit(thing, source.name(thing), path, wholly)
            if len(self._queue) + len(self._guards) > MOST_VALUES:
                raise Unguardable(
                    f"it reaches over {MOST_VALUES:,} Python values, as in `{path}`; "
                    "keep data in arrays or Tensors"
                )
        self.guards = [Guard(*item) for item in self._guards.items()]

    def _follow(self, expression: str, value: Any, path: str, wholly: bool) -> None:
        self._guards.setdefault(unchanged(self._source, expression, value), path)
        self._queue.append((value, path, wholly))

    def _visit(self, thing: Any, name: str, path: str, wholly: bool) -> None:
        kind = type(thing)
        if isinstance(thing, Tensor):
            self.tensors[id(thing)] = thing, path
            if getattr(thing, "__dict__", None):
                self._attributes(thing, name, path, wholly)
        elif kind in _PARTS:
            self._queue.extend((getattr(thing, part), path, wholly) for part in _PARTS[kind])
        elif kind is types.FunctionType:
            self._function(thing, name, path, wholly)
        elif isinstance(thing, types.ModuleType):
            if not is_library(thing.__name__) and not is_standard(thing.__name__):
                self._attributes(thing, name, path, None if wholly else False)
        elif isinstance(thing, type):
            self._class(thing, wholly)
        elif kind in (np.ndarray, np.memmap) and not thing.dtype.hasobject:
            self._array(thing, name, path)
        elif kind is contextvars.ContextVar:
            self._follow(
                f"{name}.get({self._source.name(_MISSING)})", thing.get(_MISSING), path, wholly
            )
        elif kind is weakref.ref:
            self._follow(f"{name}()", thing(), path, wholly)
        elif kind in (operator.attrgetter, operator.methodcaller):
            raise Unguardable(f"there is no telling which attributes `{path}` reads; use a lambda")
        elif kind is Primitive:
            self._queue.append(((thing.forward, thing.joint, *thing.rules), path, False))
        elif kind.__module__.startswith(ENGINE):
            self._queue.append((getattr(thing, "__wrapped__", None), path, wholly))
        elif kind.__module__ != "logging":  # which is contact with the outside
            self._instance(thing, name, path, wholly)

    def _function(self, function: Any, name: str, path: str, wholly: bool) -> None:
        module = function.__globals__.get("__name__")
        ours = is_library(module) or is_standard(module)
        if ours and not str(module).startswith((ENGINE, "functools", "contextlib")):
            return
        if not ours:
            if not self._ran(function) and not function.__dict__:
                return
            self._guards[f"{name}.__code__ is {self._source.name(function.__code__)}"] = path
            for part in ("__defaults__", "__kwdefaults__"):
                if getattr(function, part):
                    self._follow(f"{name}.{part}", getattr(function, part), f"{path}.{part}", False)
            if function.__dict__:
                self._attributes(function, name, path, wholly)
        for variable, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with contextlib.suppress(ValueError):  # not assigned yet
                if ours:
                    self._queue.append((tuple(tree.flatten(cell.cell_contents)[0]), path, False))
                else:
                    expression = f"{self._source.name(cell)}.cell_contents"
                    self._follow(expression, cell.cell_contents, variable, False)

    def _ran(self, function: Any) -> bool:
        """Whether it ran, or may be a library's wrapper around something that did."""
        module = function.__globals__.get("__name__")
        scope = function.__code__, id(function.__globals__)
        return scope in self._watch.scopes or is_library(module) or is_standard(module)

    def _class(self, kind: type, wholly: bool) -> None:
        name, seen = self._source.name(kind), set()
        for base in kind.__mro__:
            if is_library(base.__module__) or is_standard(base.__module__):
                continue
            table = self._source.name(vars(base))
            if wholly:
                self._guards[f"len({table}) == {len(vars(base))}"] = base.__name__
            for key, value in vars(base).items():
                data = not key.startswith("_") and not hasattr(value, "__get__")
                idle = type(value) is types.FunctionType and not self._ran(value)
                hidden = key in seen
                seen.add(key)
                if not idle and not hidden and (key in self._watch.attributes or (wholly and data)):
                    direct = type(value) in (types.FunctionType, property) or not hasattr(
                        value, "__get__"
                    )
                    expression = (
                        f"{name}.{key}"
                        if direct and _is_name(key)
                        else f"{table}[{self._source.name(key)}]"
                    )
                    self._follow(expression, value, f"{base.__name__}.{key}", wholly and data)
        self._queue.append((type(kind), kind.__name__, False))

    def _instance(self, thing: Any, name: str, path: str, wholly: bool) -> None:
        kind = type(thing)
        if isinstance(thing, tuple | frozenset):
            self._queue.extend((item, f"{path}[{i}]", wholly) for i, item in enumerate(thing))
        elif isinstance(thing, list | deque | set | dict | types.MappingProxyType):
            self._container(thing, name, path, wholly)
        elif is_library(kind.__module__) or _has_hidden_state(kind):
            return self._pickled(thing, name, path)
        if kind.__module__ != "builtins":
            self._guards[f"type({name}) is {self._source.name(kind)}"] = f"type({path})"
            self._queue.append((kind, kind.__name__, wholly))
            self._attributes(thing, name, path, wholly)

    def _attributes(self, thing: Any, name: str, path: str, wholly: bool | None) -> None:
        """`wholly` is None for all the attributes of this object, but not of those that it holds."""
        kind, table = type(thing), getattr(thing, "__dict__", None)
        wanted = self._watch.attributes
        for base in kind.__mro__:
            for key in (
                vars(base)
                if vars(base).get("__slots__") and not is_library(base.__module__)
                else ()
            ):
                if isinstance(vars(base)[key], types.MemberDescriptorType) and (
                    wholly or key in wanted
                ):
                    expression = (
                        f"getattr({name}, {self._source.name(key)}, {self._source.name(_MISSING)})"
                    )
                    self._follow(
                        expression, getattr(thing, key, _MISSING), f"{path}.{key}", bool(wholly)
                    )
        if table is None:
            return
        if not isinstance(thing, types.ModuleType):  # a new attribute may hide one of the class
            self._guards[f"len({name}.__dict__) == {len(table)}"] = f"the attributes of {path}"
        customised = isinstance(kind.__getattribute__, types.FunctionType)
        for key, value in list(table.items()):
            if (key in wanted or wholly is not False) and not str(key).startswith("__"):
                direct = _is_name(key) and not customised and not hasattr(kind, key)
                expression = (
                    f"{name}.{key}" if direct else f"{name}.__dict__[{self._source.name(key)}]"
                )
                self._follow(expression, value, f"{path}.{key}", bool(wholly))

    def _container(self, thing: Any, name: str, path: str, wholly: bool) -> None:
        refer, mapping = self._source.name, hasattr(thing, "values")
        keys = list(thing) if mapping else range(len(thing))
        items = list(thing.values() if mapping else thing)
        ordered = mapping and len(thing) > 1
        self._guards[
            f"[*{name}] == {refer(keys)}" if ordered else f"len({name}) == {len(thing)}"
        ] = path
        if type(thing) in (list, dict) and len(thing) <= _SPELLED_OUT:
            for key, item in zip(keys, items, strict=True):
                self._follow(
                    f"{name}[{refer(key) if mapping else key}]", item, f"{path}[{key!r}]", wholly
                )
        else:
            if mapping and not ordered:
                self._guards[f"[*{name}] == {refer(keys)}"] = path
            self._guards[f"{refer(_same_items)}({name}{'.values()' * mapping}, {refer(items)})"] = (
                path
            )
            for key, item in zip(keys, items, strict=True):
                self._queue.append((item, f"{path}[{key!r}]", wholly))

    def _array(self, array: Any, name: str, path: str) -> None:
        self._count_bytes(array.nbytes, path)
        shape, dtype, data = map(self._source.name, (array.shape, array.dtype, array.tobytes()))
        test = f"{self._source.name(_same_bytes)}({name}, {data})"
        test = (
            f"{name}.tobytes() == {data}"
            if array.nbytes < 2048 or array.dtype.kind in "mM"
            else test
        )
        self._guards[f"{name}.shape == {shape} and {name}.dtype is {dtype} and {test}"] = path

    def _pickled(self, thing: Any, name: str, path: str) -> None:
        """For state that Python cannot walk: generators of numbers, iterators, DataFrames."""
        try:
            state = pickle.dumps(thing)
        except Exception as error:
            raise Unguardable(
                f"there is no telling whether `{path}`, a {type(thing).__name__}, has changed"
            ) from error
        self._count_bytes(len(state), path)
        self._guards[f"{self._source.name(pickle.dumps)}({name}) == {self._source.name(state)}"] = (
            path
        )

    def _count_bytes(self, count: int, path: str) -> None:
        self._bytes += count
        if self._bytes > MOST_BYTES:
            raise Unguardable(
                f"it reaches over {MOST_BYTES >> 20} MiB of plain data, as in `{path}`, which each "
                "call would have to compare; pass it as an argument or wrap it in ag.tensor"
            )


def _is_name(key: Any) -> bool:
    return type(key) is str and key.isascii() and key.isidentifier() and not keyword.iskeyword(key)


def _has_hidden_state(kind: type) -> bool:
    """Whether instances have fields of their own in C, beside any dict and slots."""
    return (
        kind is not threading.local
        and any(
            base.__basicsize__ > base.__base__.__basicsize__  # type: ignore[union-attr]
            and {"__slots__", "__dict__", "__weakref__"}.isdisjoint(vars(base))
            for base in kind.__mro__[:-1]
        )
    )
