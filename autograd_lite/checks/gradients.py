"""Check a function's derivatives against finite differences, and find what is to blame."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..core import Tensor, as_operand, astensor, observing, topological_order, tree
from ..core.operands import Array
from ..core.tensor import array_of
from ..ops.complex_numbers import from_parts, is_complex
from ..ops.lengths import KinkError
from ..transforms.trace import NUMBERS, Trace, is_mutable
from .differences import Mismatch, Probe, narrow
from .sandbox import Operation, Sandbox, wide

Function = Callable[..., Any]
SMALL = 200  # elements: larger inputs are checked along random directions
DIRECTIONS = 3


class GradientError(AssertionError):
    """A derivative disagrees with finite differences. `.kink` tells a kink from a fault.

    >>> ag.gradcheck(lambda x: x * x.item(), 2.0)  # doctest: +IGNORE_EXCEPTION_DETAIL
    Traceback (most recent call last):
    GradientError: ... a value leaves the graph, by .item().
    """

    def __init__(self, message: str, kink: bool = False) -> None:
        super().__init__(message)
        self.kink = kink


def gradcheck(function: Function, *args: Any, order: int = 1, parameters: Any = ()) -> bool:
    """Raise GradientError unless the derivatives of `function(*args)` up to `order` are right.

    Checks each float in `args`, and `parameters`: Tensors, or a dict of them, that the function
    reaches by itself. Integers pass through. It all runs in float64 with the same random draws,
    and every tensor is left as it was. The value must also equal that on plain arrays.

    >>> ag.gradcheck(lambda x, y: -ag.log_softmax(x)[y], np.array([0.2, 1.5]), 1, order=2)
    True
    """
    if order < 1:
        raise ValueError(f"order must be at least 1, not {order}.")
    leaves, structure = tree.flatten([_float_list_as_array(arg) for arg in args])
    labels = ["argument " + path[1:].replace("]", "", 1) for path in tree.paths(structure)]
    checked = [i for i, leaf in enumerate(leaves) if _is_float(leaf)]
    tensors = _named(parameters)
    names = [labels[i] for i in checked] + list(tensors)
    if not names:
        raise ValueError("gradcheck has nothing to check: pass float arguments or parameters=.")
    values = [leaves[i] for i in checked] + list(tensors.values())
    points = [np.array(x, wide(x.dtype)) for x in map(array_of, map(as_operand, values))]
    sandbox = Sandbox()

    def arguments(variables: Sequence[Any]) -> Any:
        merged = [x.copy("K") if isinstance(x, np.ndarray | Tensor) else x for x in leaves]
        for position, variable in zip(checked, variables, strict=False):
            is_scalar = not variable.ndim and not is_mutable(leaves[position])
            merged[position] = variable[()] if is_scalar else variable.copy("K")
        return tree.unflatten(structure, merged)

    def pure(*variables: Any) -> Any:
        try:
            for tensor, variable in zip(tensors.values(), variables[len(checked) :], strict=True):
                sandbox.substitute(tensor, astensor(variable))
            with observing(sandbox):
                result = function(*arguments(variables))
                return tree.map_leaves(lambda y: y.copy() if isinstance(y, Tensor) else y, result)
        finally:
            sandbox.restore()

    with np.errstate(all="ignore"):
        function_of_reals, points = _on_reals(pure, points)
        first = Probe(function_of_reals, points)
        _require_checkable(first)
        _require_numpys_values(function_of_reals, first, sandbox)
        for level in range(1, order + 1):
            probe = (
                first if level == 1 else Probe(_derivative(function_of_reals, level - 1), points)
            )
            try:
                failure = _worst(probe)
            except KinkError as error:
                raise GradientError(str(error), kink=True) from None
            if failure is not None:
                text, mismatch = _locate(probe, *failure, names, level)
                cause, kink = _explain(first, level, mismatch, sandbox)
                raise GradientError(f"{text} {cause}", kink)
    return True


def _on_reals(function: Function, points: list[Array]) -> tuple[Function, list[Array]]:
    """Each complex argument and result gets a last axis, for its real and imaginary parts."""

    def apart(z: Any) -> Any:
        return np.stack([z.real, z.imag], -1) if is_complex(z) else z

    def on_parts(*variables: Any) -> Any:
        pairs = zip(variables, points, strict=True)
        joined = [from_parts(x[..., 0], x[..., 1]) if is_complex(z) else x for x, z in pairs]
        return tree.map_leaves(apart, function(*joined))

    return on_parts, list(map(apart, points))


def _float_list_as_array(arg: Any) -> Any:
    kinds = {type(leaf) for leaf in tree.flatten(arg)[0]} if type(arg) is list else set()
    return np.array(arg) if float in kinds and kinds <= {float, int} else arg


def _is_float(leaf: Any) -> bool:
    numeric = isinstance(leaf, NUMBERS) or hasattr(leaf, "__array__")
    return numeric and as_operand(leaf).dtype.kind in "fc"


def _named(parameters: Any) -> dict[str, Tensor]:
    if isinstance(parameters, Tensor):
        parameters = [parameters]
    named: dict[int, tuple[str, Tensor]] = {}
    for number, item in enumerate(
        parameters.items() if isinstance(parameters, Mapping) else parameters
    ):
        name, tensor = item if isinstance(item, tuple) else (number, item)
        if not isinstance(tensor, Tensor) or tensor.dtype.kind not in "fc":
            raise TypeError(f"parameters= takes float Tensors, but number {number} is {tensor!r}.")
        named.setdefault(id(tensor), (f"parameter {name}", tensor))
    return dict(named.values())


def _require_checkable(probe: Probe) -> None:
    if probe.value.size and not probe.weights.any():
        raise GradientError(f"The function gives {probe.value[0]} here. Try ag.detect_anomaly().")
    if not np.allclose(probe.moved(0, 0.0), probe.value, rtol=1e-12, atol=0, equal_nan=True):
        raise GradientError(
            "The function gives another result on each call, so it has no finite differences. "
            "Draw with ag.random, which gradcheck holds fixed, or draw outside the function."
        )


def _require_numpys_values(function: Function, probe: Probe, sandbox: Sandbox) -> None:
    """The same code on plain arrays is the judge, wherever it runs on them."""
    try:
        results = tree.flatten(function(*probe.points))[0]
        expected = np.concatenate([np.zeros(0), *[np.ravel(array_of(y)) for y in results]])
    except Exception:  # it needs Tensors
        return
    # A plain array that is cast to float32 stays so, while the check keeps Tensors in float64.
    rounding = 1e-3 if sandbox.widened else 1e-8
    scale = np.abs(expected).max(initial=0, where=np.isfinite(expected))
    if expected.shape != probe.value.shape:
        difference = f"{probe.value.size} elements on Tensors, but {expected.size}"
    elif (close := np.isclose(probe.value, expected, 0, rounding * scale + 1e-12, True)).all():
        return
    else:
        first = np.argmin(close)
        difference = f"{probe.value[first]:.8g} on Tensors, but {expected[first]:.8g}"
    raise GradientError(
        f"The function gives {difference} on plain arrays, so the gradient is that of another "
        "function. Look for a test of an argument's type, or an operand with rules of its own."
    )


def _derivative(function: Function, order: int) -> Function:
    """The gradient of a fixed random sum of the results, `order` times over."""

    def gradient(*variables: Tensor) -> Any:
        trace = Trace(lambda variables: function(*variables), variables)
        random = np.random.default_rng(order)
        seeds = [random.uniform(0.5, 1.5, y.shape) if y.size > 1 else 1 for y in trace.outputs]
        pairs = zip(seeds, trace.outputs, strict=True)
        return trace.pull([np.full(y.shape, seed, y.dtype) for seed, y in pairs])

    return _derivative(gradient, order - 1) if order else function


def _directions(point: Array, small: int) -> Iterator[Array]:
    if point.size <= small:
        yield from np.eye(point.size).reshape(point.size, *point.shape)
    else:
        yield from np.random.default_rng(0).normal(size=(DIRECTIONS, *point.shape))


def _worst(probe: Probe, small: int = SMALL) -> tuple[int, Array, Mismatch] | None:
    """The first failure that is no kink, or else the first kink."""
    kink = None
    for position, gradient in enumerate(probe.gradients(probe.weights)):
        for direction in _directions(probe.points[position], small):
            direction = np.asarray(direction)
            mismatch = probe.compare(position, direction, probe.weights, gradient)
            if mismatch is not None and not mismatch.kink:
                return position, direction, mismatch
            if mismatch is not None:
                kink = kink or (position, direction, mismatch)
    return kink


def _locate(
    probe: Probe, position: int, direction: Array, found: Mismatch, names: list[str], level: int
) -> tuple[str, Mismatch]:
    """Narrow a failure down to one element of the input and one of the result."""
    gradient = probe.gradients(probe.weights)[position]

    def weighted(weights: Array) -> Mismatch | None:
        return probe.compare(position, direction, weights, probe.gradients(weights)[position])

    direction = narrow(direction, lambda d: probe.compare(position, d, probe.weights, gradient))
    weights = narrow(probe.weights, weighted)
    found = weighted(weights) or found
    index = tuple(map(int, np.unravel_index(np.argmax(direction != 0), direction.shape)))
    place = names[position] + (f", element {list(index)}" if index else "")
    if np.count_nonzero(direction) > 1:
        place += " (moved together with others)"
    of = f" of result element {np.argmax(weights != 0)}" if weights.size > 1 else ""
    what = f"derivative{of}" if level == 1 else f"derivative of order {level}"
    return (
        f"At {place} = {probe.points[position][index]:.8g}, the {what} is {found.analytic:.8g} "
        f"by backpropagation, but {found.numeric:.8g} by finite differences."
    ), found


def _alone(operation: Operation, *variables: Tensor) -> Any:
    inputs = list(operation.inputs)
    for position, variable in zip(operation.positions, variables, strict=True):
        inputs[position] = variable
    return operation.primitive(*inputs, **operation.params)


def _explain(probe: Probe, level: int, found: Mismatch, sandbox: Sandbox) -> tuple[str, bool]:
    """Check each operation by itself, at the values that it met."""
    kinked, sandbox.operations = None, []
    again = Probe(probe.function, probe.points)
    operations, sandbox.operations = sandbox.operations, None
    used = set(topological_order([y._node for y in again.trace.outputs if y._node is not None]))
    for operation in filter(lambda operation: not used.isdisjoint(operation.nodes), operations):
        name, positions = operation.primitive.name, operation.positions
        points = [x.astype(wide(x.dtype)) for x in map(operation.inputs.__getitem__, positions)]
        alone, points = _on_reals(functools.partial(_alone, operation), points)
        failure = _worst(Probe(_derivative(alone, level - 1), points), 8)
        if failure is not None and not failure[2].kink:
            position = positions[failure[0]]
            return f"The rule of {name} for its input {position} is wrong here.", False
        if failure is not None:
            kinked = kinked or f" of {name}"
    if found.kink or kinked:
        return (
            f"This point is a kink{kinked or ''}, where no derivative exists: the slope is "
            f"{found.left:.6g} on the left and {found.right:.6g} on the right. Move the point."
        ), True
    suspect = sandbox.exit or ".detach(), .item(), .numpy() or no_grad()"
    return f"Each rule is right by itself, so a value leaves the graph, by {suspect}.", False
