"""What makes a Tensor look like an ndarray: its operators, methods and attributes."""

import operator
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from .dispatch import IMPLEMENTATIONS, Dispatching, UnsupportedError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from .tensor import Tensor

Operator = Callable[[Any, "ArrayLike"], "Tensor"]

_SEQUENCES = frozenset({list, tuple, str})
_property: Any = property  # so that mypy takes the type that each attribute is declared with


def _attribute(name: str) -> Any:
    return property(operator.attrgetter(f"_array.{name}"), doc=f"As `ndarray.{name}`.")


def _refuse_shape(self: Any, shape: Any) -> None:
    raise AttributeError(f"A Tensor's shape cannot be set. Write t = t.reshape({shape}).")


def _pandas_priority(self: Any) -> int:
    """So that `series * t` comes to us. pandas asks for `series *= t` too, but cannot give way."""
    asker = sys._getframe(1).f_back
    if asker and asker.f_code.co_name == "_inplace_method":
        raise UnsupportedError(
            "A Series or a DataFrame cannot be updated by a Tensor, as in `table *= t`. "
            "Write `result = table * t`, which is a Tensor."
        )
    return 5000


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


def _times(is_reflected: bool) -> Operator:
    def times(self: Any, other: Any) -> Any:
        if type(other) in _SEQUENCES and self._is_scalar and self.dtype.kind in "iu":
            return NotImplemented  # so that `[0.0] * count` repeats the list, as in NumPy
        multiply = IMPLEMENTATIONS[np.multiply]
        return multiply(other, self) if is_reflected else multiply(self, other)

    return times


class Flat:
    """`t.flat`: the elements in C order, to read and to write."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor

    def __len__(self) -> int:
        return int(self._tensor.size)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        return np.take(self._tensor, self._positions(index))

    def __setitem__(self, index: Any, values: Any) -> None:
        np.put(self._tensor, self._positions(index), values)

    def _positions(self, index: Any) -> Any:
        if isinstance(index, slice) or index is ...:
            return np.arange(*(slice(None) if index is ... else index).indices(len(self)))
        return np.flatnonzero(index) if getattr(index, "dtype", None) == np.bool_ else index


class At:
    """`t.at[index].set(values)` and `.add(values)` return a changed copy of t, differentiably.

    >>> ag.tensor([1.0, 2.0]).at[[0, 0]].add(5.0)
    tensor([11.,  2.])
    """

    def __init__(self, tensor: Any, index: Any = ...) -> None:
        self._tensor, self._index = tensor, index

    def __getitem__(self, index: Any) -> "At":
        return At(self._tensor, index)

    def set(self, values: "ArrayLike") -> "Tensor":
        """Where an index repeats, the last value stays."""
        return self._changed(operator.setitem, values)

    def add(self, values: "ArrayLike") -> "Tensor":
        """Where an index repeats, every value is added."""
        return self._changed(np.add.at, values)

    def _changed(self, write: Any, values: Any) -> "Tensor":
        copy: Any = np.copy(self._tensor)
        if (
            copy.dtype.kind not in "fc"
            and (getattr(values, "dtype", None) or np.array(values).dtype).kind in "fc"
        ):
            raise UnsupportedError(
                f"Floats do not fit a tensor of {copy.dtype}. Make the tensor with dtype=float."
            )
        write(copy, self._index, values)
        return copy  # type: ignore[no-any-return]


class ArrayInterface(Dispatching):
    """The part of `Tensor` that follows ndarray."""

    __slots__ = ("_array",)
    _array: np.ndarray[Any, Any]
    __pandas_priority__ = property(_pandas_priority)
    _labels: tuple[Any, ...] = ()  # see `labels.py`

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
        args = (self, axes[0] if one_sequence else axes or None)
        return self.__array_function__(np.transpose, (), args, {})  # type: ignore[no-any-return]

    def flatten(self, order: str = "C") -> "Tensor":
        return self.ravel(order).copy()

    def copy(self, order: str = "C") -> "Tensor":
        return self.astype(self.dtype, order)

    def clip(
        self, min: "ArrayLike | None" = None, max: "ArrayLike | None" = None, **kwargs: Any
    ) -> "Tensor":
        return self.__array_function__(np.clip, (), (self, min, max), kwargs)  # type: ignore[no-any-return]

    def compress(self, condition: "ArrayLike", axis: int | None = None) -> "Tensor":
        return self.__array_function__(np.compress, (), (condition, self, axis), {})  # type: ignore[no-any-return]

    def nonzero(self) -> Any:
        return self.__array_function__(np.nonzero, (), (self,), {})

    def conj(self) -> "Tensor":
        return np.conjugate(self) if self.dtype.kind == "c" else self  # type: ignore[return-value]

    def __neg__(self) -> "Tensor":
        return IMPLEMENTATIONS[np.negative](self)  # type: ignore[no-any-return]

    def __divmod__(self, other: "ArrayLike") -> "tuple[Tensor, Tensor]":
        return self // other, self % other

    def __rdivmod__(self, other: "ArrayLike") -> "tuple[Tensor, Tensor]":
        return self.__rfloordiv__(other), self.__rmod__(other)

    __getitem__: ClassVar[Callable[[Any, Any], "Tensor"]] = _operator(operator.getitem)
    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _times(False), _times(True), _operators(np.multiply)[2]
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
