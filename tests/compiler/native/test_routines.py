"""Running totals, sorts and small linear algebra in native code, against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import autograd_lite as ag
from tests.compiler.native.targets import TARGETS, call_natively, compiling_for, natively
from tests.compiler.twins import assert_same, replayed


@given(
    shape=hnp.array_shapes(max_dims=3, max_side=40),
    dtype=st.sampled_from([np.bool_, np.int8, np.int64, np.float32, np.float64]),
    name=st.sampled_from(sorted(TARGETS)),
    sliced=st.booleans(),
    data=st.data(),
)
def test_running_totals_and_sorts_are_exactly_numpys(shape, dtype, name, sliced, data):
    axis = data.draw(st.integers(0, len(shape) - 1))
    x = np.random.default_rng(0).uniform(-2, 3, shape).round(1).astype(dtype)
    x.flat[-1] = np.nan if x.dtype.kind == "f" else 1

    def along(x):
        sorts = np.argsort(x, axis), np.argsort(x, axis, stable=True), np.sort(np.flip(x), axis)
        return np.cumsum(x, axis), np.cumprod(x, axis), *sorts

    with compiling_for(TARGETS[name], 2, sliced):
        for actual, expected in zip(natively(along, x), along(x), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)


@given(
    size=st.integers(1, 70),
    shape=hnp.array_shapes(min_dims=0, max_side=9),
    dtypes=st.lists(st.sampled_from(["?", "u1", "i8", "f4", "f8"]), min_size=2, max_size=2),
    name=st.sampled_from(sorted(TARGETS)),
)
def test_places_in_a_table_are_exactly_numpys(size, shape, dtypes, name):
    generator = np.random.default_rng(size)
    table = np.sort(generator.uniform(0, 4, size).round(1).astype(dtypes[0]))
    keys = np.array(generator.uniform(0, 5, shape).round(1), dtypes[1])
    keys.flat[1:2] = np.nan if keys.dtype.kind == "f" else 0

    def places(table, keys):
        return [np.searchsorted(table, x, side) for x in (keys, 0.3) for side in ("left", "right")]

    with compiling_for(TARGETS[name], 2, eager_to_slice=True):
        assert_same(natively(places, table, keys), places(table, keys))


@pytest.mark.parametrize("table", [[3.0, 1, 2, 0], [0, 1, np.nan, np.nan], [0j, 1, 1 + 1j, 2]])
def test_numpy_searches_a_table_that_has_no_simple_order(table):
    keys, plain = np.array([2.5, 0.5, np.nan, 1]), np.arange(4.0)
    jitted = ag.jit(lambda a, v: np.searchsorted(a, v))
    for _ in range(2):
        jitted(plain, keys)
    np.testing.assert_array_equal(call_natively(jitted, plain, keys), np.searchsorted(plain, keys))
    for _ in range(2):
        np.testing.assert_array_equal(jitted(np.array(table), keys), np.searchsorted(table, keys))


@given(
    sizes=st.lists(st.sampled_from([1, 2, 5, 32, 33, 150]), min_size=2, max_size=2),
    mode=st.sampled_from(["full", "same", "valid"]),
    dtype=st.sampled_from([np.float32, np.float64]),
    name=st.sampled_from(sorted(TARGETS)),
    sliced=st.booleans(),
)
def test_convolutions_of_whole_numbers_are_exact(sizes, mode, dtype, name, sliced):
    a, v = (np.random.default_rng(n).integers(-3, 4, (2, n)).astype(dtype) for n in sizes)

    def energy(a, v):
        return (np.convolve(a + 1, v, mode) ** 2).sum() + np.correlate(a, v, mode)[0]

    def compute(a, v):
        each = ag.vmap(lambda row: np.convolve(row, v[0], mode))(a)
        return ag.value_and_grad(energy, (0, 1))(a[0], v[0]), each

    with compiling_for(TARGETS[name], 2, sliced):
        assert_same(natively(compute, a, v), compute(a, v))


def test_an_infinite_weight_spoils_only_the_sums_that_it_is_in():
    a, finite = np.arange(1.0, 9), np.array([1.0, 2, 3])
    jitted = ag.jit(lambda a, v: np.convolve(a, v))
    for _ in range(2):
        jitted(a, finite)
    np.testing.assert_array_equal(call_natively(jitted, a, finite), np.convolve(a, finite))
    for v in np.array([[np.inf, 2, 3], [1, 2, np.nan]]):
        np.testing.assert_array_equal(jitted(a, v), np.convolve(a, v))


@given(
    shape=hnp.array_shapes(min_dims=2, max_dims=2, max_side=40),
    name=st.sampled_from(sorted(TARGETS)),
    sliced=st.booleans(),
    data=st.data(),
)
def test_windows_of_whole_numbers_are_exact(shape, name, sliced, data):
    axis = data.draw(st.integers(0, 1))
    length = data.draw(st.integers(1, shape[axis]) | st.just(shape[axis]))
    x = np.random.default_rng(0).integers(-3, 4, shape).astype(float)

    def look(x):
        windows = np.lib.stride_tricks.sliding_window_view(x * 2, length, axis)
        return windows, windows.max(-1), windows @ np.arange(3.0 * length).reshape(length, 3)

    def compute(x):
        return look(x), ag.grad(lambda x: (look(x)[2] ** 2).sum())(x)

    with compiling_for(TARGETS[name], 2, sliced):
        assert_same(natively(compute, x), compute(x))


def _linear_algebra(a, b):
    lower = np.linalg.cholesky(a @ a.mT + np.triu(a, 1))  # the upper triangle is not read
    return np.linalg.solve(a, b), np.linalg.inv(a), np.linalg.det(a), *np.linalg.slogdet(a), lower


@pytest.mark.parametrize(
    ("a_shape", "b_shape", "dtype"),
    [
        ((1, 1), (1,), np.float64),
        ((2, 2), (3, 2, 1), np.float32),
        ((1, 5, 5), (2, 3, 5, 4), np.float64),
        ((40, 3, 3), (3, 5), np.float64),
        ((2, 1, 7, 7), (3, 7, 37), np.float32),
        ((64, 64), (64,), np.float64),
        ((2, 25, 25), (2, 25, 75), np.float64),
    ],
)
def test_linear_algebra(a_shape, b_shape, dtype):
    generator = np.random.default_rng(0)
    turn = np.linalg.qr(generator.normal(size=a_shape)).Q  # which needs pivoting
    a = (turn * generator.uniform(1, 2, a_shape[-1])).astype(dtype)
    b = generator.normal(size=b_shape).astype(dtype)
    gradient = ag.grad(
        lambda a, b: sum(np.sum(np.sin(x / (1 + x * x))) for x in _linear_algebra(a, b))
    )
    with compiling_for(TARGETS["host"], 2, eager_to_slice=a.ndim > 2):
        assert_same(natively(_linear_algebra, a, b), _linear_algebra(a, b))
        assert_same(natively(gradient, a, b), gradient(a, b), 2000 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    "function", [np.linalg.inv, np.linalg.cholesky, lambda a: np.linalg.solve(a, a[0])]
)
def test_a_singular_matrix_raises_as_in_numpy(function):
    jitted = replayed(function, np.eye(2))[1]
    with pytest.raises(np.linalg.LinAlgError):
        jitted(np.array([[1.0, 2.0], [2.0, 4.0]]))


def test_determinants_of_singular_matrices():
    singular = np.array([[0.0, 2.0, 1.0], [0.0, 4.0, 1.0], [0.0, 1.0, 3.0]])
    determinants = natively(lambda a: (np.linalg.det(a), *np.linalg.slogdet(a)), singular)
    assert determinants == (0, 0, -np.inf)
    cofactors = replayed(ag.grad(np.linalg.det), np.eye(3))[1](singular)
    np.testing.assert_allclose(cofactors[:, 0], [11, -5, -2])
