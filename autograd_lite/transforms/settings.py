"""The Python values that a custom operation reads beside its inputs, such as a loop's variable.

Its rules run long after its `forward`, and `jit` and `checkpoint` run that again. If such a value
has moved on by then, the result is that of another function. So each call notes them, and whatever
runs later compares.
"""

import builtins
import dis
import functools
import itertools
import sys
from collections.abc import Iterator, Mapping
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

_SAMPLED = 4096  # elements of an array; a longer one is compared at so many places
_LIBRARIES = sys.stdlib_module_names | {"autograd_lite", "nn", "numpy", "scipy", "pandas", "torch"}
_BY_VALUE = (int, float, complex, str, np.number, np.bool_)
_STORING_A_KEY, _STORING_ITEMS = ("COPY", "STORE_SUBSCR"), ("STORE_SUBSCR", "STORE_SLICE")
_IN_PLACE = ("+=", "-=", "*=", "/=")


class _Names(NamedTuple):
    """Those in some code."""

    globals: frozenset[str]
    keys: frozenset[str]  # attributes and texts, which it may look up in an object or a dict
    assigned: frozenset[str]
    fills: bool  # whether it may write into an array or a list


class _Setting(NamedTuple):
    home: Any  # a cell, a dict or an object
    value: Any
    contents: Any  # of an array or a list, which may change in place


class Settings:
    """The present values of all that `function` names, also through `keywords` and helpers."""

    def __init__(self, function: Any, keywords: Mapping[str, Any]) -> None:
        self.found: dict[tuple[int, str], _Setting] = {}  # by the id of its home, and its name
        self._code: list[_Names] = []
        waiting, seen, owners = [function, *keywords.values()], set[int](), list[Any]()
        while waiting:
            for value in waiting:  # which grows
                if id(value) in seen:
                    continue
                seen.add(id(value))
                if isinstance(value, MethodType):
                    waiting += [value.__func__, value.__self__]
                elif isinstance(value, functools.partial):
                    waiting += [value.func, *value.args, *value.keywords.values()]
                elif type(value) is FunctionType and not _is_library(value):
                    self._code.append(_names_in(value.__code__))
                    waiting += [self._noted(*x) for x in _variables(value, self._code[-1])]
                elif type(value) is dict or _is_users_object(value):
                    owners.append(value)
                    waiting += type(value).__mro__[:-1]
            keys = frozenset({"__call__"}).union(*[names.keys for names in self._code])
            items = [self._noted(x, key) for x in owners for key in keys & _table(x).keys()]
            waiting = [x for x in items if id(x) not in seen]
        self.may_have_any = bool(self.found or owners)  # an object may get its attributes later

    def are_as_noted(self) -> bool:
        """Much quicker than finding them again."""
        for (_, name), (home, old, contents) in self.found.items():
            if _value_in(home, name) is not old or _contents(old) != contents:
                return False
        return True

    def _noted(self, home: Any, name: str) -> Any:
        value = _value_in(home, name)
        if not _is_library(value) and (id(home), name) not in self.found:
            self.found[id(home), name] = _Setting(home, value, _contents(value))
        return value

    def changed_since(self, earlier: "Settings") -> str | None:
        """The name of one that has. What this code writes, such as a count, is no setting of it."""
        fills = any(names.fills for names in self._code)
        for place in self.found.keys() & earlier.found.keys():
            new, old, name = self.found[place], earlier.found[place], place[1]
            is_same = _is_same(old.value, new.value) and (fills or old.contents == new.contents)
            if not is_same and not any(name in names.assigned for names in self._code):
                return name
        return None


def _is_same(old: Any, new: Any) -> bool:
    by_value = isinstance(old, _BY_VALUE) and isinstance(new, _BY_VALUE)
    return old is new or (by_value and bool(old == new))


def _contents(value: Any) -> Any:
    if type(value) is np.ndarray:
        return value.flat[:: value.size // _SAMPLED + 1].tobytes()
    if type(value) is list:
        return [x for x in value[:_SAMPLED] if isinstance(x, _BY_VALUE)]
    return None


def _is_library(value: Any) -> bool:
    """A library's module, class or function, such as `np`."""
    if isinstance(value, ModuleType | type | FunctionType):
        home = value.__name__ if isinstance(value, ModuleType) else value.__module__
        return str(home).partition(".")[0] in _LIBRARIES
    return isinstance(value, np.ufunc)


def _is_users_object(value: Any) -> bool:
    if isinstance(value, ModuleType | type | FunctionType):
        return not _is_library(value)
    is_namespace = type(value).__name__.endswith("Namespace")
    return bool(type(value).__dictoffset__) and (is_namespace or not _is_library(type(value)))


def _variables(function: FunctionType, names: _Names) -> Iterator[tuple[Any, str]]:
    """The home and the name of each."""
    scope = function.__globals__
    yield from zip(function.__closure__ or (), function.__code__.co_freevars, strict=True)
    yield from ((scope, x) for x in names.globals if x in scope or not hasattr(builtins, x))


def _table(owner: Any) -> Mapping[str, Any]:
    return owner if type(owner) is dict else vars(owner)


def _value_in(home: Any, name: str) -> Any:
    if type(home) is CellType:
        return None if home == CellType() else home.cell_contents
    return _table(home).get(name)


@functools.lru_cache(maxsize=256)
def _names_in(code: CodeType) -> _Names:
    steps = list(instructions(code))

    def of(*kinds: str) -> frozenset[str]:
        return frozenset(x.argval for x in steps if x.opname in kinds and type(x.argval) is str)

    keys = of("LOAD_ATTR", "LOAD_METHOD", "LOAD_CONST")
    assigned = of("STORE_ATTR", "STORE_DEREF", "STORE_GLOBAL") | {
        x.argval  # as in `counts["calls"] += 1`
        for x, after in itertools.pairwise(steps)
        if type(x.argval) is str and x.opname == "LOAD_CONST" and after.opname in _STORING_A_KEY
    }
    has_out = any(type(x) is tuple and "out" in x for x in code.co_consts)
    stores = any(x.opname in _STORING_ITEMS or x.argrepr in _IN_PLACE for x in steps)
    return _Names(of("LOAD_GLOBAL"), keys, assigned, stores or has_out or "append" in keys)


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Also those of the functions that are defined in it."""
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from instructions(inner)
