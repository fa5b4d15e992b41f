"""What sort of object a guard is about."""

import collections
import contextlib
import functools
import io
import sys
import threading
import types

import numpy as np

from ...core import Tensor
from ..tracing.effects import BY_VALUE
from ..tracing.origins import Origin, origin_of

MISSING = object()  # the value of a name that is not there
MEMOISED = type(functools.cache(len))
LOCKS = (type(threading.Lock()), type(threading.RLock()))
CONTAINERS = (list, collections.deque, set, dict, types.MappingProxyType, tuple, frozenset)
WRAPPERS: dict[type, tuple[str, ...]] = {  # immutable, with the attributes that they hold
    types.MethodType: ("__func__", "__self__"),
    types.MethodWrapperType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    functools.cached_property: ("func",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    slice: ("start", "stop", "step"),
}
_UNCHANGING = (
    *(type(None), type(...), type(NotImplemented), np.ufunc, type(np.sum)),
    *(types.GetSetDescriptorType, types.MemberDescriptorType, types.WrapperDescriptorType),
    *(types.GenericAlias, types.UnionType, types.CodeType, contextlib._GeneratorContextManager),
)
_HELD_STRONGLY = (Tensor, type, types.MethodType, types.FunctionType, types.ModuleType, np.ndarray)
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def is_held_weakly(thing: object) -> bool:
    """Whether it is an instance such as a model, which a version is for and dies with."""
    kind = type(thing)
    return bool(kind.__weakrefoffset__) and not issubclass(kind, (*_HELD_STRONGLY, *BY_VALUE))


def is_unchanging(thing: object) -> bool:
    """A subclass of a number or of text, such as an enumeration, may have attributes."""
    if type(thing) is slice:
        return all(map(is_unchanging, (thing.start, thing.stop, thing.step)))
    if isinstance(thing, BY_VALUE):
        return not type(thing).__dictoffset__
    return thing is MISSING or isinstance(thing, _UNCHANGING)


def is_output(thing: object) -> bool:
    """Whether it is a stream that nothing can be read from, so that it needs no guard."""
    if thing is sys.stdout or thing is sys.stderr:
        return True
    return isinstance(thing, io.IOBase) and (thing.closed or not thing.readable())


def is_python_class(kind: type) -> bool:
    return kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE


def has_hidden_state(kind: type) -> bool:
    """Whether instances have fields of their own in C, beside any dict and slots."""
    slots = [x for base in kind.__mro__ if "__slots__" in vars(base) for x in vars(base).values()]
    words = sum(isinstance(x, types.MemberDescriptorType) for x in slots)
    words += (kind.__dictoffset__ > 0) + (kind.__weakrefoffset__ > 0)
    visible = object.__basicsize__ + words * tuple.__itemsize__
    return kind.__basicsize__ > visible and not issubclass(kind, (threading.local, *BY_VALUE))


def slots_of(thing: object) -> dict[str, object]:
    return {
        key: getattr(thing, key, MISSING)
        for base in type(thing).__mro__
        if "__slots__" in vars(base) and origin_of(base.__module__) is not Origin.ENGINE
        for key, slot in vars(base).items()
        if isinstance(slot, types.MemberDescriptorType)
    }


def content_of(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return MISSING


def bound_object(function: types.BuiltinFunctionType) -> object:
    """The `table` of `table.get`, and None for a function that is no method of an object."""
    owner = function.__self__
    return None if isinstance(owner, types.ModuleType | type) or is_binding_record(owner) else owner


def is_binding_record(owner: object) -> bool:
    """pybind11 binds each function to one of these, or to a capsule, and not to its module."""
    return type(owner).__module__ == "pybind11_builtins" or type(owner).__name__ == "PyCapsule"
