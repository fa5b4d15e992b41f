"""Neural networks on autograd_lite."""

import importlib
from typing import TYPE_CHECKING, Any

from . import habits, init, layers, losses, metrics, optim, pickled_names, schedules  # noqa: F401 (for its effect)
from .explanation import explain
from .layers import *  # noqa: F403
from .module import Module, Parameter
from .prediction import predict
from .sparse import SparseRows
from .substitution import call
from .training import DivergenceError, History, fit

if TYPE_CHECKING:
    from .checkpoints import load, load_metadata, save

__all__ = [
    "DivergenceError",
    "History",
    "Module",
    "Parameter",
    "SparseRows",
    "call",
    "explain",
    "fit",
    "init",
    "load",
    "load_metadata",
    "losses",
    "metrics",
    "optim",
    "predict",
    "save",
    "schedules",
]
__all__ += layers.__all__


def __getattr__(name: str) -> Any:
    if name in ("load", "load_metadata", "save"):  # their libraries would slow every import
        return getattr(importlib.import_module(f"{__name__}.checkpoints"), name)
    if name in ("sklearn", "distributed"):  # each needs an extra that is slow to import
        return importlib.import_module(f"{__name__}.{name}")
    raise habits.missing(f"module {__name__!r}", name, habits.PACKAGE)
