"""The pass `fuse`, on small programs."""

import numpy as np

import autograd_lite as ag
from autograd_lite.compiler.native.passes.layouts import Layouts
from tests.compiler.native.passes.inputs import X, kernels_of
from tests.compiler.program.programs import recorded


def test_a_layout_is_that_of_numpys_view():
    program = recorded(lambda x: x.T[::-2, 1:], X)
    layout, view = Layouts()[program.outputs[0]], X.T[::-2, 1:]
    assert layout.base is program.inputs[0] and X.flat[layout.offset] == view[0, 0]
    assert [8 * stride for stride in layout.strides] == list(view.strides)


def test_fuse_joins_maps_with_their_reductions_and_reads_views_in_place():
    assert kernels_of(lambda x: np.exp(x.T[1:] * 2).sum(0), X) == [
        "fusion [3, 3]: multiply, exp, add.reduce"
    ]


def test_fuse_does_totals_and_slopes_while_their_input_is_at_hand():
    def function(x):
        value, gradient = ag.value_and_grad(lambda x: np.sum((np.tanh(x) @ x.T) ** 2))(x)
        return gradient, value, np.abs(np.tanh(x)).max()

    assert kernels_of(function, X)[0] == "fusion [3, 4]: tanh, absolute, tanh_slope, maximum.reduce"


def test_fuse_ends_a_kernel_where_a_total_is_needed():
    assert kernels_of(lambda x: np.exp(x) / np.exp(x).sum(), X) == [
        "fusion [3, 4]: exp, add.reduce",
        "fusion [3, 4]: divide",
    ]


def test_work_after_a_reshape_fuses_with_that_before_it():
    assert kernels_of(lambda x: np.maximum((x + x[0]).reshape(2, 6), 0).sum(), X) == [
        "fusion [3, 4]: add, maximum, add.reduce"
    ]
