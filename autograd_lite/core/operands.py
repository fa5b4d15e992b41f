"""What the engine accepts as an array."""

import functools
import sys
from typing import Any

import numpy as np

from . import tree
from .dispatch import IMPLEMENTATIONS, UnsupportedError
from .interface import ArrayInterface

Array = np.ndarray[Any, Any]

_ARITHMETIC = (
    *("__add__", "__sub__", "__mul__", "__truediv__", "__pow__", "__matmul__", "__neg__"),
    *("__radd__", "__rsub__", "__rmul__", "__rtruediv__", "__lt__", "__eq__", "sum", "mean"),
    *("__array_ufunc__", "__array_function__"),
)
LEAVE_OUT_MASKED = "Compute on a.filled(0), and keep terms[~np.ma.getmaskarray(a)]."
_TABLES = ("pandas", "polars")  # their columns count as data, despite their own arithmetic


def as_operand(data: Any) -> Any:
    """A Tensor or an ndarray of numbers, with no copy where possible. Lists are stacked."""
    if isinstance(data, ArrayInterface):
        return data[()] if data._labels else data  # indexing drops the labels
    if type(data) is np.ndarray:
        return require_numbers(data)
    kinds: set[Any] = {type(leaf) for leaf in tree.flatten(data)[0]}
    if isinstance(data, list | tuple) and any(issubclass(x, ArrayInterface) for x in kinds):
        return IMPLEMENTATIONS[np.stack]([as_operand(item) for item in data])
    if kind := next(filter(_has_own_arithmetic, kinds), None):
        if kind.__module__.startswith("numpy.ma"):
            raise UnsupportedError(f"A masked array would lose its mask. {LEAVE_OUT_MASKED}")
        raise UnsupportedError(
            f"A {kind.__name__} has arithmetic of its own, which a Tensor would not follow. "
            "Convert it with np.asarray."
        )
    if is_sparse(data):
        raise UnsupportedError(
            "A sparse matrix and a Tensor meet only in `A @ t` and `t @ A`. Write that for a "
            "matrix product, or A.toarray() for anything else."
        )
    array = np.asarray(data)
    if array.dtype == object and hasattr(data, "dtypes"):  # a DataFrame with some bool columns
        array = np.array(array.tolist())
    return require_numbers(array)


def is_sparse(data: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(data))


def as_data(data: Any) -> Any:
    """As `as_operand`, but any subclass of ndarray will do, unless it has masked elements."""
    subclass = type(data) is not np.ndarray and issubclass(type(data), np.ndarray)
    return as_operand(np.asarray(data) if subclass and not np.ma.is_masked(data) else data)


@functools.lru_cache(maxsize=256)
def _has_own_arithmetic(kind: type) -> bool:
    if issubclass(kind, np.ndarray):
        return any(getattr(kind, name) is not getattr(np.ndarray, name) for name in _ARITHMETIC)
    from_table = any(base.__module__.startswith(_TABLES) for base in kind.__mro__)
    return hasattr(kind, "__array_ufunc__") and not from_table


def require_numbers(array: Array) -> Array:
    if array.dtype.kind not in "fciub":
        raise TypeError(f"Tensors hold numbers, but this data is {array.dtype}. Convert it first.")
    return array


def blank(like: Any) -> Array:
    """Read-only zeros with the shape and dtype of `like`, which take no memory."""
    return _blank(like.shape, like.dtype)


def is_blank(array: Array) -> bool:
    return isinstance(array.base, bytes) and not any(array.strides)


@functools.lru_cache(maxsize=256)
def _blank(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    return np.ndarray(shape, dtype, bytes(dtype.itemsize), strides=(0,) * len(shape))


def holds(condition: Any) -> bool:
    """`condition.all()` for a plain array, and three times as fast on a small one."""
    return bool(np.count_nonzero(condition) == condition.size)
