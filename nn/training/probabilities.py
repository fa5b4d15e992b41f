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
    """The metrics, where `accuracy` divides at 0.5 if the model ends in a sigmoid."""
    names = [name for name, x in metrics.items() if getattr(x, "func", x) is accuracy]
    if not (names and _ends_in_sigmoid(model, feed)):
        return dict(metrics)
    return {**metrics, **{name: functools.partial(_at_half, metrics[name]) for name in names}}


def _at_half(metric: Loss, prediction: Any, target: Any) -> Any:
    return metric(prediction - 0.5, target)


def _ends_in_sigmoid(model: Module, feed: Feed) -> bool:
    table, sigmoids = feed.first(), _Sigmoids()
    # An error is passed over, since the model may need other rows.
    with contextlib.suppress(Exception), leaving_no_trace(model, feed.loss), ag.no_grad():
        with ag.observing(sigmoids):
            prediction = run_trial(model, table, np.arange(2) % table.length)[0]
        return np.array_equal(np.ravel(prediction), np.ravel(sigmoids.results[-1]))
    return False
