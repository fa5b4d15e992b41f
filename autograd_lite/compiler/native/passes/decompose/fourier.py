"""Part of `decompose`: a Fourier transform as rounds of elementwise arithmetic.

This is Stockham's algorithm. Each round joins a few short transforms into a longer one, and leaves
the elements in order, so that kernels only read and write slices.
"""

import math
from collections.abc import Sequence

import numpy as np

from .....ops.shapes import concatenate
from ....program.operations import Array, Value
from ....program.rewrites.complex_formulas import Pair, Real, minus, plus, times
from ....program.rewrites.complex_parts import radices
from .lowering import Lowering


def lower_transform(build: Lowering, value: Value) -> list[Value]:
    """The real and imaginary parts of the result."""
    shape, axis = value.args[0].shape, value.params["axis"]
    outer, length, inner = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    parts, done = list(value.args), 1  # `done` is the length of the transforms so far
    for radix in radices(length) or ():
        grid = outer, radix, length // (radix * done), done, inner
        real, imaginary = (build.reshape(x, grid) for x in parts)
        terms = []
        for j in range(radix):
            row = slice(None), j, slice(None), None
            term = (
                Real(build, build.subscript(real, row)),
                Real(build, build.subscript(imaginary, row)),
            )
            turns = np.exp(-2j * np.pi * j / (radix * done) * np.arange(done))[:, None]
            terms.append(times(term, _constant(build, turns, real)) if j and done > 1 else term)
        results, joined = _short_transform(terms), (outer, grid[2], radix, done, inner)
        done *= radix
        if done == length:  # adding 0 turns -0 into 0, so that a negative number has the angle π
            scale = value.params["scale"]
            results = [(a * scale + 0, b * scale + 0) for a, b in results]
        parts = [
            build.make(concatenate, [x.value for x in part], joined, real.dtype, axis=2)
            for part in zip(*results, strict=True)
        ]
    return [build.reshape(x, shape) for x in parts]


def _constant(build: Lowering, z: Array, like: Value) -> Pair:
    real, imaginary = (Real(build, build.constant(x.astype(like.dtype))) for x in (z.real, z.imag))
    return real, imaginary


def _times_minus_i(z: Pair) -> Pair:
    return z[1], -z[0]


def _short_transform(terms: Sequence[Pair]) -> list[Pair]:
    """Of 2 or 4 terms, or of an odd number."""
    count = len(terms)
    if count % 2 == 0:
        even, odd = _short_transform(terms[::2]), _short_transform(terms[1::2])
        odd[1:] = map(_times_minus_i, odd[1:])
        return [*map(plus, even, odd), *map(minus, even, odd)]
    # Terms j and -j have the same cosines and opposite sines, and so have results k and -k.
    half, results = range(1, count // 2 + 1), [terms[0]] * count
    for j in half:
        both, gap = plus(terms[j], terms[-j]), _times_minus_i(minus(terms[j], terms[-j]))
        results[0] = plus(results[0], both)
        for k in half:
            cosine, sine = (f(2 * math.pi * (j * k % count) / count) for f in (math.cos, math.sin))
            shared, opposed = (both[0] * cosine, both[1] * cosine), (gap[0] * sine, gap[1] * sine)
            results[k] = plus(results[k], shared)
            results[-k] = plus(results[-k], opposed) if j > 1 else opposed
    for k in half:
        results[k], results[-k] = plus(results[k], results[-k]), minus(results[k], results[-k])
    return results
