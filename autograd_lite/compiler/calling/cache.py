"""The versions of one jitted function, by signature."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from ..policy import Demand, Policy
from .varying import VaryingValues
from .version import Version

MOST_VERSIONS = 256
_MOST_SIGNATURES = 4096
_MOST_UNCOMPILED = 32  # of one signature
_READY = 4  # versions that a call tries before it works out its signature


@dataclass(eq=False, slots=True)
class Shelf:
    """What there is for one signature, the newest first."""

    demand: Demand
    varying: VaryingValues = field(default_factory=VaryingValues)
    compiled: tuple[Version, ...] = ()
    uncompiled: tuple[Version, ...] = ()
    distrusted: int = 0  # the errors whose flags have gone up, so that new versions do without them


Ready = tuple[Callable[..., Any], Demand]


class Cache:
    """Each change makes a new tuple, so a call in another thread sees the old one or the new."""

    def __init__(self, policy: Policy) -> None:
        self.ready: tuple[Ready, ...] = ()  # the latest in use, unpacked for speed
        self.compiled: dict[Version, Shelf] = {}  # the latest in use comes last
        self.newest: Version | None = None
        self._shelves: dict[Hashable, Shelf] = {}
        self._policy = policy

    def shelf(self, signature: Hashable) -> Shelf:
        shelf = self._shelves.get(signature)
        if shelf is None:
            if len(self._shelves) >= _MOST_SIGNATURES:
                self._shelves = {k: x for k, x in self._shelves.copy().items() if x.compiled}
            shelf = self._shelves[signature] = Shelf(self._policy.new_demand())
        return shelf

    def add(self, version: Version, shelf: Shelf) -> None:
        self.newest = version
        if version.launcher is None:
            shelf.uncompiled = (version, *shelf.uncompiled[: _MOST_UNCOMPILED - 1])
            return
        shelf.compiled = (version, *shelf.compiled)
        self.use(version, shelf)
        for oldest, its_shelf in list(self.compiled.items())[:-MOST_VERSIONS]:
            self.remove(oldest, its_shelf)

    def use(self, version: Version, shelf: Shelf) -> None:
        self.compiled.pop(version, None)
        self.compiled[version] = shelf
        others = [x for x in self.ready[: _READY - 1] if x[0] is not version.call]
        self.ready = ((version.call, shelf.demand), *others)

    def remove(self, version: Version, shelf: Shelf) -> None:
        shelf.compiled = tuple([x for x in shelf.compiled if x is not version])
        shelf.uncompiled = tuple([x for x in shelf.uncompiled if x is not version])
        self.ready = tuple([x for x in self.ready if x[0] is not version.call])
        self.newest = None if self.newest is version else self.newest
        self.compiled.pop(version, None)
