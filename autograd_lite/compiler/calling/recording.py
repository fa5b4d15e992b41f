"""Runs a function once for real, and keeps all that a replay of that call needs."""

from collections.abc import Callable, Hashable
from typing import Any

from ... import random
from ...core import Tensor, observing, tree
from ..guards.guards import BY_VALUE, Guard
from ..guards.reach import Reach, Unreplayable
from ..guards.watch import Watch
from ..program.program import frozen
from ..tracing.effects import Effects
from ..tracing.leftovers import replace_everywhere
from ..tracing.recorder import External, Recorder
from ..tracing.stand_in import StandIn, real, stand_in
from ..tracing.substitution import Substitution
from .signature import Signature
from .variables import Variables

_CHEAP_TO_COPY = 16 * 1024  # bytes


class Recording:
    """It has `effects` and `variables` if it `is_complete`, which one with a `refusal` is not."""

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self.signature = Signature(args, kwargs)
        self.guards: list[Guard] = []  # on Python state, as the call has left it
        self.tensor_guards: list[Guard] = []  # on requires_grad, as the call found it
        self.is_complete = False
        self._recorder, self._watch = Recorder(), Watch()
        self._arguments: dict[int, External] = {}
        self._returned: Any = None

        self._returned = self._run(function, args, kwargs)
        if self._watch.obstacle:
            self._recorder.refuse(self._watch.obstacle)
        try:
            self._analyse(function)
        except Unreplayable as error:
            self._recorder.refuse(str(error))
        self.refusal = self._recorder.refusal
        self.externals = list(self._recorder.externals.values())
        self.code = set(self._watch.scopes)
        if self.refusal:
            self._remove_stand_ins()

    @property
    def returned(self) -> Any:
        if any(type(leaf) is StandIn for leaf in tree.flatten(self._returned)[0]):
            return tree.map_leaves(self._real, self._returned)
        return self._returned

    def _run(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        leaves = list(self.signature.leaves)
        for position in self.signature.dynamic:
            leaf = leaves[position]
            plain = not isinstance(leaf, Tensor)
            leaves[position] = stand_in(leaf) if plain else leaf
            self._arguments[position] = self._recorder.external(leaves[position])
            if plain and leaf.flags.fnc and leaf.nbytes > _CHEAP_TO_COPY:
                self._recorder.take_transposed(self._arguments[position])
        substitution = Substitution((args, kwargs), leaves)
        args, kwargs = substitution.value
        try:
            with observing(self._recorder), self._watch.running():
                return function(*args, **kwargs)
        except Exception as error:
            if isinstance(error, TypeError) and any(type(x) is StandIn for x in leaves):
                error.add_note("jit was recording, so array arguments were stand-ins for ndarrays.")
            self._remove_stand_ins()
            raise
        finally:
            if substitution.changed():
                self._recorder.refuse("it changes a list or dict among its arguments")
                substitution.write_back(self._real)

    def _real(self, leaf: Any) -> Any:
        for position, external in self._arguments.items() if type(leaf) is StandIn else ():
            if leaf is external.tensor:
                return self.signature.leaves[position]
        return real(leaf)

    def _remove_stand_ins(self) -> None:
        self._returned = self.returned
        made = [x.tensor for x in self._arguments.values()] + [
            x() for x in self._recorder.stand_ins
        ]
        replace_everywhere([(x, self._real(x)) for x in made if type(x) is StandIn])

    def _reach(self, function: Callable[..., Any]) -> Reach:
        roots = [(getattr(function, "__name__", "f"), function), ("ag.random", random._state)]
        try:
            return Reach(self._watch, [*roots, *self.signature.static])
        except (TypeError, ValueError, LookupError, AttributeError, RuntimeError) as error:
            raise Unreplayable(
                f"an object that it reaches cannot be examined ({error!r})"
            ) from error

    def _analyse(self, function: Callable[..., Any]) -> None:
        reach = self._reach(function)
        if any(type(tensor) is StandIn for tensor, _ in reach.tensors.values()):
            # It has stored an array. That may be set-up, so leave it to the next call to tell.
            self._remove_stand_ins()
            self.guards = self._reach(function).guards
            return
        self.guards = reach.guards
        self.effects = Effects(self._recorder, self._returned, reach.visited)
        if self._watch.formats and any(isinstance(x.what, str) for x in self.effects.results):
            raise Unreplayable("it formats a tensor and returns text; format the result outside")
        externals = self._recorder.externals.values()
        self.guards = []  # should it have lost track of a tensor, they might never hold again
        self.variables = Variables(self.signature, self._arguments, externals, reach.tensors)
        self.guards = reach.guards
        self.tensor_guards, self.is_complete = self.variables.guards, not self._recorder.refusal

    def fingerprint(self) -> tuple[Hashable, ...]:
        """Equal for two recordings only if one can stand for the other."""

        def label(what: Any) -> Any:
            if isinstance(what, External):
                return self.variables.label(what)
            return frozen(what) if isinstance(what, BY_VALUE) else id(what)

        effects = self.effects
        tensors = effects.inputs, effects.writes, effects.grads, effects.cleared, effects.flags
        return (
            *effects.program.fingerprint(),
            *[tuple(map(label, group)) for group in tensors],
            *[external.transposed for external in effects.inputs],
            *[(result.kind, label(result.what)) for result in effects.results],
            effects.structure,
        )

    def first_difference(self, other: tuple[Hashable, ...] | None) -> str:
        """Where this recording parts from the one with the fingerprint `other`."""
        if other is None or not self.is_complete:
            return "what it stores"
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
