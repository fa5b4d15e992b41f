"""Each refusal names the call that was made, and what it says to write instead works."""

import math

import numpy as np
import pandas as pd
import pytest
import scipy.fft
import scipy.integrate
import scipy.interpolate
import scipy.linalg
import scipy.optimize
import scipy.signal
import scipy.spatial
import scipy.stats
import sklearn.metrics
from scipy import sparse, special

import autograd_lite as ag
import autograd_lite.numpy as our_numpy
from autograd_lite.scipy import fft, integrate, linalg, optimize, stats

X = np.array([0.5, 1.5])
A = np.array([[2.0, 0.5], [0.5, 3.0]])
GAPS = pd.Series([1.0, np.nan])
SPARSE = sparse.csr_matrix(A)


def refusal(function, *args):
    with pytest.raises((ag.UnsupportedError, ValueError)) as caught:
        function(ag.tensor(X, requires_grad=True), *args)
    call, _, rest = str(caught.value.__cause__ or caught.value).partition(": that would drop")
    return call, rest.partition("). ")[2]


@pytest.mark.parametrize(
    ("call", "function"),
    [
        ("np.array", lambda t, np: np.array([[t[0], 1], [0, t[1]]])),
        ("np.asarray", lambda t, np: 2 * np.asarray(t * t).sum()),
        ("np.mean", lambda t, np: np.mean([t[0], t[1] ** 2])),
        ("np.exp", lambda t, np: np.exp([t[0], t[1]])),
        ("np.linalg.norm", lambda t, np: np.linalg.norm([t[0], 1.0])),
        ("np.r_", lambda t, np: np.r_[t, 1]),
        ("np.c_", lambda t, np: np.c_[t, t]),
        ("np.full", lambda t, np: np.full(3, t[0])),
        ("np.full_like", lambda t, np: np.full_like(X, t[0])),
        ("np.pad", lambda t, np: np.pad(X, 1, constant_values=t[0])),
        ("np.polynomial.polynomial.polyval", lambda t, np: np.polynomial.polynomial.polyval(X, t)),
    ],
)
def test_numpys_calls_need_only_the_import(call, function):
    assert refusal(function, np) == (call, "Write `import autograd_lite.numpy as np`.")
    assert ag.gradcheck(lambda t: function(t, our_numpy), X)


@pytest.mark.parametrize(
    ("call", "function"),
    [
        ("scipy.stats.norm.logpdf", lambda t, stats: stats.norm.logpdf(1.0, t)),
        ("scipy.stats.gamma.sf", lambda t, stats: stats.gamma(2.0).sf(t)),
        ("scipy.stats.t.cdf", lambda t, stats: stats.t(t).cdf(1.0)),
        ("scipy.stats.poisson.pmf", lambda t, stats: stats.poisson.pmf(2, t)),
        ("scipy.stats.multivariate_normal.pdf", lambda t, stats: stats.multivariate_normal.pdf(t)),
        ("scipy.special.logsumexp", lambda t, special: special.logsumexp(t)),
        ("scipy.special.polygamma", lambda t, special: special.polygamma(1, t)),
        ("scipy.linalg.expm", lambda t, linalg: linalg.expm(t * A)),
        ("scipy.linalg.cho_factor", lambda t, linalg: linalg.cho_factor(t * A)[0]),
        ("scipy.linalg.solve_banded", lambda t, linalg: linalg.solve_banded((1, 0), A, t)),
        ("scipy.fft.rfft", lambda t, fft: fft.rfft(t)),
        ("scipy.signal.fftconvolve", lambda t, signal: signal.fftconvolve(t, X)),
        ("scipy.spatial.distance.cdist", lambda t, distance: distance.cdist(t[None], A)),
    ],
)
def test_scipys_calls_need_only_the_import(call, function):
    name = function.__code__.co_varnames[1]
    found, advice = refusal(function, getattr(scipy.spatial if name == "distance" else scipy, name))
    assert found == call
    imported = {}
    exec(advice.split("`")[1], imported)
    assert ag.gradcheck(lambda t: function(t, imported[name]), X)


def stored(t, array):
    array[0] = t[1] ** 2
    return array


def added(t, array):
    array += t
    return array


class Model:
    def __init__(self, k):
        self.k = k

    def residual(self, x):
        return x**3 - self.k[0]

    def rate(self, t, y):
        return -self.k * y


TIGHT = {"rtol": 1e-12, "atol": 1e-12}
FILL = "ag.tensor(array), or np.zeros(shape, like=t)"
ellipe = ag.primitive(special.ellipe, lambda g, y, m: g * (y - special.ellipk(m)) / (2 * m))
CASES = {  # the call, part of the advice, what is refused, and what follows the advice
    "math.exp": ("np.exp", lambda t: math.exp(t[0]), lambda t: np.exp(t[0])),
    "math.atan2": ("np.arctan2", lambda t: math.atan2(t[0], 1), lambda t: np.arctan2(t[0], 1)),
    "math.lgamma": (
        "special.gammaln",
        lambda t: math.lgamma(t[0]),
        lambda t: special.gammaln(t[0]),
    ),
    "float()": ("as it is", lambda t: float(t[0]) * 2, lambda t: t[0] * 2),
    "ndarray.dot": ("array @ t", lambda t: A.T.dot(t), lambda t: A.T @ t),
    "pandas's DataFrame.__matmul__": (
        "to_numpy() @ t",
        lambda t: pd.DataFrame(A) @ t,
        lambda t: pd.DataFrame(A).to_numpy() @ t,
    ),
    "pandas's Series.dot": (
        "to_numpy() @ t",
        pd.Series(X).dot,
        lambda t: pd.Series(X).to_numpy() @ t,
    ),
    "pandas's Series.where": (
        "np.where(condition, table, t)",
        lambda t: GAPS.where(GAPS > 0, t),
        lambda t: np.where(GAPS > 0, GAPS, t),
    ),
    "pandas's Series.fillna": (
        "np.where(table.isna(), t, table)",
        lambda t: GAPS.fillna(t[0]),
        lambda t: np.where(GAPS.isna(), t[0], GAPS),
    ),
    "pandas's Series.mask": (
        "np.where(condition, t, table)",
        lambda t: GAPS.mask(GAPS.isna(), t),
        lambda t: np.where(GAPS.isna(), t, GAPS),
    ),
    "pandas's DataFrame.clip": (
        "np.clip(table.to_numpy()",
        lambda t: pd.DataFrame(A).clip(t, axis=1),
        lambda t: np.clip(pd.DataFrame(A).to_numpy(), t + 0.1, None),
    ),
    "Storing": (FILL, lambda t: stored(t, np.zeros(2)), lambda t: stored(t, np.zeros(2, like=t))),
    "np.add with out=": (FILL, lambda t: added(t, X.copy()), lambda t: added(t, ag.tensor(X))),
    "np.clip with dtype=": (
        "Leave",
        lambda t: np.clip(t, 0, 1, dtype=float),
        lambda t: np.clip(t, 0, 1),
    ),
    "A sparse matrix's": ("`A @ t`", lambda t: SPARSE * t, lambda t: SPARSE @ t),
    "gammaln of a list": (
        "ag.tensor(the_list)",
        lambda t: special.gammaln([t[0], t[1]]),
        lambda t: special.gammaln(ag.tensor([t[0], t[1]])),
    ),
    "scipy.special.ellipe": ("ag.primitive", lambda t: special.ellipe(-t), lambda t: ellipe(-t)),
    "scipy.linalg.eigvalsh": (
        "np.linalg.eigvalsh",
        lambda t: linalg.eigvalsh(t * A),
        lambda t: np.linalg.eigvalsh(t * A),
    ),
    "np.apply_along_axis": (
        "ag.tensor(array)",
        lambda t: np.apply_along_axis(lambda row: row @ t, 1, A),
        lambda t: np.apply_along_axis(lambda row: row @ t, 1, ag.tensor(A)),
    ),
    "np.piecewise": (
        "ag.tensor(x)",
        lambda t: np.piecewise(X, [X > 1], [lambda x: x * t[0], 0]),
        lambda t: np.piecewise(ag.tensor(X), [X > 1], [lambda x: x * t[0], 0]),
    ),
    "scipy.signal.lfilter": (
        "np.convolve(x, b)",
        lambda t: scipy.signal.lfilter(t, 1, X),
        lambda t: np.convolve(X, t)[: len(X)],
    ),
    "np.poly1d": ("np.polyval", lambda t: np.poly1d(t)(2), lambda t: np.polyval(t, 2)),
    "np.polynomial.Polynomial": (
        "np.polyval(coefficients[::-1]",
        lambda t: np.polynomial.Polynomial(t)(2),
        lambda t: np.polyval(t[::-1], 2),
    ),
    "np.polynomial.Polynomial.fit": (
        "np.polyfit",
        lambda t: np.polynomial.Polynomial.fit(X, t, 1),
        lambda t: np.polyfit(X, t, 1),
    ),
    "np.vectorize": ("ag.vmap", np.vectorize(lambda x: x * x), ag.vmap(lambda x: x * x)),
    "scipy.interpolate.interp1d": (
        "np.interp",
        lambda t: scipy.interpolate.interp1d(X, t)(1.0),
        lambda t: np.interp(1.0, X, t),
    ),
    "scipy.integrate.quad": (
        "integrate.odeint",
        lambda t: integrate.quad(lambda x: np.exp(t[0] * x), 0, 1),
        lambda t: integrate.odeint(lambda y, x: np.exp(t[0] * x), 0, [0, 1], **TIGHT)[1, 0],
    ),
    "scipy.linalg.inv with assume_a=": (
        "Leave",
        lambda t: linalg.inv(t * A, assume_a="gen"),
        lambda t: linalg.inv(t * A),
    ),
    "scipy.integrate.odeint": (
        "`from autograd_lite.scipy import integrate`",
        lambda t: scipy.integrate.odeint(lambda y, _: -t * y, X, [0, 1]),
        lambda t: integrate.odeint(lambda y, _: -t * y, X, [0, 1], **TIGHT),
    ),
    "scipy.optimize.brentq": (
        "from a global or an object in args=",
        lambda t: optimize.brentq(Model(t).residual, 0, 2),
        lambda t: optimize.brentq(lambda x, c: x**3 - c, 0, 2, (t[0],), xtol=1e-15),
    ),
    "scipy.integrate.solve_ivp": (
        "Pass each Tensor",
        lambda t: integrate.solve_ivp(Model(t).rate, (0, 1), t, t_eval=[1]),
        lambda t: integrate.solve_ivp(lambda _, y, k: -k * y, (0, 1), t, args=(t,), **TIGHT).y[
            :, -1
        ],
    ),
}


@pytest.mark.parametrize("call", CASES)
def test_other_advice(call):
    words, refused, advised = CASES[call]
    found, advice = refusal(refused)
    assert found.startswith(call) and words in advice
    assert ag.gradcheck(advised, X)
    assert np.isfinite(ag.jacobian(advised)(X)).all()


@pytest.mark.parametrize(
    ("call", "function"),
    [
        ("scipy.stats.gumbel_r.pdf", stats.gumbel_r.pdf),
        ("scipy.stats.norm.entropy", lambda t: stats.norm.entropy(0, t)),
        ("scipy.special.spherical_jn", lambda t: special.spherical_jn(1, t)),
        ("scipy.fft.dct", fft.dct),
        ("np.unique has no derivative rule", np.unique),
        ("pandas's Series", pd.Series),
        ("pandas's Index", pd.Index),
        ("pandas's Series.replace", lambda t: pd.Series(X).replace(0.5, t[1])),
        ("sklearn's r2_score", lambda t: [sklearn.metrics.r2_score(X, t)]),  # which is decorated
    ],
)
def test_what_has_no_rule_takes_a_detached_tensor(call, function):
    found, advice = refusal(function)
    assert found == call and "t.detach()" in advice
    detached = ag.tensor(X, requires_grad=True).detach()
    np.testing.assert_allclose(list(function(detached)), list(function(X)))
