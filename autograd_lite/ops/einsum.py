"""`einsum` and `multi_dot`, as sequences of transposes, sums and matrix products."""

import functools
import itertools
import math
import operator
import string
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core import Tensor, as_operand, implements
from ..core.operands import blank
from ..core.views import viewing
from .arguments import covers, in_c_order, mutable, owned
from .products import arranged

_LETTERS = string.ascii_uppercase + string.ascii_lowercase  # numbered as in NumPy's sublists
Axes = tuple[str, tuple[int, ...]]  # labels and lengths
Path = tuple[tuple[int, ...], ...]


class _Term(NamedTuple):
    """An array with one letter for each axis."""

    array: Any
    labels: str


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


def _reduced(term: _Term, wanted: str) -> Any:
    """The array with the `wanted` axes, by diagonals of repeated labels and sums over the rest."""
    array, labels = term
    if labels == wanted:
        return array
    while len(set(labels)) < len(labels):
        label = max(labels, key=labels.count)
        first = labels.index(label)
        array = np.diagonal(array, 0, first, labels.index(label, first + 1))
        labels = labels.replace(label, "", 2) + label
    if axes := tuple([axis for axis, label in enumerate(labels) if label not in wanted]):
        array = array.sum(axes) if array.dtype.kind in "fc" else array.sum(axes, array.dtype)
    remaining = [label for label in labels if label in wanted]
    return arranged(array, [remaining.index(label) for label in wanted])


class _Layout(NamedTuple):
    """How to turn one operand into a factor: reduce it to `labels`, in that order, and reshape."""

    labels: str
    shape: tuple[int, ...]

    def applied(self, term: _Term) -> Any:
        array = _reduced(term, self.labels)
        return array if array.shape == self.shape else array.reshape(self.shape)


@functools.lru_cache(maxsize=1024)
def _recipe(a: Axes, b: Axes, needed: str) -> tuple[Any, _Layout, _Layout, _Layout]:
    """The operation that multiplies two terms, and the layouts of both factors and the result."""
    of_a, of_b = dict(zip(*a, strict=True)), dict(zip(*b, strict=True))
    # An axis of length 1 that broadcasts belongs to the other term alone.
    of_a = {label: n for label, n in of_a.items() if n != 1 or of_b.get(label, 1) == 1}
    of_b = {label: n for label, n in of_b.items() if n != 1 or of_a.get(label, 1) == 1}
    sizes = of_a | of_b
    stack = [label for label in of_a if label in of_b and label in needed]
    summed = [label for label in of_a if label in of_b and label not in needed]
    rows = [label for label in of_a if label not in of_b and label in needed]
    columns = [label for label in of_b if label not in of_a and label in needed]

    def layout(*groups: list[str]) -> _Layout:
        """One axis for each group of labels."""
        shape = [math.prod([sizes[label] for label in group]) for group in groups]
        return _Layout("".join(itertools.chain(*groups)), tuple(shape))

    def apart(labels: list[str], among: Any = sizes) -> list[list[str]]:
        return [[label] if label in among else [] for label in labels]

    if not summed or (stack and not rows and not columns):  # BLAS is no help for many short dots
        labels = [label for label in sizes if label in needed or label in summed]
        left, right = layout(*apart(labels, of_a)), layout(*apart(labels, of_b))
        return operator.mul, left, right, layout(*apart(labels))
    left = layout(*apart(stack), rows, summed) if stack else layout(*apart(rows), summed)
    right = layout(*apart(stack), summed, columns) if stack or columns else layout(summed)
    return operator.matmul, left, right, layout(*apart(stack + rows + columns))


def _multiplied(a: _Term, b: _Term, needed: str) -> _Term:
    """The product of two terms. Labels that are not `needed` may be summed over."""
    times, left, right, result = _recipe(
        (a.labels, a.array.shape), (b.labels, b.array.shape), needed
    )
    product = _Term(times(left.applied(a), right.applied(b)), result.labels)
    return _Term(result.applied(product), result.labels)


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
    array, labels = terms[0]
    if len(arrays) == 1 and output and set(labels) == set(output):
        return viewing(array, lambda x: _reduced(_Term(x, labels), output))
    result = owned(_reduced(terms[0], output) if labels or len(arrays) > 1 else array.copy())
    if result.ndim > 1:
        fortran = [(x._array if isinstance(x, Tensor) else x).flags.fnc for x in arrays]
        in_rows = _comes_in_c_order(tuple(inputs), output, tuple(fortran))
        result = in_c_order(result) if in_rows else result.copy("F")
    return mutable(result) if method and len(arrays) > 1 else result


@functools.lru_cache(maxsize=256)
def _comes_in_c_order(inputs: tuple[str, ...], output: str, fortran: tuple[bool, ...]) -> bool:
    """Ask NumPy, on tiny operands."""
    pairs = zip(inputs, fortran, strict=True)
    tiny = [np.zeros((2,) * len(labels), order="F" if turned else "C") for labels, turned in pairs]
    many = len(set("".join(inputs))) > 16
    return many or bool(np.einsum(f"{','.join(inputs)}->{output}", *tiny).flags.c_contiguous)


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
