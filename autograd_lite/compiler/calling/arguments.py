"""A call's arguments: which are arrays that may vary, and code that tests a later call's."""

import enum
import pathlib
import weakref
from collections import Counter
from collections.abc import Container, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ...core import Tensor, current_mode, tree
from ..guards.guards import same
from ..guards.kinds import is_held_weakly
from ..guards.watch import Root
from ..program.operations import signature
from .source import Source

_ARRAYS = frozenset({np.ndarray, np.memmap, np.float32, np.float64, np.complex64, np.complex128})
_MAY_VARY = (float, int, str, bytes, np.integer, np.ndarray, pathlib.PurePath)
Arguments = tuple[Any, ...]
Keywords = dict[str, Any]


class Requirement(NamedTuple):
    """A guard on the arguments, as a Python expression."""

    expression: str
    subject: str  # what it is about, in the user's words


def is_array(leaf: Any) -> bool:
    """Whether it becomes an input of the program."""
    return (type(leaf) in _ARRAYS and leaf.dtype.kind in "fiubc") or isinstance(leaf, Tensor)


def may_vary(leaf: object) -> bool:
    """Whether it is a value such as a rate or a name, for which one version may serve them all."""
    is_switch = isinstance(leaf, bool | enum.Enum)
    return isinstance(leaf, _MAY_VARY) and not is_switch and not is_array(leaf)


def flatten_arguments(arguments: tuple[object, object]) -> tuple[list[Any], tree.Structure]:
    return tree.flatten(arguments, _is_trainer)


def _is_trainer(value: object) -> bool:
    """A dataclass with a model or a jitted method is an object in its own right, and not data."""
    if not tree.is_record(type(value)):
        return False
    members = [member for kind in type(value).__mro__ for member in vars(kind).values()]
    jitted = any(callable(x) and hasattr(x, "explain") for x in members)
    return jitted or any(
        callable(x) and not hasattr(x, "__name__") for x in tree.fields_of(value).values()
    )


def _branches(value: Any, structure: tree.Structure) -> list[tuple[Any, Any, tree.Structure]]:
    """The key, the item and the structure of each thing directly in a container."""
    assert structure is not None
    kind, keys, children = structure
    items: Any = tree.fields_of(value) if tree.is_record(kind) else value
    pairs = zip(keys or range(len(children)), children, strict=True)
    return [(key, items[key], inner) for key, inner in pairs]


def _identity_pattern(reached: Container[int], things: Iterable[object]) -> list[int]:
    """Where each first comes, so `a, b, a` gives 0, 1, 0. One that is `reached` has its id."""
    first: dict[int, int] = {}
    return [
        key if key in reached else first.setdefault(key, n) for n, key in enumerate(map(id, things))
    ]


def signature_of(leaves: list[Any], structure: tree.Structure) -> Hashable:
    """What calls with one signature have in common: nesting, shapes, types and switches."""
    return structure, tuple(map(_kind_of, leaves))


def _kind_of(leaf: Any) -> object:
    if is_array(leaf):
        return leaf.shape, leaf.dtype
    return leaf if type(leaf) is bool else type(leaf)


class ArgumentCode:
    """`lines` unpack `args` and `kwargs` into a0, a1, ..., one for each leaf, and test them.

    The containers on the way are c1, c2, ... Of a leaf whose position is `varying` only the type
    is tested: a float is then an input like an array, and anything else is for the function to
    leave `unused`. The lines keep no argument alive that can be held weakly.
    """

    def __init__(self, args: Arguments, kwargs: Keywords, varying: Iterable[int]) -> None:
        self.varying = frozenset(varying)
        self.source = Source(current_mode=current_mode)
        self.lines: list[str | Requirement] = []
        self.leaves, self.structure = flatten_arguments((args, kwargs))
        self.arrays: list[int] = []  # positions among the leaves
        self.unused: list[int] = []
        self.roots: list[Root] = []  # the other leaves, and the classes of containers
        self._containers: dict[str, Any] = {}  # by their variables, in the order of the structure
        self._count = 0
        assert self.structure is not None
        self._unpack("args", args, self.structure[2][0], "args")
        self._unpack("kwargs", kwargs, self.structure[2][1], "kwargs")
        mode = self.source.name(current_mode())
        self.require(f"current_mode() is {mode} or current_mode() == {mode}", "no_grad")

    def require(self, expression: str, subject: str) -> None:
        self.lines.append(Requirement(expression, subject))

    def require_layouts(self, exactly: bool) -> None:
        """An argument's layout decides that of a result, and whether a reshape is a view."""
        for position in self.arrays:
            leaf, variable = self.leaves[position], f"a{position}"
            if isinstance(leaf, Tensor):
                leaf, variable = leaf._array, f"{variable}._array"
            if np.ndim(leaf) > 1:
                same_strides = f"{variable}.strides == {leaf.strides}"
                same_order = f"{variable}.flags.fnc is {leaf.flags.fnc}"
                self.require(same_strides if exactly else same_order, "the layout of an argument")

    def require_identities(self, reached: Container[int]) -> tuple[set[int], bool]:
        """For code with `is` in it: the same values and containers are one object as are now.

        Returns the positions of the leaves that come in two ways, and whether a container does.
        """
        values = {f"a{i}": x for i, x in enumerate(self.leaves) if may_vary(x)}
        containers = {
            variable: x
            for variable, x in self._containers.items()
            if variable not in ("args", "kwargs") and (type(x) is not tuple or x)  # there is one ()
        }
        things, name = values | containers, self.source.name
        pattern = _identity_pattern(reached, things.values())
        if things:
            now = f"{name(_identity_pattern)}({name(reached)}, [{', '.join(things)}])"
            self.require(f"{now} == {name(pattern)}", "which arguments are one object")
        counts = Counter(pattern)
        twice = {k for k, x in zip(things, pattern, strict=True) if x in reached or counts[x] > 1}
        return {int(k[1:]) for k in twice & values.keys()}, not twice.isdisjoint(containers)

    def matches(self, arguments: Any, leaves: list[Any]) -> bool:
        """Whether the nested `arguments` still have this structure, and those leaves."""
        now, structure = flatten_arguments(arguments)
        return structure == self.structure and all(a is b for a, b in zip(now, leaves, strict=True))

    def variables_of(self, arguments: tuple[Any, Any]) -> dict[int, str]:
        """By the id of each container in `arguments`, the variable that a later call has it in."""

        def containers(value: Any, structure: tree.Structure) -> Iterator[int]:
            if structure is not None:
                yield id(value)
                for _, item, inner in _branches(value, structure):
                    yield from containers(item, inner)

        _, *found = containers(arguments, self.structure)
        return dict(zip(found, self._containers, strict=True))

    def _unpack(self, variable: str, value: Any, structure: tree.Structure, path: str) -> None:
        if structure is None:
            return self._leaf(variable, value, path)
        name, parts = self.source.name, _branches(value, structure)
        self._containers[variable] = value
        subscripted = isinstance(value, list | tuple | dict)
        tests = [] if variable == path else [f"type({variable}) is {name(type(value))}"]
        if subscripted:
            tests.append(f"len({variable}) == {len(value)}" if value else f"not {variable}")
        elif hasattr(value, "__dict__"):
            tests.append(f"list(vars({variable})) == {name(list(vars(value)))}")
        if parts and isinstance(value, dict):
            tests.append(f"list({variable}) == {name(list(value))}")
        self.require(" and ".join(tests), f"the structure of {path}")
        self.roots.append((f"type({path})", type(value), False))
        for key, item, inner in parts:
            target = f"a{self._count}" if inner is None else f"c{len(self.lines)}"
            index = key if type(key) is int else name(key)
            fetch = f"{variable}[{index}]" if subscripted else f"getattr({variable}, {index})"
            self.lines.append(f"{target} = {fetch}")
            inner_path = f"{path}[{key!r}]" if subscripted else f"{path}.{key}"
            self._unpack(target, item, inner, inner_path)

    def _leaf(self, variable: str, leaf: Any, path: str) -> None:
        name, position = self.source.name, self._count
        self._count += 1
        if is_array(leaf):
            self.arrays.append(position)
            array = f"{variable}._array" if isinstance(leaf, Tensor) else variable
            self.require(
                f"type({variable}) is {name(type(leaf))} and {array}.shape == {leaf.shape} and "
                f"({array}.dtype is {name(leaf.dtype)} or {array}.dtype == {name(leaf.dtype)})",
                f"{path}, which was {signature(leaf)},",
            )
            if isinstance(leaf, Tensor):
                self.roots.append((f"type({path})", type(leaf), False))
            return
        if position in self.varying:
            self.require(f"type({variable}) is {name(type(leaf))}", f"the type of {path}")
            (self.arrays if type(leaf) is float else self.unused).append(position)
            return
        weakly = is_held_weakly(leaf)
        self.roots.append((path, leaf, weakly))
        test = (
            f"{variable} is {name(weakref.ref(leaf))}() is not None"
            if weakly
            else f"{variable} is {name(leaf)} or {name(same)}({variable}, {name(leaf)})"
        )
        self.require(test, f"{path}, a {type(leaf).__name__},")
