"""Writes down the primitives that a function runs, and the tensors that it reads and changes."""

import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core import Node, Observer, Primitive, Tensor, no_grad, observing, wrap
from ...core.operands import is_blank
from ...ops.shapes import broadcast, transpose
from ..guards.watch import calling_line
from ..program.program import Value, constant, frozen, several
from .stand_in import StandIn, make_plain


def node_kind(node: Node | None) -> str:
    return "constant" if node is None else "leaf" if node.primitive is None else "computed"


@dataclass(eq=False, slots=True)
class External:
    """An argument, or a Tensor that is older than the call, with its state before the call."""

    tensor: Tensor
    data: np.ndarray[Any, Any]
    node: Node | None
    grad: Tensor | None
    value: Value
    transposed: bool = False  # whether the program takes its transpose, as `value`
    value_set: bool = False
    grad_read: bool = False  # before the function set it
    grad_set: bool = False
    grad_of: "External | None" = None

    def swap(self) -> None:
        """Exchange the noted state with the tensor's, but not what another thread has set."""
        tensor = self.tensor
        if self.value_set:
            self.data, data = tensor._data, self.data
            tensor._hold(data, tensor._node)
            if node_kind(tensor._node) != node_kind(self.node):
                tensor._node, self.node = self.node, tensor._node
                if node_kind(tensor._node) == "leaf":
                    tensor.retain_grad()
        if self.grad_set:
            tensor._grad, self.grad = self.grad, tensor._grad


class _Opaque(BaseException):
    """A composite's forward needs real values. Its own `except Exception` must not catch this."""


class Recorder(Observer):
    def __init__(self) -> None:
        self.operations: list[Value] = []
        self.externals: dict[int, External] = {}
        self.refusal: str | None = None  # why the recording cannot be replayed
        self.start = Node().time
        self.updated_leaves: set[Value] = set()  # new values of parameters, used in a graph
        self.stand_ins: list[weakref.ref[Tensor]] = []
        self._raising = _raises_on_floating_errors()
        self._node_times: dict[Value, int] = {}
        self._arrays: dict[int, tuple[weakref.ref[Any], Value]] = {}
        self._constants: dict[Hashable, Value] = {}
        self._varying: set[Value] = set()
        self._inside_composite = 0

    def refuse(self, reason: str) -> None:
        if self._inside_composite:
            raise _Opaque
        self.refusal = self.refusal or reason

    # What a value is

    def value_of(self, operand: Any) -> Value:
        if isinstance(operand, Tensor):
            return self._known(operand._data) or self.external(operand).value
        if isinstance(operand, np.ndarray | np.generic):
            return self._known(operand) or self._constant_array(np.asarray(operand))
        return self._constants.setdefault(frozen(operand), constant(operand))

    def external(self, tensor: Tensor) -> External:
        if id(tensor) not in self.externals:
            value = Value(tensor.shape, tensor.dtype)
            self._varying.add(value)
            if tensor._node is not None:
                self._node_times[value] = tensor._node.time
            self.externals[id(tensor)] = External(
                tensor, tensor._data, tensor._node, tensor._grad, value
            )
        return self.externals[id(tensor)]

    def take_transposed(self, external: External) -> None:
        """For a large array in Fortran order, which would otherwise be copied on every call."""
        given, axes = external.value, tuple(reversed(range(external.data.ndim)))
        external.value, external.transposed = Value(given.shape[::-1], given.dtype), True
        given.primitive, given.args, given.params = transpose, (external.value,), {"axes": axes}
        self.operations.append(given)
        self._name(external.data, given)

    def is_external(self, tensor: Tensor) -> bool:
        return id(tensor) in self.externals or self._known(tensor._data) is None

    def _known(self, array: Any) -> Value | None:
        found = self._arrays.get(id(array))
        return found[1] if found and found[0]() is array else None

    def _name(self, array: Any, value: Value) -> Any:
        self._arrays[id(array)] = weakref.ref(array), value
        return array

    def _constant_array(self, array: np.ndarray[Any, Any]) -> Value:
        distinct = array[(*[slice(None if step else 1) for step in array.strides], ...)]
        key = frozen(distinct)
        if key not in self._constants:
            self._constants[key] = constant(distinct.copy())
        value = self._constants[key]
        if value.shape != array.shape:
            value = Value(array.shape, array.dtype, broadcast, (value,), {"shape": array.shape})
            self.operations.append(value)
        return value

    # Events

    def operation(
        self, primitive: Primitive, args: Sequence[Any], params: dict[str, Any], result: Any
    ) -> None:
        operands = tuple(map(self.value_of, args))
        if type(result) is tuple:
            results, made = result, several(primitive, operands, params, result)
            node = next((y._node.parents[0] for y in results if y._node), None)
            for y, picked in zip(results, made[1:], strict=True):
                self._name(y._data, picked)
                if y._node is not None:
                    self._node_times[picked], picked.flows = y._node.time, (True,)
        else:
            results, node = (result,), result._node
            made = [Value(result.shape, result.dtype, primitive, operands, params)]
            if primitive.composite:
                made[0].expansion = self._look_inside(made[0], args)
            self._name(result._data, made[0])
        self.operations += made
        value = made[0]
        if not self._varying.isdisjoint(operands):
            self._varying.update(made)
            if not self._raising and _raises_on_floating_errors():
                self.refuse(f"native code cannot raise as np.errstate asks ({calling_line()})")

        if node is not None:
            self._node_times[value] = node.time
            value.flows = tuple(map(self._flows, operands, node.parents))
            # Backward will bring the saved arrays back as Tensors, which must be recognised.
            for position, (arg, saved) in enumerate(zip(args, node.inputs, strict=True)):
                if type(saved) is not np.ndarray or is_blank(saved):
                    continue
                if type(arg) is StandIn or not self._known(saved):
                    private = saved.copy("K") if type(arg) is StandIn else saved.view()
                    node.inputs[position] = self._name(private, operands[position])
        elif all(type(arg) is StandIn for arg in args if isinstance(arg, Tensor)):
            self.stand_ins += [weakref.ref(make_plain(y)) for y in results]

    def _flows(self, operand: Value, parent: Node | None) -> bool:
        if parent is None or parent.time == self._node_times.get(operand):
            return parent is not None
        if parent.time < self.start:
            self.updated_leaves.add(operand)
        return parent.time < self.start

    def _look_inside(self, value: Value, args: Sequence[Any]) -> Value | None:
        """Run a composite's forward again, on stand-ins. None if it has to stay opaque."""
        assert value.primitive is not None
        inputs = []
        for arg, operand in zip(args, value.args, strict=True):
            array = arg._data if isinstance(arg, Tensor) else arg
            if isinstance(array, np.ndarray):
                arg = make_plain(wrap(self._name(array.view(), operand)))
            inputs.append(arg)
        start = len(self.operations)
        self._inside_composite += 1
        try:
            with no_grad(), observing(self), np.errstate(all="ignore"):
                inner = self.value_of(value.primitive.forward(*inputs, **value.params))
            if (inner.shape, inner.dtype) == (value.shape, value.dtype):
                return inner
        except (_Opaque, Exception):
            pass  # it has just run on real arrays, so the stand-ins are the cause
        finally:
            self._inside_composite -= 1
        del self.operations[start:]
        return None

    def created(self, tensor: Tensor) -> None:
        self._name(tensor._data, self._constant_array(tensor._data))

    def pulled_back(self, node: Node, shares: Sequence[Any]) -> None:
        if node.time < self.start:
            self.refuse(f"backward runs through a graph made before the call ({calling_line()})")

    def read(self, tensor: Tensor, how: str) -> None:
        # A stand-in hands out its real array, which may then be written to.
        if type(tensor) is StandIn or self.value_of(tensor) in self._varying:
            self.refuse(f"{how} takes values out of the recording ({calling_line()})")

    def accessed(self, tensor: Tensor, what: str) -> None:
        if not self.is_external(tensor):
            return
        if self._inside_composite:
            raise _Opaque
        external = self.external(tensor)
        if what == "set value":
            external.value_set = True
        elif what == "set grad":
            external.grad_set = True
        elif what == "get grad" and not external.grad_set and not external.grad_read:
            external.grad_read = True
            if external.grad is not None:
                if id(external.grad) in self.externals:
                    self.refuse(f"it reaches one .grad in two ways ({calling_line()})")
                self.external(external.grad).grad_of = external

    def failed(self, primitive: Primitive, args: Sequence[Any]) -> None:
        tensors = [arg for arg in args if isinstance(arg, Tensor)]
        if not self._varying.isdisjoint(map(self.value_of, tensors)):
            self.refuse(f"it goes on after an error in {primitive.name} ({calling_line()})")

    def plain(self, tensor: Tensor) -> Tensor:
        array = self._name(tensor._data.copy("K"), self.value_of(tensor))
        result = make_plain(wrap(array, None, not array.ndim))
        self.stand_ins.append(weakref.ref(result))
        return result


def _raises_on_floating_errors() -> bool:
    return "raise" in np.geterr().values()
