"""Rewrite: find the masks that select everything.

Backward sends a mask along with the cotangent of whatever was indexed or chosen by `np.where`, and
it is dear to take through a product. Often it comes out all true, as when both branches lead back
to one value, or when an index picks an element of every row.
"""

import math
import operator
from collections.abc import Callable

import numpy as np

from ....ops.indexing import scatter_add
from ....ops.indices import ARRAY
from ....ops.reductions import reduce_any
from ..operations import Value
from ..rewriting import Rewriter
from ..vocabulary import ufunc_of

_CONNECTIVES: dict[np.ufunc | None, Callable[..., int]] = {
    **dict.fromkeys([np.logical_and, np.bitwise_and], operator.and_),
    **dict.fromkeys([np.logical_or, np.bitwise_or], operator.or_),
    **dict.fromkeys([np.logical_not, np.invert], operator.invert),
}
_DEPTH = 3  # of the connectives that are looked through
_CASES = 2**2**_DEPTH  # the ways for the conditions below them to be true or false
_ALWAYS = 2**_CASES - 1
_UNKNOWNS = [sum(1 << case for case in range(_CASES) if case >> i & 1) for i in range(2**_DEPTH)]


def simpler_condition(build: Rewriter, value: Value) -> Value | None:
    if _is_connective(value):
        return _by_truth_table(build, value)
    if value.primitive is reduce_any and value.params["axis"] == (len(value.args[0].shape) - 1,):
        picked = one_in_each_row(build, value.args[0])
        return picked and build.reshape(build.cast(picked[0], bool), value.shape)
    return None


def _is_connective(value: Value) -> bool:
    return ufunc_of(value) in _CONNECTIVES and all(arg.dtype == bool for arg in value.args)


def _by_truth_table(build: Rewriter, value: Value) -> Value | None:
    """A constant, or a part of `value` that says the same: `(a & b) | (~a & b)` is `b`.

    A truth table is an integer with a bit for each case, so `&` of two tables is that of `&`.
    """
    tables: dict[Value, int] = {}
    unknowns = iter(_UNKNOWNS)

    def table(part: Value, depth: int) -> int:
        if part not in tables and depth and _is_connective(part):
            args = [table(arg, depth - 1) for arg in part.args]
            tables[part] = _CONNECTIVES[ufunc_of(part)](*args) & _ALWAYS
        elif part not in tables:
            tables[part] = next(unknowns)
        return tables[part]

    whole = table(value, _DEPTH)
    if whole in (0, _ALWAYS):
        return build.full(value.shape, whole > 0, bool)
    first = next(part for part in tables if tables[part] == whole)
    return None if first is value else build.broadcast(first, value.shape)


def one_in_each_row(build: Rewriter, value: Value) -> tuple[Value, Value] | None:
    """The values and their columns, if this is a scatter like that of `x[np.arange(n), y]`.

    Both have the shape of `value`, but for a last axis of length 1.
    """
    if value.primitive is not scatter_add or len(value.shape) < 2:
        return None
    if value.params["templates"] != ((ARRAY,) * len(value.shape),):
        return None
    values, *rows, columns = value.args
    picked, lengths = np.broadcast_shapes(*[x.shape for x in value.args[1:]]), value.shape[:-1]
    if math.prod(picked) != math.prod(lengths) or any(x.data is None for x in rows):
        return None
    for given, wanted in zip(rows, np.indices(lengths), strict=True):
        if not np.array_equal(np.broadcast_to(given.data, picked).ravel(), wanted.ravel()):
            return None
    values = build.cast(values, value.dtype)
    values, columns = (
        build.reshape(build.broadcast(x, picked), (*lengths, 1)) for x in (values, columns)
    )
    return values, columns
