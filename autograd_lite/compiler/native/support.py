"""Whether native code can be had at all. Asking does not import LLVM."""

import sys

from ..policy import MOST_DISTINCT
from ..program.operations import Program

# The door into native code knows how a 64-bit CPython with its interpreter lock lays objects out.
IS_SUPPORTED = sys.implementation.name == "cpython" and object.__basicsize__ == 16


def why_not_native(program: Program) -> str | None:
    """Why no part of this program can be native, if that is so."""
    if not IS_SUPPORTED:
        return "native code needs a 64-bit CPython that has its interpreter lock"
    if len(program.operations) > MOST_DISTINCT:
        return f"over {MOST_DISTINCT:,} of its operations differ from all the others"
    return None
