"""Holds a custom operation's rules, and each repeat of its forward, to the settings of its call."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..core import Primitive
from .settings import Path, Settings, name_in

Function = Callable[..., Any]


class _Writes(NamedTuple):
    """What an operation has been seen to change itself, such as a count or a cache."""

    by_forward: set[Path]
    by_rules: set[Path]


_writes = weakref.WeakKeyDictionary[Primitive, _Writes]()  # not in a primitive, which `jit` guards


class _Note:
    """Goes with one call as the keyword `_note`, and so reaches its rules and each repeat of it."""

    def __init__(self, primitive: Primitive, settings: Settings) -> None:
        self._name, self._settings, self.has_run = primitive.name, settings, False
        self._writes = _writes.setdefault(primitive, _Writes(set(), set()))

    def see_writes(self) -> None:
        before, self._settings = self._settings, self._settings.again(with_new=True)
        self._writes.by_forward.update(self._settings.changes_since(before))
        self.has_run = True

    def require_unchanged(self) -> None:
        """For a repeat of forward."""
        changes = self._settings.again().changes_since(self._settings)
        self._refuse(changes - self._writes.by_forward - self._writes.by_rules)

    @contextlib.contextmanager
    def around(self, rule: Function, params: dict[str, Any]) -> Iterator[None]:
        """Raises if a setting that this `rule` reads has changed, and the rule does not set it."""
        before, (by_forward, by_rules) = self._settings.again(), self._writes
        yield
        by_rules.update(before.again().changes_since(before))
        if changes := before.changes_since(self._settings) - by_rules:
            reads = Settings((rule, *params.values()))
            # Forward may keep a value for the rule, as in `self.lu = ...`, and a later call
            # overwrite it. A count does no harm.
            harmless = {x for x in by_forward & changes if type(before.found[x].value) is int}
            # A path of one step is a keyword itself, which every rule gets.
            self._refuse({x for x in changes - harmless if len(x) == 1 or before.shares(x, reads)})

    def _refuse(self, changes: set[Path]) -> None:
        if changes:
            path = min(changes, key=repr)
            name = "a keyword's value" if len(path) == 1 else f"`{name_in(path)}`"
            raise ValueError(
                f"{self._name} reads {name}, which has changed since its call, and a rule or a "
                "repeat of that call would get the new value. Pass it in each call: an array by "
                "position, and a number, or a copy of anything else, as a keyword."
            )

    def __eq__(self, other: object) -> bool:
        """So that the compiler sees which calls are alike."""
        return isinstance(other, _Note) and not self._settings.changes_since(other._settings)

    def __hash__(self) -> int:
        return 0

    def __repr__(self) -> str:
        return "..."


class Repeatable(Primitive):
    """Its `forward` and its rules run the user's `code`, which may read settings."""

    def __init__(self, name: str, forward: Function, joint: Function, *code: Any) -> None:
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
        self._code = code
        self._reads_any = any(x.found or x.has_objects for x in map(Settings, code))

    def __call__(self, *args: Any, _note: _Note | None = None, **params: Any) -> Any:
        if _note is not None:
            _note.require_unchanged()
        if self._reads_any or not all(map(np.isscalar, params.values())):
            params["_note"] = _Note(self, Settings((*self._code, *params.values())))
        return super().__call__(*args, **params)
