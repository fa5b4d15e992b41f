"""How cotangents add up. A cotangent is the derivative of the loss with respect to one value.

A cotangent may carry a mask of the elements that `where` or an index selected. The others
contribute exactly zero, even where a rule would compute 0 * inf for them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .interface import IMPLEMENTATIONS


class Selected:
    """A cotangent of which only the elements in `mask` took part. A rule may answer with one.

    Unless it is `zeroed`, the others hold anything: along a chain of elementwise operations they
    meet no selected element, so it is enough to clear them at its end.
    """

    __slots__ = ("cotangent", "mask", "zeroed")

    def __init__(self, cotangent: Any, mask: Any, zeroed: bool = False) -> None:
        self.cotangent = cotangent
        self.mask = mask
        self.zeroed = zeroed


class Part(NamedTuple):
    """A rule's answer when only `input[place]` took part.

    All the parts of one value go through one `scatter(values, places, shape)`, so indexing a
    long array n times costs O(n) in backward.
    """

    cotangent: Any
    place: Any
    scatter: Callable[..., Any]
    shape: tuple[int, ...]
    mask: Any = np.True_


def keep(values: Any, mask: Any) -> Any:
    """`np.where(mask, values, 0)`, several times faster on plain arrays."""
    if type(values) is type(mask) is np.ndarray and values.size > 256 and values.itemsize <= 8:
        # Multiplying the bits by 0 or 1 has no branch to mispredict, and clears NaN too.
        return (values.view(f"i{values.itemsize}") * mask).view(values.dtype)
    return np.where(mask, values, values.dtype.type(0))


def unbroadcast(array: Any, shape: tuple[int, ...], combine: Any = np.sum) -> Any:
    """Broadcasting copies a value, so the cotangents of the copies add."""
    if array.shape == shape:
        return array
    full = np.broadcast_shapes(array.shape, shape)
    if array.shape != full:
        array = np.broadcast_to(array, full)
    extra = len(full) - len(shape)
    axes = tuple(i for i, n in enumerate(full) if i < extra or n != shape[i - extra])
    return IMPLEMENTATIONS[combine](array, axes).reshape(shape) if axes else array


def cleared(total: Any) -> Any:
    """A cotangent as a bare array, with zeros for what was not selected."""
    if type(total) is not Selected:
        return total
    return total.cotangent if total.zeroed else keep(total.cotangent, total.mask)


def add(first: Any, second: Any) -> Any:
    """The sum of two cotangents. An element is selected if it is in either."""
    if type(first) is not Selected or type(second) is not Selected:
        return cleared(first) + cleared(second)
    if first.mask is second.mask:
        zeroed = first.zeroed and second.zeroed
        return Selected(first.cotangent + second.cotangent, first.mask, zeroed)
    return Selected(cleared(first) + cleared(second), first.mask | second.mask, True)


def add_parts(total: Any, parts: list[Part], wants_mask: bool) -> Any:
    """`total`, which may be None, plus all the parts."""
    cotangents, places, (scatter, *_), (shape, *_), masks = zip(*parts, strict=True)
    whole = scatter(cotangents, places, shape)
    if wants_mask and (total is None or type(total) is Selected):
        whole = Selected(whole, scatter(masks, places, shape), True)
    return whole if total is None else add(total, whole)


def fitted(share: Any, value: Any, wants_mask: bool, clear: bool) -> Any:
    """A rule's answer in the shape and dtype of the input `value`."""
    mask = share.mask if wants_mask and type(share) is Selected else None
    if mask is not None:
        array = share.cotangent
        if not clear and array.shape == mask.shape == value.shape and array.dtype is value.dtype:
            return share
    array = cleared(share)
    if array.shape != value.shape:
        array = unbroadcast(array, value.shape)
    if array.dtype != value.dtype:
        array = array.astype(value.dtype)
    return array if mask is None else Selected(array, unbroadcast(mask, value.shape, np.any), True)
