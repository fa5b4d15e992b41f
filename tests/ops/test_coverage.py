"""The table has a row for everything that is registered, and the docs list it."""

import functools
import operator
import re
import sys
from pathlib import Path

import numpy as np

import autograd_lite as ag
from autograd_lite.core import Observer, Primitive, observing
from autograd_lite.core.dispatch import IMPLEMENTATIONS
from tests.ops.table import ROWS

PAGE = Path(__file__).parents[2] / "docs" / "numpy.md"


def is_outer(function):
    """Every ufunc of two arguments gets its `outer` from the same line, so one row serves."""
    return (
        isinstance(getattr(function, "__self__", None), np.ufunc) and function.__name__ == "outer"
    )


def is_scipys(function):
    """Those are on a page of their own."""
    return isinstance(function, np.ufunc) and getattr(np, function.__name__, None) is not function


def run_every_row():
    for row in ROWS:
        tensors = [ag.tensor(array, array.dtype.kind == "f") for array in row.arguments()]
        result = row.function(*tensors)
        if getattr(result, "requires_grad", False):
            result.backward(np.ones(result.shape), create_graph=True)


def test_every_function_has_a_row(monkeypatch):
    called = set()

    def watched(function, implementation):
        @functools.wraps(implementation)
        def call(*args, **kwargs):
            called.add(function)
            return implementation(*args, **kwargs)

        return call

    for function, implementation in IMPLEMENTATIONS.items():
        monkeypatch.setitem(IMPLEMENTATIONS, function, watched(function, implementation))
    run_every_row()
    assert [f for f in IMPLEMENTATIONS if f not in called and not is_outer(f)] == []


def test_every_primitive_has_a_row():
    modules = [m for name, m in sys.modules.items() if name.startswith("autograd_lite.ops.")]
    candidates = [value for module in modules for value in vars(module).values()]
    candidates += [getattr(function, "__self__", None) for function in IMPLEMENTATIONS.values()]
    unused = {value for value in candidates if isinstance(value, Primitive)}
    assert len(unused) > 100

    class Watcher(Observer):
        def operation(self, primitive, args, params, result):
            unused.discard(primitive)

    with observing(Watcher()):
        run_every_row()
    assert unused == set()


def test_row_ids_are_distinct():
    ids = [row.id for row in ROWS]
    assert [name for name in ids if ids.count(name) > 1] == []


def test_the_docs_list_what_is_supported():
    section = PAGE.read_text(encoding="utf-8").split("## Supported functions")[1].split("\n## ")[0]
    names = re.findall(r"`([\w.]+)`", "".join(re.findall(r"^\|.*", section, re.MULTILINE)))
    listed = set()
    for name in names:
        function = np
        for part in name.split("."):
            function = getattr(function, part, None)
        assert function is not None or name in ("matvec", "vecmat", "fix"), name  # by version
        listed.add(function)
    registered = {f for f in IMPLEMENTATIONS if not is_outer(f) and not is_scipys(f)}
    assert listed - {None} == registered - {operator.getitem, operator.setitem}
