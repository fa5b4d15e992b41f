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

    def __init__(self, prediction: Any, operands: list[Any]) -> None:
        self._operands = operands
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
        turned = result.shape[1:] == (1,) and all(arg.ndim == 1 for arg in made)
        self._made[id(result)] = result, meant or (turned and primitive.name == "subscript")
        if result.ndim == 2 and len(result) == result.shape[1] > 1 and not meant:
            vector = result.shape[:1]  # with fewer rows, if the loss has masked some
            for shapes in ((*vector, 1), vector), (vector, (*vector, 1)):
                if shapes[0] in map(np.shape, made):
                    self._operands += [arg for arg in others if np.shape(arg) == shapes[1]]


def refuse_broadcasting(
    model: Module, loss: Loss, table: Table, size: int, what: str = "loss"
) -> None:
    rows = min(size, table.length)
    # With two numbers of rows, since a constant of the loss may happen to have one as its length.
    first = _paired(model, loss, table, 23) if rows > 1 else None
    if first and (second := _paired(model, loss, table, 11)) and first[1] != second[1]:
        source, shape = second
        shapes = [(rows, 1), (rows,)] if len(shape) == 1 else [(rows,), (rows, 1)]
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


def _paired(model: Module, loss: Loss, table: Table, rows: int) -> tuple[Source, Any] | None:
    """The targets or weights that the loss pairs with every row of the prediction, if any, and the
    shape that it has given them."""
    sources = table.sources[len(table.x.sources) :]
    chosen = np.arange(rows) % table.length
    operands: list[Any] = []
    # An error is passed over, since the model or the loss may need other rows.
    with contextlib.suppress(Exception), leaving_no_trace(model, loss), ag.enable_grad():
        prediction, *targets = run_trial(model, table, chosen)
        with ag.observing(_Pairings(prediction, operands)):
            loss(prediction, *targets)
    for operand in operands:
        # A column that the loss has made of a vector of targets is meant to be paired so.
        if alike := [x for x in sources if operand.ndim == 1 or x.array.shape[1:] == (1,)]:
            alike = [x for x in alike if x.array.ndim == operand.ndim] or alike
            return max(alike, key=lambda x: np.array_equal(x.read(chosen), operand)), operand.shape
    return None
