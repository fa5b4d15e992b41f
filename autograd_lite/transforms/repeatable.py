"""Holds a custom operation's rules, and each repeat of its forward, to the settings of its call."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import Primitive
from .settings import Path, Settings

Function = Callable[..., Any]

# What each forward has been seen to change, such as a count or a cache. It is kept out of the
# primitives, which `jit` guards.
_written = weakref.WeakKeyDictionary[Primitive, set[Path]]()


class _Note:
    """Goes with one call as the keyword `_note`, and so reaches its rules and each repeat of it."""

    def __init__(self, primitive: Primitive, settings: Settings) -> None:
        self._primitive, self._settings, self.has_run = primitive, settings, False
        self._written = _written.setdefault(primitive, set())

    def see_writes(self) -> None:
        before, self._settings, self.has_run = self._settings, self._settings.again(), True
        self._written |= self._settings.changes_since(before)
        self._written |= self._settings.found.keys() - before.found.keys()

    def require_unchanged(self, rule: Function | None = None, params: Any = None) -> None:
        """For a repeat of forward, or else for this `rule`, which minds only what it reads."""
        now = self._settings.again()
        changes = now.changes_since(self._settings)
        reads = Settings((rule, *params.values())) if changes and rule else None
        for path in sorted(changes, key=repr):
            if reads is not None and not now.shares(path, reads):
                continue
            # What forward keeps for the rule, as in `self.lu = ...`, a later call overwrites.
            kept = set() if reads is None else now.assigned - reads.assigned
            is_kept = not kept.isdisjoint(path) and type(now.found[path].value) is not int
            if is_kept or path not in self._written:
                name = next((x for x in reversed(path) if type(x) is str), "an item")
                raise ValueError(
                    f"{self._primitive.name} reads `{name}`, which has changed since its call, "
                    "and a rule or a repeat of that call would get the new value. Pass it in each "
                    "call: an array by position, and a number as a keyword."
                )

    def __eq__(self, other: object) -> bool:
        """So that the compiler sees which calls are alike."""
        return isinstance(other, _Note) and not self._settings.changes_since(other._settings)

    def __hash__(self) -> int:
        return 0

    def __repr__(self) -> str:
        return "..."


class Repeatable(Primitive):
    """Its `forward` runs the user's `function`, which may read settings."""

    def __init__(self, name: str, forward: Function, joint: Function, function: Function) -> None:
        @functools.wraps(forward, updated=())
        def noting(*inputs: Any, _note: _Note | None = None, **params: Any) -> Any:
            if _note is None:
                return forward(*inputs, **params)
            if _note.has_run:
                _note.require_unchanged()
            result = forward(*inputs, **params)
            if not _note.has_run:
                _note.see_writes()
            return result

        super().__init__(name, noting, joint=joint, composite=True)
        settings = Settings(function)
        self._function, self._reads_any = function, bool(settings.found or settings.has_objects)

    def __call__(self, *args: Any, _note: _Note | None = None, **params: Any) -> Any:
        if _note is not None:
            _note.require_unchanged()
        if self._reads_any or not all(map(np.isscalar, params.values())):
            params["_note"] = _Note(self, Settings((self._function, *params.values())))
        return super().__call__(*args, **params)
