"""One entry of a jitted function's cache: when it applies, and what to do then."""

import math
from collections.abc import Callable
from typing import Any

from ..guards import guards
from ..guards.guards import Guard, Guards, first_broken
from ..native import threads
from .executable import Executable
from .recording import Recording
from .runner import Runner
from .signature import Test

MISS = object()


class Entry:
    """`dispatch(args, kwargs, then)` gives `then(*arrays)` if the entry applies, and else MISS.

    An entry is waiting for a second recording, has a `refusal`, or has a `runner`.
    """

    def __init__(self, recording: Recording, guarded: bool = True) -> None:
        self.refusal = recording.refusal
        self.executable: Executable | None = None
        self.runner: Runner | None = None
        self.fingerprint = recording.fingerprint() if recording.is_complete else None
        self.attempts = 1
        self.calls_left = math.inf  # until a refusal is looked at again
        self.resets: set[Guard] = set()  # what the function itself sets, such as a model's mode
        self._code = recording.code
        self._state = recording.guards if guarded else []
        threading = guards.item("the number of threads", vars(threads), "chosen")
        self.guards = Guards([*self._state, *recording.tensor_guards * guarded, threading])
        self._lines, self._source = recording.signature.lines, recording.signature.source

        name = self._source.name
        lines = [
            x if isinstance(x, str) else f"if not ({x.expression}): return MISS"
            for x in self._lines
        ]
        lines.append(
            f"if not ({name(self.guards)}.at_a_glance() or {name(self.guards)}.hold()): return MISS"
        )
        if self.guards.unplaced:
            lines.append(f"if {name(first_broken)}({name(self.guards.unplaced)}): return MISS")
        lines.append(f"return then({', '.join(f'a{i}' for i in recording.signature.dynamic)})")
        self._source.namespace.update(MISS=MISS)
        self.dispatch: Callable[..., Any] = self._source.function(["args", "kwargs", "then"], lines)

    def agrees_with(self, earlier: "Entry") -> bool:
        """Whether both have one program, and the earlier guards covered all the code that ran."""
        same = self.fingerprint is not None and self.fingerprint == earlier.fingerprint
        return same and self._code <= earlier._code

    def arrays(self, args: Any, kwargs: Any) -> Any:
        """The arrays among the arguments, or MISS."""
        return self.dispatch(args, kwargs, lambda *arrays: arrays)

    def obstacle(self, args: Any, kwargs: Any) -> Test | Guard | None:
        """What keeps this entry from applying."""
        variables = {"args": args, "kwargs": kwargs}
        for line in self._lines:
            if not isinstance(line, Test):
                exec(line, self._source.namespace, variables)
            elif not eval(line.expression, self._source.namespace, variables):
                return line
        return first_broken(self.guards.all)

    def changed_state(self) -> Guard | None:
        return first_broken(self._state)
