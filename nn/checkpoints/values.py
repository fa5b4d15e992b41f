"""Python's and NumPy's plain values as JSON, so that they come back with the same types."""

import contextlib
import zlib
from collections.abc import Collection
from typing import Any

import numpy as np

from ..state import Array


def encoded(value: Any, arrays: str = "fiubcUO") -> Any:
    """Raises TypeError for anything but plain data. `arrays` lists the dtype kinds to accept."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is list:
        return [encoded(item, arrays) for item in value]
    if kind is tuple:
        return {"tuple": encoded(list(value), arrays)}
    if kind is dict:
        return {"dict": [encoded(list(pair), arrays) for pair in value.items()]}
    if kind is complex:
        return {"complex": [value.real, value.imag]}
    if isinstance(value, np.generic) and value.dtype.char in "?bhilqBHILQefdFDU":
        return {"scalar": [encoded(value.item()), _dtype_name(value)]}
    if kind is np.ndarray and value.dtype.kind in arrays and value.dtype.char not in "gG":
        return {"array": [encoded(value.tolist()), _dtype_name(value)]}
    raise TypeError(f"a {kind.__name__} is not a number, text, or a list, tuple or dict of those")


def _dtype_name(value: Array | np.generic) -> str:
    return "str" if value.dtype.kind == "U" else str(value.dtype.name)


def decoded(data: Any) -> Any:
    if isinstance(data, list):
        return [decoded(item) for item in data]
    if not isinstance(data, dict):
        return data
    ((tag, parts),) = data.items()
    parts = decoded(parts)
    if tag in ("scalar", "array"):
        values, dtype = parts
        if np.dtype(dtype).itemsize > 16:
            raise ValueError(f"{dtype} is no dtype of a checkpoint")
        return np.array(values, dtype)[() if tag == "scalar" else ...]
    return complex(*parts) if tag == "complex" else {"tuple": tuple, "dict": dict}[tag](parts)


def entries_of(owner: Any) -> dict[Any, Any]:
    return owner if isinstance(owner, dict) else vars(owner)


def attributes_of(owner: Any, left_out: Collection[str] = ()) -> dict[str, Any]:
    """An object's or a dict's plain data, encoded. Arrays of real numbers are saved as arrays."""
    found = {}
    for name, value in entries_of(owner).items():
        if isinstance(name, str) and name not in left_out:
            with contextlib.suppress(TypeError, RecursionError):
                found[name] = encoded(value, "cUO")
    return found


def changes_to(owner: Any, saved: dict[str, Any]) -> dict[str, Any]:
    """The entries to set, decoded. One that now holds anything but plain data is left alone."""
    present = attributes_of(owner)
    return {
        name: decoded(data)
        for name, data in saved.items()
        if (present[name] != data if name in present else is_free(owner, name))
    }


def fingerprint(value: Any) -> int | None:
    """A checksum of a sparse matrix or a table of numbers, which no checkpoint holds."""
    if hasattr(type(value), "tocoo"):
        entries = value.tocoo()
        value = [entries.data, *entries.coords]
    elif not (hasattr(type(value), "isna") or type(value).__name__ in ("matrix", "MaskedArray")):
        return None
    with contextlib.suppress(TypeError, ValueError):
        return zlib.crc32(np.ascontiguousarray(value, np.float64).data)
    return None


def is_free(owner: Any, name: str) -> bool:
    """Whether an attribute holds nothing yet, and would hide no method or property."""
    hidden = hasattr(getattr(type(owner), name, None), "__get__")
    return entries_of(owner).get(name) is None and not hidden
