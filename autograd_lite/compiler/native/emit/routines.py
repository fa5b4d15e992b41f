"""Emits the routines: running totals, sorts, and the factorisations of small matrices.

Each is a function of the code, one matrix of the operand and the same matrix of the result.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from .. import borrowed
from ..machine import Target
from ..passes.kernels import Routine
from .builder import ADDRESS, INDEX, INT, Function, Pointer, Size, Variable, Vector
from .ufuncs import apply

_SUMS_IN_FLIGHT = 8  # vectors


def emit_routine(code: Function, kernel: Routine, target: Target, pointers: list[Pointer]) -> None:
    (count, rows, columns), lanes = kernel.shape, target.lanes(pointers[0].dtype)
    with code.loop(count) as number:
        source, result = (
            _Matrix(code, pointer + number * access.strides[0], rows, columns, columns, lanes)
            for pointer, access in zip(pointers, kernel.accesses, strict=True)
        )
        _ROUTINES[kernel.name](code, source, result)


@dataclass
class _Matrix:
    code: Function
    start: Pointer
    rows: int
    columns: int
    stride: int
    lanes: int

    def row(self, row: Size) -> Pointer:
        return self.start + row * self.stride

    def between(self, start: int, stop: int) -> "_Matrix":
        """Some of the columns."""
        return replace(self, start=self.start + start, columns=stop - start)

    def pieces(self, *rows: Pointer) -> Iterator[tuple[list[Pointer], int]]:
        """Go along some rows side by side, a vector at a time. Gives their places and its size."""
        if self.columns <= 2 * self.lanes:
            yield list(rows), self.columns
            return
        for column, size in self.code.spans(self.columns, self.lanes):
            yield [row + column for row in rows], size

    def copy_from(self, source: "_Matrix") -> None:
        with self.code.loop(self.rows) as row:
            for (old, new), size in self.pieces(source.row(row), self.row(row)):
                new.store(old.load(size))

    def divide(self, row: Size, divisor: Vector) -> None:
        for (place,), size in self.pieces(self.row(row)):
            place.store(place.load(size) / divisor.repeated(size))

    def subtract(self, row: Vector, factor: Vector, other: Size) -> None:
        """Take `factor` times the `other` row from `row`."""
        with self.code.when(factor.not_equal(0)):  # which saves half the work on a triangle
            for (place, source), size in self.pieces(self.row(row), self.row(other)):
                place.store(
                    (-factor).repeated(size).times_plus(source.load(size), place.load(size))
                )

    @contextmanager
    def rows_between(self, start: Size, stop: Size) -> Iterator[Vector]:
        start, stop = self.code.index(start), self.code.index(stop)
        with self.code.when(start < stop), self.code.loop(stop, start) as row:
            yield self.code.index(row)


def _running(combine: str, code: Function, source: _Matrix, result: _Matrix) -> None:
    """Down each column, in NumPy's order."""
    for (old, new), size in result.pieces(source.start, result.start):
        total = Variable(old.load(size))
        new.store(total.get())
        with result.rows_between(1, result.rows) as row:
            term = (old + row * result.columns).load(size)
            total.set(apply(combine, [total.get(), term], term.dtype))
            (new + row * result.columns).store(total.get())


def _argsort(stable: bool, code: Function, source: _Matrix, result: _Matrix) -> None:
    """Of the one row. If the sort finds no memory, the first index is -1."""
    with code.loop(result.columns) as column:
        (result.start + column).store(code.index(column))
    count, nothing = code.index(result.columns), code.constant(0, ADDRESS)
    args = [source.start.address, result.start.address, count, nothing]
    with code.when(code.call(str(borrowed.argsort(source.start.dtype, stable)), args, INT) < 0):
        result.start.store(code.constant(-1, INDEX))


def _sort(code: Function, source: _Matrix, result: _Matrix) -> None:
    result.copy_from(source)
    args = [result.start.address, code.index(result.columns), code.constant(0, ADDRESS)]
    code.call(str(borrowed.sort(result.start.dtype)), args, INT)


def _eliminate(wide: bool, code: Function, source: _Matrix, result: _Matrix) -> None:
    """Gaussian elimination of [A, B], with partial pivoting.

    It leaves the solution in place of B, and on A's diagonal numbers whose product is det(A).
    A `wide` B comes after room for the factors, [A, L, B], and gets its subtractions afterwards.
    """
    result.copy_from(source)
    size = result.rows
    factors, unknowns = (
        result.between(size, 2 * size),
        result.between(size * (1 + wide), result.columns),
    )
    with code.loop(size) as column:
        best = Variable(code.index(column))
        largest = Variable((result.row(column) + column).load().intrinsic("fabs"))
        with result.rows_between(column + 1, size) as row:
            height = (result.row(row) + column).load().intrinsic("fabs")
            best.set((height > largest.get()).select(row, best.get()))
            largest.set((height > largest.get()).select(height, largest.get()))
        with code.when(best.get().not_equal(code.index(column))):
            for (one, other), lanes in result.pieces(result.row(column), result.row(best.get())):
                first, second = one.load(lanes), other.load(lanes)
                one.store(second)
                other.store(-first)  # the sign keeps the determinant, and the solution
        pivot = (result.row(column) + column).load()
        with code.when(pivot.not_equal(0)), result.rows_between(column + 1, size) as row:
            factor = (result.row(row) + column).load() / pivot
            (result.between(0, size) if wide else result).subtract(row, factor, column)
            if wide:
                (factors.row(row) + column).store(factor)

    for start, width in code.spans(unknowns.columns, _SUMS_IN_FLIGHT * result.lanes):
        panel = replace(unknowns, start=unknowns.start + start, columns=width)
        if wide:
            _substitute(code, factors, panel, upwards=False)
        _substitute(code, result, panel, upwards=True)


def _substitute(code: Function, triangle: _Matrix, panel: _Matrix, upwards: bool) -> None:
    """Solve with the upper triangle, or else with the lower one and a diagonal of ones."""

    def place(count: Size) -> Vector:
        return code.index(panel.rows - 1) - code.index(count) if upwards else code.index(count)

    with code.loop(panel.rows) as done:
        row, width = place(done), panel.columns
        rest = Variable(panel.row(row).load(width))
        with panel.rows_between(0, done) as earlier:
            factor = (triangle.row(row) + place(earlier)).load()
            with code.when(factor.not_equal(0)):
                solved = panel.row(place(earlier)).load(width)
                rest.set((-factor).repeated(width).times_plus(solved, rest.get()))
        if upwards:
            rest.set(rest.get() / (triangle.row(row) + row).load().repeated(width))
        panel.row(row).store(rest.get())


def _cholesky(code: Function, source: _Matrix, result: _Matrix) -> None:
    """The upper factor, from the upper triangle. What lies below the diagonal means nothing."""
    result.copy_from(source)
    with code.loop(result.rows) as column:
        result.divide(column, (result.row(column) + column).load().intrinsic("sqrt"))
        with result.rows_between(column + 1, result.rows) as row:
            result.subtract(row, (result.row(column) + row).load(), column)


_ROUTINES: dict[str, Callable[[Function, _Matrix, _Matrix], None]] = {
    "running sum": partial(_running, "add"),
    "running product": partial(_running, "multiply"),
    "argsort": partial(_argsort, False),
    "stable argsort": partial(_argsort, True),
    "eliminate": partial(_eliminate, False),
    "eliminate wide": partial(_eliminate, True),
    "sort": _sort,
    "cholesky": _cholesky,
}
