"""Python values among the arguments that differ from call to call, as a rate or a name does."""

from collections.abc import Iterable
from typing import Any

from ..guards.guards import same
from .arguments import may_vary

_FEW = 4


class VaryingValues:
    """The positions of those values among the leaves of one signature."""

    def __init__(self) -> None:
        self.positions: set[int] = set()
        self._first: dict[int, Any] = {}
        self._needed: set[int] = set()  # the function uses these as they are

    def note(self, leaves: list[Any]) -> None:
        for position, leaf in enumerate(leaves):
            free = may_vary(leaf) and position not in self._needed
            if free and not same(leaf, self._first.setdefault(position, leaf)):
                self.positions.add(position)

    def fix(self, positions: Iterable[int]) -> None:
        self._needed.update(positions)
        self.positions -= self._needed


def likely_needed(leaves: list[Any], varying: set[int], used: set[int]) -> set[int]:
    """After a failed rehearsal: the positions whose values to try as they are.

    Those that it has `used`, or if none was seen to be, the floats. A rehearsal ends at the first
    use, so in a list of many names all are taken at once, rather than in a rehearsal each.
    """
    kinds = {type(leaves[position]) for position in used} or {float}
    alike = {position for position in varying if type(leaves[position]) in kinds}
    return used if used and len(alike) <= _FEW else alike or varying
