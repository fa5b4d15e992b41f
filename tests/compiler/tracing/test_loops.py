"""`scan` and `while_loop` under jit, against eager code and against loops on plain arrays."""

import functools
import itertools
import os
import re
import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autograd_lite as ag
import nn
from autograd_lite.compiler.tracing.loops import capturing, operation
from tests.compiler.native.targets import TARGETS, assert_native, compiling_for, natively
from tests.compiler.twins import CALLS, assert_same, replayed

W = np.array([0.5, -0.8, 0.3])
XS = np.random.default_rng(0).uniform(-1, 1, (9, 3))


def assert_compiles_whole(function, *args, other=None):
    """Every call agrees with eager code, and the loops stay loops, in native code."""
    jitted = ag.jit(function, strict=True)
    for arguments in [args] * 3 + [other or args] * 2:
        ag.random.seed(1)
        expected, state = function(*arguments), ag.random.get_state()
        ag.random.seed(1)
        assert_same(jitted(*arguments), expected, 1e-9)
        assert ag.random.get_state() == state
    assert_native(jitted)
    assert "loop of" in jitted.explain()
    assert "1 compiled" in jitted.explain()
    return jitted


def _halving(start, factor):
    return lambda x: ag.while_loop(lambda y: y > x, lambda y: y * factor, start, 50)


def _in_each_row(function):
    return lambda x: ag.scan(lambda _, x: (None, function(x) * np.float64(1)), None, x)[1]


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize("first", [0.01, 5.0])
@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (_halving(1.1, np.float32(0.5)), ()),
        (_halving(1, 0.5), ()),
        (_halving(1.1, ag.tensor(np.float64(0.5))), ()),
        (ag.vmap(_halving(1.1, np.float32(0.5))), (4,)),
        (_in_each_row(_halving(1.1, np.float32(0.5))), (4,)),
    ],
)
def test_a_while_loop_that_takes_no_step_returns_its_start(function, shape, first, backend):
    jitted = ag.jit(function, backend, strict=True)
    for limit in [first, 0.02, 5.0, 0.03, 6.0]:
        x = np.full(shape, limit)[()]
        assert_same(jitted(x), function(x), 1e-12)
    assert "2 compiled" in jitted.explain()


def _recurrence(w, xs=XS, reverse=False):
    def step(carry, x):
        h = np.tanh(carry["h"] * w + x * carry["n"])
        return {"h": h, "n": carry["n"] + 1, "sum": carry["sum"] + h @ w}, h[0]

    last, ys = ag.scan(step, {"h": np.zeros(3), "n": 0, "sum": 0}, xs, reverse=reverse)
    return last["sum"] + np.sum(ys * np.arange(len(xs)))


def _roots(w, xs=XS):
    a = np.sum(np.exp(9 * w * xs[0]))

    def improve(x):
        ag.check(x * x > a, "one step too many")
        return (x + a / x) / 2

    return ag.while_loop(lambda x: x * x - a > 1e-3, improve, a + 9, 99)


def _nested(w, xs=XS):
    def outer(h, x):
        inner, _ = ag.scan(lambda c, y: (np.sin(c * w + y * h), None), x, xs[:4])
        return inner * np.cos(_roots(w, x[None])), ag.grad(lambda h: np.sum(np.sin(h * w)))(h)

    return np.sum(ag.scan(outer, xs[0], xs)[1])


def _shift_register(w, xs=XS):
    carry, _ = ag.scan(lambda c, x: ((*c[1:], c[0] * x + w), None), (xs[0],) * 4, xs)
    return np.sum(carry[0] ** 2)


def _table(w, xs=XS):
    def step(carry, x):
        table, row = carry
        table[row] = np.sin(table[row - 1] * w + x)
        return (table, row + 1), None

    return np.sum(ag.scan(step, (ag.astensor(np.ones((99, 3))), 0), xs)[0][0] ** 2)


def _solving(w, xs=XS):
    def step(h, x):
        return np.linalg.solve(np.outer(h, x) + 3 * np.eye(3), x * w), None

    return np.sum(ag.scan(step, w, xs)[0] ** 2)


def _detaching(w, xs=XS):
    def step(carry, x):
        h, fixed, first = carry
        return (np.sin(h * fixed + x * first), fixed, ag.astensor(first).detach()), None

    return np.sum(ag.scan(step, (xs[0], w, w * w), xs)[0][0])


def _noisy(w, xs=XS):
    return np.sum(ag.scan(lambda h, x: (h * w + x * ag.random.normal(size=3), None), w, xs)[0])


_TRANSFORMS = {
    "value": lambda f: f,
    "grad": lambda f: ag.value_and_grad(f, (0, 1)),
    "jvp": lambda f: lambda w, xs: ag.jvp(f, (w, xs), (xs[1], xs)),
    "hessian": ag.hessian,
    "checkpoint": lambda f: ag.grad(ag.checkpoint(f)),
    "vmap of grad": lambda f: lambda w, xs: ag.vmap(ag.grad(f), (0, None))(xs[:4] * w, xs),
    "grad of vmap": lambda f: ag.grad(
        lambda w, xs: np.sum(ag.vmap(f, (None, 0))(w, np.stack([xs, -xs])) ** 2)
    ),
}


@pytest.mark.parametrize(
    ("loop", "transform"),
    [
        *itertools.product([_recurrence, _roots], _TRANSFORMS),
        *itertools.product([_nested, _shift_register, _table, _noisy], ["grad", "vmap of grad"]),
        (_table, "hessian"),
        (_detaching, "grad"),
        (_solving, "checkpoint"),
        (_noisy, "grad of vmap"),
    ],
)
def test_loops_go_through_every_transform(loop, transform):
    assert_compiles_whole(
        _TRANSFORMS[transform](loop), W, XS, other=(W[::-1] * 1.5, XS[::-1].copy())
    )


_MOVES = [
    lambda a, b, w: np.tanh(a * w + b),
    lambda a, b, w: np.sin(a) - 0.5 * b,
    lambda a, b, w: np.where(a > 0, a * w, b),
    lambda a, b, w: np.cos(np.outer(a, w) @ b),
    lambda a, b, w: a[::-1] / (1 + b * b),
    lambda a, b, w: np.sin(np.cumsum(a) * b.mean()),
    lambda a, b, w: np.concatenate([a[1:], b[:1] * w[0]]),
    lambda a, b, w: np.tanh(np.linalg.solve(np.outer(a, a) + np.eye(len(a)), b)),
    lambda a, b, w: w,
    lambda a, b, w: b,
]


def _python_scan(f, carry, xs, reverse):
    ys = []
    for x in xs[::-1] if reverse else xs:
        carry, y = f(carry, x)
        ys.append(y)
    return carry, np.stack(ys[::-1] if reverse else ys)


def _python_while_loop(cond, body, carry, max_steps):
    while cond(carry):
        carry = body(carry)
    return carry


@given(
    moves=st.lists(st.tuples(*[st.integers(0, 99)] * 3), min_size=1, max_size=6),
    picks=st.tuples(*[st.integers(0, 99)] * 4),
    shape=st.tuples(st.integers(3, 7), st.sampled_from([1, 3, 19])),
    reverse=st.booleans(),
    stops=st.booleans(),
    name=st.sampled_from(sorted(TARGETS)),
    eager_to_slice=st.booleans(),
)
def test_random_loops(moves, picks, shape, reverse, stops, name, eager_to_slice):
    def program(w, xs, scan=ag.scan, while_loop=ag.while_loop):
        def step(carry, x):
            pool = [*carry, x]
            for move, a, b in moves:
                pool.append(_MOVES[move % len(_MOVES)](pool[a % len(pool)], pool[b % len(pool)], w))
            first, second, y, _ = (pool[-1 - pick % len(pool)] for pick in picks)
            return (first, second), y

        carry, ys = scan(step, (w, xs[0]), xs, reverse=reverse)
        if stops:
            _, carry = while_loop(
                lambda c: c[0] < 3 + 2 * xs[0, 0],
                lambda c: (c[0] + 1, step(c[1], ys[0])[0]),
                (0, carry),
                9,
            )
        return np.sum(np.sin([*carry, ys[1:], ys][picks[3] % 4]))

    generator = np.random.default_rng(0)
    w, xs, direction = (generator.uniform(-1, 1, s) for s in (shape[1], shape, shape[1]))
    with compiling_for(TARGETS[name], 2, eager_to_slice):
        jitted = replayed(ag.value_and_grad(program, (0, 1)), w, xs)[1]
    assert_native(jitted)
    xs = -xs  # which changes the number of steps
    value, gradients = jitted(w, xs)
    assert_same(gradients, ag.grad(program, (0, 1))(w, xs), 1e-9)
    plain = [
        program(w + h * direction, xs, _python_scan, _python_while_loop) for h in (0, 1e-6, -1e-6)
    ]
    assert value == pytest.approx(plain[0], rel=1e-9, abs=1e-12)
    assert gradients[0] @ direction == pytest.approx(
        (plain[1] - plain[2]) / 2e-6, rel=1e-4, abs=1e-6
    )


def _timed(w, xs):
    def step(carry, x):
        time, late, later, h = carry
        return (time + 0.1, later, h[0], np.sin(h * w * time + x + late)), (time, late)

    return ag.scan(step, (0, 0.0, 0.0, w), xs)


def test_python_numbers_in_the_carry_take_the_dtype_that_they_meet():
    w, xs = W.astype(np.float32), XS.astype(np.float32)
    jitted = replayed(_timed, w, xs)[1]
    (time, late, _, h), (times, lates) = result = jitted(w, xs)
    assert [x.dtype.itemsize for x in (time, late, h, times, lates)] == [8, 4, 4, 8, 4]
    assert_same(result, _timed(w, xs))
    assert "loop of 9 steps" in jitted.explain()


@pytest.mark.parametrize("transform", ["grad", "jvp", "vmap of grad"])
@pytest.mark.parametrize("stops", [False, True])
def test_the_gradient_of_a_matrix_that_each_step_uses_is_summed_afterwards(stops, transform):
    mixing = np.random.default_rng(0).normal(size=(3, 70, 70)) / 20

    def loss(w, xs):
        matrix, start = np.tensordot(w, mixing, 1), np.resize(xs, 70)

        def step(h):
            return np.sin(matrix @ h + start) + np.cos(h @ matrix)

        if not stops:
            return ag.scan(lambda h, _: (step(h), None), start, length=5)[0].sum()
        steps = 19 + 20 * xs[0, 0]  # more than one round, and then none that is whole
        return ag.while_loop(
            lambda c: c[0] < steps, lambda c: (c[0] + 1, step(c[1])), (0, start), 99
        )[1].sum()

    jitted = assert_compiles_whole(_TRANSFORMS[transform](loss), W, XS, other=(W, -XS))
    assert ("up to 16 steps" if stops else "70, 5]") in jitted.explain() or transform != "grad"


def test_a_scan_with_no_carry():
    assert_compiles_whole(
        ag.grad(lambda w, xs: ag.scan(lambda _, x: (None, np.sin(x * w)), None, xs)[1].sum()), W, XS
    )


def test_the_program_does_not_depend_on_the_length():
    def text(length):
        jitted = replayed(ag.grad(_recurrence), W, np.resize(XS, (length, 3)))[1]
        assert_native(jitted)
        return jitted.explain().partition("Native code")[0]  # where a long sum may take threads

    assert text(3000).count("\n") == text(300_000).count("\n")


def test_a_gradient_keeps_only_the_carries():
    def loss(w):
        def step(h, _):
            for _ in range(6):
                h = np.sin(h * w) + 1
            return h, None

        return ag.scan(step, w, length=5000)[0].sum()

    replayed(ag.grad(_recurrence), W, XS)  # so that LLVM is imported
    tracemalloc.start()
    try:
        natively(ag.grad(loss), np.linspace(0, 1, 200))
        assert tracemalloc.get_traced_memory()[1] < 4 * 5000 * 200 * 8
    finally:
        tracemalloc.stop()


def test_what_was_not_selected_contributes_nothing():
    def loss(w, xs):
        def step(h, x):
            return np.sqrt(h * np.abs(x)), np.log(np.outer(x, w) @ h)

        _, ys = ag.scan(step, w * w, xs)
        return np.sum(np.where(xs > 0, ys, 0))

    xs = XS.copy()
    xs[-1] = 0  # where the unused last carry has an infinite slope
    with np.errstate(all="ignore"):
        gradient = assert_compiles_whole(ag.grad(loss, (0, 1)), abs(W), xs)(abs(W), xs)
    assert all(np.isfinite(x).all() for x in gradient)


def test_a_model_trains_through_a_scan_and_keeps_its_statistics():
    def train(decorate):
        ag.random.seed(0)
        cell = nn.Sequential(
            nn.Linear(3, 3, dtype=float), nn.BatchNorm(3, dtype=float), nn.Dropout(0.2)
        )
        optimizer = nn.optim.SGD(cell.parameters(), lr=0.1)

        @decorate
        def step(xs):
            optimizer.zero_grad()
            last, _ = ag.scan(lambda h, x: (np.tanh(cell(h + x)), None), XS[:4], xs)
            np.mean(last**2).backward()
            optimizer.step()

        for _ in range(CALLS):
            step(XS)
        return step, cell.state_dict()

    step, state = train(ag.jit(strict=True))
    assert_same(state, train(lambda f: f)[1], 1e-9)
    assert_native(step)
    assert "loop of 9 steps in reverse" in step.explain()


def test_a_tensor_that_the_body_adds_to_keeps_its_gradient():
    def loss(w, xs):
        total = ag.tensor(np.zeros(3))

        def step(h, x):
            total[...] += h * total + h
            return np.sin(h * w + x), None

        ag.scan(step, xs[0], xs)
        return total.sum()

    assert_compiles_whole(ag.grad(loss), W, XS)


def test_a_body_that_does_more_than_compute_takes_every_step():
    def collecting(w):
        seen = []
        ag.scan(lambda h, x: (seen.append(h) or h * w + x, None), w, XS)
        return np.stack(seen)

    def branching(w):
        return ag.scan(lambda h, x: (h * w if x[0] > 0 else h + x, None), w, XS)[0]

    def looking_up(w):
        return ag.scan(lambda h, row: (h * w + XS[row], None), w, np.arange(9))[0]

    def counting(w):
        numbers = (n // 5 for n in range(9))  # the same in the first steps
        return ag.scan(lambda h, x: (h * w + next(numbers), None), w, XS)[0]

    for function in (collecting, branching, looking_up, counting):
        jitted = ag.jit(function, strict=True)
        for _ in range(CALLS):
            assert_same(jitted(W), function(W))
        assert re.search(r"test_loops.py, line .* step by step, because its body", jitted.explain())


def _has_shape(thing):
    try:
        return thing.shape is not None
    except AttributeError:
        return False


@pytest.mark.parametrize("start", [0, 0.5, np.float64(0.5)])
@pytest.mark.parametrize(
    "asks",
    [
        lambda k: hasattr(k, "shape"),
        lambda k: isinstance(k, ag.Tensor),
        lambda k: getattr(k, "size", 0),
        lambda k: getattr(k, "__len__", None) is None,
        lambda k: np.result_type(k, np.float32).itemsize,
        _has_shape,
    ],
)
def test_a_carried_number_answers_type_tests_as_itself(asks, start):
    def late(xs):  # the first steps do not show the answer
        return ag.scan(lambda k, x: (k + 1, x * np.maximum(k - 3, 0) * asks(k)), start, xs)[1]

    assert_compiles_whole(late, XS)


def test_a_body_that_tells_a_stand_in_from_the_carry_takes_every_step():
    def unseen(xs, has=hasattr):
        return ag.scan(lambda k, x: (k + 1, x * has(k, "__len__")), 0, xs)[1]

    def retyped(xs):
        return ag.scan(lambda c, x: (c + x, x * hasattr(c, "shape")), 0.0, xs)[1]

    for function in (unseen, retyped):
        jitted = ag.jit(function, strict=True)
        for xs in [np.arange(5.0), XS[:5, 0]] * 2:
            assert_same(jitted(xs), function(xs))


@pytest.mark.parametrize("use", [lambda k: k > 2.0**53, lambda k: k / 3 - 3002399751580330])
def test_a_carried_int_is_not_rounded_before_it_is_compared_or_divided(use):
    def function(xs):
        return ag.scan(lambda k, x: (k + 1, x * use(k)), 2**53 - 3, xs)[1]

    assert_same(replayed(function, XS)[0], function(XS))


def _walk(p, c):
    return ag.while_loop(lambda v: v < 1, lambda v: v + p * ag.random.uniform() + 0.1, c * 0.3, 99)


def _noise(p, c):
    return ag.scan(lambda v, _: (v * ag.random.uniform() + p, None), c, length=3)[0]


@pytest.mark.parametrize("inner", [lambda p, c: p * c, _walk, _noise])
@pytest.mark.parametrize("stops", [False, True])
def test_backward_repeats_the_draws_of_each_sample(inner, stops):
    def function(p):
        def step(c):
            return c + inner(p, c) * ag.random.uniform() + 0.3

        if stops:
            return ag.while_loop(lambda c: c < 3, step, p, 99)
        return ag.scan(lambda c, _: (step(c), None), p, length=4)[0]

    slopes, ps = ag.vmap(ag.grad(function)), np.array([0.1, 0.5, 0.9])
    if not (stops and inner is _walk):
        assert_compiles_whole(slopes, ps, other=(ps[::-1].copy(),))
        return
    ag.random.seed(1)
    expected = slopes(ps)
    ag.random.seed(1)
    assert_same(ag.jit(slopes)(ps), expected, 1e-9)


@pytest.mark.parametrize("transform", [ag.grad, lambda f: ag.vmap(ag.grad(f), (0, None))])
def test_a_scan_stays_whole_if_its_inner_loop_takes_no_step_at_first(transform):
    def solving(p, xs):
        def step(z, x):
            def error(z):
                return z + np.sum(p**2) * z**3 - x

            def improve(z):
                return z - error(z) / (1 + 3 * np.sum(p**2) * z * z)

            return (ag.while_loop(lambda z: abs(error(z)) > 1e-12, improve, z, 50),) * 2

        return ag.scan(step, 0.0, xs)[1].sum()

    xs = np.maximum(np.linspace(-1, 2, 11), 0)
    jitted = assert_compiles_whole(transform(solving), W, xs, other=(W, xs[::-1].copy()))
    assert "loop of 11 steps" in jitted.explain()
    assert "step by step" not in jitted.explain()


def test_second_derivatives_through_inner_loops_that_take_no_step():
    def triangle(p):
        def up_to(end, term, total):
            def step(carry):
                return carry[0] + 1, term(*carry)

            return ag.while_loop(lambda carry: carry[0] < end, step, (0, total), 50)[1]

        def row(i, _):
            return i + 1, up_to(i, lambda j, a: up_to(j, lambda k, b: b * p + 0.5**k, a), 0.0)

        return ag.scan(row, 0, length=6)[1].sum()

    curvature, p = ag.grad(ag.grad(triangle)), np.float64(0.5)
    result, jitted = replayed(curvature, p, backend="numpy")
    assert_same(result, curvature(p))
    assert "step by step" not in jitted.explain()


def test_errors_inside_a_compiled_loop_are_those_of_eager_code(monkeypatch):
    monkeypatch.setattr(operation, "LONGEST_REPLAYED", 0)
    calls = ag.tensor(np.zeros(1))

    @ag.jit
    def halve(x, limit):
        def step(x):
            calls.assign(calls + 1)
            ag.check(x != limit, "met {}", x)
            return x / 2

        return ag.while_loop(lambda x: x > 1, step, x, max_steps=8)

    for _ in range(2):  # while recording, and then when compiled
        before = calls.item()
        with pytest.raises(ValueError, match=r"met 4\.0"):
            halve(np.float64(64), np.float64(4))
        with pytest.raises(ValueError, match="max_steps=8"):
            halve(np.float64(999), np.float64(0))
        assert calls.item() == before
        assert [halve(np.float64(x), np.float64(0)) for x in (8, 256, 0.5, 12)] == [1, 1, 0.5, 0.75]
        assert calls.item() == before + 15


@pytest.mark.skipif(os.name == "nt", reason="needs SIGINT from another process")
def test_ctrl_c_stops_a_loop_that_would_never_end():
    total = ag.tensor(np.zeros(1))

    @ag.jit(strict=True)
    def count_to(limit):
        total.assign(total + ag.while_loop(lambda n: n != limit, lambda n: n + 1, 0.0, 10**30))

    for _ in range(3):
        count_to(np.float64(5))
    interrupt = f"import os, time; time.sleep(0.2); os.kill({os.getpid()}, {signal.SIGINT:d})"
    with subprocess.Popen([sys.executable, "-c", interrupt]), pytest.raises(KeyboardInterrupt):
        count_to(np.float64(-1))
    assert total.item() == 15


def test_a_while_loop_sets_aside_memory_as_it_needs_it(monkeypatch):
    monkeypatch.setattr(capturing, "_HISTORY_BYTES", 0)
    gradient = ag.grad(lambda x: ag.while_loop(lambda y: y > 1, lambda y: y / 2, x, 10**15))
    jitted = ag.jit(gradient)
    for steps in (5, 5, 5, 9, 70, 70, 70, 5):
        assert jitted(np.float64(2.0**steps)) == 2.0**-steps


def test_a_body_that_needs_numpy_runs_between_native_stretches():
    cube = ag.primitive(lambda x: np.asarray(x.tolist()) ** 3, lambda g, y, x: 3 * g * x * x)
    gradient = ag.grad(
        lambda w: ag.scan(lambda h, x: (np.sin(cube(np.tanh(h * w + x))), None), w, XS)[0].sum()
    )
    for backend in ("native", "numpy"):
        result, jitted = replayed(gradient, W, backend=backend)
        assert_same(result, gradient(W))
        assert "loop of 9 steps" in jitted.explain()


def _set_row(table, row, new):
    table[row] = new
    return table


def _add_to_rows(table, row, new):
    table[row] += new
    table[row - 1] *= 0.5
    return table


def _set_twice(table, row, new):
    table[np.stack([row, row // 2])] = np.stack([new, table[row - 2]])
    table[row, 0] = table[row, 1] ** 2
    return table


def _add_at(table, row, new):
    np.add.at(table, np.stack([row, row // 2]), new)
    return table


def _filled(write, w, xs, scan=ag.scan):
    def step(carry, x):
        table, row, fixed = carry
        table = write(table, row, np.tanh(table[row - 1] * w + x * fixed[row]))
        return (table, row + 1, fixed), np.sin(table[row] * table[row - 2])

    (table, _, _), ys = scan(step, (np.zeros(xs.shape), 0, xs * w), xs, reverse=False)
    return np.sum(table[-1] ** 2) + ys.sum()


@pytest.mark.parametrize("write", [_set_row, _add_to_rows, _set_twice, _add_at])
def test_a_carried_table_has_the_derivatives_of_the_python_loop(write):
    xs, loss = np.resize(XS, (90, 3)), functools.partial(_filled, write)
    both = ag.jit(lambda w, xs: (*ag.value_and_grad(loss)(w, xs), ag.hvp(loss, w, XS[0], xs)))
    value, gradient, product = [both(W, xs) for _ in range(3)][-1]
    assert_native(both)
    below, at, above = (loss(W + h * XS[0], xs, _python_scan) for h in (-1e-4, 0, 1e-4))
    assert value == pytest.approx(at)
    assert gradient @ XS[0] == pytest.approx((above - below) / 2e-4, rel=1e-5)
    assert product @ XS[0] == pytest.approx((above - 2 * at + below) / 1e-8, rel=1e-4)
    steps = re.findall(r"^  loop of .*\n(?:    .*\n)+", both.explain(), re.MULTILINE)
    assert steps and not any("[90, 3]" in step for step in steps)


def test_nested_loops_that_fill_one_table_do_not_stack_it():
    def warping(w, xs, scan=ag.scan):
        series, places = np.sin(np.resize(xs, 40) * w[0]), np.arange(1, 40)

        def fill_row(table, i):
            def fill(table, j):
                before = np.logaddexp(table[i - 1, j], table[i, j - 1])
                table[i, j] = (series[i] - series[j] * w[1]) ** 2 + w[2] * before
                return table, before

            return scan(fill, table, places, reverse=False)

        return scan(fill_row, np.zeros((40, 40)), places, reverse=False)[0][-1, -1]

    jitted = assert_compiles_whole(ag.grad(warping), W, XS)
    below, above = (warping(W + h * XS[0], XS, _python_scan) for h in (-1e-6, 1e-6))
    assert jitted(W, XS) @ XS[0] == pytest.approx((above - below) / 2e-6)
    assert "[39, 40, 40]" not in jitted.explain()


@pytest.mark.parametrize("write", [_add_to_rows, _set_twice, _add_at])
def test_samples_that_finish_apart_fill_their_tables_in_place(write):
    def loss(w, xs, while_loop=ag.while_loop):
        def step(carry):
            table, row = carry
            return write(table, row, np.log(w[0]) * np.cos(table[row - 1] * w + xs[0])), row + 1

        table = np.ones((90, 3)) * w
        return np.sum(while_loop(lambda c: c[1] < 9 * w[0], step, (table, 0), 99)[0] ** 2)

    samples = np.stack([W, -W, W[::-1]])  # the second takes no step, and has no logarithm
    mapped = ag.jit(ag.vmap(ag.value_and_grad(loss), (0, None)), strict=True)
    values, gradients = [mapped(samples, XS) for _ in range(3)][-1]
    for w, value, gradient in zip(samples, values, gradients, strict=True):
        below, at, above = (loss(w + h * XS[0], XS, _python_while_loop) for h in (-1e-6, 0, 1e-6))
        assert (value, gradient @ XS[0]) == pytest.approx((at, (above - below) / 2e-6))
    steps = re.findall(r"^  loop of .*\n(?:    .*\n)+", mapped.explain(), re.MULTILINE)
    assert steps and not any("90, 3]" in step for step in steps)


def test_a_loop_on_complex_numbers_is_native():
    def loss(w, xs):
        def step(z, x):
            return z * np.exp(1j * w) + x, z * x[0]

        last, zs = ag.scan(step, w + 1j, xs * (1 + 2j))
        return np.sum(last.real * last.imag) + np.sum(zs.imag**2)

    assert_compiles_whole(ag.value_and_grad(loss), W, XS)


def test_a_plain_table_in_the_carry_takes_rows_under_jit():
    assert_compiles_whole(functools.partial(_filled, _set_row), W, XS)


def test_the_gradient_of_a_table_filled_row_by_row_takes_linear_memory():
    replayed(ag.grad(_recurrence), W, XS)  # so that LLVM is imported
    w, xs = np.linspace(0, 1, 50), np.ones((1500, 50))
    tracemalloc.start()
    try:
        jitted = replayed(ag.grad(functools.partial(_filled, _set_row)), w, xs)[1]
        assert tracemalloc.get_traced_memory()[1] < 100 * xs.nbytes
    finally:
        tracemalloc.stop()
    assert "loop of 1500 steps in reverse" in jitted.explain()
