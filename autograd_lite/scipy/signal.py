"""`scipy.signal`: convolutions and correlations, in any number of dimensions."""

from typing import Any

import numpy as np
from scipy import signal as _scipy

from ..core import Family, Primitive, as_operand
from ..core.cotangents import conjugated
from ..namespaces import fall_through
from ..ops.arguments import as_axes
from ..ops.families import whole
from ._extending import extends

__getattr__, __dir__ = fall_through(__name__)


def _forward(a: Any, b: Any, mode: str, method: str, axes: tuple[int, ...] | None) -> Any:
    if axes is None:
        return _scipy.convolve(a, b, mode, method)
    return _scipy.fftconvolve(a, b, mode, axes)


def _left_rule(g: Any, y: Any, a: Any, b: Any, mode: str, method: str, axes: Any) -> Any:
    other = "valid" if mode == "full" else "full"
    return _convolution(g, np.flip(b, axes), mode=other, method=method, axes=axes)


def _right_rule(g: Any, y: Any, a: Any, b: Any, mode: str, method: str, axes: Any) -> Any:
    pair = (g, np.flip(a, axes))[:: 1 if mode == "full" else -1]
    return _convolution(*pair, mode="valid", method=method, axes=axes)


def _batch(primitive: Primitive, args: Any, size: int, axes: Any, **params: Any) -> Any:
    if axes is None:
        return None
    return primitive(*[whole(x, size) for x in args], axes=tuple([i + 1 for i in axes]), **params)


# The mode is "full", or else "valid" with the larger input first.
_convolution: Primitive = Primitive(
    "convolution", _forward, _left_rule, _right_rule, family=Family(_batch)
)


def _convolve(a: Any, b: Any, mode: str, method: str, axes: tuple[int, ...] | None) -> Any:
    if a.ndim != b.ndim:
        raise ValueError(f"in1 and in2 need as many axes, but have shapes {a.shape} and {b.shape}.")
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"The mode is 'full', 'same' or 'valid', not {mode!r}.")
    if a.ndim == 0 or axes == ():
        result = a * b
    else:
        smaller = [a.shape[i] < b.shape[i] for i in axes or range(a.ndim)]
        pair = (b, a) if mode == "valid" and any(smaller) else (a, b)
        result = _convolution(*pair, mode=mode.replace("same", "full"), method=method, axes=axes)
    if mode != "same" or result.shape == a.shape:
        return result
    starts = [(m - n) // 2 for m, n in zip(result.shape, a.shape, strict=True)]
    return result[tuple([slice(i, i + n) for i, n in zip(starts, a.shape, strict=True)])].copy()


@extends(_scipy.convolve)
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    """The convolution of two arrays with as many axes.

    >>> convolve(ag.tensor([1.0, 2.0]), [1.0, 10.0])
    tensor([ 1., 12., 20.])
    """
    return _convolve(as_operand(in1), as_operand(in2), mode, method, None)


@extends(_scipy.correlate)
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    """The cross-correlation of two arrays with as many axes.

    >>> correlate(ag.tensor([1.0, 2.0]), [1.0, 10.0])
    tensor([10., 21.,  2.])
    """
    return _convolve(as_operand(in1), np.flip(conjugated(as_operand(in2))), mode, method, None)


@extends(_scipy.fftconvolve)
def fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Any:
    """The convolution along `axes`, by FFT. The other axes broadcast.

    >>> fftconvolve(ag.tensor([1.0, 2.0, 3.0]), [1.0, 1.0], "valid")
    tensor([3., 5.])
    """
    a, b = as_operand(in1), as_operand(in2)
    long = [i for i in as_axes(axes, a.ndim) if 1 not in (a.shape[i], *b.shape[i : i + 1])]
    return _convolve(a, b, mode, "fft", tuple(long))


@extends(_scipy.convolve2d)
def convolve2d(in1: Any, in2: Any, mode: str = "full") -> Any:
    """The convolution of two matrices, with zeros beyond their edges.

    >>> convolve2d(ag.tensor([[1.0, 2.0]]), [[1.0, 10.0]])
    tensor([[ 1., 12., 20.]])
    """
    a, b = as_operand(in1), as_operand(in2)
    if a.ndim != 2:
        raise ValueError(f"convolve2d takes matrices, not shape {a.shape}.")
    return _convolve(a, b, mode, "auto", None)
