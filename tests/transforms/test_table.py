"""vmap, jvp and jacobian of every operation, against Python loops."""

import numpy as np
import pytest

import autograd_lite as ag
from tests.ops.table import ROWS


def close(result, expected):
    np.testing.assert_allclose(result, expected, rtol=1e-8, atol=1e-9, strict=True)


@pytest.mark.parametrize("row", [row for row in ROWS if row.static and row.domains], ids=repr)
def test_vmap_equals_a_loop(row):
    samples = [row.arguments(seed=seed) for seed in range(3)]
    floats = [i for i, x in enumerate(samples[0]) if x.dtype.kind == "f"]
    count = len(samples[0])
    for mapped in {tuple(range(count)), (0,), (count - 1,)}:
        axes = tuple(0 if i in mapped else None for i in range(count))
        rows = [
            [x if i in mapped else samples[0][i] for i, x in enumerate(sample)]
            for sample in samples
        ]
        batch = [
            np.stack([r[i] for r in rows]) if i in mapped else rows[0][i] for i in range(count)
        ]

        def function(*args):
            return row.function(*map(ag.astensor, args))

        expected = np.stack([ag.astensor(function(*r)).numpy() for r in rows])
        close(ag.vmap(function, axes)(*batch), expected)
        if expected.dtype.kind != "f" or not floats:
            continue
        weights = np.linspace(1, 2, expected[0].size).reshape(expected.shape[1:])

        def loss(*args, weights=weights):
            return np.sum(function(*args) * weights)

        looped = [np.stack(g) for g in zip(*[ag.grad(loss, floats)(*r) for r in rows], strict=True)]
        inside = ag.vmap(ag.grad(loss, floats), axes)(*batch)
        outside = ag.grad(lambda *a, axes=axes: ag.vmap(loss, axes)(*a).sum(), floats)(*batch)
        for i, each, inner, outer in zip(floats, looped, inside, outside, strict=True):
            close(inner, each)
            close(outer, each if i in mapped else each.sum(0))


@pytest.mark.parametrize("row", [row for row in ROWS if row.domains], ids=repr)
def test_jacobians_and_jvp_equal_a_loop_of_vjps(row):
    x, *others = row.arguments()

    def function(x):
        return ag.astensor(row.function(x, *map(ag.astensor, others))).ravel()

    if x.dtype.kind != "f" or function(ag.tensor(x)).dtype.kind != "f":
        pytest.skip("it has no derivative")
    y, pull_back = ag.vjp(function, x)
    expected = np.reshape([pull_back(seed)[0] for seed in np.eye(y.size)], (y.size, *x.shape))
    close(ag.jacobian(function)(x), expected)
    close(ag.jvp(function, (x,), (x,))[1], expected.reshape(y.size, x.size) @ x.ravel())
    tall = ag.jacobian(lambda x: np.tile(function(x), 2 * x.size + 1))(x)
    close(tall[: y.size], expected)
