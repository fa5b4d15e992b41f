"""Turns a recorded program into something that runs: native code, NumPy, or stretches of both."""

import textwrap
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ...core import Primitive
from ..native.support import why_not_native
from ..policy import SHORTEST_STRETCH
from ..program.errors import IN_ERRSTATE, IN_WARNINGS
from ..program.nested import Nested, Run, nested_in
from ..program.operations import Program, Value, pick, several
from ..program.outline import outline
from ..program.replay import Replay
from ..program.simplify import simplify
from ..program.vocabulary import VIEWS
from ..tracing import floating
from ..tracing.effects import Effects
from ..tracing.origins import user_stack_level

if TYPE_CHECKING:
    from ..native.function import NativeFunction


class Executable:
    """`native` is set if the whole program is one native function, which updates state in place.

    `replayed_because` says why a program that was to be native runs in NumPy from end to end.
    """

    def __init__(self, effects: Effects, backend: str) -> None:
        self.program = simplify(outline(effects.program))
        self.native: NativeFunction | None = None
        self.on_flags: Callable[[int, bool], None] = lambda errors, has_written: None
        self._watched, self._has_state = effects.watched, bool(effects.state)
        self.replayed_because = why_not_native(self.program) if backend == "native" else None
        self._stretches: list[NativeFunction] = []
        self._in_numpy = self.program.operations
        if backend != "native" or self.replayed_because:
            self._run: Run = Replay(self.program)
            return

        from ..native import function  # late, because LLVM is slow to import

        self._in_numpy = []
        recorded = [external.data for external in effects.inputs]
        if function.is_all_native(self.program):
            self.native = function.NativeFunction(
                self.program, effects.overwrites, effects.state, recorded, effects.watched
            )
            self._stretches.append(self.native)
        else:
            self._run = self._mixed(self.program, recorded=recorded)

    @property
    def has_native_code(self) -> bool:
        return bool(self._stretches)

    def _mixed(
        self, program: Program, spare: Collection[Value] = (), recorded: Sequence[Any] = ()
    ) -> Run:
        """Replace each longest stretch of native operations by one call."""
        from ..native.function import NativeFunction, is_native

        levels: dict[Value, int] = {}  # even for native stretches, odd for NumPy
        groups: dict[int, list[Value]] = {}
        for value in program.operations:
            level = max([levels.get(arg, 0) for arg in value.args], default=0)
            moves_on = value.primitive is not pick and level % 2 == is_native(value)
            levels[value] = level + moves_on
            groups.setdefault(levels[value], []).append(value)
        crossing = {a for v in program.operations for a in v.args if levels.get(a) != levels[v]}
        crossing.update(program.outputs)

        held = dict(zip(program.inputs, recorded, strict=False))
        new: dict[Value, Value] = {}
        operations: list[Value] = []
        for level, group in sorted(groups.items()):
            if level % 2 or not _is_worth_a_call(group):
                self._in_numpy += group
                for value in group:
                    new[value] = replace(value, args=tuple([new.get(a, a) for a in value.args]))
                    if nested := nested_in(value):
                        new[value].primitive, new[value].params = self._stepwise(nested), {}
                    operations.append(new[value])
                continue
            used = dict.fromkeys(arg for value in group for arg in value.args)
            inputs = [arg for arg in used if levels.get(arg) != level and arg.data is None]
            outputs = [value for value in group if value in crossing]
            stretch = Program(inputs, group, outputs)
            self._stretches.append(
                NativeFunction(stretch, {}, set(), list(map(held.get, inputs)), self._watched)
            )
            args = [new.get(arg, arg) for arg in inputs]
            made = several(Primitive("native", self._stretches[-1]), args, {}, outputs)
            operations += made
            new.update(zip(outputs, made[1:], strict=True))
        outputs = [new.get(value, value) for value in program.outputs]
        return Replay(Program(program.inputs, operations, outputs), spare)

    def _stepwise(self, nested: Nested) -> Primitive:
        """Python takes the steps of a loop, or makes the calls, since some part needs NumPy."""
        runs = [self._mixed(program, nested.spare(program)) for program in nested.programs]
        return Primitive("stepwise", lambda *args: nested.run(args, runs))

    def __call__(self, *inputs: Any) -> list[Any] | None:
        """Fresh arrays for the outputs, or None if an operation raised."""
        actions: Any = {k: "raise" for k, bit in IN_ERRSTATE.items() if bit & self._watched}
        try:
            with np.errstate(all="ignore", **actions):
                return [np.array(output) for output in self._run(inputs)]
        except FloatingPointError as error:
            named = sum(bit for bit, words in IN_WARNINGS.items() if words in str(error))
            self.on_flags(named, False)
            return None
        except Exception:  # the caller runs the function itself, to raise this in its own words
            return None

    @property
    def may_warn_after_writing(self) -> bool:
        return bool(self.native and self._has_state and self._watched)

    def would_raise_too_late(self) -> bool:
        """Where warnings are errors, nothing may be written first. That takes a careful version."""
        if floating.warnings_raise():
            self.on_flags(self._watched, False)
            return True
        return False

    def steps_taken(self, status: int, examined: list[Any]) -> int:
        """After native code has stopped. If it met an error in what it has written, this warns."""
        from ..native.runtime.door import stop_of  # late, because LLVM is slow to import

        step, errors, has_ended = stop_of(status)
        has_written = has_ended and self._has_state
        if errors:
            self.on_flags(errors, has_written)
        if has_written and not all(map(floating.is_finite, examined)):
            for words in [words for bit, words in IN_WARNINGS.items() if bit & errors]:
                message = f"{words} encountered in a compiled update"
                warnings.warn(message, RuntimeWarning, stacklevel=user_stack_level())
        return step + has_written

    def __str__(self) -> str:
        counts = Counter(value.name for value in self._in_numpy if value.primitive is not pick)
        in_numpy = ", ".join(f"{name} ({count})" for name, count in counts.items()) or "nothing"
        parts = [f"Program:\n{_indented(self.program)}", f"Runs in NumPy: {in_numpy}"]
        parts += [f"Native code:\n{_indented(stretch)}" for stretch in self._stretches]
        return "\n".join(parts)


def _is_worth_a_call(group: list[Value]) -> bool:
    working = [value for value in group if value.primitive not in VIEWS]
    return len(working) >= SHORTEST_STRETCH or any(map(nested_in, working))


def _indented(thing: object) -> str:
    return textwrap.indent(str(thing), "  ")
