"""The fully connected layer."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

import autograd_lite as ag

from .. import init as initialisers
from ..arguments import count
from ..init import Initialiser
from ..module import Module
from ..sparse import SparseRows, is_sparse
from .inputs import require_features, with_features

Bias = bool | Literal["scalar"]


class Linear(Module):
    """x @ weight.T + bias, from shape (..., in) to (..., out). The weight has shape (out, in).

    `bias` is True for one value per unit, "scalar" for one shared by the layer, or False.
    The input may be a sparse matrix.

    >>> nn.Linear(3, 2)(np.ones((5, 3))).shape
    (5, 2)
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: Bias = True,
        *,
        init: Initialiser = "glorot",
        bias_init: Initialiser = "zeros",
        dtype: DTypeLike = np.float32,
    ) -> None:
        shape = (count(out_features, "out_features"), count(in_features, "in_features"))
        if bias not in (True, False, None, "scalar"):
            raise ValueError(f"bias is True, False or 'scalar', not {bias!r}.")
        self.weight = initialisers.parameter(init, shape, dtype)
        bias_shape = () if bias == "scalar" else shape[:1]
        self.bias = initialisers.parameter(bias_init, bias_shape, dtype) if bias else None

    @property
    def in_features(self) -> int:
        return self.weight.shape[1]

    @property
    def out_features(self) -> int:
        return self.weight.shape[0]

    def forward(self, x: ArrayLike | SparseRows) -> ag.Tensor:
        weight = self.weight
        if not isinstance(x, (ag.Tensor, np.ndarray)) and is_sparse(x):
            require_features(x, weight.shape[1], self)
            rows = x if isinstance(x, SparseRows) else SparseRows.of(x, weight.dtype)
            product: ag.Tensor = (rows @ weight.T).astype(weight.dtype)
            return product if self.bias is None else product + self.bias
        features = with_features(x, weight.shape[1], weight.dtype, self)
        z: ag.Tensor = ag.affine(features, weight, self.bias)
        return z
