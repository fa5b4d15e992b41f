"""Whole Jacobians and Hessians, from one batched backward pass."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core import Selected, Tensor, UnsupportedError, tree
from ..ops.families import Batch
from .batching import run_batched
from .gradients import Argnums, Function, trace_call, transposed
from .trace import Trace


def jacobian(function: Function, argnums: Argnums = 0) -> Function:
    """The derivative of each result element by each argument element: shape (*result, *argument).

    It takes the reverse or the forward direction, whichever has fewer elements to start from.
    Nested results give the same nesting, with that of the argument inside each leaf.

    >>> ag.jacobian(lambda x: x * x[0])(np.array([2.0, 3.0]))
    array([[4., 0.],
           [3., 2.]])
    """

    @functools.wraps(function, updated=())
    def derivative(*args: Any, **kwargs: Any) -> Any:
        trace = trace_call(function, argnums, args, kwargs)
        count = len(trace.inputs)
        blocks = trace.deliver(_forward(trace) or _reverse(trace))
        rows = [blocks[i * count : (i + 1) * count] for i in range(len(trace.outputs))]
        return tree.unflatten(
            trace.output_structure, [tree.unflatten(trace.input_structure, row) for row in rows]
        )

    return derivative


def hessian(function: Function, argnums: Argnums = 0) -> Function:
    """The second derivatives, of shape (*result, *argument, *argument).

    >>> ag.hessian(lambda x: x[0] ** 2 * x[1])(np.array([2.0, 3.0]))
    array([[6., 4.],
           [4., 0.]])
    """
    return jacobian(jacobian(function, argnums), argnums)


def _reverse(trace: Trace) -> list[Any]:
    return [
        block.reshape(y.shape + x.shape)
        for position, y in enumerate(trace.outputs)
        for x, block in zip(trace.inputs, _pull_basis(trace, position), strict=True)
    ]


def _forward(trace: Trace) -> list[Any] | None:
    """The blocks by forward mode, unless that costs more or an opaque rule prevents it."""
    if _size(trace.outputs) <= 2 * _size(trace.inputs):  # it takes two passes
        return None
    try:
        linear = transposed(trace)
        columns = [_pull_basis(linear, position) for position in range(len(trace.inputs))]
    except UnsupportedError:
        return None
    return [
        column[position].reshape(x.size, y.size).T.reshape(y.shape + x.shape)
        for position, y in enumerate(trace.outputs)
        for x, column in zip(trace.inputs, columns, strict=True)
    ]


def _size(values: Sequence[Tensor]) -> int:
    return sum(value.size for value in values)


def _pull_basis(trace: Trace, position: int) -> Any:
    """For each input, its cotangents from each element of one output in turn."""
    y = trace.outputs[position]

    def pull(seed: Any) -> Any:
        return trace.pull([seed if i == position else None for i in range(len(trace.outputs))])

    if y.size == 1:
        return pull(np.ones(y.shape, y.dtype))
    # With the mask, an infinite slope at one element leaves the zeros of other rows alone.
    basis = np.eye(y.size, dtype=bool).reshape(y.size, *y.shape)
    return run_batched(
        lambda one: pull(Selected(one.astype(y.dtype), one, True)), [Batch(basis)], y.size
    )
