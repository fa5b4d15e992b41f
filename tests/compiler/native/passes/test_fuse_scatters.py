"""The pass `fuse_scatters`, on small programs."""

import numpy as np
import pytest

import autograd_lite as ag
from autograd_lite.compiler.native.passes.fuse import fuse
from autograd_lite.compiler.native.passes.fuse_scatters import fuse_scatters
from tests.compiler.native.passes.inputs import decomposed
from tests.compiler.native.targets import natively
from tests.compiler.twins import assert_same, replayed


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
    assert replayed(function, *args)[1].explain().count("fusion [70, 40]") == loops


def test_a_gather_and_a_product_move_into_the_scatter_unless_they_read_state():
    rows = np.arange(70) % 3
    flow = fuse(decomposed(_sparse_product, (5, 40), rows, (70,), rows))

    def long_loops(flow):
        return [str(kernel) for kernel in flow.kernels if kernel.shape == (70, 40)]

    assert len(long_loops(flow)) == 3
    assert long_loops(fuse_scatters(flow, [])) == [
        "fusion [70, 40]: copy, multiply, add, copy, add.reduce, index"
    ]
    assert len(long_loops(fuse_scatters(flow, flow.inputs[:1]))) == 2
