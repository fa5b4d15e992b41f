"""Schedules. Each is a function from the number of steps taken so far to the next rate.

Pass one to `nn.fit(schedule=...)`, or write `optimizer.lr = schedule(optimizer.steps)`.
"""

import math
from collections.abc import Callable

from .arguments import count, within

Schedule = Callable[[int], float]


def step(lr: float, every: int, factor: float = 0.1) -> Schedule:
    """Start at `lr`, and multiply by `factor` after each `every` steps.

    >>> [nn.schedules.step(1.0, every=2, factor=0.5)(taken) for taken in range(5)]
    [1.0, 1.0, 0.5, 0.5, 0.25]
    """
    lr, every, factor = within(lr, "lr"), count(every, "every"), within(factor, "factor")
    return lambda taken: lr * factor ** (taken // every)


def cosine(lr: float, steps: int, final: float = 0.0) -> Schedule:
    """Fall from `lr` to `final` along half a cosine in `steps` steps, and stay there.

    >>> [nn.schedules.cosine(1.0, steps=2)(taken) for taken in range(4)]
    [1.0, 0.5, 0.0, 0.0]
    """
    lr, steps, final = within(lr, "lr"), count(steps, "steps"), within(final, "final")
    return lambda taken: final + (lr - final) * (1 + math.cos(math.pi * min(taken / steps, 1))) / 2


def warmup(then: float | Schedule, steps: int) -> Schedule:
    """Rise evenly for `steps` steps. Then keep the rate `then`, or start that schedule.

    >>> [nn.schedules.warmup(1.0, steps=4)(taken) for taken in range(5)]
    [0.25, 0.5, 0.75, 1.0, 1.0]
    """
    steps = count(steps, "steps")
    later = then if callable(then) else step(then, every=1, factor=1.0)

    def rate(taken: int) -> float:
        return later(taken - steps) if taken >= steps else later(0) * (taken + 1) / steps

    vars(rate)["__wrapped__"] = later  # by which `fit` sees what it reads
    return rate
