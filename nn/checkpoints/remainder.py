"""What a model reaches beyond its members and its simple data, in functions and other objects.

Parameters there are saved by their position. The rest is summed up in a digest, by which loading
notices another value, since only the user's code could put it back.
"""

import array
import contextlib
import datetime
import enum
import hashlib
import itertools
import numbers
import re
import sys
from collections import ChainMap, UserDict, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from types import BuiltinMethodType, FunctionType, MappingProxyType, MethodWrapperType, ModuleType
from typing import Any

import numpy as np

import autograd_lite as ag

from ..draws import generators, is_generator
from ..members import indirect_items, is_ours, is_record, named_items
from ..module import Module, Parameter
from ..named import MOST_ITEMS, is_library, tables_behind
from ..reads import Reads
from ..state import Array, as_array
from . import values
from .layout import attribute_owners

_VALUES = (numbers.Number, np.generic, str, bytes, range, slice, datetime.date, datetime.timedelta)
_LOOKUPS = ("get", "__getitem__", "__contains__", "index")  # as in `self.code = vocabulary.get`
_DATA = (str, np.ndarray)  # the parts of which a digest is made
_MOST_COMPARED = 2**20  # numbers of a global
_INERT = ("__init__", "__repr__", "__str__", "__dict__", "__weakref__")
_SHOWN_BY_REPR = (*_VALUES, np.dtype, re.Pattern, array.array)


class Remainder:
    """`tensors` by their keys in the file, and `digests` by the attribute that leads there.

    Other values may be absent on one side, and so each has a digest under its own name: those in
    classes and caches in `shared`, and those that a method reads from a variable in `globals`.
    `others` has the attributes that only other methods read, such as a `model.sample()`.
    """

    def __init__(self, model: Module, more: Iterable[str] = ()) -> None:
        """`more` has attributes that count as read, beside those that `forward` leads to."""
        owners, stored = attribute_owners(model), model._stored_values()
        self.tensors: dict[str, ag.Tensor] = {}
        self.generators = generators(model)  # by name, or by position as the tensors
        self.digests: dict[str, str] = {}
        self.shared: dict[str, str] = {}
        self.globals: dict[str, str] = {}
        self.names: dict[str, list[str]] = {}  # that the code has for what is behind each digest
        # Holding each object keeps its id from being used again.
        self._seen = {id(x): x for xs in (owners, stored, self.generators) for x in xs.values()}
        self._reads = Reads(model, set(self._seen))
        named = self._reads.named
        named.usage.read_attributes.update(more)
        self.others = {x for y in owners.values() for x in named.usage_of(type(y)).read_attributes}
        self.keys = named.read_attributes | self.others
        for prefix, owner in owners.items():
            saved = values.attributes_of(owner)
            entries = dict(named_items(vars(owner) if is_record(owner) else owner))
            beside = getattr(owner, "__dict__", {}) if isinstance(owner, dict) else {}
            for name, value in (beside | entries).items():
                if name not in saved:
                    self._take(f"{prefix}.{name}", value, self._parts)
            self._take(f"{prefix}.forward", type(owner), self._read_by)
        self.others -= named.read_attributes

    def _take(self, name: str, value: Any, parts_of: Callable[[Any, str], Iterator[Any]]) -> None:
        name, found, tensors, draws = name.removeprefix("."), [], 0, 0
        for part in parts_of(value, name):
            if isinstance(part, ag.Tensor):
                self.tensors[f"hidden/{name}.{tensors}"], tensors = part, tensors + 1
            elif is_generator(part):
                self.generators[f"hidden/{name}.{draws}"], draws = part, draws + 1
            else:
                found.append(part)
        if found:
            self.digests[name] = _digest(found)

    def _parts(self, root: Any, attribute: str) -> Iterator[Any]:
        """Tensors and generators to save, and arrays and text to sum up."""
        for part in _flattened(root, self._seen):
            if isinstance(part, _DATA) or _is_saved(part):
                yield part
            elif callable(part) or self._reads.named.is_open(part) or tables_behind(part):
                yield from self._read_by(part, attribute)

    def _read_by(self, root: Any, attribute: str) -> Iterator[Any]:
        """The parts of what the code reads through a function, a class or an object."""
        for read in self._reads.follow(root):
            name, value = read.name, read.value
            if value is root or read.is_tally:
                continue
            if isinstance(value, Module | Parameter) or is_generator(value):
                for part in _flattened(value, self._seen):
                    if _is_saved(part) or (isinstance(part, _DATA) and not read.is_global):
                        yield part
            elif read.is_global:
                if not read.is_changed and (digest := _sampled(value)):
                    _add(self.globals, name, digest)
            elif read.is_shared or read.is_changed:
                if data := [x for x in _flattened(value, {}) if isinstance(x, _DATA)]:
                    path = f"{attribute.removesuffix('forward').removesuffix('.')}.{name}"
                    _add(self.shared, path.removeprefix("."), _digest(data))
            elif parts := list(self._parts(value, attribute)):
                if isinstance(root, FunctionType):  # an object is compared whole
                    self.names.setdefault(attribute, []).append(name.removesuffix(".length"))
                yield from parts


def noted(model: Module, others: Collection[str], own: Remainder | None = None) -> dict[str, str]:
    """Digests of what may differ on purpose: globals, and what only the `others` lead to."""
    found = own if own and not others else Remainder(model, others)
    return (found.digests | found.shared if others else {}) | found.globals


def _add(digests: dict[str, str], name: str, digest: str) -> None:
    """Two functions may each have a variable of this name."""
    while digests.setdefault(name, digest) != digest:
        name += "'"


def _is_saved(part: Any) -> bool:
    return isinstance(part, ag.Tensor) or is_generator(part)


def _digest(parts: Iterable[str | Array]) -> str:
    found = []
    for part in parts:
        if not isinstance(part, str):
            data = np.ascontiguousarray(part).reshape(-1).view(np.uint8).data
            part = f"{part.dtype} {part.shape} {hashlib.sha256(data).hexdigest()}"
        found.append(part)
    return hashlib.sha256(ascii(found).encode()).hexdigest()[:16]


def _sampled(value: Any) -> str | None:
    """A digest of the start of a container, and of a sample of an array: it may be a data set."""
    data = (x for x in _flattened(value, {}) if isinstance(x, _DATA))
    parts = list(itertools.islice(data, 10 * MOST_ITEMS))
    most = _MOST_COMPARED // (len(parts) or 1)
    samples = [x if isinstance(x, str) else x.flat[:: x.size // most + 1] for x in parts]
    return _digest(samples) if parts else None


def _flattened(root: Any, seen: dict[int, Any]) -> Iterator[Any]:
    """Its data as texts and arrays, and each other object in it that is not yet among `seen`.

    No object's code runs.
    """
    waiting = [root]
    while waiting:
        value = waiting.pop()
        if not hasattr(value, "__class__"):  # as in NumPy's NpzFile, where `isinstance` would fail
            continue
        if isinstance(value, enum.Enum):
            yield str(value.name)
        elif isinstance(value, _SHOWN_BY_REPR):
            yield repr(value.item() if isinstance(value, np.generic) else value)
        elif isinstance(value, type):
            yield from (value.__name__, value)
        elif value is not None and id(value) not in seen:
            seen[id(value)] = value
            if isinstance(value, Module):
                held = list(value._stored_values().values())
                waiting += [x for x in held if not isinstance(x, ag.Tensor)]
                tensors = {id(x): x for x in held if isinstance(x, ag.Tensor) and id(x) not in seen}
                seen |= tensors
                yield from (*tensors.values(), value)
            elif isinstance(value, ag.Tensor):
                if value.is_leaf:
                    yield value if isinstance(value, Parameter) else as_array(value)
            elif is_generator(value) or (type(value) is np.ndarray and not value.dtype.hasobject):
                yield value
            else:
                waiting += reversed(_held_by(value))
                yield from () if isinstance(value, np.ndarray) else [value]


def _is_config(value: Any) -> bool:
    """An object of the user's that has attributes, and no methods to use them."""
    kinds = type(value).__mro__[:-1]
    members = [x for kind in kinds for name, x in vars(kind).items() if name not in _INERT]
    is_plain = hasattr(value, "__dict__") and not any(is_library(x.__module__) for x in kinds)
    return is_plain and not any(hasattr(x, "__get__") for x in members)


def _held_by(value: Any) -> list[Any]:
    """What an object holds. Nothing, for such as a logger, a lock, a file or an optimizer."""
    kind = type(value)
    library = str(kind.__module__).partition(".")[0]
    if isinstance(value, dict | UserDict | ChainMap | MappingProxyType):
        return [x for pair in value.items() if pair[1] is not None for x in pair]
    if isinstance(value, set | frozenset):
        return sorted((x for x in value if isinstance(x, _VALUES)), key=repr)
    if isinstance(value, list | tuple | deque):
        return list(value)
    if wrapped := indirect_items(value):
        return [item for _, item in wrapped]
    if isinstance(value, BuiltinMethodType | MethodWrapperType) and value.__name__ in _LOOKUPS:
        return [value.__self__]
    if isinstance(value, np.ndarray):
        base = np.asarray(value)
        data = base.ravel().tolist() if base.dtype.hasobject else base.view()
        return [data, np.ma.getmaskarray(value) if np.ma.isMaskedArray(value) else None]
    if library == "scipy" and hasattr(kind, "tocsr"):
        matrix = value.tocsr().sorted_indices()
        return [matrix.data, *(x.astype(np.int64) for x in (matrix.indices, matrix.indptr))]
    if library == "pandas" and hasattr(kind, "to_numpy"):
        return [np.array(value.to_numpy()), *map(list, getattr(value, "axes", ()))]
    if isinstance(value, ModuleType) or is_ours(value):
        return []
    if _is_config(value):  # whose simple values count only if they are read, unlike `epochs`
        return [x for x in vars(value).values() if not isinstance(x, _VALUES)]
    if library not in sys.stdlib_module_names or library == "__main__":
        with contextlib.suppress(TypeError):  # an extension's class may keep its state to itself
            return [object.__getstate__(value)]
    return []
