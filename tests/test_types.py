"""What an editor is told. mypy checks each `assert_type`, and pytest that the types are true."""

from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import autograd_lite as ag


def test_a_gradient_with_aux_is_a_pair() -> None:
    def loss(x: NDArray[np.float64]) -> tuple[float, str]:
        return float(len(x)) * x[0], "aux"

    pair = assert_type(ag.grad(loss, has_aux=True)(np.ones(1)), tuple[Any, Any])
    assert type(pair) is tuple and pair[1] == "aux"


def test_the_gradient_of_an_ndarray_is_not_promised_to_be_one() -> None:
    weights = ag.tensor([2.0], requires_grad=True)

    def loss(x: NDArray[np.float64]) -> ag.Tensor:
        return (weights * x).sum()

    assert type(assert_type(ag.grad(loss)(np.ones(1)), Any)) is ag.Tensor


def test_operators_give_tensors() -> None:
    t, array = ag.tensor([[1.0]]), np.ones((1, 1))
    assert type(assert_type(2 * t @ array + array, ag.Tensor)) is ag.Tensor
