"""With a pandas operand, a Tensor gives what an ndarray gives, or says why it does not."""

import copy
import functools
import itertools
import operator

import numpy as np
import pandas as pd
import pytest
import scipy.special

import autograd_lite as ag
import nn
from autograd_lite.core.dispatch import IMPLEMENTATIONS
from autograd_lite.core.interface import ArrayInterface

Y = pd.Series([1.0, 2.0, 4.0], index=[5, 0, 1])
COUNTED = pd.Series([3.0, 1.0, 2.0])
GAPS = pd.Series([1.0, np.nan, 4.0])
TABLE = pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 5.0], "c": [0.0, 1.0]})
W = np.array([0.5, 1.25, 1.5])

ALIKE = {
    "residuals": lambda w: np.sum((Y - w[0] * np.exp(-w[1] * Y)) ** 2),
    "methods": lambda w: abs(w * Y - Y).clip(0.1, 9).cumsum().mean(),
    "a stated ddof": lambda w: (Y - w).std(ddof=1) + np.var(Y * w),
    "a mask": lambda w: ((Y * w)[Y > 1] - Y[Y > 1]).prod(),
    "slices": lambda w: ((Y * w)[1:] / Y[1:]).sum(),
    "counted rows": lambda w: (COUNTED * w)[2] * (COUNTED - w)[[1, 0]].sum(),
    "iteration": lambda w: sum(i * x for i, x in enumerate(Y * w)),
    "differences": lambda w: np.sum(np.diff(Y * w) ** 2),
    "gaps": lambda w: np.nansum((GAPS - w) ** 2) + (GAPS * w)[GAPS.notna()].sum(),
    "twice": lambda w: ((TABLE * w) ** 2).sum().sum() + (TABLE - w).max().max(),
    "an axis": lambda w: ((TABLE * w).sum(axis=1) ** 2).sum() + np.mean(TABLE / w),
    "centred": lambda w: np.mean((TABLE * w - (TABLE * w).mean(axis=0)) ** 2),
    "products": lambda w: (
        (Y * w) @ Y + (w @ TABLE.T).var(ddof=1) + (TABLE * w).T.sum(axis=1).prod()
    ),
    "reversed": lambda w: np.sum(np.flip(Y * w) * Y[::-1]),
    "added to": lambda w: np.sum(operator.iadd(w * 2, Y) * Y),
    "counts": lambda w: ((TABLE * w > 1.2).mean(axis=0) * w).sum() + (w * (Y * w > 1)).sum(),
    "resampled": lambda w: ((Y * w).take([2, 2, 0]) * Y.take([2, 2, 0])).std(ddof=1),
    "columns taken": lambda w: np.take(TABLE * w, indices=[2, 0], axis=1).sum(axis=0).prod(),
    "a masked write": lambda w: operator.setitem(y := Y * w, Y > 1, Y[Y > 1]) or y.sum(),
    "where": lambda w: (np.where(Y > 1, Y * w, 0) * COUNTED).sum(),
}
DIFFERENT = {
    "ddof": (lambda w: (Y - w).std(), "ddof=1"),
    "ddof, later": (lambda w: (-np.exp(w * Y) / 2).var(), "ddof=1"),
    "order": (lambda w: ((Y * w - Y.sort_index()) ** 2).sum(), "labels"),
    "two tensors": (lambda w: ((Y * w) * (w * COUNTED)).sum(), "labels"),
    "shifted": (lambda w: (((Y * w)[1:] - (Y * w)[:-1]) ** 2).sum(), "labels"),
    "label": (lambda w: (Y * w)[0], "as a label"),
    "gaps": (lambda w: np.mean((GAPS - w) ** 2), "np.nanmean"),
    "columns": (lambda w: ((TABLE * w).sum() ** 2).sum(), "each column"),
    "no bound": (lambda w: np.nansum((GAPS.fillna(1) * w).clip(0, GAPS)), "bound of NaN"),
    "other reduction": (lambda w: (TABLE * w).sum().max(), "each column"),
    "centred": (lambda w: np.mean((TABLE * w - (TABLE * w).mean()) ** 2), "each column"),
    "product": (lambda w: (Y * w) @ COUNTED.set_axis([0, 1, 5]), "labels"),
    "dot": (lambda w: (Y * w).dot(Y.sort_index()), "labels"),
    "after a product": (lambda w: (w @ TABLE.T).var(), "ddof=1"),
    "mask": (lambda w: (Y * w)[Y.sort_index() > 1].sum(), "labels"),
    "writing": (lambda w: operator.setitem(y := Y * w, 0, 0.0) or y.sum(), "as a label"),
    "added to": (lambda w: operator.iadd(np.zeros_like(w), Y * w).std(), "ddof=1"),
    "transposed": (lambda w: (TABLE * w).T.var(axis=0).sum(), "ddof=1"),
    "the method": (lambda w: (TABLE * w).transpose().var(axis=0).sum(), "ddof=1"),
    "out": (lambda w: np.add(y := Y * w, Y[::-1], out=y).sum(), "labels"),
    "squeezed": (lambda w: np.squeeze(Y * w).std(), "ddof=1"),
    "reversed": (lambda w: np.sum(np.flip(Y * w) * Y), "labels"),
    "flattened": (lambda w: np.sum(np.cumsum(TABLE * w).sum()), "each column"),
    "a norm": (lambda w: np.linalg.norm((TABLE * w).sum()), "each column"),
    "shares": (lambda w: ((TABLE * w > 1).mean() * w).sum(), "each column"),
    "compared": (lambda w: ((Y * w > 1) * Y[::-1]).sum() * w[0], "labels"),
    "a table as a mask": (lambda w: (TABLE * w)[TABLE > 1].mean(axis=0).sum(), "table's shape"),
    "special": (lambda w: scipy.special.xlogy(Y, w).std(), "ddof=1"),
    "bounds": (lambda w: np.clip(Y, w[0], 3).std(), "ddof=1"),
    "taken": (lambda w: ((Y * w).take([2, 1, 0]) * Y).sum(), "labels"),
    "repeated": (lambda w: (Y * w).repeat(2).std(), "ddof=1"),
    "accumulated": (lambda w: np.maximum.accumulate(Y * w).std(), "ddof=1"),
    "membership": (lambda w: w[0] * (5 in Y * w), "among the labels"),
    "names": (lambda w: w[0] * len(list(TABLE * w)), "names of the columns"),
    "by name": (lambda w: (TABLE * w)["a"].sum(), "as a label"),
    "aligned write": (
        lambda w: operator.setitem(y := Y * w, Y > 1, Y[:0:-1]) or y @ Y,
        "labels",
    ),
    "running": (lambda w: (TABLE * w).cumsum().sum().sum(), "each column"),
}


def differences(function):
    return [(function(W + step) - function(W - step)) / 2e-6 for step in 1e-6 * np.eye(3)]


@pytest.mark.parametrize("name", ALIKE)
def test_what_pandas_does_by_position_works(name):
    function = ALIKE[name]
    compiled = ag.jit(ag.value_and_grad(function), warn=False)
    for value, gradient in [ag.value_and_grad(function)(W), *[compiled(W) for _ in range(3)]]:
        assert value == pytest.approx(function(W))
        np.testing.assert_allclose(gradient, differences(function), rtol=1e-6, atol=1e-8)
    np.testing.assert_allclose(ag.vmap(function)(np.stack([W, 2 * W]))[1], function(2 * W))


@pytest.mark.parametrize("name", DIFFERENT)
def test_what_pandas_does_in_another_way_is_refused(name):
    function, cause = DIFFERENT[name]
    assert np.isfinite(function(W))
    with pytest.raises(TypeError, match=cause):
        ag.grad(function)(W)


@pytest.mark.parametrize(
    "transform",
    [
        ag.vjp,
        lambda f, w: ag.jacobian(f)(w),
        lambda f, w: ag.jvp(f, [w], [w]),
        lambda f, w: ag.vmap(f)(w[None]),
    ],
)
def test_a_result_that_may_be_a_row_says_its_axis(transform):
    with pytest.raises(TypeError, match="each column"):
        transform(lambda w: (TABLE * w).mean(), W)
    transform(lambda w: (TABLE * w).mean(axis=0), W)


def test_the_total_of_a_table_is_a_loss():
    w = ag.tensor(W, requires_grad=True)
    (2 * (TABLE * w).sum() + 1).backward()
    np.testing.assert_allclose(w.grad.numpy(), 2 * TABLE.sum())


def test_labels_do_not_reach_the_library():
    w = ag.tensor(W, requires_grad=True)
    ours, plain = (nn.losses.mse(y * w, COUNTED) + ag.logsumexp(y * w) for y in (Y, Y.to_numpy()))
    assert ours.item() == plain.item()


def test_a_loss_of_series_compiles():
    compiled = ag.jit(ag.grad(ALIKE["residuals"]), strict=True)
    for _ in range(4):
        np.testing.assert_allclose(compiled(W), differences(ALIKE["residuals"]), atol=1e-6)


def test_jit_loses_no_labels():
    doubled, made = ag.jit(lambda y: y * 2, warn=False), ag.jit(lambda w: w * Y, warn=False)
    for _ in range(4):
        for result in (doubled(Y * ag.tensor(W)), made(ag.tensor(W))):
            with pytest.raises(TypeError, match="ddof"):
                result.std()


def test_a_method_of_pandas_says_what_to_write():
    t = GAPS - ag.tensor(W)
    with pytest.raises(AttributeError, match=r"gives a Tensor.*Write t\[~np.isnan\(t\)\]"):
        t.dropna()
    assert t[~np.isnan(t)].tolist() == (GAPS - W).dropna().tolist()
    with pytest.raises(AttributeError, match=r"gives a Tensor.*'rolling'"):
        t.rolling(2)
    with pytest.raises(AttributeError, match=r"Write np\.abs"):
        t.abs()


@pytest.mark.parametrize(
    ("function", "argument", "cause"),
    [
        (lambda p: ((p - Y[::-1]) ** 2).sum(), Y, "labels"),
        (lambda p: p[0] ** 2, Y, "as a label"),
        (lambda p: p.std(), Y, "ddof=1"),
        (lambda p: (p**2).sum(), GAPS, "np.nansum"),
        (lambda p: (p.mean() ** 2).sum(), TABLE, "each column"),
    ],
)
def test_an_argument_keeps_its_labels(function, argument, cause):
    for transform in (ag.grad, ag.hessian):
        with pytest.raises(TypeError, match=cause):
            transform(function)(argument)


def test_an_argument_with_the_same_labels_is_differentiated():
    def loss(p):
        return ((p - 2 * Y) ** 3).sum()

    np.testing.assert_allclose(ag.grad(loss)(Y), 3 * Y**2)
    np.testing.assert_allclose(ag.hessian(loss)(Y), np.diag(-6 * Y))


@pytest.mark.parametrize("update", [operator.iadd, operator.imul, operator.ipow, operator.iand])
@pytest.mark.parametrize("table", [Y, TABLE], ids=["Series", "DataFrame"])
def test_an_update_of_a_table_says_what_to_write(table, update):
    updated = table.copy()
    with pytest.raises(TypeError, match=r"Write `result = table \* t`"):
        update(updated, ag.tensor(W))
    assert updated.equals(table)


SHUFFLED = pd.Series([0.3, 0.9, 0.5], index=[2, 0, 1])
SQUARE = pd.DataFrame(np.linspace(0.1, 0.6, 9).reshape(3, 3), index=[2, 0, 1], columns=[1, 2, 0])
ARGUMENTS = [  # from a table `d` and the weights `w`, which are an ndarray or a Tensor
    lambda d, w: (d * w,),
    lambda d, w: (d * w > 0.3,),
    lambda d, w: (d * w, 0),
    lambda d, w: (d * w, 1),
    lambda d, w: (d * w, float),
    lambda d, w: (d * w, [1, 2, 0]),
    lambda d, w: (d * w, d[::-1]),
    lambda d, w: (2, d * w),
    lambda d, w: (d, w),
    lambda d, w: (w, d),
    lambda d, w: (w > 1, d > 0.4),
    lambda d, w: (d * w, 0.3, 0.6),
    lambda d, w: (d * w, [1, 2, 0], 0),
]
# These keep labels only by accident: in a call that does nothing, or with a Series as indices.
BY_ACCIDENT = {"diff", "rollaxis", "reduceat"}


def member(name, x, *args):
    found = getattr(x, name)
    return found(*args) if callable(found) else found


def calls():
    """Each supported function, operator, method and attribute, with its name."""
    scipy.special.expit(ag.tensor(0.0))  # which loads SciPy's ufuncs
    yield from ((x.__name__, x) for x in [*IMPLEMENTATIONS, copy.copy, copy.deepcopy])
    for name in sorted(vars(ArrayInterface).keys() & vars(np.ndarray).keys() - {"__doc__"}):
        yield name, vars(operator).get(name, functools.partial(member, name))


def labelled_results(function, arguments, table):
    """Pairs of pandas' result and ours, where the first has labels and the second is no error."""
    try:
        theirs = function(*arguments(table.copy(), W.copy()))
    except Exception:  # most arguments do not suit most functions
        return []
    theirs = theirs if isinstance(theirs, tuple) else (theirs,)
    if not isinstance(theirs[0] if theirs else None, pd.Series | pd.DataFrame):
        return []
    try:
        ours = function(*arguments(table.copy(), ag.tensor(W, requires_grad=True) * 1))
    except (TypeError, ValueError, LookupError):
        return []
    if ours is NotImplemented:  # from pandas' own reflected operator
        return []
    return zip(theirs, ours if isinstance(ours, tuple) else (ours,), strict=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("table", [SHUFFLED, SQUARE], ids=["Series", "DataFrame"])
def test_no_call_loses_labels_that_pandas_keeps(table):
    wrong, compared = [], set()
    for (name, function), (position, arguments) in itertools.product(calls(), enumerate(ARGUMENTS)):
        if name in BY_ACCIDENT:
            continue
        for theirs, ours in labelled_results(function, arguments, table):
            compared.add(name)
            other = pd.Series(10.0 ** np.arange(theirs.shape[-1]), theirs.axes[-1])[::-1]
            try:
                found = ag.tensor(ours * other).numpy()
            except TypeError as error:
                assert "pandas would" in str(error)
                continue
            expected = (theirs * other).to_numpy()
            if found.shape != expected.shape or not np.allclose(found, expected, equal_nan=True):
                wrong.append((name, position))
    assert wrong == []
    assert len(compared) > 150


def _assigned(table, z):
    table.loc[:, "z"] = z
    return table.z


HANDED_BACK = {
    "a column": lambda rows, z: rows.to_frame("a").assign(z=z).z,
    "loc": lambda rows, z: _assigned(rows.to_frame("z"), z),
    "a series": lambda rows, z: pd.Series(z, rows.index),
    "a table": lambda rows, z: pd.DataFrame({"a": rows, "z": z}).z,
    "a condition": lambda rows, z: rows.where(z > 1, 0),
    "a product": lambda rows, z: rows.dot(z),
}


@pytest.mark.parametrize("name", HANDED_BACK)
def test_pandas_takes_a_result_back_only_beside_the_same_rows(name):
    call, z = HANDED_BACK[name], Y * ag.tensor(W)
    assert np.all(call(Y, z) == call(Y, Y * W))
    with pytest.raises((TypeError, ValueError)) as caught:  # pandas wraps the one from `.loc`
        call(Y.sort_index(), z)
    assert "by their labels" in str(caught.value.__cause__ or caught.value)


def test_a_new_series_does_not_lose_its_labels():
    assert pd.Series(COUNTED * ag.tensor(W)).equals(COUNTED * W)
    with pytest.raises(TypeError, match="by their labels"):
        pd.Series(Y * ag.tensor(W))


@pytest.mark.parametrize(
    "call",
    [
        lambda w: TABLE.dot(TABLE.mean() * w),
        lambda w: TABLE.sub(TABLE.mean() * w),
        lambda w: TABLE.apply(lambda row: row * w, axis=1, result_type="expand"),
        lambda w: COUNTED.isin(Y * w),
        lambda w: COUNTED.iloc[np.argsort(Y * w)],
    ],
)
def test_pandas_takes_a_result_by_columns_and_where_it_aligns_nothing(call):
    assert np.array_equal(call(ag.tensor(W)), call(W))


def test_an_index_may_be_given_as_a_list_or_an_array():
    for index in (list(Y.index), Y.index.to_numpy()):
        assert pd.DataFrame({"z": Y * ag.tensor(W)}, index).z.equals(Y * W)
        with pytest.raises(TypeError, match="by their labels"):
            pd.DataFrame({"z": Y * ag.tensor(W)}, index[::-1])


def test_all_pairs_need_no_common_labels():
    w = ag.tensor(2.0)
    pairs = np.subtract.outer(w * Y.iloc[:1], w * Y.iloc[1:])
    assert np.array_equal(pairs, 2 * np.subtract.outer(Y.to_numpy()[:1], Y.to_numpy()[1:]))


def test_out_is_returned_itself():
    out = ag.tensor(np.zeros(len(Y)))
    assert np.add(Y * ag.tensor(W), 1, out=out) is out
    assert np.array_equal(out, Y * W + 1)
