"""Neural networks on autograd_lite."""

import importlib
from types import ModuleType

from . import init, losses, metrics, optim, schedules
from .activations import (
    ELU,
    GELU,
    Identity,
    LeakyReLU,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
)
from .checkpoints import load, load_metadata, save
from .explanation import explain
from .history import History
from .layers import BatchNorm, Dropout, Embedding, LayerNorm, Linear
from .module import Module, Parameter
from .networks import MLP, Sequential
from .prediction import predict
from .steps import DivergenceError
from .substitution import call
from .training import fit

__all__ = [
    "ELU",
    "GELU",
    "MLP",
    "BatchNorm",
    "DivergenceError",
    "Dropout",
    "Embedding",
    "History",
    "Identity",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "Module",
    "Parameter",
    "ReLU",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softplus",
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


def __getattr__(name: str) -> ModuleType:
    if name in ("sklearn", "distributed"):  # each needs an extra that is slow to import
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
