"""What all the derivatives share: run a function once, and pull cotangents back through it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core import (
    Node,
    Tensor,
    UnsupportedError,
    as_operand,
    astensor,
    backpropagate,
    to_plain,
    tree,
    wrap,
)
from ..core.conversions import latest_cut
from ..core.cotangents import cleared, conjugated
from ..core.graph import Graph, leads_to_leaf
from ..core.labels import labels_of, with_labels
from ..core.modes import current_mode, enable_grad
from ..core.ownership import take
from ..core.tensor import array_of, saved_constants, saved_tensors
from ..ops.arguments import as_boundary, owned
from ..ops.shapes import reshape
from .catching import without_catching

NUMBERS = (Tensor, np.ndarray, np.generic, float, int, complex)
_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


def is_plain(value: Any) -> bool:
    return not isinstance(value, Tensor) or value._is_plain


def is_mutable(value: Any) -> bool:
    return not value._is_scalar if isinstance(value, Tensor) else isinstance(value, np.ndarray)


class Trace:
    """The graph of `function(argument)`, from the leaves of the argument to those of the result.

    Each input gets a node of its own. That keeps nested derivatives apart, even when both are
    with respect to the same tensor, and keeps backward out of any graph that was there before.
    """

    def __init__(
        self, function: Callable[[Any], Any], argument: Any, has_aux: bool = False
    ) -> None:
        leaves, self.input_structure = tree.flatten_inputs(argument)
        self.plain = all(map(is_plain, leaves))
        self.start = Node().time
        self.inputs = list(map(_variable, leaves))
        self.targets: dict[Any, Tensor] = {x._node: x for x in self.inputs}
        self.aux = None
        grad_enabled = current_mode().grad_enabled
        try:
            run = function if grad_enabled else enable_grad()(function)
            result = without_catching(run, tree.unflatten(self.input_structure, self.inputs))
        except (ValueError, SystemError) as error:  # NumPy and SciPy wrap our error in theirs
            if isinstance(error.__cause__, UnsupportedError):
                raise UnsupportedError(*error.__cause__.args) from error
            raise
        finally:
            for target in self.targets:
                if target.primitive is None:
                    target.free()  # whatever depends on it alone is a constant from here on
        if has_aux:
            result, self.aux = _pair(result)
        outputs, self.output_structure = tree.flatten(result)
        self.outputs = list(map(as_output, outputs))
        self._returned = outputs
        results = self.outputs + tree.flatten(self.aux)[0] if has_aux else self.outputs
        self._graph = Graph(_nodes(results), self.start)
        # Our own leaves have been freed, so a live end belongs to an outer derivative.
        self.nested = grad_enabled and self._graph.live

    def pull(self, cotangents: Sequence[Any], last: bool = False) -> list[Any]:
        """The cotangent of each input, from that of each output. None stands for zeros.

        If it is the `last` pull, and comes straight after the trace, it frees the graph as it goes.
        """
        mode = current_mode()
        seeds = []
        on_tensors = mode.follows_backward() or (self.nested and mode.grad_enabled)
        for position, output in enumerate(self.outputs):
            cotangent = cotangents[position]
            if output._node is not None and cotangent is not None:
                is_complex = output.dtype.kind == "c"
                seeds.append((output._node, np.conjugate(cotangent) if is_complex else cotangent))
                on_tensors = on_tensors or isinstance(cotangent, Tensor)
        found = backpropagate(
            self._graph if last else Graph([node for node, _ in seeds], self.start),
            seeds,
            self.targets,
            retain_graph=self.nested or not last,
            as_tensors=(saved_tensors if self.nested else saved_constants) if on_tensors else None,
        )
        return [
            conjugated(cleared(found[node])) if node in found else np.zeros(x.shape, x.dtype)
            for node, x in self.targets.items()
        ]

    def refuse_cut_result(self) -> None:
        """`return (r.T @ r).item()` is common in NumPy code, and its gradient is not 0."""
        time, how = latest_cut.time, latest_cut.how
        if time < self.start or any(isinstance(y, Tensor) for y in self._returned):
            return
        if any(np.any((y != 0) & np.isfinite(y)) for y in self._returned):  # not `return 0.0`
            raise UnsupportedError(
                f"The function returned a plain number or array after {how}, which drops the "
                "gradient. Return the Tensor itself, or ag.tensor(value) for a true constant."
            )

    def deliver(self, values: list[Any], plain: bool = True) -> list[Any]:
        return deliver(values, plain and self.plain, self.start)


def _nodes(values: Sequence[Any]) -> list[Node]:
    nodes = []
    for value in values:
        if isinstance(value, Tensor) and value._node is not None:
            nodes.append(value._node)
    return nodes


def deliver(values: list[Any], plain: bool, start: int) -> list[Any]:
    """What the caller gets: arrays of its own if `plain`, and else Tensors.

    It empties `values`, so that an array which nothing else holds is handed on with no copy.
    """
    nodes = _nodes(values)
    in_graph = bool(nodes) and current_mode().grad_enabled and leads_to_leaf(nodes, start)
    plain = plain and not in_graph
    delivered = []
    while values:
        value = take(values)
        if isinstance(value, Tensor):
            if value._node is not None and not in_graph:
                value = value.detach()
            # Never the same object twice, for `+=` on one result must not change another.
            value = to_plain(value) if plain else owned(Tensor(value))
        elif plain and type(value) is np.ndarray and not value.ndim:
            value = value[()]
        elif not plain and isinstance(value, np.ndarray | np.generic):
            value = owned(Tensor(value))
        delivered.append(value)
    return delivered[::-1]


def _variable(value: Any) -> Tensor:
    """`value` as a float Tensor with a new node, which the function may write to."""
    if type(value) is np.ndarray and value.dtype in _FLOATS and not current_mode().observers:
        variable = wrap(value.copy("K"))
    else:
        try:
            source = as_operand(value)
        except TypeError as error:
            raise TypeError(
                f"Cannot differentiate with respect to a {type(value).__name__}. {error} Choose "
                "the arguments with argnums; for a model's parameters, see nn.call."
            ) from None
        if source.ndim > 1 and is_plain(source) and array_of(source).flags.fnc:
            variable = astensor(source.T).T.copy("F")  # keep Fortran order
        else:
            variable = reshape(astensor(source), shape=source.shape)  # only to get a new node
        if variable.dtype.kind not in "fc":
            variable = variable.astype(np.float64)
        variable = with_labels(variable, labels_of(value)) if variable.ndim else variable
        as_boundary(variable)._is_scalar = not variable.ndim and not is_mutable(value)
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
    if type(value) is Tensor:
        return value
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
        wanted = reference.dtype if reference.dtype.kind in "fc" else leaf.dtype
        if leaf.dtype.kind == "c" and wanted.kind != "c":
            raise TypeError(f"{what} is complex, but must be real, as that value is.")
        leaves[position] = leaf if leaf.dtype == wanted else leaf.astype(wanted)
    return leaves
