"""`fit`: the training loop."""

import contextlib
import math
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import numpy as np

from ..arguments import count, within
from ..members import is_ours
from ..metrics import accuracy
from ..module import Module
from ..objective import Loss
from ..optim import LBFGS, Adam, Optimizer
from ..schedules import Schedule
from .evaluation import evaluate
from .feed import Feed
from .findings import require_held, tried
from .history import History
from .steps import Stepper


def fit(
    model: Module,
    x: Any,
    y: Any = None,
    *,
    loss: Loss,
    optimizer: Optimizer | None = None,
    epochs: int = 1,
    batch_size: int | Literal["auto"] | None = "auto",
    shuffle: bool = True,
    sample_weight: Any = None,
    validation: Any = None,
    metrics: Iterable[Loss] | Mapping[str, Loss] = (),
    schedule: Schedule | None = None,
    clip_norm: float | None = None,
    tolerance: float | None = None,
    patience: int | None = None,
    min_delta: float = 0.0,
    restore_best: bool = True,
    monitor: str | None = None,
    mode: Literal["min", "max"] | None = None,
    callback: Callable[[History], Any] | None = None,
    progress: bool | None = None,
) -> History:
    """Train `model` to lower `loss(prediction, target)`, on compiled code. A second call goes on.

    x, y:          one row per sample: arrays, lists, DataFrames, memory maps or a sparse `x`, or
                   tuples, dicts and dataclasses of those. With no `y`, `x` is an iterable of
                   batches (x, y), or a function that returns one each epoch.
    optimizer:     by default a new Adam.
    batch_size:    None takes all rows. "auto" is 32, or all rows for L-BFGS.
    sample_weight: one weight per row. The loss takes `sample_weight=` or gives a value per row.
    validation:    a tuple (x, y) or (x, y, sample_weight), or batches. Measured after each epoch.
    metrics:       functions of (prediction, target), measured on validation or else on `x`.
    schedule:      gives each step's rate from `optimizer.steps`; see `nn.schedules`.
    clip_norm:     the most that the joint norm of the gradients may be.
    tolerance:     stop once an epoch's training loss is below it.
    patience:      stop after this many epochs in which the validation (or else training) loss has
                   not fallen by `min_delta`. With `restore_best`, end on the best epoch's weights.
    monitor, mode: the series of the history to watch instead, such as "val_accuracy", and whether
                   its "min" or its "max" is best. Losses and `accuracy` need no mode.
    callback:      gets the history after each epoch, and stops the fit by returning True.
    progress:      show a bar. By default, in a terminal or a notebook.

    >>> x = np.linspace(-1, 1, 64).reshape(64, 1)
    >>> history = nn.fit(nn.MLP([1, 8, 1]), x, 2 * x, loss=nn.losses.mse, epochs=3)
    >>> history.loss[2] < history.loss[0]
    True
    """
    if not isinstance(model, Module):
        raise TypeError(f"fit trains an nn.Module, not a {type(model).__name__}.")
    epochs, min_delta = count(epochs, "epochs", 0), within(min_delta, "min_delta")
    patience = None if patience is None else count(patience, "patience")
    tolerance = -math.inf if tolerance is None else within(tolerance, "tolerance", -math.inf)
    clip_norm = None if clip_norm is None else within(clip_norm, "clip_norm")
    for name, function in {"schedule": schedule, "callback": callback}.items():
        if function is not None and not callable(function):
            raise TypeError(f"{name} must be a function, not {function!r}.")
    if batch_size == "auto":
        batch_size = None if isinstance(optimizer, LBFGS) else 32
    size = sys.maxsize if batch_size is None else count(batch_size, "batch_size")
    metrics = _named(metrics)
    monitor, sign = _watched(monitor, mode, metrics, validation is not None)

    if y is None and (hasattr(x, "shape") or isinstance(x, Mapping) or sample_weight is not None):
        raise TypeError("fit needs the targets y beside x. For an autoencoder, pass x twice.")
    passes = epochs * (2 if metrics and validation is None else 1)
    data, held_out = x if y is None else (x, y, sample_weight), None
    training = Feed(data, y is None, model, loss, passes, None)
    if validation is not None:
        batched = training.is_batched(validation)
        held_out = Feed(validation, batched, model, loss, epochs, training)
    feeds = [training, held_out] if held_out else [training]
    memory = optimizer._step_cache if isinstance(optimizer, Optimizer) else {}

    history, best, lowest, to_beat, waited = History(), None, math.inf, math.inf, 0
    with contextlib.ExitStack() as stack:
        outside, uneven = stack.enter_context(tried(model, loss, feeds, size, memory))
        require_held(outside, loss, optimizer)
        optimizer = _optimizer_for(model, optimizer)  # now that the trial has made any late layers
        named = _name_untrained(model, optimizer, set())
        stepper = Stepper(model, loss, optimizer, schedule, clip_norm)
        bar = stack.enter_context(_progress_bar(progress, epochs))
        for epoch in range(epochs):
            if epoch and callback is not None and not is_ours(callback):  # it may change the model
                stepper.look_at_model()
                named = _name_untrained(model, optimizer, named)
            total, counted, rows, before = 0.0, 0, 0, optimizer.steps
            chunks = training.chunks(size, shuffle, stepper.most_steps)
            for chunk, part, count_of_part in stepper.run(chunks):
                total, counted = total + part, counted + count_of_part
                rows += chunk.batches.size + len(chunk.last)
                if bar is not None and training.table is not None:
                    bar.update(epoch + rows / training.table.length - bar.n)
            for parameter in outside:
                parameter.grad = None
            if training.columns["x"] != model._columns:
                model._columns = training.columns["x"]
            if training.columns["y"] != model._target_columns:
                model._target_columns = training.columns["y"]
            mean = total / counted if counted else math.nan
            if uneven or held_out or metrics:
                predictor = stepper.predictor(before, chunk.batches.shape[1])
            if uneven:
                mean = evaluate(predictor, training.loss, {}, training.tables())["loss"]
            history.loss.append(mean)
            history.lr.append(optimizer.lr)
            if held_out is not None or metrics:
                scores = evaluate(
                    predictor, training.loss, metrics, (held_out or training).tables()
                )
                for name in metrics:
                    key = f"val_{name}" if held_out else name
                    history.metrics.setdefault(key, []).append(scores[name])
                history.val_loss += [scores["loss"]] if held_out else []

            watched = sign * history[monitor][-1]
            if watched < lowest:
                lowest, history.best_epoch = watched, epoch
                best = stepper.rollback.marked_model() if patience and restore_best else None
            to_beat, waited = (
                (watched - min_delta, 0) if watched < to_beat else (to_beat, waited + 1)
            )
            if bar is not None:
                bar.set_postfix({name: v[-1] for name, v in history.series().items()}, False)
                bar.update(epoch + 1 - bar.n)
            if callback is not None:
                answer = callback(history)
                if answer is True or answer is np.True_:
                    history.stopped = "callback"
            if history.loss[-1] < tolerance:
                history.stopped = "tolerance"
            elif waited == patience:
                history.stopped = "patience"
            if history.stopped:
                break
    if best is not None:
        best()
    history.stopped = history.stopped or "epochs"
    return history


def _optimizer_for(model: Module, optimizer: Optimizer | None) -> Optimizer:
    if optimizer is None:
        optimizer = Adam(model.parameters())
    if not isinstance(optimizer, Optimizer):
        raise TypeError(
            f"optimizer is an object such as nn.optim.Adam(model.parameters()), not {optimizer!r}."
        )
    trained = {id(parameter) for parameter in optimizer.parameters if parameter.requires_grad}
    own = {id(parameter) for parameter in model.parameters() if parameter.requires_grad}
    if not trained:
        raise ValueError("Every parameter of the optimizer is frozen. Call model.freeze(False).")
    if own and own.isdisjoint(trained):
        raise ValueError(
            "The optimizer holds none of this model's parameters, so nothing would be trained. "
            "Make it from model.parameters()."
        )
    return optimizer


def _name_untrained(model: Module, optimizer: Optimizer, named: set[str]) -> set[str]:
    """Warn of the parameters that are neither frozen nor trained, unless they were `named`."""
    held = set(map(id, optimizer.parameters))
    names = [k for k, p in model.named_parameters() if p.requires_grad and id(p) not in held]
    if left_out := [name for name in names if name not in named]:
        warnings.warn(
            f"The optimizer does not hold {', '.join(left_out)}, which will not be trained. Make "
            "it from model.parameters(), and freeze() what should stay as it is.",
            stacklevel=3,
        )
    return named.union(names)


def _watched(
    monitor: str | None, mode: str | None, metrics: dict[str, Loss], validating: bool
) -> tuple[str, int]:
    """The series that decides the best epoch, and the sign with which less is better."""
    prefix = "val_" if validating else ""
    series: dict[str, Any] = {"loss": None, f"{prefix}loss": None}
    series |= {prefix + name: function for name, function in metrics.items()}
    name = f"{prefix}loss" if monitor is None else monitor
    name = name if name in series else f"{prefix}{name}"
    if name not in series:
        raise ValueError(f"monitor is one of {list(series)}, not {monitor!r}.")
    known = "min" if series[name] is None else "max" if series[name] is accuracy else None
    if (mode or known) not in ("min", "max"):
        raise ValueError(f"Say whether {name} is best at mode='min' or 'max', not {mode!r}.")
    return name, 1 if (mode or known) == "min" else -1


def _named(metrics: Any) -> dict[str, Loss]:
    if not isinstance(metrics, Mapping):
        named: dict[str, Loss] = {}
        for function in (
            [metrics] if callable(metrics) or isinstance(metrics, str) else metrics or ()
        ):
            name = getattr(function, "__name__", "metric").strip("<>")
            named[f"{name}_{len(named)}" if name in (*named, "loss") else name] = function
        metrics = named
    for name, function in metrics.items():
        if not callable(function) or name in ("loss", "lr"):
            raise TypeError(
                "A metric is a function such as nn.metrics.accuracy, named neither 'loss' nor "
                f"'lr', but {name!r} is {function!r}."
            )
    return dict(metrics)


def _progress_bar(progress: bool | None, epochs: int) -> contextlib.AbstractContextManager[Any]:
    if progress is None:
        progress = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not progress:
        return contextlib.nullcontext()
    from tqdm import tqdm

    layout = "{l_bar}{bar}| epoch {n:.1f}/{total} [{elapsed}<{remaining}{postfix}]"
    return tqdm(total=epochs, bar_format=layout)
