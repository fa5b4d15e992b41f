import numpy as np
import pytest

import autograd_lite as ag
from autograd_lite.compiler.program.replay import Replay
from autograd_lite.compiler.program.simplify import simplify
from tests.compiler.program.programs import names, recorded, the_loop

X = np.random.default_rng(0).uniform(0.5, 2, (2, 3, 4))


def _unused(x):
    np.exp(x)
    ag.check(x > 0, "negative")
    return -x


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda x: np.sin(x) + np.sin(x), ["sin", "add"]),
        (lambda x: x * np.exp(ag.tensor(0.0)), []),
        (_unused, ["greater", "check", "negative"]),
        (ag.sigmoid, ["negative", "exp", "add", "divide"]),
        (lambda x: np.sort(x, 1), ["sort"]),
        (lambda x: x**5, ["multiply"] * 3),
        (lambda x: x**-12, ["divide", *["multiply"] * 4]),
        (lambda x: x.T.T.reshape(6, 4).reshape(-1), ["reshape"]),
        (lambda x: np.exp(np.broadcast_to(x, (9, 2, 3, 4))), ["exp", "broadcast"]),
        (lambda x: np.exp(x.T + X[0, 0, :2]), ["add", "exp", "transpose"]),
        (lambda x: np.where((x > 1) | np.ones(4, bool), x, 0), []),
        (lambda x: np.concatenate([x[:0], x, x]), ["concatenate"]),
        (lambda x: x.at[:0].set(x[:0] * 2), []),
        (
            ag.grad(lambda x: np.sum(x[:0] ** 2) + np.sum(x[1] ** 2)),
            ["subscript", "multiply", "scatter_add"],
        ),
    ],
)
def test_what_is_left_computes_the_same(function, left):
    program = simplify(recorded(function, X))
    assert names(program) == left
    np.testing.assert_allclose(Replay(program)([X])[0], function(ag.tensor(X)).numpy(), 1e-14)


def test_a_loop_keeps_only_what_changes_and_is_needed():
    def function(w, xs):
        def step(carry, x):
            h, unused, steady = carry
            return (h * np.exp(w) + x[0] * steady, unused + x[1], steady), np.tanh(h)

        return ag.scan(step, (w, w, w), (xs, xs))[0][0]

    w, xs = X[0, 0], X[1]
    program = simplify(recorded(function, w, xs))
    loop = the_loop(program)
    assert "exp" in names(program)
    assert names(loop.body) == ["multiply", "multiply", "add"]
    assert (loop.carries, loop.sequences, len(loop.results)) == (1, 1, 1)
    np.testing.assert_allclose(Replay(program)([w, xs])[0], function(w, xs), 1e-14)


def test_a_flag_that_stays_true_leaves_the_loop_and_one_that_may_not_stays():
    def function(xs, keeps):
        def step(carry, x):
            total, flag = carry
            return (total + np.where(flag, x, 0), flag | (x > 1) if keeps else flag & (x > 1)), None

        return ag.scan(step, (0.0, True), xs)[0][0]

    for keeps, carries in ((True, 1), (False, 2)):
        program = simplify(recorded(lambda xs, keeps=keeps: function(xs, keeps), X.ravel()))
        assert the_loop(program).carries == carries
        assert Replay(program)([X.ravel()])[0] == pytest.approx(function(X.ravel(), keeps))


@pytest.mark.parametrize("ufunc", [np.multiply, np.divide, np.power])
def test_an_operand_that_changes_nothing_still_gives_its_axes(ufunc):
    repeated = ag.jit(lambda x: ufunc(x, np.ones(1))[[0, 0]], strict=True)
    for x in (2.0, 3.0, 4.0):
        np.testing.assert_array_equal(repeated(np.array(x)), [x, x])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: abs(np.exp(x * 1j) / (x + 2j)),
        lambda x: ((x + 1j) @ (x - 2j).mT)[:, [1, 0]].sum(0).imag,
        lambda x: ag.scan(lambda z, row: (z * (row + 1j), None), x[0] * 1j, x)[0].real,
    ],
)
def test_complex_work_between_real_ends_becomes_real(function):
    program = simplify(recorded(function, X))
    assert "complex" not in str(program)
    np.testing.assert_allclose(Replay(program)([X])[0], function(X), 1e-13)


@pytest.mark.parametrize(("size", "products_in_loop"), [(40, 0), (4, 1)])
def test_a_large_sum_of_thin_products_is_made_after_the_loop(size, products_in_loop):
    def function(xs):
        return ag.scan(lambda total, x: (total + x.T @ np.sin(x), None), np.eye(size), xs)[0]

    xs = np.random.default_rng(0).normal(size=(9, 1, size))
    program = simplify(recorded(function, xs))
    assert names(the_loop(program).body).count("matmul") == products_in_loop
    np.testing.assert_allclose(Replay(program)([xs])[0], function(xs), atol=1e-13)
