"""How one of SciPy's functions comes to take Tensors."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..advice import DO_WITHOUT
from ..core import Tensor, is_grad_enabled, tree
from ..core.dispatch import NO_RULE, Function
from ..namespaces import holds_tensors
from ..ops.arguments import as_float
from ..ops.values import check


class NoRule(Exception):
    """Raised for an argument that we do not support. Takes the problem, and the advice if any."""


def extends(
    original: Callable[..., Any], name: str = "", reached: Callable[[Any], Any] | None = None
) -> Callable[[Function], Function]:
    """Run the decorated function if an argument holds a Tensor, and else SciPy's `original`.

    Ours lists the parameters that it supports, under SciPy's names. If another is given, SciPy
    runs, unless that would drop a gradient. `overwrite_*` only permits, so it needs no support.
    `reached(arguments)` lists the Tensors that count, if those are not just the arguments.
    """
    signature = inspect.signature(original)
    name = name or f"{original.__module__.split('._')[0]}.{original.__name__}"
    parameters = signature.parameters.values()
    positional = [x.name for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD]
    defaults = {x.name: x.default for x in parameters if x.default is not x.empty}

    def decorate(ours: Any) -> Any:
        ours_takes = inspect.signature(ours).parameters
        supported = frozenset(ours_takes)
        takes_any = any(x.kind is x.VAR_KEYWORD for x in ours_takes.values())

        @functools.wraps(ours)
        def call(*args: Any, **kwargs: Any) -> Any:
            found: Any = (reached or holds_tensors)((*args, *kwargs.values()))
            if not found:
                return original(*args, **kwargs)
            named, unnamed = (args, ()) if positional else ((), args)  # as for block_diag(*arrs)
            given = _beyond_defaults(by_name(name, positional, named, kwargs), defaults)
            try:
                refuse_any(**{key: True for key in given if not takes_any and key not in supported})
                return ours(*unnamed, **given)
            except NoRule as error:
                problem, instead = (*error.args, "")[:2]
            for tensor in found if reached else ():
                tensor._export(f"{name} {problem}", instead)
            args, kwargs = tree.map_leaves(
                lambda x: x._export(f"{name} {problem}", instead) if isinstance(x, Tensor) else x,
                (args, kwargs),
            )
            return original(*args, **kwargs)

        call.__signature__ = signature  # type: ignore[attr-defined]
        return call

    return decorate


def on_values(original: Callable[..., Any]) -> Callable[..., Any]:
    """For a function with no rule that would mistake a Tensor for something else."""

    def refuse(*args: Any, **kwargs: Any) -> Any:
        raise NoRule(NO_RULE)

    return functools.wraps(original)(extends(original)(refuse))


def by_name(name: str, positional: Sequence[str], args: Any, kwargs: Any) -> dict[str, Any]:
    """Unlike `Signature.bind`, this leaves `jit` nothing to check on each call."""
    if len(args) > len(positional) or not kwargs.keys().isdisjoint(positional[: len(args)]):
        raise TypeError(f"{name} takes {', '.join(positional)} by position, each at most once.")
    return dict(zip(positional, args, strict=False), **kwargs)


def _beyond_defaults(given: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    def is_default(value: Any, default: Any) -> bool:
        return value is default or (type(value) in (bool, int, float, str) and value == default)

    return {
        key: value
        for key, value in given.items()
        if not key.startswith("overwrite_") and not is_default(value, defaults.get(key, ...))
    }


def refuse_any(**arguments: Any) -> None:
    given = [key for key, value in arguments.items() if value is not None and value is not False]
    if given:
        raise NoRule(f"with {'=, '.join(given)}=", DO_WITHOUT)


def real(x: Any) -> Any:
    x = as_float(x)
    if x.dtype.kind != "f":
        raise NoRule("of complex numbers", "Pass the real and imaginary parts as real numbers.")
    return x


def real_double(x: Any) -> Any:
    """Much of SciPy computes in float64, whatever it is given."""
    x = real(x)
    return x if x.dtype == np.float64 else x.astype(np.float64)


def is_differentiated(*operands: Any) -> bool:
    """In a rule: whether its own derivative may be asked for."""
    return is_grad_enabled() and any(isinstance(x, Tensor) and x.requires_grad for x in operands)


def require_finite(wanted: bool, *arrays: Any) -> None:
    for array in arrays if wanted else ():
        check(np.isfinite(array), "array must not contain infs or NaNs")
