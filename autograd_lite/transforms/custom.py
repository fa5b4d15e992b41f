"""Operations with derivative rules of the user's own."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core import Primitive, Tensor, UnsupportedError, as_operand, is_grad_enabled
from ..core.conversions import latest_cut
from ..core.ownership import lend, take
from .catching import recovers
from .repeatable import Repeatable

Rule = Callable[..., Any]
Shape = tuple[int, ...]
_ARRAYS = (Tensor, np.ndarray)
_UNCHECKED = contextlib.nullcontext()


def primitive(forward: Callable[..., Any], *rules: Rule | None) -> Callable[..., Any]:
    """A differentiable function from `forward(*inputs)` on plain arrays, and a rule per input.

    `rule(g, result, *inputs)` returns the gradient of its input, given the gradient `g` of the
    result. It need not sum over broadcast axes. None marks an input with no derivative, such as
    labels. Keyword arguments are constants, which `forward` and the rules all receive. Rules
    written in NumPy give higher derivatives too; any other code gives the first.

    >>> log1pexp = ag.primitive(lambda x: np.logaddexp(0, x), lambda g, y, x: g * np.exp(x - y))
    >>> float(ag.grad(log1pexp)(0.0))
    0.5
    """
    name = getattr(forward, "__name__", type(forward).__name__).strip("<>")
    for function in (forward, *[rule for rule in rules if rule is not None]):
        if not callable(function):
            raise TypeError(f"primitive(forward, *rules) takes functions, not {function!r}.")
    as_primitives = {
        i: _as_primitive(name, i, rule) for i, rule in enumerate(rules) if rule is not None
    }

    def pull_back(g: Any, result: Any, inputs: Any, wanted: list[bool], /, **params: Any) -> Any:
        plain, note = type(result) is np.ndarray, params.pop("_note", None)
        operands = lend((g, result, *inputs)) if plain else [g, result, *inputs]
        shares: list[Any] = [None] * len(inputs)
        for position, needed in enumerate(wanted):
            if not needed:
                continue
            if position not in as_primitives:
                raise UnsupportedError(
                    f"{name} has no rule for input {position}, which needs a gradient. Give "
                    "ag.primitive one rule for each input, or .detach() this one."
                )
            rule: Any = rules[position]
            try:
                with _UNCHECKED if note is None else note.around(rule, params):
                    if plain:
                        share = take([rule(*operands, **params)])
                    else:
                        share = _on_tensors(rule, as_primitives[position], operands, params)
            except TypeError as error:
                error.add_note(f"Each rule of {name} is called as rule(g, result, *inputs).")
                raise
            if type(share) is not np.ndarray or share.shape != inputs[position].shape:
                share = _checked(share, name, position, result, inputs, plain)
            shares[position] = share
        return shares

    operation = Repeatable(name, _isolated(forward), pull_back, forward, *rules).__call__

    @functools.wraps(forward, updated=())
    def call(*inputs: Any, **params: Any) -> Any:
        for keyword in params:
            if isinstance(params[keyword], _ARRAYS):
                raise TypeError(
                    f"{name} got an array as {keyword}=, but a primitive's keywords are "
                    "constants. Pass arrays by position."
                )
        result = operation(*inputs, **params)
        if isinstance(result, tuple):
            raise TypeError(f"{name} returned a tuple. Make one ag.primitive for each result.")
        return result

    return call


def _isolated(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, unable to write to its inputs or to change its result later."""

    @functools.wraps(function, updated=())
    def isolated(*inputs: Any, **params: Any) -> Any:
        return take([function(*lend(inputs), **params)])

    return isolated


def _as_primitive(name: str, position: int, rule: Rule) -> Primitive:
    """A rule as one operation, which `jit` and `vmap` can run even if they cannot look inside."""

    def refuse(*_: Any, **__: Any) -> Any:
        raise UnsupportedError(
            f"The rule for input {position} of {name} does not run on Tensors, so it gives no "
            "forward or higher derivative. Write it in NumPy, or with another ag.primitive."
        )

    def run(g: Any, result: Any, *inputs: Any, **params: Any) -> Any:
        share = rule(g, result, *inputs, **params)
        return _checked(share, name, position, result, inputs, plain=False)

    return Repeatable(f"{name}_rule_{position}", _isolated(run), refuse, rule)


@recovers
def _on_tensors(
    rule: Rule, as_primitive: Primitive, operands: list[Any], params: dict[str, Any]
) -> Any:
    if is_grad_enabled() and any(isinstance(x, Tensor) and x.requires_grad for x in operands):
        try:
            own = [x.copy() if isinstance(x, Tensor) else x for x in lend(operands)]
            cut = latest_cut.time
            share = rule(*own, **params)  # which may write to them
            if latest_cut.time == cut:  # or it has taken plain numbers, as with `.item()`
                return share
        except (TypeError, ValueError, AttributeError):
            pass  # It needs plain arrays. That is an error only if its derivative is asked for.
    return as_primitive(*operands, **params)


def _checked(
    share: Any, name: str, position: int, result: Any, inputs: Sequence[Any], plain: bool
) -> Any:
    if share is None:
        raise TypeError(f"The rule for input {position} of {name} returned None, not an array.")
    share = np.asarray(share) if plain else as_operand(share)
    shapes = tuple([getattr(value, "shape", ()) for value in inputs])
    if not _fits(share.shape, position, result.shape, shapes):
        raise ValueError(
            f"The rule for input {position} of {name} returned shape {share.shape}, but that "
            f"input has shape {shapes[position]}. Return the gradient of the input, in its shape."
        )
    return share


@functools.lru_cache(maxsize=256)
def _fits(share: Shape, position: int, result: Shape, inputs: tuple[Shape, ...]) -> bool:
    """Whether `share` is the input's shape, or one that the operation may have broadcast it to.

    Each stretched axis must match an operand's from the right, or the result's from the left.
    """
    own = inputs[position]
    extra = len(share) - len(own)
    if extra < 0 or any(n not in (1, m) for n, m in zip(own, share[extra:], strict=True)):
        return False
    stretched = [axis for axis, m in enumerate(share) if axis < extra or m != own[axis - extra]]
    return all(
        any(
            shape[axis - len(share) :][:1] == (share[axis],) and len(shape) >= len(share) - axis
            for shape in (result, *inputs)
        )
        or result[: axis + 1] == share[: axis + 1]
        for axis in stretched
    )
