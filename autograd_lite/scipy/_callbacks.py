"""A user's function that one of SciPy's solvers calls, and the arrays that it depends on."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..compiler.tracing.origins import unwatched
from ..core import Tensor, UnsupportedError, as_operand, is_grad_enabled, to_plain
from ..core.conversions import latest_cut
from ..core.dispatch import Function
from ..core.modes import Mode, in_mode, is_observed
from ..transforms.settings import Path, Settings, name_in
from ._closures import as_input, put_together, taken_apart, with_copies
from ._extending import extends

_SOLVING = "SciPy's report on a solve, or its choice of times where there is no t_eval,"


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
        (function, args), cut = self.given(arrays), latest_cut.time
        try:
            result = as_operand(function(*leading, *args)).reshape(-1)
        except ValueError as error:  # NumPy's, in place of our refusal
            if not isinstance(error.__cause__, UnsupportedError):
                raise
            raise UnsupportedError(
                f"{error.__cause__} A solver's function must make it anew on each call."
            ) from error
        if latest_cut.time != cut and latest_cut.how != _SOLVING:
            raise UnsupportedError(
                f"The solver's function calls {latest_cut.how}, which would leave a term out of "
                "the derivative. Compute with the values as they come, as in `a, b = y`."
            )
        return result


class Problem(NamedTuple):
    """A callback with the recipe for the solver's options, which may hold another function."""

    callback: Callback
    options: Any

    def given(self, arrays: Sequence[Any]) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        """The function, its args and the options, on plain values that they may write to."""
        values = values_of(*arrays)
        return *self.callback.given(values), put_together(self.options, values)

    def solved(self, run: Callable[..., Any], arrays: Sequence[Any], *rest: Any) -> Any:
        """`run(function, args, options, *rest)`, in which the function must store no values.

        They come from plain values, and so would be constants wherever they are used later.
        """
        given, found = self.given(arrays), list[str | None]()
        before = unwatched()(Settings)(given, whole=True)

        @unwatched()
        def look() -> None:
            found.append(before.again(with_new=True).stored_since(before))

        def function(*args: Any) -> Any:
            states = [(x, x.copy()) for x in args[: len(args) - len(given[1])] if np.ndim(x)]
            value = given[0](*args)
            if any(_is_overwritten(*pair) for pair in states):
                raise UnsupportedError(
                    "The solver's function writes to the vector that it is given, which moves the "
                    "solver in a way that has no derivative. Start it with `y = y.copy()`."
                )
            if not found:  # since an array may end up as it began
                look()
            return value

        result = run(function, *given[1:], *rest)
        look()
        if stored := found[0] or found[-1]:
            raise UnsupportedError(
                f"The solver's function stores values in `{stored}`, and they would have no "
                "derivative. Compute them before the solve, or after it from its result. The "
                "function may fill an array of its own, such as a copy that it makes."
            )
        return result


def split_args(function: Any, args: Any, options: dict[str, Any]) -> tuple[Problem, list[Any]]:
    arrays: list[Any] = []
    recipes = [
        as_input(x, arrays)
        if type(x) is np.ndarray and x.dtype.kind in "fiubc"
        else taken_apart(x, arrays)
        for x in args
    ]
    function, options = taken_apart(function, arrays), taken_apart(options, arrays)
    function, args, options = with_copies((function, tuple(recipes), options))
    return Problem(Callback(function, args), options), arrays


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
    """Notices if the function has changed since the solver's call, as with a global variable.

    It compares the variables that the function names, except those that the function itself
    changes. Trial calls cover what no name shows, such as the inside of a library's object.
    """

    def __init__(self, problem: Problem) -> None:
        self._callback = problem.callback
        with unwatched():
            self._settings = Settings(self._callback, whole=True)
        self._own: set[Path] = set()  # those that the function itself changes
        self._seen: tuple[Callable[[], Any], Any] | None = None
        self._first: tuple[int, Any] | None = None  # a digest of a solve's inputs, and its states

    @unwatched()
    def _changes(self) -> set[Path]:
        return self._settings.again().changes_since(self._settings)

    def see(self, points: list[Any], arrays: Sequence[Any], solution: Any) -> None:
        """Call it after the solve, with leading arguments that the function has taken."""
        values = copies([x._array if isinstance(x, Tensor) else x for x in arrays])
        trials = [(copies(point), values) for point in points]
        # At a point of the solve, a factor of 0 may hide the change.
        moved = [(_nudged(point), _nudged(values)) for point in (points[0], points[-1])]

        def result(point: Any, values: Any) -> Any:
            with in_mode(Mode(False, ())), np.errstate(all="ignore"):
                return np.array(self._callback.result(copies(point), copies(values)))

        def results() -> list[Any]:
            found = [result(*trial) for trial in trials]
            for trial in moved:
                try:
                    found.append(result(*trial))
                except Exception:  # it need not be defined there
                    found.append(np.nan)
            return found

        self._own |= self._changes()
        self._seen = results, results()
        self._own |= self._changes()
        if self._own and isinstance(solution, Tensor):  # a count or a flag depends on the values
            solution._read("A solver's function that keeps state")

    def check(self) -> None:
        if self._seen is None:
            return
        changed = self._changes() - self._own
        pairs = zip(self._seen[0](), self._seen[1], strict=True)
        if changed or not all(
            np.allclose(now, then, 1e-12, 0, equal_nan=True) for now, then in pairs
        ):
            what = f"`{name_in(min(changed, key=repr))}`" if changed else "something"
            raise RuntimeError(
                f"The solver's function reads {what}, which has changed since the solver was "
                "called, so its derivative would be wrong. Pass what changes in args=, as numbers "
                "and arrays and not inside a dict or an object."
            )

    def see_solution(self, inputs: Sequence[Any], states: Any) -> None:
        self._first = self._first or (_digest(inputs), states.copy())

    def check_solution(self, inputs: Sequence[Any], states: Any) -> None:
        """A count that the function keeps does no harm, but a latch does."""
        if self._first is not None and self._first[0] == _digest(inputs):
            first = self._first[1]
            if np.any(abs(states - first) > 1e-4 * abs(first).max(0) + 1e-8 * abs(first).max()):
                raise RuntimeError(
                    "The solver's function remembers its earlier calls, as with a flag that it "
                    "sets: a second solve gave another solution, so the derivative would be wrong. "
                    "Compute the rate from the time and the state alone."
                )


def _is_overwritten(now: Any, before: Any) -> bool:
    """By more than a solver's noise, which `y[y < 0] = 0` may clear with no harm."""
    is_changed = now.tobytes() != before.tobytes()
    return is_changed and bool(abs(now - before).max() > 1e-5 * abs(before).max())


def _digest(arrays: Sequence[Any]) -> int:
    return hash(tuple([np.asarray(x).tobytes() for x in arrays]))


def _nudged(arrays: Sequence[Any]) -> list[Any]:
    """Each float by a little, and by another amount, so that no difference stays 0 either."""
    nudged, count = [], 0
    for x in copies(arrays):
        steps = np.arange(count + 2, (count := count + x.size) + 2).reshape(x.shape)
        if x.dtype.kind == "f":
            x = (x + np.where(x == 0, 1, -x) * 1e-3 / np.sqrt(steps)).astype(x.dtype)
        nudged.append(x)
    return nudged


def copies(arrays: Sequence[Any]) -> list[Any]:
    """What the function may write to. Scalars are also much quicker than arrays with no axes."""
    return [x.copy() if x.ndim else x[()] for x in arrays]


def values_of(*arrays: Any) -> list[Any]:
    """For a call of SciPy's, which nothing follows."""
    return copies([x._cut(_SOLVING) if isinstance(x, Tensor) else x for x in arrays])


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
