"""A call's arguments: which are arrays that may vary, and code that tests a later call's."""

from typing import Any, NamedTuple

import numpy as np

from ...core import Tensor, current_mode, tree
from ..guards.guards import same
from ..program.program import signature
from .source import Source

_PLAIN = (np.ndarray, np.memmap, np.float32, np.float64)


class Test(NamedTuple):
    expression: str
    subject: str  # what it is about, in the user's words


def is_dynamic(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) or (type(leaf) in _PLAIN and leaf.dtype.kind in "fiub")


class Signature:
    """`lines` unpack `args` and `kwargs` into a0, a1, ..., one for each leaf, and test them."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.source = Source(current_mode=current_mode)
        self.lines: list[str | Test] = []
        self.leaves: list[Any] = []
        self.dynamic: list[int] = []  # the positions of the arrays among them
        self.static: list[tuple[str, Any]] = []  # the others, each with its path
        self._unpack("args", args, "args")
        self._unpack("kwargs", kwargs, "kwargs")
        self.require(f"current_mode() == {self.source.name(current_mode())}", "no_grad")

    def require(self, expression: str, subject: str) -> None:
        self.lines.append(Test(expression, subject))

    def _unpack(self, variable: str, value: Any, path: str) -> None:
        name = self.source.name
        if tree.is_record(type(value)):
            self.require(f"type({variable}) is {name(type(value))}", f"the type of {path}")
            self.lines.append(f"{variable} = {name(tree.fields_of)}({variable})")
            value = tree.fields_of(value)
        keys = list(value) if isinstance(value, dict) else range(len(value))
        tests = [] if variable == path else [f"type({variable}) is {name(type(value))}"]
        tests.append(f"len({variable}) == {len(value)}" if value else f"not {variable}")
        if value and isinstance(value, dict):
            tests.append(f"list({variable}) == {name(keys)}")
        self.require(" and ".join(tests), f"the structure of {path}")
        for key in keys:
            item, where = value[key], f"{path}[{key!r}]"
            is_leaf = tree.flatten(item)[1] is None
            target = f"a{len(self.leaves)}" if is_leaf else f"c{len(self.lines)}"
            self.lines.append(f"{target} = {variable}[{key if type(key) is int else name(key)}]")
            (self._leaf if is_leaf else self._unpack)(target, item, where)

    def _leaf(self, variable: str, leaf: Any, path: str) -> None:
        name = self.source.name
        if is_dynamic(leaf):
            self.dynamic.append(len(self.leaves))
            array = f"{variable}._data" if isinstance(leaf, Tensor) else variable
            self.require(
                f"type({variable}) is {name(type(leaf))} and {array}.shape == {leaf.shape} and "
                f"({array}.dtype is {name(leaf.dtype)} or {array}.dtype == {name(leaf.dtype)})",
                f"{path}, which was {signature(leaf)},",
            )
        else:
            self.static.append((path, leaf))
            test = f"{variable} is {name(leaf)} or {name(same)}({variable}, {name(leaf)})"
            self.require(test, f"{path}, a {type(leaf).__name__},")
        self.leaves.append(leaf)
