"""A user's function that one of SciPy's solvers calls, and the arrays that it depends on."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core import Tensor, as_operand, is_grad_enabled, to_plain
from ..core.dispatch import Function
from ..core.modes import Mode, is_observed, switched
from ._closures import as_input, put_together, taken_apart
from ._extending import extends


class Callback(NamedTuple):
    """The arrays are the inputs of a primitive, and these recipes hold all the rest."""

    function: Any
    args: tuple[Any, ...]

    def given(self, arrays: Sequence[Any]) -> tuple[Any, tuple[Any, ...]]:
        """The function and its args."""
        args = tuple([put_together(arg, arrays) for arg in self.args])
        return put_together(self.function, arrays), args

    def result(self, leading: Sequence[Any], arrays: Sequence[Any]) -> Any:
        """Its result as a vector."""
        function, args = self.given(arrays)
        return as_operand(function(*leading, *args)).reshape(-1)


class Problem(NamedTuple):
    """A callback with the recipe for the solver's options, which may hold another function."""

    callback: Callback
    options: Any

    def given(self, arrays: Sequence[Any]) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        """The function, its args and the options, on plain values that they may write to."""
        values = values_of(*arrays)
        return *self.callback.given(values), put_together(self.options, values)


def split_args(function: Any, args: Any, options: dict[str, Any]) -> tuple[Problem, list[Any]]:
    arrays: list[Any] = []
    recipes = [
        as_input(x, arrays)
        if type(x) is np.ndarray and x.dtype.kind in "fiubc"
        else taken_apart(x, arrays)
        for x in args
    ]
    callback = Callback(taken_apart(function, arrays), tuple(recipes))
    return Problem(callback, taken_apart(options, arrays)), arrays


def extends_solver(original: Callable[..., Any]) -> Callable[[Function], Function]:
    """As `extends`, where Tensors may be in closures. SciPy runs if nothing follows them."""
    return extends(original, reached=_followed_tensors)


def _followed_tensors(arguments: Any) -> list[Any]:
    found: list[Any] = []
    taken_apart(arguments, found)
    return [x for x in found if is_observed() or x._is_being_differentiated()]


def as_scipy_would(result: Any) -> Any:
    """A solver's result that needs no gradient is plain, under `jit` as it is without."""
    followed = not isinstance(result, Tensor) or result.requires_grad or not is_grad_enabled()
    return result if followed else to_plain(result)


class Witness:
    """Notices if the function has changed since the solver's call, as with a global variable."""

    def __init__(self) -> None:
        self._seen: tuple[Callable[[], Any], Any] | None = None

    def see(self, callback: Callback, points: list[Any], arrays: Sequence[Any]) -> None:
        values = copies([x._array if isinstance(x, Tensor) else x for x in arrays])

        def results() -> list[Any]:
            with switched(Mode(False, ())), np.errstate(all="ignore"):
                return [np.array(callback.result(copies(x), copies(values))) for x in points]

        points = list(map(copies, points))
        self._seen = results, results()

    def check(self) -> None:
        pairs = zip(self._seen[0](), self._seen[1], strict=True) if self._seen else ()
        if not all(np.allclose(now, then, 1e-12, 0, equal_nan=True) for now, then in pairs):
            raise RuntimeError(
                "The solver's function no longer gives what it gave when the solver was called, "
                "so its derivative would be wrong. Pass what changes in args=."
            )


def copies(arrays: Sequence[Any]) -> list[Any]:
    """What the function may write to. Scalars are also much quicker than arrays with no axes."""
    return [x.copy() if x.ndim else x[()] for x in arrays]


def values_of(*arrays: Any) -> list[Any]:
    """For a call of SciPy's, which nothing follows."""
    return copies([x.numpy() if isinstance(x, Tensor) else x for x in arrays])


def varying(
    function: Callable[..., Any], arrays: Sequence[Any], chosen: Sequence[int]
) -> tuple[Callable[..., Any], list[Any]]:
    """`function(x, arrays)` as a function of x and the `chosen` arrays, and those arrays."""

    def of_chosen(x: Any, *values: Any) -> Any:
        replaced = dict(zip(chosen, values, strict=True))
        return function(x, [replaced.get(i, array) for i, array in enumerate(arrays)])

    return of_chosen, [arrays[i] for i in chosen]


def positions_of(wanted: Sequence[bool]) -> tuple[int, ...]:
    return tuple([i for i, is_wanted in enumerate(wanted) if is_wanted])
