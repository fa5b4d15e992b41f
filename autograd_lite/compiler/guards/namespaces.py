"""Which attributes of an object, a class or a module the code that has run may have used."""

import enum
import functools
import types
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from . import guards, logs
from .glance import Table
from .guards import Getter, Guard
from .kinds import slots_of

_ANY_NAME = "*"
_BOOKKEEPING = frozenset(  # Python's own, some of which it adds on first use
    {"__slotnames__", "__warningregistry__"}
    | {"__annotations__", "__annotate_func__", "__annotations_cache__"}
)


class Access(enum.IntEnum):
    """How code gets at the attributes of an object, and so of all that it holds."""

    BY_NAME = 0
    SEARCH = 1  # it goes through them all for tensors, and passes over numbers and text
    REFLECTION = 2  # it may use any


@dataclass(slots=True)
class Usage:
    """Names that may be looked up on any object.

    The `methods` are only ever called, so `optimizer.step()` does not guard a counter `self.step`.
    """

    attributes: set[str] = field(default_factory=set)
    methods: set[str] = field(default_factory=set)


class Namespace:
    """The attributes of one owner, as they were `before` the call could change them."""

    def __init__(self, owner: Getter, path: str, table: Table, usage: Usage) -> None:
        self.owner, self.path, self._table, self._usage = owner, path, table, usage
        self.is_module = isinstance(owner(), types.ModuleType)
        self.is_class = isinstance(owner(), type)
        self._is_instance = not self.is_module and not self.is_class
        self._slots = slots_of(owner())
        self.before = table() | self._slots
        # If the class has `training = True`, then `self.training = True` changes nothing.
        of_class = [vars(base) for base in reversed(type(owner()).__mro__)]
        inherited = {key: value for table in of_class for key, value in table.items()}
        self._defaults = {
            k: v for k, v in inherited.items() if type(v) is bool and k not in self.before
        }
        self.access = Access.BY_NAME
        self.named: set[str] = set()  # names that are known to be meant for this owner
        self._guarded: set[str] = set()

    def widen(self, access: Access) -> None:
        if access > self.access:
            self.access = access
            self.named.add(_ANY_NAME)
            if access is Access.REFLECTION:
                self._defaults.clear()
            self._guarded.clear()  # what they hold is to be followed again

    def no_new_attribute(self) -> Guard:
        """A new one may hide one of the class, or be one that the code has asked for."""
        sets = self.named, self._usage.attributes, self._usage.methods  # which go on growing
        matters = functools.partial(_matters, sets)  # a method would keep every value alive
        defaults = self._defaults if self._is_instance else None
        subject = f"the attributes of {self.path}"
        return self._placed(guards.no_new_key(subject, self._table, matters, defaults))

    def newly_used(self, names: Iterable[str]) -> Iterator[tuple[str, Guard, object, Access]]:
        """For each of `names` that now counts: its guard, its value and the access to that."""
        for key in sorted((self.before.keys() & names) - self._guarded, key=str):
            value, subject = self.before[key], f"{self.path}.{key}"
            runs = (callable(value) or hasattr(type(value), "__get__")) and key not in _BOOKKEEPING
            special = str(key)[:2] == "__" == str(key)[-2:]  # Python looks these up unasked
            used = (special and (runs or self._is_instance)) or self._is_named(key, runs)
            if not used and (special or self.access is Access.BY_NAME):
                continue
            if key in self._slots:
                guard = guards.field(subject, self.owner, key, value)
            else:
                guard = self._placed(guards.item(subject, self._table, key, value))
            if not used and self.access is Access.SEARCH and logs.is_log(value, {}):
                yield key, logs.stays_a_log(guard, self.owner, key), None, Access.BY_NAME
                continue
            self._guarded.add(key)
            is_code = runs and not self._is_instance  # whose own names say what it reads
            yield key, guard, value, Access.BY_NAME if is_code else self.access

    def _is_named(self, key: str, runs: bool) -> bool:
        usage = self._usage
        return key in self.named or key in usage.attributes or (runs and key in usage.methods)

    def _placed(self, guard: Guard) -> Guard:
        owner: Any = self.owner()
        return guards.in_class(owner, guard) if self.is_class else guard


def _matters(sets: tuple[set[str], ...], key: str) -> bool:
    if key in _BOOKKEEPING:
        return False
    return str(key)[:2] == "__" or any(key in names or _ANY_NAME in names for names in sets)
