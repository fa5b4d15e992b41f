"""Options of `fit` together with a user's optimizer, weights or last layer."""

import functools

import numpy as np
import pytest
import scipy.special
from sklearn.metrics import r2_score

import autograd_lite as ag
import nn
from nn.losses import binary_cross_entropy_with_logits as with_logits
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
    loss = mse if threshold else nn.losses.hinge
    history = nn.fit(model, x, y, loss=loss, optimizer=optimizer, epochs=5, metrics=metrics)
    expected = np.mean((nn.predict(model, x).ravel() > threshold) == y)
    assert history["a"][-1] == history["b"][-1] == expected
    assert threshold == 0 or expected > 0.9


@pytest.mark.parametrize(
    "loss",
    [
        mse,
        lambda p, t, sample_weight: np.mean(sample_weight * (p[:, 0] - t) ** 2),
        lambda p, t, sample_weight: sample_weight * (p[:, 0] - t) ** 2,
        lambda p, t, sample_weight: np.average((p[:, 0] - t) ** 2, weights=sample_weight),
    ],
)
def test_weights_count_once_however_the_loss_averages(loss):
    y, weights = np.array([0.0, 0, 1, 1]), np.array([1.0, 2, 3, 4])
    expected = 0.0
    for rows in [slice(2), slice(2, 4)] * 40:
        expected -= 0.1 * np.mean(weights[rows] / weights.mean() * 2 * (expected - y[rows]))
    model = nn.Linear(1, 1, bias=False, init="zeros", dtype=float)
    options = {"optimizer": nn.optim.SGD(model.parameters(), 0.1), "sample_weight": weights}
    nn.fit(model, np.ones((4, 1)), y, loss=loss, batch_size=2, shuffle=False, epochs=40, **options)
    assert model.weight.item() == pytest.approx(expected, rel=1e-12)


def one_cycle(optimizer, model):
    def schedule(taken):
        optimizer.momentum = 0.9 - taken / 400
        return 0.01

    return schedule


@pytest.mark.parametrize(
    "make",
    [
        lambda optimizer, model: lambda taken: optimizer.lr * 0.99,
        lambda optimizer, model: nn.schedules.warmup(lambda taken: 0.001 + optimizer.lr / 2, 5),
        lambda optimizer, model: lambda taken: 0.01 / (1 + model.weight.item() ** 2),
        one_cycle,
    ],
)
def test_a_schedule_may_read_or_set_what_the_steps_use(make):
    x, models = np.ones((50, 1)), [nn.Linear(1, 1, False, init="zeros", dtype=float) for _ in "ab"]
    by_fit, by_hand = [nn.optim.SGD(x.parameters(), 0.01, momentum=0.5) for x in models]
    options = {"optimizer": by_fit, "schedule": make(by_fit, models[0]), "batch_size": 1}
    nn.fit(models[0], x, x, loss=lambda p, t: p.mean(), epochs=3, **options)
    schedule = make(by_hand, models[1])
    for taken in range(150):
        by_hand.lr = schedule(taken)
        models[1].weight.grad = np.ones((1, 1))
        by_hand.step()
    assert models[0].weight.item() == pytest.approx(models[1].weight.item(), rel=1e-12)


def test_a_loss_or_a_metric_may_change_its_arguments():
    def unscaled(p, t):
        p, t = p * 10, np.multiply(t, 10, out=t)
        return abs(p - t).mean()

    model, x = nn.Linear(1, 1, bias=False), np.zeros((4, 1))
    metrics = {"first": unscaled, "second": unscaled}
    history = nn.fit(model, x, x + 1, loss=unscaled, validation=(x, x + 1), metrics=metrics)
    assert history.val_loss == history["val_first"] == history["val_second"] == [10]


def log_loss(p, t):
    p = np.clip(p[:, 0], 1e-7, 1 - 1e-7)
    return -np.mean(t * np.log(p) + (1 - t) * np.log1p(-p))


@pytest.mark.parametrize(
    ("last", "loss", "low", "threshold"),
    [
        (lambda z: 1 / (1 + np.exp(-z)), log_loss, 0, 0.5),
        (lambda z: z, mse, 0, 0.5),
        (np.tanh, mse, -1, 0),
        (lambda z: z, nn.losses.hinge, 0, 0),
        (lambda z: z, functools.partial(with_logits, label_smoothing=0.1, pos_weight=19), 0, 0),
        (lambda z: z, lambda p, t: log_loss(ag.sigmoid(p), t) + np.mean(p**2), 0, 0),
        (lambda z: z, lambda p, t: np.mean(ag.softplus(p[:, 0]) - t * p[:, 0]), 0, 0),
        (lambda z: z, lambda p, t: log_loss(ag.sigmoid(p), t), 0, 0),
    ],
)
def test_or_where_the_loss_puts_the_border(last, loss, low, threshold):
    x = np.linspace(-2, 2, 101)[:, None]
    model, y = nn.Sequential(nn.Linear(1, 1, init=np.ones), last), np.where(x[:, 0] > 0, 1, low)
    history = nn.fit(model, x, y, loss=loss, metrics=[nn.metrics.accuracy])
    assert history["accuracy"] == [np.mean((nn.predict(model, x)[:, 0] > threshold) == (y == 1))]


X = np.random.default_rng(0).normal(2, size=(64, 3))
HOLDS = {
    "frozen": lambda part: part.freeze(),
    "in eval": lambda part: part[1].eval(),
    "both": lambda part: part.freeze().eval(),
}


def fine_tuned(hold):
    ag.random.seed(0)
    body = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm(4), nn.Dropout(0.3))
    HOLDS[hold](body)
    model = nn.Sequential(body, nn.Dropout(0.1), nn.Linear(4, 3))
    return model, {"loss": mse, "optimizer": nn.optim.Adam(model.parameters(), 0.01)}


@pytest.mark.parametrize("switch", [nn.Module.eval, lambda model: model.eval().train()])
@pytest.mark.parametrize("hold", HOLDS)
def test_a_fit_resumes_though_its_callback_switches_the_model(hold, switch, tmp_path):
    def callback(history):
        switch(model)
        if history.epochs == 2:
            nn.save(tmp_path / "run", model, options["optimizer"])

    model, options = fine_tuned(hold)
    expected = nn.fit(model, X, X, epochs=4, callback=callback, **options).loss[2:]
    model, options = fine_tuned(hold)
    nn.load(tmp_path / "run", model, options["optimizer"])
    assert nn.fit(model, X, X, epochs=2, callback=callback, **options).loss == expected


def test_train_in_a_callback_wakes_a_part_only_once_it_is_unfrozen():
    def callback(history):
        outputs.append(nn.predict(model[0], X))
        model[0].freeze(history.epochs < 3)
        model.eval().train()

    model, options = fine_tuned("both")
    outputs = [nn.predict(model[0], X)]
    nn.fit(model, X, X, epochs=4, callback=callback, **options)
    assert [np.array_equal(x, outputs[0]) for x in outputs] == [True] * 4 + [False]
    assert model[0][1].running_mean.any()


@pytest.mark.parametrize(("given", "epoch"), [({"restore_best": True}, 0), ({}, -1)])
def test_restore_best_needs_no_patience(given, epoch):
    model, x = nn.Linear(1, 1, init="zeros"), np.ones((4, 1))
    history = nn.fit(model, x, x, loss=mse, validation=(x, -x), epochs=3, **given)
    assert history.best_epoch == 0
    assert mse(model(x), -x).item() == pytest.approx(history.val_loss[epoch])


def test_the_history_has_the_rate_of_a_lone_group():
    model, options = fine_tuned("frozen")
    options["optimizer"].groups[0].lr = 0.25
    assert nn.fit(model, X, X, **options).lr == [0.25]


def test_a_further_fit_records_nothing_anew():
    model, options = fine_tuned("both")
    options |= {"schedule": nn.schedules.cosine(0.01, 500), "batch_size": 1}
    nn.fit(model, X, X, epochs=2, **options)
    compiled = options["optimizer"]._step_cache["functions"][1]
    before = compiled.explain()
    for _ in range(3):
        nn.fit(model, X, X, **options)
    assert compiled.explain() == before and " 1 compiled" in before


def test_accuracy_warns_of_probabilities():
    logits = np.linspace(-3, 3, 40)
    with pytest.warns(UserWarning, match="look like probabilities"):
        nn.metrics.accuracy(scipy.special.expit(logits), logits > 0)
    for fine in (logits, scipy.special.expit(logits) - 0.5, logits > 0):
        assert nn.metrics.accuracy(fine, logits > 0) == 1


def test_y_true_is_the_target():
    def pinball(y, y_pred):
        return np.mean(np.maximum(0.9 * (y - y_pred), 0.1 * (y_pred - y)))

    model = nn.Linear(3, 3)
    history = nn.fit(model, X, X, loss=pinball, validation=(X, X), metrics=[r2_score])
    prediction = nn.predict(model, X)
    assert history.val_loss[0] == pytest.approx(pinball(X, prediction))
    assert history["val_r2_score"][0] == pytest.approx(r2_score(X, prediction))


def test_a_loss_within_the_batch_is_reported_by_batches():
    def contrastive(p, t):
        return nn.losses.cross_entropy(p @ t.T, np.arange(len(p)))

    model = nn.Linear(3, 3, dtype=float)
    options = {"optimizer": nn.optim.SGD(model.parameters(), 0), "shuffle": False, "batch_size": 8}
    expected = np.mean([contrastive(model(x), x).item() for x in np.split(X, 8)])
    assert nn.fit(model, X, X, loss=contrastive, **options).loss[0] == pytest.approx(expected)


@pytest.mark.parametrize("validates", [False, True])
def test_a_metric_reads_what_forward_left_for_all_the_rows(validates):
    class Noting(nn.Linear):
        def forward(self, x):
            self.sizes = abs(x)
            return super().forward(x)

    model, x = Noting(1, 1), np.linspace(0, 2, 1500)[:, None]
    metrics, held_out = {"size": lambda p, t: model.sizes.mean()}, (x, x) if validates else None
    history = nn.fit(model, x, x, loss=mse, batch_size=None, metrics=metrics, validation=held_out)
    assert history["val_size" if validates else "size"][0] == pytest.approx(1)


def test_a_mode_alone_does_not_seek_the_worst_epoch():
    with pytest.raises(ValueError, match="highest loss"):
        nn.fit(nn.Linear(3, 3), X, X, loss=mse, patience=2, mode="max")


@pytest.mark.parametrize(
    ("pairs", "y"),
    [
        (lambda p, t: p - t[:, 0], X),
        (lambda p, t: p - t.ravel(), X[:, :1]),
        (lambda p, t: p[~np.isnan(t)] - t[~np.isnan(t)], np.where(X[:, 1] > 2, np.nan, X[:, 0])),
    ],
)
def test_a_column_against_a_vector_that_the_loss_has_made_is_refused(pairs, y):
    with pytest.raises(ValueError, match="every prediction with every target"):
        nn.fit(nn.Linear(3, 1), X, y, loss=lambda p, t: np.mean(pairs(p, t) ** 2))


def test_a_schedule_against_a_rate_that_no_group_has_warns():
    model = nn.MLP([3, 4, 3])
    groups = [{"params": model[0], "lr": 1e-5}, {"params": model[2], "lr": 1e-4}]
    options = {"loss": mse, "schedule": lambda taken: 1e-4}
    with pytest.warns(UserWarning, match=r"at 0\.01, 0\.1 times"):
        nn.fit(model, X, X, optimizer=nn.optim.Adam(groups), **options)
    nn.fit(model, X, X, optimizer=(optimizer := nn.optim.Adam(groups, 1e-4)), **options)
    assert [group.lr for group in optimizer.groups] == pytest.approx([1e-5, 1e-4])
