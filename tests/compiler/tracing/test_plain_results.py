"""On plain arrays, a compiled function gives NumPy's own results, which are plain too."""

import numpy as np
import pytest

import autograd_lite as ag


def _filled(x):
    table = np.zeros((2, len(x)), like=x)
    table[1] = x
    return table


@pytest.mark.parametrize(
    "function",
    [
        _filled,
        lambda x: np.full(3, x[0], like=x) + np.arange(3, like=x),
        lambda x: np.array([x[0], x[1]], like=x),
        lambda x: np.unwrap(9 * x),
    ],
)
def test_it_compiles_and_gives_an_array(function):
    jitted = ag.jit(function, strict=True)
    for x in np.random.default_rng(0).random((4, 2000)):
        result = jitted(x)
        assert type(result) is np.ndarray
        np.testing.assert_allclose(result, function(x), 1e-12, 1e-12, strict=True)
