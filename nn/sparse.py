"""A batch of sparse rows as three plain arrays, which a compiled step can take."""

from dataclasses import dataclass
from typing import Any, NoReturn, Self

import numpy as np

import autograd_lite as ag

_MOST_TERMS = 2**24  # of a product that is spelled out for the compiler


def is_sparse(data: Any) -> bool:
    return isinstance(data, SparseRows) or type(data).__module__.startswith("scipy.sparse")


@dataclass(eq=False, repr=False)
class SparseRows:
    """What `forward` gets for a SciPy sparse matrix. `Linear` takes it, and so does `x @ weight`.

    Entry i is `values[i]`, at `rows[i]` and `columns[i]`. Some are zeros that fill up the
    arrays, or that complete a `run`: so many entries on end, which share their row.

    >>> x = nn.SparseRows(np.array([0, 1]), np.array([2, 0]), np.array([5.0, 7.0]), (2, 3))
    >>> x @ ag.tensor([[1.0], [10.0], [100.0]])
    tensor([[500.],
            [  7.]])
    """

    rows: Any
    columns: Any
    values: Any
    shape: tuple[int, int]
    run: int = 1

    @classmethod
    def of(cls, matrix: Any, dtype: Any, capacity: int = 0, run: int = 1) -> Self:
        """`capacity` is the least length of the arrays."""
        matrix = matrix.tocsr()
        counts = np.diff(matrix.indptr).astype(np.intp)
        filled = counts + -counts % run
        length = max(capacity + -capacity % run, filled.sum())
        rows, columns, values = (np.zeros(length, kind) for kind in (np.intp, np.intp, dtype))
        rows[: filled.sum()] = np.repeat(np.arange(len(counts)), filled)
        shifts = np.cumsum(filled) - filled - matrix.indptr[:-1]
        places = np.arange(matrix.nnz) + np.repeat(shifts, counts)
        columns[places], values[places] = matrix.indices[: matrix.nnz], matrix.data[: matrix.nnz]
        return cls(rows, columns, values, (int(matrix.shape[0]), int(matrix.shape[1])), run)

    def __len__(self) -> int:
        return self.shape[0]

    def __matmul__(self, matrix: Any) -> Any:
        matrix = ag.astensor(matrix)
        if matrix.ndim not in (1, 2) or len(matrix) != self.shape[1]:
            raise ValueError(f"Sparse rows of shape {self.shape} cannot multiply {matrix.shape}.")
        if matrix.ndim == 1:
            return (self @ matrix[:, None])[:, 0]
        values = self.values.astype(np.result_type(self.values.dtype, matrix.dtype))
        if not ag.is_observed() or len(values) * matrix.shape[1] > _MOST_TERMS:
            return _product(matrix, values, self.rows, self.columns, length=len(self))
        totals = ag.tensor(np.zeros((len(self), matrix.shape[1]), values.dtype))
        terms = matrix[self.columns.reshape(-1, self.run)] * values.reshape(-1, self.run, 1)
        return totals.at[self.rows[:: self.run]].add(terms.sum(1))

    def toarray(self) -> Any:
        """The rows as a dense Tensor."""
        zeros = ag.tensor(np.zeros(self.shape, self.values.dtype))
        return zeros.at[self.rows, self.columns].add(self.values)

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            "Sparse rows go into nn.Linear, or into x @ weight. For anything else use x.toarray()."
        )


def _multiplied(matrix: Any, values: Any, rows: Any, columns: Any, length: int) -> Any:
    from scipy.sparse import coo_array  # type: ignore[import-untyped, unused-ignore]

    return coo_array((values, (rows, columns)), (length, len(matrix))) @ matrix


_product: ag.Primitive = ag.Primitive(
    "sparse_product",
    _multiplied,
    lambda g, y, matrix, values, rows, columns, length: _product(
        g, values, columns, rows, length=len(matrix)
    ),
    lambda g, y, matrix, values, rows, columns, length: (g[rows] * matrix[columns]).sum(-1),
)
