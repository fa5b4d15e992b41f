"""Finds the Python values that running code can reach, and makes a guard for each.

The walk goes on as each piece of code begins, along the names in it. Code can change only what it
can reach, so each guard notes its value as it was before the call.

Every value on the way has a path, such as `model.layers[0]`, by which messages name it.
"""

import collections
import contextvars
import gc
import importlib.util
import operator
import pickle
import sys
import threading
import types
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from ...core import Primitive, Tensor, tree
from ..program.replay import Replay
from ..tracing.origins import Origin, origin_of, package_of
from ..tracing.transcriber import Refusal
from . import guards
from .glance import Table
from .guards import Getter, Guard
from .kinds import (
    CONTAINERS,
    LOCKS,
    MEMOISED,
    MISSING,
    WRAPPERS,
    bound_object,
    content_of,
    has_hidden_state,
    is_held_weakly,
    is_output,
    is_python_class,
    is_unchanging,
    slots_of,
)
from .names import Chain, Names
from .namespaces import Access, Namespace, Usage
from .purity import Treatment, contact_in_c, treatment

MOST_VALUES = 100_000
MOST_BYTES = 256 * 2**20
_CACHES = (weakref.WeakKeyDictionary, types.ModuleType)  # in a library's wrapper; they may change
_OF_CLASSES = ("__name__", "__qualname__")  # attributes that are kept in no dict
_OF_FUNCTIONS = (*_OF_CLASSES, "__doc__", "__module__", "__annotations__")


class Walk:
    """What code can get to from the roots, and from its globals. Objects are known by their ids."""

    def __init__(self) -> None:
        self.tensors: dict[int, tuple[Tensor, str]] = {}  # each with its path
        self.visited: dict[int, object] = {}
        self.constants: dict[int, object] = {}  # numbers, text and the like, for code with `is`
        self.compared_bytes = 0  # by the guards, on each call
        self.memos: list[Guard] = []  # these hold if the call has put nothing into an lru_cache
        self._guards: dict[Hashable, Guard] = {}
        self._only_if_run: dict[Hashable, types.CodeType] = {}  # for guards on functions

        # The objects.
        self._queue: collections.deque[tuple[object, str, Access]] = collections.deque()
        self._paths: dict[int, str] = {}
        self._access: dict[int, Access] = {}
        self._namespaces: dict[int, Namespace] = {}
        self._held_weakly: set[int] = set()  # by guards, since the version dies with these
        self._kept_alive: list[object] = []  # so that no id is used twice
        self._count = 0

        # The code that has run, and what waits for more of it.
        self._usage = Usage()
        self._compares_or_prints = False
        self._ran: dict[int, Names] = {}
        self._scopes: set[tuple[int, int]] = set()  # names and globals that have been walked
        self._waiting_functions: dict[int, list[tuple[types.FunctionType, str]]] = {}  # by code
        self._waiting_fields: dict[str, list[tuple[object, str]]] = {}  # by name

    def guards(self, ran: Callable[[types.CodeType], bool] = lambda code: True) -> list[Guard]:
        """But for those on methods that never ran, which would be a quarter of a model's."""
        idle = {key for key, code in self._only_if_run.items() if not ran(code)}
        return [guard for key, guard in self._guards.items() if key not in idle]

    # What the watch reports

    def add_root(self, thing: object, path: str, weakly: bool = False) -> None:
        if weakly:
            self._held_weakly.add(id(thing))
        if not is_unchanging(thing):  # an argument is not among the constants that the code names
            self._follow(thing, path)
        self._walk()

    def add_code(self, code: types.CodeType, names: Names) -> bool:
        """Code is about to run for the first time. Has a function with that code been reached?"""
        self.add_names(names.attributes, names.methods)
        self._ran[id(code)] = names
        if names.compares_identity:
            self.constants.update({id(x): x for x in code.co_consts})
        functions = self._waiting_functions.pop(id(code), [])
        for function, path in functions:
            self._function_parts(function, path)
        self._walk()
        return bool(functions)

    def add_names(self, attributes: Iterable[str], methods: Iterable[str] = ()) -> None:
        """These may be looked up on any object."""
        new = {*attributes} - self._usage.attributes | {*methods} - self._usage.methods
        self._usage.attributes.update(attributes)
        self._usage.methods.update(methods)
        for namespace in list(self._namespaces.values()) if new else ():
            if not namespace.before.keys().isdisjoint(new):
                self._use(namespace, new)
        self._walk()

    def add_names_of(self, owner: object, names: set[str]) -> bool:
        """These are looked up on `owner`. False if they have to count for every object instead.

        They do if the call has made the owner, or if it may hand them on, as `jit(model)` does.
        """
        forwards = origin_of(type(owner).__module__) is Origin.ENGINE or isinstance(owner, Tensor)
        if id(owner) not in self._namespaces or forwards:
            self.add_names(names)
            return False
        self._usage.attributes.update(names.intersection(_OF_FUNCTIONS))
        bases = owner.__mro__ if isinstance(owner, type) else (owner,)
        for source in (*bases, *type(owner).__mro__):
            namespace = self._namespaces.get(id(source))
            if namespace and not names <= namespace.named:
                namespace.named |= names
                self._use(namespace, names)
        self._walk()
        return True

    def add_globals(self, names: Names, scope: dict[str, Any], built_in: dict[str, Any]) -> None:
        if (id(names), id(scope)) in self._scopes:
            return
        self._scopes.add((id(names), id(scope)))
        origin = origin_of(scope.get("__name__"))
        is_nn = origin is Origin.COMPANION  # it never reflects on a global, or hides a built-in
        access = Access.REFLECTION if names.reflective and not is_nn else Access.BY_NAME
        if names.compares_or_prints and origin is Origin.USER and not self._compares_or_prints:
            self._compares_or_prints = True
            for key, thing in self.visited.items():
                if isinstance(thing, types.SimpleNamespace):
                    self._follow(thing, self._paths[key])

        chains = [*names.chains]
        if names.all_globals:
            chains += [Chain((name,), True) for name in scope if name[:2] != "__"]
            self.add_guard(id(scope), guards.no_new_key("the globals", lambda: scope, bool))
        for chain in sorted(chains):
            first = chain.names[0]
            if guards.found_in(scope, first) is not MISSING:
                self._chain(scope, chain, access, is_nn)
            elif is_nn:
                self.add_names(chain.names[1:])
            else:
                self._item(scope, first, first)  # that no global comes to hide the built-in
                self._chain(built_in, chain, access, is_nn)

        for name, dots in names.imports:
            name = importlib.util.resolve_name("." * dots + name, scope.get("__package__"))
            for length in range(name.count(".") + 1):
                prefix = name.rsplit(".", length)[0]
                self._follow(self._item(sys.modules, prefix, prefix), prefix, access)
        self._walk()

    def add_reflected(self, held: Iterable[object], access: Access) -> None:
        """Reflective code holds these. One that the call has made may hold older ones."""
        pending = list(held)
        for thing in pending:  # which grows meanwhile
            if self._access.get(id(thing), 0) >= access or _has_no_attributes(thing):
                continue
            if id(thing) in self.visited:
                self._follow(thing, self._paths[id(thing)], access)
            elif len(pending) < MOST_VALUES:
                self._access[id(thing)] = access
                self._kept_alive.append(thing)
                # A module that no name has led to would lead on to the whole process.
                is_end = callable(thing) or type(thing) is types.ModuleType
                inside = () if is_end else gc.get_referents(thing)
                pending += [x for x in inside if type(x) is not types.FrameType]
        self._walk()

    def add_guard(self, key: Hashable, guard: Guard) -> None:
        self._guards.setdefault(key, guard)

    # The walk

    def _follow(self, thing: object, path: str, access: Access = Access.BY_NAME) -> None:
        self._count += 1
        if self._count > 2 * MOST_VALUES:  # each item comes with its key
            raise Refusal(
                f"it reaches over {MOST_VALUES:,} Python values, as in `{path}`; "
                "keep data in arrays or Tensors"
            )
        if is_unchanging(thing):
            self.constants[id(thing)] = thing
        elif self._compares_or_prints and isinstance(thing, types.SimpleNamespace):
            self._queue.append((thing, path, Access.REFLECTION))  # its == and repr are written in C
        else:
            self._queue.append((thing, path, access))

    def _walk(self) -> None:
        """Visit all that is queued. A wider access to an object calls for another visit."""
        while self._queue:
            thing, path, access = self._queue.popleft()
            key = id(thing)
            known = self._access.get(key, Access.BY_NAME)
            if key not in self.visited or access > known:
                self.visited[key], self._access[key] = thing, max(access, known)
                self._visit(thing, self._paths.setdefault(key, path), self._access[key])
        for name in self._waiting_fields.keys() & self._usage.attributes:
            for owner, path in self._waiting_fields.pop(name, ()):
                self._follow(self._field(owner, name, path), path)
        if self._queue:
            self._walk()

    # Guards on one value, which they return

    def _item(self, table: dict[str, Any], key: str, path: str) -> object:
        value = guards.found_in(table, key)
        self.add_guard((id(table), key), guards.item(path, lambda: table, key, value))
        return self._note_guarded(value)

    def _field(self, owner: object, name: str, path: str) -> object:
        value = getattr(owner, name, MISSING)
        self.add_guard((id(owner), name), guards.field(path, self._getter(owner), name, value))
        return self._note_guarded(value)

    def _fields_if_named(self, owner: object, names: Iterable[str], path: str) -> None:
        for name in names:
            self._waiting_fields.setdefault(name, []).append((owner, f"{path}.{name}"))

    def _note_guarded(self, value: object) -> object:
        """If its guard holds it weakly, the guards on what is in it must do the same."""
        if is_held_weakly(value):
            self._held_weakly.add(id(value))
            self._kept_alive.append(value)
        return value

    def _getter(self, thing: object) -> Getter:
        return weakref.ref(thing) if id(thing) in self._held_weakly else lambda: thing

    # Names

    def _chain(self, table: dict[str, Any], chain: Chain, access: Access, is_nn: bool) -> None:
        """As far as it leads through modules, a chain's names are meant for those alone."""
        for length, name in enumerate(chain.names, start=1):
            path = ".".join(chain.names[:length])
            value = self._item(table, name, path)
            if is_nn and length == 1:  # each guard costs a little on every call
                if type(value) is types.ModuleType:
                    del self._guards[id(table), name]
                elif type(value) is types.FunctionType:
                    self._only_if_run[id(table), name] = value.__code__
            if type(value) is not types.ModuleType or length == len(chain.names):
                break
            table, following = vars(value), chain.names[length]
            if origin_of(value.__name__) in (Origin.ENGINE, Origin.NUMERICAL):
                # These load some names on first use, or hand them on to another module.
                found = getattr(value, following, None)
                if following not in table:
                    self.add_names(chain.names[length + 1 :])
                    self._follow(found, f"{path}.{following}")
        rest = chain.names[length:]
        self.add_names(rest[:-1] if chain.called else rest, methods=rest[-1:])
        if type(value) is types.BuiltinFunctionType and chain.called:  # the watch judges the call
            self._follow(bound_object(value), path, access)
        elif not (is_nn and isinstance(value, (*LOCKS, MEMOISED))):
            self._follow(value, path, access)

    def _use(self, namespace: Namespace, names: Iterable[str]) -> None:
        for key, guard, value, access in namespace.newly_used(names):
            self._guards[id(namespace), key] = guard
            self._note_guarded(value)
            if namespace.is_class and type(value) is types.FunctionType:
                self._only_if_run[id(namespace), key] = value.__code__
            if namespace.is_module and type(value) is types.BuiltinFunctionType:
                value = bound_object(value)
            is_tensors_own = type(value) is property and namespace.owner() in Tensor.__mro__
            if not is_tensors_own:
                self._follow(value, guard.subject, access)

    def _namespace(self, owner: object, path: str, table: Table, access: Access) -> None:
        namespace = self._namespaces.get(id(owner))
        if namespace is None:
            namespace = Namespace(self._getter(owner), path, table, self._usage)
            self._namespaces[id(owner)] = namespace
            if table is not _no_dict:
                self._guards[id(owner)] = namespace.no_new_attribute()
        namespace.widen(access)
        self._use(namespace, namespace.before)

    # Each kind of object

    def _visit(self, thing: Any, path: str, access: Access) -> None:
        kind = type(thing)
        if isinstance(thing, Tensor):
            self.tensors[id(thing)] = thing, path
            self._follow(kind, kind.__name__)
            if kind.__dictoffset__:
                self._instance_attributes(thing, path, access)
        elif wrapper := next((x for x in kind.__mro__ if x in WRAPPERS), None):
            self._follow(tuple([getattr(thing, part) for part in WRAPPERS[wrapper]]), path, access)
            if kind is not wrapper:
                self._follow(kind, kind.__name__)
                self._instance_attributes(thing, path, access)
        elif kind is types.FunctionType:
            self._function(thing, path, access)
        elif isinstance(thing, types.ModuleType):
            access = access if origin_of(thing.__name__) is Origin.USER else Access.BY_NAME
            self._namespace(thing, path, lambda: vars(thing), access)
            self._class(kind, Access.BY_NAME)
        elif isinstance(thing, type):
            if not is_python_class(thing):
                _require_pure(thing, path)
            self._class(thing, access)
        elif kind in (np.ndarray, np.memmap) and not thing.dtype.hasobject:
            self._count_bytes(thing.nbytes, path)
            self.add_guard(id(thing), guards.elements(path, thing))
            if thing.base is not None:
                self._fields_if_named(thing, ["base"], path)
        elif kind is contextvars.ContextVar:
            self.add_guard(id(thing), guards.reading(path, thing.get, MISSING))
            self._follow(thing.get(MISSING), path, access)
        elif kind is weakref.ref:
            self._referent(thing, path, access)
        elif kind in (operator.attrgetter, operator.methodcaller):
            raise Refusal(f"there is no telling which attributes `{path}` reads; use a lambda")
        elif kind is MEMOISED:
            if treatment(thing.__module__) is Treatment.EVERYTHING:
                self._memoised(thing, path)
        elif kind is Primitive:
            self._follow((thing.forward, thing.joint, *thing.rules), path)
        elif kind is Replay:
            self._follow(tuple({value.primitive for value in thing.program.operations}), path)
        elif origin_of(kind.__module__) is Origin.ENGINE:
            # What the engine's code reads is not noted, so all its objects' attributes count.
            wraps = hasattr(thing, "__wrapped__")
            if wraps and not callable(thing):  # as a frozen distribution, whose parameters are set
                self._field(thing, "__wrapped__", path)
            self._follow(thing.__wrapped__ if wraps else None, path, access)
            self._instance_attributes(thing, path, Access.BY_NAME if wraps else Access.REFLECTION)
        elif not is_output(thing):  # writing to it is seen as a call
            is_logger = package_of(kind.__module__) == "logging"  # which leads to all the others
            self._instance(thing, path, Access.BY_NAME if is_logger else access)

    def _referent(self, reference: weakref.ref[Any], path: str, access: Access) -> None:
        """Its guards must let it die. Those of an ordinary instance can."""
        thing = reference()
        if thing is not None and id(thing) not in self.visited:
            if not is_python_class(type(thing)) or isinstance(thing, (Tensor, type, *CONTAINERS)):
                raise Refusal(f"it would have to keep alive what `{path}` refers to weakly")
            self._held_weakly.add(id(thing))
        self.add_guard(id(reference), guards.reading(path, lambda: reference() is None))
        self._follow(thing, path, access)

    def _memoised(self, function: object, path: str) -> None:
        """On a hit its code does not run, so guard that what it has cached stays there."""

        def held() -> dict[int, object]:  # only the collector can list that
            parts = [x for x in gc.get_referents(function) if x is not vars(function)]
            inside = [part.values() if type(part) is dict else [part] for part in parts]
            return {id(x): x for values in inside for x in values}

        then = held()
        self.add_guard(id(function), Guard(path, lambda: held().keys() >= then.keys()))
        self.memos.append(Guard(f"the cache of {path}", lambda: held().keys() == then.keys()))
        own = ("object", "_lru_list_elem")  # the cache's own markers and links
        self._follow(tuple([x for x in then.values() if type(x).__name__ not in own]), f"{path}()")

    def _function(self, function: types.FunctionType, path: str, access: Access) -> None:
        module = function.__globals__.get("__name__")
        origin, code = origin_of(module), id(function.__code__)
        if treatment(module) is not Treatment.EVERYTHING:  # it may be a wrapper of the user's code
            if origin is not Origin.NUMERICAL or hasattr(function, "__wrapped__"):
                held = [content_of(cell) for cell in function.__closure__ or ()]
                if origin is Origin.ENGINE:  # whose lists and dicts are its own affair
                    held = tree.flatten(held)[0]
                self._follow(tuple([x for x in held if not isinstance(x, _CACHES)]), path, access)
            return
        if origin is Origin.USER:
            self._fields_if_named(function, _OF_FUNCTIONS, path)
        if function.__dict__ or access or origin is Origin.USER:
            self._instance_attributes(function, path, access)
        if code in self._ran or (access and "__closure__" in self._usage.attributes):
            self._function_parts(function, path)
        if code not in self._ran:
            self._waiting_functions.setdefault(code, []).append((function, path))

    def _function_parts(self, function: types.FunctionType, path: str) -> None:
        """Its code, globals, defaults and closure, which matter only once it runs."""
        self._field(function, "__code__", path)
        if names := self._ran.get(id(function.__code__)):  # what runs may be a copy of it
            self.add_globals(names, function.__globals__, function.__builtins__)  # type: ignore[attr-defined, unused-ignore]
        for part in ("__defaults__", "__kwdefaults__"):
            if getattr(function, part):
                self._follow(self._field(function, part, f"{path}.{part}"), f"{path}.{part}")
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        for name, cell in cells:
            if content_of(cell) is not MISSING:
                self._follow(self._field(cell, "cell_contents", name), name)
            else:
                self.add_guard(id(cell), guards.reading(name, content_of, cell))

    def _class(self, kind: type, access: Access) -> None:
        if is_python_class(kind):
            bases = guards.field(
                f"the bases of {kind.__name__}", lambda: kind, "__mro__", kind.__mro__
            )
            self.add_guard((id(kind), "__mro__"), guards.in_class(kind, bases))
            if origin_of(kind.__module__) is Origin.USER:
                self._fields_if_named(kind, _OF_CLASSES, kind.__name__)
        for base in filter(is_python_class, kind.__mro__):
            (table,) = gc.get_referents(vars(base))  # the dict behind the read-only proxy
            of_library = origin_of(base.__module__) not in (Origin.USER, Origin.COMPANION)
            # Unlike a class that a library makes for the user, its own holds none of their values.
            home = sys.modules.get(base.__module__)
            is_its_own = of_library and getattr(home, base.__name__, None) is base
            narrowed = Access.BY_NAME if is_its_own else access
            self._namespace(base, base.__name__, _giving(table), narrowed)
        if is_python_class(type(kind)):
            self._follow(type(kind), kind.__name__)

    def _instance(self, thing: Any, path: str, access: Access) -> None:
        kind = type(thing)
        if isinstance(thing, CONTAINERS):
            for key, item in thing.items() if isinstance(thing, Mapping) else enumerate(thing):
                self._follow(key, f"a key of {path}", access)
                self._follow(item, f"{path}[{key!r}]" if kind is not tuple else path, access)
            if not isinstance(thing, tuple | frozenset):
                self.add_guard((id(thing), None), guards.contents(path, thing))
            if isinstance(thing, collections.defaultdict):
                self._follow(self._field(thing, "default_factory", path), path)
        elif origin_of(kind.__module__) is Origin.NUMERICAL or has_hidden_state(kind):
            if callable(thing) and type(kind.__call__) is types.WrapperDescriptorType:
                _require_pure(thing, path)
            if kind is types.BuiltinFunctionType:
                return self._follow(bound_object(thing), path, access)
            if kind not in (types.MethodDescriptorType, types.ClassMethodDescriptorType):
                self._pickled(thing, path)
            return
        if is_python_class(kind):
            self._field(thing, "__class__", f"type({path})")
            self._follow(kind, kind.__name__, access)
        self._instance_attributes(thing, path, access)

    def _instance_attributes(self, thing: object, path: str, access: Access) -> None:
        owner, key = self._getter(thing), (id(thing), "__dict__")
        if isinstance(thing, threading.local):  # each thread sees a dict of its own
            self.add_guard(key, guards.reading(path, vars, thing))
            self._namespace(thing, path, _giving(vars(thing)), access)
        elif type(thing).__dictoffset__:
            self.add_guard(key, guards.own_dict(path, owner))
            self._namespace(thing, path, lambda: vars(owner()), access)
        elif slots_of(thing):
            self._namespace(thing, path, _no_dict, access)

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
        self.compared_bytes += count
        if self.compared_bytes > MOST_BYTES:
            raise Refusal(
                f"it reaches over {MOST_BYTES >> 20} MiB of plain data, as in `{path}`, which each "
                "call would have to compare; pass it as an argument or wrap it in ag.tensor"
            )


def _require_pure(function: object, path: str) -> None:
    """For one that is written in C. C can call it, as `map` does, with no event for the watch."""
    if contact := contact_in_c(function):
        raise Refusal(f"{contact} (through `{path}`)")


def _has_no_attributes(thing: object) -> bool:
    is_bare_tensor = isinstance(thing, Tensor) and not type(thing).__dictoffset__
    return is_bare_tensor or isinstance(thing, np.ndarray) or is_unchanging(thing)


def _no_dict() -> dict[str, Any]:
    """The table of an object that has only slots."""
    return {}


def _giving(table: dict[str, Any]) -> Table:
    return lambda: table
