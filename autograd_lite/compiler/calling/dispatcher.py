"""What happens to a call that no version in use has served: find one, record, or just run."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

from ...core import current_mode
from ..guards.kinds import is_held_weakly
from ..guards.profiling import collector_paused
from ..policy import MOST_ARGUMENTS, Demand, Policy
from ..program.operations import Program
from ..tracing.origins import user_stack_level
from . import abandoned
from .arguments import Arguments, Keywords, flatten_arguments, signature_of
from .cache import Cache, Shelf
from .executable import Executable
from .launcher import Launcher
from .outcomes import FAILED, MISS, JitError, JitWarning
from .recording import REPEATED_WARNING, Recording
from .version import Version


class Dispatcher(Cache):
    """A cache that fills itself. It is given `jit`, for the backward pass through a version."""

    def __init__(
        self,
        function: Callable[..., Any],
        backend: str,
        strict: bool,
        warn: bool,
        jit: Callable[..., Any],
    ) -> None:
        super().__init__(Policy(strict))
        self._function, self._backend, self._jit = function, backend, jit
        self._strict, self._warn = strict, warn
        self.name: str = getattr(function, "__qualname__", type(function).__name__)
        self.resting = 0  # further calls that are to run uncompiled, without being looked at
        # For `explain`.
        self._recordings = self._calls_waited = 0
        self._last_change: str | None = None
        self._refusal: str | None = None
        self._unrolled: dict[str, str] = {}

    def call(self, args: Arguments, kwargs: Keywords, failed: object = None) -> Any:
        """`failed` is the `call` of a version whose checks have just failed."""
        if current_mode().observers:  # an outer jit or vmap needs to see each operation
            return self._function(*args, **kwargs)
        leaves, structure = flatten_arguments((args, kwargs))
        shelf = self.shelf(signature_of(leaves, structure))
        demand, policy = shelf.demand, self._policy
        for _, in_use in self.ready:
            policy.collect(in_use)
        for version in shelf.compiled:
            if version.call is not failed:
                result = version.call(args, kwargs)
                if result is FAILED:
                    failed = version.call
                elif result is not MISS:
                    self.use(version, shelf)
                    demand.hits += 1
                    return result

        demand.note_misses(1)
        alike = next((x for x in shelf.uncompiled if x.applies(args, kwargs)), None)
        if alike:
            familiar = alike.refusal is None
        else:
            instances = {id(leaf): leaf for leaf in leaves if is_held_weakly(leaf)}
            familiar = bool(instances) and demand.sees_again(instances)
        if alike and alike.refusal and not policy.may_try_again(demand, alike.may_be_set_up):
            self._refuse(alike, shelf)
        elif len(leaves) > MOST_ARGUMENTS:
            self._give_up(f"its arguments hold over {MOST_ARGUMENTS:,} values; pass data as arrays")
        elif policy.may_record(demand, familiar):
            if alike:
                self.remove(alike, shelf)
            with collector_paused():  # or it would search a long program again and again
                return self._record(args, kwargs, shelf, familiar or bool(alike), failed)
        else:
            self._wait(args, kwargs, shelf, failed)
        self._rest(demand)
        return self._function(*args, **kwargs)

    def find(self, args: Arguments, kwargs: Keywords) -> tuple[Version, Shelf] | None:
        """A compiled version that applies."""
        shelf = self.shelf(signature_of(*flatten_arguments((args, kwargs))))
        return next(((x, shelf) for x in shelf.compiled if x.applies(args, kwargs)), None)

    def explain(self) -> str:
        executables = [x.launcher.executable for x in [*self.compiled] if x.launcher][::-1]
        replayed = [x.replayed_because for x in executables if x.replayed_because]
        counts = f"{self._recordings} recordings, {len(executables) - len(replayed)} compiled"
        lines = [f"{self.name} is replayed in NumPy, because {x}." for x in replayed[:1]]
        lines.append(f"{self.name}: {counts}.")
        if self._last_change:
            lines.append(f"Last recorded again because {self._last_change}.")
        if refusal := (self.newest and self.newest.refusal) or self._refusal:
            lines.append(f"Ran uncompiled because {refusal}.")
        for place, why in self._unrolled.items():
            lines.append(f"A loop ({place}) was recorded step by step, because {why}.")
        if waited := self._calls_waited:
            lines.append(f"{waited} calls ran uncompiled, not having earned a compile.")
        return "\n".join([*lines, *map(str, executables[:1])])

    def _rest(self, demand: Demand) -> None:
        if self._refusal and not self.compiled and not self._strict:
            self.resting = self._policy.rest_after_refusal(demand)
        elif len(self.compiled) <= len(self.ready):  # so a rest passes over no compiled version
            self.resting = self._policy.rest_while_waiting(demand)
            self._calls_waited += self.resting
        demand.note_misses(self.resting)

    def _record(
        self, args: Arguments, kwargs: Keywords, shelf: Shelf, familiar: bool, failed: object
    ) -> Any:
        change = self._what_changed(args, kwargs, shelf, failed)
        if len(shelf.compiled).bit_count() == 1:  # the more there are, the longer it takes
            abandoned.drop_abandoned()
        recording = Recording(self._function, args, kwargs, shelf.varying)
        if not recording.was_watched:
            return recording.returned
        self._recordings, self._last_change = self._recordings + 1, change or self._last_change
        shelf.demand.note_recording()
        launcher = None
        if not recording.refusal and self._policy.may_compile(shelf.demand, familiar):
            self._recordings += 1
            recording.rehearse(shelf.distrusted)
            launcher = None if recording.refusal else self._compile(recording, shelf)
        if recording.inconclusive and shelf.demand.may_be_chance():
            return recording.returned
        version = Version(recording, launcher, lambda dead: self._forget(dead, shelf))
        self.add(version, shelf)
        abandoned.track(version)
        if version.refusal:
            self._refuse(version, shelf, recording)
        if launcher is None or not recording.effects.state or not launcher.is_native:
            return recording.returned

        # A step that updates tensors takes its numbers from compiled code even now, so that
        # training gives the same bits wherever it was resumed.
        recording.undo()
        result, distrusted = MISS, shelf.distrusted
        try:
            result = version.call(args, kwargs)
            if result is FAILED and shelf.distrusted != distrusted:
                self.remove(version, shelf)  # this data raises the flags, as a NaN in it does
                result = self._record(args, kwargs, shelf, True, failed)
        finally:
            if result is MISS or result is FAILED:  # as when rounding has tipped a check
                recording.redo()
        return recording.returned if result is MISS or result is FAILED else result

    def _compile(self, recording: Recording, shelf: Shelf) -> Launcher | None:
        effects, self._unrolled = recording.effects, dict(recording.transcriber.unrolled)
        operations = len(effects.program.operations)
        most = self._policy.most_bytes(operations, effects.bytes_touched())
        if recording.compared_bytes > most:
            recording.refusal = (
                f"each call would have to compare the {recording.compared_bytes >> 20} MiB of "
                "plain data that it reaches, which takes longer than the function; pass arrays as "
                "arguments, or wrap them in ag.tensor"
            )
            return None
        try:
            executable = Executable(effects, self._backend)
        except (MemoryError, OSError) as error:  # as when there is no room to load LLVM
            executable = Executable(effects, "numpy")
            executable.replayed_because = f"native code is not to be had ({error!r})"
        if executable.replayed_because:
            self._give_up(f"{executable.replayed_because}, so it is replayed in NumPy", recording)
        self._policy.note_compile(shelf.demand, operations, effects.work())
        executable.on_flags = functools.partial(self._note_flags, executable.program, shelf)
        return Launcher(recording, executable, self._jit_backward, most)

    def _jit_backward(self, function: Any) -> Any:
        function.__qualname__ = f"The backward pass of {self.name}"
        return self._jit(function)

    def _note_flags(self, program: Program, shelf: Shelf, errors: int, has_written: bool) -> None:
        """A version that has written goes, since its state may no longer be finite."""
        shelf.distrusted |= errors
        for version in shelf.compiled if has_written else ():
            if version.launcher and version.launcher.executable.program is program:
                self.remove(version, shelf)

    def _forget(self, version: Version, shelf: Shelf) -> None:
        if version in self.compiled and version.has_lost_an_argument():
            self._policy.refund(shelf.demand)
        self.remove(version, shelf)

    def _what_changed(
        self, args: Arguments, kwargs: Keywords, shelf: Shelf, failed: object
    ) -> str | None:
        for version in shelf.compiled:
            if version.call is failed and version.launcher:
                reads = version.launcher.reads
                return f"what it read changed: {reads[0]}" if reads else "a check failed"
        nearest = next(iter((*shelf.compiled, *shelf.uncompiled)), self.newest)
        if nearest is None:
            gone = "an object that it uses was replaced" if self._recordings else None
            return self._last_change or gone
        obstacle = nearest.obstacle(args, kwargs)
        return f"{obstacle.subject} changed" if obstacle else None

    def _wait(self, args: Arguments, kwargs: Keywords, shelf: Shelf, failed: object) -> None:
        """The call has not earned a recording. Say so, if that goes on and on."""
        self._calls_waited += 1
        latest = next(iter(shelf.uncompiled), None)
        impatient = self._policy.has_lost_patience(shelf.demand, bool(latest or shelf.compiled))
        if latest and latest.refusal and not shelf.compiled:
            self._refuse(latest, shelf)
        elif self._strict or (impatient and not self._refusal):
            change = self._what_changed(args, kwargs, shelf, failed) or self._last_change
            self._give_up(
                f"it keeps having to record again: {change}. Keep what varies in arrays or "
                "Tensors of few different shapes, or out of the function's reach"
            )
        reading = [x for x in shelf.compiled if x.launcher and x.launcher.reads]
        if failed and reading and shelf.demand.keeps_failing():
            self.remove(reading[-1], shelf)  # or each call would try it, and then run uncompiled

    def _refuse(self, version: Version, shelf: Shelf, recording: Recording | None = None) -> None:
        assert version.refusal is not None
        if version.refusal is REPEATED_WARNING:  # that is visible enough
            return
        if not (version.may_be_set_up and shelf.demand.may_be_set_up()):
            self._give_up(version.refusal, recording)

    def _give_up(self, reason: str, recording: Recording | None = None) -> None:
        if self._strict:
            if recording is not None:
                recording.undo()
            raise JitError(f"{self.name} cannot be compiled, because {reason}.")
        warned, self._refusal = self._refusal, reason
        if self._warn and not warned:
            message = f"{self.name} runs uncompiled, because {reason}."
            warnings.warn(message, JitWarning, stacklevel=user_stack_level())
