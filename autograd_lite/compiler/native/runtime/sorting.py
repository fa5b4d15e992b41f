"""Lets native code call NumPy's own argsort, so that equal values fall as they do in eager code."""

import ctypes
import functools
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from numpy._core._multiarray_umath import _ARRAY_API  # type: ignore[import-not-found]

# Positions in NumPy 2's binary interface: in its table of functions, and in PyArray_ArrFuncs.
_GET_FUNCTIONS, _ARGSORT, _STABLE = 365, 36, 2
_POINTER = ctypes.c_void_p
_Table = ctypes.POINTER(_POINTER)
_open_capsule = ctypes.PYFUNCTYPE(_Table, ctypes.py_object, _POINTER)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_Argsort = ctypes.CFUNCTYPE(ctypes.c_int, _POINTER, _POINTER, ctypes.c_ssize_t, _POINTER)


def argsort_symbol(dtype: np.dtype[Any], stable: bool) -> str:
    """The name of `int argsort(values, indices, count, null)`, which must be `available`."""
    return f"autograd_lite_argsort_{dtype.name}_{int(stable)}"


@functools.cache
def is_available(dtype: np.dtype[Any], stable: bool) -> bool:
    """Find the function, try it against np.argsort, and give its name to LLVM."""
    if np.lib.NumpyVersion(np.__version__).major != 2:
        return False
    table = _open_capsule(_ARRAY_API, None)
    functions = ctypes.PYFUNCTYPE(_Table, ctypes.py_object)(table[_GET_FUNCTIONS])(dtype)
    address = functions[_ARGSORT + _STABLE * stable]
    values, order = (np.arange(99) ** 2 % 7).astype(dtype), np.arange(99)
    if not address or _Argsort(address)(values.ctypes.data, order.ctypes.data, 99, None):
        return False
    llvm.add_symbol(argsort_symbol(dtype, stable), address)
    return np.array_equal(order, values.argsort(stable=stable))
