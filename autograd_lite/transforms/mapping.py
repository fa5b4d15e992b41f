"""`vmap`: a function of one sample, on a batch."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..core import Node, as_operand, tree
from ..ops.families import Batch
from .batching import run_drawing
from .effects import refusing_effects
from .gradients import Arguments, Result
from .trace import deliver, is_plain

Axes = int | Sequence["Axes"] | Mapping[Any, "Axes"] | None


def vmap(
    function: Callable[Arguments, Result], in_axes: Axes = 0, out_axes: Axes = 0
) -> Callable[Arguments, Result]:
    """`function` for each sample along `in_axes`, with the results stacked along `out_axes`.

    `in_axes` is an axis, or a tuple with an entry for each positional argument, nested as deep
    as you need. None shares an argument between the samples, as keyword arguments are shared.
    The function runs once, on batched operations, unless a `while_loop`, an error that it catches
    or a pool of threads has to split the batch. `ag.random` draws afresh for each sample.

    >>> ag.vmap(np.dot, in_axes=(0, None))(np.eye(2), np.array([3.0, 4.0]))
    array([3., 4.])
    """

    @functools.wraps(function, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        start = Node().time
        leaves, structure = tree.flatten(args)
        axes = tree.flatten_like(in_axes, structure, "in_axes", spread=True)
        plain, sizes, state = True, {}, []
        for i, (path, axis) in enumerate(zip(tree.paths(structure), axes, strict=True)):
            if axis is not None and leaves[i] is not None:
                leaf = as_operand(leaves[i])
                hint = f"args{path} has shape {leaf.shape} (pass an array, or None in in_axes)"
                leaf = np.moveaxis(leaf, normalize_axis_index(axis, leaf.ndim, hint), 0)
                leaves[i], sizes[f"args{path}"] = Batch(leaf), len(leaf)
                plain = plain and is_plain(leaf)
                state += [] if is_plain(leaf) else [i]
        if len(set(sizes.values())) != 1:
            raise ValueError(f"vmap needs mapped axes that all have one length, but got {sizes}.")

        roots = [function, [x for x in leaves if type(x) is not Batch], kwargs]
        with refusing_effects(roots) as singly:
            results = run_drawing(
                lambda *samples: function(*tree.unflatten(structure, samples), **kwargs),
                leaves,
                max(sizes.values()),
                state,
                singly,
            )
        outputs, layout = tree.flatten(results)
        axes = tree.flatten_like(out_axes, layout, "out_axes", spread=True)
        pairs: Any = zip(outputs, axes, strict=True)
        moved = [None if y is None else np.moveaxis(y, 0, axis) for y, axis in pairs]
        return tree.unflatten(layout, deliver(moved, plain, start))

    return mapped
