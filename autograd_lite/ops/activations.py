"""Functions that NumPy lacks. Each takes arrays or Tensors."""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from ..core import Primitive
from ..core.cotangents import keep
from .arguments import Axis, Values, as_axes, as_real
from .elementwise import clamp, detach, fused, logistic
from .families import ALONG_AXES
from .matrices import possibly
from .reductions import max_of, reduce_max, reduce_sum, reduces, sum_of

# erf(x) = tanh(x P(x²) / Q(x²)), by a weighted minimax fit; highest power first. The tanh damps
# the error of the fit as x grows, so one formula serves the whole line, to a few ulp.
# fmt: off
_ERF_SINGLE = (
    1.4231721235859697e-07, -5.67566933983118e-06, 8.767502254590198e-05, -0.0006198661679001962,
    -0.00019176028317107705, 0.10276903630810046, 1.128379275082046,
)
_ERF_NUMERATOR = (
    2.7172765658664294e-09, 4.351130013859434e-07, 1.4568244294883195e-05, 0.00025632944646006615,
    0.003015070550910315, 0.023958535577301023, 0.1371841436080772, 0.48740122511373496,
    1.1283791670955123,
)
_ERF_DENOMINATOR = (
    1.4515521197458867e-10, 8.867099556482872e-08, 5.4221248710452284e-06, 0.00011106933149315847,
    0.001575218686732308, 0.013556527917548938, 0.09071544807678597, 0.34086824094937423, 1.0,
)
# fmt: on


def horner(coefficients: Sequence[float], x: Any) -> Any:
    total = coefficients[0] * x + coefficients[1]
    for coefficient in coefficients[2:]:
        total = total * x + coefficient
    return total


def _relu_forward(x: Any) -> Any:
    if type(x) is np.ndarray and x.size > 4096 and x.dtype.kind == "f":
        return x.clip(0, np.inf)  # NumPy vectorises this, but not a maximum with a scalar
    return np.maximum(x, 0)


def _erf_forward(x: Any) -> Any:
    x = clamp(x, -6.5, 6.5)
    square = x * x
    if x.dtype.itemsize <= 4:
        return np.tanh(x * horner(_ERF_SINGLE, square))
    return np.tanh(x * (horner(_ERF_NUMERATOR, square) / horner(_ERF_DENOMINATOR, square)))


def _erf_rule(g: Any, y: Any, x: Any) -> Any:
    x = clamp(x, -30.0, 30.0)  # the slope is 0 from here on, and the square cannot overflow
    return g * (2 / math.sqrt(math.pi)) * np.exp(-(x * x))


def _log_softmax_forward(x: Any, axis: tuple[int, ...]) -> Any:
    shifted = x - max_of(x, axis, True)
    return shifted - np.log(sum_of(np.exp(shifted), axis, True))


def _softmax_forward(x: Any, axis: tuple[int, ...]) -> Any:
    weights = np.exp(x - max_of(x, axis, True))
    return weights / sum_of(weights, axis, True)


def _log_softmax_rule(g: Any, y: Any, x: Any, axis: tuple[int, ...]) -> Any:
    weights = np.exp(y)
    return _balanced(g - weights * sum_of(g, axis, True), weights, axis)


def _balanced(share: Any, weights: Any, axis: tuple[int, ...]) -> Any:
    """A row's shares add up to 0. That of a weight near 1 cancels, so take it from the others."""
    dominant = weights > 0.99
    if not possibly(dominant):
        return share
    return np.where(dominant, -sum_of(keep(share, ~dominant), axis, True), share)


def _below_peak_forward(x: Any, peak: Any) -> Any:
    """x - peak, where an infinite peak gives no NaN."""
    largest = np.finfo(x.dtype).max
    with np.errstate(over="ignore"):
        return np.minimum(x - clamp(peak, -largest, largest), 0)


_relu = fused("relu", _relu_forward, lambda g, y, x: keep(g, y > 0))
_softplus = fused(
    "softplus",
    lambda x: _relu_forward(x) + np.log1p(np.exp(-np.abs(x))),
    lambda g, y, x: g * logistic(x),
)
_erf = fused("erf", _erf_forward, _erf_rule)
_below_peak = fused("below_peak", _below_peak_forward, lambda g, y, x, peak: g)
_log_softmax = Primitive(
    "log_softmax",
    _log_softmax_forward,
    _log_softmax_rule,
    family=ALONG_AXES,
    composite=True,
)
_softmax = Primitive(
    "softmax",
    _softmax_forward,
    lambda g, y, x, axis: _balanced(y * (g - sum_of(g * y, axis, True)), y, axis),
    family=ALONG_AXES,
    composite=True,
)


def relu(x: Values) -> Values:
    """max(x, 0) for each element, with slope 0 at 0.

    >>> ag.relu(ag.tensor([-1.0, 2.0]))
    tensor([0., 2.])
    """
    return cast(Values, _relu(x))


def sigmoid(x: Values) -> Values:
    """1 / (1 + exp(-x)) for each element.

    >>> ag.sigmoid(ag.tensor([-800.0, 0.0]))
    tensor([0. , 0.5])
    """
    return cast(Values, logistic(as_real("sigmoid", x)))


def softplus(x: Values) -> Values:
    """log(1 + exp(x)) for each element, with no overflow.

    >>> ag.softplus(ag.tensor([-800.0, 800.0]))
    tensor([  0., 800.])
    """
    return cast(Values, _softplus(as_real("softplus", x)))


def erf(x: Values) -> Values:
    """The error function of each element.

    >>> ag.erf(ag.tensor([0.0, np.inf]))
    tensor([0., 1.])
    """
    return cast(Values, _erf(as_real("erf", x)))


def softmax(x: Values, axis: Axis = -1) -> Values:
    """exp(x), scaled to sum to 1 along `axis`.

    >>> ag.softmax(ag.tensor([3.0, -np.inf, 3.0]))
    tensor([0.5, 0. , 0.5])
    """
    real = as_real("softmax", x)
    return cast(Values, _softmax(real, axis=as_axes(axis, real.ndim) if real.size else ()))


def log_softmax(x: Values, axis: Axis = -1) -> Values:
    """The logarithm of `softmax`, which cannot overflow.

    >>> ag.log_softmax(ag.tensor([0.0, 900.0]))
    tensor([-900.,    0.])
    """
    real = as_real("log_softmax", x)
    return cast(Values, _log_softmax(real, axis=as_axes(axis, real.ndim) if real.size else ()))


def logsumexp(x: Values, axis: Axis = None, keepdims: bool = False) -> Values:
    """log(sum(exp(x), axis)), with no overflow. A row of -inf gives -inf, with gradient 0.

    >>> ag.logsumexp(ag.tensor([[0.0, 900.0], [-np.inf, -np.inf]]), axis=1)
    tensor([900., -inf])
    """
    real = as_real("logsumexp", x)
    axes, keepdims = as_axes(axis, real.ndim), bool(keepdims)
    if real.size == 0:
        return cast(Values, reduce_sum(real, axis=axes, keepdims=keepdims) - np.inf)
    peak = reduce_max(detach(real), axis=axes, keepdims=True)
    total = reduce_sum(np.exp(_below_peak(real, peak)), axis=axes, keepdims=keepdims)
    # The total is at least 1, except in a row of -inf.
    return cast(Values, np.log(total + (total == 0)) + peak.reshape(total.shape))


reduces(np.logaddexp, logsumexp)
