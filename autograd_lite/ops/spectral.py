"""Eigenvalues and singular values, with their vectors.

Vectors turn at a rate of 1 / (the gap between two values), so repeated values need care. The
rules accept a loss that is indifferent to the basis chosen for them, and refuse the others.
"""

import math
from typing import Any

import numpy as np
from numpy.linalg._linalg import EighResult, SVDResult

from ..core import Primitive, Selected, Tensor, implements, masks
from ..core.cotangents import cleared
from .arguments import owned
from .complex_numbers import adjoint, in_conjugates, is_complex
from .families import ELEMENTWISE, MATRICES, feeding_matrices
from .matrices import as_matrices, largest, mirrored, onto_triangle, or_zeros, possibly
from .values import check

_REPEATED = (
    "eigh or svd met the repeated or vanishing value {}. Its vectors are not unique, so they give "
    "no derivative here. Use eigvalsh or svdvals with a first derivative, use only the vectors of "
    "distinct values, or separate the values by adding a small, uneven diagonal."
)
_PHASE = (
    "A complex vector from eigh or svd is fixed only up to a phase, so a loss that depends on that "
    "phase has no derivative. Use the vector together with its conjugate, or take abs."
)


def _noise(values: Any) -> float:
    """The relative gap below which two computed values may well be the same."""
    return 8 * math.sqrt(values.shape[-1]) * float(np.finfo(values.dtype).eps)


def _matters(x: Any, scale: Any) -> Any:
    return abs(x) > math.sqrt(np.finfo(x.dtype).eps) * scale


def _refuse(failed: Any, values: Any) -> None:
    check(~failed, _REPEATED, values)


def _tripwire_rule(g: Any, y: Any, x: Any, tied: Any, values: Any, always: bool) -> Any:
    bare = cleared(g)
    _refuse(tied if always else tied & _matters(bare, largest(bare)), values)
    return g


# Forward mode and higher derivatives differentiate the rules below. This identity stops them
# before they depend on a 0 / 0 that was left out.
_tripwire = Primitive(
    "tripwire",
    lambda x, *_, always: x,
    _tripwire_rule,
    family=ELEMENTWISE._replace(masks=masks.by_the_rules),
    composite=True,
)


def _over_gaps(numerator: Any, gaps: Any, tied: Any, used: Any, scale: Any, values: Any) -> Any:
    """`numerator / gaps`. Where `tied`, the numerator must vanish, and the result is zero."""
    if not possibly(tied):
        return numerator / gaps
    _refuse(tied & _matters(numerator, scale), values)
    gaps = _tripwire(np.where(tied, np.inf, gaps), tied, values, always=True)  # second order
    return _tripwire(numerator / gaps, tied & used, values, always=False)  # forward mode


def _in_use(g: Any, result: Any) -> Any:
    """Which elements the loss selected. At a tie, "unused" differs from "used, but flat here"."""
    return np.broadcast_to(g.mask if type(g) is Selected else g is not None, result.shape)


def _averaged_over_ties(g: Any, values: Any) -> Any:
    """Values that agree to their last digits split their cotangent evenly, as in `max`."""
    near = _noise(values) * abs(values)
    if not possibly(abs(values[..., 1:] - values[..., :-1]) <= near[..., 1:]):
        return g
    weights = (abs(values - values.mT) <= near).astype(g.dtype)
    return (g @ weights) / np.maximum(weights.sum(-2, keepdims=True), 1)


def _in_own_basis(
    overlap: Any, g: Any, values: Any, pull: Any, used: Any, joint: Any, strict: bool
) -> Any:
    """The cotangent of a symmetric matrix, in the basis of its vectors V.

    `overlap` is V.T @ (the cotangent of V). The others are rows: the `values`, their cotangent
    `g`, the size of the `pull` on each vector, whether that is `used` at all, and whether
    jointly with its value.
    """
    eye = np.eye(values.shape[-1], dtype=bool)
    gaps, scale = np.where(eye, np.inf, values - values.mT), largest(pull)
    skew = (overlap - adjoint(overlap)) * 0.5
    if is_complex(overlap):
        check(~(eye & _matters(skew, scale)), _PHASE)
    # Two values also count as tied where skew / gap would be rounding error over next to nothing.
    near = float(np.finfo(values.dtype).eps) ** (2 / 3)
    cancels = (abs(skew) <= 64 * near * scale) & ((pull > 0) | (pull.mT > 0))
    tied = abs(gaps) <= np.where(cancels, max(near, _noise(values)), _noise(values)) * largest(
        values
    )
    if possibly(tied):
        # A function of the matrix, V f(values) V.T, has a derivative here, but it is the limit of
        # a 0 / 0. The cotangents determine it only if they show the loss to treat the pair alike.
        unlike = _matters(g - g.mT, largest(g)) | _matters(overlap, scale) | ~_matters(pull, scale)
        _refuse(tied if strict else tied & joint & unlike, values)
        g = _averaged_over_ties(g, values)
    return g * eye + _over_gaps(skew, gaps, tied, used | used.mT, scale, values)


def _varies(g: Any) -> bool:
    """Whether the next derivative would be that of a function of the matrix."""
    return isinstance(g, Tensor) and g.requires_grad


def _eigh_forward(a: Any, upper: bool, strict: bool) -> Any:
    values, vectors = np.linalg.eigh(a, "U" if upper else "L")
    return values[..., None, :], vectors


def _eigh_rule(g: Any, y: Any, a: Any, upper: bool, strict: bool) -> Any:
    if a.size == 0:
        return np.zeros(a.shape, a.dtype)
    (values, vectors), g_values = y, or_zeros(g[0], y[0])
    if g[1] is None and _varies(values):
        return _eigvalsh_rule(g_values, values, a, upper)
    if g[1] is None:
        left = vectors * _averaged_over_ties(g_values, values)
    else:
        g_vectors, used = cleared(g[1]), _in_use(g[1], vectors).any(-2, keepdims=True)
        pull, overlap = abs(g_vectors).max(-2, keepdims=True), adjoint(vectors) @ g_vectors
        joint = used & _in_use(g[0], values)
        left = vectors @ _in_own_basis(overlap, g_values, values, pull, used, joint, strict)
    return onto_triangle(left @ adjoint(vectors), upper)


def _eigvalsh_rule(g: Any, y: Any, a: Any, upper: bool) -> Any:
    _, vectors = _eigh(a, upper=upper, strict=_varies(g))
    return onto_triangle((vectors * _averaged_over_ties(g, y)) @ adjoint(vectors), upper)


def _svd_forward(a: Any, full: bool, hermitian: bool, strict: bool) -> Any:
    u, values, vt = np.linalg.svd(a, full, hermitian=hermitian)
    return u, values[..., None, :], vt


def _as_if_tall(a: Any, u: Any, values: Any, vt: Any) -> tuple[Any, Any, Any]:
    """U, the values and V: of `a`, or of its transpose if it is wide."""
    return (u, values, adjoint(vt)) if a.shape[-2] >= a.shape[-1] else (adjoint(vt), values, u)


def _svd_rule(g: Any, y: Any, a: Any, full: bool, hermitian: bool, strict: bool) -> Any:
    if a.size == 0:
        return np.zeros(a.shape, a.dtype)
    if g[0] is None and g[2] is None and _varies(y[1]):
        return _svdvals_rule(cleared(g[1]), y[1], a)
    blocks = [_as_if_tall(a, *parts) for parts in (y, map(or_zeros, g, y), map(_in_use, g, y))]
    (u, s, v), (g_u, g_s, g_v), (uses_u, uses_s, uses_v) = blocks
    n, tall = s.shape[-1], u.shape[-2] > s.shape[-1]
    if not (possibly(uses_u) or possibly(uses_v)):
        left = u[..., :n] * _averaged_over_ties(g_s, s)
    else:
        extra, g_extra, u, g_u = u[..., n:], g_u[..., n:], u[..., :n], g_u[..., :n]
        pull = abs(g_u).max(-2, keepdims=True) + abs(g_v).max(-2, keepdims=True)
        used = uses_u[..., :n].any(-2, keepdims=True) | uses_v.any(-2, keepdims=True)
        joint = used & uses_s
        # A zero value is tied with the negatives of other zeros, and with the rest of a tall space.
        eye, null = np.eye(n, dtype=bool), s <= _noise(s) * s[..., :1]
        both_null = null & null.mT & ~eye
        if possibly(null):
            _refuse(null if strict else (null if tall else both_null) & joint, s)

        of_u, of_v, scale = adjoint(u) @ g_u, adjoint(v) @ g_v, largest(pull)
        apart, sums = (
            (of_u - of_v) * 0.5,
            np.where(eye & null if is_complex(a) else eye, np.inf, s + s.mT),
        )
        inner = _in_own_basis(of_u + of_v, g_s, s, pull, used, joint, strict)
        left = u @ (
            inner + _over_gaps(apart - adjoint(apart), sums, both_null, used | used.mT, scale, s)
        )
        if tall:
            rest = through_complement("svd", u, extra, g_extra, "full_matrices=False")
            left = left + _over_gaps(g_u - u @ of_u + rest, s, null, used, scale, s)
    return left @ adjoint(v) if a.shape[-2] >= a.shape[-1] else v @ adjoint(left)


def through_complement(name: str, basis: Any, extra: Any, g_extra: Any, fix: str) -> Any:
    """The cotangent that reaches `basis` from the `extra` columns which complete it."""
    if g_extra.size == 0 or not possibly(g_extra != 0):
        return 0
    overlap = adjoint(extra) @ g_extra
    check(
        ~_matters(overlap - adjoint(overlap), largest(g_extra)),
        f"The vectors with which {name} completes a basis are not unique, and have no "
        f"derivative. Use only the subspace that they span, or pass {fix}.",
    )
    return -(extra @ (adjoint(g_extra) @ basis))


def _svdvals_rule(g: Any, y: Any, a: Any) -> Any:
    u, _, vt = _svd(a, full=False, hermitian=False, strict=_varies(g))
    return (u * np.where(y == 0, 0, _averaged_over_ties(g, y))) @ vt  # 0 is a kink, as for abs


# `strict` refuses every tie: the vectors are there for a second derivative of the values.
_WITH_VECTORS = MATRICES._replace(masks=masks.in_groups(feeding_matrices, rules_take_masks=True))
_eigh = Primitive("eigh", _eigh_forward, in_conjugates(_eigh_rule), family=_WITH_VECTORS)
_svd = Primitive("svd", _svd_forward, in_conjugates(_svd_rule), family=_WITH_VECTORS)
_eigvalsh = Primitive(
    "eigvalsh",
    lambda a, upper: np.linalg.eigvalsh(a, "U" if upper else "L")[..., None, :],
    in_conjugates(_eigvalsh_rule),
    family=MATRICES,
)
_svdvals = Primitive(
    "svdvals",
    lambda a: np.linalg.svdvals(a)[..., None, :],
    in_conjugates(_svdvals_rule),
    family=MATRICES,
)


def _is_upper(triangle: str) -> bool:
    if triangle.upper() not in ("L", "U"):
        raise ValueError(f"UPLO must be 'L' or 'U', not {triangle!r}.")
    return triangle.upper() == "U"


@implements(np.linalg.eigh)
def _numpy_eigh(a: Any, UPLO: str = "L") -> Any:
    a = as_matrices("eigh", a, square=True)
    values, vectors = _eigh(a, upper=_is_upper(UPLO), strict=False)
    return EighResult(owned(values.reshape(a.shape[:-1])), vectors)


@implements(np.linalg.eigvalsh)
def _numpy_eigvalsh(a: Any, UPLO: str = "L") -> Any:
    a = as_matrices("eigvalsh", a, square=True)
    return owned(_eigvalsh(a, upper=_is_upper(UPLO)).reshape(a.shape[:-1]))


@implements(np.linalg.svdvals)
def _numpy_svdvals(x: Any) -> Any:
    x = as_matrices("svdvals", x)
    return owned(_svdvals(x).reshape((*x.shape[:-2], min(x.shape[-2:]))))


@implements(np.linalg.svd)
def _numpy_svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    a = as_matrices("svd", a, square=hermitian)
    a = mirrored(a) if hermitian else a
    if not compute_uv:
        return _numpy_svdvals(a)
    u, values, vt = _svd(a, full=bool(full_matrices), hermitian=bool(hermitian), strict=False)
    return SVDResult(u, owned(values.reshape((*a.shape[:-2], values.shape[-1]))), vt)
