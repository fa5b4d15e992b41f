"""Any loss as one number for a batch."""

import contextlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import autograd_lite as ag

from .members import is_ours

Loss = Callable[..., Any]


def is_our_loss(loss: Loss) -> bool:
    """Each of our losses checks and casts its targets, and with no options is a mean over rows."""
    return is_ours(inspect.unwrap(loss))


def in_our_order(function: Loss) -> Loss:
    """One that takes `(y_true, y_pred)`, as in scikit-learn and Keras, gets the target first."""
    names = [] if is_ours(function) else list(_parameters_of(function))
    if names[:1] != ["y_true"] and names[1:2] != ["y_pred"]:
        return function

    def swapped(prediction: Any, target: Any, **options: Any) -> Any:
        return function(target, prediction, **options)

    return swapped


def _parameters_of(function: Loss) -> Mapping[str, inspect.Parameter]:
    with contextlib.suppress(ValueError):  # a built-in function has no signature
        return inspect.signature(function).parameters
    return {}


def batch_loss(loss: Loss) -> Callable[..., ag.Tensor]:
    """`loss` as a scalar function of a prediction, a target and optional weights of mean 1."""
    if not callable(loss):
        raise TypeError(f"loss is a function such as nn.losses.cross_entropy, not {loss!r}.")
    keywords = _parameters_of(loss)
    weighs = "sample_weight" in keywords
    averages = "reduction" not in keywords or keywords["reduction"].default == "mean"
    is_known = is_our_loss(loss)  # to divide by the sum of the weights
    call = in_our_order(loss)

    def scalar(prediction: Any, target: Any, weights: Any = None) -> ag.Tensor:
        if weights is None:
            value = ag.astensor(call(prediction, target))
        elif weighs and not averages:
            value = ag.astensor(call(prediction, target, sample_weight=weights))
        elif weighs:
            # With weights of mean 1, it is the same whether the loss divides by their sum or by
            # their number. Either way the batch's own weight is still to be counted.
            mean = weights.mean()
            weights = weights if is_known else weights / np.where(mean > 0, mean, 1)
            value = ag.astensor(call(prediction, target, sample_weight=weights)) * mean
        else:
            value = ag.astensor(call(prediction, target))
            if value.shape[:1] != weights.shape:
                raise TypeError(
                    "With sample weights, the loss must have a parameter sample_weight or return "
                    f"one value for each of the {len(weights)} rows, not shape {value.shape}."
                )
            value = value.reshape(len(weights), -1).mean(1) * weights
        return value.mean() if value.ndim else value

    vars(scalar)["__wrapped__"] = loss  # by which its state is found
    return scalar
