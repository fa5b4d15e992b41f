"""Whatever a function reads outside itself or does there, a jitted call does the same."""

import cProfile
import ctypes
import datetime
import enum
import functools
import gc
import importlib
import io
import logging
import math
import os
import pdb
import random
import subprocess
import sys
import threading
import time
import types
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.fft
import scipy.sparse
import scipy.stats

import autograd_lite as ag
from tests.compiler.twins import CALLS, assert_same, follows, replayed, uncompiled

X = np.array([1.0, 2.0, 3.0])
TABLE = pd.DataFrame({"a": X})
log = logging.getLogger(__name__)


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Write modules, given by name, and import the last."""
    before = set(sys.modules)
    monkeypatch.syspath_prepend(tmp_path)

    def write(**sources):
        for name, source in sources.items():
            path = tmp_path / f"{name.replace('_DOT_', '/')}.py"
            path.parent.mkdir(exist_ok=True)
            path.write_text(source)
        importlib.invalidate_caches()
        return importlib.import_module(name.replace("_DOT_", "."))

    yield write
    for name in set(sys.modules) - before:
        if str(tmp_path) in repr(sys.modules[name]):
            del sys.modules[name]


@pytest.mark.parametrize(
    "name", ["abc_model", "contextlib2", "numpy_tools", "colorsys", "logging_"]
)
def test_a_module_named_like_a_library(name, load, monkeypatch):
    monkeypatch.delitem(sys.modules, name, raising=False)
    module = load(**{name: "K = 1\ndef f(x): return x * K"})
    follows(module.f, lambda: setattr(module, "K", 2), X)


@pytest.mark.parametrize(
    "body",
    [
        "from .config import K",
        "from . import config; K = config.K",
        "import project.config; K = project.config.K",
        "import project.config as c; K = c.K",
    ],
)
def test_an_import_in_the_body(body, load):
    config = load(project_DOT___init__="", project_DOT_config="K = 1")
    model = load(project_DOT_model=f"def f(x):\n    {body}\n    return x * K")
    model.f(X)
    follows(model.f, lambda: setattr(config, "K", 2), X)


def test_a_first_import_is_set_up(load, capsys):
    model = load(
        late="print('loading'); K = 3", model="def f(x):\n import late\n return x * late.K"
    )
    jitted = ag.jit(model.f, strict=True)
    assert_same([jitted(X) for _ in range(CALLS)], [X * 3] * CALLS)
    assert capsys.readouterr().out == "loading\n"
    sys.modules["late"].K = 4
    assert_same(jitted(X), X * 4)


def _optional(x):
    try:
        from optional_settings import K
    except ImportError:
        K = 1
    return x * K


def test_an_import_that_may_fail(load):
    uncompiled(_optional, "import that fails", lambda: load(optional_settings="K = 2"), X)


@pytest.mark.parametrize(
    "find", [importlib.import_module, __import__, lambda name: sys.modules[name]]
)
@pytest.mark.filterwarnings("ignore::autograd_lite.JitWarning")
def test_a_module_by_a_computed_name(find, load):
    config = load(some_settings="K = 1")
    jitted = ag.jit(lambda x: x * find("some_settings").K)
    for config.K in [1] * CALLS + [2] * CALLS:
        assert_same(jitted(X), X * config.K)


class _Flags:
    """Keeps its values as absl does."""

    def __init__(self):
        self.__dict__["__flags"] = {"k": types.SimpleNamespace(value=1)}

    def __getattr__(self, name):
        return self.__dict__["__flags"][name].value


def test_private_names():
    config, name, flags = type("Config", (), {"_k": 1, "__k": 1})(), "_k", _Flags()
    follows(lambda x: x * getattr(config, "_k"), lambda: setattr(type(config), "_k", 2), X)  # noqa: B009
    follows(lambda x: x * getattr(config, name), lambda: setattr(type(config), "_k", 3), X)
    follows(lambda x: x * getattr(config, "_" + name), lambda: setattr(type(config), "__k", 3), X)
    follows(lambda x: x * flags.k, lambda: setattr(vars(flags)["__flags"]["k"], "value", 2), X)
    text = lambda x: x * int("{0._k}".format(config))  # noqa: E731, UP030, UP032
    follows(text, lambda: setattr(config, "_k", 7), X)


@pytest.mark.parametrize("refill", [False, True])
@pytest.mark.parametrize("others", [[], ["z"]])
def test_a_dict_of_unchanged_size(others, refill):
    config = type("Config", (), {"k": 1})()
    vars(config).update(dict.fromkeys(["note", *others]))

    def change():
        del config.note
        config.k = 2
        if refill:
            vars(config).clear()
            vars(config).update(dict.fromkeys(["k", *others], 2))

    follows(lambda x: x * config.k, change, X)


def test_a_class_or_module_of_unchanged_size(load):
    kind = type("Derived", (type("Base", (), {"k": 1}),), {"note": 0, "z": 0})
    follows(lambda x: x * kind.k, lambda: (delattr(kind, "note"), setattr(kind, "k", 2)), X)
    module = load(model="note = 0\ndef f(x): return abs(x)")
    follows(module.f, lambda: (delattr(module, "note"), setattr(module, "abs", np.exp)), X)


@pytest.mark.parametrize(
    "read",
    [lambda: os.environ["K"], lambda: os.getenv("K"), lambda: os.environ.get("OTHER_K", "1")],
)
def test_the_environment(read, monkeypatch):
    monkeypatch.setenv("K", "1")
    follows(
        lambda x: x * float(read()),
        lambda: [monkeypatch.setenv(k, "2") for k in ("K", "OTHER_K")],
        X,
    )


@pytest.mark.parametrize(
    "clock",
    [
        lambda: time.time(),
        time.time,
        functools.partial(time.time),
        lambda: next(iter(time.time, 0)),
        lambda: datetime.datetime.now().timestamp(),
        lambda: pd.Timestamp.now("UTC").timestamp(),
        lambda: np.datetime64("now", "s").astype(float) + 1,
    ],
)
def test_a_clock(clock):
    deadline = time.time() + 1000
    jitted = ag.jit(lambda x: x * (clock() > deadline))
    with pytest.warns(ag.JitWarning, match="clock|now|datetime64"):
        assert_same([jitted(X) for _ in range(CALLS)], [X * 0] * CALLS)
    assert "0 compiled" in jitted.explain()


@pytest.mark.parametrize(
    "read",
    [
        lambda path: float(path.read_text()),
        lambda path: float(np.loadtxt(str(path))),
        lambda path: float(np.fromfile(str(path), sep=" ")[0]),
        lambda path: pd.read_csv(str(path), header=None).iloc[0, 0],
        lambda path: os.path.getsize(str(path)),
    ],
)
def test_a_file(read, tmp_path):
    path = tmp_path / "k"
    path.write_text("1")
    uncompiled(lambda x: x * read(path), "", lambda: path.write_text("22"), X)


def test_an_open_file(tmp_path):
    (tmp_path / "k").write_text("1\n" * CALLS + "2\n")
    with open(tmp_path / "k") as file, pytest.warns(ag.JitWarning, match="`file`"):
        jitted = ag.jit(lambda x: x * float(next(file)))
        assert [jitted(X)[0] for _ in range(CALLS + 1)] == [1] * CALLS + [2]


@pytest.mark.parametrize(
    "draw", [lambda: scipy.stats.norm.rvs(), random.SystemRandom().random, lambda: os.urandom(1)[0]]
)
def test_a_foreign_generator(draw):
    jitted = ag.jit(lambda x: x * (draw() < 1000))
    with pytest.warns(ag.JitWarning):
        assert_same([jitted(X) for _ in range(CALLS)], [X] * CALLS)
    assert "0 compiled" in jitted.explain()


def test_a_generator_with_a_seed_of_its_own_compiles():
    def noisy(x):
        return x + np.random.default_rng(0).normal(size=3)

    assert_same(replayed(noisy, X)[0], noisy(X))


def test_seeding_from_the_system():
    jitted = ag.jit(lambda: ag.random.seed() or ag.random.uniform().detach())
    with pytest.warns(ag.JitWarning, match="different results"):
        assert len({jitted().item() for _ in range(CALLS)}) == CALLS


@pytest.mark.parametrize("convert", [np.asarray, ag.tensor])
@pytest.mark.parametrize("text", [str, repr, "{:.1f}".format, lambda x: "%s" % x])  # noqa: UP031
def test_text_from_a_tensor(text, convert):
    jitted = ag.jit(lambda x: "nan" in text(x.sum()))
    with pytest.warns(ag.JitWarning, match="Text|float"):
        assert [jitted(convert(X)) for _ in range(CALLS)] == [False] * CALLS
    assert jitted(convert(X * np.nan))


@pytest.mark.parametrize(
    "write",
    [
        lambda loss: print(f"{loss:.3f}"),
        lambda loss: print("6.000"),
        lambda loss: sys.stdout.write("6.000\n"),
        lambda loss: list(map(print, ["6.000"])),
        lambda loss, say=functools.partial(print, "6.000"): say(),  # noqa: B008
    ],
)
def test_printing(write, capsys):
    jitted = ag.jit(lambda x: write(x.sum()) and None)
    with pytest.warns(ag.JitWarning, match="prints|write"):
        for _ in range(CALLS):
            jitted(X)
    assert capsys.readouterr().out == "6.000\n" * CALLS


def test_printing_that_is_switched_off_compiles(capsys):
    options = {"verbose": False}

    def function(x):
        if options["verbose"]:
            print("step", file=sys.stderr)
        return x * 2

    jitted = ag.jit(function)
    assert_same([jitted(X) for _ in range(CALLS)], [X * 2] * CALLS)
    assert "1 compiled" in jitted.explain()
    options["verbose"] = True
    with pytest.warns(ag.JitWarning, match="prints.*line"):
        assert_same([jitted(X) for _ in range(CALLS)], [X * 2] * CALLS)
    assert capsys.readouterr().err == "step\n" * CALLS


@pytest.mark.parametrize("find", [lambda: log, lambda: logging.getLogger(__name__)])
def test_logging_and_its_level(find, caplog):
    def function(x):
        find().info("%s", x.sum())
        return x * 2

    caplog.set_level(logging.WARNING)
    jitted = ag.jit(function)
    assert_same([jitted(X) for _ in range(CALLS)], [X * 2] * CALLS)
    assert "2 recordings, 1 compiled" in jitted.explain()
    caplog.set_level(logging.INFO)
    with pytest.warns(ag.JitWarning, match="log.*line"):
        for k in range(CALLS):
            jitted(X * k)
    assert caplog.messages == [f"{6.0 * k}" for k in range(CALLS)]


def test_a_warning_in_the_body():
    jitted = ag.jit(lambda x: warnings.warn("careful", stacklevel=1) or x * 2)
    with pytest.warns(UserWarning) as caught:
        for _ in range(CALLS):
            jitted(X)
    assert [str(x.message) for x in caught].count("careful") == CALLS


def test_a_lock_is_taken():
    lock = threading.Lock()

    def function(x):
        with lock:
            return x * 2

    with pytest.warns(ag.JitWarning, match="`lock`"):
        assert_same(ag.jit(function)(X), X * 2)


def test_patched_library_functions(monkeypatch):
    tensor, patch = ag.tensor(X), monkeypatch.setattr
    follows(lambda x: np.tanh(x), lambda: patch(np, "tanh", np.sin), X)
    follows(lambda x: np.linalg.norm(x), lambda: patch(np.linalg, "norm", np.sum), X)
    follows(lambda x: x * math.cosh(2), lambda: patch(math, "cosh", math.sinh), X)
    follows(lambda x, library: library.exp2(x), lambda: patch(np, "exp2", np.cos), X, np)
    follows(lambda x: ag.relu(x), lambda: patch(ag, "relu", ag.sigmoid), X)
    follows(lambda x: x.prod(), lambda: patch(ag.Tensor, "prod", ag.Tensor.max), tensor)


def test_a_callback_from_c_with_variables_of_its_own():
    k = 1

    def change():
        nonlocal k
        k = 2

    scale = np.frompyfunc(lambda value: value * k, 1, 1)
    uncompiled(lambda x: x * scale(1), "no telling", change, X)


def test_a_call_at_a_debuggers_prompt(load):
    module = load(model="K = 1\ndef f(x): return x * K")
    jitted, results = ag.jit(module.f, strict=True), []
    commands = io.StringIO("results.append(jitted(X))\n" * 3 + "continue\n")
    debugger = pdb.Pdb(stdin=commands, stdout=io.StringIO(), nosigint=True, readrc=False)
    tracer = sys.gettrace()
    try:
        debugger.run("pass", {"results": results, "jitted": jitted, "X": X})
    finally:
        sys.settrace(tracer)
    assert_same(results, [X] * 3)
    for module.K in [1] * CALLS + [2] * CALLS:
        assert_same(jitted(X), X * module.K)


def _after():
    pass


def test_a_profiler_in_python_or_c_keeps_running():
    seen = []
    sys.setprofile(lambda frame, event, detail: seen.append(frame.f_code))
    try:
        replayed(lambda a: a + 1, X)
        _after()
    finally:
        sys.setprofile(None)
    assert _after.__code__ in seen
    with cProfile.Profile() as profile:
        replayed(lambda a: a + 1, X)
        _after()
    assert any(entry.code is _after.__code__ for entry in profile.getstats())


def test_a_profiler_that_python_cannot_put_back():
    """As pyinstrument and yappi do, this one installs a C function with no callable beside it."""
    events = []
    profile = ctypes.PYFUNCTYPE(
        ctypes.c_int, *[ctypes.c_void_p] * 2, ctypes.c_int, ctypes.c_void_p
    )(lambda argument, frame, event, detail: events.append(event) or 0)
    install = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(
        ("PyEval_SetProfile", ctypes.pythonapi)
    )
    jitted = ag.jit(lambda a: a + 1, backend="numpy", strict=True)
    install(ctypes.cast(profile, ctypes.c_void_p), None)
    try:
        results = [jitted(X) for _ in range(CALLS)]
        events.clear()
        _after()
    finally:
        install(None, None)
    assert_same(results, [X + 1] * CALLS)
    assert events and gc.isenabled()
    assert "1 compiled" in jitted.explain()


def test_rarer_things_to_read():
    class Settings(dict):
        __getattr__ = dict.__getitem__

    settings, kind = Settings(k=1), type("Derived", (type("One", (), {"k": 1}),), {})
    follows(lambda x: x * settings.k, lambda: settings.update(k=2), X)
    two = type("Two", (), {"k": 2})
    follows(lambda x: x * kind.k, lambda: setattr(kind, "__bases__", (two,)), X)
    follows(lambda x: x * getattr(_optional, "k", 1), lambda: setattr(_optional, "k", 2), X)
    member = enum.IntEnum("Mode", "ON").ON
    follows(lambda x: x * getattr(member, "k", 1), lambda: setattr(member, "k", 2), X)
    with np.printoptions():
        digits = lambda x: x * np.get_printoptions()["precision"]  # noqa: E731
        follows(digits, lambda: np.set_printoptions(3), X)


def test_the_interpreters_internals(load):
    module = load(model="K = 1\ndef f(): pass")
    scaled = lambda x, f=module.f: x * f.__globals__["K"]  # noqa: E731
    uncompiled(scaled, "__globals__", lambda: setattr(module, "K", 2), X)


def test_a_switch_that_is_set_to_its_default():
    config = type("Config", (), {"on": True})()
    jitted = ag.jit(lambda x: x * config.on, strict=True)
    jitted(X)
    for config.on in [True] * 20:
        jitted(X)
    assert "2 recordings" in jitted.explain()
    config.on = False
    assert_same(jitted(X), X * 0)


def test_a_new_global(load):
    module = load(model="def f(x): return x * globals().get('K', 1)")
    follows(module.f, lambda: setattr(module, "K", 2), X)


def test_a_sparse_matrix_times_an_array():
    matrix = scipy.sparse.eye(3, format="csr")
    follows(lambda x: matrix @ x + x @ matrix, lambda: matrix.data.fill(2), X)


def test_scipys_compiled_functions_are_pure():
    result, _ = replayed(lambda x: x * scipy.fft.rfft(np.ones(4)).real[0], X)
    assert_same(result, X * 4)


def test_a_cached_property_is_set_up():
    class Settings:
        @functools.cached_property
        def k(self):
            return 2.0

    settings = Settings()
    jitted = ag.jit(lambda x: x * settings.k, strict=True)
    assert_same([jitted(X) for _ in range(CALLS)], [X * 2] * CALLS)
    assert "1 compiled" in jitted.explain()


def test_what_libraries_do_once_in_a_process_is_no_obstacle():
    script = """
import numpy as np, autograd_lite as ag
for function in (ag.grad(np.linalg.det), lambda x: np.std(x, 0, None, None, 1), np.fft.rfft):
    jitted = ag.jit(function, "numpy", strict=True)
    jitted(np.eye(2))
    assert "1 compiled" in jitted.explain(), jitted.explain()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x * next(TABLE.itertuples()).a, "calls `DataFrame.itertuples`, which may act"),
        (lambda x: x * TABLE.describe().a.max(), "calls `DataFrame.describe`, which uses the warn"),
        (lambda x: x * np.loadtxt(["2"]), "calls `loadtxt`, which may act"),
        (lambda x: x * os.path.exists(__file__), "calls `exists`, which may act"),
        (lambda x: x * os.getpid(), "calls `getpid`, which may act"),
    ],
)
def test_a_warning_names_what_the_users_line_calls(function, reason):
    jitted = ag.jit(function)
    with pytest.warns(ag.JitWarning, match=f"because it {reason}"):
        assert_same([jitted(X) for _ in range(CALLS)], [function(X)] * CALLS)
