"""A differential equation, and a path through it that is fine enough to take derivatives along."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import integrate

from ..compiler import jit
from ..transforms import jacobian
from ._callbacks import Callback, copies, varying
from ._closures import code_of
from ._stepping import Solver
from ._switches import SwitchFinder

_TIGHTEST = 1e-12  # of the relative tolerances that a path is tried with
_JUMPS = (
    "The equation's rate jumps at t = {:.6g}, or for a second derivative has a kink, and the state "
    "or a parameter decides when, so the derivative would be wrong. Smooth the switch, as with "
    "scipy.special.expit, or solve each piece apart, with a function that has no switch."
)


class Field(NamedTuple):
    """dy/dt as the user wrote it."""

    callback: Callback
    time_first: bool

    def rate(self, t: Any, y: Any, arrays: Sequence[Any]) -> Any:
        rate = self.callback.result((t, y) if self.time_first else (y, t), arrays)
        return rate if rate.shape == y.shape else np.broadcast_to(rate, y.shape)


class Sensitivities(NamedTuple):
    """A field whose state is y, followed by dy/dp for each p of y0 and of the chosen arrays."""

    inner: Any
    size: int  # of y
    chosen: tuple[int, ...]

    def rate(self, t: Any, state: Any, arrays: Sequence[Any]) -> Any:
        n = self.size
        rate, values = varying(functools.partial(self.inner.rate, t), arrays, self.chosen)
        y, slopes = state[:n], state[n:].reshape(-1, n)
        in_y, *in_arrays = jacobian(rate, range(1 + len(values)))(y, *values)
        direct = [x.reshape(n, -1).T for x in in_arrays]
        direct.insert(0, np.zeros((len(slopes) - sum(map(len, direct)), n)))
        change = slopes @ in_y.T + np.concatenate(direct)
        return np.concatenate([rate(y.copy(), *values), change.reshape(-1)])


def rate_of(field: Any, t: Any, y: Any, *arrays: Any) -> Any:
    return field.rate(t, y.copy(), arrays)


@functools.lru_cache(maxsize=32)
def _compiled(function: Callable[..., Any], equation: object) -> Callable[..., Any]:
    """One for each equation, since a jitted function compiles only a few versions at once."""
    return jit(function, warn=False)


def fast(function: Callable[..., Any], solver: Solver, *leading: Any) -> Callable[..., Any]:
    """A solver calls it thousands of times."""
    compiled = _compiled(function, code_of(solver.problem.callback.function))
    return lambda t, *rest: np.asarray(compiled(*leading, np.float64(t), *rest))


class Trip(NamedTuple):
    """What one solve is asked for."""

    field: Any
    y0: Any
    start: Any
    times: Any
    arrays: Sequence[Any]

    def guided(self, solver: Solver) -> Solver:
        """One that misses nothing which the solves beneath this one saw."""
        if type(self.field) is Field:
            return solver.after_repeat(*self[1:])
        beneath = self._replace(field=self.field.inner, y0=self.y0[: self.field.size])
        finer = beneath.resolved(solver, self.field.chosen)[1]
        # At a steep switch, a second derivative is the small difference of two large parts.
        return finer if finer.critical == solver.critical else _tightened(finer, _TIGHTEST)

    def path(self, solver: Solver) -> tuple[Any, list[float]]:
        """y as a function of time, and the times at which the rate was taken."""
        compiled, values, called = fast(rate_of, solver, self.field), copies(self.arrays), []

        def rate(t: float, y: Any) -> Any:
            called.append(t)
            return compiled(t, y, *values)

        steps = solver.steps(rate, self.start[()], self.times[-1], self.y0)
        pieces = [step.dense_output() for step in steps if step.t != step.t_old]
        return integrate.OdeSolution([self.start, *[piece.t for piece in pieces]], pieces), called

    def resolved(self, solver: Solver, chosen: Sequence[int]) -> tuple[Any, Solver]:
        """A path that steps through each steep switch and not over it, and a solver for the
        derivative's equations along that path."""
        solver, rate = self.guided(solver), fast(rate_of, solver, self.field)
        duration = abs(self.times[-1] - self.start)
        finder = SwitchFinder(rate, copies(self.arrays), chosen, solver.atol, duration)
        while True:
            (path, called), switches, is_last = self.path(solver), [], solver.rtol <= _TIGHTEST
            for switch in finder.switches(path.ts, path(path.ts).T):
                if switch.moves and (switch.is_jump or (is_last and switch.depth > 3)):
                    raise RuntimeError(_JUMPS.format(switch.times[0]))
                switches.append(switch)
            stops = [time for switch in switches if not switch.is_jump for time in switch.times]
            if is_last or not any(switch.moves for switch in switches):
                return path, solver.heeding(called, stops)
            solver = _tightened(solver.heeding([], stops), solver.rtol / 1000)


def _tightened(solver: Solver, rtol: float) -> Solver:
    rtol = min(_TIGHTEST if rtol < 2 * _TIGHTEST else rtol, solver.rtol)
    return solver._replace(rtol=rtol, atol=solver.atol * rtol / solver.rtol)
