"""The variables that a function reads by name: globals, closures, attributes and their items.

They leave out the rest of an object or of a table of results, which may well change between a solve
and its derivative.
"""

import dis
import functools
from collections.abc import Iterable
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ..core import Tensor
from ..core.tensor import array_of
from ..transforms.effects import checksum, is_library
from ._closures import contents

Variables = dict[tuple[Any, ...], Any]  # by the names that lead to each

_NUMBERS = (float, int, complex, np.generic, np.ndarray, Tensor)


def variables_of(roots: Any) -> Variables:
    """For each, something that stays equal as long as its value does."""
    search = _Search()
    while True:  # a function that is found late may name an attribute of what was found early
        known, found = len(search.names), search.run(roots)
        if len(search.names) == known:
            return found


class _Search:
    def __init__(self) -> None:
        self.names = {"__call__", "__getitem__", "__wrapped__"}

    def run(self, roots: Any) -> Variables:
        found: Variables = {}
        queue: list[tuple[tuple[Any, ...], Any]] = [((), roots)]
        entered = set()
        for path, thing in queue:  # which grows meanwhile
            if isinstance(thing, _NUMBERS):
                array = np.asarray(array_of(thing))
                found[path] = checksum(array, True) if array.ndim else repr(array.item())
            elif isinstance(thing, str | None):
                found[path] = thing
            elif id(thing) not in entered:
                entered.add(id(thing))
                queue += [((*path, name), value) for name, value in self._inside(thing)]
        return found

    def _inside(self, thing: Any) -> Iterable[tuple[Any, Any]]:
        if isinstance(thing, list | tuple):
            if all(type(x) in (float, int) for x in thing):  # it may be long
                return [("items", np.array(thing)), ("length", len(thing))]
            return [("length", len(thing)), *enumerate(thing)]
        if isinstance(thing, MethodType):
            return enumerate((thing.__func__, thing.__self__))
        if isinstance(thing, functools.partial):
            return enumerate((thing.func, thing.args, thing.keywords))
        if isinstance(thing, FunctionType):
            held = [thing.__defaults__, thing.__kwdefaults__]
            held += map(contents, thing.__closure__ or ())
            is_users = not is_library(thing.__globals__.get("__name__"))
            names, global_names = _mentioned(thing.__code__) if is_users else ((), ())
            self.names.update(names)
            return [*enumerate(held), *[(x, thing.__globals__.get(x)) for x in global_names]]
        if isinstance(thing, dict):
            return [x for x in thing.items() if type(x[0]) is not str or x[0] in self.names]
        if isinstance(thing, ModuleType) and is_library(thing.__name__):
            return ()
        kinds = (thing if isinstance(thing, type) else type(thing)).__mro__[::-1]
        owners = [x for x in kinds if not is_library(x.__module__)] + [thing]
        tables = [getattr(x, "__dict__", {}) for x in owners]
        return {x: table[x] for table in tables for x in sorted(self.names & table.keys())}.items()


@functools.lru_cache(maxsize=256)
def _mentioned(code: CodeType) -> tuple[set[str], set[str]]:
    """Its names and texts, and those of the names that are global."""
    names = {x for x in code.co_names + code.co_consts if type(x) is str}
    global_names = {x.argval for x in dis.get_instructions(code) if x.opname == "LOAD_GLOBAL"}
    for inner in [_mentioned(x) for x in code.co_consts if type(x) is CodeType]:
        names, global_names = names | inner[0], global_names | inner[1]
    return names, global_names
