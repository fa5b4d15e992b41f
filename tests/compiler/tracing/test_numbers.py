"""Python's numbers, carried by a loop, keep Python's arithmetic. The reference is a `for` loop."""

import warnings

import numpy as np
import pytest

import autograd_lite as ag
from tests.compiler.twins import assert_same, replayed


def _for_loop(step, carry, xs):
    ys = []
    for x in xs:
        carry, y = step(carry, x)
        ys.append(y)
    return np.stack(ys)


_STEP_BY_STEP = {
    "power": (lambda k, r: (k + 1, r / 10**k), 0),
    "negative power": (lambda k, r: (k + 1, r * 2**-k), 0),
    "product": (lambda k, r: (k * 7, r / k), 1),
    "sum": (lambda k, r: (k + k + k + k + k + k + k, r / k), 1),
    "shift": (lambda k, r: (k + 3, r / (1 << k)), 0),
    "large step": (lambda k, r: (k + 2**60, r / k), 1),
    "large start": (lambda k, r: (k + 1, r / k), 2**63 - 5),
    "identity": (lambda on, r: (on ^ True, r * (2 if on is True else 1)), True),
    "type": (lambda k, r: (k + 1, r * (2 if type(k) is int else 1)), 0),
    "narrower": (lambda k, r: (1, r * k), 0.5),
    "complex root": (lambda t, r: (t - 1, r * abs(t**0.5)), 5.0),
}
_WHOLE = {
    "generator": (lambda k, r: ((k * 1103515245 + 12345) % 2**31, r * k), 1),
    "truths": (lambda k, r: (k + 1, r * ((k > 3) + (k > 5) - (k > 9) + -(k > 11))), 0),
    "flag": (lambda on, r: (on ^ True, r * (on + on)), True),
    "division": (lambda k, r: (k - 1, r * (k // 3 + k % 4 + k / 7 + abs(k) ** 2)), 9),
    "decay": (lambda k, r: (k + 1, r * 0.9**k + np.where(r > 0, k, r)), 0),
}


@pytest.mark.parametrize("name", [*_STEP_BY_STEP, *_WHOLE])
@pytest.mark.parametrize(
    ("backend", "dtype"), [("native", "f4"), ("native", "f8"), ("numpy", "f8")]
)
def test_carried_numbers(name, backend, dtype):
    step, start = (_STEP_BY_STEP | _WHOLE)[name]
    xs = np.ones(25, dtype)
    expected = _for_loop(step, start, xs)
    jitted = ag.jit(lambda xs: ag.scan(step, start, xs)[1], backend=backend, strict=True)
    for _ in range(3):
        np.testing.assert_allclose(jitted(xs), expected, rtol=1e-5, strict=True)
    assert ("loop of" in jitted.explain()) == (name in _WHOLE)


def _exponential(x, terms=30):
    def add_term(carry):
        k, factorial, total = carry
        return k + 1, factorial * k, total + x**k / (factorial * k)

    return ag.while_loop(lambda carry: carry[0] < terms, add_term, (1, 1, x * 0 + 1), 99)[2]


@pytest.mark.parametrize(
    "transform", [lambda f: f, ag.vmap, lambda f: ag.grad(lambda x: f(x).sum())]
)
def test_a_series_with_factorials(transform):
    function, x = transform(_exponential), np.array([5.0])
    for call in (function, *[ag.jit(function)] * 3):
        np.testing.assert_allclose(call(x), np.exp(x), rtol=1e-10)


def test_an_int_that_outgrows_64_bits_only_in_a_later_call():
    x = np.array([5.0])
    jitted = replayed(_exponential, x, np.float64(10))[1]
    assert "loop of" in jitted.explain()
    np.testing.assert_allclose(jitted(x, np.float64(30)), np.exp(x), rtol=1e-10)


@pytest.mark.parametrize(
    ("step", "start", "dtype", "error"),
    [
        (lambda k, r: (k - 1, r * (1 / k)), 5, float, ZeroDivisionError),
        (lambda k, r: (k - 1, r * (7 // k)), 5, float, ZeroDivisionError),
        (lambda t, r: (t - 1, r * (1 / t)), 5.0, float, ZeroDivisionError),
        (lambda k, r: (k + 50, r + k), 0, np.uint8, OverflowError),
    ],
)
def test_python_raises_in_its_own_words(step, start, dtype, error):
    with pytest.raises(error):
        ag.jit(lambda xs: ag.scan(step, start, xs))(np.ones(9, dtype))


def test_a_counter_has_no_check():
    jitted = replayed(lambda xs: ag.scan(lambda k, r: (k + 1, r * k), 0, xs), np.ones(9))[1]
    assert "loop of" in jitted.explain()
    assert "differs" not in jitted.explain()


@pytest.mark.parametrize(
    "function", [lambda x, k: x / 10**k, lambda x, k: x * 2**-k, lambda x, k: x * (20.5 - k) ** 0.5]
)
@pytest.mark.parametrize("kind", [int, float])
def test_numbers_that_vary_as_arguments(function, kind):
    jitted = ag.jit(function, warn=False)
    for k in map(kind, (1, 2, 3, 25, 4, 25)):
        np.testing.assert_allclose(jitted(np.ones(2), k), function(np.ones(2), k), strict=True)


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [(lambda x: 7 // x, 2, 0), (lambda x: 7 % x, 2, 0), (lambda x: x.astype(int), 2.0, np.nan)],
)
def test_warnings_about_integer_results(function, good, bad):
    jitted = replayed(function, np.array([good]))[1]
    with pytest.warns(RuntimeWarning, match="encountered in"):
        result = jitted(np.array([bad]))
    with warnings.catch_warnings(action="ignore"):
        assert_same(result, function(np.array([bad])))
