"""Keywords, methods, indices and bad arguments."""

import inspect

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import autograd_lite as ag

X = np.array([[3.0, -1.5, 2.25], [0.5, 4.0, -2.0]])
OUT = np.zeros(3)
DEFAULTS_OF_STD = {
    p.name: p.default for p in list(inspect.signature(np.std).parameters.values())[1:]
}


def same(result, expected):
    np.testing.assert_allclose(ag.astensor(result).numpy(), expected, rtol=1e-13, strict=True)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.sum(a=x, axis=0, dtype=None, out=None, where=True),
        lambda x: np.mean(x, 1, None, None, True),
        lambda x: np.std(x, **DEFAULTS_OF_STD),
        lambda x: np.pad(x, [[1], [2]], "constant", constant_values=0),
        lambda x: np.nanmean(x, 1, None, None, True),
        lambda x: np.nanvar(x, axis=0, out=None, ddof=1),
        lambda x: np.median(x, 0, None, False, True),
        lambda x: np.quantile(x, 0.2, 1, None, False, "lower", True, weights=None),
        lambda x: np.sort(x, 0, "stable", None),
        lambda x: np.stack([x, x], 1, None),
        lambda x: np.nan_to_num(x, True, 1.0),
        lambda x: np.broadcast_to(x, (2, 2, 3), subok=False),
        lambda x: np.add.reduce(x, None),
        lambda x: np.sum(x, np.int64(-1)),
        lambda x: np.delete(x, np.array([True, False, True]), axis=1),
        lambda x: np.insert(x, slice(0, 2), 7, axis=0),
        lambda x: np.linspace(x[0], [1, 2, 3], 0),
        lambda x: np.tile(x[0, 0], 3),
        lambda x: np.average(X, axis=1, weights=x[0] ** 2),
        lambda x: np.clip(X, x[0], None),
        lambda x: np.take_along_axis(X, x.argsort(1), 1),
        lambda x: np.percentile(X, x[0] ** 2),
        lambda x: x.astype(np.float32, order="C", casting="same_kind", copy=False),
        lambda x: x.cumsum(1, None, None) + x.cumprod(axis=0, out=None),
        lambda x: x.argmin(1, None) + x.any(1, None) + x.all(axis=1),
        lambda x: x.prod(0) + x.min(0, None) + x.var(0, None, None, 1) + x.mean(0),
        lambda x: x.round(1, None) + x.clip(0, 1) + x.copy("C") + x.conj(),
        lambda x: x.take([0, 2], 1, None, "clip").trace(0, 0, 1, None, None),
        lambda x: x.reshape(-1, order="F").repeat(2, 0).ravel(order="C"),
        lambda x: np.sort(x[0]).searchsorted(2.5) + x.nonzero()[1],
    ],
)
def test_numpys_ways_of_calling(call):
    same(call(ag.tensor(X, requires_grad=True)), call(X))


UNSUPPORTED = [
    ("np.sum.*out=", lambda x: np.sum(x, 0, out=OUT)),
    ("np.std with out=", lambda x: np.std(x, 0, None, OUT)),
    ("np.nansum with out=", lambda x: np.nansum(x, 0, dtype=None, out=OUT)),
    ("np.concatenate with out=", lambda x: np.concatenate([x[0]], out=OUT)),
    ("np.clip with dtype=", lambda x: np.clip(x, 0, 1, dtype=np.float32)),
    ("order='K'", lambda x: x.T.ravel("K")),
    ("method='closest", lambda x: np.quantile(x, 0.3, method="closest_observation")),
    ("weights=", lambda x: np.quantile(x[0], 0.3, method="inverted_cdf", weights=[1, 5, 2])),
    ("reflect_type='odd'", lambda x: np.pad(x, 1, "reflect", reflect_type="odd")),
    ("np.maximum.reduceat", lambda x: np.maximum.reduceat(x, [0, 1])),
    ("np.unique", np.unique),
]


@pytest.mark.parametrize(("message", "call"), UNSUPPORTED)
def test_what_has_no_rule_is_named_or_left_to_numpy(message, call):
    with pytest.raises(ag.UnsupportedError, match=message):
        call(ag.tensor(X, requires_grad=True))
    same(call(ag.tensor(X)).copy(), call(X))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.array([x, x]),
        lambda x: np.sum([x, x]),
        lambda x: X.T.dot(x),
        lambda x: np.c_[x, x],
        lambda x: np.full((2, 3), x),
        lambda x: np.full_like(X, x),
        lambda x: np.pad(X, 1, constant_values=x[0, 0]),
        lambda x: np.fill_diagonal(X.copy(), x[0]),
        lambda x: np.add.at(X.copy(), 0, x[0]),
    ],
)
def test_calls_that_cannot_keep_a_gradient_are_refused(call):
    with pytest.raises(ag.UnsupportedError):
        call(ag.tensor(X, requires_grad=True))


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "axis 2", lambda x: x.sum(2)),
        (ValueError, "repeated axis", lambda x: x.mean((0, -2))),
        (TypeError, "integer", lambda x: x.sum(0.5)),
        (TypeError, "one axis", lambda x: x.argmax((0, 1))),
        (ValueError, "initial=", lambda x: x.max(where=X > 0)),
        (ValueError, "zero-size", lambda x: x[:0].max()),
        (ValueError, r"\(2, 3\), \(3, 2\)", lambda x: np.stack([x, x.T])),
        (ValueError, "equal division", lambda x: np.split(x, 2, 1)),
        (ValueError, "negative", lambda x: np.pad(x, -1)),
        (ValueError, "constant_values", lambda x: np.pad(x, 1, "edge", constant_values=1)),
        (ValueError, "not 1.5", lambda x: np.quantile(x, [0.5, 1.5])),
        (ValueError, r"\(2,\).*\(2, 3\)", lambda x: np.average(x, 1, [1, 2])),
        (ValueError, "sum to zero", lambda x: np.average(x, 0, [1, -1])),
        (ValueError, "all NaN", lambda x: np.nanargmax(x * np.nan)),
        (ValueError, "numbered 2", lambda x: np.choose([0, 2, 1], x)),
        (IndexError, "index 3", lambda x: x[:, [0, 3]]),
        (IndexError, "float64", lambda x: x[x]),
        (IndexError, r"mask of shape \(3,\)", lambda x: x[x[0] > 0]),
        (TypeError, "dtype=float", lambda x: ag.tensor([1, 2]).at[0].set(x[0, 0])),
        (TypeError, "drop a gradient", lambda x: np.insert([1, 2], 0, x[0, 0])),
        (TypeError, "drop a gradient", lambda x: np.full_like(ag.tensor([1, 2]), x[0, 0])),
    ],
)
def test_bad_arguments(error, message, call):
    with pytest.raises(error, match=message):
        call(ag.tensor(X, requires_grad=True))


@settings(max_examples=150)
@given(st.data(), arrays.array_shapes(min_dims=1, max_dims=3, max_side=4))
def test_any_index_reads_writes_and_differentiates(data, shape):
    index = data.draw(
        arrays.basic_indices(shape, allow_newaxis=True)
        | arrays.integer_array_indices(shape)
        | arrays.arrays(bool, shape)
        | st.tuples(st.just(...), arrays.arrays(bool, shape[-1]), st.none())
    )
    x = np.random.default_rng(0).normal(size=shape)
    values = np.random.default_rng(1).normal(size=np.shape(x[index]))
    added, written = np.zeros(shape), x.copy()
    np.add.at(added, index, values)
    written[index] = values

    same(ag.tensor(x)[index], x[index])
    same(ag.tensor(x).at[index].set(values), written)
    same(ag.tensor(x).at[index].add(values), x + added)
    same(ag.grad(lambda x: (x[index] * values).sum())(x), added)


@settings(max_examples=100)
@given(st.data(), arrays.array_shapes(min_dims=0, max_dims=3, max_side=4), st.booleans())
def test_any_axes_reduce_as_in_numpy(data, shape, keepdims):
    axis = data.draw(st.none() | arrays.valid_tuple_axes(len(shape)))
    x = np.random.default_rng(0).normal(size=shape)
    for function in (np.sum, np.prod, np.max, np.mean, np.std, np.nanvar, np.median, np.nanmin):
        if axis != () or function is not np.median:
            expected = function(x, axis, keepdims=keepdims)
            same(function(ag.tensor(x), axis, keepdims=keepdims), expected)


def test_an_at_with_no_rule_never_changes_a_tensor():
    tensor, ufunc = ag.tensor([1.0, 2.0]), np.maximum
    with pytest.raises(ag.UnsupportedError, match=r"t\[i\] = "):
        ufunc.at(tensor, 0, 5)
    assert tensor.tolist() == [1, 2]
    array = np.zeros(2)
    ufunc.at(array, [0, 1], tensor)
    assert array.tolist() == [1, 2]


def test_at_still_changes_a_plain_argument_of_a_jitted_function():
    array = np.zeros(2)
    with pytest.warns(ag.JitWarning):
        ag.jit(lambda x: np.add.at(x, 0, 1))(array)
    assert array.tolist() == [1, 0]


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.multiply(x, x, out=None, where=True, casting="same_kind"),
        lambda x: np.sin(x, None, order="K", dtype=None, subok=True),
        lambda x: np.add(x, X, dtype=np.float64, where=True),
        lambda x: np.multiply.outer(x, x[0], where=True),
        lambda x: np.matmul(x, x.T, out=None, casting="same_kind"),
        lambda x: np.vecdot(x, x * X, axis=0),
        lambda x: np.vecdot(x, X, axis=0, keepdims=True),
        lambda x: np.vecdot(x, X[0], keepdims=True, dtype=np.float64),
    ],
)
def test_ufuncs_take_numpys_defaults_and_their_own_keywords(call):
    result, expected = call(ag.tensor(X, requires_grad=True)), call(X)
    np.testing.assert_allclose(result.numpy(), expected, strict=True)
    ag.gradcheck(call, X)


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (4,), (0, 2), (2, 0)])
@pytest.mark.parametrize("k", [-9, -1, 0, 2, 9])
def test_triangles_of_any_shape(shape, k):
    x = np.random.default_rng(0).normal(size=shape)
    for function in (np.tril, np.triu):
        np.testing.assert_array_equal(
            function(ag.tensor(x), k).numpy(), function(x, k), strict=True
        )
