"""Work that a transform cannot follow: in another thread, or on numbers taken out by a rule."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import autograd_lite as ag

RATES, TIMES = np.array([0.1, 0.5, 2.0]), np.array([1.0, 2.0])
POOL = ThreadPoolExecutor(2)


def in_a_new_pool(rate):
    with ThreadPoolExecutor(2) as pool:
        return sum(pool.map(lambda time: np.exp(-rate * time), TIMES))


def in_a_shared_pool(rate):
    return np.exp(-rate) + POOL.submit(lambda: np.exp(-2 * rate)).result()


def in_a_thread(rate):
    found = []
    thread = threading.Thread(target=lambda: found.append(np.exp(-rate * TIMES)))
    thread.start()
    thread.join()
    return found[0].sum()


@pytest.mark.parametrize(
    "total",
    [
        in_a_new_pool,
        in_a_shared_pool,
        in_a_thread,
        ag.primitive(in_a_new_pool, lambda g, y, x: -g * (np.exp(-x) + 2 * np.exp(-2 * x))),
    ],
)
def test_vmap_gives_each_sample_its_own_result_from_a_thread(total):
    terms = np.exp(-RATES[:, None] * TIMES)
    assert_allclose(ag.vmap(total)(RATES), terms.sum(1))
    assert_allclose(ag.vmap(ag.vmap(total))(np.stack([RATES, 0 * RATES])), [terms.sum(1), [2] * 3])
    assert_allclose(ag.vmap(ag.grad(total))(RATES), -terms @ TIMES)
    assert_allclose(ag.grad(lambda x: ag.vmap(total)(x).sum())(RATES), -terms @ TIMES)


def test_a_rule_that_takes_a_number_out_gives_only_the_first_derivative():
    sine = ag.primitive(np.sin, lambda g, y, x: g * math.cos(x.item()))
    assert_allclose(ag.grad(lambda x: sine(x) ** 2)(0.7), math.sin(1.4))
    with pytest.raises(ag.UnsupportedError, match="no forward or higher derivative"):
        ag.hessian(lambda x: sine(x) ** 2)(0.7)


def test_a_variable_that_only_the_rule_names_must_not_move_on():
    def run(x):
        step = ag.primitive(lambda u: matrix @ u, lambda g, y, u: transposed @ g)
        for time in TIMES:
            matrix = np.array([[1, time], [0, time]])
            transposed = matrix.T
            x = step(x)
        return x.sum()

    with pytest.raises(ValueError, match="reads `transposed`, which has changed"):
        ag.grad(run)(np.ones(2))


@pytest.mark.parametrize("make", [list, pd.Series, lambda values: sparse.csr_array([values])])
def test_nor_must_a_keyword(make):
    scaled = ag.primitive(lambda x, by: x * np.sum(by), lambda g, y, x, by: g * np.sum(by))

    def run(x, given):
        by = make([1.0])
        for time in (2.0, 3.0):
            by[(0, 0) if sparse.issparse(by) else 0] = time
            x = scaled(x, by=given(by))
        return x

    assert ag.grad(run)(1.0, lambda by: by.copy()) == 6
    with pytest.raises(ValueError, match="a keyword's value, which has changed"):
        ag.grad(run)(1.0, lambda by: by)
