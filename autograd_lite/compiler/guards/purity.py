"""All that a Python function can read or do, and what `jit` makes of each.

Compiled code skips the function's Python, so each thing is guarded, known to be pure, or a reason
to run uncompiled. Whatever this file does not list is such a reason.

The function reads                          which is
  arrays and Tensors                        an input of the program, or compared on each call
  a value in one (a branch, a mask)         a check in the program; a computed float: uncompiled
  text made from one                        uncompiled
  the type or identity of an argument       guarded; a stand-in answers as the array would
  a global, built-in, closure or default    guarded
  an attribute of an object, class, module  guarded by name, as is its absence; libraries' too
  an attribute by a computed name           guarded, with all else that the object holds
  a module's parameters()                   guarded, but for the counters and logs on the module
  a list, dict, set or deque                guarded, item by item; so `os.environ` is too
  an imported module                        guarded in `sys.modules`; `importlib`: uncompiled
  a context variable or weak reference      guarded
  isinstance with an ABC or a protocol      guarded
  np.errstate                               guarded; uncompiled if it asks for more than warnings
  whether a logger is enabled               guarded
  an object with state in C                 guarded by its pickle; if it has none, uncompiled
  the interpreter's `INTERNALS`             uncompiled
  a clock, file, lock or foreign generator  uncompiled

The function does                           which is
  tensor operations, updates, ag.random     the program
  Python code of users and other libraries  followed: all that it reads and does is judged here
  Python code of the engine                 pure
  of NumPy, SciPy, pandas, `_HELPERS`       pure, but its calls into C are judged here
  a call into C                             pure if it is in `_PURE_C`; else uncompiled
  a change to anything that is guarded      that call is not compiled; it may be set-up
  printing, logging, warning, threads       uncompiled
  a floating-point warning                  a check or a flag; see tracing/risks.py
  anything under a debugger's prompt        unseen, so that call is not compiled
"""

# ruff: noqa: SIM905 (lists of words read best as text)

import enum
import types
from typing import Any

import numpy as np

from ..tracing.origins import Origin, origin_of, package_of
from .kinds import LOCKS, is_binding_record


class Treatment(enum.Enum):
    """What the watch notes about Python code that runs."""

    NOTHING = enum.auto()  # the engine's
    C_CALLS = enum.auto()  # NumPy's and its kin's
    ATTRIBUTES = enum.auto()  # and its calls into C; its globals are only constants and caches
    EVERYTHING = enum.auto()


_PLUMBING = frozenset({"abc", "contextlib", "typing", "importlib", "_frozen_importlib"})
_HELPERS = frozenset(
    """bisect collections _collections_abc copy copyreg dataclasses dis enum fractions functools
    heapq inspect json numbers operator re reprlib statistics string textwrap types weakref
    _weakrefset""".split()
)
_PURE_C = frozenset(
    """_abc _bisect _collections _contextvars _functools _heapq _json _operator _sre _statistics
    _string _struct _typing _weakref array builtins cmath collections functools itertools math
    numpy operator pandas re scipy types typing weakref""".split()
)
# What those modules have that is not a function of its arguments.
_EXCEPTIONS = frozenset(
    """print input open breakpoint __import__ __subclasses__ fromfile tofile dump datetime64
    _load_from_filelike now utcnow today""".split()
)
_UNIMPORTANT = frozenset({"_thread.get_ident", "sys.intern", "sys.exc_info", "sys.getrefcount"})

# Attributes that lead into the interpreter, where no guard follows.
INTERNALS = frozenset(
    "__globals__ __builtins__ __closure__ f_back f_globals f_locals gi_frame writeable".split()
)
SEARCHING = "nn.members"  # its reflection finds tensors, whatever numbers and text lie beside them

_THREADS = "it works with another thread or process"
_CONTACTS = {
    **dict.fromkeys(["threading", "concurrent", "multiprocessing", "queue"], _THREADS),
    **dict.fromkeys(["random", "_random"], "it draws from a generator other than ag.random"),
    **dict.fromkeys(["time", "datetime"], "it reads a clock"),
    **dict.fromkeys(["warnings", "_warnings"], "it uses the warnings module"),
    "logging": "it writes to a log, or sets one up",
    "importlib": "it imports by a computed name",
}

# Functions that are judged as a whole, by module and name, whatever runs inside them.
QUESTIONS = frozenset({("logging", "isEnabledFor"), ("logging", "getEffectiveLevel")})
CLASS_TESTS = ("__instancecheck__", "__subclasscheck__")
IMPORT = "_find_and_load"  # which runs a module only once
SIGNATURE = ("inspect", "signature")  # pure when a library asks it of its own functions
WARNING = ("warnings", "_showwarnmsg")
_LOGGING = frozenset({"debug", "info", "warning", "error", "critical", "log", "exception"})
HARMLESS = frozenset(
    {
        ("logging", "getLogger"),
        ("threading", "RLock"),
        ("random", "getstate"),
        ("warnings", "__init__"),
    }
)


def treatment(module: object) -> Treatment:
    origin, package = origin_of(module), package_of(module)
    if origin is Origin.ENGINE:
        return Treatment.NOTHING
    if origin is Origin.NUMERICAL or (origin is Origin.STANDARD and package in _PLUMBING):
        return Treatment.C_CALLS
    helper = origin is Origin.STANDARD and package in _HELPERS
    return Treatment.ATTRIBUTES if helper else Treatment.EVERYTHING


def contact_in_python(module: object, function: str) -> str | None:
    """How a function of the standard library meets the outside world, if its module says so."""
    package = package_of(module)
    if origin_of(module) is not Origin.STANDARD:
        return None
    if package == "logging" and function in _LOGGING:  # these only ask whether to write
        return None
    if package == "importlib" and function != "import_module":
        return None
    return _CONTACTS.get(package)


def is_own_lock(module: object, function: Any) -> bool:
    """Whether a library is only guarding a cache of its own, as `cached_property` does in 3.11."""
    return isinstance(function.__self__, LOCKS) and treatment(module) is not Treatment.EVERYTHING


def contact_in_c(function: Any) -> str | None:
    """None if a function, method or class written in C is pure, and else what it may be doing."""
    module, name = _home(function), getattr(function, "__name__", type(function).__name__)
    listed = package_of(module) in _PURE_C and origin_of(module) is not Origin.USER
    if (listed and name not in _EXCEPTIONS) or f"{module}.{name}" in _UNIMPORTANT:
        return None
    unknown = f"it calls `{name}`, which may act outside or depend on it"
    if (module, name) == ("_warnings", "warn"):
        return "it gives a warning"
    return _CONTACTS.get(package_of(module), "it prints" if name == "print" else unknown)


def _home(function: Any) -> object:
    """The name of the module that defines it. A method is as pure as its class."""
    owner = getattr(function, "__self__", None)
    if isinstance(function, np.ufunc):
        return "numpy"
    if owner is None or isinstance(owner, types.ModuleType) or is_binding_record(owner):
        return getattr(getattr(function, "__objclass__", function), "__module__", None)
    classes = (*(owner.__mro__ if isinstance(owner, type) else ()), *type(owner).__mro__)
    for kind in classes:
        method = vars(kind).get(function.__name__)
        if method is not None and not isinstance(method, types.FunctionType):
            return "builtins" if function.__name__ == "__new__" else kind.__module__
    return type(owner).__module__


def is_floating_point(warning: object) -> bool:
    """Whether it is one of those that `np.errstate` governs."""
    return isinstance(warning, RuntimeWarning) and " encountered in " in str(warning)
