"""Calls a jitted function on each row of some arrays, with many steps in one native call."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import Tensor, as_operand, tree
from .entry import MISS, Entry

_SECONDS_PER_CALL = 0.05  # native code does not see Ctrl-C, so it must come back this often


def scan(
    jitted: Callable[..., Any],
    find: Callable[..., Entry | None],
    sequences: tuple[Any, ...],
    shared: tuple[Any, ...],
) -> Any:
    sequences = tuple(map(as_operand, sequences))
    lengths = {sequence.shape[0] if sequence.ndim else 0 for sequence in sequences}
    if len(lengths) != 1 or 0 in lengths:
        raise ValueError(
            "scan needs arrays with the same number of rows, at least one, but got shapes "
            f"{[sequence.shape for sequence in sequences]}."
        )
    (steps,), plain = lengths, all(type(sequence) is np.ndarray for sequence in sequences)
    pieces, start = [], 0
    while start < steps:
        args = (*[sequence[start, ...] for sequence in sequences], *shared)
        entry = find(args, {}) if plain else None
        if (
            entry
            and entry.runner
            and entry.runner.repeatable
            and (arrays := entry.arrays(args, {})) is not MISS
        ):
            runner = entry.runner
            count = min(runner.steps_per_call, steps - start)
            rows = [sequence[start : start + count] for sequence in sequences]
            began = time.perf_counter()
            done, stacked = runner.repeater(len(rows))(count, *rows, *arrays[len(rows) :])
            seconds = max(time.perf_counter() - began, 1e-7)
            runner.steps_per_call = max(1, int(count * _SECONDS_PER_CALL / seconds))
            if done:
                pieces.append(stacked if done == count else _map(lambda x, n=done: x[:n], stacked))
                start += done
                continue
        pieces.append(_map(_as_row, jitted(*args)))
        start += 1
    if len(pieces) == 1:
        return pieces[0]
    columns = zip(*[tree.flatten(piece)[0] for piece in pieces], strict=True)
    joined = [None if column[0] is None else np.concatenate(column) for column in columns]
    return tree.unflatten(tree.flatten(pieces[0])[1], joined)


def _map(function: Callable[[Any], Any], results: Any) -> Any:
    return tree.map_leaves(lambda leaf: None if leaf is None else function(leaf), results)


def _as_row(result: Any) -> Any:
    return result.detach()[None] if isinstance(result, Tensor) else np.array(result)[None]
