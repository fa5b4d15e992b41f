"""What a function gets in place of an ndarray argument while it is being recorded."""

import sys
from typing import Any, Self

import numpy as np

from ..core import Tensor, wrap

_set_class = vars(object)["__class__"].__set__


class StandIn(Tensor):
    """Recorded like a Tensor, but does all that an ndarray does, through the real array."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray  # for isinstance

    def _export(self, how: str) -> np.ndarray[Any, Any]:
        return self._read(how)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        how = "Conversion to an ndarray (for `table[index]`, make the table a Tensor)"
        return np.array(self._read(how), dtype, copy=copy)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")
        return getattr(self._read(f"ndarray.{name}"), name)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._read("Writing into a plain array")[index] = value

    def sort(self, *args: Any, **kwargs: Any) -> None:
        self._read("Sorting a plain array in place").sort(*args, **kwargs)

    def _update(self, ufunc: np.ufunc, other: Any) -> Self:
        if self.ndim == 0 and self._data.base is None:  # NumPy would have an immutable scalar here
            return ufunc(self, other)  # type: ignore[no-any-return]
        plain = not isinstance(other, Tensor) or type(other) is StandIn
        if plain and self._is_temporary():
            self._is_view = False
            return super()._update(ufunc, other)  # nobody can see that the array is a new one
        target = self._read("Writing into a plain array")
        ufunc(target, other, out=target)
        return self

    def _is_temporary(self) -> bool:
        # A count of two is the one holder and the argument of getrefcount.
        return sys.getrefcount(self._data) == 2 and (
            self._data.base is None
            or (sys.getrefcount(self._data.base) == 2 and _owns(self._data.base))
        )

    def __repr__(self) -> str:
        return repr(self._data)

    def __str__(self) -> str:
        return str(self._data)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._read("Copying or pickling").__reduce_ex__(protocol)


def _owns(base: Any) -> bool:
    return type(base) is np.ndarray and base.flags.owndata


def make_plain(tensor: Tensor) -> Tensor:
    _set_class(tensor, StandIn)
    return tensor


def stand_in(array: Any) -> Tensor:
    """The recorder must not learn `array` itself, which the function may also reach by name."""
    return make_plain(
        wrap(np.asarray(array).view() if isinstance(array, np.ndarray) else np.array(array))
    )


def real(value: Any) -> Any:
    """The NumPy value behind a stand-in, and anything else as it is."""
    if type(value) is not StandIn:
        return value
    return value._data if value.ndim else value._data[()]
