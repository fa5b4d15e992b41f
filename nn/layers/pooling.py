"""Pooling, along one axis after another, and flattening."""

import math
import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import autograd_lite as ag

from ..arguments import count
from ..module import Module
from ..selecting import select
from .windows import Sizes, Windowed, padded, per_axis


class _Pool(Windowed):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        self.kernel_size = per_axis(kernel_size, "kernel_size", self._axes)
        self.stride = per_axis(kernel_size if stride is None else stride, "stride", self._axes)
        self.padding = per_axis(padding, "padding", self._axes, 0)
        self.dilation, self.ceil_mode = per_axis(dilation, "dilation", self._axes), bool(ceil_mode)
        if any(2 * width > k for width, k in zip(self.padding, self.kernel_size, strict=True)):
            raise ValueError(
                f"padding={padding} must be at most half of kernel_size={kernel_size}."
            )

    def forward(self, x: ArrayLike) -> ag.Tensor:
        x = ag.astensor(x)
        return self._apply(x if x.dtype.kind in "fc" else x.astype(np.float64))

    def _spread(self, x: Any) -> tuple[Any, tuple[int, ...]]:
        """The windows, in the order in which tiles lie in memory, and the axes that run in each."""
        windows = self._windows(x)
        return (windows, (2,)) if self._axes == 1 else (windows.swapaxes(2, 3), (2, 4))

    def _margins(self, lengths: tuple[int, ...]) -> list[tuple[int, int]]:
        """With `ceil_mode`, a last window may hang over the end if it starts inside the input."""
        margins = []
        for n, width, span, stride in zip(
            lengths, self.padding, self._spans(), self.stride, strict=True
        ):
            over = -(n + 2 * width - span) % stride
            starts_inside = width + over < span
            margins.append((width, width + over * (self.ceil_mode and starts_inside)))
        return margins


class _MaxPool(_Pool):
    def _forward(self, x: Any) -> Any:
        """Of equal values the first takes all the gradient, where `np.max` would share it."""
        windows, axes = self._spread(
            padded(x, self._margins(x.shape[1:-1]), constant_values=-np.inf)
        )
        values, order = windows.detach(), np.arange(math.prod(self.kernel_size), dtype=np.int32)
        order = order.reshape([n for size in self.kernel_size for n in (size, 1)])
        largest = (values == values.max(axes, keepdims=True)) | np.isnan(values)
        first = np.where(largest, order, order.size).min(axes, keepdims=True)
        return select(order == first, windows, 0.0).sum(axes)


class _AvgPool(_Pool):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode=ceil_mode)
        self.count_include_pad, self.divisor_override = bool(count_include_pad), divisor_override
        if divisor_override is not None:
            self.divisor_override = count(divisor_override, "divisor_override")

    def _forward(self, x: Any) -> Any:
        lengths = x.shape[1:-1]
        margins, divisor = self._margins(lengths), np.ones((), x.dtype)
        x = np.sum(*self._spread(padded(x, margins)))
        for axis, (length, (width, _)) in enumerate(zip(lengths, margins, strict=True)):
            # How many of each window's places count.
            starts = np.arange(x.shape[1 + axis]) * self.stride[axis] - width
            low, high = (-width, length + width) if self.count_include_pad else (0, length)
            counts = np.minimum(starts + self.kernel_size[axis], high) - np.maximum(starts, low)
            divisor = divisor[..., None] * counts.astype(x.dtype)
        return x / (self.divisor_override or divisor[..., None])


class MaxPool1d(_MaxPool):
    """The largest value in each window of (rows, channels, length).

    >>> nn.MaxPool1d(2)([[[1.0, 3.0, 5.0, 4.0]]])
    tensor([[[3., 5.]]])
    """

    _axes = 1


class MaxPool2d(_MaxPool):
    """The largest value in each window of (rows, channels, height, width).

    >>> nn.MaxPool2d(2)(np.ones((5, 8, 28, 28))).shape
    (5, 8, 14, 14)
    """

    _axes = 2


class AvgPool1d(_AvgPool):
    """The mean of each window of (rows, channels, length).

    >>> nn.AvgPool1d(2)([[[1.0, 3.0, 5.0, 4.0]]])
    tensor([[[2. , 4.5]]])
    """

    _axes = 1


class AvgPool2d(_AvgPool):
    """The mean of each window of (rows, channels, height, width).

    >>> nn.AvgPool2d(7)(np.ones((5, 8, 7, 7))).shape
    (5, 8, 1, 1)
    """

    _axes = 2


class Flatten(Module):
    """Join the axes from `start_dim` to `end_dim` into one. By default, all but the rows.

    >>> nn.Flatten()(np.ones((5, 8, 7, 7))).shape
    (5, 392)
    """

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = operator.index(start_dim), operator.index(end_dim)

    def forward(self, x: ArrayLike) -> ag.Tensor:
        x = ag.astensor(x)
        first, last = (axis + x.ndim * (axis < 0) for axis in (self.start_dim, self.end_dim))
        if not 0 <= first <= last < x.ndim:
            raise ValueError(f"Flatten({self._describe()}) has no such axes in shape {x.shape}.")
        return x.reshape(
            *x.shape[:first], math.prod(x.shape[first : last + 1]), *x.shape[last + 1 :]
        )
