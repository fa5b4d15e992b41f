"""`scipy.optimize`. SciPy finds a root, and the implicit function theorem gives its derivatives.

They are derivatives in `args` and in what the function closes over, and not in the first guess.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize as _scipy

from ..core import Primitive
from ..core.tensor import array_of
from ..namespaces import fall_through
from ..ops.values import check
from ..transforms import jacobian, vjp
from . import _callbacks
from ._extending import NoRule, real_double, refuse_any

__getattr__, __dir__ = fall_through(__name__)

_NOISE = 1e-4  # relative: the function may itself come from a solver


class _Search(NamedTuple):
    problem: _callbacks.Problem
    run: Callable[..., Any]  # takes the function, its args, the options and the first guess
    witness: _callbacks.Witness
    tolerance: float  # the loosest that the user gave


def _root_forward(start: Any, *arrays: Any, search: _Search) -> Any:
    search.witness.check()
    return np.asarray(search.problem.solved(search.run, arrays, start.copy()), np.float64)


def _is_near(root: Any, start: Any, miss: Any, slopes: Any, tolerance: float) -> Any:
    """Whether a step of Newton's would hardly move it. A solver's own verdict errs both ways."""
    size, moved = abs(root).max(), np.minimum(abs(start.reshape(-1) - root).max(), 1)
    allowed = 10 * tolerance * (1 + size) + _NOISE * (size + moved)
    if root.size == 1:
        return np.all((miss == 0) | (abs(miss) <= allowed * abs(slopes)))
    try:
        return abs(np.linalg.solve(slopes, miss)).max() <= allowed
    except np.linalg.LinAlgError as error:
        error.add_note(
            "The equations do not fix the root, so it has no derivative. Replace one that follows "
            "from the others, as by a conserved total."
        )
        raise


def _root_rule(g: Any, root: Any, inputs: Any, wanted: list[bool], search: _Search) -> Any:
    """If f(x, p) stays 0, then dx = -(df/dx)⁻¹ (df/dp) dp."""
    arrays, shares = inputs[1:], [None] * len(inputs)
    chosen = _callbacks.positions_of(wanted[1:])
    if not chosen:
        return shares
    search.witness.check()
    residual, values = _callbacks.varying(
        lambda x, arrays: search.problem.callback.result([x], arrays), arrays, chosen
    )
    slopes = jacobian(residual)(root, *values).reshape(-1, root.size)
    if len(slopes) != root.size:
        raise ValueError(f"A root's derivative needs {root.size} equations, not {len(slopes)}.")
    miss, pull_back = vjp(lambda *values: residual(root.copy(), *values), *values)
    start, found = inputs[0], _is_near(root, inputs[0], miss, slopes, search.tolerance)
    if (
        start.ndim > root.ndim
    ):  # a bracket also closes in on a pole, where the slope goes the other way
        rising = np.sign(residual(start[0], *values)) * np.sign(start[0] - start[1])
        found = found & ~np.any((rising * slopes < 0) & (miss != 0))
    check(
        found | np.all(g == 0),
        "The solver stopped where the function is not 0 but {}, so its result has no derivative. "
        "Check that there is a root, and not a pole or a jump, and start nearer to it.",
        abs(miss).max(),
    )
    weights = -g.reshape(-1) / slopes[0] if root.size == 1 else np.linalg.solve(slopes.T, -g)
    for position, share in zip(chosen, pull_back(weights), strict=True):
        shares[1 + position] = array_of(share) if type(root) is np.ndarray else share
    return shares


_root = Primitive("root", _root_forward, joint=_root_rule)


def _find_root(function: Any, args: Any, start: Any, run: Any, options: dict[str, Any]) -> Any:
    full_output = options.pop("full_output", False)
    args = args if isinstance(args, tuple) else (args,)
    problem, arrays = _callbacks.split_args(function, args, options)
    tolerance = max(1e-12, *[options.get(key) or 0 for key in ("xtol", "rtol", "tol")])
    search = _Search(problem, run, _callbacks.Witness(problem), tolerance)
    start = real_double(start)
    root = _root(start, *arrays, search=search)
    found = array_of(root)
    guess = array_of(start).reshape(-1)[: found.size].reshape(found.shape)
    search.witness.see([[found], [guess]], arrays, root)
    root = _callbacks.as_scipy_would(root)
    if not full_output:
        return root
    *given, options = problem.given(arrays)
    return root, *run(*given, options | {"full_output": True}, *_callbacks.values_of(start))[1:]


@functools.wraps(_scipy.brentq)
def _brentq(f: Any, *args: Any, **options: Any) -> Any:
    """SciPy's C code goes on after a conversion that was refused, so convert for it."""
    return _scipy.brentq(lambda *x: float(f(*x)), *args, **options)


@_callbacks.extends_solver(_brentq)
def brentq(f: Any, a: Any, b: Any, args: Any = (), **options: Any) -> Any:
    """The scalar x from `a` to `b` at which `f(x, *args)` is 0.

    >>> root = lambda c: brentq(lambda x: x * x - c, 0, 9)
    >>> round(float(ag.grad(root)(4.0)), 9)
    0.25
    """
    return _find_root(
        f, args, [a, b], lambda f, args, rest, ends: _brentq(f, *ends, args, **rest), options
    )


@_callbacks.extends_solver(_scipy.newton)
def newton(func: Any, x0: Any, args: Any = (), **options: Any) -> Any:
    """The scalar x near `x0` at which `func(x, *args)` is 0.

    >>> round(float(ag.grad(lambda c: newton(lambda x: x * x - c, 2.0))(4.0)), 9)
    0.25
    """

    def solve(f: Any, args: Any, rest: dict[str, Any], x0: Any) -> Any:
        return _scipy.newton(f, x0[()], args=args, **rest)

    if np.ndim(x0):
        raise NoRule("of an array", "Write optimize.fsolve, or ag.vmap of a call on one number.")
    return _find_root(func, tuple(args), x0, solve, options)


@_callbacks.extends_solver(_scipy.root_scalar)
def root_scalar(f: Any, args: Any = (), **options: Any) -> Any:
    """As `brentq` or `newton`, in a result whose `root` alone has derivatives. It does not compile.

    >>> root = lambda c: root_scalar(lambda x: x * x - c, bracket=[0, 9]).root
    >>> round(float(ag.grad(root)(4.0)), 9)
    0.25
    """
    is_open = str(options.get("method")).lower() in ("newton", "secant", "halley")
    first = "x0" if is_open or "bracket" not in options else "bracket"
    if first not in options:
        raise ValueError("root_scalar needs a bracket, or x0 for a method that takes none.")

    def solve(f: Any, args: Any, rest: dict[str, Any], start: Any) -> Any:
        given = {k: x for k, x in rest.items() if k != "full_output"} | {first: start[()]}
        result = _scipy.root_scalar(f, args, **given)
        return (None, result) if "full_output" in rest else result.root

    refuse_any(**{key: options.get(key) is True for key in ("fprime", "fprime2")})
    start = options.pop(first)
    x, result = _find_root(f, args, start, solve, options | {"full_output": True})
    result.root = x
    return result


@_callbacks.extends_solver(_scipy.fsolve)
def fsolve(func: Any, x0: Any, args: Any = (), **options: Any) -> Any:
    """The vector x near `x0` at which the vector `func(x, *args)` is 0.

    >>> root = lambda c: fsolve(lambda x, c: x * x - c, [1.0], args=(c,))[0]
    >>> round(float(ag.grad(root)(4.0)), 9)
    0.25
    """
    return _find_root(
        func, args, x0, lambda f, args, rest, x0: _scipy.fsolve(f, x0, args, **rest), options
    )


@_callbacks.extends_solver(_scipy.root)
def root(fun: Any, x0: Any, args: Any = (), **options: Any) -> Any:
    """As `fsolve`, in a result whose `x` alone has derivatives. It does not compile.

    >>> round(float(ag.grad(lambda c: root(lambda x: x * x - c, [1.0]).x[0])(4.0)), 9)
    0.25
    """

    def solve(f: Any, args: Any, rest: dict[str, Any], x0: Any) -> Any:
        result = _scipy.root(f, x0, args, **{k: x for k, x in rest.items() if k != "full_output"})
        return (None, result) if "full_output" in rest else result.x

    refuse_any(jac=options.get("jac") is True)  # the function would then return a pair
    x0 = np.ravel(real_double(x0))
    x, result = _find_root(fun, args, x0, solve, options | {"full_output": True})
    result.x = x
    return result
