"""Estimators with scikit-learn's interface: its own, and ours."""

import gzip
import importlib
import warnings
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning

from ..trial import timed, timed_once


def _load(source):
    """Digits as scikit-learn gives them, in float64, or Fashion-MNIST's folder, in float32."""
    if source == "digits":
        x, y = load_digits(return_X_y=True)
        return x / 16, y

    def read(name, header):
        packed = Path(source, f"train-{name}-ubyte.gz").read_bytes()
        return np.frombuffer(gzip.decompress(packed), np.uint8, offset=header)

    return read("images-idx3", 16).reshape(-1, 784) / np.float32(255), read("labels-idx1", 8)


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
