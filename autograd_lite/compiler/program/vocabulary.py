"""The primitives that the compiler understands. Any other one is opaque, and runs in NumPy."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ...core import Primitive
from ...ops import determinants, elementwise, fourier, linalg, numerical, scans, sorting
from ...ops.complex_numbers import from_parts, imaginary_part, real_part
from ...ops.elementwise import cast, detach, where
from ...ops.families import ELEMENTWISE
from ...ops.indexing import add_at, gather, scatter_add, scatter_set, subscript, windows
from ...ops.indices import ARRAY, Template, fill
from ...ops.products import matmul
from ...ops.reductions import (
    reduce_all,
    reduce_any,
    reduce_argmax,
    reduce_argmin,
    reduce_max,
    reduce_min,
    reduce_prod,
    reduce_sum,
)
from ...ops.shapes import broadcast, concatenate, reshape, transpose
from ...ops.values import verify
from .operations import Array, Value, pick
from .regions import read_region, write_in_place, write_region


def _set_at(table: Array, values: ArrayLike, *arrays: Array, template: Template) -> Array:
    table[fill(template, arrays)] = values
    return table


def _add_at(table: Array, values: ArrayLike, *arrays: Array, template: Template) -> Array:
    if arrays:
        add_at(table, fill(template, arrays), values)
    else:
        table[template] += values
    return table


def _transform_parts(real: Array, imaginary: Array, axis: int, scale: float) -> tuple[Array, Array]:
    spectrum = np.fft.fft(from_parts(real, imaginary), axis=axis)
    return spectrum.real * scale, spectrum.imag * scale


# Only passes make these.
transform_parts = Primitive("fft_of_parts", _transform_parts)
as_pairs = Primitive(  # a complex array's memory, as real numbers that native code can read
    "pairs", lambda z: np.asarray(z, order="C")[..., None].view(np.finfo(z.dtype).dtype)
)
sort = Primitive("sort", np.sort)
copy = Primitive("copy", np.copy)
scatter_onto = Primitive(  # as scatter_add, but onto a table and not onto zeros
    "scatter_onto",
    lambda table, *rest, template: _add_at(np.array(table), *rest, template=template),
)

WRITES: dict[Primitive | None, Callable[..., Array]] = {
    scatter_set: _set_at,
    scatter_onto: _add_at,
    write_region: write_in_place,
}
"""They give their first argument with a part changed. Each has a function that does so in place."""

tanh_slope = elementwise._tanh_slope
VIEWS = frozenset({reshape, transpose, broadcast, subscript, windows})
INDEXED = frozenset({gather, scatter_add, scatter_set, scatter_onto})
SEARCHES: dict[Primitive | None, Primitive] = {reduce_argmax: reduce_max, reduce_argmin: reduce_min}
REDUCTIONS: dict[Primitive | None, str] = {  # and the ufunc that combines two elements
    reduce_sum: "add",
    reduce_prod: "multiply",
    reduce_max: "maximum",
    reduce_min: "minimum",
    reduce_any: "logical_or",
    reduce_all: "logical_and",
}
_MAY_BE_SINGULAR = frozenset(
    {linalg._solve, linalg._inv, linalg.solve_triangular, linalg._cholesky}
)
ROUTINES = {scans.running_sum, scans.running_product, sort, sorting.order, sorting.insertion}
ROUTINES |= {numerical.convolve, *_MAY_BE_SINGULAR}
ROUTINES |= {determinants._det, determinants._slogdet, determinants._cofactors}
_OTHERS = frozenset(
    {cast, copy, detach, where, concatenate, matmul, verify, pick, read_region, write_region}
)
TRANSFORMS = frozenset({fourier.transform, fourier.from_real, fourier.to_real})
_COMPLEX = frozenset(
    {as_pairs, real_part, imaginary_part, from_parts, transform_parts, *TRANSFORMS}
)
_UNDERSTOOD = frozenset(
    {tanh_slope, *_COMPLEX, *VIEWS, *INDEXED, *SEARCHES, *REDUCTIONS, *ROUTINES, *_OTHERS}
)


@functools.cache
def primitive_for(ufunc: np.ufunc) -> Primitive:
    return Primitive(ufunc.__name__, ufunc, family=ELEMENTWISE)


def ufunc_of(value: Value) -> np.ufunc | None:
    """The elementwise NumPy ufunc that made `value`, if one did."""
    function = value.primitive and value.primitive.forward
    if isinstance(function, np.ufunc) and function.signature is None and not value.params:
        return function if getattr(np, function.__name__, None) is function else None
    return None


def is_elementwise(value: Value) -> bool:
    return value.primitive in (cast, where) or ufunc_of(value) is not None


def is_understood(value: Value) -> bool:
    return value.primitive in _UNDERSTOOD or ufunc_of(value) is not None


def may_raise(value: Value) -> bool:
    """Whether the operation must run even when nothing uses its result."""
    if value.primitive in INDEXED:
        return bool(index_arrays(value))
    integer_power = ufunc_of(value) is np.power and value.dtype.kind == "i"
    checks = value.primitive is verify or value.primitive in _MAY_BE_SINGULAR
    return checks or integer_power or not is_understood(value)


def operand_dtypes(value: Value) -> Sequence[DTypeLike]:
    """The dtypes in which a ufunc or a `where` takes its arguments."""
    ufunc = ufunc_of(value)
    if ufunc is None:
        return np.bool_, value.dtype, value.dtype
    if ufunc.__name__.startswith("logical_"):
        return [np.bool_] * ufunc.nin
    kinds = [type(a.data) if type(a.data) in (int, float, complex) else a.dtype for a in value.args]
    return ufunc.resolve_dtypes((*kinds, None))[:-1]


def unbroadcast(value: Value) -> Value:
    return value.args[0] if value.primitive is broadcast else value


def uniform_value(value: Value) -> complex | None:
    """The number that a constant holds everywhere, or None."""
    value = unbroadcast(value)
    return value.data.flat[0] if isinstance(value.data, np.ndarray) and value.size == 1 else None


def templates_of(value: Value) -> Sequence[Template]:
    """Of an operation that indexes. Only a scatter_add has more than one."""
    return value.params.get("templates") or [value.params["template"]]


def index_arrays(value: Value) -> tuple[Value, ...]:
    """Of an operation among `INDEXED`. They are its last arguments."""
    count = sum([template.count(ARRAY) for template in templates_of(value)])
    return value.args[len(value.args) - count :]


def additions(scatter: Value) -> Iterator[tuple[Value, Template, list[Value]]]:
    """Each array that a scatter_add adds to its zeros, with its template and its index arrays."""
    templates = scatter.params["templates"]
    arrays = iter(scatter.args[len(templates) :])
    for added, template in zip(scatter.args, templates, strict=False):
        yield added, template, list(itertools.islice(arrays, template.count(ARRAY)))
