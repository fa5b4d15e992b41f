"""How generated code finds each tensor from outside a call, and tests that it is as recorded."""

from collections.abc import Iterable, Mapping

import numpy as np

from ...core import Tensor
from ..guards.guards import Guard
from ..tracing.transcriber import External, Refusal, node_kind
from .arguments import ArgumentCode

_IDENTITY = "which tensors are passed"


class ExternalCode(dict[External, str]):
    """An expression for each: an argument, a fixed object, or the .grad of one of those.

    `reached` has the tensors that the function can reach by name, by id, each with that name.
    """

    def __init__(
        self,
        arguments: ArgumentCode,
        by_position: dict[int, External],
        externals: Iterable[External],
        reached: dict[int, tuple[Tensor, str]],
    ) -> None:
        self._arguments, self._reached = arguments, reached
        self._name, self._require = arguments.source.name, arguments.require
        self._distinct: list[str] = []  # those that could be one object in another call
        externals, given = list(externals), {x: f"a{i}" for i, x in by_position.items()}
        self._updated = [
            f"id({given.get(x) or self._name(x.tensor)})" for x in externals if x.value_set
        ]
        for position, external in by_position.items():
            self._add_argument(f"a{position}", external)
        nodes = {}
        for external in externals:
            nodes[id(external.tensor)] = external.node
            self._add(external)
        if len(self._distinct) > 1:
            identities = ", ".join(f"id({variable})" for variable in self._distinct)
            arguments.require(f"len({{{identities}}}) == {len(self._distinct)}", _IDENTITY)
        self.guards = [
            _keeps_kind(tensor, node_kind(nodes.get(key, tensor._node)), path)
            for key, (tensor, path) in reached.items()
        ]

    def _add_argument(self, variable: str, external: External) -> None:
        """A later call must have one tensor in two places just where this one does."""
        name, require, tensor = self._name, self._require, external.tensor
        if external in self:
            require(f"{variable} is {self[external]}", _IDENTITY)
            return
        self[external] = variable
        if id(tensor) in self._reached:
            require(f"{variable} is {name(tensor)}", _IDENTITY)
        elif not tensor._is_plain:
            require(f"id({variable}) not in {name(self._reached)}", _IDENTITY)
            self._distinct.append(variable)
            require(f"{variable}._is_scalar is {tensor._is_scalar}", "whether a tensor is a scalar")
            if external.value_set:
                require(f"{variable}._view is None", "whether a tensor is a view")
            elif self._updated:  # a view of one of those would have to follow the update
                apart = f"{variable}._view is None or id({variable}._view.base) not in "
                require(apart + f"({', '.join(self._updated)},)", "whether a tensor is a view")

    def _add(self, external: External) -> None:
        name, require, tensor = self._name, self._require, external.tensor
        fixed = id(tensor) in self._reached
        path = self._reached[id(tensor)][1] if fixed else "an argument"
        if external.grad_of is not None:
            if fixed:
                raise Refusal(f"it reaches `{path}` as a .grad too")
            self[external] = f"{self[external.grad_of]}._grad"
            if self._distinct:
                self._distinct.append(self[external])
        elif external not in self:
            if not fixed:
                raise Refusal(
                    f"it uses a tensor of shape {tensor.shape} that comes neither from its "
                    "arguments nor from a variable that it names. If it rebinds that variable, "
                    "use .assign instead"
                )
            self[external] = name(tensor)

        variable = self[external]
        if external.grad_read:
            state = "None" if external.grad is None else "not None"
            require(f"{variable}._grad is {state}", f"whether {path} has a .grad")
        if not fixed and not tensor._is_plain:
            kind = f"{name(node_kind)}({variable}._node) == {node_kind(external.node)!r}"
            test = kind if external.node else f"{variable}._node is None"
            require(test, f"requires_grad of {path}")

    def keep_plain_arrays_apart(self, reached: Mapping[int, object]) -> None:
        """For code with `is` in it: no two arrays are one, unless they were when recorded."""
        name, leaves = self._name, self._arguments.leaves
        others = {key for key, thing in reached.items() if type(thing) is np.ndarray}
        if any(id(leaves[position]) in others for position in self._arguments.arrays):
            raise Refusal("it uses `is`, and an array argument is one that it reaches by name too")
        plain = [f"id({v})" for x, v in self.items() if x.tensor._is_plain]
        if plain and len(plain) + len(others) > 1:
            identities = f"{{{', '.join(plain)}}} - {name(others)}"
            self._require(f"len({identities}) == {len(plain)}", "which arrays are passed")

    def array(self, external: External) -> str:
        if external.transposed:
            return f"{self[external]}_T"
        return self[external] if external.tensor._is_plain else f"{self[external]}._array"


def _keeps_kind(tensor: Tensor, kind: str, path: str) -> Guard:
    return Guard(
        f"requires_grad of {path}",
        lambda: node_kind(tensor._node) == kind,
        lambda glance: glance.field(tensor, "_node"),
    )
