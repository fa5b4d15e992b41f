"""The pass `decompose`, on small programs."""

import numpy as np
import pytest

import autograd_lite as ag
from autograd_lite.compiler.native.passes.decompose import decompose
from autograd_lite.compiler.program.replay import Replay
from autograd_lite.compiler.program.simplify import simplify
from tests.compiler.native.passes.inputs import X, decomposed, kernels_of
from tests.compiler.native.targets import natively
from tests.compiler.program.programs import names, recorded
from tests.compiler.twins import assert_same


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
    assert names(decomposed(lambda x: (x, -x, -x), X)) == ["negative", "copy", "copy"]


def test_a_sort_finds_no_order_unless_that_is_needed():
    assert "argsort" not in str(kernels_of(lambda x: np.sort(x, 0), X))
    assert "'sort" not in str(kernels_of(ag.grad(lambda x: np.sum(np.sort(x) ** 2 * X)), X))
    other_rows = lambda x: x[np.array([[2], [1], [0]]), np.argsort(x)]  # noqa: E731
    assert_same(natively(other_rows, X), other_rows(X))
