"""A guard is one fact about Python's state that a recording relies on."""

import operator
import types
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core import Tensor, tree
from ..program.operations import frozen
from ..tracing.disguise import is_disguise
from ..tracing.effects import BY_VALUE
from ..tracing.stand_in import real

MISSING = object()
Table = Callable[[], dict[Any, Any]]
"""Gives a dict when asked, so that a guard need not keep the dict's owner alive."""
_NO_INSTANCES = (Tensor, type, types.MethodType, types.FunctionType, types.ModuleType, np.ndarray)


def is_instance(thing: object) -> bool:
    """Whether it is an object such as a model, which a version is for and holds weakly."""
    kind = type(thing)
    return bool(kind.__weakrefoffset__) and not issubclass(kind, (*_NO_INSTANCES, *BY_VALUE))


def same(now: Any, then: Any) -> bool:
    if now is then or type(now) is not type(then):
        return now is then
    if isinstance(now, types.MethodType):  # made anew each time that it is named
        return now.__func__ is then.__func__ and now.__self__ is then.__self__
    if type(now) is tuple:
        return len(now) == len(then) and all(map(same, now, then))
    return isinstance(now, BY_VALUE) and frozen(now) == frozen(then)


@dataclass(eq=False, slots=True)
class Guard:
    """`holds()` is the test. Two things can spare it, since they are quicker.

    place:    which memory decides the test, for `glance`.
    reading:  `(read, arguments, value)`; the guard holds if `read(*arguments) is value`.
    """

    subject: str  # in the user's words
    holds: Callable[[], bool]
    place: tuple[Any, ...] | None = None
    reading: tuple[Callable[..., Any], tuple[Any, ...], Any] | None = None
    expected: Callable[[], object] | None = None  # the value; for an instance, a weak reference
    exactly: Callable[[], bool] | None = None  # for a loose guard: whether nothing has changed
    repair: Callable[[], object] | None = None  # takes out a stand-in that a rehearsal has stored


def _holds_stand_ins(value: object) -> bool:
    """If not, another thread has made the change, and that must stay."""
    return any(real(leaf) is not leaf for leaf in tree.flatten(value)[0])


def found_in(table: dict[Any, Any], key: Any) -> Any:
    """What another thread's rehearsal has put among a module's globals does not count."""
    value = table.get(key, MISSING)
    return MISSING if is_disguise(key, value) else value


def _holder(value: object) -> Callable[[], Any]:
    return weakref.ref(value) if is_instance(value) else lambda: value


def _is_expected(now: object, expected: Callable[[], Any]) -> bool:
    has_died = now is None and type(expected) is weakref.ref
    return same(now, expected()) and not has_died


def item(subject: str, table: Table, key: Any, value: Any) -> Guard:
    """`table()[key]` is `value`, which may be MISSING."""
    expected = _holder(value)
    return Guard(
        subject,
        lambda: _is_expected(found_in(table(), key), expected),
        ("item", table, key),
        expected=expected,
        repair=lambda: _holds_stand_ins(table().get(key)) and table().update({key: expected()}),
    )


def absent(
    subject: str,
    table: Table,
    matters: Callable[[str], bool],
    defaults: Mapping[str, object] | None = None,
) -> Guard:
    """No key that `matters` is added, but with its value in `defaults`.

    Only an instance has those, and only the dict of one may be cleared and refilled.
    """
    present, harmless = set(table()), defaults or {}

    def holds() -> bool:
        now = table()
        added = filter(matters, now.keys() - present)
        return all(now[key] is harmless.get(key, MISSING) for key in added)

    return Guard(subject, holds, ("keys", table, defaults))


def field(subject: str, owner: Callable[[], Any], name: str, value: Any) -> Guard:
    """For an attribute that is stored in the object itself, and not in a dict."""
    expected = _holder(value)

    def holds() -> bool:
        return _is_expected(getattr(owner(), name, MISSING), expected)

    def repair() -> None:
        if _holds_stand_ins(getattr(owner(), name, None)):
            setattr(owner(), name, expected())

    return Guard(subject, holds, ("field", owner, name), expected=expected, repair=repair)


def in_class(kind: type, guard: Guard) -> Guard:
    """`guard`, which is about the dict of a class. Only `setattr` may write to that."""
    return Guard(
        guard.subject, guard.holds, ("in_class", kind, guard.place), expected=guard.expected
    )


def reading(subject: str, read: Callable[..., Any], *arguments: Any) -> Guard:
    value = read(*arguments)
    return Guard(
        subject,
        lambda: same(read(*arguments), value),
        reading=(read, arguments, value),
        expected=lambda: value,
    )


def contents(subject: str, container: Any) -> Guard:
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
    place = ("contents", container) if type(container) in (list, dict) else None
    return Guard(subject, holds, place, expected=lambda: tuple(then), repair=repair)


_comparisons = weakref.WeakValueDictionary[int, Callable[[], bool]]()  # each holds its array


def elements(subject: str, array: np.ndarray[Any, Any]) -> Guard:
    """Guards on the same values of one array share one copy of them."""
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


def identities(value: object) -> Iterator[int]:
    """The ids of the objects in `value` for which `same` would take no other."""
    if type(value) is tuple:
        for part in value:
            yield from identities(part)
    elif not issubclass(type(value), BY_VALUE) and value is not None:
        yield id(value.__self__ if type(value) is types.MethodType else value)


def first_broken(guards: Iterable[Guard]) -> Guard | None:
    guard = None
    try:
        for guard in guards:
            if not guard.holds():
                return guard
    except Exception:  # say, a cell has been emptied
        return guard
    return None
