"""Writes the Python around compiled code, which passes it the arrays and stores the new state.

In it, a0, a1, ... are the arguments, and output i is called oi, or gi if it is a new .grad.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...core.ownership import COUNT_IF_HELD_ONCE, references
from ..native.arrays import aligned_empty
from .executable import Executable
from .outcomes import FAILED
from .recording import Recording
from .results import ResultCode

_WORTH_KEEPING = 2**20  # bytes; a larger Tensor keeps the copy in the layout that native code needs
_HELPERS = {
    "FAILED": FAILED,
    "references": references,
    "empty": np.empty,
    "asarray": np.asarray,
    "aligned_empty": aligned_empty,
}


class Launcher:
    """`lines` run one program on a later call's arguments, once those are in their variables.

    Rather than copy a strided argument of over `most_copied` bytes, they run the function itself.
    """

    def __init__(
        self,
        recording: Recording,
        executable: Executable,
        jit: Callable[..., Any],
        most_copied: float,
    ) -> None:
        arguments, effects, externals = recording.arguments, recording.effects, recording.externals
        self.executable, self._source = executable, arguments.source
        self._source.namespace.update(_HELPERS)
        self.is_native = executable.has_native_code
        self.reads = recording.transcriber.reads[:1]
        self._parameters = [f"a{position}" for position in arguments.arrays]
        self._outputs, self._overwrites = effects.program.outputs, effects.overwrites
        self._inputs = [  # the expression for each input of the program
            f"g{effects.grads[x.grad_of]}._array"
            if x.grad_of in effects.grads
            else externals.array(x)
            for x in effects.inputs
        ]
        # By output, the tensor whose .grad it becomes.
        self._owners = {output: externals[x] for x, output in effects.grads.items()}
        self._examined = [
            f"g{output}._array"
            if output in self._owners
            else self._inputs[self._overwrites[output]]
            for output in effects.examined
        ]
        self._uncompiled = f"return {self._source.name(recording.function)}(*args, **kwargs)"
        self._not_copied = [
            externals.array(x)
            for x in effects.inputs
            if x.tensor._is_plain and x.data.nbytes > most_copied and self.is_native
        ]
        self._opening, self._closing = self._before_call(recording), self._after_call(recording)
        result = ResultCode(recording, jit)
        call = self._native_call() if executable.native else self._general_call()
        self.lines = [*result.first, *self._opening, *result.before, *call, *self._closing]
        self.lines += [*result.after, f"return {result.expression}"]

        # How many of the first arrays `repeater` can take with a row for each step.
        self.most_sequences = 0
        if executable.native and result.stacked and _leaves_guards_intact(recording):
            turned = [self._parameters.index(externals[x]) for x in effects.inputs if x.transposed]
            self.most_sequences = min(turned, default=len(self._parameters))
        self.steps_per_call = 4
        self._stacked = result.stacked
        self._repeaters: dict[int, Callable[..., Any]] = {}

    def _before_call(self, recording: Recording) -> list[str]:
        arguments, externals = recording.arguments, recording.externals
        inputs = recording.effects.inputs
        lines = [
            f"a{position} = asarray(a{position})"
            for position in arguments.arrays
            if isinstance(arguments.leaves[position], np.generic | np.memmap | float)
        ]
        # If native code needs a copy of a small Tensor argument, the caller's keeps its layout.
        for position, x in enumerate(inputs):
            is_passed = x.value in recording.transcriber.arguments and not x.tensor._is_plain
            is_only_read = position not in self._overwrites.values()
            if is_passed and is_only_read and x.data.nbytes <= _WORTH_KEEPING:
                lines.append(f"d{position} = {self._inputs[position]}")
                self._inputs[position] = f"d{position}"
        lines += [f"{externals[x]}_T = {externals[x]}.T" for x in inputs if x.transposed]
        return lines + [f"g{output} = {owner}._grad" for output, owner in self._owners.items()]

    def _after_call(self, recording: Recording) -> list[str]:
        effects, externals = recording.effects, recording.externals
        return [
            *[f"{owner}._grad = g{output}" for output, owner in self._owners.items()],
            *[f"{externals[x]}._grad = None" for x in effects.cleared],
            *[f"{externals[x]}.requires_grad = {x.tensor.requires_grad}" for x in effects.toggled],
        ]

    def repeater(self, sequences: int) -> Callable[..., Any]:
        """`f(count, *arrays)`, whose first few arrays have a row for each of `count` steps.

        It returns how many steps passed their checks, and the stacked results.
        """
        if sequences not in self._repeaters:
            call = self._native_call(self._parameters[:sequences])
            lines = [*self._opening, "done = count", *call, *self._closing]
            lines.append(f"return done, {self._stacked}")
            self._repeaters[sequences] = self._source.function(["count", *self._parameters], lines)
        return self._repeaters[sequences]

    def _native_call(self, sequences: Sequence[str] = ()) -> list[str]:
        native, name = self.executable.native, self._source.name
        assert native is not None
        lines, arrays = [], [*self._inputs, *map(name, native.constants)]
        executable, give_up = (
            name(self.executable),
            "return 0, None" if sequences else "return FAILED",
        )
        if self.executable.may_warn_after_writing:
            changed = f"{name(warnings)}.filters != {name(list(warnings.filters))}"
            lines.append(f"if {changed} and {executable}.would_raise_too_late(): {give_up}")
        stacked = {position for position, array in enumerate(arrays) if array in sequences}
        replaceable = dict(enumerate(self._inputs))
        for output, value in enumerate(self._outputs):
            shape, dtype, grad = value.shape, name(value.dtype), f"g{output}"
            if output in self._owners:
                # Reuse the Tensor if only its owner and this variable hold it.
                held = f"references({self._owners[output]}._grad) > {COUNT_IF_HELD_ONCE + 1}"
                fresh = (
                    f"{grad}._array"
                    if output in self._overwrites
                    else f"aligned_empty({shape}, {dtype})"
                )
                lines.append(f"if {grad} is None or {grad}._node or {held}: {grad} = wrap({fresh})")
            if output in self._overwrites:
                continue
            if output in self._owners:
                replaceable[len(arrays)] = f"{grad}._array"
                arrays.append(f"{grad}._array")
            else:
                stacked.add(len(arrays))
                arrays.append(f"o{output}")
                full = f"(count, *{shape})" if sequences else shape
                lines.append(f"o{output} = empty({full}, {dtype})")

        # The code declines an array that it cannot safely use, by its position.
        function = name(native.bind(stacked if sequences else set()))
        arguments = ", ".join(["count" if sequences else "1", *arrays])
        lines.append(f"while (status := {function}({arguments})) is not None:")
        for position, array in replaceable.items():
            fix = _stored(array, f"{name(native)}.accepted({array}, status)")
            fix = self._uncompiled if array in self._not_copied and not sequences else fix
            lines.append(f"    if status == {position}: {fix}; continue")
        examined = ", ".join(self._examined)
        lines.append(f"    if done := {executable}.steps_taken(status, [{examined}]): break")
        return [*lines, f"    {give_up}"]

    def _general_call(self) -> list[str]:
        """For a program that runs in NumPy, at least in part. It overwrites nothing."""
        call = f"outputs = {self._source.name(self.executable)}({', '.join(self._inputs)})"
        lines = [f"if not {x}.flags.c_contiguous: {self._uncompiled}" for x in self._not_copied]
        lines += [call, "if outputs is None: return FAILED"]
        for output in range(len(self._outputs)):
            if output in self._owners:
                lines.append(f"g{output} = wrap(outputs[{output}])")
            elif output in self._overwrites:
                lines.append(_stored(self._inputs[self._overwrites[output]], f"outputs[{output}]"))
            else:
                lines.append(f"o{output} = outputs[{output}]")
        return lines


def _leaves_guards_intact(recording: Recording) -> bool:
    """Whether the version still applies after a call, so that many steps need only one test."""
    read = [x for x in recording.transcriber.externals.values() if x.grad_read]
    same_grads = all((x.grad is None) == (x.tensor._grad is None) for x in read)
    return same_grads and not recording.effects.toggled


def _stored(place: str, array: str) -> str:
    """An assignment. A Tensor takes its array by a method, which tells its views."""
    tensor = place.removesuffix("._array")
    return f"{place} = {array}" if tensor == place else f"{tensor}._hold({array}, {tensor}._node)"
