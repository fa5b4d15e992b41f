"""Determinants. `det` is a polynomial, so all its derivatives exist at singular matrices too."""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.linalg._linalg import SlogdetResult

from ..core import Primitive, implements
from ..core.cotangents import conjugated
from .arguments import owned
from .families import MATRICES
from .matrices import as_matrices, or_zeros, possibly
from .scans import product_of_others
from .shapes import reshape
from .values import check


def _cofactors_by_svd(a: Any, direction: Any = None) -> Any:
    """The cofactors of `a`, or their derivative along `direction`. Both are simple for diag(s)."""
    finite = np.isfinite(a).all((-2, -1), keepdims=True)
    u, s, vt = np.linalg.svd(np.where(finite, a, 0))
    sign = np.where(finite, np.sign(np.linalg.det(u @ vt))[..., None, None], np.nan)
    left, right = conjugated(u), conjugated(vt)
    if direction is None:
        return sign * (left * product_of_others(s)[..., None, :]) @ right
    eye = np.eye(s.shape[-1], dtype=bool)
    without_pair = np.where(eye, 0, product_of_others(np.where(eye, 1, s[..., None, :])))
    turned = left.mT @ direction @ right.mT
    diagonal = without_pair @ np.diagonal(turned, 0, -2, -1)[..., None]
    return sign * left @ (eye * diagonal - without_pair * turned.mT) @ right


def _cofactors_along(a: Any, first: Any, *others: Any) -> Any:
    if not others:
        return _cofactors_by_svd(a, first)
    # A determinant is linear in each row, so its derivative replaces one row after another.
    total = np.zeros(np.broadcast_shapes(*[x.shape for x in (a, first, *others)]), a.dtype)
    for row in np.eye(a.shape[-1], dtype=bool)[..., None]:
        remaining = [np.where(row, 0, other) for other in others]
        total += np.where(row, 0, _cofactors_along(np.where(row, first, a), *remaining))
    return total


def _cofactors_forward(determinant: Any, a: Any, *directions: Any) -> Any:
    if directions:
        return _cofactors_along(a, *directions)
    # Accurate even near singularity, because both factors come from the same LU decomposition.
    if not possibly(abs(determinant) < np.finfo(a.dtype).tiny):
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            cofactors = determinant * np.linalg.inv(a).mT
            if not possibly(~np.isfinite(cofactors)):
                return cofactors
    return _cofactors_by_svd(a)


def _cofactors_rule(g: Any, y: Any, inputs: Any, wanted: list[bool]) -> list[Any]:
    """A derivative of `det` is linear in each direction, and symmetric in all of them."""
    shares = [None, _cofactors(*inputs, g) if wanted[1] else None]
    for i in range(2, len(inputs)):
        shares.append(_cofactors(*inputs[:i], g, *inputs[i + 1 :]) if wanted[i] else None)
    return shares


def _slogdet_rule(g: Any, y: Any, a: Any) -> Any:
    turns = g[0] is not None and a.dtype.kind == "c"  # a real sign is flat
    if g[1] is None and not turns:
        return None
    if possibly(singular := y[0] == 0):
        check(
            ~singular,
            "slogdet is -inf at a singular matrix, and has no derivative there. Use det, or add a "
            "small multiple of the identity.",
        )
    slope = or_zeros(g[1], y[1]) + 1j * (g[0] * y[0]).imag if turns else g[1]
    return slope * np.linalg.inv(a).mT


# The gradient of det(a), differentiated along any further inputs. The first only saves time.
_cofactors = Primitive("cofactors", _cofactors_forward, joint=_cofactors_rule, family=MATRICES)
_det = Primitive(
    "det",
    lambda a: np.linalg.det(a)[..., None, None],
    lambda g, y, a: g * _cofactors(y, a),
    family=MATRICES,
)
_slogdet = Primitive(
    "slogdet",
    lambda a: tuple([part[..., None, None] for part in np.linalg.slogdet(a)]),
    _slogdet_rule,
    family=MATRICES,
)


@implements(np.linalg.det)
def _numpy_det(a: Any) -> Any:
    a = as_matrices("det", a, square=True)
    return owned(_det(a).reshape(a.shape[:-2]))


@implements(np.linalg.slogdet)
def _numpy_slogdet(a: Any) -> Any:
    a = as_matrices("slogdet", a, square=True)
    return SlogdetResult(*[owned(reshape(part, shape=a.shape[:-2])) for part in _slogdet(a)])
