"""What a Tensor promises: the right gradient or a clear error."""

import math
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autograd_lite as ag


def leaf(values, dtype=None):
    return ag.tensor(values, requires_grad=True, dtype=dtype)


@pytest.mark.parametrize(
    "leave",
    [
        np.asarray,
        lambda t: float(t[0]),
        lambda t: math.exp(t[0]),
        np.i0,
        np.ones(2).dot,
        lambda t: np.array([t, t]),
        lambda t: np.array([t[0], t[1]]),
        lambda t: np.sum([t[0], t[1]]),
        lambda t: np.r_[t, t],
        lambda t: np.zeros(2).__setitem__(slice(None), t),
        lambda t: np.zeros(2).__iadd__(t),
    ],
)
def test_a_gradient_is_never_dropped_silently(leave):
    with pytest.raises(ag.UnsupportedError, match="would drop the gradient"):
        leave(leaf([1.0, 2.0]) * 2)


def test_an_element_stored_in_an_ndarray_names_the_fix():
    x = leaf([1.0, 2.0])
    with pytest.raises(ValueError) as caught:
        np.zeros(2)[1] = x[0] * x[1]
    assert "like=t" in str(caught.value.__cause__)


def test_explicit_ways_out_always_work():
    y = leaf([1.0, 2.0]) * 2
    loss = y.sum()
    assert (loss.item(), f"{loss:.1f}", f"{y:.1f}", f"{y[:1]:.0f}") == (6, "6.0", "[2.0 4.0]", "2")
    assert repr(y) == "tensor([2., 4.], requires_grad=True)"
    assert_array_equal(y.detach(), y.numpy())
    loss.backward()
    assert float(loss) == 6


def test_backward_uses_the_values_of_the_forward_pass():
    x, a, index = leaf([3.0, 4.0]), np.array([2.0, 7.0]), np.array([0, 0])
    y = (x * a).sum() + (x * x)[index].sum()
    a[:], index[:] = 0, 1
    x.assign(0)
    y.backward()
    assert_array_equal(x.grad, [14, 7])


def test_an_update_changes_nothing_else():
    source = np.ones(2, np.float32)
    t = ag.tensor(source)
    copied, detached, values = t.copy(), t.detach(), t.numpy()
    t += 1
    for other in (source, copied, detached, values):
        assert_array_equal(other, [1, 1])
    replacement = np.array([5.0, 6.0])
    t.assign(replacement)
    replacement[:] = t.numpy()[:] = 0
    assert_array_equal(t.numpy(), np.float32([5, 6]), strict=True)
    with pytest.raises(ValueError, match=r"\(3,\).*\(2,\)"):
        t.assign(np.ones(3))


def test_assign_is_not_differentiated():
    x, w = leaf(1.0), leaf(2.0)
    (x.assign(w * 3) ** 2).backward()
    assert (x.grad.item(), w.grad) == (12, None)


def test_each_grad_is_its_own():
    a, b, seed = leaf([1.0]), leaf([2.0]), np.array([4.0])
    (a + b).backward(seed)
    a.grad *= 0.5
    assert (a.grad.item(), b.grad.item(), seed[0]) == (2, 4, 4)
    seed[0] = 0
    assert b.grad.item() == 4


def test_updates_in_place():
    x = leaf([1.0, 2.0])
    y = alias = x * 2
    y *= x
    alias.sum().backward()
    assert_array_equal(x.grad, [4, 8])
    with pytest.raises(RuntimeError, match="no_grad"):
        x -= 1
    with ag.no_grad():
        x -= 0.5 * x.grad
    assert x.is_leaf and x.requires_grad and x.tolist() == [-1, -2]
    for write in (lambda: x.__setitem__(0, 1), lambda: x[:1].__iadd__(1)):
        with pytest.raises(RuntimeError, match="no_grad"):
            write()
    assert x.tolist() == [-1, -2]


@pytest.mark.parametrize(
    "select", [lambda x: np.where(x > 0, np.sqrt(x), 0), lambda x: np.sqrt(x)[x > 0]]
)
def test_what_is_not_selected_contributes_zero_at_both_orders(select):
    x = np.array([-9.0, 0.0, 16.0])
    with np.errstate(invalid="ignore"):
        assert_array_equal(ag.grad(lambda x: select(x).sum())(x), [0, 0, 1 / 8])
        assert_array_equal(ag.hessian(lambda x: select(x).sum())(x), np.diag([0, 0, -1 / 256]))


def test_zero_times_infinity_is_not_called_zero():
    with np.errstate(all="ignore"):
        assert np.isnan(ag.grad(lambda x: np.sqrt(x) ** 2)(0.0))


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (lambda x: ag.relu(x) + abs(x), [0.0], [0]),
        (np.max, [4.0, 1.0, 4.0], [0.5, 0, 0.5]),
        (lambda x: np.minimum(x, 1), [1.0], [0.5]),
        (lambda x: np.clip(x, 0, 1), [0.0, 1.0], [1, 1]),
        (lambda x: np.linalg.norm(x) + np.std(x), [0.0, 0.0], [0, 0]),
        (ag.logsumexp, [-np.inf, -np.inf], [0, 0]),
    ],
)
def test_kinks(function, x, expected):
    assert_allclose(ag.grad(lambda x: function(x).sum())(np.array(x)), expected)


def test_dtypes():
    x = leaf([1, 2], np.float32)
    assert (x * 2.0).dtype == np.float32
    (x * np.ones(2)).sum().backward()
    assert x.grad.dtype == np.float32
    assert leaf([1, 2]).dtype == np.float64
    assert (x * 1j).dtype == np.complex64
    with pytest.raises(TypeError, match="hold numbers"):
        ag.tensor(["1"])


def test_modes_are_per_thread_and_survive_exceptions():
    entered, leave = threading.Event(), threading.Event()

    @ag.no_grad()
    def wait():
        entered.set()
        leave.wait()

    thread = threading.Thread(target=wait)
    thread.start()
    entered.wait()
    seen = ag.is_grad_enabled()
    leave.set()
    thread.join()
    with pytest.raises(KeyError), ag.no_grad():
        raise KeyError
    assert seen and ag.is_grad_enabled()


def test_backward_on_a_vector_names_its_shape():
    x = leaf([1.0, 2.0])
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        (x * 2).backward()
    assert x.grad is None


@pytest.mark.parametrize("through_tensors", [False, True])
def test_unselected_elements_stay_out_of_sums_moves_and_casts(through_tensors):
    x = ag.tensor([[0.0, 4.0], [1.0, 0.0]], requires_grad=True, dtype=np.float32)
    chosen = x > 0
    with np.errstate(all="ignore"):
        root = np.sqrt(x)
        turned = np.log(np.tile(root.T, (1, 1)).astype(np.float64)).T
        loss = np.where(chosen, root * root + turned - 1 / x, 0).sum() + np.exp(root[0, 1])
    (loss + x.sum()).backward(create_graph=through_tensors)
    expected = [[1, 2 + 1 / 8 + 1 / 16 + np.exp(2) / 4], [3.5, 1]]
    np.testing.assert_allclose(x.grad.numpy(), expected, rtol=1e-6)


@pytest.mark.parametrize("x", [np.array([0.0, 4.0]), np.float64(0.0)])
@pytest.mark.parametrize("slope", [0, 3], ids=["under one mask", "beside another"])
def test_unselected_infinite_shares_add_up_with_no_warning(x, slope):
    def loss(x):
        roots = np.where(x > 0, 5 * np.sqrt(x) - np.sqrt(x), 0)
        return np.sum(roots + slope * np.clip(x, -9, 9) if slope else roots)

    assert_array_equal(ag.grad(loss)(x), (x > 0) + slope)
