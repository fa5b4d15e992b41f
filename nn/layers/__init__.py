"""Layers. Rows are samples, and a layer with parameters casts its input to their dtype."""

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
from .dropout import Dropout
from .embedding import Embedding
from .linear import Linear
from .networks import MLP, Sequential
from .normalisation import BatchNorm, LayerNorm

__all__ = [
    "ELU",
    "GELU",
    "MLP",
    "BatchNorm",
    "Dropout",
    "Embedding",
    "Identity",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "ReLU",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "Tanh",
]
