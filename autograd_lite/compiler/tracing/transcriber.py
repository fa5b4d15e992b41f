"""Writes down the primitives that a function runs, and the tensors that it reads and changes."""

import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from ... import ops
from ...core import Node, Observer, Primitive, Snapshot, Tensor, no_grad, observing, wrap
from ...core.operands import is_blank
from ...ops.shapes import broadcast, transpose
from .. import policy
from ..program.errors import IN_ERRSTATE
from ..program.operations import Program, Value, constant, frozen, pick, several
from .floating import current_settings
from .numbers import Number, narrowed
from .origins import calling_line, is_users_doing
from .risks import Errors, Risks, required
from .stand_in import StandIn, make_plain

_EQUAL = Primitive("equal", np.equal)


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
    set_by_user: bool = False  # and not by an optimizer or a layer
    grad_read: bool = False  # before the function set it
    grad_set: bool = False
    grad_of: "External | None" = None


class Refusal(BaseException):
    """A recording cannot stand for later calls. The message says why.

    It ends a rehearsal at once, and the function's own `except Exception` must not catch it.
    """


def too_many_operations() -> str:
    return f"it has over {policy.MOST_OPERATIONS:,} operations; write the loop with ag.scan"


def _replace_result(result: Tensor, narrower: Tensor) -> None:
    """A Number has made `result` wider than the Python number would have."""
    result._hold(narrower._array, narrower._node)
    if narrower._is_plain:
        make_plain(result)


class Transcriber(Observer):
    """It sees each step of a loop, where `LoopTranscriber` takes the loop whole."""

    def __init__(self, distrusted: int = 0) -> None:
        self.operations: list[Value] = []
        self.externals: dict[int, External] = {}
        self.arguments: set[Value] = set()  # which, unlike a setting, are expected to vary
        self.before = Snapshot()  # of the external tensors that have changed
        self.refusal: str | None = None
        self.reads: list[str] = []  # each value that Python has read, and that the program checks
        self.layouts_matter = False  # it writes to what may or may not be a view, as a ravel is
        self.asks_types = False  # of a scalar, as with isinstance
        self.end_of_backward = 0  # how many operations there were by the last step of it
        self.start = Node().time
        self.updated_leaves: set[Value] = set()  # new values of parameters, used in a graph
        self.risks = Risks(distrusted)
        self.heeded = 0  # the errors that np.errstate has NumPy warn of, at some operation
        self._settings: object = None
        self._heeding = 0
        self._node_times: dict[Value, int] = {}
        self._arrays: dict[int, tuple[weakref.ref[Any], Value]] = {}  # an array names its value
        self._constants: dict[Hashable, Value] = {}
        self._varying: set[Value] = set()  # those that depend on an input
        self._samples: set[Value] = set()
        self._opened: dict[Hashable, tuple[Value, list[Value]]] = {}  # with their insides
        self._inside_composite = 0

    def refuse(self, reason: str) -> NoReturn:
        if not self._inside_composite:  # which then just stays opaque
            self.refusal = self.refusal or reason
        raise Refusal(reason)

    def refuse_labels(self, tensor: Tensor) -> None:
        if tensor._labels and tensor.ndim:
            self.refuse("it takes or returns a Tensor with pandas' labels; use .to_numpy() first")

    def muting_warnings(self) -> np.errstate:
        """The real run has given them already."""
        settings: Any = {k: "call" for k, action in np.geterr().items() if action == "warn"}
        if "call" in np.geterr().values() and not isinstance(np.geterrcall(), Errors):
            self.refuse("native code cannot call back as np.errstate asks")
        self.heeded |= sum(bit for error, bit in IN_ERRSTATE.items() if error in settings)
        return np.errstate(call=self.risks.met, **settings)

    def _note_settings(self) -> None:
        actions = dict[str, Any](np.geterr())
        muted = isinstance(np.geterrcall(), Errors)
        for error, action in actions.items():
            warns = action == "warn" or (action == "call" and muted)
            if action != "ignore" and (error == "under" or not warns):
                self.refuse(f"native code cannot {action} as np.errstate asks ({calling_line()})")
        self._settings = current_settings()
        self._heeding = sum(bit for error, bit in IN_ERRSTATE.items() if actions[error] != "ignore")
        self.heeded |= self._heeding

    # What a value is

    def value_of(self, operand: Any) -> Value:
        if isinstance(operand, Tensor):
            return self._known(operand._array) or self.external(operand).value
        if isinstance(operand, (np.ndarray, np.generic)):
            return self._known(operand) or self._constant_array(np.asarray(operand))
        key = frozen(operand)
        return self._constants.get(key) or self._constants.setdefault(key, constant(operand))

    def external(self, tensor: Tensor) -> External:
        if id(tensor) not in self.externals:
            self.refuse_labels(tensor)
            value = Value(tensor.shape, tensor.dtype)
            self._varying.add(value)
            if tensor._node is not None:
                self._node_times[value] = tensor._node.time
            self.externals[id(tensor)] = External(
                tensor, tensor._array, tensor._node, tensor._grad, value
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
        return id(tensor) in self.externals or self._known(tensor._array) is None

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
        if Number in map(type, args) and type(result) is not tuple:  # a loop's body casts its own
            with observing(self):
                if narrow := narrowed(primitive, args, result):
                    return _replace_result(result, primitive(*narrow, **params))
        operands = tuple(map(self.value_of, args))
        if type(result) is tuple:
            results, made = result, several(primitive, operands, params, result)
            node = next((y._node.parents[0] for y in results if y._node), None)
            for y, picked in zip(results, made[1:], strict=True):
                self._name(y._array, picked)
                if y._node is not None:
                    self._node_times[picked], picked.flows = y._node.time, (True,)
        else:
            results, node = (result,), result._node
            made = [Value(result.shape, result.dtype, primitive, operands, params)]
            if primitive.composite:
                made[0].expansion = self._expansion(made[0], args)
            self._name(result._array, made[0])
        self.operations += made
        if len(self.operations) > policy.MOST_OPERATIONS:
            self.refuse(too_many_operations())
        value = made[0]
        if not self._varying.isdisjoint(operands):
            self._varying.update(made)
            if current_settings() is not self._settings:
                self._note_settings()
            if value.parts:
                self.risks.note_several(made[1:], self._heeding)
            elif self._heeding:
                self.risks.note(value, args, result, self._heeding)

        if node is not None:
            self._note_node(value, args, node)
        elif all(isinstance(arg, StandIn) for arg in args if isinstance(arg, Tensor)):
            for y in results:
                make_plain(y)

    def _note_node(self, value: Value, args: Sequence[Any], node: Node) -> None:
        """Backward will bring the node's saved arrays back as Tensors, which must be recognised."""
        self._node_times[value] = node.time
        value.flows = tuple(map(self._flows, value.args, node.parents))
        for position, (arg, saved) in enumerate(zip(args, node.inputs, strict=True)):
            if type(saved) is not np.ndarray or is_blank(saved):
                continue
            if isinstance(arg, StandIn) or not self._known(saved):
                private = saved.copy("K") if isinstance(arg, StandIn) else saved.view()
                node.inputs[position] = self._name(private, value.args[position])

    def _flows(self, operand: Value, parent: Node | None) -> bool:
        """Whether a gradient goes on to `operand`, or to the parameter that it was assigned to."""
        if parent is None or parent.time == self._node_times.get(operand):
            return parent is not None
        if parent.time < self.start:
            self.updated_leaves.add(operand)
        return parent.time < self.start

    def _expansion(self, value: Value, args: Sequence[Any]) -> Value | None:
        """In a Python loop a composite repeats, and copying its inside is ten times as fast."""
        assert value.primitive is not None
        if not str(getattr(value.primitive.forward, "__module__", "")).startswith(ops.__name__):
            return self._look_inside(value, args)  # a user's may depend on more than its arguments
        forms = [(x.shape, x.dtype) if x in self._varying else x for x in value.args]
        key = value.primitive, frozen(value.params), *forms, *map(value.args.index, value.args)
        if key not in self._opened:
            start = len(self.operations)
            inner, inside = self._look_inside(value, args), self.operations[start:]
            if inner in inside and self._varying.issuperset(inside):
                self._opened[key] = value, inside
            return inner
        first, inside = self._opened[key]
        new: dict[Any, Value] = dict(zip(first.args, value.args, strict=True))
        for x in inside:
            operands = tuple([new.get(arg, arg) for arg in x.args])
            new[x] = Value(x.shape, x.dtype, x.primitive, operands, x.params, parts=x.parts)
            new[x].expansion = new.get(x.expansion, x.expansion)
            self.operations.append(new[x])
        self._varying.update(self.operations[-len(inside) :])
        return new[first.expansion]

    def _look_inside(self, value: Value, args: Sequence[Any]) -> Value | None:
        """Run a composite's forward again, on stand-ins. None if it has to stay opaque."""
        assert value.primitive is not None
        inputs = []
        for arg, operand in zip(args, value.args, strict=True):
            array = arg._array if isinstance(arg, Tensor) else arg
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
        except (Refusal, Exception):
            pass  # it has just run on real arrays, so the stand-ins are the cause
        finally:
            self._inside_composite -= 1
        del self.operations[start:]
        return None

    def sampled(self, tensor: Tensor) -> None:
        value = self.value_of(tensor)
        self._samples.add(value.args[0] if value.primitive is pick else value)

    def program(self, inputs: list[Value], outputs: list[Value]) -> Program:
        """Without `vmap`'s run of one sample, whose errors the batch has too."""
        samples = self._samples
        for value in self.operations if samples else ():
            if not samples.isdisjoint(value.args):
                samples.add(value)
        dropped = samples if samples.isdisjoint(outputs) else set()
        return Program(inputs, [x for x in self.operations if x not in dropped], outputs)

    def created(self, tensor: Tensor) -> None:
        self._name(tensor._array, self._constant_array(tensor._array))

    def pulled_back(self, node: Node, shares: Sequence[Any]) -> None:
        self.end_of_backward = len(self.operations)
        if node.time < self.start:
            self.refuse(f"backward runs through a graph made before the call ({calling_line()})")

    def read(self, tensor: Tensor, how: str) -> None:
        """A value that may well be the same next time becomes a check in the program."""
        value = self.value_of(tensor)
        if value not in self._varying:
            return
        place, kind = f"{how} ({calling_line()})", tensor.dtype.kind
        is_setting = value.primitive is None and value not in self.arguments and tensor.size <= 2
        discrete = kind == "b" or (kind in "iu" and tensor.size == 1)
        if self._inside_composite or not (discrete or (is_setting and not tensor.requires_grad)):
            self.refuse(f"{how} takes values out of the recording ({calling_line()})")
        then = self._constant_array(tensor._array)
        unchanged = Value(value.shape, np.dtype(bool), _EQUAL, (value, then))
        self.operations += [unchanged, required(unchanged)]
        self.reads.append(place)

    def accessed(self, tensor: Tensor, what: str) -> None:
        is_external = self.is_external(tensor)
        if what == "set value" and not self._inside_composite:
            self.layouts_matter |= not is_external or tensor._aliases is not None
        if not is_external:
            return
        if self._inside_composite:
            self.refuse("an operation has state of its own")
        external = self.external(tensor)
        if what != "get grad":
            self.before.add(tensor)
        if what == "set value":
            external.value_set, external.set_by_user = True, is_users_doing()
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
        is_loop = primitive.name == "loop"  # whose steps are then recorded one by one
        if not is_loop and not self._varying.isdisjoint(map(self.value_of, tensors)):
            self.refuse(f"it goes on after an error in {primitive.name} ({calling_line()})")

    def plain(self, tensor: Tensor) -> Tensor:
        array = self._name(tensor._array.copy("K"), self.value_of(tensor))
        return make_plain(wrap(array, None, not array.ndim))
