"""What makes a Tensor look like an ndarray: operators, methods and NumPy's dispatch protocols.

All of it leads to one table from NumPy's functions to ours, which `ops` fills.
"""

import functools
import inspect
import operator
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from . import tree

Function = TypeVar("Function", bound=Callable[..., Any])
Method = Callable[..., Any]

IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {}
COVERED: set[Any] = set()  # those that take NumPy's other parameters at their defaults
_signature = functools.cache(inspect.signature)
_NOT_GIVEN = id(_signature(np.sum).parameters["keepdims"].default)
_DEFAULTS = {"where": True, "casting": "same_kind", "order": "K", "dtype": None, "subok": True}


class UnsupportedError(TypeError):
    """A call would lose a gradient, because there is no rule for it."""


class UnsupportedOptionError(ValueError):
    """An argument has a value for which there is no rule. Takes the function and the problem."""

    def __str__(self) -> str:
        return "np.{} is not supported {}".format(*self.args)


def implements(*numpy_functions: Any) -> Callable[[Function], Function]:
    """Make the decorated function run when one of `numpy_functions` meets a Tensor."""

    def register(function: Function) -> Function:
        IMPLEMENTATIONS.update(dict.fromkeys(numpy_functions, function))
        return function

    return register


def is_option(value: Any, option: Any) -> bool:
    """`value == option`, safe for a `value` that may be an array."""
    return value is option or (isinstance(value, str) and value == option)


def _attribute(name: str) -> Any:
    return property(operator.attrgetter(f"_data.{name}"), doc=f"As `ndarray.{name}`.")


def _method(function: Any) -> Method:
    def method(self: "ArrayInterface", *args: Any, **kwargs: Any) -> Any:
        return self.__array_function__(function, (), (self, *args), kwargs)

    method.__doc__ = f"As `np.{function.__name__}`, with this tensor first."
    return method


def _operator(ufunc: Any) -> Method:
    return lambda self, other: IMPLEMENTATIONS[ufunc](self, other)


def _equality(ufunc: Any) -> Method:
    def compare(self: "ArrayInterface", other: Any) -> Any:
        if other is None or isinstance(other, str):
            return NotImplemented
        return IMPLEMENTATIONS[ufunc](self, other)

    return compare


def _operators(ufunc: Any) -> tuple[Method, Method, Method]:
    """`a + b`, `b + a` and `a += b`."""
    return (
        _operator(ufunc),
        lambda self, other: IMPLEMENTATIONS[ufunc](other, self),
        lambda self, other: self._update(ufunc, other),
    )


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


class ArrayInterface:
    """The part of `Tensor` that follows ndarray."""

    __slots__ = ("_data",)
    _data: np.ndarray[Any, Any]
    __pandas_priority__ = 5000  # so that `series * tensor` comes to us

    def _export(self, how: str) -> np.ndarray[Any, Any]:
        """The values, for code that cannot differentiate. Raises if a gradient would be lost."""
        raise NotImplementedError

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if kwargs:
            kwargs = {k: v for k, v in kwargs.items() if not is_option(v, _DEFAULTS.get(k, ...))}
        elif method == "__call__" and ufunc in IMPLEMENTATIONS:
            return IMPLEMENTATIONS[ufunc](*args)
        # NumPy's `at` writes even to a read-only array. One of jit's stand-ins is a plain array.
        if method == "at" and not isinstance(args[0], np.ndarray):
            raise UnsupportedError(
                f"np.{ufunc.__name__}.at would change a Tensor behind its graph. Write "
                "`t = t.at[index].add(value)` or `.set(value)`, or work on `t.numpy()`."
            )
        if method != "__call__":
            return self.__array_function__(getattr(ufunc, method), (), args, kwargs)
        if ufunc in IMPLEMENTATIONS and kwargs.keys() <= {"dtype", "axis", "keepdims"}:
            if "dtype" in kwargs:
                dtype = kwargs.pop("dtype")
                args = tuple([IMPLEMENTATIONS[np.astype](arg, dtype) for arg in args])
            return self.__array_function__(ufunc, (), args, kwargs)
        problem = f"with {'=, '.join(kwargs)}=" if kwargs else "has no derivative rule"
        if "out" in kwargs:
            problem += " (as in `array += tensor`; write `array = array + tensor`)"
        return self._run_in_numpy(ufunc, problem, args, kwargs)

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if kwargs and _NOT_GIVEN in map(id, kwargs.values()):
            kwargs = {name: value for name, value in kwargs.items() if id(value) != _NOT_GIVEN}
        try:
            return IMPLEMENTATIONS[function](*args, **kwargs)
        except UnsupportedOptionError as error:
            problem = error.args[1]
        except (KeyError, TypeError):
            ours = IMPLEMENTATIONS.get(function)
            problem = "has no derivative rule" if ours is None else _misfit(ours, args, kwargs)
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
        if function.__name__ in ("expit", "erf"):
            how += " (but there are ag.sigmoid and ag.erf)"
        args, kwargs = tree.map_leaves(
            lambda leaf: leaf._export(how) if isinstance(leaf, ArrayInterface) else leaf,
            (args, kwargs),
        )
        return function(*args, **kwargs)

    shape: tuple[int, ...] = _attribute("shape")
    dtype: np.dtype[Any] = _attribute("dtype")
    ndim: int = _attribute("ndim")
    size: int = _attribute("size")
    itemsize: int = _attribute("itemsize")
    nbytes: int = _attribute("nbytes")

    def __len__(self) -> int:
        return len(self._data)

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    def __setitem__(self, index: Any, value: Any) -> None:
        raise TypeError(
            "A Tensor does not support item assignment. Write `t = t.at[index].set(value)` or "
            "`.add(value)`, which are differentiable, or `t.assign(values)` to replace it all."
        )

    def reshape(self, *shape: Any, **kwargs: Any) -> Any:
        args = (self, shape[0] if len(shape) == 1 else shape)
        return self.__array_function__(np.reshape, (), args, kwargs)

    def transpose(self, *axes: Any) -> Any:
        one_sequence = len(axes) == 1 and not isinstance(axes[0], int)
        return IMPLEMENTATIONS[np.transpose](self, axes[0] if one_sequence else axes or None)

    def flatten(self, order: str = "C") -> Any:
        return self.ravel(order).copy()

    def clip(self, min: Any = None, max: Any = None, **kwargs: Any) -> Any:
        return self.__array_function__(np.clip, (), (self, min, max), kwargs)

    def compress(self, condition: Any, axis: int | None = None) -> Any:
        return self.__array_function__(np.compress, (), (condition, self, axis), {})

    def conj(self) -> Any:
        return self.copy()

    def __neg__(self) -> Any:
        return IMPLEMENTATIONS[np.negative](self)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    __getitem__ = _operator(operator.getitem)
    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _operators(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(np.remainder)
    __pow__, __rpow__, __ipow__ = _operators(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _operators(np.matmul)
    __and__, __rand__, __iand__ = _operators(np.bitwise_and)
    __or__, __ror__, __ior__ = _operators(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operators(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(np.right_shift)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __eq__, __ne__ = _equality(np.equal), _equality(np.not_equal)
    __hash__ = object.__hash__
    __pos__, __abs__, __invert__ = _method(np.positive), _method(np.absolute), _method(np.invert)

    T, mT = property(_method(np.transpose)), property(_method(np.matrix_transpose))
    real, imag = property(_method(np.real)), property(_method(np.imag))
    at = property(lambda self: IMPLEMENTATIONS["at"](self), doc="`t.at[i].set(v)` and `.add(v)`.")
    conjugate = conj
    all, any, argmax, argmin = map(_method, (np.all, np.any, np.argmax, np.argmin))
    argsort, astype, copy, cumprod = map(_method, (np.argsort, np.astype, np.copy, np.cumprod))
    cumsum, diagonal, dot, max = map(_method, (np.cumsum, np.diagonal, np.dot, np.max))
    mean, min, nonzero, prod = map(_method, (np.mean, np.min, np.nonzero, np.prod))
    ravel, repeat, round, squeeze = map(_method, (np.ravel, np.repeat, np.round, np.squeeze))
    std, sum, swapaxes, take = map(_method, (np.std, np.sum, np.swapaxes, np.take))
    trace, var, searchsorted = map(_method, (np.trace, np.var, np.searchsorted))
