"""Watches a real call: which code runs, what it can read, and whether it is pure."""

import abc
import contextvars
import functools
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

import numpy as np

from ...core import Primitive, Tensor, observing
from ...transforms.stepping import LoopObserver, Stepped, Stepper, UndoLog
from .. import policy
from ..tracing.disguise import NamedInScope
from ..tracing.floating import current_settings
from ..tracing.loops.capturing import ChangeFinder, capture
from ..tracing.origins import (
    Origin,
    calling_line,
    library_call,
    origin_of,
    origin_of_frame,
    package_of,
)
from ..tracing.transcriber import Refusal, too_many_operations
from . import guards, purity
from .guards import Guard, first_broken
from .kinds import MISSING
from .names import Names, names_in
from .namespaces import Access
from .profiling import call_with_hook, collector_paused
from .purity import Treatment
from .walk import Walk

_LONG = 2000  # operations, after which the watched run does its backward pass on plain arrays
Root = tuple[str, object, bool]  # a path, an object, and whether the version is to die with it


@dataclass(slots=True)
class _Code:
    """A piece of code that has run, and what is still to be noted on each call of it."""

    code: CodeType
    module: object  # the name in its globals
    access: Access  # to all that its variables hold
    parameters: dict[str, set[str]]  # the attributes that it looks up on each


class Watch(UndoLog, LoopObserver):
    """After `run`, either there is an `obstacle`, or the `guards` cover all that the call read.

    It is an observer so that it learns which tensors change, and so that jitted functions inside
    the call run their Python.
    """

    is_for_other_values = False

    def __init__(self, roots: Iterable[Root]) -> None:
        super().__init__()
        self.walk = Walk()
        self.guards: list[Guard] = []  # on Python's state as it was before the call
        self.obstacle: str | None = None
        self.saw_everything = self.has_warned = False
        self.users_code: list[tuple[Names, dict[str, Any]]] = []  # each with its globals
        self._roots = roots
        self._ignored: dict[int, CodeType] = {}  # by id
        self._noted: dict[tuple[int, int], _Code] = {}  # by the ids of the code and its globals
        self._nested: set[int] = set()  # the code of functions that the call itself can make
        self._skipped: FrameType | None = None  # nothing is noted until this returns
        self._operations = self._probes = 0
        self._has_loops = False
        self._made: set[int] = set()  # no tensor that is older than the call has one of these ids
        self._changed_variable: Guard | None = None

    def run(self, call: Callable[[], Any]) -> Any:
        self._attempt(self._add_roots)
        generator = _numpy_generator_state()
        # The collector would run finalisers and callbacks that are no part of the function.
        with collector_paused(), observing(self):
            context = self._context = contextvars.copy_context()
            result = call_with_hook(self._hook(), functools.partial(self._probed, call))
            now = contextvars.copy_context()
        del self._context  # which holds this observer, and so all that it reached, in a cycle
        self.saw_everything = self._probes == 2
        changed = [x.name for x in now if not guards.same(now[x], context.get(x, MISSING))]
        self._changed_variable = Guard(changed[0], lambda: True) if changed else None
        if generator not in (None, _numpy_generator_state()):
            self.obstacle = "it draws from NumPy's global generator; ag.random compiles"
        ran = {*self._ignored, *[key for key, _ in self._noted]}
        self.guards = self.walk.guards(lambda code: id(code) in ran)
        return result

    def changed_state(self) -> Guard | None:
        """Something in Python that the call has changed, if there is any."""
        return first_broken([*self.guards, *self.walk.memos]) or self._changed_variable

    def watch_state(self, function: object) -> ChangeFinder:
        """For the body of a loop, which must have run once, so that its names are known."""
        walk = Walk()
        walk.add_root(function, getattr(function, "__name__", "f"))
        for noted in list(self._noted.values()):
            if purity.treatment(noted.module) is not Treatment.C_CALLS:
                names = names_in(noted.code)
                walk.add_names(names.all_attributes())
                is_users = origin_of(noted.module) is Origin.USER
                if walk.add_code(noted.code, names) and is_users and names.detects_stand_ins:
                    raise Refusal("a stand-in for the carry would not pass its test with `is`")
        found = walk.guards()
        return lambda: broken.subject if (broken := first_broken(found)) else None

    def type_tests(self) -> list[NamedInScope]:
        """The names in the user's code that may be built-in functions, to be `disguised`."""
        found = []
        for names, scope in self.users_code:
            found += [(scope, chain.names[0]) for chain in names.chains if len(chain.names) == 1]
            mentioned = {name for chain in names.chains for name in chain.names}
            if names.matches_classes and "Tensor" in mentioned:
                raise Refusal("`case Tensor()` would take a stand-in for a Tensor; use isinstance")
        return found

    # What the engine reports

    def accessed(self, tensor: Tensor, what: str) -> None:
        if id(tensor) not in self._made:
            super().accessed(tensor, what)

    def created(self, tensor: Tensor) -> None:
        self._made.add(id(tensor))

    copied = created

    def operation(
        self, primitive: Primitive, args: Sequence[Any], params: dict[str, Any], result: Any
    ) -> None:
        self._made.update(map(id, result if type(result) is tuple else (result,)))
        self._operations += 1
        if self._operations == _LONG and not self._has_loops:
            self.follows_backward = False  # which is far quicker, and differs only in rounding
        if self._operations == policy.MOST_OPERATIONS:
            self._stop(too_many_operations())

    def loop(self, stepper: Stepper) -> Stepped:
        if self.obstacle:  # nobody is watching the body any more
            return super().loop(stepper)
        self._has_loops = self.follows_backward = True
        return capture(stepper, self._watch_body, self.type_tests)

    def _watch_body(self, function: object) -> ChangeFinder:
        """To print or to read a clock counts as a change too."""
        changed = self.watch_state(function)
        return lambda: self.obstacle or changed()

    # What Python reports

    def _add_roots(self) -> None:
        actions, reading = np.geterr(), (current_settings, (), current_settings())
        errstate = Guard("np.errstate", lambda: np.geterr() == actions, reading=reading)
        self.walk.add_guard("errstate", errstate)
        for path, thing, weakly in self._roots:
            self.walk.add_root(thing, path, weakly)

    def _probed(self, call: Callable[[], Any]) -> Any:
        """At a debugger's prompt the hook gets no events, and the call may also take it away."""
        _probe()
        result = call()
        _probe()
        return result

    def _hook(self) -> Callable[[FrameType, str, Any], None]:
        ignored, attempt, note = self._ignored, self._attempt, self._note_event

        def hook(frame: FrameType, event: str, detail: Any) -> None:
            if id(frame.f_code) not in ignored:  # most events are the engine's, and end here
                attempt(note, frame, event, detail)

        return hook

    def _attempt(self, step: Callable[..., None], *arguments: Any) -> None:
        """Nothing that goes wrong in here may reach the function."""
        try:
            if self.obstacle is None:
                step(*arguments)
        except Refusal as refusal:
            self._stop(str(refusal))
        except Exception as error:
            self._stop(f"an object that it reaches cannot be examined ({error!r})")

    def _stop(self, obstacle: str) -> None:
        self.obstacle = self.obstacle or obstacle
        if getattr(sys.getprofile(), "__module__", None) == __name__:
            sys.setprofile(None)

    def _note_event(self, frame: FrameType, event: str, detail: Any) -> None:
        if self._skipped is not None:
            if frame is self._skipped and event == "return":
                self._skipped = None
                if frame.f_code.co_name == purity.IMPORT and detail is None:
                    raise Refusal(f"it tries an import that fails ({calling_line()})")
        elif event == "c_call":
            contact = purity.contact_in_c(detail)
            if contact and not purity.is_own_lock(frame.f_globals.get("__name__"), detail):
                raise _refusal(contact, frame)
            if type(variable := detail.__self__) is contextvars.ContextVar:
                self._note_variable(variable)
        elif event == "call":
            if frame.f_code.co_name in purity.CLASS_TESTS:
                self._note_class_test(frame)
            if noted := self._noted_for(frame) or self._note_code(frame):
                if noted.parameters:
                    self._note_parameters(noted, frame.f_locals)
                if noted.access:
                    self.walk.add_reflected(frame.f_locals.values(), noted.access)
        elif event == "return" and (noted := self._noted_for(frame)):
            if noted.access:
                self.walk.add_reflected(frame.f_locals.values(), noted.access)
            receiver = frame.f_back and self._noted_for(frame.f_back)
            if receiver and receiver.access:
                self.walk.add_reflected([detail], receiver.access)

    def _noted_for(self, frame: FrameType) -> _Code | None:
        return self._noted.get((id(frame.f_code), id(frame.f_globals)))

    def _note_class_test(self, frame: FrameType) -> None:
        """`isinstance` goes by what an ABC has registered, and by the attributes of a protocol."""
        if frame.f_back is None or origin_of_frame(frame.f_back) is not Origin.USER:
            return
        self.walk.add_guard(
            "ABC", guards.reading("what an ABC has registered", abc.get_cache_token)
        )
        for kind in getattr(frame.f_locals.get("cls"), "__mro__", ()):
            if vars(kind).get("_is_protocol"):
                members = [*vars(kind), *getattr(kind, "__annotations__", ())]
                self.walk.add_names([x for x in members if not x.startswith(("__", "_abc_"))])

    def _note_variable(self, variable: contextvars.ContextVar[Any]) -> None:
        """A library may read one that no name of the user's leads to, as for print options."""
        if variable.get != current_settings:  # which has a guard of its own
            guard = self._context.run(guards.reading, variable.name, variable.get, MISSING)
            self.walk.add_guard(id(variable), guard)

    def _note_parameters(self, noted: _Code, variables: dict[str, Any]) -> None:
        """`self.steps` is meant for this `self` alone, and not for all that have `steps`."""
        for parameter, names in list(noted.parameters.items()):
            if not self.walk.add_names_of(variables.get(parameter), names):
                del noted.parameters[parameter]

    def _note_code(self, frame: FrameType) -> _Code | None:
        """Code is about to run for the first time."""
        code, scope = frame.f_code, frame.f_globals
        module = scope.get("__name__")
        treatment = purity.treatment(module)
        if code is _probe.__code__:
            self._probes += 1
        elif treatment is Treatment.NOTHING or _makes_named_tuple(scope):
            self._ignored[id(code)] = code
        elif self._is_judged_whole(frame):
            self._skipped = frame
        elif contact := purity.contact_in_python(module, code.co_name):
            raise _refusal(contact, frame)
        else:
            noted = self._noted[id(code), id(scope)] = _Code(code, module, Access.BY_NAME, {})
            if treatment is not Treatment.C_CALLS:
                names = names_in(code)
                noted.parameters.update(names.of_parameters)
                if names.reflective:
                    searches = module == purity.SEARCHING
                    noted.access = Access.SEARCH if searches else Access.REFLECTION
                self._follow(frame, names, treatment is Treatment.EVERYTHING)
            return noted
        return None

    def _follow(self, frame: FrameType, names: Names, with_globals: bool) -> None:
        code, scope = frame.f_code, frame.f_globals
        self._nested.update([id(x) for x in code.co_consts if isinstance(x, CodeType)])
        reached = self.walk.add_code(code, names) or id(code) in self._nested
        self._nested.add(id(code))
        if not with_globals:
            self.walk.add_names([name for chain in names.chains for name in chain.names[1:]])
            return
        self.walk.add_globals(names, scope, frame.f_builtins)
        if origin_of(scope.get("__name__")) is Origin.USER:
            self.users_code.append((names, scope))
            for name in purity.INTERNALS & names.all_attributes():
                raise Refusal(f"there is no telling what `{name}` leads to ({calling_line()})")
            if not reached and set(code.co_freevars) - {"__class__"}:
                raise Refusal(
                    f"there is no telling where `{code.co_qualname}` comes from, and so whether "
                    f"its variables have changed ({calling_line()})"
                )

    def _is_judged_whole(self, frame: FrameType) -> bool:
        """Whether it is a function of the standard library that is pure, whatever runs in it."""
        code, module = frame.f_code, frame.f_globals.get("__name__")
        if origin_of(module) is not Origin.STANDARD:
            return False
        function = package_of(module), code.co_name
        if function in purity.QUESTIONS:
            logger, *arguments = (frame.f_locals[x] for x in code.co_varnames[: code.co_argcount])
            ask = getattr(logger, code.co_name)
            subject = f"the level of the logger {getattr(logger, 'name', '')!r}"
            self.walk.add_guard((ask, *arguments), guards.reading(subject, ask, *arguments))
            return True
        if function == purity.SIGNATURE and frame.f_back is not None:
            return origin_of_frame(frame.f_back) in (Origin.ENGINE, Origin.NUMERICAL)
        if function == purity.WARNING:
            self.has_warned = True
            return purity.is_floating_point(frame.f_locals[code.co_varnames[0]].message)
        return function in purity.HARMLESS or code.co_name == purity.IMPORT


def _refusal(contact: str, frame: FrameType) -> Refusal:
    """The user knows what their own line calls, and not what a library does for that."""
    if name := library_call(frame):
        contact = f"it calls `{name}`, which {contact.removeprefix('it ').split(', which ')[-1]}"
    return Refusal(f"{contact} ({calling_line()})")


def _probe() -> None:
    pass


def _makes_named_tuple(scope: dict[str, Any]) -> bool:
    """Each named tuple has a generated `__new__`, with globals of its own."""
    return scope.get("_tuple_new") is tuple.__new__


def _numpy_generator_state() -> object:
    if "numpy.random" not in sys.modules:
        return None
    state: Any = np.random.get_state(legacy=False)
    inner = [np.asarray(x).tobytes() for x in state.pop("state").values()]
    return inner, state
