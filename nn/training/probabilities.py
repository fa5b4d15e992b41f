"""`accuracy` takes logits, and every probability is above their threshold of zero."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import autograd_lite as ag

from ..metrics import accuracy
from ..module import Module
from ..objective import Loss
from .feed import Feed
from .trial import leaving_no_trace, run_trial


class _Sigmoids(ag.Observer):
    def __init__(self) -> None:
        self.results: list[Any] = []

    def operation(self, primitive: Any, args: Sequence[Any], params: Any, result: Any) -> None:
        if primitive.name in ("sigmoid", "expit"):
            self.results.append(result)


def fitted_to(model: Module, metrics: Mapping[str, Loss], feed: Feed) -> dict[str, Loss]:
    """The metrics, where `accuracy` divides at 0.5 if the model gives probabilities."""
    names = [name for name, x in metrics.items() if getattr(x, "func", x) is accuracy]
    if not (names and _gives_probabilities(model, feed)):
        return dict(metrics)
    return {**metrics, **{name: functools.partial(_at_half, metrics[name]) for name in names}}


def _at_half(metric: Loss, prediction: Any, target: Any) -> Any:
    return metric(prediction - 0.5, target)


def _gives_probabilities(model: Module, feed: Feed) -> bool:
    """Whether it has one output, which is a sigmoid's, or which the loss wants from 0 to 1."""
    table, sigmoids = feed.first(), _Sigmoids()
    # An error is passed over, since the model may need other rows.
    with contextlib.suppress(Exception), leaving_no_trace(model, feed.loss), ag.no_grad():
        with ag.observing(sigmoids):
            prediction, target, *_ = run_trial(model, table, np.repeat(table.extreme_rows, 2))
        if prediction.size != target.size or (prediction.ndim > 1 and prediction.shape[-1] > 1):
            return False
        if sigmoids.results and np.array_equal(prediction.ravel(), sigmoids.results[-1].ravel()):
            return True

        def loss_at(of_class_0: float = 0.01, of_class_1: float = 0.99) -> float:
            outputs = np.where(target.reshape(prediction.shape) > 0.5, of_class_1, of_class_0)
            return float(feed.loss(ag.tensor(outputs, dtype=prediction.dtype), target))

        # Of logits, a loss goes on falling beyond 0 or 1. Any other rises, is clipped or gives NaN.
        falls = loss_at(-0.02) < loss_at(-0.01) or loss_at(0.01, 1.02) < loss_at(0.01, 1.01)
        return loss_at(0.5) > loss_at() < loss_at(0.01, 0.5) and not falls
    return False
