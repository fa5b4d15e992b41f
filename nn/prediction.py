"""Running a trained model on many rows."""

import contextlib
import functools
import inspect
import operator
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

import numpy as np

import autograd_lite as ag

from .arguments import count
from .data import BLOCK_BYTES, SparseSource
from .members import is_ours, walk
from .modes import EVAL, in_modes
from .module import Module, float_dtype
from .samples import Samples, arrays_in, for_model, map_arrays, run
from .state import Array, as_array
from .substitution import twin_of

_ROW_WORK = 15_000  # beside its products, a row takes about as long as so many multiply-adds
_MOST_TRIED = 64  # rows, to see whether they act on each other

Axes = list[int | None]  # for each array of an output, the axis that has the rows


def predict(model: Module, x: Any, batch_size: int | None = None) -> Any:
    """The model's output for `x`, computed in batches, in eval mode, with no graph.

    `x` is anything that `nn.fit` takes as features. The result is an ndarray, or the model's
    tuple, dict or dataclass of them. Where rows act on each other, as the steps of a sequence do,
    only a given `batch_size` cuts `x`. Threads can share the model.

    >>> nn.predict(nn.MLP([4, 8, 3]), np.ones((10, 4))).shape
    (10, 3)
    """
    samples = Samples(x, "x", float_dtype(model))
    samples.require_columns(getattr(model, "_columns", {}))
    with evaluating(model) as evaluated:
        runner = Runner(evaluated, samples)
        size, axes = runner.cut() if batch_size is None else (count(batch_size, "batch_size"), None)
        output = runner.joined(slice(0, samples.length), size, axes)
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


@contextlib.contextmanager
def evaluating(model: Module) -> Iterator[Module]:
    """Eval mode, with no graph. Threads that `forward` starts do not share this call's mode, and
    read the modules' own flags. So they get a twin of the model, whose flags say eval."""
    with in_modes(EVAL), ag.no_grad():
        if _may_train_in_a_thread(model):
            with twin_of(model, {}) as twin:
                yield twin
        else:
            yield model


class Runner:
    """Gives a model's output for rows of `samples`, as ndarrays."""

    def __init__(self, model: Any, samples: Samples) -> None:
        self._model, self._samples = model, samples
        self._sources = for_model(model, samples.tree)

    def output(self, rows: Any, function: Callable[[Any], Any] | None = None) -> Any:
        batch = map_arrays(operator.methodcaller("read", rows), self._sources)
        return map_arrays(as_array, function(batch) if function else run(self._model, batch))

    def cut(self) -> tuple[int, Axes | None]:
        """How many rows to take at once: all, if batches would give another result."""
        length, size = self._samples.length, rows_at_once(self._samples)
        axes, apart = self._try_rows() if length > size else (None, True)
        return size if apart else length, axes

    def _try_rows(self) -> tuple[Axes, bool]:
        """Where the output has its rows, and whether some rows give the same in two calls."""
        half = min(max(rows_at_once(self._samples) // 2, 2), _MOST_TRIED // 2)
        rows = np.linspace(0, self._samples.length - 1, 2 * half + 1).astype(int)
        try:
            whole, first, second = (
                arrays_in(self.output(chosen)) for chosen in (rows, rows[1::2], rows[::2])
            )
        except Exception:  # the first axis is no batch, or else the real call will raise too
            return [None], False
        axes: Axes = [
            next(
                (
                    i
                    for i, n in enumerate(a.shape)
                    if n == len(rows) and _with(a, i, half) == b.shape
                ),
                None,
            )
            for a, b in zip(whole, first, strict=True)
        ]
        if None in axes:
            return axes, False
        halves = [np.concatenate(x, axis) for *x, axis in zip(first, second, axes, strict=True)]
        order = np.argsort(np.arange(len(rows)) % 2 == 0, kind="stable")  # odd, then even
        whole = [array.take(order, axis) for array, axis in zip(whole, axes, strict=True)]
        # A model that draws noise differs even from itself.
        return axes, _alike(whole, halves) or not _alike(first, arrays_in(self.output(rows[1::2])))

    def joined(self, rows: slice, size: int, axes: Axes | None) -> Any:
        """The output for these rows, from batches of `size`."""
        length = rows.stop - rows.start
        if length <= size:
            return map_arrays(np.array, self.output(rows))  # a copy, since it may be the input
        compiled, results = self._compiled(length // size, size), []
        for start in range(0, length, size):
            stop = min(start + size, length)
            batch = slice(rows.start + start, rows.start + stop)
            output = self.output(batch, compiled if stop - start == size else None)
            arrays = arrays_in(output)
            if start == 0:
                places = self._row_axes(arrays, size, axes)
                for array, axis in zip(arrays, places, strict=True):
                    results.append(np.empty(_with(array, axis, length), array.dtype))
            for result, array, axis in zip(results, arrays, places, strict=True):
                part = result[(slice(None),) * axis + (slice(start, stop),)]
                if part.shape != array.shape:
                    raise ValueError(
                        f"A batch gave an output of shape {array.shape}, where the first one "
                        f"calls for {part.shape}. Pass batch_size={length}."
                    )
                part[...] = array
        remaining = iter(results)
        return map_arrays(lambda _: next(remaining), output)

    def _row_axes(self, arrays: list[Array], size: int, axes: Axes | None) -> list[int]:
        if axes is None and all(array.shape.count(size) == 1 for array in arrays):
            return [array.shape.index(size) for array in arrays]
        axes = axes or self._try_rows()[0]
        if None in axes:
            raise ValueError(
                f"{size} rows gave outputs of shape {[array.shape for array in arrays]}, and not "
                "all have a row for each, so batches cannot be joined. Leave out batch_size."
            )
        return [axis or 0 for axis in axes]

    def _compiled(self, calls: int, size: int) -> Callable[[Any], Any] | None:
        model = self._model
        if any(isinstance(source, SparseSource) for source in self._samples.sources):
            return None  # SciPy is as fast
        weights = sum(p.size for p in model.parameters()) if isinstance(model, Module) else 0
        worth = ag.worth_compiling(calls, size * (weights + _ROW_WORK), more_to_come=False)
        return ag.jit(functools.partial(run, model), warn=False) if worth else None


def _with(array: Array, axis: int, length: int) -> tuple[int, ...]:
    return (*array.shape[:axis], length, *array.shape[axis + 1 :])


def _alike(first: list[Array], second: list[Array]) -> bool:
    """Equal but for rounding."""
    return all(
        np.allclose(a, b, 0, 1e-4 * np.abs(a).max(initial=0, where=np.isfinite(a)), True)
        for a, b in zip(first, second, strict=True)
    )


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
