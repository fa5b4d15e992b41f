"""Turns data as users hold it into checked arrays, without ever copying a big one whole."""

import mmap
import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np

import autograd_lite as ag

from .state import Array, refuse_mask

BLOCK_BYTES = 4 * 2**20  # the most that is read or converted at a time
_CONVERTED_AT_ONCE = 64 * 2**20  # data in memory, up to this size


def as_rows(data: Any, name: str) -> Array:
    """`data` as a numeric array with one row per sample. An array is not copied."""
    if hasattr(data, "to_numpy") and hasattr(data, "isna"):
        data = _from_pandas(data, name)
    elif isinstance(data, ag.Tensor):
        data = data.detach()
    elif hasattr(data, "toarray"):
        raise TypeError(f"{name} is a sparse matrix. Pass {name}.toarray(), or dense batches.")
    refuse_mask(data, name)
    try:
        array = np.asarray(data)
    except ValueError as error:
        shapes = [np.shape(row) for row in data]
        odd = next((row for row, shape in enumerate(shapes) if shape != shapes[0]), 0)
        raise ValueError(
            f"The rows of {name} must be alike, but row 0 has shape {shapes[0]} and row {odd} "
            f"has shape {shapes[odd]}."
        ) from error
    if array.ndim == 0:
        raise TypeError(f"{name} must have one row per sample, but is a {type(data).__name__}.")
    if array.dtype.kind in "fiub":
        return array
    for place, value in np.ndenumerate(np.asarray(data, object)):
        if array.dtype.kind in "mM" or not isinstance(value, numbers.Real | np.bool_ | None):
            raise ValueError(
                f"{name} must hold real numbers, but {_place(place)} is {value!r}"
                f" ({array.dtype}). Encode text, categories and dates as numbers first."
            )
    return array.astype(np.float64)


def _from_pandas(table: Any, name: str) -> Any:
    columns = list(table.items()) if table.ndim == 2 else [(table.name, table)]
    for label, column in columns:
        if column.dtype.kind not in "fiub":
            values = column.dropna().astype(object)
            odd = next((v for v in values if not isinstance(v, numbers.Real | np.bool_)), None)
            if odd is not None:
                raise ValueError(
                    f"{name} must hold real numbers, but column {label!r} is {column.dtype}, with "
                    f"values such as {odd!r}. Encode it, as with pandas.get_dummies, or drop it."
                )
    dtypes = [column.dtype for _, column in columns]
    if dtypes and all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in dtypes):
        return table.to_numpy(np.result_type(*dtypes))  # pandas would box a mix with booleans
    array = table.to_numpy()
    if array.dtype.kind in "fiub":
        return array
    return table.astype("Float64").to_numpy(float, na_value=np.nan)


def _place(index: tuple[int, ...], labels: Any = None) -> str:
    row, *rest = map(int, index)
    if len(rest) == 1:
        return f"row {row}, column {rest[0] if labels is None else labels[rest[0]]!r}"
    return f"row {row}, position {tuple(rest)}" if rest else f"row {row}"


def _is_mapped(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap | memoryview)


class Source:
    """One array of samples. Floats are read in the model's dtype, and integers as they are."""

    def __init__(self, data: Any, name: str, float_dtype: Any) -> None:
        self.name = name
        self.labels: Any = getattr(data, "columns", None)
        self.array = self._given = array = as_rows(data, name)
        floats = array.dtype.kind == "f" and float_dtype is not None
        self.dtype = np.dtype(float_dtype if floats else array.dtype).newbyteorder("=")
        self.row_bytes = max(array[:1].size * max(array.itemsize, self.dtype.itemsize), 1)
        mapped = _is_mapped(array)
        clean = array.dtype == self.dtype and array.flags.c_contiguous and array.flags.aligned
        small = array.size * self.dtype.itemsize <= (BLOCK_BYTES if mapped else _CONVERTED_AT_ONCE)
        self.in_memory = small or (clean and not mapped)
        if self.in_memory:
            self.array = self.read(slice(None))

    def read(self, rows: Any) -> Array:
        with np.errstate(over="ignore"):  # require_finite has the better message
            return np.asarray(np.require(self.array[rows], self.dtype, ("C", "A")))

    def blocks(self) -> Iterator[tuple[int, Array]]:
        length = max(BLOCK_BYTES // self.row_bytes, 1)
        for start in range(0, len(self.array), length):
            yield start, self.read(slice(start, start + length))

    def require_finite(self) -> None:
        for start, block in self.blocks() if self.dtype.kind == "f" else ():
            finite = np.isfinite(block)
            if not finite.all():
                row, *rest = map(int, np.unravel_index(finite.argmin(), block.shape))
                place = (start + row, *rest)
                value = self._given[place]
                cause = "NaN" if np.isnan(value) else str(value)
                cause += f", too large for {self.dtype}," if np.isfinite(value) else ""
                raise ValueError(
                    f"{self.name} has {cause} at {_place(place, self.labels)}. Fill, rescale or "
                    "drop such values first."
                )

    def extreme_rows(self) -> set[int]:
        """Where a bad label or index would be: the least, the greatest and a fractional value."""
        least, greatest = [], []
        fractional: list[Any] = []
        for start, block in self.blocks() if self.array.size else ():
            width, low, high = block[0].size, block.argmin(), block.argmax()
            least.append((block.flat[low], start + low // width))
            greatest.append((block.flat[high], start + high // width))
            if (
                not fractional
                and block.dtype.kind == "f"
                and (odd := block != np.floor(block)).any()
            ):
                fractional.append(start + odd.argmax() // width)
        return set(map(int, [min(least)[1], max(greatest)[1], *fractional] if least else []))
