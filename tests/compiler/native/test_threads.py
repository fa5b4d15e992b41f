"""How many threads compiled code takes, and how it gets on with Python's."""

import ctypes
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import autograd_lite as ag
from autograd_lite.compiler.native import machine, threads
from autograd_lite.compiler.native.emit import builder, pacing
from tests.compiler.native.targets import HOST, call_natively, compiling_for

V1 = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "300000 100000\n"}, 3),
        ("0::/", {"cpu.max": "250000 100000\n"}, 2),
        ("0::/", {"cpu.max": "10000 100000\n"}, 1),
        ("0::/", {"cpu.max": "max 100000\n"}, None),
        ("0::/a/b", {"a/cpu.max": "400 100", "a/b/cpu.max": "800 100", "c/cpu.max": "1 1"}, 4),
        ("4:memory:/\n1:cpu,cpuacct:/docker/1f", {**V1, "cpu/cpu.cfs_quota_us": "500000\n"}, 5),
        ("1:cpu:/\n0::/", {**V1, "cpu/cpu.cfs_quota_us": "-1\n"}, None),
        ("3:cpuset:/", {**V1, "cpu/cpu.cfs_quota_us": "500000\n"}, None),
        ("nonsense", {}, None),
        (None, {}, None),
    ],
)
def test_the_quota_of_a_container(tmp_path, groups, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert threads._quota(tmp_path) == (expected or threads.MOST_THREADS)


def test_the_quota_caps_only_the_default(monkeypatch):
    monkeypatch.setattr(threads, "_quota", lambda: 1)
    assert ag.get_num_threads() == 1
    with compiling_for(HOST, threads=3):
        assert ag.get_num_threads() == 3


def network(x, weight):
    return np.tanh(np.tanh(x @ weight) @ weight).sum(axis=0)


def compiled(function, *args):
    jitted = ag.jit(function, strict=True)
    for _ in range(2):
        jitted(*args)
    call_natively(jitted, *args)
    return jitted


def lets_others_run(call, most_calls):
    """With switching turned off, another thread runs only if a call gives up the lock."""
    gate, ran, interval = threading.Lock(), [], sys.getswitchinterval()
    other = threading.Thread(target=lambda: ran.append(gate.acquire()))
    sys.setswitchinterval(1000)
    try:
        with gate:
            other.start()
        return any((call(), ran)[1] for _ in range(most_calls))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_only_a_long_call_that_changes_nothing_gives_up_the_lock():
    x, weight, total = np.ones((400, 400)), np.eye(400), ag.tensor(np.zeros(400))
    reading, short = compiled(network, x, weight), compiled(network, x[:4, :4], x[:4, :4])
    updating = compiled(lambda x: total.assign(total + network(x, x)), x)
    looping = compiled(
        lambda x: ag.scan(lambda y, _: (np.sin(y), None), x, length=10**6)[0], x[0, 0]
    )
    small = np.ones((4, 4))
    assert lets_others_run(lambda: reading(x, weight), 1000)
    assert lets_others_run(lambda: looping(x[0, 0]), 1000)
    assert not lets_others_run(lambda: updating(x), 10)
    assert not lets_others_run(lambda: short(small, small), 1000)


@pytest.fixture
def two_threads():
    ag.set_num_threads(2)
    yield
    ag.set_num_threads(None)


def test_calls_at_the_same_time_share_no_memory(two_threads):
    random = np.random.default_rng(0)
    batches, weight = random.standard_normal((6, 300, 300)), random.standard_normal((300, 300)) / 9
    jitted = compiled(network, batches[0], weight)
    expected = [jitted(x, weight).tobytes() for x in batches]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda x: jitted(x, weight).tobytes(), [*batches] * 10)
        assert list(results) == expected * 10


def test_a_reader_never_sees_half_an_update(two_threads):
    weight, x = ag.tensor(np.zeros((300, 300))), np.ones((300, 300))
    read, update = compiled(lambda x: x @ weight, x), compiled(lambda: weight.assign(weight + 1))
    with ThreadPoolExecutor(1) as pool:
        spreads = pool.submit(lambda: [np.ptp(read(x).numpy()) for _ in range(20)])
        while not spreads.done():
            update()
    assert spreads.result() == [0] * 20


def test_a_check_can_fail_in_a_long_call():
    x, rows = np.ones((400, 400)), np.arange(400)
    jitted = compiled(lambda x, rows: (x @ x)[rows], x, rows)
    with pytest.raises(IndexError):
        jitted(x, rows + 1)
    assert (jitted(x, rows) == 400).all()


def test_a_short_program_keeps_to_the_quicker_way_as_that_changes(monkeypatch):
    """Its one argument holds a clock, and how long a call takes together and alone."""
    monkeypatch.setattr(pacing, "_now", lambda code: words_of(code).load())

    def words_of(code):
        return builder.Pointer(code.parameters[0], builder.INDEX)

    module = builder.Module()
    code = module.function(builder.ADDRESS)
    clock, alone = words_of(code), pacing.is_alone(code)
    clock.store(clock.load() + alone.select((clock + 2).load(), (clock + 1).load()))
    code.ret(alone.astype(builder.INT))
    pacing.emit_paced(module, "run", code.define(), cycles=150_000)
    library = machine.Library(machine.compile_object(str(module), HOST))
    run = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(library.address("run"))

    def share_alone(*times):
        words = np.array([0, *times])
        return np.mean([run(words.ctypes.data) for _ in range(5000)])

    assert share_alone(30_000, 45_000) < 0.02
    assert share_alone(60_000, 45_000) > 0.9
    assert share_alone(30_000, 45_000) < 0.05


@pytest.mark.skipif(not pacing.is_worth_pacing(1, HOST), reason="this processor is not paced")
def test_results_are_the_same_alone_and_together(two_threads):
    x, weight = np.random.default_rng(0).standard_normal((2, 64, 64))
    jitted = compiled(network, x, weight)
    assert "on 2 thread(s)" in jitted.explain()
    assert len({jitted(x, weight).tobytes() for _ in range(300)}) == 1
