"""A guard such as `except Exception: return 1e10` must not hide one of our refusals.

Plain arrays would not have raised, so the function would go on to another result than theirs.
"""

import dis
import functools
import itertools
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from ..core import UnsupportedError
from ..core.dispatch import Function, Hooks
from .effects import is_library

_ON_PURPOSE = {"TypeError", "UnsupportedError"}  # a clause with only these expects a Tensor
_recovering: set[CodeType] = set()


def without_catching(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, unless it returns after a refusal that it may have caught."""
    caught: list[str] = []  # `note_refusal` finds this frame on the stack
    result = function(*args)
    if caught:
        raise UnsupportedError(caught[0])
    return result


def recovers(function: Function) -> Function:
    """Marks a function of ours that catches a refusal, and gets the same result another way."""
    _recovering.add(function.__code__)
    return function


def note_refusal(message: str) -> None:
    """Tell the transform that is running, if the user's code inside it has a guard."""
    frame: FrameType | None = sys._getframe()
    guarded = None
    while frame is not None and (guarded or frame.f_code not in _recovering):
        if guarded and frame.f_code is without_catching.__code__:
            frame.f_locals["caught"].append(
                f"{message} ({guarded} caught this error and went on, which it would not on plain "
                "arrays. To catch it on purpose, write `except ag.UnsupportedError`.)"
            )
            return
        if not (guarded or is_library(frame.f_globals.get("__name__"))) and _guards(frame.f_code):
            guarded = frame.f_code.co_qualname
        frame = frame.f_back


@functools.lru_cache(maxsize=256)
def _guards(code: CodeType) -> bool:
    """Whether it has an `except` clause that is meant for other errors."""
    steps = list(dis.get_instructions(code)) if code.co_exceptiontable else []
    loaded: set[str] = set()  # by the latest run of instructions that load names
    for step, following in itertools.pairwise(steps):
        is_bare = (step.opname, following.opname) == ("PUSH_EXC_INFO", "POP_TOP")
        if step.opname.startswith("LOAD_"):
            loaded.add(str(step.argval))
        elif is_bare or (step.opname == "CHECK_EXC_MATCH" and not _is_on_purpose(loaded)):
            return True
        elif step.opname not in ("BUILD_TUPLE", "EXTENDED_ARG"):
            loaded.clear()
    return "suppress" in code.co_names


def _is_on_purpose(names: set[str]) -> bool:
    classes = {name for name in names if name[:1].isupper()}  # not the `ag` before a dot
    return bool(classes) and classes <= _ON_PURPOSE


Hooks.refusing = note_refusal
