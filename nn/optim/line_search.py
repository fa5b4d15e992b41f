"""A line search for the strong Wolfe conditions: bracket a good step, then narrow the bracket."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

DECREASE, CURVATURE = 1e-4, 0.9


class Candidate(NamedTuple):
    """The loss at one distance along the line, with its slope there and its whole gradient."""

    distance: float
    loss: float
    slope: float
    gradient: Any


def strong_wolfe(
    evaluate: Callable[[float], Candidate], start: Candidate, distance: float, budget: int = 25
) -> Candidate:
    """A candidate that lowers the loss enough and is flat enough, or else the lowest one seen."""
    low, high = start, None
    for _ in range(budget):
        candidate = evaluate(distance)
        enough = candidate.loss <= start.loss + DECREASE * distance * start.slope
        if not (
            enough and candidate.loss < low.loss and math.isfinite(candidate.loss + candidate.slope)
        ):
            high = candidate
        elif abs(candidate.slope) <= -CURVATURE * start.slope:
            return candidate
        else:
            onwards = 1.0 if high is None else high.distance - distance
            low, high = candidate, low if candidate.slope * onwards >= 0 else high
        if high is None:
            distance *= 4
        elif abs(high.distance - low.distance) <= 1e-9 * low.distance:
            break
        else:
            distance = _between(low, high)
    return low


def _between(low: Candidate, high: Candidate) -> float:
    """The minimum of the cubic through both candidates, kept away from the ends of the bracket."""
    width = high.distance - low.distance
    first, last = low.slope * width, high.slope * width
    bend = first + last - 3 * (high.loss - low.loss)
    discriminant = bend * bend - first * last
    fraction = 0.5 if math.isfinite(discriminant) else 0.1
    if 0 <= discriminant < math.inf:
        root = math.sqrt(discriminant)
        if denominator := last - first + 2 * root:
            fraction = 1 - (last + root - bend) / denominator
    return low.distance + width * min(max(fraction, 0.1), 0.9)
