"""Scaled dot-product attention, with several heads."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

import autograd_lite as ag

from .. import init as initialisers
from ..arguments import count, within
from ..init import Initialiser
from ..module import Module
from ..selecting import select
from .dropout import dropped
from .inputs import as_real
from .linear import Linear


class MultiheadAttention(Module):
    """Each query takes a mean of the values, weighted by how well it matches their keys.

    `query` is (rows, queries, embed_dim), and `key` and `value` are (rows, keys, kdim or vdim).
    Returns the query's shape, and weights of shape (rows, queries, keys).

    >>> x = np.ones((5, 7, 16))
    >>> output, weights = nn.MultiheadAttention(16, 4)(x, x, x, is_causal=True)
    >>> output.shape, weights[0, 1].tolist()
    ((5, 7, 16), [0.5, 0.5, 0.0, 0.0, 0.0, 0.0, 0.0])
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = True,
        init: Initialiser = "glorot",
        dtype: DTypeLike = np.float32,
    ) -> None:
        width = self.embed_dim = count(embed_dim, "embed_dim")
        self.kdim = width if kdim is None else count(kdim, "kdim")
        self.vdim = width if vdim is None else count(vdim, "vdim")
        self.num_heads, self.batch_first = count(num_heads, "num_heads"), bool(batch_first)
        self.dropout = within(dropout, "dropout", 0, 1)
        if width % self.num_heads:
            raise ValueError(f"num_heads={num_heads} must divide embed_dim={embed_dim}.")
        self.in_proj_weight = None
        if self.kdim == self.vdim == width:
            self.in_proj_weight = initialisers.parameter(init, (3 * width, width), dtype)
        else:
            self.q_proj_weight = initialisers.parameter(init, (width, width), dtype)
            self.k_proj_weight = initialisers.parameter(init, (width, self.kdim), dtype)
            self.v_proj_weight = initialisers.parameter(init, (width, self.vdim), dtype)
        self.in_proj_bias = initialisers.parameter("zeros", (3 * width,), dtype) if bias else None
        self.out_proj = Linear(width, width, bool(bias), init=init, dtype=dtype)

    def forward(
        self,
        query: ArrayLike,
        key: ArrayLike,
        value: ArrayLike,
        key_padding_mask: ArrayLike | None = None,
        need_weights: bool = True,
        attn_mask: ArrayLike | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[ag.Tensor, ag.Tensor | None]:
        """A mask is True where a key is to be ignored, or holds floats to add to the scores.

        `key_padding_mask` is (rows, keys), and `attn_mask` is (queries, keys) or (rows * heads,
        queries, keys). `is_causal` hides later keys. A query that is left no key gets no weight.
        """
        inputs = [as_real(x, self.out_proj.weight.dtype) for x in (query, key, value)]
        lone = inputs[0].ndim == 2
        q, k, v = self._heads(inputs, lone)
        scores = (q * q.shape[-1] ** -0.5) @ k.mT
        rows, heads, queries, keys = scores.shape
        masks = []
        shapes: dict[Any, Any]
        if key_padding_mask is not None:
            shapes = {(keys,) if lone else (rows, keys): (rows, 1, 1, keys)}
            masks.append(_mask(key_padding_mask, "key_padding_mask", shapes, scores.dtype))
        if attn_mask is not None:
            shapes = {(queries, keys): (queries, keys), (rows * heads, queries, keys): scores.shape}
            masks.append(_mask(attn_mask, "attn_mask", shapes, scores.dtype))
        if is_causal:
            scores = select(np.tri(queries, keys, dtype=bool), scores, -np.inf)
        weights = _weights(scores, masks) if masks else ag.softmax(scores)
        weights = dropped(weights, self.dropout) if self.training else weights
        output = self.out_proj((weights @ v).swapaxes(1, 2).reshape(rows, queries, self.embed_dim))
        output = output[0] if lone else output if self.batch_first else output.swapaxes(0, 1)
        if not need_weights:
            return output, None
        weights = weights.mean(1) if average_attn_weights else weights
        return output, weights[0] if lone else weights

    def _heads(self, given: list[Any], lone: bool) -> list[Any]:
        """The query, the key and the value, projected to (rows, heads, length, width of a head)."""
        widths, inputs = [self.embed_dim, self.kdim, self.vdim], []
        if {x.ndim for x in given} in ({2}, {3}):
            inputs = [
                x[None] if lone else x if self.batch_first else x.swapaxes(0, 1) for x in given
            ]
        fit = [x.shape[-1] for x in inputs] == widths
        if (
            not fit
            or len(inputs[0]) != len(inputs[1])
            or inputs[1].shape[:2] != inputs[2].shape[:2]
        ):
            raise ValueError(
                f"MultiheadAttention takes a query, a key and a value of widths {widths}, with the "
                f"same rows and a value for each key, but got shapes {[x.shape for x in given]}."
            )
        if self.in_proj_weight is None:
            weights = [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
        else:
            weights = np.split(self.in_proj_weight, 3)  # type: ignore[assignment]
        biases = [None] * 3 if self.in_proj_bias is None else np.split(self.in_proj_bias, 3)
        heads = (self.num_heads, self.embed_dim // self.num_heads)
        parts = [ag.affine(*each) for each in zip(inputs, weights, biases, strict=True)]
        return [part.reshape(*part.shape[:2], *heads).swapaxes(1, 2) for part in parts]

    def _layer_arguments(self) -> dict[str, Any]:
        return super()._layer_arguments() | {"bias": self.in_proj_bias is not None}


def _mask(mask: Any, name: str, shapes: dict[Any, Any], dtype: Any) -> Any:
    """What to add to the scores. `shapes` maps each allowed shape to one that broadcasts."""
    mask = ag.astensor(mask)
    if mask.shape not in shapes or mask.dtype.kind not in "bf":
        raise ValueError(
            f"{name} must be booleans or floats of shape {' or '.join(map(str, shapes))}, but is "
            f"{mask.dtype} of shape {mask.shape}. True marks a key to ignore."
        )
    mask = mask.reshape(shapes[mask.shape])
    return (np.where(mask, -np.inf, 0.0) if mask.dtype == bool else mask).astype(dtype)


def _weights(scores: Any, masks: list[Any]) -> Any:
    scores = sum(masks, scores)
    blind = scores.detach().max(-1, keepdims=True) == -np.inf  # whose softmax would be 0 / 0
    return select(blind, 0, ag.softmax(select(blind, 0, scores)))
