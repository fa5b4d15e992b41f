"""How a special function becomes a primitive: SciPy's values, and our rules."""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy.special

from ...core import Primitive, Selected, Tensor, UnsupportedError, implements
from ...core.labels import labelled
from ..arguments import as_dtype, as_real
from ..families import ELEMENTWISE
from ..matrices import possibly
from ..powers import held

Formula = Callable[..., Any]

# SciPy's functions. With SCIPY_ARRAY_API set, it wraps some ufuncs in code that converts a Tensor.
special: Any = SimpleNamespace(**vars(scipy.special))
for _name, _function in vars(scipy.special).items():
    if isinstance(getattr(_function, "__wrapped__", None), np.ufunc):
        setattr(special, _name, _function.__wrapped__)


def ufunc(
    function: np.ufunc,
    *rules: Formula,
    native: Formula | None = None,
    single: bool = False,
    analytic: bool = False,
    root: int | None = None,
) -> Primitive:
    """`native` computes the same in float64, with no branch, from operations that `jit` emits.

    If `single`, it is accurate in float32 too.
    The rules hold for complex numbers too only if `analytic`. Where input number `root` is 0, the
    slope may be infinite, and the other inputs do not matter.
    """

    def on_floats(rule: Formula, g: Any, y: Any, *inputs: Any) -> Any:
        """In a narrow or unsigned integer, `a + 1` or `-a` would wrap around."""
        y = y if analytic else as_real(f"The rule of {name}", y)
        return rule(g, y, *[_as_float(x, y.dtype) for x in inputs])

    name = function.__name__
    rules = tuple([functools.partial(on_floats, rule) for rule in rules])

    def forward(*inputs: Any) -> Any:
        if native is None or not any(isinstance(x, Tensor) for x in inputs):
            return function(*inputs)
        ones = [np.ones((), x.dtype) if hasattr(x, "dtype") else x for x in inputs]
        dtype = function(*ones).dtype
        return _computed(native, inputs, dtype if single else np.float64, dtype, name)

    primitive = Primitive(name, forward, *rules, family=ELEMENTWISE, composite=native is not None)

    def call(*inputs: Any) -> Any:
        result = primitive(*inputs) if root is None else held(inputs[root], primitive(*inputs))
        return labelled(result, inputs)  # if one of them is a Series

    implements(function)(primitive.__call__ if function.nin == 1 and root is None else call)
    return primitive


def _as_float(x: Any, dtype: Any) -> Any:
    is_integer = hasattr(x, "dtype") and x.dtype.kind in "iub"
    return x.astype(np.finfo(dtype).dtype) if is_integer else x


def helper(name: str, formula: Formula, *rules: Formula, composite: bool = True) -> Primitive:
    """A function that rules need and that SciPy lacks. `formula` gets float64."""

    def forward(*inputs: Any, **params: Any) -> Any:
        dtype = np.result_type(*[getattr(x, "dtype", x) for x in inputs], 1.0)
        return _computed(formula, inputs, np.float64, dtype, name, **params)

    return Primitive(name, forward, *rules, family=ELEMENTWISE, composite=composite)


def _computed(
    formula: Formula, inputs: Any, working: Any, dtype: Any, name: str, **params: Any
) -> Any:
    inputs = [as_dtype(as_real(name, x), working) for x in inputs]
    with np.errstate(all="ignore"):  # each branch is computed everywhere
        return as_dtype(formula(*inputs, **params), dtype)


def unless_infinite(share: Any, x: Any) -> Any:
    """An open end of an interval, as in ndtr((inf - mean) / scale), does not move."""
    infinite = np.isinf(x)
    return Selected(share, ~infinite) if possibly(infinite) else share


def no_rule(name: str, parameter: str) -> Formula:
    """Without this, the derivative would pass for zero."""

    def refuse(*_: Any, **__: Any) -> Any:
        raise UnsupportedError(
            f"scipy.special.{name} has no derivative rule for {parameter}. Pass "
            f"{parameter}.detach(), or give it a rule with ag.primitive."
        )

    return refuse
