"""Fourier transforms in native code, against NumPy."""

import numpy as np
import pytest

import autograd_lite as ag
from tests.compiler.native.targets import TARGETS, compiling_for, natively
from tests.compiler.twins import assert_same, replayed


@pytest.mark.parametrize(
    ("name", "shape", "options", "dtype"),
    [
        ("fft", (840,), {}, np.float64),
        ("fft", (3, 2), {"norm": "forward"}, np.float32),
        ("ifft", (2, 9, 5), {"axis": 1}, np.float64),
        ("ifft2", (40, 48), {"norm": "ortho"}, np.float32),
        ("rfft", (33, 30), {}, np.float64),
        ("rfft", (15, 3), {"axis": 0, "norm": "ortho"}, np.float32),
        ("irfft", (3, 9), {}, np.float64),
        ("irfft", (2,), {"norm": "forward"}, np.float64),
        ("irfft2", (6, 4), {"s": (4, 7)}, np.float32),
        ("hfft", (6,), {}, np.float64),
    ],
)
@pytest.mark.parametrize("sliced", [False, True])
def test_values_are_numpys(name, shape, options, dtype, sliced):
    def transform(a, b):
        z = getattr(np.fft, name)(a if name == "rfft" else a + 1j * b, **options)
        return z.real * 1, z.imag * 1

    a, b = np.random.default_rng(0).normal(size=(2, *shape)).astype(dtype)
    with compiling_for(TARGETS["host"], 2, sliced):
        found = natively(transform, a, b)
    scale = np.abs(transform(a, b)).max() * np.finfo(dtype).eps
    np.testing.assert_allclose(found, transform(a, b), 0, 8 * scale, strict=True)


@pytest.mark.parametrize("length", [4, 30])
def test_the_real_frequencies_of_real_data_keep_their_angle(length):
    x = -np.arange(length)[::-1] - 9.0 * (np.arange(length) % 2 == 0)
    angles = natively(lambda x: np.angle(np.fft.rfft(x)), x)
    assert angles[0] == angles[-1] == np.pi


@pytest.mark.parametrize(("length", "is_native"), [(24, True), (22, False)])
def test_a_loop_with_transforms_is_native_unless_a_factor_is_large(length, is_native):
    def loss(u):
        def step(v, _):
            return np.fft.irfft(np.fft.rfft(np.sin(v)) * np.fft.rfft(u / length)), None

        return np.sum(ag.scan(step, u, length=3)[0] ** 2)

    u = np.linspace(0, 2, length)
    found, jitted = replayed(ag.grad(loss), u)
    assert_same(found, ag.grad(loss)(u))
    assert ("Runs in NumPy: nothing" in jitted.explain()) == is_native


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_the_parts_of_a_concatenation_are_made_in_place(axis):
    def joined(x):
        twice = np.exp(x)
        return np.cumsum(np.concatenate([x * 2, twice, x[::-1] + 1, twice, x - x.sum()], axis), 1)

    x = np.random.default_rng(0).normal(size=(32, 5, 3))
    with compiling_for(TARGETS["host"], 2, True):
        found, jitted = replayed(joined, x)
    assert_same(found, joined(x))
    assert ": copy" not in jitted.explain()
