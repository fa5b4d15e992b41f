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
from ..core.operands import holds
from ..core.tensor import saved_constants, saved_tensors
from .elementwise import UFUNCS, cast, detach, where
from .indexing import gather, subscript
from .shapes import concatenate, reshape, transpose

_FARTHEST = 5  # nodes
_add, _multiply, _divide = UFUNCS[np.add], UFUNCS[np.multiply], UFUNCS[np.divide]
_raise, _square, _sqrt, _cbrt = [
    UFUNCS[x].__call__ for x in (np.power, np.square, np.sqrt, np.cbrt)
]

SQUARE_OF: dict[Primitive, Callable[..., Any]] = {
    UFUNCS[np.absolute]: lambda square, x: square(x),
    UFUNCS[np.fabs]: lambda square, x: square(x),
    UFUNCS[np.hypot]: lambda square, a, b: square(a) + square(b),
}
"""For each primitive that is a length: its square, or None if that has a kink. It is given a
function that squares the size of each element, and the inputs."""

_MOVING = (cast, concatenate, gather, reshape, subscript, transpose, where)
_KEEPING_LENGTHS = {_multiply, _divide, *_MOVING}
# How many of the first inputs make the result 0 by being 0.
_FACTORS = {
    _multiply: 2,
    _divide: 1,
    _add: 0,
    cast: 1,
    UFUNCS[np.negative]: 1,
    UFUNCS[np.square]: 1,
}


def _holds_length(node: Node | None, steps: int = _FARTHEST) -> bool:
    """Whether `node` is a length, or scales or moves one."""
    if node is None or not node.parents:
        return False
    if steps and node.primitive in _KEEPING_LENGTHS:
        for parent in node.parents[: 1 if node.primitive is _divide else None]:
            if _holds_length(parent, steps - 1):
                return True
    return node.primitive in SQUARE_OF


def _smooth_square(x: Any, steps: int = _FARTHEST) -> Any:
    """`x * x`, from what `x` is the length of. It need be right only where `x` is 0."""
    node = getattr(x, "_node", None)
    if np.iscomplexobj(x):
        return x.real * x.real + x.imag * x.imag
    if node is None or steps < 0 or not _holds_length(node, steps):
        return x * x
    square, inputs = functools.partial(_smooth_square, steps=steps - 1), saved_tensors(node)[1]
    if node.primitive in SQUARE_OF:
        smooth = SQUARE_OF[node.primitive](square, *inputs, **node.params)
        return x * x if smooth is None else smooth
    count = 1 if node.primitive is gather else len(inputs)  # the others are indices
    return node.primitive(*map(square, inputs[:count]), *inputs[count:], **node.params)


def _smoothed(y: Any, squared: Any) -> Any:
    if not (isinstance(y, Tensor) and squared._node and _holds_length(y._node)):
        return squared
    if y.dtype.kind == "c" or not _may_have_zeros(y):
        return squared
    return where(y == 0, _smooth_square(y).astype(squared.dtype), squared)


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
    return is_observed() or not holds(x._array)


@implements(np.power)
def _power(x: Any, p: Any) -> Any:
    result = _raise(x, p)
    if type(p) is int or (type(p) is float and p.is_integer()):
        return _smoothed(x, result) if p == 2 else result
    return held(x, result)


implements(np.square)(lambda x: _smoothed(x, _square(x)))
implements(np.sqrt)(lambda x: held(x, _sqrt(x)))
implements(np.cbrt)(lambda x: held(x, _cbrt(x)))
