"""Several inputs and outputs, missing targets, and sparse rows."""

import collections
import dataclasses
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import autograd_lite as ag
import nn
from nn.losses import cross_entropy, mse

RNG = np.random.default_rng(0)
NUMBERS, CODES = RNG.normal(size=(50, 2)), RNG.integers(4, size=50)
VALUES, LABELS = NUMBERS[:, 0] + CODES, CODES % 2
LONG = {"epochs": 7, "batch_size": 6}  # 63 steps, which is past the eager ones


@pytest.fixture
def compiled(monkeypatch):
    """Whether `fit` has compiled its step. It must not fall back."""
    steps, jit = [], ag.jit
    monkeypatch.setattr(ag, "jit", lambda f, **_: steps.append(jit(f, strict=True)) or steps[-1])
    return lambda: any(" 0 compiled" not in step.explain() for step in steps)


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    a: object
    b: object


Named = collections.namedtuple("Named", "a b")
# How to pack two arrays, and how to get them back.
FORMS = {
    "tuple": (lambda a, b: (a, b), lambda x: x),
    "dict": (lambda a, b: {"b": b, "a": a, "c": None}, lambda x: (x["a"], x["b"])),
    "dataclass": (Record, lambda x: (x.a, x.b)),
    "named tuple": (Named, lambda x: (x.a, x.b)),
    "nested": (lambda a, b: ({"a": a}, (b,)), lambda x: (x[0]["a"], x[1][0])),
    "one array": (lambda a, b: np.column_stack([a, b]), lambda x: (x[:, :-1], x[:, -1])),
}


class Tabular(nn.Module):
    def __init__(self, form="tuple"):
        ag.random.seed(0)
        self.form = form
        self.codes, self.body = nn.Embedding(4, 2, dtype=float), nn.MLP([4, 5, 3], dtype=float)

    def forward(self, x):
        pack, unpack = FORMS[self.form]
        numbers, codes = unpack(x)
        z = self.body(np.concatenate([numbers, self.codes(codes)], 1))
        return pack(z[:, :2], z[:, 2])


def joint_loss(form):
    def loss(prediction, target):
        (logits, value), (label, wanted) = map(FORMS[form][1], (prediction, target))
        return cross_entropy(logits, label) + mse(value, wanted)

    return loss


def trained(form):
    (pack, unpack), model = FORMS[form], Tabular(form)
    x, y = pack(NUMBERS, CODES), pack(LABELS, VALUES)
    metrics = {"right": lambda p, t: nn.metrics.accuracy(unpack(p)[0], unpack(t)[0])}
    options = {"validation": (x, y), "metrics": metrics, "loss": joint_loss(form)}
    history = nn.fit(model, x, y, **options, **LONG)
    report = nn.explain(model, joint_loss(form), x, y)
    found = unpack(nn.predict(model, x, 7))
    return [*history.series().values(), *found, unpack(report.grad_x)[0], report.layers[1].delta]


@pytest.mark.parametrize("form", list(FORMS)[:-1])
def test_parts_train_as_the_columns_of_one_array_do(form, compiled):
    found = trained(form)
    assert compiled()
    for ours, expected in zip(found, trained("one array"), strict=True):
        assert_allclose(ours, expected, atol=1e-10)


class Spread(Tabular):
    def forward(self, numbers, codes=None):
        return super().forward((numbers, codes))


def test_forward_may_take_the_parts_one_by_one(compiled, tmp_path, monkeypatch, assert_same_state):
    np.save(tmp_path / "x.npy", NUMBERS)
    monkeypatch.setattr(nn.data, "BLOCK_BYTES", 500)
    mapped, y = np.load(tmp_path / "x.npy", mmap_mode="r"), (LABELS, VALUES)
    options = {"loss": joint_loss("tuple"), "shuffle": False, **LONG}
    nn.fit(expected := Tabular(), (NUMBERS, CODES), y, **options)
    by_name = {"codes": pd.Series(CODES), "numbers": NUMBERS}
    reordered = collections.namedtuple("Reordered", by_name)(**by_name)
    for x in [(mapped, CODES.tolist()), by_name, reordered, Named(NUMBERS, CODES)]:
        history = nn.fit(model := Spread(), x, y, validation=[(x, y)] * 2, **options)
        assert_same_state(model, expected)
        assert history.val_loss[-1] == pytest.approx(
            options["loss"](nn.predict(model, x), y).item()
        )
    batches = [((NUMBERS[rows], CODES[rows]), (LABELS[rows], VALUES[rows])) for rows in ROWS]
    nn.fit(model := Spread(), batches, **options)
    assert_same_state(model, expected)


ROWS = [slice(start, start + 6) for start in range(0, 50, 6)]


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ((NUMBERS, CODES[1:]), r"x\[0\] has 50 rows, but x\[1\] has 49"),
        ({"numbers": NUMBERS * [1, np.nan], "codes": CODES}, r"x\['numbers'\] has NaN at row 0"),
        ((NUMBERS, np.where(np.arange(50) == 44, 4, CODES)), "row 44.*index 4"),
        ({"numbers": NUMBERS, "codes": "abc"}, r"x\['codes'\] must have one row per sample"),
    ],
)
def test_a_bad_part_is_named(x, message):
    with pytest.raises((TypeError, ValueError), match=message):
        nn.fit(Spread(), x, (LABELS, VALUES), loss=joint_loss("tuple"))


def test_predict_names_an_output_that_has_no_rows():
    model = nn.Sequential(lambda x: (x, x.sum()))
    with pytest.raises(ValueError, match=r"shape \[\(2, 3\), \(\)\].*Leave out batch_size"):
        nn.predict(model, np.ones((5, 3)), batch_size=2)
    assert nn.predict(model, np.ones((2000, 3)))[1] == 6000


def gappy():
    y = np.column_stack([VALUES, -VALUES])
    y[7::3, 0], y[20::5, 1] = np.nan, np.nan
    return y


@pytest.mark.parametrize(
    "loss",
    [
        lambda p, t: np.nansum((p - t) ** 2),
        lambda p, t: np.where(np.isnan(t), 0, (p - t) ** 2).sum(),
    ],
)
def test_a_loss_that_masks_missing_targets_trains(loss, compiled):
    def weighted(p, t):
        return (t[1] * (p - t[0]) ** 2).sum()

    models, y = [nn.Linear(2, 2, init="zeros", dtype=float) for _ in range(2)], gappy()
    nn.fit(models[0], NUMBERS, y, loss=loss, validation=(NUMBERS, y), shuffle=False, **LONG)
    assert compiled()
    filled = np.nan_to_num(y), ~np.isnan(y)
    nn.fit(models[1], NUMBERS, filled, loss=weighted, shuffle=False, **LONG)
    assert_allclose(*[model.weight.numpy() for model in models], rtol=1e-10)


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
def test_a_batch_with_no_target_at_all_is_no_divergence(compiled):
    def train(rows, y):
        model = nn.Linear(2, 1, init="zeros", dtype=float)
        options = {"optimizer": nn.optim.SGD(model, 0.05), "batch_size": 5, "shuffle": False}
        batches = [(NUMBERS[rows][i : i + 5], y[i : i + 5]) for i in range(0, len(y), 5)]
        history = nn.fit(
            model, NUMBERS[rows], y, loss=mean, epochs=7, validation=batches, **options
        )
        assert np.isfinite(history.loss).all()
        return [*model.weight.numpy()[0], *history.val_loss]

    def mean(prediction, target):
        return np.nanmean((prediction[:, 0] - target) ** 2)

    kept = np.arange(50) // 5 % 3 > 0
    found = train(slice(None), np.where(kept, VALUES, np.nan))
    assert compiled()
    assert_allclose(found, train(kept, VALUES[kept]), rtol=1e-10)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (mse, "y has NaN at row 7, column 0"),
        (lambda p, t: np.nanmean(p[:, 0] - t[:, 0]) + mse(p[:, 1], t[:, 1]), "row 20, column 1"),
        (lambda p, t: np.mean(~np.isnan(t) * (p - t)), "row 7, column 0"),
        (lambda p, t: cross_entropy(p, t[:, 0] * 0), "row 7, column 0"),
    ],
)
@pytest.mark.parametrize("streamed", [False, True])
def test_any_other_loss_gets_the_place_before_any_step(loss, message, streamed):
    model = nn.Linear(2, 2, init="zeros")
    data = [iter([(NUMBERS, gappy())])] if streamed else [NUMBERS, gappy()]
    with pytest.raises(ValueError, match=message):
        nn.fit(model, *data, loss=loss, batch_size=2, shuffle=False)
    assert not model.weight.any()


def test_early_stopping_watches_a_metric():
    scores, weights = iter([0.1, 0.5, 0.3, 0.5, 0.9]), []
    model, options = nn.Linear(2, 2), {"loss": cross_entropy, "epochs": 9, "patience": 2}
    history = nn.fit(
        *(model, NUMBERS, LABELS),
        **options,
        validation=(NUMBERS, LABELS),
        metrics={"score": lambda p, t: next(scores)},
        monitor="val_score",
        mode="max",
        callback=lambda _: weights.append(model.weight.numpy()),
    )
    assert (history.best_epoch, history.epochs, history.stopped) == (1, 4, "patience")
    assert_array_equal(model.weight.numpy(), weights[1])
    options["metrics"] = [nn.metrics.accuracy, mse_of_first]
    history = nn.fit(model, NUMBERS, LABELS, **options, monitor="accuracy")
    assert history.best_epoch == np.argmax(history["accuracy"])
    for monitor, message in [("val_loss", "one of .*'accuracy'"), ("mse_of_first", "mode='min'")]:
        with pytest.raises(ValueError, match=message):
            nn.fit(model, NUMBERS, LABELS, **options, monitor=monitor)


def mse_of_first(prediction, target):
    return np.mean((prediction[:, 0] - target) ** 2)


DENSE = RNG.integers(1, 4, size=(50, 40)) * (RNG.random((50, 40)) < np.linspace(0, 1, 50)[:, None])


@pytest.mark.parametrize(
    ("kind", "most_terms"), [(scipy.sparse.csr_matrix, 2**24), (scipy.sparse.coo_array, 0)]
)
def test_sparse_rows_train_as_dense_ones_do(kind, most_terms, compiled, monkeypatch):
    monkeypatch.setattr(nn.sparse, "_MOST_TERMS", most_terms)
    results = []
    for x in (kind(DENSE), DENSE):
        ag.random.seed(0)
        model = nn.MLP([40, 4, 2], "tanh", dtype=float)
        history = nn.fit(model, x, LABELS, loss=cross_entropy, validation=(x, LABELS), **LONG)
        assert compiled()
        report = nn.explain(model, cross_entropy, x, LABELS)
        results.append([history.val_loss, nn.predict(model, x, 7), model(x).numpy()])
        results[-1].append(report.gradients["0.weight"])
    for found, expected in zip(*results, strict=True):
        assert_allclose(found, expected, atol=1e-10)


def test_a_wide_sparse_matrix_is_never_made_dense():
    places = np.arange(2000), np.arange(2000) * 50
    x, model = scipy.sparse.csr_array((np.ones(2000), places)), nn.Linear(99_951, 2)
    model = nn.Sequential(nn.Dropout(0.1), model)
    tracemalloc.start()
    try:
        nn.fit(model, x, np.arange(2000) % 2, loss=cross_entropy, batch_size=1000)
        nn.predict(model, x)
        assert tracemalloc.get_traced_memory()[1] < 40e6  # a dense batch takes 400 MB
    finally:
        tracemalloc.stop()


def test_a_sparse_product_has_every_derivative():
    x = nn.SparseRows.of(scipy.sparse.csr_array(DENSE[20:23, :4]), float, 16, run=2)
    assert_array_equal(x.toarray().numpy(), DENSE[20:23, :4])

    def product(values, matrix):
        return np.sin(dataclasses.replace(x, values=values) @ matrix)

    ag.gradcheck(product, x.values, RNG.normal(size=(4, 2)), order=2)


def test_mistakes_with_sparse_rows_are_named():
    x = scipy.sparse.lil_array(DENSE * 1.0)
    with pytest.raises(TypeError, match=r"nn\.Linear.*toarray"):
        nn.predict(nn.LayerNorm(40), x)
    with pytest.raises(ValueError, match=r"\(rows, 3\).*\(50, 40\)"):
        nn.predict(nn.Linear(3, 1), x)
    x[31, 5] = np.nan
    with pytest.raises(ValueError, match="x has NaN at row 31, column 5"):
        nn.fit(nn.Linear(40, 2), x, LABELS, loss=cross_entropy)


def test_a_column_against_a_vector_is_refused_in_any_part():
    x = np.random.default_rng(0).normal(size=(40, 3))
    model = nn.Sequential(nn.Linear(3, 2), lambda z: {"a": z[:, :1], "b": z[:, 1]})
    y = {"a": x[:, 0], "b": x[:, 1]}

    def loss(p, t):
        return np.mean((p["a"] - t["a"]) ** 2) + np.mean((p["b"] - t["b"]) ** 2)

    with pytest.raises(ValueError, match=r"y\['a'\], of shape \(\d+,\)"):
        nn.fit(model, x, y, loss=loss)
    with pytest.raises(ValueError, match=r"y, of shape \(\d+,\)"):
        nn.fit(nn.Linear(3, 2), x, x[:, 0], loss=lambda p, t: np.mean((p[:, :1] - t) ** 2))
    assert nn.fit(model, x, y | {"a": x[:, :1]}, loss=loss).epochs == 1


@pytest.mark.parametrize("across", [lambda z: np.cumsum(z, 0), lambda z: z / (1 + abs(z).max())])
def test_predict_sees_that_rows_act_on_each_other_though_the_first_are_zero(across):
    model = nn.Sequential(nn.Linear(1, 1, bias=False, dtype=float), across)
    x = np.linspace(-1, 1, 3000)[:, None].clip(0)
    assert_allclose(nn.predict(model, x), model(x).numpy())


def test_an_axis_in_the_place_of_eps_is_refused():
    with pytest.raises(TypeError, match="axis=1"):
        nn.BatchNorm(4, 1)
