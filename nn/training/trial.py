"""Finds the mistakes in a model, a loss and their data that would spoil a fit."""

import contextlib
import weakref
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

import autograd_lite as ag

from ..draws import generators, marked_draws
from ..members import walk
from ..modes import EVAL, in_modes
from ..module import Module, Parameter
from ..objective import Loss
from ..samples import arrays_in, map_arrays, run
from ..state import Array
from .tables import Table

FEW_ROWS = 32  # enough to try a model and a loss on


def leaves_behind(prediction: Any) -> list[ag.Tensor]:
    outputs = [x for x in arrays_in(prediction) if isinstance(x, ag.Tensor)]
    return [leaf for output in outputs for leaf in output.leaves()]


def require_found(
    model: Module, prediction: Any, known: Collection[int], strays: "list[weakref.ref[Any]]"
) -> None:
    """Refuse a parameter behind `prediction` that the model does not list. `known` are some ids.

    A leaf that is no Parameter may be a temporary of `forward`, unless it comes twice. `strays`
    has those of the last call.
    """
    leaves = [leaf for leaf in leaves_behind(prediction) if id(leaf) not in known]
    if not leaves:
        return
    listed = set(map(id, model.parameters()))
    leaves = [leaf for leaf in leaves if leaf.is_leaf and id(leaf) not in listed]
    earlier = set()
    if not ag.is_observed():  # for jit, this would be a change of Python's state
        earlier, strays[:] = {id(stray()) for stray in strays}, map(weakref.ref, leaves)
    for leaf in leaves:
        if isinstance(leaf, Parameter) or id(leaf) in earlier:
            raise ValueError(
                f"forward uses a parameter of shape {leaf.shape} that is not among "
                "model.parameters(), so it would be neither trained nor saved. A function or an "
                "object hides it: keep it, or its layer, in an attribute of the model too."
            )


def refuse_computed(model: Module) -> None:
    """Name the attributes whose graph an earlier step may have freed."""
    found = [name for name, x in walk(model) if isinstance(x, ag.Tensor) and not x.is_leaf]
    if found:
        raise ValueError(
            f"The model keeps {', '.join(found)}, which was computed from a parameter, from one "
            "step to the next. To train it, compute inside the parentheses: "
            "nn.Parameter(values * 0.1). To keep a constant, call .detach()."
        )


@contextlib.contextmanager
def leaving_no_trace(model: Module) -> Iterator[None]:
    undo_draws = marked_draws(generators(model).values())
    try:
        with in_modes(EVAL), np.errstate(all="ignore"):
            yield
    finally:
        undo_draws()


def try_out(model: Module, loss: Loss, table: Table, size: int) -> None:
    """Run the rows where a bad label or index would be, so that it is refused before training."""
    integers = [source for source in table.x.sources if source.dtype.kind != "f"]
    suspects = sorted(set().union(*[x.extreme_rows() for x in (*table.y.sources, *integers)]))

    def refusal(rows: list[int]) -> ValueError | None:
        x, y, *weights = table.read(rows)
        try:
            prediction = run(model, x)
            loss(prediction, y, *weights)
        except ValueError as error:
            return error
        return None

    with leaving_no_trace(model):
        # In batches of the real size, so that a message about shapes names the real ones.
        for start in range(0, len(suspects), size):
            rows = suspects[start : start + size]
            if error := refusal([*rows, *range(min(size, table.length) - len(rows))]):
                # A row is to blame if it fails alone, where another passes.
                alone = {row: refusal([row, row]) for row in [*rows, *suspects, 0]}
                row = next((row for row in rows if alone[row]), None)
                names = f"{table.x.name} and {table.y.name}"
                if row is None or all(alone.values()):
                    error.add_note(f"This came up in trying out {names}.")
                    raise error
                raise ValueError(f"In row {row} of {names}: {alone[row]}") from None
        for number, source in enumerate(table.y.sources):
            if source.array.shape[1:] in ((), (1,)) and min(size, table.length) > 1:
                _refuse_broadcasting(model, loss, table, number)


def try_missing(model: Module, loss: Loss, table: Table, accepted: set[tuple[int, int]]) -> None:
    """Refuse a NaN among the targets unless the loss masks it, which it may do column by column.

    `accepted` has the arrays and columns that it is known to mask, and is added to.
    """
    for number, source in enumerate(table.y.sources):
        for column, place in source.first_nans().items():
            if (number, column) in accepted:
                continue
            with leaving_no_trace(model):
                x, y, *weights = table.read([place[0]] * 2)
                prediction, y = run(model, x), map_arrays(np.nan_to_num, y)
                if _gives_a_number(loss, prediction, y, *weights):
                    # Only this NaN, and beside a whole row, since a mean of nothing is NaN too.
                    arrays_in(y)[number][(0, *place[1:])] = np.nan
                else:  # zero is no target for this loss, so take the rows as they are
                    x, y, *weights = table.read([place[0], *range(min(table.length, FEW_ROWS))])
                    prediction = run(model, x)
                if not _gives_a_number(loss, prediction, y, *weights):
                    raise source.refusal(place)
            accepted.add((number, column))


def _gives_a_number(loss: Loss, *batch: Any) -> bool:
    try:
        return bool(np.isfinite(loss(*batch).item()))
    except ValueError:
        return False


def _refuse_broadcasting(model: Module, loss: Loss, table: Table, number: int) -> None:
    """NumPy pairs every row of a column with every element of a vector, and says nothing.

    A loss that does so gives itself away: it does not care in which order these targets come,
    although it does once they have the other shape.
    """
    source = table.y.sources[number]
    x, y, *_ = table.read([*sorted(source.extreme_rows()), 0][:2])
    y, target = map_arrays(np.nan_to_num, y), np.nan_to_num(arrays_in(y)[number])
    other = target.reshape(2) if target.ndim == 2 else target.reshape(2, 1)

    def guess(output: Any) -> Any:
        """An untrained model may give both rows the same."""
        if output.shape[:1] != (2,) or output.dtype.kind != "f":
            return output
        mixed = (0.75 * target + 0.25 * target[::-1]).reshape(2, *[1] * (output.ndim - 1))
        return ag.tensor(np.broadcast_to(mixed, output.shape), dtype=output.dtype)

    def with_target(target: Array) -> Any:
        arrays = iter([target if i == number else a for i, a in enumerate(arrays_in(y))])
        return map_arrays(lambda _: next(arrays), y)

    def minds_order(guesses: Any, target: Array) -> bool:
        values = [loss(guesses, with_target(order)).item() for order in (target, target[::-1])]
        return bool(abs(values[0] - values[1]) > 1e-4 * abs(values[0]))

    blind = False
    with contextlib.suppress(Exception):  # it may need other input
        guesses = map_arrays(guess, run(model, x))
        could = target.ndim == 2 or any(output.ndim > 1 for output in arrays_in(guesses))
        blind = could and not minds_order(guesses, target) and minds_order(guesses, other)
    if blind:
        kinds = ["a vector, of shape (n,)", "a column, of shape (n, 1)"][:: 3 - 2 * target.ndim]
        raise ValueError(
            f"{source.name} is {kinds[0]}, and the loss sets it against {kinds[1]}, so it compares "
            "every prediction with every target. Reshape it to match, as with y.reshape(-1, 1) or "
            "y.ravel()."
        )
