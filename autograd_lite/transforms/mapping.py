"""`vmap`: a function of one sample, on a batch."""

import contextlib
import functools
import inspect
import pickle
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..core import Node, as_operand, tree
from .batching import run_batched
from .batching_rules import Batch
from .trace import deliver, is_plain


def vmap(function: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """`function` for each sample along `in_axes`, with the results stacked along `out_axes`.

    `in_axes` is an axis, or a tuple with an entry for each positional argument, nested as deep
    as you need. None shares an argument between the samples, as keyword arguments are shared.
    The function runs once, on batched operations. `ag.random` draws afresh for each sample.

    >>> ag.vmap(np.dot, in_axes=(0, None))(np.eye(2), np.array([3.0, 4.0]))
    array([3., 4.])
    """

    @functools.wraps(function, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        start = Node().time
        leaves, structure = tree.flatten(args)
        axes = tree.flatten_like(in_axes, structure, "in_axes", spread=True)
        plain, sizes = True, {}
        for i, (path, axis) in enumerate(zip(tree.paths(structure), axes, strict=True)):
            if axis is not None and leaves[i] is not None:
                leaf = as_operand(leaves[i])
                hint = f"args{path} has shape {leaf.shape} (pass an array, or None in in_axes)"
                leaf = np.moveaxis(leaf, normalize_axis_index(axis, leaf.ndim, hint), 0)
                leaves[i], sizes[f"args{path}"] = Batch(leaf), len(leaf)
                plain = plain and is_plain(leaf)
        if len(set(sizes.values())) != 1:
            raise ValueError(f"vmap needs mapped axes that all have one length, but got {sizes}.")

        generators = _generators(function, [*leaves, *kwargs.values()])
        before = _states(generators)
        results = run_batched(
            lambda *samples: function(*tree.unflatten(structure, samples), **kwargs),
            leaves,
            max(sizes.values()),
        )
        if _states(generators) != before:
            raise RuntimeError(
                "A draw from NumPy's or Python's generator inside vmap would give every sample "
                "the same numbers. Use ag.random, or draw outside and map over the numbers."
            )
        outputs, layout = tree.flatten(results)
        axes = tree.flatten_like(out_axes, layout, "out_axes", spread=True)
        pairs: Any = zip(outputs, axes, strict=True)
        moved = [None if y is None else np.moveaxis(y, 0, axis) for y, axis in pairs]
        return tree.unflatten(layout, deliver(moved, plain, start))

    return mapped


def _generators(function: Any, args: Sequence[Any]) -> list[Callable[[], Any]]:
    """State getters for the global generators, and for those that the function names."""
    function = inspect.unwrap(function)
    values = list(args)
    if inspect.isfunction(function):
        values += [function.__globals__.get(name) for name in function.__code__.co_names]
        values += function.__defaults__ or ()
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # a variable with no value yet
                values.append(cell.cell_contents)
    getters: list[Callable[[], Any]] = [random.getstate]
    for value in [np.random, *values]:
        if isinstance(value, np.random.Generator):
            getters.append(functools.partial(getattr, value.bit_generator, "state"))
        elif value is np.random or isinstance(value, np.random.RandomState):
            getters.append(functools.partial(value.get_state, legacy=False))
    return getters


def _states(getters: Sequence[Callable[[], Any]]) -> bytes:
    return pickle.dumps([get() for get in getters])
