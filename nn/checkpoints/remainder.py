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
from types import BuiltinMethodType, FunctionType, MappingProxyType, MethodWrapperType, ModuleType
from typing import Any

import numpy as np

import autograd_lite as ag

from ..draws import generators, is_generator
from ..members import Composite, indirect_items, is_ours, is_record, variables, walk
from ..module import Module, Parameter
from ..named import Named, is_library
from ..state import as_array
from . import values
from .layout import attribute_owners

_VALUES = (numbers.Number, np.generic, str, bytes, range, slice, datetime.date, datetime.timedelta)
_LOOKUPS = ("get", "__getitem__", "__contains__", "index")  # as in `self.code = vocabulary.get`
_SHOWN_BY_REPR = (*_VALUES, np.dtype, re.Pattern, array.array)


class Remainder:
    """`tensors` by their keys in the file, and `digests` by the attribute that leads there."""

    def __init__(self, model: Module) -> None:
        owners, stored = attribute_owners(model), model._stored_values()
        self.tensors: dict[str, ag.Tensor] = {}
        self.digests: dict[str, str] = {}
        self.keys = Named(part for _, part in walk(model) if callable(part)).keys  # that it reads
        self.generators = generators(model)  # by name, or by position as the tensors
        # Holding each object keeps its id from being used again.
        self._seen = {id(item): item for item in (*owners.values(), *stored.values())}
        self._seen |= {id(generator): generator for generator in self.generators.values()}
        for prefix, owner in owners.items():
            saved = values.attributes_of(owner)
            entries = owner._members() if isinstance(owner, Module) else values.entries_of(owner)
            for name, value in entries.items():
                if name not in saved:
                    self._take(f"{prefix}.{name}", self._parts(value))
            if isinstance(owner, Module):
                self._take(f"{prefix}.forward", self._named_by(type(owner).forward))
                self._take(f"{prefix}.__class__", map(repr, self._in_its_class(owner)))

    def _take(self, name: str, parts: Iterable[Any]) -> None:
        name, found, tensors, draws = name.removeprefix("."), [], 0, 0
        for part in parts:
            if isinstance(part, ag.Tensor):
                self.tensors[f"hidden/{name}.{tensors}"], tensors = part, tensors + 1
            elif is_generator(part):
                self.generators[f"hidden/{name}.{draws}"], draws = part, draws + 1
            elif isinstance(part, np.ndarray):
                data = np.ascontiguousarray(part).reshape(-1).view(np.uint8).data
                found.append(f"{part.dtype} {part.shape} {hashlib.sha256(data).hexdigest()}")
            else:
                found.append(part)
        if found:
            self.digests[name] = hashlib.sha256(ascii(found).encode()).hexdigest()[:16]

    def _is_new(self, value: Any) -> bool:
        new = id(value) not in self._seen
        self._seen[id(value)] = value
        return new

    def _parts(self, root: Any) -> Iterator[Any]:
        """Tensors and generators to save, and arrays and text to sum up. No object's code runs."""
        waiting = [root]
        while waiting:
            value = waiting.pop()
            if isinstance(value, enum.Enum):
                yield str(value.name)
            elif isinstance(value, _SHOWN_BY_REPR):
                yield repr(value.item() if isinstance(value, np.generic) else value)
            elif isinstance(value, type):
                yield value.__name__
                waiting += self._in_its_class(value)
            elif value is None or not self._is_new(value):
                continue
            elif isinstance(value, Module):
                held = value._stored_values().values()
                waiting += [x for x in held if not isinstance(x, ag.Tensor)]
                yield from (x for x in held if isinstance(x, ag.Tensor) and self._is_new(x))
            elif isinstance(value, ag.Tensor):
                if value.is_leaf:
                    yield value if isinstance(value, Parameter) else as_array(value)
            elif is_generator(value) or (type(value) is np.ndarray and not value.dtype.hasobject):
                yield value
            elif isinstance(value, FunctionType):
                yield from self._named_by(value, with_data=True)
            else:
                waiting += reversed(_inside(value) + self._in_its_class(value))

    def _in_its_class(self, value: Any) -> list[Any]:
        """The numbers and texts that the model reads from a config such as `class CFG: ...`."""
        kinds = (value if isinstance(value, type) else type(value)).__mro__
        tables = [vars(kind) for kind in kinds if not is_library(kind.__module__)]
        found = [table[key] for table in tables for key in sorted(self.keys & table.keys())]
        return [x for x in found if isinstance(x, _VALUES)]

    def _named_by(self, function: Any, with_data: bool = False) -> Iterator[Any]:
        """The parts of the layers that a function names, and perhaps of the data that it names.

        Of code that writes, whole numbers, text and containers are left out: a count or a log may
        differ.
        """
        waiting, scope, seen = [function], None, set()
        named = Named([function]) if with_data else None
        names = named.keys if named and not named.may_write else None
        while waiting:
            value = waiting.pop()
            if id(value) in seen and not isinstance(value, _VALUES):  # two equal numbers may be one
                continue
            seen.add(id(value))
            if isinstance(value, Composite | Parameter):
                yield from self._parts(value)
            elif is_record(value) and id(value) in self._seen:
                continue  # it is an attribute too, and is saved as that
            elif names is not None and (is_record(value) or type(value) is dict):
                entries = values.entries_of(value)  # a config, whose other entries may differ
                waiting += [entries[key] for key in entries if key in names] or entries.values()
                waiting += entries if entries is value else ()  # the keys, as of a vocabulary
            elif wrapped := indirect_items(value):
                waiting += [item for _, item in wrapped if callable(item)]
            elif isinstance(value, FunctionType):
                if (scope := scope or value.__globals__) is value.__globals__:  # no library's
                    waiting += [item for pairs in variables(value) for _, item in pairs]
            elif isinstance(value, list | tuple | dict):
                items = value.values() if isinstance(value, dict) else value
                waiting += [x for x in items if names or isinstance(x, Composite | Parameter)]
            elif with_data and (names or not isinstance(value, int | str | set | deque)):
                yield from self._parts(value)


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
