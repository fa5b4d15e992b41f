"""Differences, integrals, interpolation, polynomials and convolution."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..core import Primitive, as_operand, astensor, implements
from ..core.cotangents import conjugated
from .arguments import along, as_double, as_dtype, as_float, as_real, in_order_of, owned
from .families import COMPOSED, MATRICES, bilinear
from .indexing import getitem
from .matrices import possibly
from .values import check


def _cut(x: Any, axis: int, start: int | None, stop: int | None) -> Any:
    return x[along(axis, slice(start, stop))]


def _difference_rule(g: Any, y: Any, x: Any, axis: int) -> Any:
    if y.shape[axis] == 0:
        return np.zeros(x.shape, x.dtype)
    inside = _cut(g, axis, None, -1) - _cut(g, axis, 1, None)
    return np.concatenate([-_cut(g, axis, None, 1), inside, _cut(g, axis, -1, None)], axis)


def _difference_forward(x: Any, axis: int) -> Any:
    later, earlier = _cut(x, axis, 1, None), _cut(x, axis, None, -1)
    return later != earlier if x.dtype == bool else later - earlier


_difference = Primitive(
    "difference", _difference_forward, _difference_rule, family=COMPOSED, composite=True
)


@implements(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if n < 0:
        raise ValueError(f"diff needs an order n of 0 or more, not {n}.")
    if n == 0:
        return a
    a = as_operand(a)
    axis = normalize_axis_index(axis, a.ndim)
    if prepend is not None or append is not None:
        edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        parts = [as_operand(part) for part in (prepend, a, append) if part is not None]
        a = np.concatenate([x if x.ndim else np.broadcast_to(x, edge) for x in parts], axis)
    for _ in range(n):
        a = _difference(a, axis=axis)
    return a


@implements(np.ediff1d)
def _ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    steps = _difference(as_operand(ary).ravel(), axis=0)
    parts = [as_operand(part).ravel() for part in (to_begin, steps, to_end) if part is not None]
    if not all(np.can_cast(part.dtype, steps.dtype, "same_kind") for part in parts):
        raise TypeError(f"ediff1d needs to_begin and to_end that fit the array's {steps.dtype}.")
    return np.concatenate([part.astype(steps.dtype) for part in parts])


def _central_forward(f: Any, axis: int) -> Any:
    first = _cut(f, axis, 1, 2) - _cut(f, axis, None, 1)
    last = _cut(f, axis, -1, None) - _cut(f, axis, -2, -1)
    inside = (_cut(f, axis, 2, None) - _cut(f, axis, None, -2)) * 0.5
    return np.concatenate([first, inside, last], axis)


def _central_rule(g: Any, y: Any, f: Any, axis: int) -> Any:
    first, last = _cut(g, axis, None, 1), _cut(g, axis, -1, None)
    halves = np.concatenate([-first, first, _cut(g, axis, 1, -1) * 0.5, last, -last], axis)
    return _cut(halves, axis, None, -2) - _cut(halves, axis, 2, None)


_central = Primitive(
    "central_difference", _central_forward, _central_rule, family=COMPOSED, composite=True
)


def _slopes(f: Any, spacing: Any, axis: int, edge_order: int) -> Any:
    """The slope, at each point, of the parabola through it and its neighbours."""
    n = f.shape[axis]
    if n <= edge_order:
        raise ValueError(
            f"gradient with edge_order={edge_order} needs {edge_order + 1} or more points, but "
            f"axis {axis} has {n}."
        )
    if spacing is None or np.ndim(spacing) == 0:
        slopes = _central(f, axis=axis) if spacing is None else _central(f, axis=axis) / spacing
        if edge_order == 1:
            return slopes
        chords, inside = slopes, _cut(slopes, axis, 1, -1)
    else:
        spacing = as_float(spacing)
        if spacing.shape != (n,):
            raise ValueError(
                f"gradient needs one spacing or {n} coordinates for axis {axis}, not shape "
                f"{spacing.shape}."
            )
        runs = _difference(spacing, axis=0).reshape((n - 1, *[1] * (f.ndim - axis - 1)))
        chords, weight = _difference(f, axis=axis) / runs, runs[1:] / (runs[:-1] + runs[1:])
        inside = weight * _cut(chords, axis, None, -1) + (1 - weight) * _cut(chords, axis, 1, None)
        # With even steps a point has no weight in its own slope, and NumPy does not read it.
        skipped = ~np.isfinite(_cut(f, axis, 1, -1)) & (runs == runs[:1]).all()
        if possibly(skipped):
            across = _cut(f, axis, 2, None) - _cut(f, axis, None, -2)
            inside = np.where(skipped, across / (runs[:-1] + runs[1:]), inside)
    first, last = _cut(chords, axis, None, 1), _cut(chords, axis, -1, None)
    if edge_order == 2:  # a parabola's chord has the mean of the slopes at its ends
        first = 2 * first - _cut(inside, axis, None, 1)
        last = 2 * last - _cut(inside, axis, -1, None)
    return np.concatenate([first, inside, last], axis)


@implements(np.gradient)
def _gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = as_float(f)
    axes = range(f.ndim) if axis is None else normalize_axis_tuple(axis, f.ndim)
    if edge_order not in (1, 2):
        raise ValueError(f"gradient takes an edge_order of 1 or 2, not {edge_order}.")
    if len(spacings) <= 1 and not any(map(np.ndim, spacings)):
        spacings = (spacings or (None,)) * len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"gradient got {len(spacings)} spacings for {len(axes)} axes.")
    results = [
        in_order_of(f, as_dtype(_slopes(f, h, i, edge_order), f.dtype))
        for h, i in zip(spacings, axes, strict=True)
    ]
    return results[0] if len(results) == 1 else tuple(results)


@implements(np.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = as_operand(y)
    if x is not None:
        x = as_operand(x)
        dx = _diff(x, axis=axis if x.ndim > 1 else 0)
    axis = normalize_axis_index(axis, y.ndim)
    if x is not None and x.ndim == 1:
        dx = dx.reshape((dx.size, *[1] * (y.ndim - axis - 1)))
    return (dx * (_cut(y, axis, 1, None) + _cut(y, axis, None, -1)) / 2.0).sum(axis - y.ndim)


def _between(first: Any, last: Any, fraction: Any) -> Any:
    finite = np.isfinite(first) & np.isfinite(last)
    if not possibly(~finite):
        return first + fraction * (last - first)
    start = np.where(finite, first, 0)
    line = start + fraction * (np.where(finite, last, 0) - start)
    # An end that is infinite or NaN decides its whole segment, except for the other knot.
    ends = np.where(fraction == 1, 0, first) + np.where(fraction == 0, 0, last)
    return np.where(finite, line, ends)


@implements(np.interp)
def _interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    """At a knot, the slope is that of the segment to its right, or of the last segment."""
    x, xp, fp = map(as_double, (as_real("np.interp", x), as_real("np.interp", xp), fp))
    if xp.ndim != 1 or xp.shape != fp.shape or xp.size == 0:
        raise ValueError(
            f"interp needs xp and fp of one shape (n,), with n > 0, not {xp.shape} and {fp.shape}."
        )
    if period is not None:
        check(period != 0, "interp needs a period other than 0.")
        period, left, right = abs(period), None, None
        x, xp = x % period, xp % period
        order = np.argsort(xp)
        xp, fp = getitem(xp, order), getitem(fp, order)
        xp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = np.concatenate([fp[-1:], fp, fp[:1]])

    below, above = x < xp[0], x > xp[-1]
    start = np.searchsorted(xp[1:-1], x, side="right")
    stop = np.minimum(start + 1, xp.size - 1)
    x0, f0, f1 = getitem(xp, start), getitem(fp, start), getitem(fp, stop)
    run = getitem(xp, stop) - x0
    # A segment with no length is met only at the last knot, or outside. One from -inf is level.
    level = (run == 0) | (x0 == -np.inf)
    x, x0 = (np.where(below | above | (level & (x == x)), 0, end) for end in (x, x0))
    inside = _between(np.where(level, f1, f0), f1, (x - x0) / np.where(level, np.inf, run))
    outside = np.where(below, fp[0] if left is None else left, fp[-1] if right is None else right)
    return owned(np.where(below | above, outside, inside))


@implements(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    p, x = as_operand(p), as_operand(x)
    value = np.zeros(x.shape, x.dtype) if len(p) else astensor(np.zeros(x.shape, x.dtype))
    for coefficient in p:
        value = value * x + coefficient
    return in_order_of(x, value)


def _window(a: Any, v: Any, start: int, length: int) -> Any:
    """`np.convolve(a, v)[start : start + length]`, without computing much beyond that."""
    a, v = (a, v) if len(a) >= len(v) else (v, a)
    if length >= len(a):
        return np.convolve(a, v)[start : start + length]
    first, stop = start - len(v) + 1, start + length
    if first < 0 or stop > len(a):
        a, first, stop = np.pad(a, len(v) - 1), start, stop + len(v) - 1
    return np.convolve(a[first:stop], v, "valid")


def _convolve_forward(a: Any, v: Any, start: int, length: int) -> Any:
    if a.ndim == 2 == v.ndim:
        return _window(a[0], v[0], start, length)[None]
    stack = np.broadcast_shapes(a.shape[:-1], v.shape[:-1])
    a, v = (np.broadcast_to(x, (*stack, x.shape[-1])) for x in (a, v))
    result = np.empty((*stack, length), np.result_type(a, v))
    for item in np.ndindex(stack):
        result[item] = _window(a[item], v[item], start, length)
    return result


def _convolve_rule(g: Any, mine: Any, other: Any, start: int) -> Any:
    return convolve(g, other[..., ::-1], start=other.shape[-1] - 1 - start, length=mine.shape[-1])


def _made_from(marked: Any, position: int, inputs: Any, **params: Any) -> Any:
    other = np.ones(inputs[1 - position].shape)
    return convolve(marked.astype(float), other, **params) > 0


def _feeding(reach: Any, position: int, y: Any, inputs: Any, start: int, length: int) -> Any:
    weights, other = np.broadcast_to(reach, y.shape).astype(float), inputs[1 - position]
    return _convolve_rule(weights, inputs[position], np.ones(other.shape), start) > 0


# On stacks of single rows, like the other matrix primitives.
convolve: Primitive = Primitive(
    "convolve",
    _convolve_forward,
    lambda g, y, a, v, start, length: _convolve_rule(g, a, v, start),
    lambda g, y, a, v, start, length: _convolve_rule(g, v, a, start),
    family=MATRICES._replace(masks=bilinear(_made_from, _feeding)),
)


def _slide(name: str, a: Any, v: Any, mode: str) -> Any:
    a, v = as_operand(a), as_operand(v)
    if a.ndim > 1 or v.ndim > 1 or a.size == 0 or v.size == 0:
        raise ValueError(f"{name} needs two non-empty vectors, not shapes {a.shape} and {v.shape}.")
    short, long = sorted((a.size, v.size))
    # Of two possible centres, NumPy takes the later one when it has to swap a correlation.
    centre = short // 2 if name == "correlate" and a.size < v.size else (short - 1) // 2
    windows = {
        "full": (0, long + short - 1),
        "same": (centre, long),
        "valid": (short - 1, long - short + 1),
    }
    if mode not in windows:
        raise ValueError(f"{name} takes the mode 'full', 'same' or 'valid', not {mode!r}.")
    start, length = windows[mode]
    a, v = a.reshape((1, a.size)), v.reshape((1, v.size))
    v = conjugated(v[:, ::-1]) if name == "correlate" else v
    return owned(convolve(a, v, start=start, length=length).reshape((length,)))


implements(np.convolve)(lambda a, v, mode="full": _slide("convolve", a, v, mode))
implements(np.correlate)(lambda a, v, mode="valid": _slide("correlate", a, v, mode))
