"""The solution of a differential equation as a primitive, with its derivatives.

A gradient comes from the adjoint equation, whose cost does not grow with the number of parameters.
If the gradient is itself being differentiated, it comes from the sensitivity equations instead:
they are a differential equation like the first, so the same primitive gives every order.
"""

import functools
import math
import sys
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import integrate

from ..compiler import jit
from ..core import Primitive, Tensor
from ..core.cotangents import cleared
from ..core.modes import Mode, switched
from ..ops.values import check
from ..transforms import jacobian, vjp
from ..transforms.trace import array_of
from ._callbacks import Callback, Witness, as_scipy_would, copies, varying, wanted_arrays
from ._extending import is_differentiated
from ._jumps import refuse_jumps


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


class Solver(NamedTuple):
    """`run(function, args, y0, start, times)` is the user's call, which gives the states and
    whether it succeeded. The rest is for our own solves."""

    run: Callable[..., Any]
    method: Any
    rtol: float
    atol: float
    max_step: float
    witness: Witness
    critical: tuple[float, ...] = ()  # times that no step may pass over

    def solve(self, rate: Any, start: float, end: float, y0: Any, **options: Any) -> list[Any]:
        """A solution for each stretch between critical times."""
        inside = [t for t in self.critical if min(start, end) < t < max(start, end)]
        pieces = []
        for span in pairwise([start, *sorted(inside, reverse=bool(end < start)), end]):
            pieces.append(self._solve(rate, span, y0, **options))
            y0 = pieces[-1].y[:, -1]
        return pieces

    def _solve(self, rate: Any, span: tuple[float, float], y0: Any, **options: Any) -> Any:
        def flushed(t: float, y: Any) -> Any:
            """LSODA divides by the size of the rate, which overflows in the tail of a pulse."""
            change = rate(t, y)
            return np.where(abs(change) < self.atol * 1e-100, 0.0, change)

        options |= {"rtol": self.rtol, "atol": self.atol, "max_step": self.max_step}
        solution = succeeded(integrate.solve_ivp(flushed, span, y0, self.method, **options))
        if not np.isfinite(solution.y[:, -1]).all():
            raise RuntimeError(
                "The equation for the solution's derivative gave inf or NaN. Check that the rate "
                "has finite derivatives along the whole path, which np.sqrt(y) at 0 has not."
            )
        return solution


def succeeded(solution: Any) -> Any:
    if not solution.success:
        raise RuntimeError(f"The differential equation could not be solved. {solution.message}")
    return solution


def _rate(field: Any, t: Any, y: Any, *arrays: Any) -> Any:
    return field.rate(t, y.copy(), arrays)


def _adjoint_rate(field: Any, chosen: tuple[int, ...], t: Any, y: Any, g: Any, *arrays: Any) -> Any:
    rate, values = varying(functools.partial(field.rate, t), arrays, chosen)
    return -np.concatenate([np.ravel(share) for share in vjp(rate, y, *values)[1](g)])


_COMPILED = {function: jit(function, warn=False) for function in (_rate, _adjoint_rate)}


def _fast(function: Callable[..., Any], *leading: Any) -> Callable[..., Any]:
    """A solver calls it thousands of times. But no compiling while an outer `jit` watches."""
    chosen = function if sys.getprofile() else _COMPILED[function]
    return lambda t, *rest: np.asarray(chosen(*leading, np.float64(t), *rest))


def _path(field: Any, solver: Solver, y0: Any, start: Any, end: Any, arrays: Any) -> Any:
    """y as a function of time."""
    rate = _fast(_rate, field)
    pieces = solver.solve(lambda t, y: rate(t, y, *arrays), start, end, y0, dense_output=True)
    times = np.concatenate([[start], *[piece.sol.ts[1:] for piece in pieces]])
    return integrate.OdeSolution(times, [x for piece in pieces for x in piece.sol.interpolants])


def _flow_forward(y0: Any, start: Any, times: Any, *arrays: Any, field: Any, solver: Solver) -> Any:
    solver.witness.check()
    if type(field) is Field:
        return solver.run(*field.callback.given(copies(arrays)), y0.copy(), start[()], times.copy())
    if times[-1] == start:
        return np.tile(y0, (len(times), 1)), np.True_
    with switched(Mode(True, ())):  # the user's own call has shown that nothing else is traced
        path = _path(field, solver, y0, start[()], times[-1], copies(arrays))
        refuse_jumps(field.inner, path.ts, lambda t: path(t)[: field.size], arrays, field.chosen)
        return path(times).T, np.True_


def _adjoint_forward(
    g: Any, y0: Any, start: Any, times: Any, *arrays: Any, field: Any, solver: Solver, chosen: Any
) -> Any:
    """Go back from the last time, and take up g at each. y is interpolated, since solving for it
    backwards would be unstable wherever the system loses energy."""
    solver.witness.check()
    n, scale = len(y0), np.abs(g).max(initial=0)  # so that atol means the same for any loss
    total = np.zeros(n + sum(arrays[i].size for i in chosen))
    if not 0 < scale < math.inf:
        return total if scale == 0 else total + np.nan
    values, rate = copies(arrays), _fast(_adjoint_rate, field, chosen)
    stops = np.r_[start, times]
    with switched(Mode(True, ())):
        moves = times[-1] != start
        path: Any = moves and _path(field, solver, y0, start[()], times[-1], values)
        if moves:
            refuse_jumps(field, path.ts, path, arrays, chosen)
        for i in reversed(range(len(times))):
            total[:n] += g[i] / scale
            if stops[i] != stops[i + 1] and total[:n].any():
                total = solver.solve(
                    lambda t, state: rate(t, path(t), state[:n], *values),
                    *(stops[i + 1], stops[i], total),
                )[-1].y[:, -1]
    return total * scale


def _flow_rule(g: Any, ys: Any, inputs: Any, wanted: list[bool], field: Any, solver: Solver) -> Any:
    (g, _), (ys, success), (y0, start, times, *arrays) = g, ys, inputs
    g = cleared(g)
    check(
        success | np.all(g == 0),
        "odeint failed, as its warning says, so its result has no derivative.",
    )
    n, chosen = len(y0), wanted_arrays(arrays, wanted[3:])
    if is_differentiated(g, *inputs):
        skipped = 0 if wanted[0] or wanted[1] else n
        slopes = np.eye(n + sum(arrays[i].size for i in chosen), n)[skipped:]
        state, wider = np.concatenate([y0, slopes.ravel()]), Sensitivities(field, n, chosen)
        states = _flow(state, *inputs[1:], field=wider, solver=solver)[0]
        found = states[:, n:].reshape(len(times), len(slopes), n)
        total = np.pad((found * g[:, None]).sum((0, 2)), (skipped, 0))
    else:
        total = _adjoint(g, *inputs, field=field, solver=solver, chosen=chosen)
    shares, end = [total[:n] if wanted[0] else None, None, None] + [None] * len(arrays), n
    for i in chosen:
        shares[3 + i] = total[end : (end := end + arrays[i].size)].reshape(arrays[i].shape)
    own = arrays if isinstance(ys, Tensor) else copies(arrays)
    if wanted[1]:  # to start later is to start from an earlier point of the path
        shares[1] = -total[:n] @ _rate(field, start[()], y0, *own)
    if wanted[2]:
        rates = np.stack([_rate(field, t, y, *own) for t, y in zip(times, ys, strict=True)])
        shares[2] = (g * rates).sum(1)
    return list(map(array_of, shares)) if type(ys) is np.ndarray else shares


_flow: Primitive = Primitive("flow", _flow_forward, joint=_flow_rule)
_adjoint = Primitive("flow_adjoint", _adjoint_forward)


def flow(field: Field, solver: Solver, y0: Any, start: Any, times: Any, arrays: list[Any]) -> Any:
    """The states at `times`, of shape (len(times), len(y0))."""
    states = _flow(y0, start.reshape(()), times, *arrays, field=field, solver=solver)[0]
    few = slice(None, None, 1 + len(times) // 8)
    pairs = zip(array_of(times)[few], array_of(states)[few], strict=True)
    solver.witness.see(field.callback, [x[:: 1 if field.time_first else -1] for x in pairs], arrays)
    return as_scipy_would(states)
