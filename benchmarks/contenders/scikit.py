"""Estimators with scikit-learn's interface: its own, and ours."""

import importlib
import warnings

from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning

from ..trial import timed, timed_once
from ..workloads import fashion_mnist


def _load(source):
    """Digits as scikit-learn gives them, in float64, or Fashion-MNIST's folder, in float32."""
    if source == "digits":
        x, y = load_digits(return_X_y=True)
        return x / 16, y
    return fashion_mnist(source)


def classifier(module, first, source, hidden, epochs):
    warnings.simplefilter("ignore", ConvergenceWarning)
    kind = importlib.import_module(module).MLPClassifier
    x, y = _load(source)

    def fit():
        return kind(hidden, max_iter=epochs, n_iter_no_change=epochs, random_state=0).fit(x, y)

    def evidence(fitted):
        assert fitted.n_iter_ == epochs
        return [fitted.loss_curve_, fitted.score(x, y)]

    return timed_once(fit, evidence) if first else timed(fit, evidence(fit()))
