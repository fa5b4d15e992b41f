"""A model and a loss as one function of a batch, and what can be measured with it."""

import contextlib
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np

import autograd_lite as ag

from .data import Table
from .draws import generators, marked_draws
from .modes import EVAL, in_modes
from .module import Module, Parameter
from .prediction import rows_at_once
from .state import Array, as_array

Loss = Callable[..., Any]


def batch_loss(loss: Loss) -> Loss:
    """`loss` as a scalar function of a prediction, a target and optional weights of mean 1."""
    if not callable(loss):
        raise TypeError(f"loss is a function such as nn.losses.cross_entropy, not {loss!r}.")
    keywords: Mapping[str, inspect.Parameter] = {}
    with contextlib.suppress(ValueError):  # a built-in function has no signature
        keywords = inspect.signature(loss).parameters
    weighs = "sample_weight" in keywords
    averages = "reduction" not in keywords or keywords["reduction"].default == "mean"

    def scalar(prediction: Any, target: Any, weights: Any = None) -> Any:
        if weights is None:
            value = ag.astensor(loss(prediction, target))
        elif weighs:
            value = ag.astensor(loss(prediction, target, sample_weight=weights))
            if averages:  # over the batch's weight, which would cancel the weight of a lone row
                value = value * weights.mean()
        else:
            value = ag.astensor(loss(prediction, target))
            if value.shape[:1] != weights.shape:
                raise TypeError(
                    "With sample weights, the loss must take a keyword sample_weight or return "
                    f"one value for each of the {len(weights)} rows, not shape {value.shape}."
                )
            value = value.reshape(len(weights), -1).mean(1) * weights
        return value.mean() if value.ndim else value

    return scalar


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
                    verdicts = {row: str(refusal([row, row])) for row in rows}
                    row = next((row for row in rows if verdicts[row] == str(error)), None)
                    if row is None or "shape" in str(error):
                        raise error
                    raise ValueError(f"In row {row} of {x.name} and {y.name}: {error}") from None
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


def evaluate(
    model: Module, loss: Loss, metrics: Mapping[str, Loss], tables: Iterable[Table]
) -> dict[str, float]:
    """The mean loss and each metric, in eval mode."""
    total, rows, predictions, targets = 0.0, 0, [], []
    with in_modes(EVAL), ag.no_grad(), np.errstate(all="ignore"):
        for table in tables:
            size = rows_at_once(table.sources[0])
            for start in range(0, table.length, size):
                x, y, *weights = table.read(slice(start, start + size))
                prediction = model(x)
                total += loss(prediction, y, *weights).item() * len(x)
                rows += len(x)
                if metrics:
                    predictions.append(as_array(prediction))
                    targets.append(y.copy())  # an iterable may use its array again
    whole = [np.concatenate(predictions), np.concatenate(targets)] if metrics else []
    return {"loss": total / rows} | {name: float(f(*whole)) for name, f in metrics.items()}
