"""Takes training steps, many to a native call, and goes back when one of them fails."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import autograd_lite as ag

from ..holding import Holding
from ..marks import state_of, state_of_loss
from ..modes import in_modes
from ..module import Module
from ..named import Named
from ..objective import Loss
from ..optim import LBFGS, Optimizer
from ..optim.base import UPDATE_WORK, steps_by_itself, zeroes_by_itself
from ..optim.settings import Settings
from ..prediction import Predictor, compiled_forward
from ..schedules import Schedule
from ..state import Array
from ..substitution import runner_for
from ..switching import switched
from .feed import Feed
from .one_step import DivergenceError, step_functions
from .rollback import Mark, Rollback
from .tables import Chunk
from .trial import refuse_computed

_CHUNK_WORK = 4e10  # parameters times rows, which take about half a second


def _can_ask_ahead(schedule: Schedule, loss: Loss, optimizer: Optimizer) -> bool:
    """Whether the rates of many steps are known before the first, as a native loop needs them.

    They are not if the schedule reads what a step changes, or sets anything, such as a momentum.
    """
    named, of_loss = Named([schedule]), Named([loss]).usage
    return not (
        steps_by_itself(optimizer)
        or any(isinstance(part, Settings | Module | ag.Tensor) for part in named.parts.values())
        or named.usage.changed | named.usage.assigned_attributes | named.usage.assigned_variables
        or of_loss.changed | of_loss.assigned_attributes | of_loss.assigned_variables
    )


class Stepper:
    """Runs chunks of steps. Whatever interrupts one, the model and optimizer stay in step."""

    def __init__(
        self,
        model: Module,
        loss: Loss,
        optimizer: Optimizer,
        schedule: Schedule | None,
        clip_norm: float | None,
        holding: Holding,
    ) -> None:
        self._model, self._loss, self._optimizer = model, loss, optimizer
        self._schedule, self._clip_norm = schedule, clip_norm
        self._asks_ahead = schedule is not None and _can_ask_ahead(schedule, loss, optimizer)
        self._holding = holding
        self._taken = self._rows = 0  # the steps before the last epoch, and the rows of its batches
        self.rollback = Rollback(optimizer)
        self.look_at_model()

    def look_at_model(self) -> None:
        """At the start, and after each callback that may have changed it."""
        model, optimizer, cache = self._model, self._optimizer, self._optimizer._step_cache
        parts = state_of(model)
        self.rollback.find_state(parts, state_of_loss(self._loss))
        self._predictor: Predictor | None = None
        modes = self._holding.modes()
        if "modes" not in cache or cache["modes"] != modes:  # compiled steps know the object
            cache["modes"] = modes
        self._modes = cache["modes"]
        parameters = model.parameters()
        self._size = max(sum(parameter.size for parameter in parameters), 1)
        options = self._clip_norm, self._schedule is not None, runner_for(model, modes)
        # The functions hold these objects, so no id can be reused while it is noted here.
        settings = (*map(id, (model, *parameters)), self._loss, *options)
        if cache.get("settings") != settings:
            functions = step_functions(model, self._loss, optimizer, *options)
            cache.update(settings=settings, functions=functions, forward=None)
        self._eager, self._compiled = cache["functions"]

    def _most_steps(self, batch_size: int) -> int:
        """For one chunk: enough that its mark is not felt, and few enough to lose."""
        steps = _CHUNK_WORK // (self._size * (batch_size + 16))  # an update costs about 16 rows
        return int(min(max(steps, 1), 2**16))

    def run_epoch(self, feed: Feed, size: int, shuffle: bool, bar: Any) -> float:
        """The mean of the batches' losses, by their rows. One with no targets does not count."""
        total, counted = 0.0, 0
        self._taken, undo_shuffle = self._optimizer.steps, self.rollback.marked_draws()
        try:
            for chunk in feed.chunks(size, shuffle, self._most_steps):
                self._rows = chunk.batches.shape[1]
                part, rows = chunk.total(self._run(chunk))
                total, counted = total + part, counted + rows
                if bar is not None and feed.table is not None:
                    done = (chunk.batches.size + len(chunk.last)) / feed.table.length
                    bar.update(min(done, bar.total - bar.n))  # rounding must not pass its end
        except BaseException:
            if self._optimizer.steps == self._taken:
                undo_shuffle()
            raise
        return total / counted if counted else math.nan

    def _run(self, chunk: Chunk) -> Array:
        if not zeroes_by_itself(self._optimizer):
            self._optimizer.zero_grad()
        self.rollback.mark(chunk, self._most_steps(self._rows))
        try:
            losses = self._take(chunk, chunk.steps)
            if not self._finite():  # no later loss may come to show it
                raise DivergenceError("a parameter became NaN or infinite")
        except BaseException as error:
            steps, marks = self._optimizer.steps, self.rollback.usable()
            marks[-1].go_back()
            if isinstance(error, ag.FreedGraphError):
                refuse_computed(self._model)
            if not isinstance(error, DivergenceError):
                raise
            self._replay(marks, steps - self._optimizer.steps)
            raise DivergenceError(
                f"Training diverged: after {steps} steps, {error}. The model has the last good "
                f"weights, from step {self._optimizer.steps}. Lower the learning rate (now "
                f"{self._optimizer.lr:g}), scale the data, or pass clip_norm; ag.detect_anomaly() "
                "finds the operation."
            ) from None
        return losses

    def _take(self, chunk: Chunk, count: int) -> Array:
        """The first `count` steps of the chunk. Returns their losses."""
        sparse = chunk.table.is_sparse  # whose rows the compiled step cannot pick for itself
        arrays, batches, last = ((), chunk.batches, chunk.last) if sparse else chunk.load()
        has_gaps = chunk.table.has_gaps
        scans = not sparse and hasattr(self._compiled, "scan")
        taken, losses = self._optimizer.steps, np.empty(count)
        rates, schedule = [], self._schedule
        if schedule is not None and self._asks_ahead:
            rates.append(np.array([*map(schedule, range(taken, taken + count))], float))
            schedule = None  # what is left of it is asked before each step
        whole = min(len(batches), count)
        eager = next(  # how many steps run before the first compiled one
            (i for i in range(count) if self._compiles(taken + i, batches.shape[1])), count
        )
        position = 0
        with np.errstate(all="ignore"), ag.enable_grad(), in_modes(self._modes):
            while position < count:
                if eager <= position < whole - 1 and scans and schedule is None:
                    sequences = [sequence[position:whole] for sequence in (*rates, batches)]
                    shared = (has_gaps, *arrays)
                    losses[position:whole] = self._compiled.scan(*sequences, shared=shared).numpy()
                    position = whole
                    continue
                step = self._eager if position < eager else self._compiled
                rate = [sequence[position, ...] for sequence in rates]
                rate += [np.array(schedule(self._optimizer.steps), float)] if schedule else []
                rows: Any = batches[position] if position < whole else last
                rows, data = (None, chunk.table.read(rows)) if sparse else (rows, arrays)
                losses[position] = step(*rate, rows, has_gaps, *data).item()
                position += 1
        return losses

    @contextlib.contextmanager
    def predicting(self) -> Iterator[Predictor]:
        """The model in eval mode, compiled once the earlier epochs have cost as much as that.

        After an eager product OpenBLAS keeps its threads spinning for a tenth of a second, in which
        compiled steps have only one core.
        """
        cache = self._optimizer._step_cache
        if not cache["forward"] and self._compiles(self._taken, self._rows, False):
            cache["forward"] = compiled_forward(self._model)
        with switched(self._model, False):
            self._predictor = self._predictor or Predictor(self._model)
            self._predictor.compiled = cache["forward"]
            yield self._predictor

    def _compiles(self, taken: int, rows: int, more_to_come: bool = True) -> bool:
        """Eager and compiled steps round differently, so only counts decide between them. Then a
        resumed run gets the same bits."""
        calls = taken * self._optimizer.max_eval if isinstance(self._optimizer, LBFGS) else taken
        return ag.worth_compiling(calls + 1, self._size * (3 * rows + UPDATE_WORK), more_to_come)

    def _finite(self) -> bool:
        with ag.no_grad():  # in which a parameter converts with no copy
            return all(np.isfinite(np.asarray(p)).all() for p in self._optimizer.parameters)

    def _replay(self, marks: list[Mark], completed: int) -> None:
        """Reach the weights that the last completed step started from, whose loss was finite.

        Steps repeat bit for bit, so no copy of the weights has to be made at each one.
        """
        mark = marks[-1]
        if completed == 0 and len(marks) > 1:
            mark, completed = marks[-2], marks[-2].chunk.steps
        for count in (min(completed, mark.chunk.steps) - 1, 0):
            mark.go_back()
            with contextlib.suppress(ValueError):  # a loss with state of its own may not repeat
                self._take(mark.chunk, max(count, 0))
                if self._finite():
                    return
