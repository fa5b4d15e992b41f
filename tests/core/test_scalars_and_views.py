"""A result is a scalar, an array of its own or a view exactly where NumPy's is, at any size."""

import importlib
import itertools
import operator
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autograd_lite as ag
import autograd_lite.numpy as anp
from autograd_lite.core.dispatch import IMPLEMENTATIONS
from autograd_lite.namespaces import _OUR_MODULES
from tests.ops.table import ROWS
from tests.ops.test_table import after_updates

SMALLER = {
    "same": lambda x: x,
    "scalar": lambda x: x.ravel()[0],
    "no axes": lambda x: x.ravel()[:1].reshape(()).copy(),
    "one row": lambda x: x[0].copy() if x.ndim > 1 else x,
    "strided": lambda x: np.repeat(x, 2, -1)[..., ::2] if x.ndim else x,
}
# SciPy's sqrtm gives the exponential of a scalar, and NumPy cannot write to this broadcast.
NO_REFERENCE = ("sqrtm", "broadcast_to")


def unless_refused(function, *arguments):
    with warnings.catch_warnings(action="ignore"):
        try:
            return function(*arguments)
        except Exception:
            return None


@pytest.mark.parametrize("name", list(SMALLER)[1:])
def test_each_row_of_the_table_on_smaller_arguments(name):
    differing, compared = set(), 0
    for row in [row for row in ROWS if row.domains and row.id not in NO_REFERENCE]:
        for changed in {1, len(row.domains)}:

            def run(convert, row=row, changed=changed):
                arguments = list(map(convert, row.arguments()))
                arguments[:changed] = map(SMALLER[name], arguments[:changed])
                return after_updates(row.function, arguments)

            expected = unless_refused(run, np.asarray)
            if expected and (found := unless_refused(run, ag.tensor)):
                compared += 1
                pairs = zip(found, expected, strict=True)
                if not all(np.allclose(a, b, equal_nan=True) for a, b in pairs):
                    differing.add(row.id)
    assert not differing and compared > 200


def is_rebound(result):
    alias = result
    result += 1
    return result is not alias


def test_each_function_that_can_give_no_axes():
    differing, compared = set(), 0
    firsts = (lambda x: x[0], lambda x: x[:1].reshape(()), lambda x: x)
    seconds = [(), (0,), ((),), (0.5,), (np.array([1.0, 2.0]),) * 2]
    for function, first, others in itertools.product(list(IMPLEMENTATIONS), firsts, seconds):
        results = [
            unless_refused(function, first(convert([1.5, 2.5])), *others)
            for convert in (np.array, ag.tensor)
        ]
        gave = results[0] is not None and isinstance(results[1], ag.Tensor)
        if gave and results[1].dtype == float and not results[1].ndim:
            expected, found = (unless_refused(is_rebound, x) for x in results)
            compared += expected is not None
            if None not in (expected, found) and expected != found:
                differing.add((function.__name__, repr(others)))
    assert not differing and compared > 400


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.interp(0.5, [0.0, 1.0], x),
        lambda x: np.apply_along_axis(np.sum, 0, x),
        lambda x: np.select([x[0] > 0], [x[0]]),
        lambda x: x[0][...],
        lambda x: x[np.array(0), ...],
        lambda x: x[0].imag,
    ],
)
def test_other_results_with_no_axes(function):
    assert is_rebound(function(ag.tensor([1.0, 3.0]))) == is_rebound(function(np.array([1.0, 3.0])))


VIEWS = ["x[0, :, 1]", "x[0, 1]", "x[i]", "x[:, i]", "x[i].T", "x[i, :, i]", "x[0, i:i + 2]"]
VIEWS += ["x[i, i:i + 2, 1]"]
USES = ["a.ravel()", "a.reshape(-1)", "np.ascontiguousarray(a)", "np.asfortranarray(a)"]
USES += ["np.asarray(a, order='C')", "a.astype(float, 'C', copy=False)", "np.roll(a, 1)"]


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("use", USES)
def test_a_view_of_a_view_is_one_where_numpys_is(view, use):
    def program(x, np=anp):
        x = x * 1
        names = {"np": np, "x": x, "i": np.argmax(x[:2, 0, 0])}
        names["a"] = eval(view, names)
        x[2] = 3
        result = eval(use, names)
        result *= 2
        return np.sum(x**2) + result.sum()

    batch = np.random.default_rng(3).uniform(size=(4, 3, 4, 4))
    expected = [program(x, np) for x in batch]
    assert_allclose([ag.value_and_grad(program)(x)[0] for x in batch], expected)
    assert_allclose(ag.vmap(program)(batch), expected)


def swapped_buffers(p):
    u = p[0] * np.linspace(0, 1, 5)
    new = anp.zeros_like(u)
    for _ in range(2):
        new[1:-1] = u[2:] + u[:-2]
        u, new = new, u
    return u


def updated_view(p):
    table = anp.zeros((3, 2))
    table[1] = p
    column = table[:, 1]
    column -= 1
    return column


@pytest.mark.parametrize("function", [swapped_buffers, updated_view])
def test_these_compile(function):
    compiled = ag.jit(function, strict=True)
    for p in np.arange(6.0).reshape(3, 2):
        found, expected = compiled(p), function(p)
        assert found.tolist() == expected.tolist()
        assert isinstance(found, ag.Tensor) == isinstance(expected, ag.Tensor)


@pytest.mark.parametrize("name", sorted(_OUR_MODULES))
def test_no_helper_of_ours_hides_a_name_of_the_real_module(name):
    ours, real = map(importlib.import_module, (f"autograd_lite.{name}", name))
    shared = [x for key, x in vars(ours).items() if key[0] != "_" and hasattr(real, key)]
    homes = [str(getattr(x, "__module__", "")) for x in shared]
    assert not [x for x in homes if x.startswith(("autograd_lite.ops", "autograd_lite.core"))]


@pytest.mark.parametrize(
    "repeated",
    [
        lambda count: [2.0] * count,
        lambda count: count * (2.0, 3.0),
        lambda count: (operator.imul(items := [2.0], count), items)[1],
        lambda count: np.multiply([2.0], count),
        lambda count: [2.0] * count.reshape(1),
    ],
)
def test_a_list_times_a_count_is_repeated(repeated):
    def function(x):
        return np.concatenate([x, repeated(np.sum(x > 1))]).mean()

    x = np.array([0.5, 2.0, 3.0, 4.0])
    assert ag.value_and_grad(function)(x)[0] == pytest.approx(function(x))
    assert ag.gradcheck(function, x)
