"""`jit`: decides, call by call, whether to replay, to record or just to run the function."""

import functools
import sys
import types
import warnings
from collections.abc import Callable
from typing import Any, Literal, overload

from ...core import current_mode, tree
from ..guards.guards import Guard, first_broken
from ..guards.watch import user_stack_level
from .entry import MISS, Entry
from .executable import Executable
from .recording import Recording
from .repeating import scan
from .runner import FAILED, Runner

MOST_ENTRIES = 64
MOST_ARGUMENTS = 10_000
_ATTEMPTS = 3  # recordings that may disagree before the function is given up
_SUSPECTS = 4  # recent entries that are asked why they do not apply
_PATIENCE = 256  # calls after which a function that changed Python state may have settled
# A function whose arguments never repeat must not spend its time recording and compiling. Those
# cost credit, the more the longer nothing has repeated, and calls earn it back.
_FULL_CREDIT, _RECORDING, _COMPILING, _UNCOMPILED_CALL = 16_000.0, 8, 200, -0.25


class JitError(RuntimeError):
    """With `strict=True`: the function cannot be compiled, for the reason given."""


class JitWarning(UserWarning):
    """A jitted function is running uncompiled, for the reason given."""


class Jitted:
    """A function compiled by `jit`."""

    def __init__(self, function: Callable[..., Any], backend: str, strict: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._backend, self._strict = function, backend, strict
        self._ready: tuple[tuple[Any, Any], ...] = ()  # the compiled entries, unpacked for speed
        self._entries: tuple[Entry, ...] = ()  # the newest first
        self._credit = _FULL_CREDIT
        self._recordings = 0
        self._misses = 0  # recordings in a row that met no earlier one
        self._last_change: str | None = None
        self._refusal: str | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        for dispatch, run in self._ready:
            result = dispatch(args, kwargs, run)
            if result is not MISS:
                self._credit += 1
                # A failed check has changed nothing, so the function can now raise for itself.
                return self._function(*args, **kwargs) if result is FAILED else result
        return self._call_slowly(args, kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else BoundJitted(self, instance)

    def __reduce__(self) -> Any:
        found: Any = sys.modules.get(self.__module__)
        for part in getattr(self, "__qualname__", "?").split("."):
            found = getattr(found, part, None)
        return (
            self.__qualname__
            if found is self
            else (Jitted, (self._function, self._backend, self._strict))
        )

    def scan(self, *sequences: Any, shared: tuple[Any, ...] = ()) -> Any:
        """Call this on each row of `sequences`, followed by `shared`, and stack the results.

        Once compiled, many steps run in one native call. The results carry no graph.

        >>> total = ag.tensor(0.0)
        >>> add = ag.jit(lambda x, scale: total.assign(total + scale * x) * 1)
        >>> add.scan(np.arange(5.0), shared=(2,))
        tensor([ 0.,  2.,  6., 12., 20.])
        """
        return scan(self, self._find, (), sequences, tuple(shared))

    def explain(self) -> str:
        """How the function runs: its program, what was fused, and why it last recorded again."""
        compiled = [entry.runner for entry in self._entries if entry.runner is not None]
        lines = [f"{self._name()}: {self._recordings} recordings, {len(compiled)} compiled."]
        if self._last_change:
            lines.append(f"Last recorded again because {self._last_change}.")
        if self._refusal:
            lines.append(f"Ran uncompiled because {self._refusal}.")
        return "\n".join([*lines, *[str(runner.executable) for runner in compiled[:1]]])

    def _name(self) -> str:
        return getattr(self, "__qualname__", type(self._function).__name__)

    def _find(self, args: Any, kwargs: Any) -> Entry | None:
        return next((x for x in self._entries if x.arrays(args, kwargs) is not MISS), None)

    def _call_slowly(self, args: Any, kwargs: Any) -> Any:
        if current_mode().observers:  # an outer jit or vmap needs to see each operation
            return self._function(*args, **kwargs)
        self._credit = min(self._credit - _UNCOMPILED_CALL, _FULL_CREDIT)
        earlier = self._find(args, kwargs)
        if earlier is None:
            return self._miss(args, kwargs)
        earlier.calls_left -= 1
        if earlier.refusal and earlier.calls_left > 0:
            self._give_up(earlier.refusal)
            return self._function(*args, **kwargs)
        self._misses = 0
        if earlier.refusal:
            self._remember(None, earlier)
        return self._record(args, kwargs, None if earlier.refusal else earlier)

    def _miss(self, args: Any, kwargs: Any) -> Any:
        """No entry applies. Record, unless there is reason to think that it would be wasted."""
        obstacles = {entry: entry.obstacle(args, kwargs) for entry in self._entries[:_SUSPECTS]}
        broken = {entry: x for entry, x in obstacles.items() if isinstance(x, Guard)}
        if obstacle := next(iter([*broken.values(), *obstacles.values()]), None):
            self._last_change = f"{obstacle.subject} changed"
        resetting = [entry for entry, guard in broken.items() if guard in entry.resets]
        if resetting:
            if not any(entry.runner for entry in resetting):
                self._give_up(_changes_state(broken[resetting[0]]))
        elif self._credit < _COMPILING:
            self._give_up(
                f"it keeps having to record again: {self._last_change}. Keep what varies in "
                "arrays or Tensors of few different shapes, or out of the function's reach"
            )
        elif len(tree.flatten((args, kwargs))[0]) > MOST_ARGUMENTS:
            self._give_up(f"its arguments hold over {MOST_ARGUMENTS:,} values; pass data as arrays")
        else:
            self._misses = min(self._misses + 1, MOST_ENTRIES)
            result = self._record(args, kwargs, None)
            for entry, guard in broken.items():
                if not first_broken([guard]):
                    entry.resets.add(guard)
            return result
        return self._function(*args, **kwargs)

    def _record(self, args: Any, kwargs: Any, earlier: Entry | None) -> Any:
        self._credit -= _RECORDING * max(self._misses, 1)
        self._recordings += 1
        recording = Recording(self._function, args, kwargs)
        entry = _judge(recording, earlier)
        if entry.refusal or not recording.is_complete:
            self._remember(entry, earlier)
            if entry.refusal:
                self._give_up(entry.refusal, recording)
            return recording.returned

        # A step that updates tensors takes its numbers from compiled code even now, so that
        # training gives the same bits wherever it was resumed.
        exact = bool(recording.effects.state) and self._backend == "native"
        agreed = earlier is not None and entry.agrees_with(earlier)
        if not agreed and not (exact and self._credit > _FULL_CREDIT - 10 * _COMPILING):
            self._remember(entry, earlier)
            return recording.returned

        entry.executable = earlier.executable if earlier and agreed else None
        if entry.executable is None:
            self._credit -= _COMPILING
            try:
                entry.executable = Executable(recording.effects, self._backend)
            except (MemoryError, OSError) as error:  # as when there is no room to load LLVM
                self._give_up(
                    f"native code is not to be had ({error!r}), so it replays in NumPy", recording
                )
                entry.executable = Executable(recording.effects, "numpy")
        runner = Runner(recording, entry.executable, functools.partial(jit, backend=self._backend))
        if agreed:
            entry.runner, entry.guards.snapshot = runner, entry.executable.snapshot
        self._remember(entry, earlier)
        return recording.redo(runner.run, FAILED) if exact else recording.returned

    def _remember(self, entry: Entry | None, replaced: Entry | None) -> None:
        # New tuples, so that a call in another thread sees either the old ones or the new.
        entries = [x for x in (entry, *self._entries) if x is not None and x is not replaced]
        self._entries = tuple(entries[:MOST_ENTRIES])
        self._ready = tuple([(x.dispatch, x.runner.run) for x in self._entries if x.runner])

    def _give_up(self, reason: str, recording: Recording | None = None) -> None:
        if self._strict:
            if recording is not None:
                recording.undo()
            raise JitError(f"{self._name()} cannot be compiled, because {reason}.")
        warned, self._refusal = self._refusal, reason
        if not warned:
            message = f"{self._name()} runs uncompiled, because {reason}."
            warnings.warn(message, JitWarning, stacklevel=user_stack_level())


def _judge(recording: Recording, earlier: Entry | None) -> Entry:
    """An entry for the recording, with a refusal if there is cause."""
    # The earlier guards held before this call, so only the function can have broken one.
    changed = earlier.changed_state() if earlier else None
    entry = Entry(recording, guarded=not changed)
    if changed:
        entry.refusal, entry.calls_left = entry.refusal or _changes_state(changed), _PATIENCE
    elif earlier and not entry.refusal and not entry.agrees_with(earlier):
        entry.attempts = earlier.attempts + 1
        if entry.attempts >= _ATTEMPTS:
            place = recording.first_difference(earlier.fingerprint)
            entry.refusal = f"it differs from call to call, at {place}"
    return entry


def _changes_state(guard: Guard) -> str:
    return f"it changes Python state (`{guard.subject}`); keep state in Tensors, or set it outside"


class BoundJitted(functools.partial[Any]):
    """A jitted method of one instance."""

    func: Jitted

    @property
    def __wrapped__(self) -> Any:
        return types.MethodType(self.func, *self.args)

    def scan(self, *sequences: Any, shared: tuple[Any, ...] = ()) -> Any:
        return scan(self.func, self.func._find, self.args, sequences, tuple(shared))

    def explain(self) -> str:
        return str(self.func.explain())


Backend = Literal["native", "numpy"]


@overload
def jit(function: Callable[..., Any], backend: Backend = ..., strict: bool = ...) -> Jitted: ...
@overload
def jit(
    *, backend: Backend = ..., strict: bool = ...
) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(function: Any = None, backend: Backend = "native", strict: bool = False) -> Any:
    """Compile `function`. It returns, changes and raises just what it did before, to rounding.

    The first two calls with arguments of given shapes are recorded, and later ones run native
    code, or replay the recording if `backend="numpy"`. A function that cannot be replayed keeps
    running uncompiled, with one warning; `strict=True` raises `JitError` instead.

    >>> w = ag.tensor([4.0], requires_grad=True)
    >>> @ag.jit
    ... def step(rate):
    ...     w.grad = None
    ...     np.sum(w * w).backward()
    ...     w.assign(w - rate * w.grad)
    >>> for _ in range(4):
    ...     step(0.25)
    >>> w
    tensor([0.25], requires_grad=True)
    """
    if backend not in ("native", "numpy"):
        raise ValueError(f"backend must be 'native' or 'numpy', not {backend!r}.")
    if function is None:
        return functools.partial(jit, backend=backend, strict=strict)
    if not callable(function):
        raise TypeError(
            f"jit needs a function, not a {type(function).__name__}. Write jit(f), not jit(f(x))."
        )
    return Jitted(function, backend, strict)
