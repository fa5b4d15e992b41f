"""Reductions. Each primitive takes `axis` as a sorted tuple, and `keepdims`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..core import Primitive, as_operand, implements
from .elementwise import keep


def as_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    return tuple(range(ndim)) if axis is None else tuple(sorted(normalize_axis_tuple(axis, ndim)))


def unreduce(reduced: Any, x: Any, axis: tuple[int, ...]) -> Any:
    """Put back the reduced axes of `x`, with length 1."""
    return reduced.reshape(tuple([1 if i in axis else n for i, n in enumerate(x.shape)]))


def reduction(name: str, combine: np.ufunc, rule: Callable[..., Any] | None = None) -> Primitive:
    return Primitive(name, combine.reduce, rule)


def _sum_rule(g: Any, y: Any, x: Any, axis: tuple[int, ...], keepdims: bool) -> Any:
    return np.broadcast_to(unreduce(g, x, axis), x.shape)


def _extreme_rule(g: Any, y: Any, x: Any, axis: tuple[int, ...], keepdims: bool) -> Any:
    winners = (x == unreduce(y, x, axis)) | (x != x)
    ties = winners.sum(axis, keepdims=True).astype(g.dtype)
    return keep(np.broadcast_to(unreduce(g, x, axis) / ties, x.shape), winners)


reduce_sum = reduction("sum", np.add, _sum_rule)
reduce_max = reduction("max", np.maximum, _extreme_rule)
reduce_min = reduction("min", np.minimum, _extreme_rule)
reduce_any = reduction("any", np.logical_or)
reduce_all = reduction("all", np.logical_and)


def _public(primitive: Primitive) -> Callable[..., Any]:
    def reduce(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        return primitive(a, axis=as_axes(axis, a.ndim), keepdims=bool(keepdims))

    return reduce


implements(np.max, np.amax)(_public(reduce_max))
implements(np.min, np.amin)(_public(reduce_min))
implements(np.any)(_public(reduce_any))
implements(np.all)(_public(reduce_all))


@implements(np.sum)
def _sum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    a = a if dtype is None else a.astype(dtype)
    total = reduce_sum(a, axis=as_axes(axis, a.ndim), keepdims=bool(keepdims))
    return total if dtype is None else total.astype(dtype)


@implements(np.mean)
def _mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    a = as_operand(a)
    if dtype is None and a.dtype.kind != "f":
        dtype = np.float64
    count = math.prod([a.shape[i] for i in as_axes(axis, a.ndim)])
    return _sum(a, axis, dtype, keepdims=keepdims) / count
