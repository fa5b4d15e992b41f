"""The solver "lbfgs": SciPy's L-BFGS-B, whose limits `tol`, `max_fun` and `max_iter` are."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

import autograd_lite as ag

from ..layers import MLP
from ..objective import Loss, batch_loss
from ..state import Array


def minimise(
    network: MLP,
    loss: Loss,
    data: tuple[Any, ...],
    options: dict[str, Any],
    report: Callable[[float], None],
) -> Any:
    """SciPy's result. `report` gets each iteration's loss, with the network at that point."""
    from scipy.optimize import minimize  # type: ignore[import-untyped, unused-ignore]

    loss, parameters = batch_loss(loss), network.parameters()
    edges = np.cumsum([0, *[parameter.size for parameter in parameters]]).tolist()

    def move_to(point: Any) -> None:
        for parameter, start, stop in zip(parameters, edges, edges[1:], strict=False):
            parameter.assign(point[start:stop].reshape(parameter.shape))
            parameter.grad = None

    def evaluate(point: Any, x: Any, *targets: Any) -> tuple[Any, Any]:
        move_to(point)
        value = loss(network(x), *targets)
        value.backward()
        return value.detach(), np.concatenate([np.ravel(p.grad) for p in parameters])  # type: ignore[arg-type]

    compiled, calls, work = ag.jit(evaluate), itertools.count(1), 3 * edges[-1] * len(data[1])

    def for_scipy(point: Array) -> tuple[float, Array]:
        worth = isinstance(data[0], np.ndarray) and ag.worth_compiling(next(calls), work)
        value, gradient = (compiled if worth else evaluate)(point, *data)
        return value.item(), gradient.numpy().astype(np.float64)

    def callback(intermediate_result: Any) -> None:
        move_to(intermediate_result.x)
        report(float(intermediate_result.fun))

    start = np.concatenate([parameter.numpy().ravel() for parameter in parameters])
    with ag.enable_grad(), np.errstate(all="ignore"):
        result = minimize(
            for_scipy, start, method="L-BFGS-B", jac=True, callback=callback, options=options
        )
    if not np.isfinite(result.fun):
        raise ValueError(f"The loss became {result.fun}. Scale the data.")
    move_to(result.x)
    return result
