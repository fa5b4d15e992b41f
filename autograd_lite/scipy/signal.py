"""`scipy.signal`: convolutions and correlations, in any number of dimensions."""

from functools import partial
from typing import Any

import numpy as np
from scipy import signal as _scipy

from ..core import Family, Primitive, as_operand
from ..core.cotangents import conjugated
from ..core.masks import spread
from ..namespaces import fall_through
from ..ops import families
from ..ops.arguments import as_axes
from ..ops.indexing import placed
from ._extending import extends

__getattr__, __dir__ = fall_through(__name__)


def _middle(full: tuple[int, ...], shape: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple([slice((m - n) // 2, (m + n) // 2) for m, n in zip(full, shape, strict=True)])


def _forward(a: Any, b: Any, mode: str, method: str, axes: tuple[int, ...] | None) -> Any:
    if axes is not None:
        return _scipy.fftconvolve(a, b, mode, axes)
    if method == "planar" and not (np.isfinite(a).all() and np.isfinite(b).all()):
        return _scipy.convolve2d(a, b, mode)  # which spreads no NaN, as an FFT would
    return _scipy.convolve(a, b, mode, method.replace("planar", "auto"))


def _rule(position: int, g: Any, y: Any, a: Any, b: Any, mode: str, **params: Any) -> Any:
    axes = params["axes"]
    if mode == "same":
        lengths = enumerate(zip(a.shape, b.shape, strict=True))
        full = tuple([m + n - 1 if not axes or i in axes else max(m, n) for i, (m, n) in lengths])
        g = placed(g, _middle(full, a.shape), full)
    other = np.flip((b, a)[position], axes)
    if mode != "valid":
        return _convolution(g, other, mode="valid", **params)
    if position == 0:
        return _convolution(g, other, mode="full", **params)
    return _convolution(other, g, mode="valid", **params)


def _batch(primitive: Primitive, args: Any, size: int, axes: Any, **params: Any) -> Any:
    if axes is None:
        return None
    return primitive(
        *[families.whole(x, size) for x in args], axes=tuple([i + 1 for i in axes]), **params
    )


def _made_from(marked: Any, position: int, inputs: Any, **params: Any) -> Any:
    operands = [np.ones(x.shape) for x in inputs]
    operands[position] = marked.astype(float)
    return _convolution(*operands, **params) > 0.5  # an FFT gives no exact zeros


def _feeding(reach: Any, position: int, y: Any, inputs: Any, **params: Any) -> Any:
    weights, (a, b) = spread(reach, y.shape).astype(float), [np.ones(x.shape) for x in inputs]
    return _rule(position, weights, y, a, b, **params) > 0.5


# With mode "valid", the larger input comes first.
_convolution: Primitive = Primitive(
    "convolution",
    _forward,
    partial(_rule, 0),
    partial(_rule, 1),
    family=Family(_batch, families.bilinear(_made_from, _feeding)),
)


def _convolve(a: Any, b: Any, mode: str, method: str, axes: tuple[int, ...] | None) -> Any:
    if a.ndim != b.ndim:
        raise ValueError(f"in1 and in2 need as many axes, but have shapes {a.shape} and {b.shape}.")
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"The mode is 'full', 'same' or 'valid', not {mode!r}.")
    if a.ndim == 0 or axes == ():
        product = a * b
        cropped = mode == "same" and product.shape != a.shape
        return product[_middle(product.shape, a.shape)].copy() if cropped else product
    smaller = [a.shape[i] < b.shape[i] for i in axes or range(a.ndim)]
    pair = (b, a) if mode == "valid" and any(smaller) else (a, b)
    return _convolution(*pair, mode=mode, method=method, axes=axes)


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
    return _convolve(a, b, mode, "planar", None)
