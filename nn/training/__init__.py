"""`fit`, and all that only it uses."""

from .history import History
from .loop import fit
from .one_step import DivergenceError

__all__ = ["DivergenceError", "History", "fit"]
