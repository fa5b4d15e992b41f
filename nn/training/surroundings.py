"""Bringing back with the best epoch what a model reads, but does not hold as a member.

Those values are the user's, and names alone do not tell a setting from a log. So one goes back only
if the model's predictions are seen to depend on it.
"""

import warnings
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import autograd_lite as ag

from ..marks import state_of, state_of_helpers
from ..module import Module
from ..optim import Optimizer
from ..places import ABSENT, Place, attributes
from ..reads import Read, Reads
from ..state import as_array, is_pandas

_MOST_BYTES = 64 * 2**20  # of arrays and tables that are copied. Larger ones are taken for data


class _Change(NamedTuple):
    name: str
    put: Callable[[Any], Any]
    old: Any
    new: Any
    stays: bool = False  # since going back would lose something, as of a log


class Surroundings:
    """The variables that a model's code reads, and their values, apart from the `held` parts."""

    def __init__(self, model: Module, held: list[Any]) -> None:
        self._reads, known = Reads(model), set(map(id, [model, *held]))
        found = [read for read in self._reads.follow(model) if id(read.value) not in known]
        found += [Read("a table", part) for part in held if is_pandas(part)]
        places, contents = self._reads.places, dict[int, tuple[Read, Any]]()
        for read in found:
            parts = [read.value, *state_of_helpers([read.value])]
            if isinstance(read.value, Optimizer):
                parts = [read.value._steps, *read.value.tensors.values()]
            elif isinstance(read.value, Module):
                parts = state_of(read.value)
            elif parts[1:]:  # a library's object, such as a scaler
                places.append((read, attributes(read.value, list(vars(read.value)))))
            contents |= {id(x): (read, x) for x in parts if id(x) not in known or x is read.value}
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
            changes = [x for entry in self._places for x in self._changes_in(*entry)]
            for (read, part), old in zip(self._contents, copies, strict=True):
                changes += _changes_of(read, part, old)
            left = _settle(changes, predict) if changes else []
            if left:
                warnings.warn(
                    f"restore_best leaves {', '.join(list(dict.fromkeys(left))[:8])} as it is now, "
                    "although the model reads it, and so may predict otherwise than in the best "
                    "epoch. Keep what the model needs of it in an attribute of the model.",
                    stacklevel=4,
                )

        return go_back

    def _changes_in(self, read: Read, place: Place, old: dict[Any, Any]) -> Iterator[_Change]:
        now, home, named = place.values(), place.home, self._reads.named
        if isinstance(home, list | deque) and len(now) != len(old):
            if not read.is_changed:
                yield _Change(read.name, partial(_put, home), old.values(), now.values(), True)
            return
        keys = place.changes(old)
        values = {key: now.get(key, old.get(key)) for key in keys}
        for key, entry in zip(keys, self._reads.entries(read, place, values), strict=True):
            pair = old.get(key, ABSENT), now.get(key, ABSENT)
            is_entry = place.keys is None and (key not in old or key not in now)
            if not (
                entry.is_tally
                or (is_entry and read.is_changed)
                or any(map(named.is_resource, pair))
            ):
                stays = is_entry and key not in named.read_keys | named.read_attributes
                yield _Change(
                    read.name if stays else entry.name, partial(place.put, key), *pair, stays
                )


def _settle(changes: list[_Change], predict: Callable[[], Any]) -> list[str]:
    """Take back the changes that alter the prediction. Returns the names of those that stay."""

    def taken_back(group: list[_Change]) -> list[_Change]:
        """Makes again all of the group that it can, by halves, and returns the rest."""
        for change in group:
            change.put(change.new)
        if predict() == best:
            return []
        for change in group:
            change.put(change.old)
        half = len(group) // 2
        return taken_back(group[:half]) + taken_back(group[half:]) if half else group

    needed: list[_Change] = []
    try:
        for change in changes:
            change.put(change.old)
        best = predict()
        if predict() == best:
            needed = taken_back(changes)
        else:  # it does not repeat, so nothing can be told
            needed = [change._replace(stays=True) for change in changes]
    finally:  # after an interruption the user has all as it was
        undone = {id(change) for change in needed if not change.stays}
        for change in changes:
            if id(change) not in undone:
                change.put(change.new)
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
        if part != old and not read.is_changed:
            yield _Change(read.name, partial(_put, part), old, part.copy(), old < part)
    elif (new := _copied(part)).shape == old.shape and new.tobytes() != old.tobytes():
        yield _Change(read.name, partial(_put, part), old, new, isinstance(read.value, Optimizer))


def _changes_of_table(name: str, table: Any, old: Any) -> Iterator[_Change]:
    """Column by column, unless it has other rows by now."""
    if table.ndim == 1:
        if table.index.equals(old.index) and not table.equals(old):
            yield _Change(name, partial(table.iloc.__setitem__, slice(None)), old, table.copy())
    elif table.index.equals(old.index):
        for column in old.columns.intersection(table.columns):
            if not table[column].equals(old[column]):
                yield _Change(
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
