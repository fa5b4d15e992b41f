"""Checks and conversions of what the estimators are given."""

from typing import Any

import numpy as np
from sklearn.utils import check_array

FEATURES = {"accept_sparse": "csr", "dtype": (np.float64, np.float32)}


def one_of(value: Any, name: str, *allowed: Any) -> None:
    if value not in allowed:
        raise ValueError(f"{name} must be one of {allowed}, not {value!r}.")


def dense(matrix: Any) -> Any:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def is_clean(X: Any, y: Any, features: int) -> bool:
    """Whether scikit-learn's checks would pass both as they are. They cost as much as a step."""
    if type(X) is not np.ndarray or type(y) is not np.ndarray or y.ndim != 1:
        return False
    fit = X.shape == (len(y), features) and X.dtype in FEATURES["dtype"] and y.dtype.kind in "fiub"
    return fit and len(y) > 0 and bool(np.isfinite(X).all() and np.isfinite(y).all())


def checked_weights(weights: Any, rows: int) -> Any:
    weights = np.full(rows, weights) if np.isscalar(weights) else weights
    weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but must have shape {(rows,)}.")
    if weights.min() < 0:
        raise ValueError(f"Weights must be at least 0, not {weights.min():g}.")
    if weights.max() == 0:
        raise ValueError("All the weights are zero, so there is nothing to learn from.")
    return weights
