import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import autograd_lite as ag
import nn
from nn.data import as_rows
from nn.losses import cross_entropy

X = np.random.default_rng(0).integers(5, size=(50, 3)).astype(np.float32)
Y = X.argmax(1)


def trained(*data, **options):
    ag.random.seed(0)
    model = nn.MLP([3, 4, 3])
    nn.fit(model, *data, loss=cross_entropy, **{"epochs": 5, "batch_size": 4, **options})
    return model


def changed(array, place, value):
    array = array.astype(np.result_type(array, type(value)))
    array[place] = value
    return array


FORMS = {
    "lists": lambda: (X.tolist(), Y.tolist()),
    "float64 and a column": lambda: (X.astype(float), Y[:, None] * 1.0),
    "small integers": lambda: (X.astype(np.uint8), Y.astype(np.int16)),
    "odd layouts": lambda: (np.asfortranarray(X.astype(">f2")), np.repeat(Y, 2)[::2]),
    "read-only": lambda: (np.broadcast_to(X, X.shape), Y.astype(object)),
    "nothing masked": lambda: (np.ma.masked_equal(X, -1), np.ma.masked_equal(Y, -1)),
    "tensors": lambda: (ag.tensor(X, requires_grad=True), ag.tensor(Y)),
    "pandas": lambda: (
        pd.DataFrame(X).astype({0: int, 1: "Int64"}),
        pd.Series(Y, dtype="category"),
    ),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_any_form_gives_the_same_bits(form, assert_same_state):
    model = trained(*form())
    assert_same_state(model, trained(X, Y))
    assert_array_equal(nn.predict(model, form()[0]), nn.predict(model, X))


def test_reading_in_blocks_gives_the_same_bits(tmp_path, monkeypatch, assert_same_state):
    expected = trained(X, Y)
    np.save(tmp_path / "x.npy", X.astype(float))
    monkeypatch.setattr(nn.data, "BLOCK_BYTES", 400)
    assert_same_state(trained(np.load(tmp_path / "x.npy", mmap_mode="r"), Y), expected)


def test_a_memory_map_is_never_copied_whole(tmp_path):
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", float, (10_000, 1000))
    model = nn.Linear(1000, 2)
    tracemalloc.start()
    try:
        nn.fit(model, x, np.zeros(len(x), int), loss=cross_entropy, batch_size=256)
        nn.predict(model, x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes / 5


def test_batches_train_like_arrays(assert_same_state):
    batches = [(X[start : start + 4], Y[start : start + 4]) for start in range(0, 50, 4)]
    expected = trained(X, Y, shuffle=False)
    assert_same_state(trained(batches, validation=batches[:2]), expected)
    assert_same_state(trained(lambda: iter(batches)), expected)
    assert_same_state(trained(iter(batches * 5), epochs=1), expected)
    with pytest.raises(ValueError, match="runs out"):
        trained(iter(batches))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ((X, Y[:-1]), {}, "x has 50 rows, but y has 49"),
        ((X[:0], Y[:0]), {}, "no rows"),
        ((changed(X, (41, 2), np.nan), Y), {}, "x has NaN at row 41, column 2"),
        ((changed(X, (7, 0), 1e300), Y), {}, "too large for float32, at row 7"),
        ((X, changed(Y, 9, np.inf)), {}, "y has inf at row 9"),
        ((np.ma.masked_equal(X, 4), Y), {}, "x has masked values"),
        ((X, np.ma.masked_equal(Y, 2)), {}, "y has masked values"),
        ((list(np.ma.masked_equal(X, 4)), Y), {}, "x has masked values"),
        ((pd.DataFrame({"age": [1, None]}, dtype="Int64"), [0, 1]), {}, "row 1, column 'age'"),
        ((pd.DataFrame({"n": [1], "town": ["Oslo"]}), [0]), {}, "column 'town'.*'Oslo'"),
        (([[1, 2, "3"]], [0]), {}, "row 0, column 2 is '3'"),
        (([[1, 2, 3], [1, 2]], [0, 1]), {}, r"row 1 has shape \(2,\)"),
        ((X, changed(Y, 47, 3)), {}, "row 47.*label 3 .* from 0 to 2"),
        ((X, changed(Y, 48, -1)), {}, "row 48.*label -1"),
        ((X, changed(Y, 49, 0.5)), {}, "row 49.*label 0.5"),
        ((X, Y), {"validation": (X, changed(Y, 5, 7))}, "row 5 of validation.*label 7"),
        (([(X, Y), (X, Y + 1)],), {}, "batch 1.*label 3"),
        ((X[:, :2], Y), {}, r"\(rows, 3\).*\(32, 2\)"),
        ((X,), {}, "needs the targets"),
        ((X.tolist(),), {}, "pass y too"),
        ((X, Y), {"sample_weight": changed(Y, 3, -1)}, "row 3 has -1"),
    ],
)
def test_bad_data_is_refused_before_any_step(data, options, message, assert_same_state):
    model = nn.MLP([3, 4, 3])
    before = model.state_dict()
    with pytest.raises((ValueError, TypeError), match=message):
        nn.fit(model, *data, loss=cross_entropy, shuffle=False, **options)
    assert_same_state(model, before)


def test_a_later_fit_of_one_batch_still_names_the_row(assert_same_state):
    model = nn.MLP([3, 4, 3])
    options = {"loss": cross_entropy, "optimizer": nn.optim.Adam(model), "batch_size": None}
    nn.fit(model, X, Y, **options)
    before = model.state_dict()
    with pytest.raises(ValueError, match=r"row 47.*label 3"):
        nn.fit(model, X, changed(Y, 47, 3), **options)
    assert_same_state(model, before)


def test_a_bad_embedding_index_is_refused_with_its_row():
    with pytest.raises(ValueError, match=r"row 40.*index 9"):
        nn.fit(nn.Embedding(3, 3), changed(Y, 40, 9), Y, loss=cross_entropy)


def test_a_boolean_column_keeps_the_floats_dtype():
    table = pd.DataFrame({"a": np.float32([1, 2]), "b": [True, False]})
    np.testing.assert_array_equal(as_rows(table, "x"), np.float32([[1, 1], [2, 0]]), strict=True)


def test_validation_columns_in_another_order():
    table, y = pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 4.0]}), [0.0, 1.0]
    with pytest.raises(
        ValueError, match=r"\['b', 'a'\], but the model was trained on \['a', 'b'\]"
    ):
        nn.fit(nn.Linear(2, 1), table, y, loss=nn.losses.mse, validation=(table[["b", "a"]], y))


@pytest.mark.parametrize("form", [lambda table: table, pd.DataFrame.to_numpy])
def test_large_ids_beside_floats_are_not_rounded(form):
    class Hashed(nn.Embedding):
        def forward(self, x):
            return super().forward(x[:, 0] % 2)

    ids = np.r_[np.arange(20), 10**9 + np.arange(30)]
    x, model = form(pd.DataFrame({"id": ids, "size": X[:, 0] / 7})), Hashed(2, 1)
    nn.fit(model, x, ids % 2, loss=nn.losses.mse, optimizer=nn.optim.SGD(model, 0.5), epochs=15)
    np.testing.assert_allclose(nn.predict(model, x)[:, 0], ids % 2, atol=1e-3)


def test_the_users_code_gets_every_digit():
    times = 1.7e9 + np.linspace(0, 60, 50)[:, None]
    model = nn.Sequential(lambda t: t - 1.7e9, nn.Linear(1, 1, init=np.ones))
    assert_array_equal(nn.predict(model, times), model(times).numpy())
    for part, x in (model, times), (model[1], times - 1.7e9):
        options = {"loss": lambda p, t: abs(p - (t - 1.7e9)), "optimizer": nn.optim.SGD(part, 0)}
        assert nn.fit(part, x, times, epochs=30, **options).loss[-1] < 1e-5


def test_rows_in_another_order_are_refused():
    x, y = pd.DataFrame(X), pd.Series(Y)
    with pytest.raises(ValueError, match="y has the index of x in another order"):
        trained(x, y.sort_values())
    trained(x, y.set_axis(np.arange(50) + 1))


def test_a_series_of_class_weights_goes_by_its_labels():
    labels, logits = pd.Series([1, 1, 1, 0]), X[:4, :2]
    weights = 1 / labels.value_counts()
    expected = cross_entropy(logits, labels, class_weight=[1, 1 / 3])
    assert cross_entropy(logits, labels, class_weight=weights) == expected
    with pytest.raises(ValueError, match="classes count from 0"):
        cross_entropy(logits, labels, class_weight=weights.set_axis(["b", "a"]))


@pytest.mark.parametrize("dtype", ["int64", "Int64", "uint64"])
def test_ids_that_no_float_holds_are_refused(dtype):
    table = pd.DataFrame({"id": pd.Series([1, 2**53 + 1], dtype=dtype), "size": [0.5, 1.5]})
    with pytest.raises(ValueError, match=r"'id'.*2\*\*53"):
        as_rows(table, "x")
    assert as_rows(table[["id"]].astype("int64"), "x")[1, 0] == 2**53 + 1
