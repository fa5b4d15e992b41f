"""NumPy's conventions for arguments and results, which every family of operations shares."""

import copy
import functools
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import NDArray

from ..core import Tensor, as_operand, implements
from ..core.dispatch import COVERED, Function, UnsupportedError, UnsupportedOptionError, is_option

Values = TypeVar("Values", Tensor, NDArray[Any], float)  # a Tensor gives a Tensor
Axis = int | tuple[int, ...] | None
_AXES = tuple(range(64))  # as many as NumPy allows
_WHOLE_AXIS = (slice(None),)


def covers(*numpy_functions: Any) -> Callable[[Function], Function]:
    """As `implements`, for a function that supports only some of NumPy's parameters or values.

    It lists those parameters under NumPy's names. The others are accepted at their defaults, so
    `np.sum(t, 0, None, None, True)` works. Anything else is treated like a function with no rule.
    """

    COVERED.update(numpy_functions)
    return implements(*numpy_functions)


def require_option(function: str, name: str, value: Any, *supported: Any) -> None:
    if value is not supported[0] and not any(is_option(value, option) for option in supported):
        options = " or ".join(map(repr, supported))
        raise UnsupportedOptionError(function, f"with {name}={value!r} (the rule is for {options})")


def as_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    if axis is None:
        return _AXES[:ndim]
    if type(axis) is int:
        return () if ndim == 0 and axis in (0, -1) else (normalize_axis_index(axis, ndim),)
    return tuple(sorted(normalize_axis_tuple(as_shape(axis), ndim)))


def one_axis(a: Any, axis: Any) -> tuple[Any, int]:
    """The array and the axis to work along, where None stands for the flattened array."""
    a = as_operand(a)
    if axis is None or a.ndim == 0:
        a, axis = a if a.ndim == 1 else a.reshape(a.size), axis or 0
    return a, normalize_axis_index(axis, a.ndim)


def as_shape(shape: Any) -> tuple[int, ...]:
    if type(shape) is tuple or (type(shape) is not int and np.iterable(shape)):
        return tuple(map(operator.index, shape))
    return (operator.index(shape),)


def as_array(x: Any) -> Any:
    """As `np.asarray`, which makes an array of a scalar."""
    x = as_operand(x)
    return np.copy(x) if isinstance(x, Tensor) and x._is_scalar else x


def as_float(x: Any) -> Any:
    x = x if type(x) is Tensor else as_operand(x)
    return x if x.dtype.kind in "fc" else x.astype(np.float64)


def as_double(x: Any) -> Any:
    x = as_operand(x)
    return as_dtype(x, np.promote_types(x.dtype, np.float64))


def as_real(name: str, x: Any) -> Any:
    """As `as_float`, for a function that has no meaning for complex numbers."""
    x = as_float(x)
    if x.dtype.kind == "c":
        raise TypeError(f"{name} takes real numbers, not {x.dtype}. Pass their .real or abs.")
    return x


def as_mask(condition: Any) -> Any:
    condition = as_operand(condition)
    return condition if condition.dtype.kind == "b" else condition != 0


def as_dtype(x: Any, dtype: Any) -> Any:
    x = x if type(x) is Tensor else as_operand(x)
    return x if dtype is None or x.dtype == dtype else x.astype(dtype)


def storable(values: Any, dtype: np.dtype[Any]) -> Any:
    """`values` in the dtype of the array that they go into."""
    values = (
        np.asarray(values, dtype) if type(values) in (int, float, complex) else as_operand(values)
    )
    if dtype.kind not in "fc" and isinstance(values, Tensor) and values._is_being_differentiated():
        raise UnsupportedError(f"An array of {dtype} would drop a gradient. Give it dtype=float.")
    return as_dtype(values, dtype)


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """The index that applies `index` to one axis."""
    return _WHOLE_AXIS * axis + (index,)


def owned(result: Any) -> Any:
    """A new result whose last step was a view, where NumPy gives an array or scalar of its own."""
    if isinstance(result, Tensor):
        result._view, result._is_scalar = None, not result.ndim
    return result


def as_boundary(tensor: Tensor) -> Tensor:
    """For the new node of a transform's argument, past which no operation may look back.

    `x ** 2` looks at how `x` was made, and knows a primitive by its identity. What it built from
    further back would bypass the argument, and so its derivative or its samples.
    """
    if tensor._node is not None and tensor._node.primitive is not None:
        tensor._node.primitive = _double_of(tensor._node.primitive)
    return tensor


_double_of = functools.cache(copy.copy)


def mutable(result: Any) -> Any:
    """A new result that NumPy gives as an array even if it has no axes."""
    if isinstance(result, Tensor):
        result._is_scalar = False
    return result


# A result's layout decides whether a later reshape is a view, so it has to be NumPy's.


def in_c_order(result: Any) -> Any:
    is_other = isinstance(result, Tensor) and not result._array.flags.c_contiguous
    return result.copy() if is_other else owned(result)


def in_order_of(source: Any, result: Any) -> Any:
    """Fortran order if `source` has that, and else C's."""
    array = source._array if isinstance(source, Tensor) else np.asarray(source)
    return result.copy("F") if array.flags.fnc else in_c_order(result)
