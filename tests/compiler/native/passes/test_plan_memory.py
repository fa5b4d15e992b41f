"""The pass `plan_memory`, on small programs."""

import numpy as np
import pytest

import autograd_lite as ag
from autograd_lite.compiler.native.passes.allocator import Allocator
from autograd_lite.compiler.native.passes.pipeline import planned
from tests.compiler.native.passes.inputs import WIDE, decomposed


def test_memory_is_used_again():
    def chain(x):
        for _ in range(20):
            x = np.exp(x)[::-1] / 9
        return x

    assert planned(decomposed(chain, (1000,)), {}, (), WIDE, 1).arena_bytes <= 2 * 8000


def _checked(x):
    new = x + 1
    ag.check(new > 0, "negative")
    return new


@pytest.mark.parametrize(
    ("update", "in_place"),
    [(lambda x: x + 1, True), (lambda x: x[::-1] + 1, False), (_checked, False)],
)
def test_state_is_updated_in_place_only_where_that_is_safe(update, in_place):
    plan = planned(decomposed(update, (1000,)), {0: 0}, {0}, WIDE, 1)
    assert (plan.arena_bytes == 0) == in_place
    early = [x for stage in plan.stages[: plan.gate] for k in stage.axes for x in k.writes]
    assert all(access.buffer.argument is None for access in early)


def test_a_total_of_threads_is_joined_after_the_checks_and_so_needs_no_copy():
    def total(x):
        y = np.exp(x)
        ag.check(y > 0, "positive")
        return y.sum(0)

    plan = planned(decomposed(total, (5000, 40)), {}, {0}, WIDE, 2)
    assert plan.threads == 2 and str(plan).endswith("logical_and\nfusion [40]: add")


def test_the_allocator_aligns_places_and_uses_them_again():
    memory = Allocator()
    assert [memory.take(size) for size in (8, 128, 16)] == [0, 64, 192]
    memory.give_back(64, 128)
    assert [memory.take(size) for size in (64, 128, 128)] == [256, 64, 320] and memory.end == 448
