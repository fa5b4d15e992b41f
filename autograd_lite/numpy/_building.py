"""The functions that make arrays, on which NumPy never dispatches."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import Tensor, as_operand
from ..namespaces import holds_tensors
from ..ops.arguments import as_dtype, mutable
from ..ops.shapes import layout_of

_ANY_TENSOR = Tensor(0.0)  # for `like=`


def _is_numeric(dtype: Any) -> bool:
    return np.dtype(dtype).kind in "fiubc"


def creating(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, where it gives a Tensor if it gives numbers."""

    @functools.wraps(function, updated=())
    def create(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **{"like": _ANY_TENSOR} | kwargs)

    return create


@functools.wraps(np.full, updated=())
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", **options: Any) -> Any:
    if holds_tensors(fill_value) or _is_numeric(dtype or np.asarray(fill_value).dtype):
        options.setdefault("like", _ANY_TENSOR)
    return np.full(shape, fill_value, dtype, order, **options)


def creating_like(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function, updated=())
    def create(a: Any, *args: Any, **kwargs: Any) -> Any:
        if not holds_tensors(a):
            template = np.empty_like(a)
            if type(template) is not np.ndarray or not _is_numeric(template.dtype):
                return function(a, *args, **kwargs)
            a = Tensor(template.T).T if template.flags.fnc else Tensor(template)
        a = as_operand(a)
        return function(Tensor(a) if a._is_plain else a, *args, **kwargs)

    return create


def _converted(
    data: Any, dtype: Any = None, order: Any = None, copy: Any = None, ndmin: int = 0, **hints: Any
) -> Any:
    """As `np.array`. The hints, such as `subok`, mean nothing for a Tensor."""
    result = as_operand(data)
    is_new = result is not data
    stays = dtype is None or result.dtype == dtype
    if order in ("C", "F"):
        stays = stays and layout_of(result).flags[order]
    if copy is False and (is_new or not stays):
        raise ValueError("Unable to avoid a copy while creating an array as requested.")
    if not stays or result._is_scalar or (copy and not is_new):
        result = mutable(result.astype(result.dtype if dtype is None else dtype, order or "K"))
    missing = ndmin - result.ndim
    return result.reshape((1,) * missing + result.shape) if missing > 0 else result


def converting(function: Callable[..., Any], **settings: Any) -> Callable[..., Any]:
    """`function`, which is `np.array` with these `settings`, where Tensors give a Tensor."""

    @functools.wraps(function, updated=())
    def convert(*args: Any, **kwargs: Any) -> Any:
        data = args[0] if args else kwargs.get("a", kwargs.get("object"))
        if not holds_tensors(data):
            return function(*args, **kwargs)
        given = dict(zip(("dtype", "order"), args[1:], strict=False)) | kwargs
        options = {key: value for key, value in given.items() if key not in ("a", "object")}
        if not _is_numeric(options.get("dtype")):
            return function(*args, **kwargs)
        function(0, **options | {"copy": True} if "copy" in options else options)  # its checks
        return _converted(data, **settings | options)

    return convert


@functools.wraps(np.fromiter, updated=())
def fromiter(iter: Any, dtype: Any, count: int = -1, **options: Any) -> Any:
    items = list(iter) if count < 0 else [x for _, x in zip(range(count), iter, strict=False)]
    if holds_tensors(items) and len(items) >= count:
        return as_dtype(items, dtype)
    return np.fromiter(items, dtype, count, **options)


@functools.wraps(np.isscalar, updated=())
def isscalar(element: Any) -> bool:
    return element._is_scalar if isinstance(element, Tensor) else np.isscalar(element)


class Joiner:
    """`np.r_` or `np.c_`. NumPy joins the elements' positions, so every option means the same."""

    def __init__(self, original: Any) -> None:
        self._original, self.__doc__ = original, original.__doc__

    def __getitem__(self, key: Any) -> Any:
        items = key if isinstance(key, tuple) else (key,)
        ends = [(x.start, x.stop, x.step) if type(x) is slice else x for x in items]
        if not holds_tensors(ends):
            return self._original[key]
        directive = items[:1] if isinstance(items[0], str) else ()
        if directive in (("r",), ("c",)):
            raise TypeError("A Tensor cannot be an np.matrix. Use np.atleast_2d on the result.")
        parts = [_spanned(x) if type(x) is slice else x for x in items[len(directive) :]]
        dtype = np.result_type(
            *[x if type(x) in (int, float, complex) else as_operand(x) for x in parts]
        )
        parts = [as_dtype(x, dtype) for x in parts]
        starts = np.cumsum([0, *[x.size for x in parts]])
        places = [
            np.arange(x.size).reshape(x.shape) + i for x, i in zip(parts, starts, strict=False)
        ]
        positions = self._original[(*directive, *places)]
        flat = np.concatenate([x.reshape(-1) for x in parts])
        in_order = positions.ndim == 1 and (np.diff(positions) == 1).all()
        return flat if in_order else flat[positions]


def _spanned(span: slice) -> Any:
    if isinstance(span.step, complex):
        return np.linspace(0 if span.start is None else span.start, span.stop, int(abs(span.step)))
    return np.r_[span]
