import os
import signal

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import autograd_lite as ag
import nn
from autograd_lite.compiler.calling import abandoned
from autograd_lite.compiler.tracing import floating

_UNTIMED = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=20, derandomize=True, **_UNTIMED)
settings.register_profile("thorough", max_examples=int(os.getenv("EXAMPLES", "1000")), **_UNTIMED)
settings.load_profile("quick")
collect_ignore = ["tests/scipy/write_tails.py"]  # a script, which needs mpmath
# A shell starts a background job with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _seeded(doctest_namespace):
    ag.random.seed(0)
    doctest_namespace.update(np=np, ag=ag, nn=nn, __name__="__main__")


@pytest.fixture(autouse=True, scope="module")
def _no_versions_of_earlier_files():
    """Each full collection looks through them, which would count in a test's peak of memory."""
    abandoned._versions.clear()


@pytest.fixture(autouse=True)
def _compiling_as_by_default(request, monkeypatch):
    """Warnings are errors here, which would make each step careful, unlike most users' steps."""
    if "warnings_as_they_are" not in request.keywords:
        monkeypatch.setattr(floating, "warnings_raise", lambda: False)
