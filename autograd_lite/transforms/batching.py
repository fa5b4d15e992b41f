"""Run a function on the first sample, and repeat each of its operations on the whole batch."""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import random
from ..core import Observer, Primitive, Tensor, astensor, observing, tree, wrap
from ..core.conversions import TEXT
from ..core.cotangents import cleared, unbroadcast
from ..core.dispatch import CONVERSION, INTO_AN_NDARRAY, UnsupportedError
from ..core.labels import refuse_totals
from ..core.modes import Mode, current_mode, enable_grad, in_mode, notify
from ..core.ownership import is_private, surrendering
from ..core.tensor import array_of
from ..core.views import base_of, drop_values
from ..ops.arguments import as_boundary, owned
from ..ops.families import COMPOSED, Batch
from ..ops.indexing import scatter_set, subscript
from .catching import note_refusal, recovers, without_catching
from .effects import uses_workers
from .trace import as_output

_MOST_AT_ONCE = 2**18  # elements of per-sample gradients that are only to be summed
_SELECT = "Write np.where(condition, a, b), which has the same shape for all."
_LOOK_UP = "Write ag.tensor(table)[t]."
_INSTEAD = {  # by a part of how a value was read; the last fits all
    **dict.fromkeys(("boolean index", "branch"), _SELECT),
    **dict.fromkeys(("an index", "a key"), _LOOK_UP),
    "t_eval": "Pass t_eval, and ask for no report.",
    "int()": "Write t.astype(int).",
    TEXT: "Return it, and print it outside.",
    INTO_AN_NDARRAY: "Start from np.zeros(shape, like=t).",
    "to an ndarray": "Write `import autograd_lite.numpy as np`.",
    **dict.fromkeys((CONVERSION, "()"), "Keep it a Tensor, and use NumPy's functions on it."),
    "": "Wrap that call in ag.primitive, which gets each sample as a plain array.",
}


class SamplesPart(BaseException):
    """The samples of the batchers in `args[0]` cannot go on together. Not for users to catch."""


class Batcher(Observer):
    """Keeps a twin, with the values of all the samples, for each array that varies among them."""

    has_samples = True

    def __init__(self, size: int) -> None:
        self.size = size
        self.twins: dict[int, tuple[Any, Tensor]] = {}
        self.made_here: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self.of_tensors: set[int] = set()  # the ids of the samples of the caller's own Tensors
        self.has_failed = False  # whether an operation has raised, maybe for some samples only
        self._grad_enabled = current_mode().grad_enabled

    def pair(self, sample: Tensor, twin: Tensor) -> None:
        # The array stands for the value, since it is what a graph saves for backward.
        key = id(sample._array)
        self.twins[key] = weakref.ref(sample._array, functools.partial(self.twins.pop, key)), twin

    def varies(self, value: Any) -> bool:
        return isinstance(value, Tensor) and id(value._array) in self.twins

    def twin(self, sample: Tensor) -> Tensor:
        twin = self.twins[id(sample._array)][1]
        is_detached = twin._node and not sample._node  # a detached sample shares the array
        return wrap(twin._array) if is_detached else twin

    def operation(
        self, primitive: Primitive, args: Sequence[Any], params: dict[str, Any], result: Any
    ) -> None:
        results = result if type(result) is tuple else (result,)
        for sample in results:
            self.created(sample)
        if not any(map(self.varies, args)):
            return
        batch = [Batch(self.twin(arg)) if self.varies(arg) else arg for arg in args]
        spare = _overwritable_twin(args[0], batch[0], result) if primitive is scatter_set else None
        with enable_grad(any(sample.requires_grad for sample in results)), surrendering(spare):
            rule = primitive.family.batch
            try:
                twins = rule and rule(primitive, batch, self.size, **params)
                if twins is None:
                    twins = _batch_without_rule(primitive, batch, params, self.size, result)
            except Exception:
                self.has_failed = True
                raise
            for sample, twin in zip(results, tree.flatten(twins)[0], strict=True):
                self.pair(sample, astensor(twin))
                notify("sampled", sample)

    def failed(self, primitive: Primitive, args: Sequence[Any]) -> None:
        self.has_failed |= any(map(self.varies, args))

    def created(self, tensor: Tensor) -> None:
        self.made_here[id(tensor)] = tensor

    copied = created

    def read(self, tensor: Tensor, how: str) -> None:
        if self.varies(tensor):
            instead = next(advice for words, advice in _INSTEAD.items() if words in how)
            if how.startswith(CONVERSION) and tensor.dtype.kind not in "fc":  # as in `array[t]`
                instead = _SELECT if tensor.dtype == bool else _LOOK_UP
            raise UnsupportedError(
                f"{how.partition(', ')[0]} needs one value, but inside vmap this tensor has one "
                f"for each sample. {instead}"
            )

    def assigning(self, tensor: Tensor) -> None:
        if id(base_of(tensor)) in self.of_tensors:
            _refuse_update("a mapped argument, which is only a copy,")

    def accessed(self, tensor: Tensor, what: str) -> None:
        if what == "get grad" or tensor is random.current_state():
            return
        if id(tensor) not in self.made_here:
            _refuse_update("a tensor from outside, or its .grad,")
        if self._grad_enabled and not current_mode().grad_enabled:
            self.assigning(tensor)  # an update under `no_grad` is meant to last, as `assign` is

    def plain(self, tensor: Tensor) -> Any:
        return tensor.copy() if self.varies(tensor) else None

    def close(self) -> None:
        """A varying tensor that was stored somewhere must not pass for the whole batch."""
        for tensor in list(self.made_here.values()):
            if self._varies_as_it_stands(tensor):
                tensor._view = None
                drop_values(tensor)
        self.twins.clear()

    def _varies_as_it_stands(self, tensor: Tensor) -> bool:
        """A view that is out of date has no array, nor has a sample of an inner vmap."""
        try:
            return id(object.__getattribute__(tensor, "_array")) in self.twins
        except AttributeError:
            return False


def _overwritable_twin(sample: Any, batch: Any, result: Tensor) -> Any:
    """If a write has overwritten the sample, its twin's array may be overwritten too."""
    if type(batch) is not Batch or not np.may_share_memory(result._array, array_of(sample)):
        return None
    return batch.values._array if is_private([batch.values._array], others=1) else None


def _refuse_update(what: str) -> None:
    message = (
        f"Inside vmap, {what} cannot be updated once for each sample. Return the new value "
        "instead, use ag.grad for backward(), and put a model with running statistics in eval mode."
    )
    note_refusal(message)
    raise RuntimeError(message)


def run_batched(
    function: Callable[..., Any], args: Sequence[Any], size: int, state: Sequence[int] = ()
) -> Any:
    """`function(*args)` for each sample of the `Batch` arguments, with the results stacked.

    `state` has the positions of the arguments that the caller holds as Tensors.
    """
    batcher, samples = Batcher(size), list(args)
    for position, arg in enumerate(args):
        if type(arg) is Batch:
            whole = astensor(arg.values)
            whole = whole.reshape(whole.shape)  # an update of the argument must not reach this
            # An empty batch has no first sample, but its sum has the right shape.
            first = subscript(whole, template=(0,)) if size else whole.sum(0).astype(whole.dtype)
            batcher.created(as_boundary(first))
            batcher.pair(first, owned(whole))
            samples[position] = first
    batcher.of_tensors = {id(samples[position]) for position in state}

    def stacked(result: Any) -> Any:
        if result is None:
            return None
        if batcher.varies(result):
            return batcher.twin(result)
        return np.broadcast_to(as_output(result), (size, *np.shape(result)))

    try:
        with observing(batcher):
            results, structure = tree.flatten(without_catching(function, *samples))
            refuse_totals(results)
            for result in results:
                array_of(result)  # a view that is out of date derives itself while we watch
        if size < 2 or not batcher.has_failed:  # else all have taken one sample's `except`
            return tree.unflatten(structure, map(stacked, results))
    except SamplesPart as parting:
        if size == 1 or batcher not in parting.args[0]:
            raise
    finally:
        batcher.close()
    half = size // 2  # the samples could not go on together, so run each half
    first = run_batched(function, _rows(args, slice(half)), half, state)
    second = run_batched(function, _rows(args, slice(half, None)), size - half, state)
    leaves, structure = tree.flatten(first)
    pairs = zip(leaves, tree.flatten_like(second, structure, "A sample's result"), strict=True)
    return tree.unflatten(structure, [None if x[0] is None else np.concatenate(x) for x in pairs])


def run_drawing(
    function: Callable[..., Any],
    args: Sequence[Any],
    size: int,
    state: Sequence[int] = (),
    singly: bool = False,
) -> Any:
    """As `run_batched`, and `ag.random` gives each sample numbers of its own.

    If the samples run `singly`, each is its whole batch, so operations that go unseen do no harm.
    """

    def numbered(number: Any, *samples: Any) -> Any:
        batcher: Any = current_mode().observers[-1]
        if singly and batcher.size > 1:
            raise SamplesPart([batcher])
        with random._for_sample(number, size):
            return function(*samples)

    numbers = Batch(np.arange(size, dtype=np.uint64)[:, None])
    return run_batched(numbered, [numbers, *args], size, [position + 1 for position in state])


def _rows(args: Sequence[Any], rows: slice) -> list[Any]:
    return [Batch(arg.values[rows]) if type(arg) is Batch else arg for arg in args]


def _batch_without_rule(
    primitive: Primitive, args: Sequence[Any], params: dict[str, Any], size: int, sample: Any
) -> Any:
    """Batch a primitive that has no rule for it, by batching its forward and its rules."""
    varying = [type(arg) is Batch for arg in args]
    forward_one = functools.partial(primitive.forward, **params)
    if primitive.family is COMPOSED:
        return run_batched(forward_one, args, size)
    several = type(sample) is tuple
    looks_inside = primitive.composite and not uses_workers([primitive.forward])
    kinds = [(y.shape, y.dtype) for y in (sample if several else [sample])]

    def as_batches(inputs: Sequence[Any]) -> list[Any]:
        return [Batch(x) if varies else x for x, varies in zip(inputs, varying, strict=True)]

    @recovers
    def forward(*inputs: Any) -> Any:
        if any(isinstance(x, Tensor) for x in inputs):  # jit or an outer vmap is looking inside
            if not looks_inside:
                raise TypeError(f"{primitive.name} needs plain arrays.")
            return run_drawing(forward_one, as_batches(inputs), size)
        if looks_inside and not several:
            try:
                with in_mode(Mode(False, ())):
                    batch = run_drawing(forward_one, as_batches(inputs), size)
                return batch._array.astype(kinds[0][1])
            except Exception:  # it needs plain arrays; a real error will come again below
                pass
        results = [np.empty((size, *shape), dtype) for shape, dtype in kinds]
        for row in range(size):
            values = forward_one(
                *[x.values[row, ...] if type(x) is Batch else x for x in as_batches(inputs)]
            )
            for result, value in zip(results, values if several else [values], strict=True):
                if np.shape(value) != result.shape[1:]:
                    raise ValueError(f"Under vmap, {primitive.name} gave results of two shapes.")
                result[row] = value
        return tuple(results) if several else results[0]

    def joint(g: Any, result: Any, inputs: Any, wanted: list[bool]) -> Any:
        operands, structure = tree.flatten((g, result))

        def pull_back(*samples: Any) -> Any:
            own = samples[len(operands) :]
            cotangent, y = tree.unflatten(structure, samples)
            shares = primitive.pull_back(cotangent, y, own, wanted, params)
            pairs = zip(map(cleared, shares), own, strict=True)
            return [None if share is None else unbroadcast(share, x.shape) for share, x in pairs]

        def pull_rows(batch: list[Any], rows: int) -> list[Any]:
            """An input that the samples have in common gets their sum, a few samples at a time."""
            if rows == 1 or rows * common_size <= _MOST_AT_ONCE:
                pairs = zip(run_batched(pull_back, batch, rows), varying, strict=True)
                return [x if varies or x is None else x.sum(0) for x, varies in pairs]
            half = rows // 2
            first = pull_rows(_rows(batch, slice(half)), half)
            second = pull_rows(_rows(batch, slice(half, None)), rows - half)
            return [
                None if a is None else np.concatenate([a, b]) if varies else a + b
                for a, b, varies in zip(first, second, varying, strict=True)
            ]

        common_size = sum(x.size for i, x in enumerate(inputs) if wanted[i] and not varying[i])
        shares = pull_rows(
            [x if x is None else Batch(x) for x in operands] + as_batches(inputs), size
        )
        return shares if isinstance(operands[-1], Tensor) else list(map(array_of, shares))

    batched = Primitive(primitive.name, forward, joint=joint, composite=True)
    return batched(*[arg.values if type(arg) is Batch else arg for arg in args])
