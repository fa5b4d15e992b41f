"""Noting the tensors and attributes of a model or an optimizer, to go back to them."""

import inspect
import operator
import threading
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from types import FunctionType, ModuleType
from typing import Any, TypeGuard

import numpy as np

import autograd_lite as ag

from .data import BLOCK_BYTES
from .draws import is_generator, marked_draws
from .layers.networks import _Listed
from .members import is_ours, is_record, walk
from .module import Module
from .named import MOST_ITEMS, Named
from .optim import Optimizer
from .state import Array
from .substitution import enclosing

_ARRAYS = (ag.Tensor, np.ndarray)
_CONTAINERS = (dict, list, set, deque, np.ndarray)


def state_of(model: Callable[..., Any]) -> list[Any]:
    """All that a model holds, and the tensors, generators and small arrays of its helpers."""
    owner, *parts = [part for _, part in walk(enclosing(model))]
    lists = [part.layers for part in [owner, *parts] if isinstance(part, _Listed)]
    return parts + lists + state_of_helpers(parts)


def state_of_helpers(parts: list[Any]) -> list[Any]:
    inside = [x for part in filter(_is_helper, parts) for x in vars(part).values()]
    return [x for x in inside if _is_state(x) and not is_large(x)]


def state_of_loss(loss: Callable[..., Any]) -> list[Any]:
    """Also the attributes of an object that is the loss, such as a count of its calls.

    A large array there is taken for data, as it is in a helper.
    """
    parts = [part for part in state_of(loss) if not is_large(part)]
    owner = inspect.unwrap(loss)
    owner = getattr(owner, "__self__", owner)
    is_object = not isinstance(owner, Module | FunctionType | ModuleType | type)
    return parts + ([vars(owner)] if is_object and hasattr(owner, "__dict__") else [])


def marked(parts: list[Any]) -> Callable[[], None]:
    """A function that takes these parts back to where they are now, and all draws."""
    return in_turn(Changeable(parts).marked(), marked_draws(filter(is_generator, parts)))


def marked_for_call(*callables: Callable[..., Any]) -> Callable[[], None]:
    """A function that undoes a call of a model or a loss, which its user has not asked for.

    That covers what they hold, and also what their code names, such as a count in a global.
    """
    held = [part for each in callables for part in state_of(each)]
    named = Named(filter(callable, held))
    generators = list(filter(is_generator, named.parts.values()))
    # Fits that run in threads often share a log, whose other entries would be lost.
    fills = named.usage.may_fill and threading.current_thread() is threading.main_thread()
    filled = list(filter(_is_small_state, named.parts.values())) if fills else []
    return in_turn(marked(held + generators + filled), named.marked())


def marked_logs(named: Named) -> Callable[[], None]:
    """The same for lists, dicts and variables alone: another thread may be training the weights."""
    logs = [x for x in named.parts.values() if isinstance(x, list | dict | deque)]
    return in_turn(Changeable(filter(_is_small_state, logs)).marked(), named.marked())


def _is_small_state(part: Any) -> bool:
    """A larger array or table is taken for data. A list is quick to copy, and may be a long log."""
    if isinstance(part, dict | set):
        return len(part) <= MOST_ITEMS
    return isinstance(part, (*_CONTAINERS, ag.Tensor)) and not is_large(part)


def in_turn(*steps: Callable[[], None]) -> Callable[[], None]:
    """One function that takes them all. It allocates little, since memory may have run out."""

    def go_back() -> None:
        for step in steps:
            step()

    return go_back


def is_large(part: object, most: int = BLOCK_BYTES) -> TypeGuard[Array]:
    return type(part) is np.ndarray and part.flags.writeable and part.nbytes > most


def _is_state(value: Any) -> bool:
    return isinstance(value, _ARRAYS) or is_generator(value)


def _is_helper(part: Any) -> bool:
    """An object of any other class that has such state, as running statistics do."""
    attributes = getattr(part, "__dict__", None)
    if type(attributes) is not dict or isinstance(part, (Module, ModuleType, *_ARRAYS)):
        return False
    return not is_ours(part) and any(map(_is_state, attributes.values()))


class Changeable:
    """The tensors, arrays, containers and modules among some parts."""

    def __init__(self, parts: Iterable[Any]) -> None:
        self.tensors: list[ag.Tensor] = []
        self._others: list[Any] = []
        for part in parts:
            if isinstance(part, ag.Tensor):
                self.tensors += [part] if part.is_leaf else []
            elif (
                isinstance(part, Module | Optimizer | dict | list | set | deque)
                or is_record(part)
                or _is_helper(part)
                or (type(part) is np.ndarray and part.flags.writeable)
            ):
                self._others.append(part)

    def marked(self) -> Callable[[], None]:
        """A function that gives each its present contents again, but for modes."""
        refills = [partial(_refill, part, _copied(_contents(part))) for part in self._others]
        return in_turn(ag.Snapshot(self.tensors).restore, *refills)


def _contents(part: Any) -> Any:
    return part if isinstance(part, _CONTAINERS) else vars(part)


def _copied(contents: Any) -> Any:
    """Not by its own `copy`, since a subclass may take other arguments."""
    if isinstance(contents, np.ndarray):
        return contents.copy()
    return dict(contents) if isinstance(contents, dict) else list(contents)


def _refill(part: Any, old: Any) -> None:
    now = _contents(part)
    if isinstance(now, np.ndarray):
        now[...] = old
    elif isinstance(now, dict):
        for key in [key for key in {**old, **now} if key != "_training"]:
            if key in old:
                if key not in now or now[key] is not old[key]:  # a dict may refuse any write
                    now[key] = old[key]
            # A new attribute stays unless the class has a default, since the code may rely on it.
            elif now is part or hasattr(type(part), key):
                del now[key]
    elif len(now) == len(old) and all(map(operator.is_, now, old)):
        return
    elif isinstance(now, list):
        now[:] = old  # in one go, since another thread may be running the model
    else:
        now.clear()
        (now.update if isinstance(now, set) else now.extend)(old)
