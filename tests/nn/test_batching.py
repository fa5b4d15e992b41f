"""Cutting data into batches changes neither a prediction nor a reported loss."""

import functools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import autograd_lite as ag
import nn
from nn.losses import cross_entropy, mse
from nn.training import evaluation

X = np.random.default_rng(0).normal(size=(2500, 3))
LABELS = np.sort(np.arange(2500) % 3)
GAPPY = np.r_[np.ones(1024), 10, np.full(1475, np.nan)]


def standing_still(model, *data, **options):
    return nn.fit(model, *data, optimizer=nn.optim.SGD(model, 0.0), **options)


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    ("loss", "y"),
    [
        (lambda p, t: np.nanmean((p[:, 0] - t) ** 2), GAPPY),
        (functools.partial(cross_entropy, ignore_index=0), LABELS),
        (
            functools.partial(cross_entropy, ignore_index=1),
            np.where(np.arange(2500) // 9 == 1, 1, LABELS // 2 * 2),
        ),
        (lambda p, t: np.nanmean((p - t) ** 2, axis=0).sum(), np.where(X[::-1] > 1.3, X, np.nan)),
        (functools.partial(cross_entropy, class_weight=[1, 5, 20]), LABELS),
        (functools.partial(cross_entropy, reduction="sum"), LABELS),
        (lambda p, t: np.sqrt(mse(p[:, 0], t)), LABELS),
    ],
)
def test_a_loss_is_that_of_the_whole_prediction(loss, y, batched):
    model = nn.Linear(3, 3, dtype=float)
    batches = [(X[:1100], y[:1100]), (X[1100:], y[1100:])]
    data, validation = ([batches], batches) if batched else ((X, y), (X, y))
    history = standing_still(model, *data, loss=loss, validation=validation, shuffle=False)
    assert_allclose(history.loss + history.val_loss, loss(model(X), y).item())


def test_a_plain_mean_takes_no_further_pass():
    rows = []
    model = nn.Sequential(nn.Linear(3, 3), lambda x: rows.append(len(x)) or x)
    nn.fit(model, X[:100], X[:100], loss=lambda p, t: np.mean((p - t) ** 2))
    assert max(rows) == 32


def test_a_loss_may_read_what_forward_left_behind():
    class Penalised(nn.Linear):
        def forward(self, x):
            self.penalty = np.square(super().forward(x)).mean()
            return super().forward(x)

    def loss(prediction, target):
        return mse(prediction, target) + model.penalty

    model = Penalised(3, 3, dtype=float)
    history = standing_still(model, X[:8], X[:8], loss=loss, validation=(X, X))
    assert_allclose(history.val_loss, loss(model(X), X).item())


def test_what_cannot_be_joined_is_averaged_by_its_rows(monkeypatch):
    model, sizes = nn.Linear(3, 3, dtype=float), []

    def loss(prediction, target):
        sizes.append(len(target))
        return mse(prediction, target)

    ragged = [(x, x) for x in (X[:6].reshape(3, 2, 3), X[:5].reshape(1, 5, 3))]
    expected = np.average([mse(model(x), y).item() for x, y in ragged], weights=[3, 1])
    assert_allclose(standing_still(model, X, X, loss=mse, validation=ragged).val_loss, expected)
    monkeypatch.setattr(evaluation, "MOST_BYTES", 48 * 1200)
    history = standing_still(model, X[:8], X[:8], loss=loss, validation=(X, X))
    assert_allclose(history.val_loss, mse(model(X), X).item())
    assert max(sizes) == 1200


@pytest.mark.parametrize(("rows", "batch_size"), [(2, None), (1030, None), (6, 2), (7, 3)])
def test_a_hidden_state_is_joined_along_its_rows(rows, batch_size):
    model, x = nn.GRU(1, 3, num_layers=2, dtype=float), X[:rows, :, None]
    for found, whole in zip(nn.predict(model, x, batch_size), model(x), strict=True):
        assert_allclose(found, whole.numpy(), atol=1e-12)


@pytest.mark.parametrize(
    ("layer", "x"),
    [
        (lambda: nn.GRU(1, 2, batch_first=False), X[:1030, :, None]),
        (lambda: nn.GRU(3, 2), X[:1030]),
        (lambda: lambda x: [x - x.mean(0)], X),
        (lambda: lambda x: [x / len(x) * 1000], X),
        (lambda: lambda x: [x - np.pad(x, ((365, 0), (0, 0)))[: len(x)]], X),
        (lambda: lambda x: [x * (1 + (np.arange(len(x)) >= 500))[:, None]], X),
    ],
)
def test_rows_that_act_on_each_other_are_not_cut(layer, x):
    model = nn.Sequential(layer(), lambda outputs: outputs[0], np.tanh)
    assert_allclose(nn.predict(model, x), np.asarray(model.freeze()(x)), atol=1e-6)


def test_a_rare_effect_across_the_edge_of_a_batch_is_seen():
    model = nn.Sequential(lambda x: x + np.pad(x, (1, 0))[:-1])
    for row in range(820, 880):
        x = np.zeros(2500)
        x[row] = 1
        assert_allclose(nn.predict(model, x), model(x))


@pytest.mark.parametrize("most", [1, 2, 33, 127])
def test_batches_cover_any_number_of_rows(most, monkeypatch):
    monkeypatch.setattr(nn.prediction.batches, "rows_at_once", lambda _: most)
    sizes = []
    model = nn.Sequential(lambda x: sizes.append(len(x) * (type(x) is np.ndarray)) or -x)
    for length in range(3, 300, 7):
        assert_allclose(nn.predict(model, X[:length]), -X[:length])
    assert max(sizes) <= most + 1


def test_columns_in_another_order_are_refused_even_after_shipping(tmp_path):
    table, model = pd.DataFrame(X[:9], columns=list("abc")), nn.Linear(3, 3)
    nn.fit(model, table, X[:9], loss=mse)
    nn.save(tmp_path / "model", model)
    served = nn.load(tmp_path / "model")
    assert_allclose(nn.predict(served, table), nn.predict(model, X[:9]))
    with pytest.raises(ValueError, match=r"trained on \['a', 'b', 'c'\]"):
        nn.predict(served, table[list("cba")])
    with pytest.raises(ValueError, match="trained on"):
        nn.fit(served, table[list("cba")], X[:9], loss=mse)


def test_columns_are_checked_whichever_way_the_parts_come():
    class Pair(nn.Linear):
        def forward(self, numbers, shift):
            return super().forward(numbers) + shift

    table, model = pd.DataFrame(X[:9], columns=list("abc")), Pair(3, 3)
    nn.fit(model, (table, X[:9]), X[:9], loss=mse)
    assert nn.predict(model, {"shift": X[:9], "numbers": table}).shape == (9, 3)
    with pytest.raises(ValueError, match="trained on"):
        nn.predict(model, {"shift": X[:9], "numbers": table[list("cba")]})


def test_a_dok_matrix_is_a_matrix():
    model = nn.Linear(3, 3, dtype=float)
    assert_allclose(nn.predict(model, scipy.sparse.dok_matrix(X[:5])), nn.predict(model, X[:5]))


def test_a_model_and_a_loss_may_need_more_rows_than_they_are_tried_on():
    model = nn.Sequential(nn.Linear(3, 3, dtype=float), lambda x: x - x[10])

    def loss(prediction, target):
        return mse(prediction, target) + prediction[40, 0] ** 2

    history = standing_still(model, X[:200], X[:200], loss=loss, batch_size=50)
    assert np.isfinite(history.loss[0])
    assert_allclose(nn.predict(model, X), model(X).numpy())


def test_validation_is_compiled_once_training_has_earned_it(monkeypatch):
    class Dropping(nn.MLP):
        def forward(self, x):
            return 2 * super().forward(x)

    monkeypatch.setattr(ag, "worth_compiling", lambda calls, *_: calls > 2)
    model = Dropping([3, 4, 3], dropout=0.5, dtype=float)
    options = {"optimizer": nn.optim.SGD(model, 0.1), "validation": (X, X), "epochs": 5}
    history = nn.fit(model, X[:64], X[:64], loss=mse, **options)
    assert "2 compiled" in options["optimizer"]._step_cache["forward"].explain().splitlines()[0]
    assert_allclose(history.val_loss[-1], mse(model.eval()(X), X).item())


def test_a_later_fit_refuses_the_targets_in_another_order(tmp_path):
    x, y = np.eye(2), pd.DataFrame({"p": [1.0, 2.0], "q": [3.0, 4.0]})
    nn.fit(model := nn.Linear(2, 2), x, y, loss=nn.losses.mse)
    nn.save(tmp_path / "model", model)
    for trained in (model, nn.load(tmp_path / "model")):
        with pytest.raises(ValueError, match="same order"):
            nn.fit(trained, x, y[["q", "p"]], loss=nn.losses.mse)


def test_a_forward_that_expects_a_frame_is_told_what_it_gets():
    model = nn.Sequential(lambda x: x[["a"]], nn.Linear(1, 1))
    with pytest.raises(IndexError, match="as an ndarray"):
        nn.fit(model, pd.DataFrame({"a": [1.0, 2.0]}), [1.0, 2.0], loss=nn.losses.mse)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.concatenate([1e6 * x, 1e4 + x, ag.softmax(x[:, :1], axis=0)], axis=1),
        lambda x: 1e6 + np.cumsum(x, axis=0),
    ],
)
def test_large_outputs_do_not_hide_rows_that_act_on_each_other(function):
    x = np.random.default_rng(0).normal(size=(5000, 2)).astype(np.float32)
    np.testing.assert_array_equal(nn.predict(nn.Sequential(function), x), function(x))


def test_columns_are_checked_behind_a_wrapper_and_in_one_row():
    table, model = pd.DataFrame(X[:9], columns=list("abc")), nn.Linear(3, 3)
    nn.fit(model, table, X[:9], loss=mse)
    for served in (ag.jit(model), nn.Sequential(ag.checkpoint(model), nn.Identity())):
        assert_allclose(nn.predict(served, table), nn.predict(model, table), 1e-5)
        with pytest.raises(ValueError, match="trained on"):
            nn.predict(served, table[list("cba")])
    with pytest.raises(ValueError, match="one row as a Series"):
        nn.predict(model, table[list("cba")].iloc[0])


@pytest.mark.parametrize("rows", [2100, 2101])
def test_a_hook_sees_each_row_once(rows):
    features, counted, x = {"first": []}, 0, np.linspace(0, 1, rows)[:, None]

    def tap(h):
        features["first"].append(h.numpy())
        return h

    def count(h):
        nonlocal counted
        counted += len(h)
        return h

    for hook in (tap, count):
        nn.predict(nn.Sequential(first := nn.Linear(1, 2), hook), x)
        if hook is tap:
            assert_allclose(np.concatenate(features["first"]), first(x).numpy(), atol=1e-6)
    assert counted == rows
