"""New arrays that are Tensors, so that they can be filled: `zeros_like(t)` and `like=t`."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import Tensor, as_operand, astensor, implements, to_plain, tree
from .arguments import as_array, covers, mutable, storable


def _as_tensor(array: Any, plain: bool = False) -> Any:
    if array.dtype.kind not in "fciub":
        return array
    result = Tensor(array.T).T.copy("F") if array.flags.fnc else Tensor(array)
    return mutable(to_plain(result)) if plain else result


def _register_like(function: Callable[..., Any], values_from: Callable[..., Any]) -> None:
    @implements(function)
    def create(a: Tensor, *args: Any, **kwargs: Any) -> Any:
        return _as_tensor(values_from(a._array, *args, **kwargs), a._is_plain)


_register_like(np.zeros_like, np.zeros_like)
_register_like(np.ones_like, np.ones_like)
_register_like(np.empty_like, np.zeros_like)  # stray NaNs would make recordings differ


@covers(np.full_like)
def _full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    result = np.zeros_like(a, dtype, shape=shape)
    if isinstance(result, Tensor) and result._is_plain and _holds_tensors(fill_value):
        result = Tensor(result)
    result[...] = fill_value
    return result


def _holds_tensors(data: Any) -> bool:
    return any(isinstance(leaf, Tensor) for leaf in tree.flatten(data)[0])


def _create(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return _as_tensor(function(*args, **kwargs))


for _function in (np.zeros, np.ones, np.eye, np.identity, np.tri, np.arange):
    implements(_function)(functools.partial(_create, _function))
implements(np.empty)(functools.partial(_create, np.zeros))


@implements(np.full)
def _full(
    shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", device: Any = None
) -> Any:
    fill = as_operand(fill_value) if dtype is None else storable(fill_value, np.dtype(dtype))
    return np.copy(np.broadcast_to(astensor(fill), shape), order)  # type: ignore[call-overload]


@implements(np.array)
def _array(object: Any, dtype: Any = None, *, copy: bool | None = True, ndmin: int = 0) -> Any:
    result = Tensor(object, dtype=dtype) if copy else _asarray(object, dtype)
    missing = ndmin - result.ndim
    return result.reshape((1,) * missing + result.shape) if missing > 0 else result


@implements(np.asarray, np.asanyarray)
def _asarray(a: Any, dtype: Any = None) -> Any:
    return as_array(astensor(a, dtype))
