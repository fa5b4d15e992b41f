"""One entry of a jitted function's cache: when it applies, and what to do then."""

from collections.abc import Callable, Sequence
from typing import Any

from . import threads
from .guards import Guard
from .recording import Recording
from .runner import Runner

MISS = object()


class Entry:
    """`dispatch(args, kwargs, then)` gives `then(*arrays)` if all the guards hold, and else MISS.

    An entry is waiting for a second recording, has a `refusal`, or has a `runner`.
    """

    def __init__(self, recording: Recording, guards: Sequence[Guard]) -> None:
        self.refusal: str | None = None
        self.runner: Runner | None = None
        self.fingerprint: Any = None
        self.code = recording.code
        self.attempts = 1
        source = self._source = recording.source
        source.namespace.update(MISS=MISS, threads=threads)
        threading = Guard(f"threads.chosen == {threads.chosen}", "the number of threads")
        self._lines = [*recording.signature.lines, threading, *guards]
        self._guards = list(guards)
        arrays = ", ".join(f"a{position}" for position in recording.signature.dynamic)
        lines = [
            f"if not ({x.test}): return MISS" if isinstance(x, Guard) else x for x in self._lines
        ]
        self.dispatch: Callable[..., Any] = source.function(
            "args, kwargs, then",
            # A guard raises if, say, its attribute has been deleted.
            [
                "try:",
                *[f"    {line}" for line in lines],
                "except Exception: return MISS",
                f"return then({arrays})",
            ],
        )

    def arrays(self, args: Any, kwargs: Any) -> Any:
        """The arrays among the arguments, or MISS."""
        return self.dispatch(args, kwargs, lambda *arrays: arrays)

    def changed(self, args: Any, kwargs: Any) -> str | None:
        """The subject of the first guard that fails."""
        return self._first_failure(self._lines, {"args": args, "kwargs": kwargs})

    def changed_state(self) -> str | None:
        """The same among the Python values that the function reaches, leaving arguments aside."""
        return self._first_failure(self._guards, {})

    def _first_failure(self, lines: Sequence[str | Guard], variables: dict[str, Any]) -> str | None:
        for line in lines:
            try:
                if not isinstance(line, Guard):
                    exec(line, self._source.namespace, variables)
                elif not eval(line.test, self._source.namespace, variables):
                    return line.subject
            except Exception:
                return line.subject if isinstance(line, Guard) else "the arguments"
        return None
