"""The loss and the metrics on a whole data set."""

from collections.abc import Iterable, Mapping

import numpy as np

import autograd_lite as ag

from ..modes import EVAL, in_modes
from ..module import Module
from ..objective import Loss
from ..prediction import rows_at_once
from ..state import as_array
from .tables import Table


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
