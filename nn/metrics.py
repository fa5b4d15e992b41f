"""Metrics for `nn.fit`: any function of a prediction and a target, as ndarrays, to a number."""

import math
import warnings

import numpy as np
from numpy.typing import ArrayLike

from .state import Array, as_array


def _look_like_probabilities(values: Array) -> bool:
    """Logits that spread this far would hardly keep within 0 and 1."""
    is_spread = values.size >= 30 and 0 <= values.min() < 0.3 and 0.7 < values.max() <= 1
    return bool(is_spread and not np.isin(values, (0, 1)).all())


def accuracy(prediction: ArrayLike, target: ArrayLike, *, ignore_index: int | None = None) -> float:
    """The fraction of samples whose largest logit is at their label, or at their one-hot row's 1.

    With one logit per sample, the class is 1 above zero, and 0 (or -1) elsewhere. Samples whose
    label is NaN or `ignore_index`, or is negative among several classes, are left out.

    >>> nn.metrics.accuracy([[2.0, 1.0], [0.0, 3.0]], [0, 0])
    0.5
    """
    logits, labels = as_array(prediction), as_array(target)
    one_logit = logits.ndim == 1 or logits.shape[-1] == 1
    if one_logit and _look_like_probabilities(logits):
        warnings.warn(
            "accuracy takes logits, but these look like probabilities, and all count as class 1. "
            "Pass prediction - 0.5.",
            stacklevel=2,
        )
    guesses = logits > 0 if one_logit else logits.argmax(-1)
    if labels.shape == logits.shape and not one_logit:
        totals = labels.sum(-1)
        if (odd := np.abs(totals - 1) > 0.02).any():
            raise ValueError(
                f"A target of the logits' shape has one class in each row, but a row adds up to "
                f"{totals[odd][0]:g}. For several labels per sample, use "
                "lambda p, t: nn.metrics.accuracy(p.ravel(), t.ravel())."
            )
        labels = np.where(np.isnan(labels).any(-1), np.nan, labels.argmax(-1))
    if guesses.squeeze().shape != labels.squeeze().shape:
        raise ValueError(
            f"The prediction has shape {logits.shape} and the target {np.shape(target)}. "
            "accuracy needs one label for each row of logits."
        )
    guesses, labels = guesses.ravel(), labels.ravel()
    counted = ~np.isnan(labels) if one_logit else labels >= 0
    counted &= ignore_index is None or labels != ignore_index
    right = guesses == (labels > 0.5 if one_logit else labels)
    return float(right[counted].mean()) if counted.any() else math.nan
