"""`** 2` and `square`, which smooth the kink that a length has at 0.

By the chain rule alone `abs(z) ** 2` would have no curvature at 0, because `abs` is given no slope
there. So where a length is 0, its square is taken from what it is the length of.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import Tensor, implements, is_observed
from ..core.graph import Node
from ..core.tensor import saved_tensors
from .elementwise import power, square
from .statistics import _variance

# By a primitive's name: the square of its result, from its inputs.
_OF_LENGTH: dict[str, Callable[..., Any]] = {
    "absolute": lambda x: x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x,
    "fabs": lambda x: x * x,
    "hypot": lambda a, b: a * a + b * b,
    "norm": lambda x, axis, **_: (x * x).sum(axis),
    "std": _variance,
    "safe_root": lambda total: total,
}
_SCALING = {"multiply", "divide", "where"}
_MOVING = {"subscript", "gather", "reshape", "transpose"}
_NAMES = {*_OF_LENGTH, *_SCALING, *_MOVING}


def _way_to_length(node: Node | None, steps: int = 4) -> list[Node] | None:
    """The nodes from `node` back to a length that it scales or moves."""
    if node is None or not node.parents or (name := node.primitive.name) not in _NAMES:
        return None
    if name in _OF_LENGTH:
        return [node] if node.params.get("power", 2) == 2 else None
    for parent in node.parents[: 1 if name == "divide" else None] if steps else ():
        if way := _way_to_length(parent, steps - 1):
            return [node, *way]
    return None


def _smooth_square(node: Node, *rest: Node) -> Any:
    inputs, name = saved_tensors(node)[1], node.primitive.name
    if not rest:
        return _OF_LENGTH[name](*inputs, **node.params)
    if name in _SCALING:
        inputs = [x * x for x in inputs]  # which leaves a condition as it is
    inputs[node.parents.index(rest[0])] = _smooth_square(*rest)
    return node.primitive(*inputs, **node.params)


def _smoothed(y: Any, squared: Any) -> Any:
    way = isinstance(y, Tensor) and squared._node and _way_to_length(y._node)
    if not way or (not is_observed() and y._array.all()):
        return squared
    smooth = np.where(y == 0, _smooth_square(*way).astype(squared.dtype), squared)
    return smooth[()] if smooth.ndim == 0 else smooth


@implements(np.power)
def _power(x: Any, p: Any) -> Any:
    result = power(x, p)
    return _smoothed(x, result) if type(p) in (int, float) and p == 2 else result


@implements(np.square)
def _square(x: Any) -> Any:
    return _smoothed(x, square(x))
