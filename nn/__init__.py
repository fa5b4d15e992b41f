"""Neural networks on autograd_lite."""

import importlib
from typing import TYPE_CHECKING, Any

from . import habits, init, losses, metrics, optim, pickled_names, schedules  # noqa: F401 (for its effect)
from .explanation import explain
from .layers import (
    ELU,
    GELU,
    GRU,
    LSTM,
    MLP,
    AvgPool1d,
    AvgPool2d,
    BatchNorm,
    Concatenate,
    Conv1d,
    Conv2d,
    Dropout,
    Embedding,
    Flatten,
    Identity,
    LayerNorm,
    LeakyReLU,
    Linear,
    MaxPool1d,
    MaxPool2d,
    MultiheadAttention,
    ReLU,
    Sequential,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
)
from .module import Module, Parameter
from .prediction import predict
from .sparse import SparseRows
from .substitution import call
from .training import DivergenceError, History, fit

if TYPE_CHECKING:
    from .checkpoints import load, load_metadata, save

__all__ = [
    "ELU",
    "GELU",
    "GRU",
    "LSTM",
    "MLP",
    "AvgPool1d",
    "AvgPool2d",
    "BatchNorm",
    "Concatenate",
    "Conv1d",
    "Conv2d",
    "DivergenceError",
    "Dropout",
    "Embedding",
    "Flatten",
    "History",
    "Identity",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "MaxPool1d",
    "MaxPool2d",
    "Module",
    "MultiheadAttention",
    "Parameter",
    "ReLU",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "SparseRows",
    "Tanh",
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


def __getattr__(name: str) -> Any:
    if name in ("load", "load_metadata", "save"):  # their libraries would slow every import
        return getattr(importlib.import_module(f"{__name__}.checkpoints"), name)
    if name in ("sklearn", "distributed"):  # each needs an extra that is slow to import
        return importlib.import_module(f"{__name__}.{name}")
    raise habits.missing(f"module {__name__!r}", name, habits.PACKAGE)
