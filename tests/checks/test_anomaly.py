import numpy as np
import pytest

import autograd_lite as ag


def test_forward():
    message = r"divide made inf at element \[1\], from the operands 3.0, 0.0.*test_anomaly.*3.0 / x"
    with pytest.raises(FloatingPointError, match=message), ag.detect_anomaly():
        x = ag.tensor([1.0, 0.0])
        np.exp(3.0 / x)
    assert np.isinf(ag.tensor(np.inf) * 2).item()


def test_backward_names_the_forward_line():
    message = r"rule of sqrt .* inf at element \[0\], from the operands 0.0.*root = np.sqrt"
    with pytest.raises(FloatingPointError, match=message), ag.detect_anomaly():
        root = np.sqrt(ag.tensor([0.0, 1.0], requires_grad=True))
        root.sum().backward()


def test_masked_slopes_and_given_infinities_are_no_anomaly():
    x = ag.tensor([0.0, 4.0], requires_grad=True)
    with ag.detect_anomaly():
        np.where(x > 0, np.sqrt(x), -np.inf).max().backward()
    assert x.grad.tolist() == [0, 0.25]
