import numpy as np
import pytest
from numpy.testing import assert_array_equal

import autograd_lite as ag

TREE = {"w": np.float32([[1, 2], [3, 4]]), "rest": (5, None, [np.array([6 + 7j])])}


def test_there_and_back():
    vector, unflatten = ag.flatten(TREE)
    assert_array_equal(vector, np.arange(1.0, 8), strict=True)
    again = unflatten(vector)
    vector[:] = 0  # as an optimiser may
    assert_array_equal(again["w"], TREE["w"], strict=True)
    assert again["rest"] == (5.0, None, [6 + 7j])


def test_both_ways_are_differentiable_and_compile():
    vector, unflatten = ag.flatten(TREE)
    gradient = ag.jit(ag.grad(lambda v: np.sum(ag.flatten(unflatten(v))[0] ** 2)), strict=True)
    for k in range(4):
        assert_array_equal(gradient(k * vector), 2 * k * vector)


def test_misuse_is_named():
    with pytest.raises(TypeError, match=r"'relu' at \['activation'\]"):
        ag.flatten({"activation": "relu"})
    with pytest.raises(ValueError, match=r"\(7,\), not \(6,\)"):
        ag.flatten(TREE)[1](np.zeros(6))
