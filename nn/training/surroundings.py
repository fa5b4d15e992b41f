"""Bringing back with the best epoch what a model reads, but does not hold as a member.

Those values are the user's, and names alone do not tell a setting from a log. So one goes back only
if the model's predictions are seen to depend on it.
"""

import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import autograd_lite as ag

from ..marks import in_turn, state_of, state_of_helpers
from ..module import Module
from ..optim import Optimizer
from ..places import ABSENT, Place, attributes
from ..reads import Read, Reads
from ..state import as_array, is_pandas

_MOST_BYTES = 64 * 2**20  # of arrays and tables that are copied. Larger ones are taken for data


class _Change(NamedTuple):
    name: str
    undo: Callable[[], Any]
    redo: Callable[[], Any]
    stays: bool = False  # since going back would lose something, as of a log
    is_small: bool = False  # one value, and not the contents of a list or an array


def _change(name: str, put: Callable[[Any], Any], old: Any, new: Any, **flags: bool) -> _Change:
    return _Change(name, partial(put, old), partial(put, new), **flags)


def _together(name: str, changes: list[_Change]) -> list[_Change]:
    """As one change, since a mixture of old and new would never have existed."""
    undo, redo = in_turn(*[x.undo for x in changes]), in_turn(*[x.redo for x in changes])
    return [_Change(name, undo, redo, any(x.stays for x in changes))] if changes else []


class Surroundings:
    """The variables that a model's code reads, and their values, apart from the `held` parts."""

    def __init__(self, model: Module, held: list[Any]) -> None:
        self._reads, known = Reads(model), set(map(id, [model, *held]))
        found = [read for read in self._reads.follow(model) if id(read.value) not in known]
        found += [Read("a table", part) for part in held if is_pandas(part)]
        places, contents = self._reads.places, dict[int, tuple[Read, Any]]()
        self._wholes: dict[int, Read] = {}  # networks and a library's objects, such as a scaler
        for read in found:
            parts = [read.value, *state_of_helpers([read.value])]
            if isinstance(read.value, Optimizer):
                parts = [read.value._steps, *read.value.tensors.values()]
            elif isinstance(read.value, Module):
                parts = state_of(read.value)
            elif parts[1:]:
                places.append((read, attributes(read.value, list(vars(read.value)))))
            if len(parts) > 1:
                self._wholes[id(read.value)] = read
            for part in parts:
                if id(part) not in known or part is read.value:
                    contents.setdefault(id(part), (read, part))
        self._places = [(read, place, place.values()) for read, place in places]
        self._contents, room = [], _MOST_BYTES
        for read, part in sorted(contents.values(), key=lambda pair: _bytes(pair[1])):
            if _bytes(part) and (room := room - _bytes(part)) >= 0:
                self._contents.append((read, part))

    def is_current(self) -> bool:
        """Whether each variable still holds the same object."""
        return not any(place.changes(old) for _, place, old in self._places)

    def marked(self, predict: Callable[[], Any]) -> Callable[[], None]:
        """A function that brings back each present value on which `predict` depends."""
        copies = [_copied(part) for _, part in self._contents]

        def go_back() -> None:
            by_owner: defaultdict[int, list[_Change]] = defaultdict(list)
            for read, place, values in self._places:
                by_owner[id(read.value)] += self._changes_in(read, place, values)
            for (read, part), old in zip(self._contents, copies, strict=True):
                by_owner[id(read.value)] += _changes_of(read, part, old)
            for key, read in self._wholes.items():
                by_owner[key] = _together(read.name, by_owner[key])
            changes = [change for group in by_owner.values() for change in group]
            # If either of `table` and `i` would do for `table[i]`, the table is the one to keep.
            left = _settle(sorted(changes, key=lambda x: x.is_small), predict) if changes else []
            if left:
                warnings.warn(
                    f"restore_best leaves {', '.join(list(dict.fromkeys(left))[:8])} as it is now, "
                    "although the model reads it, and so may predict otherwise than in the best "
                    "epoch. Keep what the model needs of it in an attribute of the model.",
                    stacklevel=4,
                )

        return go_back

    def _changes_in(self, read: Read, place: Place, old: dict[Any, Any]) -> list[_Change]:
        now, home, named = place.values(), place.home, self._reads.named
        if not (keys := place.changes(old)):
            return []
        if isinstance(home, list | deque):
            put, has_grown = partial(_put, home), len(now) != len(old)
            return [_change(read.name, put, old.values(), now.values(), stays=has_grown)]
        changes: list[_Change] = []
        entries: list[_Change] = []  # that a dict has gained or lost
        for key in keys:
            pair = old.get(key, ABSENT), now.get(key, ABSENT)
            if not any(map(named.is_resource, pair)):
                name = place.variable or read.at(key, None).name
                is_setting = key in named.usage.texts or key in named.read_attributes
                stays = place.keys is None and not (is_setting or (key in old and key in now))
                change = _change(name, partial(place.put, key), *pair, stays=stays, is_small=True)
                (entries if stays else changes).append(change)
        return changes + _together(read.name, entries)


def _settle(changes: list[_Change], predict: Callable[[], Any]) -> list[str]:
    """Take back the changes that alter the prediction. Returns the names of those that stay."""

    def taken_back(group: list[_Change]) -> list[_Change]:
        """Makes again all of the group that it can, by halves, and returns the rest."""
        for change in group:
            change.redo()
        if predict() == best:
            return []
        for change in group:
            change.undo()
        half = len(group) // 2
        return taken_back(group[:half]) + taken_back(group[half:]) if half else group

    needed: list[_Change] = []
    try:
        for change in changes:
            change.undo()
        best = predict()
        if predict() == best:
            needed = taken_back(changes)
        else:  # it does not repeat, so nothing can be told
            needed = [change._replace(stays=True) for change in changes]
    finally:  # after an interruption the user has all as it was
        undone = {id(change) for change in needed if not change.stays}
        for change in changes:
            if id(change) not in undone:
                change.redo()
    return [change.name for change in needed if change.stays]


def _bytes(part: Any) -> int:
    """Of what can be written in place, and otherwise 0. An array in a file is left alone."""
    if type(part) is np.ndarray:
        in_memory = part.flags.owndata or (type(part.base) is np.ndarray and _bytes(part.base))
        return part.nbytes if part.flags.writeable and in_memory and not part.dtype.hasobject else 0
    if isinstance(part, ag.Tensor):
        return part.nbytes if part.is_leaf else 0
    is_table = is_pandas(part) and hasattr(part, "iloc")
    return 8 * part.size if is_table else 64 * len(part) + 1 if type(part) is set else 0


def _copied(part: Any) -> Any:
    return as_array(part) if isinstance(part, ag.Tensor) else part.copy()


def _changes_of(read: Read, part: Any, old: Any) -> Iterator[_Change]:
    if is_pandas(part):
        yield from _changes_of_table(read.name, part, old)
    elif type(part) is set:
        if part != old:
            yield _change(read.name, partial(_put, part), old, part.copy(), stays=old < part)
    elif (new := _copied(part)).shape == old.shape and new.tobytes() != old.tobytes():
        yield _change(
            read.name, partial(_put, part), old, new, stays=isinstance(read.value, Optimizer)
        )


def _changes_of_table(name: str, table: Any, old: Any) -> Iterator[_Change]:
    """Column by column, unless it has other rows by now."""
    if table.ndim == 1:
        if table.index.equals(old.index) and not table.equals(old):
            yield _change(name, partial(table.iloc.__setitem__, slice(None)), old, table.copy())
    elif table.index.equals(old.index):
        for column in old.columns.intersection(table.columns):
            if not table[column].equals(old[column]):
                yield _change(
                    name, partial(table.__setitem__, column), old[column], table[column].copy()
                )


def _put(part: Any, contents: Any) -> None:
    if isinstance(part, ag.Tensor):
        part.assign(contents)
    elif isinstance(part, np.ndarray):
        part[...] = contents
    else:
        part.clear()
        (part.update if isinstance(part, set) else part.extend)(contents)
