"""Pass: tell each product what fraction of each operand is likely to be zero.

It is a guess, from what makes the operand and from what the inputs held when they were recorded.
It decides only which kernels are compiled, and never changes a result.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ....ops.elementwise import cast, where
from ....ops.indexing import gather
from ....ops.products import matmul
from ....ops.reductions import reduce_any
from ....ops.shapes import concatenate
from ...program.nested import Block, Loop, Nested, nested_in, programs_in
from ...program.operations import Array, Program, Value
from ...program.regions import read_region
from ...program.vocabulary import VIEWS, copy, ufunc_of, uniform_value
from .decompose.nested import CallTable

_PLACES = np.arange(512) * (math.sqrt(5) - 1) / 2 % 1  # of a sample; they follow no row or column
_LEVELS = (0.0, 0.5, 0.75, 0.95)  # few, so that similar data finds the same code in the cache
_UNKNOWN_CONDITION = 0.5  # how often it is false
_OUTCOMES: dict[np.ufunc | None, float] = {np.isfinite: 0, np.isnan: 1, np.isinf: 1}
_MOVES = frozenset({*VIEWS, copy, cast, gather, read_region})
_KEEP_ZERO = frozenset(
    {np.divide, np.negative, np.absolute, np.sqrt, np.sign, np.tanh, np.log1p, np.expm1}
)


def mark_zeros(program: Program, recorded: Sequence[Array | None]) -> Program:
    """Give each matmul in a decomposed program its `zeros`, knowing what the inputs once held."""
    if not _has_products(program):
        return program
    return _marked(program, [0.0 if array is None else _zeros_in(array) for array in recorded])


def _has_products(program: Program) -> bool:
    inner = [p for value in program.operations for p in programs_in(value)]
    return any(v.primitive is matmul for v in program.operations) or any(map(_has_products, inner))


@np.errstate(invalid="ignore")  # `any` warns of a signalling NaN
def _zeros_in(array: Array) -> float:
    """An array of nothing but zeros counts as having none: it is state, and will not stay so."""
    sample = array.flat[(_PLACES * array.size).astype(np.intp)]
    return 1 - np.count_nonzero(sample) / sample.size if sample.any() or array.any() else 0.0


def _marked(program: Program, inputs: Sequence[float]) -> Program:
    zeros, new = dict(zip(program.inputs, inputs, strict=True)), {}
    for value in program.operations:
        args = [zeros.get(arg, float(uniform_value(arg) == 0)) for arg in value.args]
        zeros[value] = _expected(value, args)
        if value.primitive is matmul:
            levels = [min(_LEVELS, key=lambda level: abs(level - arg)) for arg in args]
            new[value] = replace(value, params={"zeros": tuple(levels)})
        elif nested := nested_in(value):
            new[value] = replace(value, params={"nested": _marked_inside(nested, args)})
    return program.substituted(new)


def _marked_inside(nested: Nested, args: Sequence[float]) -> Nested:
    if isinstance(nested, Loop):
        return replace(nested, body=_marked(nested.body, args))
    assert isinstance(nested, CallTable)
    blocks = [Block(_marked(x, [0] * len(x.inputs)), reused) for x, reused in nested.blocks]
    return replace(nested, blocks=blocks)


def _expected(value: Value, args: list[float]) -> float:
    kind, ufunc = value.primitive, ufunc_of(value)
    if kind in _MOVES or ufunc in _KEEP_ZERO:
        return args[0]
    if kind is where:
        return (1 - args[0]) * args[1] + args[0] * args[2]
    if kind is concatenate:
        return sum(z * arg.size for z, arg in zip(args, value.args, strict=True)) / value.size
    if kind is reduce_any:
        return float(args[0] ** (value.args[0].size / value.size))
    if ufunc in (np.maximum, np.minimum, np.fmax, np.fmin):
        return min(max(args), _UNKNOWN_CONDITION)
    if ufunc in (np.multiply, np.logical_and, np.bitwise_and):
        return max(args)
    if ufunc in (np.logical_or, np.bitwise_or):
        return min(args)
    if ufunc in (np.logical_not, np.invert):
        return 1 - args[0]
    return _OUTCOMES.get(ufunc, _UNKNOWN_CONDITION if value.dtype == bool else 0)
