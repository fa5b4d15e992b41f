"""Writes the Python that makes a call's result out of the program's outputs, o0, o1, ..."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ...core import Node, Primitive, Tensor, enable_grad, tree, wrap
from ...core.views import viewing
from ...ops.arguments import owned
from ..program.operations import Value
from ..tracing.effects import Result
from .gradients import as_primitive
from .recording import Recording

_SPENT = Node(Primitive("jitted function", np.positive))  # of a loss whose backward has run
_SPENT.free()


class _Saved(NamedTuple):
    """The expressions for a value's array and for its node."""

    array: str
    node: str


class ResultCode:
    """The lines to run `before` and `after` the program, and the `expression` to return.

    Those that come `first` need the arguments as they were given. `stacked` is the expression for
    outputs with a row for each step, if results can be stacked.
    """

    def __init__(self, recording: Recording, jit: Callable[..., Any]) -> None:
        self._effects, self._externals = effects, externals = recording.effects, recording.externals
        self._source, self._jit = recording.arguments.source, jit
        self._source.namespace.update(wrap=wrap, Node=Node, SPENT=_SPENT, owned=owned)
        self.first: list[str] = []
        self.before: list[str] = []
        self.after: list[str] = []

        # Where backward from a result goes on: at an input, an updated tensor or an earlier result.
        self._saved: dict[Value, _Saved] = {}
        outputs = effects.program.outputs
        written = [(outputs[output], x) for x, output in effects.writes.items()]
        for value, x in [*[(x.value, x) for x in effects.inputs], *written]:
            if x.tensor._is_plain:  # the caller may overwrite an ndarray
                self._saved.setdefault(value, _Saved(f"{externals.array(x)}.copy()", "None"))
            else:
                self._saved.setdefault(value, _Saved(externals.array(x), f"{externals[x]}._node"))

        # A result is made after those that it was computed from, and a view after its base.
        order = {value: number for number, value in enumerate(effects.program.operations)}
        bases = [result.what[0] for result in effects.results if result.kind == "view"]
        live = [result for result in (*bases, *effects.results) if result.kind == "live"]
        live.sort(key=lambda result: order.get(outputs[result.what], -1))
        names = self._names = dict[int, str]()
        for result in (*live, *bases, *effects.results):
            if id(result) not in names:
                names[id(result)] = self._variable(f"r{len(names)}", result)
        self.expression = self._nested(effects.structure, (names[id(x)] for x in effects.results))

        rows = list(map(_stacked, effects.results))
        self.stacked = self._nested(effects.structure, iter(rows)) if all(rows) else None

    def _variable(self, name: str, result: Result) -> str:
        kind, what, is_scalar, axes = result
        array = f"o{what}.transpose{axes}" if axes else f"o{what}"
        if kind == "static":
            return self._source.name(what)
        if kind == "passed":
            self.first.append(f"{name} = {what}")
        elif kind == "state":
            self.before.append(f"{name} = {self._externals[what]}")
        elif kind == "view":
            base, *way = what
            again = functools.partial(_view_again, *way)
            self.after.append(f"{name} = {self._source.name(again)}({self._names[id(base)]})")
        elif kind == "grad":
            self.after.append(f"{name} = {self._externals[what]}._grad")
        elif kind == "float":
            self.after.append(f"{name} = o{what}.item()")
        elif kind == "plain":
            self.after.append(f"{name} = {array}{'[()]' * is_scalar}")
        elif kind == "live" and axes:  # the node is that of the output as it lies
            self._variable(f"{name}c", result._replace(axes=()))
            self.after.append(f"{name} = owned({name}c.transpose{axes})")
        else:
            node = {"constant": "None", "spent": "SPENT"}.get(kind) or self._node(name, what)
            self.after.append(f"{name} = wrap({array}, {node}, {is_scalar})")
        return name

    def _node(self, name: str, output: int) -> str:
        """The expression for the node of a result that still needs a gradient."""
        program, saved = self._effects.program, self._saved
        result = program.outputs[output]
        given = [x for x in saved if x.primitive is None or x is not result]
        primitive, inputs, flowing = as_primitive(program, given, result, self._jit)
        older = ", ".join(saved[x].array for x in inputs if x.primitive is None)
        newer = ", ".join(saved[x].array for x in inputs if x.primitive is not None)
        parents = ", ".join(saved[x].node if x in flowing else "None" for x in inputs)
        self.before.append(f"s{output} = [{older}]")  # before the call updates them
        saved.setdefault(result, _Saved(f"o{output}", f"{name}._node"))
        operation = self._source.name(primitive)
        return f"Node({operation}, [*s{output}, {newer}], {{}}, [{parents}], o{output})"

    def _nested(self, structure: tree.Structure, leaves: Iterator[str]) -> str:
        if structure is None:
            return next(leaves)
        name, (kind, keys, children) = self._source.name, structure
        items = [self._nested(child, leaves) for child in children]
        if keys is not None:
            items = [f"{name(key)}: {item}" for key, item in zip(keys, items, strict=True)]
        inside = "".join(f"{item}, " for item in items)
        if kind in (list, tuple):
            return f"[{inside}]" if kind is list else f"({inside})"
        if keys is None:
            return f"{name(kind)}({inside})"
        return f"{name(tree.from_items)}({name(kind)}, {{{inside}}})"


def _view_again(steps: list[Any], writable: bool, grad_enabled: bool, source: Tensor) -> Tensor:
    with enable_grad(grad_enabled):
        for step, params in steps:
            source = viewing(source, step, writable, **params)
    return source


def _stacked(result: Result) -> str:
    """Empty if it cannot be stacked."""
    axes = (0, *[axis + 1 for axis in result.axes])
    rows = f"o{result.what}.transpose{axes}" if result.axes else f"o{result.what}"
    if result.kind in ("constant", "spent"):
        return f"wrap({rows})"
    if result.kind == "plain":
        return rows
    return "None" if result.what is None else ""
