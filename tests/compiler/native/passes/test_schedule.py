"""The pass `schedule`, on small programs."""

import numpy as np

from autograd_lite.compiler.native.passes.fuse import fuse
from autograd_lite.compiler.native.passes.kernels import Product
from autograd_lite.compiler.native.passes.schedule import schedule
from tests.compiler.native.passes.inputs import WIDE, decomposed


def _stages(function, *shapes, threads=2):
    return schedule(fuse(decomposed(function, *shapes)), {}, WIDE, threads)


def test_schedule_takes_slices_of_rows_through_a_chain_of_kernels():
    (stage,) = _stages(lambda x, w: np.tanh(np.tanh(x @ w) @ w), (4000, 64), (64, 64))
    assert [isinstance(kernel, Product) for kernel in stage.axes] == [True, False, True, False]
    assert stage.threads == 2 and stage.slice < stage.rows / 2


def test_schedule_ends_a_stage_before_a_kernel_that_needs_other_rows():
    stages = _stages(lambda x: np.exp(x)[::-1] + 1, (4000, 64))
    assert [len(stage.axes) for stage in stages] == [1, 1]


def test_schedule_leaves_little_work_to_one_thread():
    assert [stage.threads for stage in _stages(np.exp, (100,), threads=8)] == [1]
