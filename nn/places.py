"""Where Python keeps a value: a global, a closure, an attribute, or an item of a container."""

import contextlib
from collections import deque
from collections.abc import Collection
from types import CellType, FunctionType, MemberDescriptorType
from typing import Any, NamedTuple

ABSENT = object()  # the value of a name that is not set


class Place(NamedTuple):
    """Some of the entries of a dict or a list, or of the attributes of any other object."""

    home: Any
    keys: Collection[Any] | None = None  # None stands for all that a container has
    variable: str = ""  # its name in the code, if it is a global or a closure's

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
        return [key for key in old | now if old.get(key, ABSENT) is not now.get(key, ABSENT)]

    def put(self, key: Any, value: Any) -> None:
        home: Any = self.home
        base: Any = type if isinstance(home, type) else object  # which runs no code of the user's
        if not isinstance(home, dict | list | deque):
            if value is not ABSENT:
                base.__setattr__(home, key, value)
            elif key in self.values():
                base.__delattr__(home, key)
        elif value is not ABSENT:
            home[key] = value
        elif key in home:
            del home[key]


def attributes(owner: Any, names: Collection[str]) -> Place:
    has_dict = type(owner).__dictoffset__ and not isinstance(owner, type)
    return Place(vars(owner) if has_dict else owner, names)


def variable(function: FunctionType, name: str) -> Place:
    """Of its closure, or else a global."""
    if name not in (free := function.__code__.co_freevars):
        return Place(function.__globals__, [name], name)
    return Place((function.__closure__ or ())[free.index(name)], ["cell_contents"], name)
