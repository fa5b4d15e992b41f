"""Arrays built around others: padding, triangles, diagonals and grids."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..core import as_operand
from ..core.views import viewing
from .arguments import (
    along,
    as_double,
    as_dtype,
    covers,
    in_order_of,
    mutable,
    owned,
    require_option,
)
from .elementwise import where
from .indexing import placed, take
from .joining import join
from .matrices import triangle
from .shapes import broadcast_arrays
from .values import check

_STATISTICS: dict[str, Any] = {
    "maximum": np.max,
    "minimum": np.min,
    "mean": np.mean,
    "median": np.median,
}
_COPYING = ("edge", "reflect", "symmetric", "wrap")
_KEYWORDS = {
    "constant": "constant_values",
    "linear_ramp": "end_values",
    "reflect": "reflect_type",
    "symmetric": "reflect_type",
    **dict.fromkeys(_STATISTICS, "stat_length"),
}


@covers(np.pad)
def _pad(array: Any, pad_width: Any, mode: str = "constant", **kwargs: Any) -> Any:
    return mutable(in_order_of(array, _padded(array, pad_width, mode, kwargs)))


def _padded(array: Any, pad_width: Any, mode: str, kwargs: dict[str, Any]) -> Any:
    require_option("pad", "mode", mode, "constant", "linear_ramp", *_COPYING, *_STATISTICS)
    setting = kwargs.pop(_KEYWORDS.get(mode, ""), None)
    if kwargs:
        raise ValueError(f"np.pad with mode={mode!r} does not take {', '.join(kwargs)}.")
    if isinstance(pad_width, dict):
        axes = dict(
            zip(normalize_axis_tuple(list(pad_width), array.ndim), pad_width.values(), strict=True)
        )
        pad_width = [np.broadcast_to(axes.get(axis, 0), 2) for axis in range(array.ndim)]
    widths = np.broadcast_to(np.asarray(pad_width), (array.ndim, 2))
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise ValueError(f"pad_width must hold integers that are not negative, not {pad_width}.")
    if array.ndim == 0 or (mode == "constant" and setting is None):
        pairs = list(zip(widths.tolist(), array.shape, strict=True))
        inside = tuple([slice(before, before + n) for (before, _), n in pairs])
        return placed(array, inside, tuple([sum(width) + n for width, n in pairs]))
    if mode in _COPYING:
        require_option("pad", "reflect_type", setting, None, "even")
    elif setting is not None:
        setting = np.broadcast_to(as_operand(setting), widths.shape)
    for axis, width in enumerate(widths.tolist()):
        sides = [
            _border(
                array,
                axis,
                side,
                width,
                mode,
                None if mode in _COPYING or setting is None else setting[axis, side],
            )
            for side in (0, 1)
        ]
        array = join([sides[0], array, sides[1]], axis)
    return array


def _border(array: Any, axis: int, side: int, width: list[int], mode: Any, setting: Any) -> Any:
    """The padding before `array` along `axis` for side 0, and after it for side 1."""
    length = array.shape[axis]
    if mode in _COPYING:
        positions = np.pad(np.arange(length), width, mode)
        return take(array, positions[width[0] + length :] if side else positions[: width[0]], axis)
    if mode == "linear_ramp":
        end, edge = (
            as_dtype(0 if setting is None else setting, array.dtype),
            array[along(axis, -side)],
        )
        ramp = _linspace(end, edge, width[side], False, dtype=array.dtype, axis=axis)
        return np.flip(ramp, axis) if side else ramp
    if mode in _STATISTICS:
        span = length if setting is None else min(int(setting), length)
        near = array[along(axis, slice(length - span, None) if side else slice(span))]
        setting = _STATISTICS[mode](near, axis, keepdims=True)
        setting = setting if array.dtype.kind in "fc" else np.rint(setting)
    shape = (*array.shape[:axis], width[side], *array.shape[axis + 1 :])
    return np.broadcast_to(as_dtype(setting, array.dtype), shape)


@covers(np.tril)
def _tril(m: Any, k: int = 0) -> Any:
    return where(_below(m, k), m, np.zeros((), m.dtype))


@covers(np.triu)
def _triu(m: Any, k: int = 0) -> Any:
    return where(_below(m, k - 1), np.zeros((), m.dtype), m)


def _below(m: Any, k: int) -> Any:
    sides = m.shape[-2:]
    return triangle(sides[0], sides[-1], operator.index(k))


def _diagonal_of_flat(rows: int, columns: int, offset: int) -> slice:
    row, column = max(-offset, 0), max(offset, 0)
    start, length = row * columns + column, max(min(rows - row, columns - column), 0)
    return slice(start, start + length * (columns + 1), columns + 1)


@covers(np.diagonal)
def _diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return viewing(a, _read_diagonal, False, offset=offset, axis1=axis1, axis2=axis2)


def _read_diagonal(a: Any, offset: int, axis1: int, axis2: int) -> Any:
    if type(a) is np.ndarray:
        return a.diagonal(offset, axis1, axis2)
    last = normalize_axis_tuple((axis1, axis2), a.ndim) == (a.ndim - 2, a.ndim - 1)
    matrices = a if last else np.moveaxis(a, (axis1, axis2), (-2, -1))
    *stack, rows, columns = matrices.shape
    result = matrices.reshape((*stack, rows * columns))[
        ..., _diagonal_of_flat(rows, columns, offset)
    ]
    if not stack:
        return result
    return in_order_of(np.empty_like(a._array.diagonal(offset, axis1, axis2)), result)


@covers(np.trace)
def _trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return _diagonal(a, offset, axis1, axis2).sum(-1, dtype)


@covers(np.diagflat)
def _diagflat(v: Any, k: int = 0) -> Any:
    side = v.size + abs(k)
    flat = placed(v.ravel(), _diagonal_of_flat(side, side, k), (side * side,))
    return owned(flat.reshape(side, side))


@covers(np.diag)
def _diag(v: Any, k: int = 0) -> Any:
    if v.ndim not in (1, 2):
        raise ValueError(f"np.diag takes a vector or a matrix, not shape {v.shape}.")
    return _diagflat(v, k) if v.ndim == 1 else _diagonal(v, k)


@covers(np.vander)
def _vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    if x.ndim != 1:
        raise ValueError(f"np.vander takes a vector, not shape {x.shape}.")
    powers = np.arange(len(x) if N is None else N)
    return x[:, None] ** (powers if increasing else powers[::-1])


def _ends(*ends: Any) -> list[Any]:
    """The ends of a range, in one floating dtype."""
    operands = [end if type(end) in (int, float) else as_operand(end) for end in ends]
    return [as_dtype(end, np.result_type(*operands, 1.0)) for end in operands]


@covers(np.linspace)
def _linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    start, stop = _ends(start, stop)
    span, steps = stop - start, num - 1 if endpoint else num
    fractions = np.linspace(0, 1, num, endpoint, dtype=span.dtype).reshape(num, *[1] * span.ndim)
    points = where(fractions == 1, stop, start + fractions * span)
    if dtype is not None and np.dtype(dtype).kind not in "fc":
        points = np.floor(points)
    points = owned(np.moveaxis(as_dtype(points, dtype), 0, axis))
    return (points, span / steps if steps > 0 else np.nan) if retstep else points


@covers(np.logspace)
def _logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    start, stop, base = broadcast_arrays(*_ends(start, stop, base))
    powers = base ** _linspace(start, stop, num, endpoint)
    return owned(np.moveaxis(as_dtype(powers, dtype), 0, axis))


@covers(np.geomspace)
def _geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Any:
    start, stop = as_double(start), as_double(stop)
    check((start != 0) & (stop != 0), "np.geomspace cannot start or stop at 0.")
    sign = np.sign(start)
    points = sign * _logspace(np.log10(start / sign), np.log10(stop / sign), num, endpoint)
    points = where(np.arange(num).reshape(num, *[1] * (points.ndim - 1)) == 0, start, points)
    return owned(np.moveaxis(as_dtype(points, dtype), 0, axis))


@covers(np.meshgrid)
def _meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    require_option("meshgrid", "indexing", indexing, "xy", "ij")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    grids = tuple(
        x.reshape([x.size if i == axis else 1 for i in range(len(xi))])
        for x, axis in zip(map(as_operand, xi), axes, strict=True)
    )
    grids = grids if sparse else broadcast_arrays(*grids)
    return tuple(grid.copy() for grid in grids) if copy else grids
