"""Records a call in two runs: the real one, which is watched, and a rehearsal on stand-ins.

The real run gets the caller's own arguments, so its result and its effects are the function's,
whatever it does. Only a call that proved pure is rehearsed, and nothing of a rehearsal remains.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import random
from ...core import Tensor, observing, tree
from ..guards import guards
from ..guards.guards import Guard, first_broken
from ..guards.kinds import CONTAINERS
from ..guards.watch import Watch
from ..tracing import floating
from ..tracing.disguise import disguised
from ..tracing.effects import BY_VALUE, Effects
from ..tracing.loops.capturing import LoopTranscriber
from ..tracing.numbers import number_stand_in
from ..tracing.risks import FLAGGED
from ..tracing.stand_in import stand_in
from ..tracing.transcriber import Refusal, Transcriber
from ..tracing.unused import Unused
from .agreement import agree
from .arguments import ArgumentCode, Arguments, Keywords, flatten_arguments
from .externals import ExternalCode
from .varying import VaryingValues, likely_needed

REPEATED_WARNING = "NumPy warns of its arithmetic, and every warning is to be shown"
_CHANGES_ARGUMENTS = "it changes a list or dict among its arguments"
_CHEAP_TO_COPY = 16 * 1024  # bytes


class Recording:
    """After the real run: what it `returned`, the `guards` on what it read, and any `refusal`.

    A refusal `may_be_set_up` if the call changed Python's state, and is `inconclusive` if a call
    just like it may fare better. Once `rehearse` has succeeded there are `effects`,
    `externals` and `tensor_guards` too.
    """

    def __init__(
        self, function: Callable[..., Any], args: Arguments, kwargs: Keywords, seen: VaryingValues
    ) -> None:
        self._call, self._varying = (args, kwargs), seen
        seen.note(flatten_arguments((args, kwargs))[0])
        self.arguments = arguments = ArgumentCode(args, kwargs, seen.positions)
        self.tensor_guards: list[Guard] = []
        self._unused: list[Unused] = []
        self.function, self.may_be_set_up, self.inconclusive = function, False, False
        generator, name = random.current_state(), getattr(function, "__name__", "f")
        roots = [(name, function, False), ("ag.random", generator, False), *arguments.roots]
        self._watch = watch = Watch(roots)
        self.returned = watch.run(functools.partial(function, *args, **kwargs))
        self.guards, self.refusal = watch.guards, watch.obstacle
        if id(generator) in watch.changed:
            self.guards.append(guards.reading("the generator of ag.random", random.current_state))
        self.compared_bytes = watch.walk.compared_bytes
        self.was_watched = watch.saw_everything or bool(watch.obstacle)
        self._after = watch.after()
        if not arguments.matches((args, kwargs), arguments.leaves):
            self.refusal = self.refusal or _CHANGES_ARGUMENTS
        self.changed = None if self.refusal else watch.changed_state()
        if self.changed:
            self.refusal, self.may_be_set_up = _changes_state(self.changed.subject), True

    def undo(self) -> None:
        """Put every tensor back as it was before the call."""
        self._watch.before.restore()

    def redo(self) -> None:
        """Put every tensor as the real run left it."""
        self._after.restore()

    def rehearse(self, distrusted: int) -> None:
        """Run the function again, from the same start, and write down its operations.

        If that fails with stand-ins for the Python values that vary, it may need some of them as
        they are. So it tries again with more and more of the real ones.
        """
        if self._watch.changed and floating.warnings_raise():
            distrusted = FLAGGED  # a flag may go up after the writes, too late to raise
        self._rehearse(distrusted)
        first, varying, needed = self.arguments, self._varying, set[int]()
        while self.refusal and (untried := varying.positions - needed):
            stand_ins = zip(self.arguments.unused, self._unused, strict=False)
            used = {position for position, unused in stand_ins if unused.was_used}
            needed |= likely_needed(first.leaves, untried, used)
            if not all(isinstance(first.leaves[x], BY_VALUE) for x in needed):
                varying.fix(needed)
                self.inconclusive = True  # the watch has not guarded what is in those
                return
            self.arguments = ArgumentCode(*self._call, varying.positions - needed)
            self.refusal, self.may_be_set_up, self.inconclusive = None, False, False
            self._rehearse(distrusted)
        if self.refusal:  # so the values that vary were not the cause
            self.arguments = first
        else:
            varying.fix(needed)

    def _rehearse(self, distrusted: int) -> None:
        transcriber = self.transcriber = LoopTranscriber(self._watch.watch_state, distrusted)
        self.undo()
        try:
            returned = self._run_on_stand_ins(transcriber)
            written = [x.tensor for x in self.effects.writes]
            rehearsed = returned, [tensor.detach() for tensor in written]
        except Refusal as refusal:
            self.refusal = str(refusal)
        except Exception as error:
            self.refusal = f"it needs real arrays, and fails on jit's stand-ins with {error!r}"
        finally:
            transcriber.before.restore()
            self.redo()
            self._undo_stores()
        if not self.refusal and not agree((self.returned, written), rehearsed):
            self.refusal, self.inconclusive = "two runs from one start gave different results", True
        met = transcriber.risks.met
        if not self.refusal and met.bits & FLAGGED & ~distrusted:
            self._rehearse(distrusted | met.bits & FLAGGED)  # or the flags would stop every call
        elif not self.refusal and (met.bits or met.in_integers or self._watch.has_warned):
            self._allow_for_warnings()

    def _stand_ins(self, transcriber: Transcriber, by_identity: bool) -> list[Any]:
        """The rehearsal's arguments. `by_identity`, an array that comes twice has one stand-in."""
        leaves, made = list(self.arguments.leaves), dict[int, Tensor]()
        for position in self.arguments.arrays:
            leaf = leaves[position]
            if type(leaf) is float:
                leaves[position] = number_stand_in(leaf)
            elif not isinstance(leaf, Tensor):
                key = id(leaf) if by_identity else position
                leaves[position] = made.setdefault(key, stand_in(leaf))
            external = transcriber.external(leaves[position])
            transcriber.arguments.add(external.value)
            large = type(leaf) in (np.ndarray, np.memmap) and leaf.nbytes > _CHEAP_TO_COPY
            if large and leaf.flags.fnc and not external.transposed:
                transcriber.take_transposed(external)
        for position, unused in zip(self.arguments.unused, self._unused, strict=True):
            leaves[position] = unused
        return leaves

    def _run_on_stand_ins(self, transcriber: Transcriber) -> Any:
        arguments, watch = self.arguments, self._watch
        by_identity = any(names.compares_identity for names, _ in watch.users_code)
        if by_identity:
            arguments = self._keep_identities()
        self._unused = [Unused(arguments.leaves[position]) for position in arguments.unused]
        leaves = self._stand_ins(transcriber, by_identity)
        by_position = {x: transcriber.external(leaves[x]) for x in arguments.arrays}
        args, kwargs = nested = tree.unflatten(arguments.structure, leaves)
        passed = arguments.variables_of(nested)
        passed |= {id(leaves[x]): f"a{x}" for x in arguments.arrays + arguments.unused}

        with disguised(watch.type_tests()), transcriber.muting_warnings(), observing(transcriber):
            returned = self.function(*args, **kwargs)
            for leaf in tree.flatten(returned, lambda x: id(x) in watch.walk.visited)[0]:
                if isinstance(leaf, Tensor) and leaf._view is not None:
                    transcriber.value_of(leaf)  # if out of date, it must derive itself in here
        if transcriber.refusal:  # which the function has caught
            raise Refusal(transcriber.refusal)
        if not arguments.matches(nested, leaves):
            raise Refusal(_CHANGES_ARGUMENTS)
        self.effects = Effects(transcriber, returned, watch.walk.visited, passed)
        self.externals = ExternalCode(
            arguments, by_position, transcriber.externals.values(), watch.walk.tensors
        )
        if by_identity:
            self.externals.keep_plain_arrays_apart(watch.walk.visited)
        # A result's layout follows the arguments' only if it has two axes longer than one.
        exactly = transcriber.layouts_matter or any(x.kind == "view" for x in self.effects.results)
        tensors = [x for x in tree.flatten(returned)[0] if issubclass(type(x), Tensor)]
        if exactly or any(np.count_nonzero(np.greater(x.shape, 1)) > 1 for x in tensors):
            arguments.require_layouts(exactly)
        self.tensor_guards = self.externals.guards
        return returned

    def _keep_identities(self) -> ArgumentCode:
        """A stand-in is an object of its own, so it cannot stand for one that comes in two ways."""
        walk, varying = self._watch.walk, self.arguments.varying
        reached = walk.constants | {
            key: thing
            for key, thing in walk.visited.items()
            if isinstance(thing, CONTAINERS) or tree.is_record(type(thing))
        }
        twice, container_twice = self.arguments.require_identities(reached)
        if container_twice:
            raise Refusal(
                "it uses `is`, and reaches a list, tuple or dict among its arguments twice"
            )
        if not twice.isdisjoint(varying):
            self.arguments = ArgumentCode(*self._call, varying - twice)
            self.arguments.require_identities(reached)
        return self.arguments

    def _allow_for_warnings(self) -> None:
        """The program does not check what has warned now, since Python shows a warning once."""
        subject, filters = "the warnings filter", warnings.filters
        self.guards.append(guards.item(subject, lambda: vars(warnings), "filters", filters))
        self.guards.append(guards.contents(subject, filters))
        if floating.warnings_repeat():
            self.refusal = REPEATED_WARNING

    def _undo_stores(self) -> None:
        """`self.x = x` went unseen if `x` was there already, but has now left a stand-in."""
        for guard in self.guards:
            if guard.repair is not None and first_broken([guard]):
                guard.repair()
                self.refusal, self.may_be_set_up = _changes_state(guard.subject), True


def _changes_state(subject: str) -> str:
    return f"it changes Python state (`{subject}`); keep state in Tensors, or set it outside"
