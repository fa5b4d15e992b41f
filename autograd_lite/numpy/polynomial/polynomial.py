"""`numpy.polynomial.polynomial`, where the coefficients of `polyval` may be Tensors."""

from typing import Any

import numpy as np

from ...core import as_operand
from ...namespaces import fall_through, holds_tensors
from ...ops.arguments import as_float

__getattr__, __dir__ = fall_through(__name__)


def polyval(x: Any, c: Any, tensor: bool = True) -> Any:
    """The sum of `c[k] * x**k`, of shape `c.shape[1:] + x.shape` unless `tensor` is False.

    >>> polyval(2.0, ag.tensor([1.0, 0.0, 3.0]))
    tensor(13.)
    """
    if not holds_tensors((x, c)):
        return np.polynomial.polynomial.polyval(x, c, tensor)
    x, c = x if type(x) in (int, float, complex) else as_operand(x), np.atleast_1d(as_float(c))
    c = c.reshape(c.shape + (1,) * np.ndim(x)) if tensor else c
    total = c[-1] + x * 0
    for k in range(len(c) - 2, -1, -1):
        total = c[k] + total * x
    return total
