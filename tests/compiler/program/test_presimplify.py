"""The pass `presimplify`, on small programs."""

import numpy as np
import pytest

import autograd_lite as ag
from autograd_lite.compiler.program.presimplify import presimplify
from autograd_lite.compiler.program.replay import Replay
from tests.compiler.program.programs import names, recorded

X = np.random.default_rng(0).normal(size=(30, 10))


def _unused(x):
    np.exp(x)
    ag.check(np.isfinite(x), "infinite")
    return -x


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda x: np.sin(x) + np.sin(x.copy()), ["sin", "add"]),
        (lambda x: x * np.exp(ag.tensor(1.0)), ["multiply"]),
        (_unused, ["isfinite", "check", "negative"]),
        (lambda x: np.concatenate([x] * 8), ["concatenate"]),
        (lambda x: np.concatenate([x] * 9), ["broadcast", *["scatter_set"] * 9]),
    ],
)
def test_what_is_left_computes_the_same(function, left):
    program = presimplify(recorded(function, X))
    assert names(program) == left
    np.testing.assert_array_equal(Replay(program)([X])[0], function(ag.tensor(X)).numpy())


def test_a_gradient_of_many_reads_becomes_one_write_for_each():
    gradient = ag.grad(lambda x: x[0, 0] * x[1, 1] * x[2, 2])
    program = presimplify(recorded(gradient, X))
    assert names(program)[-4:] == ["broadcast", *["scatter_onto"] * 3]
    np.testing.assert_array_equal(Replay(program)([X])[0], gradient(X))
