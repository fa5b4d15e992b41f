"""What `fit` draws its batches from, epoch after epoch."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import autograd_lite as ag

from ..layers import BatchNorm
from ..module import Module
from ..objective import Loss, batch_loss, is_our_loss
from ..samples import columns_of, floats_for, has_parts
from ..state import Array
from .tables import Chunk, Table
from .trial import try_missing

_INCREMENT = 0x9E3779B97F4A7C15F39CC0605CEDC835  # any odd number gives PCG its full period
_KEPT_BYTES, _BYTES_PER_TABLE = 16 * 2**20, 2**12


def _is_batch(item: Any) -> bool:
    """Whether this is (x, y) or (x, y, sample_weight): a batch's x is no number."""
    return isinstance(item, tuple | list) and len(item) in (2, 3) and not np.isscalar(item[0])


def _parts_of(data: Any) -> tuple[list[Any], Any]:
    return ag.tree.flatten(tuple(data), lambda part: not has_parts(part))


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
        trained_on = {"_columns": columns_of(model), "_target_columns": model._target_columns}
        self._columns: dict[str, Any] = training._columns if training else trained_on
        self._data, self._model, self.loss, self._prefix = data, model, batch_loss(loss), prefix
        self.table: Table | None = None
        floats = floats_for(model)
        self._floats = floats, floats._replace(narrows=floats.narrows and is_our_loss(loss))
        self._begun: Iterator[Table] | None = None
        self.kept: list[Table] | None = None  # if asked for: batches of the latest pass
        self._masked_columns: set[tuple[int, int]] = set()
        # BatchNorm cannot train on a last batch of one row.
        self._pair_last = any(isinstance(module, BatchNorm) for module in model.modules())
        if not batched and len(data) in (2, 3):
            self.table = self._checked(data, prefix)
            # A callback may add a column, such as its predictions, which is not to be trained on.
            self._frames = {id(x): x.columns for x in _parts_of(data)[0] if hasattr(x, "columns")}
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
            return _is_batch(first) and isinstance(first[0], tuple)
        return _is_batch(first) and (isinstance(validation, list) or isinstance(first, tuple))

    def read_again(self) -> None:
        """A table may hold converted copies, which an edit of the user's data does not reach."""
        if self.table:
            parts, structure = _parts_of(self._data)
            parts = [x[self._frames[id(x)]] if id(x) in self._frames else x for x in parts]
            self.table = self._checked(ag.tree.unflatten(structure, parts), self._prefix)

    def first(self) -> Table:
        """The first table, which `tables` will give all the same."""
        rest = self.tables()
        self._begun = itertools.chain([first := next(rest)], rest)
        return first

    def tables(self) -> Iterator[Table]:
        begun, self._begun = self._begun, None
        return begun or (iter([self.table]) if self.table else self._batches())

    def _batches(self) -> Iterator[Table]:
        """Each batch of an iterable, or of one that a function returns."""
        number, prefix, room = -1, self._prefix, _KEPT_BYTES
        for number, batch in enumerate(self._data() if callable(self._data) else self._data):
            if not _is_batch(batch):
                raise TypeError(
                    f"With no y, {prefix}data is batches (x, y) or (x, y, sample_weight), but "
                    f"batch {number} is a {type(batch).__name__} of another form. For arrays, pass "
                    "y too."
                )
            table = self._checked(batch, f"{prefix}batch {number}: ")
            if self.kept is not None and room > 0:
                self.kept[number:] = [table]
                room -= table.length * sum(x.row_bytes for x in table.sources) + _BYTES_PER_TABLE
            yield table
        if number < 0:
            raise ValueError(
                f"The {prefix}data gave no batches. An iterator runs out after one pass: give a "
                "list, or a function that returns a new iterator."
            )

    def _checked(self, parts: Any, prefix: str) -> Table:
        """The first DataFrame to train on sets the columns, for all later data."""
        table = Table(parts, self._model, self._floats, prefix)
        for name, samples in zip(self._columns, (table.x, table.y), strict=True):
            samples.require_columns(self._columns[name])
            if not self._prefix:
                self._columns[name] = {**self._columns[name], **samples.columns()}
        try_missing(self._model, self.loss, table, self._masked_columns)
        return table

    def tell_model_columns(self) -> None:
        """So that it refuses DataFrames with other columns from now on."""
        for name, columns in self._columns.items():
            if columns != getattr(self._model, name):
                setattr(self._model, name, columns)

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
