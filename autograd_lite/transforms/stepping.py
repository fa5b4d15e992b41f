"""A loop on flat lists of arrays, which `scan` and `while_loop` are both brought to.

It runs as a Python loop, so that derivatives, `vmap` and `checkpoint` need no rule for it. Only
an observer that asks for whole loops, as `jit` does, sees anything else.
"""

import operator
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..core import Observer, Snapshot, Tensor, current_mode, observing
from ..ops.values import holds_anywhere
from .batching import Batcher, SamplesPart
from .effects import state_reached
from .trace import is_mutable

PYTHON_NUMBERS = (bool, int, float, complex)
Arrays = list[Any]
"""Each is a Tensor, an ndarray or a number."""
Stepped = tuple[Arrays, Arrays]
"""The carry, and what is collected: one row of each after a step, the stacks after a loop."""
Step = Callable[[Arrays, Arrays], Stepped]
"""It takes the carry, and one row of each sequence."""


@dataclass
class Stepper:
    """A loop and how far it has come.

    A `while_loop` is one that `stops`: its first carry is a flag, and it ends once that is false.
    The last few carries are `common` to all the samples of a `vmap`, as the state of `ag.random`
    is. `function` holds the user's code that `step` calls, if there is any.
    """

    step: Step
    carry: Arrays
    sequences: Arrays
    length: int
    reverse: bool = False
    stops: bool = False
    common: int = 0
    function: object = None
    rows: list[Arrays] = field(default_factory=list)  # what each step so far has collected

    def run(self) -> Stepped:
        own = len(self.carry) - self.common
        takers = [x for x in current_mode().observers if isinstance(x, LoopObserver)]
        carry, stacks = takers[-1].loop(self) if takers else self.for_each_sample().finish()
        return [*carry[:own], *carry[len(carry) - self.common :]], stacks  # without a second set

    def for_each_sample(self) -> "Stepper":
        """Under `vmap`, a loop that stops lasts as long as its slowest sample."""
        if not self.stops or not batchers():
            return self
        own = len(self.carry) - self.common
        carry = [*self.carry[:own], *self.carry]
        step = keeping_finished(self.step, own, _all_go_on)
        return replace(self, step=_without_effects(step, self.function), carry=carry, rows=[])

    def goes_on(self) -> bool:
        return len(self.rows) < self.length and (not self.stops or holds_anywhere(self.carry[0]))

    def advance(self) -> None:
        position = self.length - 1 - len(self.rows) if self.reverse else len(self.rows)
        self.carry, row = self.step(self.carry, [rows[position] for rows in self.sequences])
        self.rows.append(row)

    def finish(self) -> Stepped:
        """Take the remaining steps one by one."""
        while self.goes_on():
            self.advance()
        columns = zip(*self.rows[:: -1 if self.reverse else 1], strict=True)
        return self.carry, [np.stack(_of_one_dtype(column)) for column in columns]


def keeping_finished(
    step: Step, own: int, all_go_on: Callable[[Any], bool] = lambda flags: False
) -> Step:
    """`step`, for samples that finish at different times. Its first `own` carries come twice.

    The first set is the result, which a finished sample keeps. The second is what `step` gets. It
    stays one step behind for a finished sample, since the body might not accept the carry that the
    sample ended with. A Python number is the same for all that go on, so there it stays a number.
    """

    def advanced(flags: Any, news: Arrays, olds: Arrays, keeps_numbers: bool) -> Arrays:
        if all_go_on(flags):
            return news
        going = np.any(flags)
        return [
            new if keeps_numbers and is_weak(new) else _chosen(going, new, old)
            for new, old in zip(news, olds, strict=True)
        ]

    def step_the_unfinished(carry: Arrays, rows: Arrays) -> Stepped:
        kept, given = carry[:own], carry[own : 2 * own]
        results, row = step([kept[0], *map(copied, given[1:]), *carry[2 * own :]], rows)
        kept = advanced(kept[0], results[:own], kept, keeps_numbers=False)
        given = advanced(kept[0], results[:own], given, keeps_numbers=True)
        return [*kept, *given, *results[own:]], row

    return step_the_unfinished


def _chosen(going: Any, new: Any, old: Any) -> Any:
    for number in (new, old):
        if type(number) is int:
            np.int64(number)  # which raises, where np.where would wrap
    chosen = np.where(going, new, old)
    return chosen if is_mutable(new) else chosen[()]


def _all_go_on(flags: Any) -> bool:
    return not holds_anywhere(~np.any(flags))


def _without_effects(step: Step, function: object) -> Step:
    """A finished sample's step is thrown away, so it must not raise, warn or store anything.

    If it does raise or store, `vmap` is told to halve the batch, and so to part the samples.
    """
    before: list[object] = []

    def checked(carry: Arrays, rows: Arrays) -> Stepped:
        if _all_go_on(carry[0]):
            return step(carry, rows)
        parting = SamplesPart([x for x in batchers() if x.varies(carry[0])])
        before[:] = before or state_reached([function])
        errors: list[str] = []
        warned: Any = {error: "call" for error, action in np.geterr().items() if action == "warn"}
        warned |= {"call": lambda error, _: errors.append(error)} if warned else {}
        try:
            with np.errstate(**warned):
                results = step(carry, rows)
        except Exception:
            raise parting from None
        after = state_reached([function])
        if before[0] != after[0] or not all(map(operator.is_, before[1:], after[1:])):
            raise parting
        kept = results[0][: len(carry) // 2] if errors else []
        if any(holds_anywhere(~np.isfinite(value)) for value in kept):
            warnings.warn(f"{errors[0]} encountered in while_loop", RuntimeWarning, stacklevel=2)
        return results

    return checked


class LoopObserver(Observer):
    """An observer that takes a loop whole, where others see each operation of each step."""

    def loop(self, stepper: Stepper) -> Stepped:
        return stepper.for_each_sample().finish()


class UndoLog(Observer):
    """Keeps the tensors that are `changed` while it observes, and how they were `before`."""

    def __init__(self) -> None:
        self.before = Snapshot()
        self.changed: dict[int, Tensor] = {}  # by id

    def accessed(self, tensor: Tensor, what: str) -> None:
        if what != "get grad":
            self.before.add(tensor)
            self.changed[id(tensor)] = tensor

    def after(self) -> Snapshot:
        """Those tensors as they are now."""
        snapshot = Snapshot()
        for tensor in self.changed.values():
            with suppress(RuntimeError):  # it was made inside vmap, and ended with that
                snapshot.add(tensor)
        return snapshot

    def observing_first(self, step: Step) -> Step:
        """`step`, with only its first call observed. A jitted body runs compiled in the others."""
        unused = [self]

        def observed(carry: Arrays, rows: Arrays) -> Stepped:
            if not unused:
                return step(carry, rows)
            with observing(unused.pop()):
                return step(carry, rows)

        return observed


def batchers() -> list[Batcher]:
    """The calls of `vmap` that are under way."""
    return [observer for observer in current_mode().observers if isinstance(observer, Batcher)]


def copied(value: Any) -> Any:
    """A copy that later writes to `value` do not reach. Scalars cannot be written to."""
    return value.copy() if is_mutable(value) else value


def is_weak(value: object) -> bool:
    """Whether it is a Python number, or stands for one, and so takes the dtype that it meets."""
    return type(value) in PYTHON_NUMBERS or getattr(type(value), "_is_weak", False)


def typed(value: Any, like: Any) -> Any:
    """`value` in the dtype of `like`. If `like` is a Python number, `value` stays as it is."""
    if is_weak(like) or (not is_weak(value) and value.dtype == like.dtype):
        return value
    return value.astype(like.dtype) if isinstance(value, Tensor) else like.dtype.type(value)


def _of_one_dtype(column: Sequence[Any]) -> Arrays:
    like = next((value for value in column if not is_weak(value)), 0)
    return [typed(value, like) for value in column]
