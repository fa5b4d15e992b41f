"""Running a trained model on many rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

import autograd_lite as ag

from .arguments import count
from .data import BLOCK_BYTES, Source
from .modes import EVAL, in_modes
from .module import Module, float_dtype
from .state import Array, as_array

_ROW_WORK = 15_000  # beside its products, a row takes about as long as so many multiply-adds


def rows_at_once(source: Source) -> int:
    """Enough rows to keep BLAS busy, and few enough for the activations to stay in cache."""
    return min(max(BLOCK_BYTES // source.row_bytes, 1), 1024)


def predict(model: Module, x: Any, batch_size: int | None = None) -> Array:
    """The model's output for each row of `x`, computed in batches, in eval mode, with no graph.

    `x` is anything that `nn.fit` takes as features. Threads can share the model.

    >>> nn.predict(nn.MLP([4, 8, 3]), np.ones((10, 4))).shape
    (10, 3)
    """
    source = Source(x, "x", float_dtype(model))
    size = rows_at_once(source) if batch_size is None else count(batch_size, "batch_size")
    length = len(source.array)
    weights = sum(p.size for p in model.parameters()) if isinstance(model, Module) else 0
    worth = ag.worth_compiling(length // size, size * (weights + _ROW_WORK), more_to_come=False)
    compiled: Callable[..., Any] = ag.jit(model) if worth else model
    with in_modes(EVAL), ag.no_grad():
        for start in range(0, max(length, 1), size):
            rows = source.read(slice(start, start + size))
            output = (compiled if len(rows) == size else model)(rows)
            if isinstance(output, tuple | list | dict) or np.shape(output)[:1] != rows.shape[:1]:
                got = f"shape {output.shape}" if hasattr(output, "shape") else type(output).__name__
                raise ValueError(
                    f"predict needs one row of output for each row of x, but shape {rows.shape} "
                    f"gave {got}. For a single sample, pass x[None]."
                )
            if start == 0:
                result = np.empty((length, *output.shape[1:]), output.dtype)
            result[start : start + size] = as_array(output)
    return result
