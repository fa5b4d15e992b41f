"""Running sums, products and extremes. Each primitive takes one `axis`, which is not negative."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import Family, Primitive, Selected, as_operand, implements, masks
from ..core.cotangents import cleared
from .arguments import along, as_dtype, covers, one_axis
from .families import batch_along_axes
from .indexing import replaced


def scan(combine: Callable[[Any, Any], Any], x: Any, axis: int) -> Any:
    """The running results of an associative `combine`, in O(n) work and O(log n) operations."""

    def every_other(start: int, stop: int | None = None) -> tuple[Any, ...]:
        return along(axis, slice(start, stop, 2))

    length = x.shape[axis]
    if length < 2:
        return x.copy()
    odd = scan(combine, combine(x[every_other(0, -1)], x[every_other(1)]), axis)
    even = combine(odd[along(axis, slice((length - 1) // 2))], x[every_other(2)])
    return replaced(replaced(x, every_other(1), odd), every_other(2), even)


def _reverse(x: Any, axis: int) -> Any:
    return x[along(axis, slice(None, None, -1))]


def _shifted(x: Any, axis: int, first: int) -> Any:
    """Each element one place later along `axis`, after a new first one."""
    head = np.full_like(x[along(axis, slice(1))], first)
    return np.concatenate([head, x[along(axis, slice(-1))]], axis)


def _sum_from_end(g: Any, axis: int) -> Any:
    return _reverse(running_sum(_reverse(g, axis), axis=axis), axis)


def product_of_others(x: Any, axis: int = -1) -> Any:
    """For each element, the product of the rest along `axis`, with no division."""
    axis %= x.ndim
    before = running_product(_shifted(x, axis, 1), axis=axis)
    after = running_product(_shifted(_reverse(x, axis), axis, 1), axis=axis)
    return before * _reverse(after, axis)


def _compose(first: Any, second: Any) -> Any:
    """Two maps s -> scale * s + offset as one. The last axis holds scale and offset."""
    return first * second[..., :1] + np.where([False, True], second, 0)


def _running_product_rule(g: Any, y: Any, x: Any, axis: int) -> Any:
    limits = np.finfo(x.dtype)
    if type(x) is np.ndarray and np.all(
        (np.abs(y) >= limits.tiny**0.5) & (np.abs(y) < limits.max**0.5)
    ):
        return _sum_from_end(g * y, axis) / x
    # With no division, so right at zeros to any order: s[i] = g[i] + x[i + 1] * s[i + 1].
    maps = np.stack([_shifted(_reverse(x, axis), axis, 0), _reverse(g, axis)], -1)
    return _shifted(y, axis, 1) * _reverse(scan(_compose, maps, axis)[..., 1], axis)


@masks.quietly
def _running_masks(rules: Any, g: Selected, y: Any, inputs: Any, wanted: Any, params: Any) -> Any:
    """What comes after the last selected result took no part, and may hold anything."""
    if g.reach is None:
        return rules(cleared(g), y, inputs, wanted, params)
    used = _sum_from_end(masks.spread(g.reach, y.shape), params["axis"]) > 0
    y, x = np.where(used, y, 1), np.where(used, inputs[0], 1)
    return [masks.restricted(rules(cleared(g), y, [x], wanted, params)[0], used)]


_RUNNING = Family(batch_along_axes, _running_masks)
running_sum: Primitive = Primitive(
    "cumsum", np.add.accumulate, lambda g, y, x, axis: _sum_from_end(g, axis), family=_RUNNING
)
running_product: Primitive = Primitive(
    "cumprod", np.multiply.accumulate, _running_product_rule, family=_RUNNING
)


def _register(primitive: Primitive, combine: np.ufunc, usual: Any, nan: Any, standard: Any) -> None:
    @covers(usual)
    def accumulate(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
        a, axis = one_axis(as_dtype(a, dtype), axis)
        return as_dtype(primitive(a, axis=axis), dtype)

    @covers(nan)
    def skipping_nan(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
        return accumulate(np.where(np.isnan(a), a.dtype.type(combine.identity), a), axis, dtype)

    @covers(standard)
    def with_start(
        x: Any, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
    ) -> Any:
        if axis is None and x.ndim > 1:
            raise ValueError(f"np.{standard.__name__} needs an axis for shape {x.shape}.")
        x, axis = one_axis(x, axis)
        if include_initial:
            start = np.full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), combine.identity, x.dtype)
            x = np.concatenate([start, x], axis)
        return accumulate(x, axis, dtype)

    implements(combine.accumulate)(lambda array, axis=0, dtype=None: accumulate(array, axis, dtype))


_register(running_sum, np.add, np.cumsum, np.nancumsum, np.cumulative_sum)
_register(running_product, np.multiply, np.cumprod, np.nancumprod, np.cumulative_prod)


def _register_scan(combine: np.ufunc, step: Callable[[Any, Any], Any]) -> None:
    @implements(combine.accumulate)
    def accumulate(array: Any, axis: int = 0, dtype: Any = None) -> Any:
        array = as_operand(array)
        dtype = dtype or combine.resolve_dtypes((array.dtype, array.dtype, None))[-1]
        return scan(step, *one_axis(as_dtype(array, dtype), axis))


# Of equal values, the first takes the gradient.
_register_scan(np.maximum, lambda a, b: np.where((a >= b) | (a != a), a, b))
_register_scan(np.minimum, lambda a, b: np.where((a <= b) | (a != a), a, b))
for _combine in (np.logaddexp, np.logical_or, np.logical_and):
    _register_scan(_combine, _combine)
