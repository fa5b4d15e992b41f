"""Turns a recorded program into something that runs: native code, NumPy, or stretches of both."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from ...core import Primitive
from ..program.program import Program, Replay, Value, pick, several
from ..program.simplify import simplify
from ..program.vocabulary import VIEWS
from ..tracing.effects import Effects

MOST_OPERATIONS = 10_000  # which take a few seconds to compile
_SHORTEST_STRETCH = 3


class Executable:
    """`native` is set if the whole program is one native function, which updates state in place."""

    def __init__(self, effects: Effects, backend: str) -> None:
        self.program = simplify(effects.program)
        self.native = self.snapshot = None
        self._stretches: list[Any] = []
        self._in_numpy = self.program.operations
        mixed = self.program
        if backend == "native" and len(self.program.operations) <= MOST_OPERATIONS:
            # Late, because LLVM is slow to import.
            from ..native.function import NativeFunction, is_native
            from ..native.runtime.snapshot import snapshot

            ends = [*self.program.inputs, *self.program.outputs]
            if all(map(is_native, self.program.operations)) and all(
                is_native(Value(v.shape, v.dtype)) for v in ends
            ):
                self.native = NativeFunction(self.program, effects.donors, effects.state)
                self._stretches, self._in_numpy = [self.native], []
            else:
                mixed = self._split(NativeFunction, is_native)
            self.snapshot = snapshot if self._stretches else None
        self._replay = Replay(mixed)

    def _split(self, compile_stretch: Any, is_native: Any) -> Program:
        """Replace each longest stretch of native operations by one call."""
        program = self.program
        levels: dict[Value, int] = {}  # even for native stretches, odd for NumPy
        groups: dict[int, list[Value]] = {}
        for value in program.operations:
            level = max([levels.get(arg, 0) for arg in value.args])
            levels[value] = level + (level % 2 == is_native(value))
            groups.setdefault(levels[value], []).append(value)
        crossing = {a for v in program.operations for a in v.args if levels.get(a) != levels[v]}
        crossing.update(program.outputs)

        new: dict[Value, Value] = {}
        operations: list[Value] = []
        self._in_numpy = []
        for level, group in sorted(groups.items()):
            if (
                level % 2
                or sum(value.primitive not in VIEWS for value in group) < _SHORTEST_STRETCH
            ):
                self._in_numpy += group
                for value in group:
                    new[value] = replace(value, args=tuple([new.get(a, a) for a in value.args]))
                    operations.append(new[value])
                continue
            used = dict.fromkeys(arg for value in group for arg in value.args)
            inputs = [arg for arg in used if levels.get(arg) != level and arg.data is None]
            outputs = [value for value in group if value in crossing]
            self._stretches.append(compile_stretch(Program(inputs, group, outputs), {}, set()))
            args = tuple([new.get(arg, arg) for arg in inputs])
            made = several(Primitive("native", self._stretches[-1]), args, {}, outputs)
            operations += made
            new.update(zip(outputs, made[1:], strict=True))
        return Program(program.inputs, operations, [new.get(v, v) for v in program.outputs])

    def __call__(self, *inputs: Any) -> list[Any] | None:
        """Fresh arrays for the outputs, or None if an operation raised."""
        try:
            return [np.array(output) for output in self._replay(inputs)]
        except Exception:  # the caller runs the function itself, to raise this in its own words
            return None

    def __str__(self) -> str:
        counts = Counter(value.name for value in self._in_numpy if value.primitive is not pick)
        in_numpy = ", ".join(f"{name} ({count})" for name, count in counts.items()) or "nothing"
        parts = [f"Program:\n{_indented(self.program)}", f"Runs in NumPy: {in_numpy}"]
        parts += [f"Native code:\n{_indented(stretch)}" for stretch in self._stretches]
        return "\n".join(parts)


def _indented(thing: Any) -> str:
    return "\n".join(f"  {line}" for line in str(thing).splitlines())
