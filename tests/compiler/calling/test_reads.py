"""A value that the function reads becomes a check, and a failed check has written nothing."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autograd_lite as ag
import nn
from tests.compiler.twins import CALLS, assert_same, compiled

X = np.array([1.0, -2.0, 3.0])


def _root(x):
    guess = np.abs(x)
    while np.max(np.abs(guess * guess - np.abs(x))) > 1e-3:
        guess = (guess + np.abs(x) / guess) / 2
    return guess


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize("convert", [np.asarray, ag.tensor])
@pytest.mark.parametrize(
    ("function", "other"),
    [
        (lambda x: 2 * x if x.sum() > 0 else -x, -X),
        (lambda x: max(x[0], x[1]) - min(x[1], 0.5), -X),
        (lambda x: x[x > 0] ** 2, -X),
        (lambda x: x[: int((x > 0).sum())], -X),
        (lambda x: x * [2.0, 3.0, 4.0][np.argmin(x)], -X),
        (ag.grad(lambda x: np.sum(x[x > 0] ** 3) if x[0] > 0 else x.prod()), -X),
        (_root, X * 100),
    ],
)
def test_each_outcome_has_a_version(function, other, convert, backend):
    jitted = ag.jit(function, backend, strict=True)
    for call in range(CALLS):
        for x in (X, other):
            x = convert(x * (1 + call / 1000))
            assert_same(jitted(x), function(x))
    assert compiled(jitted) == 2
    assert "what it read changed" in jitted.explain() and "test_reads.py" in jitted.explain()


def test_a_mask_is_checked_by_its_count():
    jitted = ag.jit(lambda x: x[x > 0], strict=True)
    for shift in range(CALLS):
        x = np.roll(X, shift)
        assert_same(jitted(x), x[x > 0])
    assert compiled(jitted) == 1


def test_reading_the_rate():
    optimizer = nn.optim.SGD([nn.Parameter(1.0)], lr=0.5)
    jitted = ag.jit(lambda x: x * optimizer.lr, strict=True)
    for optimizer.lr in [0.5] * 3 + [0.25] * 3:
        assert_same(jitted(X), X * optimizer.lr)
    assert compiled(jitted) == 2


_STATEMENTS = [
    lambda s, x: s.assign(s + x),
    lambda s, x: s.assign(s * 0.5) if s.sum() > 1 else s.assign(s - x[::-1]),
    lambda s, x: s.assign(s + x[x > 0].sum()),
    lambda s, x: s.assign(s + max(x[0], s[1])),
    lambda s, x: [s.assign(s * 0.9) for _ in range(int((x > 0).sum()))],
]


@given(
    st.lists(st.sampled_from(_STATEMENTS), min_size=1, max_size=3),
    st.lists(st.sampled_from([(1, 1, 1), (1, -1, 1), (-1, 1, 1)]), min_size=6, max_size=8),
)
def test_programs_with_branches_and_updates_follow_numpy(statements, signs):
    state = ag.tensor(np.zeros(3))
    plain = np.zeros(3).view(type("Array", (np.ndarray,), {"assign": lambda s, v: np.copyto(s, v)}))
    jitted = ag.jit(lambda x: run(state, x), "numpy", strict=True)

    def run(target, x):
        for statement in statements:
            statement(target, x)

    for sign in signs:
        x = np.array([0.37, 0.71, 0.13]) * sign
        jitted(x)
        run(plain, x)
        assert_same(state.numpy(), np.array(plain))


def test_reads_that_keep_changing_run_uncompiled():
    jitted, generator = ag.jit(lambda x: x[x > 0].sum()), np.random.default_rng(0)
    with pytest.warns(ag.JitWarning, match="what it read changed.*test_reads.py") as caught:
        for x in generator.normal(size=(300, 10_000)):
            assert_same(jitted(x), x[x > 0].sum())
    assert len(caught) == 1
    assert compiled(jitted) == 0
    assert int(jitted.explain().split(": ")[1].split()[0]) < 20  # recordings
