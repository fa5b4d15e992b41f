"""The processor's floating-point flags, which go up at an error and stay up until they are read.

They say, at no cost for each element, that nothing has overflowed. NumPy's warnings come from the
same flags, so NumPy's own function reads them here, whatever the processor.
"""

import numpy as np

from ...program.errors import DIVIDE, INVALID, OVERFLOW
from .. import borrowed
from ..machine import Target
from .builder import INT, Function, Pointer, Variable, Vector

_DOUBLE = np.dtype(np.float64)
_ERRORS_IN_MXCSR = 0b1101
_PROVOKING = {DIVIDE: ("log", 0.0), OVERFLOW: ("exp", 1e4), INVALID: ("log", -1.0)}


def take_flags(code: Function, target: Target) -> Vector:
    """Those of this thread that are up. It lowers them."""
    if not target.triple.startswith("x86"):
        return code.call(borrowed.take_flags(), [], INT)
    register, flags = code.allocate("i32"), Variable(code.constant(0, INT))
    code.call("llvm.x86.sse.stmxcsr", [register])  # several times as quick as the call
    with code.when((Pointer(register, INT).load() & _ERRORS_IN_MXCSR).not_equal(0)):
        flags.set(code.call(borrowed.take_flags(), [], INT))
    return flags.get()


def raise_flags(code: Function, flags: Vector) -> None:
    """Make errors of the same kinds as another thread has met."""
    for flag, (name, argument) in _PROVOKING.items():
        with code.when((flags & flag).not_equal(0)):
            code.call(name, [code.constant(argument, _DOUBLE)], _DOUBLE)
