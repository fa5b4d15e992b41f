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

from ..core import tree

ENGINE = __name__.partition(".")[0]
_LIBRARIES = frozenset({ENGINE, "numpy", "scipy", "pandas"})
_REFLECTION = frozenset(
    {"getattr", "hasattr", "vars", "dir", "__dict__", "__getattribute__", "__reduce_ex__"}
    | {"attrgetter", "methodcaller"}
)
_STANDARD_FOLDER = os.path.dirname(os.__file__)


def is_library(module: Any) -> bool:
    """Whether a module of this name is taken to be unchanging, and to ignore users' attributes."""
    return str(module).partition(".")[0] in _LIBRARIES


def is_standard(module: Any) -> bool:
    root = str(module).partition(".")[0]
    path = getattr(sys.modules.get(root), "__file__", None) or _STANDARD_FOLDER
    return root in sys.stdlib_module_names and path.startswith(_STANDARD_FOLDER)


def calling_line() -> str:
    """Where the innermost user code stands now."""
    frame = sys._getframe(user_stack_level() - 1)
    path, line = frame.f_code.co_filename, frame.f_lineno
    return f"{path}, line {line}: {linecache.getline(path, line).strip()}".rstrip(": ")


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
    modules: frozenset[str]
    reflective: bool  # it may use any attribute of the objects that it holds


@functools.lru_cache(maxsize=4096)
def _names_in(code: CodeType) -> Names:
    named = [
        (op.opname, op.argval) for op in dis.get_instructions(code) if op.opcode in dis.hasname
    ]
    variables = {name for kind, name in named if kind.endswith(("_GLOBAL", "D_NAME"))}
    attributes = {name for kind, name in named if not kind.endswith("_GLOBAL")}
    texts = {text for text in tree.flatten(code.co_consts)[0] if isinstance(text, str)}
    return Names(
        frozenset(variables),
        frozenset({*attributes, *texts, code.co_name}),
        frozenset(name for kind, name in named if kind == "IMPORT_NAME"),
        not _REFLECTION.isdisjoint(code.co_names),
    )


class Watch:
    def __init__(self) -> None:
        self.scopes: dict[tuple[CodeType, int], tuple[dict[str, Any], Names]] = {}  # of user code
        self.attributes: set[str] = set()
        self.reflected: dict[int, Any] = {}  # objects that reflective code has held
        self.draw: str | None = None  # which generator outside the engine was used
        self._reflective: dict[tuple[CodeType, int], bool] = {}
        self._ignored: dict[int, CodeType] = {}
        self._importing = 0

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
            self.draw = "NumPy's global generator"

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
                self.draw = f"a Python or NumPy generator ({calling_line()})"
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
            return False
        names = _names_in(code)
        self.attributes |= names.attributes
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
