"""Modes for a model in which some module has a `train()` of its own.

That method may do anything, such as set a noise level or merge weights. So it is not enough to
overrule the flags for one call, as `modes.py` does: the method itself has to run.
"""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from .module import Module, has_own_train
from .substitution import enclosing


def in_eval_mode(model: Callable[..., Any]) -> Callable[..., Any]:
    """The model, or a copy if its own `train()` has to run, which other threads must not see."""
    outer = enclosing(model)
    if not any(has_own_train(module) and module.training for module in outer.modules()):
        return model
    return vars(copy.deepcopy(outer).eval())["model"]  # type: ignore[no-any-return]


@contextmanager
def switched(model: Module, mode: bool, held_still: Iterable[Module] = ()) -> Iterator[None]:
    """If the model needs it, call `train(mode)`, and switch each module back afterwards."""
    flags = [(module, module.training) for module in model.modules()]
    if not any(has_own_train(module) for module, _ in flags):
        yield
        return
    held_still = list(held_still)
    try:
        model.train(mode)
        _switch((module, False) for module in held_still)
        yield
    finally:
        _switch(flags)


def _switch(flags: Iterable[tuple[Module, bool]]) -> None:
    for module, mode in flags:
        if module.training != mode:
            module.train(mode)
