"""Compare a jitted function with the same function left alone."""

import warnings

import numpy as np
import pytest

import autograd_lite as ag
from autograd_lite.core import tree

CALLS = 6


def values(thing):
    return thing.numpy() if isinstance(thing, ag.Tensor) else thing


def assert_same(actual, expected, tolerance=None):
    """The same containers, types, shapes and dtypes, and the same values to rounding."""
    (actual, structure), (expected, expected_structure) = map(tree.flatten, (actual, expected))
    assert structure == expected_structure
    for got, wanted in zip(actual, expected, strict=True):
        scalars = np.ndarray | np.generic if np.ndim(wanted) == 0 else ()
        assert type(got) is type(wanted) or (
            isinstance(got, scalars) and isinstance(wanted, scalars)
        )
        if isinstance(wanted, ag.Tensor):
            assert got.requires_grad == wanted.requires_grad
        got, wanted = values(got), values(wanted)
        if not isinstance(wanted, np.ndarray | np.generic):
            assert got == wanted
        elif wanted.dtype.kind not in "fc":
            np.testing.assert_array_equal(got, wanted, strict=True)
        else:
            rounding = tolerance or 200 * np.finfo(wanted.dtype).eps
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1e-3)
            np.testing.assert_allclose(got, wanted, rtol=0, atol=rounding * scale, strict=True)


def replayed(function, *args, backend="native", versions=(1,)):
    """The result of a call that is not recorded, and the jitted function.

    Data with NaN in it may take two `versions`, of which the second is careful.
    """
    jitted = ag.jit(function, backend=backend, strict=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        jitted(*args)
        jitted(*args)
        assert compiled(jitted) in versions, jitted.explain()
        return jitted(*args), jitted


def follows(function, change, *args):
    """`jit(function)` agrees with `function` before and after `change()`."""
    jitted = ag.jit(function, strict=True)
    before = function(*args)
    for _ in range(CALLS):
        assert_same(jitted(*args), before)
    assert "2 recordings, 1 compiled" in jitted.explain()
    change()
    after = function(*args)
    assert not np.array_equal(values(before), values(after))
    for _ in range(CALLS):
        assert_same(jitted(*args), after)
    return jitted


def uncompiled(function, reason, change, *args):
    """The same for a function that runs uncompiled, and says why."""
    jitted, before = ag.jit(function), function(*args)
    with pytest.warns(ag.JitWarning, match=reason or None):
        assert_same([jitted(*args) for _ in range(CALLS)], [before] * CALLS)
    change()
    after = function(*args)
    assert not np.array_equal(values(before), values(after))
    assert_same([jitted(*args) for _ in range(CALLS)], [after] * CALLS)


def compiled(jitted):
    """How many versions it has."""
    return int(jitted.explain().split(" recordings, ")[1].split()[0])
