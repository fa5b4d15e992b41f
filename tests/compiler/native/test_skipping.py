"""Products that skip zeros: when they are chosen, that they do skip, and that nothing shows it."""

import ctypes
import mmap
import sys
from functools import partial, wraps

import llvmlite.binding as llvm
import numpy as np
import pytest

import autograd_lite as ag
from autograd_lite.compiler.native import function, machine
from autograd_lite.compiler.native.emit import products
from autograd_lite.compiler.native.emit.products import skipping, tiling
from autograd_lite.compiler.native.emit.products.shared import shared
from autograd_lite.compiler.native.passes import stages
from tests.compiler.native.targets import TARGETS, compiling_for, natively
from tests.compiler.twins import assert_same, replayed

PRODUCTS = {  # from the rows, depth and columns, the operands' shapes; and the function
    "forward": (lambda m, k, n: [(m, k), (n, k)], lambda a, b: a @ b.T),
    "input's gradient": (lambda m, k, n: [(m, k), (k, n)], lambda a, b: a @ b),
    "weight's gradient": (lambda m, k, n: [(k, m), (k, n)], lambda a, b: a.T @ b),
    "on the right": (lambda m, k, n: [(k, m), (n, k)], lambda a, b: b @ a),
    "strided": (lambda m, k, n: [(m, 2 * k), (k, 3 * n)], lambda a, b: a[::-1, ::2] @ b[:, ::-3]),
    "stacked": (lambda m, k, n: [(2, 1, m, k), (3, k, n)], lambda a, b: a @ b),
}
SIZES = [(2, 3, 2), (7, 64, 129), (33, 65, 17), (19, 601, 150), (5, 127, 530), (70, 1100, 9)]


def operands(name, sizes, dtype, zeros=0.6):
    random = np.random.default_rng(sizes)
    a, b = (random.standard_normal(shape).astype(dtype) for shape in PRODUCTS[name][0](*sizes))
    return a * (random.random(a.shape) >= zeros), b


def without_cache(patch):
    patch.setattr(function, "_translations", type(function._translations)())


def densely(product, *args):
    with pytest.MonkeyPatch.context() as patch:
        without_cache(patch)
        patch.setattr(products, "skippings", lambda *_: [])
        return natively(product, *args)


@pytest.fixture
def always_skipping(monkeypatch):
    """Whatever it costs, and with no dense kernel to fall back on."""

    def chosen(kernel, target, dense):
        return [tiling.Skipping(kernel, target, kernel.zeros[1] > kernel.zeros[0], dense)]

    without_cache(monkeypatch)
    monkeypatch.setattr(products, "skippings", chosen)
    monkeypatch.setattr(products, "likely_cost", lambda a, _: a.address.code.index(-1))


def fenced(array, at_end):
    """A copy that touches a page which cannot be read."""
    if sys.platform == "win32":
        return array
    page, size = mmap.PAGESIZE, array.nbytes + -array.nbytes % mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for fence in (0, page + size):
        address = ctypes.c_void_p(memory.ctypes.data + fence)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    start = page + at_end * (size - array.nbytes)
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("target", TARGETS)
def test_the_same_bits_as_the_dense_product(always_skipping, monkeypatch, target, name):
    arenas = []

    def spoilt_arena(size):
        arenas.append(fenced(np.full(size, 255, np.uint8), at_end=True))
        return arenas[-1]

    monkeypatch.setattr(function, "_arena", spoilt_arena)
    product, turn = PRODUCTS[name][1], list(PRODUCTS).index(name) + list(TARGETS).index(target)
    for number, sizes in list(enumerate(SIZES))[turn % 2 :: 2]:
        dtype = (np.float32, np.float64)[(turn // 2 + number // 2) % 2]
        a, b = operands(name, sizes, dtype)
        with compiling_for(TARGETS[target], threads=1 + number % 3):
            dense = densely(product, a, b)
            for at_end in (False, True):
                result = natively(product, fenced(a, at_end), fenced(b, at_end))
                assert result.tobytes() == dense.tobytes()
        assert_same(result, product(a, b))
    assert all((arena[-stages.THREAD_GAP :] == 255).all() for arena in arenas)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("target", TARGETS)
def test_infinities_and_nans_spread_as_usual(always_skipping, target, dtype):
    a, b = operands("input's gradient", (9, 150, 140), dtype)
    a[3] = 0
    a[1, 70], a[2, 149], b[0, 0], b[64, 130], b[149, 139] = np.nan, np.inf, np.inf, np.nan, -np.inf
    with compiling_for(TARGETS[target]), np.errstate(all="ignore"):
        expected = (a[:, :, None] * b).sum(axis=1)
        assert np.isnan(expected[3]).sum() == 3
        assert_same(natively(np.matmul, a, b), expected)


def test_a_sum_that_underflows_has_one_sign(always_skipping):
    a, b = np.zeros((4, 8), np.float32), np.full((8, 4), 1e-30, np.float32)
    a[:, 0] = -1e-30
    assert natively(np.matmul, a, b).tobytes() == densely(np.matmul, a, b).tobytes()


def test_slices_of_the_depth_add_up(always_skipping):
    a, b = operands("weight's gradient", (6, 3000, 20), np.float64)

    def gradient(a, b):
        return np.maximum(a, 0).T @ np.tanh(b)

    with compiling_for(TARGETS["host"], threads=2, eager_to_slice=True):
        assert "3000 rows in slices" in replayed(gradient, a, b)[1].explain()
        result = natively(gradient, a, b)
        assert result.tobytes() == densely(gradient, a, b).tobytes()
    assert_same(result, gradient(a, b))


@pytest.mark.parametrize("name", list(PRODUCTS)[:3])
@pytest.mark.parametrize("target", TARGETS)
def test_zeros_are_skipped_only_while_there_are_many(monkeypatch, target, name):
    """With the look for NaN taken out, a NaN that meets a zero shows which kernel ran."""
    without_cache(monkeypatch)
    monkeypatch.setattr(skipping, "_bits_to_keep", lambda *_: 0)
    walk = skipping._walk.__wrapped__  # a copy of it, which is compiled afresh
    monkeypatch.setattr(skipping, "_walk", shared(wraps(walk)(partial(walk))))
    (a, b), product = operands(name, (128, 256, 256), np.float32), PRODUCTS[name][1]
    few_zeros, b[0, 0] = np.ones_like(a), np.nan
    few_zeros[0, 0] = 0
    with compiling_for(TARGETS[target], threads=2), np.errstate(all="ignore"):
        result, jitted = replayed(product, a, b)
        assert 0 < np.isnan(result).sum() < 80
        assert np.isnan(jitted(few_zeros, b)).sum() == 128


@pytest.mark.parametrize(
    ("operand", "expected"),
    [
        (lambda x: x, False),
        (np.tanh, False),
        (lambda x: np.maximum(x, 0.1 * x), False),
        (lambda x: np.where(x > 0, x, 0.1 * x), False),
        (lambda x: np.maximum(x, 0) + 1, False),
        (lambda x: np.maximum(x, 0), True),
        (lambda x: np.clip(x, 0, 6).T, True),
        (lambda x: np.where(x > 1, 0, x) / 3, True),
        (lambda x: x * (x > 0), True),
        (lambda x: x * np.tri(len(x)), True),
    ],
)
def test_the_program_tells_where_zeros_are_likely(operand, expected):
    x = np.random.default_rng(0).standard_normal((8, 8))
    text = replayed(lambda x: operand(x) @ x, x)[1].explain()
    assert ("with zeros by" in text) == expected


def test_recorded_values_tell_too():
    x, weight = operands("input's gradient", (20, 8, 8), np.float64)
    data, rows = ag.tensor(x), np.arange(8)

    def in_a_loop(x):
        return ag.scan(lambda total, rows: (total + rows @ weight, None), x[:4], x.reshape(5, 4, 8))

    for product, argument, expected in [
        (lambda x: x @ weight, x, True),
        (lambda x: x @ weight, x + 1, False),
        (lambda x: x @ weight, 0 * x, False),
        (lambda rows: data[rows] @ weight, rows, True),
        (in_a_loop, x, True),
    ]:
        assert ("with zeros by" in replayed(product, argument)[1].explain()) == expected


def test_it_compiles_for_arm(always_skipping, monkeypatch):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    arm = machine.Target("aarch64-unknown-linux-gnu", "generic", frozenset({"+neon"}))
    translate, made = function.translate, []

    def for_both(program, overwrites, state, target, threads, watched):
        foreign = translate(program, overwrites, state, arm, threads, watched)
        made.extend([foreign.code, function.compile_shared(foreign.shared.values(), arm)])
        return translate(program, overwrites, state, target, threads, watched)

    monkeypatch.setattr(function, "translate", for_both)
    for name, dtype in (("forward", np.float32), ("weight's gradient", np.float64)):
        natively(PRODUCTS[name][1], *operands(name, (19, 601, 150), dtype))
    assert [int.from_bytes(code[18:20], "little") for code in made] == [183] * 4
