"""Finds the Python values that running code can reach, and makes a guard for each.

The walk goes on as each piece of code begins, along the names in it. Code can change only what it
can reach, so each guard notes its value as it was before the call.
"""

import collections
import contextlib
import contextvars
import functools
import gc
import importlib.util
import io
import operator
import pickle
import sys
import threading
import types
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...core import Primitive, Tensor, tree
from ..program.replay import Replay
from ..tracing.effects import BY_VALUE
from ..tracing.origins import Origin, origin_of, package_of
from ..tracing.recorder import Refusal
from . import guards
from .guards import MISSING, Guard, Table
from .names import Chain, Names
from .purity import Treatment, contact_in_c, treatment

MOST_VALUES = 100_000
MOST_BYTES = 256 * 2**20
_MEMOISED = type(functools.cache(len))
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_UNCHANGING = (
    *(*BY_VALUE, type(None), type(...), type(NotImplemented), np.ufunc, type(np.sum)),
    *(types.GetSetDescriptorType, types.MemberDescriptorType, types.WrapperDescriptorType),
    *(types.GenericAlias, types.UnionType, types.CodeType, contextlib._GeneratorContextManager),
)
_CONTAINERS = (list, collections.deque, set, dict, types.MappingProxyType, tuple, frozenset)
_WRAPPERS: dict[Any, tuple[str, ...]] = {  # immutable, with the attributes that they hold
    types.MethodType: ("__func__", "__self__"),
    types.MethodWrapperType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}


@dataclass(eq=False, slots=True)
class _Namespace:
    """The attributes of an object, a class or a module."""

    path: str
    table: Table
    before: dict[str, Any]
    owner: Callable[[], Any]
    slots: set[str]  # those of its names that are not in the table
    is_module: bool
    is_class: bool
    open: bool = False  # to reflection, so that any of its names may be used
    named: set[str] = field(default_factory=set)  # names that are known to be meant for it
    guarded: set[str] = field(default_factory=set)


class Reach:
    """What code can get to from the roots, and from its globals.

    An object that reflective code has held is `open`: all its attributes count, and theirs too.
    """

    def __init__(self) -> None:
        self.tensors: dict[int, tuple[Tensor, str]] = {}
        self.visited: dict[int, Any] = {}
        self.memos: list[Guard] = []  # these hold if the call has cached nothing new
        self._paths: dict[int, str] = {}
        self._open: dict[int, Any] = {}
        self._weak: set[int] = set()
        self._guards: dict[Hashable, Guard] = {}
        self._methods_found: dict[Hashable, types.CodeType] = {}  # guarded only if they run
        self._namespaces: dict[int, _Namespace] = {}
        self._attributes: set[str] = set()
        self._methods: set[str] = set()
        self._ran: dict[int, Names] = {}  # by the id of the code
        self._scopes: set[tuple[int, int]] = set()
        self._idle: dict[int, list[tuple[types.FunctionType, str]]] = {}  # by the id of the code
        self._queue: collections.deque[tuple[Any, str, bool]] = collections.deque()
        self._values = self._bytes = 0

    def guards(self, ran: Callable[[types.CodeType], bool]) -> list[Guard]:
        idle = {key for key, code in self._methods_found.items() if not ran(code)}
        return [guard for key, guard in self._guards.items() if key not in idle]

    # What the watch reports

    def add_root(self, thing: object, path: str, weakly: bool = False) -> None:
        if weakly and type(thing).__weakrefoffset__:
            self._weak.add(id(thing))
        self._follow(thing, path)
        self._walk()

    def add_code(self, code: types.CodeType, names: Names) -> bool:
        """Code is about to run for the first time. Has a function with that code been reached?"""
        self.add_names(names.attributes, names.methods)
        self._ran[id(code)] = names
        functions = self._idle.pop(id(code), [])
        for function, path in functions:
            self._function_parts(function, path)
        self._walk()
        return bool(functions)

    def add_names(self, attributes: Iterable[str], methods: Iterable[str] = ()) -> None:
        """These may be looked up on any object."""
        new = {*attributes} - self._attributes | {*methods} - self._methods
        self._attributes.update(attributes)
        self._methods.update(methods)
        for namespace in list(self._namespaces.values()) if new else ():
            self._use(namespace, new)
        self._walk()

    def add_names_of(self, owner: object, names: set[str]) -> bool:
        """These are looked up on `owner`. False if it is unknown, so that they count for all."""
        if id(owner) not in self.visited or isinstance(owner, Tensor):
            self.add_names(names)
            return False
        bases = owner.__mro__ if isinstance(owner, type) else (owner,)
        for holder in (*bases, *type(owner).__mro__):
            namespace = self._namespaces.get(id(holder))
            if namespace and not names <= namespace.named:
                namespace.named |= names
                self._use(namespace, names)
        self._walk()
        return True

    def add_globals(self, names: Names, scope: dict[str, Any], built_in: dict[str, Any]) -> None:
        if (id(names), id(scope)) in self._scopes:
            return
        self._scopes.add((id(names), id(scope)))
        everything = [Chain((x,), True) for x in scope if names.all_globals and x[:2] != "__"]
        for chain in sorted([*names.chains, *everything]):
            first = chain.names[0]
            if first not in scope:
                if origin_of(scope.get("__name__")) is Origin.COMPANION:
                    self.add_names(chain.names[1:])
                    continue
                self._item(scope, first, first)
            self._chain(scope if first in scope else built_in, chain, names.reflective, scope)
        for name, dots in names.imports:
            name = importlib.util.resolve_name("." * dots + name, scope.get("__package__"))
            for length in range(name.count(".") + 1):
                prefix = name.rsplit(".", length)[0]
                self._follow(self._item(sys.modules, prefix, prefix), prefix, names.reflective)
        self._walk()

    def add_reflected(self, held: Iterable[Any]) -> None:
        """Reflective code holds these. One that the call has made may hold older ones."""
        pending = list(held)
        for thing in pending:
            if id(thing) in self._open or isinstance(thing, (*_UNCHANGING, np.ndarray, Tensor)):
                continue
            if id(thing) in self.visited:
                self._follow(thing, self._paths[id(thing)], True)
            elif len(pending) < MOST_VALUES:
                self._open[id(thing)] = thing
                inside = gc.get_referents(thing) if not callable(thing) else ()
                pending += [x for x in inside if not isinstance(x, types.FrameType)]
        self._walk()

    def add_guard(self, key: Hashable, guard: Guard) -> None:
        self._guards.setdefault(key, guard)

    # The walk

    def _follow(self, thing: object, path: str, opened: bool = False) -> None:
        self._values += 1
        if self._values > 2 * MOST_VALUES:  # each item comes with its key
            raise Refusal(
                f"it reaches over {MOST_VALUES:,} Python values, as in `{path}`; "
                "keep data in arrays or Tensors"
            )
        if thing is not MISSING and not isinstance(thing, _UNCHANGING):
            self._queue.append((thing, path, opened))

    def _walk(self) -> None:
        while self._queue:
            thing, path, opened = self._queue.popleft()
            key = id(thing)
            if key not in self.visited or (opened and key not in self._open):
                if opened:
                    self._open[key] = thing
                self.visited[key] = thing
                self._visit(thing, self._paths.setdefault(key, path), key in self._open)

    def _holder(self, thing: object) -> Callable[[], Any]:
        return weakref.ref(thing) if id(thing) in self._weak else lambda: thing

    def _item(self, table: dict[str, Any], key: str, path: str) -> Any:
        value = table.get(key, MISSING)
        self.add_guard((id(table), key), guards.item(path, lambda: table, key, value))
        return value

    def _field(self, owner: object, name: str, path: str) -> Any:
        value = getattr(owner, name, MISSING)
        self.add_guard((id(owner), name), guards.field(path, self._holder(owner), name, value))
        return value

    def _chain(self, table: Any, chain: Chain, opened: bool, scope: dict[str, Any]) -> None:
        """As far as it leads through modules, a chain's names are meant for those alone."""
        for length, name in enumerate(chain.names, start=1):
            path = ".".join(chain.names[:length])
            value = self._item(table, name, path)
            if type(value) is not types.ModuleType or length == len(chain.names):
                break
            table = vars(value)
        rest = chain.names[length:]
        self.add_names(rest[: len(rest) - chain.called], rest[-1:])
        seen_when_called = type(value) is types.BuiltinFunctionType and chain.called
        ours = origin_of(scope.get("__name__")) is Origin.COMPANION
        if seen_when_called:
            self._follow(_bound_object(value), path, opened)
        elif not (ours and isinstance(value, (*_LOCKS, _MEMOISED))):
            self._follow(value, path, opened and not ours)

    def _use(self, namespace: _Namespace, names: Iterable[str]) -> None:
        for key in sorted((namespace.before.keys() & names) - namespace.guarded, key=str):
            value = namespace.before[key]
            runs = callable(value) or hasattr(type(value), "__get__")
            special = str(key)[:2] == "__" == str(key)[-2:]
            if namespace.is_module or namespace.is_class:
                implied = runs if special else namespace.open
            else:
                implied = special or namespace.open
            if implied or self._is_named(namespace, key, runs):
                namespace.guarded.add(key)
                self._attribute(namespace, key, value, namespace.open and not runs)

    def _is_named(self, namespace: _Namespace, key: str, runs: bool = True) -> bool:
        return key in namespace.named or key in self._attributes or (runs and key in self._methods)

    def _attribute(self, namespace: _Namespace, key: str, value: Any, is_data: bool) -> None:
        path, place = f"{namespace.path}.{key}", (id(namespace), key)
        if key in namespace.slots:
            self._guards[place] = guards.field(path, namespace.owner, key, value)
        else:
            self._guard_in(namespace, place, guards.item(path, namespace.table, key, value))
        if namespace.is_class and type(value) is types.FunctionType:
            self._methods_found[place] = value.__code__
        if namespace.is_module and type(value) is types.BuiltinFunctionType:
            value = _bound_object(value)
        if namespace.is_class and type(value) is property and issubclass(Tensor, namespace.owner()):
            return
        shared = namespace.is_module or namespace.is_class
        self._follow(value, path, is_data if shared else namespace.open)

    def _guard_in(self, namespace: _Namespace, key: Hashable, guard: Guard) -> None:
        in_class = namespace.is_class
        self._guards[key] = guards.in_class(namespace.owner(), guard) if in_class else guard

    def _namespace(self, owner: object, path: str, table: Table, opened: bool) -> None:
        namespace = self._namespaces.get(id(owner))
        if namespace is None:
            kinds = isinstance(owner, types.ModuleType), isinstance(owner, type)
            slots = _slots(owner)
            namespace = _Namespace(
                path, table, table() | slots, self._holder(owner), {*slots}, *kinds
            )
            self._namespaces[id(owner)] = namespace
            # The guard outlives the walk, so it holds these few sets and not the walk itself.
            sets = namespace.named, self._attributes, self._methods
            matters = functools.partial(_matters, sets, namespace.is_class)
            subject = f"the attributes of {path}"  # a new one may hide one of the class
            if table is not dict:
                absent = guards.absent(subject, table, matters, not any(kinds))
                self._guard_in(namespace, id(owner), absent)
        if opened:
            namespace.open = True
            namespace.named.add("*")
        self._use(namespace, namespace.before)

    def _visit(self, thing: Any, path: str, opened: bool) -> None:
        kind = type(thing)
        if isinstance(thing, Tensor):
            self.tensors[id(thing)] = thing, path
            self._follow(kind, kind.__name__)
            if getattr(thing, "__dict__", None):
                self._instance_attributes(thing, path, opened)
        elif wrapper := next((x for x in kind.__mro__ if x in _WRAPPERS), None):
            self._follow(tuple([getattr(thing, part) for part in _WRAPPERS[wrapper]]), path, opened)
            if kind is not wrapper:
                self._follow(kind, kind.__name__)
                self._instance_attributes(thing, path, opened)
        elif kind is types.FunctionType:
            self._function(thing, path, opened)
        elif isinstance(thing, types.ModuleType):
            ordinary = origin_of(thing.__name__) is Origin.USER
            self._namespace(thing, path, lambda: vars(thing), opened and ordinary)
        elif isinstance(thing, type):
            self._require_pure(thing, path, unless=_is_python_class(thing))
            self._class(thing, opened)
        elif kind in (np.ndarray, np.memmap) and not thing.dtype.hasobject:
            self._count_bytes(thing.nbytes, path)
            self.add_guard(id(thing), guards.elements(path, thing))
        elif kind in (contextvars.ContextVar, weakref.ref):
            read = (thing,) if kind is weakref.ref else (thing.get, MISSING)
            self.add_guard(id(thing), guards.reading(path, *read))
            self._follow(read[0](*read[1:]), path, opened)
        elif kind in (operator.attrgetter, operator.methodcaller):
            raise Refusal(f"there is no telling which attributes `{path}` reads; use a lambda")
        elif kind is _MEMOISED:
            if treatment(thing.__module__) is Treatment.EVERYTHING:
                self._memoised(thing, path)
        elif kind is Primitive:
            self._follow((thing.forward, thing.joint, *thing.rules), path)
        elif kind is Replay:
            self._follow(tuple({value.primitive for value in thing.program.operations}), path)
        elif origin_of(kind.__module__) is Origin.ENGINE:
            if hasattr(thing, "__wrapped__"):
                self._follow(thing.__wrapped__, path, opened)
                self._instance_attributes(thing, path, False)
        elif not _is_output(thing):  # writing to it is seen as a call
            self._instance(thing, path, opened and package_of(kind.__module__) != "logging")

    def _require_pure(self, function: object, path: str, unless: bool = False) -> None:
        """C can call it, as `map` does, with no event for the watch to see."""
        if not unless and (contact := contact_in_c(function)):
            raise Refusal(f"{contact} (through `{path}`)")

    def _memoised(self, function: Any, path: str) -> None:
        """On a hit its code does not run, so guard that what it has cached stays there."""

        def held() -> dict[int, Any]:
            parts = [x for x in gc.get_referents(function) if x is not vars(function)]
            inside = [part.values() if type(part) is dict else [part] for part in parts]
            return {id(x): x for values in inside for x in values}

        then = held()
        self.add_guard(id(function), Guard(path, lambda: held().keys() >= then.keys()))
        self.memos.append(Guard(f"the cache of {path}", lambda: held().keys() == then.keys()))
        own = ("object", "_lru_list_elem")  # the cache's own markers and links
        self._follow(tuple([x for x in then.values() if type(x).__name__ not in own]), f"{path}()")

    def _function(self, function: types.FunctionType, path: str, opened: bool) -> None:
        module = function.__globals__.get("__name__")
        if treatment(module) is not Treatment.EVERYTHING:  # it may be a wrapper of the user's code
            if origin_of(module) is not Origin.NUMERICAL or hasattr(function, "__wrapped__"):
                held = [_content(cell) for cell in function.__closure__ or ()]
                if origin_of(module) is Origin.ENGINE:  # whose lists and dicts are its own affair
                    held = tree.flatten(held)[0]
                self._follow(tuple(filter(_may_be_users, held)), path, opened)
            return
        if function.__dict__ or opened:
            self._instance_attributes(function, path, opened)
        if id(function.__code__) in self._ran or (opened and "__closure__" in self._attributes):
            self._function_parts(function, path)
        if id(function.__code__) not in self._ran:
            self._idle.setdefault(id(function.__code__), []).append((function, path))

    def _function_parts(self, function: types.FunctionType, path: str) -> None:
        self._field(function, "__code__", path)
        if names := self._ran.get(id(function.__code__)):  # what runs may be a copy of it
            self.add_globals(names, function.__globals__, function.__builtins__)  # type: ignore[attr-defined]
        for part in ("__defaults__", "__kwdefaults__"):
            if getattr(function, part):
                self._follow(self._field(function, part, f"{path}.{part}"), f"{path}.{part}")
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        for name, cell in cells:
            if _content(cell) is not MISSING:
                self._follow(self._field(cell, "cell_contents", name), name)
            else:
                self.add_guard(id(cell), guards.reading(name, _content, cell))

    def _class(self, kind: type, opened: bool) -> None:
        for base in filter(_is_python_class, kind.__mro__):
            (table,) = gc.get_referents(vars(base))  # the dict behind the read-only proxy
            of_library = origin_of(base.__module__) not in (Origin.USER, Origin.COMPANION)
            fixed = of_library and getattr(sys.modules.get(base.__module__), base.__name__, None)
            self._namespace(base, base.__name__, _giving(table), opened and fixed is not base)
        if _is_python_class(type(kind)):
            self._follow(type(kind), kind.__name__)

    def _instance(self, thing: Any, path: str, opened: bool) -> None:
        kind = type(thing)
        if isinstance(thing, _CONTAINERS):
            for key, item in thing.items() if isinstance(thing, Mapping) else enumerate(thing):
                self._follow(key, f"a key of {path}", opened)
                self._follow(item, f"{path}[{key!r}]" if kind is not tuple else path, opened)
            if not isinstance(thing, tuple | frozenset):
                self.add_guard((id(thing), None), guards.contents(path, thing))
            self._follow(getattr(thing, "default_factory", None), path)
        elif origin_of(kind.__module__) is Origin.NUMERICAL or _has_hidden_state(kind):
            in_c = callable(thing) and type(kind.__call__) is types.WrapperDescriptorType
            self._require_pure(thing, path, unless=not in_c)
            if kind is types.BuiltinFunctionType:
                return self._follow(_bound_object(thing), path, opened)
            if kind not in (types.MethodDescriptorType, types.ClassMethodDescriptorType):
                self._pickled(thing, path)
            return
        if _is_python_class(kind):
            self._field(thing, "__class__", f"type({path})")
            self._follow(kind, kind.__name__, opened)
        self._instance_attributes(thing, path, opened)

    def _instance_attributes(self, thing: Any, path: str, opened: bool) -> None:
        owner, key = self._holder(thing), (id(thing), "__dict__")
        if isinstance(thing, threading.local):  # each thread sees a dict of its own
            self.add_guard(key, guards.reading(path, vars, thing))
            self._namespace(thing, path, _giving(vars(thing)), opened)
        elif type(thing).__dictoffset__:
            self.add_guard(key, Guard(path, lambda: True, ("dict_of", owner)))
            self._namespace(thing, path, lambda: vars(owner()), opened)
        elif _slots(thing):
            self._namespace(thing, path, dict, opened)

    def _pickled(self, thing: object, path: str) -> None:
        """For state that Python cannot walk: generators of numbers, iterators, DataFrames."""
        try:
            if type(thing).__module__ == "itertools":
                raise TypeError("Python is giving up pickling these.")
            state = pickle.dumps(thing)
        except Exception as error:
            raise Refusal(
                f"there is no telling whether `{path}`, a {type(thing).__name__}, has changed"
            ) from error
        self._count_bytes(len(state), path)
        self.add_guard(id(thing), Guard(path, lambda: pickle.dumps(thing) == state))

    def _count_bytes(self, count: int, path: str) -> None:
        self._bytes += count
        if self._bytes > MOST_BYTES:
            raise Refusal(
                f"it reaches over {MOST_BYTES >> 20} MiB of plain data, as in `{path}`, which each "
                "call would have to compare; pass it as an argument or wrap it in ag.tensor"
            )


def _giving(table: dict[str, Any]) -> Table:
    return lambda: table


def _matters(sets: tuple[set[str], ...], is_class: bool, key: str) -> bool:
    """Whether a new attribute could change what the code does. "*" marks an open namespace."""
    if is_class and key in ("__slotnames__", "__annotations__"):  # which Python caches there
        return False
    return str(key)[:2] == "__" or any(key in names or "*" in names for names in sets)


def _slots(thing: object) -> dict[str, Any]:
    return {
        key: getattr(thing, key, MISSING)
        for base in type(thing).__mro__
        if "__slots__" in vars(base) and origin_of(base.__module__) is not Origin.ENGINE
        for key, slot in vars(base).items()
        if isinstance(slot, types.MemberDescriptorType)
    }


def _content(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return MISSING


def _bound_object(function: types.BuiltinFunctionType) -> object:
    owner = function.__self__
    return None if isinstance(owner, types.ModuleType | type) else owner


def _may_be_users(held: object) -> bool:
    """A library's wrapper also holds caches of its own, which change harmlessly."""
    return not isinstance(held, weakref.WeakKeyDictionary | types.ModuleType)


def _is_output(thing: object) -> bool:
    if thing is sys.stdout or thing is sys.stderr:
        return True
    return isinstance(thing, io.IOBase) and (thing.closed or not thing.readable())


def _is_python_class(kind: type) -> bool:
    return kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE


def _has_hidden_state(kind: type) -> bool:
    """Whether instances have fields of their own in C, beside any dict and slots."""
    slots = [x for base in kind.__mro__ if "__slots__" in vars(base) for x in vars(base).values()]
    words = sum(isinstance(x, types.MemberDescriptorType) for x in slots)
    words += (kind.__dictoffset__ > 0) + (kind.__weakrefoffset__ > 0)
    visible = object.__basicsize__ + words * tuple.__itemsize__
    return kind.__basicsize__ > visible and not issubclass(kind, threading.local)
