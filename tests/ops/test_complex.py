"""Every row of the table on complex data, wherever NumPy takes that."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autograd_lite as ag
from tests.ops.table import ROWS

Z = np.array([1 + 2j, -0.5 + 0.3j, 0.2 - 1j])
MATRIX = np.random.default_rng(0).normal(size=(4, 3, 2)) @ [1, 1j]


def complex_arguments(row, dtype=np.complex128):
    pairs = zip(row.arguments(), row.arguments(seed=1), strict=True)
    return [(a + 0.2j * b).astype(dtype) if a.dtype.kind == "f" else a for a, b in pairs]


def numpy_takes(row):
    """Whether this is NumPy's own function, which gives a value with no warning."""
    try:
        with np.errstate(all="raise"), np.testing.assert_no_warnings():
            result = row.function(*complex_arguments(row))
    except (TypeError, ValueError, AssertionError, FloatingPointError):
        return False
    return row.reference is row.function and not isinstance(result, ag.Tensor)


COMPLEX_ROWS = [row for row in ROWS if numpy_takes(row)]


@pytest.mark.parametrize("row", COMPLEX_ROWS, ids=repr)
def test_values_and_derivatives(row):
    for dtype, tolerance in ((np.complex64, 1e-3), (np.complex128, 1e-10)):
        arrays = complex_arguments(row, dtype)
        found = ag.astensor(row.function(*map(ag.tensor, arrays))).numpy()
        assert_allclose(found, row.function(*arrays), tolerance, tolerance, strict=True)
    if found.dtype.kind not in "fc" or not any(x.dtype.kind == "c" for x in arrays):
        return
    try:
        ag.gradcheck(row.function, *arrays, order=2)
    except ValueError as error:
        arbitrary = "phase" in str(error) or "not unique" in str(error)
        assert arbitrary and row.id.split()[0] in ("eigh", "svd", "qr")


@pytest.mark.parametrize("start", range(0, len(COMPLEX_ROWS), 24))
def test_compiled_and_mapped(start):
    rows = [row for row in COMPLEX_ROWS[start : start + 24] if row.static and row.domains]
    arguments = [complex_arguments(row) for row in rows]

    def function(arguments):
        pairs = zip(rows, arguments, strict=True)
        return [row.function(*map(ag.tensor, arrays)) for row, arrays in pairs]

    compiled, expected = ag.jit(function, strict=True), function(arguments)
    for _ in range(3):
        found = compiled(arguments)
    mapped = ag.vmap(function)(ag.tree.map_leaves(lambda x: np.stack([x, x]), arguments))
    for row, result, batch, wanted in zip(rows, found, mapped, expected, strict=True):
        assert_allclose(result, wanted, 1e-10, 1e-10, strict=True, err_msg=row.id)
        assert_allclose(batch[1], wanted, 1e-10, 1e-10, err_msg=row.id)


def matrix_function(a):
    values, vectors = np.linalg.eigh(a.conj().T @ a)
    return (vectors * np.log(values)) @ vectors.conj().T


def polar_factor(a):
    u, _, vh = np.linalg.svd(a, full_matrices=False)
    return u @ vh


@pytest.mark.parametrize("function", [matrix_function, polar_factor, lambda a: polar_factor(a.T)])
def test_losses_that_ignore_the_phases_of_vectors(function):
    assert ag.gradcheck(function, MATRIX, order=2)


def test_a_step_against_the_gradient_descends():
    z = ag.tensor(Z, requires_grad=True)
    np.sum(abs(z - 1j) ** 2).backward()
    assert_allclose(z.grad, 2 * (Z - 1j))
    assert_allclose(ag.grad(lambda z: (z * z).real)(1 + 2j), 2 - 4j)
    z.grad = None
    (z * (2 + 3j)).backward(np.full(3, 1j))
    assert_allclose(z.grad, [1j * (2 - 3j)] * 3)


def test_transforms():
    assert_allclose(ag.jvp(np.exp, (Z,), (Z[::-1],))[1], np.exp(Z) * Z[::-1])
    assert_allclose(ag.vjp(np.exp, Z)[1](Z[::-1])[0], np.exp(Z).conj() * Z[::-1])
    assert_allclose(ag.hvp(lambda z: np.sum(abs(z) ** 2), Z, Z[::-1]), 2 * Z[::-1])
    assert_allclose(ag.jacobian(abs)(Z), np.diag(Z / abs(Z)))
    for copies in (1, 5):  # in reverse mode, and in forward mode
        found = ag.jacobian(lambda x, n=copies: np.tile(np.exp(1j * x), n))(Z.real)
        assert_allclose(found[:3], np.diag(1j * np.exp(1j * Z.real)))
    with pytest.raises(TypeError, match="two Jacobians"):
        ag.jacobian(np.exp)(Z)
    with pytest.raises(TypeError, match="real result"):
        ag.grad(np.exp)(1j)


def wave(z):
    return np.sum(abs(np.exp(1j * z) / (2 + z * z.conj()) - z[::-1] ** 3 @ MATRIX[:3]) ** 2)


def through_a_loop(z):
    return abs(ag.scan(lambda total, x: (total * x + 1j, None), z[0], z)[0])


@pytest.mark.parametrize("loss", [wave, through_a_loop])
def test_gradients_through_compiled_code(loss):
    assert ag.gradcheck(loss, Z)
    expected, inside = ag.grad(loss)(Z), ag.jit(loss, strict=True)
    for function in (ag.jit(ag.grad(loss), strict=True), ag.grad(inside)):
        for _ in range(5):
            assert_allclose(function(Z), expected)


def test_only_the_ends_of_complex_arithmetic_run_in_numpy():
    compiled = ag.jit(ag.grad(wave), strict=True)
    for _ in range(3):
        compiled(Z)
    (line,) = [x for x in compiled.explain().splitlines() if x.startswith("Runs in NumPy")]
    assert set(line.split()[3::2]) == {"pairs", "complex"}


@pytest.mark.parametrize(
    "function", [np.arcsin, np.arccos, np.arccosh, np.arctanh, np.sqrt, np.log]
)
@pytest.mark.parametrize("side", [np.positive, np.conjugate])
@pytest.mark.parametrize("x", [2.0, -2.0])
def test_a_derivative_along_a_branch_cut_stays_on_the_side_of_the_value(function, side, x):
    def both_parts(x):
        y = function(side(x + 0j))
        return y.real + 2 * y.imag

    slope = (both_parts(x + 1e-6) - both_parts(x - 1e-6)) / 2e-6
    for gradient in (ag.grad(both_parts), ag.jit(ag.grad(both_parts))):
        np.testing.assert_allclose([gradient(np.float64(x)) for _ in range(2)], slope, rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "function",
    [
        np.sqrt,
        np.sin,
        np.cos,
        np.tan,
        np.sinh,
        np.cosh,
        np.tanh,
        lambda z: z**0.3,
        lambda z: z ** (z.T / 4),
    ],
)
def test_native_functions_are_numpys_on_both_sides_of_each_axis(function, dtype):
    sizes = np.array([0, 1e-20, 0.3, 1, np.pi / 2, 5], dtype)
    z = np.empty((12, 12), np.result_type(dtype, 1j))
    z.real, z.imag = np.meshgrid(np.r_[sizes, -sizes], np.r_[sizes, -sizes])

    def parts(z):
        result = function(z)
        return result.real, result.imag

    jitted = ag.jit(parts, strict=True)
    with np.errstate(all="ignore"):
        real, imaginary = [jitted(z) for _ in range(3)][-1]
        expected = function(z)
    usable = ~np.isinf(expected)
    assert_allclose(
        (real + 1j * imaginary)[usable],
        expected[usable],
        200 * np.finfo(dtype).eps,
        np.finfo(dtype).tiny,
    )
    in_numpy = jitted.explain().split("Runs in NumPy")[1].splitlines()[0]
    assert not any(name in in_numpy for name in ("sqrt", "sin", "cos", "tan", "power"))
