"""Calls a jitted function on each row of some arrays, with many steps in one native call."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ...core import Tensor, as_operand, tree
from ...core.graph import leads_to_leaf
from .arguments import flatten_arguments, is_array
from .dispatcher import Dispatcher
from .launcher import Launcher
from .outcomes import MISS

_SECONDS_PER_CALL = 0.05  # native code does not see Ctrl-C, so it must come back this often


def call_on_rows(
    jitted: Callable[..., Any],
    dispatcher: Dispatcher,
    bound: tuple[Any, ...],
    sequences: tuple[Any, ...],
    shared: tuple[Any, ...],
) -> Any:
    """Stack `jitted(*bound, *rows, *shared)`."""
    sequences = tuple(map(as_operand, sequences))
    lengths = {sequence.shape[0] if sequence.ndim else 0 for sequence in sequences}
    if len(lengths) != 1 or 0 in lengths:
        raise ValueError(
            "scan needs arrays with the same number of rows, at least one, but got shapes "
            f"{[sequence.shape for sequence in sequences]}."
        )
    natively = all(type(sequence) is np.ndarray for sequence in sequences)
    natively &= not any(map(is_array, flatten_arguments((bound, {}))[0]))
    dense: dict[int, Any] = {}  # so that an awkward layout is copied once, not for each call
    pieces, start = [], 0
    while start < len(sequences[0]):
        args = (*bound, *[sequence[start, ...] for sequence in sequences], *shared)
        done = 0
        if natively and (found := dispatcher.find(args, {})):
            version, shelf = found
            if version.launcher and version.launcher.most_sequences >= len(sequences):
                rest = [sequence[start:] for sequence in sequences]
                done, stacked = _repeat(version.launcher, rest, version.arrays(args, {}), dense)
                dispatcher.use(version, shelf)
                shelf.demand.hits += done
        # A call of its own records a version, or raises the error that stopped the native steps.
        pieces.append(stacked if done else _map(_as_row, jitted(*args)))
        start += done or 1
    if len(pieces) == 1:
        return pieces[0]
    columns = zip(*[tree.flatten(piece)[0] for piece in pieces], strict=True)
    joined = [None if column[0] is None else np.concatenate(column) for column in columns]
    return tree.unflatten(tree.flatten(pieces[0])[1], joined)


def _repeat(
    launcher: Launcher, sequences: list[Any], arrays: Any, dense: dict[int, Any]
) -> tuple[int, Any]:
    """Take some steps in one native call. Returns how many passed their checks, and the results."""
    if arrays is MISS:  # another thread has just changed something
        return 0, None
    rows = [sequence[: launcher.steps_per_call] for sequence in sequences]
    shared = list(arrays[len(rows) :])
    for position, array in enumerate(shared):
        if type(array) is np.ndarray and not (array.flags.forc and array.flags.aligned):
            if position not in dense:
                dense[position] = array.copy()
            shared[position] = dense[position]
    count, began = len(rows[0]), time.perf_counter()
    done, stacked = launcher.repeater(len(rows))(count, *rows, *shared)
    seconds = max(time.perf_counter() - began, 1e-7)
    launcher.steps_per_call = max(1, int(count * _SECONDS_PER_CALL / seconds))
    return done, stacked if done == count else _map(lambda results: results[:done], stacked)


def _map(function: Callable[[Any], Any], results: Any) -> Any:
    return tree.map_leaves(lambda leaf: None if leaf is None else function(leaf), results)


def _as_row(result: Any) -> Any:
    """A copy, since a later step may update what this one returned."""
    if not isinstance(result, Tensor):
        return np.array(result)[None]
    live = result._node is not None and leads_to_leaf([result._node])
    return np.stack([result if live else result.detach()])
