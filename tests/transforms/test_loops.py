"""`scan` and `while_loop` with no compiler, against Python loops on plain arrays."""

import warnings

import numpy as np
import pytest

import autograd_lite as ag
import nn

XS = np.array([[0.3, -1.0], [0.7, 0.2], [-0.4, 0.9], [1.1, 0.5]])


def _by_hand(w, reverse=False):
    h, ys = np.zeros(2), {}
    for i in range(len(XS))[:: -1 if reverse else 1]:
        h = np.tanh(h * w + XS[i])
        ys[i] = h.sum()
    return h, np.array([ys[i] for i in range(len(XS))])


def _scanned(w, reverse=False):
    def step(h, x):
        h = np.tanh(h * w + x)
        return h, h.sum()

    return ag.scan(step, np.zeros(2), XS, reverse=reverse)


def _root(a, max_steps=50):
    def improve(x):
        ag.check(abs(x * x - a) > 1e-12, "one step too many")
        return (x + a / x) / 2

    return ag.while_loop(lambda x: abs(x * x - a) > 1e-12, improve, a + 1, max_steps)


@pytest.mark.parametrize("reverse", [False, True])
def test_scan_is_the_python_loop(reverse):
    w = np.array([0.5, -0.8])
    for actual, expected in zip(_scanned(w, reverse), _by_hand(w, reverse), strict=True):
        assert type(actual) is np.ndarray
        np.testing.assert_array_equal(actual, expected)
    ag.gradcheck(lambda w: _scanned(w, reverse)[1], w)
    ag.gradcheck(ag.grad(lambda w: _scanned(w, reverse)[1].sum()), w)


def test_while_loop_differentiates_in_both_modes_and_twice():
    assert _root(9.0) == pytest.approx(3)
    assert ag.grad(_root)(9.0) == pytest.approx(1 / 6)
    assert ag.jvp(_root, (9.0,), (6.0,))[1] == pytest.approx(1)
    assert ag.grad(ag.grad(ag.checkpoint(_root)))(9.0) == pytest.approx(-1 / 108)


def test_a_checkpoint_in_the_body_of_a_checkpointed_scan():
    step = ag.checkpoint(lambda h, x: (np.sin(h * x), None))
    ag.gradcheck(ag.checkpoint(lambda w: ag.scan(step, w, XS)[0]), XS[0])


def test_each_sample_of_vmap_takes_its_own_number_of_steps():
    a = np.array([[4.0, 1e3], [0.25, 50.0]])
    np.testing.assert_allclose(ag.vmap(ag.vmap(_root))(a), np.sqrt(a))
    np.testing.assert_allclose(ag.vmap(ag.grad(_root))(a[0]), 0.5 / np.sqrt(a[0]))
    np.testing.assert_allclose(ag.grad(lambda a: ag.vmap(_root)(a).sum())(a[1]), 0.5 / a[1] ** 0.5)
    with pytest.raises(ValueError, match="max_steps=7"):
        ag.vmap(lambda a: _root(a, 7))(a[0])


def test_trees_and_python_numbers():
    def step(carry, x):
        assert x["none"] is None
        return {"n": carry["n"] + 1, "sum": carry["sum"] + x["a"]}, (None, [x["b"] * 2])

    xs = {"a": np.ones(3, np.float32), "b": [1, 2, 3], "none": None}
    carry, (nothing, [doubled]) = ag.scan(step, {"sum": 0, "n": 0}, xs)
    assert carry == {"sum": 3, "n": 3} and carry["sum"].dtype == np.float32
    assert nothing is None and doubled.tolist() == [2, 4, 6]


def test_writes_in_a_step_reach_neither_the_arguments_nor_earlier_results():
    def step(carry, x):
        x *= 2
        carry += x
        return carry, carry

    start, xs = np.zeros(2), XS.copy()
    np.testing.assert_allclose(ag.scan(step, start, xs)[1], np.cumsum(2 * XS, 0))
    assert not start.any() and (xs == XS).all()


def test_no_steps():
    state = ag.random.get_state()
    carry, ys = ag.scan(lambda c, x: (c + 1, x * ag.random.uniform()), np.ones(3), XS[:0])
    assert carry.tolist() == [1, 1, 1] and ys.shape == (0, 2)
    assert ag.random.get_state() == state
    assert ag.while_loop(lambda x: x > 5, lambda x: 1 / 0, 2.0, 0) == 2


@pytest.mark.parametrize(
    ("step", "arguments", "message"),
    [
        (lambda c, x: (c + x, None), (0.0, XS), r"carry .* float 0.0 .* shape \(2,\)"),
        (lambda c, x: ([c[0] * x], None), ([np.ones(2, "f4")], XS), r"\[0\].*float32.*float64"),
        (lambda c, x: ((c, c), None), (np.ones(2), XS), "a tuple of 2"),
        (lambda c, x: (c + 1, XS[:c]), (0, XS), r"y must .* \(0, 2\) into .* \(1, 2\)"),
        (lambda c, x: (c, None), (0.0, (XS, XS[1:])), r"'xs\[0\]': 4, 'xs\[1\]': 3"),
        (lambda c, x: (c, None), (0.0, XS, 5), "'length': 5, 'xs': 4"),
        (lambda c, x: (c, None), (0.0, None, -1), "negative, but is -1"),
        (lambda c, x: (c, None), (0.0, (XS, 2.0)), r"xs\[1\], but that is a scalar"),
        (lambda c, x: (c, None), (0.0,), "needs xs, or else length"),
        (lambda c, x: (c, None), ("text", XS), "not a str"),
        (lambda c, x: c + x, (np.ones(2), XS), r"must return \(carry, y\)"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(step, arguments, message):
    calls = ag.tensor(np.zeros(1))

    def counting(carry, x):
        calls.assign(calls + 1)
        return step(carry, x)

    with pytest.raises((ValueError, TypeError), match=message):
        ag.scan(counting, *arguments)
    assert calls.item() == 0


def test_a_loop_past_max_steps_raises_and_changes_nothing():
    state = ag.random.get_state()
    assert ag.while_loop(lambda n: n < 3, lambda n: n + 1, 0, max_steps=3) == 3
    with pytest.raises(ValueError, match=r"max_steps=2 .* scalars are 2\."):
        ag.while_loop(lambda n: n < 3, lambda n: n + (ag.random.uniform() < 2), 0, max_steps=2)
    assert ag.random.get_state() == state
    with pytest.raises(ValueError, match=r"one truth value, not bool of shape \(2,\)"):
        ag.while_loop(lambda x: x < 3, lambda x: x + 1, np.zeros(2), 9)


def test_a_scalar_carry_stays_a_scalar_when_samples_finish_apart():
    def function(x):
        last = ag.while_loop(lambda x: x > 1, lambda x: x / 2, x, 10)
        alias = last
        alias += 100
        return last

    np.testing.assert_array_equal(ag.vmap(function)(np.array([3.0, 8.0])), [0.75, 1])


def test_each_sample_fills_a_buffer_of_its_own_under_jit():
    def function(k):
        powers = np.zeros_like(k, shape=3)

        def step(carry, i):
            powers[i] = carry
            return carry * k, None

        ag.scan(step, k, np.arange(3))
        return powers.sum()

    both = ag.jit(ag.vmap(ag.value_and_grad(function)), strict=True)
    for k in np.arange(1.0, 10).reshape(3, 3):
        np.testing.assert_allclose(both(k), (k + k**2 + k**3, 1 + 2 * k + 3 * k**2))


def assert_like_a_loop_over_samples(function, samples, wrap):
    mapped = wrap(ag.vmap(function))
    for batch in (samples, samples, samples, samples[::-1]):
        for actual, *expected in zip(mapped(batch), *map(function, batch), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-6)
            assert actual.dtype in [x.dtype for x in expected]


WRAPS = pytest.mark.parametrize("wrap", [lambda f: f, ag.jit(warn=False)], ids=["eager", "jit"])


@WRAPS
@pytest.mark.parametrize("how", ["write", "rebind", "append", "count", "array", "iterate"])
def test_a_finished_sample_stores_nothing_outside_its_carry(how, wrap):
    def function(k):
        total, seen, count, plain = np.zeros_like(k, shape=1), [], 0, np.zeros(1)
        numbers = iter(range(99)) if how == "iterate" else None

        def body(carry):
            nonlocal total, count
            i, a = carry
            if i < 3:
                pass  # so that the first steps show nothing
            elif how == "write":
                total[0] += a
            elif how == "rebind":
                total = total + a
            elif how == "append":
                seen.append(a)
            elif how == "count":
                count += 1
            elif how == "array":
                plain[0] += 1
            else:
                next(numbers)
            return i + 1, a + k

        ag.while_loop(lambda carry: carry[1] < 4, body, (0, k), 10)
        return (total[0] + sum(seen) + count + plain[0] + (next(numbers) if numbers else 0),)

    assert_like_a_loop_over_samples(function, np.array([0.6, 1.1, 5, 0.7]), wrap)


def _checked(i, n, x, k):
    ag.check(i < k, "one step too many")
    return n, x


@WRAPS
@pytest.mark.parametrize(
    ("start", "move"),
    [
        (1, lambda i, n, x, k: (n * 3**30 % 1001, x + 3**45 * n // 7**24)),
        (1, lambda i, n, x, k: (n * 2**40 if i % 2 else n % 7 + 1, x)),
        (0, lambda i, n, x, k: ((i > 0) + (i > 1), x)),
        (0.5, lambda i, n, x, k: (n / 2, x * n + 2**-i)),
        (0.1, lambda i, n, x, k: (x * n if i > 1 else n, x)),
        (0, lambda i, n, x, k: (n, x + np.float32(XS[i % 4, 0]))),
        (0, _checked),
    ],
)
def test_python_numbers_keep_their_arithmetic_when_samples_finish_apart(start, move, wrap):
    def function(k):
        return ag.while_loop(
            lambda c: c[0] < k, lambda c: (c[0] + 1, *move(*c, k)), (0, start, k / 7), 9
        )

    assert_like_a_loop_over_samples(function, np.array([5, 1, 3, 0], np.float32), wrap)


def test_a_body_that_only_computes_keeps_the_batch_whole():
    model, calls = nn.Linear(2, 2), []

    def shrink(x):
        return ag.while_loop(lambda x: abs(x).sum() > 0.1, lambda x: np.sin(model(x)) * x, x, 99)

    ag.vmap(lambda x: calls.append(1) or shrink(x))(np.float32(XS * [[1], [0], [9], [0.1]]))
    assert len(calls) == 1


def test_only_a_sample_that_goes_on_warns():
    def logarithms(x, least):
        return ag.while_loop(lambda c: c[0] > least, lambda c: (c[0] - 1, np.log(c[0])), (x, x), 9)

    with warnings.catch_warnings(record=True, action="always") as shown:
        ag.vmap(logarithms, (0, None))(np.array([-9.0, 3]), 0)
    assert not shown
    with pytest.warns(RuntimeWarning, match="invalid value"):
        ag.vmap(logarithms, (0, None))(np.array([-9.0, 1.5]), -1)


def test_an_error_of_one_sample_is_raised_when_others_have_finished():
    def function(k):
        return ag.while_loop(lambda c: c[0] < k, lambda c: (c[0] + 1, 1 / (3 - c[0])), (0, 0.0), 9)

    with pytest.raises(ZeroDivisionError):
        ag.vmap(function)(np.array([1, 5, 2]))


def test_a_while_loop_that_draws_ends_under_nested_vmaps():
    def walk(start):
        return ag.while_loop(lambda x: x < 3, lambda x: x + ag.random.uniform(), start, 99)

    for seed in range(20):
        ag.random.seed(seed)
        ends = ag.vmap(ag.vmap(walk))(np.zeros((3, 2)))
        assert np.all((ends >= 3) & (ends < 4))


def test_the_advice_for_a_carry_that_grows():
    with pytest.raises(ValueError, match="write into an array of its final size"):
        ag.scan(lambda seen, x: (np.append(seen, x), None), np.zeros(1), np.ones(3))
