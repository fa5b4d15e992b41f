"""What makes a Tensor look like an ndarray: operators, methods and NumPy's dispatch protocols.

All of it leads to one table from NumPy's functions to ours, which `ops` fills.
"""

import functools
import inspect
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np

from . import tree

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from .tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])
Operator = Callable[[Any, "ArrayLike"], "Tensor"]

IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {}
COVERED: set[Any] = set()  # those that take NumPy's other parameters at their defaults
_signature = functools.cache(inspect.signature)
_NOT_GIVEN = id(_signature(np.sum).parameters["keepdims"].default)
_DEFAULTS = {"where": True, "casting": "same_kind", "order": "K", "dtype": None, "subok": True}
# What the core sees of a call that would drop a gradient.
NO_RULE, INTO_AN_NDARRAY, CONVERSION = "has no derivative rule", "into an ndarray", "Conversion"


class UnsupportedError(TypeError):
    """A call would lose a gradient, because there is no rule for it.

    >>> ag.grad(np.i0)(1.0)  # doctest: +IGNORE_EXCEPTION_DETAIL
    Traceback (most recent call last):
    UnsupportedError: np.i0 has no derivative rule
    """


class UnsupportedOptionError(ValueError):
    """An argument has a value for which there is no rule. Takes the function and the problem."""

    def __str__(self) -> str:
        return "np.{} is not supported {}".format(*self.args)


class Hooks:
    """What the core asks of the layers above it, which fill these in."""

    explain: Callable[[str, str, tuple[int, ...]], str]  # a refusal, as `advice.py` does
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


_property: Any = property


def _attribute(name: str) -> Any:
    return property(operator.attrgetter(f"_array.{name}"), doc=f"As `ndarray.{name}`.")


def _refuse_shape(self: Any, shape: Any) -> None:
    raise AttributeError(f"A Tensor's shape cannot be set. Write t = t.reshape({shape}).")


def _method(function: Any) -> Callable[..., "Tensor"]:
    def method(self: "ArrayInterface", *args: Any, **kwargs: Any) -> Any:
        return self.__array_function__(function, (), (self, *args), kwargs)

    method.__doc__ = f"As `np.{function.__name__}`, with this tensor first."
    return method


def _part_setter(part: Any) -> Callable[[Any, Any], None]:
    return lambda self, values: operator.setitem(part(self), ..., values)


def _operator(ufunc: Any) -> Operator:
    return lambda self, other: IMPLEMENTATIONS[ufunc](self, other)


def _equality(ufunc: Any) -> Operator:
    def compare(self: "ArrayInterface", other: Any) -> Any:
        if other is None or isinstance(other, str):
            return NotImplemented
        return IMPLEMENTATIONS[ufunc](self, other)

    return compare


def _operators(ufunc: Any) -> tuple[Operator, Operator, Operator]:
    """`a + b`, `b + a` and `a += b`."""
    return (
        _operator(ufunc),
        lambda self, other: IMPLEMENTATIONS[ufunc](other, self),
        lambda self, other: self._update(ufunc, other),
    )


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


class Flat:
    """`t.flat`: the elements in C order, to read and to write."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __len__(self) -> int:
        return int(self._array.size)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        return np.take(self._array, self._positions(index))

    def __setitem__(self, index: Any, values: Any) -> None:
        np.put(self._array, self._positions(index), values)

    def _positions(self, index: Any) -> Any:
        if isinstance(index, slice) or index is ...:
            return np.arange(*(slice(None) if index is ... else index).indices(len(self)))
        return np.flatnonzero(index) if getattr(index, "dtype", None) == np.bool_ else index


class At:
    """`t.at[index].set(values)` and `.add(values)` return a changed copy of t, differentiably.

    >>> ag.tensor([1.0, 2.0]).at[[0, 0]].add(5.0)
    tensor([11.,  2.])
    """

    def __init__(self, array: Any, index: Any = ...) -> None:
        self._array, self._index = array, index

    def __getitem__(self, index: Any) -> "At":
        return At(self._array, index)

    def set(self, values: "ArrayLike") -> "Tensor":
        """Where an index repeats, the last value stays."""
        return self._changed(operator.setitem, values)

    def add(self, values: "ArrayLike") -> "Tensor":
        """Where an index repeats, every value is added."""
        return self._changed(np.add.at, values)

    def _changed(self, write: Any, values: Any) -> "Tensor":
        copy: Any = np.copy(self._array)
        if (
            copy.dtype.kind not in "fc"
            and (getattr(values, "dtype", None) or np.array(values).dtype).kind in "fc"
        ):
            raise TypeError(
                f"Floats do not fit a tensor of {copy.dtype}. Make the tensor with dtype=float."
            )
        write(copy, self._index, values)
        return copy  # type: ignore[no-any-return]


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

    __slots__ = ("_array",)
    _array: np.ndarray[Any, Any]
    __pandas_priority__ = 5000  # so that `series * tensor` comes to us
    _labels: tuple[Any, ...] = ()  # see `labels.py`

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
        if len(kwargs.get("out", ())) == 1 and isinstance(kwargs["out"][0], ArrayInterface):
            (out,), where = kwargs.pop("out"), method != "__call__" or kwargs.pop("where", True)
            with np.errstate(all=None if where is True else "ignore"):
                return _into(out, getattr(ufunc, method)(*args, **kwargs), where)
        if method == "at" and not isinstance(args[0], ArrayInterface):
            return self._run_in_numpy(ufunc.at, INTO_AN_NDARRAY, args, kwargs)
        if method == "at" and ufunc.at not in IMPLEMENTATIONS:  # it ignores a read-only flag
            raise UnsupportedError(
                f"np.{ufunc.__name__}.at has no rule. Write `t[i] = np.{ufunc.__name__}(t[i], v)`."
            )
        if method != "__call__":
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
        if kwargs and isinstance(kwargs.get("out"), ArrayInterface):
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
            lambda leaf: leaf._export(how) if isinstance(leaf, ArrayInterface) else leaf,
            (args, kwargs),
        )
        return function(*args, **kwargs)

    shape: tuple[int, ...] = _attribute("shape").setter(_refuse_shape)
    dtype: np.dtype[Any] = _attribute("dtype")
    ndim: int = _attribute("ndim")
    size: int = _attribute("size")
    itemsize: int = _attribute("itemsize")
    nbytes: int = _attribute("nbytes")

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[row] for row in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    def __setitem__(self, index: Any, values: "ArrayLike") -> None:
        IMPLEMENTATIONS[operator.setitem](self, index, values)

    def fill(self, value: "ArrayLike") -> None:
        self[...] = value

    def sort(self, axis: int = -1, **options: Any) -> None:
        self[...] = np.sort(self, axis, **options)  # type: ignore[call-overload]

    def partition(self, kth: Any, axis: int = -1) -> None:
        self[...] = np.partition(self, kth, axis)  # type: ignore[call-overload]

    def reshape(self, *shape: Any, **kwargs: Any) -> "Tensor":
        args = (self, shape[0] if len(shape) == 1 else shape)
        return self.__array_function__(np.reshape, (), args, kwargs)  # type: ignore[no-any-return]

    def transpose(self, *axes: Any) -> "Tensor":
        one_sequence = len(axes) == 1 and not isinstance(axes[0], int)
        return IMPLEMENTATIONS[np.transpose](self, axes[0] if one_sequence else axes or None)  # type: ignore[no-any-return]

    def flatten(self, order: str = "C") -> "Tensor":
        return self.ravel(order).copy()

    def copy(self, order: str = "C") -> "Tensor":
        return self.astype(self.dtype, order)

    def clip(self, min: Any = None, max: Any = None, **kwargs: Any) -> "Tensor":
        return self.__array_function__(np.clip, (), (self, min, max), kwargs)  # type: ignore[no-any-return]

    def compress(self, condition: Any, axis: int | None = None) -> "Tensor":
        return self.__array_function__(np.compress, (), (condition, self, axis), {})  # type: ignore[no-any-return]

    def nonzero(self) -> Any:
        return self.__array_function__(np.nonzero, (), (self,), {})

    def conj(self) -> Any:
        return np.conjugate(self) if self.dtype.kind == "c" else self

    def __neg__(self) -> "Tensor":
        return IMPLEMENTATIONS[np.negative](self)  # type: ignore[no-any-return]

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    __getitem__: ClassVar[Callable[[Any, Any], "Tensor"]] = _operator(operator.getitem)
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
    __eq__, __ne__ = _equality(np.equal), _equality(np.not_equal)  # type: ignore[assignment]
    __pos__, __abs__, __invert__ = _method(np.positive), _method(np.absolute), _method(np.invert)

    T: "Tensor" = _property(_method(np.transpose))
    mT: "Tensor" = _property(_method(np.matrix_transpose))
    real: "Tensor" = _property(_method(np.real), _part_setter(np.real))
    imag: "Tensor" = _property(_method(np.imag), _part_setter(np.imag))
    at: At = _property(At)
    flat: Flat = _property(Flat, lambda self, values: operator.setitem(self.flat, ..., values))
    conjugate = conj
    all, any, argmax, argmin = map(_method, (np.all, np.any, np.argmax, np.argmin))
    argsort, astype, cumprod = map(_method, (np.argsort, np.astype, np.cumprod))
    cumsum, diagonal, dot, max = map(_method, (np.cumsum, np.diagonal, np.dot, np.max))
    mean, min, prod = map(_method, (np.mean, np.min, np.prod))
    ravel, repeat, round, squeeze = map(_method, (np.ravel, np.repeat, np.round, np.squeeze))
    std, sum, swapaxes, take = map(_method, (np.std, np.sum, np.swapaxes, np.take))
    argpartition, choose, put = map(_method, (np.argpartition, np.choose, np.put))
    trace, var, searchsorted = map(_method, (np.trace, np.var, np.searchsorted))
