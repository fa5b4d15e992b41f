"""Item assignment, views that are written through, and the arrays that are made to be filled."""

import numpy as np

from .row import Row, integers, nonzero, real


def _written(name, write, *domains, static=True):
    """`write(array, *others)` changes a copy of the first argument."""

    def function(x, *others):
        array = x * 1 + 0 * sum(np.sum(other) for other in others).astype(x.dtype)
        write(array, *others)
        return array

    return Row(name, function, *domains, static=static)


def _set(index, view=lambda x: x):
    def write(x, values):
        view(x)[index] = values

    return write


def _scale_rows(x, factor):
    for row in x[1:]:
        row *= factor


def _masked(x, value):
    x[x > 0] = value


def _at_a_computed_index(x, values, index):
    x[index[0]] += values
    x[index[1] : index[1] + 2, :] *= 2


def _made_like(x):
    makers = [np.zeros(3, like=x), np.ones(3, like=x), np.full(3, 2.0, like=x)]
    makers += [np.eye(3, like=x)[1], np.identity(3, like=x)[2], np.tri(3, like=x)[1]]
    makers += [np.arange(3.0, like=x), np.array([1.0, 2, 3], like=x), np.empty(3, like=x)]
    makers[-1][:] = np.asarray(x, like=x) * np.asanyarray(x, like=x)
    for made in makers:
        made[0] = x[1]
    return np.stack(makers)


MATRIX, VECTOR = real(3, 4), real(4)
ROWS = [
    _written("set a row", _set(1), MATRIX, VECTOR),
    _written("set with broadcasting", _set(np.s_[:, 1:3]), MATRIX, real()),
    _written("set nothing", _set(np.s_[:, 2:2]), MATRIX, real()),
    _written("set twice", _set([0, 2, 0]), MATRIX, MATRIX),
    _written("set through a transpose", _set(1, np.transpose), MATRIX, real(3)),
    _written("set through a reshape", _set(np.s_[2:6], lambda x: x.reshape(-1)), MATRIX, VECTOR),
    _written("set through two views", _set([0, 2], lambda x: x[::-1][1]), MATRIX, real(2)),
    _written("set by a mask", _masked, nonzero(3, 4), real()),
    _written("update rows", _scale_rows, MATRIX, VECTOR),
    _written("computed index", _at_a_computed_index, MATRIX, VECTOR, integers(2, high=2)),
    _written("add.at", lambda x, v: np.add.at(x, [0, 2, 0], v), MATRIX, MATRIX),
    _written("subtract.at", lambda x, v: np.subtract.at(x, 1, v), MATRIX, VECTOR),
    _written("copyto", lambda x, v: np.copyto(x, v, where=np.eye(3, 4) > 0), MATRIX, VECTOR),
    _written("fill_diagonal", np.fill_diagonal, MATRIX, real(2)),
    _written(
        "put_along_axis",
        lambda x, v: np.put_along_axis(x, np.array([[0], [3], [1]]), v, 1),
        MATRIX,
        real(3, 1),
    ),
    _written("put", lambda x, v: x.put([1, -1, 7], v), MATRIX, real(2)),
    _written("putmask", lambda x, v: np.putmask(x, np.eye(3, 4) > 0, v), MATRIX, real(2)),
    _written("flat", _set(np.s_[1::5], lambda x: x.flat), MATRIX, real(3)),
    _written("flat read", lambda x, v: x.fill(sum(x.flat) * x.flat[-3:] @ v), MATRIX, real(3)),
    _written(
        "columns by a mask", lambda x, v: _set(np.s_[:, x[0] > 0])(x, v), nonzero(3, 4), real()
    ),
    _written("nan_to_num in place", lambda x, v: np.nan_to_num(x, copy=False), MATRIX, real()),
    _written("out=", lambda x, v: np.divide(x, v, out=x, where=v > 0), MATRIX, nonzero(4)),
    _written("out= of a function", lambda x, v: np.cumsum(v, out=x[0]), MATRIX, VECTOR),
    _written("sort and fill", lambda x, v: (x.sort(), x[0].fill(v)), MATRIX, real()),
    Row("like=", _made_like, real(3)),
]
