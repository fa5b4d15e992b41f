"""Products with a constant sparse matrix of SciPy's, which is never made dense."""

import math
from typing import Any

import numpy as np

from ..core import Family, Primitive, Selected, as_operand, masks
from ..core.cotangents import cleared
from .arguments import owned
from .families import Batch


def _forward(x: Any, data: Any, indices: Any, starts: Any, rows: int, by_rows: bool) -> Any:
    from scipy import sparse

    kind = sparse.csr_array if by_rows else sparse.csc_array
    return kind((data, indices, starts), shape=(rows, len(x))) @ x


def _rule(g: Any, y: Any, x: Any, data: Any, *structure: Any, rows: int, by_rows: bool) -> Any:
    """The same three arrays, read the other way, are the transpose."""
    return sparse_product(g, data, *structure, rows=len(x), by_rows=not by_rows)


def _batch(primitive: Primitive, args: Any, size: int, **params: Any) -> Any:
    x, *matrix = args
    if any(type(part) is Batch for part in matrix):
        return None
    return _along_rows(x.values, lambda columns: primitive(columns, *matrix, **params))


def _masks(rules: Any, g: Selected, y: Any, inputs: Any, wanted: Any, params: Any) -> Any:
    """A row that nothing selected may hold NaN, and a row of x may feed only such rows."""
    if g.reach is None:
        return rules(cleared(g), y, inputs, wanted, params)
    x, data, *structure = inputs
    reach, finite = masks.spread(g.reach, y.shape).astype(np.float32), np.isfinite(data)

    def pulled(cotangent: Any, entries: Any) -> Any:
        return _rule(cotangent, y, x, entries, *structure, **params)

    share = pulled(cleared(g), np.where(finite, data, 0))
    if type(finite) is not np.ndarray or not finite.all():
        share = np.where(pulled(reach, (~finite).astype(np.float32)) > 0, np.nan, share)
    used = pulled(reach, np.ones(data.shape, np.float32)) > 0
    return [masks.restricted(share, used, zeroed=True), None, None, None]


# The matrix comes as its three arrays, so a graph keeps the values that it saw. x is 2-D.
sparse_product: Primitive = Primitive(
    "sparse_product", _forward, _rule, family=Family(_batch, _masks)
)


def _along_rows(x: Any, multiply: Any) -> Any:
    """Multiply each matrix of a stack, by putting them side by side."""
    if x.ndim == 2:
        return multiply(x)
    columns = np.moveaxis(x, -2, 0)
    product = multiply(columns.reshape(len(columns), math.prod(columns.shape[1:])))
    return np.moveaxis(product.reshape(len(product), *columns.shape[1:]), 0, -2)


def _times(matrix: Any, x: Any) -> Any:
    if matrix.ndim == 1:
        return _times(matrix.reshape(1, -1), x).squeeze(-min(x.ndim, 2))
    matrix = matrix if matrix.format in ("csr", "csc") else matrix.tocsr()
    parts = matrix.data, matrix.indices, matrix.indptr
    params = {"rows": matrix.shape[0], "by_rows": matrix.format == "csr"}
    if x.ndim == 1:
        return sparse_product(x[:, None], *parts, **params).reshape(matrix.shape[0])
    return _along_rows(x, lambda columns: sparse_product(columns, *parts, **params))


def _require_fit(a: Any, b: Any) -> None:
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(
            f"matmul cannot multiply shapes {a.shape} and {b.shape}: the last axis of the first "
            "must be as long as a column of the second."
        )


def sparse_times_dense(matrix: Any, x: Any) -> Any:
    x = as_operand(x)
    _require_fit(matrix, x)
    return owned(_times(matrix, x))


def dense_times_sparse(x: Any, matrix: Any) -> Any:
    _require_fit(x, matrix)
    product = _times(matrix.T, x.mT if x.ndim > 1 else x)
    return owned(product.mT if x.ndim > 1 and matrix.ndim > 1 else product)
