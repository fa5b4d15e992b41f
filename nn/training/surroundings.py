"""Bringing back with the best epoch what a model reads, but does not hold as a member."""

import warnings
from collections import deque
from collections.abc import Callable
from typing import Any

from ..marks import Changeable, is_large, state_of, state_of_helpers
from ..module import Module
from ..reads import Reads
from ..state import is_pandas

_MOST_BYTES = 64 * 2**20  # a larger array or table is taken for data, and is not copied


class Surroundings:
    """The variables that a model's code reads, and their values, apart from the `held` parts."""

    def __init__(self, model: Module, held: list[Any]) -> None:
        reads, known = Reads(model), set(map(id, [model, *held]))
        values = [read.value for read in reads.follow(model) if id(read.value) not in known]
        self._places = [(read, place, place.values()) for read, place in reads.places]
        tables = [x for x in held + values if is_pandas(x) and hasattr(x, "iloc")]
        self._tables = [table for table in tables if 8 * table.size <= _MOST_BYTES]
        parts = [x for x in values if not isinstance(x, dict | list | deque)]  # those are places
        parts += [x for layer in values if isinstance(layer, Module) for x in state_of(layer)]
        parts += state_of_helpers(values)
        self._changeable = Changeable(x for x in parts if not is_large(x, _MOST_BYTES))

    def is_current(self) -> bool:
        """Whether each variable still holds the same object."""
        return not any(place.changes(old) for _, place, old in self._places)

    def marked(self) -> Callable[[], None]:
        refill, copies = self._changeable.marked(), [table.copy() for table in self._tables]

        def go_back() -> None:
            refill()
            for table, old in zip(self._tables, copies, strict=True):
                _refill_table(table, old)
            for read, place, old in self._places:
                if place.keys is not None or len(place.home) == len(old):
                    place.restore(old)
                elif not read.is_changed:
                    warnings.warn(
                        f"The model reads {read.name}, whose length has changed since the best "
                        "epoch. It may be a log, so it stays as it is. If predictions depend on "
                        "it, make it an attribute of the model, which restore_best brings back.",
                        stacklevel=4,
                    )

        return go_back


def _refill_table(table: Any, old: Any) -> None:
    """One that has other labels by now is a log."""
    is_alike = all(now.equals(then) for now, then in zip(table.axes, old.axes, strict=True))
    if is_alike and not table.equals(old):
        table.iloc[:] = old
