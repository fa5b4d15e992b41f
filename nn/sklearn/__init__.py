"""scikit-learn's multi-layer perceptrons, trained by `nn.fit`."""

try:
    import sklearn  # noqa: F401
except ImportError as error:
    raise ImportError(
        'nn.sklearn needs scikit-learn: run `pip install ".[sklearn]"` in a clone.'
    ) from error

from .estimators import MLPClassifier, MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
