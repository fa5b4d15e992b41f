"""What classification and regression each add: targets, losses and predictions."""

import dataclasses
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import check_array
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target, unique_labels

import autograd_lite as ag

from .. import losses
from ..state import Array, is_pandas
from .inputs import FEATURES, checked_weights, one_of
from .perceptron import Perceptron


@dataclasses.dataclass(repr=False, eq=False)
class MLPClassifier(ClassifierMixin, Perceptron):  # type: ignore[misc]
    """scikit-learn's MLPClassifier, with `dropout`, `class_weight` and a `loss` of your own.

    Your `loss(logits, target)` gets one logit for each class, and indices into `classes_` or
    multilabel rows of 0 and 1. `activation` is also anything that `nn.MLP` takes.

    >>> from nn.sklearn import MLPClassifier
    >>> MLPClassifier(solver="lbfgs").fit([[0], [1]], ["no", "yes"]).predict([[0.9]]).tolist()
    ['yes']
    """

    _: dataclasses.KW_ONLY
    loss: Any = "log_loss"
    class_weight: Any = None

    @available_if(Perceptron._is_stochastic)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Train for one more epoch. The first call needs all the `classes` that will ever come."""
        return self._fit((X, y, sample_weight), (None, None, None), True, classes)

    def predict(self, X: Any) -> Array:
        """The likeliest class of each row, or for multilabel data a row of 0 and 1."""
        chosen = self._choose(self._checked_outputs(X))
        return np.asarray(chosen if self._multilabel else self.classes_[chosen])

    def predict_log_proba(self, X: Any) -> Array:
        """Logarithms of probabilities, of shape (rows, classes)."""
        logits = self._checked_outputs(X)
        if self.out_activation_ == "softmax":
            return np.asarray(ag.log_softmax(logits))
        against = -logits if self._multilabel else np.hstack([logits, -logits])
        return np.asarray(-np.logaddexp(0, against))

    def predict_proba(self, X: Any) -> Array:
        """Probabilities of shape (rows, classes)."""
        with np.errstate(under="ignore"):
            return np.asarray(np.exp(self.predict_log_proba(X)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _targets(self, y: Array, weights: Any, first: bool, incremental: bool, classes: Any) -> Any:
        """What the loss compares with, each row's weight, and the width of the last layer."""
        if first or not self._knows(y, classes):
            self._check_classes(y, first, incremental, classes)
        multilabel = self._multilabel
        binary = len(self.classes_) == 2 and not multilabel and not callable(self.loss)
        self.out_activation_ = "logistic" if binary or multilabel else "softmax"
        labels = y.astype(np.float32) if multilabel else np.searchsorted(self.classes_, y)
        if self.class_weight is not None:
            weights = self._with_class_weights(labels, weights, incremental)
        return labels, weights, 1 if binary else len(self.classes_)

    def _knows(self, y: Array, classes: Any) -> bool:
        """A quick test for the usual later batch: one of the known classes in each row."""
        known = self.classes_
        if self._multilabel or y.ndim != 1 or not (y.dtype.kind == known.dtype.kind != "O"):
            return False
        same = classes is None or np.array_equal(classes, known)
        return same and bool((known[np.searchsorted(known, y) % len(known)] == y).all())

    def _check_classes(self, y: Array, first: bool, incremental: bool, classes: Any) -> None:
        found = unique_labels(y)
        multilabel = type_of_target(y) == "multilabel-indicator"
        if first and incremental and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        declared = None if classes is None else unique_labels(classes)
        if first:
            self.classes_: Array = found if declared is None else declared
            self._multilabel: bool = multilabel
        if declared is not None and not np.array_equal(declared, self.classes_):
            raise ValueError(f"classes={classes!r} differs from the earlier {self.classes_}.")
        if multilabel != self._multilabel or not set(found) <= set(self.classes_):
            raise ValueError(f"y has the classes {found}, but the model has {self.classes_}.")

    def _with_class_weights(self, labels: Array, weights: Any, incremental: bool) -> Any:
        weights = np.ones(len(labels)) if weights is None else weights
        if self._multilabel:
            raise ValueError("class_weight needs one class for each row. Use sample_weight.")
        if isinstance(self.class_weight, dict) or is_pandas(self.class_weight):
            each = compute_class_weight(
                dict(self.class_weight.items()), classes=self.classes_, y=self.classes_
            )
            return checked_weights(weights * each[labels], len(labels))
        if self.class_weight != "balanced" or incremental:
            raise ValueError(
                "class_weight is a dict from class to weight or, except in partial_fit, "
                f"'balanced', but not {self.class_weight!r}."
            )
        totals = np.bincount(labels, weights)
        return weights * totals[totals > 0].mean() / np.where(totals > 0, totals, 1)[labels]

    def _loss_function(self) -> Any:
        if callable(self.loss):
            return self.loss
        one_of(self.loss, "loss, if not a function,", "log_loss")
        return losses.cross_entropy if self.out_activation_ == "softmax" else _binary_log_loss

    def _choose(self, logits: Array) -> Any:
        if self.out_activation_ == "softmax":
            return logits.argmax(axis=1)
        return ((logits if self._multilabel else logits[:, 0]) > 0).astype(int)

    def _validation_score(self, logits: Array, y: Array, weights: Any = None) -> float:
        return float(accuracy_score(y, self._choose(logits), sample_weight=weights))


@dataclasses.dataclass(repr=False, eq=False)
class MLPRegressor(RegressorMixin, Perceptron):  # type: ignore[misc]
    """scikit-learn's MLPRegressor, with `dropout` and a `loss` of your own.

    `loss` is "squared_error", "poisson", or a function of a prediction and a target, both of
    shape (rows, outputs). `activation` is also anything that `nn.MLP` takes.

    >>> from nn.sklearn import MLPRegressor
    >>> MLPRegressor((), solver="lbfgs").fit([[0], [1]], [1, 3]).predict([[2]]).round(1)
    array([5.])
    """

    _: dataclasses.KW_ONLY
    loss: Any = "squared_error"

    @available_if(Perceptron._is_stochastic)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one more epoch."""
        return self._fit((X, y, sample_weight), (None, None, None), incremental=True)

    def predict(self, X: Any) -> Array:
        """Predictions of shape (rows,), or (rows, outputs) for several outputs."""
        prediction = self._activate(self._checked_outputs(X))
        return prediction[:, 0] if self.n_outputs_ == 1 else prediction

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags

    def _targets(self, y: Array, weights: Any, *_: Any) -> Any:
        y = check_array(y.reshape(len(y), -1), dtype=FEATURES["dtype"], input_name="y")
        self.out_activation_ = "exp" if self.loss == "poisson" else "identity"
        if self.loss == "poisson" and y.min() < 0:
            raise ValueError(f"The Poisson loss needs y of at least 0, not {y.min()}.")
        return y, weights, y.shape[1]

    def _loss_function(self) -> Any:
        if callable(self.loss):
            return self.loss
        one_of(self.loss, "loss, if not a function,", "squared_error", "poisson")
        return _poisson_loss if self.loss == "poisson" else losses.squared_error

    def _activate(self, outputs: Array) -> Array:
        return np.exp(outputs) if self.out_activation_ == "exp" else outputs

    def _validation_score(self, outputs: Array, y: Array, weights: Any = None) -> float:
        return float(r2_score(y, self._activate(outputs), sample_weight=weights))


def _binary_log_loss(logits: Any, target: Any) -> Any:
    return losses.binary_cross_entropy_with_logits(logits, target, "none") * logits.shape[1]


def _poisson_loss(log_mean: Any, target: Any) -> Any:
    """Half the deviance of each row."""
    y = ag.astensor(target, log_mean.dtype)
    return np.sum(np.exp(log_mean) - y + y * (np.log(np.where(y > 0, y, 1)) - log_mean), axis=1)
