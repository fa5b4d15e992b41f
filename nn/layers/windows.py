"""The geometry that convolution and pooling share. Inside them the channels lie last."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import autograd_lite as ag

from ..arguments import count
from ..module import Module

Sizes = int | Sequence[int]  # one for all the spatial axes, or one for each

_MOST_SLICES = 49  # beyond this, one gather makes a shorter program than a slice for each tap


def per_axis(value: Sizes, name: str, axes: int, least: int = 1) -> tuple[int, ...]:
    values = list(value) if isinstance(value, Sequence) else [value] * axes
    if len(values) != axes:
        raise ValueError(f"{name} is one number, or {axes} of them, not {value!r}.")
    return tuple(count(each, name, least) for each in values)


class Windowed(Module):
    """A layer that maps (rows, channels, *lengths), or one such row, window by window."""

    _axes: int
    kernel_size: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]

    def _forward(self, x: Any) -> Any:
        """The layer on shape (rows, *lengths, channels)."""
        raise NotImplementedError

    def _apply(self, x: Any, channels: int | None = None) -> ag.Tensor:
        lone = x.ndim == self._axes + 1
        fits = lone or x.ndim == self._axes + 2
        if not fits or channels not in (None, x.shape[-1 - self._axes]):
            lengths = "length" if self._axes == 1 else "height, width"
            raise ValueError(
                f"{type(self).__name__} takes shape (rows, {channels or 'channels'}, {lengths}), "
                f"but got shape {x.shape}. Put the channels second, as with x[:, None] for one."
            )
        result: ag.Tensor = np.moveaxis(
            self._forward(np.moveaxis(x[None] if lone else x, 1, -1)), -1, 1
        )
        return result[0] if lone else result

    def _spans(self) -> list[int]:
        return [(k - 1) * d + 1 for k, d in zip(self.kernel_size, self.dilation, strict=True)]

    def _windows(self, x: Any) -> Any:
        """Shape (rows, *places, *kernel_size, channels): what each window holds."""
        lengths, spans = x.shape[1:-1], self._spans()
        if any(length < span for length, span in zip(lengths, spans, strict=True)):
            raise ValueError(
                f"{type(self).__name__}({self._describe()}) has a window of {spans}, but the "
                f"padded input is only {list(lengths)}. Pad it more."
            )
        geometry = list(zip(lengths, spans, self.stride, self.dilation, strict=True))
        if self.stride == self.kernel_size == tuple(spans):
            return _tiles(x, self.kernel_size)
        # For each axis and each place in the window, the slice that has it for all the windows.
        slices = [
            [slice(first, first + length - span + 1, stride) for first in range(0, span, dilation)]
            for length, span, stride, dilation in geometry
        ]
        if math.prod(self.kernel_size) <= _MOST_SLICES:
            taps = _stacked(x, slices=tuple(itertools.product([slice(None)], *slices)))
            return taps.reshape(*taps.shape[:-2], *self.kernel_size, x.shape[-1])
        tables = [
            np.stack([np.arange(n)[each] for each in slices[i]], 1) for i, n in enumerate(lengths)
        ]
        if self._axes == 2:
            tables = [tables[0][:, None, :, None], tables[1][:, None]]
        return x[:, *tables]


def _tiles(x: Any, sizes: tuple[int, ...]) -> Any:
    """Windows that lie side by side are a view."""
    counts = [length // size for length, size in zip(x.shape[1:-1], sizes, strict=True)]
    covered = tuple(n * size for n, size in zip(counts, sizes, strict=True))
    x = x if covered == x.shape[1:-1] else x[:, *map(slice, covered)]
    x = x.reshape(len(x), *itertools.chain(*zip(counts, sizes, strict=True)), x.shape[-1])
    return x.swapaxes(2, 3) if len(sizes) == 2 else x


def _stack_slices(x: Any, slices: tuple[Any, ...]) -> Any:
    return np.stack([x[each] for each in slices], -2)


def _add_slices(g: Any, y: Any, x: Any, slices: tuple[Any, ...]) -> Any:
    if isinstance(g, ag.Tensor):  # as one scatter, which compiles to additions in place
        return ag.vjp(lambda x: _stack_slices(x, slices), x)[1](g)[0]
    total = np.zeros(x.shape, g.dtype)
    for position, each in enumerate(slices):
        total[each] += g[..., position, :]
    return total


# As one operation, since backward would follow each slice's unused edge through the layers before.
_stacked = ag.Primitive(
    "windows", _stack_slices, _add_slices, family=ag.families.COMPOSED, composite=True
)


def padded(x: Any, margins: Sequence[tuple[int, int]], **options: Any) -> Any:
    """Shape (rows, *lengths, channels), with a margin before and after each length."""
    return np.pad(x, [(0, 0), *margins, (0, 0)], **options) if any(map(any, margins)) else x
