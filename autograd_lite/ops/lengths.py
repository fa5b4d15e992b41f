"""Lengths, such as `abs` and `norm`, and the second derivatives that their kink at 0 would hide.

A length is given no slope at 0. But `abs(z) ** 2`, a Matérn kernel and `abs(r) - log1p(abs(r))` are
smooth there, and the chain rule would give them no curvature. For a power of a length that is put
right by looking back a few nodes. Wherever else the slope by a length may vary, it is an error.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core import Node, Primitive, Selected, Tensor, is_grad_enabled, is_observed, masks
from ..core.cotangents import cleared
from ..core.operands import holds
from ..core.tensor import saved_tensors
from .elementwise import UFUNCS, cast, detach, over_length, ufunc, where
from .families import ELEMENTWISE
from .indexing import gather, subscript
from .reductions import unreduce
from .shapes import concatenate, reshape, transpose
from .values import check

FARTHEST = 5  # nodes to look back
_NO_CURVATURE = (
    "A second derivative has met a length of exactly 0 (from abs, hypot, norm, std or a distance), "
    "where the chain rule cannot find the curvature. Move the point, write `length ** 2` for a "
    "square, or with np.where give those elements a series in that square."
)


class KinkError(ValueError):
    """A derivative cannot be found at this point."""


def may_have_zeros(x: Tensor) -> bool:
    return is_observed() or not holds(x._array)


def _matters(x: Any) -> Any:
    """Where `x` is more than the rounding error of terms that cancel."""
    size = abs(detach(x))
    return size > 64 * np.finfo(size.dtype).eps * size.max()


def _alarm_forward(slope: Any, x: Any, zero: Any, is_tangent: bool) -> Any:
    return np.zeros_like(x, shape=np.broadcast_shapes(slope.shape, x.shape, zero.shape))


def _alarm_rule(g: Any, y: Any, inputs: Any, wanted: list[bool], is_tangent: bool) -> list[Any]:
    (slope, x, zero), g = inputs, cleared(g)
    shares: list[Any] = [None, None, None]
    if wanted[0]:  # forward mode comes this way, with a tangent of `x` in the place of the slope
        shares[0] = Selected(_alarm(g, x, zero, is_tangent=not is_tangent), zero, True, zero)
    if wanted[1]:
        movement = slope if is_tangent else g
        try:
            check(~(zero & _matters(movement)), _NO_CURVATURE)
        except ValueError:
            raise KinkError(_NO_CURVATURE) from None
        # Forward mode tries `g` with ones, and brings the real movement as this one's cotangent.
        shares[1] = Selected(_alarm(detach(y), movement, zero, is_tangent=False), zero, True, zero)
    return shares


# Zeros, which stand for the term that the chain rule lacks where a length is `zero`. They raise if
# a derivative moves `x` there. Two points that move together, as on a diagonal, do no harm.
_alarm: Primitive = Primitive(
    "alarm",
    _alarm_forward,
    joint=_alarm_rule,
    family=ELEMENTWISE._replace(masks=masks.by_the_rules),
    composite=True,
)


def along_axes(alarm: Callable[..., Any], x: Any, axis: tuple[int, ...], **_: Any) -> list[Any]:
    """The `alarms` of a length that reduces these axes."""
    return [alarm(x, lambda y: unreduce(y, x, axis))]


def _for_each_input(alarm: Callable[..., Any], *inputs: Any) -> list[Any]:
    return [alarm(x) if getattr(x, "requires_grad", False) else None for x in inputs]


class Length(Primitive):
    """A primitive whose result is a length.

    square: `square(squared, *inputs, **params)` is the square of the result, or None if that has a
            kink too. It is given a function that squares the size of each element.
    alarms: `alarms(alarm, *inputs, **params)` gives zeros to add to each share. `alarm(x, spread)`
            makes those for an `x` that must not move; `spread` fits the result's shape to it.
    """

    def __init__(
        self,
        *args: Any,
        square: Callable[..., Any],
        alarms: Callable[..., list[Any]] = _for_each_input,
        **traits: Any,
    ) -> None:
        super().__init__(*args, **traits)
        self.square, self.alarms = square, alarms

    def pull_back(
        self,
        g: Any,
        result: Any,
        inputs: Any,
        wanted: Sequence[object],
        params: Any,
        masks: bool = True,
    ) -> list[Any]:
        shares = super().pull_back(g, result, inputs, wanted, params, masks)
        if type(result) is np.ndarray or not (masks and result.requires_grad and is_grad_enabled()):
            return shares
        slope = cleared(g)
        if not (getattr(slope, "requires_grad", False) and result.size and may_have_zeros(result)):
            return shares
        zero = (result == 0) & (g.mask if type(g) is Selected else True)

        def alarm(x: Any, spread: Callable[[Any], Any] = lambda y: y) -> Any:
            return _alarm(spread(slope), x, spread(zero), is_tangent=False)

        sums = map(_plus, shares, self.alarms(alarm, *inputs, **params))
        return [share if needed else None for share, needed in zip(sums, wanted, strict=True)]


def _plus(share: Any, zeros: Any) -> Any:
    if zeros is None or share is None:
        return share if zeros is None else zeros
    if type(share) is Selected:
        return Selected(share.cotangent + zeros, share.mask, share.zeroed, share.reach)
    return share + zeros


def _absolute_rule(g: Any, y: Any, x: Any) -> Any:
    if x.dtype.kind == "c":
        return np.conjugate(x) * (g / np.where(y == 0, np.inf, y))
    return g * np.sign(x if type(x) is np.ndarray else detach(x))


for _function in (np.absolute, np.fabs):
    ufunc(_function, _absolute_rule, kind=Length, square=lambda squared, x: squared(x))
ufunc(
    np.hypot,
    lambda g, y, a, b: g * over_length(a, y),
    lambda g, y, a, b: g * over_length(b, y),
    kind=Length,
    square=lambda squared, a, b: squared(a) + squared(b),
)

_divide = UFUNCS[np.divide]
_MOVING = (cast, gather, reshape, subscript, transpose, where)
_KEEPING_LENGTHS = {UFUNCS[np.multiply], _divide, *_MOVING}


def _holds_length(node: Node | None, steps: int = FARTHEST) -> bool:
    """Whether `node` is a length, or scales or moves one."""
    if node is None or not node.parents:
        return False
    if steps and node.primitive is concatenate:  # which has not kept the values of other parts
        return all(_holds_length(parent, steps - 1) for parent in node.parents if parent)
    if steps and node.primitive in _KEEPING_LENGTHS:
        for parent in node.parents[: 1 if node.primitive is _divide else None]:
            if _holds_length(parent, steps - 1):
                return True
    return isinstance(node.primitive, Length)


def _smooth_square(x: Any, steps: int = FARTHEST) -> Any:
    """`x * x`, from what `x` is the length of. It need be right only where `x` is 0."""
    node = getattr(x, "_node", None)
    if np.iscomplexobj(x):
        return x.real * x.real + x.imag * x.imag
    if node is None or steps < 0 or not _holds_length(node, steps):
        return x * x
    squared, inputs = functools.partial(_smooth_square, steps=steps - 1), saved_tensors(node)[1]
    if isinstance(node.primitive, Length):
        smooth = node.primitive.square(squared, *inputs, **node.params)
        return x * x if smooth is None else smooth
    count = 1 if node.primitive is gather else len(inputs)  # the others are indices
    return node.primitive(*map(squared, inputs[:count]), *inputs[count:], **node.params)


def smoothed(y: Any, p: Any, power: Any) -> Any:
    """`power`, which is `y ** p`, with its true derivatives where `y` is a length of 0."""
    if not (isinstance(y, Tensor) and power._node and _holds_length(y._node)):
        return power
    if y.dtype.kind == "c" or power.dtype.kind == "c" or not may_have_zeros(y):
        return power
    is_number = type(p) in (int, float) or isinstance(p, np.number)
    if is_number and p >= 2 and p % 2 == 0:
        square = _smooth_square(y).astype(power.dtype)
        return where(y == 0, square if p == 2 else square ** int(p // 2), power)
    if is_number and p <= 2:
        return power
    return where((y == 0) & np.greater(p, 2), np.zeros((), power.dtype), power)
