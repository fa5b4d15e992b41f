"""Random graphs in which values are used more than once."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import autograd_lite as ag

CHECKERS = np.array([[True, False, True], [False, True, False], [True, True, False]])
# Each is smooth, takes two 3 × 3 matrices to a third, and cannot grow much.
STEPS = [
    lambda a, b: (a + b) / 2,
    lambda a, b: np.tanh(a * b),
    lambda a, b: a / (1 + b * b),
    lambda a, b: np.sin(a @ b.T),
    lambda a, b: a - b.mean(0),
    lambda a, b: np.where(CHECKERS, a, np.cos(b)),
    lambda a, b: np.where(CHECKERS[0], np.sin(a[0]), b[:, :1]),
    lambda a, b: a[[2, 0, 2]] * ag.sigmoid(b[::-1]),
    lambda a, b: np.concatenate([a, b], 1)[:, 1:4],
    lambda a, b: np.roll(a, 1, 0) * np.tile(np.cos(b[0]), (3, 1)),
    lambda a, b: ag.softmax(a, 0) * ag.logsumexp(b, 1, keepdims=True),
    lambda a, b: np.cumprod(np.tanh(a), 1) + np.sin(b).var(),
    lambda a, b: ag.astensor(a).at[[0, 0], 1:].set(b[1:, :2]),
    lambda a, b: np.logaddexp(a, b.reshape(9)[::4]),
]
CHOICES = st.tuples(st.integers(0, len(STEPS) - 1), st.integers(0, 9), st.integers(0, 9))


@settings(max_examples=settings().max_examples * 3)
@given(st.lists(CHOICES, min_size=2, max_size=8), st.integers(0, 2**32 - 1))
def test_derivatives_of_random_graphs(plan, seed):
    def function(*inputs):
        values = list(inputs)
        for step, first, second in plan:
            values.append(STEPS[step](values[~(first % len(values))], values[second % len(values)]))
        return values[-1] + values[len(values) // 2]

    ag.gradcheck(function, *np.random.default_rng(seed).uniform(-1, 1, (2, 3, 3)), order=2)
