"""pandas aligns by label, and we by position. Labels are kept to raise where the two differ."""

import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any

import numpy as np

from . import tree
from .dispatch import UnsupportedError
from .operands import Array, as_operand
from .tensor import Tensor, array_of

Labels = tuple[Any, ...]  # pandas' Index of each axis

# NumPy's functions that give a pandas result, since they call its methods or are ufuncs inside.
_REPEATABLE = frozenset(  # as in `.sum().sum()`
    {np.sum, np.mean, np.prod, np.min, np.max, np.amin, np.amax, np.all, np.any}
)
_SKIPPING_NAN = _REPEATABLE | {np.std, np.var, np.cumsum, np.cumprod, np.argmax, np.argmin}
_KEEPING = frozenset(
    {np.absolute, np.positive, np.invert, np.clip, np.round, np.around, np.fix, np.astype}
    | {np.squeeze, np.argsort, np.isposinf, np.isneginf}
)
_OF_A_ROW = frozenset({np.linalg.norm, np.median, np.nansum, np.nanmean, np.average, np.dot})
_ALIGNING = (  # pandas' methods that match an argument by its labels
    {"init", "setitem", "getitem", "assign", "insert", "update", "where", "mask", "fillna", "clip"}
    | {"dot", "matmul", "add", "sub", "mul", "div", "truediv", "pow", "mod", "floordiv"}
    | {"eq", "ne", "lt", "le", "gt", "ge", "radd", "rsub", "rmul", "rdiv", "rtruediv", "rpow"}
)
_INSIDE = ("autograd_lite", "numpy", "pandas")
_BY_COLUMN = "reduce each column. Say axis=0, or axis=None for all elements"
_IN_NUMPY = {
    "dropna": "t[~np.isnan(t)], or drop those rows before the arithmetic",
    "fillna": "np.where(np.isnan(t), value, t), or fill before the arithmetic",
    "isna": "np.isnan(t)",
    "notna": "~np.isnan(t)",
    "iloc": "t[i, ...]",
    **dict.fromkeys(("values", "to_numpy"), "t[...], or t.numpy() if no gradient is wanted"),
}


def _differs(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"This Tensor comes from a Series or a DataFrame, and pandas would {what}; "
        "or convert that operand with .to_numpy()."
    )


def labels_of(operand: Any) -> Labels:
    is_pandas = not isinstance(operand, Tensor) and hasattr(operand, "__pandas_priority__")
    return tuple(getattr(operand, "axes" if is_pandas else "_labels", ()))


def _match(*labels: Labels) -> Labels:
    """The longest of them. As in broadcasting, the last axes meet."""
    longest = max(labels, key=len)
    if not all(a.equals(b) for x in labels for a, b in zip(x[::-1], longest[::-1], strict=False)):
        raise _differs("match the two by their labels, which differ. Use .reindex first")
    return longest


def labelled(result: Any, operands: Sequence[Any]) -> Any:
    """The `result` of an elementwise operation, with the labels of its operands."""
    if not any(map(labels_of, operands)):
        return result
    if any(type(x) is Labelled and x.ndim == 0 for x in operands) and np.ndim(result):
        raise _differs(f"first {_BY_COLUMN}")
    return with_labels(result, _match(*map(labels_of, operands)))


def refuse_totals(results: Sequence[Any]) -> None:
    """For results that need not be scalars, and so may be meant as pandas' row."""
    if any(type(x) is Labelled and x.ndim == 0 for x in results):
        raise _differs(_BY_COLUMN)


def labelled_product(result: Any, a: Any, b: Any) -> Any:
    """The same for `a @ b`."""
    left, right = labels_of(a), labels_of(b)
    _match(left[-1:], right[:1])
    return with_labels(result, left[:-1] + right[1:])


def with_labels(result: Any, labels: Labels) -> Any:
    if labels and type(result) is tuple:
        return tuple([with_labels(part, labels) for part in result])
    shapes = (), tuple(map(len, labels))
    if not labels or not isinstance(result, Tensor) or result.shape not in shapes:
        return result
    copy = Labelled(result)
    copy._labels, copy._is_scalar = labels, result._is_scalar
    return copy


def _unlabelled(values: Any) -> Any:
    return tree.map_leaves(lambda x: as_operand(x) if type(x) is Labelled else x, values)


def _require_same_rows(rows: Any) -> None:
    """When pandas takes a Tensor's values, as in `table["z"] = t`, it places them by position."""
    frame: FrameType | None = sys._getframe()
    call = None  # the one that the user made
    while frame and (package := str(frame.f_globals.get("__name__")).split(".")[0]) in _INSIDE:
        call, frame = frame if package == "pandas" else call, frame.f_back
    aligns = call is not None and call.f_code.co_name.strip("_") in _ALIGNING
    if call and aligns and not all(any(map(rows.equals, x)) for x in _axes_in(call, len(rows))):
        raise _differs("place its rows by their labels. Write pd.Series(t.numpy(), index)")


def _axes_in(call: FrameType, count: int) -> list[Sequence[Any]]:
    """For each labelled argument of one of pandas' functions, the axes that it may align with."""
    pandas, (names, more, keywords, values) = sys.modules["pandas"], inspect.getargvalues(call)
    if (kind := type(values.get("self")).__name__) == "_LocIndexer":
        key = values["key"][0] if type(values["key"]) is tuple else values["key"]
        table = values["self"].obj
        is_whole = isinstance(key, Tensor) or np.isscalar(key)  # a mask, or a row by its columns
        return [(table if is_whole else table.loc[key]).axes]
    if kind == "_iLocIndexer":
        return []
    is_new = call.f_code.co_name == "__init__"  # and so it has no rows yet
    given = [values.get(x) for x in (*names[is_new:], more, keywords) if x and x != "columns"]
    if is_new and values.get("index") is not None:
        given.append(pandas.Index(values["index"]))
    found = [
        [x] if isinstance(x, pandas.Index) else labels_of(x)
        for x in tree.flatten(given)[0]
        if not isinstance(x, Tensor)
    ]
    return [x for x in found if x and len(x[0])] or [[pandas.RangeIndex(count)]]


class Labelled(Tensor):
    """What would be a Series or a DataFrame, had its operands been ndarrays.

    One with no axes is a whole table's `.sum()` or the like. That is a fine loss, so it raises only
    if it is used as pandas' row of results would be.
    """

    _reduced_by: Any = None

    def __getattr__(self, name: str) -> Any:
        pandas = sys.modules.get("pandas")
        is_theirs = pandas and (hasattr(pandas.Series, name) or hasattr(pandas.DataFrame, name))
        if name.startswith("_") or not is_theirs or hasattr(Tensor, name):
            return object.__getattribute__(self, name)
        instead = _IN_NUMPY.get(name, "NumPy's functions, or use pandas before the arithmetic")
        raise AttributeError(
            "Arithmetic between a Tensor and a Series or a DataFrame gives a Tensor, which has "
            f"no attribute {name!r}. Write {instead}."
        )

    def _read(self, how: str) -> Array:
        if self.ndim:
            _require_same_rows(self._labels[0])
        return super()._read(how)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        result = getattr(ufunc, method)(*_unlabelled(args), **_unlabelled(kwargs))
        if method in ("reduce", "accumulate"):
            return self._along(kwargs.get("axis", 0), result)
        if method == "at" or (method == "outer" and all(map(np.ndim, args))):
            return result
        if ufunc.signature:
            return labelled_product(result, *args)
        if "out" not in kwargs:
            return labelled(result, args)
        _match(*map(labels_of, args + kwargs["out"]))
        return kwargs["out"][0] if ufunc.nout == 1 else result

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        result = super().__array_function__(function, types, *_unlabelled((args, kwargs)))
        is_method = not types  # NumPy's own call names the types of the arguments
        clips = function is np.clip and args[0] is self
        if clips and np.any(np.isnan(array_of(result)) & ~np.isnan(self._array)):
            raise _differs("take a bound of NaN for no bound. Write np.fmin and np.fmax")
        if function in _KEEPING:
            return labelled(result, args)
        if function is np.linalg.matmul or (function is np.dot and is_method):
            return labelled_product(result, *args)
        if function is np.transpose:
            return with_labels(result, self._labels[::-1])
        if function in (np.flip, np.flipud) and self.ndim == 1:
            return with_labels(result, (self._labels[0][::-1],))
        if function in (np.take, np.repeat) and args[0] is self:
            counts = [kwargs[x] for x in ("indices", "repeats") if x in kwargs]
            rest = {x: kwargs[x] for x in ("axis", "mode") if x in kwargs}
            return self._picked(function, result, *args[1:3], *counts, **rest)
        if function is np.ptp:
            return self._along(args[1] if len(args) > 1 else kwargs.get("axis"), result)
        if function not in _SKIPPING_NAN or args[0] is not self:
            if self.ndim == 0 and function in _OF_A_ROW:
                raise _differs(f"first {_BY_COLUMN}")
            return result
        name = function.__name__
        if np.isnan(self._array).any():
            raise _differs(f"skip its NaNs in {name}. Write np.nan{name}")
        if self.ndim == 0 and function is not self._reduced_by:
            raise _differs(f"first {_BY_COLUMN}")
        if is_method and function in (np.std, np.var) and "ddof" not in kwargs:
            raise _differs(f"use ddof=1 in .{name}(). Say which ddof you mean")
        # `...` stands for a method with no axis, which in pandas reduces each column.
        axis = args[1] if len(args) > 1 else kwargs.get("axis", ... if is_method else None)
        if self.ndim == 2 and axis in (..., None) and result.ndim == 1:
            raise _differs(_BY_COLUMN)
        if self.ndim != 2 or axis is not ...:
            return self._along(axis, result)
        result = with_labels(result, self._labels[1:])
        result._reduced_by = function if function in _REPEATABLE else None
        return result

    def _along(self, axis: Any, result: Any) -> Any:
        """The result of a reduction, or of a running one."""
        if result.ndim == self.ndim != 0:
            return with_labels(result, self._labels)
        if result.ndim == 1 and type(axis) is int:
            return with_labels(result, (self._labels[1 - axis % 2],))  # the other axis
        return result

    def _picked(
        self, function: Any, result: Any, counts: Any, axis: Any = None, **rest: Any
    ) -> Any:
        """The result of `take` or `repeat`, which do to the labels what they do to the values."""
        if self.ndim != 1 and axis is None:
            raise _differs(f"{function.__name__} whole rows. Say axis=0")
        labels, axis = list(self._labels), axis or 0
        positions = function(np.arange(self.shape[axis]), array_of(counts), **rest)
        labels[axis] = labels[axis][positions]
        return with_labels(result, tuple(labels)) if np.ndim(positions) == 1 else result

    def __getitem__(self, index: Any) -> Any:
        rows = self._rows_at(index)
        result = Tensor.__getitem__(self, index)
        return with_labels(result, (rows, *self._labels[1:])) if np.ndim(rows) == 1 else result

    def __setitem__(self, index: Any, values: Any) -> None:
        rows = self._rows_at(index, writes=True)  # which raises if pandas would write elsewhere
        if np.ndim(rows) == 1 and type(index) is not slice:
            _match((rows,), labels_of(values)[:1])
        Tensor.__setitem__(self, index, values)

    def _rows_at(self, index: Any, writes: bool = False) -> Any:
        """The labels of the rows, if pandas takes such an index."""
        if isinstance(index, tuple) or index is None or index is ...:
            return None
        rows, last = self._labels[0], self._labels[-1]
        if type(index) is slice:
            return rows[index]
        key = np.asarray(array_of(index))
        if key.dtype == bool:
            if key.ndim == 2 and not writes:
                raise _differs("keep the table's shape, with NaN. Write np.where(mask, t, np.nan)")
            _match(self._labels[: key.ndim], labels_of(index))
        elif key.dtype.kind in "OU" or any(
            i in last and (self.ndim > 1 or not last.is_unique or last.get_loc(i) != i)
            for i in key.ravel().tolist()
        ):
            raise _differs("take this index as a label. Write t[i, ...] for a position")
        return rows[key] if key.ndim == 1 else None

    def __iter__(self) -> Iterator[Tensor]:
        if self.ndim == 2:
            raise _differs("go through the names of the columns. For the rows, loop over t[...]")
        _require_same_rows(self._labels[0])
        return Tensor.__iter__(self[()])

    def __contains__(self, value: Any) -> bool:
        raise _differs("look among the labels. Write (t == value).any()")


def _keeping_labels(operator: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: labelled(operator(*_unlabelled(operands)), operands)


_METHODS = ["neg", "lt", "le", "gt", "ge", "eq", "ne"]
for _name in ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"]:
    _METHODS += [_name, f"r{_name}"]
for _name in _METHODS:
    setattr(Labelled, f"__{_name}__", _keeping_labels(getattr(Tensor, f"__{_name}__")))
