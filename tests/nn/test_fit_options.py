"""Options of `fit` together with a user's optimizer, weights or last layer."""

import functools

import numpy as np
import pytest
import scipy.special

import autograd_lite as ag
import nn
from nn.losses import mse


class Uneven(nn.optim.SGD):
    """Each call of `step` makes as many updates as the next entry of `pattern` says."""

    def __init__(self, params, pattern):
        super().__init__(params)
        self.pattern, self.calls = ag.tensor(pattern), ag.tensor(0)

    def step(self):
        updates = int(self.pattern[self.calls % len(self.pattern)])
        self.calls.assign(self.calls + 1)
        for _ in range(updates):
            super().step()


@pytest.mark.parametrize("pattern", [[0, 0, 0, 1], [2], [1]])
def test_a_schedule_follows_the_updates_and_not_the_batches(pattern):
    schedule, x = nn.schedules.cosine(0.1, steps=200), np.ones((60, 1))
    weight, steps = 0.0, 0
    for updates in np.resize(pattern, 4 * len(x)):  # the gradient is 1
        weight, steps = weight - updates * schedule(steps), steps + updates
    model = nn.Linear(1, 1, bias=False, init="zeros", dtype=float)
    options = {"optimizer": Uneven(model.parameters(), pattern), "schedule": schedule}
    nn.fit(model, x, x, loss=lambda p, t: p.mean(), batch_size=1, epochs=4, **options)
    assert model.weight.item() == pytest.approx(weight, rel=1e-12)


@pytest.mark.parametrize("loss", [mse, lambda p, t: (p[:, 0] - t) ** 2])
@pytest.mark.parametrize("most_bytes", [2**26, 1])
def test_validation_batches_count_by_their_weights(loss, most_bytes, monkeypatch):
    monkeypatch.setattr(nn.training.evaluation, "MOST_BYTES", most_bytes)  # joined, or averaged
    model, x = nn.Linear(1, 1, bias=False), np.zeros((5, 1))
    y, weights = np.array([1.0, 2, 3, 4, 5]), np.array([9.0, 7, 1, 0, 2])
    batches = [(x[rows], y[rows], weights[rows]) for rows in (slice(2), slice(2, None))]
    history = nn.fit(model, x, y, loss=loss, validation=batches)
    assert history.val_loss[0] == pytest.approx(np.average(y**2, weights=weights))


@pytest.mark.parametrize(
    ("last", "threshold"),
    [
        (nn.Sigmoid(), 0.5),
        (lambda z: scipy.special.expit(z)[:, 0], 0.5),
        (lambda z: 4 * ag.sigmoid(z) - 2, 0),
        (nn.Identity(), 0),
    ],
)
def test_accuracy_divides_probabilities_at_a_half(last, threshold):
    ag.random.seed(0)
    x = np.random.default_rng(0).normal(size=(200, 2))
    model, y = nn.Sequential(nn.MLP([2, 4, 1], "sigmoid"), last), x[:, 0] > 0
    metrics = {
        "a": nn.metrics.accuracy,
        "b": functools.partial(nn.metrics.accuracy, ignore_index=5),
    }
    optimizer = nn.optim.Adam(model.parameters(), 0.05)
    history = nn.fit(model, x, y, loss=mse, optimizer=optimizer, epochs=5, metrics=metrics)
    expected = np.mean((nn.predict(model, x).ravel() > threshold) == y)
    assert history["a"][-1] == history["b"][-1] == expected
    assert threshold == 0 or expected > 0.9
