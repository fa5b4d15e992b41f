"""Running a trained model on many rows."""

import functools
import operator
from typing import Any

import numpy as np

import autograd_lite as ag

from .arguments import count
from .data import BLOCK_BYTES, SparseSource
from .modes import EVAL, in_modes
from .module import Module, float_dtype
from .samples import Samples, for_model, map_arrays, run
from .state import as_array

_ROW_WORK = 15_000  # beside its products, a row takes about as long as so many multiply-adds


def rows_at_once(x: Samples) -> int:
    """Enough rows to keep BLAS busy, and few enough for the activations to stay in cache."""
    return min(max(BLOCK_BYTES // sum(source.row_bytes for source in x.sources), 1), 1024)


def predict(model: Module, x: Any, batch_size: int | None = None) -> Any:
    """The model's output for each row of `x`, computed in batches, in eval mode, with no graph.

    `x` is anything that `nn.fit` takes as features. The result is an ndarray, or the model's
    tuple, dict or dataclass of them. Threads can share the model.

    >>> nn.predict(nn.MLP([4, 8, 3]), np.ones((10, 4))).shape
    (10, 3)
    """
    samples = Samples(x, "x", float_dtype(model))
    size = rows_at_once(samples) if batch_size is None else count(batch_size, "batch_size")
    length, sources = samples.length, for_model(model, samples.tree)
    weights = sum(p.size for p in model.parameters()) if isinstance(model, Module) else 0
    eager = compiled = functools.partial(run, model)
    if not any(isinstance(source, SparseSource) for source in samples.sources):  # SciPy is as fast
        worth = ag.worth_compiling(length // size, size * (weights + _ROW_WORK), more_to_come=False)
        compiled = ag.jit(eager, warn=False) if worth else eager  # type: ignore[assignment]
    with in_modes(EVAL), ag.no_grad():
        for start in range(0, max(length, 1), size):
            rows = slice(start, min(start + size, length))
            batch = map_arrays(operator.methodcaller("read", rows), sources)
            output = (compiled if start + size <= length else eager)(batch)
            arrays, structure = ag.tree.flatten(rows_of(output, rows.stop - start))
            if start == 0:
                results = map_arrays(lambda a: np.empty((length, *a.shape[1:]), a.dtype), arrays)
            for result, array in zip(results, arrays, strict=True):
                if array is not None:
                    result[rows] = array
    return ag.tree.unflatten(structure, results)


def rows_of(output: Any, rows: int) -> Any:
    """A model's output as ndarrays, each of which must have these rows."""
    arrays = map_arrays(as_array, output)
    leaves, structure = ag.tree.flatten(arrays)
    for path, array in zip(ag.tree.paths(structure), leaves, strict=True):
        if array is not None and array.shape[:1] != (rows,):
            fix = (
                "Return only arrays with the rows first" if path else "For one sample, pass x[None]"
            )
            raise ValueError(
                f"The output must have one row for each row of x, but {rows} rows gave output"
                f"{path} of shape {array.shape}. {fix}."
            )
    return arrays
