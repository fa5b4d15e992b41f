"""Each pass from a simplified program to a plan, on small programs."""

import numpy as np
import pytest

import autograd_lite as ag
from autograd_lite.compiler.native.passes.decompose import decompose
from autograd_lite.compiler.native.passes.fuse import fuse
from autograd_lite.compiler.native.passes.kernels import Product
from autograd_lite.compiler.native.passes.layouts import Layouts
from autograd_lite.compiler.native.passes.pipeline import planned
from autograd_lite.compiler.native.passes.schedule import schedule
from autograd_lite.compiler.program.replay import Replay
from autograd_lite.compiler.program.simplify import simplify
from tests.compiler.native.targets import TARGETS, natively
from tests.compiler.program.programs import names, recorded
from tests.compiler.twins import assert_same, replayed

X = np.random.default_rng(0).normal(size=(3, 4))
WIDE = TARGETS["wide"]


def _decomposed(function, *arrays):
    return decompose(simplify(recorded(function, *arrays)))[0]


def _kernels(function, *arrays):
    return list(map(str, fuse(_decomposed(function, *arrays)).kernels))


@pytest.mark.parametrize(
    ("function", "gone", "made"),
    [
        (lambda x: x @ x[0], "matmul", "sum"),
        (lambda x: x.argmax(1), "argmax", "min"),
        (lambda x: x[(x[:, 0] > 0).astype(int)], "check", "require"),
        (lambda x: x.T.ravel(), "check", "copy"),
        (lambda x: x @ x[:, :, None], "sum", "matmul"),
        (lambda x: x[:, None] @ x.T[None], "sum", "matmul"),
        (ag.grad(lambda x: x[np.arange(3), x.argmin(1) - 2].sum()), "scatter_add", "where"),
    ],
)
def test_decompose_keeps_the_values(function, gone, made):
    program, constants = decompose(simplify(recorded(function, X)))
    assert gone not in names(program) and made in names(program)
    np.testing.assert_allclose(Replay(program)([X, *constants])[0], function(X), 1e-14)


def test_decompose_gives_each_output_memory_of_its_own():
    assert names(_decomposed(lambda x: (x, -x, -x), X)) == ["negative", "copy", "copy"]


def test_a_layout_is_that_of_numpys_view():
    program = recorded(lambda x: x.T[::-2, 1:], X)
    layout, view = Layouts()[program.outputs[0]], X.T[::-2, 1:]
    assert layout.base is program.inputs[0] and X.flat[layout.offset] == view[0, 0]
    assert [8 * stride for stride in layout.strides] == list(view.strides)


def test_fuse_joins_maps_with_their_reductions_and_reads_views_in_place():
    assert _kernels(lambda x: np.exp(x.T[1:] * 2).sum(0), X) == [
        "loop [3, 3]: multiply, exp, add.reduce"
    ]


def test_fuse_does_totals_and_slopes_while_their_input_is_at_hand():
    def function(x):
        value, gradient = ag.value_and_grad(lambda x: np.sum((np.tanh(x) @ x.T) ** 2))(x)
        return gradient, value, np.abs(np.tanh(x)).max()

    assert _kernels(function, X)[0] == "loop [3, 4]: tanh, absolute, tanh_slope, maximum.reduce"


def test_fuse_ends_a_kernel_where_a_total_is_needed():
    assert _kernels(lambda x: np.exp(x) / np.exp(x).sum(), X) == [
        "loop [3, 4]: exp, add.reduce",
        "loop [3, 4]: divide",
    ]


def _stages(function, *shapes, threads=2):
    return schedule(fuse(_decomposed(function, *shapes)), {}, WIDE, threads)


def test_schedule_takes_slices_of_rows_through_a_chain_of_kernels():
    (stage,) = _stages(lambda x, w: np.tanh(np.tanh(x @ w) @ w), (4000, 64), (64, 64))
    assert [isinstance(kernel, Product) for kernel in stage.axes] == [True, False, True, False]
    assert stage.threads == 2 and stage.slice < stage.rows / 2


def test_schedule_ends_a_stage_before_a_kernel_that_needs_other_rows():
    stages = _stages(lambda x: np.exp(x)[::-1] + 1, (4000, 64))
    assert [len(stage.axes) for stage in stages] == [1, 1]


def test_schedule_leaves_little_work_to_one_thread():
    assert [stage.threads for stage in _stages(np.exp, (100,), threads=8)] == [1]


def test_memory_is_used_again():
    def chain(x):
        for _ in range(20):
            x = np.exp(x)[::-1] / 9
        return x

    assert planned(_decomposed(chain, (1000,)), {}, (), WIDE, 1).arena_bytes <= 2 * 8000


def _checked(x):
    new = x + 1
    ag.check(new > 0, "negative")
    return new


@pytest.mark.parametrize(
    ("update", "in_place"),
    [(lambda x: x + 1, True), (lambda x: x[::-1] + 1, False), (_checked, False)],
)
def test_state_is_updated_in_place_only_where_that_is_safe(update, in_place):
    plan = planned(_decomposed(update, (1000,)), {0: 0}, {0}, WIDE, 1)
    assert (plan.arena_bytes == 0) == in_place
    early = [x for stage in plan.stages[: plan.gate] for k in stage.axes for x in k.writes]
    assert all(access.buffer.argument is None for access in early)


def _sparse_product(weights, columns, values, rows):
    return ag.tensor(np.zeros((3, 40))).at[rows].add(weights[columns] * values[:, None] + 1)


@pytest.mark.parametrize(
    ("function", "loops"),
    [
        (_sparse_product, 1),
        (lambda w, c, v, r: (_sparse_product(w, c, v, r), w[c].max()), 3),
        (lambda w, c, v, r: _sparse_product(w, c, v, r).at[r].add(np.exp(w[c])), 4),
        (
            lambda w, c, v, r: ag.scan(
                lambda t, _: (t.at[r].add(t[c]), None), ag.tensor(w), length=3
            ),
            2,
        ),
    ],
)
def test_a_scatter_computes_its_rows_unless_they_are_dear_or_needed_or_in_its_table(
    function, loops
):
    random = np.random.default_rng(0)
    args = [random.normal(size=(5, 40)), random.integers(-5, 5, 70), random.normal(size=70)]
    args.append(random.integers(0, 3, 70))
    assert_same(natively(function, *args), function(*args))
    assert replayed(function, *args)[1].explain().count("loop [70, 40]") == loops


def test_work_after_a_reshape_fuses_with_that_before_it():
    assert _kernels(lambda x: np.maximum((x + x[0]).reshape(2, 6), 0).sum(), X) == [
        "loop [3, 4]: add, maximum, add.reduce"
    ]


def test_a_sort_finds_no_order_unless_that_is_needed():
    assert "argsort" not in str(_kernels(lambda x: np.sort(x, 0), X))
    assert "'sort" not in str(_kernels(ag.grad(lambda x: np.sum(np.sort(x) ** 2 * X)), X))
    other_rows = lambda x: x[np.array([[2], [1], [0]]), np.argsort(x)]  # noqa: E731
    assert_same(natively(other_rows, X), other_rows(X))


def test_a_total_of_threads_is_joined_after_the_checks_and_so_needs_no_copy():
    def total(x):
        y = np.exp(x)
        ag.check(y > 0, "positive")
        return y.sum(0)

    plan = planned(_decomposed(total, (5000, 40)), {}, {0}, WIDE, 2)
    assert plan.threads == 2 and str(plan).endswith("logical_and\nloop [40]: add")
