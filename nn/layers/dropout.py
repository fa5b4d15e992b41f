"""Dropout."""

from typing import Any

import numpy as np

import autograd_lite as ag

from ..arguments import within
from ..sparse import SparseRows
from .activations import LikeItsInput


def dropped(x: Any, p: float) -> Any:
    if p == 0:
        return x
    if isinstance(x, SparseRows):
        return SparseRows(x.rows, x.columns, dropped(x.values, p), x.shape, x.run)
    x = ag.astensor(x)
    kept = ag.random.uniform(size=x.shape, dtype=np.float32) >= p
    dtype = x.dtype if x.dtype.kind in "fc" else np.float64
    return x * (kept.astype(dtype) * (1 / (1 - p) if p < 1 else 0.0))


class Dropout(LikeItsInput):
    """In training, zero each element with probability `p`, and scale the rest by 1 / (1 - p).

    >>> nn.Dropout(0.5).eval()(ag.tensor([1.0, 2.0]))
    tensor([1., 2.])
    """

    def __init__(self, p: float = 0.5) -> None:
        self.p = within(p, "The dropout probability", 0, 1)

    def forward(self, x: Any) -> Any:
        return dropped(x, self.p) if self.training else x
