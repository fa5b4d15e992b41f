"""Tests many guards at once, by the memory behind them where it can."""

import weakref
from collections.abc import Callable, Collection

from .glance import never, unchanged_memory
from .guards import Guard, first_broken


class PlacedGuards:
    """Guards that have a place.

    `at_a_glance()` is true only if the memory behind them is as it was when they last held, which
    native code sees far sooner than Python could. `hold()` is the full test.
    """

    def __init__(self, guards: Collection[Guard], natively: bool) -> None:
        self.at_a_glance: Callable[[], bool] = never
        self._guards, self._natively = list(guards), natively
        self._weakrefs = [x.expected for x in guards if type(x.expected) is weakref.ref]
        self._moving: list[Guard] = []  # those on a counter that counts, which a glance leaves out
        self._last_broken: list[Guard] = []  # it is likely to be so again, so it is tested first
        self._passes = 0

    def instances(self) -> list[object]:
        """Those that are held weakly. If one dies, the owner must call `drop_glance`."""
        return [reference() for reference in self._weakrefs]

    def drop_glance(self) -> None:
        self.at_a_glance = never

    def hold(self) -> bool:
        alive = self.instances()  # and they stay so, while a glance is made of their memory
        if any(x is None for x in alive) or first_broken(self._last_broken):
            return False
        # Memory may keep changing harmlessly, so each new glance waits twice as long. It is made
        # before the test, which then covers whatever another thread has changed meanwhile.
        newer = self._new_glance() if self._natively and self._passes.bit_count() == 1 else None
        if broken := first_broken(self._guards):
            self._last_broken = [broken]
            return False
        self._passes += 1
        changed = [x for x in self._guards if x.exactly and not x.exactly()]
        if moved := [x for x in changed if x not in self._moving]:
            self._moving, self._passes = self._moving + moved, 1
        self.at_a_glance = newer or self.at_a_glance
        return True

    def _new_glance(self) -> Callable[[], bool]:
        moving = self._moving
        steady = unchanged_memory([x.place for x in self._guards if x.place and x not in moving])
        return (lambda: steady() and not first_broken(moving)) if moving else steady
