import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import autograd_lite as ag


def assert_multilinear(function, shapes):
    """The gradient of a product is exactly its value with each unit array in turn."""
    generator = np.random.default_rng(0)
    arrays = [generator.normal(size=shape) for shape in shapes]
    tensors = [ag.tensor(array, requires_grad=True) for array in arrays]
    expected, result = function(*arrays), function(*tensors)
    np.testing.assert_allclose(result.numpy(), expected, atol=1e-12, strict=True)
    weights = generator.normal(size=expected.shape)
    result.backward(weights)
    for i, tensor in enumerate(tensors):
        units = np.eye(tensor.size).reshape(tensor.size, *tensor.shape)
        slopes = [np.sum(weights * function(*arrays[:i], u, *arrays[i + 1 :])) for u in units]
        np.testing.assert_allclose(tensor.grad.numpy().ravel(), slopes, atol=1e-11)


@settings(max_examples=150)
@given(mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=0, max_side=3))
def test_matmul_on_any_shapes(shapes):
    assert_multilinear(np.matmul, shapes.input_shapes)


@st.composite
def einsums(draw):
    sizes = {label: draw(st.sampled_from([2, 3, 2, 1, 0])) for label in "abcD"}
    stack = draw(st.sampled_from([(), (2,), (2, 3)]))
    terms, shapes = [], []
    for _ in range(draw(st.integers(1, 4))):
        labels = draw(st.text("abcD", max_size=3))
        broadcast = draw(st.text("abcD", max_size=1))
        shape = [1 if label in broadcast else sizes[label] for label in labels]
        if draw(st.booleans()):
            place = draw(st.integers(0, len(labels)))
            labels = f"{labels[:place]}...{labels[place:]}"
            shape[place:place] = stack[draw(st.integers(0, 2)) :]
        terms.append(labels)
        shapes.append(shape)
    subscripts = ",".join(terms)
    if draw(st.booleans()):
        present = draw(st.permutations([label for label in sizes if label in subscripts]))
        subscripts += "->" + "".join(present[: draw(st.integers(0, 4))]) + "..."
    return subscripts, shapes


@settings(max_examples=300)
@given(einsums())
def test_einsum_on_any_subscripts(case):
    subscripts, shapes = case
    assert_multilinear(lambda *arrays: np.einsum(subscripts, *arrays), shapes)


@pytest.mark.parametrize("dtype", [bool, np.int8])
def test_einsum_keeps_small_dtypes(dtype):
    a = np.array([[1, 0], [1, 1]], dtype)
    for subscripts in ("ij,jk", "ij,kl->k", "ij,ij->i"):
        result = np.einsum(subscripts, ag.tensor(a), a).numpy()
        np.testing.assert_array_equal(result, np.einsum(subscripts, a, a), strict=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda tall, w: np.einsum("ia,ja,jb->ib", tall, tall, tall),
        lambda tall, w: np.linalg.multi_dot([tall, tall.T, tall]),
        lambda tall, w: np.ones((500, 1, 100)) @ w,
        lambda tall, w: w @ np.ones((500, 100, 1)),
    ],
)
def test_no_huge_intermediate(function):
    tall, w = (ag.tensor(np.ones(shape), requires_grad=True) for shape in ((2000, 2), (100, 100)))
    tracemalloc.start()
    function(tall, w).sum().backward()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8e6  # the naive ways take 32 MB or more


@pytest.mark.parametrize(
    "function",
    [
        lambda a: a @ a[0],
        lambda a: np.einsum("ij,jk->ki", a, a),
        lambda a: np.kron(a, a),
        lambda a: np.vecdot(a, a),
        lambda a: np.linalg.solve(a, a[0]),
        lambda a: np.linalg.svd(a).S,
        lambda a: np.convolve(a[0], a[1]),
    ],
)
def test_results_can_be_updated_in_place(function):
    a = np.array([[2.0, 1.0], [0.0, 3.0]])
    result = function(ag.tensor(a, requires_grad=True))
    result += 1
    np.testing.assert_allclose(result.numpy(), function(a) + 1)


def test_cross_of_plane_vectors():
    a = ag.tensor([1.0, 2.0], requires_grad=True)
    assert np.cross(a, [3, 5]).item() == -1
    assert np.cross(a, [3, 5, 7]).tolist() == [14, -7, -1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: a @ a, r"matmul.*\(2, 3\) and \(2, 3\)"),
        (lambda a: a @ 2.0, r"use \* for a scalar"),
        (lambda a: a[:, None] @ np.ones((3, 3, 1)), "must broadcast"),
        (lambda a: np.dot(a, a), r"dot.*\(2, 3\) and \(2, 3\)"),
        (lambda a: np.tensordot(a, a.T), "tensordot"),
        (lambda a: np.vecdot(a, np.ones((2, 1))), "same length"),
        (lambda a: np.cross(a, np.ones(4)), "2 or 3 components"),
        (lambda a: np.einsum("ij,jk", a, a), "'j' is both 3 and 2"),
        (lambda a: np.einsum("ii", a[:1]), "not square"),
        (lambda a: np.einsum("i", a), "does not fit"),
        (lambda a: np.einsum("ij,jk", a), "2 operands"),
        (lambda a: np.einsum("ij->k", a), "in no operand"),
        (lambda a: np.einsum("ij->ii", a), "repeats"),
        (lambda a: np.einsum("...j->j", a), "needs a '...'"),
        (lambda a: np.einsum("i1", a), "only letters"),
        (lambda a: np.einsum("ij", a, optimize="fast"), "fast"),
        (lambda a: np.einsum("ij", a, out=np.ones((2, 3))), "out"),
        (lambda a: np.linalg.multi_dot([a, a[0], a]), "only the first and the last"),
    ],
)
def test_bad_calls_say_why(call, message):
    with pytest.raises((ValueError, ag.UnsupportedError), match=message):
        call(ag.tensor(np.ones((2, 3)), requires_grad=True))


def test_a_lone_zero_times_infinity_is_nan():
    column, zero = np.array([[np.inf], [1.0]]), np.zeros((1, 1))
    with np.errstate(invalid="ignore"):
        for a, b in (column, zero), (zero, column.T):
            np.testing.assert_array_equal((ag.tensor(a) @ b).numpy(), a @ b)


@pytest.mark.parametrize("subscripts", ["ij->ij", "ij", "...i->...i"])
def test_an_einsum_that_changes_nothing_is_a_view(subscripts):
    def function(x):
        doubled = x * 2
        view = np.einsum(subscripts, doubled)
        view *= 3
        return np.sum(doubled * doubled)

    ag.gradcheck(function, np.arange(4.0).reshape(2, 2))
