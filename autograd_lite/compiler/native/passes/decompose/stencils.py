"""Part of `decompose`: turns the gradient of a stencil into a stencil.

Adding each of several overlapping windows onto zeros takes a pass over memory for each. With a
border of zeros round each window, the sum is one map of shifted views, which also fuses onwards.
"""

import functools
from collections import defaultdict

import numpy as np

from .....ops.indexing import scatter_add
from .....ops.indices import Template
from ....program.operations import Shape, Value
from .lowering import Lowering

_FEWEST_ELEMENTS = 4096  # fewer stay in the nearest cache, where passes are cheap

Window = list[range]  # one for each axis


def large_windows(value: Value) -> list[Window] | None:
    """Where a scatter_add puts its parts, if each is a window on most of a large result."""
    if value.size < _FEWEST_ELEMENTS:
        return None
    windows = [_window(template, value.shape) for template in value.params["templates"]]
    for window, part in zip(windows, value.args, strict=False):
        if tuple(map(len, window)) != part.shape or 4 * part.size < 3 * value.size:
            return None
    return windows


def _window(template: Template, shape: Shape) -> Window:
    """Empty, unless the template has only slices that go one by one."""
    entries = list(template) if ... in template else [*template, ...]
    at = entries.index(...)
    entries[at : at + 1] = [slice(None)] * (len(shape) - len(entries) + 1)
    slices = [entry for entry in entries if isinstance(entry, slice) and entry.step in (None, 1)]
    if len(slices) < len(entries):
        return []
    return [range(length)[entry] for length, entry in zip(shape, slices, strict=True)]


def border(window: Window, shape: Shape) -> list[Template]:
    """Strips that together cover all that lies outside the window."""
    return [
        (*[slice(None)] * axis, side)
        for axis, span in enumerate(window)
        for side in (slice(0, span.start), slice(span.stop, shape[axis]))
    ]


def as_stencil(build: Lowering, value: Value, windows: list[Window]) -> Value:
    corners: defaultdict[Value, list[list[int]]] = defaultdict(list)
    for part, window in zip(value.args, windows, strict=True):
        corners[part].append([span.start for span in window])
    terms = []
    for part, starts in corners.items():
        before = np.max(starts, axis=0)
        shape = tuple((np.add(value.shape, before) - np.min(starts, axis=0)).tolist())
        place = _slices(before.tolist(), part.shape)
        padded = build.make(
            scatter_add, [part], shape, value.dtype, templates=(place,), shape=shape
        )
        terms += [
            build.subscript(padded, _slices((before - x).tolist(), value.shape)) for x in starts
        ]
    return functools.reduce(functools.partial(build.apply, np.add), terms)


def _slices(corner: list[int], shape: Shape) -> Template:
    return tuple([slice(start, start + n) for start, n in zip(corner, shape, strict=True)])
