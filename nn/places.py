"""Where Python keeps a value: a global, a closure, an attribute, or an item of a container."""

import contextlib
import sys
from collections import deque
from collections.abc import Collection
from types import CellType, FunctionType, MemberDescriptorType
from typing import Any, NamedTuple

_ABSENT = object()
_DATA = ("builtins", "collections", "types", "functools", "argparse", "fractions", "__main__")


class Place(NamedTuple):
    """Some of the entries of a dict or a list, or of the attributes of any other object."""

    home: Any
    keys: Collection[Any] | None = None  # None stands for all that a container has

    def values(self) -> dict[Any, Any]:
        """Those that it has itself, and not through its class. No user's code runs."""
        home = self.home
        if self.keys is None:
            return dict(home.items() if isinstance(home, dict) else enumerate(home))
        if isinstance(home, dict | type):
            own = home if isinstance(home, dict) else vars(home)
            return {key: own[key] for key in sorted(own.keys() & self.keys)}
        found = {}
        for name in sorted(self.keys):
            slot: Any = getattr(type(home), name, None)
            if isinstance(slot, MemberDescriptorType) or type(home) is CellType:
                with contextlib.suppress(AttributeError, ValueError):  # it is empty
                    found[name] = slot.__get__(home)
        return found

    def changes(self, old: dict[Any, Any]) -> list[Any]:
        """The keys that have other values than the `old` ones."""
        now = self.values()
        return [key for key in old | now if old.get(key, _ABSENT) is not now.get(key, _ABSENT)]

    def restore(self, old: dict[Any, Any]) -> None:
        """A file or the like stays: the code may open it only once, or close the one before."""
        now = self.values()
        for key in self.changes(old):
            if not (_is_resource(now.get(key)) or _is_resource(old.get(key))):
                self._set(key, old)

    def _set(self, key: Any, values: dict[Any, Any]) -> None:
        home: Any = self.home
        base: Any = type if isinstance(home, type) else object  # which runs no code of the user's
        if isinstance(home, dict | list | deque):
            home.__setitem__(key, values[key]) if key in values else home.__delitem__(key)
        elif key in values:
            base.__setattr__(home, key, values[key])
        else:
            base.__delattr__(home, key)


def attributes(owner: Any, names: Collection[str]) -> Place:
    has_dict = type(owner).__dictoffset__ and not isinstance(owner, type)
    return Place(vars(owner) if has_dict else owner, names)


def variable(function: FunctionType, name: str) -> Place:
    """Of its closure, or else a global."""
    if name not in (free := function.__code__.co_freevars):
        return Place(function.__globals__, [name])
    return Place((function.__closure__ or ())[free.index(name)], ["cell_contents"])


def _is_resource(value: Any) -> bool:
    package = str(type(value).__module__).partition(".")[0]
    return package in sys.stdlib_module_names and package not in _DATA
