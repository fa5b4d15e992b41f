"""Finds the mistakes in a model, a loss and their data that would spoil a fit."""

import contextlib
from collections.abc import Collection
from typing import Any

import numpy as np

import autograd_lite as ag

from ..draws import generators, marked_draws
from ..modes import EVAL, in_modes
from ..module import Module, Parameter
from ..objective import Loss
from ..state import Array
from .tables import Table


def require_found(model: Module, prediction: Any, known: Collection[int]) -> None:
    """Refuse a Parameter behind `prediction` that the model does not list. `known` are some ids."""
    leaves = prediction.leaves() if isinstance(prediction, ag.Tensor) else []
    for leaf in leaves:
        stray = id(leaf) not in known and isinstance(leaf, Parameter)
        if stray and all(leaf is not parameter for parameter in model.parameters()):
            raise ValueError(
                f"forward uses a Parameter of shape {leaf.shape} that is not among "
                "model.parameters(), so it would be neither trained nor saved. A function or an "
                "object hides it: keep it, or its layer, in an attribute of the model too."
            )


def try_out(model: Module, loss: Loss, table: Table, size: int) -> None:
    """Run the rows where a bad label or index would be, so that it is refused before training."""
    x, y = table.sources[:2]
    suspects = sorted(y.extreme_rows() | (x.extreme_rows() if x.dtype.kind != "f" else set()))

    def refusal(rows: list[int]) -> ValueError | None:
        features, *rest = table.read(rows)
        try:
            prediction = model(features)
            loss(prediction, *rest)
        except ValueError as error:
            return error
        _refuse_broadcasting(loss, prediction, y.read(suspects), rest[0].shape)
        return None

    undo_draws = marked_draws(generators(model))
    try:
        with in_modes(EVAL), np.errstate(all="ignore"):
            # In batches of the real size, so that a message about shapes names the real ones.
            for start in range(0, len(suspects), size):
                rows = suspects[start : start + size]
                error = refusal([*rows, *range(min(size, table.length) - len(rows))])
                if error is not None:
                    # A row is to blame if it fails alone, where another passes.
                    alone = {row: refusal([row, row]) for row in [*rows, *suspects, 0]}
                    row = next((row for row in rows if alone[row]), None)
                    if row is None or all(alone.values()):
                        error.add_note(f"This came up in trying out {x.name} and {y.name}.")
                        raise error
                    message = f"In row {row} of {x.name} and {y.name}: {alone[row]}"
                    raise ValueError(message) from None
    finally:
        undo_draws()


def _refuse_broadcasting(loss: Loss, prediction: Any, targets: Array, shape: Any) -> None:
    """NumPy pairs every row of a column with every element of a vector, and says nothing.

    A loss that does so gives itself away: it does not care in which order the targets come.
    """
    if {getattr(prediction, "shape", None), shape} != {shape[:1], (shape[0], 1)}:
        return
    ends = np.array([targets.min(), targets.max()], prediction.dtype)
    guesses = ag.tensor(0.75 * ends + 0.25 * ends[::-1]).reshape(2, *prediction.shape[1:])

    def minds_order(target: Array) -> bool:
        values = [loss(guesses, order).item() for order in (target, target[::-1])]
        return bool(abs(values[0] - values[1]) > 1e-4 * abs(values[0]))

    blind = False
    with contextlib.suppress(ValueError, IndexError, TypeError):  # it may need other input
        blind = not minds_order(ends.reshape(2, *shape[1:])) and minds_order(
            ends.reshape(guesses.shape)
        )
    if blind:
        raise ValueError(
            f"The prediction has shape {prediction.shape} and the target {shape}, so this loss "
            "compares every prediction with every target. Reshape y to match, as with "
            "y.reshape(-1, 1) or y.ravel()."
        )
