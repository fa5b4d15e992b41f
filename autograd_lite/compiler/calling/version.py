"""One version of a jitted function: the calls that it applies to, and what to do with them."""

import functools
import weakref
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from ..guards import guards
from ..guards.guards import Guard, first_broken
from ..guards.placed import PlacedGuards
from ..native import threads
from .arguments import Arguments, Keywords, Requirement
from .launcher import Launcher
from .outcomes import MISS
from .recording import Recording


class Version:
    """`call(args, kwargs)` runs it, and `arrays` picks those out. Both give MISS unless it applies.

    It has a `launcher`, or a `refusal`, or else it waits to see whether a call like it comes again.
    `forget` takes it out of its cache, once an object that it is for has gone.
    """

    def __init__(
        self, recording: Recording, launcher: Launcher | None, forget: Callable[["Version"], None]
    ) -> None:
        self.launcher = launcher
        self.refusal, self.may_be_set_up = recording.refusal, recording.may_be_set_up
        arguments = recording.arguments
        self._lines, self._source = arguments.lines, arguments.source
        self._guards = _guards_of(recording)
        natively = launcher is not None and launcher.is_native
        self._placed = PlacedGuards([x for x in self._guards if x.place], natively)

        itself = weakref.ref(self)  # in a cycle, it would outlast its place in the cache

        def go(_: object = None) -> None:
            if version := itself():
                version._placed.drop_glance()  # the object's memory is about to be freed
                forget(version)

        self.forget = go
        self._argument_refs = [weakref.ref(x, go) for _, x, weakly in arguments.roots if weakly]
        self._other_refs = [weakref.ref(x, go) for x in self._placed.instances()]
        self._callbacks = [x for _, x, _ in arguments.roots if _is_closure_or_method(x)]

        self._tests = [x if isinstance(x, str) else _or_miss(x.expression) for x in self._lines]
        self._tests += map(_or_miss, self._guard_expressions())
        self._arrays = "".join(f"a{position}, " for position in arguments.arrays)
        self._source.namespace.update(MISS=MISS)
        self.call = self._after_tests(launcher.lines) if launcher else self.arrays

    @functools.cached_property
    def arrays(self) -> Callable[[Arguments, Keywords], Any]:
        return self._after_tests([f"return ({self._arrays})"])

    def _after_tests(self, lines: list[str]) -> Callable[[Arguments, Keywords], Any]:
        return self._source.function(["args", "kwargs"], [*self._tests, *lines])

    def _guard_expressions(self) -> list[str]:
        name, tests = self._source.name, []
        for guard in self._guards:
            if guard.reading:
                read, arguments, value = guard.reading
                call = f"{name(read)}({', '.join(map(name, arguments))})"
                tests.append(f"{call} is {name(value)} or {name(guard.holds)}()")
        placed = name(self._placed)
        tests.append(f"{placed}.at_a_glance() or {placed}.hold()")
        if others := [x for x in self._guards if not x.place and not x.reading]:
            tests.append(f"not {name(first_broken)}({name(others)})")
        return tests

    def applies(self, args: Arguments, kwargs: Keywords) -> bool:
        return self.arrays(args, kwargs) is not MISS

    def has_lost_an_argument(self) -> bool:
        return any(argument() is None for argument in self._argument_refs)

    def maybe_abandoned(self) -> set[int]:
        """The ids of its objects that are no longer where it found them, or that were passed."""
        broken = [x.expected() for x in self._guards if x.expected and first_broken([x])]
        return set(guards.identities((*broken, *self._callbacks)))

    def obstacle(self, args: Arguments, kwargs: Keywords) -> Requirement | Guard | None:
        """What keeps this version from applying."""
        variables = {"args": args, "kwargs": kwargs}
        for line in self._lines:
            if not isinstance(line, Requirement):
                exec(line, self._source.namespace, variables)
            elif not eval(line.expression, self._source.namespace, variables):
                return line
        return first_broken(self._guards)


def _guards_of(recording: Recording) -> list[Guard]:
    count = guards.item("the number of threads", lambda: vars(threads), "chosen", threads.chosen)
    found = [*recording.guards, *recording.tensor_guards, count]
    if not recording.refusal:
        return found
    # Only the quick ones. If it is wrongly taken to apply, the function just runs uncompiled.
    found = [x for x in found if x.place or x.reading]
    return [*found, recording.changed] if recording.changed else found


def _or_miss(expression: str) -> str:
    return f"if not ({expression}): return MISS"


def _is_closure_or_method(argument: object) -> bool:
    """These may well hold data, and are often made for one call."""
    return type(argument) is MethodType or (
        type(argument) is FunctionType and bool(argument.__closure__ or argument.__defaults__)
    )
