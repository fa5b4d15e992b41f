"""Part of `decompose`: brings running totals, sorts and linear algebra to a few routines.

A routine makes a matrix from each matrix of a dense stack. The rest, such as a determinant from
pivots, is ordinary arithmetic. Where NumPy might raise, a check fails, and NumPy gets to decide.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from .....core import Primitive
from .....ops import determinants, linalg, numerical, scans, sorting
from .....ops.indexing import gather, scatter_add, windows
from .....ops.indices import ARRAY
from .....ops.reductions import reduce_max, reduce_prod, reduce_sum
from .....ops.shapes import concatenate
from ....program.operations import DType, Value
from ....program.vocabulary import sort
from ... import borrowed
from .lowering import Lowering

_LARGEST_MATRIX = 128  # rows; on a larger one, LAPACK gains more than leaving native code loses
_WIDE = 24  # with so many rows and right sides, those are solved for in registers
_FEW_TAPS = 32  # of a convolution that is written out term by term
_TABLE_PER_KEY = 64  # elements of a table that is searched
_DOUBLE = np.dtype(np.float64)  # in which NumPy factorises, whatever the dtype
_ROUNDING = 4 * np.finfo(_DOUBLE).eps

routine = Primitive("routine", np.empty_like)  # its `name` says which; NumPy never runs it


def has_routine(value: Value) -> bool:
    """Whether an operation among `ROUTINES` is to be native."""
    if value.primitive is sorting.order:
        return bool(borrowed.argsort(value.args[0].dtype, value.params["stable"]))
    if value.primitive is sort:
        return bool(borrowed.sort(value.dtype))
    if value.primitive is sorting.insertion:  # checking a table's order must not be most of it
        table, keys = value.args
        return table.size <= _TABLE_PER_KEY * (keys.size + _TABLE_PER_KEY)
    if value.primitive is numerical.convolve:
        return value.dtype.kind == "f"
    if value.primitive in (scans.running_sum, scans.running_product):
        return True
    if value.primitive is determinants._cofactors:  # any further arguments ask for its derivatives
        return len(value.args) == 2 and value.shape[-1] <= _LARGEST_MATRIX
    return value.args[0].shape[-1] <= _LARGEST_MATRIX


def _routine(build: Lowering, name: str, stack: Value, dtype: DType | None = None) -> Value:
    return build.make(routine, [build.dense(stack)], stack.shape, dtype or stack.dtype, name=name)


def _running(name: str) -> Callable[[Lowering, Value], Value]:
    def lower(build: Lowering, value: Value) -> Value:
        shape, axis = value.shape, value.params["axis"]
        columns = build.reshape(
            build.cast(value.args[0], value.dtype),
            (math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])),
        )
        return build.reshape(_routine(build, name, columns), shape)

    return lower


def _along_axis(build: Lowering, name: str, value: Value) -> Value:
    """From a routine that takes matrices of one row."""
    axis = value.params["axis"]
    rows = build.swap_axes(value.args[0], axis, -1)
    stack = build.reshape(rows, (*rows.shape[:-1], 1, rows.shape[-1]))
    result = _routine(build, name, stack, value.dtype)
    return build.swap_axes(build.reshape(result, rows.shape), axis, -1)


def _argsort(build: Lowering, value: Value) -> Value:
    order = _along_axis(build, "stable argsort" if value.params["stable"] else "argsort", value)
    # The routine says with a first index of -1 that it found no memory.
    first = build.subscript(order, (*[slice(None)] * value.params["axis"], slice(1)))
    build.check(build.apply(np.greater_equal, first, build.number(0, value.dtype)))
    return order


def _searchsorted(build: Lowering, value: Value) -> Value:
    """Bisection, for all the keys at once. NumPy gets a table that is out of order, or has NaN."""
    dtype = np.result_type(*[x.dtype for x in value.args])
    table, keys = (build.cast(x, dtype) for x in value.args)
    cuts = (slice(-1), slice(1, None)) if table.size > 1 else (slice(None), slice(None))
    build.check(build.apply(np.less_equal, *[build.subscript(table, (cut,)) for cut in cuts]))
    stays = np.less_equal if value.params["side"] == "left" else np.less
    start, left = build.number(0, value.dtype), table.size + 1  # the places that remain
    while left > 1:
        half = left // 2
        rest = build.subscript(table, (slice(half - 1, None),))
        entry = build.make(gather, [rest, start], start.shape, dtype, template=(ARRAY,))
        later = build.apply(np.add, start, build.number(half, value.dtype))
        start, left = build.where(build.apply(stays, keys, entry), start, later), left - half
    return start


def _convolve(build: Lowering, value: Value) -> Value:
    """Each window of the longer row, with zeros beyond its ends, times the shorter one reversed."""
    short, long = sorted(
        [build.cast(x, value.dtype) for x in value.args], key=lambda x: x.shape[-1]
    )
    start, length, taps = value.params["start"], value.params["length"], short.shape[-1]
    size, last = long.shape[-1], len(long.shape) - 1
    before, after = max(0, taps - 1 - start), max(0, start + length - size)
    if before or after:  # where NumPy has no term, 0 * inf would make a NaN
        build.check(build.apply(np.isfinite, short))
        shape = (*long.shape[:-1], before + size + after)
        place = (..., slice(before, before + size))
        long = build.make(scatter_add, [long], shape, value.dtype, templates=(place,), shape=shape)
    first = start + before - (taps - 1)
    long = build.subscript(long, (..., slice(first, first + length + taps - 1)))
    weights = build.subscript(short, (..., slice(None, None, -1)))
    if taps <= min(_FEW_TAPS, length):  # one map, which fuses onwards
        terms = [
            build.apply(
                np.multiply,
                build.subscript(long, (..., slice(k, k + length))),
                build.subscript(weights, (..., slice(k, k + 1))),
            )
            for k in range(taps)
        ]
        return functools.reduce(functools.partial(build.apply, np.add), terms)
    weights = build.dense(build.subscript(weights, (..., None, slice(None))))
    shape = (*long.shape[:-1], length, taps)
    rows = build.make(windows, [long], shape, value.dtype, axis=last, length=taps)
    return _along_rows(build, reduce_sum, build.apply(np.multiply, rows, weights))


def _diagonal(build: Lowering, matrices: Value) -> Value:
    """Of shape (..., 1, n), for matrices of n rows and at least as many columns."""
    *stack, rows, columns = matrices.shape
    flat = build.reshape(matrices, (*stack, 1, rows * columns))
    return build.subscript(flat, (..., slice(0, (rows - 1) * (columns + 1) + 1, columns + 1)))


def _solved(build: Lowering, a: Value, b: Value) -> tuple[Value, Value]:
    """The solution, and the pivots."""
    size, stack = a.shape[-1], np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if a.size == size * size and math.prod(stack) > 1:  # eliminate once, for all the columns
        rows = build.swap_axes(b, 0, -2)
        columns = build.reshape(rows, (size, b.size // size))
        solution, pivots = _solved(build, build.reshape(a, (size, size)), columns)
        return build.swap_axes(build.reshape(solution, rows.shape), 0, -2), pivots
    a, b = (build.stack_of(build.cast(x, _DOUBLE), stack) for x in (a, b))
    wide = min(size, b.shape[-1]) >= _WIDE
    parts = [a, a, b] if wide else [a, b]  # the second `a` only makes room for the factors
    shape = (*stack, size, sum(part.shape[-1] for part in parts))
    both = build.make(concatenate, parts, shape, _DOUBLE, axis=len(shape) - 1)
    eliminated = _routine(build, "eliminate wide" if wide else "eliminate", both)
    pivots = _diagonal(build, eliminated)
    # A pivot within rounding of zero may be exactly zero in LAPACK, which then raises.
    heights = build.reduce(reduce_max, build.apply(np.absolute, a), [len(shape) - 2])
    noise = build.apply(np.multiply, heights, build.number(_ROUNDING, _DOUBLE))
    singular = build.apply(np.less_equal, build.apply(np.absolute, pivots), noise)
    build.check(build.apply(np.logical_not, singular))
    return build.subscript(eliminated, (..., slice(-b.shape[-1], None))), pivots


def _inverted(build: Lowering, a: Value) -> tuple[Value, Value]:
    return _solved(build, a, build.constant(np.eye(a.shape[-1])))


def _pivots(build: Lowering, a: Value) -> Value:
    return _diagonal(build, _routine(build, "eliminate", build.cast(a, _DOUBLE)))


def _along_rows(build: Lowering, reduction: Primitive, rows: Value) -> Value:
    return build.reduce(reduction, rows, [len(rows.shape) - 1])


def lower_slogdet(build: Lowering, value: Value) -> list[Value]:
    pivots = _pivots(build, value.args[0])
    logarithms = build.apply(np.log, build.apply(np.absolute, pivots))
    sign = _along_rows(build, reduce_prod, build.apply(np.sign, pivots))
    return [sign, _along_rows(build, reduce_sum, logarithms)]


def _cofactors(build: Lowering, value: Value) -> Value:
    """det(a) * inv(a).T. NumPy takes over if the determinant has overflowed or become zero."""
    inverse, pivots = _inverted(build, value.args[1])
    determinant = _along_rows(build, reduce_prod, pivots)
    cofactors = build.apply(np.multiply, determinant, build.swap_axes(inverse))
    build.check(build.apply(np.isfinite, build.apply(np.divide, cofactors, determinant)))
    return cofactors


def _cholesky(build: Lowering, value: Value) -> Value:
    a = build.dense(build.swap_axes(build.cast(value.args[0], _DOUBLE)))
    upper = _routine(build, "cholesky", a)
    roots = _diagonal(build, upper)
    noise = build.apply(np.multiply, _diagonal(build, a), build.number(_ROUNDING, _DOUBLE))
    build.check(build.apply(np.greater, build.apply(np.multiply, roots, roots), noise))
    return build.where(build.constant(np.tri(a.shape[-1], dtype=bool)), build.swap_axes(upper), 0)


def _solve_triangular(build: Lowering, value: Value) -> Value:
    """Elimination finds nothing to do on an upper triangle, and a lower one is that reversed."""
    (a, b), order = value.args, slice(None, None, -1 if value.params["lower"] else 1)
    a, b = build.subscript(a, (..., order, order)), build.subscript(b, (..., order, slice(None)))
    above = build.constant(np.tri(a.shape[-1], dtype=bool).T)
    solution, _ = _solved(build, build.where(above, a, 0), b)
    return build.subscript(solution, (..., order, slice(None)))


LOWERINGS: dict[Primitive | None, Callable[[Lowering, Value], Value]] = {
    scans.running_sum: _running("running sum"),
    scans.running_product: _running("running product"),
    sorting.order: _argsort,
    sorting.insertion: _searchsorted,
    numerical.convolve: _convolve,
    sort: lambda build, value: _along_axis(build, "sort", value),
    linalg._solve: lambda build, value: _solved(build, *value.args)[0],
    linalg.solve_triangular: _solve_triangular,
    linalg._inv: lambda build, value: _inverted(build, value.args[0])[0],
    linalg._cholesky: _cholesky,
    determinants._det: lambda build, v: _along_rows(build, reduce_prod, _pivots(build, v.args[0])),
    determinants._cofactors: _cofactors,
}
"""Each gives the operation's values, though perhaps in another dtype or with axes of length 1."""
