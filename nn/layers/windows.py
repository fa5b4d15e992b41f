"""The geometry that convolution and pooling share. Inside them the channels lie last."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arguments import count
from ..module import Module

Sizes = int | Sequence[int]  # one for all the spatial axes, or one for each

_MOST_SLICES = 16  # beyond this, one gather makes a shorter program than a slice for each tap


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

    def _apply(self, x: Any, channels: int | None = None) -> Any:
        lone = x.ndim == self._axes + 1
        fits = lone or x.ndim == self._axes + 2
        if not fits or channels not in (None, x.shape[-1 - self._axes]):
            lengths = "length" if self._axes == 1 else "height, width"
            raise ValueError(
                f"{type(self).__name__} takes shape (rows, {channels or 'channels'}, {lengths}), "
                f"but got shape {x.shape}. Put the channels second, as with x[:, None] for one."
            )
        result = np.moveaxis(self._forward(np.moveaxis(x[None] if lone else x, 1, -1)), -1, 1)
        return result[0] if lone else result

    def _spans(self) -> list[int]:
        return [(k - 1) * d + 1 for k, d in zip(self.kernel_size, self.dilation, strict=True)]

    def _taps(self, x: Any, axis: int) -> list[Any] | None:
        """For each place in the window along spatial `axis`, what all the windows hold there."""
        size, stride, dilation = self.kernel_size[axis], self.stride[axis], self.dilation[axis]
        starts = x.shape[1 + axis] - self._spans()[axis] + 1
        if starts < 1:
            raise ValueError(
                f"{type(self).__name__}({self._describe()}) has a window of {self._spans()[axis]}, "
                f"but the padded input is only {x.shape[1 + axis]} long. Pad it more."
            )
        if size > _MOST_SLICES:
            return None
        before = (slice(None),) * (1 + axis)
        firsts = range(0, size * dilation, dilation)
        return [x[(*before, slice(first, first + starts, stride))] for first in firsts]

    def _windows(self, x: Any, axis: int) -> Any:
        """x with a new axis after spatial `axis`, which runs through each window along that one."""
        if (taps := self._taps(x, axis)) is not None:
            return np.stack(taps, 2 + axis)
        starts = np.arange(0, x.shape[1 + axis] - self._spans()[axis] + 1, self.stride[axis])
        places = starts[:, None] + np.arange(self.kernel_size[axis]) * self.dilation[axis]
        return np.take(x, places, 1 + axis)


def padded(x: Any, margins: Sequence[tuple[int, int]], **options: Any) -> Any:
    """Shape (rows, *lengths, channels), with a margin before and after each length."""
    return np.pad(x, [(0, 0), *margins, (0, 0)], **options) if any(map(any, margins)) else x
