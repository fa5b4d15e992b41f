"""Linear systems, inverses, powers, and the Cholesky and QR factorisations."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg._linalg import QRResult

from ..core import Family, Primitive, Selected, implements, masks
from ..core.cotangents import cleared
from . import determinants, eigen, einsum, norms  # noqa: F401 (the rest of np.linalg)
from .arguments import as_dtype, as_float, in_c_order, mutable, owned
from .complex_numbers import adjoint, in_conjugates, squared_size
from .families import MATRICES, feeding_matrices
from .matrices import as_matrices, lower_half, mirrored, onto_triangle, or_zeros, triangle
from .products import times
from .spectral import through_complement
from .values import check

_BLOCK = 64  # rows of a factor, below which halving it saves no time


def _solve_forward(a: Any, b: Any) -> Any:
    if b.ndim == 2 or b.ndim < a.ndim or math.prod(a.shape[:-2]) != 1:
        return np.linalg.solve(a, b)
    # NumPy would factorise the one matrix again for each item of the stack.
    columns = np.moveaxis(b, -2, 0)
    flat = columns.reshape(len(columns), math.prod(columns.shape[1:]))
    return np.moveaxis(np.linalg.solve(a.reshape(a.shape[-2:]), flat).reshape(columns.shape), 0, -2)


def _solve_rule(g: Any, y: Any, inputs: Any, wanted: list[bool]) -> list[Any]:
    g_b = _solve(inputs[0].mT, g)
    return [times(-g_b, y.mT) if wanted[0] else None, g_b if wanted[1] else None]


def _pinv_rule(g: Any, y: Any, a: Any, cutoff: Any) -> Any:
    """The derivative among matrices of the same rank: across ranks, pinv jumps."""
    if a.shape[-2] < a.shape[-1]:  # so that every square intermediate is the small one
        return adjoint(_pinv_rule(adjoint(g), adjoint(y), adjoint(a), cutoff))
    columns, rows = adjoint(g) @ (y @ adjoint(y)), y @ adjoint(g)
    return columns - a @ (y @ columns) + adjoint(y) @ (rows - adjoint(rows) - rows @ (y @ a))


def _through_factor(g: Any, factor: Any) -> Any:
    """Go back through a factorisation by halves, which takes a fraction of the products."""
    n = factor.shape[-1]
    if n <= _BLOCK:
        inverse = _inv(adjoint(factor))  # an upper triangle, so that nothing is pivoted
        return inverse @ ((adjoint(factor) @ g) * lower_half(factor)) @ adjoint(inverse)
    top, bottom = slice(n // 2), slice(n // 2, n)
    first, corner = factor[..., top, top], factor[..., bottom, top]
    last = _through_factor(g[..., bottom, bottom], factor[..., bottom, bottom])
    side = g[..., bottom, top] - (last + adjoint(last)) @ corner
    side = solve_triangular(first.mT, side.mT, lower=False).mT
    rest = _through_factor(g[..., top, top] - adjoint(side) @ corner, first)
    return np.block([[rest, np.zeros(side.mT.shape, side.dtype)], [side, last]])


@in_conjugates
def _cholesky_rule(g: Any, y: Any, a: Any) -> Any:
    return onto_triangle(_through_factor(g, y), upper=False)


@in_conjugates
def _qr_rule(g: Any, y: Any, a: Any, complete: bool) -> Any:
    if a.size == 0:
        return np.zeros(a.shape, a.dtype)
    (q, r), (g_q, g_r) = y, map(or_zeros, g, y)
    (m, n), k = a.shape[-2:], min(a.shape[-2:])
    if q.shape[-1] > k:
        q, extra = q[..., :k], q[..., k:]
        g_q = g_q[..., :k] + through_complement("qr", q, extra, g_q[..., k:], "mode='reduced'")
    if n > m:  # the later columns of r are q.T times those of a
        g_later = g_r[..., k:]
        g_q = g_q + a[..., k:] @ adjoint(g_later)
    r, g_r = r[..., :k, :k], g_r[..., :k, :k]
    check(
        ~(abs(np.diagonal(r, 0, -2, -1)) <= 4 * np.finfo(r.dtype).eps * abs(r).max(-2)),
        "qr has no derivative at a matrix whose column {} depends on the earlier ones. Remove "
        "that column, or use svd or lstsq.",
        np.arange(k),
    )
    share = (g_q + q @ mirrored(r @ adjoint(g_r) - adjoint(g_q) @ q)) @ adjoint(_inv(r))
    return np.concatenate([share, q @ g_later], -1) if n > m else share


def _substitution_forward(a: Any, b: Any, lower: bool) -> Any:
    """Halve the system until it is small, so that nearly all the work is in products."""
    n, half = a.shape[-1], a.shape[-1] // 2
    if n <= 32:
        # Partial pivoting leaves an upper triangle as it is, so turn a lower one around.
        turn = slice(None, None, -1 if lower else 1)
        upper = np.where(triangle(n, n).T, a[..., turn, turn], 0)
        x = _solve_forward(upper, b[..., turn, :])[..., turn, :]
        if n <= 1 or np.isfinite(x).all():  # or 0 * NaN has reached rows that came before it
            return x
    first, second = (slice(half), slice(half, n))[:: 1 if lower else -1]
    known = _substitution_forward(a[..., first, first], b[..., first, :], lower)
    rest = b[..., second, :] - a[..., second, first] @ known
    others = _substitution_forward(a[..., second, second], rest, lower)
    return np.concatenate([known, others][:: 1 if lower else -1], -2)


def _substitution_rule(g: Any, y: Any, inputs: Any, wanted: list[bool], lower: bool) -> list[Any]:
    g_b = solve_triangular(inputs[0].mT, g, lower=not lower)
    g_a = (np.tril if lower else np.triu)(times(-g_b, y.mT)) if wanted[0] else None
    return [g_a, g_b if wanted[1] else None]


def _solving(needed: Callable[..., Any]) -> Family:
    """`needed(reach, **params)` marks the elements of b that selected results come from."""

    @masks.quietly
    def through(rules: Any, g: Selected, y: Any, inputs: Any, wanted: Any, params: Any) -> Any:
        if g.reach is None:
            return rules(cleared(g), y, inputs, wanted, params)
        used = needed(masks.spread(g.reach, y.shape), **params)
        of_a, of_b = rules(cleared(g), np.where(used, y, 0), inputs, wanted, params)
        return [masks.restricted(of_a, feeding_matrices(used)), masks.restricted(of_b, used)]

    return MATRICES._replace(masks=through)


def _earlier_rows(reach: Any, lower: bool) -> Any:
    turn = slice(None, None, -1 if lower else 1)
    return np.cumsum(reach[..., turn, :], -2)[..., turn, :] > 0


SOLVING = _solving(lambda reach, **_: reach.any(-2, keepdims=True))  # column by column
_solve: Primitive = Primitive("solve", _solve_forward, joint=_solve_rule, family=SOLVING)
# Solves a @ x = b for matrices b, and reads only one triangle of a.
solve_triangular: Primitive = Primitive(
    "solve_triangular",
    _substitution_forward,
    joint=_substitution_rule,
    family=_solving(_earlier_rows),
)
_inv = Primitive("inv", np.linalg.inv, lambda g, y, a: -(y.mT @ g @ y.mT), family=MATRICES)
_pinv = Primitive(
    "pinv",
    lambda a, cutoff: np.linalg.pinv(a, cutoff[..., 0, 0]),
    in_conjugates(_pinv_rule),
    family=MATRICES,
)
_cholesky = Primitive("cholesky", np.linalg.cholesky, _cholesky_rule, family=MATRICES)
_qr = Primitive(
    "qr",
    lambda a, complete: np.linalg.qr(a, "complete" if complete else "reduced"),
    _qr_rule,
    family=MATRICES,
)


@implements(np.linalg.solve)
def _numpy_solve(a: Any, b: Any) -> Any:
    a, b = as_matrices("solve", a, square=True), as_float(b)
    if b.ndim == 0 or b.shape[-min(b.ndim, 2)] != a.shape[-1]:
        n = a.shape[-1]
        raise ValueError(
            f"solve with a of shape {a.shape} needs b of shape ({n},) or (..., {n}, k), not "
            f"{b.shape}. For a stack of vectors, pass b[..., None]."
        )
    if b.ndim > 1:
        return in_c_order(_solve(a, b))
    return owned(_solve(a, b.reshape((b.size, 1))).reshape(a.shape[:-1]))


@implements(np.linalg.inv)
def _numpy_inv(a: Any) -> Any:
    return _inv(as_matrices("inv", a, square=True))


@implements(np.linalg.pinv)
def _numpy_pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = ...) -> Any:
    a = as_matrices("pinv", a, square=hermitian)
    a = mirrored(a) if hermitian else a
    rounding = max(a.shape[-2:]) * float(np.finfo(a.dtype).eps)
    if rtol is not ...:
        if rcond is not None:
            raise ValueError("pinv takes rcond or rtol, but not both.")
        rcond = rounding if rtol is None else rtol
    rcond = 1e-15 if rcond is None else rcond
    cutoff = as_float(rcond)[..., None, None]
    if a.size and not (isinstance(rcond, int | float) and rcond <= 16 * rounding):
        # The rule takes the dropped singular values for zeros. Here they need not be: make them so.
        _, values, vt = np.linalg.svd(a, full_matrices=False)
        kept = vt * (values[..., None] > cutoff * values[..., :1, None])
        a = (a @ adjoint(kept)) @ kept
    return _pinv(a, cutoff)


@implements(np.linalg.lstsq)
def _lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    """As NumPy's, except that a tall `a` always has residuals: no shape may depend on values."""
    a, b = as_float(a), as_float(b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise np.linalg.LinAlgError(
            f"lstsq needs shapes (m, n) and (m,) or (m, k), not {a.shape} and {b.shape}. For a "
            "stack, use np.linalg.pinv(a) @ b."
        )
    dtype, eps = np.result_type(a.dtype, b.dtype), float(np.finfo(np.float64).eps)
    a = as_dtype(a, dtype)
    rcond = eps * max(a.shape) if rcond is None else float(rcond) if 0 < rcond < 1 else eps / 2
    solution = _numpy_pinv(a, rcond) @ b
    residuals = np.zeros(0, np.finfo(dtype).dtype)
    if a.shape[0] > a.shape[1]:
        residuals = owned(squared_size(b - a @ solution).sum(0).reshape((math.prod(b.shape[1:]),)))
    values = np.linalg.svdvals(a)
    return solution, residuals, (values > rcond * values[:1]).sum().astype(np.int32), values


@implements(np.linalg.cholesky)
def _numpy_cholesky(a: Any, *, upper: bool = False) -> Any:
    a = as_matrices("cholesky", a, square=True)
    return in_c_order(_cholesky(a.mT).mT) if upper else _cholesky(a)


@implements(np.linalg.qr)
def _numpy_qr(a: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(
            f"qr has no derivative for mode={mode!r}. Use 'reduced', 'complete' or 'r'."
        )
    a, complete = as_matrices("qr", a), mode == "complete"
    q, r = _qr(a, complete=complete)
    return r if mode == "r" else QRResult(q, r)


@implements(np.linalg.matrix_power)
def _matrix_power(a: Any, n: int) -> Any:
    floats, n = as_matrices("matrix_power", a, square=True), operator.index(n)
    if n == 0:
        return np.where(False, a, np.eye(a.shape[-1], dtype=a.dtype))  # with a gradient of zero
    square, n, result = a if n > 0 else _inv(floats), abs(n), None
    while n:
        if n % 2:
            result = square if result is None else result @ square
        n //= 2
        square = square @ square if n else square
    return result


@implements(np.linalg.tensorinv)
def _tensorinv(a: Any, ind: int = 2) -> Any:
    if ind <= 0:
        raise ValueError(f"tensorinv needs a positive ind, not {ind}.")
    rows, columns = a.shape[:ind], a.shape[ind:]
    return owned(_numpy_inv(a.reshape((math.prod(rows), -1))).reshape(columns + rows))


@implements(np.linalg.tensorsolve)
def _tensorsolve(a: Any, b: Any, axes: Any = None) -> Any:
    a, b = as_float(a), as_float(b)
    a = a if axes is None else np.moveaxis(a, axes, range(-len(axes), 0))
    solution = _numpy_solve(a.reshape((b.size, -1)), b.ravel())
    return mutable(owned(solution.reshape(a.shape[b.ndim :])))


implements(np.linalg.matrix_transpose)(lambda x: x.mT)
implements(np.linalg.diagonal)(lambda x, *, offset=0: np.diagonal(x, offset, -2, -1))
implements(np.linalg.trace)(lambda x, *, offset=0, dtype=None: np.trace(x, offset, -2, -1, dtype))
