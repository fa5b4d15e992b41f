"""Puts the real value wherever a function has stored a stand-in, once its recording is over."""

import contextlib
import gc
import types
from collections import deque
from typing import Any

from ..guards.watch import is_library

_DEEPEST_TUPLE = 4


def replace_everywhere(pairs: list[tuple[Any, Any]]) -> None:
    """In each pair, the second takes the first's place. This searches the heap, so it is slow."""
    for _ in range(_DEEPEST_TUPLE):
        new = {id(old): replacement for old, replacement in pairs}
        ours = {id(pair) for pair in pairs}
        olds = tuple([old for old, _ in pairs])
        holders = (
            [x for x in gc.get_referrers(*olds) if x is not olds and id(x) not in ours]
            if olds
            else []
        )
        pairs = [(x, _rebuilt(x, new)) for x in holders if isinstance(x, tuple)]
        for holder in holders:
            _replace_in(holder, new)


def _rebuilt(old: tuple[Any, ...], new: dict[int, Any]) -> tuple[Any, ...]:
    return tuple.__new__(type(old), [new.get(id(item), item) for item in old])


def _replace_in(holder: Any, new: dict[int, Any]) -> None:
    if isinstance(holder, list | deque | dict):
        for key, item in list(holder.items() if isinstance(holder, dict) else enumerate(holder)):
            if id(item) in new:
                holder[key] = new[id(item)]
    elif isinstance(holder, types.CellType):
        holder.cell_contents = new[id(holder.cell_contents)]
    elif not is_library(type(holder).__module__):
        _replace_in(getattr(holder, "__dict__", {}), new)
        for base in type(holder).__mro__:
            for slot in vars(base).values() if "__slots__" in vars(base) else ():
                with contextlib.suppress(AttributeError, KeyError):
                    if isinstance(slot, types.MemberDescriptorType):
                        slot.__set__(holder, new[id(slot.__get__(holder))])
