import json
from pathlib import Path

import numpy as np
import pytest

import autograd_lite as ag


@pytest.fixture(params=["eager", "jit"])
def mode(request):
    """A decorator that leaves a function as it is, or insists on compiling it."""
    return (lambda f: f) if request.param == "eager" else (lambda f: ag.jit(f, strict=True))


@pytest.fixture(scope="session")
def fixtures():
    return Path(__file__).parent / "fixtures"


@pytest.fixture(scope="session")
def pytorch(fixtures):
    """Inputs, and what PyTorch computed for them."""
    return json.loads((fixtures / "pytorch.json").read_text())


@pytest.fixture(scope="session")
def assert_same_state():
    def compare(first, second):
        first, second = (x if isinstance(x, dict) else x.state_dict() for x in (first, second))
        assert list(first) == list(second)
        for name in first:
            np.testing.assert_array_equal(first[name], second[name], name, strict=True)

    return compare
