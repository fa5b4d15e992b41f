"""`predict` cuts x only if the model's operations show that it keeps the rows apart."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import autograd_lite as ag
import nn

ROWS = 3001
X = np.random.default_rng(0).normal(size=(ROWS, 12))
W = np.random.default_rng(1).normal(size=(12, 4))


def largest_batch(function, x=X):
    """Also holds the prediction to the function's own result on the whole."""
    sizes = []

    def counted(x):
        sizes.extend([len(x)] if type(x) in (np.ndarray, nn.SparseRows) else [])
        return function(x)

    found = nn.predict(counted, x)
    with ag.no_grad():
        expected = function(x.toarray() if scipy.sparse.issparse(x) else x)
    for part, whole in zip(ag.tree.flatten(found)[0], ag.tree.flatten(expected)[0], strict=True):
        assert_allclose(part, np.asarray(whole), 1e-4, 1e-5, strict=True)
    return max(sizes)


def filled(x):
    result = np.zeros_like(x)
    result[:, :4] = x @ W
    result[..., [5, 7]] += x[:, :2]
    return result


def heads(x):
    rows, steps, width = (x := x.reshape(-1, 3, 4)).shape
    q = x.reshape(rows, steps, 2, width // 2).swapaxes(1, 2)
    return (ag.softmax(q @ q.mT) @ q).reshape(rows * steps, width).reshape(rows, -1)


def with_unused_mean(x):
    x.mean(0)
    return x


def in_a_thread(function):
    def forward(x):
        with ThreadPoolExecutor(1) as pool:
            return x + pool.submit(function, x).result()

    return forward


def cnn():
    return nn.Sequential(
        lambda x: x.reshape(len(x), 2, 2, 3) / 255,
        nn.Conv2d(2, 4, 3, padding=2, groups=2),
        nn.BatchNorm(4, axis=1),
        nn.MaxPool2d(2, padding=1),
        nn.Conv2d(4, 4, 8, padding="same", padding_mode="circular"),
        nn.AvgPool2d(2, 1),
        nn.Dropout(),
        nn.Flatten(),
        nn.GELU(),
    ).eval()


def on_steps(layer):
    return lambda x: layer(x.reshape(-1, 3, 4))


ATTENTION, EMBEDDING = nn.MultiheadAttention(4, 2), nn.Embedding(2, 3, padding_idx=0)
APART = {
    "mlp": nn.MLP([12, 15, 7, 11], "elu", "softmax"),
    "cnn": cnn(),
    "gru": on_steps(nn.GRU(4, 2, num_layers=2, bidirectional=True)),
    "lstm": on_steps(nn.LSTM(4, 2)),
    "attention": on_steps(lambda x: ATTENTION(x, x, x, x[..., 0] > 0, is_causal=True)),
    "embedding": lambda x: EMBEDDING((x > 0).astype(int)).mean(1),
    "layer norm": nn.LayerNorm(12),
    "jit": ag.jit(nn.Linear(12, 2)),
    "checkpoint": ag.checkpoint(nn.Linear(12, 2)),
    "vmap": ag.vmap(lambda row: np.cumsum(row) @ W),
    "heads": heads,
    "item assignment": filled,
    "columns": lambda x: {"a": np.stack([x[:, 0], x[..., -1]]), "b": (W.T @ x.T).T.argmax(1)},
    "einsum": lambda x: np.einsum("ni,ij,nk->njk", x, W, x),
    "np.reshape": lambda x: np.reshape(x, (np.shape(x)[0], 3, x.size // len(x) // 3)),
    "along columns": lambda x: np.roll(np.diff(np.tile(x, 2)), 1, axis=1).std(1),
    "matrices": lambda x: np.linalg.det(x.reshape(-1, 3, 2, 2)),
    "where": lambda x: np.where(x > 0, np.clip(x, 0, 1), np.pad(x, ((0, 0), (1, 0)))[:, 1:]),
    "a branch on a weight": lambda x: x if ag.tensor(W).sum() > 0 else -x,
    "an unused mean": with_unused_mean,
}


@pytest.mark.parametrize("name", APART)
def test_a_model_that_keeps_rows_apart_is_cut(name):
    assert largest_batch(APART[name]) <= 1024


def lagged(x):
    result = x.copy()
    result[2000:] += x[:-2000]
    return result


def cleared_late(x):
    result = x.copy()
    result[2000:] = 0
    return result


def changed_through_a_view(x):
    result = x.copy()
    column = result[:, 0]
    result -= x.mean(0)
    return column


ACROSS = {
    "a lag of two batches": lagged,
    "a lag if there is room": lambda x: lagged(x) if len(x) > 2000 else x,
    "the same by shape": lambda x: lagged(x) if (2 * x).copy().shape[0] > 2000 else x,
    "the same by np.shape": lambda x: lagged(x) if np.shape(x)[0] > 2000 else x,
    "the same by size": lambda x: lagged(x) if x.size > 24000 else x,
    "a length that is the batch's": lambda x: -x if 900 < len(x) < 1100 else x,
    "late rows": cleared_late,
    "a long roll": lambda x: np.roll(x, 2310, axis=0),
    "a far triangle": lambda x: np.triu(x, -2000),
    "a floor on the length": lambda x: x / max(len(x), 2000),
    "a position": lambda x: x * (np.arange(len(x)) < 2999)[:, None],
    "a rare value": lambda x: x * (x.max() < X.max()),
    "a branch on a rare value": lambda x: x if x.max() < X.max() else -x,
    "plain arrays": lambda x: np.asarray(x)[::-1],
    "reversed": lambda x: x[::-1],
    "a running total of ones": lambda x: np.cumsum(np.ones_like(x), 0),
    "reshaped for transposed": lambda x: x.reshape(12, -1).T,
    "transposed and reshaped": lambda x: x.T.reshape(-1, 12),
    "stacked and reshaped": lambda x: np.stack([x, -x]).reshape(-1, 24),
    "pairs": lambda x: np.tanh(x[:, :1] @ x[:, :1].T).mean(1),
    "a product over rows": lambda x: x @ (x.T @ x),
    "a lookup in x": lambda x: x[(x[:, 0] > 0).astype(int)],
    "a view": changed_through_a_view,
    "a view made in a thread": in_a_thread(lambda x: x[::-1]),
    "a mean made in a thread": in_a_thread(lambda x: x.mean(0)),
    "a primitive with a known name": ag.Primitive("transpose", lambda x: x[::-1]),
    "a mean, of an ndarray only": lambda x: x - x.mean(0) if isinstance(x, np.ndarray) else x,
    "a mean, of no Tensor": lambda x: x if isinstance(x, ag.Tensor) else x / x.std(0),
    "a scan": lambda x: ag.scan(lambda total, row: (total + row, total), x[0], x)[1],
}


@pytest.mark.parametrize("name", ACROSS)
def test_any_other_model_gets_x_whole(name):
    assert largest_batch(ACROSS[name]) == ROWS


def test_a_stack_of_our_layers_is_cut_unless_the_rows_are_its_features():
    model = nn.MLP([12, 8, 3], "gelu", "softmax", dropout=0.5, dtype=float)
    assert_allclose(nn.predict(model, X), model.eval()(X).numpy())
    assert_allclose(nn.predict(nn.Softmax(), X[:, 0]).sum(), 1)
    model[0].forward = lambda x: np.cumsum(x[:, :8], 0)
    assert_allclose(nn.predict(model, X), model(X).numpy())


def test_forward_may_change_its_input_in_place():
    def halved(x):
        x /= 2
        return x

    assert_array_equal(nn.predict(halved, X.copy()), X / 2)


def test_sparse_rows_are_cut_likewise():
    x, layer = scipy.sparse.csr_array(X * (X > 1)), nn.Linear(12, 2)
    for function in (layer, lambda x: x @ W[:, 0], lambda x: getattr(x, "toarray", lambda: x)()):
        assert largest_batch(function, x) <= 1024
    assert largest_batch(lambda x: np.cumsum(layer(x), 0), x) == ROWS


def test_a_model_with_noise_or_state_gives_and_keeps_what_one_call_does(assert_same_state):
    class Changing(nn.Module):
        def __init__(self, change):
            self.change, self.rng = change, np.random.default_rng(0)
            self.calls, self.total = 0, ag.tensor(0.0)

        def forward(self, x):
            self.calls += 1
            return x + self.change(self, x)

    for change in (
        lambda self, x: self.calls,
        lambda self, x: self.total.assign(self.total + 1),
        lambda self, x: self.rng.normal(size=x.shape),
        lambda self, x: self.rng.normal(),
        lambda self, x: ag.random.normal(size=x.shape),
    ):
        model, twin = Changing(change), Changing(change)
        ag.random.seed(0)
        found = nn.predict(model, X)
        ag.random.seed(0)
        assert_array_equal(found, np.asarray(twin(X)))
        assert model.calls == 1
        assert_same_state(model, twin)


def test_a_lack_of_memory_for_the_whole_names_the_fix():
    def forward(x):
        if len(np.asarray(x)) == ROWS:
            raise MemoryError
        return x

    with pytest.raises(MemoryError, match="pass batch_size"):
        nn.predict(forward, X)
