"""Squares and roots, in the two cases where the chain rule alone fails at 0.

`abs(z) ** 2` would have no curvature there, because `abs` is given no slope. And `sqrt(p * t)`
would have the slope inf * 0 where the constant `t` is 0. Each looks back a few nodes for its case.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import Node, Primitive, Tensor, implements, is_observed
from ..core.tensor import saved_constants, saved_tensors
from .elementwise import UFUNCS, cast, detach, where
from .indexing import gather, subscript
from .shapes import reshape, transpose

_FARTHEST = 4  # nodes
_add, _multiply, _divide = UFUNCS[np.add], UFUNCS[np.multiply], UFUNCS[np.divide]
_raise, _square, _sqrt, _cbrt = [
    UFUNCS[x].__call__ for x in (np.power, np.square, np.sqrt, np.cbrt)
]

SQUARE_OF: dict[Primitive, Callable[..., Any]] = {
    UFUNCS[np.absolute]: lambda x: (x * np.conjugate(x)).real if x.dtype.kind == "c" else x * x,
    UFUNCS[np.fabs]: lambda x: x * x,
    UFUNCS[np.hypot]: lambda a, b: a * a + b * b,
}
"""For each primitive that is a length: its square from its inputs, or None if that has a kink."""

_SCALING = {_multiply, _divide, where}
_KEEPING_LENGTHS = {*_SCALING, subscript, gather, reshape, transpose}
# How many of the first inputs make the result 0 by being 0.
_FACTORS = {
    _multiply: 2,
    _divide: 1,
    _add: 0,
    cast: 1,
    UFUNCS[np.negative]: 1,
    UFUNCS[np.square]: 1,
}


def _way_to_length(node: Node | None, steps: int = _FARTHEST) -> list[Node] | None:
    """The nodes from `node` back to a length that it scales or moves."""
    if node is None or not node.parents:
        return None
    if node.primitive in SQUARE_OF:
        return [node]
    if steps and node.primitive in _KEEPING_LENGTHS:
        for parent in node.parents[: 1 if node.primitive is _divide else None]:
            if way := _way_to_length(parent, steps - 1):
                return [node, *way]
    return None


def _smooth_square(node: Node, *rest: Node) -> Any:
    inputs = saved_tensors(node)[1]
    if not rest:
        return SQUARE_OF[node.primitive](*inputs, **node.params)
    if (inner := _smooth_square(*rest)) is None:
        return None
    if node.primitive in _SCALING:
        inputs = [x * x for x in inputs]  # which leaves a condition as it is
    inputs[node.parents.index(rest[0])] = inner
    return node.primitive(*inputs, **node.params)


def _smoothed(y: Any, squared: Any) -> Any:
    """Where a length is 0, its square is taken from what it is the length of."""
    way = isinstance(y, Tensor) and squared._node and _way_to_length(y._node)
    if not way or not _may_have_zeros(y) or (smooth := _smooth_square(*way)) is None:
        return squared
    return where(y == 0, smooth.astype(squared.dtype), squared)


def _always_zero(node: Node | None, steps: int = _FARTHEST) -> Any:
    """The mask of the elements that a constant factor of 0 holds at 0, if there may be any."""
    if node is None or not node.parents or not steps or node.primitive not in _FACTORS:
        return None
    if node.primitive is _add:
        first = _always_zero(node.parents[0], steps - 1)
        second = None if first is None else _always_zero(node.parents[1], steps - 1)
        return None if second is None else first & second
    masks = []
    for position, parent in enumerate(node.parents[: _FACTORS[node.primitive]]):
        if parent is not None:
            masks.append(_always_zero(parent, steps - 1))
        elif type(node.inputs[position]) is np.ndarray or not node.inputs[position]:
            masks.append(np.equal(saved_constants(node)[1][position], 0))
    masks = [mask for mask in masks if mask is not None]
    return functools.reduce(operator.or_, masks) if masks else None


def held(x: Any, root: Any) -> Any:
    """A `root` of `x`, with no gradient where no variable can move `x` from 0."""
    mask = _always_zero(x._node) if isinstance(x, Tensor) else None
    return root if mask is None or not _may_have_zeros(x) else where(mask, detach(root), root)


def _may_have_zeros(x: Tensor) -> bool:
    return is_observed() or int(np.count_nonzero(x._array)) < x.size


@implements(np.power)
def _power(x: Any, p: Any) -> Any:
    result = _raise(x, p)
    if type(p) is int or (type(p) is float and p.is_integer()):
        return _smoothed(x, result) if p == 2 else result
    return held(x, result)


implements(np.square)(lambda x: _smoothed(x, _square(x)))
implements(np.sqrt)(lambda x: held(x, _sqrt(x)))
implements(np.cbrt)(lambda x: held(x, _cbrt(x)))
