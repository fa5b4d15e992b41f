"""Every row of the table against NumPy's values and against finite differences."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import autograd_lite as ag
from autograd_lite import testing
from tests.ops.table import ROWS

SEEDS = st.integers(0, 2**32 - 1)
TOLERANCE = {np.float32: 2e-4, np.float64: 1e-10}
BROADCASTING = "add subtract multiply power maximum hypot arctan2 logaddexp"
ALONG_AN_AXIS = "sum prod max mean std cumsum cumprod sort median"
few_examples = settings(max_examples=max(settings().max_examples // 7, 1))
rows = pytest.mark.parametrize("row", ROWS, ids=repr)


def leaves(arrays):
    return [ag.tensor(array, requires_grad=array.dtype.kind == "f") for array in arrays]


def has_derivatives(row):
    arrays = row.arguments()
    result = np.asarray(row.reference(*arrays))
    return result.dtype.kind == "f" and any(array.dtype.kind == "f" for array in arrays)


def gradients(row, arguments):
    """Of a weighted sum of the result, for each argument that requires one."""
    result = row.function(*arguments)
    if not getattr(result, "requires_grad", False):
        return {}
    result.backward(np.linspace(1, 2, result.size).reshape(result.shape))
    return {i: x.grad for i, x in enumerate(arguments) if getattr(x, "grad", None) is not None}


def assert_close(result, expected, dtype):
    scale = np.abs(expected, dtype=float).max(initial=1e-3, where=np.isfinite(expected))
    np.testing.assert_allclose(result, expected, 0, TOLERANCE[dtype] * scale)


@rows
@few_examples
@given(seed=SEEDS)
def test_values_shapes_and_dtypes_are_numpys(row, seed):
    for dtype in TOLERANCE:
        arrays = row.arguments(dtype, seed)
        expected = np.asarray(row.reference(*arrays))
        result = ag.astensor(row.function(*leaves(arrays))).numpy()
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        assert_close(result, expected, dtype)


@pytest.mark.parametrize("row", [row for row in ROWS if has_derivatives(row)], ids=repr)
@few_examples
@given(seed=SEEDS)
def test_first_and_second_derivatives(row, seed):
    try:
        ag.gradcheck(row.function, *row.arguments(seed=seed), order=2)
    except ag.GradientError as error:
        assume(not error.kink)
        raise


@pytest.mark.parametrize("name", BROADCASTING.split())
@given(arrays=testing.broadcastable(testing.POSITIVE, testing.REAL))
def test_derivatives_under_any_broadcasting(name, arrays):
    testing.check_gradients(getattr(np, name), *arrays)


@pytest.mark.parametrize("name", ALONG_AN_AXIS.split())
@given(x=testing.arrays(testing.shapes(min_dims=1, max_side=3)), axis=st.integers(-3, 2))
def test_derivatives_along_any_axis(name, x, axis):
    testing.check_gradients(lambda x: getattr(np, name)(x, axis=axis % x.ndim), x)


@rows
def test_float32_gradients_are_float32_and_right(row):
    arrays = row.arguments(np.float32)
    single = gradients(row, leaves(arrays))
    double = gradients(row, leaves([a.astype(float) if a.dtype.kind == "f" else a for a in arrays]))
    assert single.keys() == double.keys()
    for position, gradient in single.items():
        assert (gradient.shape, gradient.dtype) == (arrays[position].shape, np.float32)
        assert_close(gradient.numpy(), double[position].numpy(), np.float32)


@rows
def test_inputs_are_unchanged(row):
    tensors = leaves(row.arguments())
    gradients(row, tensors)
    for tensor, array in zip(tensors, row.arguments(), strict=True):
        np.testing.assert_array_equal(tensor.numpy(), array, strict=True)


@pytest.mark.parametrize("row", [row for row in ROWS if len(row.domains) > 1], ids=repr)
def test_plain_operands_may_be_overwritten_before_backward(row):
    for position, expected in gradients(row, leaves(row.arguments())).items():
        if row.id == "interp ends" and position > 2:
            continue  # NumPy does not dispatch on left= and right=
        arguments = row.arguments()
        leaf = arguments[position] = ag.tensor(arguments[position], requires_grad=True)
        result = row.function(*arguments)
        for argument, original in zip(arguments, row.arguments(), strict=True):
            if argument is not leaf:
                np.testing.assert_array_equal(argument, original)
                argument[...] = 0
        result.backward(np.linspace(1, 2, result.size).reshape(result.shape))
        assert_close(leaf.grad.numpy(), expected.numpy(), np.float64)


def after_updates(function, arguments):
    """All that can be seen after updating the result in place, and then each argument."""
    result = alias = function(*arguments)
    seen = []
    for position in range(-1, len(arguments)):
        try:
            if position < 0:
                result *= result
                result += result.dtype.type(1)
            else:
                arguments[position] += arguments[position].dtype.type(1)
        except ValueError as error:
            seen.append(np.array("read-only" in str(error)))
        seen += [np.array(x) for x in (alias, *arguments)]
    return seen


@pytest.mark.parametrize("row", [row for row in ROWS if row.domains], ids=repr)
@pytest.mark.parametrize("layout", [np.copy, lambda x: x.T.copy().T], ids=["C", "F"])
def test_results_are_views_copies_and_scalars_where_numpys_are(row, layout):
    expected = after_updates(row.function, [layout(x) for x in row.arguments()])
    found = after_updates(row.function, [layout(ag.tensor(x)) for x in row.arguments()])
    assert len(found) == len(expected)
    for result, wanted in zip(found, expected, strict=True):
        assert_close(result, wanted, np.float64)


@pytest.mark.parametrize("layout", [np.copy, lambda x: x.T.copy().T], ids=["C", "F"])
def test_a_flat_write_reaches_a_result_exactly_where_it_does_in_numpy(layout):
    differing = []
    for row in [row for row in ROWS if row.domains and row.reference is row.function]:
        expected = row.function(*map(layout, row.arguments()))
        if isinstance(expected, np.ndarray) and expected.flags.writeable:
            result = row.function(*[layout(ag.tensor(x)) for x in row.arguments()])
            if isinstance(result, ag.Tensor) and expected.size:
                differing += [row.id] * (
                    (result.ravel()._view is None) == expected.flags.c_contiguous
                )
    assert differing == []
