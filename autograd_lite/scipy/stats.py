"""`scipy.stats`, where the common distributions take Tensors, called or frozen.

The methods are `pdf`, `pmf`, `cdf`, `sf`, their logarithms, and if it is continuous `ppf` and
`isf`. The arguments broadcast, and the result is float64. Any other method is SciPy's own.

>>> float(ag.grad(lambda scale: expon(scale=scale).logsf(6.0))(2.0))
1.5
"""

import copy
import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats as _scipy

from ..core import tree
from ..namespaces import fall_through, holds_tensors
from ..ops.arguments import owned
from ..ops.elementwise import detach
from ..ops.matrices import possibly
from . import _multivariate
from ._extending import by_name, extends, real_double
from ._univariate import FORMULAS, Formulas

__getattr__, __dir__ = fall_through(__name__)

_UNREAD = ("seed", "maxpts", "abseps", "releps")  # by the methods that take Tensors
_SETTABLE = {"multivariate_normal": "mean", "dirichlet": "alpha"}  # once frozen; each comes first


class Distribution:
    """One of SciPy's distributions, with some `methods` that take Tensors.

    It holds only the name of SciPy's object, whose generator `jit` would compare on each call.
    """

    _name: str
    _methods: dict[str, Callable[..., Any]]

    def __init__(self, name: str, methods: dict[str, Callable[..., Any]]) -> None:
        vars(self).update(methods, _name=name, _methods=methods)

    def __call__(self, *args: Any, **kwargs: Any) -> "Frozen":
        if self._name == "multivariate_normal":  # SciPy factorises the covariance at once
            args = (*args[:1], *map(_own, args[1:2]), *args[2:])
            kwargs = {key: _own(x) if key == "cov" else x for key, x in kwargs.items()}
        return Frozen(self, args, kwargs)

    freeze = __call__

    def __getattr__(self, name: str) -> Any:
        return getattr(getattr(_scipy, self._name), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(getattr(_scipy, self._name), name, value)

    def __reduce__(self) -> str:
        return self._name


def _own(data: Any) -> Any:
    """A copy of any arrays in it, which later writes do not reach."""
    return tree.map_leaves(lambda x: x.copy() if hasattr(x, "copy") else x, data)


class Frozen:
    """A distribution with its parameters."""

    dist: Distribution
    args: tuple[Any, ...]
    kwds: dict[str, Any]

    def __init__(self, distribution: Distribution, args: Any, kwds: dict[str, Any]) -> None:
        vars(self)["dist"] = distribution
        self._hold(args, kwds)
        if (first := _SETTABLE.get(distribution._name)) and self._first() is not None:
            is_plain = not holds_tensors(self._first())  # SciPy's attribute is then this array
            setattr(self, first, np.asarray(self._first(), float) if is_plain else self._first())

    def _hold(self, args: Any, kwds: dict[str, Any]) -> None:
        # `jit` looks in `__wrapped__` for the arrays of its caller.
        vars(self).update(args=args, kwds=kwds, __wrapped__=(args, kwds))

    def _first(self) -> Any:
        return self.args[0] if self.args else self.kwds.get(_SETTABLE[self.dist._name])

    @functools.cached_property
    def _original(self) -> Any:
        original = getattr(_scipy, self.dist._name)(*self.args, **self.kwds)
        if hasattr(original, "kwds"):
            original.kwds = self.kwds  # which may be written to
        return original

    def __setattr__(self, name: str, value: Any) -> None:
        is_first = name == _SETTABLE.get(self.dist._name)
        if name == "args" or (is_first and self.args):
            self._hold((value, *self.args[1:]) if is_first else value, self.kwds)
        elif name == "kwds" or is_first:
            self._hold(self.args, self.kwds | {name: value} if is_first else value)
        elif name != "random_state" and hasattr(self._original, name):
            raise AttributeError(f"{name} of a frozen distribution cannot be set. Freeze another.")
        if "_original" in vars(self) or not (is_first or name in ("args", "kwds")):
            vars(self)["_original"] = copy.copy(self._original)  # a copy of self may share it
            setattr(self._original, name, value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "dist":
            raise AttributeError(name)
        if name == _SETTABLE.get(self.dist._name) and holds_tensors(self._first()):
            return self._first()
        if name not in self.dist._methods:
            return getattr(self._original, name)
        parameters = {key: value for key, value in self.kwds.items() if key not in _UNREAD}

        def method(*args: Any, **kwargs: Any) -> Any:
            (x,) = (*args, *kwargs.values())
            return self.dist._methods[name](x, *self.args, **parameters)

        return method


def _where(mask: Any, constant: Any, value: Any) -> Any:
    return np.where(mask, constant, value) if possibly(mask) else value


def _is_outside(formulas: Formulas, x: Any, shapes: list[Any]) -> Any:
    low, high = formulas.support(*shapes)
    return (x < low) | (x > high) | (x > np.floor(x)) if formulas.mass else (x < low) | (x > high)


def _log_density(formulas: Formulas, x: Any, shapes: list[Any]) -> Any:
    """Where it is -inf, its gradient is 0, so that such a part of a mixture does no harm."""
    value = formulas.log_density(x, *shapes)
    vanishes = value == -math.inf
    if formulas.support(*shapes)[0] > -math.inf:
        vanishes = vanishes | _is_outside(formulas, x, shapes)
    return _where(vanishes, -math.inf, value)


def _tail(formulas: Formulas, method: str, x: Any, shapes: list[Any]) -> Any:
    discrete = formulas.mass is not None
    x, (low, high) = np.floor(x) if discrete else x, formulas.support(*shapes)
    is_log, is_lower = method.startswith("log"), method.endswith("cdf")
    if formula := getattr(formulas, method):
        value = formula(x, *shapes)
    else:
        tail, opposite = (formulas.cdf, formulas.sf)[:: 1 if is_lower else -1]
        own = tail(x, *shapes)
        # The two have opposite slopes, which can be costly, so take only a value from the other.
        other = opposite(*map(detach, (x, *shapes))) - (own - detach(own))
        value = np.where(own > 0.5, np.log1p(-other), np.log(own))
    ends = ((-math.inf, 0.0) if is_log else (0.0, 1.0))[:: 1 if is_lower else -1]
    return _where(x < low if discrete else x <= low, ends[0], _where(x >= high, ends[1], value))


def _evaluate(
    name: str, method: str, x: Any, *shapes: Any, loc: Any = None, scale: Any = None
) -> Any:
    formulas = FORMULAS[name]
    x, parameters = real_double(x), list(map(real_double, shapes))
    loc, scale = (None if y is None else real_double(y) for y in (loc, scale))
    conditions = formulas.conditions(*parameters) + ([] if scale is None else [scale > 0])
    if method in ("ppf", "isf"):
        value, conditions = getattr(formulas, method)(x, *parameters), [*conditions, x >= 0, x <= 1]
        if parameters:  # which do not move the ends of the support
            at_zero, at_one = formulas.support(*parameters)[:: 1 if method == "ppf" else -1]
            value = _where(x == 0, at_zero, _where(x == 1, at_one, value))
        value = value if scale is None else value * scale
        value = value if loc is None else value + loc
    else:
        x = x if loc is None else x - loc
        x = x if scale is None else x / scale
        if method.endswith(("cdf", "sf")):
            value = _tail(formulas, method, x, parameters)
        elif method == "pmf" and formulas.mass:
            value = _where(_is_outside(formulas, x, parameters), 0.0, formulas.mass(x, *parameters))
        else:
            value = _log_density(formulas, x, parameters)
            value = value if scale is None else value - np.log(scale)
            value = value if method.startswith("log") else np.exp(value)
    # Bad parameters give NaN, as in SciPy. A product makes their gradient NaN too.
    invalid = ~functools.reduce(np.logical_and, conditions, np.True_)
    if possibly(invalid):
        return value * np.where(invalid, np.nan, 1.0)
    return owned(value.copy() if value is x else value)


def _scipys(name: str, method: str) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return getattr(getattr(_scipy, name), method)(*args, **kwargs)

    call.__signature__ = inspect.signature(getattr(getattr(_scipy, name), method))  # type: ignore[attr-defined]
    return call


def _univariate(name: str) -> Distribution:
    discrete = FORMULAS[name].mass is not None
    shapes = (getattr(_scipy, name).shapes or "").replace(",", " ").split()
    optional = ["loc"] if discrete else ["loc", "scale"]

    def extended(method: str) -> Callable[..., Any]:
        theirs = _scipys(name, method)
        required = [next(iter(inspect.signature(theirs).parameters)), *shapes]

        def call(*args: Any, **kwargs: Any) -> Any:
            if not holds_tensors((*args, *kwargs.values())):
                return theirs(*args, **kwargs)
            given = by_name(f"{name}.{method}", required + optional, args, kwargs)
            if given.keys() - optional != set(required):
                raise TypeError(f"{name}.{method} takes {required + optional}, not {[*given]}.")
            with np.errstate(all="ignore"):  # the formulas also run outside the support
                return _evaluate(name, method, *[given.pop(x) for x in required], **given)

        return call

    methods = ["cdf", "logcdf", "sf", "logsf"]
    methods += ["pmf", "logpmf"] if discrete else ["pdf", "logpdf", "ppf", "isf"]
    return Distribution(name, {method: extended(method) for method in methods})


def _of_vectors(name: str, logpdf: Callable[..., Any]) -> Distribution:
    pdf = functools.wraps(logpdf)(lambda **given: np.exp(logpdf(**given)))
    methods = {
        method: extends(_scipys(name, method), f"scipy.stats.{name}.{method}")(ours)
        for method, ours in (("logpdf", logpdf), ("pdf", pdf))
    }
    return Distribution(name, methods)


globals().update({name: _univariate(name) for name in FORMULAS})
multivariate_normal = _of_vectors("multivariate_normal", _multivariate.normal)
dirichlet = _of_vectors("dirichlet", _multivariate.dirichlet)
