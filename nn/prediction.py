"""Running a trained model on many rows."""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

import numpy as np

import autograd_lite as ag

from .arguments import count
from .data import BLOCK_BYTES, SparseSource
from .members import is_ours, walk
from .modes import EVAL, in_modes
from .module import Module
from .samples import (
    Samples,
    arrays_in,
    columns_of,
    floats_for,
    for_model,
    map_arrays,
    run,
    with_arrays,
)
from .state import Array, as_array
from .substitution import twin_of

_ROW_WORK = 15_000  # beside its products, a row takes about as long as so many multiply-adds
_CHECKED_ROWS = 127

Forward = Callable[[bool, Any], Any]


def predict(model: Module, x: Any, batch_size: int | None = None) -> Any:
    """The model's output for `x`, computed in batches, in eval mode, with no graph.

    `x` is anything that `nn.fit` takes as features. The result is an ndarray, or the model's
    tuple, dict or dataclass of them. Where rows act on each other, as the steps of a sequence do,
    only a given `batch_size` cuts `x`. Threads can share the model.

    >>> nn.predict(nn.MLP([4, 8, 3]), np.ones((10, 4))).shape
    (10, 3)
    """
    samples = Samples(x, "x", floats_for(model))
    samples.require_columns(columns_of(model))
    size = rows_at_once(samples) if batch_size is None else count(batch_size, "batch_size")
    weights = sum(p.size for p in model.parameters()) if isinstance(model, Module) else 0
    worth = ag.worth_compiling(samples.length // size, size * (weights + _ROW_WORK), False)
    runner = Runner(model, samples, compiled_forward(model) if worth else None)
    rows = range(samples.length)
    output = runner.as_if_whole(rows) if batch_size is None else runner.in_batches(rows, size)
    shapes = [array.shape for array in arrays_in(output)]
    if not any(samples.length in shape for shape in shapes):
        raise ValueError(
            f"The output must have one row for each row of x, but {samples.length} rows gave "
            f"shape {', '.join(map(str, shapes))}. For one sample, pass x[None]."
        )
    return output


def rows_at_once(x: Samples) -> int:
    """Enough rows to keep BLAS busy, and few enough for the activations to stay in cache."""
    return min(max(BLOCK_BYTES // sum(source.row_bytes for source in x.sources), 1), 1024)


def _forward(model: Module, needs_twin: bool, x: Any) -> Any:
    """In eval mode, with no graph. Threads that `forward` starts do not share this call's mode, and
    read the modules' own flags. So they get a twin of the model, whose flags say eval."""
    with in_modes(EVAL), ag.no_grad():
        if not needs_twin:
            return run(model, x)
        with twin_of(model, {}) as twin:
            return run(twin, x)


def compiled_forward(model: Module) -> Forward:
    return ag.jit(functools.partial(_forward, model), warn=False)


class Runner:
    """Gives a model's output for rows of `samples`, as ndarrays."""

    def __init__(self, model: Any, samples: Samples, compiled: Forward | None = None) -> None:
        if compiled is None or any(isinstance(x, SparseSource) for x in samples.sources):
            compiled = functools.partial(_forward, model)  # on sparse rows, SciPy is as fast
        self._forward = functools.partial(compiled, _may_train_in_a_thread(model))
        self._sources, self._most = for_model(model, samples.tree), rows_at_once(samples)

    def at_once(self, rows: range | Array) -> Any:
        index = slice(rows.start, rows.stop) if isinstance(rows, range) else rows
        output = self._forward(map_arrays(lambda source: source.read(index), self._sources))
        # `as_array` copies a Tensor. An ndarray may be the input, and needs a copy too.
        return map_arrays(lambda x: x.copy() if type(x) is np.ndarray else as_array(x), output)

    def as_if_whole(self, rows: range) -> Any:
        """In batches, unless that gives another result.

        The batches overlap, and rows from all over are also computed together. So some rows of each
        batch come twice, in other places and other company. If rows act on each other, they differ.
        """
        if len(rows) <= self._most:
            return self.at_once(rows)
        overlap = self._most // 32
        gaps = math.ceil((len(rows) - self._most) / (self._most - overlap))
        size = math.ceil((len(rows) + gaps * overlap) / (gaps + 1))  # one shape for all batches
        places = rows.start + scattered(len(rows), size)
        try:
            sample = arrays_in(self.at_once(places))
            first = self.at_once(rows[:size])
            axes = _row_axes(arrays_in(first), size, sample, len(places))
        except Exception:  # the first axis is no batch, or else the whole will raise too
            return self.at_once(rows)
        starts = [(len(rows) - size) * number // gaps for number in range(gaps + 1)]
        output, agreed = self._joined(first, axes, rows, starts, size)
        pairs = zip(arrays_in(output), axes, strict=True)
        taken = [x.take(places - rows.start, axis) for x, axis in pairs]
        if agreed and all(map(_begins_with, sample, taken, axes)):
            return output
        if not all(map(_begins_with, sample, arrays_in(self.at_once(places)), axes)):
            return output  # a model that draws noise differs even from itself
        return self.at_once(rows)

    def in_batches(self, rows: range, size: int) -> Any:
        first = self.at_once(rows[:size])
        if len(rows) <= size:
            return first
        arrays = arrays_in(first)
        if all(array.shape.count(size) == 1 for array in arrays):
            axes = [array.shape.index(size) for array in arrays]
        else:
            axes = _row_axes(arrays, size, arrays_in(self.at_once(rows[: size + 1])), size + 1)
        return self._joined(first, axes, rows, range(0, len(rows), size), size)[0]

    def _joined(
        self, first: Any, axes: list[int], rows: range, starts: Sequence[int], size: int
    ) -> tuple[Any, bool]:
        """The output of the batches at `starts`, and whether they agree where they overlap."""
        pairs = zip(arrays_in(first), axes, strict=True)
        results = [np.empty(_with(array, axis, len(rows)), array.dtype) for array, axis in pairs]
        agreed, filled = True, 0
        for start in starts:
            output = self.at_once(rows[start : start + size]) if start else first
            for result, array, axis in zip(results, arrays_in(output), axes, strict=True):
                part = result[_along(axis, start, start + size)]
                if part.shape != array.shape:
                    raise ValueError(
                        f"A batch gave an output of shape {array.shape}, where the first one "
                        f"calls for {part.shape}. Pass batch_size={len(rows)}."
                    )
                if agreed and start < filled:
                    agreed = _begins_with(array, part[_along(axis, 0, filled - start)], axis)
                part[...] = array
            filled = start + size
        return with_arrays(first, results), agreed


def _along(axis: int, start: int, stop: int) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, slice(start, stop))


def scattered(length: int, size: int) -> Array:
    """Places from the last row to the first, about as many as in a batch of `size`, but not so."""
    number = _CHECKED_ROWS if size > _CHECKED_ROWS else size + 1
    return np.linspace(length - 1, 0, number).astype(int)


def _row_axes(arrays: list[Array], rows: int, others: list[Array], other_rows: int) -> list[int]:
    """For each array of an output, the axis whose length follows the number of rows."""
    axes = []
    for array, other in zip(arrays, others, strict=True):
        possible = [axis for axis, length in enumerate(array.shape) if length == rows]
        axes += [axis for axis in possible if _with(array, axis, other_rows) == other.shape]
    if len(axes) != len(arrays):
        raise ValueError(
            f"{rows} rows gave outputs of shape {[array.shape for array in arrays]}, and not "
            "all have a row for each, so batches cannot be joined. Leave out batch_size."
        )
    return axes


def _with(array: Array, axis: int, length: int) -> tuple[int, ...]:
    return (*array.shape[:axis], length, *array.shape[axis + 1 :])


def _begins_with(batch: Array, rows: Array, axis: int) -> bool:
    """Whether the first rows are `rows`, but for rounding.

    Each column has its own tolerance, from how much it varies: a time or an offset that is passed
    through must not hide a difference in the rest.
    """
    head = batch[_along(axis, 0, rows.shape[axis])]
    if (equal := np.array_equal(head, rows, equal_nan=True)) or batch.dtype.kind not in "fc":
        return equal
    batch, head, rows = (np.moveaxis(x, axis, 0) for x in (batch, head, rows))
    others = tuple(range(max(batch.ndim - 1, 1)))
    finite = np.where(np.isfinite(batch), batch, 0).astype(np.result_type(batch, np.float64))
    size, spread = abs(finite).max(others), finite.std(others)
    tolerance = np.minimum(1e-4 * size, 1e-3 * spread + 64 * np.finfo(batch.dtype).eps * size)
    # A unit that has hardly fired still has the rounding of its neighbours.
    rounded = np.atleast_1d(tolerance)[np.atleast_1d((head != rows).any(others))]
    tolerance = np.maximum(tolerance, 0.1 * np.quantile(rounded, 0.5, method="lower"))
    return bool(np.allclose(head, rows, 0, tolerance, equal_nan=True))


def _may_train_in_a_thread(model: Any) -> bool:
    """Whether it has code of the user's, and a module in train mode that minds the mode."""
    parts = [part for _, part in walk(model) if callable(part)]
    return not all(map(is_ours, parts)) and any(
        isinstance(part, Module) and part._training and _reads_training(type(part).__mro__)
        for part in parts
    )


@functools.lru_cache(maxsize=256)
def _reads_training(classes: tuple[type, ...]) -> bool:
    methods = [x for base in classes if base is not Module for x in vars(base).values()]
    codes = [getattr(inspect.unwrap(x), "__code__", None) for x in methods if callable(x)]
    for code in codes:  # which grows by the functions that are defined in each
        if isinstance(code, CodeType):
            codes += code.co_consts
    return any(isinstance(code, CodeType) and "training" in code.co_names for code in codes)
