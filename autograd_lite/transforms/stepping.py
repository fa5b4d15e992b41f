"""A loop on flat lists of arrays, which `scan` and `while_loop` are both brought to.

It runs as a Python loop, so that derivatives, `vmap` and `checkpoint` need no rule for it. Only
an observer that asks for whole loops, as `jit` does, sees anything else.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core import Observer, Snapshot, Tensor, current_mode, observing
from ..core.modes import Mode, switched
from .batching import Batcher

Step = Callable[[list[Any], list[Any]], tuple[list[Any], list[Any]]]
"""From the carry and one row of each sequence, to the next carry and one row of each result."""


@dataclass
class Stepper:
    """A loop on its way. If it `stops`, its first carry is a flag, and it ends once that is off."""

    step: Step
    carry: list[Any]
    sequences: list[Any]
    length: int
    reverse: bool = False
    stops: bool = False
    rows: list[list[Any]] = field(default_factory=list)  # what each step so far has given

    def run(self) -> tuple[list[Any], list[Any]]:
        """The last carry, and the stacked results."""
        for observer in reversed(current_mode().observers):
            if isinstance(observer, LoopObserver):
                return observer.loop(self)
        return self.finish()

    def goes_on(self) -> bool:
        return len(self.rows) < self.length and (
            not self.stops or bool(across_samples(self.carry[0], np.any))
        )

    def next_rows(self) -> list[Any]:
        position = self.length - 1 - len(self.rows) if self.reverse else len(self.rows)
        return [sequence[position] for sequence in self.sequences]

    def advance(self) -> None:
        self.carry, row = self.step(self.carry, self.next_rows())
        self.rows.append(row)

    def finish(self) -> tuple[list[Any], list[Any]]:
        """Take the remaining steps one by one."""
        while self.goes_on():
            self.advance()
        columns = zip(*self.rows[:: -1 if self.reverse else 1], strict=True)
        return self.carry, [np.stack(column) for column in columns]


class LoopObserver(Observer):
    """An observer that takes a loop whole, where others see each operation of each step."""

    def loop(self, stepper: Stepper) -> tuple[list[Any], list[Any]]:
        return stepper.finish()


class _UpdateWatcher(Observer):
    def __init__(self, before: Snapshot) -> None:
        self._before = before

    def accessed(self, tensor: Tensor, what: str) -> None:
        if what != "get grad":
            self._before.add(tensor)


def saving_updated(before: Snapshot, step: Step) -> Step:
    """`step`, whose first call adds to `before` each tensor that it is about to update."""
    watchers = [_UpdateWatcher(before)]

    def watched(carry: list[Any], rows: list[Any]) -> tuple[list[Any], list[Any]]:
        if not watchers:
            return step(carry, rows)
        with observing(watchers.pop()):
            return step(carry, rows)

    return watched


def batchers() -> list[Batcher]:
    """The calls of `vmap` that are under way."""
    return [observer for observer in current_mode().observers if isinstance(observer, Batcher)]


def across_samples(value: Any, combine: Callable[[Any], Any]) -> Any:
    """One value for all the samples of each `vmap` under way, by `combine(values of samples)`."""
    observers = current_mode().observers
    for depth, observer in reversed(list(enumerate(observers))):
        if isinstance(observer, Batcher) and observer.varies(value):
            with switched(Mode(False, observers[:depth])):
                value = combine(observer.twin(value))
    return value


def run_while(step: Step, carry: Sequence[Any], most_steps: int) -> list[Any]:
    """Step while the first of `carry` is true, but at most `most_steps` times.

    Under `vmap` the loop lasts as long as its slowest sample. One that has finished keeps its
    carry, and repeats its last step, whose arguments the body is known to accept.
    """
    if not batchers():
        return Stepper(step, list(carry), [], most_steps, stops=True).run()[0]
    count = len(carry)

    def step_the_unfinished(state: list[Any], _: list[Any]) -> tuple[list[Any], list[Any]]:
        def newer(new: Any, old: Any) -> Any:
            return new if new is old else np.where(state[0], new, old)

        given = list(map(newer, state[:count], state[count:]))
        results, _ = step([copied(value) for value in given], [])
        return [*map(newer, results, state[:count]), *given], []

    return Stepper(step_the_unfinished, [*carry, *carry], [], most_steps, stops=True).run()[0][
        :count
    ]


def copied(value: Any) -> Any:
    """A copy that later writes to `value` do not reach. Scalars cannot be written to."""
    return value.copy() if isinstance(value, Tensor | np.ndarray) else value
