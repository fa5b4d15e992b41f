"""`einsum` and `multi_dot`, as sequences of transposes, sums and matrix products."""

import functools
import math
import operator
import string
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core import Tensor, as_operand, implements
from .arguments import covers, owned
from .products import arranged, matmul
from .values import blank

_LETTERS = string.ascii_uppercase + string.ascii_lowercase  # numbered as in NumPy's sublists
Path = tuple[tuple[int, ...], ...]


class _Term(NamedTuple):
    """An array with one letter for each axis."""

    array: Any
    labels: str

    def sizes(self, labels: Sequence[str]) -> list[int]:
        return [self.array.shape[self.labels.index(label)] for label in labels]

    def laid_out(self, labels: Sequence[str], shape: tuple[int, ...] | None = None) -> Any:
        return arranged(self.array, [self.labels.index(label) for label in labels], shape)


def _spell(sublist: Any) -> str:
    if not all(entry is ... or 0 <= operator.index(entry) < len(_LETTERS) for entry in sublist):
        raise ValueError(f"einsum numbers its axes from 0 to 51, but got {sublist}.")
    return "".join(["..." if entry is ... else _LETTERS[entry] for entry in sublist])


@functools.lru_cache(maxsize=256)
def _parse(subscripts: str, shapes: tuple[tuple[int, ...], ...]) -> tuple[list[str], str, Path]:
    """The labels of each operand and of the result, with no ellipsis, and a good order."""

    def require(condition: Any, problem: str) -> None:
        if not condition:
            raise ValueError(f"einsum({subscripts!r}) on shapes {list(shapes)}: {problem}.")

    left, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    require(len(terms) == len(shapes), f"it names {len(terms)} operands")
    for term in (*terms, output):
        letters = set(term.replace("...", "", 1))
        require(letters <= set(_LETTERS), f"{term!r} may hold only letters and one '...'")

    spare = "".join([letter for letter in _LETTERS if letter not in subscripts])
    inputs, widest = [], 0
    sizes: dict[str, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        width = max(len(shape) - len(term) + 3, 0) if "..." in term else 0
        labels = term.replace("...", spare[:width][::-1])  # broadcasting aligns the last axes
        require(len(labels) == len(shape), f"{term!r} does not fit the axes of shape {shape}")
        for label, size in zip(labels, shape, strict=True):
            name = repr(label) if label in term else "'...'"
            known = sizes.setdefault(label, size)
            require(size == known or 1 in (size, known), f"{name} is both {known} and {size} long")
            require(size == shape[labels.index(label)], f"the diagonal {name} is not square")
            sizes[label] = known if size == 1 else size
        inputs.append(labels)
        widest = max(widest, width)

    if not arrow:
        output = "..." + "".join([letter for letter in _LETTERS if left.count(letter) == 1])
    require("..." in output or not widest, "the result needs a '...' too")
    for letter in output.replace("...", ""):
        require(letter in left, f"the result's {letter!r} is in no operand")
        require(output.count(letter) == 1, f"the result repeats {letter!r}")
    output = output.replace("...", spare[:widest][::-1])

    if len(inputs) <= 2:
        return inputs, output, (tuple(range(len(inputs))),)
    # With no limit on the size of intermediates, NumPy's search contracts only pairs.
    stand_ins = [np.broadcast_to(0.0, shape) for shape in shapes]
    search = ("optimal" if len(inputs) <= 4 else "greedy", sys.maxsize)
    path, _ = np.einsum_path(f"{','.join(inputs)}->{output}", *stand_ins, optimize=search)
    return inputs, output, tuple(path[1:])


def _reduced(term: _Term, needed: str) -> _Term:
    """Take the diagonal of each repeated label, and sum over the labels that are not `needed`."""
    array, labels = term
    while len(set(labels)) < len(labels):
        label = max(labels, key=labels.count)
        first = labels.index(label)
        array = np.diagonal(array, 0, first, labels.index(label, first + 1))
        labels = labels.replace(label, "", 2) + label
    axes = tuple([axis for axis, label in enumerate(labels) if label not in needed])
    if not axes:
        return _Term(array, labels)
    total = array.sum(axes) if array.dtype.kind == "f" else array.sum(axes, array.dtype)
    return _Term(total, "".join([label for label in labels if label in needed]))


def _multiplied(a: _Term, b: _Term, needed: str) -> _Term:
    """The product of two terms, summed over the labels that are not `needed`."""
    a, b = _reduced(a, needed + b.labels), _reduced(b, needed + a.labels)
    shared = [label for label in a.labels if label in b.labels]
    if a.sizes(shared) != b.sizes(shared):
        # An axis of length 1 that broadcasts belongs to the other term alone.
        pairs = list(zip(shared, a.sizes(shared), b.sizes(shared), strict=True))
        of_a = set(a.labels) - {label for label, m, n in pairs if m == 1 != n}
        of_b = set(b.labels) - {label for label, m, n in pairs if n == 1 != m}
        return _multiplied(_reduced(a, "".join(of_a)), _reduced(b, "".join(of_b)), needed)

    stack = [label for label in shared if label in needed]
    summed = [label for label in shared if label not in needed]
    rows = [label for label in a.labels if label not in shared]
    columns = [label for label in b.labels if label not in shared]
    leading, height, width = a.sizes(stack), a.sizes(rows), b.sizes(columns)
    labels = "".join(stack + rows + columns)
    if not summed:
        left = a.laid_out(stack + rows, (*leading, *height, *[1] * len(width)))
        right = b.laid_out(stack + columns, (*leading, *[1] * len(height), *width))
        return _Term(left * right, labels)
    if not rows and not columns and stack:  # many short dot products: BLAS would only add calls
        return _reduced(_Term(a.array * b.laid_out(a.labels), a.labels), needed)
    depth = math.prod(a.sizes(summed))
    if stack:
        left = a.laid_out(stack + rows + summed, (*leading, math.prod(height), depth))
        right = b.laid_out(stack + summed + columns, (*leading, depth, math.prod(width)))
        product = matmul(left, right)
    else:
        left = a.laid_out(rows + summed, (*height, depth))
        product = left @ b.laid_out(summed + columns, (depth, math.prod(width))[: 1 + bool(width)])
    return _Term(arranged(product, [], (*leading, *height, *width)), labels)


@implements(np.einsum)
def _einsum(*operands: Any, optimize: Any = False, dtype: Any = None, casting: str = "safe") -> Any:
    """A good order is found whatever `optimize` says, unless it is an explicit path."""
    subscripts, *arrays = operands
    if not isinstance(subscripts, str):
        arrays = list(operands[:-1:2])
        subscripts = ",".join([_spell(sublist) for sublist in operands[1::2]])
        subscripts += f"->{_spell(operands[-1])}" if len(operands) % 2 else ""
    arrays = [as_operand(array) for array in arrays]
    dtype = np.result_type(*[array.dtype for array in arrays]) if dtype is None else dtype
    inputs, output, path = _parse(subscripts, tuple([array.shape for array in arrays]))
    method, *steps = optimize if isinstance(optimize, list | tuple) else [optimize]
    if method == "einsum_path":
        path = tuple(steps)
    elif method not in (None, False, True, "greedy", "optimal"):
        raise ValueError(f"einsum has no optimize={optimize!r}. Use True or an explicit path.")

    terms = [
        _Term(array if array.dtype == dtype else array.astype(dtype, casting=casting), labels)
        for array, labels in zip(arrays, inputs, strict=True)
    ]
    for step in path:
        term, *others = [terms.pop(position) for position in sorted(step, reverse=True)][::-1]
        while others:
            other = others.pop()
            term = _multiplied(term, other, output + "".join([t.labels for t in terms + others]))
        terms.append(term)
    if len(terms) > 1:
        raise ValueError(f"einsum's path {optimize!r} leaves {len(terms)} operands, not one.")
    result = _reduced(terms[0], output).laid_out(output)
    return result if len(arrays) == 1 else owned(result)


@implements(np.einsum_path)
def _einsum_path(*operands: Any, optimize: Any = "greedy") -> Any:
    shapes_only = [blank(x) if isinstance(x, Tensor) else x for x in operands]
    return np.einsum_path(*shapes_only, optimize=optimize)


@functools.lru_cache(maxsize=256)
def _best_splits(sizes: tuple[int, ...]) -> dict[tuple[int, int], int]:
    """Where to split each run of a chain whose matrix i has shape `sizes[i : i + 2]`."""
    cost = {(i, i + 1): 0 for i in range(len(sizes))}
    splits = {}
    for length in range(2, len(sizes)):
        for start in range(len(sizes) - length):
            stop = start + length
            cost[start, stop], splits[start, stop] = min(
                (cost[start, i] + cost[i, stop] + sizes[start] * sizes[i] * sizes[stop], i)
                for i in range(start + 1, stop)
            )
    return splits


@covers(np.linalg.multi_dot)
def _multi_dot(arrays: Sequence[Any]) -> Any:
    chain = [as_operand(array) for array in arrays]
    if len(chain) == 2:
        return np.dot(*chain)
    ranks = [array.ndim for array in chain]
    if len(chain) < 2 or {*ranks[1:-1]} != {2} or not {ranks[0], ranks[-1]} <= {1, 2}:
        raise np.linalg.LinAlgError(
            "multi_dot takes two or more matrices, of which only the first and the last may be "
            f"vectors, but got shapes {[array.shape for array in chain]}."
        )
    inner = [array.shape[0] for array in chain[1:]]
    splits = _best_splits((math.prod(chain[0].shape[:-1]), *inner, math.prod(chain[-1].shape[1:])))
    return _chain_product(chain, splits, 0, len(chain))


def _chain_product(chain: list[Any], splits: Any, start: int, stop: int) -> Any:
    if stop - start == 1:
        return chain[start]
    middle = splits[start, stop]
    return _chain_product(chain, splits, start, middle) @ _chain_product(
        chain, splits, middle, stop
    )
