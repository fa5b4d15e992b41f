"""Elementwise functions that are put together from pieces: clips, selections and roundings."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core import Primitive, Selected, Tensor, as_operand, implements
from ..core.labels import labelled
from .activations import horner
from .arguments import (
    along,
    as_dtype,
    as_float,
    as_mask,
    as_real,
    covers,
    in_c_order,
    in_order_of,
    mutable,
    one_axis,
    owned,
)
from .complex_numbers import from_parts, is_complex
from .elementwise import clamp, detach, fused, where
from .families import ELEMENTWISE
from .indexing import getitem, placed, wrapped
from .values import check


def _inside_rule(g: Any, y: Any, x: Any, low: Any, high: Any) -> Selected:
    if (low <= high) is True:  # two numbers
        return Selected(g, (y == x) | (x != x))
    return Selected(g, ~((x < low) | (x > high) | (low > high)))


_clip = fused(
    "clip",
    clamp,
    _inside_rule,
    lambda g, y, x, low, high: Selected(g, np.logical_and(x < low, low <= high)),
    lambda g, y, x, low, high: Selected(g, np.logical_or(x > high, low > high)),
)


@covers(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    if (min is not None or max is not None) and (a_min is not None or a_max is not None):
        raise ValueError("np.clip takes its bounds as a_min and a_max, or as min and max.")
    table, a = a, as_operand(a)
    low, high = a_min if min is None else min, a_max if max is None else max
    if low is None or high is None:
        integer = a.dtype.kind in "iu"
        least, most = (
            (np.iinfo(a.dtype).min, np.iinfo(a.dtype).max) if integer else (-math.inf, math.inf)
        )
        low, high = least if low is None else low, most if high is None else high
    return labelled(_clip(a, low, high), (table, low, high))


@covers(np.select)
def _select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or len(condlist) == 0:
        raise ValueError(
            f"np.select needs one choice for each of at least one condition, but has "
            f"{len(condlist)} conditions and {len(choicelist)} choices."
        )
    operands = [x if type(x) in (int, float) else as_operand(x) for x in (*choicelist, default)]
    result = as_dtype(default, np.result_type(*operands))
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        result = where(as_mask(condition), choice, result)
    return mutable(in_c_order(result))


@covers(np.choose)
def _choose(a: Any, choices: Any, *, mode: str = "raise") -> Any:
    a, count = as_operand(a), len(choices)
    if mode == "raise":
        check((a >= 0) & (a < count), f"np.choose has {count} choices, and none numbered {{}}.", a)
    a = wrapped(a, count, mode)
    return owned(_select([a == number for number in range(count)], list(choices), False))


@implements(np.piecewise)
def _piecewise(x: Any, condlist: Any, funclist: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
    x, conditions = as_operand(x), as_mask(condlist)
    masks = [conditions] if conditions.ndim == x.ndim else list(conditions)
    if len(funclist) == len(masks) + 1:
        masks.append(~np.stack(masks).any(0))
    if len(funclist) != len(masks):
        raise ValueError(f"np.piecewise has {len(masks)} conditions but {len(funclist)} functions.")
    result = np.zeros_like(x if isinstance(x, Tensor) else Tensor(x))
    for mask, piece in zip(masks, funclist, strict=True):
        values = piece(getitem(x, mask), *args, **kwargs) if callable(piece) else piece
        result[mask] = values
    return result


@covers(np.nan_to_num)
def _nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    if not copy and not x._is_scalar:
        x[...] = _nan_to_num(x, True, nan, posinf, neginf)
        return x if x.ndim else x[()]
    if is_complex(x):
        fixed = functools.partial(_nan_to_num, nan=nan, posinf=posinf, neginf=neginf)
        return from_parts(fixed(x.real), fixed(x.imag))
    if x.dtype.kind != "f":
        return x.copy()
    largest = np.finfo(x.dtype).max
    result = where(x == np.inf, largest if posinf is None else posinf, x)
    result = where(x == -np.inf, -largest if neginf is None else neginf, result)
    return as_dtype(where(np.isnan(x), nan, result), x.dtype)


def _sinc_forward(x: Any) -> Any:
    angle = math.pi * np.where(x == 0, np.finfo(x.dtype).eps, x)
    return np.sin(angle) / angle


def _sinc_rule(g: Any, y: Any, x: Any) -> Any:
    """The closed form cancels near 0, so the Taylor series stands in for it there."""
    small = np.abs(x) < 0.1
    near, far = np.where(small, x, 0), np.where(small, 1, x)
    series = near * horner(_SINC_SLOPE, near * near)
    return g * np.where(small, series, (np.cos(math.pi * far) - y) / far)


_SINC_SLOPE = [(-(math.pi**2)) ** k * 2 * k / math.factorial(2 * k + 1) for k in range(6, 0, -1)]
_sinc = fused("sinc", _sinc_forward, _sinc_rule)
covers(np.sinc)(lambda x: _sinc(as_float(x)))


@covers(np.round, np.around)
def _round(a: Any, decimals: int = 0) -> Any:
    if a.dtype.kind not in "fc" and decimals >= 0:
        return a.copy()
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return as_dtype(np.rint(a / scale) * scale, a.dtype)
    return np.rint(a * scale) / scale if decimals else np.rint(a)


@implements(np.modf)
def _modf(x: Any) -> tuple[Any, Any]:
    x = as_float(x)
    finite = where(np.isinf(x), 0, x)
    return finite - np.trunc(finite), np.trunc(x)


_exponent = Primitive("exponent", lambda x: np.frexp(x)[1], family=ELEMENTWISE)
implements(np.frexp)(lambda x: (np.ldexp(x, -_exponent(x)), _exponent(x)))
implements(np.divmod)(lambda a, b: (np.floor_divide(a, b), np.remainder(a, b)))
covers(np.fix)(lambda x: np.trunc(x))
covers(np.isposinf)(lambda x: x == np.inf)
covers(np.isneginf)(lambda x: x == -np.inf)


@covers(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = detach(a), detach(b if type(b) in (int, float) else as_float(b))
    with np.errstate(invalid="ignore"):
        close = ((np.abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@covers(np.unwrap)
def _unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Any:
    p = as_operand(p)
    whole = np.result_type(p, period) if p.dtype.kind in "iu" else None
    p, axis = one_axis(as_real("np.unwrap", p), axis)
    later, earlier = along(axis, slice(1, None)), along(axis, slice(-1))
    step = detach(p[later]) - detach(p[earlier])
    rest = (step + period / 2) % period  # as NumPy rounds, for a step of half a period
    turns = np.rint((step + period / 2 - rest) / period) - ((rest == 0) & (step > 0))
    turns = where(np.abs(step) < (period / 2 if discont is None else discont), 0, turns)
    jumps = placed(as_dtype(-period * np.cumsum(turns, axis), p.dtype), later, p.shape)
    # NumPy's releases differ in the layout.
    corner = np.zeros_like(getattr(p, "_array", p)[(slice(2),) * p.ndim])
    return in_order_of(np.unwrap(corner, axis=axis), as_dtype(p + jumps, whole))
