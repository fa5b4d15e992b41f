"""Nothing that a caller passes or does makes compiled code crash, leak or go wrong."""

import gc
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest

import autograd_lite as ag
import nn
from autograd_lite.compiler.native import function, machine
from tests.compiler.twins import CALLS, assert_same, replayed

X = np.linspace(-1, 1, 24).reshape(4, 6)
LARGE = np.random.default_rng(0).normal(size=(300, 200))


def mixed(a, b):
    return np.tanh(a * b).sum(), a + b


@ag.jit(strict=True)
def gram(a):
    return np.tanh(a @ a.T).sum(0)


def _unaligned(x):
    array = np.ndarray(x.shape, x.dtype, np.zeros(x.nbytes + 1, np.uint8), 1)
    array[...] = x
    return array


@pytest.mark.parametrize(
    "odd",
    [
        X[::-1, ::-1],
        np.asfortranarray(X),
        np.repeat(X, 3, 1)[:, ::3],
        np.broadcast_to(X[0], X.shape),
        _unaligned(X),
        X.astype(X.dtype.newbyteorder()),
        pickle.loads(pickle.dumps(X)),
        X.astype(np.float16),
        X.astype(np.longdouble),
        X > 0,
        np.rec.fromarrays([X > 0, X]).f1.view(np.ndarray),
        X[:0],
        X[0, 0, ...],
        X.tolist()[0][0],
    ],
)
def test_odd_arrays(odd):
    _, compiled = replayed(mixed, X, X)
    for _ in range(CALLS):
        assert_same(compiled(odd, odd), mixed(odd, odd))


def test_an_equal_dtype_is_not_copied(monkeypatch):
    _, compiled = replayed(mixed, X, X)
    monkeypatch.delattr(function, "aligned_copy")
    assert_same(compiled(X.astype(X.dtype.newbyteorder("=")), X), mixed(X, X))


def test_a_large_array_in_fortran_order_is_not_copied(monkeypatch):
    w, table = ag.tensor(np.ones(200), requires_grad=True), np.asfortranarray(LARGE)

    def pick(rows, table):
        return np.tanh(table[rows] @ w).sum(), table

    _, compiled = replayed(pick, np.arange(5), table)
    for given in (LARGE * 2, table):
        w.grad, (total, same) = None, compiled(np.arange(5), given)
        total.backward()
        assert same is given
        assert_same(w.grad.numpy(), np.cosh(given[:5] @ np.ones(200)) ** -2 @ given[:5])
    rows, sums = np.arange(20).reshape(10, 2), ag.jit(lambda rows, table: table[rows].sum())
    assert_same(sums.scan(rows, shared=(table,)), LARGE[rows].sum((1, 2)))
    monkeypatch.delattr(function, "aligned_copy")
    assert_same(sums(rows[3], table), LARGE[6:8].sum())


def test_memory_map_argument(tmp_path):
    np.save(tmp_path / "x.npy", X)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    assert_same(replayed(mixed, mapped, X)[0], mixed(X, X))


@pytest.mark.parametrize("bad", [4, -5, 2**62, -(2**63)])
@pytest.mark.parametrize(
    "use",
    [
        lambda x, i: x[i],
        lambda x, i: x.T[:, i],
        lambda x, i: (x[i], x + 1)[1],
        lambda x, i: x.at[i].set(1.0),
        lambda x, i: x.at[i, 0].add(1.0),
    ],
)
def test_index_out_of_range(use, bad):
    x = ag.tensor(X)
    _, compiled = replayed(use, x, np.array([0, -4, 3]))
    with pytest.raises(IndexError):
        compiled(x, np.array([0, bad, 3]))
    assert_same(compiled(x, np.array([1, 1, -1])), use(x, np.array([1, 1, -1])))


def test_offsets_beyond_32_bits(tmp_path):
    huge = np.memmap(tmp_path / "sparse", np.uint8, "w+", shape=(5, 2**30))
    huge[4, -2:] = 7, 9
    picked, _ = replayed(lambda x, i: x[i, -2:] + x[4, -1], huge, np.array([4, 0]))
    assert picked.tolist() == [[16, 18], [9, 9]]


def test_an_update_changes_nothing_that_someone_else_holds():
    w = ag.tensor(np.ones(100), requires_grad=True)
    _, halve = replayed(lambda: w.assign(w / 2))
    for hold in (
        lambda: w.detach(),
        lambda: w.detach()[::2],
        lambda: np.asarray(w.detach(), copy=False),
    ):
        expected, held = w.numpy()[0], hold()
        halve()
        assert (held[0].item(), w[0].item()) == (expected, expected / 2)
    expected, square = 2 * w.numpy(), np.sum(w * w)
    halve()
    square.backward()
    np.testing.assert_array_equal(w.grad.numpy(), expected)


def test_calls_from_several_threads():
    def work(k):
        for _ in range(20):
            a = LARGE[: 299 + k % 2] * (k / 50)
            assert_same(gram(a), gram.__wrapped__(a))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_recording_leaves_another_threads_update_alone():
    w, total, stop, count = ag.tensor(0.0), ag.tensor(0.0), threading.Event(), []

    def count_up():
        while not stop.wait(1e-4):
            count.append(w.assign(w + 1))

    def add():
        total.assign(total + sum(np.sin(w + k) for k in range(100)))

    with ThreadPoolExecutor(1) as pool:
        pool.submit(count_up)
        for _ in range(3):
            ag.jit(add, "numpy", warn=False)()
        stop.set()
    assert w.item() == len(count) > 0


def _gram_of_large(k):
    return [gram(LARGE / k) for _ in range(CALLS)][-1]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_after_fork():
    expected = _gram_of_large(9)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        np.testing.assert_array_equal(
            pool.map_async(_gram_of_large, [9, 9]).get(60), [expected] * 2
        )
    np.testing.assert_array_equal(_gram_of_large(9), expected)


def test_in_joblib_workers():
    _, local = replayed(lambda a: np.exp(a).sum(), X)
    tasks = [
        joblib.delayed(lambda f: [f(X) for _ in range(CALLS)][-1])(f)
        for f in (local, ag.jit(np.tanh))
    ]
    assert_same(joblib.Parallel(2)(tasks), [np.exp(X).sum(), np.tanh(X)])


def test_results_repeat_and_follow_the_number_of_threads():
    try:
        for threads in (1, 2, 5):
            ag.set_num_threads(threads)
            assert_same([gram(LARGE), gram(LARGE)], [gram.__wrapped__(LARGE)] * 2)
            assert len({gram(LARGE).tobytes() for _ in range(30)}) == 1
            assert f"on {threads} thread" in gram.explain()
    finally:
        ag.set_num_threads(None)
    with pytest.raises(ValueError, match="from 1 to"):
        ag.set_num_threads(0)


def test_omp_num_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert ag.get_num_threads() == 1


def test_exception_while_recording():
    total, profile = ag.tensor(0.0), sys.getprofile()

    @ag.jit(strict=True)
    def add(x):
        total.assign(total + 1)
        ag.check(x > 0, "negative")
        total.assign(total + x)

    for x in (-1, 10, -1, 10, 10, -1):
        if x < 0:
            with pytest.raises(ValueError, match="negative"):
                add(np.float64(x))
        else:
            add(np.float64(x))
    assert (total.item(), sys.getprofile()) == (36, profile)
    assert "1 compiled" in add.explain()


@pytest.mark.skipif(os.name == "nt", reason="needs signals")
def test_scan_can_be_interrupted_between_whole_steps():
    a, b = ag.tensor(np.zeros(100_000)), ag.tensor(0.0)

    @ag.jit(strict=True)
    def step(x):
        a.assign(a + x)
        b.assign(b + x)

    step.scan(np.ones(4))
    timer = threading.Timer(0.1, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        step.scan(np.ones(10_000_000))
    assert set(a.tolist()) == {b.item()}
    assert b.item() < 10_000_000


@pytest.fixture
def translations(monkeypatch):
    made, translate = [], function.translate
    monkeypatch.setattr(function, "translate", lambda *args: made.append(1) or translate(*args))
    return made


def test_a_second_model_compiles_nothing(translations):
    for _ in range(2):
        model = nn.MLP([6, 13, 2])
        assert_same(replayed(model, X)[0], model(X))
    assert len(translations) == 1


def test_code_and_arguments_are_freed():
    x = X * 2
    _, compiled = replayed(lambda a: a * 3, x)
    argument = weakref.ref(x)
    del x
    gc.collect()
    assert argument() is None
    loaded = sum(isinstance(thing, machine.Library) for thing in gc.get_objects())
    del compiled
    gc.collect()
    assert sum(isinstance(thing, machine.Library) for thing in gc.get_objects()) == loaded - 1


@pytest.mark.parametrize("arguments", [lambda n: (np.ones(n), 2), lambda n: (np.ones(1), n)])
def test_ten_thousand_signatures(arguments, translations):
    scale = ag.jit(lambda x, k: x * k)
    with pytest.warns(ag.JitWarning, match="keeps having to record again: args"):
        for n in range(1, 10_001):
            x, k = arguments(n)
            assert [scale(x, k)[0] for _ in range(2)] == [k, k]
    assert len(translations) < 40


def test_a_replay_of_the_whole_program_is_visible(monkeypatch):
    def refuse(size):
        raise MemoryError

    monkeypatch.setattr(function, "_arena", refuse)
    compiled = ag.jit(mixed)
    with pytest.warns(ag.JitWarning, match="MemoryError.*replayed in NumPy"):
        assert_same([compiled(X, X) for _ in range(CALLS)], [mixed(X, X)] * CALLS)
    assert compiled.explain().startswith("mixed is replayed in NumPy, because")
    assert "0 compiled" in compiled.explain()
    with pytest.raises(ag.JitError, match="replayed in NumPy"):
        ag.jit(mixed, strict=True)(X, X)


def test_llvm_is_imported_at_the_first_compile():
    script = "import sys, nn, autograd_lite; assert 'llvmlite' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


class _Trainer:
    def __init__(self):
        self.model, self.again = nn.MLP([6, 2]), self.run

    def run(self):
        pass

    @ag.jit(strict=True)
    def loss(self, x):
        return self.model(x).sum()


def test_a_jitted_method_keeps_no_instance_alive():
    for _ in range(3):
        trainer = _Trainer()
        assert_same([trainer.loss(X) for _ in range(CALLS)], [trainer.model(X).sum()] * CALLS)
        held = [weakref.ref(x) for x in (trainer, trainer.model, trainer.model.parameters()[0])]
        del trainer
        gc.collect()  # the first takes the instance, and the second what its version held
        gc.collect()
        assert [reference() for reference in held] == [None] * 3
    assert "0 compiled" in _Trainer.loss.explain()
