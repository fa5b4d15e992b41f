"""What a recorded call changed and returned, in terms of its program's inputs and outputs."""

from collections.abc import Container
from typing import Any, Literal, NamedTuple

import numpy as np

from ...core import Tensor, topological_order, tree
from ...core.graph import leads_to_leaf
from ..guards.guards import BY_VALUE
from ..guards.reach import Unreplayable
from ..program.program import Program, Value
from .recorder import External, Recorder, node_kind


class Result(NamedTuple):
    """One leaf of what the function returns.

    static:       `what` itself.
    state, grad:  the External `what`, or its new .grad.
    plain:        program output number `what`, as a NumPy value.
    constant, spent, live: that output as a Tensor with no graph, a used one, or one to be used.
    """

    kind: Literal["static", "state", "grad", "plain", "constant", "spent", "live"]
    what: Any
    is_scalar: bool = False


class Effects:
    """`known` has the id of each Python object that was there before the call."""

    def __init__(self, recorder: Recorder, returned: Any, known: Container[int]) -> None:
        self._recorder = recorder
        self._outputs: list[Value] = []
        self.writes: dict[External, int] = {}  # the output that holds each tensor's new values
        self.grads: dict[External, int] = {}  # and each one's new .grad
        self.flags: dict[External, bool] = {}  # whose requires_grad changes
        self.cleared: list[External] = []  # whose .grad becomes None
        for external in list(recorder.externals.values()):
            if external.value_set:
                self._note_value(external)
            if external.grad_set:
                self._note_grad(external)

        changed = {id(x.tensor) for x in recorder.externals.values() if x.value_set}
        views = [x.tensor._view for x in recorder.externals.values() if x.tensor._view]
        if any(id(view.base) in changed for view in views):
            raise Unreplayable(
                "it updates a tensor and uses an older view of it; take the view inside"
            )

        leaves, self.structure = tree.flatten(returned)
        distinct = {id(leaf): leaf for leaf in leaves}
        results = {key: self._result(leaf, known) for key, leaf in distinct.items()}
        self.results = [results[id(leaf)] for leaf in leaves]

        # The output that takes each tensor's place, and so may take over its memory.
        successors = {
            x: self.grads[x.grad_of] for x in recorder.externals.values() if x.grad_of in self.grads
        }
        successors |= self.writes
        used = {*self._outputs, *(arg for value in recorder.operations for arg in value.args)}
        self.inputs = [x for x in recorder.externals.values() if x.value in used or x in successors]
        self.donors = {successors[x]: i for i, x in enumerate(self.inputs) if x in successors}
        self.state = {*self.writes.values(), *self.grads.values()}
        self.program = Program([x.value for x in self.inputs], recorder.operations, self._outputs)

    def _output(self, array: Any) -> int:
        self._outputs.append(self._recorder.value_of(array))
        return len(self._outputs) - 1

    def _note_value(self, external: External) -> None:
        tensor, owner = external.tensor, external.grad_of
        if "computed" in (node_kind(tensor._node), node_kind(external.node)):
            raise Unreplayable(
                f"it updates a tensor of shape {tensor.shape} that outlives the call and has a "
                "graph; detach what you accumulate"
            )
        if node_kind(tensor._node) != node_kind(external.node):
            self.flags[external] = tensor.requires_grad
        if tensor._data is not external.data:
            if owner and owner.tensor._grad not in {None, tensor}:
                raise Unreplayable("it updates a .grad in place and then replaces it")
            self.writes[external] = self._output(tensor)

    def _note_grad(self, external: External) -> None:
        grad = external.tensor._grad
        if grad is None:
            self.cleared.append(external)
        elif grad._node is not None:
            raise Unreplayable("it leaves a graph on a .grad; use ag.grad for higher derivatives")
        elif grad is not external.grad:
            self.grads[external] = self._output(grad)

    def _result(self, leaf: Any, known: Container[int]) -> Result:
        if isinstance(leaf, Tensor):
            return self._tensor_result(leaf)
        if leaf is None or isinstance(leaf, BY_VALUE) or id(leaf) in known:
            return Result("static", leaf)
        if isinstance(leaf, np.ndarray):
            return Result("plain", self._output(leaf))
        raise Unreplayable(
            f"it returns a new {type(leaf).__name__}; return arrays in lists, tuples or dicts"
        )

    def _tensor_result(self, tensor: Tensor) -> Result:
        recorder, node = self._recorder, tensor._node
        if recorder.is_external(tensor):
            return Result("state", recorder.external(tensor))
        if isinstance(tensor, np.ndarray):
            return Result("plain", self._output(tensor))
        for external in self.grads:
            if external.tensor._grad is tensor:
                return Result("grad", external)
        if tensor._grad is not None:
            raise Unreplayable("it returns a tensor with a .grad of its own; return the .grad")
        if node is None or not leads_to_leaf([node]):
            return Result("spent" if node else "constant", self._output(tensor), tensor._is_scalar)

        inner = topological_order([node], since=recorder.start)
        if any(x.holder is not None and x.holder() is not None for x in inner):
            raise Unreplayable("its result would give a .grad to a tensor made inside; detach it")
        if self.flags or not recorder.updated_leaves <= {
            self._outputs[i] for i in self.writes.values()
        }:
            raise Unreplayable(
                "its result needs a gradient, and it freezes a tensor or updates one twice; "
                "detach the result"
            )
        return Result("live", self._output(tensor), tensor._is_scalar)
