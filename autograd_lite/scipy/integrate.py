"""`scipy.integrate`. Solutions have derivatives in the start, the times, `args` and closures."""

import math
from functools import partial
from typing import Any

import numpy as np
from scipy import integrate as _scipy
from scipy.optimize import OptimizeResult as _Result

from ..core import Tensor, as_operand
from ..core.dispatch import IMPLEMENTATIONS
from ..namespaces import fall_through
from ..ops.arguments import as_float, owned
from ..ops.complex_numbers import from_parts, is_complex
from ..ops.values import check
from ._callbacks import Witness, extends_solver, split_args, values_of
from ._extending import NoRule, extends, real_double
from ._flow import flow
from ._paths import Field
from ._stepping import Solver

__getattr__, __dir__ = fall_through(__name__)

_LOOSEST = 1e-6  # the relative tolerance of a gradient: the errors of its solves add up
_SUCCESSES = "Integration successful", "Nothing was done"


def _limits(rtol: Any, atol: Any, max_step: float) -> tuple[float, float, float]:
    """For the derivative's solves, from those of the user's."""
    rtol = min(float(np.min(rtol)), _LOOSEST)
    atol = min(float(np.min(atol)), rtol / 100) or rtol * 1e-10  # our equations start from 0
    return rtol, atol, max_step


def _vector(name: str, x: Any) -> Any:
    x = np.atleast_1d(real_double(x))
    if x.ndim > 1 or not x.size:
        raise ValueError(f"{name} must be a vector with some elements, not of shape {x.shape}.")
    return x


@extends_solver(_scipy.odeint)
def odeint(func: Any, y0: Any, t: Any, args: Any = (), **options: Any) -> Any:
    """The states, of shape (len(t), len(y0)), where dy/dt is `func(y, t, *args)`.

    >>> end = lambda rate: odeint(lambda y, t, k: k * y, 1.0, [0, 2], args=(rate,))[-1, 0]
    >>> round(float(ag.grad(end)(0.0)), 6)
    2.0
    """
    full_output = options.pop("full_output", False)
    if not isinstance(args, tuple):
        raise TypeError("odeint takes its args in a tuple, as in args=(rate,).")

    def run(function: Any, args: Any, options: Any, y0: Any, start: Any, times: Any) -> Any:
        states, report = _scipy.odeint(function, y0, times, args, full_output=True, **options)
        return states, np.bool_(report["message"].startswith(_SUCCESSES))

    rtol, atol = (1.49012e-8 if options.get(x) is None else options[x] for x in ("rtol", "atol"))
    limits = _limits(rtol, atol, options.get("hmax") or math.inf)
    critical = np.unique([] if options.get("tcrit") is None else np.asarray(options["tcrit"]))
    problem, arrays = split_args(func, args, options)
    y0, times = _vector("y0", y0), _vector("t", t)
    stops = tuple(critical.tolist())
    solver = Solver(problem, run, "LSODA", *limits, Witness(problem), stops)
    field = Field(problem.callback, bool(options.get("tfirst")))
    states = flow(field, solver, y0, times[:1], times, arrays)
    if not full_output:
        return states
    func, args, options = problem.given(arrays)
    return states, _scipy.odeint(func, *values_of(y0, times), args, full_output=True, **options)[1]


def _to_reals(z: Any) -> Any:
    return np.concatenate([z.real, z.imag])


def _to_complex(y: Any) -> Any:
    return from_parts(y[: len(y) // 2], y[len(y) // 2 :])


def _in_reals(fun: Any, t: Any, y: Any, *args: Any) -> Any:
    return _to_reals(np.broadcast_to(as_operand(fun(t, _to_complex(y), *args)), (len(y) // 2,)))


def _in_complex(fun: Any, t: Any, z: Any, *args: Any) -> Any:
    return _to_complex(fun(t, _to_reals(z), *args))


def _of_one_column(fun: Any, t: Any, y: Any, *args: Any) -> Any:
    return as_operand(fun(t, y[:, None], *args)).reshape(-1)


@extends_solver(_scipy.solve_ivp)
def solve_ivp(
    fun: Any,
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: bool = False,
    args: Any = None,
    **options: Any,
) -> Any:
    """A result with `t`, and `y` of shape (len(y0), len(t)), where dy/dt is `fun(t, y, *args)`.

    It raises if the solver fails. Without `t_eval` the solver chooses the times from the values,
    so that the call neither compiles nor goes through `vmap`.

    >>> end = lambda y0: solve_ivp(lambda t, y: -y, (0, 1), y0).y[0, -1]
    >>> ag.grad(end)(np.ones(1)).round(4)
    array([0.3679])
    """
    if options.get("events") is not None:
        raise NoRule("with events=", "Find the time with optimize.brentq, and solve up to it.")
    if options.pop("vectorized", False):
        fun = partial(_of_one_column, fun)
    if in_parts := is_complex(y0 := as_operand(y0)):  # the derivative's equations are real
        fun, y0 = partial(_in_reals, fun), _to_reals(y0)
    span, y0 = _vector("t_span", t_span), _vector("y0", y0)
    if span.size != 2:
        raise ValueError(f"t_span holds a start and an end, not {span.size} times.")
    span, y0 = span.copy(), y0.copy()  # `sol` may be called after they have changed
    problem, arrays = split_args(fun, () if args is None else args, options)
    arrays = [x.copy() for x in arrays] if dense_output else arrays

    def solve(function: Any, args: Any, options: Any, ends: Any, y0: Any, times: Any = None) -> Any:
        if in_parts:  # SciPy chooses other steps for complex numbers
            function, y0 = partial(_in_complex, function), _to_complex(y0)
        solution = _scipy.solve_ivp(function, ends, y0, method, times, args=args or None, **options)
        if not solution.success:
            raise RuntimeError(f"The differential equation could not be solved. {solution.message}")
        return solution

    def run(function: Any, args: Any, options: Any, y0: Any, start: Any, times: Any) -> Any:
        """The end of the span comes last among the times, since the solver's steps depend on it."""
        states = y0
        if start != times[-1]:
            found = solve(function, args, options, (start, times[-1]), y0, times[:-1]).y
            states = np.transpose(_to_reals(found) if in_parts else found)
        states = np.broadcast_to(states, (len(times) - 1, len(y0)))
        return np.pad(states, [(0, 1), (0, 0)], "edge"), np.True_

    if t_eval is None:
        steps = problem.solved(solve, arrays, *values_of(span, y0)).t
        t_eval = np.concatenate([span[:1], steps[1:-1], span[1:]])
    limits = [options.get(*x) for x in (("rtol", 1e-3), ("atol", 1e-6), ("max_step", math.inf))]
    solver = Solver(problem, run, method, *_limits(*limits), Witness(problem))
    times = _vector("t_eval", t_eval)

    def states_at(times: Any) -> Any:
        stops = np.concatenate([times, span[1:]])
        states = flow(Field(problem.callback, True), solver, y0, span[:1], stops, arrays)[:-1].T
        return _to_complex(states) if in_parts else owned(states)

    def interpolated(t: Any) -> Any:
        """Another solve takes the same steps, and so interpolates between the same states."""
        t = real_double(t)
        flat = t.reshape(-1)
        order = values_of(flat * (span[1] - span[0]))[0]
        _, firsts, places = np.unique(order, return_index=True, return_inverse=True)
        if isinstance(t, Tensor) and t.requires_grad and len(firsts) < t.size:
            raise ValueError("sol takes no repeats among times that are being differentiated.")
        return states_at(flat[firsts])[:, places.reshape(t.shape)]

    return _Result(
        t=times.copy(),
        y=states_at(times),
        sol=interpolated if dense_output else None,
        t_events=None,
        y_events=None,
        status=0,
        success=True,
        message="The solver successfully reached the end of the integration interval.",
    )


@extends(_scipy.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    """As `np.trapezoid`.

    >>> trapezoid(ag.tensor([1.0, 3.0]))
    tensor(2.)
    """
    return IMPLEMENTATIONS[np.trapezoid](y, x, dx, axis)


def _samples(y: Any, x: Any, dx: Any, axis: int) -> tuple[Any, Any]:
    """y and the steps between its points, with `axis` last."""
    y = np.moveaxis(as_float(y), axis, -1)
    if not y.shape[-1]:
        raise ValueError("An integral needs at least one point along its axis.")
    if x is None:
        return y, np.ones(y.shape[-1] - 1, y.real.dtype) * dx
    x = as_float(x)
    if x.ndim not in (1, y.ndim) or x.shape[axis if x.ndim > 1 else 0] != y.shape[-1]:
        raise ValueError(f"x needs {y.shape[-1]} points along the axis, not shape {x.shape}.")
    return y, np.diff(np.moveaxis(x, axis, -1) if x.ndim > 1 else x)


@extends(_scipy.cumulative_trapezoid)
def cumulative_trapezoid(
    y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None
) -> Any:
    """The integral up to each point after the first; with `initial=0`, up to every point.

    >>> cumulative_trapezoid(ag.tensor([1.0, 3.0, 5.0]), initial=0)
    tensor([0., 2., 6.])
    """
    if initial not in (None, 0):
        raise ValueError(f"cumulative_trapezoid takes initial=None or 0, not {initial}.")
    y, steps = _samples(y, x, dx, axis)
    areas = steps * (y[..., 1:] + y[..., :-1]) / 2
    totals = np.cumulative_sum(areas, axis=-1, include_initial=initial is not None)
    return owned(np.moveaxis(totals, -1, axis))


@extends(_scipy.simpson)
def simpson(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    """The integral of a parabola over each two steps. A step left over takes that of the last two.

    >>> simpson(ag.tensor([0.0, 3.0, 12.0]))
    tensor(8.)
    """
    y, steps = _samples(y, x, dx, axis)
    areas = steps * (y[..., 1:] + y[..., :-1]) / 2
    if y.shape[-1] < 3:
        return areas.sum(-1)
    check(steps != 0, "simpson needs distinct points in x.")
    bends = np.diff(np.diff(y) / steps) / (steps[..., 1:] + steps[..., :-1])
    parabolas = np.minimum(np.arange(steps.shape[-1]) // 2 * 2, steps.shape[-1] - 2)
    return np.sum(areas - bends[..., parabolas] * steps**3 / 6, -1)
