"""Python functions written at run time, since straight-line code is the cheapest way to guard."""

import functools
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any


@functools.lru_cache(maxsize=64)
def _compiled(text: str) -> CodeType:
    """A second model of the same shapes has the same text."""
    (code,) = [x for x in compile(text, "<jit>", "exec").co_consts if isinstance(x, CodeType)]
    return code


class Source:
    """Objects enter the text only through `name`, so no user's data is ever parsed as code."""

    def __init__(self, **helpers: Any) -> None:
        self.namespace = {"__name__": __name__, **helpers}
        self._names: dict[int, str] = {}

    def name(self, thing: Any) -> str:
        name = self._names.setdefault(id(thing), f"k{len(self._names)}")
        self.namespace[name] = thing
        return name

    def function(self, parameters: list[str], lines: list[str]) -> Callable[..., Any]:
        text = "\n    ".join([f"def function({', '.join(parameters)}):", *lines])
        # A copy, since Python tunes code to the globals that it runs with.
        return FunctionType(_compiled(text).replace(), self.namespace)
