import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import autograd_lite as ag

COUNT = 100_000
LEVEL = 1e-4  # the draws are seeded, so a test that passes once always does
dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@dtypes
def test_uniform_is_uniform(dtype):
    x = ag.random.uniform(-1, 3, COUNT, dtype).numpy()
    assert x.dtype == dtype
    assert -1 <= x.min() <= x.max() <= 3
    assert stats.kstest(x, "uniform", (-1, 4)).pvalue > LEVEL


@dtypes
def test_normal_is_normal_into_the_tails(dtype):
    x = ag.random.normal(2, 3, COUNT, dtype).numpy()
    assert x.dtype == dtype
    assert stats.kstest((x - 2) / 3, "norm").pvalue > LEVEL
    outliers = np.count_nonzero(np.abs(x - 2) > 9)
    assert stats.binomtest(outliers, COUNT, 2 * stats.norm.sf(3)).pvalue > LEVEL


def assert_independent(first, second):
    cells = np.histogram2d(first, second, 16, [(0, 1), (0, 1)])[0]
    assert stats.chisquare(cells.ravel()).pvalue > LEVEL


@dtypes
@pytest.mark.parametrize("lag", [1, 2, 256, 65_536])
def test_elements_are_independent(dtype, lag):
    x = ag.random.uniform(size=COUNT + lag, dtype=dtype).numpy()
    assert_independent(x[:-lag], x[lag:])


@dtypes
def test_draws_and_neighbouring_seeds_are_independent(dtype):
    first, second = (ag.random.uniform(size=COUNT, dtype=dtype).numpy() for _ in range(2))
    ag.random.seed(1)
    assert_independent(first, second)
    assert_independent(first[1:], second[:-1])
    assert_independent(first, ag.random.uniform(size=COUNT, dtype=dtype).numpy())


@dtypes
def test_one_number_at_a_time_is_uniform(dtype):
    x = [ag.random.uniform(dtype=dtype).item() for _ in range(1000)]
    assert stats.kstest(x, "uniform").pvalue > LEVEL


@pytest.mark.parametrize(("dtype", "bits"), [(np.float32, 24), (np.float64, 53)])
def test_every_bit_is_fair(dtype, bits):
    integers = (ag.random.uniform(size=COUNT, dtype=dtype).numpy() * 2.0**bits).astype(np.int64)
    ones = np.array([np.count_nonzero(integers >> bit & 1) for bit in range(bits)])
    assert np.abs(ones - COUNT / 2).max() < 4.5 * COUNT**0.5 / 2


def test_a_state_or_seed_repeats_the_draws():
    state = ag.random.get_state()
    first = ag.random.normal(size=3).tolist()
    assert ag.random.normal(size=3).tolist() != first
    for restored in (state, state.tolist()):
        ag.random.set_state(restored)
        assert ag.random.normal(size=3).tolist() == first
    ag.random.seed(0)
    assert ag.random.normal(size=3).tolist() == first
    ag.random.seed()
    assert ag.random.normal(size=3).tolist() != first


def test_threads_never_share_a_draw():
    with ThreadPoolExecutor(4) as pool:
        draws = list(pool.map(lambda _: ag.random.uniform().item(), range(400)))
    assert len(set(draws)) == 400


@dtypes
def test_compiled_draws_equal_eager_ones(dtype):
    def draw():
        return ag.random.uniform(size=(3, 7), dtype=dtype)

    expected = [draw().tolist() for _ in range(6)]
    ag.random.seed(0)
    compiled = ag.jit(draw, strict=True)
    assert [compiled().tolist() for _ in range(6)] == expected


def test_parameters_broadcast_and_get_gradients():
    noise = ag.random.normal(size=(2, 3)).numpy()
    ag.random.seed(0)
    loc, scale = ag.tensor([[1.0], [2.0]], True), ag.tensor([1.0, 2.0, 3.0], True)
    ag.random.normal(loc, scale).sum().backward()
    assert loc.grad.tolist() == [[3], [3]]
    np.testing.assert_allclose(scale.grad, noise.sum(0))
    assert ag.random.uniform([0, 1], 5, (0, 2)).shape == (0, 2)


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("size=", lambda: ag.random.normal((2, 3))),
        ("not int32", lambda: ag.random.uniform(dtype=np.int32)),
        ("size=-1", lambda: ag.random.uniform(size=-1)),
        (r"\(2, 3\)", lambda: ag.random.uniform(np.zeros((2, 3)), size=3)),
        ("is -1", lambda: ag.random.normal(scale=-1)),
        (r"shape \(2,\)", lambda: ag.random.set_state(np.zeros(2, np.uint64))),
    ],
)
def test_bad_arguments_leave_the_state(message, call):
    state = ag.random.get_state()
    with pytest.raises((TypeError, ValueError), match=message):
        call()
    assert ag.random.get_state() == state


@pytest.mark.parametrize(
    "draw",
    [
        lambda: ag.random.integers(10),
        lambda: ag.random.integers([-5, 0], [[3], [2**62]], dtype=np.int64),
        lambda: ag.random.integers(-(2**63), 2**63, 9),
        lambda: ag.random.categorical(np.arange(12.0).reshape(3, 4) % 3, 0, (5, 4)),
        lambda: ag.random.permutation(50),
        lambda: ag.random.permutation(np.eye(4), -1),
    ],
)
def test_discrete_draws_are_the_same_eager_and_compiled(draw):
    runs = []
    for function in (draw, ag.jit(draw, strict=True)):
        ag.random.seed(3)
        runs.append([function().tolist() for _ in range(7)])
    assert runs[0] == runs[1] and len(set(map(str, runs[0]))) > 3


@pytest.mark.parametrize(("low", "high"), [(-2, 1), (0, 3 * 2**61), (-(2**63), 2**62), (0, 2**63)])
def test_integers_are_even_over_any_range(low, high):
    values = ag.random.integers(low, high, 9000).tolist()
    assert low <= min(values) and max(values) < high
    for parts in ([3 * (x - low) // (high - low) for x in values], [x % 3 for x in values]):
        np.testing.assert_allclose(np.bincount(parts), 3000, atol=200)


def test_categorical_follows_the_probabilities():
    logits = np.array([[0.0, np.log(3), -np.inf], [1e30, 1e30, 1e30]], np.float32)
    drawn = ag.random.categorical(logits, size=(6000, 2)).numpy()
    shares = [np.bincount(column, minlength=3) / 6000 for column in drawn.T]
    np.testing.assert_allclose(shares, [[0.25, 0.75, 0], [1 / 3] * 3], atol=0.025)


def test_every_order_is_as_likely_and_each_sample_has_its_own():
    orders = ag.vmap(lambda _: ag.random.permutation(3) * 1)(ag.tensor(np.zeros(3000))).numpy()
    np.testing.assert_allclose(np.unique(orders, axis=0, return_counts=True)[1], [500] * 6, atol=90)


def test_a_shuffle_passes_gradients_back():
    x = ag.tensor([1.0, 2.0, 3.0], requires_grad=True)
    np.square(ag.random.permutation(x)).sum().backward()
    assert x.grad.tolist() == [2, 4, 6]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: ag.random.integers(3, 3), "below high, but they are 3 and 3"),
        (lambda: ag.random.integers(300, dtype=np.uint8), "does not fit uint8"),
        (lambda: ag.random.integers(2**64), "range of int64"),
        (lambda: ag.random.integers(2.5), "whole numbers"),
        (lambda: ag.random.integers(5, (2, 3)), "size="),
        (lambda: ag.random.categorical([0.0, np.nan]), "finite, not nan"),
        (lambda: ag.random.categorical(np.zeros((2, 3)), size=3), "shape"),
    ],
)
def test_mistakes_in_discrete_draws_are_named(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


def test_compiled_code_draws_from_the_generator_of_each_call():
    def draws(draw):
        ag.random.seed(1)
        own, found = ag.tensor(np.array([7], np.uint64)), []
        for _ in range(5):
            found.append(draw().item())
            with ag.random.drawing_from(own):
                found.append(draw().item())
        return found

    assert draws(ag.jit(lambda: ag.random.uniform(), strict=True)) == draws(ag.random.uniform)


@pytest.mark.parametrize("size", [(), (3,), (3, 3)])
def test_each_sample_may_draw_from_a_state_of_its_own(size):
    def draw(state):
        with ag.random.drawing_from(state.copy()):
            return ag.random.uniform(size=size)

    states = np.array([[1], [2], [3]], np.uint64)
    expected = [ag.vmap(draw)(states[[row] * 3])[row] for row in range(3)]
    np.testing.assert_array_equal(ag.vmap(draw)(states), expected)


def _noisy_step(x, p):
    return np.sin(x * p * ag.random.normal(size=3)) + x


def _in_python(p):
    return _noisy_step(_noisy_step(_noisy_step(p, p), p), p)


def _in_a_scan(p):
    return ag.scan(lambda x, _: (_noisy_step(x, p), None), p, length=3)[0]


def _in_a_while_loop(p):
    return ag.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, _noisy_step(c[1], p)), (0, p), 9)[
        1
    ]


_WITH_A_BATCHED_BACKWARD = {
    "jacobian": ag.jacobian,
    "hessian": lambda f: ag.hessian(lambda p: f(p).sum()),
    "mapped pull-back": lambda f: lambda p: ag.vmap(ag.vjp(f, p)[1])(np.tri(3))[0],
    "mapped jacobian": lambda f: lambda p: ag.vmap(ag.jacobian(f))(np.stack([p, p])),
}


@pytest.mark.parametrize("function", [_in_python, _in_a_scan, _in_a_while_loop])
@pytest.mark.parametrize(
    "transform", _WITH_A_BATCHED_BACKWARD.values(), ids=_WITH_A_BATCHED_BACKWARD
)
def test_every_row_of_a_jacobian_has_the_draws_of_the_forward_pass(transform, function):
    def seeded(f):
        ag.random.seed(3)
        return np.asarray(f(np.array([0.6, 0.8, 0.3])))

    expected = seeded(transform(_in_python))
    compiled = functools.partial(ag.jit, backend="numpy", strict=True)
    for way in (compiled(transform(function)), transform(compiled(function))):
        for _ in range(3):
            np.testing.assert_allclose(seeded(way), expected, atol=1e-12)
