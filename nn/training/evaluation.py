"""The loss and the metrics on a whole data set."""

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
from .tables import Table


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
                total += loss(prediction, y, *weights).item() * length
                rows += length
                if metrics:  # copies, since an iterable may use its arrays again
                    pairs.append(map_arrays(_copy, (prediction, y)))
    whole = joined(pairs) if metrics else ()
    return {"loss": total / rows} | {name: float(f(*whole)) for name, f in metrics.items()}


def _copy(values: Any) -> Array:
    """A penalty that the model returns beside its prediction has one value for each batch."""
    return np.array(as_array(values), ndmin=1)
