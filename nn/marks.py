"""Noting the tensors and attributes of a model or an optimizer, to go back to them."""

from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import autograd_lite as ag

from .members import is_record
from .module import Module
from .optim import Optimizer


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
                or (type(part) is np.ndarray and part.flags.writeable)
            ):
                self._others.append(part)

    def marked(self) -> Callable[[], None]:
        """A function that gives each its present contents again, but for modes."""
        saved = ag.Snapshot(self.tensors)
        copies = [(part, _contents(part).copy()) for part in self._others]

        def go_back() -> None:
            saved.restore()
            for part, old in copies:
                _refill(part, old)

        return go_back


def _contents(part: Any) -> Any:
    return part if isinstance(part, dict | list | set | deque | np.ndarray) else vars(part)


def _refill(part: Any, old: Any) -> None:
    now = _contents(part)
    if isinstance(now, np.ndarray):
        now[...] = old
    elif isinstance(now, dict):
        for key in [key for key in {**old, **now} if key != "_training"]:
            if key in old:
                now[key] = old[key]
            # A new attribute stays unless the class has a default, since the code may rely on it.
            elif now is part or hasattr(type(part), key):
                del now[key]
    else:
        now.clear()
        (now.update if isinstance(now, set) else now.extend)(old)
