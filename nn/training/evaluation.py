"""The loss and the metrics on a whole data set."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

import autograd_lite as ag

from ..modes import EVAL, in_modes
from ..module import Module
from ..objective import Loss
from ..prediction import rows_at_once
from ..samples import joined, map_arrays, run
from ..state import Array, as_array
from .tables import Table, is_excused


def evaluate(
    model: Module, loss: Loss, metrics: Mapping[str, Loss], tables: Iterable[Table]
) -> dict[str, float]:
    """The mean loss and each metric, in eval mode."""
    total, rows, pairs = 0.0, 0, []
    with in_modes(EVAL), ag.no_grad(), np.errstate(all="ignore"):
        for table in tables:
            size = rows_at_once(table.x)
            for start in range(0, table.length, size):
                x, y, *weights = table.read(slice(start, start + size))
                prediction, length = run(model, x), min(size, table.length - start)
                value = loss(prediction, y, *weights).item()
                if not (table.has_gaps and is_excused(value, y)):
                    total, rows = total + value * length, rows + length
                if metrics:  # copies, since an iterable may use its arrays again
                    pairs.append(map_arrays(_copy, (prediction, y)))
    whole = joined(pairs) if metrics else ()
    scores = {name: float(metric(*whole)) for name, metric in metrics.items()}
    return {"loss": total / rows if rows else math.nan} | scores


def _copy(values: Any) -> Array:
    """A penalty that the model returns beside its prediction has one value for each batch."""
    return np.array(as_array(values), ndmin=1)
