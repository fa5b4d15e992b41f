"""Metrics for `nn.fit`: any function of a prediction and a target, as ndarrays, to a number."""

from typing import Any

import numpy as np

from .state import as_array


def accuracy(prediction: Any, target: Any) -> float:
    """The share of samples whose largest logit is at their label, or at their one-hot row's 1.

    With one logit per sample, the class is 1 above zero, and 0 (or -1) elsewhere.

    >>> nn.metrics.accuracy([[2.0, 1.0], [0.0, 3.0]], [0, 0])
    0.5
    """
    logits, labels = as_array(prediction), as_array(target)
    if logits.ndim == 1 or logits.shape[-1] == 1:
        guesses, labels = logits > 0, labels > 0.5
    else:
        guesses = logits.argmax(-1)
        labels = labels.argmax(-1) if labels.shape == logits.shape else labels
    if guesses.squeeze().shape != labels.squeeze().shape:
        raise ValueError(
            f"The prediction has shape {logits.shape} and the target {np.shape(target)}. "
            "accuracy needs one label for each row of logits."
        )
    return float(np.mean(guesses.squeeze() == labels.squeeze()))
