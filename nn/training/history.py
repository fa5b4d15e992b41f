"""The record of a fit."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class History:
    """One value for each epoch. `history["val_accuracy"]` reads any of the series by name.

    loss:       the mean training loss, each batch taken just before its step. A loss that
                masks, weights or sums its rows is measured after the epoch, as `val_loss` is.
    val_loss:   the loss on the validation data, after the epoch.
    metrics:    each metric, as "val_name" on validation data, or else as "name" on training data.
    lr:         the rate of the epoch's last step.
    best_epoch: the index of the best of `fit`'s `monitor`: by default `val_loss`, or else `loss`.
    stopped:    "epochs", "tolerance", "patience" or "callback", once the fit has ended.

    >>> history = nn.fit(nn.Linear(1, 1), [[1.0]], [2.0], loss=nn.losses.mse, epochs=3)
    >>> len(history["loss"]), history.stopped
    (3, 'epochs')
    """

    loss: list[float] = field(default_factory=list)
    val_loss: list[float] = field(default_factory=list)
    metrics: dict[str, list[float]] = field(default_factory=dict)
    lr: list[float] = field(default_factory=list)
    best_epoch: int | None = None
    stopped: str | None = None

    @property
    def epochs(self) -> int:
        """How many epochs have finished."""
        return len(self.loss)

    def series(self) -> dict[str, list[float]]:
        """The losses and metrics that were measured, ready for `pandas.DataFrame`."""
        validation = {"val_loss": self.val_loss} if self.val_loss else {}
        return {"loss": self.loss, **validation, **self.metrics}

    def keys(self) -> list[str]:
        return [*self.series(), "lr"]

    def __getitem__(self, name: str) -> list[float]:
        return {**self.series(), "lr": self.lr}[name]

    def __repr__(self) -> str:
        last = "".join(f", {name}={v[-1]:.4g}" for name, v in self.series().items() if v)
        return f"History(epochs={self.epochs}{last}, stopped={self.stopped!r})"

    def plot(self) -> Any:
        """Draw the losses, and beside them each metric. Returns the matplotlib figure."""
        try:
            from matplotlib import pyplot, ticker
        except ImportError as error:
            raise ImportError('Plots need matplotlib: pip install ".[plot]" in a clone.') from error
        series = self.series()
        panels = [[name for name in series if name not in self.metrics]]
        panels += [[name] for name in self.metrics]
        figure, (row,) = pyplot.subplots(
            1, len(panels), figsize=(4.5 * len(panels), 3.2), squeeze=False, layout="constrained"
        )
        for axes, names in zip(row, panels, strict=True):
            for name in names:
                axes.plot(range(1, self.epochs + 1), series[name], ".-", markersize=3, label=name)
            axes.set_xlabel("epoch")
            axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
            axes.legend()
        losses = self.loss + self.val_loss
        if losses and 0 < 30 * min(losses) < max(losses):
            row[0].set_yscale("log")
        return figure
