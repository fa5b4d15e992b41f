"""With NaN for missing data, values are NumPy's and what was left out has no effect on slopes."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autograd_lite as ag
from autograd_lite.scipy import linalg, signal
from tests.ops.table import ROWS

pytestmark = pytest.mark.filterwarnings("ignore")

# Where NaN goes in these is an accident of LAPACK, an FFT, a solver, or stored or padded zeros.
ACCIDENTAL = re.compile(
    "solve|inv|det|cholesky|qr|svd|eig|lstsq|polyfit|cond|rank|fft|written parts|dia_|"
    "correlate same|convolve2d|interp one knot|odeint|brentq"
)
GAPPED = np.array([1, 2, np.nan, 4, 6, 5])
IMAGE = np.where(np.arange(1600).reshape(40, 40) == 810, np.nan, 1.0)
LOWER = np.tri(6) + np.eye(6)


def assert_as_on_arrays(function, reference, arrays):
    expected = np.asarray(reference(*[x.copy() for x in arrays]))
    tensors = [ag.tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]
    result = ag.astensor(function(*tensors))
    assert_allclose(result.numpy(), expected, 1e-7, 1e-9)
    if not result.requires_grad:
        return
    kept, generator = np.isfinite(expected), np.random.default_rng(0)
    directions = [generator.normal(size=x.shape) if x.dtype.kind == "f" else None for x in arrays]

    def total(step):
        pairs = zip(arrays, directions, strict=True)
        moved = [x.copy() if d is None else x + step * d for x, d in pairs]
        return np.asarray(reference(*moved))[kept].real.sum()

    np.where(kept, result, 0).real.sum().backward()
    pairs = zip(tensors, directions, strict=True)
    slope = sum(np.sum(np.asarray(x.grad) * d) for x, d in pairs if x.grad is not None)
    assert_allclose(slope, (total(1e-6) - total(-1e-6)) / 2e-6, 1e-4, 1e-6, equal_nan=False)


@pytest.mark.parametrize("row", [row for row in ROWS if not ACCIDENTAL.search(row.id)], ids=repr)
def test_one_nan_in_each_argument(row):
    for position, array in enumerate(row.arguments()):
        if array.dtype.kind == "f" and array.size:
            arrays = row.arguments()
            arrays[position].flat[array.size // 2] = np.nan
            try:
                row.reference(*[x.copy() for x in arrays])
            except (ValueError, ArithmeticError):
                continue
            assert_as_on_arrays(row.function, row.reference, arrays)


@pytest.mark.parametrize(
    "function",
    [
        lambda s: np.interp(np.arange(0, 5.1, 0.5), np.arange(6.0), s * GAPPED),
        lambda s: np.gradient(s * GAPPED, np.arange(6.0)),
        lambda s: np.gradient(s * GAPPED, np.arange(6.0) ** 2, edge_order=2),
        lambda s: signal.convolve(GAPPED, s * np.ones(2), "same"),
        lambda s: signal.convolve2d(s * IMAGE, s * np.ones((15, 15)), "same"),
        lambda s: signal.fftconvolve(np.stack([GAPPED, np.ones(6)]), s * np.ones((1, 2)), axes=1),
        lambda s: linalg.solve_triangular(s * LOWER, GAPPED, lower=True, check_finite=False),
        lambda s: linalg.solve_triangular(s * LOWER.T, s * s * GAPPED, check_finite=False),
        lambda s: linalg.solve_banded(
            (1, 0), s * np.ones((2, 6)), np.c_[GAPPED, 1:7], check_finite=False
        ),
    ],
)
def test_a_gap_stays_where_it_is(function):
    assert_as_on_arrays(function, function, [np.array(1.5)])


def test_interp_with_infinite_end_knots():
    knots, values = [-np.inf, 0, 1, np.inf], np.array([0.5, 1, 2, 3])

    def function(s):
        return np.interp(s * np.array([-5, 0.25, 7]), knots, s * values)

    assert_as_on_arrays(function, function, [np.array(1.5)])
