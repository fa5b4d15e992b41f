"""`scipy.special`. Its ufuncs take Tensors as they are; here are the functions that do not."""

import math
from typing import Any

import numpy as np
from scipy import special as _scipy

from ..core import as_operand
from ..namespaces import fall_through
from ..ops import activations
from ..ops.arguments import as_axes, as_dtype, mutable, owned
from ..ops.elementwise import detach
from ..ops.special import gamma as _gamma
from ..ops.special.defining import special as _ufuncs
from ..ops.values import check
from ._extending import extends, real, real_double

_from_scipy, __dir__ = fall_through(__name__)


def __getattr__(name: str) -> Any:
    value = getattr(_ufuncs, name, None)
    return value if isinstance(value, np.ufunc) else _from_scipy(name)


@extends(_scipy.logsumexp)
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """log(sum(b * exp(a), axis)), where `a` and `b` broadcast.

    >>> ag.grad(lambda b: logsumexp([0.0, 0.0], b=b))(np.array([2.0, 0.0]))
    array([0.5, 0.5])
    """
    if b is None and not return_sign:
        return activations.logsumexp(np.atleast_1d(real(a)), axis, keepdims)
    a, b = (x if type(x) in (int, float) else as_operand(x) for x in (a, 1.0 if b is None else b))
    dtype = np.result_type(a, b, 1.0)
    a, b = (real(as_dtype(x, dtype)) for x in (a, b))
    a, b = np.broadcast_arrays(np.atleast_1d(a), b)
    axes = as_axes(axis, a.ndim)
    peak = np.max(np.where(b == 0, -np.inf, detach(a)), axes, keepdims=True, initial=-np.inf)
    peak = np.where(np.isfinite(peak), peak, 0)
    # A term of weight 0 counts for nothing however large it is, but its weight has a slope.
    limit = math.log(np.finfo(dtype).max) - 1
    with np.errstate(all="ignore"):
        exponent = np.where((b == 0) & ~(a - peak < limit), limit, a - peak)
        total = np.sum(b * np.exp(exponent), axes, keepdims=keepdims)
        log = np.where(total == 0, -np.inf, np.log(np.abs(total) if return_sign else total))
    log = log + peak.reshape(total.shape)
    return (log, np.sign(total)) if return_sign else log


@extends(_scipy.softmax)
def softmax(x: Any, axis: Any = None) -> Any:
    """exp(x), scaled to sum to 1 along `axis`; by default, over all the elements.

    >>> softmax(ag.tensor([[3.0], [3.0]])).ravel()
    tensor([0.5, 0.5])
    """
    return activations.softmax(real(x), axis)


@extends(_scipy.log_softmax)
def log_softmax(x: Any, axis: Any = None) -> Any:
    """The logarithm of `softmax`.

    >>> log_softmax(ag.tensor([0.0, 900.0]))
    tensor([-900.,    0.])
    """
    return activations.log_softmax(real(x), axis)


@extends(_scipy.polygamma)
def polygamma(n: Any, x: Any) -> Any:
    """Derivative number `n` of digamma, where `n` and `x` broadcast.

    >>> bool(np.isclose(ag.grad(polygamma, 1)(0, 1.0), np.pi**2 / 6))
    True
    """
    x = real_double(x)
    if isinstance(n, int | np.integer) and n >= 0:
        return mutable(_gamma.polygamma(x, int(n)))
    n = as_operand(n)
    higher = (-1.0) ** (n + 1) * _ufuncs.gamma(n + 1.0) * _ufuncs.zeta(n + 1, x)
    return np.where(n == 0, _ufuncs.psi(x), higher)


@extends(_scipy.multigammaln)
def multigammaln(a: Any, d: float) -> Any:
    """The log of the gamma function of dimension `d`, for each element of `a`.

    >>> round(multigammaln(ag.tensor(3.0), 1).item(), 4)
    0.6931
    """
    a = real_double(a)
    if d != int(d):
        raise ValueError(f"multigammaln needs a whole number for d, not {d}.")
    check(~(a <= (d - 1) / 2), f"multigammaln needs a > {(d - 1) / 2}, not {{}}.", a)
    halves = np.arange(d) / 2
    return _ufuncs.gammaln(a[..., None] - halves).sum(-1) + d * (d - 1) / 4 * np.log(np.pi)


@extends(_scipy.factorial)
def factorial(n: Any) -> Any:
    """gamma(n + 1), or 0 where n is negative.

    >>> factorial(ag.tensor([-1.0, 3.0]))
    tensor([0., 6.])
    """
    n = real_double(n)
    result = np.where(n < 0, 0.0, _ufuncs.gamma(n + 1))
    return owned(result) if n._is_scalar else result


@extends(_scipy.comb)
def comb(N: Any, k: Any) -> Any:
    """binom(N, k), or 0 unless k is from 0 to N.

    >>> comb(ag.tensor([1.0, 4.0]), 2)
    tensor([0., 6.])
    """
    N, k = (x if type(x) in (int, float) else as_operand(x) for x in (N, k))
    possible = (k >= 0) & (k <= N)
    chosen = k if type(k) in (int, float) else k * possible  # beyond N the slopes would be NaN
    return owned(np.where(possible, _ufuncs.binom(N, chosen), 0))
