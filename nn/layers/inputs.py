"""Checks on what a layer is given."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

import autograd_lite as ag

from ..module import Module


def as_real(x: ArrayLike, dtype: DTypeLike) -> ag.Tensor:
    """`x` as a Tensor of this float dtype. A cast alone would drop an imaginary part."""
    if isinstance(x, (ag.Tensor, np.ndarray)) and x.dtype.kind == "c":
        raise TypeError("Layers and losses take real numbers. Pass x.real and x.imag side by side.")
    return ag.astensor(x, dtype)


def with_features(x: ArrayLike, features: int, dtype: DTypeLike, layer: Module) -> ag.Tensor:
    x = as_real(x, dtype)
    require_features(x, features, layer)
    return x


def require_features(x: Any, features: int, layer: Module) -> None:
    if x.shape[-1:] != (features,):
        column = " For one feature, pass the column x[:, None]." if features == 1 else ""
        raise ValueError(
            f"{type(layer).__name__}({layer._describe()}) takes shape (rows, {features}), but "
            f"got shape {x.shape}. Make the layer's width match the last axis.{column}"
        )


def check_indices(indices: Any, limit: int, what: str, advice: str = "") -> None:
    """Refuse all but 0 to limit - 1: NumPy would count a negative index from the end."""
    plain = type(indices) is np.ndarray and indices.dtype.kind in "iu"
    if plain and indices.astype(np.uint64).max(initial=0) < limit:  # a negative one wraps around
        return
    valid = (indices >= 0) & (indices < limit)
    if indices.dtype.kind == "f":
        valid = valid & (np.floor(indices) == indices)
    message = f"{what} {{}} is out of range: it must be a whole number from 0 to {limit - 1}."
    ag.check(valid, message + advice, indices)
