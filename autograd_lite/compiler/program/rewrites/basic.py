"""The rewrites that every pass applies: to constants, views, elementwise work and reductions."""

import itertools
import math
from dataclasses import replace

import numpy as np

from ....ops.elementwise import cast, detach, where
from ....ops.indexing import scatter_add, subscript, windows
from ....ops.products import matmul
from ....ops.reductions import reduce_all, reduce_any
from ....ops.shapes import broadcast, concatenate, reshape, transpose
from ..operations import Value, forward, squeezed
from ..rewriting import Rewriter
from ..vocabulary import (
    REDUCTIONS,
    VIEWS,
    WRITES,
    additions,
    index_arrays,
    is_elementwise,
    may_raise,
    operand_dtypes,
    scatter_onto,
    ufunc_of,
    unbroadcast,
    uniform_value,
)
from ..writes import is_addition, is_worth_adding_onto

_LARGEST_NEW_CONSTANT = 4096
_LARGEST_NEW_MASK = 2**22  # most turn out all true, and then a great deal of work goes with them
_DECIDING = {  # on booleans, the one value of either argument that settles the result
    **dict.fromkeys([np.logical_and, np.bitwise_and, np.multiply], False),
    **dict.fromkeys([np.logical_or, np.bitwise_or, np.add], True),
}
_LARGEST_MULTIPLIED_POWER = 16  # each factor may add half a rounding
_HALF_POWERS = (0.5, 1.5, 2.5, 3.5)


def _folded(build: Rewriter, value: Value) -> Value | None:
    """The constant that comes of constants, unless it is both large and larger than they are."""
    kind = value.primitive
    if value.parts or (kind is broadcast and value.size):
        return None
    if value.size == 0 and not may_raise(value):
        return build.constant(np.empty(value.shape, value.dtype))
    # Each step of a loop may mark a few places of a large table, and all those would fill memory.
    marks_places = kind in WRITES or (kind is scatter_add and index_arrays(value))
    is_mask = value.dtype == bool and not marks_places
    sources = list(map(unbroadcast, value.args)) if is_mask else value.args
    if any(source.data is None for source in sources):
        return None
    replaced = 0 if kind in WRITES else sum(source.size for source in sources)
    largest = _LARGEST_NEW_MASK if is_mask else _LARGEST_NEW_CONSTANT
    if max([value.size, *[arg.size for arg in value.args]]) > max(largest, replaced):
        return None
    arrays = [
        source.data if source is arg else np.broadcast_to(source.data, arg.shape)
        for arg, source in zip(value.args, sources, strict=True)
    ]
    with np.errstate(all="ignore"):
        return build.constant(forward(value, arrays).copy())


def _without_copy(build: Rewriter, value: Value) -> Value | None:
    kind, first = value.primitive, value.args[0]
    return first if kind is detach or (kind is cast and first.dtype == value.dtype) else None


def _without_empty(build: Rewriter, value: Value) -> Value | None:
    """Native code has no empty arrays, and these operations do nothing with one."""
    kind, full = value.primitive, [arg for arg in value.args if arg.size]
    if len(full) == len(value.args):
        return None
    if kind is concatenate:
        return build.add(replace(value, args=tuple([build.cast(x, value.dtype) for x in full])))
    if kind in WRITES and len(value.args) == 2:
        return value.args[0]
    if kind is not scatter_add or index_arrays(value):
        return None
    if not full:
        return build.full(value.shape, 0, value.dtype)
    templates = itertools.compress(value.params["templates"], [x.size for x in value.args])
    params = {**value.params, "templates": tuple(templates)}
    return build.add(replace(value, args=tuple(full), params=params))


def _simpler_view(build: Rewriter, value: Value) -> Value | None:
    """Two views in a row become one, and a view that keeps the order of all becomes a reshape."""
    kind, source = value.primitive, value.args[0]
    if kind not in VIEWS:
        return None
    if source.primitive is broadcast and (kind is broadcast or not source.args[0].shape):
        return build.broadcast(source.args[0], value.shape)
    if kind is reshape:
        if source.primitive is reshape:
            return build.reshape(source.args[0], value.shape)
        return source if source.shape == value.shape else None
    if kind is transpose:
        return _simpler_transpose(build, value)
    slices = value.params["template"] if kind is subscript else ()
    backwards = any(isinstance(s, slice) and (s.step or 1) < 0 for s in slices)
    in_order = source.size == value.size and kind is not windows and not backwards
    return build.reshape(source, value.shape) if in_order else None


def _simpler_transpose(build: Rewriter, value: Value) -> Value | None:
    (source,), axes = value.args, value.params["axes"]
    moved = [axis for axis in axes if source.shape[axis] != 1]
    if moved == sorted(moved):
        return build.reshape(source, value.shape)
    if source.primitive is transpose:
        return build.transpose(source.args[0], [source.params["axes"][axis] for axis in axes])
    if source.primitive is matmul and len(axes) == 2 and build.uses[source] <= 1:
        # (a @ b).T is b.T @ a.T. A weight's gradient is then made in the weight's own layout.
        swapped = [build.transpose(arg, axes) for arg in reversed(source.args)]
        return build.make(matmul, swapped, value.shape, value.dtype)
    return None


def _simpler_reduction(build: Rewriter, value: Value) -> Value | None:
    kind, first = value.primitive, value.args[0]
    if kind is None or kind not in REDUCTIONS:
        return None
    repeats_one = first.primitive is broadcast and first.size and not first.args[0].shape
    if kind in (reduce_any, reduce_all) and repeats_one:
        return build.broadcast(build.cast(first.args[0], bool), value.shape)
    if first.size == value.size:
        return build.reshape(build.cast(first, value.dtype), value.shape)
    source, axis = first, value.params["axis"]
    if value.size == 1 and first.primitive is reshape and is_elementwise(first.args[0]):
        source, axis = first.args[0], range(len(first.args[0].shape))  # so that the two can fuse
    # `reduce` keeps the axes, so that `x.sum(1)` and `x.sum(1, keepdims=True)` are computed once.
    if first.dtype == value.dtype and (source is not first or not value.params["keepdims"]):
        return build.reshape(build.reduce(kind, source, axis), value.shape)
    return None


def _simpler_elementwise(build: Rewriter, value: Value) -> Value | None:
    if not is_elementwise(value):
        return None
    simpler = (
        _added_onto(build, value)
        or _by_algebra(build, value)
        or _before_transpose(build, value)
        or _before_reshape(build, value)
    )
    if simpler is None or simpler.shape == value.shape:
        return simpler
    return build.broadcast(simpler, value.shape)  # as `x * np.ones((3, 1))` has more axes than `x`


def _added_onto(build: Rewriter, value: Value) -> Value | None:
    """`table + scatter_add(...)` need only touch the few places that are added to."""
    if not is_addition(value):
        return None
    table, scatter = value.args[:: 1 if value.args[1].primitive is scatter_add else -1]
    if scatter.primitive is not scatter_add or build.uses[scatter] > 1:
        return None
    if not is_worth_adding_onto(table, scatter):
        return None
    build.absorbed.add(scatter)
    for added, template, arrays in additions(scatter):
        args = table, added, *arrays
        table = build.make(scatter_onto, args, value.shape, value.dtype, template=template)
    return table


def _by_algebra(build: Rewriter, value: Value) -> Value | None:
    # Compute first and broadcast afterwards, so that each result is computed once.
    args = list(map(unbroadcast, value.args))
    if value.primitive is not cast:
        try:
            args = list(map(build.cast, args, operand_dtypes(value)))
        except OverflowError:  # as in `uint8_array < -1`
            return None
    if args != list(value.args):
        shape = np.broadcast_shapes(*[arg.shape for arg in args])
        return build.add(replace(value, args=tuple(args), shape=shape))

    ufunc, numbers = ufunc_of(value), list(map(uniform_value, args))
    if value.primitive is where and numbers[0] is not None:
        return args[1 if numbers[0] else 2]
    if value.dtype == bool and args[0].dtype == bool and ufunc in _DECIDING:
        for number, fixed, other in zip(numbers, args, args[::-1], strict=True):
            if number is not None or fixed is other:
                return fixed if number == _DECIDING[ufunc] else other
    if ufunc is np.positive or (ufunc in (np.multiply, np.divide) and numbers[1] == 1):
        return args[0]
    if ufunc is np.multiply and numbers[0] == 1:
        return args[1]
    if ufunc is np.square:
        return build.apply(np.multiply, args[0], args[0])
    if ufunc is np.power and numbers[1] is not None and not numbers[1].imag:
        return _power(build, args[0], float(numbers[1].real))
    return None


def _power(build: Rewriter, base: Value, exponent: float) -> Value | None:
    """By multiplying, and with one square root for a half."""
    if exponent == 0:
        return build.full(base.shape, 1, base.dtype)
    if exponent == 0.5:
        return build.apply(np.sqrt, base)
    if abs(exponent) in _HALF_POWERS and base.dtype.kind == "f":
        # Unlike a square root, these powers take -inf and -0 as if they had no sign.
        endless = build.apply(np.equal, base, build.number(-np.inf, base.dtype))
        root = build.apply(np.sqrt, build.where(endless, build.number(np.inf, base.dtype), base))
        return _power(build, build.apply(np.absolute, root), 2 * exponent)
    if not exponent.is_integer() or abs(exponent) > _LARGEST_MULTIPLIED_POWER:
        return None
    if exponent < 0:
        if base.dtype.kind not in "fc":  # NumPy raises for integers
            return None
        return _power(build, build.apply(np.divide, build.number(1, base.dtype), base), -exponent)
    result = base
    for bit in f"{math.trunc(exponent):b}"[1:]:
        result = build.apply(np.multiply, result, result)
        result = build.apply(np.multiply, result, base) if bit == "1" else result
    return result


def _before_transpose(build: Rewriter, value: Value) -> Value | None:
    """Compute first and transpose afterwards, so that the result lies as its operands do."""
    rank, full = len(value.shape), [arg for arg in value.args if arg.size == value.size]
    forms = {(arg.primitive, arg.params.get("axes"), arg.shape) for arg in full}
    if rank < 3 or not full or forms != {(transpose, full[0].params.get("axes"), value.shape)}:
        return None
    axes, args = full[0].params["axes"], []
    for arg in value.args:
        padded = build.reshape(arg, (1,) * (rank - len(arg.shape)) + arg.shape)
        args.append(build.transpose(padded, np.argsort(axes).tolist()) if arg.shape else arg)
    inner = replace(value, args=tuple(args), shape=full[0].args[0].shape)
    return build.transpose(build.add(inner), axes)


def _before_reshape(build: Rewriter, value: Value) -> Value | None:
    """Compute first and reshape afterwards, so as to fuse with the work before the reshape."""
    full = [arg for arg in value.args if arg.size > 1]
    if not full or any(x.primitive is not reshape or x.shape != value.shape for x in full):
        return None
    sources = [arg.args[0] for arg in full]
    shape = sources[0].shape
    if squeezed(shape) == squeezed(value.shape) or any(x.shape != shape for x in sources):
        return None
    if not any(map(is_elementwise, sources)):
        return None
    args = [build.reshape(x, shape if x in full else ()) if x.shape else x for x in value.args]
    return build.reshape(build.add(replace(value, args=tuple(args), shape=shape)), value.shape)


BASIC_REWRITES = (
    _folded,
    _without_copy,
    _without_empty,
    _simpler_view,
    _simpler_elementwise,
    _simpler_reduction,
)
