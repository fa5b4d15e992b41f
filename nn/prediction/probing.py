"""Runs `forward` on a few rows, and lists every value that it computes.

No operation shows what Python does with `len(x)`, as in `if len(x) > lag`. So a probe can tell the
user's code that there are as many rows as in the real call.
"""

import math
import sys
import weakref
import zlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

import autograd_lite as ag

from ..data import Source, SparseSource
from ..init import Shape
from ..members import is_our_module
from ..samples import Arguments, arrays_in, map_arrays, run
from ..sparse import SparseRows


class Value(NamedTuple):
    origin: Hashable  # the primitive that made it, or what tells an input or a constant from others
    params: Mapping[str, Any]
    operands: tuple[int, ...]  # by their positions in the list of values
    shape: Shape


class CannotFollow(BaseException):
    """`forward` has taken values of x into Python, or is about to change a tensor of the model.

    It is no Exception, so that `forward` does not catch it.
    """


class Probe(ag.Observer):
    """One run on `rows` rows, where the user's code is told that there are `claimed` rows."""

    def __init__(self, rows: int, claimed: int) -> None:
        self.rows, self.claimed = rows, claimed
        self.values: list[Value] = []
        self.outputs: list[int] = []
        self._results: list[ag.Tensor] = []
        self.was_asked = False  # for a shape, by the user's code
        self._positions: dict[Hashable, tuple[weakref.ref[Any], int]] = {}
        self._from_x: set[int] = set()
        self._outside: list[Any] = []  # kept alive, so that no other array gets their address

    def run(self, model: Callable[..., Any], sources: Arguments) -> None:
        token = _probe.set(self)
        try:
            x = map_arrays(self._input, sources)
            with ag.observing(self):
                outputs = [ag.astensor(output) for output in arrays_in(run(model, x))]
                self._results = [output.copy() for output in outputs]  # a view may be out of date
            self.outputs = list(map(self._position, self._results))
        finally:
            _probe.reset(token)

    def is_as_on_arrays(self, model: Callable[..., Any], sources: Arguments) -> bool:
        """Whether the run gave what ndarrays give: `forward` may test the type of its input."""
        if any(isinstance(source, SparseSource) for source in arrays_in(sources)):
            return True  # the run had other values
        x = map_arrays(self._read, sources)
        pairs = zip(self._results, arrays_in(run(model, x)), strict=True)
        return all(np.allclose(ours, theirs, atol=0, equal_nan=True) for ours, theirs in pairs)

    def _read(self, source: Source) -> Any:
        return source.read(np.linspace(0, source.length - 1, self.rows).astype(int))

    def _input(self, source: Source) -> ag.Tensor | SparseRows:
        array = self._read(source)
        is_sparse = isinstance(array, SparseRows)
        tensor = ag.tensor(np.ones((self.rows, 1), array.values.dtype) if is_sparse else array)
        self._from_x.add(self._add(Value("x", {}, (), tensor.shape), tensor))
        return _SparseInput(tensor, (self.claimed, array.shape[1])) if is_sparse else tensor

    def operation(
        self, primitive: Any, args: Sequence[Any], params: dict[str, Any], result: Any
    ) -> None:
        results = ag.tree.flatten(result)[0]
        if primitive.composite and primitive.family.batch is None:  # its parts say more than it
            with ag.observing(self):
                parts = ag.tree.flatten(primitive.forward(*args, **params))[0]
            for tensor, part in zip(results, parts, strict=True):
                self._note(tensor, self._position(part))
            return
        operands = tuple(map(self._position, args))
        params = _without_lengths(params)
        for tensor in results:
            position = self._add(Value(primitive, params, operands, tensor.shape), tensor)
            if not self._from_x.isdisjoint(operands):
                self._from_x.add(position)

    def created(self, tensor: ag.Tensor) -> None:
        self._add(_constant(np.asarray(tensor)), tensor)

    def copied(self, tensor: ag.Tensor) -> None:
        _make_claiming(tensor)

    def read(self, tensor: ag.Tensor, how: str) -> None:
        if self._known(tensor) in self._from_x:
            raise CannotFollow

    def accessed(self, tensor: ag.Tensor, what: str) -> None:
        if what == "set value" and self._known(tensor) is None:  # also the state of `ag.random`
            raise CannotFollow

    def _position(self, operand: Any) -> int:
        if not isinstance(operand, ag.Tensor):
            return self._add(_constant(np.asarray(operand)))
        if (position := self._known(operand)) is not None:
            return position
        # A parameter has one address in all probes. What another thread has computed does not.
        owner, address = _memory(operand)
        self._outside.append(owner)
        return self._add(Value(address, {}, (), operand.shape))

    def _add(self, value: Value, tensor: ag.Tensor | None = None) -> int:
        self.values.append(value)
        if tensor is not None:
            self._note(tensor, len(self.values) - 1)
        return len(self.values) - 1

    def _note(self, tensor: ag.Tensor, position: int) -> None:
        """A value is known by its memory, since an update in place keeps the Tensor."""
        owner, address = _memory(tensor)
        self._positions[address] = weakref.ref(owner), position
        _make_claiming(tensor)

    def _known(self, tensor: ag.Tensor) -> int | None:
        owner, address = _memory(tensor)
        found = self._positions.get(address)
        return found[1] if found and found[0]() is owner else None


_probe: ContextVar[Probe | None] = ContextVar("nn.probe", default=None)


def _memory(tensor: ag.Tensor) -> tuple[Any, Hashable]:
    """The array that owns the tensor's elements, and where they lie."""
    view = np.asarray(tensor)
    return view.base, (view.__array_interface__["data"][0], view.shape, view.strides)


def _without_lengths(params: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out the result's shape, and writes `np.pad`'s slice of a whole axis as `:`."""
    kept = {name: value for name, value in params.items() if name != "shape"}
    if "templates" in params:
        whole = [slice(0, length) for length in params["shape"]]
        kept["templates"] = [
            [
                slice(None) if entry in whole[axis : axis + 1] else entry
                for axis, entry in enumerate(index)
            ]
            for index in params["templates"]
        ]
    return kept


def _constant(array: Any) -> Value:
    """One that holds a single number, such as a state of zeros, is the same for any number of rows.

    A mask is not taken so: that of `np.tril(x, -1000)` is all False only for few rows.
    """
    data = np.ascontiguousarray(array).reshape(-1)
    if array.dtype != bool and (data == data[:1]).all():
        data = data[:1]
    return Value(
        (array.dtype, data.size, zlib.crc32(data.view(np.uint8).data)), {}, (), array.shape
    )


def _make_claiming(tensor: ag.Tensor) -> None:
    probe = _probe.get()
    if probe and probe.claimed != probe.rows and type(tensor) is ag.Tensor:
        tensor.__class__ = _Claiming


def _asking_probe() -> Probe | None:
    """The running probe, if it is the user's code that has called our caller."""
    probe = _probe.get()
    if probe is None or is_our_module(sys._getframe(2).f_globals.get("__name__")):
        return None
    probe.was_asked = True
    return probe


class _Claiming(ag.Tensor):
    """Tells the user's code the claimed number of rows, and takes that number back in a reshape.

    Any other use of it, as in `np.arange(len(x))`, fails or gives another list of values.
    """

    __slots__ = ()

    def _shape_for(self, probe: Probe | None) -> Shape:
        shape = super().shape
        if probe is None:
            return shape
        return tuple(n if n % probe.rows else n // probe.rows * probe.claimed for n in shape)

    @property
    def shape(self) -> Shape:  # type: ignore[override]
        return self._shape_for(_asking_probe())

    @property
    def size(self) -> int:  # type: ignore[override]
        return math.prod(self._shape_for(_asking_probe()))

    def __len__(self) -> int:
        return len(np.broadcast_to(0, self._shape_for(_asking_probe())))

    def reshape(self, *shape: Any, **options: Any) -> ag.Tensor:
        if probe := _asking_probe():
            shape = (self._real_shape(probe, *shape),)
        return super().reshape(*shape, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in (np.shape, np.size, np.reshape) and (probe := _asking_probe()):
            if function is not np.reshape:
                return function(np.broadcast_to(0, self._shape_for(probe)), *args[1:], **kwargs)
            args = (self, self._real_shape(probe, *args[1:2]), *args[2:])
        return super().__array_function__(function, types, args, kwargs)

    def _real_shape(self, probe: Probe, *wanted: Any) -> Shape:
        claimed = self._shape_for(probe)
        shape = list(np.broadcast_to(0, claimed).reshape(*wanted).shape)  # which settles a -1
        if claimed != self._shape_for(None):
            axis = [length % probe.claimed for length in shape].index(0)
            shape[axis] = shape[axis] // probe.claimed * probe.rows
        return tuple(shape)


class _SparseInput(SparseRows):
    """Sparse rows as one dense column: their results have its shapes, and depend on its rows."""

    def __init__(self, column: ag.Tensor, shape: tuple[int, int]) -> None:
        self._column, self.shape = column, shape

    def __matmul__(self, matrix: Any) -> ag.Tensor:
        return self._column @ ag.astensor(matrix).sum(0, keepdims=True)

    def toarray(self) -> ag.Tensor:
        return self._column * np.ones(self.shape[1], self._column.dtype)
