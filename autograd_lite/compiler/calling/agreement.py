"""The last net: whatever else made a rehearsal differ from the real run shows in its results."""

from typing import Any

import numpy as np

from ...core import Tensor, tree
from ..guards.guards import same
from ..tracing.effects import BY_VALUE
from ..tracing.stand_in import real

_AGREEMENT = 1e-3  # the two runs may round differently, since NumPy itself runs only in the first


def agree(expected: Any, rehearsed: Any) -> bool:
    """The same nesting, types, shapes and dtypes, and nearly the same values."""
    (wanted, structure), (got, other_structure) = tree.flatten(expected), tree.flatten(rehearsed)
    return structure == other_structure and all(map(_agree_on_leaf, wanted, map(real, got)))


def _agree_on_leaf(wanted: Any, got: Any) -> bool:
    if wanted is got or isinstance(wanted, Tensor) != isinstance(got, Tensor):
        return wanted is got
    wanted, got = (x._array if isinstance(x, Tensor) else x for x in (wanted, got))
    if type(wanted) is type(got) is float:
        wanted, got = np.float64(wanted), np.float64(got)
    if not all(isinstance(x, np.ndarray | np.generic) for x in (wanted, got)):
        return not isinstance(wanted, BY_VALUE) or same(got, wanted)
    if (wanted.shape, wanted.dtype) != (got.shape, got.dtype):
        return False
    if wanted.dtype.kind not in "fc" or np.array_equal(wanted, got):
        return bool(np.array_equal(wanted, got))
    with np.errstate(all="ignore"):
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        tolerance = max(_AGREEMENT, 16 * np.finfo(wanted.dtype).eps) * float(scale)
        return bool(np.allclose(got, wanted, rtol=0, atol=tolerance, equal_nan=True))
