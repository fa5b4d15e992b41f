"""Masks that select everything cost nothing, and the others still keep NaN out."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autograd_lite as ag
from tests.compiler.native.targets import natively
from tests.compiler.twins import assert_same, replayed

FORMULAS = st.recursive(
    st.sampled_from("abcd"),
    lambda parts: (
        parts.map("~{}".format)
        | st.builds("({} {} {})".format, parts, st.sampled_from("&|"), parts)
    ),
    max_leaves=10,
)


@given(FORMULAS)
def test_any_formula_keeps_its_value(formula):
    function = eval(f"lambda a, b, c, d: ~{formula}")
    conditions = [np.arange(2).reshape(2, *[1] * axis) > 0 for axis in range(4)]
    assert_same(replayed(function, *conditions, backend="numpy")[0], function(*conditions))


def program_of(function, *args):
    result, jitted = replayed(function, *args)
    assert_same(result, function(*args))
    return jitted.explain().partition("Runs in NumPy")[0]


def test_what_is_left():
    a, b = np.array([True, False]), np.array([[True], [False]])
    assert "or(" not in program_of(lambda a, b: (a & b) | (~a & b), a, b)
    assert "or(" not in program_of(lambda a: a | ~a, a)
    assert "or(" in program_of(lambda a, b: a | ~b, a, b)


@pytest.mark.parametrize(
    ("pick", "is_free"),
    [
        (lambda z, y: z[np.arange(5), y], True),
        (lambda z, y: np.take_along_axis(z, y[:, None], 1), True),
        (lambda z, y: z[np.arange(5)[::-1], y], False),
        (lambda z, y: z[np.array([0, 0, 2, 3, 4]), y], False),
        (lambda z, y: z[np.arange(4), y[:4]], False),
        (lambda z, y: z[y, y], False),
    ],
)
def test_an_element_of_each_row(pick, is_free):
    random = np.random.default_rng(0)
    weight, x = random.standard_normal((4, 3)), random.standard_normal((5, 4))
    y = np.array([0, 2, -1, -3, 1])

    @ag.grad
    def gradient(weight, x, y):
        z = x @ weight
        return pick(z - np.log(np.exp(z).sum(axis=1, keepdims=True)), y).sum()

    assert ("any(" not in program_of(gradient, weight, x, y)) == is_free
    with pytest.raises(IndexError):
        replayed(gradient, weight, x, y)[1](weight, x, y - 1)
    x[1, 0] = np.nan
    with np.errstate(all="ignore"):
        assert_same(natively(gradient, weight, x, y), gradient(weight, x, y))
