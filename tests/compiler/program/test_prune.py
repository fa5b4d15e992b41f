"""The pass `prune`, on small programs."""

import numpy as np

import autograd_lite as ag
from autograd_lite.compiler.program.prune import prune
from autograd_lite.compiler.program.replay import Replay
from autograd_lite.compiler.program.vocabulary import may_raise
from tests.compiler.program.programs import names, recorded, the_loop

X = np.random.default_rng(0).normal(size=(5, 3))


def test_what_may_raise_stays_although_it_is_unused():
    def function(x, rows):
        np.exp(x), x[rows], x.at[0].set(1)
        return -x

    program = recorded(function, X, np.array([0, 1]))
    assert names(prune(program, may_raise)) == ["gather", "negative"]


def test_a_loop_keeps_the_carries_that_its_used_results_depend_on():
    def function(start, xs, ys):
        def step(carry, rows):
            unused, used, feeding = carry
            return (unused + rows[0], used * feeding, feeding + rows[1]), np.cos(used)

        return ag.scan(step, (start, start + 1, start + 2), (xs, ys))[0][1]

    args = X[0], X, X + 1
    program = recorded(function, *args)
    before, pruned = str(program), prune(program, lambda value: False)
    loop = the_loop(pruned)
    assert (loop.carries, loop.sequences, len(loop.results)) == (2, 1, 2)
    assert "cos" not in names(loop.body) and str(program) == before
    np.testing.assert_array_equal(Replay(pruned)(args)[0], function(*args))
