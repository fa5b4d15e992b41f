"""The solution of a differential equation as a primitive, with its derivatives.

A gradient comes from the adjoint equation, whose cost does not grow with the number of parameters.
If the gradient is itself being differentiated, it comes from the sensitivity equations instead:
they are a differential equation like the first, so the same primitive gives every order.
"""

import functools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..compiler.tracing.origins import unwatched
from ..core import Family, Primitive, Tensor
from ..core.cotangents import cleared
from ..core.modes import Mode, in_mode
from ..core.tensor import array_of
from ..ops.families import Batch
from ..ops.values import check
from ..transforms import vjp
from ._callbacks import as_scipy_would, copies, positions_of, varying
from ._extending import is_differentiated
from ._paths import Field, Sensitivities, Trip, fast, rate_of
from ._stepping import Solver


def _adjoint_rate(field: Any, chosen: tuple[int, ...], t: Any, y: Any, g: Any, *arrays: Any) -> Any:
    rate, values = varying(functools.partial(field.rate, t), arrays, chosen)
    return -np.concatenate([np.ravel(share) for share in vjp(rate, y, *values)[1](g)])


@contextmanager
def _on_its_own() -> Iterator[None]:
    """No outer transform or `jit` sees it. The user's own solve has shown them all they need.

    Nor does it take their `errstate`, under which the rates might not compile.
    """
    with in_mode(Mode(True, ())), unwatched(), np.errstate(all="ignore"):
        yield


def _flow_forward(y0: Any, start: Any, times: Any, *arrays: Any, field: Any, solver: Solver) -> Any:
    solver.witness.check()
    if type(field) is Field:
        return solver.solve(y0, start, times, arrays)
    if times[-1] == start:
        return np.tile(y0, (len(times), 1)), np.True_
    with _on_its_own():
        trip = Trip(field, y0, start, times, arrays)
        return trip.path(trip.guided(solver))[0](times).T, np.True_


@_on_its_own()
def _adjoint_forward(
    g: Any, y0: Any, start: Any, times: Any, *arrays: Any, field: Any, solver: Solver, chosen: Any
) -> Any:
    """Go back from the last time, and take up g at each. y is interpolated, since solving for it
    backwards would be unstable wherever the system loses energy. A stack of g shares that path."""
    solver.witness.check()
    n, stops = len(y0), np.r_[start, times]
    values, adjoint_rate = copies(arrays), fast(_adjoint_rate, solver, field, chosen)
    if times[-1] != start and g.any():
        path, guided = Trip(field, y0, start, times, arrays).resolved(solver, chosen)
        is_first = type(field) is Field  # for which only the path needs a finer tolerance
        solver = guided._replace(rtol=solver.rtol, atol=solver.atol) if is_first else guided

    def rate(t: float, total: Any) -> Any:
        return adjoint_rate(t, path(t), total[:n], *values)

    def go_back(g: Any, total: Any) -> Any:
        scale = np.abs(g).max(initial=0)  # so that atol means the same for any loss
        if not 0 < scale < math.inf:
            return total if scale == 0 else total + np.nan
        for i in reversed(range(len(times))):
            total[:n] += g[i] / scale
            if stops[i] != stops[i + 1] and total[:n].any():
                *_, last = solver.steps(rate, stops[i + 1], stops[i], total)
                total = last.y.copy()
        return total * scale

    totals = np.zeros((*g.shape[:-2], n + sum(arrays[i].size for i in chosen)))
    for row in np.ndindex(g.shape[:-2]):
        totals[row] = go_back(g[row], totals[row])
    return totals


def _batch_adjoint(primitive: Primitive, args: Any, size: int, **params: Any) -> Any:
    if any(type(x) is Batch for x in args[1:]):
        return None
    return primitive(args[0].values, *args[1:], **params)


def _flow_rule(g: Any, ys: Any, inputs: Any, wanted: list[bool], field: Any, solver: Solver) -> Any:
    (g, _), (ys, success), (y0, start, times, *arrays) = g, ys, inputs
    g = cleared(g)
    check(
        success | np.all(g == 0),
        "odeint failed, as its warning says, so its result has no derivative.",
    )
    n, chosen = len(y0), positions_of(wanted[3:])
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
        shares[1] = -total[:n] @ rate_of(field, start[()], y0, *own)
    if wanted[2]:
        rates = np.stack([rate_of(field, t, y, *own) for t, y in zip(times, ys, strict=True)])
        shares[2] = (g * rates).sum(1)
    return list(map(array_of, shares)) if type(ys) is np.ndarray else shares


_flow: Primitive = Primitive("flow", _flow_forward, joint=_flow_rule)
_adjoint = Primitive("flow_adjoint", _adjoint_forward, family=Family(_batch_adjoint))


def flow(field: Field, solver: Solver, y0: Any, start: Any, times: Any, arrays: list[Any]) -> Any:
    """The states at `times`, of shape (len(times), len(y0))."""
    states = _flow(y0, start.reshape(()), times, *arrays, field=field, solver=solver)[0]
    few = slice(None, None, 1 + len(times) // 8)
    pairs = zip(array_of(times)[few], array_of(states)[few], strict=True)
    solver.witness.see([x[:: 1 if field.time_first else -1] for x in pairs], arrays, states)
    return as_scipy_would(states)
