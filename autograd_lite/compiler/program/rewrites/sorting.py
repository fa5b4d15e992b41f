"""Rewrite: sorting is several times as quick as finding the order, if nothing else needs that."""

import numpy as np

from ....ops.indexing import gather
from ....ops.indices import ARRAY
from ....ops.sorting import order
from ..operations import Value
from ..rewriting import Rewriter
from ..vocabulary import sort


def as_sort(build: Rewriter, value: Value) -> Value | None:
    """`np.sort` is recorded as `np.take_along_axis(x, np.argsort(x))`, which has a derivative."""
    if value.primitive is not gather or any(x is not ARRAY for x in value.params["template"]):
        return None
    x, *index = value.args
    axis = next((i for i, array in enumerate(index) if array.primitive is order), None)
    if axis is None or index[axis].args != (x,) or build.uses[index[axis]] > 1:
        return None
    if index[axis].params != {"axis": axis, "stable": False} or len(index) != len(x.shape):
        return None
    for i, grid in enumerate(np.indices(x.shape, sparse=True)):
        if i != axis and not np.array_equal(index[i].data, grid[(0,) * i]):
            return None
    return build.make(sort, [x], x.shape, x.dtype, axis=axis)
