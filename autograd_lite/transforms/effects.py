"""Notices what `vmap` could not repeat: a draw not from `ag.random`, or a write to an ndarray."""

import dis
import functools
import gc
import io
import pickle
import random
import re
import sys
import types
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..core import Primitive, Tensor
from ..core.views import base_of

_HASHED_WHOLE = 2**20  # bytes
_WRITERS = re.compile(
    r"\b(fill|put|place|copyto|sort|partition|shuffle|_*setitem|overwrite|__i|at\b|out\b)"
)
_INERT = frozenset({int, float, str, bool, type(None)})
_ENGINE = __name__.partition(".")[0]
_LIBRARIES = frozenset({_ENGINE, "numpy", "scipy", "pandas", "torch", *sys.stdlib_module_names})
# Code that uses one of these names may draw from the operating system, which has no state to watch.
_ENTROPY = frozenset(
    {"default_rng", "RandomState", "SeedSequence", "Generator", "Random", "SystemRandom"}
    | {"urandom", "secrets", "uuid4"}
)
_WORKERS = frozenset(
    {"Executor", "ThreadPoolExecutor", "ProcessPoolExecutor", "Pool", "ThreadPool", "Parallel"}
    | {"Thread", "Process", "to_thread", "thread_map", "process_map", "delayed"}
)


@contextmanager
def refusing_effects(roots: Iterable[Any]) -> Iterator[bool]:
    """Raise afterwards if a generator or an ndarray that `roots` reach has changed.

    It gives `uses_workers(roots)`. Each sample then runs on its own, and nothing is refused.
    """
    search = _Search(roots)
    if search.has_workers():
        yield True
        return
    before, drawn, outer = search.states(), [], sys.getprofile()
    contents = search.contents()

    def watch(frame: types.FrameType, event: Any, detail: Any) -> None:
        # `a` is the argument of Python's `Random.seed`.
        unseeded = frame.f_code.co_name == "seed" and frame.f_locals.get("a", 0) is None
        if unseeded or (event == "c_call" and detail.__name__ == "urandom"):
            drawn.append(True)
        if outer is not None:
            outer(frame, event, detail)

    in_python = outer is None or isinstance(outer, types.FunctionType | types.MethodType)
    watching = in_python and not _ENTROPY.isdisjoint(search.names)
    if watching:
        sys.setprofile(watch)
    try:
        yield False
    finally:
        if watching:
            sys.setprofile(outer)
    if drawn or search.states() != before:
        raise RuntimeError(
            "A draw from NumPy's or Python's generator inside vmap would give every sample the "
            "same numbers. Use ag.random, or draw outside and map over the numbers."
        )
    if contents != search.contents():
        raise RuntimeError(
            "The function wrote to an ndarray that all samples share, and vmap ran it only once. "
            "Write to a copy, or return the new value."
        )


def state_reached(roots: Iterable[Any]) -> list[Any]:
    """A fingerprint of all that `roots` reach. Compare its first item by `==`, the rest by `is`.

    The first has the contents of arrays and generators.
    """
    search = _Search(roots)
    return [(len(search.held), search.states(), search.contents()), *search.held]


def uses_workers(roots: Iterable[Any]) -> bool:
    """Whether they may hand work to another thread or process, where no observer follows."""
    return _Search(roots).has_workers()


def reaches_tensor(roots: list[Any]) -> bool:
    return any(issubclass(type(x), Tensor) and not x._is_plain for x in _Search([roots]).held)


def checksum(array: np.ndarray[Any, Any], whole: bool) -> Any:
    """Of a large array about 4,096 elements count, unless the `whole` is wanted."""
    if array.nbytes <= _HASHED_WHOLE or (
        whole and (array.itemsize not in (1, 2, 4, 8) or array.dtype.hasobject)
    ):
        return zlib.crc32(array.tobytes())
    bits = array.view(f"u{array.itemsize}") if whole else None  # a sum is far quicker to make
    total = None if bits is None else bits.sum(dtype=bits.dtype)
    return zlib.crc32(array.flat[:: array.size // 4096 | 1].tobytes()), total


@functools.lru_cache(maxsize=1024)
def _may_write(code: types.CodeType) -> bool:
    return any(
        x.opname in ("STORE_SUBSCR", "STORE_SLICE")
        or (x.opname == "BINARY_OP" and x.argrepr.endswith("="))
        for x in dis.get_instructions(code)
    ) or any(map(_WRITERS.search, map(str, code.co_names + code.co_consts)))


def is_library(module: Any) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


class _Search:
    """Goes along attributes, items, closures and the names that the user's code mentions."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.names: set[str] = set()
        self.arrays: list[np.ndarray[Any, Any]] = []
        self._writes = False  # whether any of the user's code could write to an array
        self.held: list[Any] = []  # every reference met, kept so that identities can be compared
        self._getters: list[Callable[[], Any]] = [random.getstate, np.random.get_state]
        self._namespaces: list[Any] = []  # of modules and classes, to be entered by name only
        seen: dict[int, Any] = {}
        found = list(roots)
        while found:
            for thing in found:  # the loop also takes those that it appends
                if id(thing) not in seen:
                    seen[id(thing)] = thing
                    self.held += (inside := list(self._inside(thing)))
                    found += [x for x in inside if type(x) not in _INERT]
            named = [
                value
                for table in self._namespaces
                for name, value in list(table.items())
                if name in self.names or name in ("__call__", "__getitem__", "__iter__", "__next__")
            ]
            self.held += named
            found = [value for value in named if id(value) not in seen]

    def has_workers(self) -> bool:
        kinds = {x if type(x) is type else type(x) for x in self.held}
        names = {base.__name__ for kind in kinds for base in kind.__mro__}
        return not (_WORKERS.isdisjoint(self.names) and (_WORKERS - {"Thread"}).isdisjoint(names))

    def states(self) -> bytes:
        return pickle.dumps([get() for get in self._getters])

    def contents(self) -> list[Any]:
        return [checksum(array, self._writes) for array in self.arrays]

    def _inside(self, thing: Any) -> Iterable[Any]:
        kind = type(thing)
        if kind is np.ndarray and thing.flags.writeable:
            self.arrays.append(thing)
        if issubclass(kind, Tensor):
            self.held.append(getattr(base_of(thing), "_array", None))
        elif issubclass(kind, Iterator) and not issubclass(kind, io.IOBase):
            self.held.append(object())  # there is no telling how far it has gone
        if issubclass(kind, Tensor | np.ndarray | Primitive | types.FrameType):
            return ()
        if issubclass(kind, np.random.BitGenerator):
            self._getters.append(lambda: thing.state)
        elif issubclass(kind, random.Random) and kind is not random.SystemRandom:
            self._getters.append(thing.getstate)
        elif kind is types.FunctionType:
            return self._inside_function(thing)
        elif issubclass(kind, types.ModuleType):
            if thing.__name__ == "torch":
                self._getters.append(lambda: thing.get_rng_state().numpy())
            self._namespaces += [] if is_library(thing.__name__) else [vars(thing)]
        elif issubclass(kind, type):
            self._namespaces += [vars(x) for x in thing.__mro__ if not is_library(x.__module__)]
        elif str(kind.__module__).startswith(_ENGINE):
            return [getattr(thing, "__wrapped__", None)]
        elif kind.__module__ != "logging":
            return [kind, *gc.get_referents(thing)]
        return ()

    def _inside_function(self, function: types.FunctionType) -> list[Any]:
        inside = [function.__closure__, function.__defaults__, function.__kwdefaults__]
        if not is_library(function.__globals__.get("__name__")):
            codes = [function.__code__]
            for code in codes:
                codes += [x for x in code.co_consts if type(x) is types.CodeType]
                self.names.update(code.co_names)
                self._writes |= _may_write(code)
                inside += map(function.__globals__.get, code.co_names)
        return inside
