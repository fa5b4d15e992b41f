"""What a loss of the user's shows when it is tried on a few rows."""

import itertools
import warnings

import numpy as np

import autograd_lite as ag

from ..module import Module, Parameter
from ..objective import Loss
from ..optim import Optimizer
from ..samples import map_arrays, run
from .feed import Feed
from .tables import Table
from .trial import leaves_behind, leaving_no_trace

_MOST_LABELS = 32


def parameters_of(loss: Loss, model: Module, table: Table, size: int) -> list[ag.Tensor]:
    """The Parameters that get a gradient from the loss, other than through the prediction."""
    x, *targets = table.read(slice(size))
    with leaving_no_trace(model), ag.enable_grad():
        prediction = run(model, x)
        known = set(map(id, leaves_behind(prediction) + model.parameters()))
        leaves = loss(prediction, *targets).leaves()
    return [leaf for leaf in leaves if isinstance(leaf, Parameter) and id(leaf) not in known]


def require_held(parameters: list[ag.Tensor], loss: Loss, optimizer: Optimizer | None) -> None:
    """They may be meant to learn, or be a teacher's: only an optimizer of the user's can tell."""
    held = set(map(id, getattr(optimizer, "parameters", ())))
    names = {id(p): k for k, p in loss.named_parameters()} if isinstance(loss, Module) else {}
    found = [names.get(id(p), f"one of shape {p.shape}") for p in parameters if id(p) not in held]
    if found:
        message = (
            f"The loss has parameters that would not be trained: {', '.join(found)}. Pass an "
            "optimizer that holds them beside model.parameters(), or freeze them."
        )
        if optimizer is None:
            raise ValueError(message)
        warnings.warn(message, stacklevel=3)


def is_uneven(loss: Loss, model: Module, training: Feed, size: int) -> bool:
    """Whether the mean over an epoch's batches would not be its loss, and a further pass can be."""
    if not training.at_hand() or (training.table and training.table.length <= size):
        return False
    with leaving_no_trace(model), ag.no_grad():
        tables = itertools.islice(training.tables(), 8)
        return any(_is_uneven_on(model, loss, table) for table in tables)


def _is_uneven_on(model: Module, loss: Loss, table: Table) -> bool:
    """Whether the loss sums its rows, or masks or weights them.

    It is tried on pairs of rows, among them those with extreme targets and with each label.
    """
    if table.has_gaps:
        return True
    rows = {*np.linspace(0, table.length - 1, 4).astype(int).tolist()}
    for source in table.y.sources:
        rows |= source.extreme_rows()
        if source.dtype.kind != "f" and source.in_memory and source.array.ndim == 1:
            rows.update(np.unique(source.array, return_index=True)[1][:_MOST_LABELS].tolist())

    chosen = sorted(rows)

    def on(*places: int) -> float:
        picked = map_arrays(
            lambda a: a[list(places)] if a.shape[:1] == (len(chosen),) else a, tried
        )
        return float(np.nan_to_num(loss(*picked).item()))

    try:
        x, *targets = table.read(chosen)
        tried = run(model, x), *targets
        alone = {place: on(place, place) for place in range(len(chosen))}
        largest = max(alone, key=lambda place: abs(alone[place]))
        slack, doubled = 1e-4 * abs(alone[largest]), on(*[largest] * 4)
        if abs(doubled - alone[largest]) > slack:  # a sum, or else the rows act on each other
            return abs(doubled - 2 * alone[largest]) <= slack
        for a, b in itertools.pairwise(alone):
            # A weighted mean lies between the two, but not halfway.
            off = abs(on(a, b) - (alone[a] + alone[b]) / 2)
            if slack < off <= abs(alone[a] - alone[b]) / 2 + slack:
                return True
    except Exception:  # it needs larger batches
        pass
    return False
