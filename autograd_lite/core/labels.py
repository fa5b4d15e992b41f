"""A pandas operand counts by position. Where pandas would compute something else, that raises."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from . import tree
from .operands import as_operand
from .tensor import Tensor

Labels = tuple[Any, ...]  # pandas' Index of each axis

_REPEATABLE = frozenset({np.sum, np.mean, np.prod, np.min, np.max})  # as in `.sum().sum()`
_SKIPPING_NAN = _REPEATABLE | {np.std, np.var, np.cumsum, np.cumprod, np.argmax, np.argmin}
_KEEPING = frozenset({np.absolute, np.positive, np.invert, np.clip, np.round, np.astype})
_BY_COLUMN = "reduce each column. Say axis=0, or axis=None for all elements"


def _differs(what: str) -> TypeError:
    return TypeError(
        f"This Tensor comes from arithmetic with a Series or a DataFrame, and pandas would {what}; "
        "or convert that operand with .to_numpy()."
    )


def _common(operands: Sequence[Any]) -> Labels:
    common: Labels = ()
    for operand in operands:
        is_pandas = hasattr(operand, "__pandas_priority__") and not isinstance(operand, Tensor)
        labels = tuple(getattr(operand, "axes" if is_pandas else "_labels", ()))
        if not all(a.equals(b) for a, b in zip(common[::-1], labels[::-1], strict=False)):
            raise _differs("match the two by their labels, which differ. Use .reindex first")
        common = max(common, labels, key=len)
    return common


def labelled(result: Any, operands: Sequence[Any]) -> Any:
    """The `result` of an elementwise operation, with the labels of its operands."""
    if any(type(x) is Labelled and x.ndim == 0 for x in operands) and np.ndim(result):
        raise _differs(f"first {_BY_COLUMN}")
    return _with_labels(result, _common(operands))


def _with_labels(result: Any, labels: Labels) -> Any:
    if not labels or not isinstance(result, Tensor) or result.ndim not in (0, len(labels)):
        return result
    copy = Labelled(result)
    copy._labels, copy._is_scalar = labels, result._is_scalar
    return copy


def _unlabelled(values: Any) -> Any:
    return tree.map_leaves(lambda x: as_operand(x) if type(x) is Labelled else x, values)


class Labelled(Tensor):
    """What would be a Series or a DataFrame, had its operands been ndarrays.

    One with no axes is a whole table's `.sum()` or the like. That is a fine loss, so it raises only
    if it is used as pandas' row of results would be.
    """

    _reduced_by: Any = None

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        result = getattr(ufunc, method)(*_unlabelled(args), **_unlabelled(kwargs))
        is_elementwise = method == "__call__" and ufunc.signature is None and "out" not in kwargs
        return labelled(result, args) if is_elementwise else result

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        result = super().__array_function__(function, types, *_unlabelled((args, kwargs)))
        if function in _KEEPING:
            return labelled(result, args)
        if function not in _SKIPPING_NAN or args[0] is not self:
            return result
        name, is_method = function.__name__, not types
        if np.isnan(self._array).any():
            raise _differs(f"skip its NaNs in {name}. Write np.nan{name}")
        if self.ndim == 0 and function is not self._reduced_by:
            raise _differs(f"first {_BY_COLUMN}")
        if is_method and function in (np.std, np.var) and "ddof" not in kwargs:
            raise _differs(f"use ddof=1 in .{name}(). Say which ddof you mean")
        axis = args[1] if len(args) > 1 else kwargs.get("axis", ... if is_method else None)
        if self.ndim == 2 and axis is ... and result.ndim:
            raise _differs(_BY_COLUMN)
        if self.ndim == 2 and axis is ...:
            result = _with_labels(result, self._labels[1:])
            result._reduced_by = function if function in _REPEATABLE else None
        elif result.ndim == self.ndim != 0:
            result = _with_labels(result, self._labels)
        elif result.ndim == 1 and type(axis) is int:
            result = _with_labels(result, (self._labels[axis % 2 - 1],))
        return result

    def __getitem__(self, index: Any) -> Tensor:
        result = Tensor.__getitem__(self, index)
        if isinstance(index, tuple) or index is None or index is ...:
            return result
        rows, *others = self._labels
        key = index._array if isinstance(index, Tensor) else index
        if type(key) is not slice and (key := np.asarray(key)).dtype != bool:
            last = self._labels[-1]
            named = [i for i in key.ravel().tolist() if i in last]
            if named and (others or not last.is_unique or list(map(last.get_loc, named)) != named):
                raise _differs("take this index as a label. Write t[i, ...] for a position")
        is_rows = result.ndim == self.ndim and np.ndim(key) < 2
        return _with_labels(result, (rows[key], *others)) if is_rows else result

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self[()])


def _keeping_labels(operator: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: labelled(operator(*_unlabelled(operands)), operands)


for _name in ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"]:
    for _method in (f"__{_name}__", f"__r{_name}__"):
        setattr(Labelled, _method, _keeping_labels(getattr(Tensor, _method)))
Labelled.__neg__ = _keeping_labels(Tensor.__neg__)  # type: ignore[method-assign]
