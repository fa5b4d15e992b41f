"""Finds the elements of a view in its base, so that reading or writing a few costs only those."""

import operator
from typing import Any

import numpy as np

from ..core import Tensor, implements
from ..core.views import View, aliases_of, follow, in_order, is_written, viewing
from .arguments import mutable, owned
from .complex_numbers import imaginary_part, real_part
from .indexing import Place, getitem, part_of
from .indices import Template, split_index, unravelled
from .shapes import transpose


def as_slices(view: View, template: Template) -> tuple[Template, tuple[int, ...]] | None:
    """`view[template]` as `base[slices].transpose(order)`, if slices and transposes made both."""
    entries: list[Any] = [range(length) for length in view.base.shape]
    axes = list(range(len(entries)))  # those of the base that are left, in the view's order
    for step, params in [*in_order(view.steps), (part_of, {"template": template})]:
        if step is transpose:
            axes = [axes[axis] for axis in params["axes"]]
            continue
        index = list(params["template"]) if step is part_of else [None]
        if index.count(...) == 1:
            at = index.index(...)
            index[at : at + 1] = [slice(None)] * (len(axes) - len(index) + 1)
        if len(index) > len(axes) or not all(type(entry) in (int, slice) for entry in index):
            return None
        for axis, entry in zip(axes, index, strict=False):
            if type(entry) is int and not -len(entries[axis]) <= entry < len(entries[axis]):
                return None  # NumPy will say so
            entries[axis] = entries[axis][entry]
        axes = [axis for axis in axes if type(entries[axis]) is range]
    return tuple(map(_as_entry, entries)), tuple([sorted(axes).index(axis) for axis in axes])


def _as_entry(entry: int | range) -> int | slice:
    if isinstance(entry, int):
        return entry
    if not entry:
        return slice(0, 0)
    return slice(entry.start, entry.stop if entry.stop >= 0 else None, entry.step)


def place_in_base(view: View, index: Any) -> Place:
    """For any view and any index, by following the number of each element."""
    base, aliases = view.base, aliases_of(view.base)
    if aliases.positions is None:
        # In the base's layout, so that each reshape among the steps is a view of these too.
        aliases.positions = np.empty_like(base._array, np.intp)
        aliases.positions[...] = np.arange(base.size).reshape(base.shape)
    positions = getitem(follow(view.steps, aliases.positions), index)
    # The only index into no axes is a boolean.
    index = unravelled(positions, base.shape) if base.ndim else bool(np.size(positions))
    return Place(*split_index(index, base.shape), base.shape)


def with_other_part(view: View) -> tuple[Any, bool]:
    """For a view of real or imaginary parts: that of the whole numbers, and which part it shows."""
    whole, is_real = view.base, True
    for step, params in in_order(view.steps):
        if step in (real_part, imaginary_part):
            is_real = step is real_part
        else:
            whole = viewing(whole, step, **params)
    return whole, is_real


@implements(operator.getitem)
def _get_item(x: Tensor, index: Any) -> Any:
    """Where items are being assigned, read from the base: backward then skips the whole view."""
    view = x._view
    if view is None or not is_written(x) or not (view.writable and view.grad_enabled):
        return mutable(getitem(x, index)) if index is ... else getitem(x, index)  # of a scalar too
    template, arrays = split_index(index, x.shape)
    if x.dtype != view.base.dtype and not arrays and bool not in map(type, template):
        whole, is_real = with_other_part(view)
        return whole[index].real if is_real else whole[index].imag
    if slices := as_slices(view, template):
        part = getitem(view.base, (*slices[0], ...) if ... in template else slices[0])
        return viewing(part, transpose, axes=slices[1]) if part.ndim > 1 else part
    if x.dtype == view.base.dtype and len(template) == x.ndim and set(map(type, template)) == {int}:
        return owned(place_in_base(view, index).read(view.base))
    return getitem(x, index)
