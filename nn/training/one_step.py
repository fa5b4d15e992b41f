"""The function that takes one training step, eager and compiled."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

import autograd_lite as ag

from ..members import instructions_of, is_our_module
from ..module import Module
from ..objective import Loss, batch_loss
from ..optim import LBFGS, Optimizer, clip_grad_norm
from ..optim.base import zeroes_by_itself
from ..samples import map_arrays
from ..substitution import Runner
from .tables import is_excused
from .trial import require_found

Step = Callable[..., ag.Tensor]


class DivergenceError(FloatingPointError, ValueError):
    """Training made a NaN or an infinity. The model has the last weights whose loss was finite.

    >>> nn.fit(nn.Linear(1, 1), [[1.0]], [1e30], loss=nn.losses.mse)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    nn.training.one_step.DivergenceError: Training diverged: after 0 steps, the loss became inf. ...
    """


def _picked(rows: Any, data: tuple[Any, ...]) -> Any:
    """With no `rows`, the data is the batch already."""
    return data if rows is None else map_arrays(lambda array: array[rows], data)


def _require_finite(loss: Any) -> None:
    try:
        ag.check(np.isfinite(loss), "the loss became {}", loss)
    except ValueError as error:
        raise DivergenceError(*error.args) from None


def step_functions(
    model: Module,
    loss: Loss,
    optimizer: Optimizer,
    clip_norm: float | None,
    scheduled: bool,
    run: Runner,
) -> tuple[Step, Step]:
    """`step(rows, has_gaps, x, y, *weights)` trains on these rows, and returns their loss. If it is
    `scheduled`, it first takes the rate.

    They are closures and not methods, since `jit` guards all that a function can reach.
    """
    trained = set(map(id, optimizer.parameters))
    zeroes = zeroes_by_itself(optimizer)
    cleared = tuple(p for p in model.parameters() if id(p) not in trained)
    cleared += () if zeroes else tuple(optimizer.parameters)
    loss, searches = batch_loss(loss), isinstance(optimizer, LBFGS)
    known = frozenset(map(id, model.parameters()))
    strays: list[weakref.ref[ag.Tensor]] = []

    def evaluate(rows: Any, *data: Any) -> ag.Tensor:
        x, y, *weights = _picked(rows, data)
        if zeroes:
            optimizer.zero_grad()
        for parameter in cleared:
            parameter.grad = None
        prediction = run(model, x)
        require_found(model, prediction, known, strays)
        value: ag.Tensor = loss(prediction, y, *weights)
        value.backward()
        if clip_norm is not None:
            clip_grad_norm(optimizer.parameters, clip_norm)
        return value.detach()

    def stepping(gradient: Step) -> Step:
        def step(*arguments: Any) -> Any:
            if scheduled:
                optimizer.lr = arguments[0]
            rows, has_gaps, x, y, *weights = arguments[scheduled:]
            if searches:
                value = optimizer.step(lambda: gradient(rows, x, y, *weights))
                _require_finite(value)
                return value
            value = gradient(rows, x, y, *weights)
            if has_gaps:
                _require_finite(np.where(is_excused(value, _picked(rows, (y,))), 0, value))
            else:
                _require_finite(value)
            optimizer.step()
            for parameter in cleared:  # so that compiled code need not store any gradient
                parameter.grad = None
            return value

        return step

    eager = stepping(evaluate)
    eager.__qualname__ = evaluate.__qualname__ = "nn.fit"  # for a warning that it does not compile
    if searches or _counts_in_python(optimizer):
        return eager, stepping(ag.jit(evaluate))
    return eager, ag.jit(eager)


def _counts_in_python(optimizer: Optimizer) -> bool:
    """Whether a `step` of the user's reads a number that is new each time, which jit cannot follow:
    `self.steps`, or a hyperparameter that it also sets. Then only the gradient is compiled, and
    the update compiles itself."""
    classes = [kind for kind in type(optimizer).__mro__ if not is_our_module(kind.__module__)]
    read, written, methods = set[str](), set[str](), ["step"]
    for name in methods:  # which grows by those that each one names
        for instruction in instructions_of(vars(kind).get(name) for kind in classes):
            if instruction.opname == "STORE_ATTR":
                written.add(instruction.argval)
            elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                read.add(instruction.argval)
                methods += [instruction.argval] * (instruction.argval not in methods)
    return "steps" in read or not (read & written).isdisjoint(optimizer.tensors)
