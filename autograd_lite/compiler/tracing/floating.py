"""NumPy's floating-point warnings: which operations can give one, and for what operands."""

import cmath
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy._core import _ufunc_config

from ...ops.elementwise import cast
from ...ops.products import matmul
from ...ops.reductions import reduce_prod, reduce_sum
from ...ops.scans import running_product, running_sum
from ..program.errors import DIVIDE, INVALID
from ..program.operations import Value
from .numbers import Number
from .stand_in import StandIn

# A new object whenever the settings are changed, and far quicker to get than np.geterr().
current_settings: Callable[[], object] = vars(_ufunc_config)["_extobj_contextvar"].get

Apply = Callable[..., Any]
"""`apply(ufunc, *operands)`, on arrays now or on the values of a program."""
Condition = Callable[..., Any]
"""`condition(apply, result, *operands)` is true wherever NumPy does not warn."""


def _nonzero_divisor(apply: Apply, _: Any, *operands: Any) -> Any:
    return apply(np.not_equal, operands[-1], 0)


def _never(comparison: np.ufunc, bound: float) -> Condition:
    """Put this way round, it lets a missing value pass."""
    return lambda apply, _, x: apply(np.logical_not, apply(comparison, x, bound))


def _nothing_new(errors: int, apply: Apply, result: Any, *operands: Any) -> Any:
    """The result is infinite, or NaN, only where an operand was."""
    either, both = (functools.partial(apply, x) for x in (np.logical_or, np.logical_and))
    parts = []
    for test in [test for error, test in _SIGNS.items() if error & errors]:
        is_absent = apply(np.logical_not, apply(test, result))
        parts.append(functools.reduce(either, [apply(test, x) for x in operands], is_absent))
    return functools.reduce(both, parts)


def _fits(apply: Apply, result: Any, number: Any) -> Any:
    """NumPy casts to a short integer by way of an int32."""
    limits = np.iinfo(result.dtype if result.dtype.itemsize >= 4 else np.int32)
    above = apply(np.greater, number, np.float64(limits.min - 1))
    return apply(np.logical_and, above, apply(np.less, number, np.float64(limits.max + 1)))


def _does_not_wrap(ufunc: np.ufunc, apply: Apply, result: Any, *operands: Any) -> Any:
    """An integer that wraps round lands far from the same result in floats."""
    unwrapped = apply(ufunc, *[apply(np.multiply, x, np.float64(1)) for x in operands])
    distance = apply(np.absolute, apply(np.subtract, unwrapped, result))
    return apply(np.less, distance, 2.0 ** (8 * result.dtype.itemsize - 1))


_SIGNS = {DIVIDE: np.isinf, INVALID: np.isnan}
_DIVIDING = (np.divide, np.reciprocal, np.floor_divide, np.remainder, np.fmod)
_WRAPPING = (np.add, np.subtract, np.multiply, np.negative, np.absolute)
_DOMAINS: dict[object, Condition | None] = {  # each with a quicker test, if there is one
    **dict.fromkeys(_DIVIDING, _nonzero_divisor),
    **dict.fromkeys((np.log, np.log2, np.log10), _never(np.less_equal, 0)),
    **dict.fromkeys((np.power, np.float_power, np.arcsin, np.arccos, np.arccosh, np.arctanh)),
    np.log1p: _never(np.less_equal, -1),
    np.sqrt: _never(np.less, 0),
}
EXPONENTIAL = frozenset({np.exp, np.exp2, np.expm1, np.sinh, np.cosh})
ARITHMETIC = frozenset(
    [np.add, np.subtract, np.multiply, np.square, np.divide, np.reciprocal, np.power]
    + [x.forward for x in (cast, matmul, reduce_sum, reduce_prod, running_sum, running_product)]
)


def forward_of(value: Value) -> Any:
    return value.primitive and value.primitive.forward


def may_overflow(value: Value) -> bool:
    if value.dtype.kind not in "fc" or value.primitive is None:
        return False
    if value.primitive is cast:
        return not np.can_cast(value.args[0].dtype, value.dtype)
    forward = value.primitive.forward
    return value.primitive.composite or forward in ARITHMETIC or forward in EXPONENTIAL


def condition_of(value: Value, args: Sequence[Any], heeded: int) -> Condition | None:
    """For an operation that has `heeded` errors besides the overflow of a float."""
    forward, kind, errors = forward_of(value), value.dtype.kind, heeded & (DIVIDE | INVALID)
    if kind in "iu" and forward in _WRAPPING:
        return functools.partial(_does_not_wrap, forward) if _are_numpy_scalars(args) else None
    if kind in "iu" and value.primitive is cast:
        return _fits if value.args[0].dtype.kind == "f" and errors & INVALID else None
    if not errors or forward not in _DOMAINS or _is_safe_by_its_constant(value):
        return None
    if kind in "iu":
        return _nonzero_divisor if forward in _DIVIDING and errors & DIVIDE else None
    quicker = _DOMAINS[forward] if kind == "f" and errors == DIVIDE | INVALID else None
    return quicker or functools.partial(_nothing_new, errors)


def _are_numpy_scalars(args: Sequence[Any]) -> bool:
    """Arrays and Tensors wrap round in silence, and Python's own integers never do."""
    are_scalars = all(
        isinstance(x, int | np.integer) or (type(x) in (StandIn, Number) and x._is_scalar)
        for x in args
    )
    return are_scalars and not all(type(x) in (Number, int) for x in args)


def _is_safe_by_its_constant(value: Value) -> bool:
    """As `x / 3` and `x**2` are, which can only overflow."""
    last = value.args[-1].data
    if last is None or forward_of(value) is not np.power:
        return last is not None and forward_of(value) in _DIVIDING
    return np.size(last) == 1 and last in range(64)


def is_finite(array: np.ndarray[Any, Any]) -> bool:
    return holds(np.isfinite(array)) if array.ndim else cmath.isfinite(array.item())


def holds(condition: Any) -> bool:
    """`condition.all()`, which takes three times as long on a small array."""
    return bool(np.count_nonzero(condition) == condition.size)


def warnings_repeat() -> bool:
    """Whether Python would show a RuntimeWarning again, which by default it does not."""
    for action, message, category, module, _ in warnings.filters:
        if issubclass(RuntimeWarning, category):
            if action in ("always", "all"):
                return True
            if message is None and module is None:
                break
    return False


def nearly_equal(wanted: Any, got: Any) -> bool:
    """Two runs may round differently, since NumPy itself runs only in the real one."""
    if wanted.dtype.kind not in "fc" or np.array_equal(wanted, got):
        return bool(np.array_equal(wanted, got))
    with np.errstate(all="ignore"):
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        tolerance = max(1e-3, 16 * np.finfo(wanted.dtype).eps) * float(scale)
        return bool(np.allclose(got, wanted, rtol=0, atol=tolerance, equal_nan=True))
