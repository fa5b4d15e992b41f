"""Finds the mistakes in a model, a loss and their data that would spoil a fit."""

import contextlib
import weakref
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

import autograd_lite as ag

from ..marks import marked_for_call
from ..members import is_all_ours
from ..modes import EVAL, in_modes
from ..module import Module, Parameter
from ..objective import Loss
from ..samples import arrays_in, map_arrays
from ..substitution import runner_for
from .tables import Table

FEW_ROWS = 32  # enough to try a model and a loss on


def leaves_behind(prediction: Any) -> list[ag.Tensor]:
    """The tensors that would get a gradient through `prediction`."""
    outputs = [x for x in arrays_in(prediction) if isinstance(x, ag.Tensor)]
    return [leaf for output in outputs for leaf in output.leaves()]


def require_found(
    model: Module, prediction: Any, known: Collection[int], strays: "list[weakref.ref[Any]]"
) -> None:
    """Refuse a parameter behind `prediction` that the model does not list.

    `known` has the ids of those that it listed earlier, which saves a search in each step. A leaf
    that is no Parameter may be a temporary, made for an `ag.grad` in `forward`. So it is refused
    only if the next call has it too, and `strays` keeps those of the last call.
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
    if found := model._computed():
        raise ValueError(
            f"The model keeps {', '.join(found)}, which was computed from a parameter, from one "
            "step to the next. To train it, compute inside the parentheses: "
            "nn.Parameter(values * 0.1). To keep a constant, call .detach()."
        )


@contextlib.contextmanager
def leaving_no_trace(model: Module, loss: Loss) -> Iterator[None]:
    """For one trial, in eval mode. Then the model, the loss and their draws are as they were.

    A model that has made layers in the trial, as some do in their first call, keeps it all.
    """
    go_back, count = marked_for_call(model, loss), len(model.parameters())
    try:
        with in_modes(EVAL), np.errstate(all="ignore"):
            yield
    finally:
        if len(model.parameters()) <= count:
            go_back()


def run_trial(model: Module, table: Table, rows: Any) -> tuple[Any, ...]:
    """Inside `leaving_no_trace`: the prediction for these rows, their targets and any weights."""
    x, *targets = table.read(rows)
    return runner_for(model, EVAL)(model, x), *targets


def let_build(model: Module, loss: Loss, table: Table, size: int) -> None:
    """A model of the user's may make its layers from its first batch, so give it a typical one."""
    if not is_all_ours(model):
        rows = np.linspace(0, table.length - 1, min(size, table.length)).astype(int)
        with contextlib.suppress(Exception), leaving_no_trace(model, loss):  # `try_out` explains
            run_trial(model, table, rows)


def try_out(model: Module, loss: Loss, table: Table, size: int) -> None:
    """Run the rows where a bad label or index would be, so that it is refused before training."""
    if size > FEW_ROWS:  # a large batch costs more, and serves only to name the real shapes
        with contextlib.suppress(Exception):
            return try_out(model, loss, table, FEW_ROWS)
    extreme_rows = table.extreme_rows

    def refusal(rows: list[int]) -> ValueError | None:
        try:
            with leaving_no_trace(model, loss):
                loss(*run_trial(model, table, rows))
        except ValueError as error:
            return error
        return None

    # In batches of the real size, so that a message about shapes names the real ones.
    for start in range(0, len(extreme_rows), size):
        rows = extreme_rows[start : start + size]
        if error := refusal([*rows, *range(min(size, table.length) - len(rows))]):
            # A row is to blame if it fails alone, where another passes.
            alone = {row: refusal([row, row]) for row in [*rows, *extreme_rows, 0]}
            row = next((row for row in rows if alone[row]), None)
            names = f"{table.x.name} and {table.y.name}"
            if row is None or all(alone.values()):
                error.add_note(f"This came up in trying out {names}, with the model in eval mode.")
                raise error
            raise ValueError(f"In row {row} of {names}: {alone[row]}") from None


def try_missing(model: Module, loss: Loss, table: Table, accepted: set[tuple[int, int]]) -> None:
    """Refuse a NaN among the targets unless the loss masks it, which it may do column by column.

    `accepted` has the arrays and columns that it is known to mask, and is added to.
    """
    for number, source in enumerate(table.y.sources):
        for column, place in source.first_nans().items():
            if (number, column) in accepted:
                continue
            with leaving_no_trace(model, loss):
                prediction, y, *weights = run_trial(model, table, [place[0]] * 2)
                y = map_arrays(np.nan_to_num, y)
                if _gives_a_number(loss, prediction, y, *weights):
                    # Only this NaN, and beside a whole row, since a mean of nothing is NaN too.
                    arrays_in(y)[number][(0, *place[1:])] = np.nan
                else:  # zero is no target for this loss, so take the rows as they are
                    rows = [place[0], *range(min(table.length, FEW_ROWS))]
                    prediction, y, *weights = run_trial(model, table, rows)
                if not _gives_a_number(loss, prediction, y, *weights):
                    raise source.refusal(place)
            accepted.add((number, column))


def _gives_a_number(loss: Loss, *batch: Any) -> bool:
    try:
        return bool(np.isfinite(loss(*batch).item()))
    except ValueError:
        return False
