"""Lets native code call NumPy's own loops, which are quick and give the values of eager code.

Each function here finds one, tries it, and returns the name that it has given it in LLVM, or None.
"""

import ctypes
import functools
from typing import Any

import llvmlite.binding as llvm
import numpy as np
import numpy._core._multiarray_umath as core  # type: ignore[import-not-found]

from ..program.operations import Array, DType

# Positions in NumPy 2's binary interface: in its table of functions, and in PyArray_ArrFuncs.
_GET_FUNCTIONS, _SORT, _ARGSORT, _STABLE = 365, 33, 36, 2
_GETFPERR = 28  # in its table of functions for ufuncs
_LOOPS, _LOOP_DATA = 4, 5  # words in PyUFuncObject
_IS_KNOWN = np.lib.NumpyVersion(np.__version__).major == 2
_POINTER = ctypes.c_void_p
_Table = ctypes.POINTER(_POINTER)
_open_capsule = ctypes.PYFUNCTYPE(_Table, ctypes.py_object, _POINTER)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _interface(name: str) -> Any:
    return _open_capsule(getattr(core, name), None)


def _call(address: int, *args: Array | int | None) -> None:
    words = [x.ctypes.data if isinstance(x, np.ndarray) else x for x in args]
    ctypes.CFUNCTYPE(None, *[_POINTER] * len(args))(address)(*words)


def _named(name: str, address: int, works: bool) -> str | None:
    llvm.add_symbol(f"autograd_lite_{name}", address)
    return f"autograd_lite_{name}" if works else None


def _of_dtype(dtype: DType, position: int) -> int | None:
    if not _IS_KNOWN:
        return None
    table = _interface("_ARRAY_API")
    functions_of = ctypes.PYFUNCTYPE(_Table, ctypes.py_object)(table[_GET_FUNCTIONS])
    address: int | None = functions_of(dtype)[position]
    return address


def _sample(dtype: DType) -> Array:
    return (np.arange(99) ** 2 % 7).astype(dtype)


@functools.cache
def take_flags() -> str:
    """`int take()` gives this thread's floating-point flags, and lowers them."""
    return str(_named("take_flags", _interface("_UFUNC_API")[_GETFPERR], True))


@functools.cache
def argsort(dtype: DType, stable: bool) -> str | None:
    """`int argsort(values, indices, count, null)`"""
    if not (address := _of_dtype(dtype, _ARGSORT + _STABLE * stable)):
        return None
    values, order = _sample(dtype), np.arange(99)
    _call(address, values, order, 99, None)
    works = np.array_equal(order, values.argsort(stable=stable))
    return _named(f"argsort_{dtype.name}_{stable}", address, works)


@functools.cache
def sort(dtype: DType) -> str | None:
    """`int sort(values, count, null)`, which needs no memory and so cannot fail."""
    if not (address := _of_dtype(dtype, _SORT)):
        return None
    values = _sample(dtype)
    _call(address, values, 99, None)
    return _named(f"sort_{dtype.name}", address, np.array_equal(values, np.sort(_sample(dtype))))


@functools.cache
def ufunc_loop(name: str, dtype: DType) -> str | None:
    """`void loop(arrays, &count, strides, null)`, for operands and a result of one dtype."""
    ufunc = getattr(np, name)
    if not _IS_KNOWN:
        return None
    number = ufunc.types.index(f"{dtype.char * ufunc.nin}->{dtype.char}")
    fields = ctypes.cast(id(ufunc), ctypes.POINTER(_Table))
    address = fields[_LOOPS][number]
    if not address or (fields[_LOOP_DATA] and fields[_LOOP_DATA][number]):
        return None  # it only calls the C library for each element
    *operands, result = arrays = [_sample(dtype) / 4 for _ in range(ufunc.nargs)]
    pointers = np.array([array.ctypes.data for array in arrays])
    with np.errstate(all="ignore"):
        _call(address, pointers, np.array([99]), np.full(ufunc.nargs, dtype.itemsize), None)
        works = np.array_equal(result, ufunc(*operands), equal_nan=True)
    return _named(f"{name}_{dtype.name}", address, works)
