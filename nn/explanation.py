"""One forward and backward pass, laid out layer by layer."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import autograd_lite as ag

from .data import Floats
from .layers import Linear
from .marks import marked, state_of
from .module import Module, Parameter
from .objective import Loss, batch_loss
from .samples import Samples, floats_for, for_model, map_arrays, run
from .sparse import SparseRows
from .state import Array, State, values_of
from .substitution import replica_of

_SHOWN_IN_FULL = 24  # values; a larger array is summarised


@dataclass(repr=False)
class Layer:
    """What one layer computed. Rows are samples, and J is the loss.

    z is the layer's output, and a is what the next layer received (or the model's output).
    `grad_a` is ∂J/∂a and `delta` is ∂J/∂z. `gradients` has None for a frozen parameter.
    """

    name: str
    title: str
    z: Array
    a: Array
    grad_a: Array
    delta: Array
    parameters: State
    gradients: dict[str, Array | None]

    @property
    def dead(self) -> list[int]:
        """The units whose activation is 0, and passes no gradient, on every sample."""
        if self.a.shape != self.z.shape:
            return []
        return _units(
            (_per_unit(self.a) == 0) & (_per_unit(self.delta) == 0) & (_per_unit(self.z) > 0)
        )

    @property
    def saturated(self) -> list[int]:
        """The other units whose activation passes less than 1% of the gradient that reaches it."""
        if self.a.shape != self.z.shape:
            return []
        flat = _per_unit(self.delta) < 0.01 * _per_unit(self.grad_a)
        return _units(flat & (_per_unit(self.a) > 0))

    def __repr__(self) -> str:
        arrays = {"z": self.z, "a": self.a, "∂J/∂a": self.grad_a, "δ": self.delta}
        rows = [*arrays.items(), *_with_gradients(self.parameters, self.gradients)]
        counts = {"dead": len(self.dead), "saturated": len(self.saturated)}
        notes = [f", {n} of {self.z.shape[-1]} units {what}" for what, n in counts.items() if n]
        return _table(f"{self.name}: {self.title}".removeprefix(": ") + "".join(notes), rows)


@dataclass(repr=False)
class Explanation:
    """The loss, each layer in the order that it ran, and ∂J/∂x as `grad_x`, in the form of x,
    with None for indices and sparse rows.

    `parameters` and `gradients` cover the whole model. Print it for a table.
    """

    loss: float
    layers: list[Layer]
    grad_x: Any
    parameters: State
    gradients: dict[str, Array | None]

    def __repr__(self) -> str:
        shown = {f"{x.name}.{name}".removeprefix(".") for x in self.layers for name in x.parameters}
        others = {name: value for name, value in self.parameters.items() if name not in shown}
        parts = [f"loss {self.loss:.6g}"]
        slopes, structure = ag.tree.flatten(self.grad_x)
        paths = zip(ag.tree.paths(structure), slopes, strict=True)
        if rows := [(f"∂J/∂x{path}", slope) for path, slope in paths if slope is not None]:
            parts.append(_table("input", rows))
        parts += map(repr, self.layers)
        if others:
            parts.append(_table("other parameters", list(_with_gradients(others, self.gradients))))
        return "\n".join(parts)


def explain(model: Module, loss: Loss, x: Any, y: Any) -> Explanation:
    """Run `loss(model(x), y)` forward and backward, and report on each layer with parameters.

    The model runs in its present mode. Its tensors, their `.grad` and `ag.random` stay as they are.

    >>> report = nn.explain(nn.MLP([2, 3, 1]), nn.losses.squared_error, [[0.0, 1.0]], [[1.0]])
    >>> [layer.delta.shape for layer in report.layers]
    [(1, 3), (1, 1)]
    """
    samples = Samples(x, "x", floats_for(model))
    target = np.asarray(y) if np.isscalar(y) else Samples(y, "y", Floats()).read(slice(None))

    def leaf(source: Any) -> Any:
        rows = source.read(slice(None))
        return rows if isinstance(rows, SparseRows) else ag.tensor(rows, rows.dtype.kind == "f")

    def given(source: Any) -> Any:
        """A copy where it is differentiated, since `forward` may write to its input."""
        start = starts[source]
        return start.copy() if getattr(start, "requires_grad", False) else start

    starts = {source: leaf(source) for source in samples.sources}
    calls: list[tuple[str, Module, Any, ag.Tensor]] = []

    def watched(name: str, module: Any, forward: Any, *inputs: Any, **options: Any) -> Any:
        received = inputs[0] if inputs else None
        for source, start in starts.items() if isinstance(module, Linear) else ():
            if received is start and isinstance(start, ag.Tensor) and start.dtype.kind != "f":
                # Whole numbers that reach a Linear are no indices, and so have a gradient.
                received = starts[source] = ag.tensor(start, True, module.weight.dtype)
        if isinstance(received, ag.Tensor | np.ndarray):
            received = _tracked(received)
            inputs = (received, *inputs[1:])
        output = forward(*inputs, **options)
        if isinstance(output, ag.Tensor):
            output = _tracked(output)
            calls.append((name, module, received, output))
            output = output.copy()  # so that `+=` on it leaves z as it was
        return output

    # The parameters stay the model's own, since the loss may name them for a penalty.
    trained = set(map(id, model.parameters()))
    state = {id(t): ag.tensor(t) for _, t in model.named_tensors() if id(t) not in trained}
    go_back, before = marked(state_of(model) + state_of(loss)), ag.Snapshot()
    try:
        model.zero_grad()
        with ag.enable_grad():
            with replica_of(model, state) as replica:
                for name, module in replica.named_modules():
                    inner = module.modules()[1:]
                    if module.parameters() and not any(part.parameters() for part in inner):
                        vars(module)["forward"] = partial(watched, name, module, module.forward)
                output = run(replica, for_model(model, map_arrays(given, samples.tree)))
            output = _tracked(output) if isinstance(output, ag.Tensor) else output
            value = batch_loss(loss)(output, target)
            for tensor in value.leaves():  # the loss may have parameters of its own
                if isinstance(tensor, Parameter):
                    before.add(tensor)
            value.backward()
        following = [*[call[2] for call in calls[1:]], output]
        reports = [
            _layer(name, module, z, a if isinstance(a, ag.Tensor) else z)
            for (name, module, _, z), a in zip(calls, following, strict=False)
        ]
        grad_x = map_arrays(lambda source: _gradient(starts[source]), samples.tree)
        return Explanation(value.item(), reports, grad_x, *_values_and_gradients(model))
    finally:
        before.restore()
        go_back()


def _tracked(value: Any) -> ag.Tensor:
    """The same values, as a tensor whose `.grad` backward will fill."""
    tensor = ag.astensor(value)
    if tensor.dtype.kind == "f":
        tensor = tensor if tensor.requires_grad else ag.tensor(tensor, requires_grad=True)
        tensor.retain_grad()
    return tensor


def _gradient(tensor: Any) -> Array | None:
    return None if isinstance(tensor, SparseRows) or tensor.grad is None else tensor.grad.numpy()


def _values_and_gradients(module: Module) -> tuple[State, dict[str, Array | None]]:
    parameters = dict(module.named_parameters())
    return values_of(parameters), {name: _gradient(p) for name, p in parameters.items()}


def _layer(name: str, module: Module, z: ag.Tensor, a: ag.Tensor) -> Layer:
    grad_a, delta = (
        np.zeros(t.shape, t.dtype) if t.grad is None else t.grad.numpy() for t in (a, z)
    )
    title = f"{type(module).__name__}({module._describe()})"
    return Layer(name, title, z.numpy(), a.numpy(), grad_a, delta, *_values_and_gradients(module))


def _per_unit(values: Array) -> Any:
    return np.abs(values).sum(tuple(range(values.ndim - 1)))


def _units(mask: Any) -> list[int]:
    return [int(unit) for unit in np.flatnonzero(mask)]


def _with_gradients(values: State, gradients: Any) -> Iterator[tuple[str, Array | None]]:
    for name, value in values.items():
        yield from ((name, value), (f"∂J/∂{name}", gradients[name]))


def _table(heading: str, rows: list[tuple[str, Any]]) -> str:
    width = max(len(label) for label, _ in rows) + 4
    cells = [textwrap.indent(_cell(array), " " * width)[width:] for _, array in rows]
    lines = [f"  {label}".ljust(width) + cell for (label, _), cell in zip(rows, cells, strict=True)]
    return "\n".join([heading, *lines])


def _cell(array: Array | None) -> str:
    if array is None:
        return "none"
    if array.size <= _SHOWN_IN_FULL:
        return np.array2string(array, formatter={"float_kind": "{:11.4g}".format})
    array = array.astype(np.float64)
    with np.errstate(all="ignore"):
        numbers = {"mean": array.mean(), "std": array.std(), "norm": np.linalg.norm(array)}
    return f"{array.shape!s:<14}" + "".join(f"{k} {v:<12.4g}" for k, v in numbers.items()).rstrip()
