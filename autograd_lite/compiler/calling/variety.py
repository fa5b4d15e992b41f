"""Python values among the arguments that differ from call to call, as a rate or a name does."""

from collections.abc import Iterable
from typing import Any

from ..guards.guards import same
from .signature import is_carried

_FEW = 4


class Variety:
    """The positions of those values among the leaves of one signature."""

    def __init__(self) -> None:
        self.varying: set[int] = set()
        self._first: dict[int, Any] = {}
        self._needed: set[int] = set()  # the function uses these as they are

    def note(self, leaves: list[Any]) -> None:
        for position, leaf in enumerate(leaves):
            free = is_carried(leaf) and position not in self._needed
            if free and not same(leaf, self._first.setdefault(position, leaf)):
                self.varying.add(position)

    def fix(self, positions: Iterable[int]) -> None:
        self._needed.update(positions)
        self.varying -= self._needed


def likely_needed(leaves: list[Any], varying: set[int], used: set[int]) -> set[int]:
    """After a failed rehearsal: the positions whose values to try as they are.

    If no value was seen to be `used`, a float is the likely cause. In a long list of names, one
    speaks for all.
    """
    kinds = {type(leaves[position]) for position in used} or {float}
    alike = {position for position in varying if type(leaves[position]) in kinds}
    return used if used and len(alike) <= _FEW else alike or varying
