"""Reductions, scans, statistics and sorting."""

import numpy as np

from .row import Row, booleans, integers, joined, positive, real

CUBE = real(2, 3, 2)
GAPS = np.float32([[0, np.nan, 0, 0], [0, 0, 0, 0], [np.nan, 0, 0, np.nan]])
MASK = np.array([[True, False, True], [True, True, True]])
REDUCTIONS = "sum prod max min mean var std ptp median average"
NAN_FORMS = "sum prod mean var std max min argmax argmin cumsum cumprod median"
METHODS = (
    "lower higher nearest midpoint inverted_cdf averaged_inverted_cdf interpolated_inverted_cdf "
    "hazen weibull median_unbiased normal_unbiased"
)


def call(name, *domains, **keywords):
    function = np
    for part in name.split("."):
        function = getattr(function, part)
    label = "-".join([name, *[f"{k}={v}" if np.ndim(v) < 2 else k for k, v in keywords.items()]])
    return Row(label.replace(" ", ""), lambda *xs: function(*xs, **keywords), *domains)


def with_gaps(name, *args, **keywords):
    row = call(name, real(3, 4), **keywords)
    return Row(row.id, lambda x: row.function(x + GAPS, *args), *row.domains)


def forms(name):
    function = getattr(np, name)
    return [
        call(name, CUBE),
        call(name, CUBE, axis=-2),
        call(name, CUBE, axis=(2, 0), keepdims=True),
        Row(f"{name}-0d", function, real()),
        Row(f"{name}-integers", lambda n: function(n, 0), integers(3, 2, high=5)),
    ]


ROWS = [
    *[row for name in REDUCTIONS.split() for row in forms(name)],
    Row("amax", lambda x: np.amax(x, 0) * np.amin(x, 0), CUBE),
    Row("sum-positional", lambda x: x.sum(1, None, None, True), CUBE),
    Row("max-positional", lambda x: np.max(x, 1, None, True), CUBE),
    Row("std-positional", lambda x: x.std(1, None, None, 1, True), CUBE),
    Row("sum-empty", lambda x: x.sum(0) + x.prod(0), real(0, 3)),
    call("sum", CUBE, axis=(), out=None),
    call("sum", real(2, 3), axis=1, where=MASK, initial=2.0),
    call("sum", real(2, 3), dtype="float64"),
    call("prod", real(2, 3), axis=0, where=MASK, initial=2.0),
    call("max", real(2, 3), axis=1, where=MASK, initial=-0.5),
    call("min", real(0, 3), axis=0, initial=1.0, keepdims=True),
    call("mean", real(2, 3), axis=1, where=MASK),
    call("var", CUBE, axis=1, ddof=1),
    call("std", real(2, 3), axis=1, where=MASK, correction=1),
    Row("var-mean", lambda x, m: np.var(x, 1, mean=m), real(2, 3), real(2, 1)),
    *[call(name, booleans(3, 2), axis=1) for name in ("any", "all", "count_nonzero")],
    call("all", real(2, 3), where=MASK),
    *[call(name, CUBE, axis=axis) for name in ("argmax", "argmin") for axis in (None, 1)],
    call("argmax", CUBE, axis=0, keepdims=True),
    *[call(f"{n}.reduce", CUBE) for n in ["add", "multiply", "maximum", "minimum", "fmax", "fmin"]],
    call("logaddexp.reduce", CUBE, axis=1, keepdims=True),
    *[
        call(f"logical_{n}.{m}", booleans(3, 2))
        for n in ("or", "and")
        for m in ("reduce", "accumulate")
    ],
    *[call(f"{n}.accumulate", real(6, 2)) for n in ["add", "multiply", "maximum", "minimum"]],
    call("logaddexp.accumulate", real(2, 5), axis=-1),
    *[call(name, CUBE, axis=axis) for name in ("cumsum", "cumprod") for axis in (None, -2)],
    Row("cumsum-booleans", np.cumsum, booleans(5)),
    Row("cumprod-empty", np.cumprod, real(0)),
    Row("cumprod-zeros", lambda x: np.cumprod(x - np.floor(x) * [0, 1, 0, 0, 1]), real(5)),
    call("cumulative_sum", CUBE, axis=1, include_initial=True),
    call("cumulative_prod", real(4)),
    *[with_gaps(f"nan{name}", axis=axis) for name in NAN_FORMS.split() for axis in (None, 1)],
    with_gaps("nanstd", axis=-1, ddof=1, keepdims=True),
    with_gaps("nanquantile", [0.3, 1.0], axis=1),
    with_gaps("nanpercentile", 40, axis=0, keepdims=True),
    Row("average-weights", lambda x, w: np.average(x, weights=w), real(2, 3), positive(2, 3)),
    Row("average-along", lambda x, w: joined(np.average(x, 1, w, True)), CUBE, positive(3)),
    Row("average-axes", lambda x, w: np.average(x, (1, 0), w), CUBE, positive(3, 2)),
    call("cov", real(3, 4)),
    Row("cov-vector", np.cov, real(4)),
    call("cov", real(4, 2), real(4), rowvar=False, bias=True),
    Row(
        "cov-weights",
        lambda x, w: np.cov(x, fweights=[1, 3, 2], aweights=w),
        real(2, 3),
        positive(3),
    ),
    call("corrcoef", real(2, 6)),
    Row("corrcoef-pair", np.corrcoef, real(6), real(6)),
    *[call(name, CUBE, axis=axis) for name in ("sort", "argsort") for axis in (None, 1)],
    call("argsort", integers(40, high=3), kind="stable"),
    Row("partition", lambda x: np.partition(x, 2)[2] * 1, real(5)),
    Row("argpartition", lambda x: np.argpartition(x, 2)[2] * 1, real(5)),
    Row("searchsorted", lambda a, v: np.searchsorted(np.sort(a), v, "right"), real(5), real(2, 2)),
    call("quantile", CUBE, q=0.3),
    call("quantile", CUBE, q=[0, 0.4, 1], axis=(0, 1), keepdims=True),
    Row("quantile-of-q", lambda x, q: np.quantile(x, q, 1), real(2, 4), real(2, low=0, high=1)),
    *[call("percentile", real(6), q=[5, 35, 50, 100], method=name) for name in METHODS.split()],
]
