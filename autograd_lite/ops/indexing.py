"""Reading and writing by index.

Index arrays are inputs like any other. What is constant about an index is its template: the
index as a tuple, with `ARRAY` where each array goes.
"""

import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ..core import Part, Primitive, Tensor, as_operand, implements

ARRAY = "array"
Template = tuple[Any, ...]


def fill(template: Template, arrays: Iterable[Any]) -> tuple[Any, ...]:
    remaining = iter(arrays)
    return tuple([next(remaining) if entry is ARRAY else entry for entry in template])


def split_index(index: Any, shape: tuple[int, ...]) -> tuple[Template, list[Any]]:
    """The template of an index into `shape`, and its integer arrays. Masks become positions."""
    entries = [_entry(entry) for entry in (index if isinstance(index, tuple) else (index,))]
    arrays = [entry for entry in entries if hasattr(entry, "shape")]
    if any(array.dtype == bool for array in arrays):
        entries = [
            entry._read("A boolean index, whose result has no fixed shape (np.where has one)")
            if isinstance(entry, Tensor) and entry.dtype == bool
            else entry
            for entry in entries
        ]
        entries = list(_without_masks(entries, shape))
        arrays = [entry for entry in entries if hasattr(entry, "shape")]
    return tuple([ARRAY if hasattr(entry, "shape") else entry for entry in entries]), arrays


def _entry(entry: Any) -> Any:
    if entry is None or entry is ... or type(entry) in (int, bool):
        return entry
    if isinstance(entry, slice):
        bounds = (entry.start, entry.stop, entry.step)
        return slice(*[None if bound is None else operator.index(bound) for bound in bounds])
    if isinstance(entry, np.integer):
        return int(entry)
    array = as_operand(entry)
    if array.dtype.kind == "f":
        if array.size or hasattr(entry, "dtype"):
            raise IndexError(f"An index must hold integers or booleans, not {array.dtype}.")
        return array.astype(np.intp)
    return array


def _without_masks(entries: list[Any], shape: tuple[int, ...]) -> Iterator[Any]:
    def is_mask(entry: Any) -> bool:
        return hasattr(entry, "shape") and entry.dtype == bool

    widths = [
        entry.ndim
        if is_mask(entry)
        else int(not (entry is None or entry is ... or type(entry) is bool))
        for entry in entries
    ]
    axis = 0
    for entry, width in zip(entries, widths, strict=True):
        if not is_mask(entry):
            yield entry
        elif entry.shape != shape[axis : axis + width]:
            raise IndexError(
                f"A mask of shape {entry.shape} does not match shape {shape} from axis {axis}."
            )
        else:
            yield from entry.nonzero() if width else [bool(entry)]
        axis += len(shape) - sum(widths) if entry is ... else width


def _scatter(values: Sequence[Any], places: Sequence[Any], shape: tuple[int, ...]) -> Any:
    templates = tuple([template for template, _ in places])
    arrays = itertools.chain.from_iterable(arrays for _, arrays in places)
    return scatter_add(*values, *arrays, templates=templates, shape=shape)


def _scatter_add(*inputs: Any, templates: tuple[Template, ...], shape: tuple[int, ...]) -> Any:
    """Zeros, plus `inputs[i]` at `templates[i]`. The index arrays follow the values."""
    total = np.zeros(shape, np.result_type(inputs[0]))
    arrays = iter(inputs[len(templates) :])
    for values, template in zip(inputs, templates, strict=False):
        if ARRAY in template:
            np.add.at(total, fill(template, arrays), values)
        else:
            total[template] += values
    return total


def _scatter_add_rule(
    g: Any, y: Any, inputs: Any, wanted: list[bool], templates: tuple[Template, ...], shape: Any
) -> list[Any]:
    arrays = iter(inputs[len(templates) :])
    indices = [fill(template, arrays) for template in templates]
    shares = [g[index] if needed else None for index, needed in zip(indices, wanted, strict=False)]
    return shares + [None] * (len(inputs) - len(shares))


def _scatter_set(x: Any, values: Any, *arrays: Any, template: Template) -> Any:
    result = np.array(x)
    result[fill(template, arrays)] = values
    return result


def _set_values_rule(g: Any, y: Any, x: Any, values: Any, *arrays: Any, template: Template) -> Any:
    share = g[fill(template, arrays)]
    if not arrays:
        return share
    # Of several values written to one slot, only the last is left.
    writer = np.arange(share.size).reshape(share.shape)
    last = scatter_set(np.zeros(x.shape, np.intp), writer, *arrays, template=template)
    return np.where(gather(last, *arrays, template=template) == writer, share, 0)


def _gather_rule(g: Any, y: Any, x: Any, *arrays: Any, template: Template) -> Part:
    return Part(g, (template, arrays), _scatter, x.shape)


subscript = Primitive(
    "subscript", lambda x, template: x[template], _gather_rule, moves=True, view=True
)
gather = Primitive(
    "gather", lambda x, *arrays, template: x[fill(template, arrays)], _gather_rule, moves=True
)
scatter_add = Primitive("scatter_add", _scatter_add, joint=_scatter_add_rule)
scatter_set = Primitive(
    "scatter_set",
    _scatter_set,
    lambda g, y, x, values, *arrays, template: scatter_set(g, 0, *arrays, template=template),
    _set_values_rule,
)


@implements(operator.getitem)
def getitem(x: Any, index: Any) -> Any:
    template, arrays = split_index(index, x.shape)
    if arrays:
        return gather(x, *arrays, template=template)
    result = subscript(x, template=template)
    if isinstance(result, Tensor) and result.ndim == 0 and ... not in template:
        result._is_view = (
            False  # NumPy gives a scalar here, so `total = x[0]; total += ...` is fine
        )
    return result


@implements("at")
class At:
    """`t.at[index].set(values)` and `.add(values)` return a changed copy of t, differentiably.

    >>> ag.tensor([1.0, 2.0]).at[[0, 0]].add(5.0)
    tensor([11.,  2.])
    """

    def __init__(self, x: Any, index: Any = ...) -> None:
        self._x, self._index = x, index

    def __getitem__(self, index: Any) -> "At":
        return At(self._x, index)

    def set(self, values: Any) -> Any:
        """Where an index repeats, the last value stays."""
        template, arrays = split_index(self._index, self._x.shape)
        return scatter_set(self._x, self._fitted(values), *arrays, template=template)

    def add(self, values: Any) -> Any:
        """Where an index repeats, every value is added."""
        place = split_index(self._index, self._x.shape)
        return self._x + _scatter([self._fitted(values)], [place], self._x.shape)

    def _fitted(self, values: Any) -> Any:
        values, dtype = as_operand(values), self._x.dtype
        if values.dtype.kind == "f" and dtype.kind != "f":
            raise TypeError(
                f"Values of {values.dtype} do not fit a tensor of {dtype}. "
                "Make the tensor with dtype=float."
            )
        return values if values.dtype == dtype else values.astype(dtype)
