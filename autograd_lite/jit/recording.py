"""Runs a function once for real, and keeps all that a replay of that call needs."""

from collections.abc import Callable, Hashable
from typing import Any

from .. import random
from ..core import Tensor, observing, tree
from .effects import Effects
from .guards import BY_VALUE, Guard
from .program import frozen
from .reach import Reach, Unreplayable
from .recorder import External, Recorder
from .signature import Signature
from .stand_in import StandIn, real, stand_in
from .substitution import Substitution
from .variables import Variables
from .watch import Watch


class Recording:
    """If it has a `refusal`, it may lack `effects` and `variables`."""

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self.signature = Signature(args, kwargs)
        self.guards: list[Guard] = []
        self._recorder, self._watch = Recorder(), Watch()
        self._arguments: dict[int, External] = {}

        returned = self.returned = self._run(function, args, kwargs)
        if any(type(leaf) is StandIn for leaf in tree.flatten(returned)[0]):
            self.returned = tree.map_leaves(self._real, returned)
        if self._watch.draw:
            self._recorder.refuse(f"it draws from {self._watch.draw}; ag.random compiles")
        try:
            self._analyse(function, returned)
        except Unreplayable as error:
            self._recorder.refuse(str(error))
        self.refusal = self._recorder.refusal
        self.externals = list(self._recorder.externals.values())
        self.code = set(self._watch.scopes)

    def _run(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        leaves = list(self.signature.leaves)
        for position in self.signature.dynamic:
            if not isinstance(leaves[position], Tensor):
                leaves[position] = stand_in(leaves[position])
            self._arguments[position] = self._recorder.external(leaves[position])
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

    def _analyse(self, function: Callable[..., Any], returned: Any) -> None:
        roots = [(getattr(function, "__name__", "f"), function), ("ag.random", random._state)]
        reach = Reach(self._watch, [*roots, *self.signature.static])
        self.guards = reach.guards
        self.effects = Effects(self._recorder, returned, reach.visited)
        externals = self._recorder.externals.values()
        self.variables = Variables(self.signature, self._arguments, externals, reach.tensors)
        self.guards += self.variables.guards

    def fingerprint(self) -> tuple[Hashable, ...]:
        """Equal for two recordings only if one can stand for the other."""

        def label(what: Any) -> Any:
            if isinstance(what, External):
                return self.variables.label(what)
            return frozen(what) if isinstance(what, BY_VALUE) else id(what)

        effects = self.effects
        tensors = effects.inputs, effects.writes, effects.grads, effects.cleared
        return (
            *effects.program.fingerprint(),
            *[tuple(map(label, group)) for group in tensors],
            *[(result.kind, label(result.what)) for result in effects.results],
            effects.structure,
        )

    def first_difference(self, other: tuple[Hashable, ...]) -> str:
        """Where this recording parts from the one with the fingerprint `other`."""
        operations = self.effects.program.operations
        for value, mine, theirs in zip(operations, self.fingerprint()[1:], other[1:], strict=False):
            if mine != theirs:
                numbers = [arg.data for arg in value.args if arg.data is not None and not arg.shape]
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
