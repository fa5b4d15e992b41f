"""Trying a fit out before its first step, and what that shows of a loss of the user's."""

import contextlib
import itertools
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import autograd_lite as ag

from ..module import Module, Parameter
from ..objective import Loss, is_our_loss
from ..optim import Optimizer
from ..samples import map_arrays
from .broadcasting import refuse_broadcasting
from .feed import Feed
from .tables import Table
from .trial import FEW_ROWS, leaves_behind, leaving_no_trace, let_build, run_trial, try_out

_MOST_LABELS = 32


class Findings(NamedTuple):
    parameters: list[ag.Tensor]  # of the loss, and not of the model
    uneven: bool  # whether the mean over an epoch's batches would not be its loss


@contextlib.contextmanager
def tried(
    model: Module, loss: Loss, feeds: list[Feed], size: int, cache: dict[str, Any]
) -> Iterator[Findings]:
    """A context for training on the first of the `feeds`. The other is for validation.

    A fit just like the last is tried out only if it fails, to name the row. A trial would take half
    the time of a fit of one batch, and its eager products slow the compiled steps that follow.
    """
    tables = [feed.table for feed in feeds if feed.table]
    likeness = [id(model), *map(id, model.parameters()), loss, size]
    likeness += [_likeness(table, loss, size if table is feeds[0].table else 0) for table in tables]
    known = len(tables) == len(feeds) and cache.get("likeness") == likeness
    if not known:
        try:
            cache.update(findings=_findings(model, loss, feeds, size), likeness=likeness)
        except Exception as error:
            if any(table.x.columns() for table in tables):
                error.add_note(
                    "fit passes a DataFrame on as an ndarray: take its columns by position, or "
                    "pass a dict of columns, and keep means and the like as ndarrays too."
                )
            raise
    try:
        yield cache["findings"]
    except ValueError as error:
        if known and not isinstance(error, FloatingPointError):
            _findings(model, loss, feeds, size)
        raise


def _likeness(table: Table, loss: Loss, size: int) -> list[Any]:
    """All that a trial's outcome depends on, to compare with the last fit's.

    If the table is one batch, its values are left out: a bad one fails the first step, which has
    changed nothing by then.
    """
    kinds: list[Any] = [(x.name, x.array.shape[1:], x.dtype) for x in table.sources]
    if table.length <= size:
        return kinds
    rows = table.extreme_rows if is_our_loss(loss) else _varied_rows(table)
    checked = [x for x in table.sources if x in table.y.sources or x.dtype.kind != "f"]
    return [*kinds, table.has_gaps, *[source.read(rows).tobytes() for source in checked]]


def _findings(model: Module, given_loss: Loss, feeds: list[Feed], size: int) -> Findings:
    loss = feeds[0].loss
    if feeds[0].at_hand():
        let_build(model, loss, feeds[0].first(), size)
    for feed, rows in zip(feeds, (size, min(size, FEW_ROWS)), strict=False):
        for table in feed.tables() if feed.at_hand() else ():
            try_out(model, loss, table, rows)
    if is_our_loss(given_loss):
        return Findings([], False)
    training = feeds[0]
    refuse_broadcasting(model, loss, training.first(), size)
    if feeds[1:] and feeds[1].at_hand():
        refuse_broadcasting(model, loss, feeds[1].first(), feeds[1].first().length)
    parameters = _parameters_of(loss, model, training.first(), size)
    # A further pass must be possible, and a lone batch needs none.
    several = training.at_hand() and not (training.table and training.table.length <= size)
    tables = itertools.islice(training.tables() if several else (), 8)
    with leaving_no_trace(model, loss):
        return Findings(parameters, any(_is_uneven(model, loss, table) for table in tables))


def _parameters_of(loss: Loss, model: Module, table: Table, size: int) -> list[ag.Tensor]:
    """The Parameters that get a gradient from the loss, other than through the prediction."""
    with leaving_no_trace(model, loss), ag.enable_grad():
        prediction, *targets = run_trial(model, table, np.arange(min(size, table.length)))
        known = set(map(id, leaves_behind(prediction) + model.parameters()))
        leaves = loss(prediction, *targets).leaves()
    return [leaf for leaf in leaves if isinstance(leaf, Parameter) and id(leaf) not in known]


def require_held(parameters: list[ag.Tensor], loss: Loss, optimizer: Optimizer | None) -> None:
    """They may be meant to learn, or be a teacher's: only an optimizer of the user's can tell."""
    held = set(map(id, getattr(optimizer, "parameters", ())))
    names = {id(p): k for k, p in loss.named_parameters()} if isinstance(loss, Module) else {}
    left_out = [p for p in parameters if p.requires_grad and id(p) not in held]
    if found := [names.get(id(p), f"one of shape {p.shape}") for p in left_out]:
        message = (
            f"The loss has parameters that would not be trained: {', '.join(found)}. Pass an "
            "optimizer that holds them beside model.parameters(), or freeze them."
        )
        if optimizer is None:
            raise ValueError(message)
        warnings.warn(message, stacklevel=3)


def _varied_rows(table: Table) -> list[int]:
    """Some rows, among them those with extreme targets and with each label."""
    rows = {*np.linspace(0, table.length - 1, 4).astype(int).tolist(), *table.extreme_rows}
    for source in table.y.sources:
        if source.dtype.kind != "f" and source.in_memory and source.array.ndim == 1:
            rows.update(np.unique(source.array, return_index=True)[1][:_MOST_LABELS].tolist())
    return sorted(rows)


@ag.no_grad()
def _is_uneven(model: Module, loss: Loss, table: Table) -> bool:
    """Whether the loss sums its rows, or masks or weights them. It is tried on pairs of rows."""
    if table.has_gaps:
        return True
    chosen = _varied_rows(table)

    def on(*places: int) -> float:
        picked = map_arrays(
            lambda a: a[list(places)] if a.shape[:1] == (len(chosen),) else a, arguments
        )
        return float(np.nan_to_num(loss(*picked).item()))

    try:
        arguments = run_trial(model, table, chosen)
        alone = {place: on(place, place) for place in range(len(chosen))}
        largest = max(alone, key=lambda place: abs(alone[place]))
        slack, tripled = 1e-4 * abs(alone[largest]), on(*[largest] * 6)
        if abs(tripled - alone[largest]) > slack:  # a sum, or else the rows act on each other
            return abs(tripled - 3 * alone[largest]) <= slack
        for a, b in itertools.pairwise(alone):
            # A weighted mean lies between the two, but not halfway.
            off = abs(on(a, b) - (alone[a] + alone[b]) / 2)
            if slack < off <= abs(alone[a] - alone[b]) / 2 + slack:
                return True
    except Exception:  # it needs larger batches
        pass
    return False
