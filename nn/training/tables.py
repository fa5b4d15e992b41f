"""Features, targets and weights together, cut into batches and chunks of batches."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .. import data
from ..data import Source
from ..state import Array


class Chunk(NamedTuple):
    """Some steps' worth of a table: each row of `batches` lists one batch, and so may `last`."""

    table: "Table"
    batches: Array
    last: Array

    @property
    def steps(self) -> int:
        return len(self.batches) + bool(len(self.last))

    def load(self) -> tuple[tuple[Array, ...], Array, Array]:
        """Arrays that a compiled step can take as they are, and `batches` and `last` for them."""
        table, batches, last = self
        if table.in_memory:
            return tuple([source.array for source in table.sources]), batches, last
        rows = np.concatenate([batches.ravel(), last])
        # One length for every block, since another shape would be compiled anew.
        length = min((table.block_steps(batches.shape[1]) + 1) * batches.shape[1] + 1, table.length)
        arrays = tuple([np.empty((length, *s.array.shape[1:]), s.dtype) for s in table.sources])
        for array, source in zip(arrays, table.sources, strict=True):
            array[: len(rows)] = source.array[rows]
        places = np.arange(len(rows))
        return arrays, places[: batches.size].reshape(batches.shape), places[batches.size :]


class Table:
    """Features, targets and perhaps sample weights, all checked, with one row per sample."""

    def __init__(self, parts: Any, float_dtype: Any, prefix: str = "") -> None:
        names = (f"{prefix}x", f"{prefix}y", f"{prefix}sample_weight")
        self.sources = [
            Source(part, name, float_dtype) for part, name in zip(parts, names, strict=False)
        ]
        self.length = len(self.sources[0].array)
        for source in self.sources:
            if len(source.array) != self.length:
                raise ValueError(
                    f"{names[0]} has {self.length} rows, but {source.name} has "
                    f"{len(source.array)}. Give one row of each for every sample."
                )
            source.require_finite()
        if self.length == 0:
            raise ValueError(
                f"{names[0]} has no rows (its shape is {self.sources[0].array.shape})."
            )
        if len(self.sources) == 3:
            self.sources[2] = Source(_relative(self.sources[2]), names[2], float_dtype)
        self.in_memory = all(source.in_memory for source in self.sources)

    def block_steps(self, size: int) -> int:
        """How many batches of `size` rows make a block."""
        return max(data.BLOCK_BYTES // (size * sum(source.row_bytes for source in self.sources)), 1)

    def read(self, rows: Any) -> tuple[Array, ...]:
        return tuple([source.read(rows) for source in self.sources])

    def chunks(self, order: Array, size: int, most_steps: int, pair_last: bool) -> Iterator[Chunk]:
        """The rows in `order`, in batches of `size`. `pair_last` leaves no batch of one row."""
        whole, left = divmod(self.length, size)
        whole -= pair_last and left == 1 and whole > 0
        if not self.in_memory:
            most_steps = min(most_steps, self.block_steps(size))
        for first in range(0, max(whole, 1), most_steps):
            steps = min(most_steps, whole - first)
            rows = order[first * size : None if first + steps == whole else (first + steps) * size]
            batches, last = rows[: steps * size].reshape(steps, size), rows[steps * size :]
            yield Chunk(self, batches, last)


def _relative(weights: Source) -> Array:
    """Sample weights, scaled to a mean of 1."""
    if weights.array.shape[1:] not in ((), (1,)):
        raise ValueError(
            f"{weights.name} must be one number per row, not shape {weights.array.shape}."
        )
    values = weights.array.astype(np.float64).ravel()
    if values.min() < 0 or values.max() == 0:
        raise ValueError(
            f"{weights.name} must be at least 0 and not all zero, but row {values.argmin()} has "
            f"{values.min():g}."
        )
    return values / values.mean()  # type: ignore[no-any-return]


Batches = Iterable[Any] | Callable[[], Iterable[Any]]


def tables(batches: Batches, float_dtype: Any, prefix: str = "") -> Iterator[Table]:
    """Each batch of an iterable, or of one that a function returns, checked as it arrives."""
    number = -1
    for number, batch in enumerate(batches() if callable(batches) else batches):
        if not isinstance(batch, tuple | list) or len(batch) not in (2, 3) or np.isscalar(batch[0]):
            raise TypeError(
                f"With no y, {prefix}data is batches (x, y) or (x, y, sample_weight), but batch "
                f"{number} is a {type(batch).__name__} of another form. For arrays, pass y too."
            )
        yield Table(batch, float_dtype, f"{prefix}batch {number}: ")
    if number < 0:
        raise ValueError(
            f"The {prefix}data gave no batches. An iterator runs out after one pass: give a list, "
            "or a function that returns a new iterator."
        )
