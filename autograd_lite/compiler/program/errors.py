"""The floating-point errors that NumPy warns of, as the bits that it uses for them."""

from typing import NamedTuple

DIVIDE, OVERFLOW, INVALID = 1, 2, 8
IN_ERRSTATE = {"divide": DIVIDE, "over": OVERFLOW, "invalid": INVALID}
IN_WARNINGS = {DIVIDE: "divide by zero", OVERFLOW: "overflow", INVALID: "invalid value"}


class Watched(NamedTuple):
    """The errors that native code reports: before it writes any state, and at its end."""

    early: int = 0
    late: int = 0


UNWATCHED = Watched()
