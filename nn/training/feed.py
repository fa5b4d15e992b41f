"""What `fit` draws its batches from, epoch after epoch."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import autograd_lite as ag

from ..layers import BatchNorm
from ..module import Module
from ..objective import Loss, batch_loss, is_plain
from ..samples import columns_of, floats_for
from ..state import Array
from .tables import Chunk, Table, is_batch, tables
from .trial import try_missing

_INCREMENT = 0x9E3779B97F4A7C15F39CC0605CEDC835  # any odd number gives PCG its full period


class Feed:
    """Training or validation data: one table, or batches that are checked as they arrive."""

    def __init__(
        self,
        data: Any,
        batched: bool,
        model: Module,
        loss: Loss,
        passes: int,
        training: "Feed | None" = None,
    ) -> None:
        """`training` is given for validation data, which must have the same columns."""
        prefix = "validation " if training else ""
        trained_on = {"x": columns_of(model), "y": model._target_columns}
        self.columns: dict[str, Any] = training.columns if training else trained_on
        self._data, self._model, self.loss, self._prefix = data, model, batch_loss(loss), prefix
        floats, self.table = floats_for(model), None
        self._floats = floats, floats._replace(narrows=floats.narrows and is_plain(loss))
        self._begun: tuple[Table, Iterator[Table]] | None = None
        self._masked_columns: set[tuple[int, int]] = set()
        # BatchNorm cannot train on a last batch of one row.
        self._pair_last = any(isinstance(module, BatchNorm) for module in model.modules())
        if not batched and len(data) in (2, 3):
            self.table = Table(data, model, self._floats, prefix)
            self._check(self.table)
        elif not batched or hasattr(data, "shape") or not (callable(data) or np.iterable(data)):
            raise TypeError(f"The {prefix}data must be a pair (x, y), or batches of such pairs.")
        elif isinstance(data, Iterator) and passes > 1:
            raise ValueError(
                f"The {prefix}data is an iterator, which runs out after one of {passes} passes. "
                "Give a list, or a function that returns a new iterator."
            )

    def is_batched(self, validation: Any) -> bool:
        """Whether `validation` is [(x, y), ...] and not (x, y). The x of both may be a pair too, if
        that of this training data is."""
        if not isinstance(validation, tuple | list):
            return True
        first: Any = validation[0] if validation else ()
        if self.table and isinstance(self.table.x.tree, tuple):
            return is_batch(first) and isinstance(first[0], tuple)
        return is_batch(first) and (isinstance(validation, list) or isinstance(first, tuple))

    def first(self) -> Table:
        """The first table, which `tables` will give all the same."""
        if self._begun is None:
            rest = self.tables()
            self._begun = next(rest), rest
        return self._begun[0]

    def tables(self) -> Iterator[Table]:
        if self._begun:
            (first, rest), self._begun = self._begun, None
            yield first
            yield from rest
            return
        if self.table:
            yield self.table
            return
        for table in tables(self._data, self._model, self._floats, self._prefix):
            self._check(table)
            yield table

    def _check(self, table: Table) -> None:
        """The first DataFrame to train on sets the columns, for all later data."""
        table.x.require_columns(self.columns["x"])
        table.y.require_columns(self.columns["y"])
        if not self._prefix:
            for name, samples in ("x", table.x), ("y", table.y):
                self.columns[name] = {**self.columns[name], **samples.columns()}
        try_missing(self._model, self.loss, table, self._masked_columns)

    def tell_model_columns(self) -> None:
        """So that it refuses DataFrames with other columns from now on."""
        for name, attribute in ("x", "_columns"), ("y", "_target_columns"):
            if self.columns[name] != getattr(self._model, attribute):
                setattr(self._model, attribute, self.columns[name])

    def at_hand(self) -> bool:
        """Whether we may make a pass of our own. One would use up an iterator, and call a function
        more often than the user expects."""
        return self.table is not None or isinstance(self._data, list | tuple)

    def chunks(self, size: int, shuffle: bool, most_steps: Callable[[int], int]) -> Iterator[Chunk]:
        for table in self.tables():
            rows = min(size, table.length) if self.table else table.length
            shuffled = shuffle and rows < table.length
            order = self._permutation(table.length) if shuffled else np.arange(table.length)
            yield from table.chunks(order, rows, most_steps(rows), self._pair_last)

    @functools.cached_property
    def _generator(self) -> "np.random.Generator":  # in quotes, or it would be imported at once
        return np.random.Generator(np.random.PCG64(0))

    def _permutation(self, length: int) -> Array:
        """Start from `ag.random` and move it on, so that seeds and checkpoints cover the order."""
        bits = self._generator.bit_generator
        # Far cheaper than seeding a new generator, which a short epoch would feel.
        state = {"state": int(ag.random.get_state()[0]), "inc": _INCREMENT}
        bits.state = {"bit_generator": "PCG64", "state": state, "has_uint32": 0, "uinteger": 0}
        ag.random.set_state(ag.tensor(bits.random_raw(2)[1:]))
        if length > 10_000:  # from where NumPy's `choice` takes well under half the time
            return self._generator.choice(length, length, replace=False)
        return self._generator.permutation(length)
