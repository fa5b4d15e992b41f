"""What all the derivatives share: run a function once, and pull cotangents back through it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core import Node, Tensor, as_operand, astensor, backpropagate, to_plain, tree, wrap
from ..core.graph import leads_to_leaf
from ..core.modes import current_mode, enable_grad
from .ownership import take

NUMBERS = (Tensor, np.ndarray, np.generic, float, int)


def is_plain(value: Any) -> bool:
    # While jit records, a plain array is an instance of both classes.
    return not isinstance(value, Tensor) or isinstance(value, np.ndarray)


class Trace:
    """The graph of `function(*arguments)`, from the leaves of the arguments to those of the result.

    Each input gets a node of its own. That keeps nested derivatives apart, even when both are
    with respect to the same tensor, and keeps backward out of any graph that was there before.
    """

    def __init__(
        self, function: Callable[..., Any], arguments: Sequence[Any], has_aux: bool = False
    ) -> None:
        leaves, self.input_structure = tree.flatten(tuple(arguments))
        self.plain = all(map(is_plain, leaves))
        self.start = Node().time
        grad_enabled = current_mode().grad_enabled
        self.inputs = [_variable(leaf) for leaf in leaves]
        self.targets: list[Any] = [variable._node for variable in self.inputs]
        try:
            with enable_grad():
                result = function(*tree.unflatten(self.input_structure, self.inputs))
                self.aux = None
                if has_aux:
                    result, self.aux = _pair(result)
                outputs, self.output_structure = tree.flatten(result)
                self.outputs = [as_output(leaf) for leaf in outputs]
        finally:
            for target in self.targets:
                if target.primitive is None:
                    target.free()  # whatever depends on it alone is a constant from here on
        # Whether an outer derivative may want to differentiate this one.
        results = self.outputs + tree.flatten(self.aux)[0] if has_aux else self.outputs
        self.nested = grad_enabled and _depends_on_outside(results, self.start)

    def pull(self, cotangents: Sequence[Any], last: bool = False) -> list[Any]:
        """The cotangent of each input, from that of each output. None stands for zeros."""
        grad_enabled, observers = current_mode()
        seeds = []
        build = self.nested
        for output, cotangent in zip(self.outputs, cotangents, strict=True):
            if output._node is not None and cotangent is not None:
                seeds.append((output._node, cotangent))
                build = build or getattr(cotangent, "requires_grad", False)
        build = build and grad_enabled
        if build or observers:
            as_tensor: Any = wrap if self.nested else lambda values, node: wrap(values)
        else:
            as_tensor = None
            seeds = [(node, x._data if isinstance(x, Tensor) else x) for node, x in seeds]
        with enable_grad(build):
            found = backpropagate(
                seeds, set(self.targets), retain_graph=self.nested or not last, wrap=as_tensor
            )
        return [
            found[target] if target in found else np.zeros(variable.shape, variable.dtype)
            for target, variable in zip(self.targets, self.inputs, strict=True)
        ]

    def deliver(self, values: list[Any], plain: bool = True) -> list[Any]:
        return deliver(values, plain and self.plain, self.start)


def _depends_on_outside(values: Sequence[Any], start: int) -> bool:
    nodes = [x._node for x in values if isinstance(x, Tensor) and x._node is not None]
    return leads_to_leaf(nodes, start)


def deliver(values: list[Any], plain: bool, start: int) -> list[Any]:
    """Empty `values` into what the caller gets: arrays of its own, or else Tensors."""
    in_graph = current_mode().grad_enabled and _depends_on_outside(values, start)
    plain = plain and not in_graph
    delivered = []
    while values:
        value = take(values)
        if isinstance(value, Tensor):
            if value._node is not None and not in_graph:
                value = value.detach()
            # Never the same object twice, for `+=` on one result must not change another.
            value = to_plain(value) if plain else Tensor(value)
        elif plain and type(value) is np.ndarray and not value.ndim:
            value = value[()]
        elif not plain and isinstance(value, np.ndarray | np.generic):
            value = Tensor(value)
        delivered.append(value)
    return delivered[::-1]


def _variable(value: Any) -> Tensor:
    """`value` as a float Tensor with a new node."""
    if type(value) is np.ndarray and value.dtype in (np.float64, np.float32):
        variable = Tensor(value) if current_mode().observers else wrap(value.copy())
    else:
        try:
            variable = astensor(value)
        except TypeError as error:
            raise TypeError(
                f"Cannot differentiate with respect to a {type(value).__name__}. {error} Choose "
                "the arguments with argnums; for a model's parameters, see nn.call."
            ) from None
        variable = variable.reshape(variable.shape)
        if variable.dtype.kind != "f":
            variable = variable.astype(np.float64)
    if variable._node is None:
        variable._node = Node()
    return variable


def _pair(result: Any) -> Sequence[Any]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError(
            f"With has_aux=True the function must return (value, aux), not {type(result).__name__}."
        )
    return result


def as_output(value: Any) -> Tensor:
    if not isinstance(value, NUMBERS):
        raise TypeError(
            f"The function must return arrays or numbers, but returned {type(value).__name__}."
        )
    return astensor(value)


def matching(given: Any, structure: tree.Structure, like: Sequence[Tensor], what: str) -> list[Any]:
    """The leaves of `given`, which must have this structure and the shapes of `like`."""
    leaves = tree.flatten_like(given, structure, what)
    for position, reference in enumerate(like):
        leaf = as_operand(leaves[position])
        if leaf.shape != reference.shape:
            raise ValueError(f"{what} has shape {leaf.shape}, but must have {reference.shape}.")
        wanted = reference.dtype if reference.dtype.kind == "f" else leaf.dtype
        leaves[position] = leaf if leaf.dtype == wanted else leaf.astype(wanted)
    return leaves
