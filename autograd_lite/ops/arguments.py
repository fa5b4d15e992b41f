"""NumPy's conventions for arguments and results, which every family of operations shares."""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..core import Tensor, as_operand, implements
from ..core.interface import Function


def covers(*numpy_functions: Any) -> Callable[[Function], Function]:
    """As `implements`, and also accept NumPy's other parameters when left at their defaults.

    So the decorated function lists only what it supports, under NumPy's names, and
    `np.sum(t, 0, None, None, True)` still works, while `out=array` is still refused.
    """

    def register(ours: Function) -> Function:
        for theirs in numpy_functions:
            implements(theirs)(_ignoring_defaults(ours, theirs))
        return ours

    return register


def _ignoring_defaults(ours: Callable[..., Any], theirs: Any) -> Callable[..., Any]:
    @functools.wraps(ours)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return ours(*args, **kwargs)
        except TypeError as error:
            if error.__traceback__ is not None and error.__traceback__.tb_next is not None:
                raise  # the arguments did bind, and this came from inside
        signature = inspect.signature(theirs)
        given = signature.bind(*args, **kwargs).arguments
        defaults = {name: signature.parameters[name].default for name in given}
        return ours(**{k: v for k, v in given.items() if not _is_default(v, defaults[k])})

    return call


def _is_default(value: Any, default: Any) -> bool:
    return value is default or (isinstance(value, str) and value == default)


def require_option(function: str, name: str, value: Any, *supported: Any) -> None:
    if not any(_is_default(value, option) for option in supported):
        options = " or ".join(map(repr, supported))
        raise ValueError(f"{function} of a Tensor takes {name}={options}, not {name}={value!r}.")


def as_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(ndim))
    if type(axis) is int:
        return () if ndim == 0 and axis in (0, -1) else (normalize_axis_index(axis, ndim),)
    return tuple(sorted(normalize_axis_tuple(axis, ndim)))


def one_axis(a: Any, axis: Any) -> tuple[Any, int]:
    """The array and the axis to work along, where None stands for the flattened array."""
    a = as_operand(a)
    if axis is None or a.ndim == 0:
        a, axis = a if a.ndim == 1 else a.reshape(a.size), axis or 0
    return a, normalize_axis_index(axis, a.ndim)


def as_shape(shape: Any) -> tuple[int, ...]:
    if type(shape) is not int and np.iterable(shape):
        return tuple(map(operator.index, shape))
    return (operator.index(shape),)


def as_float(x: Any) -> Any:
    x = as_operand(x)
    return x if x.dtype.kind == "f" else x.astype(np.float64)


def as_mask(condition: Any) -> Any:
    condition = as_operand(condition)
    return condition if condition.dtype == bool else condition != 0


def as_dtype(x: Any, dtype: Any) -> Any:
    x = as_operand(x)
    return x if dtype is None or x.dtype == dtype else x.astype(dtype)


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """The index that applies `index` to one axis."""
    return (*[slice(None)] * axis, index)


def owned(result: Any) -> Any:
    """Allow `+=` on a new result whose last step was a view, where NumPy's is no view."""
    if isinstance(result, Tensor):
        result._is_view = False
    return result
