"""What the linear algebra shares. Its primitives take and return stacks of matrices."""

from typing import Any

import numpy as np

from .arguments import as_float, owned


def as_matrices(name: str, a: Any, square: bool = False) -> Any:
    """`a` as floats of shape (..., m, n)."""
    a = as_float(a)
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        wanted = "(..., n, n)" if square else "(..., m, n)"
        raise np.linalg.LinAlgError(f"{name} needs matrices of shape {wanted}, not {a.shape}.")
    return a


def pack(*blocks: Any) -> Any:
    """Plain matrices one above the other, padded with zeros: a primitive has only one result."""
    height, width = sum([b.shape[-2] for b in blocks]), max([b.shape[-1] for b in blocks])
    packed, top = np.zeros((*blocks[0].shape[:-2], height, width), blocks[0].dtype), 0
    for block in blocks:
        packed[..., top : top + block.shape[-2], : block.shape[-1]] = block
        top += block.shape[-2]
    return packed


def unpack(packed: Any, *shapes: tuple[int, ...]) -> list[Any]:
    """The blocks that `pack` joined. A shape of (n,) gives a single row as a vector."""
    blocks, top = [], 0
    for *height, width in shapes:
        rows = slice(top, top + height[0]) if height else top
        blocks.append(owned(packed[..., rows, :width]))
        top += height[0] if height else 1
    return blocks


def lower_half(like: Any) -> Any:
    """Ones below the diagonal and halves on it."""
    n = like.shape[-1]
    half = (np.arange(n)[:, None] >= np.arange(n)).astype(like.dtype)
    half.flat[:: n + 1] = 0.5
    return half


def mirrored(a: Any) -> Any:
    """The symmetric matrix with the lower triangle of `a`."""
    order = np.arange(a.shape[-1])
    return np.where(order[:, None] >= order, a, a.mT)


def onto_triangle(share: Any, upper: bool) -> Any:
    """The cotangent of the one triangle that was read, from that of the symmetric matrix."""
    half = lower_half(share)
    return (share + share.mT) * (half.T if upper else half)


def largest(x: Any) -> Any:
    """The largest magnitude in each matrix, with shape (..., 1, 1)."""
    return abs(x).max((-2, -1), keepdims=True)


def possibly(mask: Any) -> bool:
    """False if `mask` is plain and all false, so that a rule may skip work with no effect."""
    return type(mask) is not np.ndarray or bool(np.count_nonzero(mask))
