"""The logarithms of the multivariate densities."""

import math
from typing import Any

import numpy as np

from ..core import Primitive, Tensor
from ..ops.arguments import owned
from ..ops.families import MATRICES
from ..ops.linalg import solve_triangular
from ..ops.special.defining import special
from ..ops.values import check
from ._extending import is_differentiated, real_double, refuse_any, require_finite

_SINGULAR = 1e6 * np.finfo(float).eps  # SciPy's limit for the ratio of two eigenvalues


def _definite_forward(cov: Any) -> Any:
    if isinstance(cov, Tensor):  # `jit` has a native bound, and runs the rest only if that fails
        inverse = np.linalg.inv(np.linalg.cholesky(cov))
        bound = np.linalg.trace(cov) * np.square(inverse).sum((-2, -1))
        check(bound < 1 / _SINGULAR, "cov may be singular.")
        return cov
    values = np.linalg.eigvalsh(cov)
    if np.any(values[..., 0] <= _SINGULAR * values[..., -1]):
        raise np.linalg.LinAlgError(
            "multivariate_normal needs a positive definite cov, but its least eigenvalue is not "
            f"above {_SINGULAR:.2g} of its greatest. Add a little to its diagonal."
        )
    return cov.copy()


_definite = Primitive(
    "definite", _definite_forward, lambda g, y, cov: g, family=MATRICES, composite=True
)


def normal(x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
    """As SciPy does, it reads only the lower triangle of `cov`."""
    x, cov = real_double(x), real_double(1 if cov is None else getattr(cov, "covariance", cov))
    mean = real_double(np.zeros(len(cov) if cov.ndim > 1 else 1) if mean is None else mean)
    if not is_differentiated(x, mean, cov):
        refuse_any(allow_singular=allow_singular)  # so that SciPy does it
    n = mean.size
    if n == 1 and cov.size == 1:
        mean, cov, x = mean.reshape(1), cov.reshape(1), x[..., None] if x.ndim < 2 else x
    if mean.shape != (n,) or cov.shape not in ((), (n,), (n, n)):
        raise ValueError(
            f"multivariate_normal needs a mean of shape (n,) and a cov of shape (), (n,) or "
            f"(n, n), not {mean.shape} and {cov.shape}."
        )
    require_finite(True, cov)
    offsets = x - mean
    if cov.ndim < 2:
        message = "multivariate_normal needs positive variances, and none as small as {}."
        check(cov > _SINGULAR * abs(cov).max(), message, cov)
        deviations = np.broadcast_to(np.sqrt(cov), (n,))
        whitened = offsets / deviations
    else:
        factor = np.linalg.cholesky(_definite(cov))
        deviations = np.diagonal(factor)
        whitened = solve_triangular(factor, offsets[..., None], lower=True)[..., 0]
    constant = np.log(deviations).sum() + n / 2 * math.log(2 * math.pi)
    return owned((-0.5 * np.square(whitened).sum(-1) - constant).squeeze())


def dirichlet(x: Any, alpha: Any) -> Any:
    """The components of `x` lie along its first axis, and the last of them may be left out."""
    x, alpha = real_double(x), real_double(alpha)
    if alpha.ndim != 1 or x.ndim not in (1, 2) or len(alpha) - len(x) not in (0, 1):
        raise ValueError(
            f"dirichlet needs an alpha of shape (k,) and an x of shape (k,) or (k, samples), not "
            f"{alpha.shape} and {x.shape}."
        )
    x = (x if len(x) == len(alpha) else np.concatenate([x, 1 - x.sum(0, keepdims=True)])).T
    check(~(alpha <= 0), "dirichlet needs a positive alpha, not {}.", alpha)
    check(~((x < 0) | (x > 1)), "dirichlet needs an x from 0 to 1, not {}.", x)
    check((x != 0) | (alpha >= 1), "dirichlet needs a positive x where alpha is {}.", alpha)
    check(~(abs(x.sum(-1) - 1) > 1e-9), "dirichlet needs an x that sums to 1, not {}.", x.sum(-1))
    constant = special.gammaln(alpha).sum() - special.gammaln(alpha.sum())
    return owned((special.xlogy(alpha - 1, x).sum(-1) - constant).squeeze())
