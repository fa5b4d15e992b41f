"""Runs a program in NumPy."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from ...core import Tensor
from .nested import nested_in
from .operations import Program, Value, forward, pick
from .vocabulary import WRITES
from .writes import in_place_writes

Apply = Callable[[Value, list[Any]], Any]  # on arrays or Tensors, and tuples of them


class Replay:
    """It drops each array after its last use, and may overwrite those of the `spare` inputs."""

    def __init__(self, program: Program, spare: Collection[Value] = ()) -> None:
        self.program = program
        last_use = {arg: value for value in program.operations for arg in value.args}
        for output in program.outputs:
            last_use.pop(output, None)
        self._finished: dict[Value, list[Value]] = {value: [] for value in program.operations}
        for arg, value in last_use.items():
            if arg.data is None:
                self._finished[value].append(arg)
        self._in_place = in_place_writes(program, spare)
        self._inner = {
            value: [Replay(inner, nested.spare(inner)) for inner in nested.programs]
            for value in program.operations
            if value.params and (nested := nested_in(value))
        }

    def __call__(self, inputs: Sequence[Any], apply: Apply | None = None) -> list[Any]:
        """The outputs. `apply(operation, arrays)` stands in for running each operation."""
        arrays, apply = dict(zip(self.program.inputs, inputs, strict=True)), apply or self._forward
        for value, finished in self._finished.items():
            arrays[value] = apply(value, [arrays.get(arg, arg.data) for arg in value.args])
            for arg in finished:
                del arrays[arg]
        return [arrays.get(output, output.data) for output in self.program.outputs]

    def _forward(self, value: Value, args: list[Any]) -> Any:
        if value in self._in_place:
            return WRITES[value.primitive](*args, **value.params)
        if value in self._inner:
            return value.params["nested"].run(args, self._inner[value])
        return forward(value, args)


def differentiably(value: Value, args: list[Any]) -> Any:
    """An `apply` for Tensors, through which gradients flow as they did in the recording."""
    assert value.primitive is not None
    if value.primitive is pick:
        return args[0][value.params["position"]]
    flows = value.flows or [False] * len(args)
    args = [
        arg.detach() if isinstance(arg, Tensor) and arg.requires_grad and not flow else arg
        for arg, flow in zip(args, flows, strict=True)
    ]
    return value.primitive(*args, **value.params)
