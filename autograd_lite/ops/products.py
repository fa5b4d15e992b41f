"""Products. The one primitive multiplies matrices, or stacks of them that broadcast."""

from typing import Any

import numpy as np

from ..core import Primitive, as_operand, implements

matmul = Primitive("matmul", np.matmul, lambda g, y, a, b: g @ b.mT, lambda g, y, a, b: a.mT @ g)


@implements(np.matmul)
def _matmul(a: Any, b: Any) -> Any:
    a, b = as_operand(a), as_operand(b)
    if a.ndim == 0 or b.ndim == 0 or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(
            f"matmul cannot multiply shapes {a.shape} and {b.shape}: the last axis of the first "
            "must be as long as the rows of the second. Transpose one, or use * for a scalar."
        )
    if a.ndim > 1 and b.ndim > 1:
        return matmul(a, b)
    product = matmul(a if a.ndim > 1 else a.reshape(1, a.size), b if b.ndim > 1 else b[:, None])
    *stack, rows, columns = product.shape
    return product.reshape((*stack, *[rows][: a.ndim - 1], *[columns][: b.ndim - 1])).copy()
