"""`predict`: running a model on many rows, in batches where that changes nothing."""

from .batches import Predictor, compiled_forward, predict, rows_at_once

__all__ = ["Predictor", "compiled_forward", "predict", "rows_at_once"]
