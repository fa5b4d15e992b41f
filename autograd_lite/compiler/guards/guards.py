"""A guard is one fact about Python's state that a recording relies on. These are the kinds."""

import operator
import types
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core import tree
from ..program.operations import frozen
from ..tracing.disguise import is_disguise
from ..tracing.effects import BY_VALUE
from ..tracing.stand_in import real
from .glance import Place, Table
from .kinds import MISSING, is_held_weakly

Getter = Callable[[], object]
"""Gives an object when asked. It may be a weak reference."""


@dataclass(eq=False, slots=True)
class Guard:
    """`holds()` is the test. All that follows it is optional.

    place:     the memory that decides the test, which is quicker to compare.
    reading:   `(read, arguments, value)`, where `read(*arguments) is value` is a quicker test.
    expected:  gives the value that it is for.
    exactly:   for a guard that allows some changes, whether there has been none.
    repair:    puts the expected value back, where a rehearsal has stored a stand-in.
    """

    subject: str  # in the user's words
    holds: Callable[[], bool]
    place: Place | None = None
    reading: tuple[Callable[..., object], tuple[object, ...], object] | None = None
    expected: Getter | None = None
    exactly: Callable[[], bool] | None = None
    repair: Callable[[], None] | None = None


def first_broken(guards: Iterable[Guard]) -> Guard | None:
    guard = None
    try:
        for guard in guards:
            if not guard.holds():
                return guard
    except Exception:  # say, a cell has been emptied
        return guard
    return None


def same(now: Any, then: Any) -> bool:
    """Whether they are one object, or values that no code can tell apart without `is`."""
    if now is then or type(now) is not type(then):
        return now is then
    if isinstance(now, types.MethodType):  # made anew each time that it is named
        return now.__func__ is then.__func__ and now.__self__ is then.__self__
    if type(now) is tuple:
        return len(now) == len(then) and all(map(same, now, then))
    return isinstance(now, BY_VALUE) and frozen(now) == frozen(then)


def identities(value: object) -> Iterator[int]:
    """The ids of the objects in `value` for which `same` would take no other."""
    if type(value) is tuple:
        for part in value:
            yield from identities(part)
    elif not issubclass(type(value), BY_VALUE) and value is not None:
        yield id(value.__self__ if type(value) is types.MethodType else value)


def found_in(table: dict[Any, Any], key: str) -> object:
    """What another thread's rehearsal has put among a module's globals does not count."""
    value = table.get(key, MISSING)
    return MISSING if is_disguise(key, value) else value


def _getter(value: object) -> Getter:
    return weakref.ref(value) if is_held_weakly(value) else lambda: value


def _is_expected(now: object, expected: Getter) -> bool:
    has_died = now is None and type(expected) is weakref.ref
    return same(now, expected()) and not has_died


def _holds_stand_ins(value: object) -> bool:
    """If not, another thread has made the change, and that must stay."""
    return any(real(leaf) is not leaf for leaf in tree.flatten(value)[0])


def item(subject: str, table: Table, key: str, value: object) -> Guard:
    """`table()[key]` is `value`, which may be MISSING."""
    expected = _getter(value)

    def holds() -> bool:
        return _is_expected(found_in(table(), key), expected)

    def repair() -> None:
        if _holds_stand_ins(table().get(key)):
            table()[key] = expected()

    return Guard(subject, holds, lambda x: x.item(table, key), expected=expected, repair=repair)


def field(subject: str, owner: Getter, name: str, value: object) -> Guard:
    """The same for an attribute that is stored in the object itself, and not in a dict."""
    expected = _getter(value)

    def holds() -> bool:
        return _is_expected(getattr(owner(), name, MISSING), expected)

    def repair() -> None:
        if _holds_stand_ins(getattr(owner(), name, None)):
            setattr(owner(), name, expected())

    return Guard(subject, holds, lambda x: x.field(owner(), name), expected=expected, repair=repair)


def no_new_key(
    subject: str,
    table: Table,
    matters: Callable[[str], bool],
    defaults: Mapping[str, object] | None = None,
) -> Guard:
    """No key that `matters` is added, unless with the value that it has in `defaults`.

    There are `defaults`, if only empty ones, for just the dicts of instances.
    """
    present, harmless = set(table()), defaults or {}

    def holds() -> bool:
        now = table()
        added = filter(matters, now.keys() - present)
        return all(now[key] is harmless.get(key, MISSING) for key in added)

    return Guard(subject, holds, lambda x: x.no_new_key(table, defaults))


def own_dict(subject: str, owner: Getter) -> Guard:
    """The object's `__dict__` is not replaced. Only a glance cares, which has its address."""
    return Guard(subject, lambda: True, lambda x: x.own_dict(owner()))


def in_class(kind: type, guard: Guard) -> Guard:
    """`guard`, which is about a class. It has no repair, since only `setattr` may write there."""
    place = guard.place
    assert place is not None
    return Guard(
        guard.subject, guard.holds, lambda x: x.whole_class(kind, place), expected=guard.expected
    )


def reading(subject: str, read: Callable[..., object], *arguments: object) -> Guard:
    """`read(*arguments)` gives what it does now."""
    value = read(*arguments)
    return Guard(
        subject,
        lambda: same(read(*arguments), value),
        reading=(read, arguments, value),
        expected=lambda: value,
    )


def contents(subject: str, container: Any) -> Guard:
    """A list, dict, set or deque has the items that it has now."""

    def listed() -> list[Any]:
        return [*container, *(container.values() if isinstance(container, Mapping) else ())]

    def holds() -> bool:
        if len(container) != length:
            return False
        now = listed()
        return all(map(operator.is_, now, then)) or all(map(same, now, then))

    def repair() -> None:
        if not _holds_stand_ins(listed()):
            return
        container.clear()
        if isinstance(container, Mapping):
            container.update(zip(then[:length], then[length:], strict=True))  # type: ignore[attr-defined]
        else:
            (container.update if isinstance(container, set) else container.extend)(then)

    then, length = listed(), len(container)
    place = (lambda x: x.contents(container)) if type(container) in (list, dict) else None
    return Guard(subject, holds, place, expected=lambda: tuple(then), repair=repair)


_comparisons = weakref.WeakValueDictionary[int, Callable[[], bool]]()  # each holds its array


def elements(subject: str, array: np.ndarray[Any, Any]) -> Guard:
    """An array keeps its values. Guards on the same values of one array use one copy of them."""
    if (earlier := _comparisons.get(id(array))) and earlier():
        return Guard(subject, earlier)
    shape, dtype, then = array.shape, array.dtype, array.tobytes()
    in_place = array.flags.c_contiguous and dtype.kind in "fiub"  # then comparing needs no copy

    def holds() -> bool:
        if array.shape != shape or array.dtype is not dtype:
            return False
        return then.startswith(array.data if in_place else array.tobytes())

    _comparisons[id(array)] = holds
    return Guard(subject, holds)
