"""`scan` and `while_loop`: loops that `jit` compiles whole, however many steps they take."""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from ..core import Tensor, as_operand, astensor, no_grad, observing, to_plain, tree
from ..ops.values import across_samples, check
from .effects import reaches_tensor
from .stepping import (
    PYTHON_NUMBERS,
    Arrays,
    Step,
    Stepped,
    Stepper,
    UndoLog,
    batchers,
    copied,
    is_weak,
    typed,
)
from .trace import is_mutable, is_plain

Carry = TypeVar("Carry")


def scan(
    f: Callable[[Carry, Any], tuple[Carry, Any]],
    carry: Carry,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Carry, Any]:
    """Run `carry, y = f(carry, x)` for each row `x` of `xs`. Returns the last carry and the `y`s.

    `carry`, `xs` and `y` may be nested. Each array in `xs` has shape (n, ...), and each `y` is
    stacked to (n, ...). With no `xs`, `x` is None and n is `length`. `reverse` takes the rows from
    last to first, and `y` number i still belongs to row i. The carry keeps its shapes and dtypes.

    >>> ag.scan(lambda total, x: (total + x, total * x), 0.0, np.array([1.0, 2.0, 3.0]))
    (np.float64(6.0), array([0., 2., 9.]))
    """
    carry_form, y_form = _Form("scan", "carry"), _Form("scan", "y")
    sequences, x_form, length = _sequences(xs, length)

    def step(values: Arrays, rows: Arrays) -> Stepped:
        pair = f(carry_form.nested(values), x_form.nested(list(map(copied, rows))))
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(
                f"The function given to scan must return (carry, y), not {_described(pair)}. "
                "Return (carry, None) if there is nothing to collect."
            )
        return carry_form.flat(pair[0], given=values), y_form.flat(pair[1])

    start = _writable(carry_form.start(carry), f, *sequences)
    with _undone_on_error() as log:
        observed = log.observing_first(step)
        if length:
            stepper = Stepper(observed, start, sequences, length, bool(reverse), function=f)
            values, stacks = stepper.run()
        else:
            values, stacks = start, _empty_stacks(observed, start, sequences)
            log.before.restore()
    leaves = _delivered([*carry_form.last(values), *stacks], [*start, *sequences])
    return carry_form.nested(leaves[: len(values)]), y_form.nested(leaves[len(values) :])


def while_loop(
    cond: Callable[[Carry], Any], body: Callable[[Carry], Carry], carry: Carry, max_steps: int
) -> Carry:
    """Run `carry = body(carry)` while `cond(carry)`, and return the last carry.

    `carry` may be nested, and keeps its shapes and dtypes. Raises ValueError if `cond` still holds
    after `max_steps` steps. The derivative is that of the steps that were taken.

    >>> ag.while_loop(lambda x: abs(x * x - 9) > 1e-9, lambda x: (x + 9 / x) / 2, 1.0, 50)
    np.float64(3.0)
    """
    max_steps, form = _count("max_steps", max_steps), _Form("while_loop", "carry")

    def with_flag(values: Arrays) -> Arrays:
        flag = as_operand(cond(form.nested(values)))
        if flag.size != 1:
            raise ValueError(
                f"The condition of while_loop must be one truth value, not {_described(flag)}. "
                "Reduce it with .any() or .all()."
            )
        return [flag.reshape(()).astype(bool), *values]

    def step(state: Arrays, _: Arrays) -> Stepped:
        return with_flag(form.flat(body(form.nested(state[1:])), given=state[1:])), []

    start = _writable(form.start(carry), body)
    with _undone_on_error() as log:
        with observing(log):
            first = with_flag(start)
        most = min(max_steps, 2**62)  # which native code can count
        stepper = Stepper(
            log.observing_first(step), first, [], most, stops=True, function=(cond, body)
        )
        going, *values = stepper.run()[0]
        _require_finished(going, values, max_steps)
    result: Carry = form.nested(_delivered(form.last(values), start))
    return result


@contextmanager
def _undone_on_error() -> Iterator[UndoLog]:
    log = UndoLog()
    try:
        yield log
    except BaseException:
        log.before.restore()
        raise


def _require_finished(going: Any, values: Arrays, max_steps: int) -> None:
    if batchers():  # vmap runs its first sample by itself too, where it may draw other numbers
        going = going & across_samples(going, np.any)
    scalars = [value for value in values if np.ndim(value) == 0]
    shown = f" The carry's scalars are {', '.join(['{}'] * len(scalars))}." if scalars else ""
    check(
        np.logical_not(going),
        f"The condition of while_loop still holds after max_steps={max_steps} steps.{shown} "
        "Raise max_steps, or loosen the condition.",
        *scalars,
    )


class _Form:
    """The nesting, shapes and dtypes that a carry or a `y` must have at every step."""

    def __init__(self, loop: str, name: str) -> None:
        self._loop, self._name = loop, name
        self._structure: tree.Structure = None
        self._first: Arrays | None = None  # a blank like each leaf; None where the leaf is None

    def start(self, nested: Any) -> Arrays:
        """Take the form of `nested`, and return copies of its leaves that are not None."""
        leaves, self._structure = tree.flatten(nested)
        leaves = list(map(self._array, leaves))
        self._first = list(map(_blank, leaves))
        return [copied(leaf) for leaf in leaves if leaf is not None]

    def flat(self, nested: Any, given: Arrays | None = None) -> Arrays:
        """The leaves that are not None. Each is a copy, unless it is the one that was `given`."""
        if self._first is None:
            self.start(nested)
        assert self._first is not None
        what = f"The {self._name} that a step of {self._loop} returns"
        leaves = tree.flatten_like(nested, self._structure, what)
        values: Arrays = []
        for position, (leaf, first) in enumerate(zip(leaves, self._first, strict=True)):
            leaf = self._array(leaf)
            if not _fits(leaf, first):
                raise self._misfit(position, first, leaf, is_carry=given is not None)
            if is_weak(first):  # it takes the first dtype that it meets
                self._first[position] = _blank(leaf)
            if leaf is not None:
                values.append(leaf if given and leaf is given[len(values)] else copied(leaf))
        return values

    def last(self, values: Arrays) -> Arrays:
        """The leaves, with Python numbers in the dtypes that earlier steps had there."""
        return list(map(typed, values, [x for x in self._first or () if x is not None]))

    def nested(self, values: Arrays) -> Any:
        rest = iter(values)
        leaves = [None if first is None else next(rest) for first in self._first or ()]
        return tree.unflatten(self._structure, leaves)

    def _misfit(self, position: int, first: Any, leaf: Any, is_carry: bool) -> ValueError:
        path = tree.paths(self._structure)[position]
        fix = "Start with the second" if is_carry else "Return the same each time"
        if is_carry and np.ndim(first) == np.ndim(leaf) and np.shape(first) != np.shape(leaf):
            fix += ", or if it grows, write into an array of its final size"
        return ValueError(
            f"In {self._loop}, {self._name}{path} must keep its shape and dtype, but a step "
            f"turned {_described(first)} into {_described(leaf)}. {fix}."
        )

    def _array(self, leaf: Any) -> Any:
        if leaf is None or isinstance(leaf, (np.generic, *PYTHON_NUMBERS)) or tree.flatten(leaf)[1]:
            return leaf
        try:
            return as_operand(leaf)
        except TypeError as error:
            raise TypeError(
                f"In {self._loop}, {self._name} must hold arrays or numbers, not a "
                f"{type(leaf).__name__}. {error}"
            ) from None


def _writable(carry: Arrays, *others: object) -> Arrays:
    """`carry`, with each ndarray as a Tensor if a step may write a Tensor into it.

    If not, `to_plain` gives the ndarray back, or under `jit` a stand-in, which takes other ones.
    """
    arrays = [is_plain(x) and is_mutable(x) for x in carry]
    if not any(arrays):
        return carry
    convert: Any = (lambda x: x) if reaches_tensor([*carry, *others]) else to_plain
    return [
        convert(astensor(x)) if is_array else x for x, is_array in zip(carry, arrays, strict=True)
    ]


def _blank(leaf: Any) -> Any:
    if leaf is None or type(leaf) in PYTHON_NUMBERS:
        return leaf
    zero = np.zeros((), leaf.dtype)
    return zero.item() if is_weak(leaf) else np.broadcast_to(zero, leaf.shape)


def _fits(leaf: Any, first: Any) -> bool:
    """A Python number fits any scalar that could hold it, and any other Python number."""
    if first is None or not (is_weak(leaf) or hasattr(leaf, "dtype")):
        return leaf is first
    if not is_weak(first) and not is_weak(leaf):
        return bool(leaf.shape == first.shape and leaf.dtype == first.dtype)
    number, other = (first, _blank(leaf)) if is_weak(first) else (_blank(leaf), first)
    return is_weak(other) or (not other.shape and np.result_type(other, number) == other.dtype)


def _described(thing: object) -> str:
    if isinstance(thing, Tensor | np.ndarray | np.generic):
        return f"{thing.dtype} of shape {thing.shape}"
    if isinstance(thing, tuple | list):
        return f"a {type(thing).__name__} of {len(thing)}"
    if type(thing) in PYTHON_NUMBERS:
        return f"the {type(thing).__name__} {thing} of shape ()"
    return "None" if thing is None else f"a {type(thing).__name__}"


def _count(name: str, value: Any) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}.") from None
    if count < 0:
        raise ValueError(f"{name} must not be negative, but is {count}.")
    return count


def _with_arrays(xs: Any) -> Any:
    """`xs`, with each list of Python numbers as an array."""
    if type(xs) is list and all(type(leaf) in PYTHON_NUMBERS for leaf in tree.flatten(xs)[0]):
        return np.array(xs)
    if type(xs) is dict:
        return {key: _with_arrays(item) for key, item in xs.items()}
    return type(xs)(map(_with_arrays, xs)) if type(xs) in (list, tuple) else xs


def _sequences(xs: Any, length: int | None) -> tuple[Arrays, _Form, int]:
    form = _Form("scan", "xs")
    sequences = [as_operand(sequence) for sequence in form.start(_with_arrays(xs))]
    leaves, structure = tree.flatten(form.nested(sequences))
    named = {f"xs{path}": leaf for path, leaf in zip(tree.paths(structure), leaves, strict=True)}
    lengths = {} if length is None else {"length": _count("length", length)}
    for name, sequence in named.items():
        if sequence is not None:
            if not sequence.ndim:
                raise ValueError(
                    f"scan takes the rows of {name}, but that is a scalar. Let the function use "
                    "it directly, and leave it out of xs."
                )
            lengths[name] = len(sequence)
    if not lengths:
        raise ValueError("scan needs xs, or else length.")
    if len(set(lengths.values())) > 1:
        raise ValueError(f"scan needs sequences that all have one length, but got {lengths}.")
    return sequences, form, max(lengths.values())


def _empty_stacks(step: Step, carry: Arrays, sequences: Arrays) -> Arrays:
    """The results of a scan with no steps. One trial step shows their shapes."""
    rows = [np.ones(sequence.shape[1:], sequence.dtype)[()] for sequence in sequences]
    with no_grad(), np.errstate(all="ignore"):
        _, results = step(list(map(copied, carry)), rows)
    return [np.zeros((0, *result.shape), result.dtype) for result in results]


def _delivered(results: Arrays, arguments: Arrays) -> Arrays:
    """NumPy values if no Tensor took part, and else Tensors. An int past 64 bits fits neither."""
    plain = all(map(is_plain, [*results, *arguments]))

    def delivered(result: Any) -> Any:
        if type(result) is int and not -(2**63) <= result < 2**63:
            return result
        if type(result) in PYTHON_NUMBERS:
            result = np.asarray(result)[()]
        elif is_weak(result):  # jit's stand-in for one, whose cast is a NumPy number
            result = result.astype(result.dtype)
        return result if plain or result.dtype == object else astensor(result)

    return list(map(delivered, results))
