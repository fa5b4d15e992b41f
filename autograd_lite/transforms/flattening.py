"""A tree of arrays as one vector, which is what optimisers outside this package take."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core import as_operand, tree
from ..ops.arguments import as_float
from .gradients import Tree


def flatten(parameters: Tree) -> tuple[NDArray[Any], Callable[[ArrayLike], Tree]]:
    """All the elements of a tree as one real vector, and the function that puts one back.

    The vector has the widest dtype of the leaves; integers count as float64, and a complex element
    as two. `unflatten` gives new arrays of the first shapes and dtypes. Both are differentiable.

    >>> vector, unflatten = ag.flatten({"w": np.array([1.0, 2.0]), "b": 3.0})
    >>> unflatten(10 * vector)
    {'w': array([10., 20.]), 'b': np.float64(30.0)}
    """
    given, structure = tree.flatten_inputs(parameters)
    leaves = []
    for leaf, path in zip(given, tree.paths(structure), strict=True):
        try:
            leaves.append(None if leaf is None else as_float(leaf))
        except TypeError as error:
            raise TypeError(f"flatten needs numbers, but found {leaf!r} at {path}.") from error
    kinds = [None if x is None else (x.shape, x.dtype) for x in leaves]
    parts = [x.reshape(-1) for leaf in leaves if leaf is not None for x in _real_parts(leaf)]
    edges = [0, *itertools.accumulate([part.size for part in parts])]

    def unflatten(vector: Any) -> Any:
        vector = as_operand(vector)
        if vector.shape != (edges[-1],):
            raise ValueError(f"unflatten needs shape ({edges[-1]},), not {vector.shape}.")
        pieces = (vector[start:end] for start, end in itertools.pairwise(edges))

        def rebuilt(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
            piece = next(pieces) + 1j * next(pieces) if dtype.kind == "c" else next(pieces)
            piece = piece.reshape(shape).astype(dtype)
            return piece if shape else piece[()]

        return tree.unflatten(structure, [kind and rebuilt(*kind) for kind in kinds])

    return np.concatenate(parts) if parts else np.zeros(0), unflatten


def _real_parts(x: Any) -> list[Any]:
    return [x.real, x.imag] if x.dtype.kind == "c" else [x]
