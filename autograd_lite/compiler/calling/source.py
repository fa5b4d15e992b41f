"""Python functions written at run time, since straight-line code is the cheapest way to guard."""

from collections.abc import Callable
from typing import Any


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
        defined: dict[str, Any] = {}
        exec(compile(text, "<jit>", "exec"), self.namespace, defined)
        return defined["function"]  # type: ignore[no-any-return]
