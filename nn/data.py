"""Turns data as users hold it into checked arrays, without ever copying a big one whole."""

import math
import mmap
import numbers
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import autograd_lite as ag

from .sparse import SparseRows
from .state import Array, is_pandas, refuse_mask

BLOCK_BYTES = 4 * 2**20  # the most that is read or converted at a time
_CONVERTED_AT_ONCE = 64 * 2**20  # data in memory, up to this size


def as_rows(data: Any, name: str) -> Array:
    """`data` as a numeric array with one row per sample. An array is not copied."""
    if is_pandas(data):
        data = _from_pandas(data, name)
    elif isinstance(data, ag.Tensor):
        data = data.detach()
    refuse_mask(data, name)
    try:
        array = np.asarray(data)
    except ValueError as error:
        shapes = [np.shape(row) for row in data]
        odd = next((row for row, shape in enumerate(shapes) if shape != shapes[0]), 0)
        raise ValueError(
            f"The rows of {name} must be alike, but row 0 has shape {shapes[0]} and row {odd} "
            f"has shape {shapes[odd]}. Pad them to one shape."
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
                    f"values such as {odd!r}. Encode it, as with .cat.codes or pandas.get_dummies."
                )
    dtypes = [column.dtype for _, column in columns]
    numeric = dtypes and all(
        isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in dtypes
    )
    array = table.to_numpy(np.result_type(*dtypes) if numeric else None)  # or it would box booleans
    if array.dtype.kind not in "fiub":
        array = table.astype("Float64").to_numpy(float, na_value=np.nan)
    for label, column in columns if array.dtype.kind == "f" else ():
        if column.dtype.kind in "iu" and (column.gt(2**53) | column.lt(-(2**53))).any():
            raise ValueError(
                f"Column {label!r} of {name} has integers beyond 2**53, which would be rounded "
                "beside the other columns. Pass it as a part of its own, as in (table, ids)."
            )
    return array


def _place(index: tuple[int, ...], labels: Any = None) -> str:
    row, *rest = map(int, index)
    if len(rest) == 1:
        return f"row {row}, column {rest[0] if labels is None else labels[rest[0]]!r}"
    return f"row {row}, position {tuple(rest)}" if rest else f"row {row}"


def _is_mapped(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap | memoryview)


class Floats(NamedTuple):
    """How floats are read. Narrower ones are widened to `dtype`, and wider ones are rounded to it
    only if it `narrows`. With no `dtype`, all stay as they are."""

    dtype: Any = None
    narrows: bool = False

    def dtype_for(self, given: np.dtype[Any]) -> np.dtype[Any]:
        if self.dtype is not None and given.kind == "f":
            given = self.dtype if self.narrows else np.promote_types(given, self.dtype)
        return given.newbyteorder("=")


class Source:
    """One array of samples. Integers are read as they are."""

    has_nan = False  # as `require_finite` has found

    def __init__(self, data: Any, name: str, floats: Floats) -> None:
        self.name = name
        self.labels: Any = getattr(data, "columns", None)
        self.index: Any = getattr(data, "index", None) if is_pandas(data) else None
        self.array = self._given = array = as_rows(data, name)
        self.length = len(array)
        self.dtype = floats.dtype_for(array.dtype)
        self.row_bytes = max(array[:1].size * max(array.itemsize, self.dtype.itemsize), 1)
        mapped = _is_mapped(array)
        clean = array.dtype == self.dtype and array.flags.c_contiguous and array.flags.aligned
        small = array.size * self.dtype.itemsize <= (BLOCK_BYTES if mapped else _CONVERTED_AT_ONCE)
        self.in_memory = small or (clean and not mapped)
        if self.in_memory:
            self.array = self.read(slice(None))

    def read(self, rows: Any) -> Any:
        with np.errstate(over="ignore"):  # require_finite has the better message
            return np.asarray(np.require(self.array[rows], self.dtype, ("C", "A")))

    def blocks(self) -> Iterator[tuple[int, Array]]:
        length = max(BLOCK_BYTES // self.row_bytes, 1)
        for start in range(0, len(self.array), length):
            yield start, self.read(slice(start, start + length))

    def require_finite(self, allow_nan: bool = False) -> None:
        for start, block in self.blocks() if self.dtype.kind == "f" else ():
            if not (sound := np.isfinite(block)).all():
                if allow_nan:
                    self.has_nan, sound = True, sound | np.isnan(block)
                if not sound.all():
                    row, *rest = map(int, np.unravel_index(sound.argmin(), block.shape))
                    raise self.refusal((start + row, *rest))

    def refusal(self, place: tuple[int, ...]) -> ValueError:
        """The error for a value that is not finite."""
        value = self._given[place]
        cause = "NaN" if np.isnan(value) else str(value)
        cause += f", too large for {self.dtype}," if np.isfinite(value) else ""
        return ValueError(
            f"{self.name} has {cause} at {_place(place, self.labels)}. Fill, rescale or drop such "
            "values first."
        )

    def first_nans(self) -> dict[int, tuple[int, ...]]:
        """For each place along the last axis that has a NaN, where the first one is."""
        found: dict[int, tuple[int, ...]] = {}
        for start, block in self.blocks() if self.has_nan else ():
            missing = np.isnan(block).reshape(-1, block.shape[-1] if block.ndim > 1 else 1)
            for column in np.flatnonzero(missing.any(0)).tolist():
                flat = missing[:, column].argmax() * missing.shape[1] + column
                row, *rest = map(int, np.unravel_index(flat, block.shape))
                found.setdefault(column, (start + row, *rest))
        return found

    def extreme_rows(self) -> set[int]:
        """Where a bad label or index would be: the least, the greatest and a fractional value."""
        least, greatest = [], []
        fractional: list[Any] = []
        for start, block in self.blocks() if self.array.size else ():
            block = np.nan_to_num(block) if self.has_nan else block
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


class SparseSource(Source):
    """A SciPy sparse matrix, which is read as SparseRows."""

    def __init__(self, data: Any, name: str, floats: Floats) -> None:
        if len(data.shape) != 2 or data.dtype.kind not in "fiub":
            raise ValueError(
                f"{name} is sparse, so it must be a matrix of real numbers, not {data.dtype} of "
                f"shape {data.shape}."
            )
        self.name, self.labels, self.index, self.in_memory = name, None, None, True
        self.array = self._given = matrix = data.tocsr()
        given = data.dtype if data.dtype.kind == "f" else np.dtype(floats.dtype or np.float64)
        self.length, self.dtype = matrix.shape[0], floats.dtype_for(given)
        entries = np.diff(matrix.indptr) if self.length else np.zeros(1)  # in each row
        # Summing a run costs less than adding each entry to its row, if rows are long.
        self._run = 8 if entries.mean() >= 16 else 1
        entries = entries + -entries % self._run
        self._mean, self._deviation = entries.mean(), entries.std()
        self.row_bytes = 24 * math.ceil(self._mean) + 8

    def read(self, rows: Any) -> SparseRows:
        """Each length of the arrays is compiled anew. So they are padded to one that nearly every
        batch fits, and that length is doubled for the rest."""
        batch: Any = self.array[rows]
        length = batch.shape[0]
        likely = self._mean * length + 3.5 * self._deviation * math.sqrt(length)
        capacity = 64
        while capacity < likely:
            capacity += capacity // 8
        counts = np.diff(batch.indptr)
        while capacity < (counts + -counts % self._run).sum():
            capacity *= 2
        return SparseRows.of(batch, self.dtype, capacity, self._run)

    def require_finite(self, allow_nan: bool = False) -> None:
        matrix: Any = self.array
        sound = np.abs(matrix.data[: matrix.nnz]) <= np.finfo(self.dtype).max
        if not sound.all():
            entry = sound.argmin()
            row = np.searchsorted(matrix.indptr, entry, "right") - 1
            raise self.refusal((int(row), int(matrix.indices[entry])))
