"""The processor's floating-point flags, which go up at an error and stay up until they are read.

They say, at no cost for each element, that nothing has overflowed. NumPy's warnings come from the
same flags, so NumPy's own function reads them here, whatever the processor.
"""

import ctypes

import numpy as np
from numpy._core import _multiarray_umath

from ...program.errors import DIVIDE, INVALID, OVERFLOW
from ..machine import Target
from .builder import INT, Function, Pointer, Variable, Vector

TAKE_FLAGS = "autograd_lite_take_flags"
_DOUBLE = np.dtype(np.float64)
_GETFPERR = 28  # the place of PyUFunc_getfperr in NumPy's table of C functions
_ERRORS_IN_MXCSR = 0b1101
_PROVOKING = {DIVIDE: ("log", 0.0), OVERFLOW: ("exp", 1e4), INVALID: ("log", -1.0)}


def address_of_reader() -> int:
    """What the symbol `TAKE_FLAGS` is to stand for."""
    pointer_in = ctypes.PYFUNCTYPE(
        ctypes.POINTER(ctypes.c_size_t), ctypes.py_object, ctypes.c_char_p
    )(("PyCapsule_GetPointer", ctypes.pythonapi))
    return int(pointer_in(vars(_multiarray_umath)["_UFUNC_API"], None)[_GETFPERR])


def take_flags(code: Function, target: Target) -> Vector:
    """Those of this thread that are up. It lowers them."""
    if not target.triple.startswith("x86"):
        return code.call(TAKE_FLAGS, [], INT)
    register, flags = code.allocate("i32"), Variable(code.constant(0, INT))
    code.call("llvm.x86.sse.stmxcsr", [register])  # several times as quick as the call
    with code.when((Pointer(register, INT).load() & _ERRORS_IN_MXCSR).not_equal(0)):
        flags.set(code.call(TAKE_FLAGS, [], INT))
    return flags.get()


def raise_flags(code: Function, flags: Vector) -> None:
    """Make errors of the same kinds as another thread has met."""
    for flag, (name, argument) in _PROVOKING.items():
        with code.when((flags & flag).not_equal(0)):
            code.call(name, [code.constant(argument, _DOUBLE)], _DOUBLE)
