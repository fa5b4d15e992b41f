"""Arrays cross between the engine and the user's code without either changing the other's."""

from sys import getrefcount
from typing import Any

import numpy as np


def take(box: list[Any]) -> Any:
    """Pop the last item of `box`. An array is copied unless nothing else can reach its memory."""
    if type(box[-1]) is not np.ndarray:
        return box.pop()
    # A count of two is the one holder and the argument of getrefcount.
    alone = getrefcount(box[-1]) == 2
    array = box.pop()
    if array.base is None:
        alone = alone and array.flags.writeable
    else:
        alone = (
            alone
            and getrefcount(array.base) == 2
            and type(array.base) is np.ndarray
            and array.base.base is None
            and array.base.nbytes == array.nbytes
            and array.flags.writeable
            and array.flags.forc
        )
    return array if alone else array.copy()


def lend(values: Any) -> list[Any]:
    """`values`, with each array as a read-only view."""
    lent = []
    for value in values:
        if type(value) is np.ndarray:
            value = value.view()
            value.setflags(False)  # type: ignore[call-arg]
        lent.append(value)
    return lent
