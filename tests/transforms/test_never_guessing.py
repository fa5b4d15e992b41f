"""Under vmap, what a loop would do is done, or refused."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autograd_lite as ag
import nn

BATCH = np.arange(1.0, 13).reshape(2, 2, 3)


@pytest.mark.parametrize(
    ("primitive", "params"),
    [
        (ag.Primitive("inv", lambda x: x / x.sum()), {}),
        (ag.Primitive("reshape", lambda x: x - x.max()), {}),
        (ag.Primitive("random", lambda x: x[::-1]), {}),
        (ag.Primitive("centre", lambda x, axis: x - x.mean() * axis), {"axis": 1}),
    ],
)
def test_names_and_keywords_mean_nothing(primitive, params):
    mapped = ag.vmap(lambda x: primitive(x, **params))
    for function in (mapped, *[ag.jit(mapped)] * 7):
        assert_allclose(function(BATCH), [primitive(x, **params) for x in BATCH])


def test_several_results():
    polar = ag.Primitive(
        "polar",
        lambda x: (np.hypot(*x), np.argmax(x), x[0] * x[1]),
        lambda g, y, x: (
            (0 if g[0] is None else g[0] * x / y[0]) + (0 if g[2] is None else g[2] * x[::-1])
        ),
    )
    points = np.array([[3.0, 4.0], [5.0, -12.0]])
    for loss in (lambda x: polar(x)[0], lambda x: polar(x)[0] * polar(x)[2] + polar(x)[1]):
        ag.gradcheck(loss, points[0], order=2)
        looped = [ag.grad(loss)(x) for x in points]
        outside = ag.grad(lambda x, loss=loss: ag.vmap(loss)(x).sum())
        for function in (ag.vmap(ag.grad(loss)), outside, *[ag.jit(outside, strict=True)] * 4):
            assert_allclose(function(points), looped)


def test_an_update_that_a_loop_would_make_is_refused():
    count, layer = ag.tensor(0), nn.BatchNorm(3)
    stacked = {name: ag.tensor(np.stack([x, x])) for name, x in layer.state_dict().items()}
    with pytest.raises(RuntimeError, match="once for each sample"):
        ag.vmap(lambda x: x * count.__iadd__(1))(BATCH)
    with pytest.raises(RuntimeError, match="once for each sample"):
        ag.vmap(lambda state, x: nn.call(layer, state, x))(stacked, BATCH)
    assert count.item() == 0 and not stacked["running_mean"].any()


def test_the_function_may_write_to_its_own_copy():
    def doubled(x):
        x[0] *= 2
        return x

    for batch in (BATCH.copy(), ag.tensor(BATCH)):
        assert_array_equal(ag.vmap(doubled)(batch), BATCH * [[2], [1]])
        assert_array_equal(batch, BATCH)


def test_a_stored_sample_cannot_pass_for_the_batch():
    stored = []
    ag.vmap(ag.vmap(lambda x: stored.append(x.sum()) or x))(BATCH)
    with pytest.raises(RuntimeError, match="inside vmap"):
        stored[0] + 1
    with pytest.raises(TypeError, match="one for each sample"):
        ag.vmap(lambda x: x * ("nan" in str(x)))(BATCH)


def test_a_slice_at_a_computed_start():
    table = ag.tensor(np.arange(6.0))
    assert ag.vmap(lambda i: table[i : i + 2])(np.array([3, -4])).tolist() == [[3, 4], [2, 3]]
    with pytest.raises(ValueError, match="keep one length"):
        ag.vmap(lambda i: table[i : i + 2])(np.array([3, 5]))
    compiled = ag.jit(lambda i: table[i : i + 2].sum(), strict=True)
    assert [compiled(np.array(i)).item() for i in (0, 1, 2, 3, 5, -1)] == [1, 3, 5, 7, 5, 0]


class Noisy(nn.Module):
    def __init__(self, generator):
        self.settings = {"sources": [generator]}

    def forward(self, x):
        return x + self.settings["sources"][0].uniform(0, 1)


class Shared:
    generator = np.random.default_rng(0)

    def draw(self):
        return self.generator.normal()


def helper():
    return Shared().draw()


@pytest.mark.parametrize(
    "function",
    [
        Noisy(np.random.default_rng(0)),
        Noisy(np.random.RandomState(0)),
        Noisy(random.Random(0)),
        ag.checkpoint(Noisy(np.random.default_rng(0)).forward),
        ag.grad(lambda x: np.sum(x * helper())),
        lambda x: x + np.random.normal(),
        lambda x: x + np.random.default_rng().normal(),
        lambda x: x + random.Random().random(),
    ],
)
def test_a_draw_that_the_samples_would_share_is_refused(function):
    with pytest.raises(RuntimeError, match=r"ag\.random"):
        ag.vmap(function)(BATCH)


def test_a_generator_seeded_inside_gives_what_a_loop_gives():
    def function(x):
        return x + np.random.default_rng(1).normal()

    assert_allclose(ag.vmap(function)(BATCH), [function(x) for x in BATCH])


@pytest.mark.parametrize("size", [3, 300_000])
def test_a_write_to_an_ndarray_that_the_samples_share_is_refused(size):
    def decay(x, weights):
        weights *= 0.5
        return x * weights[0]

    shared = np.ones(size)
    with pytest.raises(RuntimeError, match="ndarray that all samples share"):
        ag.vmap(decay, (0, None))(BATCH, shared)
    with pytest.raises(RuntimeError, match="ndarray that all samples share"):
        ag.vmap(lambda x: decay(x, shared))(BATCH)


@pytest.mark.parametrize("transform", [ag.grad, ag.value_and_grad, ag.jacobian, ag.hessian])
@pytest.mark.parametrize(
    "function",
    [lambda x: 0.5 * (x @ x).item(), lambda x: sum(x.tolist()), lambda x: np.sum(x.numpy() ** 2)],
)
def test_a_result_that_has_left_the_graph_is_refused(transform, function):
    with pytest.raises(ag.UnsupportedError, match="drops the gradient"):
        transform(function)(np.ones(2))


def test_a_constant_result_has_no_slope():
    ag.tensor(1.0, requires_grad=True).item()
    assert ag.grad(lambda x: 3.0)(1.0) == 0
    assert ag.grad(lambda x: 2.0 * round(x) + np.digitize(x, [0.0]))(1.2) == 0
    for constant in (0.0, np.inf, ag.tensor(7.0)):
        assert ag.grad(lambda x, c=constant: c if x.item() < 0 else x)(-1.0) == 0
    assert ag.hessian(lambda x: x * x.item())(2.0) == 0


def test_real_eigenvalues_are_real_in_a_batch_too():
    def values(k):
        return np.linalg.eigvals(np.array([[1.0, 2], [0, 1]]) + k * np.array([[0, 0], [1.0, 0]]))

    mapped = ag.vmap(values)
    for function in (mapped, *[ag.jit(mapped)] * 3):
        for batch in (np.array([1.0, 2.0]), np.array([1.0, -2.0])):
            assert_allclose(function(batch), np.array([values(k) for k in batch]), strict=True)
    slopes = ag.vmap(ag.grad(lambda k: values(k).real.max()))(np.array([2.0, 8.0]))
    assert_allclose(slopes, [0.5, 0.25])
