"""Whose code a module holds, and which line of the user's is running."""

import enum
import functools
import linecache
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FrameType

_ENGINE = __name__.partition(".")[0]
_NUMERICAL = ("numpy", "scipy", "pandas")
_STANDARD_FOLDER = os.path.dirname(os.__file__)
_RECORDING = f"{_ENGINE}.compiler.calling.recording"


class Origin(enum.Enum):
    ENGINE = enum.auto()
    COMPANION = enum.auto()  # `nn`, which is installed with the engine and knows its stand-ins
    NUMERICAL = enum.auto()
    STANDARD = enum.auto()
    USER = enum.auto()  # and every other library


_OUTSIDERS = (Origin.USER, Origin.COMPANION)  # whose lines a message may name


def package_of(module: object) -> str:
    package = str(module).partition(".")[0]
    return "warnings" if package == "_py_warnings" else package  # where Python 3.14 keeps its code


def origin_of(module: object) -> Origin:
    """For a module's name. A user's file may be named like a library, so its place counts too."""
    package = package_of(module)
    return _origin(package, getattr(sys.modules.get(package), "__file__", None))


@functools.cache
def _origin(package: str, file: str | None) -> Origin:
    if package == _ENGINE:
        return Origin.ENGINE
    if package in _NUMERICAL:
        return Origin.NUMERICAL
    if package == "nn" and _installed_in(file) == _installed_in(sys.modules[_ENGINE].__file__):
        return Origin.COMPANION
    is_there = not file or file.startswith(_STANDARD_FOLDER + os.sep)  # a built-in one has no file
    return Origin.STANDARD if package in sys.stdlib_module_names and is_there else Origin.USER


def _installed_in(init_file: str | None) -> str:
    return os.path.dirname(os.path.dirname(init_file or ""))


def origin_of_frame(frame: FrameType) -> Origin:
    return origin_of(frame.f_globals.get("__name__"))


@contextmanager
def unwatched() -> Iterator[None]:
    """Suspend jit's profile hook, for work in which it would see nothing that needs a guard."""
    hook = sys.getprofile()
    is_ours = hook is not None and origin_of(getattr(hook, "__module__", None)) is Origin.ENGINE
    if is_ours:
        sys.setprofile(None)
    try:
        yield
    finally:
        if is_ours:
            sys.setprofile(hook)


def _outwards(frame: FrameType | None) -> Iterator[tuple[FrameType, Origin]]:
    while frame is not None:
        yield frame, origin_of_frame(frame)
        frame = frame.f_back


def is_users_doing() -> bool:
    """Whether the engine has been called by the user's code, rather than by `nn`."""
    outsiders = (x for _, x in _outwards(sys._getframe()) if x in _OUTSIDERS)
    return next(outsiders, None) is Origin.USER


def calling_line() -> str:
    """Where the innermost user code stands now, and the jitted function's line that led there."""
    places = []
    for frame, origin in _outwards(sys._getframe()):
        if frame.f_globals.get("__name__") == _RECORDING:
            break
        if origin in _OUTSIDERS:
            path, line = frame.f_code.co_filename, frame.f_lineno
            text = linecache.getline(path, line).strip()
            places.append(f"{path}, line {line}: {text}".rstrip(": "))
    return "; by way of ".join(dict.fromkeys(places[-1:] + places[:1])) or "in a library"


def name_of_call(frames: Sequence[FrameType]) -> str:
    """What was called to start these `frames` of a library, the outermost of which is first."""
    frame = next((x for x in frames if "<locals>" not in x.f_code.co_qualname), frames[0])
    name, variables = frame.f_code.co_name, frame.f_locals
    kind = type(variables["self"]) if "self" in variables else variables.get("cls")
    if not isinstance(kind, type):
        return name
    return kind.__name__ if name in ("__init__", "__new__") else f"{kind.__name__}.{name}"


def library_call(frame: FrameType) -> str | None:
    """What the user's line has called, if `frame` is a library's and runs on behalf of that."""
    frames: list[FrameType] = []
    for outer, origin in _outwards(frame):
        is_installed = origin is Origin.USER and "-packages" in outer.f_code.co_filename
        if origin not in (Origin.NUMERICAL, Origin.STANDARD) and not is_installed:
            return name_of_call(frames) if frames and origin in _OUTSIDERS else None
        frames.insert(0, outer)
    return None


def user_stack_level() -> int:
    """The caller's `stacklevel` for a warning about the innermost user code."""
    origins = [origin for _, origin in _outwards(sys._getframe(1))]
    return next((n for n, x in enumerate(origins, start=1) if x in _OUTSIDERS), len(origins))
