"""Takes a function apart, so that it can be put together again around other Tensors.

A solver's function runs again in backward, and under `jit` and `vmap` on other values. By then a
variable that it closes over may have moved on, as that of a loop does. So its variables are noted
as they are now, the ndarrays among them are copied, and the Tensors become inputs.
"""

import functools
from collections.abc import Callable, Sequence
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from ..core import Tensor, tree
from ..ops.complex_numbers import from_parts
from ..transforms.settings import instructions

_LOOKED_INTO = (Tensor, FunctionType, functools.partial)


class _Input(NamedTuple):
    position: int


class _Parts(NamedTuple):
    """Stands for `build(fixed, parts)`."""

    build: Callable[[Any, list[Any]], Any]
    fixed: Any
    parts: tuple[Any, ...]


def taken_apart(thing: Any, inputs: list[Any], within: tuple[Any, ...] = ()) -> Any:
    """A recipe for `thing`. The Tensors in it are appended to `inputs`."""

    def parts_of(build: Any, fixed: Any, parts: Sequence[Any]) -> _Parts:
        recipes = [taken_apart(part, inputs, (*within, thing)) for part in parts]
        return _Parts(build, fixed, tuple(recipes))

    if isinstance(thing, Tensor) and thing.dtype.kind == "c":  # a solver's unknowns are all real
        return parts_of(_complex, None, (thing.real, thing.imag))
    if isinstance(thing, Tensor):
        return as_input(thing, inputs)
    if any(thing is outer for outer in within):
        return thing
    if type(thing) is functools.partial:
        return parts_of(_partial, None, (thing.func, thing.args, thing.keywords))
    if type(thing) is FunctionType and _holds_nothing(thing):
        return thing if vars(thing) else _template(thing)
    if type(thing) is FunctionType:
        cells = zip(thing.__code__.co_freevars, thing.__closure__ or (), strict=True)
        shared = _assigned(thing.__code__)  # these it must go on sharing with its maker
        values = [cell if name in shared else contents(cell) for name, cell in cells]
        defaults = thing.__defaults__, thing.__kwdefaults__
        return parts_of(_function, _template(thing), (*defaults, *values))
    leaves, structure = tree.flatten(thing)
    if structure is not None and any(isinstance(leaf, _LOOKED_INTO) for leaf in leaves):
        return parts_of(tree.unflatten, structure, leaves)
    return thing


def with_copies(recipe: Any) -> Any:
    """The recipe with ndarrays of its own."""
    copied: dict[int, Any] = {}

    def copy(part: Any) -> Any:
        if type(part) is np.ndarray:
            return copied.setdefault(id(part), part.copy("K"))
        if type(part) is not _Parts:
            return tuple(map(copy, part)) if type(part) is tuple else part
        return part._replace(parts=copy(part.parts))

    return copy(recipe)


def as_input(array: Any, inputs: list[Any]) -> _Input:
    if not any(array is known for known in inputs):
        inputs.append(array)
    return _Input([array is known for known in inputs].index(True))


def put_together(recipe: Any, inputs: Sequence[Any]) -> Any:
    if type(recipe) is _Parts:
        return recipe.build(recipe.fixed, [put_together(part, inputs) for part in recipe.parts])
    return inputs[recipe.position] if type(recipe) is _Input else recipe


def code_of(recipe: Any) -> object:
    """What the recipes for the functions of one `def`, or the objects of one class, share."""
    if type(recipe) is _Parts:
        return code_of(recipe.parts[0] if recipe.build is _partial else recipe.fixed)
    return getattr(recipe, "__code__", type(recipe))


def _complex(_: None, parts: list[Any]) -> Any:
    return from_parts(*parts)[()]


def _partial(_: None, parts: list[Any]) -> Any:
    return functools.partial(parts[0], *parts[1], **parts[2])


def _function(template: FunctionType, parts: list[Any]) -> FunctionType:
    cells = tuple([x if type(x) is CellType else CellType(x) for x in parts[2:]])
    function = FunctionType(template.__code__, template.__globals__, None, parts[0], cells)
    function.__kwdefaults__ = parts[1]
    return function


def _holds_nothing(function: FunctionType) -> bool:
    return not (function.__closure__ or function.__defaults__ or function.__kwdefaults__)


def contents(cell: CellType) -> Any:
    return cell if cell == CellType() else cell.cell_contents


@functools.lru_cache(maxsize=256)
def _assigned(code: CodeType) -> frozenset[str]:
    return frozenset(x.argval for x in instructions(code) if x.opname == "STORE_DEREF")


@functools.lru_cache(maxsize=64)
def _slot(code: int, scope: int) -> list[FunctionType]:
    """By ids, since two copies of one source give code that compares equal."""
    return []


def _template(function: FunctionType) -> FunctionType:
    """One object for all the functions of one `def`, so that `jit` compiles for them once."""
    slot = _slot(id(function.__code__), id(function.__globals__))
    if not slot:
        empty = [None] * (2 + len(function.__code__.co_freevars))
        slot.append(function if _holds_nothing(function) else _function(function, empty))
    return slot[0]
