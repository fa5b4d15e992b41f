"""Hypothesis strategies and a check, for property tests of your own losses and operations.

>>> from hypothesis import given
>>> from autograd_lite import testing
>>> @given(testing.broadcastable(testing.REAL, testing.POSITIVE))
... def test_loss(arrays):
...     testing.check_gradients(lambda y, rate: np.mean(rate - y * np.log(rate)), *arrays)
>>> test_loss()
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .checks import GradientError, gradcheck

try:
    from hypothesis import reject
    from hypothesis import strategies as st
    from hypothesis.extra import numpy as numpy_strategies
except ImportError as error:
    raise ImportError('This needs Hypothesis: pip install ".[testing]" in a clone.') from error

Domain = tuple[float, float]
REAL: Domain = (-3.0, 3.0)
POSITIVE: Domain = (0.1, 3.0)
PROBABILITY: Domain = (0.05, 0.95)


def shapes(min_dims: int = 0, max_dims: int = 3, max_side: int = 4) -> st.SearchStrategy[Any]:
    """Small shapes, with no empty axis."""
    return numpy_strategies.array_shapes(min_dims=min_dims, max_dims=max_dims, max_side=max_side)


@st.composite
def arrays(draw: st.DrawFn, shape: Any = None, domain: Domain = REAL) -> Any:
    """Float64 arrays of a shape, or of a strategy of shapes, with values spread over `domain`.

    The values come from a drawn seed. Hypothesis's own floats favour zeros and ties, which are
    kinks of many losses.
    """
    shape = shapes() if shape is None else shape
    shape = draw(shape) if isinstance(shape, st.SearchStrategy) else shape
    seed = draw(st.integers(0, 2**32 - 1))
    salt: list[int] = draw(st.shared(st.builds(list), key="autograd_lite.arrays"))
    salt.append(seed)  # equal seeds must not give equal operands
    return np.asarray(np.random.default_rng([seed, len(salt)]).uniform(*domain, shape))


@st.composite
def matching(draw: st.DrawFn, *domains: Domain, shape: Any = None) -> tuple[Any, ...]:
    """One array for each domain, all of one shape, such as a prediction and its target."""
    first = draw(arrays(shape, domains[0]))
    return first, *[draw(arrays(first.shape, domain)) for domain in domains[1:]]


@st.composite
def broadcastable(draw: st.DrawFn, *domains: Domain) -> tuple[Any, ...]:
    """One array for each domain, with shapes that broadcast together."""
    strategy = numpy_strategies.mutually_broadcastable_shapes(
        num_shapes=len(domains), max_dims=3, max_side=4
    )
    pairs = zip(draw(strategy).input_shapes, domains, strict=True)
    return tuple([draw(arrays(shape, domain)) for shape, domain in pairs])


@st.composite
def logits_and_labels(draw: st.DrawFn) -> tuple[Any, Any]:
    """Logits of shape (rows, classes), and integer labels of shape (rows,)."""
    rows, classes = draw(st.integers(1, 5)), draw(st.integers(2, 5))
    labels = numpy_strategies.arrays(np.int64, rows, elements=st.integers(0, classes - 1))
    return draw(arrays((rows, classes))), draw(labels)


def check_gradients(function: Callable[..., Any], *args: Any, order: int = 2) -> None:
    """Check derivatives up to `order`, and that Tensors give the values that plain arrays give.

    Call it inside a Hypothesis test, which draws again if the point is a kink.
    """
    try:
        gradcheck(function, *map(np.asanyarray, args), order=order)
    except GradientError as error:
        if error.kink:
            reject()
        raise
