"""NumPy's protocols, which lead to a table from its functions to ours. `ops` fills it."""

import functools
import inspect
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

import numpy as np

from . import tree

Function = TypeVar("Function", bound=Callable[..., Any])

IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {}
# Functions of which ours lacks some parameters. A call may still pass those, at NumPy's defaults.
COVERED: set[Any] = set()
_signature = functools.cache(inspect.signature)
_NOT_GIVEN = id(_signature(np.sum).parameters["keepdims"].default)  # NumPy's "no value"
_DEFAULTS = {"where": True, "casting": "same_kind", "order": "K", "dtype": None, "subok": True}
# Parts of the message for a call that would drop a gradient.
NO_RULE, INTO_AN_NDARRAY, CONVERSION = "has no derivative rule", "into an ndarray", "Conversion"


class UnsupportedError(TypeError):
    """A call that works on ndarrays would lose a gradient on Tensors, or give another result.

    >>> ag.grad(np.i0)(1.0)  # doctest: +IGNORE_EXCEPTION_DETAIL
    Traceback (most recent call last):
    UnsupportedError: np.i0 has no derivative rule
    """

    def __init__(self, message: str) -> None:
        super().__init__(message)
        Hooks.refusing(message)


class UnsupportedOptionError(ValueError):
    """An argument has a value for which there is no rule. Takes the function and the problem."""

    def __str__(self) -> str:
        return "np.{} is not supported {}".format(*self.args)


class Hooks:
    """What the core asks of the layers above it, which fill these in."""

    explain: Callable[[str, str, tuple[int, ...]], str]  # words an UnsupportedError (`advice.py`)
    refusing: Callable[[str], None]  # is told of each one (`transforms/catching.py`)
    before_branch: Callable[[FrameType | None], None]  # raises if that code must not branch
    load_rules: Callable[[np.ufunc], None]  # of a ufunc from another library, if there are any
    should_defer: Callable[[], bool]  # whether a conversion is a left operand's, as in `A @ t`


def implements(*numpy_functions: Any) -> Callable[[Function], Function]:
    """Make the decorated function run when one of `numpy_functions` meets a Tensor."""

    def register(function: Function) -> Function:
        IMPLEMENTATIONS.update(dict.fromkeys(numpy_functions, function))
        return function

    return register


def is_option(value: Any, option: Any) -> bool:
    """`value == option`, safe for a `value` that may be an array."""
    return value is option or (isinstance(value, str) and value == option)


def _operand_dtypes(ufunc: np.ufunc, args: Any, dtype: Any) -> tuple[np.dtype[Any], ...]:
    """`dtype=` names the result's dtype. NumPy picks those of the operands to suit it."""
    given = [getattr(x, "dtype", None) or np.asarray(x).dtype for x in args]
    given = [
        type(x) if type(x) in (int, float, complex) else own
        for x, own in zip(args, given, strict=True)
    ]
    signature = (None,) * ufunc.nin + (np.dtype(dtype),) * ufunc.nout
    return ufunc.resolve_dtypes((*given, *[None] * ufunc.nout), signature=signature)[: ufunc.nin]


def _into(out: Any, result: Any, where: Any = True) -> Any:
    """What `out=` and `where=` ask for."""
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise TypeError(f"A result of {result.dtype} does not fit out= of {out.dtype}.")
    out[...] = result if where is True else np.where(where, result, out)
    return out


def _misfit(ours: Any, args: Any, kwargs: dict[str, Any]) -> str | None:
    """What keeps our version of a function from taking these arguments, if anything."""
    try:
        _signature(ours).bind(*args, **kwargs)
    except TypeError as error:
        return f"is not supported with these arguments ({error})"
    return None


def _beyond_defaults(function: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """By name, the arguments that differ from NumPy's defaults."""
    signature = _signature(function)
    given = signature.bind(*args, **kwargs).arguments
    given = {k: v for k, v in given.items() if not is_option(v, signature.parameters[k].default)}
    extra = given.pop("kwargs", {})
    return given | extra  # type: ignore[no-any-return]


class Dispatching:
    """The part of `Tensor` to which NumPy hands its calls."""

    __slots__ = ()

    def _export(self, how: str, instead: str = "") -> np.ndarray[Any, Any]:
        """The values, for code that cannot differentiate. Raises if a gradient would be lost."""
        raise NotImplementedError

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if ufunc not in IMPLEMENTATIONS:
            Hooks.load_rules(ufunc)
        if kwargs:
            kwargs = {k: v for k, v in kwargs.items() if not is_option(v, _DEFAULTS.get(k, ...))}
        elif method == "__call__" and ufunc in IMPLEMENTATIONS:
            return IMPLEMENTATIONS[ufunc](*args)
        if len(kwargs.get("out", ())) == 1 and isinstance(kwargs["out"][0], Dispatching):
            (out,) = kwargs.pop("out")
            where = kwargs.pop("where", True) if method == "__call__" else True
            with np.errstate(all=None if where is True else "ignore"):
                return _into(out, getattr(ufunc, method)(*args, **kwargs), where)
        if method == "at" and not isinstance(args[0], Dispatching):  # np.add.at(array, i, t)
            return self._run_in_numpy(ufunc.at, INTO_AN_NDARRAY, args, kwargs)
        if method == "at" and ufunc.at not in IMPLEMENTATIONS:
            # NumPy's own `at` is no fallback: it would write even to a read-only array.
            raise UnsupportedError(
                f"np.{ufunc.__name__}.at has no rule. Write `t[i] = np.{ufunc.__name__}(t[i], v)`."
            )
        if method != "__call__":  # such as np.add.reduce
            return self.__array_function__(getattr(ufunc, method), (), args, kwargs)
        if ufunc in IMPLEMENTATIONS and kwargs.keys() <= {"dtype", "axis", "keepdims"}:
            if "dtype" in kwargs:
                dtypes = _operand_dtypes(ufunc, args, kwargs.pop("dtype"))
                args = tuple(map(IMPLEMENTATIONS[np.astype], args, dtypes))
            return self.__array_function__(ufunc, (), args, kwargs)
        if "out" in kwargs:
            problem = f"with out=, as in `array += t`, {INTO_AN_NDARRAY}"
            return self._run_in_numpy(ufunc, problem, args, kwargs)
        problem = f"with {'=, '.join(kwargs)}=" if kwargs else NO_RULE
        return self._run_in_numpy(ufunc, problem, args, kwargs)

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if kwargs and _NOT_GIVEN in map(id, kwargs.values()):
            kwargs = {name: value for name, value in kwargs.items() if id(value) != _NOT_GIVEN}
        if kwargs and isinstance(kwargs.get("out"), Dispatching):
            out = kwargs.pop("out")
            return _into(out, function(*args, **kwargs))
        try:
            return IMPLEMENTATIONS[function](*args, **kwargs)
        except UnsupportedOptionError as error:
            problem = error.args[1]
        except (KeyError, TypeError):
            ours = IMPLEMENTATIONS.get(function)
            problem = NO_RULE if ours is None else _misfit(ours, args, kwargs)
            if problem is None:
                raise
            if function in COVERED:
                given = _beyond_defaults(function, args, kwargs)
                if _misfit(ours, (), given) is None:
                    return self.__array_function__(function, (), (), given)
                unknown = [name for name in given if name not in _signature(ours).parameters]
                problem = f"with {'=, '.join(unknown)}="
        return self._run_in_numpy(function, problem, args, kwargs)

    def _run_in_numpy(self, function: Any, problem: str, args: Any, kwargs: Any) -> Any:
        """Without a rule, a function is still fine on tensors that are not being differentiated."""
        owner = getattr(function, "__self__", None)
        prefix = f"np.{owner.__name__}" if isinstance(owner, np.ufunc) else None
        prefix = prefix or ("np" if getattr(np, function.__name__, None) is function else None)
        prefix = prefix or (getattr(function, "__module__", None) or "").replace("numpy", "np")
        how = f"{prefix}.{function.__name__} {problem}".lstrip(".")
        args, kwargs = tree.map_leaves(
            lambda leaf: leaf._export(how) if isinstance(leaf, Dispatching) else leaf,
            (args, kwargs),
        )
        return function(*args, **kwargs)
