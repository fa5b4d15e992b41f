"""Checks on values, and functions whose results have no derivative."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import Primitive, Tensor, implements
from ..core.modes import Mode, current_mode, in_mode
from ..core.operands import blank, holds
from ..core.tree import map_leaves
from .arguments import as_mask
from .families import ELEMENTWISE


def _verify(condition: Any, *values: Any, message: str) -> Any:
    if not holds(np.asarray(condition)):
        condition, *arrays = np.broadcast_arrays(condition, *values)
        first = np.argmin(condition)
        raise ValueError(message.format(*[a.flat[first] for a in arrays]) if values else message)
    return condition


verify = Primitive("check", _verify, family=ELEMENTWISE)


def check(condition: Any, message: str, *values: Any) -> None:
    """Raise ValueError(message) unless all of `condition` holds. Unlike `if`, this compiles.

    Each `{}` in the message takes the element of one of `values` where it first fails.

    >>> x = ag.tensor([1.0, -2.0])
    >>> ag.check(x > 0, "x must be positive, not {}", x)
    Traceback (most recent call last):
    ValueError: x must be positive, not -2.0
    """
    verify(as_mask(condition), *values, message=message)


def across_samples(value: Any, combine: Callable[[Any], Any]) -> Any:
    """One value for all the samples of each `vmap` under way, by `combine(values of samples)`."""
    observers: Any = current_mode().observers
    for depth, observer in reversed(list(enumerate(observers))):
        if observer.has_samples and observer.varies(value):
            with in_mode(Mode(False, observers[:depth])):
                value = combine(observer.twin(value))
    return value


def holds_anywhere(flags: Any) -> bool:
    return bool(across_samples(flags.any() if flags.ndim else flags, np.any))


def _run_on(convert: Callable[[Tensor], Any], *functions: Any) -> None:
    """Let NumPy's own `functions` run, on each Tensor converted to an ndarray."""

    def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = map_leaves(
            lambda x: convert(x) if isinstance(x, Tensor) else x, (args, kwargs)
        )
        return function(*args, **kwargs)

    for function in functions:
        implements(function)(functools.partial(call, function))


_run_on(
    blank,
    *(np.shape, np.ndim, np.size, np.result_type),
    *(np.isrealobj, np.iscomplexobj),
    *(np.diag_indices_from, np.tril_indices_from, np.triu_indices_from),
)
_run_on(
    lambda tensor: tensor._read("A function with a plain result").copy(),
    *(np.nonzero, np.flatnonzero, np.argwhere, np.digitize, np.isin, np.lexsort),
    *(np.allclose, np.array_equal, np.array_equiv, np.array2string, np.array_str, np.array_repr),
)
