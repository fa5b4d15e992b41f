"""Reading and writing by index, and the functions that read values."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import autograd_lite as ag

from .row import Row, booleans, integers, joined, positive, real

VECTOR, MATRIX, CUBE = real(5), real(3, 4), real(2, 3, 4)
PLACES = integers(4, low=-3, high=3)
INDICES = {
    "integer": np.s_[-1],
    "element": np.s_[1, np.int64(2), -1],
    "slices": np.s_[::-1, 1:, ::3],
    "empty": np.s_[:, 5:],
    "ellipsis": np.s_[..., None, 1],
    "list": np.s_[:, [2, 0, 2]],
    "empty-list": np.s_[[]],
    "apart": np.s_[[[0], [1]], :, [3, 3, 1]],
    "integer-and-list": np.s_[1, :, [3, 0]],
    "constant-mask": np.s_[..., np.array([True, False, True, True])],
    "true": np.s_[True],
}


def at(name, method, index, *domains):
    def ours(x, values, *arrays):
        return getattr(ag.astensor(x).at[index(*arrays)], method)(values)

    def theirs(x, values, *arrays):
        x = x.copy()
        (np.add.at if method == "add" else np.ndarray.__setitem__)(x, index(*arrays), values)
        return x

    return Row(f"at-{method}-{name}", ours, *domains, reference=theirs)


def checked(x):
    ag.check(x > 0, "{} is not positive", x)
    return np.log(x)


def reading(name, function, *domains):
    return Row(name, function, *domains, static=False)


ROWS = [
    *[Row(f"index-{name}", lambda x, i=index: x[i], CUBE) for name, index in INDICES.items()],
    Row("index-array", lambda x, i: x[i], MATRIX, PLACES),
    Row("index-arrays", lambda x, i, j: x[:, i[:, None], j], CUBE, PLACES, PLACES),
    Row("index-many", lambda x: x[0] * x[1:3].sum() + x[[0, 0]] + sum(x), VECTOR),
    reading("index-mask", lambda x: x[x > 0], MATRIX),
    reading("index-mask-and-slice", lambda x, mask: x[mask, 1:], CUBE, booleans(2, 3)),
    *[
        row
        for method in ("set", "add")
        for row in (
            at("slice", method, lambda: np.s_[1:, ::2], MATRIX, real(2)),
            at("element", method, lambda: 2, VECTOR, real()),
            at("repeated", method, lambda i: i, MATRIX, real(4, 4), PLACES),
            at("broadcast", method, lambda i: np.s_[:, i], MATRIX, real(3, 1), PLACES),
            at("mask", method, lambda: np.array([True, False, True]), MATRIX, real()),
        )
    ],
    Row("take", lambda x, i: np.take(x, i, 1, None, "raise"), MATRIX, PLACES),
    Row("take-flat", lambda x: x.take([[11, 0], [0, -2]]), MATRIX),
    Row("take-one", lambda x: np.take(x, 1, axis=0), MATRIX),
    *[
        Row(f"take-{m}", lambda x, i, m=m: np.take(x, i * 4, mode=m), VECTOR, PLACES)
        for m in ("wrap", "clip")
    ],
    Row(
        "take_along_axis", lambda x, i: np.take_along_axis(x, i, 1), MATRIX, integers(3, 2, high=4)
    ),
    Row("take_along_axis-flat", lambda x, i: np.take_along_axis(x, i, None), MATRIX, PLACES),
    Row("compress", lambda x: x.compress([1, 0, 1], axis=1), MATRIX),
    Row("long windows", lambda x: sliding_window_view(x, 17, axis=0), real(19, 2)),
    Row("many long windows", lambda x: sliding_window_view(x, 17), real(35)),
    Row("one long window", lambda x: sliding_window_view(x, (17, 2)), real(17, 3)),
    Row("sliding_window_view", lambda x: sliding_window_view(x, 2, axis=1), MATRIX),
    Row("check", checked, positive(3)),
    reading("extract", lambda x: np.extract(x > 0, x), MATRIX),
    reading("bincount", lambda i, w: np.bincount(i, w, minlength=3), integers(5, high=5), VECTOR),
    reading("nonzero", lambda x: x[np.nonzero(x > 0)] * x[np.where(x > 0)], MATRIX),
    reading(
        "flatnonzero", lambda x: joined([x[np.flatnonzero(x > 0)], np.argwhere(x < 0)]), VECTOR
    ),
    reading("digitize", lambda x: x * np.digitize(x, [-1, 1]) * np.isin(x, x[:3]), VECTOR),
    reading("lexsort", lambda x: x[0][np.lexsort(x)], MATRIX),
    reading("allclose", lambda x: x * np.allclose(x, x) + np.array_equal(x, -x), VECTOR),
    reading("array_equiv", lambda x: x * np.array_equiv(x, x[None]), VECTOR),
    *[
        reading(show.__name__, lambda x, show=show: x * show(x).count("["), MATRIX)
        for show in (np.array2string, np.array_str, np.array_repr)
    ],
]
