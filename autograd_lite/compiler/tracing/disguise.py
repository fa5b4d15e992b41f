"""Makes `type`, `isinstance`, `hasattr` and `getattr` see through a stand-in, in the user's code.

No object can answer those for itself. So while a call is rehearsed, a module that names one has a
global of that name, which gives the built-in's own answer for everything but a stand-in.
"""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ...core import Tensor, current_mode
from .stand_in import real
from .transcriber import Transcriber

NamedInScope = tuple[dict[str, Any], str]
"""A module's globals, and a name that its code uses."""


def _asked(thing: Any) -> Any:
    for transcriber in current_mode().observers[:1]:
        if isinstance(transcriber, Transcriber) and isinstance(thing, Tensor) and not thing.ndim:
            transcriber.asks_types = True
    return real(thing)


def _getattr(thing: Any, name: str, *default: Any) -> Any:
    behind = _asked(thing)
    has_it = behind is not thing and name != "__class__" and hasattr(behind, name)
    return getattr(thing if has_it else behind, name, *default)


class _LikeType(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return type(*map(_asked, args), **kwargs)

    def __instancecheck__(cls, thing: object) -> bool:
        return isinstance(thing, type)

    def __subclasscheck__(cls, kind: type) -> bool:
        return issubclass(kind, type)


_SEEING_THROUGH = {
    "type": _LikeType("type", (type,), {}),
    "isinstance": lambda thing, kinds: isinstance(_asked(thing), kinds),
    "hasattr": lambda thing, name: hasattr(_asked(thing), name),
    "getattr": _getattr,
}
_users: dict[tuple[int, str], int] = {}  # how many rehearsals need each of those globals
_lock = threading.Lock()


def is_disguise(name: str, value: object) -> bool:
    return name in _SEEING_THROUGH and value is _SEEING_THROUGH[name]


@contextmanager
def disguised(names: Iterable[NamedInScope]) -> Iterator[None]:
    with _lock:
        needed = {
            (id(scope), name): scope
            for scope, name in names
            if name in _SEEING_THROUGH
            and scope.setdefault(name, _SEEING_THROUGH[name]) is _SEEING_THROUGH[name]
        }
        _users.update({key: _users.get(key, 0) + 1 for key in needed})
    try:
        yield
    finally:
        with _lock:
            for key, scope in needed.items():
                _users[key] -= 1
                if not _users[key]:
                    del _users[key], scope[key[1]]
