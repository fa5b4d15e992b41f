"""How each family of primitives runs on a whole batch. The batch is always axis 0.

A rule gets the primitive's arguments, with a `Batch` for each that differs between samples.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core import Primitive
from ..ops.indexing import ARRAY, Template, gather


class Batch(NamedTuple):
    values: Any


def _whole(arg: Any, size: int) -> Any:
    """`arg` with a batch axis, whether or not it varies."""
    return arg.values if type(arg) is Batch else np.broadcast_to(arg, (size, *np.shape(arg)))


def _rank(arg: Any) -> int:
    return int(arg.values.ndim - 1 if type(arg) is Batch else np.ndim(arg))


def _aligned(arg: Any, rank: int) -> Any:
    """`arg` such that it broadcasts against a batch of samples with `rank` axes."""
    if type(arg) is not Batch:
        return arg
    size, *shape = arg.values.shape
    if len(shape) == rank:
        return arg.values
    return arg.values.reshape(size, *([1] * rank + shape)[len(shape) :])


def _along_axes(primitive: Primitive, args: Any, size: int, axis: Any, **params: Any) -> Any:
    shifted = tuple([i + (i >= 0) for i in axis]) if type(axis) is tuple else axis + (axis >= 0)
    return primitive(*[_whole(arg, size) for arg in args], axis=shifted, **params)


class _Index:
    """An index into one sample of `ndim` axes, as an index into the batch."""

    def __init__(self, template: Template, arrays: Iterator[Any], ndim: int, rows: Any) -> None:
        own = [next(arrays) for entry in template if entry is ARRAY]
        flags = [type(entry) is bool for entry in template]
        self.size = len(rows)
        self.block = max([*map(_rank, own), int(any(flags))])  # the axes that the arrays make
        used = sum(e is ARRAY or type(e) is int for e in template)
        self.rank = self.block + ndim - used + sum(entry is None for entry in template)
        self.before = 0  # how many axes of a sample's result precede that block
        self.template: Template = (slice(None), *template)
        self.arrays = []
        if own or any(flags):
            self.template = (ARRAY, *template)
            self.arrays = [_aligned(array, self.block) for array in (Batch(rows), *own)]
            advanced = [i for i, e in enumerate(template) if e is ARRAY or isinstance(e, int)]
            if advanced[-1] - advanced[0] < len(advanced):  # side by side, they stay in place
                skipped = ndim - used - sum(type(entry) is slice for entry in template)
                self.before = sum(skipped if e is ... else 1 for e in template[: advanced[0]])

    def read(self, result: Any) -> Any:
        """Indexing the batch too has brought the block to the front: put it back."""
        block = range(1, 1 + self.block)
        return np.moveaxis(result, block, [i + self.before for i in block])

    def written(self, values: Any) -> Any:
        values = _aligned(Batch(_whole(values, self.size)), self.rank)
        block = range(1, 1 + self.block)
        return np.moveaxis(values, [i + self.before for i in block], block)


def _gather(primitive: Primitive, args: Any, size: int, template: Template) -> Any:
    x, *arrays = args
    varies = type(x) is Batch
    index = _Index(template, iter(arrays), _rank(x), np.arange(size) * varies)
    primitive = gather if index.arrays else primitive
    source = x.values if varies else x[None]
    return index.read(primitive(source, *index.arrays, template=index.template))


def _scatter_set(primitive: Primitive, args: Any, size: int, template: Template) -> Any:
    x, values, *arrays = args
    index = _Index(template, iter(arrays), _rank(x), np.arange(size))
    return primitive(_whole(x, size), index.written(values), *index.arrays, template=index.template)


def _scatter_add(primitive: Primitive, args: Any, size: int, templates: Any, shape: Any) -> Any:
    arrays, rows = iter(args[len(templates) :]), np.arange(size)
    indices = [_Index(template, arrays, len(shape), rows) for template in templates]
    return primitive(
        *[index.written(values) for index, values in zip(indices, args, strict=False)],
        *[array for index in indices for array in index.arrays],
        templates=tuple([index.template for index in indices]),
        shape=(size, *shape),
    )


_RULES: dict[str, Callable[..., Any]] = {
    "transpose": lambda p, args, size, axes: p(args[0].values, axes=(0, *[i + 1 for i in axes])),
    "broadcast": lambda p, args, size, shape: p(
        _aligned(args[0], len(shape)), shape=(size, *shape)
    ),
    "random": lambda p, args, size, shape, dtype: p(*args, shape=(size, *shape), dtype=dtype),
    "subscript": _gather,
    "gather": _gather,
    "scatter_set": _scatter_set,
    "scatter_add": _scatter_add,
}
_ON_STACKS = {"matmul", "solve", "inv", "pinv", "det", "slogdet", "cofactors", "cholesky", "qr"}
_ON_STACKS |= {"eigh", "eigvalsh", "svd", "svdvals", "cross"}


def by_family(
    primitive: Primitive, args: Sequence[Any], params: dict[str, Any], size: int, shape: Any
) -> Any:
    """The results, each of this `shape`, for all `size` samples. None if no rule applies."""
    name = primitive.name
    if primitive.composite and primitive.joint is not None:
        return None  # a user's primitive, whose name and keywords mean nothing here
    if name == "reshape":
        return primitive(args[0].values, shape=(size, *shape))
    if name in _RULES:
        return _RULES[name](primitive, args, size, **params)
    if isinstance(params.get("axis"), int | tuple):
        return _along_axes(primitive, args, size, **params)
    if primitive.elementwise or name in _ON_STACKS:
        rank = max(map(_rank, args))
        return primitive(*[_aligned(arg, rank) for arg in args], **params)
    if name == "searchsorted" and type(args[0]) is not Batch:
        return primitive(args[0], args[1].values, **params)
    return None
