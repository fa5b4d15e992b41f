"""Writes the Python around compiled code: pass the arrays, store the state, build the result."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core import Node, Primitive, tree, wrap
from .arrays import aligned_empty
from .executable import Executable
from .gradients import as_primitive
from .recorder import External
from .recording import Recording, Result
from .source import Source
from .stand_in import StandIn

FAILED = object()
"""What a runner returns when a check has failed. Nothing has been changed."""

_SPENT = Node(Primitive("jitted function", np.positive))
_SPENT.free()


class Runner:
    """`run(*arrays)` replays one recording on the arrays among a call's arguments."""

    def __init__(
        self, recording: Recording, executable: Executable, jit: Callable[..., Any]
    ) -> None:
        source = self._source = recording.source
        source.namespace.update(
            wrap=wrap, Node=Node, FAILED=FAILED, SPENT=_SPENT, references=sys.getrefcount,
            empty=np.empty, asarray=np.asarray, aligned_empty=aligned_empty,
        )  # fmt: skip
        self._parameters = [f"a{position}" for position in recording.signature.dynamic]
        self._values = recording.program.outputs
        variable = recording.variable
        grads = {x: output for x, output in recording.grads.items() if output is not None}
        self._arrays = [
            f"g{grads[x.grad_of]}._data" if x.grad_of in grads else _array_of(x, variable(x))
            for x in recording.inputs
        ]
        self._donors = recording.donors
        self._grads = {output: variable(x) for x, output in grads.items()}
        self._cleared = [variable(x) for x, output in recording.grads.items() if output is None]
        self.executable = executable

        self._before = [
            f"a{i} = asarray(a{i})"
            for i in recording.signature.dynamic
            if isinstance(recording.signature.leaves[i], np.generic | np.memmap)
        ]
        self._after: list[str] = []
        names = self._results(recording, jit)
        returned = _display(source, recording.structure, iter(names))
        call = self._native_call(()) if self.executable.native else self._general_call()
        self.run = source.function(
            ", ".join(self._parameters), [*self._before, *call, *self._after, f"return {returned}"]
        )

        steady = all(
            (x.grad is None) == (x.tensor._grad is None) for x in recording.externals if x.grad_read
        )
        stackable = all(
            r.kind in ("plain", "constant", "spent") or r.what is None for r in recording.results
        )
        self.repeatable = bool(self.executable.native and steady and stackable)
        self._stacked = _display(source, recording.structure, map(_stacked, recording.results))
        self._repeaters: dict[int, Callable[..., Any]] = {}
        self.steps_per_call = 4

    def repeater(self, sequences: int) -> Callable[..., Any]:
        """`f(count, *arrays)`, whose first few arrays have a row for each of `count` steps.

        It returns how many steps passed their checks, and the stacked results.
        """
        if sequences not in self._repeaters:
            call = self._native_call(self._parameters[:sequences])
            lines = [*self._before, "done = count", *call, f"return done, {self._stacked}"]
            self._repeaters[sequences] = self._source.function(
                ", ".join(["count", *self._parameters]), lines
            )
        return self._repeaters[sequences]

    def _native_call(self, sequences: Sequence[str]) -> list[str]:
        native, name = self.executable.native, self._source.name
        assert native is not None
        lines, arrays = [], [*self._arrays, *map(name, native.constants)]
        stacked = {i for i, array in enumerate(arrays) if array in sequences}
        for output, value in enumerate(self._values):
            shape, dtype = value.shape, name(value.dtype)
            if output in self._grads:
                fresh = (
                    f"g{output}._data"
                    if output in self._donors
                    else f"aligned_empty({shape}, {dtype})"
                )
                lines += [
                    f"g{output} = {self._grads[output]}._grad",
                    # Reuse the Tensor if only its owner, the variable and the call hold it.
                    f"if g{output} is None or g{output}._node"
                    f" or references({self._grads[output]}._grad) > 3:",
                    f"    g{output} = wrap({fresh})",
                ]
                arrays += [f"g{output}._data"] * (output not in self._donors)
            elif output not in self._donors:
                stacked.add(len(arrays))
                lines.append(
                    f"o{output} = empty({f'(count, *{shape})' if sequences else shape}, {dtype})"
                )
                arrays.append(f"o{output}")

        # The code declines an array that it cannot safely use, by its position.
        function = name(native.bind(stacked if sequences else set()))
        arguments = ["count" if sequences else "1", *arrays]
        lines.append(f"while (status := {function}({', '.join(arguments)})) is not None:")
        for position, array in enumerate(arrays):
            if position < len(self._arrays) or array.startswith("g"):
                lines.append(
                    f"    if status == {position}: "
                    f"{array} = {name(native)}.fitted({array}, status); continue"
                )
        if sequences:
            lines += ["    if status == -1: return 0, None", "    done = -1 - status", "    break"]
        else:
            lines.append("    return FAILED")
        lines += [f"{owner}._grad = g{output}" for output, owner in self._grads.items()]
        return lines + [f"{owner}._grad = None" for owner in self._cleared]

    def _general_call(self) -> list[str]:
        lines = [f"g{output} = {owner}._grad" for output, owner in self._grads.items()]
        lines += [
            f"outputs = {self._source.name(self.executable)}({', '.join(self._arrays)})",
            "if outputs is None: return FAILED",
        ]
        for output in range(len(self._values)):
            if output in self._grads:
                lines.append(f"{self._grads[output]}._grad = wrap(outputs[{output}])")
            else:
                target = (
                    self._arrays[self._donors[output]] if output in self._donors else f"o{output}"
                )
                lines.append(f"{target} = outputs[{output}]")
        return lines + [f"{owner}._grad = None" for owner in self._cleared]

    def _results(self, recording: Recording, jit: Callable[..., Any]) -> list[str]:
        """A variable for each leaf of the result."""
        names: dict[int, str] = {}
        order = {value: number for number, value in enumerate(recording.program.operations)}
        # What backward may start from: (array, node) of each input, and of earlier live results.
        saved = {
            x.value: (f"{recording.variable(x)}.copy()", "None")
            if type(x.tensor) is StandIn
            else (f"{recording.variable(x)}._data", f"{recording.variable(x)}._node")
            for x in recording.inputs
        }
        live = [result for result in recording.results if result.kind == "live"]
        for result in (
            *sorted(live, key=lambda r: order.get(self._values[r.what], -1)),
            *recording.results,
        ):
            if id(result) in names:
                continue
            kind, what, is_view = result
            name = names[id(result)] = f"r{len(names)}"
            if kind == "static":
                names[id(result)] = self._source.name(what)
            elif kind == "state":
                self._before.insert(0, f"{name} = {recording.variable(what)}")
            elif kind == "grad":
                self._after.append(f"{name} = {recording.variable(what)}._grad")
            elif kind == "plain":
                self._after.append(f"{name} = o{what}{'' if self._values[what].shape else '[()]'}")
            else:
                node = "SPENT" if kind == "spent" else "None"
                if kind == "live":
                    node = self._node(recording, what, saved, jit)
                    saved[self._values[what]] = f"o{what}", f"{name}._node"
                self._after.append(f"{name} = wrap(o{what}, {node})")
                self._after += [f"{name}._is_view = True"] * is_view
        return [names[id(result)] for result in recording.results]

    def _node(
        self, recording: Recording, output: int, saved: dict[Any, tuple[str, str]], jit: Any
    ) -> str:
        primitive, inputs = as_primitive(recording.program, list(saved), self._values[output], jit)
        arrays = [saved[value][0] for value in inputs]
        older = [array for array in arrays if not array.startswith("o")]
        self._before.append(f"s{output} = [{', '.join(older)}]")  # before the call updates them
        arrays = [f"*s{output}", *arrays[len(older) :]]
        parents = ", ".join(saved[value][1] for value in inputs)
        name = self._source.name(primitive)
        return f"Node({name}, [{', '.join(arrays)}], {{}}, [{parents}], o{output})"


def _array_of(external: External, variable: str) -> str:
    return variable if type(external.tensor) is StandIn else f"{variable}._data"


def _stacked(result: Result) -> str:
    if result.what is None:
        return "None"
    return f"o{result.what}" if result.kind == "plain" else f"wrap(o{result.what})"


def _display(source: Source, structure: tree.Structure, leaves: Any) -> str:
    """An expression that builds nested containers around `leaves`."""
    if structure is None:
        return next(leaves)  # type: ignore[no-any-return]
    kind, keys, children = structure
    items = [_display(source, child, leaves) for child in children]
    if keys is not None:
        items = [f"{source.name(key)}: {item}" for key, item in zip(keys, items, strict=True)]
    inside = "".join(f"{item}, " for item in items)
    if kind in (list, tuple):
        return f"[{inside}]" if kind is list else f"({inside})"
    return f"{source.name(kind)}({inside if keys is None else f'{{{inside}}}'})"
