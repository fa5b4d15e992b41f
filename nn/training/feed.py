"""What `fit` draws its batches from, epoch after epoch."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

import autograd_lite as ag

from ..layers import BatchNorm
from ..module import Module, float_dtype
from ..objective import Loss
from ..state import Array
from .tables import Chunk, Table, tables
from .trial import try_out

_INCREMENT = 0x9E3779B97F4A7C15F39CC0605CEDC835  # any odd number gives PCG its full period


def holds_batches(items: Any) -> bool:
    """Whether a list or tuple is [(x, y), ...] and not (x, y): a batch's x is no plain number."""
    first = items[0] if items else ()
    if not isinstance(first, tuple | list) or len(first) not in (2, 3) or np.isscalar(first[0]):
        return False
    return isinstance(items, list) or isinstance(first, tuple)


class Feed:
    """Training or validation data: one table, or batches that are checked as they arrive."""

    def __init__(self, data: Any, batched: bool, model: Module, passes: int, prefix: str) -> None:
        self._data, self._model, self._prefix = data, model, prefix
        self._dtype, self.table = float_dtype(model), None
        self._generator = np.random.Generator(np.random.PCG64(0))
        # BatchNorm cannot train on a last batch of one row.
        self._pair_last = any(isinstance(module, BatchNorm) for module in model.modules())
        if not batched and len(data) in (2, 3):
            self.table = Table(data[:2] if data[-1] is None else data, self._dtype, prefix)
        elif not batched or hasattr(data, "shape") or not (callable(data) or np.iterable(data)):
            raise TypeError(f"The {prefix}data must be a pair (x, y), or batches of such pairs.")
        elif isinstance(data, Iterator) and passes > 1:
            raise ValueError(
                f"The {prefix}data is an iterator, which runs out after one of {passes} passes. "
                "Give a list, or a function that returns a new iterator."
            )

    def tables(self) -> Iterable[Table]:
        return [self.table] if self.table else tables(self._data, self._dtype, self._prefix)

    def require_columns_of(self, other: "Feed") -> None:
        """Where both have named columns, they must be the same and in the same order."""
        if self.table and other.table:
            for ours, theirs in zip(self.table.sources[:2], other.table.sources, strict=False):
                named = ours.labels is not None and theirs.labels is not None
                if named and list(ours.labels) != list(theirs.labels):
                    raise ValueError(
                        f"{ours.name} has the columns {list(ours.labels)}, but {theirs.name} has "
                        f"{list(theirs.labels)}. Select the same columns, in the same order."
                    )

    def try_out(self, loss: Loss, size: int) -> None:
        if self.table or isinstance(self._data, list | tuple):
            for table in self.tables():
                try_out(self._model, loss, table, size)

    def chunks(self, size: int, shuffle: bool, most_steps: Callable[[int], int]) -> Iterator[Chunk]:
        for table in self.tables():
            rows = min(size, table.length) if self.table else table.length
            order = np.arange(table.length)
            if shuffle and rows < table.length:
                self._shuffle(order)
            yield from table.chunks(order, rows, most_steps(rows), self._pair_last)

    def _shuffle(self, order: Array) -> None:
        """Start from `ag.random` and move it on, so that seeds and checkpoints cover the order."""
        bits = self._generator.bit_generator
        # Far cheaper than seeding a new generator, which a short epoch would feel.
        state = {"state": int(ag.random.get_state()[0]), "inc": _INCREMENT}
        bits.state = {"bit_generator": "PCG64", "state": state, "has_uint32": 0, "uinteger": 0}
        ag.random.set_state(ag.tensor(bits.random_raw(2)[1:]))
        self._generator.shuffle(order)
