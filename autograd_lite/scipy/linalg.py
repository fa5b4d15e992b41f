"""`scipy.linalg`. Matrices may be stacks, of shape (..., n, n), unless a function says not."""

from typing import Any

import numpy as np
from scipy import linalg as _scipy

from ..core import Primitive, as_operand
from ..namespaces import fall_through
from ..ops import linalg as _engine
from ..ops.arguments import as_dtype, as_float, owned
from ..ops.complex_numbers import adjoint
from ..ops.elementwise import detach
from ..ops.families import MATRICES
from ..ops.indexing import take
from ..ops.matrices import as_matrices, largest, mirrored, triangle
from ._extending import extends, require_finite

__getattr__, __dir__ = fall_through(__name__)

_SMALL = 32  # rows: up to here the engine's own solves, which compile, beat a call of LAPACK
# Until SciPy 1.18 a factor is as LAPACK leaves it: in Fortran order, and with the other triangle.
_FACTORS_ARE_RAW = _scipy.cho_factor(np.tri(2))[0][1, 0] != 0


def _each(function: Any) -> Any:
    """`function` on each matrix of stacks that broadcast, which only the newest SciPy does."""

    def forward(*stacks: Any, **params: Any) -> Any:
        shape = np.broadcast_shapes(*[x.shape[:-2] for x in stacks])
        stacks = tuple([np.broadcast_to(x, shape + x.shape[-2:]) for x in stacks])
        if not stacks[-1].size:
            return np.zeros(stacks[-1].shape, np.result_type(*stacks))
        if not shape:
            return function(*stacks, **params)
        results = [function(*[x[i] for x in stacks], **params) for i in np.ndindex(shape)]
        return np.reshape(results, stacks[-1].shape)

    return forward


def _expm_rule(g: Any, y: Any, a: Any) -> Any:
    """The corner of the exponential of [[a, g], [0, a]] is the derivative along g."""
    n, size = a.shape[-1], largest(detach(g)) if g.size else 1
    size = size + (size == 0)  # a large g would cost accuracy, and the corner is linear in it
    a, g = np.broadcast_arrays(a.mT, g / size)
    return _expm(np.block([[a, g], [np.zeros(a.shape, a.dtype), a]]))[..., :n, n:] * size


def _sylvester_rule(g: Any, x: Any, inputs: Any, wanted: list[bool]) -> list[Any]:
    g_q = _sylvester(inputs[0].mT, inputs[1].mT, g)
    g_a = -g_q @ x.mT if wanted[0] else None
    return [g_a, -x.mT @ g_q if wanted[1] else None, g_q if wanted[2] else None]


def _sylvester_forward(a: Any, b: Any, q: Any) -> Any:
    """SciPy refuses NaN, which a cotangent may hold, and needs one dtype for complex numbers."""
    dtype = np.result_type(a, b, q)
    if not np.isfinite(q).all():
        return np.full(q.shape, np.nan, dtype)
    return _scipy.solve_sylvester(a.astype(dtype), b.astype(dtype), q)


def _shifted(x: Any, by: int, axis: int) -> Any:
    """Element i of the result is element i + by of x, or 0."""
    n = x.shape[axis]
    pairs = [(0, 0)] * x.ndim
    pairs[axis] = min(max(-by, 0), n), min(max(by, 0), n)
    kept = slice(pairs[axis][1], n - pairs[axis][0])
    return np.pad(x[(..., kept, slice(None))[: -axis + 1]], pairs)


def _banded_rule(g: Any, x: Any, inputs: Any, wanted: list[bool], below: int, above: int) -> Any:
    """Row `above + k` of the band holds the elements [j + k, j] of the matrix."""
    band, offsets = inputs[0], range(-above, below + 1)
    rows = [_shifted(band[..., above + k, :], -k, -1) for k in reversed(offsets)]
    g_b = _banded(np.stack(rows, -2), g, below=above, above=below)
    if not wanted[0]:
        return [None, g_b]
    g_band = np.stack([-(x * _shifted(g_b, k, -2)).sum(-1) for k in offsets], -2)
    return [g_band, g_b if wanted[1] else None]


def _banded_forward(band: Any, b: Any, below: int, above: int) -> Any:
    dtype = np.result_type(band, b)
    return _scipy.solve_banded((below, above), band, b.astype(dtype), check_finite=False)


def _factored_forward(factor: Any, b: Any) -> Any:
    return _scipy.cho_solve((factor.T, False), b, check_finite=False)  # which spares a copy


def _factored_rule(g: Any, x: Any, inputs: Any, wanted: list[bool]) -> list[Any]:
    g_b = _factored(inputs[0], g)
    if not wanted[0]:
        return [None, g_b]
    left, right = np.concatenate([g_b, x], -1), np.concatenate([x, g_b], -1)
    return [np.tril(left @ -(right.mT @ np.tril(inputs[0]))), g_b if wanted[1] else None]


_factored: Primitive = Primitive(
    "cho_solve", _each(_factored_forward), joint=_factored_rule, family=_engine.SOLVING
)
_expm: Primitive = Primitive("expm", _scipy.expm, _expm_rule, family=MATRICES)
_sylvester: Primitive = Primitive(
    "solve_sylvester", _each(_sylvester_forward), joint=_sylvester_rule, family=MATRICES
)
_sqrtm = Primitive(
    "sqrtm",
    _each(_scipy.sqrtm),
    lambda g, y, a: _sylvester(y.mT, y.mT, g),
    family=MATRICES,
)
_banded: Primitive = Primitive(
    "solve_banded", _each(_banded_forward), joint=_banded_rule, family=_engine.SOLVING
)


def _square(name: str, a: Any, check_finite: bool = False) -> Any:
    a = as_matrices(name, np.atleast_2d(as_float(a)), square=True)
    require_finite(check_finite, a)
    return a


def _for_columns(name: str, a: Any, b: Any, check_finite: bool, solve: Any) -> Any:
    """`solve(b)`, where it takes matrices and b may also be a vector."""
    b = np.atleast_1d(as_float(b))
    if b.shape[-min(b.ndim, 2)] != a.shape[-1]:
        n = a.shape[-1]
        raise ValueError(f"{name} needs b of shape ({n},) or (..., {n}, k), not {b.shape}.")
    require_finite(check_finite, b)
    return solve(b) if b.ndim > 1 else owned(solve(b[:, None])[..., 0])


def _as_lapack_gives(x: Any) -> Any:
    """In Fortran order, since that decides which reshapes are views."""
    return x.copy("F") if x.ndim == 2 else x


def _from_triangle(a: Any, lower: bool, hermitian: bool) -> Any:
    if hermitian:
        return mirrored(a if lower else adjoint(a))
    below = triangle(*a.shape[-2:])
    return np.where(below if lower else below.T, a, a.mT)


@extends(_scipy.cholesky)
def cholesky(a: Any, lower: bool = False, check_finite: bool = True) -> Any:
    """The triangular factor of `a`, from the same triangle of it.

    >>> cholesky(ag.tensor([[4.0, 2.0], [2.0, 10.0]]))[0]
    tensor([2., 1.])
    """
    factor = np.linalg.cholesky(_square("cholesky", a, check_finite), upper=not lower)
    return _as_lapack_gives(factor) if _FACTORS_ARE_RAW else factor


@extends(_scipy.cho_factor)
def cho_factor(a: Any, lower: bool = False, check_finite: bool = True) -> tuple[Any, bool]:
    """What `cho_solve` takes: a matrix with `cholesky(a)` in one triangle, and `lower`.

    >>> cho_factor(ag.tensor([[4.0]]))
    (tensor([[2.]]), False)
    """
    a = _square("cho_factor", a, check_finite)
    factor, below = np.linalg.cholesky(a, upper=not lower), triangle(*a.shape[-2:])
    if _FACTORS_ARE_RAW:
        factor = _as_lapack_gives(np.where(below if lower else below.T, factor, a))
    return factor, lower


@extends(_scipy.cho_solve)
def cho_solve(c_and_lower: tuple[Any, bool], b: Any, check_finite: bool = True) -> Any:
    """The solution of a @ x = b, given `cho_factor(a)`, for b of shape (n,) or (..., n, k).

    >>> cho_solve(cho_factor(ag.tensor([[4.0]])), [2.0])
    tensor([0.5])
    """
    c = _square("cho_solve", c_and_lower[0], check_finite)
    factor = c if np.all(c_and_lower[1]) else adjoint(c)

    def both(b: Any) -> Any:
        if c.shape[-1] > _SMALL and c.dtype.char in "fd":
            return _factored(factor, b)
        half = _engine.solve_triangular(factor, b, lower=True)
        return _engine.solve_triangular(adjoint(factor), half, lower=False)

    return _for_columns("cho_solve", c, b, check_finite, both)


@extends(_scipy.solve_triangular)
def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    check_finite: bool = True,
) -> Any:
    """The solution of a @ x = b, from one triangle of `a`, for b of shape (n,) or (..., n, k).

    >>> solve_triangular(ag.tensor([[1.0, 1.0], [9.0, 2.0]]), [3.0, 4.0])
    tensor([1., 2.])
    """
    a, lower = _square("solve_triangular", a, check_finite), bool(lower)
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"solve_triangular takes trans='N', 'T' or 'C', not {trans!r}.")
    if unit_diagonal:
        a = np.where(np.eye(a.shape[-1], dtype=bool), 1, a)
    if trans not in (0, "N"):
        a, lower = a.mT if trans in (1, "T") else adjoint(a), not lower
    x = _for_columns(
        "solve_triangular",
        a,
        b,
        check_finite,
        lambda b: _engine.solve_triangular(a, b, lower=lower),
    )
    return _as_lapack_gives(x)


@extends(_scipy.solve)
def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Any:
    """The solution of a @ x = b, for b of shape (n,) or (..., n, k).

    Only what `assume_a` says to read has a gradient.

    >>> solve(ag.tensor([[2.0, 0.0], [9.0, 4.0]]), [2.0, 2.0], assume_a="pos")
    tensor([1. , 0.5])
    """
    a = _square("solve", a, check_finite)
    if assume_a in ("pos", "positive definite"):
        factor = cholesky(a, lower, check_finite=False)
        factor = np.conjugate(factor) if transposed else factor
        return cho_solve((factor, lower), b, check_finite=check_finite)
    if assume_a in ("lower triangular", "upper triangular"):
        lower = assume_a == "lower triangular"
        return solve_triangular(a, b, int(transposed), lower, check_finite=check_finite)
    if assume_a in ("sym", "symmetric", "her", "hermitian"):
        a = _from_triangle(a, lower, assume_a.startswith("her"))
    elif assume_a in ("diagonal", "tridiagonal"):
        width = int(assume_a == "tridiagonal")
        a = np.triu(np.tril(a, width), -width)
    elif assume_a not in (None, "gen", "general", "banded"):
        raise ValueError(f"solve knows no assume_a={assume_a!r}.")
    a = a.mT if transposed else a
    return _for_columns("solve", a, b, check_finite, lambda b: np.linalg.solve(a, b))


@extends(_scipy.solve_banded)
def solve_banded(l_and_u: tuple[int, int], ab: Any, b: Any, check_finite: bool = True) -> Any:
    """The solution of a @ x = b, where `ab[u + i - j, j]` is `a[i, j]`, in time linear in n.

    >>> solve_banded((0, 1), ag.tensor([[0.0, 1.0], [1.0, 2.0]]), [3.0, 4.0])
    tensor([1., 2.])
    """
    ab, (below, above) = as_matrices("solve_banded", ab), map(int, l_and_u)
    if ab.shape[-2] != below + above + 1:
        raise ValueError(f"solve_banded needs {below + above + 1} rows in ab, not {ab.shape[-2]}.")
    require_finite(check_finite, ab)
    x = _for_columns(
        "solve_banded", ab, b, check_finite, lambda b: _banded(ab, b, below=below, above=above)
    )
    return _as_lapack_gives(x)


@extends(_scipy.solve_sylvester)
def solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    """The solution of a @ x + x @ b = q, for shapes (m, m), (n, n) and (m, n).

    >>> solve_sylvester(ag.tensor([[1.0]]), [[3.0]], [[2.0]])
    tensor([[0.5]])
    """
    a, b = _square("solve_sylvester", a), _square("solve_sylvester", b)
    q, wanted = as_matrices("solve_sylvester", q), (a.shape[-1], b.shape[-1])
    if q.shape[-2:] != wanted:
        raise ValueError(f"solve_sylvester needs q of shape {wanted}, not {q.shape}.")
    return _sylvester(a, b, q)


@extends(_scipy.solve_continuous_lyapunov)
def solve_continuous_lyapunov(a: Any, q: Any) -> Any:
    """The solution of a @ x + x @ a.T = q.

    >>> solve_continuous_lyapunov(ag.tensor([[2.0]]), [[1.0]])
    tensor([[0.25]])
    """
    a = _square("solve_continuous_lyapunov", a)
    return solve_sylvester(a, adjoint(a), q)


@extends(_scipy.expm)
def expm(A: Any) -> Any:
    """The matrix exponential.

    >>> expm(ag.tensor([[0.0, 2.0], [0.0, 0.0]]))[0]
    tensor([1., 2.])
    """
    return _expm(_square("expm", A))


@extends(_scipy.sqrtm)
def sqrtm(A: Any, disp: bool = True, blocksize: Any = None) -> Any:
    """The principal square root. Repeated eigenvalues are fine, but it has no slope at one of 0.

    >>> sqrtm(ag.tensor([[4.0, 5.0], [0.0, 9.0]]))[0]
    tensor([2., 1.])
    """
    a = _square("sqrtm", A)
    root = _sqrtm(a)
    return root if disp else (root, np.linalg.norm(root @ root - a) ** 2 / np.linalg.norm(a))


@extends(_scipy.inv)
def inv(a: Any, check_finite: bool = True) -> Any:
    """The inverse.

    >>> inv(ag.tensor([[4.0]]))
    tensor([[0.25]])
    """
    return np.linalg.inv(_square("inv", a, check_finite))


@extends(_scipy.det)
def det(a: Any, check_finite: bool = True) -> Any:
    """The determinant, in double precision.

    >>> det(ag.tensor([[1.0, 2.0], [0.0, 1.0]]))
    tensor(1.)
    """
    a = _square("det", a, check_finite)
    return np.linalg.det(as_dtype(a, np.promote_types(a.dtype, np.float64)))


@extends(_scipy.norm)
def norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Any:
    """As `np.linalg.norm`.

    >>> norm(ag.tensor([3.0, 4.0]))
    tensor(5.)
    """
    a = as_float(a)
    require_finite(check_finite, a)
    return np.linalg.norm(a, ord, axis, keepdims)


@extends(_scipy.eigh)
def eigh(
    a: Any, b: Any = None, lower: bool = True, eigvals_only: bool = False, check_finite: bool = True
) -> Any:
    """The rising w and the columns v with a @ v = w * (b @ v). Signs may differ from SciPy's.

    >>> eigh(ag.tensor([[6.0]]), [[4.0]])
    (tensor([1.5]), tensor([[0.5]]))
    """
    a = _from_triangle(_square("eigh", a, check_finite), lower, hermitian=True)
    if b is not None:
        b = _from_triangle(_square("eigh", b, check_finite), lower, hermitian=True)
        whiten = np.linalg.inv(np.linalg.cholesky(b))
        a = whiten @ a @ adjoint(whiten)
    if eigvals_only:
        return np.linalg.eigvalsh(a)
    values, vectors = np.linalg.eigh(a)
    return values, _as_lapack_gives(vectors if b is None else adjoint(whiten) @ vectors)


@extends(_scipy.block_diag)
def block_diag(*arrs: Any) -> Any:
    """The matrices along a diagonal, with zeros elsewhere. A vector is one row.

    >>> block_diag(ag.tensor([1.0, 2.0]), 3.0)
    tensor([[1., 2., 0.],
            [0., 0., 3.]])
    """
    blocks = [np.atleast_2d(as_operand(x)) for x in arrs]
    stack = np.broadcast_shapes(*[x.shape[:-2] for x in blocks])
    dtype, edges = np.result_type(*blocks), np.cumsum([0, *[x.shape[-1] for x in blocks]])
    rows = [
        np.pad(
            np.broadcast_to(as_dtype(x, dtype), stack + x.shape[-2:]),
            [(0, 0)] * (len(stack) + 1) + [(edges[i], edges[-1] - edges[i + 1])],
        )
        for i, x in enumerate(blocks)
    ]
    return np.concatenate(rows, -2)


@extends(_scipy.toeplitz)
def toeplitz(c: Any, r: Any = None) -> Any:
    """The matrix with constant diagonals whose first column is `c` and whose first row is `r`.

    >>> toeplitz(ag.tensor([1.0, 2.0]))
    tensor([[1., 2.],
            [2., 1.]])
    """
    c = as_operand(c)
    r = np.conjugate(c) if r is None else as_operand(r)
    # SciPy arranges the positions, since its versions differ on what a stack means.
    places = np.arange(c.size).reshape(c.shape), c.size + np.arange(r.size).reshape(r.shape)
    return take(np.concatenate([c.ravel(), r.ravel()]), _scipy.toeplitz(*places), 0)
