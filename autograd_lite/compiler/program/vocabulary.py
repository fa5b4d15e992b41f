"""The primitives that the compiler understands. Any other one is opaque, and runs in NumPy."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...core import Primitive
from ...ops import determinants, elementwise, fourier, linalg, numerical, scans, sorting
from ...ops.complex_numbers import from_parts, imaginary_part, real_part
from ...ops.elementwise import cast, detach, where
from ...ops.families import ELEMENTWISE
from ...ops.indexing import add_at, gather, scatter_add, scatter_set, subscript, windows
from ...ops.indices import Template, fill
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
from .operations import Value, pick
from .windows import read_window, write_in_place, write_window


def _set_at(table: Any, values: Any, *arrays: Any, template: Template) -> Any:
    table[fill(template, arrays)] = values
    return table


def _add_at(table: Any, values: Any, *arrays: Any, template: Template) -> Any:
    if arrays:
        add_at(table, fill(template, arrays), values)
    else:
        table[template] += values
    return table


# Only passes make these three.
sort = Primitive("sort", np.sort)
copy = Primitive("copy", np.copy)
scatter_onto = Primitive(
    "scatter_onto",
    lambda table, *rest, template: _add_at(np.array(table), *rest, template=template),
)

WRITES: dict[Primitive | None, Callable[..., Any]] = {
    scatter_set: _set_at,
    scatter_onto: _add_at,
    write_window: write_in_place,
}
"""They give their first argument with a part changed. Each has a function that does so in place."""

tanh_slope = elementwise._tanh_slope
VIEWS = frozenset({reshape, transpose, broadcast, subscript, windows})
INDEXED = frozenset({gather, scatter_add, scatter_set, scatter_onto})
SEARCHES = {reduce_argmax: reduce_max, reduce_argmin: reduce_min}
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
    {cast, copy, detach, where, concatenate, matmul, verify, pick, read_window, write_window}
)
# The memory of a complex array, with a last axis for the two parts, which native code can read.
as_pairs = Primitive(
    "pairs", lambda z: np.asarray(z, order="C")[..., None].view(np.finfo(z.dtype).dtype)
)


def _transform_parts(real: Any, imaginary: Any, axis: int, scale: float) -> tuple[Any, Any]:
    spectrum = np.fft.fft(from_parts(real, imaginary), axis=axis)
    return spectrum.real * scale, spectrum.imag * scale


transform_parts = Primitive("fft_of_parts", _transform_parts)
TRANSFORMS = frozenset({fourier.transform, fourier.from_real, fourier.to_real})
PARTS = frozenset({as_pairs, real_part, imaginary_part, from_parts, transform_parts, *TRANSFORMS})
_UNDERSTOOD = frozenset(
    {tanh_slope, *PARTS, *VIEWS, *INDEXED, *SEARCHES, *REDUCTIONS, *ROUTINES, *_OTHERS}
)


@functools.cache
def primitive_for(ufunc: np.ufunc) -> Primitive:
    return Primitive(ufunc.__name__, ufunc, family=ELEMENTWISE)


def ufunc_of(value: Value) -> np.ufunc | None:
    """The elementwise NumPy ufunc that made `value`, if one did."""
    function: Any = value.primitive and value.primitive.forward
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
        return any(arg.dtype.kind in "iu" for arg in value.args[1:])
    integer_power = ufunc_of(value) is np.power and value.dtype.kind == "i"
    checks = value.primitive is verify or value.primitive in _MAY_BE_SINGULAR
    return checks or integer_power or not is_understood(value)
