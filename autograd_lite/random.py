"""Random numbers that are the same in eager and compiled code.

The state is a Tensor that counts draws. A draw hashes that count with each element's position,
in ordinary integer operations, so it compiles like any other arithmetic.
"""

import math
import operator
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .core import Family, Primitive, Tensor, astensor
from .ops.arguments import as_shape
from .ops.families import ELEMENTWISE, VECTORS
from .ops.values import check

_STEP = 0x9E3779B97F4A7C15  # 2**64 / golden ratio: an odd step visits every count
_SHARED = Tensor(np.zeros(1, np.uint64))
_state = ContextVar("ag.random", default=_SHARED)
current_state = _state.get
_sample = ContextVar[Sequence[Any]]("ag.random.sample", default=())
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


def _hash_positions(count: Any, *sample: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """Floats from 0 to below 1, or for uint64 all 64 bits.

    `count` and any `sample` number are vectors of one element, or under vmap stacks of those.
    """
    stack, size = np.broadcast_shapes(*[x.shape[:-1] for x in (count, *sample)]), math.prod(shape)
    unsigned = np.uint64 if dtype.itemsize == 8 else np.uint32

    def spread(x: Any) -> Any:
        return x.reshape(x.shape[:-1] + (1,) * len(shape or [1])) if x.ndim > 1 else x

    key = spread(_mix64(count))
    positions: Any = np.arange(size, dtype=unsigned).reshape(shape or 1)
    for number in sample:
        positions = positions + spread(number * size).astype(unsigned)
    if dtype.itemsize == 8:
        bits = _mix64(positions * _STEP + key)
        if dtype == np.float64:
            bits = (bits >> 11).astype(np.int64).astype(dtype) * 2.0**-53
        return bits.reshape(stack + shape)
    bits = _mix32(_mix32(positions + key.astype(np.uint32)) ^ (key >> 32).astype(np.uint32))
    return ((bits >> 8).astype(np.int32).astype(dtype) * 2.0**-24).reshape(stack + shape)


hashed = Primitive("random", _hash_positions, family=Family(VECTORS.batch), composite=True)


@contextmanager
def _for_sample(number: Any, samples: int) -> Iterator[None]:
    """For vmap: in here each draw depends on `number`, which tells one sample from the others.

    As it is an operand, a draw that backward computes again gives the same under any other vmap.
    """
    token = _sample.set([outer * samples + number for outer in _sample.get()] or [number])
    try:
        yield
    finally:
        _sample.reset(token)


def _draw(size: Any, dtype: Any, *parameters: Any) -> Any:
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise TypeError(f"Random numbers are float32 or float64, not {np.dtype(dtype)}.")
    return _next(size, dtype, *parameters)


def _next(size: Any, dtype: Any, *parameters: Any) -> Any:
    shapes = [np.shape(parameter) for parameter in parameters]
    shape = np.broadcast_shapes(*shapes) if size is None else as_shape(size)
    if min(shape, default=0) < 0 or np.broadcast_shapes(shape, *shapes) != shape:
        raise ValueError(f"size={size} does not fit parameters of shapes {shapes}.")
    if math.prod(shape) > 2**32:
        raise ValueError(f"One draw has at most 2**32 elements, not {shape}. Draw it in parts.")
    with _lock:
        count = current_state() + _STEP
        current_state().assign(count)
    return hashed(count, *_sample.get(), shape=shape, dtype=np.dtype(dtype))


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


def integers(low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64) -> Tensor:
    """A Tensor of shape `size`, with whole numbers from `low` to below `high`, or below `low`.

    >>> ag.random.integers(3, 4, size=2)
    tensor([3, 3])
    """
    _refuse_shape_as_parameter(low, "integers")
    _refuse_shape_as_parameter(high, "integers")
    low, high = (0, low) if high is None else (low, high)
    if np.dtype(dtype).kind not in "iu":
        raise TypeError(f"integers gives an integer dtype, not {np.dtype(dtype)}.")
    # Python's own integers, since `high` may be one more than the dtype holds.
    first, last = _whole(low), _whole(high - 1) if type(high) is int else _whole(high) - 1
    limits = np.iinfo(dtype)
    check(first <= last, "low must be below high, but they are {} and {}.", first, last + 1)
    fits = (first >= limits.min) & (last <= min(limits.max, 2**63 - 1))
    check(fits, f"The range from {{}} to {{}} does not fit {np.dtype(dtype)}.", first, last)
    start = first.astype(np.uint64)
    words = [_next(size, np.uint64, first, last) for _ in range(2)]
    return _spread(*words, start, last.astype(np.uint64)).astype(np.int64).astype(dtype)  # type: ignore[no-any-return]


def _whole(bound: Any) -> Any:
    if type(bound) is int and not -(2**63) <= bound < 2**63:
        raise ValueError(f"integers draws from the range of int64, which {bound} is outside.")
    bound = astensor(bound)
    if bound.dtype.kind not in "iu":
        raise TypeError(f"The bounds of integers are whole numbers, not {bound.dtype}.")
    return bound.astype(np.int64)


def _high_half(a: Any, b: Any) -> Any:
    """The upper 64 bits of a * b, by long multiplication in 32-bit digits."""
    digit = 2**32 - 1
    middle = (a >> 32) * (b & digit) + ((a & digit) * (b & digit) >> 32)
    carry = ((a & digit) * (b >> 32) + (middle & digit)) >> 32
    return (a >> 32) * (b >> 32) + (middle >> 32) + carry


def _spread_over(upper: Any, lower: Any, first: Any, last: Any) -> Any:
    """Scale a fraction of 128 bits to the range. With 64, a wide one would be visibly uneven."""
    shape = np.broadcast_shapes(upper.shape, first.shape, last.shape)
    upper, lower = upper[None], lower[None]  # NumPy warns when a scalar wraps around
    width = last[None] - first[None] + 1
    below = upper * width
    offset = _high_half(upper, width) + (below + _high_half(lower, width) < below)
    return (first + np.where(width == 0, upper, offset)).reshape(shape)  # 0 stands for 2**64


_spread = Primitive("spread", _spread_over, family=ELEMENTWISE, composite=True)


def categorical(logits: Any, axis: int = -1, size: Any = None) -> Tensor:
    """Indices along `axis`, drawn with the probabilities softmax(logits).

    The result has the shape of the other axes, or `size` if they broadcast to that.

    >>> ag.random.categorical([-np.inf, 0.0], size=3)
    tensor([1, 1, 1])
    """
    scores: Any = astensor(logits).detach().astype(np.float64)
    scores = np.moveaxis(scores, axis, -1)
    largest = scores.max(-1)
    check(np.isfinite(largest), "The largest logit of a row must be finite, not {}.", largest)
    shape = scores.shape if size is None else (*as_shape(size), scores.shape[-1])
    noise = -np.log(-np.log(np.maximum(_next(shape, np.float64, scores), 2.0**-54)))  # Gumbel's
    return np.argmax(scores - largest[..., None] + noise, -1)  # type: ignore[no-any-return]


def permutation(x: Any, axis: int = 0) -> Tensor:
    """The numbers below `x` in a random order; or a copy of the array `x`, shuffled along `axis`.

    >>> sorted(ag.random.permutation(4).tolist())
    [0, 1, 2, 3]
    """
    if np.ndim(x) == 0:
        return np.argsort(_next(operator.index(x), np.float64), kind="stable")  # type: ignore[return-value]
    values: Any = astensor(x)
    order: Any = permutation(values.shape[normalize_axis_index(axis, values.ndim)])
    return np.take(values, order, axis)  # type: ignore[no-any-return]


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
    current_state().assign(_mix64(np.array([value % 2**64], np.uint64)))


def get_state() -> np.ndarray[Any, Any]:
    """The generator's state, as a uint64 array of shape (1,), for `set_state`.

    >>> ag.random.get_state().shape
    (1,)
    """
    return current_state().numpy()


def set_state(state: Any) -> None:
    """Go back to a state from `get_state`, so that the same draws follow.

    >>> state = ag.random.get_state(); first = ag.random.uniform()
    >>> ag.random.set_state(state); bool(ag.random.uniform() == first)
    True
    """
    current_state().assign(np.array(state, np.uint64) if isinstance(state, list) else state)


@contextmanager
def drawing_from(state: Tensor) -> Iterator[None]:
    """In here this thread has a generator of its own, whose state is kept in this Tensor.

    >>> ag.random.seed(0); own = ag.tensor(ag.random.get_state())
    >>> with ag.random.drawing_from(own):
    ...     first = ag.random.uniform()
    >>> bool(ag.random.uniform() == first)
    True
    """
    if not isinstance(state, Tensor) or state.shape != (1,) or state.dtype != np.uint64:
        raise TypeError(f"drawing_from takes ag.tensor(ag.random.get_state()), not {state!r}.")
    token = _state.set(state)
    try:
        yield
    finally:
        _state.reset(token)


seed()
