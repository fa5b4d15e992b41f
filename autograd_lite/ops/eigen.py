"""Eigenvalues and eigenvectors of matrices that need not be symmetric."""

from typing import Any

import numpy as np
from numpy.linalg._linalg import EigResult

from ..core import Primitive, implements
from ..core.cotangents import conjugated
from .arguments import owned
from .complex_numbers import adjoint, from_parts, in_conjugates, is_complex
from .families import MATRICES
from .matrices import as_matrices, largest, or_zeros
from .values import check, holds_anywhere

_REPEATED = (
    "eig met the repeated value {}, where it has no derivative that can be found. Use eigh for a "
    "symmetric matrix, or separate the values by adding a small, uneven diagonal."
)


def _forward(a: Any) -> Any:
    """Always complex, since no dtype may depend on values."""
    values, vectors = np.linalg.eig(a)
    dtype = np.result_type(a, 1j)
    return values[..., None, :].astype(dtype), vectors.astype(dtype)


@in_conjugates
def _rule(g: Any, y: Any, a: Any) -> Any:
    (values, vectors), eye = y, np.eye(a.shape[-1], dtype=bool)
    if a.size == 0:
        return np.zeros(a.shape, a.dtype)
    eps, g_values = float(np.finfo(a.dtype).eps), or_zeros(g[0], values)
    gaps, inner = np.where(eye, 1, conjugated(values - values.mT)), g_values * eye
    # Rounding splits a repeated value by up to the root of eps.
    tied = (abs(gaps) <= 4 * eps**0.5 * largest(a)) & ~eye
    if g[1] is None:
        used = g_values != 0
        check(~(tied & (used | used.mT)), _REPEATED, values)
    else:
        check(~tied, _REPEATED, values)
        # LAPACK scales each vector to length 1, and turns it until its largest element is real.
        sizes = np.where(vectors.imag == 0, abs(vectors), 0)
        pinned = np.arange(a.shape[-1])[:, None] == sizes.argmax(-2, keepdims=True)
        turn = (conjugated(vectors) * g[1]).sum(-2, keepdims=True).imag
        g_vectors = g[1] - from_parts(0.0, pinned * turn / np.where(pinned, vectors.real, 1))
        overlap = adjoint(vectors) @ g_vectors
        stretch = np.where(eye, overlap.real, 0).sum(-2, keepdims=True)
        inner = inner + np.where(eye, 0, (overlap - adjoint(vectors) @ vectors * stretch) / gaps)
    return np.linalg.solve(adjoint(vectors), inner @ adjoint(vectors))


_eig = Primitive("eig", _forward, _rule, family=MATRICES)


@implements(np.linalg.eig)
def _numpy_eig(a: Any) -> Any:
    a = as_matrices("eig", a, square=True)
    values, vectors = _eig(a)
    values = values.reshape(a.shape[:-1])
    real_if_possible = np.linalg.eigvals(np.ones((1, 1))).dtype.kind == "f"  # by NumPy's version
    if real_if_possible and not is_complex(a) and not holds_anywhere(values.imag != 0):
        values, vectors = values.real, vectors.real
    return EigResult(owned(values), owned(vectors))


implements(np.linalg.eigvals)(lambda a: _numpy_eig(a).eigenvalues)
