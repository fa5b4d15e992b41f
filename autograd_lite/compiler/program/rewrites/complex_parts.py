"""Rewrite: turn complex arithmetic into real arithmetic on the two parts.

Each complex result becomes `from_parts(real, imaginary)`, and whatever uses it takes the parts
straight from there. So only the ends of such a stretch, as at the results, stay complex.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ....ops import fourier
from ....ops.arguments import along
from ....ops.complex_numbers import from_parts, imaginary_part, real_part
from ....ops.elementwise import cast, where
from ....ops.indexing import gather, scatter_add, scatter_set
from ....ops.products import matmul
from ....ops.reductions import reduce_sum
from ....ops.scans import running_sum
from ....ops.shapes import concatenate
from ..nested import Loop
from ..operations import DType, Program, Value
from ..rewriting import Rewriter
from ..vocabulary import (
    INDEXED,
    TRANSFORMS,
    VIEWS,
    as_pairs,
    index_arrays,
    transform_parts,
    ufunc_of,
    uniform_value,
)
from .complex_formulas import FORMULAS, Pair, Real

_LONGEST_TRANSFORM = 2**16  # beyond it, each round would have to go through main memory
_LINEAR = frozenset(
    {*VIEWS, gather, scatter_add, scatter_set, concatenate, reduce_sum, running_sum}
)


def radices(length: int) -> list[int] | None:
    """The factors by which native code makes a Fourier transform, or None if NumPy is quicker.

    The even ones come last, which keeps the highest frequency of real data exactly real.
    """
    found, rest = [], length
    for radix in (7, 5, 3, 4, 2):
        while rest % radix == 0:
            found.append(radix)
            rest //= radix
    return found if rest == 1 and 1 < length <= _LONGEST_TRANSFORM else None


def _length(transform: Value) -> int:
    axis = transform.params["axis"]
    return int(max(transform.shape[axis], transform.args[0].shape[axis]))


def _transformed(build: Rewriter, value: Value, z: Pair) -> Pair | Real:
    """Each kind of Fourier transform, from the forward one. All take or give complex numbers."""
    axis, length, dtype = value.params["axis"], _length(value), z[0].value.dtype
    inverse = value.params.get("inverse", value.primitive is fourier.to_real)
    if value.primitive is fourier.to_real:  # the real part of the sum over one side
        weights = Real(build, build.constant(fourier.twice_counted(z[0].value, length, axis)))
        unread = weights.apply(np.equal, 1)  # the imaginary parts that real data has none of
        sides = z[0] * weights, unread.apply(np.logical_not).chooses(z[1] * weights, 0)
        rest = [length - n if i == axis else n for i, n in enumerate(value.args[0].shape)]
        zeros = build.full(rest, 0, dtype)
        halves = [
            build.make(concatenate, [x.value, zeros], value.shape, dtype, axis=axis) for x in sides
        ]
    else:
        halves = [x.value for x in z]
    norm = value.params["norm"]
    # The result is divided by this power of the length.
    power = 0.5 if norm == "ortho" else float(inverse == (norm == "backward"))
    order = -1 if inverse else 1  # to swap the parts, before and after, reverses the direction
    halves = build.several(
        transform_parts, halves[::order], halves, axis=axis, scale=length**-power
    )
    index = along(axis, slice(value.shape[axis]))  # for real data, half of the frequencies
    real, imaginary = (Real(build, build.subscript(x, index)) for x in halves[::order])
    return real if value.primitive is fourier.to_real else (real, imaginary)


def loop_in_parts(
    build: Rewriter,
    loop: Loop,
    args: Sequence[Value],
    run: Callable[[Loop, list[Value]], list[Value]],
) -> list[Value]:
    """The loop's results, from `run(loop, args)` with two real arrays for each complex one."""

    def halves(value: Value) -> list[Value]:
        if value.dtype.kind != "c":
            return [value]
        dtype = np.finfo(value.dtype).dtype
        return [Value(value.shape, dtype, part, (value,)) for part in (real_part, imaginary_part)]

    def joined(like: Value, parts: Iterator[Value]) -> Value:
        if like.dtype.kind != "c":
            return next(parts)
        return Value(like.shape, like.dtype, from_parts, (next(parts), next(parts)))

    def split(values: Iterable[Value]) -> list[Value]:
        return [half for value in values for half in halves(value)]

    inputs = [Value(x.shape, x.dtype) for x in split(loop.body.inputs)]
    parts = iter(inputs)
    body = loop.body.substituted({x: joined(x, parts) for x in loop.body.inputs})
    outputs = split(body.outputs)
    operations = [
        x for x in dict.fromkeys([*body.inputs, *body.operations, *outputs]) if x.primitive
    ]
    carries, sequences, _ = (len(split(some)) for some in loop.split(args))
    real = replace(
        loop, body=Program(inputs, operations, outputs), carries=carries, sequences=sequences
    )
    given = [half if half is x else build.add(half) for x in args for half in halves(x)]
    parts = iter(run(real, given))
    results = [joined(like, parts) for like in loop.results]
    return [build.add(x) if x.dtype.kind == "c" else x for x in results]


def _parts(build: Rewriter, value: Value, dtype: DType) -> Pair:
    """The real and the imaginary part of any value, in this real dtype."""
    if value.dtype.kind != "c":
        halves = [value, build.full(value.shape, 0, dtype)]
    elif value.primitive is from_parts:
        halves = [build.broadcast(half, value.shape) for half in value.args]
    elif (number := uniform_value(value)) is not None or value.data is not None:
        z = np.asarray(value.data if number is None else number)
        halves = [build.broadcast(build.constant(x.copy()), value.shape) for x in (z.real, z.imag)]
    else:
        pairs = build.make(as_pairs, [value], (*value.shape, 2), np.finfo(value.dtype).dtype)
        halves = [build.subscript(pairs, (..., i)) for i in (0, 1)]
    real, imaginary = (Real(build, build.cast(half, dtype)) for half in halves)
    return real, imaginary


def _on_one_part(build: Rewriter, value: Value, half: int, dtype: DType) -> Real:
    """An operation that only moves or adds elements, on the real (0) or imaginary (1) parts."""
    indices = len(index_arrays(value)) if value.primitive in INDEXED else 0
    args = list(value.args)
    for i in range(1 if value.primitive is where else 0, len(args) - indices):
        args[i] = _parts(build, args[i], dtype)[half].value
    return Real(build, build.add(replace(value, dtype=dtype, args=tuple(args))))


def in_parts(build: Rewriter, value: Value) -> Value | None:
    """`value` by real operations, or None if it has no complex operand or no formula here.

    The operands of a ufunc must have the dtype that it computes in.
    """
    complex_values = [x for x in (value, *value.args) if x.dtype.kind == "c"]
    kind = value.primitive
    if not complex_values or kind is from_parts or not value.size:
        return None
    dtype = np.finfo(complex_values[0].dtype).dtype
    operands = (_parts(build, arg, dtype) for arg in value.args)

    def product(left: Real, right: Real) -> Real:
        return Real(build, build.make(matmul, [left.value, right.value], value.shape, dtype))

    result: Pair | Real
    if kind in (real_part, imaginary_part):
        result = next(operands)[kind is imaginary_part]
    elif kind is cast and value.dtype.kind in "cf":
        result = next(operands) if value.dtype.kind == "c" else next(operands)[0]
    elif kind in _LINEAR or kind is where:
        result = _on_one_part(build, value, 0, dtype), _on_one_part(build, value, 1, dtype)
    elif kind is matmul:
        (a, b), (c, d) = operands
        result = product(a, c) - product(b, d), product(a, d) + product(b, c)
    elif kind in TRANSFORMS and radices(_length(value)):
        result = _transformed(build, value, next(operands))
    elif formula := FORMULAS.get(ufunc_of(value)):
        result = formula(*operands)
    else:
        return None
    if isinstance(result, Real):
        return build.cast(result.value, value.dtype)
    halves = [build.broadcast(half.value, value.shape) for half in result]
    return build.make(from_parts, halves, value.shape, value.dtype)
