"""Cutting x into batches, and joining their outputs."""

import functools
import itertools
import math
import threading
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import autograd_lite as ag

from ..arguments import count
from ..data import BLOCK_BYTES, SparseSource
from ..marks import marked_logs
from ..members import walk
from ..modes import EVAL, in_modes
from ..module import Module
from ..named import Named
from ..samples import Samples, arrays_in, columns_of, floats_for, for_model, map_arrays, with_arrays
from ..state import Array, as_array
from ..substitution import Runner, enclosing, runner_for
from ..switching import in_eval_mode
from .rows import is_along_features, row_axes

_ROW_WORK = 15_000  # beside its products, a row takes about as long as so many multiply-adds

Forward = Callable[[Runner, Any], Any]


def predict(model: Callable[..., Any], x: Any, batch_size: int | None = None) -> Any:
    """What `model(x)` gives in eval mode, with no graph.

    `x` is anything that `nn.fit` takes as features. The result is an ndarray, or the model's
    tuple, dict or dataclass of them. It is computed in batches if the model's operations keep the
    rows apart, or if a `batch_size` is given. Threads can share the model.

    >>> nn.predict(nn.MLP([4, 8, 3]), np.ones((10, 4))).shape
    (10, 3)
    """
    model = in_eval_mode(model)
    samples = Samples(x, "x", floats_for(model))
    samples.require_columns(columns_of(model))
    size = rows_at_once(samples) if batch_size is None else count(batch_size, "batch_size")
    weights = sum(p.size for p in model.parameters()) if isinstance(model, Module) else 0
    worth = ag.worth_compiling(samples.length // size, size * (weights + _ROW_WORK), False)
    predictor = Predictor(model, compiled_forward(model) if worth else None)
    rows = range(samples.length)
    if batch_size is None:
        output = predictor.as_if_whole(samples, rows)
    else:
        output = predictor.in_batches(samples, size)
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


def _forward(model: Callable[..., Any], run: Runner, x: Any) -> Any:
    with in_modes(EVAL), ag.no_grad():
        return run(model, x)


def compiled_forward(model: Callable[..., Any]) -> Forward:
    return ag.jit(functools.partial(_forward, model), warn=False)


class Predictor:
    """Gives a model's output as ndarrays. It remembers what it has learnt of the model, so a model
    whose code or layers have changed needs a new one."""

    def __init__(self, model: Callable[..., Any], compiled: Forward | None = None) -> None:
        self.compiled = compiled
        self._model, self._run = model, runner_for(model, EVAL)
        self._only_reads = is_along_features(model)
        self._axes: dict[object, list[int] | None] = {}

    def at_once(self, x: Samples, rows: range | Array) -> Any:
        return self._calling(x, self.compiled)(rows)

    def as_if_whole(self, x: Samples, rows: range) -> Any:
        """In batches, if that is sure to give the same."""
        most = max(rows_at_once(x), 2)  # a lone row would lose its axis to `squeeze`
        if len(rows) <= most:
            return self.at_once(x, rows)
        size = math.ceil(len(rows) / math.ceil(len(rows) / most))
        # The last batch overlaps, so that one shape is compiled, unless a log would show that.
        last = len(rows) - size
        if self._logs is not None and len(rows) % size > 1:
            last = len(rows) - len(rows) % size
        key = len(rows), *[(each.name, each.dtype, each.array.shape[1:]) for each in x.sources]
        if key not in self._axes:
            self._axes[key] = self._probed(x, dict.fromkeys([len(rows), size, len(rows) - last]))
        if (axes := self._axes[key]) is None:
            return self._whole(x, rows)
        call, starts = self._calling(x, self.compiled), [*range(0, last, size), last]
        batches = ((start, call(rows[start : start + size])) for start in starts)
        return _joined(batches, axes, len(rows), size)

    @functools.cached_property
    def _logs(self) -> Named | None:
        """What the model's code names, if it keeps a list or a count outside, as a hook does."""
        if self._only_reads:
            return None
        named = Named(part for _, part in walk(enclosing(self._model)) if callable(part))
        return named if named.usage.appends_outside or named.usage.assigned_variables else None

    def _probed(self, x: Samples, lengths: Iterable[int]) -> list[int] | None:
        """Probes leave no trace in a log. A worker thread makes none, as others may share it."""
        if self._logs is None:
            return row_axes(self._model, x.tree, lengths)
        if threading.current_thread() is not threading.main_thread():
            return None
        go_back = marked_logs(self._logs)
        try:
            return row_axes(self._model, x.tree, lengths)
        finally:
            go_back()

    def _whole(self, x: Samples, rows: range) -> Any:
        try:
            return self._calling(x, None)(rows)  # one call would not repay a compile
        except MemoryError as error:
            error.add_note(
                f"The model got all {len(rows)} rows at once, since its operations do not show "
                "that it keeps them apart. If it does, pass batch_size to predict, and batches as "
                "the validation data of fit."
            )
            raise

    def in_batches(self, x: Samples, size: int) -> Any:
        call, rows = self._calling(x, self.compiled), range(x.length)
        first = call(rows[:size])
        if len(rows) <= size:
            return first
        arrays = arrays_in(first)
        if all(array.shape.count(size) == 1 for array in arrays):
            axes = [array.shape.index(size) for array in arrays]
        else:
            axes = _growing_axes(arrays, arrays_in(call(rows[: size + 1])), size)
        others = ((start, call(rows[start : start + size])) for start in rows[size::size])
        return _joined(itertools.chain([(0, first)], others), axes, len(rows), size)

    def _calling(self, x: Samples, forward: Forward | None) -> Callable[[range | Array], Any]:
        """A function from some rows of `x` to their output."""
        if forward is None or any(isinstance(source, SparseSource) for source in x.sources):
            forward = functools.partial(_forward, self._model)  # on sparse rows, SciPy is as fast
        sources = for_model(self._model, x.tree)

        def call(rows: range | Array) -> Any:
            index: Any = rows  # gives a copy, since a user's `forward` may write to its input
            if isinstance(rows, range):
                ends = rows.start, rows.stop
                index = slice(*ends) if self._only_reads else np.arange(*ends)
            output = forward(self._run, map_arrays(lambda each: each.read(index), sources))
            # `as_array` copies a Tensor. An ndarray may be the input, and needs a copy too.
            return map_arrays(lambda y: y.copy() if type(y) is np.ndarray else as_array(y), output)

        return call


def _joined(batches: Iterable[tuple[int, Any]], axes: list[int], length: int, size: int) -> Any:
    """One output of `length` rows, from each batch's first row and output."""
    results: list[Array] = []
    for start, output in batches:
        pairs = list(zip(arrays_in(output), axes, strict=True))
        results = results or [np.empty(_with(y, axis, length), y.dtype) for y, axis in pairs]
        for result, (array, axis) in zip(results, pairs, strict=True):
            part = result[*[slice(None)] * axis, start : start + size]
            if part.shape != array.shape:
                raise ValueError(
                    f"A batch gave an output of shape {array.shape}, where the first one "
                    f"calls for {part.shape}. Pass batch_size={length}."
                )
            part[...] = array
    return with_arrays(output, results)


def _growing_axes(arrays: list[Array], with_one_more: list[Array], rows: int) -> list[int]:
    """For each array of an output, the axis whose length follows the number of rows."""
    axes = []
    for array, other in zip(arrays, with_one_more, strict=True):
        possible = [axis for axis, length in enumerate(array.shape) if length == rows]
        axes += [axis for axis in possible if _with(array, axis, rows + 1) == other.shape]
    if len(axes) != len(arrays):
        raise ValueError(
            f"{rows} rows gave outputs of shape {[array.shape for array in arrays]}, and not "
            "all have a row for each, so batches cannot be joined. Leave out batch_size."
        )
    return axes


def _with(array: Array, axis: int, length: int) -> tuple[int, ...]:
    return (*array.shape[:axis], length, *array.shape[axis + 1 :])
