"""How cotangents add up. A cotangent is the derivative of the loss with respect to one value.

A cotangent may carry a mask of the elements that `where` or an index selected. The others
contribute exactly zero, even where a rule would compute 0 * inf for them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .interface import IMPLEMENTATIONS


class Selected(NamedTuple):
    """A rule's answer when only the elements in `mask` took part."""

    cotangent: Any
    mask: Any


class Part(NamedTuple):
    """A rule's answer when only `input[place]` took part.

    All the parts of one value go through one `scatter(values, places, shape)`, so indexing a
    long array n times costs O(n) in backward.
    """

    cotangent: Any
    place: Any
    scatter: Callable[..., Any]
    shape: tuple[int, ...]
    mask: Any = None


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


class Total:
    """The sum of the cotangents that have reached one value so far, if some have masks or parts."""

    __slots__ = ("cotangent", "mask", "parts")

    def __init__(self, cotangent: Any) -> None:
        self.cotangent = cotangent
        self.mask: Any = None  # None: every element is selected
        self.parts: list[Part] = []

    def add(self, cotangent: Any, mask: Any) -> None:
        if self.cotangent is None:
            self.cotangent, self.mask = cotangent, mask
        else:
            self.cotangent = self.cotangent + cotangent
            self.mask = None if mask is None or self.mask is None else self.mask | mask

    def finish(self, wants_mask: bool) -> tuple[Any, Any]:
        if self.parts:
            _, _, scatter, shape, _ = self.parts[0]
            places = [part.place for part in self.parts]
            mask = None
            if wants_mask and (self.cotangent is None or self.mask is not None):
                masks = [np.True_ if part.mask is None else part.mask for part in self.parts]
                mask = scatter(masks, places, shape)
            self.add(scatter([part.cotangent for part in self.parts], places, shape), mask)
        return self.cotangent, self.mask


def total_of(totals: dict[Any, Any], node: Any) -> Total:
    total = totals.get(node)
    if type(total) is not Total:
        total = totals[node] = Total(total)
    return total


def accumulate(totals: dict[Any, Any], node: Any, cotangent: Any, mask: Any) -> None:
    """Add to the total of `node`, which stays a bare array for as long as it can."""
    earlier = totals.get(node)
    if mask is not None or type(earlier) is Total:
        total_of(totals, node).add(cotangent, mask)
    else:
        totals[node] = cotangent if earlier is None else earlier + cotangent
