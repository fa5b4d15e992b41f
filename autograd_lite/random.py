"""Random numbers that are the same in eager and compiled code.

The state is a Tensor that counts draws. A draw hashes that count with each element's position,
in ordinary integer operations, so it compiles like any other arithmetic.
"""

import math
import operator
import os
import threading
from typing import Any

import numpy as np

from .core import Family, Primitive, Tensor
from .ops.arguments import as_shape
from .ops.values import check

_STEP = 0x9E3779B97F4A7C15  # 2**64 / golden ratio: an odd step visits every count
_state = Tensor(np.zeros(1, np.uint64))
_lock = threading.Lock()


def _mix64(bits: Any) -> Any:
    """The SplitMix64 finaliser: each bit of the input flips half the bits of the result."""
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


def _mix32(bits: Any) -> Any:
    """The same with MurmurHash3's constants, in 32 bits, which every processor can vectorise."""
    bits ^= bits >> 16
    bits *= 0x85EBCA6B
    bits ^= bits >> 13
    bits *= 0xC2B2AE35
    return bits


def _hash_positions(count: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    key = _mix64(count)
    if dtype == np.float64:
        positions: Any = np.arange(math.prod(shape), dtype=np.uint64).reshape(shape or 1)
        bits = (_mix64(positions * _STEP + key) >> 11).astype(np.int64)
        return (bits.astype(dtype) * 2.0**-53).reshape(shape)
    positions = np.arange(math.prod(shape), dtype=np.uint32).reshape(shape or 1)
    bits = _mix32(_mix32(positions + key.astype(np.uint32)) ^ (key >> 32).astype(np.uint32))
    return ((bits >> 8).astype(np.int32).astype(dtype) * 2.0**-24).reshape(shape)


# Under vmap, each sample gets numbers of its own, although no input varies.
DRAWING = Family(lambda p, args, size, shape, dtype: p(*args, shape=(size, *shape), dtype=dtype))
_unit_interval = Primitive("random", _hash_positions, family=DRAWING, composite=True)


def _draw(size: Any, dtype: Any, *parameters: Any) -> Any:
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise TypeError(f"Random numbers are float32 or float64, not {np.dtype(dtype)}.")
    shapes = [np.shape(parameter) for parameter in parameters]
    shape = np.broadcast_shapes(*shapes) if size is None else as_shape(size)
    if min(shape, default=0) < 0 or np.broadcast_shapes(shape, *shapes) != shape:
        raise ValueError(f"size={size} does not fit parameters of shapes {shapes}.")
    if math.prod(shape) > 2**32:
        raise ValueError(f"One draw has at most 2**32 elements, not {shape}. Draw it in parts.")
    with _lock:
        count = _state + _STEP
        _state.assign(count)
    return _unit_interval(count, shape=shape, dtype=np.dtype(dtype))


def _scaled(values: Any, offset: Any, scale: Any) -> Tensor:
    scale = scale.item() if type(scale) in (np.int64, np.float64) else scale  # keeps float32
    result = values if type(scale) is float and scale == 1 else values * scale
    result = result if type(offset) is float and offset == 0 else result + offset
    return result if result.dtype == values.dtype else result.astype(values.dtype)  # type: ignore[no-any-return]


def uniform(low: Any = 0.0, high: Any = 1.0, size: Any = None, dtype: Any = np.float64) -> Tensor:
    """A Tensor of shape `size`, uniform from `low` to `high`, and differentiable in both.

    >>> ag.random.uniform(size=(2, 3)).shape
    (2, 3)
    """
    _refuse_shape_as_parameter(low, "uniform")
    width = high - low if type(low) is type(high) is float else np.subtract(high, low)
    return _scaled(_draw(size, dtype, low, high), low, width)


def normal(loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = np.float64) -> Tensor:
    """A Tensor of shape `size`, with mean `loc` and deviation `scale`, differentiable in both.

    >>> ag.random.normal(size=4, dtype=np.float32).dtype
    dtype('float32')
    """
    _refuse_shape_as_parameter(loc, "normal")
    check(np.greater_equal(scale, 0), "scale must not be negative, but is {}.", scale)
    radius = np.sqrt(-2 * np.log(1 - _draw(size, dtype, loc, scale)))
    return _scaled(radius * np.cos(2 * math.pi * _draw(size, dtype, loc, scale)), loc, scale)


def _refuse_shape_as_parameter(first: Any, name: str) -> None:
    if isinstance(first, tuple):
        raise TypeError(f"As in NumPy, the shape comes third: write {name}(size={first}).")


def seed(value: int | None = None) -> None:
    """Restart the generator from an integer, or from the operating system's entropy.

    >>> ag.random.seed(0); first = ag.random.uniform()
    >>> ag.random.seed(0); bool(ag.random.uniform() == first)
    True
    """
    value = int.from_bytes(os.urandom(8)) if value is None else operator.index(value)
    _state.assign(_mix64(np.array([value % 2**64], np.uint64)))


def get_state() -> np.ndarray[Any, Any]:
    """The generator's state, as a uint64 array of shape (1,), for `set_state`."""
    return _state.numpy()


def set_state(state: Any) -> None:
    """Go back to a state from `get_state`, so that the same draws follow."""
    _state.assign(np.array(state, np.uint64) if isinstance(state, list) else state)


seed()
