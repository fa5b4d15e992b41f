"""Compare one directional derivative of a function with finite differences."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core import Selected, backpropagate, no_grad
from ..core.cotangents import cleared
from ..core.graph import Graph
from ..core.operands import Array
from ..transforms.trace import Trace

STEP = 1e-6
TOLERANCE = 2e-6  # relative: nothing absolute, so a tiny gradient is checked like any other
ROUNDING = 8 * float(np.finfo(np.float64).eps)


class Mismatch(NamedTuple):
    analytic: float
    numeric: float
    left: float
    right: float
    kink: bool


class Probe:
    """`function(*points)` near those float64 points, with its results as one vector."""

    def __init__(self, function: Callable[..., Any], points: Sequence[Array]) -> None:
        self.function, self.points = function, points
        self.trace = self._run(points)
        self.value = _flat(self.trace)
        random = np.random.default_rng(0)
        # Even a scalar's weight is not 1, which would hide a rule that forgets its cotangent.
        signs = random.choice([-1, 1], self.value.size)
        self.weights = np.isfinite(self.value) * signs * random.uniform(0.5, 1.5, signs.size)

    def _run(self, points: Sequence[Array]) -> Trace:
        with no_grad():
            return Trace(lambda variables: self.function(*variables), points)

    def gradients(self, weights: Array) -> list[Array]:
        """The gradient of `weights @ results` for each point, by backpropagation."""
        seeds, start = [], 0
        for output in self.trace.outputs:
            seed = weights[start : start + output.size].reshape(output.shape).astype(output.dtype)
            start += output.size
            if output._node is not None:
                used = np.asarray(seed != 0)
                seeds.append(
                    (output._node, seed if used.all() else Selected(seed, used, True, used))
                )
        graph = Graph([node for node, _ in seeds], self.trace.start)
        found = backpropagate(graph, seeds, set(self.trace.targets), retain_graph=True)
        pairs = zip(self.trace.targets, self.points, strict=True)
        return [np.asarray(cleared(found.get(x, np.zeros_like(point)))) for x, point in pairs]

    def moved(self, position: int, shift: Any) -> Array:
        points = list(self.points)
        points[position] = points[position].copy("K")  # the layout decides what is a view
        points[position] += shift
        try:
            return _flat(self._run(points))
        except ValueError:  # outside the function's domain, as its own check says
            return np.full_like(self.value, np.nan)

    def compare(
        self, position: int, direction: Array, weights: Array, gradient: Array
    ) -> Mismatch | None:
        """None if `gradient` gives the slope of `weights @ results` along `direction`."""
        active = (direction != 0) & np.isfinite(self.points[position])
        if not active.any():
            return None
        sizes = np.abs(self.points[position][active])
        direction = np.where(active, direction * np.maximum(np.abs(self.points[position]), 1), 0)
        analytic = float(np.sum(gradient[active] * direction[active]))
        used = weights != 0
        weights, value = weights[used], self.value[used]

        def slopes(step: float) -> tuple[float, float, float, float]:
            ahead = self.moved(position, step * direction)[used] - value
            behind = value - self.moved(position, -step * direction)[used]
            left, right = weights @ behind / step, weights @ ahead / step
            sides = [side for side in (left, right) if np.isfinite(side)] or [np.nan]
            changed = (ahead != 0) | (behind != 0)
            magnitude = np.sum(np.abs(weights * value), where=changed | ~changed.any())
            return sum(sides) / len(sides), ROUNDING * magnitude / step, left, right

        def agrees(numeric: float, slack: float) -> bool:
            return bool(abs(analytic - numeric) <= TOLERANCE * abs(numeric) + slack)

        numeric, noise, _, _ = slopes(STEP)
        if agrees(numeric, noise):
            return None
        # No one step suits curvature, rounding and nearby kinks alike, so try a ladder of them.
        smallest = max(np.min(sizes[sizes > 0], initial=1.0) / max(sizes.max(), 1), 1e-30)
        steps = 10.0 ** np.arange(-2, np.log10(smallest) - 10, -1)
        ladder = []
        for step in steps:
            ladder.append(slopes(step))
            if ladder[-1][0] != 0 and agrees(ladder[-1][0], 0):
                return None
        estimates, noises, lefts, rights = np.array(ladder).T
        errors = np.abs(np.diff(estimates)) + noises[:-1]
        if not np.isfinite(errors).any():
            return None  # the function is undefined on both sides
        # Once a step is too small to change anything, its zero says nothing about the slope.
        scale = max(1, np.abs(weights * value).sum())
        lost = (estimates == 0) & (estimates[0] != 0) & (abs(estimates[0]) * steps < 1e-9 * scale)
        errors[np.isnan(errors) | lost[:-1]] = np.inf
        best = int(np.argmin(errors))
        rounding = 1e-11 * scale / steps[best]
        slack = min(4 * errors[best], 1e-4 * abs(estimates[best]) + rounding)
        if agrees(estimates[best], slack or ROUNDING / steps[0]):
            return None
        # The sides of a smooth function draw together as the step shrinks.
        gaps = np.abs(rights - lefts)[best : best + 2]
        kink = gaps[1] > gaps[0] / 2 and gaps[1] > 1e-4 * abs(estimates[best]) + noises[best + 1]
        length = np.abs(direction).max() * np.sign(direction[active][0])
        sides = (lefts[best + 1] / length, rights[best + 1] / length)
        return Mismatch(analytic / length, estimates[best] / length, *sides, bool(kink))


def _flat(trace: Trace) -> Array:
    return np.concatenate([np.zeros(0), *[output._array.ravel() for output in trace.outputs]])


def narrow(vector: Array, fails: Callable[[Array], Any]) -> Array:
    """Zero half of `vector` at a time while it still `fails`, down to a single 1 if possible."""
    while len(support := np.flatnonzero(vector)) > 1:
        for dropped in np.array_split(support, 2)[::-1]:
            half = vector.copy()
            half.flat[dropped] = 0
            if fails(half):
                vector = half
                break
        else:
            return vector
    return np.asarray(vector != 0, float)
