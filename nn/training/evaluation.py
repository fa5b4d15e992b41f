"""The loss and the metrics on a whole data set."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

import autograd_lite as ag

from ..marks import marked_for_call
from ..members import is_ours
from ..modes import EVAL, in_modes
from ..module import Module
from ..named import Named
from ..objective import Loss
from ..prediction import Predictor, rows_at_once
from ..samples import arrays_in, joined, map_arrays
from ..switching import switched
from .feed import Feed
from .tables import Table, is_excused

MOST_BYTES = 64 * 2**20  # of predictions and targets that a loss is given at once
_TRIED_ROWS = 127


class _Piece(NamedTuple):
    rows: int
    mean_weight: float  # of its table, whose weights have been divided by it
    arguments: tuple[Any, ...]  # for the loss: the prediction, the targets and any weights
    joins: bool  # whether it may be put end to end with others

    def weighted(self, mean: float) -> tuple[Any, ...]:
        """The arguments, with any weights relative to this `mean`."""
        prediction, target, *weights = self.arguments
        return prediction, target, *[x * (self.mean_weight / mean) for x in weights]


def evaluate(
    predictor: Predictor, feed: Feed, metrics: Mapping[str, Loss]
) -> tuple[float, dict[str, float]]:
    """The loss and each metric of the whole prediction, in eval mode.

    A mean of the batches' losses would be wrong for a loss that masks, weights or sums its rows.
    Only what is too large or too unlike to be joined is averaged, by its rows and their weights.
    """
    loss, values, shares, pairs = feed.loss, [], [], []
    with in_modes(EVAL), ag.no_grad(), np.errstate(all="ignore"):
        for group in _groups(_pieces(predictor, feed, _read_a_model(metrics))):
            total = sum(piece.rows * piece.mean_weight for piece in group)
            mean = total / sum(piece.rows for piece in group)
            prediction, *targets = joined([piece.weighted(mean) for piece in group])
            pairs += [(prediction, map_arrays(np.copy, targets[0]))] if metrics else []
            value = loss(map_arrays(ag.astensor, prediction), *targets).item()
            if not (math.isnan(value) and is_excused(value, targets[0])):
                values.append(value)
                shares.append(total)
    overall = float(np.dot(values, shares) / sum(shares)) if shares else math.nan
    return overall, _scores(metrics, pairs)


def unseen_loss(predictor: Predictor, feed: Feed) -> float:
    """For a further pass over the training data, which must not move a loss with state."""
    go_back = marked_for_call(feed.loss)
    try:
        return evaluate(predictor, feed, {})[0]
    finally:
        go_back()


def digest_of_predictions(model: Module, feed: Feed) -> object:
    """Equal for two states of a model only if it predicts the same on the feed's data."""
    digest, go_back = hashlib.sha256(), marked_for_call(model)
    try:
        with switched(model, False), np.errstate(all="ignore"):
            predictor = Predictor(model)
            for table in feed.tables() if feed.at_hand() else feed.kept or ():
                for array in arrays_in(predictor.as_if_whole(table.x, range(table.length))):
                    digest.update(array.tobytes())
    except Exception as error:  # from a mixture of old and new settings
        return repr(error)
    finally:
        go_back()
    return digest.digest()


def metrics_of(predictor: Predictor, feed: Feed, metrics: Mapping[str, Loss]) -> dict[str, float]:
    """As `evaluate` gives them, with no call of the loss."""
    pairs, predict = [], predictor.at_once if _read_a_model(metrics) else predictor.as_if_whole
    with np.errstate(all="ignore"):
        for table in feed.tables():
            targets = map_arrays(np.array, table.y.read(slice(None)))
            pairs.append((predict(table.x, range(table.length)), targets))
    return _scores(metrics, pairs)


def _scores(metrics: Mapping[str, Loss], pairs: list[tuple[Any, Any]]) -> dict[str, float]:
    whole = joined(pairs) if metrics else ()
    # Copies, since a metric may undo a scaling in place.
    return {name: float(metric(*map_arrays(np.copy, whole))) for name, metric in metrics.items()}


def _read_a_model(metrics: Mapping[str, Loss]) -> bool:
    """Then they may read what `forward` has left there, which must be that of all the rows."""
    own = [metric for metric in metrics.values() if not is_ours(metric)]
    return bool(own) and any(isinstance(part, Module) for part in Named(own).parts.values())


def _pieces(predictor: Predictor, feed: Feed, uncut: bool) -> Iterator[_Piece]:
    pure = None  # whether the loss reads only its arguments, once that is known
    for table in feed.tables():
        span, large = table.length, table.length > rows_at_once(table.x)
        if large or (pure is None and feed.table is None):
            pure, row_bytes = _try_loss(predictor, feed.loss, table)
            span = max(int(MOST_BYTES / row_bytes), 1) if pure and large and not uncut else span
        predict = predictor.as_if_whole if pure and not uncut else predictor.at_once
        for start in range(0, table.length, span):
            rows = range(start, stop := min(start + span, table.length))
            prediction = predict(table.x, rows)
            # A copy, since an iterable may reuse its arrays.
            targets = map_arrays(np.array, table.targets(slice(start, stop)))
            rows_first = all(x.shape[:1] == (len(rows),) for x in arrays_in(prediction))
            joins = bool(pure) and rows_first
            yield _Piece(len(rows), table.mean_weight, (prediction, *targets), joins)


def _groups(pieces: Iterable[_Piece]) -> Iterator[list[_Piece]]:
    """Pieces of one shape, to be joined. A piece that cannot be joined is given before the next is
    computed, since the loss may read what its `forward` has left in the model."""
    waiting: dict[Any, list[_Piece]] = {}
    held = 0
    for piece in pieces:
        if not piece.joins:
            yield [piece]
            continue
        shapes = tuple(array.shape[1:] for array in arrays_in(piece.arguments))
        waiting.setdefault(shapes, []).append(piece)
        held += _bytes(piece.arguments)
        if held > MOST_BYTES // 2:  # a full piece is just under MOST_BYTES
            yield from waiting.values()
            waiting, held = {}, 0
    yield from waiting.values()


def _bytes(tree: Any) -> int:
    return max(sum(array.nbytes for array in arrays_in(tree)), 1)


def _try_loss(predictor: Predictor, loss: Loss, table: Table) -> tuple[bool, float]:
    """Whether the loss reads only its arguments, and how many bytes those have for each row.

    It may also read what `forward` has left in the model, such as a `self.penalty`.
    """
    number = min(_TRIED_ROWS, table.length + 1, rows_at_once(table.x) + 1)
    rows = np.linspace(table.length - 1, 0, number).astype(int)
    go_back = marked_for_call(loss)
    try:
        arguments = map_arrays(ag.astensor, predictor.at_once(table.x, rows)), *table.targets(rows)
        first = loss(*arguments).item()
        predictor.at_once(table.x, np.full_like(rows, table.length // 2))
        pure = np.array_equal(first, loss(*arguments).item(), equal_nan=True)
    except Exception:  # it needs more rows
        return False, 1
    finally:
        go_back()
    return bool(pure), _bytes(arguments) / len(rows)
