"""Finds where dy/dt switches so abruptly that a solver has stepped over the switch.

The derivative's equations have a spike there, which must not be left out. If it is a true jump, and
the state or a parameter decides when, no derivative of dy/dt shows that share at all. Only the
rate's values are looked at, since a jump has many spellings: `sign(v)`, `v / abs(v)`, `angle(z)`.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

_NEGLIGIBLE = 1e-4  # a jump, relative to the rate
_MOST_HALVINGS = 24
_NO_WIDTH = 1e-11  # relative to the whole path
_NUDGE = 1e-5  # relative: it moves a float32, and a smooth function follows it along a line
_STENCIL = np.array([1.0, -4.0, 6.0, -4.0, 1.0])


class Switch(NamedTuple):
    times: list[float]  # of its sharpest bend, and of its start and end
    depth: int  # how often the solver's step can be halved, and still hold it
    is_jump: bool  # or too narrow to be told from one
    moves: bool  # with the state or a parameter


class _Point(NamedTuple):
    time: float
    y: Any
    rate: Any


Span = Sequence[_Point]  # five of them, evenly spaced


def _roughness(rates: Any) -> Any:
    """Halving a span leaves a sixteenth of a curve's, half of a kink's, and all of a jump's."""
    return _STENCIL @ np.array(rates)


class SwitchFinder(NamedTuple):
    """For `rate(t, y, *values)`, of whose values the `chosen` are being differentiated."""

    rate: Callable[..., Any]
    values: Sequence[Any]
    chosen: Sequence[int]
    atol: float
    duration: float

    def switches(self, times: Any, states: Any) -> Iterator[Switch]:
        """`times` are the solver's steps."""
        points, narrow = map(self._point, times, states), _are_narrow(abs(np.diff(times)))
        overall = _NEGLIGIBLE * abs(states).max(0) / self.duration
        for (start, end), is_narrow in zip(pairwise(points), narrow, strict=True):
            size = np.maximum(abs(start.rate), abs(end.rate)) + abs(start.y) / self.duration
            least = _NEGLIGIBLE * size + self.atol / self.duration
            span = self._finer(self._finer([start, end]))
            if switch := self._switch_in(span, least, 10 * least + overall, is_narrow):
                yield switch

    def _point(self, time: float, y: Any) -> _Point:
        return _Point(time, y, self.rate(time, y, *self.values))

    def _finer(self, points: Sequence[_Point]) -> list[_Point]:
        """A straight line will do: it crosses whatever border the path does."""
        finer = [points[0]]
        for a, b in pairwise(points):
            finer += [self._point((a.time + b.time) / 2, (a.y + b.y) / 2), b]
        return finer

    def _switch_in(self, span: Span, least: Any, notable: Any, is_narrow: bool) -> Switch | None:
        """Halve a step again and again, and go on with the rougher half until it is smooth.

        A jump counts from the `least` size. Anything wider must be `notable`, as a kink is not once
        the solver has slowed down for it.
        """

        def measured(span: Span, unit: Any = least) -> tuple[float, Span]:
            sizes = abs(_roughness([point.rate for point in span])) / unit
            return np.fmax.reduce(sizes, initial=0), span  # which skips NaN

        (rough, span), roughest, found = measured(span), 0.0, None
        for depth in range(_MOST_HALVINGS + 1):
            if rough <= 1:
                break
            if depth >= (1 if is_narrow else 2):  # a long step may hold much of a curve
                roughest = max(roughest, rough)
                if rough > roughest / 4 and (depth > 9 or measured(span, notable)[0] > 1):
                    found = span, depth
            finer = self._finer(span)
            rough, span = max(measured(finer[:5]), measured(finer[4:]), key=lambda pair: pair[0])
        if found is None:
            return None
        (start, *_, end), depth = found
        is_jump = depth == _MOST_HALVINGS or abs(end.time - start.time) < _NO_WIDTH * self.duration
        times = [span[2].time, start.time, end.time]
        return Switch(times, depth, is_jump, self._moves(found[0], least))

    def _moves(self, span: Span, least: Any) -> bool:
        """One at a fixed time is still there if the state stands still, and all is nudged."""

        def rate(time: float, nudges: int) -> Any:
            values = list(self.values)
            for i in self.chosen:
                values[i] = _nudged(values[i], nudges, phase=(i + 1) * np.e, from_zero=1)
            return self.rate(time, _nudged(span[0].y, nudges, phase=0, from_zero=0), *values)

        once, twice = [_roughness([rate(x.time, nudges) for x in span]) for nudges in (1, 2)]
        rough, staying = _roughness([x.rate for x in span]), 2 * once - twice
        # A rate in float32 is a staircase of small jumps. They show as noise under nudges of any
        # size, and a steep switch only under those of about its width.
        nearby = [[rate(span[0].time, n * size) for n in range(1, 9)] for size in (1, 50)]
        noise = abs(np.diff(nearby, 4, axis=1)).max(1).min(0)
        slack = np.maximum(least, 20 * noise) + 0.01 * abs(rough)
        return bool(np.any((abs(rough) > slack) & (abs(rough - staying) > slack)))


def _are_narrow(steps: Any, near: int = 16) -> Any:
    """Whether the solver has slowed down sharply to each step, and speeds up again after it."""
    around = np.lib.stride_tricks.sliding_window_view(np.pad(steps, near, "edge"), 2 * near + 1)
    return np.minimum(around[:, :near].max(1), around[:, near:].max(1)) > 10 * steps


def _nudged(x: Any, nudges: int, phase: float, from_zero: int) -> Any:
    """Each element by another amount, so that differences move too."""
    amounts = nudges * _NUDGE * (1 + np.sin(phase + np.arange(x.size)).reshape(x.shape) / 2)
    return (x + np.where(x == 0, from_zero, -x) * amounts).astype(x.dtype)
