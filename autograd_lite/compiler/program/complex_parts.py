"""Part of `simplify`: turns complex arithmetic into real arithmetic on the two parts.

Each complex result becomes `from_parts(real, imaginary)`, and whatever uses it takes the parts
straight from there. So only the ends of such a stretch, as at the results, stay complex.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...ops import fourier
from ...ops.arguments import along
from ...ops.complex_numbers import from_parts, imaginary_part, real_part
from ...ops.elementwise import cast, detach, where
from ...ops.indexing import gather, scatter_add, scatter_set, subscript
from ...ops.products import matmul
from ...ops.reductions import reduce_sum
from ...ops.scans import running_sum
from ...ops.shapes import concatenate
from .nested import Loop
from .operations import Program, Value, several
from .rewriting import Rewriter, uniform_value
from .vocabulary import TRANSFORMS, VIEWS, as_pairs, transform_parts, ufunc_of

_LONGEST_TRANSFORM = 2**16  # beyond it, each round would have to go through main memory
_LINEAR = frozenset(
    {*VIEWS, gather, scatter_add, scatter_set, concatenate, reduce_sum, running_sum}
)


@dataclass(frozen=True)
class Real:
    """A real value with operators, so that formulas read as formulas."""

    build: Rewriter
    value: Value

    def apply(self, ufunc: np.ufunc, *others: Any) -> "Real":
        return Real(self.build, self.build.apply(ufunc, self.value, *map(self._like, others)))

    def _like(self, other: Any) -> Value:
        return other.value if type(other) is Real else self.build.number(other, self.value.dtype)

    def chooses(self, yes: "Real", no: Any) -> "Real":
        args = self.value, yes.value, yes._like(no)
        shape = np.broadcast_shapes(*[arg.shape for arg in args])
        return Real(self.build, self.build.make(where, args, shape, yes.value.dtype))

    def __add__(self, other: Any) -> "Real":
        return self.apply(np.add, other)

    def __sub__(self, other: Any) -> "Real":
        return self.apply(np.subtract, other)

    def __mul__(self, other: Any) -> "Real":
        return self.apply(np.multiply, other)

    def __truediv__(self, other: Any) -> "Real":
        return self.apply(np.divide, other)

    def __neg__(self) -> "Real":
        return self.apply(np.negative)

    def __abs__(self) -> "Real":
        return self.apply(np.absolute)


Pair = tuple[Real, Real]


def plus(z: Pair, w: Pair) -> Pair:
    return z[0] + w[0], z[1] + w[1]


def minus(z: Pair, w: Pair) -> Pair:
    return z[0] - w[0], z[1] - w[1]


def times(z: Pair, w: Pair) -> Pair:
    return z[0] * w[0] - z[1] * w[1], z[0] * w[1] + z[1] * w[0]


def _over(z: Pair, w: Pair) -> Pair:
    """Smith's method, as in NumPy: it squares nothing that could overflow."""
    flat = abs(w[0]).apply(np.greater_equal, abs(w[1]))
    long, short = flat.chooses(*w), flat.chooses(*w[::-1])
    ratio = long.apply(np.not_equal, 0).chooses(short / long, 0)
    scale, a, b = long + short * ratio, flat.chooses(*z), flat.chooses(*z[::-1])
    imaginary = (b - a * ratio) / scale
    return (a + b * ratio) / scale, flat.chooses(imaginary, -imaginary)


def _size(z: Pair) -> Real:
    long, short = abs(z[0]).apply(np.maximum, abs(z[1])), abs(z[0]).apply(np.minimum, abs(z[1]))
    ratio = short.apply(np.less, long).chooses(short / long, 1)
    size = long * (ratio * ratio + 1).apply(np.sqrt)
    finite = z[0].apply(np.isinf).apply(np.logical_or, z[1].apply(np.isinf)).apply(np.logical_not)
    return finite.chooses(size, np.inf)


def _polar(across: Real, up: Real, angle: Real) -> Pair:
    """With no imaginary part at an angle of 0, even if `up` is infinite."""
    height = angle.apply(np.equal, 0).chooses(angle, up * angle.apply(np.sin))
    return across * angle.apply(np.cos), height


def _exp(z: Pair) -> Pair:
    return _polar(z[0].apply(np.exp), z[0].apply(np.exp), z[1])


def _log(z: Pair) -> Pair:
    return _size(z).apply(np.log), z[1].apply(np.arctan2, z[0])


def _sinh(z: Pair) -> Pair:
    return _polar(z[0].apply(np.sinh), z[0].apply(np.cosh), z[1])


def _cosh(z: Pair) -> Pair:
    return _polar(z[0].apply(np.cosh), z[0].apply(np.sinh), z[1])


def _tanh(z: Pair) -> Pair:
    """The rule for a sum, with 1 - tanh² in a form that keeps its tails."""
    level, slope, decay = z[0].apply(np.tanh), z[1].apply(np.tan), (abs(z[0]) * -2).apply(np.exp)
    scale, rest = (level * slope) * (level * slope) + 1, decay * 4 / ((decay + 1) * (decay + 1))
    return level * (slope * slope + 1) / scale, slope * rest / scale


def _sqrt(z: Pair) -> Pair:
    """The larger part has no cancellation, and the other follows from it."""
    half = abs(z[0]) * 0.5
    large = (half + half.apply(np.hypot, z[1] * 0.5)).apply(np.sqrt)
    small = abs(z[1]) * 0.5 / large.apply(np.not_equal, 0).chooses(large, 1)
    small, left = z[1].apply(np.isinf).chooses(large, small), z[0].apply(np.less, 0)
    return left.chooses(small, large), left.chooses(large, small).apply(np.copysign, z[1])


def _power(z: Pair, w: Pair) -> Pair:
    has_base, has_power = (_both(np.not_equal, np.logical_or)(x, (0, 0)) for x in (z, w))
    real, imaginary = _exp(times(w, _log((has_base.chooses(z[0], 1), z[1]))))
    of_zero = w[0].apply(np.greater, 0).chooses(abs(z[0]), np.nan)
    real, imaginary = (has_base.chooses(part, of_zero) for part in (real, imaginary))
    return has_power.chooses(real, 1), has_power.chooses(imaginary, 0)


def _both(test: np.ufunc, join: np.ufunc) -> Callable[..., Real]:
    def apply(z: Pair, *others: Pair) -> Real:
        real, imaginary = (z[i].apply(test, *[w[i] for w in others]) for i in (0, 1))
        return real.apply(join, imaginary)

    return apply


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
        zeros = build.broadcast(build.number(0, dtype), rest)
        halves = [
            build.make(concatenate, [x.value, zeros], value.shape, dtype, axis=axis) for x in sides
        ]
    else:
        halves = [x.value for x in z]
    norm = value.params["norm"]
    power = 0.5 if norm == "ortho" else float(inverse == (norm == "backward"))
    order = -1 if inverse else 1  # to swap the parts, before and after, reverses the direction
    params = {"axis": axis, "scale": length**-power}
    call, *picks = several(transform_parts, halves[::order], params, halves)
    call = build.add(call)
    halves = [build.add(replace(x, args=(call,))) for x in picks[::order]]
    index = along(axis, slice(value.shape[axis]))  # for real data, half of the frequencies
    real, imaginary = (
        Real(build, build.make(subscript, [x], value.shape, dtype, template=index)) for x in halves
    )
    return real if value.primitive is fourier.to_real else (real, imaginary)


_FORMULAS: dict[np.ufunc | None, Callable[..., Pair | Real]] = {
    np.add: plus,
    np.subtract: minus,
    np.negative: lambda z: (-z[0], -z[1]),
    np.conjugate: lambda z: (z[0], -z[1]),
    np.multiply: times,
    np.divide: _over,
    np.absolute: _size,
    np.exp: _exp,
    np.log: _log,
    np.sqrt: _sqrt,
    np.power: _power,
    np.sinh: _sinh,
    np.cosh: _cosh,
    np.tanh: _tanh,
    np.sin: lambda z: _sinh(z[::-1])[::-1],
    np.cos: lambda z: _cosh((-z[1], z[0])),
    np.tan: lambda z: _tanh(z[::-1])[::-1],
    np.equal: _both(np.equal, np.logical_and),
    np.not_equal: _both(np.not_equal, np.logical_or),
    np.isfinite: _both(np.isfinite, np.logical_and),
    np.isnan: _both(np.isnan, np.logical_or),
    np.isinf: _both(np.isinf, np.logical_or),
}


def loop_in_parts(
    build: Rewriter, loop: Loop, args: Sequence[Value], run: Callable[..., list[Value]]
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

    old = loop.body
    inputs = [Value(x.shape, x.dtype) for x in split(old.inputs)]
    parts = iter(inputs)
    new: dict[Any, Value] = {x: joined(x, parts) for x in old.inputs}
    for x in old.operations:
        operands = tuple([new.get(arg, arg) for arg in x.args])
        new[x] = replace(x, args=operands, expansion=new.get(x.expansion, x.expansion))
    outputs = split([new.get(x, x) for x in old.outputs])
    operations = [x for x in dict.fromkeys([*new.values(), *outputs]) if x.primitive]
    carries, sequences, _ = (len(split(some)) for some in loop.split(args))
    real = replace(
        loop, body=Program(inputs, operations, outputs), carries=carries, sequences=sequences
    )
    given = [half if half is x else build.add(half) for x in args for half in halves(x)]
    parts = iter(run(real, given))
    results = [joined(like, parts) for like in loop.results]
    return [build.add(x) if x.dtype.kind == "c" else x for x in results]


def in_parts(build: Rewriter, value: Value) -> Value | None:
    """`value` by real operations, or None if it has no complex operand or no formula here.

    The operands of a ufunc must have the dtype that it computes in.
    """
    complex_values = [x for x in (value, *value.args) if x.dtype.kind == "c"]
    kind = value.primitive
    if not complex_values or kind in (from_parts, detach) or not value.size:
        return None
    dtype = np.finfo(complex_values[0].dtype).dtype

    def parts(arg: Value) -> Pair:
        if arg.dtype.kind != "c":
            halves = [arg, build.broadcast(build.number(0, dtype), arg.shape)]
        elif arg.primitive is from_parts:
            halves = [build.broadcast(half, arg.shape) for half in arg.args]
        elif (number := uniform_value(arg)) is not None or arg.data is not None:
            data = np.asarray(arg.data if number is None else number)
            halves = [
                build.broadcast(build.constant(x.copy()), arg.shape) for x in (data.real, data.imag)
            ]
        else:
            of = np.finfo(arg.dtype).dtype
            pairs = build.make(as_pairs, [arg], (*arg.shape, 2), of)
            halves = [
                build.make(subscript, [pairs], arg.shape, of, template=(..., i)) for i in (0, 1)
            ]
        real, imaginary = (Real(build, build.cast(half, dtype)) for half in halves)
        return real, imaginary

    result: Pair | Real
    if kind in (real_part, imaginary_part):
        result = parts(value.args[0])[kind is imaginary_part]
    elif kind is cast and value.dtype.kind in "cf":
        result = parts(value.args[0]) if value.dtype.kind == "c" else parts(value.args[0])[0]
    elif kind in _LINEAR or kind is where:
        data = len(value.args)  # the operands before the index arrays
        if kind in (gather, scatter_set, scatter_add):
            data = len(value.params.get("templates", ())) or 1 + (kind is scatter_set)
        chosen = range(kind is where, data)

        def on(half: int) -> Real:
            args = [parts(x)[half].value if i in chosen else x for i, x in enumerate(value.args)]
            return Real(build, build.add(replace(value, dtype=dtype, args=tuple(args))))

        result = on(0), on(1)
    elif kind is matmul:
        (a, b), (c, d) = map(parts, value.args)

        def product(left: Real, right: Real) -> Real:
            return Real(build, build.make(matmul, [left.value, right.value], value.shape, dtype))

        result = product(a, c) - product(b, d), product(a, d) + product(b, c)
    elif kind in TRANSFORMS and radices(_length(value)):
        result = _transformed(build, value, parts(value.args[0]))
    elif formula := _FORMULAS.get(ufunc_of(value)):
        result = formula(*map(parts, value.args))
    else:
        return None
    if isinstance(result, Real):
        return build.cast(result.value, value.dtype)
    halves = [build.broadcast(half.value, value.shape) for half in result]
    return build.make(from_parts, halves, value.shape, value.dtype)
