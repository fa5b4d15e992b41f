"""The last net: whatever else made a rehearsal differ from the real run shows in its results."""

from typing import Any

import numpy as np

from ...core import Tensor, tree
from ..guards.guards import same
from ..tracing.effects import BY_VALUE
from ..tracing.floating import nearly_equal
from ..tracing.stand_in import real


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
    return nearly_equal(wanted, got)
