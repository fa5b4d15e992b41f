"""What happens on a Python whose objects or reference counts are not as native code expects."""

import numpy as np
import pytest

import autograd_lite as ag
from autograd_lite.compiler.native import support
from autograd_lite.core import ownership
from tests.compiler.native.targets import assert_native, call_natively


def test_another_build_replays_in_numpy_and_says_so(monkeypatch):
    monkeypatch.setattr(support, "IS_SUPPORTED", False)
    jitted = ag.jit(lambda x: np.exp(x).sum())
    with pytest.warns(ag.JitWarning, match="64-bit CPython"):
        results = [jitted(np.zeros(3)) for _ in range(4)]
    assert results == [3] * 4 and "Native code" not in jitted.explain()


@pytest.mark.parametrize("reliable", [True, False])
def test_state_is_overwritten_only_if_counts_show_that_nobody_holds_it(reliable, monkeypatch):
    monkeypatch.setattr(ownership, "COUNTS_ARE_RELIABLE", reliable)
    total = ag.tensor(np.zeros(99))
    step = ag.jit(lambda: total.assign(total + 1) is None, strict=True)
    for _ in range(4):
        step()
    before = total._array.ctypes.data
    call_natively(step)
    assert (total._array.ctypes.data == before) == reliable
    held = total.detach()
    step()
    assert (held[0].item(), total[0].item()) == (5, 6)
    assert_native(step)
