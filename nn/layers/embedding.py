"""A learned vector for each category."""

from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

import autograd_lite as ag

from .. import init as initialisers
from ..arguments import count
from ..init import Initialiser
from ..module import Module
from ..selecting import select
from .inputs import check_indices


class Embedding(Module):
    """A learned vector for each index below `entries`: from shape (...) to (..., features).

    The vector of `padding_idx` starts at zero, and gets no gradient.

    >>> nn.Embedding(10, 4)([[1, 2, 1]]).shape
    (1, 3, 4)
    """

    padding_idx: int | None = None

    def __init__(
        self,
        entries: int,
        features: int,
        padding_idx: int | None = None,
        *,
        init: Initialiser = "normal",
        dtype: DTypeLike = np.float32,
    ) -> None:
        shape = (count(entries, "entries"), count(features, "features"))
        if padding_idx is not None:
            if count(padding_idx, "padding_idx", -entries) >= entries:
                raise ValueError(f"padding_idx must be below {entries}, not {padding_idx}.")
            self.padding_idx = int(padding_idx) % shape[0]
        self.weight = initialisers.parameter(init, shape, dtype)
        if padding_idx is not None and initialisers.supplier.get() is None:
            self.weight.assign(self.weight.detach().at[self.padding_idx].set(0))

    @staticmethod
    def from_pretrained(*_: Any, **__: Any) -> NoReturn:
        raise AttributeError("Write nn.Embedding(*vectors.shape, init=lambda _: vectors).freeze().")

    def forward(self, indices: ArrayLike) -> ag.Tensor:
        indices = ag.astensor(indices)
        check_indices(indices, len(self.weight), "Embedding index")
        vectors = self.weight[indices.astype(np.intp)]
        if self.padding_idx is not None:
            vectors = select((indices == self.padding_idx)[..., None], vectors.detach(), vectors)
        return vectors

    def _layer_arguments(self) -> dict[str, Any]:
        entries, features = self.weight.shape
        return {"entries": entries, "features": features} | super()._layer_arguments()
