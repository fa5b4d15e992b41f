import numpy as np
import pytest

import autograd_lite as ag


def test_operations_shapes_and_gradients_are_shown():
    x = ag.tensor([1.0, 2.0], requires_grad=True)
    loss = (x * x).sum()
    loss.backward(retain_graph=True)
    source = ag.draw(loss, {"x": x}).source
    assert r"x\nfloat64 (2,)\n[1, 2]\ngrad [2, 4]" in source
    assert "multiply" in source and source.count("->") == 3


def test_names_stay_text():
    x = ag.tensor(1.0, requires_grad=True)
    assert r'label="<b>\"\\N&amp;lt;\n1"' in ag.draw(x, {r'<b>"\N&lt;': x}).source


def test_a_freed_or_missing_graph_is_explained():
    y = np.exp(ag.tensor(1.0, requires_grad=True))
    y.backward()
    with pytest.raises(RuntimeError, match="retain_graph"):
        ag.draw(y)
    with pytest.raises(ValueError, match="requires grad"):
        ag.draw(ag.tensor(1.0))
