"""A guard is one fact about Python's state that a recording relies on."""

import operator
import types
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..program.program import frozen

BY_VALUE = (int, float, complex, str, bytes, range, slice, np.number, np.bool_, np.dtype)
MISSING = object()


def same(now: Any, then: Any) -> bool:
    if now is then or type(now) is not type(then):
        return now is then
    if isinstance(now, types.MethodType):  # made anew each time that it is named
        return now.__func__ is then.__func__ and now.__self__ is then.__self__
    return isinstance(now, BY_VALUE) and frozen(now) == frozen(then)


def _kept(now: Any, then: Any) -> bool:
    """An equal string may be a tensor's values that the function has formatted and stored."""
    return now is then or (not isinstance(then, str) and same(now, then))


@dataclass(eq=False, slots=True)
class Guard:
    """`place` says which memory decides the test, if that is known. See `Snapshot`."""

    subject: str  # in the user's words
    holds: Callable[[], bool]
    place: tuple[Any, ...] | None = None


def item(subject: str, table: dict[Any, Any], key: Any) -> Guard:
    value = table[key]
    return Guard(subject, lambda: _kept(table.get(key, MISSING), value), ("item", table, key))


def absent(subject: str, table: dict[str, Any], names: Collection[str] | None) -> Guard:
    """None of `names` is added to `table`; or no name at all."""
    present = set(table)

    def holds() -> bool:
        added = table.keys() - present
        return not added or (names is not None and added.isdisjoint(names))

    return Guard(subject, holds, ("size", table))


def field(subject: str, owner: Any, name: str) -> Guard:
    """For an attribute that is stored in the object itself, and not in a dict."""
    value = getattr(owner, name, MISSING)
    return Guard(
        subject, lambda: _kept(getattr(owner, name, MISSING), value), ("field", owner, name)
    )


def contents(subject: str, container: Any) -> Guard:
    def listed() -> list[Any]:
        return [*container, *(container.values() if isinstance(container, Mapping) else ())]

    def holds() -> bool:
        now = listed()
        return len(now) == len(then) and (
            all(map(operator.is_, now, then)) or all(map(_kept, now, then))
        )

    then = listed()
    return Guard(
        subject, holds, ("contents", container) if type(container) in (list, dict) else None
    )


def elements(subject: str, array: np.ndarray[Any, Any]) -> Guard:
    shape, dtype, then = array.shape, array.dtype, array.tobytes()
    in_place = array.flags.c_contiguous and dtype.kind in "fiub"  # then comparing needs no copy

    def holds() -> bool:
        if array.shape != shape or array.dtype is not dtype:
            return False
        return then.startswith(array.data if in_place else array.tobytes())

    return Guard(subject, holds)


def first_broken(guards: Sequence[Guard]) -> Guard | None:
    guard = None
    try:
        for guard in guards:
            if not guard.holds():
                return guard
    except Exception:  # say, a cell has been emptied
        return guard
    return None


class Guards:
    """All the guards of one recording.

    `at_a_glance()` is true only if the memory behind them is as it was when they last held, which
    native code sees far sooner than Python could. `hold()` is the full test.
    """

    def __init__(self, guards: Sequence[Guard]) -> None:
        self.all = list(guards)
        self.unplaced = [guard for guard in guards if guard.place is None]
        self.at_a_glance: Callable[[], bool] = bool
        self.snapshot: Callable[[list[Any]], Callable[[], bool]] | None = None
        self._placed = [guard for guard in guards if guard.place is not None]
        self._suspects: list[Guard] = []
        self._passes = 0

    def hold(self) -> bool:
        """Test the guards that have a place."""
        if first_broken(self._suspects):
            return False
        # Memory may keep changing harmlessly, so each new snapshot waits twice as long.
        due = self.snapshot is not None and self._passes.bit_count() == 1
        glance = self.snapshot([x.place for x in self._placed]) if self.snapshot and due else None
        if broken := first_broken(self._placed):
            self._suspects = [broken]
            return False
        self._passes += 1
        self.at_a_glance = glance or self.at_a_glance
        return True
