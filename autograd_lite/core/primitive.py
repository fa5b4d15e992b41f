"""A primitive is an operation with known derivatives. Calling one is the only way into a graph."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .graph import Node
from .modes import current_mode, notify
from .tensor import Tensor, as_operand, require_real

_READY = frozenset({np.ndarray, float, int, bool, np.float64, np.float32})
_new = object.__new__


class Primitive:
    """`forward(*inputs, **params)` on plain arrays, and one derivative rule for each input.

    `rule(g, result, *inputs, **params)` turns the cotangent `g` of the result into that of its
    input; backward then undoes broadcasting and restores the dtype. Rules are plain NumPy, so
    they run on Tensors too, which gives every higher derivative. None stands for the rule of an
    input that has no derivative. Arrays go in `inputs`, and only constants in `params`.

    joint:        in place of the rules, one `joint(g, result, inputs, wanted, **params)` that
                  returns a cotangent or None for each input.
    elementwise:  each element of the result depends on the matching elements of the inputs.
    moves:        the result only rearranges elements of the inputs.
    takes_mask:   `joint` gets a `Selected` if only some elements of the result took part.
    view:         NumPy would return a view, so `+=` on the result is refused.
    reads_inputs: False if the rules use no more than the inputs' shapes, which saves a copy.
    composite:    `forward` is built of other operations, and `jit` may look inside.
    expands:      those differentiate as well as the rules do, so `vmap` may use them instead.
    """

    def __init__(
        self,
        name: str,
        forward: Callable[..., Any],
        *rules: Callable[..., Any] | None,
        joint: Callable[..., Sequence[Any]] | None = None,
        elementwise: bool = False,
        moves: bool = False,
        takes_mask: bool = False,
        view: bool = False,
        reads_inputs: bool = True,
        composite: bool = False,
        expands: bool = False,
    ) -> None:
        self.name = name
        self.forward = forward
        self.rules = rules
        self.joint = joint
        self.differentiable = joint is not None or any(rules)
        self.elementwise = elementwise
        self.moves = moves
        self.takes_mask = takes_mask
        self.wants_mask = elementwise or takes_mask
        self.view = view
        self.reads_inputs = reads_inputs
        self.composite = composite or expands
        self.expands = expands

    def __repr__(self) -> str:
        return f"<primitive {self.name}>"

    def __call__(self, *args: Any, **params: Any) -> Any:
        """Run forward. The result is a Tensor if any argument is one."""
        inputs: list[Any] = []
        parents: list[Node | None] = []
        any_tensor = any_plain = any_parent = False
        for arg in args:
            if type(arg) in _READY:
                any_plain = any_plain or type(arg) is np.ndarray
                inputs.append(arg)
                parents.append(None)
            elif isinstance(arg, Tensor):
                any_tensor = True
                inputs.append(arg._data)
                parents.append(parent := arg._node)
                any_parent = any_parent or parent is not None
            else:
                return self._call_converted(args, params)

        try:
            data = self.forward(*inputs, **params) if params else self.forward(*inputs)
        except Exception:
            notify("failed", self, args)
            raise
        if not any_tensor:
            return data
        if type(data) is not np.ndarray:
            data = np.asarray(data)
        mode = current_mode()
        observers = mode.observers
        if observers and id(data) in map(id, inputs):
            data = data.view()

        node = None
        if data.dtype.kind != "f":
            require_real(data)
        elif any_parent and mode.grad_enabled and self.differentiable:
            if any_plain and (self.reads_inputs or observers):
                # The caller may overwrite a plain array before backward reads it.
                for position, arg in enumerate(args):
                    if type(arg) is np.ndarray:
                        inputs[position] = arg.copy("K")
            node = Node(self, inputs, params, parents, data)
        result = _new(Tensor)  # as `wrap` does
        result._data = data
        result._node = node
        result._grad = None
        result._is_view = self.view
        if observers:
            notify("operation", self, args, params, result)
        return result

    def _call_converted(self, args: Sequence[Any], params: dict[str, Any]) -> Any:
        return self(*(a if type(a) in _READY else as_operand(a) for a in args), **params)

    def pull_back(
        self, g: Any, result: Any, inputs: Any, wanted: list[bool], params: dict[str, Any]
    ) -> Sequence[Any]:
        """The cotangent of each wanted input, and None for the others."""
        if self.joint is not None:
            return self.joint(g, result, inputs, wanted, **params)
        shares = [None] * len(inputs)
        operands = (g, result, *inputs)
        for position, rule in enumerate(self.rules[: len(inputs)]):
            if rule is not None and wanted[position]:
                shares[position] = rule(*operands, **params) if params else rule(*operands)
        return shares
