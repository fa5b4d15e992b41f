"""What a recorded call changed and returned, in terms of its program's inputs and outputs."""

from collections import Counter
from collections.abc import Container, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from ...core import Tensor, topological_order, tree
from ...core.graph import leads_to_leaf
from ...core.views import View, base_of
from ...ops.indexing import gather
from ...ops.products import matmul
from ...ops.shapes import transpose
from ..program.operations import Value
from ..program.vocabulary import VIEWS
from .floating import is_finite
from .numbers import Number
from .risks import Updates
from .transcriber import External, Refusal, Transcriber, node_kind

BY_VALUE = (int, float, complex, str, bytes, range, slice, np.number, np.bool_, np.dtype)
_PER_ELEMENT = 30  # multiply-adds that take as long as an eager operation on one element
_SMALL = 2**14  # elements


Kind = Literal[
    "static", "passed", "state", "grad", "view", "float", "plain", "constant", "spent", "live"
]


class Result(NamedTuple):
    """One leaf of what the function returns.

    static:       `what` itself.
    passed:       the part of the arguments that is in the variable `what`.
    state, grad:  the External `what`, or its new .grad.
    view:         a view; `what` has the Result that it is a view of, the steps, and their modes.
    plain, float: program output number `what`, as a NumPy value or a Python float.
    constant, spent, live: that output as a Tensor with no graph, a used one, or one to be used.
    """

    kind: Kind
    what: Any
    is_scalar: bool = False
    axes: tuple[int, ...] = ()  # the transpose of the output that has the layout that NumPy gave


class Effects:
    """`known` has the id of each Python object that was there before the call.

    `passed` names, by id, each part of the arguments.
    """

    def __init__(
        self,
        transcriber: Transcriber,
        returned: Any,
        known: Container[int],
        passed: Mapping[int, str],
    ) -> None:
        self._transcriber, externals = transcriber, transcriber.externals.values()
        self._outputs: list[Value] = []
        self.writes: dict[External, int] = {}  # the output that holds each tensor's new values
        self.grads: dict[External, int] = {}  # and each one's new .grad
        self.toggled: list[External] = []  # whose requires_grad changes
        self.cleared: list[External] = []  # whose .grad becomes None
        for external in list(externals):
            if external.value_set:
                self._note_value(external)
            if external.grad_set:
                self._note_grad(external)

        changed = {id(x.tensor) for x in externals if x.value_set}
        views = [x.tensor._view for x in externals if x.tensor._view]
        if any(id(view.base) in changed for view in views):
            raise Refusal("it updates a tensor and uses an older view of it; take the view inside")

        self._known, self._passed = known, passed
        self._new_containers: set[int] = set()
        leaves, self.structure = tree.flatten(returned, self._is_older)
        distinct = {id(leaf): leaf for leaf in leaves}
        self._made: dict[int, Result] = {}
        self._per_base = Counter(id(base_of(x)) for x in distinct.values() if isinstance(x, Tensor))
        self.results = list(map(self._result, leaves))

        # The output that takes each tensor's place, and so may take over its memory.
        successors = {x: self.grads[x.grad_of] for x in externals if x.grad_of in self.grads}
        successors |= self.writes
        used = {*self._outputs, *(arg for value in transcriber.operations for arg in value.args)}
        self.inputs = [x for x in externals if x.value in used or x in successors]
        self.overwrites = {successors[x]: i for i, x in enumerate(self.inputs) if x in successors}
        self.state = {*self.writes.values(), *self.grads.values()}
        self.program = transcriber.program([x.value for x in self.inputs], self._outputs)
        self._add_checks(leaves)

    def _is_older(self, container: object) -> bool:
        """Such a container is returned as it is, and any other is made anew by each call."""
        if id(container) in self._known or id(container) in self._passed:
            return True
        if id(container) in self._new_containers and not isinstance(container, tuple):
            raise Refusal(f"it returns one new {type(container).__name__} twice; return it once")
        self._new_containers.add(id(container))
        return False

    def _add_checks(self, leaves: list[Any]) -> None:
        """Sets the errors that are `watched`, and the outputs that are `examined` after those."""
        transcriber, careful = self._transcriber, bool(self._transcriber.risks.distrusted)
        state = {output: x.tensor for x, output in self.writes.items()}
        state |= {i: x.tensor._grad for x, i in self.grads.items() if x.tensor._grad is not None}
        ends = [x for x in leaves if isinstance(x, Tensor)]
        ends += [x.tensor for x in self.writes if x.set_by_user and x.tensor.size <= _SMALL]
        self.examined = [i for i, x in state.items() if not careful and self._stays_finite(x)]
        steps = {*transcriber.operations[transcriber.end_of_backward :]}
        updates = Updates([self._outputs[i] for i in self.examined], steps) if state else None
        finite = {transcriber.value_of(x) for x in ends if self._stays_finite(x)}
        self.program.operations, errors = transcriber.risks.checked(self.program, finite, updates)
        self.watched = transcriber.heeded & errors

    def _stays_finite(self, tensor: Tensor) -> bool:
        """Even if our own operations ignore their errors, those that NumPy runs may not."""
        is_heeded = bool(self._transcriber.heeded)
        return is_heeded and tensor.dtype.kind in "fc" and is_finite(tensor._array)

    def work(self) -> float:
        """About how many multiply-adds an eager call takes the time of, beside Python's part."""
        return sum(
            value.size * (value.args[0].shape[-1] if value.primitive is matmul else _PER_ELEMENT)
            for value in self.program.operations
            if value.expansion is None
        )

    def bytes_touched(self) -> int:
        """What its operations read and write. An index or a view reads only what it gives."""
        return sum(
            x.size * x.dtype.itemsize
            for value in self.program.operations
            if value.primitive not in VIEWS
            for x in (value, *value.args[value.primitive is gather :])
        )

    def _output(self, array: Any) -> int:
        self._outputs.append(self._transcriber.value_of(array))
        return len(self._outputs) - 1

    def _note_value(self, external: External) -> None:
        tensor, owner = external.tensor, external.grad_of
        if "computed" in (node_kind(tensor._node), node_kind(external.node)):
            raise Refusal(
                f"it updates a tensor of shape {tensor.shape} that outlives the call and has a "
                "graph; detach what you accumulate"
            )
        if node_kind(tensor._node) != node_kind(external.node):
            self.toggled.append(external)
        if tensor._array is not external.data:
            if owner and owner.tensor._grad not in {None, tensor}:
                raise Refusal("it updates a .grad in place and then replaces it")
            self.writes[external] = self._output(tensor)

    def _note_grad(self, external: External) -> None:
        grad = external.tensor._grad
        if grad is None:
            self.cleared.append(external)
        elif grad._node is not None:
            raise Refusal("it leaves a graph on a .grad; use ag.grad for higher derivatives")
        elif grad is not external.grad:
            self.grads[external] = self._output(grad)

    def _result(self, leaf: object) -> Result:
        if id(leaf) not in self._made:
            self._made[id(leaf)] = self._new_result(leaf)
        return self._made[id(leaf)]

    def _new_result(self, leaf: object) -> Result:
        known = self._known
        if id(leaf) in self._passed:
            return Result("passed", self._passed[id(leaf)])
        if isinstance(leaf, Tensor):
            self._transcriber.refuse_labels(leaf)
            return self._tensor_result(leaf)
        if leaf is None or isinstance(leaf, BY_VALUE) or id(leaf) in known:
            return Result("static", leaf)
        if type(leaf) is np.ndarray and id(leaf.base) in known and leaf.base is not None:
            return Result("static", leaf)  # a view of an array that it reaches by name
        if type(leaf) is np.ndarray and leaf.dtype.kind in "fiubc":
            return Result("plain", self._output(leaf))
        raise Refusal(
            f"it returns a new {type(leaf).__name__}; return arrays in lists, tuples or dicts"
        )

    def _in_its_layout(self, kind: Kind, tensor: Tensor) -> Result:
        """Outputs are in C's order. The caller's `ravel` is a view only if it was one in NumPy."""
        array, output = tensor._array, self._output(tensor)
        order = tuple(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))
        if array.flags.c_contiguous or not array.transpose(order).flags.c_contiguous:
            return Result(kind, output, tensor._is_scalar)
        shape, value = array.transpose(order).shape, self._outputs[output]
        turned = Value(shape, value.dtype, transpose, (value,), {"axes": order}, flows=(True,))
        self._outputs[output] = turned
        self._transcriber.operations.append(turned)
        return Result(kind, output, axes=tuple(np.argsort(order).tolist()))

    def _view_result(self, view: View) -> Result:
        """It starts from its base, or from a view that is older than the call."""
        externals = [x.tensor for x in self._transcriber.externals.values()]
        older = {id(x._view.steps): x for x in externals if x._view}
        steps, remaining = [], view.steps
        while remaining is not None and id(remaining) not in older:
            remaining, *step = remaining
            steps.append(step)
        if any(isinstance(x, Tensor) for x in tree.flatten(steps)[0]):
            raise Refusal("it returns a view at a computed place; return a .copy() of it")
        source = self._result(older.get(id(remaining), view.base))
        return Result("view", (source, steps[::-1], view.writable, view.grad_enabled))

    def _tensor_result(self, tensor: Tensor) -> Result:
        transcriber, node = self._transcriber, tensor._node
        if transcriber.is_external(tensor):
            return Result("state", transcriber.external(tensor))
        if (view := tensor._view) and (
            transcriber.is_external(view.base) or self._per_base[id(view.base)] > 1
        ):
            return self._view_result(view)
        if tensor._is_plain:
            return self._in_its_layout("float" if type(tensor) is Number else "plain", tensor)
        for external in self.grads:
            if external.tensor._grad is tensor:
                return Result("grad", external)
        if tensor._grad is not None:
            raise Refusal("it returns a tensor with a .grad of its own; return the .grad")
        if node is None or not leads_to_leaf([node]):
            return self._in_its_layout("spent" if node else "constant", tensor)

        inner = topological_order([node], since=transcriber.start)
        if any(x.holder is not None and x.holder() is not None for x in inner):
            raise Refusal("its result would give a .grad to a tensor made inside; detach it")
        stored = {self._outputs[output] for output in self.writes.values()}
        if self.toggled or not transcriber.updated_leaves <= stored:
            raise Refusal(
                "its result needs a gradient, and it freezes a tensor or updates one twice; "
                "detach the result"
            )
        return self._in_its_layout("live", tensor)
