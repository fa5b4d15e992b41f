"""Special functions in the tails, natively, and with no change of import."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from scipy import special

import autograd_lite as ag
from tests.compiler.native.targets import natively
from tests.compiler.twins import replayed

TAILS = json.loads(Path(__file__).with_name("tails.json").read_text())
NATIVE = [
    "gammaln",
    "psi",
    "erf",
    "erfc",
    "erfcx",
    "ndtr",
    "log_ndtr",
    "expit",
    "log_expit",
    "logit",
]


@pytest.mark.parametrize("name", sorted({name for name, _, _ in TAILS}))
def test_gradients_and_hessians_are_mpmaths(name):
    def function(point):
        return getattr(special, name)(*point)

    for point, expected in [case[1:] for case in TAILS if case[0] == name]:
        x = np.array(point, float)
        found = np.r_[ag.grad(function)(x), ag.hessian(function)(x).ravel()]
        zero = 1e-15 if 0 in expected else 0
        np.testing.assert_allclose(found, expected[1:], 3e-11, zero, err_msg=str(point))


@pytest.mark.parametrize("name", NATIVE)
def test_native_code_is_accurate_everywhere(name):
    function = getattr(special, name)

    @ag.jit(strict=True)
    def orders(x):
        slope = ag.grad(lambda x: function(x).sum())
        return function(x), slope(x), ag.grad(lambda x: slope(x).sum())(x)

    points, expected = zip(*[case[1:] for case in TAILS if case[0] == name], strict=True)
    sizes = np.r_[np.geomspace(1e-300, 1e300, 101), np.arange(0, 40, 0.125), np.inf, np.nan]
    x = np.r_[np.ravel(points), sizes, -sizes[sizes != 0], np.random.default_rng(0).random(99)]
    with np.errstate(all="ignore"):
        for _ in range(4):
            found = np.array(orders(x))
    np.testing.assert_allclose(found[:, : len(points)].T, expected, 1e-12)
    slack = 1e-14 if name in ("gammaln", "psi") else 1e-306  # SciPy's own error near their zeros
    assert np.isclose(found[0], function(x), 5e-13, slack, equal_nan=True).all()


@pytest.mark.parametrize("name", ["i0", "i1", "i0e", "i1e"])
def test_native_bessel_functions_are_eager_codes(name):
    function, sizes = getattr(special, name), np.r_[0:45:0.125, np.geomspace(1e-200, 700, 99)]
    x = np.r_[sizes, -sizes, np.nan, [1e9, -1e200, np.inf] * name.endswith("e")]

    def orders(x):
        return function(x), ag.grad(lambda x: function(x).sum())(x)

    value, slope = (natively if name != "i1" else lambda f, x: replayed(f, x, versions=(1, 2))[0])(
        orders, x
    )
    np.testing.assert_allclose(value, function(x), 1e-14)
    np.testing.assert_allclose(slope, orders(x)[1], 1e-12, 1e-15)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["rel_entr", "kl_div", "huber", "xlogy", "xlog1py"])
def test_native_functions_of_two_are_scipys(name, dtype):
    function, info = getattr(special, name), np.finfo(dtype)
    edges = np.array([np.nan, -1, -0.5, 0, 1e-30, 0.3, 1, 1.001, 7, 1e15, np.inf], dtype)
    x, y = np.meshgrid(edges, edges)
    found = natively(lambda x, y: function(x, y), x, y)
    with np.errstate(all="ignore"):
        slack = 4 * info.eps * (name == "kl_div")  # its terms cancel
        np.testing.assert_allclose(found, function(x, y), 4 * info.eps, info.tiny + slack)


@pytest.mark.parametrize("name", ["erf", "expit", "log_expit", "logit", "entr"])
def test_what_is_computed_in_float32_keeps_its_digits(name):
    function, sizes = getattr(special, name), np.r_[0:1:0.001, np.geomspace(1e-30, 80, 999)]
    x = np.r_[sizes, -sizes, 1 - sizes].astype(np.float32)
    found = natively(lambda x: function(x), x)
    np.testing.assert_allclose(found, function(x.astype(float)), 6e-7, 1e-37)


def test_native_betaln_is_scipys_also_where_poles_cancel():
    a, b = np.array([[1, -3, 2, 1e9, 0.5, -2.5, 4], [-1, 2, -5, 0.5, 1e9, -0.2, 4]])
    compiled = ag.jit(lambda a, b: special.betaln(a, b), strict=True)
    for _ in range(4):
        np.testing.assert_allclose(compiled(a, b), special.betaln(a, b), 1e-12, 1e-14)


@pytest.mark.parametrize("name", NATIVE)
def test_native_code_never_calls_scipy(name):
    from autograd_lite.core.dispatch import IMPLEMENTATIONS

    x = ag.tensor([0.25, 0.75], dtype=np.float32)
    expected = getattr(special, name)(x)
    composed = IMPLEMENTATIONS[getattr(special, name)].__self__.forward(x)
    np.testing.assert_allclose(composed.numpy(), expected.numpy(), 1e-6, strict=True)


@pytest.mark.parametrize(
    ("function", "point"),
    [
        (special.gammainc, (2.5, 1.7)),
        (special.betaincc, (2.0, 0.7, 0.4)),
        (special.log_ndtr, (-6.0,)),
        (special.betaln, (25.0, 0.5)),
        (special.i0e, (60.0,)),
    ],
)
def test_third_and_fourth_derivatives(function, point):
    ag.gradcheck(ag.hessian(lambda x: function(*x)), np.array(point), order=2)


def test_limits_at_zero_and_infinity():
    assert ag.grad(special.xlogy, 1)(0.0, 0.0) == 0
    assert ag.grad(ag.grad(special.xlogy, 1))(0.0, 4.0) == 0.25
    assert ag.grad(special.gammainc)(2.0, 0.0) == ag.grad(special.gammainc)(2.0, np.inf) == 0
    assert ag.grad(special.betainc, (0, 1))(2.0, 3.0, 1.0) == (0, 0)
    assert ag.grad(special.stdtr, (0, 1))(3.0, np.inf) == (0, 0)
    assert ag.grad(special.j1)(0.0) == ag.grad(special.i1e)(0.0) == 0.5
    assert ag.hessian(lambda x: np.log(special.i0e(x)) + abs(x))(0.0) == 0.5
    assert ag.grad(lambda scale: special.gammaincc(2.0, np.inf / scale))(2.0) == 0
    edges = np.array([-np.inf, 0.0, np.inf])
    for cdf in (special.ndtr, special.expit, partial(special.stdtr, 3.0)):
        assert ag.grad(lambda scale, cdf: np.diff(cdf(edges / scale))[0])(2.0, cdf) == 0


@pytest.mark.parametrize(
    ("function", "polynomial", "points"),
    [
        (lambda a: special.poch(a, 3), lambda a: a * (a + 1) * (a + 2), [0, -1, -2, -3, -9]),
        (lambda a: special.poch(a, 0), lambda a: 1 + 0 * a * a, [0, -2]),
        (lambda n: special.binom(n, 2), lambda n: n * (n - 1) / 2, [0, 1, 2]),
        (lambda a: special.beta(a, 2), lambda a: 1 / (a * (a + 1)), [-2, -3]),
        (lambda x: special.betainc(2, 2, x), lambda x: 3 * x**2 - 2 * x**3, [0, 1]),
        (lambda x: special.gammaincc(2, x), lambda x: (1 + x) * np.exp(-x), [0]),
        (lambda x: special.hyp2f1(-1, 2, 1, x), lambda x: 1 - 2 * x + 0 * x * x, [1, 3]),
        (lambda d: special.pseudo_huber(d, 2.0), lambda d: d * (np.hypot(d, 2) - d), [0]),
        (lambda a: special.gammaincinv(a, 0.0), lambda a: 0 * a * a, [0.5, 2]),
    ],
)
def test_zeros_and_ends_have_their_slopes(function, polynomial, points):
    def orders(f):
        return lambda x: (ag.grad(f)(x), ag.hessian(f)(x), ag.grad(ag.hessian(f))(x))

    points = np.array(points, float)
    expected = np.transpose([orders(polynomial)(x) for x in points])
    plain = np.transpose([orders(function)(x) for x in points])
    for found in (plain, ag.vmap(orders(function))(points)):
        np.testing.assert_allclose(found, expected, 1e-12, 1e-12)


@pytest.mark.parametrize(
    "function",
    [
        special.gammainc,
        special.chdtrc,
        lambda a, x: special.betainc(a, 2.0, x),
        lambda a, x: special.jv(0.5, x) * a,
        lambda a, x: special.entr(x) + special.xlogy(x, x * a) + special.rel_entr(x, a),
    ],
)
def test_a_grid_may_start_at_zero_where_the_slope_is_infinite(function):
    def total(p, grid):
        return function(p[0], grid / p[1]).sum()

    p, grid = np.array([0.7, 1.3]), np.array([0, 0.4, 1])
    for derive in (ag.grad, ag.hessian):
        np.testing.assert_allclose(derive(total)(p, grid), derive(total)(p, grid[1:]), 1e-12)


def test_an_order_is_refused_and_not_taken_for_constant():
    with pytest.raises(ag.UnsupportedError, match="jv has no derivative rule for v"):
        ag.grad(special.jv)(1.0, 2.0)


@pytest.mark.parametrize(
    "imports",
    [
        "import autograd_lite as ag; assert 'scipy' not in sys.modules; import scipy.special as s",
        "import scipy.special as s, autograd_lite as ag",
        "import os; os.environ['SCIPY_ARRAY_API'] = '1'; "
        "import autograd_lite as ag, autograd_lite.scipy.special as s",
    ],
)
def test_either_order_of_imports(imports):
    slope = "ag.jit(ag.grad(lambda x: s.gammaln(x)), strict=True)"  # which loads the rules
    code = f"import sys; {imports}; assert abs({slope}(3.0) - s.digamma(3.0)) < 1e-15"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(
    "function",
    [
        lambda n, x: special.hyp1f1(n, n, x),
        lambda n, x: special.hyp2f1(n, n, n, x / 9),
        lambda n, x: special.zeta(n, x),
        lambda n, x: special.huber(n, -999 * x),
        lambda n, x: special.xlog1py(x, n),
        lambda n, x: special.binom(300 * x, n),
        lambda n, x: special.jv(n, 300 * x),
    ],
)
def test_a_narrow_integer_parameter_does_not_wrap_around(function, dtype):
    n, slope = np.iinfo(dtype).max, ag.grad(function, 1)
    for given in (dtype(n), np.array(n, dtype), ag.tensor(dtype(n))):
        np.testing.assert_allclose(slope(given, np.float64(0.7)), slope(float(n), 0.7), 1e-12)
