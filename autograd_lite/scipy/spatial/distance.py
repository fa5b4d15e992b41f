"""`scipy.spatial.distance`. Where a distance is 0, its gradient is 0."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial import distance as _scipy

from ...core import Primitive, Selected, as_operand
from ...namespaces import fall_through
from ...ops.elementwise import detach
from ...ops.families import COMPOSED, ELEMENTWISE, MATRICES
from ...ops.indexing import take
from ...ops.lengths import Length
from ...ops.values import check
from .._extending import NoRule, extends, real_double, refuse_any

__getattr__, __dir__ = fall_through(__name__)

_AT_ONCE = 2**20  # elements of differences
_OPTIONS = {
    **{name: {"w"} for name in ("euclidean", "sqeuclidean", "cityblock", "cosine", "correlation")},
    "minkowski": {"p", "w"},
    "chebyshev": {"w"},
    "seuclidean": {"V"},
    "mahalanobis": {"VI"},
}


def _differences(a: Any, b: Any) -> Any:
    """Of shape (features, m, n), a few features at a time. Products would cancel."""
    width = max(_AT_ONCE // max(len(a) * len(b), 1), 1)
    for start in range(0, max(a.shape[1], 1), width):
        columns = slice(start, start + width)
        yield a.T[columns, :, None] - b.T[columns, None, :]


def _squares_forward(a: Any, b: Any) -> Any:
    if type(a) is type(b) is np.ndarray:
        return _scipy.cdist(a, b, "sqeuclidean")
    return functools.reduce(operator.add, (np.square(x).sum(0) for x in _differences(a, b)))


def _squares_rule(g: Any, y: Any, inputs: Any, wanted: list[bool]) -> list[Any]:
    parts: tuple[list[Any], list[Any]] = [], []
    for differences in _differences(*inputs):
        weighted = differences * g
        for position in filter(wanted.__getitem__, (0, 1)):
            parts[position].append(weighted.sum(2 - position))
    return [np.concatenate(x).T * k if x else None for x, k in zip(parts, (2, -2), strict=True)]


_squares = Primitive(
    "squared_distances", _squares_forward, joint=_squares_rule, family=COMPOSED, composite=True
)


def _root_rule(g: Any, y: Any, total: Any, *_: Any) -> Selected:
    return Selected(g / np.where(y == 0, np.inf, 2.0 * y), y != 0)


def _root_alarms(alarm: Callable[..., Any], total: Any, a: Any, b: Any) -> list[Any]:
    """If two points move apart, so do their places along a line that is askew to every axis."""
    line = np.sqrt(np.arange(a.shape[-1]) + np.pi)
    zeros = alarm((a * line).sum(-1)[..., None] - (b * line).sum(-1)[..., None, :])
    return [None, zeros.sum(-1)[..., None] * line, -zeros.sum(-2)[..., None] * line]


_safe_root = Length(
    "safe_root",
    lambda total, a, b: np.sqrt(total),
    _root_rule,
    square=lambda squared, total, a, b: total,
    alarms=_root_alarms,
    family=MATRICES._replace(masks=ELEMENTWISE.masks),
    composite=True,
)


@np.errstate(invalid="ignore")
def _root(total: Any, a: Any, b: Any, p: Any = 2) -> Any:
    """The distances between the rows of `a` and of `b`, from the `total` of their powers."""
    if type(p) is int and p == 2:
        return _safe_root(total, a, b)
    return np.where(total == 0, 0.0, total ** (1 / p))


def _unit_rows(x: Any, w: Any, centred: bool) -> Any:
    x = x - np.average(x, 1, w, keepdims=True) if centred else x
    return x / np.sqrt(np.sum(x * x if w is None else x * x * w, 1, keepdims=True))


def _distances(a: Any, b: Any, sample: Any, metric: Any, options: dict[str, Any]) -> Any:
    """`sample()` gives the points from which a spread is estimated."""
    metric = metric.lower() if isinstance(metric, str) else metric
    if metric not in _OPTIONS:
        raise NoRule(f"with metric={metric!r}", "Compute it from XA[:, None] - XB, in NumPy.")
    refuse_any(**{key: x for key, x in options.items() if key not in _OPTIONS[metric]})
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[1]:
        raise ValueError(f"Points have shapes (m, d) and (n, d), not {a.shape} and {b.shape}.")
    w, variances, inverse = (options.get(key) for key in ("w", "V", "VI"))
    if metric == "seuclidean":
        w = 1 / (np.var(sample(), 0, ddof=1) if variances is None else real_double(variances))
    if w is not None:
        w = real_double(w)
        if w.shape != a.shape[1:]:
            raise ValueError(f"The weights need shape {a.shape[1:]}, not {w.shape}.")
        check(~(w < 0), "Weights cannot be negative, as {} is.", w)
    if metric in ("cosine", "correlation"):
        a, b = (_unit_rows(x, w, metric == "correlation") for x in (a, b))
        distance = 1 - (a if w is None else a * w) @ b.T
        return distance - np.minimum(detach(distance), 0)  # only rounding makes it negative
    if metric == "mahalanobis":
        inverse = np.linalg.inv(np.atleast_2d(np.cov(sample().T))) if inverse is None else inverse
        offsets = a[:, None] - b
        return _root(np.sum(offsets @ real_double(inverse) * offsets, -1), a, b)
    p = options.get("p", {"cityblock": 1, "chebyshev": math.inf}.get(metric, 2))
    p = p if isinstance(p, int | float) else real_double(p)
    if isinstance(p, int | float) and p == 2 and w is None:
        total = _squares(a, b)
    elif isinstance(p, float) and p == math.inf:
        sizes = np.abs(a[:, None] - b)
        counted = ~np.isnan(sizes) if w is None else ~np.isnan(sizes) & (w > 0)  # as in SciPy
        return np.where(counted, sizes, 0).max(-1)
    else:
        check(p > 0, "p must be greater than 0")
        powers = (a[:, None] - b) ** 2 if type(p) is int and p == 2 else np.abs(a[:, None] - b) ** p
        total = powers.sum(-1) if w is None else powers @ w
    return total if metric in ("sqeuclidean", "cityblock") else _root(total, a, b, p)


@extends(_scipy.cdist)
def cdist(XA: Any, XB: Any, metric: Any = "euclidean", **options: Any) -> Any:
    """The distances, of shape (m, n), between points of shapes (m, d) and (n, d).

    >>> cdist(ag.tensor([[0.0, 0.0]]), [[3.0, 4.0], [0.0, 0.0]])
    tensor([[5., 0.]])
    """
    a, b = real_double(XA), real_double(XB)
    return _distances(a, b, lambda: np.concatenate([a, b]), metric, options)


@extends(_scipy.pdist)
def pdist(X: Any, metric: Any = "euclidean", **options: Any) -> Any:
    """The n (n - 1) / 2 distances among points of shape (n, d).

    >>> pdist(ag.tensor([[0.0], [1.0], [4.0]]))
    tensor([1., 4., 3.])
    """
    x = real_double(X)
    return _distances(x, x, lambda: x, metric, options)[np.triu_indices(len(x), 1)]


@extends(_scipy.squareform)
def squareform(X: Any, force: str = "no", checks: bool = True) -> Any:
    """The symmetric matrix of the distances that `pdist` gave, or the other way around.

    >>> squareform(ag.tensor([3.0]))
    tensor([[0., 3.],
            [3., 0.]])
    """
    x = as_operand(X)
    positions = _scipy.squareform(np.arange(1, x.size + 1).reshape(x.shape), force, checks=False)
    if x.ndim == 2 and checks:
        check(x == x.T, "Distance matrix 'X' must be symmetric.")
        check(np.diagonal(x) == 0, "Distance matrix 'X' diagonal must be zero.")
    flat = x.ravel() if x.size else np.pad(x.ravel(), (0, 1))
    return np.where(positions > 0, take(flat, positions - 1, 0), x.dtype.type(0))
