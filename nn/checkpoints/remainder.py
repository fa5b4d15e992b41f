"""What a model reaches beyond its members and its simple data, in functions and other objects.

Parameters there are saved by their position. The rest is summed up in a digest, by which loading
notices another value, since only the user's code could put it back.
"""

import array
import contextlib
import datetime
import enum
import hashlib
import numbers
import re
import sys
from collections import ChainMap, UserDict, deque
from collections.abc import Iterable, Iterator
from types import BuiltinMethodType, MappingProxyType, MethodWrapperType, ModuleType
from typing import Any

import numpy as np

import autograd_lite as ag

from ..draws import generators, is_generator
from ..members import indirect_items, is_ours, is_record, named_items
from ..module import Module, Parameter
from ..reads import Reads
from ..state import Array, as_array
from . import values
from .layout import attribute_owners

_VALUES = (numbers.Number, np.generic, str, bytes, range, slice, datetime.date, datetime.timedelta)
_LOOKUPS = ("get", "__getitem__", "__contains__", "index")  # as in `self.code = vocabulary.get`
_LOGS = (int, str, list, dict, set, deque)
_MOST_COMPARED = 2**20  # elements of a global array, which may be a whole data set
_SHOWN_BY_REPR = (*_VALUES, np.dtype, re.Pattern, array.array)


class Remainder:
    """`tensors` by their keys in the file, and `digests` by the attribute that leads there.

    `globals` has a digest of each value that a method reads from a variable, by its name.
    """

    def __init__(self, model: Module) -> None:
        owners, stored = attribute_owners(model), model._stored_values()
        self.tensors: dict[str, ag.Tensor] = {}
        self.generators = generators(model)  # by name, or by position as the tensors
        self.digests: dict[str, str] = {}
        self.globals: dict[str, str] = {}
        self.names: dict[str, list[str]] = {}  # that the code has for what is behind each digest
        # Holding each object keeps its id from being used again.
        self._seen = {id(x): x for xs in (owners, stored, self.generators) for x in xs.values()}
        self._reads = Reads(model, set(self._seen))
        self.keys = self._reads.named.read_attributes
        for prefix, owner in owners.items():
            saved = values.attributes_of(owner)
            for name, value in named_items(vars(owner) if is_record(owner) else owner):
                if name not in saved:
                    self._take(f"{prefix}.{name}", value)
            self._take(f"{prefix}.__class__", type(owner))

    def _take(self, name: str, value: Any) -> None:
        name, found, tensors, draws = name.removeprefix("."), [], 0, 0
        names = self.names[name] = []
        is_own_class = name.endswith("__class__")  # whose name may differ
        for part in self._read_by(value, names) if is_own_class else self._parts(value, names):
            if isinstance(part, ag.Tensor):
                self.tensors[f"hidden/{name}.{tensors}"], tensors = part, tensors + 1
            elif is_generator(part):
                self.generators[f"hidden/{name}.{draws}"], draws = part, draws + 1
            else:
                found.append(part)
        if found:
            self.digests[name] = _digest(found)

    def _parts(self, root: Any, names: list[str]) -> Iterator[Any]:
        """Tensors and generators to save, and arrays and text to sum up."""
        for part in _flattened(root, self._seen):
            if isinstance(part, str | np.ndarray | ag.Tensor) or is_generator(part):
                yield part
            elif callable(part) or self._reads.named.is_open(part):
                yield from self._read_by(part, names)

    def _read_by(self, root: Any, names: list[str]) -> Iterator[Any]:
        """The parts of what the code reads through a function, a class or an object.

        A whole number, a text or a container that the code also changes may be a count or a log.
        """
        for name, value, is_changed, is_global in self._reads.follow(root):
            if value is root or (is_changed and isinstance(value, _LOGS)):
                continue
            if not is_global:
                parts = list(self._parts(value, names))
                names += [name] if parts and name else []
                yield from parts
            elif isinstance(value, Module | Parameter) or is_generator(value):
                parts = list(_flattened(value, self._seen))
                yield from (x for x in parts if isinstance(x, ag.Tensor) or is_generator(x))
            elif not is_changed:
                data = [x for x in _flattened(value, {}) if isinstance(x, str | np.ndarray)]
                self.globals.setdefault(name, _digest(data, _MOST_COMPARED))


def _digest(parts: Iterable[str | Array], most: int = sys.maxsize) -> str:
    """Of a longer array, about `most` elements count."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, str):
            digest.update(ascii(part).encode())
        else:
            digest.update(f"{part.dtype} {part.shape}".encode())
            data = part if part.size <= most else part.flat[:: part.size // most + 1]
            digest.update(np.ascontiguousarray(data).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()[:16]


def _flattened(root: Any, seen: dict[int, Any]) -> Iterator[Any]:
    """Its data as texts and arrays, and each other object in it that is not yet among `seen`.

    No object's code runs.
    """
    waiting = [root]
    while waiting:
        value = waiting.pop()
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
                waiting += reversed(_inside(value))
                yield from () if isinstance(value, np.ndarray) else [value]


def _inside(value: Any) -> list[Any]:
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
    if library not in sys.stdlib_module_names or library == "__main__":
        with contextlib.suppress(TypeError):  # an extension's class may keep its state to itself
            return [object.__getstate__(value)]
    return []
