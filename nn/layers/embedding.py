"""A learned vector for each category."""

from typing import Any

import numpy as np

import autograd_lite as ag

from .. import init as initialisers
from ..arguments import count
from ..init import Initialiser
from ..module import Module
from .inputs import check_indices


class Embedding(Module):
    """A learned vector for each index below `entries`: from shape (...) to (..., features).

    >>> nn.Embedding(10, 4)([[1, 2, 1]]).shape
    (1, 3, 4)
    """

    def __init__(
        self, entries: int, features: int, *, init: Initialiser = "normal", dtype: Any = np.float32
    ) -> None:
        shape = (count(entries, "entries"), count(features, "features"))
        self.weight = initialisers.parameter(init, shape, dtype)

    def forward(self, indices: Any) -> Any:
        indices = ag.astensor(indices)
        check_indices(indices, len(self.weight), "Embedding index")
        return self.weight[indices.astype(np.intp)]

    def _settings(self) -> dict[str, Any]:
        return dict(zip(("entries", "features"), self.weight.shape, strict=True))

    def _describe(self) -> str:
        return "{}, {}".format(*self.weight.shape)
