import dataclasses
import functools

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


@dataclasses.dataclass
class Assigned:
    clearance: float
    volume: float

    def __post_init__(self):
        self.rate = self.clearance / self.volume


@dataclasses.dataclass
class Declared(Assigned):
    rate: float = dataclasses.field(init=False)


@dataclasses.dataclass
class Cached:
    clearance: float
    volume: float

    @functools.cached_property
    def rate(self):
        return self.clearance / self.volume


@pytest.mark.parametrize("kind", [Assigned, Declared])
def test_a_value_computed_from_the_fields_is_no_parameter(kind):
    for call in (ag.flatten, ag.grad(lambda x: x["drug"].rate), lambda x: ag.vjp(np.size, x)):
        with pytest.raises(TypeError, match=rf"{kind.__name__}\.rate.*property"):
            call({"drug": kind(3.0, 2.0)})
    assert ag.grad(lambda x, drug: x * drug.rate)(1.0, kind(3.0, 2.0)) == 1.5
    assert_array_equal(ag.grad(lambda x: kind(*x).rate)(np.array([3.0, 2.0])), [0.5, -0.75])


def test_a_cached_property_follows_the_fields():
    drug = Cached(3.0, 2.0)
    assert drug.rate == 1.5
    assert ag.grad(lambda x: x.rate)(drug) == Cached(0.5, -0.75)
    vector, unflatten = ag.flatten(drug)
    assert unflatten(vector + 1).rate == 4 / 3
