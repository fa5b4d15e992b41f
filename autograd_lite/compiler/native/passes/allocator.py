"""Hands out places in one stretch of memory, before any code runs."""

from collections import defaultdict

from ..arrays import ALIGNMENT


class Allocator:
    """A place that is given back serves again for the same size. `end` is the bytes needed."""

    def __init__(self) -> None:
        self.end = 0
        self._free: defaultdict[int, list[int]] = defaultdict(list)

    def take(self, size: int) -> int:
        """An offset that is aligned as far as `size` is, up to a cache line."""
        if self._free[size]:
            return self._free[size].pop()  # the most recent is the likeliest to be in cache
        self.end += -self.end % min(size & -size, ALIGNMENT) + size
        return self.end - size

    def give_back(self, offset: int, size: int) -> None:
        self._free[size].append(offset)
