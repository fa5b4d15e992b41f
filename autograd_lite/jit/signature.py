"""A call's arguments: which are arrays that may vary, and a test that others are like them."""

from typing import Any, NamedTuple

import numpy as np

from ..core import Tensor, tree
from .guards import BY_VALUE, same
from .program import signature
from .source import Source

_PLAIN = (np.ndarray, np.memmap, np.float32, np.float64)


class Test(NamedTuple):
    expression: str
    subject: str  # what it is about, in the user's words


def is_dynamic(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) or (type(leaf) in _PLAIN and leaf.dtype.kind in "fiub")


class Signature:
    """`lines` unpack `args` and `kwargs` into a0, a1, ..., between the tests on each."""

    def __init__(self, source: Source, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.lines: list[str | Test] = []
        self.leaves: list[Any] = []
        self.paths: list[str] = []
        self._source = source
        self._unpack("args", args, "args")
        self._unpack("kwargs", kwargs, "kwargs")
        self.dynamic = [i for i, leaf in enumerate(self.leaves) if is_dynamic(leaf)]

    def _unpack(self, variable: str, value: Any, path: str) -> None:
        name = self._source.name
        keys = list(value) if isinstance(value, dict) else range(len(value))
        tests = [] if variable == path else [f"type({variable}) is {name(type(value))}"]
        tests.append(f"len({variable}) == {len(value)}" if value else f"not {variable}")
        if value and isinstance(value, dict):
            tests.append(f"list({variable}) == {name(keys)}")
        self.lines.append(Test(" and ".join(tests), f"the structure of {path}"))
        for key in keys:
            item, where = value[key], f"{path}[{key!r}]"
            is_leaf = not isinstance(item, list | tuple | dict) or tree.flatten(item)[1] is None
            target = f"a{len(self.leaves)}" if is_leaf else f"c{len(self.lines)}"
            self.lines.append(f"{target} = {variable}[{key if type(key) is int else name(key)}]")
            if not is_leaf:
                self._unpack(target, item, where)
                continue
            self.leaves.append(item)
            self.paths.append(where)
            if is_dynamic(item):
                array = f"{target}._data" if isinstance(item, Tensor) else target
                dtype = name(item.dtype)
                test = (
                    f"type({target}) is {name(type(item))} and {array}.shape == {item.shape} "
                    f"and ({array}.dtype is {dtype} or {array}.dtype == {dtype})"
                )
                self.lines.append(Test(test, f"{where}, which was {signature(item)},"))
            else:
                test = f"{target} is {name(item)}"
                if isinstance(item, BY_VALUE):
                    test += f" or {name(same)}({target}, {name(item)})"
                self.lines.append(Test(test, where))
