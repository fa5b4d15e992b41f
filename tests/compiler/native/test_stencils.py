"""Gradients through large overlapping slices, against eager code."""

import numpy as np
import pytest

import autograd_lite as ag
from autograd_lite.compiler.native import function
from tests.compiler.native.targets import HOST, compiling_for, natively
from tests.compiler.twins import assert_same, replayed

STENCILS = [
    ((5000,), lambda u: u[2:] + u[:-2] - 2 * u[1:-1]),
    ((70, 67), lambda u: u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] - u[1:-1, :-2]),
    ((70, 67), lambda u: np.sqrt(1 + np.diff(u, axis=0)[:, 1:] ** 2 + np.diff(u)[:-1] ** 2)),
    ((70, 67), lambda u: np.exp(u)[3:-1, 1:]),
    ((3, 40, 50), lambda u: u[..., 1:] * u[..., :-1]),
    ((70, 67), lambda u: u[:0:-1] * u[:-1]),
    ((70, 67), lambda u: u[None, 1:] * u[:-1] * u[0]),
]


@pytest.mark.parametrize("eager_to_slice", [False, True])
@pytest.mark.parametrize(("shape", "stencil"), STENCILS)
def test_the_gradient(monkeypatch, shape, stencil, eager_to_slice):
    monkeypatch.setattr(function, "_arena", lambda size: np.full(size, 255, np.uint8))  # all NaN
    u = np.random.default_rng(0).standard_normal(shape)
    gradient = ag.grad(lambda u: np.sum(np.sin(stencil(u))))
    with compiling_for(HOST, threads=2, eager_to_slice=eager_to_slice):
        assert_same(natively(gradient, u), gradient(u))


def test_nothing_is_added_in_memory():
    shape, stencil = STENCILS[1]
    jitted = replayed(ag.grad(lambda u: np.sum(np.sin(stencil(u)))), np.ones(shape))[1]
    assert "]: add.reduce" not in jitted.explain()


def test_a_map_writes_inside_its_border():
    shape, stencil = STENCILS[1]
    jitted = replayed(ag.grad(lambda u: np.sum(np.sin(stencil(u)))), np.ones(shape))[1]
    assert "fusion [68, 65]: copy" not in jitted.explain()
