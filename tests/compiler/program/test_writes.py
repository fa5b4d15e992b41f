"""n writes into a table cost O(n), and never show in an earlier state of the table."""

import re
import tracemalloc

import numpy as np
import pytest

import autograd_lite as ag
from autograd_lite.compiler.native.passes.decompose import decompose
from autograd_lite.compiler.native.passes.fuse import fuse
from autograd_lite.compiler.program.replay import Replay
from autograd_lite.compiler.program.simplify import simplify
from autograd_lite.compiler.program.vocabulary import WRITES
from autograd_lite.compiler.program.writes import in_place_writes
from tests.compiler.native.targets import TARGETS, compiling_for, natively
from tests.compiler.program.programs import recorded
from tests.compiler.twins import assert_same, replayed

TABLE = np.random.default_rng(0).normal(size=(40, 30))


def _filled(table):
    table = table.copy()
    for row in range(1, len(table)):
        table[row] = np.sin(table[row - 1]) * table[row]
    return table


def _added(table):
    for row in range(len(table)):
        table = table.at[[row, row // 2]].add(table[row, 0])
    return table


@pytest.mark.parametrize(
    "function", [_filled, _added, ag.grad(lambda table: np.sum(_filled(table) ** 2))]
)
def test_a_chain_of_writes_touches_the_whole_table_only_a_few_times(function):
    program = simplify(recorded(function, TABLE))
    writes = [value for value in program.operations if value.primitive in WRITES]
    assert len(writes) >= 39 and len(writes) - len(in_place_writes(program)) <= 2
    assert sum(kernel.size for kernel in fuse(decompose(program)[0]).kernels) < 25 * TABLE.size
    expected = function(ag.tensor(TABLE)).numpy()
    np.testing.assert_allclose(Replay(program)([TABLE])[0], expected)
    np.testing.assert_allclose(natively(lambda x: function(ag.tensor(x)), TABLE).numpy(), expected)


_same = ag.Primitive("same", lambda x: x[...])
_LOOKS = {
    "all": lambda t: t,
    "a row": lambda t: t[1],
    "most rows": lambda t: t[1:],
    "transposed": lambda t: t.T,
    "summed": lambda t: t.sum(0),
    "a product": lambda t: t.T @ t,
    "by an opaque view": _same,
}


@pytest.mark.parametrize("look", _LOOKS.values(), ids=_LOOKS)
@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_an_earlier_table_keeps_its_values(look, backend):
    def function(x):
        first = ag.tensor(x).at[0].set(1.0)
        seen = look(first)
        second = first.at[1:].set(np.cos(x[1:]))
        third = second.at[1:].set(second[:-1]).at[:, 2:2].set(9.0)
        return seen * np.sum(third), third

    with compiling_for(TARGETS["host"], 2, eager_to_slice=True):
        assert_same(replayed(function, TABLE, backend=backend)[0], function(TABLE))


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_a_loop_writes_into_its_carry_in_place(backend):
    def function(table):
        def step(carry, _):
            table, row = carry
            table[row] = table[row - 1] + 1
            return (table, row + 1), None

        return ag.scan(step, (table, 1), length=len(table) - 1)[0][0]

    table = np.zeros((400, 500))
    result, jitted = replayed(function, table, backend=backend)
    assert result[:, 0].tolist() == list(range(400)) and not table.any()
    if backend == "native":
        body = re.findall(r"steps.*\n((?:    .*\n)+)", jitted.explain())[-1]
        assert "index" in body and "[400, 500]" not in body
    tracemalloc.start()
    try:
        jitted(table)
        assert tracemalloc.get_traced_memory()[1] < 2.5 * table.nbytes
    finally:
        tracemalloc.stop()
