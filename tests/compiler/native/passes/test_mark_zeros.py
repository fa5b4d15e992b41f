"""The pass `mark_zeros`, on small programs."""

import numpy as np
import pytest

import autograd_lite as ag
from autograd_lite.compiler.native.passes.mark_zeros import mark_zeros
from autograd_lite.compiler.program.nested import programs_in
from tests.compiler.native.passes.inputs import decomposed


def _zeros(program):
    inner = [x for value in program.operations for p in programs_in(value) for x in _zeros(p)]
    return [
        value.params.get("zeros") for value in program.operations if value.name == "matmul"
    ] + inner


def _in_a_loop(a, b):
    return ag.scan(lambda total, _: (total @ b, None), a, length=3)[0]


@pytest.mark.parametrize(
    ("function", "recorded_b", "expected"),
    [
        (np.matmul, np.ones((8, 8)), (0, 0)),
        (np.matmul, np.full((8, 8), 0x7FF0_0000_0000_0001).view(float), (0, 0)),  # signalling NaN
        (np.matmul, None, (0, 0)),
        (np.matmul, np.zeros((8, 8)), (0, 0)),
        (np.matmul, np.tri(8), (0, 0.5)),
        (lambda a, b: np.maximum(a, 0) @ -b, np.eye(8) * (np.arange(8) < 4), (0.5, 0.95)),
        (_in_a_loop, np.tri(8), (0, 0.5)),
    ],
)
def test_products_are_marked_in_a_new_program(function, recorded_b, expected):
    program = decomposed(function, (8, 8), (8, 8))
    assert _zeros(mark_zeros(program, [np.ones((8, 8)), recorded_b])) == [expected]
    assert _zeros(program) == [None]
