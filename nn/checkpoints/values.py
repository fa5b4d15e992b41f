"""Python's and NumPy's simple values as JSON, so that they come back with the same types."""

import contextlib
import copy
import enum
import functools
import os
import re
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

import autograd_lite as ag

from ..state import Array

Examples = dict[str, Any]
"""A file can only name a class. An instance that the program holds supplies it, by that name."""

_PATH = re.compile(r"[/\\]|\.[A-Za-z]\w*$")  # text with a folder or a suffix
_BUILDERS: dict[str, Callable[[Any], Any]] = {
    "tuple": tuple,
    "dict": dict,
    "set": set,
    "frozenset": frozenset,
    "deque": lambda parts: deque(*parts),
    "complex": lambda parts: complex(*parts),
    "range": lambda parts: range(*parts),
    "slice": lambda parts: slice(*parts),
    "bytes": bytes.fromhex,
}


def _class_name(value: Any) -> str:
    factory = getattr(value, "default_factory", None) if isinstance(value, dict) else None
    return type(value).__name__ + (f"({getattr(factory, '__name__', '')})" if factory else "")


_STOCK: Examples = {
    _class_name(example): example
    for example in [
        OrderedDict(),
        Counter(),
        *map(defaultdict, (None, int, float, list, set, dict)),
    ]
}


def encoded(value: Any, arrays: str = "fiubcUO", examples: Examples | None = None) -> Any:
    """Raises TypeError for anything but simple data. `arrays` lists the dtype kinds to accept."""

    def each(items: Any) -> list[Any]:
        return [encoded(item, arrays, examples) for item in items]

    def instance(parts: Any) -> Any:
        if examples is not None:
            examples[_class_name(value)] = value
        return {"instance": [_class_name(value), parts]}

    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is list:
        return each(value)
    if kind is tuple:
        return {"tuple": each(value)}
    if kind in (set, frozenset):
        return {kind.__name__: sorted(each(value), key=repr)}
    if kind in (dict, OrderedDict, Counter, defaultdict):
        pairs = {"dict": [each(pair) for pair in value.items()]}
        return pairs if kind is dict else instance(pairs)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return instance({"dict": [each(pair) for pair in zip(value._fields, value, strict=True)]})
    if isinstance(value, enum.Enum) and value.name in kind.__members__:
        return instance(value.name)
    if kind is deque:
        return {"deque": [each(value), value.maxlen]}
    if kind in (range, slice):
        return {kind.__name__: each([value.start, value.stop, value.step])}
    if kind is complex:
        return {"complex": [value.real, value.imag]}
    if kind is bytes:
        return {"bytes": value.hex()}
    if isinstance(value, np.generic) and value.dtype.char in "?bhilqBHILQefdFDU":
        return {"scalar": [encoded(value.item()), _dtype_name(value)]}
    if kind is np.ndarray and value.dtype.kind in arrays and value.dtype.char not in "gG":
        items = [encoded(item, examples=examples) for item in value.ravel().tolist()]
        return {"array": [items, _dtype_name(value), list(value.shape)]}
    raise TypeError(f"a {kind.__name__} is not a number, text, or a container of those")


def _dtype_name(value: Array | np.generic) -> str:
    return "str" if value.dtype.kind == "U" else str(value.dtype.name)


class NoExample(LookupError):
    """The value is of a class of which the program has shown no instance."""


def decoded(data: Any, examples: Examples = _STOCK) -> Any:
    if isinstance(data, list):
        return [decoded(item, examples) for item in data]
    if not isinstance(data, dict):
        return data
    ((tag, parts),) = data.items()
    parts = decoded(parts, examples)
    if tag == "instance":
        return _instance(parts[0], parts[1], examples)
    if tag not in ("scalar", "array"):
        return _BUILDERS[tag](parts)
    items, dtype = parts[0], np.dtype(parts[1])
    if dtype.itemsize > 16:
        raise ValueError(f"{dtype} is no dtype of a checkpoint")
    if tag == "scalar":
        return np.array(items, dtype)[()]
    flat = np.fromiter(items, dtype) if dtype.kind == "O" else np.array(items, dtype)
    return flat.reshape(parts[2])


def _instance(name: str, parts: Any, examples: Examples) -> Any:
    example = examples.get(name)
    if isinstance(example, dict):
        result = copy.copy(example)
        result.clear()
        result.update(parts)
        return result
    if isinstance(example, enum.Enum) and parts in type(example).__members__:
        return type(example)[parts]
    if isinstance(example, tuple) and getattr(example, "_fields", None) == tuple(parts):
        return tuple.__new__(type(example), parts.values())
    raise NoExample(name)


def entries_of(owner: Any) -> dict[Any, Any]:
    return owner if isinstance(owner, dict) else vars(owner)


def attributes_of(
    owner: Any, left_out: Collection[str] = (), examples: Examples | None = None
) -> dict[str, Any]:
    """An object's or a dict's simple data, encoded. Arrays of real numbers are saved as arrays."""
    found = {}
    for name, value in entries_of(owner).items():
        if isinstance(name, str) and name not in left_out:
            with contextlib.suppress(TypeError, RecursionError):
                found[name] = encoded(value, "cUO", examples)
    return found


def changes_to(owner: Any, saved: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The entries to set, decoded, and the names of those that cannot be set."""
    examples = dict(_STOCK)
    present, changes, unfit = attributes_of(owner, (), examples), {}, []
    for name, data in saved.items():
        is_array = type(entries_of(owner).get(name)) in (np.ndarray, ag.Tensor)  # no Parameter
        if isinstance(entries_of(owner).get(name), os.PathLike):
            continue  # a path is for this run, as is the one to resume from
        if name not in present and not is_array and not is_free(owner, name):
            unfit += [name] if name in entries_of(owner) else []  # or else it is a property now
        elif name not in present or present[name] != data:
            try:
                changes[name] = decoded(data, examples)
            except NoExample:
                unfit.append(name)
    return changes, unfit


def is_free(owner: Any, name: str) -> bool:
    """Whether an attribute holds nothing yet, and would hide no method or property."""
    shown = getattr(type(owner), name, None)
    hidden = hasattr(shown, "__get__") and not isinstance(shown, functools.cached_property)
    return entries_of(owner).get(name) is None and not hidden


def refill(old: Any, new: Any, refilled: set[int]) -> Any:
    """`new`, in the dicts and lists of `old` where those fit and do not serve another value."""
    if type(old) is str and type(new) is str and _PATH.search(old) and _PATH.search(new):
        return old  # or this run would write over the results of the saved one
    if type(old) is not type(new) or type(old) not in (dict, list):
        return new
    if id(old) in refilled:
        return old if encoded(old) == encoded(new) else new
    refilled.add(id(old))
    if isinstance(old, list):
        old[:] = new
    else:
        merged = {key: refill(old.get(key), item, refilled) for key, item in new.items()}
        old.clear()
        old.update(merged)
    return old
