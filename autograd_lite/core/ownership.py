"""Whether nobody else holds an array, so that it may be overwritten or handed on with no copy.

Reference counts tell. They are measured here on import, and on an interpreter where they do not
behave, every array counts as shared and is copied.

A box is a list whose last item is the array. Passing the list around, unlike passing the array,
adds no reference to the array, so its count still shows whether anyone else holds it.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .operands import Array

references = getattr(sys, "getrefcount", lambda _: 0)
_surrendered: set[int] = set()


def _counts(box: list[Any]) -> tuple[int, int]:
    return references(box[-1]), references(getattr(box[-1], "base", None))


def _measure() -> tuple[int, int] | None:
    """The counts of a view and its base, each held once. None if one more reference is missed."""
    box = [np.empty(2)[:]]
    alone = _counts(box)
    again = box[0], box[0].base
    return alone if again and _counts(box) == (alone[0] + 1, alone[1] + 1) else None


_ALONE = _measure()
COUNTS_ARE_RELIABLE = _ALONE is not None
COUNT_IF_HELD_ONCE = _ALONE[0] if _ALONE else -2  # for generated code; nothing has a count of -2
NATIVE_COUNTS = _ALONE and (_ALONE[0], _ALONE[1] - 1)
"""The counts of an unshared view and its base, as a built-in function given the view sees them."""


def is_held_only_by(box: list[Any], others: int = 0) -> bool:
    """Whether the last item of `box` has only so many `others` holding it."""
    return _ALONE is not None and references(box[-1]) == _ALONE[0] + others


def is_private(box: list[Any], others: int = 0) -> bool:
    """`is_held_only_by` for a writable array, whose memory no other array shows either."""
    if _ALONE is None or type(box[-1]) is not np.ndarray:
        return False
    own, of_base = _counts(box)
    array = box[-1]
    if own != _ALONE[0] + others or not array.flags.writeable:
        return False
    base = array.base
    if base is None:
        return bool(array.flags.owndata)
    whole = type(base) is np.ndarray and base.flags.owndata
    return whole and of_base == _ALONE[1] and base.nbytes == array.nbytes and all(array.strides)


def take(box: list[Any]) -> Any:
    """Pop the last item of `box`. An array is copied unless it is private."""
    if type(box[-1]) is not np.ndarray or (is_private(box) and box[-1].flags.forc):
        return box.pop()
    return box.pop().copy()


def lend(values: Any) -> list[Any]:
    """`values`, with each array as a read-only view."""
    lent = []
    for value in values:
        if type(value) is np.ndarray:
            value = value.view()
            value.setflags(False)  # type: ignore[call-arg]
        lent.append(value)
    return lent


@contextmanager
def surrendering(array: object) -> Iterator[None]:
    """Let the first operation that asks for `writable(array)` have it with no copy."""
    _surrendered.add(id(array))
    try:
        yield
    finally:
        _surrendered.discard(id(array))


def writable(array: Any) -> Array:
    """The values of `array`, in memory that the caller may overwrite."""
    if id(array) not in _surrendered:
        return np.array(array)
    _surrendered.remove(id(array))
    return array.view()  # type: ignore[no-any-return]
