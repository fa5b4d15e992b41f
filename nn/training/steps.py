"""Takes training steps, many to a native call, and goes back when one of them fails."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

import autograd_lite as ag

from ..data import BLOCK_BYTES
from ..draws import is_generator, marked_draws
from ..marks import Changeable
from ..members import walk
from ..modes import Modes, in_modes
from ..module import Module
from ..objective import Loss, batch_loss
from ..optim import LBFGS, Optimizer, clip_grad_norm
from ..optim.base import UPDATE_WORK
from ..prediction import Forward, compiled_forward
from ..samples import map_arrays, run
from ..schedules import Schedule
from ..state import Array
from .tables import Chunk, is_excused
from .trial import refuse_computed, require_found


class DivergenceError(FloatingPointError, ValueError):
    """Training made a NaN or an infinity. The model has the last weights whose loss was finite.

    >>> nn.fit(nn.Linear(1, 1), [[1.0]], [1e30], loss=nn.losses.mse)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    nn.training.steps.DivergenceError: Training diverged: after 0 steps, the loss became inf. ...
    """


def _picked(rows: Any, data: tuple[Any, ...]) -> Any:
    """With no `rows`, the data is the batch already."""
    return data if rows is None else map_arrays(lambda array: array[rows], data)


def _require_finite(loss: Any) -> None:
    try:
        ag.check(np.isfinite(loss), "the loss became {}", loss)
    except ValueError as error:
        raise DivergenceError(*error.args) from None


def _step_functions(
    model: Module, loss: Loss, optimizer: Optimizer, clip_norm: float | None, scheduled: bool
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """One step, eager and compiled. Plain closures, since `jit` guards all that they can reach."""
    trained = set(map(id, optimizer.parameters))
    parameters = (*optimizer.parameters, *[p for p in model.parameters() if id(p) not in trained])
    loss = batch_loss(loss)
    known = frozenset(map(id, model.parameters()))
    strays: list[Any] = []

    def backward(x: Any, y: Any, *weights: Any) -> Any:
        for parameter in parameters:
            parameter.grad = None
        prediction = run(model, x)
        require_found(model, prediction, known, strays)
        value = loss(prediction, y, *weights)
        value.backward()
        if clip_norm is not None:
            clip_grad_norm(optimizer.parameters, clip_norm)
        return value.detach()

    def descend(rows: Any, has_gaps: bool, *data: Any) -> Any:
        x, y, *weights = _picked(rows, data)
        value = backward(x, y, *weights)
        _require_finite(np.where(is_excused(value, y), 0, value) if has_gaps else value)
        optimizer.step()
        for parameter in parameters:  # so that compiled code need not store any gradient
            parameter.grad = None
        return value

    def evaluate(rows: Any, *data: Any) -> Any:
        return backward(*_picked(rows, data))

    def search(gradient: Callable[..., Any]) -> Callable[..., Any]:
        def step(rows: Any, has_gaps: bool, *data: Any) -> Any:
            value = optimizer.step(lambda: gradient(rows, *data))  # type: ignore[call-arg]
            _require_finite(value)
            return value

        return step

    def at_rate(step: Callable[..., Any]) -> Callable[..., Any]:
        def scheduled_step(rate: Any, *batch: Any) -> Any:
            optimizer.lr = rate
            return step(*batch)

        return scheduled_step if scheduled else step

    if isinstance(optimizer, LBFGS):
        return at_rate(search(evaluate)), at_rate(search(ag.jit(evaluate)))
    step = at_rate(descend)
    step.__qualname__ = "nn.fit"  # for the warning about a loss that cannot be compiled
    return step, ag.jit(step)


def _training_modes(model: Module, optimizer: Optimizer) -> Modes:
    """For a model in eval mode: all of it trains, but for the parts with nothing left to learn."""
    trained = {id(parameter) for parameter in optimizer.parameters if parameter.requires_grad}
    modes: dict[int | None, bool] = dict.fromkeys(map(id, model.modules()), True)
    for part in model.modules()[1:]:
        if (own := part.parameters()) and trained.isdisjoint(map(id, own)):
            for module in part.modules():
                modes.pop(id(module), None)
    return modes


class _Mark(NamedTuple):
    """All that changes in training, as it was before `chunk`."""

    chunk: Chunk
    undo: list[Callable[[], None]]


class Stepper:
    """Runs chunks of steps. Whatever interrupts one, the model and optimizer stay in step."""

    def __init__(
        self,
        model: Module,
        loss: Loss,
        optimizer: Optimizer,
        schedule: Schedule | None,
        clip_norm: float | None,
    ) -> None:
        self._optimizer, self._schedule = optimizer, schedule
        scheduled = schedule is not None
        # The functions hold these objects, so no id can be reused while it is noted here.
        parameters = model.parameters()
        settings = (*map(id, (model, *parameters)), loss, clip_norm, scheduled)
        if optimizer._step_cache.get("settings") != settings:
            functions = _step_functions(model, loss, optimizer, clip_norm, scheduled)
            optimizer._step_cache.update(settings=settings, functions=functions, forward=None)
        self._eager, self._compiled = optimizer._step_cache["functions"]
        self._model = model
        self._flags: Modes | None = None
        self.find_state()
        self._size = max(sum(parameter.size for parameter in parameters), 1)
        self._previous: _Mark | None = None

    def find_state(self) -> None:
        """Note all that training may change in the model and the optimizer, and in which modes."""
        model, optimizer = self._model, self._optimizer
        parts, of_optimizer = [part for _, part in walk(model)], optimizer._parts()
        self._of_model = Changeable(parts + optimizer.parameters)
        self._of_optimizer = Changeable(of_optimizer)
        self._generators = [*filter(is_generator, parts + of_optimizer)]
        # A model in train mode may have parts that were set to eval on purpose. Their flags also
        # outlast a callback's `model.eval()`.
        if model.training:
            self._flags = {id(part): part.training for part in parts if isinstance(part, Module)}
        modes = None if model.training else self._flags or _training_modes(model, optimizer)
        cache = optimizer._step_cache
        if "modes" not in cache or cache["modes"] != modes:  # compiled steps know the object
            cache["modes"] = modes
        self._modes = cache["modes"]

    def marked_model(self) -> Callable[[], None]:
        """A function that brings back the present weights and attributes. What is frozen by then
        stays so."""
        tensors, restore = self._of_model.tensors, self._of_model.marked()

        def go_back() -> None:
            flags = [tensor.requires_grad for tensor in tensors]
            restore()
            for tensor, flag in zip(tensors, flags, strict=True):
                tensor.requires_grad = flag

        return go_back

    def most_steps(self, batch_size: int) -> int:
        """A chunk of at most about 0.5 s: cheap to mark, and little to lose."""
        return int(min(max(4e10 // (self._size * (batch_size + 16)), 1), 2**16))

    def run(self, chunks: Iterable[Chunk]) -> Iterator[tuple[Chunk, float, int]]:
        """Take each chunk's steps. Gives the sum over its rows of their batch's loss, and how many
        rows had one."""
        taken, undo_shuffle = self._optimizer.steps, marked_draws(self._generators)
        try:
            for chunk in chunks:
                yield chunk, *self._run(chunk)
        except BaseException:
            if self._optimizer.steps == taken:
                undo_shuffle()
            raise

    def _run(self, chunk: Chunk) -> tuple[float, int]:
        self._optimizer.zero_grad()
        # A large array is taken for a constant, since a copy for each chunk would be felt.
        undo = [each.marked(BLOCK_BYTES) for each in (self._of_model, self._of_optimizer)]
        mark = _Mark(chunk, [*undo, marked_draws(self._generators)])
        try:
            losses = self._take(chunk, chunk.steps)
            if not self._finite():  # no later loss may come to show it
                raise DivergenceError("a parameter became NaN or infinite")
        except BaseException as error:
            steps = self._optimizer.steps
            self._go_back(mark)
            if isinstance(error, RuntimeError) and "retain_graph" in str(error):
                refuse_computed(self._model)
            if not isinstance(error, DivergenceError):
                raise
            self._replay(mark, steps - self._optimizer.steps)
            raise DivergenceError(
                f"Training diverged: after {steps} steps, {error}. The model has the last good "
                f"weights, from step {self._optimizer.steps}. Lower the learning rate (now "
                f"{self._optimizer.lr:g}), scale the data, or pass clip_norm; ag.detect_anomaly() "
                "finds the operation."
            ) from None
        self._previous = mark
        whole, total, rows = len(chunk.batches), 0.0, 0
        for part, size in (
            (losses[:whole], chunk.batches.shape[1]),
            (losses[whole:], len(chunk.last)),
        ):
            part = part[~np.isnan(part)] if chunk.table.has_gaps else part
            total, rows = total + size * float(part.sum()), rows + size * len(part)
        return total, rows

    def _take(self, chunk: Chunk, count: int) -> Array:
        """The first `count` steps of the chunk. Returns their losses."""
        sparse = chunk.table.is_sparse  # whose rows the compiled step cannot pick for itself
        arrays, batches, last = ((), chunk.batches, chunk.last) if sparse else chunk.load()
        has_gaps = chunk.table.has_gaps
        scans = not sparse and hasattr(self._compiled, "scan")
        taken, losses = self._optimizer.steps, np.empty(count)
        rates = []
        if self._schedule is not None:
            rates.append(np.array([*map(self._schedule, range(taken, taken + count))], float))
        whole = min(len(batches), count)
        eager = next(
            (i for i in range(count) if self._compiles(taken + i, batches.shape[1])), count
        )
        position = 0
        with np.errstate(all="ignore"), ag.enable_grad(), in_modes(self._modes):
            while position < count:
                if eager <= position < whole - 1 and scans:
                    sequences = [sequence[position:whole] for sequence in (*rates, batches)]
                    shared = (has_gaps, *arrays)
                    losses[position:whole] = self._compiled.scan(*sequences, shared=shared).numpy()
                    position = whole
                    continue
                step = self._eager if position < eager else self._compiled
                rate = [sequence[position, ...] for sequence in rates]
                rows: Any = batches[position] if position < whole else last
                rows, data = (None, chunk.table.read(rows)) if sparse else (rows, arrays)
                losses[position] = step(*rate, rows, has_gaps, *data).item()
                position += 1
        return losses

    def compiled_forward(self, taken: int, rows: int) -> Forward | None:
        """For validation, once the steps `taken` have cost as much as compiling it would.

        After an eager product OpenBLAS keeps its threads spinning for a tenth of a second, in which
        compiled steps have only one core.
        """
        cache = self._optimizer._step_cache
        if not cache["forward"] and self._compiles(taken, rows, False):
            cache["forward"] = compiled_forward(self._model)
        return cache["forward"]  # type: ignore[no-any-return]

    def _compiles(self, taken: int, rows: int, more_to_come: bool = True) -> bool:
        """Eager and compiled steps round differently, so only counts decide between them. Then a
        resumed run gets the same bits."""
        calls = taken * self._optimizer.max_eval if isinstance(self._optimizer, LBFGS) else taken
        return ag.worth_compiling(calls + 1, self._size * (3 * rows + UPDATE_WORK), more_to_come)

    def _finite(self) -> bool:
        with ag.no_grad():  # in which a parameter converts with no copy
            return all(np.isfinite(np.asarray(p)).all() for p in self._optimizer.parameters)

    def _go_back(self, mark: _Mark) -> None:
        """This allocates nothing, since the cause may be a lack of memory."""
        for undo in mark.undo:
            undo()

    def _replay(self, mark: _Mark, completed: int) -> None:
        """Reach the weights that the last completed step started from, whose loss was finite.

        Steps repeat bit for bit, so no copy of the weights has to be made at each one.
        """
        if completed == 0 and self._previous is not None:
            mark, completed = self._previous, self._previous.chunk.steps
        for count in (completed - 1, 0):
            self._go_back(mark)
            with contextlib.suppress(ValueError):  # a loss with state of its own may not repeat
                self._take(mark.chunk, max(count, 0))
                if self._finite():
                    return
