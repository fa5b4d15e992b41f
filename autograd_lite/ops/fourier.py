"""Fourier transforms. Three primitives work along one axis, and the rest is made of them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..core import Primitive, implements
from ..core.cotangents import conjugated
from .arguments import along, as_array, as_dtype, as_float, covers
from .families import ALONG_AXES
from .indexing import placed

_OPPOSITE = {"backward": "forward", "forward": "backward", "ortho": "ortho"}


def _resized(x: Any, length: int, axis: int) -> Any:
    """Cut off, or padded with zeros."""
    if x.shape[axis] >= length:
        return x if x.shape[axis] == length else x[along(axis, slice(length))]
    shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
    return placed(x, along(axis, slice(x.shape[axis])), shape)


def twice_counted(half: Any, length: int, axis: int) -> Any:
    """2 for each frequency of a half spectrum that also stands for its negative, and else 1."""
    frequencies = np.arange(half.shape[axis]).reshape(-1, *[1] * len(half.shape[axis + 1 :]))
    return np.where(2 * frequencies % length == 0, 1, 2).astype(np.finfo(half.dtype).dtype)


def _from_real_rule(g: Any, y: Any, x: Any, axis: int, norm: str) -> Any:
    length = x.shape[axis]
    spectrum = conjugated(g) / twice_counted(g, length, axis)
    return to_real(spectrum, axis=axis, norm=_OPPOSITE[norm], length=length)


def _to_real_rule(g: Any, y: Any, x: Any, axis: int, norm: str, length: int) -> Any:
    spectrum = from_real(g, axis=axis, norm=_OPPOSITE[norm])
    return conjugated(spectrum) * twice_counted(x, length, axis)


# Its matrix is symmetric, so it is its own rule.
transform: Primitive = Primitive(
    "fft",
    lambda x, axis, norm, inverse: (np.fft.ifft if inverse else np.fft.fft)(x, None, axis, norm),
    lambda g, y, x, **params: transform(g, **params),
    family=ALONG_AXES,
    reads_values=False,
)
from_real: Primitive = Primitive(
    "rfft",
    lambda x, axis, norm: np.fft.rfft(x, None, axis, norm),
    _from_real_rule,
    family=ALONG_AXES,
    reads_values=False,
)
to_real: Primitive = Primitive(
    "irfft",
    lambda x, axis, norm, length: np.fft.irfft(x, length, axis, norm),
    _to_real_rule,
    family=ALONG_AXES,
    reads_values=False,
)


def _along_one_axis(function: Any, run: Callable[..., Any], from_half: bool = False) -> Any:
    @covers(function)
    def apply(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Any:
        a = as_float(a)
        axis = normalize_axis_index(axis, a.ndim)
        length = n if n is not None else 2 * (a.shape[axis] - 1) if from_half else a.shape[axis]
        if length < 1 or norm not in (None, *_OPPOSITE):
            raise ValueError(
                f"np.fft.{function.__name__} needs at least one point, and a norm of 'backward', "
                f"'ortho' or 'forward', but got {length} and {norm!r}."
            )
        x = _resized(a, length // 2 + 1 if from_half else length, axis)
        return run(x, axis, norm or "backward", length)

    return apply


def _rfft(x: Any, axis: int, norm: str, _: int) -> Any:
    return from_real(x, axis=axis, norm=norm)


def _irfft(x: Any, axis: int, norm: str, length: int) -> Any:
    return to_real(as_dtype(x, np.result_type(x, 1j)), axis=axis, norm=norm, length=length)


def _complex(inverse: bool) -> Callable[..., Any]:
    return lambda x, axis, norm, _: transform(x, axis=axis, norm=norm, inverse=inverse)


_fft = _along_one_axis(np.fft.fft, _complex(False))
_ifft = _along_one_axis(np.fft.ifft, _complex(True))
_real_fft = _along_one_axis(np.fft.rfft, _rfft)
_real_ifft = _along_one_axis(np.fft.irfft, _irfft, from_half=True)
_along_one_axis(
    np.fft.hfft, lambda x, i, norm, n: _irfft(conjugated(x), i, _OPPOSITE[norm], n), from_half=True
)
_along_one_axis(np.fft.ihfft, lambda x, i, norm, n: conjugated(_rfft(x, i, _OPPOSITE[norm], n)))


def _along_axes(two: Any, many: Any, last: Any, others: Any) -> None:
    """The `last` axis may be a real one, which is then next to the real data."""

    def apply(a: Any, s: Sequence[Any] | None, axes: Sequence[int] | None, norm: Any) -> Any:
        a = as_array(a)
        axes = range(-(a.ndim if s is None else len(s)), 0) if axes is None else axes
        lengths = [None] * len(axes) if s is None else list(s)
        if len(lengths) != len(axes):
            raise ValueError(f"np.fft.{many.__name__} got {len(lengths)} lengths for axes {axes}.")
        kinds = [*[others] * (len(axes) - 1), last]
        steps = list(zip(kinds, lengths, axes, strict=False))
        for run, length, axis in steps if last is _real_ifft else reversed(steps):
            a = run(a, a.shape[axis] if length == -1 else length, axis, norm)
        return a

    covers(many)(lambda a, s=None, axes=None, norm=None: apply(a, s, axes, norm))
    covers(two)(lambda a, s=None, axes=(-2, -1), norm=None: apply(a, s, axes, norm))


_along_axes(np.fft.fft2, np.fft.fftn, _fft, _fft)
_along_axes(np.fft.ifft2, np.fft.ifftn, _ifft, _ifft)
_along_axes(np.fft.rfft2, np.fft.rfftn, _real_fft, _fft)
_along_axes(np.fft.irfft2, np.fft.irfftn, _real_ifft, _ifft)


def _register_shift(function: Any, direction: int) -> None:
    @implements(function)
    def shift(x: Any, axes: Any = None) -> Any:
        axes = range(x.ndim) if axes is None else np.ravel(axes).tolist()
        return np.roll(x, [direction * (x.shape[axis] // 2) for axis in axes], tuple(axes))


_register_shift(np.fft.fftshift, 1)
_register_shift(np.fft.ifftshift, -1)
