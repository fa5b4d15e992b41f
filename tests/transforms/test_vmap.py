import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import autograd_lite as ag
import nn
from autograd_lite.core import Observer, observing

X = np.random.default_rng(0).normal(size=(4, 3))


def test_axes_containers_and_nesting():
    mapped = ag.vmap(lambda p, k: (p["a"] * p["b"] * k, 1.0), ({"a": 1, "b": None}, None), (1, 0))
    product, constant = mapped({"a": X, "b": X[:, 0]}, 2)
    assert_allclose(product, 2 * X * X[:, :1])
    assert_array_equal(constant, np.ones(3), strict=True)
    assert_allclose(ag.vmap(ag.vmap(np.dot, (None, 0)), (0, None))(X, X), X @ X.T)
    assert ag.vmap(np.cumsum)(X[:0]).shape == (0, 3)


@settings(max_examples=150)
@given(st.lists(st.sampled_from("aab0:nt"), max_size=3), st.integers(0, 4), st.booleans())
def test_any_index(kinds, dots, x_varies):
    random = np.random.default_rng(0)
    x, a = random.normal(size=(5, 2, 3, 4, 2)), random.integers(0, 2, (5, 3, 2))
    x = x if x_varies else x[[0] * 5]

    def function(x, a):
        entries = {"a": a, "b": np.array([1, 0]), "0": 1, ":": slice(1, None), "n": None, "t": True}
        index = [entries[kind] for kind in kinds]
        index = tuple(index if dots == 4 else [*index[:dots], ..., *index[dots:]])
        x = ag.astensor(x)
        return x[index], x.at[index].set(-x[index]), x.at[index].add(x[index])

    results = ag.vmap(function, (0 if x_varies else None, 0))(x if x_varies else x[0], a)
    for row in range(5):
        for result, expected in zip(results, function(x[row], a[row]), strict=True):
            assert_allclose(result[row], expected.numpy(), strict=True)


def test_per_sample_gradients_take_no_more_operations_for_more_samples():
    model = nn.MLP([3, 5, 2], dtype=np.float64)
    parameters, labels = dict(model.named_parameters()), np.array([0, 1, 1, 0])

    def loss(parameters, x, y):
        return nn.losses.cross_entropy(nn.call(model, parameters, x[None]), y[None])

    class Counter(Observer):
        count = 0

        def operation(self, primitive, args, params, result):
            self.count += 1

    per_sample = ag.vmap(ag.grad(loss), (None, 0, 0))
    with observing(few := Counter()):
        per_sample(parameters, X[:2], labels[:2])
    with observing(many := Counter()):
        gradients = per_sample(parameters, X, labels)
    assert few.count == many.count
    for row in range(4):
        model.zero_grad()
        nn.losses.cross_entropy(model(X[[row]]), labels[[row]]).backward()
        for name, parameter in parameters.items():
            assert_allclose(gradients[name].numpy()[row], parameter.grad.numpy(), atol=1e-14)
    ag.gradcheck(ag.vmap(model), X, parameters=parameters, order=2)


def test_each_sample_draws_its_own_numbers():
    draws = ag.vmap(ag.vmap(lambda x: ag.random.normal(size=2)))(X)
    assert len(np.unique(draws)) == 24
    generator = np.random.default_rng(0)
    for draw in (lambda x: x + np.random.rand(), lambda x: x + generator.normal()):
        with pytest.raises(RuntimeError, match=r"ag\.random"):
            ag.vmap(draw)(X)


def test_what_cannot_be_batched_is_refused():
    with pytest.raises(TypeError, match=r"np\.where"):
        ag.vmap(lambda x: x if x[0] > 0 else -x)(X)
    with pytest.raises(ValueError, match=r"4.*3"):
        ag.vmap(np.add)(X, X.T)
    with pytest.raises(ValueError, match="not -1"):
        ag.vmap(lambda x: ag.check(x > 0, "not {}", x))(np.array([1, -1]))
    state = ag.tensor(np.zeros(3))
    with pytest.raises(RuntimeError, match="from outside"):
        ag.vmap(state.assign)(X)
    assert not state.numpy().any()


product = ag.primitive(
    lambda x, w: w @ x, lambda g, y, x, w: g @ w, lambda g, y, x, w: np.outer(g, x)
)


@pytest.mark.parametrize("own", [False, True])
def test_a_shared_weight_needs_no_gradient_for_each_sample(own):
    random = np.random.default_rng(0)
    x, w = random.normal(size=(501, 200)), random.normal(size=(100, 200)) / 20
    layer = nn.Linear(200, 100, bias=False, dtype=np.float64)
    one = product if own else lambda row, w: nn.call(layer, {"weight": w}, row)
    gradient = ag.grad(lambda x, w: np.sin(ag.vmap(one, (0, None))(x, w)).sum(), (0, 1))
    tracemalloc.start()
    try:
        of_x, of_w = gradient(x, w)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < len(x) * w.nbytes / 5
    assert_allclose(of_x, np.cos(x @ w.T) @ w, atol=1e-12)
    assert_allclose(of_w, np.cos(x @ w.T).T @ x, atol=1e-11)


@pytest.mark.parametrize("dtype", [np.float64, np.complex128, np.uint8])
@pytest.mark.parametrize(
    "write",
    [
        lambda table: table.__setitem__((7, 3), 1),
        lambda table: np.add.at(table, (7, 3), 1),
        lambda table: np.add(table[7, 3:4], 1, out=table[7, 3:4]),
        lambda table: table[7, 3:4].fill(1),
    ],
)
def test_one_write_to_a_large_shared_array_is_noticed(write, dtype):
    table = np.zeros((2000, 600), dtype)
    with pytest.raises(RuntimeError, match="wrote to an ndarray"):
        ag.vmap(lambda x: write(table) or x)(np.ones(3))


@pytest.mark.parametrize(
    ("function", "cause", "instead"),
    [
        (lambda x: x[x > 0].sum(), "A boolean index", "np.where"),
        (lambda x: X[0][x > 0].sum(), "Conversion to an ndarray", "np.where"),
        (lambda x: x if x[0] > 0 else -x, "A branch on a tensor's value", "np.where"),
        (lambda x: X[0][x.argsort()], "Conversion to an ndarray", "ag.tensor(table)[t]"),
        (lambda x: [1, 2, 3][x.argmax()], "Use as an index", "ag.tensor(table)[t]"),
        (lambda x: int(x[0]), "int()", "astype"),
        (lambda x: x[0].item(), ".item()", "Keep it a Tensor"),
        (lambda x: np.array([x[0], 1]), "Conversion to an ndarray", "import autograd_lite.numpy"),
        (lambda x: np.add(x, 1, out=np.zeros(3)), "np.add with out=", "like=t"),
        (print, "Text made from a tensor", "print it outside"),
        (np.i0, "np.i0", "ag.primitive"),
    ],
)
def test_a_read_of_what_varies_gets_its_own_advice(function, cause, instead):
    with pytest.raises((TypeError, ValueError)) as caught:
        ag.vmap(function)(X)
    problem, _, advice = str(caught.value.__cause__ or caught.value).partition("each sample. ")
    assert problem.startswith(f"{cause} needs one value") and instead in advice
    assert ("np.where" in advice) == (instead == "np.where")
