"""The compiler: record a call, simplify its program, and replay it in NumPy or as native code."""

from .calling.jitted import Jitted, jit
from .calling.outcomes import JitError, JitWarning
from .native.threads import get_num_threads, set_num_threads
from .policy import worth_compiling

__all__ = [
    "JitError",
    "JitWarning",
    "Jitted",
    "get_num_threads",
    "jit",
    "set_num_threads",
    "worth_compiling",
]
