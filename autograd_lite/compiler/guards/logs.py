"""Counters and lists of losses, which a search for tensors passes over whatever they hold."""

import collections
import itertools
from typing import Any

from ...core import Tensor
from ..tracing.effects import BY_VALUE
from .guards import Getter, Guard

_SEQUENCES = (list, tuple, collections.deque)
_DICTS = (dict, collections.defaultdict, collections.OrderedDict, collections.Counter)
_SHORT, _DEEPEST = 32, 3


def is_log(value: Any, seen: dict[int, tuple[object, int]], depth: int = 0) -> bool:
    """Whether it holds only numbers, text and computed tensors, and so no parameter.

    `seen` has the long lists that were examined before, by id, with their lengths then. Only what
    has been appended since is examined, so a call costs no more as a list grows.
    """
    if value is None or isinstance(value, BY_VALUE):
        return True
    if isinstance(value, Tensor):
        return not value.is_leaf
    if type(value) not in (*_SEQUENCES, *_DICTS) or depth == _DEEPEST:
        return False
    items = value.values() if type(value) in _DICTS else value
    is_long = len(value) > _SHORT
    if is_long and (length := seen.get(id(value), (None, 0))[1]) <= len(value):
        items = itertools.islice(reversed(items), len(value) - length + 1)
    if not all(is_log(item, seen, depth + 1) for item in items):
        return False
    if is_long:
        seen[id(value)] = value, len(value)
    return True


def stays_a_log(exact: Guard, owner: Getter, name: str) -> Guard:
    """A looser form of the `exact` guard. A number keeps its place, since most never change."""
    seen: dict[int, tuple[object, int]] = {}

    def holds() -> bool:
        if len(seen) > _SHORT:  # lists that have been replaced
            seen.clear()
        return is_log(getattr(owner(), name), seen)

    immutable = not isinstance(getattr(owner(), name, None), (*_SEQUENCES, *_DICTS))
    return Guard(exact.subject, holds, exact.place if immutable else None, exactly=exact.holds)
