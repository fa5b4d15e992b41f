"""Which epoch of a fit is the best, and when it has stopped getting better."""

import math
from collections.abc import Mapping

from ..arguments import count, within
from ..metrics import accuracy
from ..objective import Loss
from .history import History


class Stopping:
    """Follows a history epoch by epoch. The arguments are those of `fit`."""

    def __init__(
        self,
        watched: tuple[str, int],
        tolerance: float | None,
        patience: int | None,
        min_delta: float,
    ) -> None:
        self._name, self._sign = watched
        self._min_delta = within(min_delta, "min_delta")
        self._patience = None if patience is None else count(patience, "patience")
        self._tolerance = within(
            -math.inf if tolerance is None else tolerance, "tolerance", -math.inf
        )
        self._lowest = math.inf
        self._to_beat, self._waited = math.inf, 0  # only a gain of `min_delta` resets these

    def note_epoch(self, history: History) -> bool:
        """Whether the last epoch is the best so far."""
        value = self._sign * history[self._name][-1]
        self._waited += 1
        if value < self._to_beat:
            self._to_beat, self._waited = value - self._min_delta, 0
        is_best = value < self._lowest
        if is_best:
            self._lowest, history.best_epoch = value, history.epochs - 1
        return is_best

    def reason(self, history: History) -> str | None:
        """The rule that ends the fit now, if any."""
        if history.loss[-1] < self._tolerance:
            return "tolerance"
        return "patience" if self._waited == self._patience else None


def watched_series(
    monitor: str | None, mode: str | None, metrics: Mapping[str, Loss], prefix: str
) -> tuple[str, int]:
    """The series that decides the best epoch, and the sign with which less is better."""
    series: dict[str, Loss | None] = {"loss": None, f"{prefix}loss": None, **metrics}
    name = f"{prefix}loss" if monitor is None else monitor
    name = name if name in series else f"{prefix}{name}"
    if name not in series:
        raise ValueError(f"monitor is one of {list(series)}, not {monitor!r}.")
    if monitor is None and mode == "max":
        raise ValueError(f"mode='max' would seek the highest loss. Pass a monitor: {list(series)}.")
    known = "min" if series[name] is None else "max" if series[name] is accuracy else None
    if (mode or known) not in ("min", "max"):
        raise ValueError(f"Say whether {name} is best at mode='min' or 'max', not {mode!r}.")
    return name, 1 if (mode or known) == "min" else -1
