"""Borrows this thread's profile hook, and gives it back to whichever profiler had it.

`sys.getprofile` cannot do that for a profiler written in C, whose function it does not report. So
the function and its argument are read from the thread's state, and go back in by the C API.
"""

import ctypes
import functools
import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

Hook = Callable[[FrameType, str, Any], None]
_WORDS = 24  # of the thread's state, among which lie the profile function and its argument
_thread_state = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))
_set_profile = ctypes.PYFUNCTYPE(None, ctypes.c_size_t, ctypes.c_size_t)(
    ("PyEval_SetProfile", ctypes.pythonapi)
)


def call_with_hook(hook: Hook, function: Callable[[], Any]) -> Any:
    """The other profiler sees nothing of the call, so that its own stack stays in balance."""
    previous = sys.getprofile()  # which also keeps the argument alive
    state = (ctypes.c_size_t * _WORDS).from_address(_thread_state())
    before, argument = state[:], 0
    try:
        functools.partial(sys.setprofile, hook)()  # a call from C is no event
        now = state[:]
        argument = now.index(id(hook)) if id(hook) in now else 0
        return function()
    finally:
        if argument:  # the order is: profile function, trace function, profile argument
            _set_profile(before[argument - 2], before[argument])
        else:
            sys.setprofile(previous)


@contextmanager
def collector_paused() -> Iterator[None]:
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()
