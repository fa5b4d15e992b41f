"""Limited-memory BFGS, for smooth losses on a whole data set."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

import autograd_lite as ag

from ..arguments import count, within
from ..state import Array, Problems, State, as_array, mismatches
from .base import Optimizer, Params
from .line_search import Candidate, strong_wolfe

Closure = Callable[[], Any]


class LBFGS(Optimizer):
    """L-BFGS with a strong Wolfe line search. A `step` runs up to `max_iter` iterations.

    It ends sooner once no gradient exceeds `tolerance_grad`, the loss or the parameters change
    by less than `tolerance_change`, or `max_eval` losses were computed. The search branches on
    values, so put `ag.jit` on the closure and not around `step`. It moves all the parameters
    together, and so has no `update`: a subclass overrides `step`.

    >>> w = nn.Parameter([0.0, 0.0])
    >>> optimizer = nn.optim.LBFGS([w])
    >>> def closure():
    ...     optimizer.zero_grad()
    ...     loss = np.sum((w - np.array([1.0, 2.0])) ** 2)
    ...     loss.backward()
    ...     return loss
    >>> _ = optimizer.step(closure); w.numpy().round(6)
    array([1., 2.])
    """

    _STANDARD = Optimizer._STANDARD | {"_history"}

    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
    ) -> None:
        if type(self).update is not Optimizer.update:
            raise TypeError("LBFGS never calls update(), since it searches. Override step instead.")
        super().__init__(params, lr)
        if len(self.groups) > 1:
            raise ValueError(f"LBFGS takes one list of parameters, not {len(self.groups)} groups.")
        self.max_iter = count(max_iter, "max_iter")
        self.max_eval = count(max_iter * 5 // 4 if max_eval is None else max_eval, "max_eval")
        self.tolerance_grad = within(tolerance_grad, "tolerance_grad")
        self.tolerance_change = within(tolerance_change, "tolerance_change")
        self.history_size = count(history_size, "history_size")
        self._size = sum(parameter.size for parameter in self.parameters)
        self._history: list[Array] = []  # each is a move, stacked on the change of gradient
        self._evaluations = 0

    def step(self, closure: Closure | None = None) -> Any:
        """`closure` zeroes the gradients, runs backward and returns the loss.

        Returns the loss from before the step. If the closure raises, the parameters are left
        at the last point that was accepted.
        """
        if closure is None:
            raise TypeError("LBFGS computes the loss many times: call step(closure).")
        self._evaluations = 0
        first_loss, gradient = self._evaluate(closure)
        loss, point = first_loss.item(), _flat([p.numpy() for p in self.parameters])
        try:
            for _ in range(self.max_iter):
                largest = np.abs(gradient).max()
                if not (math.isfinite(loss) and self.tolerance_grad < largest < math.inf):
                    break
                direction = self._direction(gradient)
                start = Candidate(0.0, loss, float(gradient @ direction), gradient)
                # With no curvature known yet, the gradient's own length means nothing.
                scale = 1.0 if self._history else min(1.0, 1 / float(np.abs(gradient).sum()))
                along = partial(self._candidate, closure, point, direction)
                found = strong_wolfe(along, start, self.groups[0].lr * scale)
                if found is start:  # the history may describe an earlier loss: drop it, and retry
                    if not self._history:
                        break
                    self._history.clear()
                    continue
                move = found.distance * direction
                self._remember(move, found.gradient - gradient)
                point, gradient, loss = point + move, found.gradient, found.loss
                change = min(start.loss - loss, np.abs(move).max())
                if change < self.tolerance_change or self._evaluations >= self.max_eval:
                    break
        finally:
            self._move_to(point)
        self._steps.assign(self._steps + 1)
        return first_loss

    def _evaluate(self, closure: Closure) -> tuple[Any, Array]:
        self._evaluations += 1
        self.zero_grad()
        with ag.enable_grad():
            loss = closure()
        gradients = [parameter.grad for parameter in self.parameters]
        if loss is None or all(gradient is None for gradient in gradients):
            raise RuntimeError("The closure must call loss.backward(), and return the loss.")
        pairs = zip(self.parameters, gradients, strict=True)
        flat = _flat([np.zeros(p.shape) if g is None else g.numpy() for p, g in pairs])
        return ag.astensor(loss).detach(), flat

    def _candidate(
        self, closure: Closure, point: Array, direction: Array, distance: float
    ) -> Candidate:
        with np.errstate(all="ignore"):  # a candidate that overflows is simply too far
            self._move_to(point + distance * direction)
            loss, gradient = self._evaluate(closure)
            return Candidate(distance, loss.item(), float(gradient @ direction), gradient)

    def _move_to(self, point: Array) -> None:
        start = 0
        for parameter in self.parameters:
            if parameter.requires_grad:
                parameter.assign(point[start : start + parameter.size].reshape(parameter.shape))
            start += parameter.size

    def _remember(self, move: Array, change: Array) -> None:
        if move @ change > 1e-10 * np.linalg.norm(move) * np.linalg.norm(change):
            self._history.append(np.stack([move, change]))
            del self._history[: -self.history_size]

    def _direction(self, gradient: Array) -> Array:
        """Minus the gradient, times the inverse Hessian that the history implies."""
        direction, undone = -gradient, []
        for move, change in reversed(self._history):
            curvature = move @ change
            factor = (move @ direction) / curvature
            direction -= factor * change
            undone.append((move, change, curvature, factor))
        if undone:
            _, change, curvature, _ = undone[0]
            direction *= curvature / (change @ change)
        for move, change, curvature, factor in reversed(undone):
            direction += (factor - (change @ direction) / curvature) * move
        return direction

    def state_dict(self) -> State:
        history = np.array(self._history).reshape(len(self._history), 2, self._size)
        return {**super().state_dict(), "history": history}

    def mismatches(self, state: Mapping[str, Any]) -> Problems:
        history = {name: value for name, value in state.items() if name == "history"}
        pairs = np.shape(state.get("history", ()))[:1]
        wanted = np.broadcast_to(ag.tensor(0.0), (*pairs, 2, self._size))
        others = {name: value for name, value in state.items() if name != "history"}
        return super().mismatches(others) | mismatches({"history": wanted}, history)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._history = [pair.astype(np.float64) for pair in as_array(state["history"])]


def _flat(arrays: list[Array]) -> Array:
    return np.concatenate([array.ravel() for array in arrays], dtype=np.float64)
