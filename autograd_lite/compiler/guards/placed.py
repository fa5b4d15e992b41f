"""Tests many guards at once, by the memory behind them where it can."""

import weakref
from collections.abc import Callable, Collection

from .guards import Guard, first_broken


def _and_all(glance: Callable[[], bool], others: Collection[Guard]) -> Callable[[], bool]:
    return (lambda: glance() and not first_broken(others)) if others else glance


class PlacedGuards:
    """Guards that have a place.

    `at_a_glance()` is true only if the memory behind them is as it was when they last held, which
    native code sees far sooner than Python could. `hold()` is the full test.
    """

    def __init__(self, guards: Collection[Guard], natively: bool) -> None:
        self.at_a_glance: Callable[[], bool] = bool
        self._guards, self._natively = list(guards), natively
        self._weak = [x.expected for x in guards if type(x.expected) is weakref.ref]
        self._restless: list[Guard] = []  # loose guards whose values do change
        self._last_broken: list[Guard] = []
        self._passes = 0

    def instances(self) -> list[object]:
        """Those that are held weakly. If one dies, the owner must take `at_a_glance` away."""
        return [reference() for reference in self._weak]

    def hold(self) -> bool:
        alive = self.instances()  # and they stay so, while a glance is made of their memory
        if any(x is None for x in alive) or first_broken(self._last_broken):
            return False
        newer = None
        # Memory may keep changing harmlessly, so each new glance waits twice as long.
        if self._natively and self._passes.bit_count() == 1:
            from .glance import glance  # late, because LLVM is slow to import

            steady = [x for x in self._guards if x not in self._restless]
            newer = _and_all(glance([x.place for x in steady if x.place]), tuple(self._restless))
        if broken := first_broken(self._guards):
            self._last_broken = [broken]
            return False
        self._passes += 1
        moved = [
            x for x in self._guards if x.exactly and x not in self._restless and not x.exactly()
        ]
        if moved:
            self._restless, self._passes = self._restless + moved, 1
        self.at_a_glance = newer or self.at_a_glance
        return True
