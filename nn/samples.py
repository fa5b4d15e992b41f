"""Data with one row per sample: an array, or a tuple, dict or dataclass of them."""

import inspect
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

import autograd_lite as ag

from .data import Floats, Source, SparseSource
from .layers import Dropout, Embedding, Flatten, Sequential
from .members import is_ours
from .module import Module
from .sparse import is_sparse
from .state import is_reordered

Arguments = tuple[Any, ...] | dict[str, Any]  # of `forward`, by position or by name


class Samples:
    """`tree` is like the data, with a Source for each array. A list is an array, of its rows."""

    def __init__(self, data: Any, name: str, floats: Floats) -> None:
        self.name = name
        self.tree = _as_sources(data, name, floats)
        self.sources: list[Source] = arrays_in(self.tree)
        if not self.sources:
            raise TypeError(f"{name} must have one row per sample, but holds no array.")
        self.length = common_length(self.sources)

    def read(self, rows: Any) -> Any:
        return map_arrays(lambda source: source.read(rows), self.tree)

    def columns(self) -> dict[str, tuple[str, ...]]:
        """The labels of each part that has some, by its place in the data."""
        labelled = [source for source in self.sources if source.labels is not None]
        return {x.name.removeprefix(self.name): tuple(map(str, x.labels)) for x in labelled}

    def require_columns(self, trained_on: Mapping[str, tuple[str, ...]]) -> None:
        for source in self.sources if trained_on else ():
            is_series = source.labels is None and source.index is not None
            if is_series and any(
                len(x) == source.length > 1 and set(x) == set(map(str, source.index))
                for x in trained_on.values()
            ):
                raise ValueError(f"{source.name} is one row as a Series. Pass table.iloc[[row]].")
        for place, ours in self.columns().items():
            # A tuple's part may have come in a dict before. Wholly new names are no mistake.
            places = [trained_on[place]] if place in trained_on else trained_on.values()
            alike = [theirs for theirs in places if not set(theirs).isdisjoint(ours)]
            if alike and ours not in alike:
                raise ValueError(
                    f"{self.name}{place} has the columns {list(ours)}, but the model was trained "
                    f"on {list(alike[0])}. Select the same columns, in the same order."
                )


def _way_in(model: Any) -> list[Any]:
    """The model, and each wrapper, chain and layer inside it that is the next to get x."""
    way = [model]
    while True:
        if isinstance(way[-1], Sequential):
            inner = next((x for x in way[-1] if type(x) not in (Dropout, Flatten)), None)
        else:
            inner = getattr(way[-1], "__wrapped__", None)
        if inner is None or any(inner is earlier for earlier in way):
            return way
        way.append(inner)


def columns_of(model: Any) -> Mapping[str, tuple[str, ...]]:
    """Those that it was trained on, also if it has since been wrapped, or had layers appended."""
    return next((x._columns for x in _way_in(model) if isinstance(x, Module) and x._columns), {})


def floats_for(model: Any) -> Floats:
    """The widest dtype of the parameters. Data is narrowed to it only if the first layer would do
    so anyway: a `forward` of the user's may need every digit of a time or an ID."""
    dtypes = {p.dtype for p in model.parameters()} if isinstance(model, Module) else set()
    if not dtypes:
        return Floats()
    *_, first = way = _way_in(model)
    ours = all(map(is_ours, way)) and isinstance(first, Module) and not isinstance(first, Embedding)
    casts = ours and any(isinstance(value, ag.Tensor) for value in vars(first).values())
    return Floats(np.result_type(*dtypes), casts)


def common_length(sources: list[Source]) -> int:
    first = sources[0]
    for source in sources:
        if source.length != first.length:
            parts = " A tuple holds several inputs, and a list holds rows." * ("[" in first.name)
            raise ValueError(
                f"{first.name} has {first.length} rows, but {source.name} has {source.length}. "
                f"Give one row of each for every sample.{parts}"
            )
    labelled = [source for source in sources if source.index is not None]
    for before, source in itertools.pairwise(labelled):
        if is_reordered(source.index, before.index):
            raise ValueError(
                f"{source.name} has the index of {before.name} in another order, and rows are "
                "paired by position. Reorder it with .loc[index], or pass .to_numpy() as it is."
            )
    return first.length


def has_parts(data: Any) -> bool:
    """Whether this is a container of arrays. A tuple of numbers, however nested, is an array."""
    if isinstance(data, tuple) and not hasattr(data, "_fields"):
        return any(has_parts(x) if isinstance(x, tuple) else not np.isscalar(x) for x in data)
    record = isinstance(data, tuple | Mapping) or ag.tree.is_record(type(data))
    return record and not hasattr(data, "tocsr")  # a dok_matrix is a dict


def _as_sources(data: Any, name: str, floats: Floats) -> Any:
    def part(item: Any, path: str) -> Any:
        return None if item is None else _as_sources(item, name + path, floats)

    if not has_parts(data):
        return (SparseSource if is_sparse(data) else Source)(data, name, floats)
    if isinstance(data, tuple):
        parts = [part(item, f"[{position}]") for position, item in enumerate(data)]
        return getattr(data, "_make", tuple)(parts)
    if isinstance(data, Mapping):
        return {key: part(item, f"[{key!r}]") for key, item in data.items()}
    fields = {key: part(item, f".{key}") for key, item in ag.tree.fields_of(data).items()}
    return ag.tree.from_items(type(data), fields)


def map_arrays(function: Callable[[Any], Any], tree: Any) -> Any:
    return ag.tree.map_leaves(lambda leaf: None if leaf is None else function(leaf), tree)


def arrays_in(tree: Any) -> list[Any]:
    return [leaf for leaf in ag.tree.flatten(tree)[0] if leaf is not None]


def with_arrays(tree: Any, arrays: Iterable[Any]) -> Any:
    """A tree like this one, which holds these arrays in its place."""
    remaining = iter(arrays)
    return map_arrays(lambda _: next(remaining), tree)


def joined(batches: list[Any]) -> Any:
    """Trees of one structure as one tree, with each one's rows after those of the one before."""
    if len(batches) == 1:
        return batches[0]
    columns = zip(*map(arrays_in, batches), strict=True)
    return with_arrays(batches[0], [np.concatenate([*map(np.atleast_1d, x)]) for x in columns])


def for_model(model: Any, x: Any) -> Arguments:
    """The parts of a tuple or dict if `forward` has a parameter for each, and else `x` whole."""
    if not isinstance(x, tuple | dict) or len(x) < 2:
        return (x,)
    try:
        signature = inspect.signature(model.forward if isinstance(model, Module) else model)
        arguments: Arguments = tuple(x) if isinstance(x, tuple) else x
        if hasattr(x, "_asdict") and x._asdict().keys() <= signature.parameters.keys():
            arguments = x._asdict()  # a named tuple's names say more than its order
        run(signature.bind, arguments)
    except (TypeError, ValueError):  # the second, for a built-in function with no signature
        return (x,)
    return arguments


def run(model: Callable[..., Any], x: Arguments) -> Any:
    return model(**x) if isinstance(x, dict) else model(*x)
