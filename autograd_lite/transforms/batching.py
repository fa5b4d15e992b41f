"""Run a function on the first sample, and repeat each of its operations on the whole batch."""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core import Observer, Primitive, Tensor, astensor, observing, tree, wrap
from ..core.cotangents import cleared, unbroadcast
from ..core.modes import Mode, enable_grad, switched
from .batching_rules import Batch, by_family
from .trace import as_output

_MOST_AT_ONCE = 2**18  # elements of per-sample gradients that are only to be summed


class Batcher(Observer):
    """Keeps a twin, with the values of all the samples, for each array that varies among them."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.twins: dict[int, tuple[Any, Tensor]] = {}
        self._made_here: set[int] = set()
        self._changed: dict[int, tuple[Any, ...]] = {}

    def pair(self, sample: Tensor, twin: Tensor) -> None:
        # The array stands for the value, since it is what a graph saves for backward.
        key = id(sample._data)
        self.twins[key] = weakref.ref(sample._data, functools.partial(self.twins.pop, key)), twin

    def varies(self, value: Any) -> bool:
        return isinstance(value, Tensor) and id(value._data) in self.twins

    def twin(self, sample: Tensor) -> Tensor:
        twin = self.twins[id(sample._data)][1]
        return twin if sample._node or not twin._node else wrap(twin._data)

    def operation(
        self, primitive: Any, args: Sequence[Any], params: dict[str, Any], result: Any
    ) -> None:
        self._made_here.add(id(result))
        if any(map(self.varies, args)) or (primitive.name == "random" and not primitive.joint):
            args = [Batch(self.twin(arg)) if self.varies(arg) else arg for arg in args]
            with enable_grad(result.requires_grad):
                twin = by_family(primitive, args, params, self.size, result.shape)
                if twin is None:
                    twin = _in_general(primitive, args, params, self.size, result)
                self.pair(result, astensor(twin))

    def created(self, tensor: Any) -> None:
        self._made_here.add(id(tensor))

    def read(self, tensor: Any, how: str) -> None:
        if self.varies(tensor):
            raise TypeError(
                f"{how} needs one value, but inside vmap this tensor has one for each sample. "
                "Use np.where for a branch, ag.tensor(table)[index] for a lookup, and "
                "ag.primitive for code that needs plain arrays."
            )

    def accessed(self, tensor: Any, what: str) -> None:
        if what != "get grad" and id(tensor) not in self._made_here:
            self._changed.setdefault(id(tensor), (tensor, tensor._data, tensor._node, tensor._grad))

    def plain(self, tensor: Any) -> Any:
        return tensor.copy() if self.varies(tensor) else None

    def undo_varying_updates(self) -> bool:
        """Whether state from outside was given a value for each sample, which is then undone."""
        tensors = [saved[0] for saved in self._changed.values()]
        if not any(self.varies(tensor) or self.varies(tensor._grad) for tensor in tensors):
            return False
        for tensor, *state in self._changed.values():
            tensor._data, tensor._node, tensor._grad = state
        return True


def run_batched(function: Callable[..., Any], args: Sequence[Any], size: int) -> Any:
    """`function(*args)` for each sample of the `Batch` arguments, with the results stacked."""
    batcher, samples = Batcher(size), list(args)
    for position, arg in enumerate(args):
        if type(arg) is Batch:
            whole = astensor(arg.values)
            samples[position] = whole[0] if size else whole.sum(0).astype(whole.dtype)
            batcher.created(samples[position])
            batcher.pair(samples[position], whole)

    def stacked(result: Any) -> Any:
        if result is None:
            return None
        if batcher.varies(result):
            return batcher.twin(result)
        return np.broadcast_to(as_output(result), (size, *np.shape(result)))

    try:
        with observing(batcher):
            results = function(*samples)
        results = tree.map_leaves(stacked, results)
    finally:
        leaked = batcher.undo_varying_updates()
        batcher.twins.clear()
    if leaked:
        raise RuntimeError(
            "Inside vmap, a tensor from outside (or its .grad) was given a value that differs "
            "between samples. Return the value instead, use ag.grad for backward(), and put a "
            "model with running statistics in eval mode."
        )
    return results


def _samples(args: Sequence[Any], rows: slice) -> list[Any]:
    return [Batch(arg.values[rows]) if type(arg) is Batch else arg for arg in args]


def _in_general(
    primitive: Primitive, args: Sequence[Any], params: dict[str, Any], size: int, sample: Tensor
) -> Any:
    """Batch a primitive of no known family, by batching its forward and its rules."""
    varying = [type(arg) is Batch for arg in args]
    shape, dtype = (size, *sample.shape), sample.dtype
    alone = functools.partial(primitive.forward, **params)
    if primitive.expands:
        return run_batched(alone, args, size)

    def marked(inputs: Sequence[Any]) -> list[Any]:
        return [Batch(x) if varies else x for x, varies in zip(inputs, varying, strict=True)]

    def forward(*inputs: Any) -> Any:
        if any(isinstance(x, Tensor) for x in inputs):  # jit or an outer vmap is looking inside
            if not primitive.composite:
                raise TypeError(f"{primitive.name} needs plain arrays.")
            return run_batched(alone, marked(inputs), size)
        if primitive.composite:
            try:
                with switched(Mode(False, ())):
                    return run_batched(alone, marked(inputs), size)._data.astype(dtype)
            except Exception:  # it needs plain arrays; a real error will come again below
                pass
        results = np.empty(shape, dtype)
        for row in range(size):
            rows = [x.values[row, ...] if type(x) is Batch else x for x in marked(inputs)]
            results[row] = alone(*rows)
        return results

    def joint(g: Any, result: Any, inputs: Any, wanted: list[bool]) -> Any:
        def pull_back(g: Any, result: Any, *inputs: Any) -> Any:
            shares = primitive.pull_back(g, result, inputs, wanted, params)
            shares = [cleared(share) for share in shares]
            pairs = zip(shares, inputs, strict=True)
            return [None if share is None else unbroadcast(share, x.shape) for share, x in pairs]

        def over(operands: list[Any], rows: int) -> list[Any]:
            """An input that the samples have in common gets their sum, a few samples at a time."""
            if rows == 1 or rows * common <= _MOST_AT_ONCE:
                pairs = zip(run_batched(pull_back, operands, rows), varying, strict=True)
                return [x if varies or x is None else x.sum(0) for x, varies in pairs]
            half = rows // 2
            first = over(_samples(operands, slice(half)), half)
            second = over(_samples(operands, slice(half, None)), rows - half)
            return [
                None if a is None else np.concatenate([a, b]) if varies else a + b
                for a, b, varies in zip(first, second, varying, strict=True)
            ]

        common = sum(x.size for i, x in enumerate(inputs) if wanted[i] and not varying[i])
        shares = over([Batch(g), Batch(result), *marked(inputs)], size)
        if isinstance(result, Tensor):
            return shares
        return [None if share is None else share._data for share in shares]

    batched = Primitive(primitive.name, forward, joint=joint, composite=True)
    return batched(*[arg.values if type(arg) is Batch else arg for arg in args])
