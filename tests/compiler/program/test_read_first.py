"""The pass `read_first`, on small programs."""

import numpy as np

from autograd_lite.compiler.program.read_first import read_first
from autograd_lite.compiler.program.replay import Replay
from autograd_lite.compiler.program.writes import in_place_writes
from autograd_lite.ops.indexing import scatter_set
from tests.compiler.program.programs import names, recorded


def _row_outlives_its_table(x):
    first = scatter_set(x, 1.0, template=(0,))
    second = scatter_set(first, 2.0, template=(1,))
    return second.sum(0) + first[1]


def test_a_row_is_copied_before_the_next_write_which_can_then_be_in_place():
    x = np.random.default_rng(0).normal(size=(40, 30))
    program = recorded(_row_outlives_its_table, x)
    moved = read_first(program)
    assert names(moved)[:4] == ["scatter_set", "subscript", "copy", "scatter_set"]
    assert (len(in_place_writes(program)), len(in_place_writes(moved))) == (0, 1)
    np.testing.assert_array_equal(Replay(moved)([x])[0], Replay(program)([x])[0])


def test_a_small_table_is_left_alone():
    program = recorded(_row_outlives_its_table, (4, 3))
    assert read_first(program) is program
