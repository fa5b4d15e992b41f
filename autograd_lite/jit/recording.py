"""Runs a function once for real, and says what a replay must read, write and return."""

from collections.abc import Callable, Hashable
from typing import Any, Literal, NamedTuple

import numpy as np

from .. import random
from ..core import Node, Tensor, current_mode, observing, topological_order, tree
from .guards import BY_VALUE, Guard
from .program import Program, Value, frozen
from .reach import Reach, Unguardable
from .recorder import External, Recorder
from .signature import Signature, Test
from .source import Source
from .stand_in import StandIn, real, stand_in
from .substitution import Substitution
from .watch import Watch


class Result(NamedTuple):
    """One leaf of what the function returns.

    static:       `what` itself.
    state, grad:  the external tensor numbered `what`, or its new .grad.
    plain:        program output `what`, as a NumPy value.
    constant, spent, live: that output as a Tensor with no graph, a used one, or one to be used.
    """

    kind: Literal["static", "state", "grad", "plain", "constant", "spent", "live"]
    what: Any
    is_view: bool = False


class Recording:
    """External tensor i is called `variables[i]` in generated code."""

    def __init__(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self.source = Source(current_mode=current_mode)
        self.signature = Signature(self.source, args, kwargs)
        self.signature.lines.append(
            Test(f"current_mode() == {self.source.name(current_mode())}", "no_grad")
        )
        self.guards: list[Guard] = []
        self._recorder, self._watch = Recorder(), Watch()
        self._outputs: list[Value] = []
        self._variables: dict[External, str] = {}

        returned = self._run(function, args, kwargs)
        leaves, self.structure = tree.flatten(returned)
        has_stand_ins = any(type(leaf) is StandIn for leaf in leaves)
        self.returned = (
            tree.unflatten(self.structure, map(self._real, leaves)) if has_stand_ins else returned
        )
        self.code = set(self._watch.scopes)
        try:
            static = [
                (p, leaf)
                for i, (p, leaf) in enumerate(
                    zip(self.signature.paths, self.signature.leaves, strict=True)
                )
                if not self._arguments.get(i)
            ]
            roots = [(getattr(function, "__name__", "f"), function), ("ag.random", random._state)]
            reach = Reach(self._watch, [*roots, *static])
            self.guards = reach.guards
            self._describe(leaves, reach)
        except Unguardable as error:
            self._recorder.refuse(str(error))
        if self._watch.draw:
            self._recorder.refuse(f"it draws from {self._watch.draw}; ag.random compiles")
        self.refusal = self._recorder.refusal
        self.externals = list(self._recorder.externals.values())

    def _run(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        leaves = list(self.signature.leaves)
        self._arguments: dict[int, External] = {}
        for position in self.signature.dynamic:
            if not isinstance(leaves[position], Tensor):
                leaves[position] = stand_in(leaves[position])
            external = self._arguments[position] = self._recorder.external(leaves[position])
            self._variables.setdefault(external, f"a{position}")
        substitution = Substitution((args, kwargs), leaves)
        args, kwargs = substitution.value
        try:
            with observing(self._recorder), self._watch.running():
                return function(*args, **kwargs)
        finally:
            if substitution.changed():
                self._recorder.refuse("it changes a list or dict among its arguments")
                substitution.write_back(self._real)

    def _real(self, leaf: Any) -> Any:
        for position, external in self._arguments.items() if type(leaf) is StandIn else ():
            if leaf is external.tensor:
                return self.signature.leaves[position]
        return real(leaf)

    def _describe(self, leaves: list[Any], reach: Reach) -> None:
        recorder = self._recorder
        self.writes: dict[External, int] = {}  # the output that holds each tensor's new values
        self.grads: dict[External, int | None] = {}
        for external in list(recorder.externals.values()):
            self._describe_changes(external)
        results: dict[int, Result] = {}
        for leaf in leaves:
            if id(leaf) not in results:
                results[id(leaf)] = self._describe_result(leaf, reach)
        self.results = [results[id(leaf)] for leaf in leaves]
        self._describe_tensors(reach)

        used = {*self._outputs, *(arg for value in recorder.operations for arg in value.args)}
        self.inputs = [
            external
            for external in recorder.externals.values()
            if external.value in used
            or external in self.writes
            or (external.grad_of and self.grads.get(external.grad_of) is not None)
        ]
        self.program = Program([x.value for x in self.inputs], recorder.operations, self._outputs)

        # The outputs that outlive the call, and the input whose memory each may take over.
        grads = {x: output for x, output in self.grads.items() if output is not None}
        self.state = {*self.writes.values(), *grads.values()}
        self.donors = {
            output: position
            for position, x in enumerate(self.inputs)
            if (output := grads[x.grad_of] if x.grad_of in grads else self.writes.get(x))
            is not None
        }

    def _output(self, array: Any) -> int:
        self._outputs.append(self._recorder.value_of(array))
        return len(self._outputs) - 1

    def _describe_changes(self, external: External) -> None:
        tensor, grad = external.tensor, external.tensor._grad
        if external.value_set and (
            _kind(tensor._node) != _kind(external.node) or not tensor.is_leaf
        ):
            self._recorder.refuse(
                "it changes requires_grad of a tensor that outlives the call, or gives it a "
                "graph (detach what you accumulate)"
            )
        if external.value_set and tensor._data is not external.data:
            self.writes[external] = self._output(tensor)
            owner = external.grad_of
            if owner and owner.tensor._grad not in {None, tensor}:
                self._recorder.refuse("it updates a .grad in place and then replaces it")
        if external.grad_set and (grad is None or grad is not external.grad):
            self.grads[external] = None if grad is None else self._output(grad)
            if grad is not None and grad._node is not None:
                self._recorder.refuse(
                    "it leaves a graph on a .grad; use ag.grad for higher derivatives"
                )

    def _describe_result(self, leaf: Any, reach: Reach) -> Result:
        recorder = self._recorder
        if (
            leaf is None
            or isinstance(leaf, BY_VALUE)
            or (id(leaf) in reach.visited and not isinstance(leaf, Tensor))
        ):
            return Result("static", leaf)
        if not isinstance(leaf, Tensor | np.ndarray):
            raise Unguardable(
                f"it returns a new {type(leaf).__name__}; return arrays in lists, tuples or dicts"
            )
        if isinstance(leaf, Tensor) and recorder.is_external(leaf):
            return Result("state", recorder.external(leaf))
        if isinstance(leaf, np.ndarray):
            return Result("plain", self._output(leaf))
        for external in self.grads:
            if external.tensor._grad is leaf:
                return Result("grad", external)

        graph = topological_order([leaf._node]) if leaf._node else []
        live = any(node.primitive is None for node in graph)
        waiting = any(
            node.time > recorder.start and node.holder and node.holder() is not None
            for node in graph
        )
        if leaf._grad is not None or (live and (waiting or recorder.uses_updated_leaf)):
            recorder.refuse(
                "it returns a tensor that has or awaits a .grad of its own, or that depends on "
                "a parameter it has updated; return .grad or .detach() instead"
            )
        return Result(
            "live" if live else "spent" if graph else "constant", self._output(leaf), leaf._is_view
        )

    def _describe_tensors(self, reach: Reach) -> None:
        """Guards on all the state of a Tensor that is not a run-time input."""
        name, externals = self.source.name, self._recorder.externals
        tests = self.signature.lines
        tensors = {
            f"a{i}": x
            for i, x in self._arguments.items()
            if isinstance(self.signature.leaves[i], Tensor)
        }
        for variable, external in tensors.items():
            fixed = id(external.tensor) in reach.tensors
            twin = name(external.tensor) if fixed else self._variables[external]
            test = (
                f"{variable} is {twin}"
                if twin != variable
                else f"id({variable}) not in {name(reach.tensors)}"
            )
            tests.append(Test(test, "which tensors are passed"))
            if external.value_set:
                tests.append(
                    Test(
                        f"{variable}._is_view is {external.tensor._is_view}",
                        "whether an argument is a view",
                    )
                )
        distinct = [variable for variable, x in tensors.items() if self._variables[x] == variable]

        for external in externals.values():
            path = reach.tensors.get(id(external.tensor), (None, "an argument"))[1]
            if external.grad_of is not None:
                self._variables[external] = f"{self._variables[external.grad_of]}._grad"
                if id(external.tensor) in reach.tensors:
                    raise Unguardable(f"it reaches `{path}` as a .grad too")
                if tensors:
                    distinct.append(self._variables[external])
            elif external not in self._variables:
                if id(external.tensor) not in reach.tensors:
                    raise Unguardable(
                        f"it uses a tensor of shape {external.tensor.shape} that comes neither "
                        "from its arguments nor from a variable that it names"
                    )
                self._variables[external] = name(external.tensor)
            variable = self._variables[external]
            if external.grad_read:
                test = f"{variable}._grad is {'None' if external.grad is None else 'not None'}"
                tests.append(Test(test, f"whether {path} has a .grad"))
            if type(external.tensor) is not StandIn and id(external.tensor) not in reach.tensors:
                test = f"{name(_kind)}({variable}._node) == {_kind(external.node)!r}"
                tests.append(
                    Test(
                        test if external.node else f"{variable}._node is None",
                        f"requires_grad of {path}",
                    )
                )
        if len(distinct) > 1:
            test = f"len({{id({'), id('.join(distinct)})}}) == {len(distinct)}"
            tests.append(Test(test, "which tensors are passed"))
        for tensor, path in reach.tensors.values():
            node = externals[id(tensor)].node if id(tensor) in externals else tensor._node
            self.guards.append(_keeps_kind(tensor, _kind(node), path))

    def variable(self, external: External) -> str:
        """The expression for an external tensor in generated code."""
        return self._variables[external]

    def fingerprint(self) -> tuple[Hashable, ...]:
        """Equal for two recordings only if one can stand for the other."""

        def label(what: Any) -> Hashable:
            if not isinstance(what, External):
                return frozen(what) if what is None or isinstance(what, BY_VALUE) else id(what)
            variable = self._variables[what]
            return (
                variable
                if variable[0] == "a"
                else ("grad", label(what.grad_of))
                if what.grad_of
                else id(what.tensor)
            )

        changes = [(label(x), output) for x, output in (*self.writes.items(), *self.grads.items())]
        results = [(result.kind, label(result.what)) for result in self.results]
        return (
            *self.program.fingerprint(),
            *map(label, self.inputs),
            *changes,
            *results,
            self.structure,
        )

    def first_difference(self, other: tuple[Hashable, ...]) -> str:
        """Where this recording parts from the one with the fingerprint `other`."""
        pairs = zip(self.program.operations, self.fingerprint()[1:], other[1:], strict=False)
        for value, mine, theirs in pairs:
            if mine != theirs:
                numbers = [
                    str(arg.data) for arg in value.args if arg.data is not None and not arg.shape
                ]
                return f"`{value.name}`" + "".join(f" with {number}" for number in numbers)
        return "what it returns or stores"

    def redo(self, run: Callable[..., Any], failed: Any) -> Any:
        """Replace the call's effects and result by those of `run`, from the same start."""
        result = failed
        self.undo()
        try:
            result = run(*[self.signature.leaves[i] for i in self.signature.dynamic])
        finally:
            if result is failed:  # rounding has tipped a check that the function itself passed
                self.undo()
        return self.returned if result is failed else result

    def undo(self) -> None:
        """Put every tensor back as it was before the call. Doing so twice undoes that."""
        for external in self.externals:
            external.swap()


def _kind(node: Node | None) -> str:
    return "constant" if node is None else "leaf" if node.primitive is None else "computed"


def _keeps_kind(tensor: Tensor, kind: str, path: str) -> Guard:
    place = "field", tensor, "_node"
    return Guard(f"requires_grad of {path}", lambda: _kind(tensor._node) == kind, place)
