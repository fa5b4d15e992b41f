"""Finds a jump in dy/dt that happens at a time which the state or a parameter decides.

Moving such a jump changes the solution, but no derivative of dy/dt shows it. So the adjoint and
the sensitivity equations would both leave that share out.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..core import Tensor
from ..core.modes import Mode, Observer, in_mode
from ..core.tensor import array_of
from ._callbacks import copies

_STEPS = {"sign", "heaviside", "floor", "ceil", "rint", "trunc", "floor_divide"}
_NEGLIGIBLE = 1e-4  # a jump, relative to the rate


class _Choices(Observer):
    """The comparisons and roundings that a function makes of what is being differentiated."""

    def __init__(self) -> None:
        self.made: list[bytes] = []

    def operation(self, primitive: Any, args: Sequence[Any], params: Any, result: Any) -> None:
        if type(result) is tuple or not any(getattr(x, "requires_grad", 0) for x in args):
            return
        if result.dtype.kind not in "fc" or primitive.name in _STEPS:
            self.made.append(array_of(result).tobytes())
        elif primitive.name in ("remainder", "fmod"):
            self.made.append(np.floor_divide(*map(array_of, args)).tobytes())
        elif primitive.name == "copysign":
            self.made.append(np.signbit(array_of(result)).tobytes())

    def read(self, tensor: Any, how: str) -> None:
        if tensor.requires_grad:  # as in `table[int(y)]`
            self.made.append(np.trunc(array_of(tensor).real).tobytes())


class _Point(NamedTuple):
    time: float
    rate: Any
    choices: list[bytes]


def refuse_jumps(
    field: Any, times: Any, path: Callable[[float], Any], arrays: Sequence[Any], chosen: Any
) -> None:
    """`times` are the solver's steps, which it shortens wherever it meets a jump."""

    def point(t: float, rate: Any = field.rate) -> _Point:
        choices = _Choices()
        with in_mode(Mode(True, ())):
            y, values = Tensor(path(t), requires_grad=True).copy(), copies(arrays)
            for i in chosen:
                values[i] = Tensor(arrays[i], requires_grad=True).copy()
        with in_mode(Mode(True, (choices,))), np.errstate(all="ignore"):
            return _Point(t, array_of(rate(np.float64(t), y, values)), choices.made)

    for first, second in pairwise(point(t, field.sketch) for t in times):
        if first.choices != second.choices:
            before, after = point(first.time), point(second.time)
            drift = abs(path(before.time) / (times[-1] - times[0]))
            _bisect(point, before, after, np.maximum(abs(before.rate), abs(after.rate)) + drift)


def _bisect(point: Callable[[float], _Point], before: _Point, after: _Point, scale: Any) -> None:
    """Across a kink the rates draw together as the two times do. Across a jump they stay apart."""

    def gap(ends: tuple[_Point, _Point]) -> Any:
        change = abs(ends[1].rate - ends[0].rate) / np.where(scale > 0, scale, 1)
        return change.max() if ends[0].choices != ends[1].choices else 0

    for _ in range(60):
        if not gap((before, after)) > _NEGLIGIBLE:
            return
        middle = point((before.time + after.time) / 2)
        before, after = max((before, middle), (middle, after), key=gap)
    raise RuntimeError(
        f"The equation's rate jumps at t = {after.time:.6g}, or for a second derivative has a "
        "kink, and the state or a parameter decides when, so the derivative would be wrong. Smooth "
        "the switch, as with scipy.special.expit, or solve up to its time and start again there."
    )
