"""The points that a fit can go back to: one before each chunk."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

import autograd_lite as ag

from ..draws import is_generator, marked_draws
from ..marks import Changeable, in_turn, is_large
from ..module import Module
from ..optim import Optimizer
from ..state import Array
from .surroundings import Surroundings
from .tables import Chunk


class Mark(NamedTuple):
    """All that changes in training, as it was before `chunk`."""

    chunk: Chunk
    go_back: Callable[[], None]


class Rollback:
    """Marks the state of a model, its optimizer and their generators.

    A large ndarray is mostly a constant table, and a copy for each chunk would take longer than
    the steps. So it is only compared with its copy now and then, until it is seen to change.
    """

    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer
        self._copies: dict[int, tuple[Array, Array]] = {}  # each large array and its copy, by id
        self._written = False  # whether training has been seen to write to a large array
        self._compared: Mark | None = None  # the last mark at which the copies were known to hold
        self._next_comparison = 0  # in steps of the optimizer
        self._marks: list[Mark] = []  # the last two

    def find_state(self, of_model: list[object], of_loss: list[object]) -> None:
        """Note what there is to mark, given all that the model and the loss hold."""
        statistics = [part for part in of_loss if isinstance(part, ag.Tensor | np.ndarray)]
        self._of_model = [*of_model, *self._optimizer.parameters, *statistics]
        everything = [*self._of_model, *of_loss, *self._optimizer._parts()]
        parts = {id(part): part for part in everything}.values()
        self._small = Changeable(part for part in parts if not is_large(part))
        self._large = {id(part): part for part in parts if is_large(part)}
        self._generators = list(filter(is_generator, parts))
        self._surroundings: Surroundings | None = None

    def marked_draws(self) -> Callable[[], None]:
        return marked_draws(self._generators)

    def marked_model(self, model: Module, predict: Callable[[], object]) -> Callable[[], None]:
        """A function that brings back the present weights and attributes, and whatever else
        `predict` depends on. What is frozen by then stays so."""
        changeable = Changeable(self._of_model)
        if self._surroundings is None or not self._surroundings.is_current():
            self._surroundings = Surroundings(model, self._of_model)
        tensors, steps = (
            changeable.tensors,
            [changeable.marked(), self._surroundings.marked(predict)],
        )

        def go_back() -> None:
            flags = [tensor.requires_grad for tensor in tensors]
            for step in steps:
                step()
            for tensor, flag in zip(tensors, flags, strict=True):
                tensor.requires_grad = flag

        return go_back

    def mark(self, chunk: Chunk, interval: int) -> None:
        """Large arrays are compared after the first chunk, and then every `interval` steps."""
        steps, is_new = self._optimizer.steps, self._copies.keys() != self._large.keys()
        is_due = is_new or self._written or not self._large or steps >= self._next_comparison
        if is_due:
            self._written = self._written or self._differ()
            if self._written and self._marks and self._marks[-1] is not self._compared:
                self._marks.clear()  # their copies may be older than they are
            if is_new or self._written:
                self._copies = {key: (array, array.copy()) for key, array in self._large.items()}
            self._next_comparison = steps + (1 if is_new else interval)
        large = [partial(np.copyto, *pair) for pair in self._copies.values()]
        mark = Mark(chunk, in_turn(self._small.marked(), self.marked_draws(), *large))
        self._marks = [*self._marks[-1:], mark]
        self._compared = mark if is_due else self._compared

    def usable(self) -> list[Mark]:
        """After a failure, the marks that hold a whole state. The latest is last."""
        if self._compared is None or self._compared is self._marks[-1] or not self._differ():
            return self._marks
        return [self._compared]

    def _differ(self) -> bool:
        for pair in self._copies.values():
            pieces = [np.array_split(array, array.nbytes // 2**18) for array in pair]
            if any(new.tobytes() != old.tobytes() for new, old in zip(*pieces, strict=True)):
                return True
        return False
