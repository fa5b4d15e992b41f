"""A primitive is an operation with known derivatives. Calling one is the only way into a graph."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import asarray, ndarray  # `np.ndarray` would be a slow look-up each time

from .cotangents import Selected
from .graph import Node
from .labels import labelled
from .masks import Family
from .modes import current_mode, notify
from .operands import as_operand, require_numbers
from .saving import SMALL, keep_only_what_is_needed
from .tensor import Tensor, wrap, wrap_several

_NEEDS_NO_CONVERSION = frozenset({ndarray, float, int, bool, np.float64, np.float32, complex})
_MAY_HAVE_MASK = frozenset({Selected, tuple})  # a tuple has the cotangents of several results


class Primitive:
    """`forward(*inputs, **params)` on plain arrays, and one derivative rule for each input.

    `rule(g, result, *inputs, **params)` turns the cotangent `g` of the result into that of its
    input; backward then undoes broadcasting and restores the dtype. Rules are NumPy code, so
    they run on Tensors too, which gives every higher derivative. None stands for the rule of an
    input that has no derivative. Arrays go in `inputs`, and only constants in `params`.

    If `forward` returns a tuple, so does a call, and `g` has None for each result that is unused.

    joint:        in place of the rules, one `joint(g, result, inputs, wanted, **params)` that
                  returns a cotangent or None for each input.
    family:       what `vmap` and masks may assume of it; see `ag.families`.
    composite:    `forward` is built of other operations, and `jit` may look inside.
    reads_values: False if the rules need only the shapes of the result and the float inputs.

    >>> cube = ag.Primitive("cube", lambda x: x**3, lambda g, y, x: g * 3 * x**2)
    >>> float(ag.grad(cube)(2.0))
    12.0
    """

    def __init__(
        self,
        name: str,
        forward: Callable[..., Any],
        *rules: Callable[..., Any] | None,
        joint: Callable[..., list[Any]] | None = None,
        family: Family = Family(),  # noqa: B008 (it is immutable)
        composite: bool = False,
        reads_values: bool = True,
    ) -> None:
        self.name = name
        self.forward = forward
        self.rules = rules
        self.joint = joint
        self.differentiable = joint is not None or any(rules)
        self.family, self.rearranges = family, family.rearranges  # each new Node reads this
        self.composite = composite
        self.reads_values = reads_values

    def __repr__(self) -> str:
        return f"<primitive {self.name}>"

    def __call__(self, *args: Any, **params: Any) -> Any:
        """Run forward. The result is a Tensor if any argument is one."""
        inputs: list[Any] = []
        parents: list[Node | None] = []
        any_tensor = any_ndarray = False
        for arg in args:
            if isinstance(arg, Tensor):
                inputs.append(arg._array)
                parents.append(arg._node)
                any_tensor = True
            elif type(arg) in _NEEDS_NO_CONVERSION:
                inputs.append(arg)
                parents.append(None)
                any_ndarray = any_ndarray or type(arg) is ndarray
            else:
                return self._call_converted(args, params)
        try:
            data: Any = self.forward(*inputs, **params) if params else self.forward(*inputs)
        except Exception:
            notify("failed", self, args)
            raise
        if not any_tensor:
            return data

        mode, node, several = current_mode(), None, False
        observers = mode.observers
        if observers or type(data) is not ndarray:
            several = isinstance(data, tuple)
            data = _as_new_arrays(data, inputs) if several or observers else asarray(data)
        if not several and data.dtype.kind not in "fc":
            require_numbers(data)  # integers and booleans get no node
        elif mode.grad_enabled and self.differentiable and any(parents):
            node = Node(self, inputs, params, parents, data)
            may_let_go = not self.reads_values and data.size + getattr(inputs[0], "size", 0) > SMALL
            if any_ndarray or may_let_go:
                keep_only_what_is_needed(node, args, self.reads_values)
        result = wrap_several(data, node) if several else wrap(data, node, not data.ndim)
        if observers:
            notify("operation", self, args, params, result)
        return result

    def pull_back(
        self,
        g: Any,
        result: Any,
        inputs: Any,
        wanted: Sequence[object],
        params: Any,
        masks: bool = True,
    ) -> list[Any]:
        """The share of `g` for each wanted input, and None for the others.

        If `g` has a mask, the family deals with that, and calls back here with `masks=False`.
        """
        if masks and type(g) in _MAY_HAVE_MASK:
            return self.family.masks(self.pull_back, g, result, inputs, wanted, params)
        if self.joint is not None:
            return list(self.joint(g, result, inputs, list(map(bool, wanted)), **params))
        shares, arguments, rules = [], (g, result, *inputs), iter(self.rules)
        for is_wanted in wanted:
            rule = next(rules, None)
            shares.append(rule(*arguments, **params) if rule and is_wanted else None)
        return shares

    def _call_converted(self, args: Sequence[Any], params: dict[str, Any]) -> Any:
        converted = [x if type(x) in _NEEDS_NO_CONVERSION else as_operand(x) for x in args]
        result = self(*converted, **params)
        return labelled(result, args) if isinstance(self.forward, np.ufunc) else result


def _as_new_arrays(data: Any, inputs: list[Any]) -> Any:
    """Observers tell values apart by array object, so a result that is an input becomes a view."""
    if isinstance(data, tuple):
        return tuple([require_numbers(asarray(part).view()) for part in data])
    return data.view() if type(data) is ndarray and id(data) in map(id, inputs) else asarray(data)
