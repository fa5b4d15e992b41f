"""jit with every operation, with the transforms, and inside eager graphs."""

import collections
import gc
import re

import numpy as np
import pytest
import scipy.special

import autograd_lite as ag
import nn
from tests.compiler.twins import CALLS, assert_same, replayed
from tests.ops.table import ROWS

X = np.linspace(-1, 2, 7)
STATIC_ROWS = [row for row in ROWS if row.static]
_BATCH = 12  # rows compiled as one program, which saves most of the compile time


def _value_and_gradients(row, arrays):
    floats = tuple(i for i, array in enumerate(arrays) if array.dtype.kind == "f")
    value = row.function(*map(ag.tensor, arrays))
    if not floats or value.dtype.kind != "f":
        return value
    weights = np.cos(np.arange(value.size)).reshape(value.shape).astype(value.dtype)
    gradient = ag.grad(lambda *args: np.sum(row.function(*args) * weights), floats)
    return value, gradient(*map(ag.tensor, arrays))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "start", range(0, len(STATIC_ROWS), _BATCH), ids=lambda i: STATIC_ROWS[i].id
)
def test_every_row_and_its_gradient(start, dtype):
    rows = STATIC_ROWS[start : start + _BATCH]

    def function(arguments):
        return [_value_and_gradients(*pair) for pair in zip(rows, arguments, strict=True)]

    recorded, fresh = ([row.arguments(dtype, seed) for row in rows] for seed in (0, 1))
    expected = function(fresh)
    for backend in ("numpy", "native"):
        # Among so many short vectors, a spare lane may raise a flag, which costs one more version.
        _, jitted = replayed(function, recorded, backend=backend, versions=(1, 2))
        before, results = jitted.explain(), jitted(fresh)
        if backend == "native" and "1 compiled" in before and "2 compiled" in jitted.explain():
            before, results = jitted.explain(), jitted(fresh)  # any call may be the one to meet it
        for row, actual, wanted in zip(rows, results, expected, strict=True):
            try:
                assert_same(actual, wanted)
            except AssertionError as error:
                error.add_note(f"row {row.id}, backend {backend}")
                raise
        assert jitted.explain() == before


def test_piecewise_of_a_plain_array_compiles():
    def function(x):
        return np.piecewise(x, [X < 0, X > 1], [np.exp, x[0], np.square])

    _, jitted = replayed(function, X)
    assert_same(jitted(X + 1), function(X + 1))


def smooth(x):
    return np.sum(np.tanh(x[1:] * x[:-1]) ** 2) + ag.logsumexp(x)


TRANSFORMS = {
    "grad": ag.grad,
    "value_and_grad": ag.value_and_grad,
    "jacobian": ag.jacobian,
    "hessian": ag.hessian,
    "checkpoint": lambda f: ag.grad(ag.checkpoint(f)),
    "hvp": lambda f: lambda x: ag.hvp(f, x, x),
    "jvp": lambda f: lambda x: ag.jvp(f, (x,), (x,)),
    "vjp": lambda f: lambda x: ag.vjp(f, x)[1](2.0),
    "vmap": lambda f: lambda x: ag.vmap(ag.grad(f))(np.stack([x, -x])),
    "third": lambda f: ag.grad(lambda x: ag.hessian(f)(x).trace()),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_transforms_in_either_order(transform):
    outside, inside = ag.jit(transform(smooth), strict=True), transform(ag.jit(smooth, strict=True))
    for call in range(CALLS):
        expected = transform(smooth)(X + call)
        assert_same(outside(X + call), expected)
        assert_same(inside(X + call), expected)
    assert "Runs in NumPy: nothing" in outside.explain()


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_gradients_flow_through_a_call(backend):
    def run(decorate):
        w, results = ag.tensor(X, requires_grad=True), []

        @decorate
        def function(x, data):
            hidden = np.tanh(w * x * data)
            return hidden, np.sum(hidden * hidden.detach() * w)

        for call in range(CALLS):
            x, data = ag.tensor(X + call, requires_grad=True), X.copy()
            hidden, total = function(x * 2, data)
            hidden.retain_grad()
            data[:] = 0
            w.assign(w * 0.9)
            (total + hidden[0]).backward()
            results.append((total, hidden.grad, x.grad, w.grad))
        return results

    assert_same(run(ag.jit(backend=backend, strict=True)), run(lambda f: f))


def test_a_returned_loss_whose_backward_has_run_is_spent():
    w = ag.tensor(X, requires_grad=True)

    def step():
        w.grad, loss = None, np.sum(w * w)
        loss.backward()
        return loss

    loss, _ = replayed(step)
    assert float(loss) == pytest.approx(X @ X)
    with pytest.raises(RuntimeError, match="already"):
        loss.backward()


def test_physics_informed_step_is_one_native_function():
    def run(decorate):
        ag.random.seed(0)
        model = nn.MLP([2, 8, 8, 1], "tanh", dtype=np.float64)
        optimizer = nn.optim.Adam(model.parameters())
        slope = ag.grad(lambda x: model(x).sum())

        @decorate
        def step(x):
            optimizer.zero_grad()
            curvature = ag.grad(lambda x: slope(x)[:, 1].sum())(x)[:, 1]
            loss = np.mean((slope(x)[:, 0] + model(x)[:, 0] * slope(x)[:, 1] - curvature) ** 2)
            loss.backward()
            optimizer.step()
            return loss

        points = np.random.default_rng(0).normal(size=(3001, 2))
        return step, ([step(points) for _ in range(CALLS)], model.state_dict())

    step, results = run(ag.jit(strict=True))
    assert_same(results, run(lambda f: f)[1], 1e-10)
    assert "Runs in NumPy: nothing" in step.explain()


def test_other_operations_run_in_numpy_between_native_stretches():
    ellipe = ag.primitive(
        scipy.special.ellipe, lambda g, y, m: g * (y - scipy.special.ellipk(m)) / (2 * m)
    )

    @ag.value_and_grad
    def function(x):
        matrix = np.exp(-np.square(x[:, None] - x)) + np.eye(7)
        return np.sum(ellipe(-np.exp(np.linalg.solve(matrix, x) * 2)) ** 2)

    _, jitted = replayed(function, X)
    assert_same(jitted(X / 2), function(X / 2))
    assert re.search("Runs in NumPy: ellipe", jitted.explain())
    assert jitted.explain().count("Native code:") > 1


def test_an_error_in_numpy_is_the_eager_one_even_if_the_result_is_unused():
    _, jitted = replayed(lambda a: (np.linalg.cholesky(a), a + 1)[1], np.eye(2))
    with pytest.raises(np.linalg.LinAlgError):
        jitted(-np.eye(2))


def test_nested_containers_and_keywords():
    Pair = collections.namedtuple("Pair", "left right")

    def function(tree, *, scale, label="sum"):
        total = tree["pair"].left * scale + tree["list"][0]
        return {label: Pair(total, [total, None, 3]), "same": tree["pair"].right, "eye": np.eye(2)}

    jitted = ag.jit(function, strict=True)
    for call in range(CALLS):
        tree = {"pair": Pair(X + call, ag.tensor(X)), "list": [np.float32(call), "text"]}
        result = jitted(tree, scale=2)
        assert_same(result, function(tree, scale=2))
        assert result["same"] is tree["pair"].right
        assert result["sum"].left is result["sum"].right[0]
        result["eye"] += 1
    assert "2 recordings" in jitted.explain()


def test_explain_shows_the_program_and_what_was_fused():
    _, jitted = replayed(lambda x: np.sum(np.exp(x) * x + np.exp(x) * np.sqrt(4.0)), X)
    text = jitted.explain()
    assert text.count("= exp(") == 1
    assert "fusion [7]: exp, multiply, multiply, add, add.reduce" in text
    jitted(X[:3])
    assert "because args[0], which was float64[7], changed" in jitted.explain()


@pytest.mark.parametrize("order", [1, 2])
def test_a_selection_reaches_across_a_call(order):
    root = ag.jit(lambda x: np.sqrt(x * 1), strict=True)
    choose = ag.jit(lambda x, y: np.where(x > 0, y, 0).sum(), strict=True)
    x, expected = np.array([-9.0, 0.0, 4.0]), [0, 0, [1 / 4, -1 / 32][order - 1]]
    for function in (lambda x: np.where(x > 0, root(x), 0).sum(), lambda x: choose(x, np.sqrt(x))):
        derivative = ag.grad(function)
        if order == 2:
            derivative = ag.grad(lambda x, first=derivative: first(x).sum())
        with np.errstate(invalid="ignore"):
            assert [derivative(x).tolist() for _ in range(CALLS)] == [expected] * CALLS


def test_errors_of_graphs_are_the_eager_ones():
    def backward_twice(x):
        y = np.sum(5 * (2 * x))
        y.backward()
        y.backward()

    def store(x):
        np.zeros(2)[1] = x[0] * x[1]

    twice, stored = ag.jit(backward_twice), ag.jit(store)
    for _ in range(CALLS):
        x = ag.tensor([1.0, 2.0], requires_grad=True)
        with pytest.raises(RuntimeError, match="already"):
            twice(x)
        assert x.grad.tolist() == [10, 10]
        with pytest.raises(ValueError, match="sequence") as caught:
            stored(x)
        assert "like=t" in str(caught.value.__cause__)


def test_a_deep_graph():
    def chain(y):
        for _ in range(3000):
            y = y * 1.00001
        return y

    assert replayed(ag.grad(chain), np.float64(1))[0] == pytest.approx(1.00001**3000, rel=1e-12)


def test_create_graph_on_fresh_tensors_keeps_none_alive():
    @ag.jit(strict=True)
    def curvature(values):
        x = ag.tensor(values, requires_grad=True)
        np.sum(x**3).backward(create_graph=True)
        slope, x.grad = x.grad, None
        slope.sum().backward()
        return x.grad

    counts = []
    for calls in (CALLS, 1000):
        assert all(np.allclose(curvature(X), 6 * X) for _ in range(calls))
        counts.append(sum(type(thing) is ag.Tensor for thing in gc.get_objects()))
    assert counts[1] <= counts[0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gradcheck_of_a_compiled_function(dtype):
    matrix = np.linspace(-1, 1, 6, dtype=dtype).reshape(2, 3)
    assert ag.gradcheck(replayed(np.tanh, matrix.T)[1], matrix.T)
    np.testing.assert_array_equal(matrix.ravel(), np.linspace(-1, 1, 6, dtype=dtype))


@pytest.mark.parametrize("steps", [3, 40])
def test_scan_keeps_gradients(steps):
    step, xs = ag.jit(lambda x, p: x * p, strict=True), np.arange(1.0, steps + 1)
    for _ in range(CALLS):
        assert ag.grad(lambda p: step.scan(xs, shared=(p,)).sum())(2.0) == xs.sum()
        assert_same(ag.grad(lambda xs: step.scan(xs, shared=(2.0,)).sum())(xs), xs * 0 + 2)
    w = ag.tensor(2.0, requires_grad=True)
    ag.jit(lambda x: x * w, strict=True).scan(xs).sum().backward()
    assert w.grad.item() == xs.sum()
