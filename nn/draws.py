"""Where a model's random numbers come from: `ag.random`, and any generators that it holds."""

import random
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import autograd_lite as ag

from .members import walk
from .module import Module


def is_generator(item: Any) -> bool:
    kinds = np.random.Generator, np.random.RandomState, random.Random
    return isinstance(item, kinds) and not isinstance(item, random.SystemRandom)


def generators(model: Module) -> dict[str, Any]:
    return {name: item for name, item in walk(model) if is_generator(item)}


def get_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)


def marked_draws(own: Iterable[Any]) -> Callable[[], None]:
    """A function that takes `ag.random` and the `own` generators back to where they are now."""
    states = [(generator, get_state(generator)) for generator in (ag.random, *own)]

    def go_back() -> None:
        for generator, state in states:
            set_state(generator, state)

    return go_back
