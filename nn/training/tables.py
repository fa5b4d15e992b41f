"""Features, targets and weights together, cut into batches and chunks of batches."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .. import data
from ..data import Floats, Source, SparseSource
from ..module import Module
from ..samples import Samples, arrays_in, common_length, for_model, map_arrays
from ..state import Array


class Chunk(NamedTuple):
    """Some steps' worth of a table: each row of `batches` lists one batch, and so may `last`."""

    table: "Table"
    batches: Array
    last: Array

    @property
    def steps(self) -> int:
        return len(self.batches) + bool(len(self.last))

    def total(self, losses: Array) -> tuple[float, int]:
        """The sum of the steps' losses, each times its rows, and the number of those rows."""
        (whole, size), total, counted = self.batches.shape, 0.0, 0
        for part, rows in (losses[:whole], size), (losses[whole:], len(self.last)):
            part = part[~np.isnan(part)] if self.table.has_gaps else part
            total, counted = total + rows * float(part.sum()), counted + rows * len(part)
        return total, counted

    def load(self) -> tuple[tuple[Any, ...], Array, Array]:
        """Arrays that a compiled step can take as they are, and `batches` and `last` for them."""
        table, batches, last = self
        if all(source.in_memory for source in table.sources):
            return map_arrays(lambda source: source.array, table.trees), batches, last
        rows = np.concatenate([batches.ravel(), last])
        # One length for every block, since another shape would be compiled anew.
        length = min((table.block_steps(batches.shape[1]) + 1) * batches.shape[1] + 1, table.length)

        def block(source: Source) -> Array:
            array = np.empty((length, *source.array.shape[1:]), source.dtype)
            array[: len(rows)] = source.array[rows]
            return array

        whole, rest = np.split(np.arange(len(rows)), [batches.size])
        return map_arrays(block, table.trees), whole.reshape(batches.shape), rest


class Table:
    """Features, targets and perhaps sample weights, all checked, with one row per sample.

    A NaN among the targets is left for the loss to judge.
    """

    def __init__(
        self, parts: Any, model: Module, floats: tuple[Floats, Floats], prefix: str
    ) -> None:
        """`floats` are for the features and for the targets."""
        self.x = Samples(parts[0], f"{prefix}x", floats[0])
        self.y = Samples(parts[1], f"{prefix}y", floats[1])
        narrow = floats[0]._replace(narrows=True)
        weights = [Source(w, f"{prefix}sample_weight", narrow) for w in parts[2:] if w is not None]
        self.length = common_length([*self.x.sources, *self.y.sources, *weights])
        if self.length == 0:
            first = self.x.sources[0]
            raise ValueError(f"{first.name} has no rows (its shape is {first.array.shape}).")
        for source in (*self.x.sources, *weights):
            source.require_finite()
        for source in self.y.sources:
            if isinstance(source, SparseSource):
                raise TypeError(f"{source.name} is sparse. Pass it as .toarray(), or in batches.")
            source.require_finite(allow_nan=True)
        relative = [_relative(each) for each in weights]
        self.mean_weight = relative[0][1] if weights else 1.0  # as they were given
        weights = [Source(x, weights[0].name, narrow) for x, _ in relative]
        self.sources = [*self.x.sources, *self.y.sources, *weights]
        self.is_sparse = any(isinstance(source, SparseSource) for source in self.x.sources)
        self.has_gaps = any(source.has_nan for source in self.y.sources)  # missing targets
        self.trees = (for_model(model, self.x.tree), self.y.tree, *weights)

    def read(self, rows: Any) -> tuple[Any, ...]:
        """The model's input, the targets and any weights."""
        return tuple(map_arrays(lambda source: source.read(rows), self.trees))

    def targets(self, rows: Any) -> tuple[Any, ...]:
        """All that `read` gives but the model's input."""
        return tuple(map_arrays(lambda source: source.read(rows), self.trees[1:]))

    @functools.cached_property
    def extreme_rows(self) -> list[int]:
        """The rows where a bad label or index would be."""
        integers = [source for source in self.x.sources if source.dtype.kind != "f"]
        return sorted(set().union(*[x.extreme_rows() for x in (*self.y.sources, *integers)]))

    def block_steps(self, size: int) -> int:
        """How many batches of `size` rows make a block."""
        return max(data.BLOCK_BYTES // (size * sum(x.row_bytes for x in self.sources)), 1)

    def chunks(self, order: Array, size: int, most_steps: int, pair_last: bool) -> Iterator[Chunk]:
        """The rows in `order`, in batches of `size`. `pair_last` leaves no batch of one row."""
        whole, left = divmod(self.length, size)
        whole -= pair_last and left == 1 and whole > 0
        if not all(source.in_memory for source in self.sources):
            most_steps = min(most_steps, self.block_steps(size))
        for first in range(0, max(whole, 1), most_steps):
            steps = min(most_steps, whole - first)
            rows = order[first * size : None if first + steps == whole else (first + steps) * size]
            batches, last = rows[: steps * size].reshape(steps, size), rows[steps * size :]
            yield Chunk(self, batches, last)


def _relative(weights: Source) -> tuple[Array, float]:
    """Sample weights, scaled to a mean of 1, and their mean before."""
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
    return values / values.mean(), float(values.mean())


def is_excused(loss: Any, targets: Any) -> Any:
    """Whether a NaN loss may be a mean of nothing: some target is NaN in every row of the batch."""
    arrays = arrays_in(targets)
    return np.isnan(loss) & (sum(np.isnan(array).all(0).any() * 1 for array in arrays) > 0)
