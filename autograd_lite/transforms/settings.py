"""A custom rule runs long after its `forward`, when a variable that both read may have moved on.

That happens to the variable of a loop, or to an entry of a configuration. The gradient would then
be that of another function, so each call notes those values, and backward compares them.
"""

import dis
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

Getters = dict[tuple[int, str], Callable[[], Any]]  # by the id of a variable's home, and its name


class Settings:
    """The variables that `forward` and some rule both name, and that no rule assigns."""

    def __init__(self, forward: Any, rules: Iterable[Any]) -> None:
        getters, keys, _ = _names_in(forward)
        self._getters: Getters = {}
        self._keys: set[str] = set()  # the attributes and items that both may read
        for of_rule, read, assigned in map(_names_in, rules):
            self._getters |= {
                x: of_rule[x] for x in getters.keys() & of_rule if x[1] not in assigned
            }
            self._keys |= set() if "[]" in assigned else (keys & read) - assigned

    def __bool__(self) -> bool:
        return bool(self._getters)

    def now(self) -> dict[str, Any]:
        """Their values, and those of their attributes and items, by how one would write them."""
        values = [(name, get()) for (_, name), get in self._getters.items()]
        seen = set()
        for name, value in values:  # which grows
            entries = value if type(value) is dict else getattr(value, "__dict__", {})
            if id(value) not in seen:
                seen.add(id(value))
                values += [(f"{name}.{key}", entries[key]) for key in self._keys if key in entries]
        return dict(values)

    def require_same(self, earlier: dict[str, Any], primitive: str) -> None:
        for name, new in self.now().items():
            old = earlier.get(name, new)
            is_number = isinstance(old, int | float | str) and isinstance(new, int | float | str)
            if old is not new and not (is_number and old == new):
                raise RuntimeError(
                    f"The rule of {primitive} reads `{name}`, which has changed since this call of "
                    "its forward. Pass it in each call: an array by position, and anything else as "
                    "a keyword."
                )


def _names_in(function: Any) -> tuple[Getters, set[str], set[str]]:
    """Its variables, the names and keys that it reads, and those that it assigns."""
    owner, function = getattr(function, "__self__", None), getattr(function, "__func__", function)
    if not isinstance(function, FunctionType):
        return {}, set(), set()
    steps = list(instructions(function.__code__))
    getters: Getters = {} if owner is None else {(id(owner), "self"): lambda: owner}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        getters[id(cell), name] = partial(_variable, function, name)
    for name in [step.argval for step in steps if step.opname == "LOAD_GLOBAL"]:
        getters[id(function.__globals__), name] = partial(_variable, function, name)
    read = {step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_CONST")}
    stores = [x for x in steps if x.opname.startswith("STORE") and "FAST" not in x.opname]
    getters = {key: get for key, get in getters.items() if not _is_library(get())}
    return getters, {x for x in read if type(x) is str}, {x.argval or "[]" for x in stores}


def _is_library(value: Any) -> bool:
    """Such as `np`, which most rules name. Without it most primitives have nothing to note."""
    return isinstance(value, ModuleType) and hasattr(value, "__path__")


def _variable(function: FunctionType, name: str) -> Any:
    """Through the function, since `jit` could not guard a cell or a scope that we held."""
    if name not in function.__code__.co_freevars:
        return function.__globals__.get(name)
    cell = (function.__closure__ or ())[function.__code__.co_freevars.index(name)]
    return None if cell == CellType() else cell.cell_contents


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from instructions(inner)
