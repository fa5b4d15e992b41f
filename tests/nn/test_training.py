import _thread
import copy
import functools
import types

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import autograd_lite as ag
import nn
from nn.losses import cross_entropy, mse

RNG = np.random.default_rng(0)
X = RNG.normal(size=(100, 4))
LABELS = (X[:, 0] > 0).astype(int) + (X[:, 1] > 0)
VALUES = X @ [1.0, -2.0, 0.5, 0.0]


def network(outputs=3, **options):
    ag.random.seed(0)
    return nn.MLP([4, 8, outputs], "tanh", dtype=float, **options)


@pytest.mark.parametrize("scheduled", [False, True])
def test_fit_equals_a_loop_written_by_hand(scheduled):
    schedule = nn.schedules.warmup(nn.schedules.cosine(0.05, 60), 10) if scheduled else None
    model = network(dropout=0.2)
    options = {"epochs": 7, "batch_size": 8, "shuffle": False, "clip_norm": 0.5}
    optimizer = nn.optim.Adam(model.parameters(), 0.01)
    history = nn.fit(
        model, X, LABELS, loss=cross_entropy, optimizer=optimizer, schedule=schedule, **options
    )
    twin = network(dropout=0.2)
    optimizer = nn.optim.Adam(twin.parameters(), 0.01)
    for epoch in range(7):
        total = 0
        for start in range(0, 100, 8):
            optimizer.lr = schedule(optimizer.steps) if scheduled else 0.01
            optimizer.zero_grad()
            loss = cross_entropy(twin(X[start : start + 8]), LABELS[start : start + 8])
            loss.backward()
            nn.optim.clip_grad_norm(twin.parameters(), 0.5)
            optimizer.step()
            total += loss.item() * len(X[start : start + 8])
        assert_allclose(
            [history.loss[epoch], history.lr[epoch]], [total / 100, optimizer.lr], 1e-10
        )
    assert_allclose(model[0].weight.numpy(), twin[0].weight.numpy(), rtol=1e-9)


def test_only_a_long_fit_compiles(monkeypatch):
    steps, jit = [], ag.jit
    monkeypatch.setattr(ag, "jit", lambda f, **_: steps.append(jit(f, strict=True)) or steps[-1])
    nn.fit(network(), X, LABELS, loss=cross_entropy, epochs=10, batch_size=10)
    assert "2 recordings, 1 compiled" in steps[0].explain()
    nn.fit(network(), X, LABELS, loss=cross_entropy, epochs=2, batch_size=10)
    assert "0 recordings" in steps[1].explain()


def test_shuffling_visits_each_row_once_an_epoch():
    seen = []

    def loss(prediction, target):
        seen.extend(target.tolist())
        return mse(prediction, target)

    def new_epoch(history):
        orders.append(seen[-100:])

    orders = []
    nn.fit(network(1), X, np.arange(100), loss=loss, epochs=2, batch_size=30, callback=new_epoch)
    assert sorted(orders[0]) == sorted(orders[1]) == list(range(100)) != orders[0] != orders[1]


def test_a_long_table_is_shuffled_too():
    seen, rows = [], np.arange(10_001)
    model = nn.Sequential(lambda x: seen.append(x) or x, nn.Linear(1, 1))
    nn.fit(model, rows[:, None], rows, loss=mse, batch_size=6000)
    order = np.concatenate(seen[-2:]).ravel()
    assert (np.sort(order) == rows).all() and abs(np.corrcoef(order, rows)[0, 1]) < 0.06


def test_validation_and_metrics_are_measured_in_eval_mode():
    model = network(dropout=0.5).eval()
    history = nn.fit(
        model,
        X[:70],
        LABELS[:70],
        loss=cross_entropy,
        epochs=3,
        validation=(X[70:], LABELS[70:]),
        metrics=[nn.metrics.accuracy],
    )
    assert not any(module.training for module in model.modules())
    logits = model(X[70:]).numpy()
    assert_allclose(history.val_loss[-1], cross_entropy(logits, LABELS[70:]).item())
    assert history["val_accuracy"][-1] == np.mean(logits.argmax(1) == LABELS[70:])
    assert (history.epochs, history.stopped) == (3, "epochs")
    history = nn.fit(model, X, LABELS, loss=cross_entropy, metrics={"top": lambda p, t: p.max()})
    assert history.metrics == {"top": [model(X).max().item()]}


def test_patience_ends_on_the_best_weights():
    model = network(1)
    history = nn.fit(model, X, VALUES, loss=mse, epochs=50, validation=(X, -VALUES), patience=3)
    assert (history.stopped, history.epochs, history.best_epoch) == ("patience", 4, 0)
    assert_allclose(mse(model(X), -VALUES).item(), history.val_loss[0])
    history = nn.fit(model, X, VALUES, loss=mse, epochs=50, patience=2, min_delta=100)
    assert (history.epochs, history.best_epoch) == (3, 2)


def test_tolerance_and_the_callback_stop_a_fit():
    model = network(1)
    optimizer = nn.optim.SGD(model.parameters(), 0.05)
    history = nn.fit(model, X, VALUES, loss=mse, optimizer=optimizer, epochs=50, tolerance=0.5)
    assert history.stopped == "tolerance" and history.loss[-1] < 0.5 <= history.loss[-2]
    history = nn.fit(model, X, VALUES, loss=mse, epochs=9, callback=lambda h: h.epochs == 2)
    assert (history.stopped, history.epochs) == ("callback", 2)


def test_a_callback_can_change_the_rate(assert_same_state):
    model, states = network(1), []
    optimizer = nn.optim.SGD(model.parameters(), 0.01)

    def callback(history):
        states.append(model.state_dict())
        optimizer.lr = 0.01 * (history.epochs < 7)

    nn.fit(
        model, X, VALUES, loss=mse, optimizer=optimizer, epochs=8, batch_size=10, callback=callback
    )
    assert (states[5]["0.bias"] != states[6]["0.bias"]).all()
    assert_same_state(states[6], states[7])


@pytest.mark.parametrize("loss", [mse, lambda p, t: np.square(p[:, 0] - t)])
@pytest.mark.parametrize("batch_size", [None, 1])
def test_sample_weights_count_in_any_batch(loss, batch_size):
    model = nn.Linear(1, 1, dtype=float)
    optimizer, x = nn.optim.SGD(model.parameters(), 0.02), np.zeros((2, 1))
    options = {"epochs": 250, "batch_size": batch_size, "sample_weight": [30, 10]}
    nn.fit(model, x, [0, 1], loss=loss, optimizer=optimizer, **options)
    assert model.bias.item() == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize(
    "loss",
    [
        lambda p, t: np.mean((p - t) ** 2),
        lambda p, t: abs(p - t),
        ag.jit(lambda p, t: abs(p - t)),
        lambda p, t: abs(p.ravel().reshape(-1, 1) - t),
        lambda p, t: abs(ag.vmap(np.sin)(ag.tensor(p)) - t),
        lambda p, t: mse(p, t) + 1e-6 * np.mean(np.abs(np.tanh(p) - ag.astensor(t) / 2)),
    ],
)
def test_a_loss_that_pairs_a_column_with_a_vector_is_refused(loss):
    with pytest.raises(ValueError, match=r"\(32, 1\).*\(32,\).*every prediction with every"):
        nn.fit(network(1), X, VALUES + 100, loss=loss)
    assert nn.fit(network(1), X, VALUES[:, None], loss=loss).epochs == 1


def test_a_column_of_errors_against_a_vector_of_weights_is_refused():
    def loss(prediction, target, sample_weight):
        return np.mean(sample_weight * (prediction - target) ** 2)

    with pytest.raises(ValueError, match=r"sample_weight, of shape \(32,\)"):
        nn.fit(network(1), X, VALUES[:, None], loss=loss, sample_weight=LABELS)


@pytest.mark.parametrize(
    "pairs",
    [
        lambda p, t: np.abs(p[:, 0][:, None] - t),
        lambda p, t: np.abs(p - t[None, :]),
        lambda p, t: np.abs(t[:, None] - p[:, 0]),
        lambda p, t: (t[:, None] > t) * ag.softplus(p.detach()[:, 0] - p),
        lambda p, t: np.abs(p - np.linspace(0, 1, 13)),
    ],
)
def test_a_loss_may_pair_rows_on_purpose(pairs):
    assert nn.fit(network(1), X, VALUES, loss=lambda p, t: mse(p, t) + pairs(p, t).mean()).epochs


def test_only_a_fit_unlike_the_last_is_tried_out():
    modes = []
    model = nn.Sequential(network(), lambda x: modes.append(model.training) or x)
    fit = functools.partial(nn.fit, model, X, loss=cross_entropy, optimizer=nn.optim.SGD(model))
    fit(LABELS)
    modes.clear()
    fit(LABELS.copy())
    assert modes == [True] * 4
    with pytest.raises(ValueError, match="In row 70"):
        fit(np.where(np.arange(100) == 70, 3, LABELS))
    assert not any(modes[4:])


def test_lbfgs_finds_least_squares():
    model, y = nn.Linear(4, 1, False, dtype=float), VALUES + np.sin(np.arange(100))
    optimizer = nn.optim.LBFGS(model.parameters(), max_iter=3, tolerance_change=0)
    nn.fit(model, X, y, loss=mse, optimizer=optimizer, epochs=6)
    assert_allclose(model.weight.numpy()[0], np.linalg.lstsq(X, y)[0], atol=1e-6)


def test_batch_norm_never_meets_a_lone_last_row():
    model = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm(3))
    optimizer = nn.optim.SGD(model.parameters())
    nn.fit(model, X, LABELS, loss=cross_entropy, optimizer=optimizer, batch_size=33)
    assert optimizer.steps == 3


@pytest.mark.parametrize(("rate", "batch_size"), [(1e3, 10), (3.0, 10), (3.0, 100)])
def test_divergence_leaves_the_last_weights_with_a_finite_loss(rate, batch_size):
    def start():
        model = nn.Linear(4, 1, init="zeros", dtype=float)
        return model, nn.optim.SGD(model.parameters(), rate)

    model, optimizer = start()
    options = {"epochs": 1000, "batch_size": batch_size, "shuffle": False}
    with pytest.raises(nn.DivergenceError, match=r"diverged.*inf.*learning rate"):
        nn.fit(model, X, VALUES, loss=mse, optimizer=optimizer, **options)
    twin, twin_optimizer = start()
    with np.errstate(all="ignore"):
        while True:
            rows = slice(row := twin_optimizer.steps * batch_size % 100, row + batch_size)
            loss = mse(twin(X[rows]), VALUES[rows])
            if not np.isfinite(loss):
                break
            good = twin.weight.numpy()
            twin_optimizer.zero_grad(), loss.backward(), twin_optimizer.step()
    assert optimizer.steps == twin_optimizer.steps - 1
    assert_allclose(model.weight.numpy(), good, rtol=1e-8)


def test_an_error_of_the_users_is_not_taken_for_divergence():
    def loss(prediction, target):
        if prediction.shape[0] == 4:  # the last batch
            raise ValueError("the loss became confused")
        return mse(prediction, target)

    with pytest.raises(ValueError, match=r"^the loss became confused$"):
        nn.fit(network(1), X, VALUES, loss=loss)


def test_a_nan_gradient_on_the_last_step_does_not_stay(assert_same_state):
    model = nn.Linear(4, 1, init="zeros")
    before = model.state_dict()
    with pytest.raises(nn.DivergenceError, match="parameter became"):
        nn.fit(model, X, VALUES, loss=lambda p, t: np.sqrt(p * p).sum(), batch_size=None)
    assert_same_state(model, before)


def test_after_ctrl_c_a_fit_goes_on_as_an_uninterrupted_one(assert_same_state):
    class Interrupted(nn.optim.Adam):
        def step(self):
            if self.steps == 9:
                self.parameters[0].assign(0)
                _thread.interrupt_main()
            super().step()

    model = network(dropout=0.2)
    optimizer = Interrupted(model.parameters())
    with pytest.raises(KeyboardInterrupt):
        nn.fit(model, X, LABELS, loss=cross_entropy, optimizer=optimizer, epochs=5)
    assert optimizer.steps == 8
    Interrupted.step = nn.optim.Adam.step
    nn.fit(model, X, LABELS, loss=cross_entropy, optimizer=optimizer, epochs=3)
    twin = network(dropout=0.2)
    nn.fit(twin, X, LABELS, loss=cross_entropy, epochs=5)
    assert_same_state(model, twin)


@pytest.mark.parametrize(("first_write", "failure"), [(0, 2), (0, 14), (9, 14), (99, 14)])
@pytest.mark.parametrize("error", [KeyboardInterrupt, nn.DivergenceError])
def test_a_large_array_goes_back_with_the_rest(first_write, failure, error):
    class Counting(nn.Linear):
        def forward(self, x):
            if self.training:
                self.calls += 1
                np.add.at(self.counts, [-1], self.calls > first_write)
                if self.calls == failure and error is KeyboardInterrupt:
                    raise error
            return super().forward(x) * (np.nan if self.calls == failure else 1)

    model = Counting(4, 1)
    model.calls, model.counts = 0, np.zeros(600_000)
    optimizer = nn.optim.SGD(model)
    with pytest.raises(error):
        nn.fit(model, X, VALUES, loss=mse, optimizer=optimizer, epochs=5)
    assert model.calls == optimizer.steps
    assert model.counts[-1] == max(model.calls - first_write, 0)
    if first_write != 9:  # or it goes back to when the array was last seen unchanged
        assert optimizer.steps == (failure // 4 * 4 if error is KeyboardInterrupt else failure - 2)


@pytest.mark.parametrize(
    "rate",
    [lambda self: 10 ** -(2 + self.steps // 50), lambda self: self.lr * 0.99],
    ids=["steps", "lr"],
)
def test_an_optimizer_may_count_in_python_and_the_gradient_is_still_compiled(rate):
    class Decaying(nn.optim.SGD):
        next_rate = rate

        def step(self):
            self.lr = self.next_rate()
            super().step()

    model, twin = network(1), network(1)
    optimizer, by_hand = Decaying(model, 0.01), Decaying(twin, 0.01)
    nn.fit(model, X, VALUES, loss=mse, optimizer=optimizer, epochs=80, batch_size=None)
    for _ in range(80):
        by_hand.zero_grad(), mse(twin(X), VALUES).backward(), by_hand.step()
    assert optimizer.lr == by_hand.lr
    assert_allclose(model[0].weight.numpy(), twin[0].weight.numpy())


def test_the_bar_and_the_plot(capsys):
    import matplotlib

    matplotlib.use("agg")
    fit = functools.partial(nn.fit, network(), X, LABELS, loss=cross_entropy, epochs=2)
    fit()
    assert capsys.readouterr() == ("", "")
    history = fit(progress=True, validation=(X, LABELS), metrics=nn.metrics.accuracy)
    assert "val_accuracy=" in capsys.readouterr().err
    figure = history.plot()
    lines = {line.get_label(): list(line.get_ydata()) for a in figure.axes for line in a.lines}
    matplotlib.pyplot.close(figure)
    assert lines == history.series()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size .* not 0"),
        ({"epochs": 2.5}, "epochs .* not 2.5"),
        ({"loss": "mse"}, "nn.losses"),
        ({"optimizer": "adam"}, "nn.optim.Adam"),
        ({"optimizer": nn.optim.SGD([nn.Parameter(1.0)])}, "none of this model's"),
        ({"metrics": ["accuracy"]}, "nn.metrics.accuracy"),
        ({"schedule": 0.1}, "schedule must be a function"),
        ({"validation": 0.1}, r"validation data must be a pair"),
        ({"loss": lambda p, t: p.sum(), "sample_weight": np.ones(100)}, "parameter sample_weight"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        nn.fit(network(), X, LABELS, **{"loss": cross_entropy, **options})


def test_predict_runs_in_batches_and_in_eval_mode(monkeypatch):
    model = network(dropout=0.5)
    found = nn.predict(model, X.tolist(), batch_size=7)
    assert model.training and type(found) is np.ndarray
    assert nn.predict(model, X[:0]).shape == (0, 3)
    with pytest.raises(ValueError, match=r"x\[None\]"):
        nn.predict(model, X[0])
    monkeypatch.setattr(ag, "worth_compiling", lambda *_, **__: True)
    assert_allclose(nn.predict(model, X, batch_size=7), found, rtol=1e-12)
    assert_allclose(found, model.eval()(X).numpy(), rtol=1e-12)


def test_accuracy_takes_labels_one_hot_rows_and_single_logits():
    assert nn.metrics.accuracy([[0, 1], [1, 0]], [[0, 1], [0, 1]]) == 0.5
    assert nn.metrics.accuracy([[0, 1], [1, 0]], [[1], [0]]) == 1
    assert nn.metrics.accuracy([[2.0], [-1.0], [3.0], [1.0]], [1, 0, 1, -1]) == 0.75
    for several in ([[1, 1, 0]], [[0, 0, 0]]):
        with pytest.raises(ValueError, match="For several labels"):
            nn.metrics.accuracy([[5.0, 4.0, 3.0]], several)


def test_a_further_fit_records_nothing_and_a_copy_trains_itself():
    model, traced = network(), []
    optimizer = nn.optim.Adam(model.parameters())

    def train(model, optimizer, loss=cross_entropy):
        return nn.fit(model, X, LABELS, loss=loss, optimizer=optimizer, epochs=6, batch_size=10)

    for _ in range(2):
        train(model, optimizer)
        traced.append(optimizer._step_cache["functions"][1].explain().splitlines()[0])
    assert traced == ["nn.fit: 2 recordings, 1 compiled."] * 2

    before = model.state_dict()
    twin, twin_optimizer = copy.deepcopy((model, optimizer))
    train(twin, twin_optimizer)
    np.testing.assert_equal(model.state_dict(), before)
    shifted = train(model, optimizer, lambda logits, y: 1000 + cross_entropy(logits, y))
    assert min(shifted.loss) > 1000


def test_the_best_epoch_has_its_attributes_too():
    class Annealed(nn.Linear):
        def forward(self, x):
            return super().forward(x) * self.heat * self.gains * self.more["scale"]

    def anneal(history):
        model.heat *= 3
        model.gains *= 3
        model.more["scale"] *= 3

    Annealed.heat, model = 1.0, Annealed(4, 1)
    model.gains, model.more = np.ones(1), {"scale": 1.0}
    options = {"epochs": 5, "validation": (X, VALUES), "patience": 2, "callback": anneal}
    history = nn.fit(model, X, VALUES, loss=mse, **options)
    assert_allclose(mse(nn.predict(model, X), VALUES).item(), min(history.val_loss))


def test_an_error_takes_attributes_back_with_the_weights():
    class Counting(nn.Linear):
        calls = 0

        def forward(self, x):
            self.calls += self.training
            if self.calls == 6:
                raise KeyError
            return super().forward(x)

    optimizer = nn.optim.SGD(model := Counting(4, 1))
    with pytest.raises(KeyError):
        nn.fit(model, X, VALUES, loss=mse, optimizer=optimizer, epochs=2)
    assert model.calls == optimizer.steps == 4


@pytest.mark.parametrize("streamed", [False, True])
def test_a_parameter_of_the_loss_is_trained_or_named(streamed):
    class Uncertain(nn.Module):
        def __init__(self):
            self.spread = nn.Parameter(0.0)

        def forward(self, prediction, target):
            return mse(prediction, target) * np.exp(-self.spread) + self.spread

    model, loss = network(1), Uncertain()
    data = [lambda: iter([(X, VALUES)])] if streamed else [X, VALUES]
    with pytest.raises(ValueError, match="would not be trained: spread"):
        nn.fit(model, *data, loss=loss)
    with pytest.warns(UserWarning, match=r"would not be trained: one of shape \(\)"):
        nn.fit(model, *data, loss=lambda p, t: loss(p, t), optimizer=nn.optim.SGD(model))
    assert loss.spread.grad is None
    nn.fit(model, *data, loss=loss, optimizer=nn.optim.SGD([*model.parameters(), loss.spread]))
    assert loss.spread.item() > 0


def test_a_thawed_layer_that_the_optimizer_lacks_is_named():
    model = network(1)
    model[0].freeze()
    options = {"optimizer": nn.optim.SGD(model[2]), "callback": lambda _: model.freeze(False)}
    with pytest.warns(UserWarning, match=r"does not hold 0\.weight") as caught:
        nn.fit(model, X, VALUES, loss=mse, epochs=3, **options)
    assert len(caught) == 1


def test_an_attribute_computed_from_a_parameter_is_named():
    model = nn.Sequential(nn.Linear(4, 1), lambda x: x * model.gain)
    model.gain = nn.Parameter(1.0) * 0.1
    with pytest.raises(ValueError, match="keeps gain, which was computed"):
        nn.fit(model, X, VALUES, loss=mse)


@pytest.mark.parametrize("rows", [100, 3000])
@pytest.mark.parametrize("loss", [nn.losses.mse, lambda p, y: np.nanmean((p[:, 0] - y) ** 2)])
def test_a_forward_that_writes_to_its_input_leaves_the_data_alone(loss, rows):
    class Halving(nn.Module):
        def __init__(self, copies):
            self.layer, self.copies = nn.Linear(2, 1), copies

        def forward(self, x):
            x = x.copy() if self.copies else x
            x[:, 0] /= 2
            return self.layer(x)

    def run(copies):
        ag.random.seed(0)
        model, x, y = Halving(copies), np.ones((rows, 2)), np.ones(rows)
        metrics = {"mean": lambda p, y: p.mean()}
        histories = [
            nn.fit(model, x, y, loss=loss, epochs=2, metrics=metrics, validation=validation)
            for validation in (None, (x, y))
        ]
        prediction = nn.predict(model, x)
        assert np.all(x == 1)
        return [(h.loss, h.val_loss, h.metrics) for h in histories], prediction.tolist()

    assert run(copies=False) == run(copies=True)


class _Remembering(nn.Module):
    """It starts from its first batch, and carries a state of the batch's shape along."""

    def __init__(self):
        self.layer, self.centre, self.last = nn.Linear(2, 1, init="zeros"), None, 0.0

    def forward(self, x):
        if self.centre is None:
            self.centre = x.mean(0)
        y = self.layer(x - self.centre) + self.last
        self.last = 0.1 * y.detach()
        return y


class _Annealed:
    def __init__(self):
        self.calls = np.zeros(())

    def __call__(self, prediction, target):
        self.calls += 1
        return np.mean((prediction - target) ** 2) / self.calls


class _Accumulating(nn.optim.SGD):
    batches = 0

    def zero_grad(self):
        if self.batches % 2 == 0:
            super().zero_grad()

    def step(self):
        self.batches += 1
        if self.batches % 2 == 0:
            super().step()


@pytest.mark.parametrize("kind", [nn.optim.SGD, _Accumulating])
def test_parts_with_state_of_their_own_train_as_in_a_loop_by_hand(kind):
    x = np.random.default_rng(0).normal(5, 3, (150, 2))
    y = x[:, :1] - x[:, 1:]
    (fitted, loss), (by_hand, own_loss) = ((_Remembering(), _Annealed()) for _ in range(2))
    optimizer = kind(fitted.parameters(), lr=0.01)
    nn.fit(fitted, x, y, loss=loss, optimizer=optimizer, batch_size=50, shuffle=False, epochs=2)

    optimizer = kind(by_hand.parameters(), lr=0.01)
    for start in [0, 50, 100] * 2:
        optimizer.zero_grad()
        own_loss(by_hand(x[start : start + 50]), y[start : start + 50]).backward()
        optimizer.step()
    np.testing.assert_allclose(fitted.layer.weight.numpy(), by_hand.layer.weight.numpy(), 1e-5)
    assert loss.calls == 6 and np.array_equal(fitted.centre, by_hand.centre)


def test_a_helper_and_the_loss_go_back_with_the_model():
    class Statistics:
        def __init__(self):
            self.rows, self.batches = ag.tensor(0), 0

    class Counting(nn.Module):
        def __init__(self):
            self.layer, self.statistics = nn.Linear(2, 1), Statistics()

        def forward(self, x):
            self.statistics.rows += len(x)
            self.statistics.batches += 1
            if self.statistics.batches == 7:
                raise KeyboardInterrupt
            return self.layer(x)

    model, loss = Counting(), _Annealed()
    optimizer, x = nn.optim.SGD(model.parameters()), np.ones((40, 2))
    with pytest.raises(KeyboardInterrupt):
        nn.fit(model, x, x[:, :1], loss=loss, optimizer=optimizer, batch_size=10, epochs=3)
    assert optimizer.steps == model.statistics.batches == loss.calls == 4
    assert model.statistics.rows == 40


class _Lazy(nn.Module):
    def __init__(self, only_in_training=False):
        self.first, self.late, self.only_in_training = nn.Linear(1, 1), None, only_in_training

    def forward(self, x):
        if self.late is None and (self.training or not self.only_in_training):
            self.late, self.centre = nn.Linear(1, 1), x.mean(0)
        return self.first(x) if self.late is None else self.first(x) + self.late(x - self.centre)


def test_layers_made_in_the_first_call_get_a_whole_batch_and_draws_of_their_own():
    x, models = np.arange(1000.0)[:, None], [_Lazy(), _Lazy()]
    for model in models:
        nn.fit(model, x, x, loss=nn.losses.mse, batch_size=None, epochs=0)
    assert [model.centre.item() for model in models] == [499.5] * 2
    assert models[0].late.weight.item() != models[1].late.weight.item()


@pytest.mark.filterwarnings("ignore::autograd_lite.JitWarning")
def test_a_layer_made_only_in_training_is_named_as_untrained():
    x = np.linspace(0, 1, 50)[:, None]
    with pytest.warns(UserWarning, match="does not hold late.weight"):
        nn.fit(_Lazy(only_in_training=True), x, x, loss=nn.losses.mse, epochs=3)


@pytest.mark.parametrize("kind", ["float32", "float64", "strided", "list", "frame"])
def test_a_callback_that_edits_the_data_is_like_two_fits(kind, assert_same_state):
    first, second = X.astype(np.float32), X[::-1].astype(np.float32)
    make = {"strided": np.asfortranarray, "list": np.ndarray.tolist, "frame": pd.DataFrame}
    x = make.get(kind, lambda x: x.astype(kind))(first.copy())
    y, weights = VALUES.copy(), np.ones(100)

    def edit(history):
        x[:], y[:], weights[:50] = second.tolist() if kind == "list" else second, -VALUES, 3

    options = {"loss": mse, "shuffle": False}
    ag.random.seed(0)
    twin = copy.deepcopy(model := nn.MLP([4, 8, 1]))
    history = nn.fit(
        model, x, y, sample_weight=weights, validation=(x, y), epochs=2, callback=edit, **options
    )
    options["optimizer"] = nn.optim.Adam(twin.parameters())
    nn.fit(twin, first, VALUES, sample_weight=np.ones(100), **options)
    nn.fit(twin, second, -VALUES, sample_weight=weights, **options)
    assert_same_state(model, twin)
    assert_allclose(history.val_loss[1], mse(nn.predict(twin, second), -VALUES).item(), 1e-6)


@pytest.mark.parametrize("validation", [None, (X, VALUES)])
def test_a_metric_that_pairs_every_row_with_every_target_is_refused(validation):
    def fitted(metric):
        options = {"loss": mse, "validation": validation, "metrics": {"mae": metric}}
        history = nn.fit(model := network(1), X, VALUES, **options)
        return model, *history.metrics.values()

    with pytest.raises(ValueError, match=r"metric \w*mae sets shape \(100, 1\) against"):
        fitted(lambda p, y: np.mean(np.abs(p - y)))
    model, scores = fitted(lambda p, y: np.mean(np.abs(p[:, 0] - y)))
    assert_allclose(scores, nn.losses.mae(nn.predict(model, X), VALUES).item())


def test_a_callback_may_add_a_column_to_the_table():
    table, model = pd.DataFrame(X), network(1)

    def note(history):
        table["predicted"] = nn.predict(model, X)

    assert len(nn.fit(model, table, VALUES, loss=mse, epochs=3, callback=note).loss) == 3


def test_the_best_epoch_brings_back_the_tensors_of_the_loss():
    class Holding(nn.Module):
        def forward(self, prediction, target):
            self.steps += 1
            return mse(prediction, target)

    (loss := Holding()).steps = ag.tensor(0)
    seen = []
    options = {"metrics": {"late": lambda p, y: len(seen)}, "monitor": "late", "mode": "min"}
    nn.fit(network(1), X, VALUES, loss=loss, epochs=9, patience=2, callback=seen.append, **options)
    assert len(seen) == 3 and loss.steps == 4


@pytest.mark.parametrize("as_dict", [False, True])
def test_the_best_epoch_brings_back_what_a_lambda_layer_reads(as_dict):
    config = types.SimpleNamespace(gain=1.0, epoch=0)
    entries = vars(config)
    layer = (lambda x: x * entries["gain"]) if as_dict else (lambda x: x * config.gain)

    def spoil(history):
        config.gain, config.epoch = config.gain * 30, config.epoch + 1

    model, options = nn.Sequential(network(1), layer), {"validation": (X, VALUES), "patience": 2}
    history = nn.fit(model, X, VALUES, loss=mse, epochs=9, callback=spoil, **options)
    assert_allclose(mse(nn.predict(model, X), VALUES).item(), min(history.val_loss))
    assert config.epoch == len(history.loss) < 9


@pytest.mark.filterwarnings("ignore::autograd_lite.JitWarning")
@pytest.mark.parametrize("make", [lambda c: c, lambda c: c(), lambda c: pd.Series({"gain": 1.0})])
def test_the_best_epoch_brings_back_a_config_of_any_class(make):
    class Config:
        gain = 1.0

    class Scaled(nn.Linear):
        def forward(self, x):
            return super().forward(x) * self.config.gain

    config = (model := Scaled(4, 1)).config = make(Config)

    def spoil(history):
        config.gain *= 30

    options = {"validation": (X, VALUES), "patience": 2, "callback": spoil}
    history = nn.fit(model, X, VALUES, loss=mse, epochs=9, **options)
    assert_allclose(mse(nn.predict(model, X), VALUES).item(), min(history.val_loss), 1e-6)


@pytest.mark.parametrize(
    ("answer", "epochs"), [(ag.tensor(1.0) > 0, 1), (np.array([True]), 1), (ag.tensor(1.0), 3)]
)
def test_a_callback_may_stop_with_a_comparison_of_tensors(answer, epochs):
    history = nn.fit(network(1), X, VALUES, loss=mse, epochs=3, callback=lambda _: answer)
    assert history.epochs == epochs
