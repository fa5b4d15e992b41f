"""Train or eval mode for the length of one call, which no other thread sees."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

Modes = Mapping[int | None, bool]
"""Whether a module trains, by its id. None stands for all the others."""

# One object for all calls, since compiled code is kept only for the object that it saw.
EVAL: Modes = {None: False}
current: ContextVar[Modes | None] = ContextVar("nn.modes", default=None)


@contextmanager
def in_modes(modes: Modes | None) -> Iterator[None]:
    """In here `modes` overrule the modules' own flags. With None, nothing does."""
    token = current.set(modes)
    try:
        yield
    finally:
        current.reset(token)
