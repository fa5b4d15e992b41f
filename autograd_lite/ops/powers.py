"""Powers and roots, at a 0 where the chain rule alone would fail.

`sqrt(p * t)` would have the slope inf * 0 where the constant `t` is 0, which is found by looking
back a few nodes. `lengths.py` does the same for `abs(z) ** 2`.
"""

import functools
import operator
from typing import Any

import numpy as np

from ..core import Node, Tensor, implements
from ..core.tensor import saved_constants
from .elementwise import UFUNCS, cast, detach, where
from .lengths import FARTHEST, may_have_zeros, smoothed

_add, _multiply, _divide = UFUNCS[np.add], UFUNCS[np.multiply], UFUNCS[np.divide]
_raise, _square, _sqrt, _cbrt = [
    UFUNCS[x].__call__ for x in (np.power, np.square, np.sqrt, np.cbrt)
]

# How many of the first inputs make the result 0 by being 0.
_FACTORS = {
    _multiply: 2,
    _divide: 1,
    _add: 0,
    cast: 1,
    UFUNCS[np.negative]: 1,
    UFUNCS[np.square]: 1,
}


def _always_zero(node: Node | None, steps: int = FARTHEST) -> Any:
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
    return root if mask is None or not may_have_zeros(x) else where(mask, detach(root), root)


@implements(np.power)
def _power(x: Any, p: Any) -> Any:
    is_number = type(p) is int or type(p) is float
    result = smoothed(x, p, _raise(x, p))
    return result if is_number and p % 1 == 0 else held(x, result)


implements(np.square)(lambda x: smoothed(x, 2, _square(x)))
implements(np.sqrt)(lambda x: held(x, _sqrt(x)))
implements(np.cbrt)(lambda x: held(x, _cbrt(x)))
