"""Reductions. Each primitive takes `axis` as a sorted tuple, and `keepdims`."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import Primitive, Selected, Tensor, as_operand, implements
from .arguments import as_axes, as_dtype, as_float, as_mask, covers, owned
from .elementwise import where as select
from .families import ALONG_AXES
from .scans import product_of_others

Axes = tuple[int, ...]


@functools.lru_cache(maxsize=256)
def kept_shape(shape: tuple[int, ...], axis: Axes) -> tuple[int, ...]:
    return tuple([1 if i in axis else n for i, n in enumerate(shape)])


def reduced_shape(shape: tuple[int, ...], axis: Axes, keepdims: bool) -> tuple[int, ...]:
    if keepdims:
        return kept_shape(shape, axis)
    return tuple([n for i, n in enumerate(shape) if i not in axis])


@functools.lru_cache(maxsize=256)
def reduced_size(shape: tuple[int, ...], axis: Axes) -> int:
    return math.prod([shape[i] for i in axis])


def unreduce(reduced: Any, x: Any, axis: Axes) -> Any:
    """Put back the reduced axes of `x`, with length 1, or leave it as it is if it broadcasts."""
    if reduced.ndim in (0, x.ndim) or axis[-1] == len(axis) - 1:
        return reduced
    return reduced.reshape(kept_shape(x.shape, axis))


def as_rows(x: Any, axis: Axes) -> Any:
    """`x` with the reduced axes merged into one, which comes last."""
    if axis == (x.ndim - 1,):
        return x
    order = [i for i in range(x.ndim) if i not in axis] + list(axis)
    shape = (*reduced_shape(x.shape, axis, False), reduced_size(x.shape, axis))
    return x.transpose(order).reshape(shape)


def _spread(g: Any, x: Any, axis: Axes) -> Any:
    g = unreduce(g, x, axis) if g.ndim else g
    return filled(g, x.shape) if x.size < 4096 else np.broadcast_to(g, x.shape)


def filled(values: Any, shape: tuple[int, ...]) -> Any:
    """`values` broadcast to `shape`. Plain ones are copied, which is quicker if they are few."""
    if isinstance(values, Tensor):
        return np.broadcast_to(values, shape)
    copies = np.empty(shape, values.dtype)
    copies[...] = values
    return copies


def _forward(combine: np.ufunc, widest: int, faster: Callable[[Any, int], Any]) -> Any:
    """`combine.reduce`, which is slow on many short rows: those go to `faster(matrix, axis)`."""

    def forward(x: Any, axis: Axes, keepdims: bool) -> Any:
        if type(x) is np.ndarray and x.size > 2048 and 0 < len(axis) < x.ndim:
            leading, trailing = axis[-1] == len(axis) - 1, axis[0] == x.ndim - len(axis)
            width = math.prod(x.shape[len(axis) :] if leading else x.shape[axis[0] :])
            simple = x.dtype.char in "fd" and x.flags.c_contiguous
            if (leading or trailing) and 1 < width <= widest and simple:
                result = faster(x.reshape(-1, width), int(trailing))
                return result.reshape(reduced_shape(x.shape, axis, keepdims))
        return combine.reduce(x, axis, keepdims=keepdims)

    return forward


def _extreme_forward(combine: np.ufunc) -> Any:
    return _forward(combine, 16, lambda matrix, axis: combine.reduce(matrix.T.copy(), 1 - axis))


def _extreme_rule(g: Any, y: Any, x: Any, axis: Axes, keepdims: bool) -> Any:
    g, winners = unreduce(g, x, axis), (x == unreduce(y, x, axis)) | (x != x)
    if type(winners) is not np.ndarray or np.count_nonzero(winners) != y.size:  # ties share
        g = g / reduce_sum(winners.astype(g.dtype), axis=axis, keepdims=True)
    return Selected(_spread(g, x, axis), winners)


def _product_rule(g: Any, y: Any, x: Any, axis: Axes, keepdims: bool) -> Any:
    if x.size == 0:
        return _spread(g, x, axis)
    if type(x) is np.ndarray and (np.isfinite(y) & (np.abs(y) >= np.finfo(y.dtype).tiny)).all():
        return unreduce(y, x, axis) / x * unreduce(g, x, axis)
    if len(axis) == 1:
        return unreduce(g, x, axis) * product_of_others(x, axis[0])
    order = [i for i in range(x.ndim) if i not in axis] + list(axis)
    others = product_of_others(as_rows(x, axis)).reshape([x.shape[i] for i in order])
    return unreduce(g, x, axis) * others.transpose(np.argsort(order).tolist())


def _position(name: str, find: Callable[..., Any]) -> Primitive:
    def forward(x: Any, axis: Axes, keepdims: bool) -> Any:
        return find(as_rows(x, axis), -1).reshape(reduced_shape(x.shape, axis, keepdims))

    return Primitive(name, forward, family=ALONG_AXES)


def mean_of(x: Any, axis: Axes, keepdims: bool) -> Any:
    wide = x.astype(np.float32) if x.dtype.char == "e" else x
    mean = sum_of(wide, axis, keepdims) / reduced_size(x.shape, axis)
    return mean if wide is x else mean.astype(x.dtype)


# These forwards take Tensors too. Rules call them, to spare plain arrays the entry point.
sum_of = _forward(np.add, 128, lambda matrix, axis: np.einsum(matrix, [0, 1], [1 - axis]))
max_of = _extreme_forward(np.maximum)

_reduction = functools.partial(Primitive, family=ALONG_AXES)
reduce_sum = _reduction("sum", sum_of, lambda g, y, x, axis, keepdims: _spread(g, x, axis))
reduce_mean = _reduction(
    "mean",
    mean_of,
    lambda g, y, x, axis, keepdims: _spread(g / max(reduced_size(x.shape, axis), 1), x, axis),
    composite=True,
)
reduce_prod = _reduction("prod", np.multiply.reduce, _product_rule)
reduce_max = _reduction("max", max_of, _extreme_rule)
reduce_min = _reduction("min", _extreme_forward(np.minimum), _extreme_rule)
reduce_any = _reduction("any", np.logical_or.reduce)
reduce_all = _reduction("all", np.logical_and.reduce)
reduce_argmax, reduce_argmin = _position("argmax", np.argmax), _position("argmin", np.argmin)


def masked(a: Any, where: Any, fill: Any) -> Any:
    """`a`, with `fill` in the places that `where` leaves out."""
    return select(np.broadcast_to(as_mask(where), a.shape), a, as_dtype(fill, a.dtype))


def _accumulating(primitive: Primitive, combine: np.ufunc) -> Callable[..., Any]:
    def reduce(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        *,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        a = a if dtype is None and type(a) is Tensor else as_dtype(a, dtype)
        a = a if where is True else masked(a, where, combine.identity)
        result = primitive.__call__(a, axis=as_axes(axis, a.ndim), keepdims=bool(keepdims))
        result = result if initial is None else combine(result, as_dtype(initial, result.dtype))
        return result if dtype is None else as_dtype(result, dtype)

    return reduce


def _selecting(primitive: Primitive) -> Callable[..., Any]:
    def reduce(
        a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Any:
        a = as_operand(a)
        axes = as_axes(axis, a.ndim)
        if initial is None:
            if where is not True:
                raise ValueError(f"{primitive.name} with where= needs initial= as well.")
            return primitive(a, axis=axes, keepdims=bool(keepdims))
        rows = as_rows(a if where is True else masked(a, where, initial), axes)
        start = np.broadcast_to(as_dtype(initial, a.dtype), (*rows.shape[:-1], 1))
        result = reduce(np.concatenate([rows, start], -1), -1)
        return owned(result.reshape(reduced_shape(a.shape, axes, keepdims)))

    return reduce


def _logical(primitive: Primitive, identity: bool) -> Callable[..., Any]:
    def reduce(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
        a = as_mask(a) if where is True else masked(as_mask(a), where, identity)
        return primitive(a, axis=as_axes(axis, a.ndim), keepdims=bool(keepdims))

    return reduce


def _locating(primitive: Primitive) -> Callable[..., Any]:
    def reduce(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
        if isinstance(axis, tuple):
            raise TypeError(f"{primitive.name} takes one axis or None, not axis={axis}.")
        return primitive(a, axis=as_axes(axis, a.ndim), keepdims=bool(keepdims))

    return reduce


total = covers(np.sum)(_accumulating(reduce_sum, np.add))
product = covers(np.prod)(_accumulating(reduce_prod, np.multiply))
largest = covers(np.max, np.amax)(_selecting(reduce_max))
smallest = covers(np.min, np.amin)(_selecting(reduce_min))
_any = covers(np.any)(_logical(reduce_any, False))
_all = covers(np.all)(_logical(reduce_all, True))
covers(np.argmax)(_locating(reduce_argmax))
covers(np.argmin)(_locating(reduce_argmin))


def reduces(combine: np.ufunc, function: Callable[..., Any]) -> None:
    """Make `function` the `reduce` method of a ufunc, whose default axis is 0."""

    def reduce(array: Any, axis: Any = 0, dtype: Any = None, **keywords: Any) -> Any:
        result = function(as_dtype(array, dtype), axis, **keywords)
        return as_dtype(result, dtype)

    implements(combine.reduce)(reduce)


reduces(np.add, total)
reduces(np.multiply, product)
reduces(np.maximum, largest)
reduces(np.minimum, smallest)
reduces(np.logical_or, _any)
reduces(np.logical_and, _all)


def count(mask: Any, a: Any, axis: Any, keepdims: bool) -> Any:
    """How many elements of `a` the mask selects, in the dtype of `a`."""
    return total(np.broadcast_to(as_mask(mask), a.shape), axis, keepdims=keepdims).astype(a.dtype)


@covers(np.mean)
def mean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Any:
    a = as_float(a if dtype is None else as_dtype(a, dtype))
    if where is True:
        result = reduce_mean(a, axis=as_axes(axis, a.ndim), keepdims=bool(keepdims))
    else:
        result = total(a, axis, keepdims=keepdims, where=where) / count(where, a, axis, keepdims)
    return result if dtype is None else as_dtype(result, dtype)


@covers(np.ptp)
def _ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return largest(a, axis, keepdims=keepdims) - smallest(a, axis, keepdims=keepdims)


@covers(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return total(as_mask(a), axis, keepdims=keepdims)
