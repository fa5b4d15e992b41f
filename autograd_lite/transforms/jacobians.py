"""Whole Jacobians and Hessians, from one batched backward pass."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core import Selected, Tensor, UnsupportedError, tree
from ..core.labels import refuse_totals
from ..ops.complex_numbers import from_parts, is_complex
from ..ops.families import Batch
from .batching import run_batched
from .catching import recovers
from .gradients import Argnums, Arguments, trace_call, transposed
from .trace import Trace


def jacobian(
    function: Callable[Arguments, object], argnums: Argnums = 0
) -> Callable[Arguments, Any]:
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
        trace.refuse_cut_result()
        refuse_totals(trace.outputs)
        count = len(trace.inputs)
        blocks = trace.deliver(_try_forward_mode(trace) or _reverse(trace))
        rows = [blocks[i * count : (i + 1) * count] for i in range(len(trace.outputs))]
        return tree.unflatten(
            trace.output_structure, [tree.unflatten(trace.input_structure, row) for row in rows]
        )

    return derivative


def hessian(
    function: Callable[Arguments, object], argnums: Argnums = 0
) -> Callable[Arguments, Any]:
    """The second derivatives, of shape (*result, *argument, *argument).

    >>> ag.hessian(lambda x: x[0] ** 2 * x[1])(np.array([2.0, 3.0]))
    array([[6., 4.],
           [4., 0.]])
    """
    return jacobian(jacobian(function, argnums), argnums)


def _reverse(trace: Trace) -> list[Any]:
    if _any_complex(trace.outputs) and _any_complex(trace.inputs):
        raise TypeError(
            "A complex function of a complex argument has two Jacobians. Return "
            "np.stack([y.real, y.imag]), or pass the real and imaginary parts as the argument."
        )
    return [
        block.reshape(y.shape + x.shape)
        for position, y in enumerate(trace.outputs)
        for x, block in zip(trace.inputs, _pull_basis(trace, position), strict=True)
    ]


@recovers
def _try_forward_mode(trace: Trace) -> list[Any] | None:
    """The blocks by forward mode, unless that costs more or an opaque rule prevents it."""
    # Forward mode takes two passes, and would move a complex input only along the real axis.
    if _size(trace.outputs) <= 2 * _size(trace.inputs) or _any_complex(trace.inputs):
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


def _any_complex(values: Sequence[Tensor]) -> bool:
    return any(map(is_complex, values))


def _size(values: Sequence[Tensor]) -> int:
    return sum(value.size for value in values)


def _pull_basis(trace: Trace, position: int) -> Any:
    """For each input, its cotangents from each element of one output in turn."""
    y = trace.outputs[position]

    def pull(seed: Any) -> Any:
        return trace.pull([seed if i == position else None for i in range(len(trace.outputs))])

    if is_complex(y):  # a pass for each of its parts
        basis = np.eye(y.size, dtype=y.dtype).reshape(y.size, *y.shape)
        real, imaginary = (run_batched(pull, [Batch(x)], y.size) for x in (basis, basis * 1j))
        return list(map(from_parts, real, imaginary))
    if y.size == 1:
        return pull(np.ones(y.shape, y.dtype))
    # With the mask, an infinite slope at one element leaves the zeros of other rows alone.
    basis = np.eye(y.size, dtype=bool).reshape(y.size, *y.shape)
    return run_batched(
        lambda one: pull(Selected(one.astype(y.dtype), one, True)), [Batch(basis)], y.size
    )
