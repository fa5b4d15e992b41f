import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_array_equal

import autograd_lite as ag
import nn
from autograd_lite import testing

M = np.random.default_rng(0).normal(size=(3, 3))


def sine(factor):
    return ag.primitive(np.sin, lambda g, y, x: g * np.cos(x) * factor)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
@pytest.mark.parametrize("size", [3, 5000])
@pytest.mark.parametrize("factor", [-1, 1.001, 0, np.nan])
def test_a_wrong_rule_is_caught_and_blamed(factor, size, scale):
    with pytest.raises(
        ag.GradientError, match=r"argument 1, element \[\d+\].*rule of sin"
    ) as error:
        ag.gradcheck(
            lambda k, x: scale * np.exp(sine(factor)(k * x)).mean(), 2, np.linspace(0, 1, size)
        )
    assert not error.value.kink


def test_a_missing_transpose_is_caught():
    product = ag.primitive(np.matmul, lambda g, y, a, b: g @ b.T, lambda g, y, a, b: a @ g)
    with pytest.raises(ag.GradientError, match="matmul for its input 1"):
        ag.gradcheck(product, M, M + 1)


def test_one_wrong_element_of_many_is_found_with_both_values():
    factor = np.where(np.arange(3000) == 1234, 2, 1)
    with pytest.raises(ag.GradientError, match=r"\[1234\].*element 1234 is 2 by.* 1 by finite"):
        ag.gradcheck(sine(factor), np.zeros(3000))


def test_a_rule_that_is_wrong_only_at_second_order():
    flat = ag.primitive(np.exp, lambda g, y, x: g * ag.astensor(y).detach())
    assert ag.gradcheck(flat, M)
    with pytest.raises(ag.GradientError, match=r"order 2.*rule of exp"):
        ag.gradcheck(flat, M, order=2)


def test_a_kink_is_told_from_a_fault():
    with pytest.raises(ag.GradientError, match=r"kink of relu.* 0 on the left and 1 on") as error:
        ag.gradcheck(ag.relu, np.array([1.0, 0.0]))
    assert error.value.kink
    with pytest.raises(ag.GradientError, match="rule of sin"):
        ag.gradcheck(lambda x: ag.relu(x[0]) + sine(1.1)(x[1]), np.array([0.0, 1.0]))


def test_a_cut_graph_is_named():
    with pytest.raises(ag.GradientError, match=r"leaves the graph, by \.item"):
        ag.gradcheck(lambda x: x * x.item(), 2.0)


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (np.tanh, M.T),
        (np.tanh, M.T.astype(np.float32)),
        (np.tanh, [0.5, 30.0]),
        (lambda x: x.astype(np.float32) ** 3, M),
        (ag.relu, np.array([1e-8, -1e-7])),
        (np.log, np.array([1e-12, 1e12])),
        (np.sin, 1e6),
        (lambda x: (x + 1e6) - 1e6, M),
        (lambda x: ag.softmax(x).sum() - 3, M),
        (ag.log_softmax, np.array([1.0, -np.inf, 2.0])),
        (lambda x: x * ag.random.normal(size=3), M),
    ],
)
def test_no_false_alarms(function, x):
    before = np.array(x)
    assert ag.gradcheck(function, x)
    assert_array_equal(x, before)


def test_a_float32_model_is_checked_and_left_as_it_was():
    model = nn.Sequential(nn.Linear(784, 256), nn.BatchNorm(256), nn.ReLU(), nn.Dropout(0.5))
    x, labels = np.random.default_rng(0).normal(size=(8, 784)), np.arange(8)
    state, random = model.state_dict(), ag.random.get_state()
    assert ag.gradcheck(
        lambda y: nn.losses.cross_entropy(model(x), y), labels, parameters=model.parameters()
    )
    for name, value in model.state_dict().items():
        assert_array_equal(np.asarray(value), np.asarray(state[name]), strict=True)
    assert_array_equal(ag.random.get_state(), random)
    assert all(p.grad is None and p.requires_grad for p in model.parameters())


def test_what_cannot_be_checked_is_refused():
    with pytest.raises(ValueError, match="nothing to check"):
        ag.gradcheck(np.sin, np.arange(3))
    with pytest.raises(ag.GradientError, match="another result"):
        ag.gradcheck(lambda x: x * np.random.rand(), 1.0)
    with pytest.raises(ag.GradientError, match="nan"):
        ag.gradcheck(np.log, -1.0)


@given(testing.logits_and_labels(), testing.matching(testing.REAL, testing.PROBABILITY))
def test_the_strategies_feed_losses(classes, pair):
    testing.check_gradients(nn.losses.cross_entropy, *classes)
    testing.check_gradients(lambda a, b: abs(a - b).mean(), *pair)


def test_a_property_test_fails_on_a_wrong_rule():
    @given(testing.arrays())
    def wrong(x):
        testing.check_gradients(sine(1.001), x)

    with pytest.raises(ag.GradientError):
        wrong()


def test_a_rule_that_forgets_its_cotangent():
    sine = ag.primitive(np.sin, lambda g, y, x: np.cos(x))
    with pytest.raises(ag.GradientError, match="sin"):
        ag.gradcheck(lambda x: sine(x).sum(), np.array([0.3, 1.0]))


def test_another_value_on_plain_arrays_fails():
    def loss(x):
        return np.sum(x * (2 if isinstance(x, np.ndarray) else 3))

    for check in (ag.gradcheck, testing.check_gradients):
        with pytest.raises(ag.GradientError, match="6 on Tensors, but 4 on plain arrays"):
            check(loss, np.ones(2))
    assert ag.gradcheck(lambda x: x.at[0].add(1.0), np.ones(2))  # which needs a Tensor


def test_the_function_may_write_to_its_arguments():
    def loss(x, counts):
        x *= x
        counts += 1
        return x @ counts

    x, counts = np.array([1.0, 2.0]), np.array([3, 4])
    assert ag.gradcheck(loss, x, counts, order=2)
    assert (x.tolist(), counts.tolist()) == ([1, 2], [3, 4])
