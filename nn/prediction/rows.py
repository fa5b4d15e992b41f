"""Shows from its operations that a model keeps the rows of its input apart.

Each row of such a model's output comes from one row of x, so batches give what the whole gives.
What is not known to keep rows apart is taken to mix them.
"""

import copy
import enum
import functools
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, cast

import numpy as np

import autograd_lite as ag

from ..data import Source
from ..draws import generators
from ..layers import GRU, LSTM, Dropout, LayerNorm, Linear, Sequential
from ..layers.activations import BY_NAME
from ..members import is_ours
from ..modes import EVAL, in_modes
from ..module import Module
from ..samples import for_model
from ..substitution import enclosing, replicas_of
from .probing import CannotFollow, Probe, Value

_FEWEST = 2  # rows in a probe: one would broadcast, and `squeeze` would drop its axis


class _Rows(NamedTuple):
    """The rows lie along `axis`, `spacing` apart: 3, once (rows, 3) is reshaped to (3 * rows,)."""

    axis: int
    spacing: int


class _NoRows(enum.Enum):
    COMMON = enum.auto()  # to all rows, as a weight is
    MIXED = enum.auto()  # it may depend on several rows, or on how many there are


_Place = _Rows | _NoRows


def row_axes(model: Any, x: Any, lengths: Iterable[int]) -> list[int] | None:
    """For each array of the output, the axis of its rows. None unless the model keeps them apart,
    and does the same for each of these `lengths` of `x`, which is a tree of Sources."""
    if isinstance(x, Source) and x.array.ndim > 1 and is_along_features(model):
        return [0]

    def probed(rows: int, claimed: int) -> Probe:
        probe = Probe(rows, claimed)
        probe.run(replica, for_model(model, x))
        return probe

    with in_modes(EVAL), ag.no_grad(), np.errstate(all="ignore"):
        try:
            replica = _replica(model)
            first = probed(_FEWEST, _FEWEST)
            if not first.is_as_on_arrays(replica, for_model(model, x)):
                return None
            rows, axes = _unused_prime(first), None
            for length in lengths:
                axes = _output_axes(probe := probed(rows, length), first)
                if axes is None or not probe.was_asked:
                    break
            return axes
        except (CannotFollow, Exception):  # a real error will come again, from the real call
            return None


def is_along_features(layer: Any) -> bool:
    """Whether it is made of layers of ours that touch only the last axis, and so needs no probe."""
    if not isinstance(layer, Module) or not is_ours(layer) or "forward" in vars(layer):
        return False
    if isinstance(layer, Sequential):
        return all(map(is_along_features, layer))
    return isinstance(layer, (Linear, LayerNorm, Dropout, *BY_NAME.values()))


def _replica(model: Any) -> Any:
    """The model stays as it is. What a probe leaves in the replica shows in the next probe."""
    outer = enclosing(model)
    substitutes = {id(x): copy.deepcopy(x) for x in generators(outer).values()}
    replicas = [replica for _, replica in replicas_of(outer, substitutes)]
    for layer in replicas:
        if isinstance(layer, GRU | LSTM):
            vars(layer)["_run"] = functools.partial(_first_step_only, layer._run)
    return vars(replicas[0])["model"]


def _first_step_only(run: Callable[..., Any], x: ag.Tensor, *others: Any) -> Any:
    """Every step of a recurrent layer does the same, and following them all would be slow."""
    carry, output = run(x[:1], *others)
    return carry, np.broadcast_to(output, (len(x), *output.shape[1:]))


def _unused_prime(probe: Probe) -> int:
    """A number of rows by which the rows' axis can be told: it divides no other axis."""
    lengths = {length for value in probe.values for length in value.shape if length}
    primes = (n for n in itertools.count(3) if all(n % factor for factor in range(2, n)))
    return next(prime for prime in primes if all(length % prime for length in lengths))


def _output_axes(probe: Probe, first: Probe) -> list[int] | None:
    if len(probe.values) != len(first.values) or probe.outputs != first.outputs:
        return None
    places: list[_Place] = []
    for value, earlier in zip(probe.values, first.values, strict=True):
        scaled = tuple(n if n % probe.rows else n // probe.rows * first.rows for n in value.shape)
        same = value._replace(shape=scaled) == earlier
        places.append(_place(value, probe, places) if same else _NoRows.MIXED)
    axes = []
    for position in probe.outputs:
        place = places[position]
        if not isinstance(place, _Rows) or probe.values[position].shape[place.axis] != probe.rows:
            return None
        axes.append(place.axis)
    return axes


def _place(value: Value, probe: Probe, places: list[_Place]) -> _Place:
    """Where the rows lie in `value`, given the `places` of the values before it."""
    axes = [axis for axis, length in enumerate(value.shape) if length and not length % probe.rows]
    given = [places[operand] for operand in value.operands]
    spacings = {place.spacing for place in given if isinstance(place, _Rows)}
    if not axes and all(place is _NoRows.COMMON for place in given):
        return _NoRows.COMMON
    shapes = [probe.values[operand].shape for operand in value.operands]
    if value.origin is _primitives().gather and (0,) in shapes[1:] and not axes:
        return _NoRows.COMMON  # no rows, as `np.pad` takes for a margin of 0
    if len(axes) != 1 or len(spacings) > 1 or _NoRows.MIXED in given:
        return _NoRows.MIXED
    (axis,), spacing = axes, max(spacings, default=1)
    if not given:  # an input, or a constant with the same number for each row
        return _Rows(axis, spacing)
    if value.origin is _primitives().reshape and isinstance(given[0], _Rows):
        # From one row to the next, there are as many elements as before.
        elements = spacing * math.prod(shapes[0][given[0].axis + 1 :])
        spacing, left = divmod(elements, math.prod(value.shape[axis + 1 :]))
        fits = not left and value.shape[axis] % (spacing * probe.rows) == 0
    else:
        pairs = enumerate(zip(given, shapes, strict=True))
        with_rows = [(i, x.axis, len(shape)) for i, (x, shape) in pairs if isinstance(x, _Rows)]
        fits = _is_elementwise(value.origin) or (
            bool(with_rows) and all(_leaves_alone(value, *operand) for operand in with_rows)
        )
    return _Rows(axis, spacing) if fits else _NoRows.MIXED


def _is_elementwise(primitive: Any) -> bool:
    known = primitive.family.masks is ag.families.ELEMENTWISE.masks
    return known or primitive in (_primitives().where, _primitives().cast)


def _leaves_alone(value: Value, operand: int, axis: int, ndim: int) -> bool:
    """Whether the operation treats the slices along this axis of this operand one by one."""
    primitive: Any = value.origin
    known = _primitives()
    if primitive in (known.transpose, known.concatenate, known.matmul):
        return True  # a product that sums over the rows has none left, and does not get here
    if primitive is known.pad:
        indices = value.params["templates"]
        return len(value.operands) == 1 and _entry(indices[0], axis, ndim) == slice(None)
    if primitive in (known.subscript, known.gather, known.scatter):
        if operand == 0:
            return _entry(value.params["template"], axis, ndim) == slice(None)
        return primitive is known.gather or operand == 1  # rows to look up, or to be written
    if primitive.family.batch is ag.families.ALONG_AXES.batch:
        return axis not in np.atleast_1d(value.params["axis"]) % ndim
    return primitive.family.batch is ag.families.MATRICES.batch and axis < ndim - 2


def _entry(index: tuple[Any, ...], axis: int, ndim: int) -> object:
    """The part of an index that applies to `axis`."""
    entries = [entry for entry in index if entry is not None and type(entry) is not bool]
    gap = entries.index(...) if ... in entries else len(entries)
    before, after = entries[:gap], entries[gap + 1 :]
    return [*before, *[slice(None)] * (ndim - len(before) - len(after)), *after][axis]


class _Primitives:
    """Those whose family does not say what they do to an axis.

    Each is found by using it, since a primitive of the user's may have the same name.
    """

    def __init__(self) -> None:
        self.reshape = _last_in(lambda t: t.reshape(1))
        self.transpose = _last_in(lambda t: t.T)
        self.matmul = _last_in(lambda t: t @ t)
        self.concatenate = _last_in(lambda t: np.concatenate([t, t]))
        self.cast = _last_in(lambda t: t.astype(int))
        self.where = _last_in(lambda t: np.where(t > 0, t, t))
        self.subscript = _last_in(lambda t: t[:1])
        self.gather = _last_in(lambda t: t[[0]])
        self.scatter = _last_in(lambda t: t.at[0].set(0))
        self.pad = _last_in(lambda t: np.pad(t, 1))


_primitives = functools.cache(_Primitives)


def _last_in(function: Callable[[ag.Tensor], object]) -> ag.Primitive:
    cube, probe = ag.tensor(np.ones((1, 1, 1))), Probe(1, 1)
    with ag.observing(probe):
        function(cube)
    return cast(ag.Primitive, probe.values[-1].origin)
