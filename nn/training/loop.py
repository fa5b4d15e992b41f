"""`fit`: the training loop."""

import contextlib
import functools
import inspect
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import numpy as np

import autograd_lite as ag

from ..arguments import count, within
from ..holding import Holding, running
from ..members import is_all_ours, is_ours
from ..module import Module
from ..objective import Loss, in_our_order
from ..optim import LBFGS, Adam, Optimizer
from ..schedules import Schedule
from ..switching import switched
from .broadcasting import try_metrics
from .evaluation import digest_of_predictions, evaluate, metrics_of, unseen_loss
from .feed import Feed
from .findings import require_held, tried
from .history import History
from .probabilities import fitted_to
from .steps import Stepper
from .stopping import Stopping, watched_series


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
    restore_best: bool | None = None,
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
                   not fallen by `min_delta`.
    restore_best:  end on the best epoch's weights. By default, only with `patience`.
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
    epochs = count(epochs, "epochs", 0)
    clip_norm = None if clip_norm is None else within(clip_norm, "clip_norm")
    for name, function in {"schedule": schedule, "callback": callback}.items():
        if function is not None and not callable(function):
            raise TypeError(f"{name} must be a function, not {function!r}.")
    if batch_size == "auto":
        batch_size = None if isinstance(optimizer, LBFGS) else 32
    size = sys.maxsize if batch_size is None else count(batch_size, "batch_size")
    prefix = "" if validation is None else "val_"
    metrics = {prefix + name: in_our_order(function) for name, function in _named(metrics).items()}
    watched = watched_series(monitor, mode, metrics, prefix)
    restore_best = patience is not None if restore_best is None else restore_best
    stopping = Stopping(watched, tolerance, patience, min_delta)

    if y is None and (hasattr(x, "shape") or isinstance(x, Mapping)):
        raise TypeError("fit needs the targets y beside x. For an autoencoder, pass x twice.")
    if y is None and sample_weight is not None:
        raise TypeError("With batches, and no y, give each its weights: (x, y, sample_weight).")
    passes = epochs * (2 if metrics and validation is None else 1)  # metrics take one of their own
    data, held_out = x if y is None else (x, y, sample_weight), None
    training = Feed(data, y is None, model, loss, passes)
    if validation is not None:
        held_out = Feed(validation, training.is_batched(validation), model, loss, epochs, training)
    feeds = [training, held_out] if held_out else [training]
    cache = optimizer._step_cache if isinstance(optimizer, Optimizer) else {}

    history, restore, warned_of = History(), None, set[str]()
    with contextlib.ExitStack() as stack:
        findings = stack.enter_context(tried(model, loss, feeds, size, cache))
        try_metrics(model, metrics, held_out or training)
        metrics = fitted_to(model, metrics, training)
        require_held(findings.parameters, loss, optimizer)
        # Only now, since a model may make layers in its first call, which was the trial.
        parameters = model.named_parameters()
        optimizer = _optimizer_for(parameters, optimizer)
        _warn_of_untrained(parameters, optimizer, warned_of)
        if schedule is not None and optimizer.steps == 0:
            _warn_of_unset_rate(optimizer)
        stack.callback(running.reset, running.set(holding := Holding(model, optimizer)))
        stack.enter_context(switched(model, True, holding.still))
        has_users_code = not is_all_ours(model)
        stepper = Stepper(model, loss, optimizer, schedule, clip_norm, holding)
        feeds[-1].kept = [] if restore_best else None
        predictions = functools.partial(digest_of_predictions, model, feeds[-1])
        bar = stack.enter_context(_progress_bar(progress, epochs))
        for epoch in range(epochs):
            if epoch and callback is not None and not is_ours(callback):
                for feed in feeds:  # it may have changed the data, or the model
                    feed.read_again()
                stepper.look_at_model()
                _warn_of_untrained(model.named_parameters(), optimizer, warned_of)
            mean = stepper.run_epoch(training, size, shuffle, bar)
            if epoch in (0, epochs - 1) and has_users_code:  # which may have made layers
                _warn_of_untrained(model.named_parameters(), optimizer, warned_of)
            for parameter in findings.parameters:
                parameter.grad = None
            training.tell_model_columns()
            if findings.uneven:
                with stepper.predicting() as predictor:
                    mean = unseen_loss(predictor, training)
            history.loss.append(mean)
            history.lr.append((optimizer if optimizer.groups[1:] else optimizer.groups[0]).lr)
            if held_out or metrics:
                with stepper.predicting() as predictor:
                    if held_out:
                        value, scores = evaluate(predictor, held_out, metrics)
                        history.val_loss.append(value)
                    else:
                        scores = metrics_of(predictor, training, metrics)
                for name, score in scores.items():
                    history.metrics.setdefault(name, []).append(score)
            if stopping.note_epoch(history) and restore_best:
                restore = stepper.rollback.marked_model(model, predictions)
            if bar is not None:
                bar.set_postfix({name: v[-1] for name, v in history.series().items()}, False)
                bar.update(epoch + 1 - bar.n)
            answer = None if callback is None else callback(history)
            asked = "callback" if _is_true(answer) else None
            history.stopped = stopping.reason(history) or asked or history.stopped
            if history.stopped:
                break
        if restore is not None:
            restore()
    history.stopped = history.stopped or "epochs"
    return history


def _is_true(answer: Any) -> bool:
    """As `loss < 0.1` may be. A callback that happens to return a count or a list goes on."""
    is_array = isinstance(answer, np.bool_ | np.ndarray | ag.Tensor)
    return answer is True or (
        is_array and answer.dtype == bool and answer.size == 1 and bool(answer)
    )


def _optimizer_for(named: list[tuple[str, ag.Tensor]], optimizer: Optimizer | None) -> Optimizer:
    if optimizer is None:
        optimizer = Adam([parameter for _, parameter in named])
    if not isinstance(optimizer, Optimizer):
        raise TypeError(
            f"optimizer is an object such as nn.optim.Adam(model.parameters()), not {optimizer!r}."
        )
    trained = {id(parameter) for parameter in optimizer.parameters if parameter.requires_grad}
    own = {id(parameter) for _, parameter in named if parameter.requires_grad}
    if not trained:
        raise ValueError("Every parameter of the optimizer is frozen. Call model.freeze(False).")
    if own and own.isdisjoint(trained):
        raise ValueError(
            "The optimizer holds none of this model's parameters, so nothing would be trained. "
            "Make it from model.parameters()."
        )
    return optimizer


def _warn_of_untrained(
    named: list[tuple[str, ag.Tensor]], optimizer: Optimizer, warned_of: set[str]
) -> None:
    """Once for each parameter that is neither frozen nor held by the optimizer."""
    held = set(map(id, optimizer.parameters))
    names = [name for name, p in named if p.requires_grad and id(p) not in held]
    if left_out := [name for name in names if name not in warned_of]:
        warned_of.update(left_out)
        warnings.warn(
            f"The optimizer does not hold {', '.join(left_out)}, which will not be trained. Make "
            "it from model.parameters(), and freeze() what should stay as it is.",
            stacklevel=3,
        )


def _warn_of_unset_rate(optimizer: Optimizer) -> None:
    """A schedule sets `optimizer.lr`, which may be a default that no group uses."""
    rates, lr = [group.lr for group in optimizer.groups], optimizer.lr
    default = getattr(inspect.signature(type(optimizer)).parameters.get("lr"), "default", None)
    if lr == default and lr not in rates and lr > 0:
        warnings.warn(
            f"The groups will train at {', '.join(f'{rate / lr:g}' for rate in rates)} times the "
            f"schedule's rate, since that is how theirs compare with the optimizer's lr={lr:g}. "
            "Give the optimizer the lr of the group that is to follow the schedule exactly.",
            stacklevel=3,
        )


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
