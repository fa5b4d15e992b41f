"""Gradients, and products of a Jacobian with a vector."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, ParamSpec, TypeVar, cast, overload

import numpy as np

from ..core import tree
from ..core.labels import refuse_totals
from .trace import Trace, is_plain, matching

Function = Callable[..., Any]
Argnums = int | Sequence[int]
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Tree = TypeVar("Tree")


def trace_call(
    function: Function,
    argnums: Argnums,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    has_aux: bool = False,
) -> Trace:
    """Trace a call with respect to one argument, or to a tuple of them."""
    count = len(args)
    if type(argnums) is int and 0 <= argnums < count:
        if count == 1 and not kwargs:
            return Trace(function, args[0], has_aux)
        before, after = args[:argnums], args[argnums + 1 :]
        return Trace(lambda x: function(*before, x, *after, **kwargs), args[argnums], has_aux)
    numbers = np.ravel(argnums).tolist()
    positions = [number % count for number in numbers if -count <= number < count]
    if len(set(positions)) != len(numbers):
        raise TypeError(
            f"argnums={argnums} must name distinct positional arguments, and the call has {count}."
        )
    if np.ndim(argnums) == 0:
        return trace_call(function, positions[0], args, kwargs, has_aux)

    def of_chosen(chosen: Any) -> Any:
        merged = list(args)
        for position, value in zip(positions, chosen, strict=True):
            merged[position] = value
        return function(*merged, **kwargs)

    return Trace(of_chosen, tuple([args[position] for position in positions]), has_aux)


def _gradient(trace: Trace) -> list[Any]:
    if trace.output_structure is not None or trace.outputs[0].size != 1:
        shapes = tree.unflatten(trace.output_structure, [y.shape for y in trace.outputs])
        raise ValueError(
            f"A gradient needs a function that returns one scalar, but this one returned shape "
            f"{shapes}. Sum the result, use ag.jacobian, or pass has_aux=True for extra results."
        )
    output = trace.outputs[0]
    if output.dtype.kind == "c":
        raise TypeError(
            "A gradient needs a real result, not a complex one. Return its .real or abs."
        )
    if output._node is None:
        trace.refuse_cut_result()
    return trace.pull([np.array(1, output.dtype, ndmin=output.ndim)], last=True)


def _aux(trace: Trace) -> Any:
    leaves, structure = tree.flatten(trace.aux)
    return tree.unflatten(structure, trace.deliver(leaves))


# A gradient is `Any`: that of an ndarray is a Tensor if the function also uses parameters.
@overload
def grad(
    function: Callable[Arguments, object], argnums: Argnums = 0, *, has_aux: Literal[True]
) -> Callable[Arguments, tuple[Any, Any]]: ...
@overload
def grad(
    function: Callable[Arguments, object], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[Arguments, Any]: ...
def grad(
    function: Callable[Arguments, object], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[Arguments, Any]:
    """The gradient of a scalar function, shaped and nested like the argument `argnums`.

    A tuple of `argnums` gives a tuple of gradients. With `has_aux`, `function` returns
    `(value, aux)`, and the new function `(gradient, aux)`.

    >>> ag.grad(lambda x: np.sum(x**2))(np.array([1.0, 2.0]))
    array([2., 4.])
    """

    @functools.wraps(function, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        trace = trace_call(function, argnums, args, kwargs, has_aux)
        result = tree.unflatten(trace.input_structure, trace.deliver(_gradient(trace)))
        return (result, _aux(trace)) if has_aux else result

    return gradient


def value_and_grad(
    function: Callable[Arguments, Result], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[Arguments, tuple[Result, Any]]:
    """As `grad`, but returns `(value, gradient)`, or `((value, aux), gradient)` with `has_aux`.

    >>> ag.value_and_grad(lambda x: x**2)(3.0)
    (np.float64(9.0), np.float64(6.0))
    """

    @functools.wraps(function, updated=())
    def value_and_gradient(*args: Any, **kwargs: Any) -> Any:
        trace = trace_call(function, argnums, args, kwargs, has_aux)
        *gradients, value = trace.deliver(_gradient(trace) + trace.outputs)
        result = tree.unflatten(trace.input_structure, gradients)
        return ((value, _aux(trace)) if has_aux else value), result

    return value_and_gradient


def vjp(
    function: Callable[..., Result], *args: object
) -> tuple[Result, Callable[[Result], tuple[Any, ...]]]:
    """`function(*args)`, and a function from a cotangent of it to a tuple of those of `args`.

    >>> value, pull_back = ag.vjp(np.square, np.array([1.0, 2.0]))
    >>> pull_back(np.array([1.0, 10.0]))
    (array([ 2., 40.]),)
    """
    trace = Trace(lambda args: function(*args), args)
    refuse_totals(trace.outputs)

    def pull_back(cotangent: Any) -> Any:
        seeds = matching(cotangent, trace.output_structure, trace.outputs, "The cotangent")
        shares = trace.deliver(trace.pull(seeds), all(map(is_plain, seeds)))
        return tree.unflatten(trace.input_structure, shares)

    return tree.unflatten(trace.output_structure, trace.deliver(list(trace.outputs))), pull_back


def transposed(trace: Trace) -> Trace:
    """A trace whose `pull` takes tangents of the inputs of `trace` to those of its outputs.

    The backward pass is linear in the cotangents, so its own backward pass is the forward mode.
    """
    with np.errstate(all="ignore"):  # any cotangents will do, and what they give is not used
        ones = [np.ones(y.shape, y.dtype) for y in trace.outputs]
        return Trace(trace.pull, ones)


def jvp(
    function: Callable[..., Result], primals: Sequence[object], tangents: Sequence[object]
) -> tuple[Result, Result]:
    """`function(*primals)`, and its derivative along `tangents`, which are shaped like `primals`.

    >>> ag.jvp(np.square, (3.0,), (10.0,))
    (np.float64(9.0), np.float64(60.0))
    """
    if not isinstance(primals, tuple | list):
        raise TypeError("jvp takes a tuple of arguments, as in jvp(f, (x,), (v,)).")
    trace = Trace(lambda args: function(*args), primals)
    refuse_totals(trace.outputs)
    seeds = matching(tangents, trace.input_structure, trace.inputs, "The tangent")
    results = trace.deliver(
        trace.outputs + transposed(trace).pull(seeds, last=True), all(map(is_plain, seeds))
    )
    structure, count = trace.output_structure, len(trace.outputs)
    return tree.unflatten(structure, results[:count]), tree.unflatten(structure, results[count:])


def hvp(function: Function, x: Tree, v: Tree, *args: object) -> Tree:
    """The Hessian of the scalar `function(x, *args)` times `v`, at the cost of a few gradients.

    >>> ag.hvp(lambda x: np.sum(x**3), np.array([1.0, 2.0]), np.array([1.0, 0.0]))
    array([6., 0.])
    """
    # The Hessian is symmetric, so pulling `v` back through the gradient will do.
    trace = trace_call(grad(function), 0, (x, *args), {})
    seeds = matching(v, trace.output_structure, trace.outputs, "The vector v")
    product = trace.deliver(trace.pull(seeds, last=True), all(map(is_plain, seeds)))
    return cast(Tree, tree.unflatten(trace.input_structure, product))
