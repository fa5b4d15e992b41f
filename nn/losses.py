"""Losses: functions `loss(prediction, target, reduction="mean")`. Rows are samples.

Each gives one value per sample, and `reduction` is "mean", "sum" or "none" over the samples.
With `sample_weight`, of shape (rows,), the mean is weighted. The target has the prediction's
shape, except that a column (n, 1) and a vector (n,) are compared row by row.
"""

import math
import operator
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

import autograd_lite as ag

from .arguments import within
from .layers.inputs import as_real, check_indices
from .module import Module
from .selecting import select
from .state import is_pandas, is_reordered

Reduction = Literal["mean", "sum", "none"]


def squared_error(
    prediction: ArrayLike,
    target: ArrayLike,
    reduction: Reduction = "mean",
    *,
    sample_weight: ArrayLike | None = None,
) -> ag.Tensor:
    """½ Σ (prediction - target)², summed over each sample's outputs.

    >>> nn.losses.squared_error([[1.0, 2.0]], [[0.0, 0.0]])
    tensor(2.5)
    """
    return _squares(*_matched(prediction, target, sample_weight), 0.5, reduction, sample_weight)


def mse(
    prediction: ArrayLike,
    target: ArrayLike,
    reduction: Reduction = "mean",
    *,
    sample_weight: ArrayLike | None = None,
) -> ag.Tensor:
    """(prediction - target)², averaged over each sample's outputs.

    >>> nn.losses.mse([[1.0], [3.0]], [0.0, 0.0], "none")
    tensor([1., 9.])
    """
    outputs, wanted = _matched(prediction, target, sample_weight)
    scale = 1 / math.prod(outputs.shape[1:])
    return _squares(outputs, wanted, scale, reduction, sample_weight)


def mae(
    prediction: ArrayLike,
    target: ArrayLike,
    reduction: Reduction = "mean",
    *,
    sample_weight: ArrayLike | None = None,
) -> ag.Tensor:
    """|prediction - target|, averaged over each sample's outputs.

    >>> nn.losses.mae([1.0, -3.0], [0.0, 0.0])
    tensor(2.)
    """
    outputs, wanted = _matched(prediction, target, sample_weight)
    return _average(np.abs(outputs - wanted), reduction, sample_weight)


def huber(
    prediction: ArrayLike,
    target: ArrayLike,
    reduction: Reduction = "mean",
    *,
    delta: float = 1.0,
    sample_weight: ArrayLike | None = None,
) -> ag.Tensor:
    """½ error² up to |error| = `delta` and linear beyond, averaged over each sample's outputs.

    >>> nn.losses.huber([1.0, 3.0], [0.0, 0.0], "none")
    tensor([0.5, 2.5])
    """
    outputs, wanted = _matched(prediction, target, sample_weight)
    delta, error = within(delta, "delta"), outputs - wanted
    slope = np.clip(error, -delta, delta)
    return _average(slope * (error - 0.5 * slope), reduction, sample_weight)


def quantile(
    prediction: ArrayLike,
    target: ArrayLike,
    reduction: Reduction = "mean",
    *,
    q: float = 0.5,
    sample_weight: ArrayLike | None = None,
) -> ag.Tensor:
    """The pinball loss, least at the target's `q` quantile, averaged over each sample's outputs.

    >>> nn.losses.quantile([1.0, -1.0], [0.0, 0.0], "none", q=0.75)
    tensor([0.25, 0.75])
    """
    outputs, wanted = _matched(prediction, target, sample_weight)
    q, shortfall = within(q, "q", 0, 1), wanted - outputs
    return _average(np.maximum(q * shortfall, (q - 1) * shortfall), reduction, sample_weight)


def hinge(
    prediction: ArrayLike,
    target: ArrayLike,
    reduction: Reduction = "mean",
    *,
    sample_weight: ArrayLike | None = None,
) -> ag.Tensor:
    """max(0, 1 - target * prediction), averaged over outputs. A target is 1, or else -1 or 0.

    >>> nn.losses.hinge([2.0, 0.5], [1, -1], "none")
    tensor([0. , 1.5])
    """
    outputs, wanted = _matched(prediction, target, sample_weight)
    valid = (wanted == 1) | (wanted == 0) | (wanted == -1)
    ag.check(valid, "A hinge label is 1 for one class and -1 or 0 for the other, not {}.", wanted)
    margin = select(wanted == 1, outputs, -outputs)
    return _average(ag.relu(1 - margin), reduction, sample_weight)


def binary_cross_entropy_with_logits(
    prediction: ArrayLike,
    target: ArrayLike,
    reduction: Reduction = "mean",
    *,
    pos_weight: ArrayLike | None = None,
    label_smoothing: float = 0.0,
    sample_weight: ArrayLike | None = None,
) -> ag.Tensor:
    """-t log p - (1 - t) log(1 - p) with p = sigmoid(prediction), averaged over outputs.

    Leave the sigmoid out of the model: a probability that has rounded to 0 or 1 has lost its
    gradient. `pos_weight`, a number or one for each output, scales the first term.

    >>> nn.losses.binary_cross_entropy_with_logits([60.0], [0])
    tensor(60.)
    """
    logits, wanted = _matched(prediction, target, sample_weight)
    valid = (wanted >= -_SLACK) & (wanted <= 1 + _SLACK)
    ag.check(valid, "A binary label is out of range: it must be from 0 to 1, not {}.", wanted)
    positive = wanted = _smoothed(wanted, label_smoothing, 2)
    if pos_weight is not None:
        _require_aligned(target, pos_weight, "pos_weight", first_axis=1)
        outputs = logits.shape[1:] if np.size(pos_weight) > 1 else np.shape(pos_weight)
        positive = wanted * _weights(pos_weight, outputs, logits, "pos_weight").squeeze()
    terms = _times(positive, ag.softplus(-logits)) + _times(1 - wanted, ag.softplus(logits))
    return _average(terms, reduction, sample_weight)


def cross_entropy(
    prediction: ArrayLike,
    target: ArrayLike,
    reduction: Reduction = "mean",
    *,
    class_weight: ArrayLike | None = None,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    sample_weight: ArrayLike | None = None,
) -> ag.Tensor:
    """-Σ t log softmax(prediction), for logits of shape (..., classes).

    The target is class indices of shape (...), or one-hot or probability rows of the logits'
    shape. With `class_weight`, of shape (classes,), the mean is weighted by each sample's class.
    A sample whose label is `ignore_index` adds nothing, and does not count in the mean.

    >>> round(nn.losses.cross_entropy([[0.0, 0.0]], [1]).item(), 4)
    0.6931
    """
    _require_aligned(target, sample_weight, "sample_weight")
    counted = None
    if ignore_index is not None:
        prediction, target, counted = _without(ignore_index, _as_float(prediction), target)
    logits, truth = _distributions(prediction, target)
    no_options = class_weight is None and sample_weight is None and counted is None
    no_options = no_options and label_smoothing == 0 and truth.dtype == bool
    if no_options and (rows := _divisor(logits.shape[:-1], reduction)):
        return ag.astensor(_total_cross_entropy(logits, truth, scale=1 / rows))
    truth, classes = as_real(truth, logits.dtype), logits.shape[-1]
    wanted, included = _smoothed(truth, label_smoothing, classes), None
    if class_weight is not None:
        each = _weights(_by_class(class_weight), (classes,), logits, "class_weight")
        wanted, included = wanted * each, (truth * each).sum(-1)
    values = _times(wanted, -ag.log_softmax(logits)).sum(-1)
    if counted is not None:
        values, included = values * counted, counted if included is None else included * counted
    return _reduce(values, reduction, sample_weight, included)


def kl_divergence(
    prediction: ArrayLike,
    target: ArrayLike,
    reduction: Reduction = "mean",
    *,
    sample_weight: ArrayLike | None = None,
) -> ag.Tensor:
    """Σ t (log t - log softmax(prediction)), for logits or log-probabilities (..., classes).

    >>> round(nn.losses.kl_divergence([[0.0, 0.0]], [[1.0, 0.0]]).item(), 4)
    0.6931
    """
    _require_aligned(target, sample_weight, "sample_weight")
    logits, wanted = _distributions(prediction, target)
    wanted = as_real(wanted, logits.dtype)
    log_ratio = np.log(np.where(wanted > 0, wanted, 1)) - ag.log_softmax(logits)
    return _reduce(_times(wanted, log_ratio).sum(-1), reduction, sample_weight)


def l2_penalty(model: Module | Iterable[ag.Tensor], lam: float | ag.Tensor) -> ag.Tensor:
    """lam/2 Σ W² over the weights (two axes or more) of a module or a list, never the biases.

    >>> nn.losses.l2_penalty([nn.Parameter([[3.0, 4.0]]), nn.Parameter([9.0])], 2.0)
    tensor(25., requires_grad=True)
    """
    parameters = model.parameters() if isinstance(model, Module) else model
    squares = [np.square(weight).sum() for weight in parameters if weight.ndim >= 2]
    if not squares:
        return ag.tensor(0.0, dtype=np.float32)
    total: ag.Tensor = sum(squares[1:], squares[0])
    return total * ag.astensor(lam / 2, total.dtype)


# Shapes, weights and reductions, for every loss

_SLACK = 0.02  # of a probability: room for rounded tables, and for finite differences


def _as_float(prediction: Any) -> Any:
    prediction = ag.astensor(prediction)
    return prediction if prediction.dtype.kind == "f" else as_real(prediction, np.float64)


def _shaped(values: Any, shape: tuple[int, ...]) -> Any:
    """`values` in `shape` if they differ by no more than a column from a vector, or else None."""
    if values.shape == shape:
        return values
    shorter, longer = sorted([values.shape, shape], key=len)
    return values.reshape(shape) if len(longer) <= 2 and longer == (*shorter, 1) else None


def _require_aligned(target: Any, other: Any, name: str, first_axis: int = 0) -> None:
    """Values are paired by position, whatever their labels say."""
    labelled = hasattr(target, "axes") and hasattr(other, "axes")
    if labelled and any(map(is_reordered, other.axes, target.axes[first_axis:])):
        raise ValueError(
            f"{name} has the labels of the target in another order. Reorder it with .loc, or pass "
            ".to_numpy() as it is."
        )


def _matched(prediction: Any, target: Any, weights: Any) -> tuple[Any, Any]:
    _require_aligned(target, prediction, "The prediction")
    _require_aligned(target, weights, "sample_weight")
    prediction = _as_float(prediction)
    target = as_real(target, prediction.dtype)
    matched = _shaped(target, prediction.shape)
    if matched is None:
        raise ValueError(
            f"The prediction has shape {prediction.shape} and the target {target.shape}. They "
            "must match: reshape the target, or change the width of the last layer."
        )
    return prediction, matched


def _distributions(prediction: Any, target: Any) -> tuple[Any, Any]:
    """Logits, and checked target rows of their shape: boolean if they came from labels."""
    _require_aligned(target, prediction, "The prediction")
    logits = _as_float(prediction)
    target = target if type(target) is np.ndarray else ag.astensor(target)
    shape = logits.shape
    labels = _shaped(target, shape[:-1]) if shape and target.dtype.kind in "fiub" else None
    if labels is not None and target.shape != shape:
        classes = f" The logits give {shape[-1]} classes; to skip a label, pass ignore_index."
        advice = _ONE_LOGIT if shape[-1] == 1 else classes
        check_indices(labels, shape[-1], "The label", advice)
        return logits, labels.reshape(*labels.shape, 1) == np.arange(shape[-1])
    target = as_real(target, logits.dtype)
    if target.shape != shape or not shape:
        raise ValueError(
            f"The logits have shape {shape} and the target {target.shape}. Give logits of shape "
            "(rows, classes), with one label per row or with probabilities of the same shape."
        )
    with ag.no_grad():
        total = target.sum(-1)
        ag.check(target >= -_SLACK, "A target probability cannot be {}.", target)
        ag.check(np.abs(total - 1) <= _SLACK, _NOT_A_DISTRIBUTION, total)
    return logits, target


def _without(ignored: int, logits: Any, target: Any) -> tuple[Any, Any, Any]:
    """Harmless logits and labels in place of the ignored, and 1 for each sample that counts."""
    labels = _shaped(ag.astensor(target), logits.shape[:-1])
    if labels is None:
        raise ValueError(
            f"ignore_index needs one label for each row of logits, but the logits have shape "
            f"{logits.shape} and the target {np.shape(target)}."
        )
    counted = labels != operator.index(ignored)
    logits = select(counted[..., None], logits, 0.0)
    return logits, np.where(counted, labels, 0), counted.astype(logits.dtype)


_ONE_LOGIT = " For one logit, or several labels, per sample use binary_cross_entropy_with_logits."
_NOT_A_DISTRIBUTION = (
    "A target of the logits' shape holds probabilities, but one row adds up to {}, not 1."
    + _ONE_LOGIT
)


def _smoothed(target: Any, smoothing: float, classes: int) -> Any:
    smoothing = within(smoothing, "label_smoothing", 0, 1)
    return target * (1 - smoothing) + smoothing / classes if smoothing else target


def _times(probability: Any, cost: Any) -> Any:
    """The product, where an impossible outcome adds nothing even if its cost is infinite."""
    return probability * select((probability == 0) & (cost == np.inf), 0, cost)


def _by_class(weights: Any) -> Any:
    """A Series, such as one made from `value_counts()`, goes by its labels."""
    if not is_pandas(weights) or not hasattr(weights, "index"):
        return weights
    labels = weights.index.tolist()
    if set(labels) != set(range(len(labels))):
        raise ValueError(
            f"class_weight has the index {labels}, but classes count from 0. Pass its values in "
            "the order of the logits, as with .loc[classes].to_numpy()."
        )
    return weights.to_numpy()[np.argsort(labels)]


def _weights(weights: Any, shape: tuple[int, ...], like: Any, name: str) -> Any:
    if isinstance(weights, dict):
        raise TypeError(f"{name} is a sequence of shape {shape}, in order, and not a dict.")
    weights = ag.astensor(weights, like.dtype)
    shaped = _shaped(weights, shape)
    if shaped is None:
        raise ValueError(f"{name} has shape {weights.shape}, but must have shape {shape}.")
    valid = (shaped >= 0) & (shaped < np.inf)
    ag.check(valid, f"{name} must be finite and at least 0, not {{}}.", shaped)
    return shaped


def _divisor(samples: tuple[int, ...], reduction: str) -> int:
    """What the sum over the samples is divided by, or 0 if they are not summed."""
    if reduction == "mean":
        return max(math.prod(samples), 1)
    if reduction not in ("sum", "none"):
        raise ValueError(f"reduction is 'mean', 'sum' or 'none', not {reduction!r}.")
    return int(reduction == "sum")


def _reduce(values: Any, reduction: str, sample_weight: Any, included: Any = None) -> ag.Tensor:
    """Combine one value per sample. `included` are weights that they already have."""
    divisor: Any = _divisor(values.shape, reduction)
    if sample_weight is not None:
        if values.ndim > 1 and np.shape(sample_weight) == values.shape[:1]:
            per_row = ag.astensor(sample_weight).reshape(len(values), *[1] * (values.ndim - 1))
            sample_weight = np.broadcast_to(per_row, values.shape)
        weights = _weights(sample_weight, values.shape, values, "sample_weight")
        values = _times(weights, values)
        included = weights if included is None else included * weights
    if reduction == "mean" and included is not None:
        total = included.sum()
        divisor = np.where(total > 0, total, 1)
    return ag.astensor(values if reduction == "none" else values.sum() / divisor)


def _average(terms: Any, reduction: str, sample_weight: Any) -> ag.Tensor:
    values = terms.mean(tuple(range(1, terms.ndim))) if terms.ndim > 1 else terms
    return _reduce(values, reduction, sample_weight)


def _squares(prediction: Any, target: Any, scale: float, reduction: str, weight: Any) -> ag.Tensor:
    if weight is None and (rows := _divisor(prediction.shape[:1], reduction)):
        return ag.astensor(_total_squares(prediction, target, scale=scale / rows))
    values = np.square(prediction - target).sum(tuple(range(1, prediction.ndim)))
    return _reduce(values * scale, reduction, weight)


# The two commonest losses are one operation each, which an eager step feels.


def total_squares(prediction: Any, target: Any, scale: float) -> Any:
    return np.square(prediction - target).sum() * scale


def total_cross_entropy(logits: Any, chosen: Any, scale: float) -> Any:
    shifted = logits - logits.max(-1, keepdims=True)
    return (np.log(np.exp(shifted).sum(-1)) - np.where(chosen, shifted, 0).sum(-1)).sum() * scale


_total_squares = ag.Primitive(
    "total_squares",
    total_squares,
    lambda g, loss, prediction, target, scale: (prediction - target) * (g * (2 * scale)),
    lambda g, loss, prediction, target, scale: (target - prediction) * (g * (2 * scale)),
    composite=True,
)
_total_cross_entropy = ag.Primitive(
    "total_cross_entropy",
    total_cross_entropy,
    lambda g, loss, logits, chosen, scale: (ag.softmax(logits) - chosen) * (g * scale),
    composite=True,
)
