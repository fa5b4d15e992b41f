"""Compile for other processors than this one, and make sure that native code really runs."""

import contextlib
import sys
from pathlib import Path

import numpy as np
import pytest

import autograd_lite as ag
from autograd_lite.compiler.native import function, machine
from autograd_lite.compiler.native.emit import plans
from autograd_lite.compiler.native.passes import grouping, schedule, stages
from tests.compiler.twins import replayed

HOST = machine.host()
_TESTS = str(Path(__file__).parents[2])


def _without(*prefixes):
    features = {f"-{x[1:]}" if x[1:].startswith(prefixes) else x for x in HOST.features}
    return HOST._replace(cpu="x86-64", features=frozenset(features))


class _Wide(machine.Target):
    """AVX-512's tiles on any processor: LLVM splits vectors that are too long."""

    vector_bytes, registers = 64, 32

    def __hash__(self):
        return 0

    def __eq__(self, other):
        return self is other


TARGETS = {"host": HOST, "wide": _Wide(*HOST)}
if HOST.triple.startswith("x86"):
    TARGETS["no-avx512"] = _without("avx512", "avx10", "evex", "amx")
    TARGETS["no-avx"] = _without(
        "avx", "evex", "amx", "fma", "f16c", "vaes", "vpcl", "xop", "sha5", "sm"
    )


@contextlib.contextmanager
def compiling_for(target, threads=None, eager_to_slice=False):
    """`eager_to_slice` makes small arrays go the way that large ones do."""
    with machine.lock, pytest.MonkeyPatch.context() as patch:
        patch.setattr(machine, "host", lambda: target)
        if eager_to_slice:
            patch.setattr(function, "_translations", type(function._translations)())
            patch.setattr(stages, "_SLICE_BYTES", 200)
            patch.setattr(stages, "_CYCLES_PER_THREAD", 2)
            patch.setattr(stages, "FEWEST_ROWS", 1)
            patch.setattr(grouping, "_LARGEST_GROUP", 5)
            patch.setattr(plans, "_LONGEST_FUNCTION", 9)
            patch.setattr(schedule, "_TRIVIAL_CYCLES", 2)
        ag.set_num_threads(threads)
        try:
            yield
        finally:
            ag.set_num_threads(None)


def assert_native(jitted):
    text = jitted.explain()
    assert "Runs in NumPy: nothing" in text and "Native code:" in text, text


@np.errstate(all="ignore")  # or an infinity would send the call to NumPy, for its warning
def natively(function, *args):
    """The result of `function(*args)` from native code alone, with no failed check on the way."""
    return call_natively(replayed(lambda *args: function(*args), *args)[1], *args)


def call_natively(jitted, *args):
    """When native code fails, jit runs the Python function, whose result would hide that.

    It either records it again, which `explain` tells, or just calls it, which a profile hook sees.
    """
    assert_native(jitted)
    before, earlier, called = jitted.explain(), sys.getprofile(), []
    sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code))
    try:
        result = jitted(*args)
    finally:
        sys.setprofile(earlier)
    assert jitted.explain() == before
    assert not [code for code in called if code.co_filename.startswith(_TESTS)]
    return result
