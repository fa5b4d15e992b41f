"""NumPy pairs every row of a column with every element of a vector, and says nothing."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import autograd_lite as ag

from ..data import Source
from ..members import is_ours
from ..module import Module
from ..objective import Loss
from ..samples import arrays_in
from .feed import Feed
from .tables import Table
from .trial import leaving_no_trace, run_trial


class _Pairings(ag.Observer):
    """Adds to `operands` those that a loss pairs in that way with a value made from the prediction.

    A column that the loss has made of a vector with `p[:, None]` is meant to be paired so.
    """

    def __init__(self, prediction: Any, rows: int, operands: list[Any]) -> None:
        self._operands = operands
        self._column, self._vector = (rows, 1), (rows,)
        # By id, each value made from the prediction, which stays alive, and whether it is meant.
        self._made = {id(output): (output, False) for output in arrays_in(prediction)}

    def operation(self, primitive: Any, args: Sequence[Any], params: Any, result: Any) -> None:
        made, others = list[Any](), list[Any]()
        for arg in args:  # `ag.tensor` and the transforms make tensors that no operation shows
            is_made = id(arg) in self._made or getattr(arg, "requires_grad", False)
            (made if is_made else others).append(arg)
        if not made or isinstance(result, tuple):
            return
        meant = any(self._made[id(arg)][1] for arg in made if id(arg) in self._made)
        turned = result.shape == self._column and all(arg.shape == self._vector for arg in made)
        self._made[id(result)] = result, meant or (turned and primitive.name == "subscript")
        if result.shape == self._vector * 2 and not meant:
            for shapes in (self._column, self._vector), (self._vector, self._column):
                if shapes[0] in map(np.shape, made):
                    self._operands += [arg for arg in others if np.shape(arg) == shapes[1]]


def refuse_broadcasting(
    model: Module, loss: Loss, table: Table, size: int, what: str = "loss"
) -> None:
    rows = min(size, table.length)
    # With two numbers of rows, since a constant of the loss may happen to have one as its length.
    if rows > 1 and _paired(model, loss, table, 13) and (source := _paired(model, loss, table, 11)):
        shapes = [(rows, 1), (rows,)] if source.array.ndim == 1 else [(rows,), (rows, 1)]
        raise ValueError(
            f"The {what} sets shape {shapes[0]} against {source.name}, of shape {shapes[1]}, so it "
            "compares every prediction with every target. Reshape one to match, as with "
            "y.reshape(-1, 1) or y.ravel(). If that is meant, make the vector a row: v[None, :]."
        )


def try_metrics(model: Module, metrics: Mapping[str, Loss], feed: Feed) -> None:
    for name, metric in metrics.items():
        if not is_ours(metric) and feed.at_hand():
            table = feed.first()
            tried = functools.partial(_if_column, metric)
            refuse_broadcasting(model, tried, table, table.length, f"metric {name}")


def _if_column(metric: Loss, prediction: Any, target: Any, *_: Any) -> None:
    """Only a column beside another shape invites the mistake. Else the metric is spared a call."""
    shapes = {array.shape[1:] for array in arrays_in((prediction, target))}
    if (1,) in shapes and len(shapes) > 1:
        metric(prediction, target)


def _paired(model: Module, loss: Loss, table: Table, rows: int) -> Source | None:
    """The targets or weights that the loss pairs with every row of the prediction, if any."""
    sources = [x for x in table.sources[len(table.x.sources) :] if x.array.shape[1:] in ((), (1,))]
    if not sources:
        return None
    chosen = np.arange(rows) % table.length
    operands: list[Any] = []
    # An error is passed over, since the model or the loss may need other rows.
    with contextlib.suppress(Exception), leaving_no_trace(model, loss), ag.enable_grad():
        prediction, *targets = run_trial(model, table, chosen)
        with ag.observing(_Pairings(prediction, rows, operands)):
            loss(prediction, *targets)
    for operand in operands:
        if alike := [source for source in sources if source.array.ndim == operand.ndim]:
            return max(alike, key=lambda source: np.array_equal(source.read(chosen), operand))
    return None
