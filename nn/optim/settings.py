"""Hyperparameters read and write like attributes, but live in float64 Tensors.

So a compiled step reads them afresh on each call, and `optimizer.lr = 0.01` compiles nothing.
"""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

import numpy as np

import autograd_lite as ag

from .. import habits

# While `Optimizer.update` runs: the optimizer, and the group and dtype of the parameter.
Updating = tuple["Settings", "Group", np.dtype[Any]]
updating: ContextVar[Updating | None] = ContextVar("nn.updating", default=None)

_FRACTIONS = ("momentum", "shrink", "alpha")
_NOT_NEGATIVE = ("lr", "eps", "weight_decay")
_SKIPPED_AT_ZERO = ("momentum", "shrink", "weight_decay", "nesterov")


def checked(name: str, value: Any, shape: tuple[int, ...] | None = None) -> ag.Tensor:
    if isinstance(value, ag.Tensor):
        value = value.detach()
    tensor = ag.tensor(value, dtype=np.float64)
    if name in (*_FRACTIONS, *_NOT_NEGATIVE, *_SKIPPED_AT_ZERO) and tensor.ndim:
        raise ValueError(
            f"{name} must be one number, not shape {tensor.shape}. To vary it between parameters, "
            f"pass groups: [{{'params': [...], {name!r}: ...}}, ...]."
        )
    if shape is not None and tensor.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {tensor.shape}.")
    number = value if isinstance(value, float) else tensor  # a float compares much faster
    if name == "betas":
        ag.check((number >= 0) & (number < 1), "betas must be from 0 to below 1, not {}.", number)
    elif name in _FRACTIONS:
        ag.check((number >= 0) & (number <= 1), name + " must be from 0 to 1, not {}.", number)
    elif name in _NOT_NEGATIVE:
        valid = (number >= 0) & (number < np.inf)
        ag.check(valid, name + " must be finite and at least 0, not {}.", number)
    return tensor


class Settings:
    """`tensors` holds each hyperparameter. `nonzero` says which terms a step has to compute."""

    # Empty at first, since a subclass may set attributes of its own before it calls __init__.
    tensors: dict[str, ag.Tensor] = {}  # noqa: RUF012 (never changed)
    nonzero: dict[str, bool]

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.tensors = {name: checked(name, value) for name, value in values.items()}
        self.nonzero = {}
        self._find_zeros()

    def _find_zeros(self) -> None:
        for name in _SKIPPED_AT_ZERO:
            if name in self.tensors:
                self.nonzero[name] = bool(self.tensors[name].any())

    def _in_update(self) -> tuple["Settings", np.dtype[Any] | None]:
        """The group and dtype of the parameter that is being updated, or else (self, None)."""
        now = updating.get()
        return now[1:] if now is not None and now[0] is self else (self, None)

    def __getattr__(self, name: str) -> Any:
        if name not in self.tensors:
            raise habits.missing(type(self).__name__, name, habits.OPTIMIZER)
        group, dtype = self._in_update()
        if dtype is not None:
            return group.tensors[name].astype(dtype)
        value = self.tensors[name].tolist()
        return tuple(value) if isinstance(value, list) else value

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.tensors:
            tensor = checked(name, value, self.tensors[name].shape)
            zero = name in self.nonzero and not isinstance(value, ag.Tensor) and not np.any(value)
            self._set(name, tensor, not zero)
        else:
            object.__setattr__(self, name, value)

    def _set(self, name: str, value: ag.Tensor, nonzero: bool) -> None:
        self.tensors[name].assign(value)
        if name in self.nonzero:
            self.nonzero[name] = nonzero


class Group(Settings):
    """Parameters that share hyperparameters, each with the optimizer's state for it.

    A group keeps the values that it was given, except that its rate stays in proportion to the
    optimizer's, so that one schedule moves every group.
    """

    def __init__(
        self, parameters: list[ag.Tensor], optimizer: Settings, own: Mapping[str, Any]
    ) -> None:
        super().__init__(optimizer.tensors)
        self.parameters = parameters
        self.states: list[dict[str, ag.Tensor]] = []
        self._base_rate = optimizer.tensors["lr"]
        self._rate_ratio = ag.tensor(1.0)
        self._own = dict.fromkeys(self.tensors, False)  # whether the group has set each itself
        for name, value in own.items():
            if name not in self.tensors:
                raise ValueError(f"A group can set {', '.join(self.tensors)}, but not {name!r}.")
            setattr(self, name, value)

    def _set(self, name: str, value: ag.Tensor, nonzero: bool) -> None:
        if name == "lr":
            known = self._base_rate > 0
            ratio = value / np.where(known, self._base_rate, 1)
            self._rate_ratio.assign(np.where(known, ratio, self._rate_ratio))
        self._own[name] = True
        self._store(name, value, nonzero)

    def require_proportion(self) -> None:
        ag.check(
            (self._base_rate > 0) | (self.tensors["lr"] == 0),
            "A group was given the rate {} while the optimizer's was 0, so it has no proportion to "
            "keep. Build the optimizer with an lr above 0, or set each of optimizer.groups[i].lr.",
            self.tensors["lr"],
        )

    def follow(self, name: str, value: ag.Tensor, nonzero: bool) -> None:
        """The optimizer's own setting has changed."""
        if name == "lr" or not self._own[name]:
            self._store(name, value * self._rate_ratio if name == "lr" else value, nonzero)

    def _store(self, name: str, value: ag.Tensor, nonzero: bool) -> None:
        if name == "momentum" and self.nonzero[name] and not nonzero:
            for state in self.states:  # or it would come back, long out of date
                if "velocity" in state:
                    state["velocity"].assign(0)
        super()._set(name, value, nonzero)
