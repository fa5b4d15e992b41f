"""Checks on values, and functions that use no more of an array than its shape and dtype."""

from typing import Any

import numpy as np

from ..core import Primitive, Tensor, as_operand, implements


def _verify(condition: Any, *values: Any, message: str) -> Any:
    if not np.logical_and.reduce(condition, axis=None):
        condition, *arrays = np.broadcast_arrays(condition, *values)
        first = np.argmin(condition)
        raise ValueError(message.format(*[a.flat[first] for a in arrays]) if values else message)
    return condition


verify = Primitive("check", _verify, elementwise=True)


def check(condition: Any, message: str, *values: Any) -> None:
    """Raise ValueError(message) unless all of `condition` holds. Unlike `if`, this compiles.

    Each `{}` in the message takes the element of one of `values` where it first fails.

    >>> x = ag.tensor([1.0, -2.0])
    >>> ag.check(x > 0, "x must be positive, not {}", x)
    Traceback (most recent call last):
    ValueError: x must be positive, not -2.0
    """
    condition = as_operand(condition)
    verify(condition if condition.dtype == bool else condition != 0, *values, message=message)


def _of_shape_and_dtype(function: Any) -> None:
    def call(a: Any, *args: Any, **kwargs: Any) -> Any:
        return function(np.broadcast_to(a.dtype.type(0), a.shape), *args, **kwargs)

    implements(function)(call)


for _function in (np.shape, np.ndim, np.size, np.zeros_like, np.ones_like, np.empty_like):
    _of_shape_and_dtype(_function)


@implements(np.result_type)
def _result_type(*operands: Any) -> Any:
    return np.result_type(*[x.dtype if isinstance(x, Tensor) else x for x in operands])
