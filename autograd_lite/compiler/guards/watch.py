"""Notes which Python code runs during a recording, and so which names the function can use."""

import dis
import functools
import gc
import linecache
import os
import random
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

ENGINE = __name__.partition(".")[0]
_LIBRARIES = frozenset({ENGINE, "numpy", "scipy", "pandas"})
_REFLECTION = frozenset(
    {"getattr", "hasattr", "vars", "dir", "__dict__", "__getattribute__", "__reduce_ex__"}
    | {"attrgetter", "methodcaller"}
)
_THREAD_STARTS = ("threading.start", "concurrent.futures.thread.submit")
_STANDARD_FOLDER = os.path.dirname(os.__file__)


def package_of(module: Any) -> str:
    return str(module).partition(".")[0]


def is_library(module: Any) -> bool:
    """Whether a module of this name is taken to be unchanging, and to ignore users' attributes."""
    return package_of(module) in _LIBRARIES


def is_standard(module: Any) -> bool:
    root = package_of(module)
    path = getattr(sys.modules.get(root), "__file__", None) or _STANDARD_FOLDER
    return root in sys.stdlib_module_names and path.startswith(_STANDARD_FOLDER)


def calling_line() -> str:
    """Where the innermost user code stands now, and the jitted function's line that led there."""
    places = []
    frame: FrameType | None = sys._getframe()
    while (
        frame is not None
        and frame.f_globals.get("__name__") != f"{ENGINE}.compiler.calling.recording"
    ):
        if not is_foreign(frame.f_globals.get("__name__")):
            path, line = frame.f_code.co_filename, frame.f_lineno
            places.append(
                f"{path}, line {line}: {linecache.getline(path, line).strip()}".rstrip(": ")
            )
        frame = frame.f_back
    return "; by way of ".join(dict.fromkeys(places[-1:] + places[:1])) or "in a library"


def user_stack_level() -> int:
    """The caller's `stacklevel` for a warning about the innermost user code."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and is_foreign(frame.f_globals.get("__name__")):
        frame, level = frame.f_back, level + 1
    return level


def is_foreign(module: Any) -> bool:
    return is_library(module) or is_standard(module)


class Names(NamedTuple):
    globals: frozenset[str]
    attributes: frozenset[str]
    methods: frozenset[str]  # attributes that are only ever called
    modules: frozenset[str]
    reflective: bool  # it may use any attribute of the objects that it holds


@functools.lru_cache(maxsize=4096)
def _names_in(code: CodeType) -> Names:
    variables, attributes, methods, modules = set(), set(), {code.co_name}, set()
    reflective = not _REFLECTION.isdisjoint(code.co_names)
    for op in dis.get_instructions(code):
        reflective |= op.opname == "MATCH_CLASS"
        if op.opcode not in dis.hasname:
            continue
        if op.opname.endswith(("_GLOBAL", "LOAD_NAME")):
            variables.add(op.argval)
        elif op.opname == "IMPORT_NAME":
            modules.add(op.argval)
        elif op.opname == "LOAD_METHOD" or "NULL|self" in op.argrepr:  # in Python 3.11, and later
            methods.add(op.argval)
        else:
            attributes.add(op.argval)
    return Names(
        frozenset(variables),
        frozenset(attributes),
        frozenset(methods),
        frozenset(modules),
        reflective,
    )


class Watch:
    def __init__(self) -> None:
        self.scopes: dict[tuple[CodeType, int], tuple[dict[str, Any], Names]] = {}  # of user code
        self.attributes: set[str] = set()
        self.methods: set[str] = set()
        self.formats = False  # whether a tensor was turned into text
        self.reflected: dict[int, Any] = {}  # objects that reflective code has held
        self.obstacle: str | None = None  # something that happened and that cannot be replayed
        self._reflective: dict[tuple[CodeType, int], bool] = {}
        self._ignored: dict[int, CodeType] = {}
        self._importing = 0

    def uses(self, name: str, value: Any) -> bool:
        """Whether the code that ran may have used an attribute of this name and value."""
        can_be_called = callable(value) or hasattr(type(value), "__get__")
        return name in self.attributes or (can_be_called and name in self.methods)

    @contextmanager
    def running(self) -> Iterator[None]:
        before, previous = _numpy_generator_state(), sys.getprofile()
        collecting = gc.isenabled()
        gc.disable()  # it would run finalisers and callbacks that are no part of the function
        sys.setprofile(self._event)
        try:
            yield
        finally:
            if hasattr(previous, "enable"):  # cProfile installs itself from C
                previous.enable()  # type: ignore[union-attr]
            else:
                sys.setprofile(previous)
            if collecting:
                gc.enable()
        if before not in (None, _numpy_generator_state()):
            self.obstacle = "it draws from NumPy's global generator; ag.random compiles"

    def _event(self, frame: FrameType, event: str, detail: Any) -> None:
        if id(frame.f_code) in self._ignored:  # nearly always, so this has to be quick
            return
        code, scope = frame.f_code, frame.f_globals
        if code.co_name == "_find_and_load":  # a first import does not happen again
            self._importing += (event == "call") - (event == "return")
        if self._importing:
            return
        if event == "c_call":
            generator = isinstance(detail.__self__, random.Random) and detail.__name__ != "getstate"
            if generator or detail is os.urandom:
                self.obstacle = f"it draws from a generator other than ag.random ({calling_line()})"
        elif event in ("call", "return"):
            if (code, id(scope)) not in self._reflective:
                self._reflective[code, id(scope)] = self._note(code, scope)
            if self._reflective[code, id(scope)]:
                self._reflect(frame.f_locals.values())
            caller = frame.f_back
            if (
                event == "return"
                and caller
                and self._reflective.get((caller.f_code, id(caller.f_globals)))
            ):
                self._reflect([detail])

    def _reflect(self, held: Iterable[Any]) -> None:
        for thing in held:
            self.reflected[id(thing)] = thing
            if type(thing) in (list, tuple, dict):  # which may be a temporary
                items = thing.values() if type(thing) is dict else thing
                self.reflected.update({id(item): item for item in items})

    def _note(self, code: CodeType, scope: dict[str, Any]) -> bool:
        """Take down the names of code that runs for the first time. Is it reflective?"""
        module = scope.get("__name__")
        if is_library(module) or str(module).startswith(("contextlib", "namedtuple_", "abc")):
            self._ignored[id(code)] = code
            self.formats |= code.co_name in ("__repr__", "__str__", "__format__")
            return False
        if f"{module}.{code.co_name}" in _THREAD_STARTS:
            self.obstacle = f"it hands work to another thread ({calling_line()})"
        names = _names_in(code)
        self.attributes |= names.attributes
        self.methods |= names.methods
        if not is_standard(module):
            if not {"globals", "eval", "exec"}.isdisjoint(names.globals):
                names = names._replace(globals=names.globals | scope.keys() - {"__builtins__"})
            self.scopes[code, id(scope)] = scope, names
        return names.reflective


def _numpy_generator_state() -> Any:
    if "numpy.random" not in sys.modules:
        return None
    _, key, *position = np.random.get_state()
    return np.asarray(key).tobytes(), position
