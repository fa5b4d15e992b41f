"""`checkpoint`: keep a graph's operations, drop its values, and compute them again in backward."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from ..core import Node, Observer, Primitive, Tensor, current_mode, enable_grad, observing, tree
from ..core.modes import Mode, in_mode
from ..core.operands import blank
from ..core.tensor import wrap
from ..ops.indexing import gather, scatter_set, subscript
from ..ops.shapes import reshape
from .gradients import Arguments, Result


def checkpoint(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`function`, whose inner values backward computes again, so that they take no memory.

    Backward repeats the recorded operations, not the Python code: random draws are the same,
    state is updated once, and tensors that the function reaches by itself get their gradients.

    >>> ag.grad(ag.checkpoint(lambda x: np.exp(x) ** 2))(0.0)
    np.float64(2.0)
    """

    @functools.wraps(function, updated=())
    def checkpointed(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        observers = current_mode().observers
        if observers and type(observers[-1]) is _Tape:
            return function(*args, **kwargs)  # an outer checkpoint drops these values anyway
        tape = _Tape()
        with observing(tape):
            result = function(*args, **kwargs)
        tape.drop_values()
        return result

    return checkpointed


def untaped() -> AbstractContextManager[None]:
    """Hide operations from each `checkpoint` under way, which would repeat them in backward."""
    mode = current_mode()
    others = tuple([x for x in mode.observers if type(x) is not _Tape])
    return in_mode(Mode(mode.grad_enabled, others))


class _Earlier(NamedTuple):
    """An operand that the tape itself computes."""

    step: int
    position: int


class _Tape(Observer):
    """The operations that made nodes, each with its operands from outside."""

    def __init__(self) -> None:
        self._steps: list[tuple[Primitive, list[Any], dict[str, Any]]] = []
        self._nodes: list[Node] = []
        self._made: dict[Node | None, _Earlier] = {}
        self._recomputed: dict[int, tuple[Any, list[Any]]] = {}
        self._recomputed_in: Any = None

    def operation(
        self, primitive: Primitive, args: Sequence[Any], params: dict[str, Any], result: Any
    ) -> None:
        results = tree.flatten(result)[0]
        nodes = {position: y._node for position, y in enumerate(results) if y._node is not None}
        if nodes and not self._touches_a_table(primitive, args, results[0]):
            self._steps.append((primitive, list(map(self._operand, args)), params))
            node = next(iter(nodes.values()))
            is_picked = type(result) is tuple  # then the operation's own node comes before
            self._nodes.append(node.parents[0] if is_picked else node)
            self._made |= {x: _Earlier(len(self._nodes) - 1, i) for i, x in nodes.items()}

    def _touches_a_table(self, primitive: Primitive, args: Sequence[Any], result: Tensor) -> bool:
        """Whether it reads or writes at most a quarter of an array from outside.

        That stays off the tape, which to repeat it would have to keep the whole array as it was.
        """
        if primitive not in (subscript, gather, scatter_set):
            return False
        part = args[1] if primitive is scatter_set else result
        return getattr(args[0], "_node", None) not in self._made and 4 * part.size <= args[0].size

    def _operand(self, arg: Any) -> Any:
        if not isinstance(arg, Tensor):
            return arg.copy("K") if type(arg) is np.ndarray else arg
        if arg._node in self._made:
            return self._made[arg._node]
        if arg._is_plain:
            return Tensor(arg)
        # The reshape gives outer observers the values as they are now, whatever updates follow.
        # Its node is not used, or each checkpoint that reads one row of a table would send back a
        # cotangent of the whole.
        return wrap(reshape(arg, shape=arg.shape)._array, arg._node)

    def drop_values(self) -> None:
        """Each node keeps blanks, and gets a rule that first fetches the values from here."""
        for step, node in enumerate(self._nodes):
            if node.inputs is not None and node.primitive.reads_values:
                node.params = {"tape": self, "step": step}
                node.inputs, node.result = tree.map_leaves(_blanked, (node.inputs, node.result))
                node.primitive = _Recomputing(node.primitive)
        self._nodes, self._made = [], {}

    def values(self, step: int, in_graph: bool) -> tuple[Any, list[Any]]:
        """The result and the operands of one step, as Tensors."""
        setting = in_graph, current_mode().observers
        if step not in self._recomputed or setting != self._recomputed_in:
            with enable_grad(in_graph), np.errstate(all="ignore"):  # it has given its warnings
                self._recomputed, self._recomputed_in = self._run(step), setting
        return self._recomputed.pop(step)

    def _run(self, last: int) -> dict[int, tuple[Any, list[Any]]]:
        steps = self._steps[: last + 1]
        uses = Counter(x for _, operands, _ in steps for x in operands if type(x) is _Earlier)
        live: dict[_Earlier, Tensor] = {}
        kept = {}
        for step, (primitive, operands, params) in enumerate(steps):
            args = [live[x] if type(x) is _Earlier else x for x in operands]
            result = primitive(*args, **params)
            live |= {_Earlier(step, i): y for i, y in enumerate(tree.flatten(result)[0])}
            if primitive.reads_values:
                kept[step] = result, args
            for operand in [x for x in operands if type(x) is _Earlier]:
                uses[operand] -= 1
                if not uses[operand]:
                    del live[operand]
        return kept


def _blanked(value: Any) -> Any:
    return blank(value) if type(value) is np.ndarray else value


class _Recomputing(Primitive):
    """A primitive whose node has dropped its values."""

    def __init__(self, original: Primitive) -> None:
        vars(self).update(vars(original))
        self._original: Primitive = getattr(original, "_original", original)  # under two tapes

    def pull_back(
        self,
        g: Any,
        result: Any,
        inputs: Any,
        wanted: Sequence[object],
        params: Any,
        masks: bool = True,
    ) -> list[Any]:
        tape, step, first = params["tape"], params["step"], tree.flatten(result)[0][0]
        on_tensors = isinstance(first, Tensor)
        values = tape.values(step, on_tensors and first.requires_grad)
        if not on_tensors:
            values = tree.map_leaves(lambda x: x._array if isinstance(x, Tensor) else x, values)
        return self._original.pull_back(g, values[0], values[1], wanted, tape._steps[step][2])
