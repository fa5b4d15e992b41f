"""How cotangents add up. A cotangent is the derivative of the loss with respect to one value.

A cotangent may carry a mask of the elements that `where` or an index selected. The others
contribute exactly zero, even where a rule would compute 0 * inf for them.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from .interface import IMPLEMENTATIONS


@dataclass(slots=True)
class Selected:
    """A cotangent of which only the elements in `mask` took part. A rule may answer with one.

    Unless it is `zeroed`, the others hold anything: along a chain of elementwise operations they
    meet no selected element, so it is enough to clear them at its end.
    """

    cotangent: Any
    mask: Any
    zeroed: bool = False


@dataclass(slots=True)
class Part:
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
    return np.where(mask, values, 0.0)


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


def accumulate(totals: dict[Any, Any], waiting: dict[Any, list[Any]], node: Any, new: Any) -> None:
    """Add to the total of `node`. One with another mask waits, so a run of them is cleared once."""
    old = totals[node]
    if type(old) is not Selected and type(new) is not Selected:
        new = old + new
    elif type(old) is type(new) and old.mask is new.mask:
        new = Selected(old.cotangent + new.cotangent, new.mask, old.zeroed and new.zeroed)
    else:
        waiting.setdefault(node, []).append(old)
    totals[node] = new


def finished(total: Any, waiting: list[Any], wants_mask: bool) -> Any:
    """`total`, which may be None, plus all that waited. An element is selected if it is in any."""
    terms, masks, parts = [], [], []
    for share in waiting if total is None else [*waiting, total]:
        if type(share) is Part:
            parts.append(share)
        elif type(share) is Selected:
            terms.append(cleared(share))
            masks.append(share.mask)
        else:
            terms.append(share)
            wants_mask = False
    if parts:
        scatter, shape, places = parts[0].scatter, parts[0].shape, [part.place for part in parts]
        terms.append(scatter([part.cotangent for part in parts], places, shape))
        if wants_mask:
            masks.append(scatter([part.mask for part in parts], places, shape))
    total = reduce(operator.add, terms)
    return Selected(total, reduce(operator.or_, masks), True) if wants_mask else total


def fitted(share: Any, value: Any, wants_mask: bool) -> Any:
    """A rule's answer, cleared and in the shape and dtype of the input `value`."""
    array = cleared(share)
    if array.shape != value.shape:
        array = unbroadcast(array, value.shape)
    if array.dtype != value.dtype:
        array = array.astype(value.dtype)
    if wants_mask and type(share) is Selected:
        return Selected(array, unbroadcast(share.mask, value.shape, np.any), True)
    return array
