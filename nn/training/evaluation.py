"""The loss and the metrics on a whole data set."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

import autograd_lite as ag

from ..modes import EVAL, in_modes
from ..module import Module
from ..objective import Loss
from ..prediction import Runner, evaluating, rows_at_once
from ..samples import arrays_in, joined, map_arrays, run
from .tables import Table, is_excused

MOST_BYTES = 64 * 2**20  # of predictions and targets that a loss is given at once


class _Piece(NamedTuple):
    rows: int
    arguments: tuple[Any, ...]  # for the loss: the prediction, the targets and any weights
    joins: bool  # whether it may be put end to end with others


def evaluate(
    model: Module, loss: Loss, metrics: Mapping[str, Loss], tables: Iterable[Table]
) -> dict[str, float]:
    """The loss and each metric of the whole prediction, in eval mode.

    A mean of the batches' losses would be wrong for a loss that masks, weights or sums its rows.
    Only what is too large or too unlike to be joined is averaged, by its rows.
    """
    values, rows, pairs = [], [], []
    with in_modes(EVAL), ag.no_grad(), np.errstate(all="ignore"):
        for group in _groups(_pieces(model, loss, tables)):
            prediction, *targets = joined([piece.arguments for piece in group])
            value = loss(map_arrays(ag.astensor, prediction), *targets).item()
            if not (math.isnan(value) and is_excused(value, targets[0])):
                values.append(value)
                rows.append(sum(piece.rows for piece in group))
            pairs += [(prediction, targets[0])] if metrics else []
    whole = joined(pairs) if metrics else ()
    scores = {name: float(metric(*whole)) for name, metric in metrics.items()}
    return {"loss": float(np.dot(values, rows) / sum(rows)) if rows else math.nan} | scores


def _pieces(model: Module, loss: Loss, tables: Iterable[Table]) -> Iterator[_Piece]:
    pure = None
    for table in tables:
        size, span, axes = table.length, table.length, None
        if table.length > rows_at_once(table.x):
            with evaluating(model) as evaluated:
                size, axes = (runner := Runner(evaluated, table.x)).cut()
                if size < table.length:
                    three = runner.output([0] * 3), table.targets([0] * 3)
                    span = max(3 * MOST_BYTES // _bytes(three), 1)
        if pure is None and (size < table.length or table.is_batch):
            pure = _reads_only_its_arguments(model, loss, table)
        if not pure:
            size = span = table.length
        for start in range(0, table.length, span):
            rows = slice(start, stop := min(start + span, table.length))
            with evaluating(model) as evaluated:  # at whose end the model has what `forward` set
                prediction = Runner(evaluated, table.x).joined(rows, size, axes)
            targets = map_arrays(np.array, table.targets(rows))  # an iterable may reuse its arrays
            rows_first = all(x.shape[:1] == (stop - start,) for x in arrays_in(prediction))
            yield _Piece(stop - start, (prediction, *targets), bool(pure) and rows_first)


def _groups(pieces: Iterable[_Piece]) -> Iterator[list[_Piece]]:
    """Pieces of one shape. One that joins none comes at once, while the model is as it left it."""
    waiting: dict[Any, list[_Piece]] = {}
    held = 0
    for piece in pieces:
        if not piece.joins:
            yield [piece]
            continue
        shapes = tuple(array.shape[1:] for array in arrays_in(piece.arguments))
        waiting.setdefault(shapes, []).append(piece)
        if (held := held + _bytes(piece.arguments)) > MOST_BYTES // 2:  # a full piece is just under
            yield from waiting.values()
            waiting, held = {}, 0
    yield from waiting.values()


def _bytes(tree: Any) -> int:
    return max(sum(array.nbytes for array in arrays_in(tree)), 1)


def _reads_only_its_arguments(model: Module, loss: Loss, table: Table) -> bool:
    """A loss may also read what `forward` has left in the model, such as a `self.penalty`."""
    x, *targets = table.read([0, table.length - 1])
    try:
        prediction = run(model, x)
        first = loss(prediction, *targets).item()
        run(model, table.read([table.length // 2] * 3)[0])
        return bool(np.array_equal(first, loss(prediction, *targets).item(), equal_nan=True))
    except Exception:  # it needs more rows
        return False
