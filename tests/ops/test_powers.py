"""The square of a length is smooth at 0, where the length itself has a kink."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autograd_lite as ag
from autograd_lite.scipy.spatial import distance


def in_a_loop(x):
    outside = abs(x)
    return ag.scan(lambda total, k: (total + k * outside**2 + abs(x) ** 2, None), x, np.ones(2))[0]


CASES = {  # each with the multiple of the identity that is its Hessian
    "real": (lambda x: abs(x) ** 2, 2),
    "square": (lambda x: np.square(np.fabs(x)), 2),
    "spectrum": (lambda x: abs(np.fft.fft(x + 1)) ** 2.0, 8),
    "norm": (lambda x: np.linalg.norm(x) ** 2, 2),
    "complex norm": (lambda x: np.linalg.norm(x * (1 + 1j)) ** 2, 4),
    "kept axes": (lambda x: np.linalg.norm(x.reshape(2, 2), axis=1, keepdims=True) ** 2, 2),
    "hypot": (lambda x: np.hypot(x[:2], x[2:]) ** 2, 2),
    "scaled": (lambda x: np.exp(-((3 * abs(x) / 2) ** 2)), -4.5),
    "indexed": (lambda x: abs(x)[[3, 2, 1, 0]] ** 2, 2),
    "distance": (lambda x: distance.cdist(x[None], np.zeros((1, 4))) ** 2, 2),
    "square form": (lambda x: distance.squareform(distance.pdist(np.stack([x, 0 * x]))) ** 2, 4),
    "deviation": (lambda x: np.std(np.stack([x, 0 * x]), axis=0) ** 2, 0.5),
    "skipping NaN": (lambda x: np.nanstd(np.stack([x, 0 * x, x + np.nan]), axis=0) ** 2, 0.5),
    "nested": (lambda x: np.hypot(np.hypot(x[0], x[1]), np.linalg.norm(abs(x[2:]))) ** 2, 2),
    "stacked": (lambda x: np.stack([abs(element) for element in x]) ** 2, 2),
    "mapped": (lambda x: ag.vmap(np.linalg.norm)(x.reshape(2, 2)) ** 2, 2),
    "loop": (in_a_loop, 8),
}
WAYS = {
    "eager": lambda f: f,
    "jit": lambda f: ag.jit(f, strict=True),
    "vmap": lambda f: lambda x: ag.vmap(f)(np.stack([x + 1, x]))[1],
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize(("function", "multiple"), CASES.values(), ids=CASES)
def test_the_hessian_at_zero(function, multiple, way):
    hessian = way(ag.hessian(lambda x: function(x).sum()))
    for _ in range(3):
        assert_allclose(hessian(np.zeros(4)), multiple * np.eye(4), atol=1e-14)


@pytest.mark.parametrize("function", [case[0] for case in CASES.values()], ids=CASES)
def test_values_and_gradients_beside_a_zero(function):
    ag.gradcheck(lambda x: function(x).sum(), np.array([0.0, 0.3, 0.0, -1.2]))


def test_a_scalar_stays_one_and_keeps_its_dtype():
    square = abs(ag.tensor(np.float32(0), requires_grad=True)) ** 2
    alias = square
    square += 1
    assert (alias.item(), square.dtype) == (0, np.float32)


def test_a_primitive_is_not_taken_for_a_length_by_its_name():
    def norm(x):
        return 3 * x

    triple = ag.primitive(norm, lambda g, y, x: 3 * g)
    assert_allclose(ag.hessian(lambda x: (triple(x) ** 2).sum())(np.zeros(2)), 18 * np.eye(2))


def test_a_length_that_a_checkpoint_has_dropped():
    length = ag.checkpoint(lambda x: np.linalg.norm(x, axis=1))
    x = np.array([[0.0, 0.0], [3.0, 4.0]])
    assert_allclose(ag.grad(lambda x: (length(x) ** 2).sum())(x), 2 * x)


def matern(r):
    s = np.sqrt(5) * r / 0.7
    return 1.3 * (1 + s + s**2 / 3) * np.exp(-s)


def huber(r):
    inner = np.minimum(r, 1)
    return inner * inner / 2 + (r - inner)


LENGTHS = {
    "abs": abs,
    "complex abs": lambda x: abs(1j * x),
    "hypot": lambda x: np.hypot(x[:2], x[2:]),
    "norm": np.linalg.norm,
    "rows": lambda x: np.linalg.norm(x.reshape(2, 2), axis=1),
    "two points": lambda x: np.linalg.norm(x[:2] - x[2:]),
    "std": np.std,
    "cdist": lambda x: distance.cdist(x[None, :2], x[None, 2:]),
    "checkpoint": ag.checkpoint(np.linalg.norm),
    "compiled": ag.jit(np.linalg.norm),
    "mapped": lambda x: ag.vmap(np.linalg.norm)(x.reshape(2, 2)),
    "scanned": lambda x: ag.scan(lambda c, row: (c, abs(row)), 0, x)[1],
}
ALONG = np.array([1.0, 2, 3, 5])
SECOND_DERIVATIVES = {
    "hessian": ag.hessian,
    "compiled hessian": lambda f: ag.jit(ag.hessian(f)),
    "mapped hessian": lambda f: lambda x: ag.vmap(ag.hessian(f))(np.stack([ALONG, x]))[1],
    "forward over reverse": lambda f: lambda x: ag.jvp(ag.grad(f), (x,), (ALONG,))[1],
    "reverse over forward": lambda f: ag.grad(lambda x: ag.jvp(f, (x,), (ALONG,))[1]),
    "forward twice": lambda f: (
        lambda x: ag.jvp(lambda x: ag.jvp(f, (x,), (ALONG,))[1], (x,), (ALONG,))[1]
    ),
}


@pytest.mark.parametrize("second", SECOND_DERIVATIVES.values(), ids=SECOND_DERIVATIVES)
@pytest.mark.parametrize("length", LENGTHS.values(), ids=LENGTHS)
def test_a_curvature_that_the_chain_rule_cannot_find_is_an_error(length, second):
    for outer in (matern, lambda r: r * r):
        derivative = second(lambda x: outer(length(x)).sum())  # noqa: B023
        for _ in range(2):
            assert np.isfinite(derivative(ALONG / 7)).all()
        with pytest.raises(ValueError, match="length of exactly 0"):
            derivative(np.zeros(4))


@pytest.mark.parametrize("outer", [matern, huber, np.cos, lambda r: r * r])
def test_first_derivatives_there_are_zero_and_gradcheck_calls_it_a_kink(outer):
    def function(x):
        return outer(np.linalg.norm(x))

    assert not ag.grad(function)(np.zeros(4)).any()
    assert ag.jvp(function, (np.zeros(4),), (ALONG,))[1] == 0
    with pytest.raises(ag.GradientError) as error:
        ag.gradcheck(function, np.zeros(4), order=2)
    assert error.value.kink


POINTS = np.array([[0.0, 1], [2, 0.5], [0, 1], [1, 1]])  # of which two coincide


def pairwise(points):
    return np.linalg.norm(points[:, None] - points, axis=-1)


HARMLESS = {  # each has a length of 0 at (0, 0, 1, 2), and true second derivatives there
    "scales of a kernel": lambda x: matern(pairwise(POINTS * x[2:])),
    "scales by cdist": lambda x: matern(distance.cdist(POINTS / x[2:], POINTS / x[2:])),
    "mapped rows": lambda x: ag.vmap(lambda r: np.exp(-(r**2)))(pairwise(x.reshape(2, 2))),
    "a diagonal, not flat": lambda x: np.exp(-pairwise(x.reshape(2, 2))),
    "a diagonal": lambda x: matern(pairwise(x.reshape(2, 2))),
    "cube": lambda x: abs(x) ** 3,
    "variable power": lambda x: np.linalg.norm(x[:2]) ** (2 + x[3]),
    "hinge": lambda x: np.maximum(np.linalg.norm(x[:2]) - x[2], 0) ** 2 + x**3,
    "series": lambda x: np.where((r := np.linalg.norm(x[:2])) == 0, 1 - r**2 / 2, np.cos(r)),
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("function", HARMLESS.values(), ids=HARMLESS)
def test_a_zero_that_hides_no_curvature(function, way):
    def total(x):
        return np.sum(function(x))

    x, h = np.array([0.0, 0, 1, 2]), 1e-4
    steps = h * np.eye(4)
    expected = [
        [total(x + a + b) - total(x + a - b) - total(x - a + b) + total(x - a - b) for b in steps]
        for a in steps
    ]
    hessian = way(ag.hessian(total))
    for _ in range(3):
        assert_allclose(hessian(x), np.array(expected) / (4 * h * h), 1e-5, 1e-3)


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_a_penalty_with_constant_weights_keeps_the_curvature_0(way):
    hessian = way(ag.hessian(lambda x: 0.1 * np.mean(abs(x)) + np.linalg.norm(x) + x[0] ** 2))
    for _ in range(3):
        assert hessian(np.zeros(2)).tolist() == [[2, 0], [0, 0]]


@pytest.mark.parametrize(
    "function",
    [
        lambda d: (1 + abs(d)) * np.exp(-abs(d)),
        lambda r: abs(r) - np.log1p(abs(r)),
        lambda z: np.maximum(z, 0) + np.log1p(np.exp(-abs(z))),
        lambda w: ag.grad(lambda r: r**3)(abs(w)),
        lambda w: ag.vmap(np.square)(abs(w)[None]).sum(),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_kinks_that_cancel_in_a_second_derivative_are_an_error(function, dtype):
    with pytest.raises(ValueError, match="length of exactly 0"):
        ag.hessian(function)(dtype(0))


def test_a_square_does_not_look_back_past_the_argument_of_a_transform():
    value, slope = ag.value_and_grad(lambda w: ag.vmap(np.square)(abs(w)).sum())(np.r_[3.0, 0, 1])
    assert (value, slope.tolist()) == (10, [6, 0, 2])
    assert ag.value_and_grad(lambda w: ag.grad(ag.grad(np.square))(abs(w)))(0.0) == (2, 0)


@pytest.mark.parametrize("second", list(SECOND_DERIVATIVES)[4:])
def test_a_diagonal_does_no_harm_in_forward_mode(second):
    def total(x):
        return np.sum(np.exp(-pairwise(x.reshape(2, 2))))

    x = np.array([0.0, 0, 1, 2])
    product = ag.hessian(total)(x) @ ALONG
    found = SECOND_DERIVATIVES[second](total)(x)
    assert_allclose(found, product if found.ndim else product @ ALONG)


def test_the_fourth_derivative_of_a_fourth_power():
    assert ag.grad(ag.grad(ag.grad(ag.grad(lambda x: abs(x) ** 4))))(0.0) == 24


ROOTS = {
    "diffusion": lambda p, t: p[1] * np.sqrt(2 * p[0] * t),
    "Weibull": lambda p, t: np.exp(-((t / p[0]) ** p[1])),
    "Hill": lambda p, t: p[1] / (1 + (t / p[0]) ** 0.7),
    "curved": lambda p, t: (t * p[0] * p[1]) ** 1.5,
    "sum": lambda p, t: np.cbrt(p[0] * t + np.square(-(t * p[1]))),
    "one at a time": lambda p, t: sum(np.sqrt(p[0] * x) * p[1] for x in t),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("function", ROOTS.values(), ids=ROOTS)
def test_a_root_at_a_constant_zero_adds_nothing(function, way):
    p, t = np.array([1.3, 0.6]), np.array([0.0, 0.5, 2.0])

    def total(p):
        return np.sum(function(p, t))

    ag.gradcheck(total, p, order=2)
    for derivative in (ag.grad(total), ag.hessian(total)):
        found, expected = way(derivative), derivative(p)
        assert np.isfinite(expected).all()
        for _ in range(3):
            assert_allclose(found(p), expected)


def test_a_compiled_root_follows_the_zeros_of_its_argument():
    slope = ag.jit(ag.grad(lambda p, t: np.sqrt(p * t).sum()), strict=True)
    for t in np.array([[1.0, 4.0], [9.0, 4.0], [0.0, 4.0], [9.0, 0.0], [1.0, 1.0]]):
        assert_allclose(slope(4.0, t), np.sqrt(t).sum() / 4)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_root_of_a_variable_zero_stays_steep():
    assert ag.grad(lambda p: np.sqrt(p * np.array([4.0, 0.0])).sum())(0.0) == np.inf
