"""Convolution, as one matrix product of all the windows with the kernels."""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

import autograd_lite as ag

from .. import init as initialisers
from ..arguments import count
from ..init import Initialiser
from .inputs import as_real
from .windows import Sizes, Windowed, padded, per_axis

_NUMPY_MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


class _Convolution(Windowed):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | Literal["same", "valid"] = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: Literal["zeros", "reflect", "replicate", "circular"] = "zeros",
        *,
        init: Initialiser = "glorot",
        bias_init: Initialiser = "zeros",
        dtype: DTypeLike = np.float32,
    ) -> None:
        self.in_channels = count(in_channels, "in_channels")
        self.out_channels = count(out_channels, "out_channels")
        self.kernel_size = per_axis(kernel_size, "kernel_size", self._axes)
        self.stride = per_axis(stride, "stride", self._axes)
        self.dilation = per_axis(dilation, "dilation", self._axes)
        self.groups, self.padding_mode = count(groups, "groups"), padding_mode
        self.padding: tuple[int, ...] | str = "same"
        if not isinstance(padding, str):
            self.padding = per_axis(padding, "padding", self._axes, 0)
        elif padding == "valid":
            self.padding = (0,) * self._axes
        elif padding != "same" or max(self.stride) > 1:
            raise ValueError(
                f"padding is a number, 'valid', or with a stride of 1 'same', not {padding!r}."
            )
        if in_channels % groups or out_channels % groups:
            raise ValueError(f"groups={groups} must divide {in_channels} and {out_channels}.")
        if padding_mode not in _NUMPY_MODES:
            raise ValueError(f"padding_mode is one of {list(_NUMPY_MODES)}, not {padding_mode!r}.")

        def as_matrix(shape: tuple[int, ...]) -> Any:  # a named initialiser takes (out, in)
            return initialisers.buffer(init, (shape[0], math.prod(shape[1:])), dtype).reshape(shape)

        shape = (self.out_channels, self.in_channels // self.groups, *self.kernel_size)
        self.weight = initialisers.parameter(init if callable(init) else as_matrix, shape, dtype)
        self.bias = initialisers.parameter(bias_init, shape[:1], dtype) if bias else None

    def forward(self, x: ArrayLike) -> ag.Tensor:
        return self._apply(as_real(x, self.weight.dtype), self.in_channels)

    def _forward(self, x: Any) -> Any:
        if isinstance(self.padding, str):
            margins = [((span - 1) // 2, span // 2) for span in self._spans()]
        else:
            margins = [(width, width) for width in self.padding]
        x = self._windows(padded(x, margins, mode=_NUMPY_MODES[self.padding_mode]))
        # Both are now (..., *kernel_size, channels).
        kernels = self.weight.transpose(0, *range(2, 2 + self._axes), 1)
        places = x.shape[: 1 + self._axes]
        rows, depth, groups = math.prod(places), math.prod(kernels.shape[1:]), self.groups
        if groups == 1:
            return ag.affine(x.reshape(*places, depth), kernels.reshape(-1, depth), self.bias)
        x = x.reshape(rows, math.prod(self.kernel_size), groups, kernels.shape[-1])
        x = np.moveaxis(x, 2, 0).reshape(groups, rows, depth)
        z = np.moveaxis(x @ kernels.reshape(groups, -1, depth).mT, 0, 1)
        z = z.reshape(*places, self.out_channels)
        return z if self.bias is None else z + self.bias


class Conv1d(_Convolution):
    """Slide kernels along (rows, in_channels, length), to give (rows, out_channels, length').

    The weight has shape (out_channels, in_channels / groups, kernel_size).

    >>> nn.Conv1d(2, 8, 3, padding="same")(np.ones((5, 2, 20))).shape
    (5, 8, 20)
    """

    _axes = 1


class Conv2d(_Convolution):
    """Slide kernels over (rows, in_channels, height, width), to give (rows, out_channels, ...).

    The weight has shape (out_channels, in_channels / groups, *kernel_size).

    >>> nn.Conv2d(1, 8, 3, stride=2, padding=1)(np.ones((5, 1, 28, 28))).shape
    (5, 8, 14, 14)
    """

    _axes = 2
