"""Solves the equations for a derivative, with steps that miss nothing which an earlier solve saw.

Those equations may be smooth right up to a short pulse, and a solver would then step over it. So
each step is compared with the `marks`: the times at which earlier solves called the function.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import integrate

from ._callbacks import Problem, Witness

Rate = Callable[[float, Any], Any]
_SINGULAR = (
    "The equation for the solution's derivative could not be solved. The rate needs finite "
    "derivatives along the whole path: for np.sqrt(y), start from a y just above 0."
)
_MOST_STALLED = 2000  # tiny steps in a row, where the user's solve took none


class Solver(NamedTuple):
    """`run(function, args, options, y0, start, times)` is the user's call, which gives the states
    and whether it succeeded. The rest is for our own solves."""

    problem: Problem
    run: Callable[..., Any]
    method: Any
    rtol: float
    atol: float
    max_step: float
    witness: Witness
    critical: tuple[float, ...] = ()  # times that no step may pass over
    marks: Any = ()  # sorted, and far enough apart to step between

    def solve(self, y0: Any, start: Any, times: Any, arrays: Any) -> Any:
        result = self.problem.solved(self.run, arrays, y0.copy(), start[()], times.copy())
        self.witness.see_solution((y0, start, times, *arrays), result[0])
        return result

    def after_repeat(self, y0: Any, start: Any, times: Any, arrays: Any) -> "Solver":
        """With the marks of the user's solve."""
        (function, *rest), called = self.problem.given(arrays), []

        def noting(*given: Any) -> Any:
            called.append(given[np.ndim(given[0])])  # the time comes before or after the vector y
            return function(*given)

        states, _ = self.run(noting, *rest, y0.copy(), start[()], times.copy())
        self.witness.check_solution((y0, start, times, *arrays), states)
        return self.heeding(called, [])

    def heeding(self, marks: list[float], critical: list[float]) -> "Solver":
        times = np.concatenate([self.marks, marks])
        grid = 64 * np.spacing(np.abs(times).max(initial=0))
        times, stops = [np.unique(np.round(np.divide(x, grid))) * grid for x in (times, critical)]
        return self._replace(marks=times, critical=tuple(np.union1d(self.critical, stops)))

    def steps(self, rate: Rate, t: float, end: float, y: Any) -> Iterator[Any]:
        """SciPy's `OdeSolver`, after each of its steps."""
        sampled: set[float] = set()

        def flushed(t: float, y: Any) -> Any:
            """LSODA divides by the size of the rate, which overflows in the tail of a pulse."""
            sampled.add(t)
            change = rate(t, y)
            return np.where(abs(change) < self.atol * 1e-100, 0.0, change)

        method = getattr(integrate, self.method) if isinstance(self.method, str) else self.method
        limits = {"rtol": self.rtol, "atol": self.atol, "max_step": self.max_step}
        stops = [end, *_between(np.array(self.critical), t, end)[::-1]]  # the next one is last
        least, stalled = 1e-12 * abs(end - t), 0
        while stops:
            stepper = method(flushed, t, y, stops[-1], **limits)
            while t != stops[-1]:
                sampled.clear()
                _step(stepper)
                passed = _between(self.marks, t, stepper.t)
                if len(passed) > 2 * len(sampled) + 4:  # start again, and stop on the way
                    stops.append(passed[2 * len(sampled) + 2])
                    break
                stalled = 0 if len(passed) or abs(stepper.t - t) > least else stalled + 1
                if stalled > _MOST_STALLED:  # LSODA would creep up on a pole for ever
                    raise RuntimeError(f"{_SINGULAR} Its steps stall at t = {t:.6g}.")
                t, y = stepper.t, stepper.y.copy()
                yield stepper
            else:
                stops.pop()


def _between(times: Any, start: float, end: float) -> Any:
    """Those of the sorted `times` that lie strictly between, in the order in which they are met."""
    inside = times[
        times.searchsorted(min(start, end), "right") : times.searchsorted(max(start, end))
    ]
    return inside if start < end else inside[::-1]


def _step(stepper: Any) -> None:
    message = stepper.step()
    if stepper.status == "failed":
        raise RuntimeError(f"{_SINGULAR} A very stiff one may need a shorter span. {message}")
    if not np.isfinite(stepper.y).all():
        raise RuntimeError(f"{_SINGULAR} It gave inf or NaN.")
